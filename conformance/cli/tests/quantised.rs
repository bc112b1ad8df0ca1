//! The commands on quantised checkpoints as a user runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../files/tests/data/quantised")
}

/// What the command prints, on both streams.
#[track_caller]
fn run(arguments: &[&str], exit_code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bitexact"));
    let output = command.args(arguments).current_dir(samples()).output().unwrap();
    assert_eq!(output.status.code(), Some(exit_code), "{arguments:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn assert_line(text: &str, words: &str) {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.lines().any(|line| squeezed(line).contains(words)), "{words:?} is not in\n{text}");
}

/// A copy of the GPTQ sample, with one more setting.
fn relabelled(key: &str, value: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = fs::read(samples().join("gptq/config.json")).unwrap();
    let mut config: Value = serde_json::from_slice(&config).unwrap();
    config["quantization_config"][key] = value.into();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let weights = "model.safetensors";
    fs::copy(samples().join("gptq").join(weights), folder.path().join(weights)).unwrap();
    folder
}

#[test]
fn inspect_lists_layers() {
    assert_line(&run(&["inspect", "gguf-q4_k_m"], 0), "blk.0.ffn_down.weight q6_k [64, 256] 6.56");
    assert_line(&run(&["inspect", "awq/model.safetensors"], 0), "7 quantised layers, 4.62 bits");
}

#[test]
fn dequantize_writes_f32_unless_told_otherwise_and_replaces_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, dtype) in [(&[][..], "F32"), (&["--dtype", "bf16"], "BF16")] {
        let output = folder.path().join(dtype);
        let arguments = [&["dequantize", "gguf-q4_0", output.to_str().unwrap()], flags].concat();
        assert_line(&run(&arguments, 0), "11 tensors (8 dequantised)");
        assert_line(&run(&arguments, 2), "already exists");
        let found = run(&["inspect", arguments[2], "--json"], 0);
        let found: Value = serde_json::from_str(&found).unwrap();
        assert_eq!(found["metadata"], json!({"format": "pt"}));
        assert!(found["tensors"].as_array().unwrap().iter().all(|tensor| tensor["dtype"] == dtype));
    }
}

#[test]
fn verify_quant_exits_0_1_or_2() {
    assert_line(&run(&["verify-quant", "original", "ct-w4a16"], 0), "7 exact: compressed-tensors");
    let verify = |folder: tempfile::TempDir, exit_code| {
        run(&["verify-quant", "original", folder.path().to_str().unwrap()], exit_code)
    };
    let text = verify(relabelled("checkpoint_format", "gptq_v2"), 1);
    assert_line(&text, "up_proj.weight: the bytes fit if the zero point was off by one");
    assert_line(&verify(relabelled("quant_method", "hqq"), 2), "7 layers could not be judged");
    assert_line(&run(&["verify-quant", "original", "original"], 2), "expected a quantised layer");
}

#[test]
fn run_sends_every_real_block_to_the_dequantiser() {
    let command = "run --backend simd --op gguf.dequantize --class checkpoint --tensors gguf-q4_0";
    let text = run(&command.split(' ').collect::<Vec<_>>(), 0);
    // Seven linear layers, an embedding and three norms.
    let values = 2 * 64 * 64 + 2 * 32 * 64 + 3 * 256 * 64 + 32 * 64 + 3 * 64;
    assert_line(&text, &format!("({values} of {values} elements, from 11 tensors)"));
}
