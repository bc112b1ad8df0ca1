//! The file commands as a user runs them: exit codes, JSON, text, and what is left on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use bitexact_api::{Container, Tensor, Tensors, bf16};
use serde_json::{Value, json};

const LENS: &str = "lens export --source lens/lens.pt --recipe lens/recipe.json --output-dir lens";
const APPLY: &str = "patch apply --original patch/original.safetensors --manifest patch/manifest.json --patch patch/patch.npz";

/// A copy of the golden samples to run commands in.
struct Samples(tempfile::TempDir);

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().flatten() {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to)
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap()
        }
    }
}

impl Samples {
    fn new() -> Self {
        let samples = Self(tempfile::tempdir().unwrap());
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../golden/samples"), samples.0.path());
        samples.put("lens/model.safetensors", samples.get("lens/expected/model.safetensors"));
        samples
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn save(&self, name: &str, tensors: Tensors) {
        self.put(name, Container::default().with_group("", &tensors).to_bytes());
    }

    #[track_caller]
    fn run(&self, arguments: &str, exit_code: i32) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bitexact"));
        let output =
            command.args(arguments.split(' ')).current_dir(self.0.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(exit_code), "{arguments}: {output:?}");
        output
    }

    #[track_caller]
    fn json(&self, arguments: &str, exit_code: i32) -> Value {
        serde_json::from_slice(&self.run(&format!("{arguments} --json"), exit_code).stdout).unwrap()
    }

    /// Commands with their exit codes, as a terminal would show them.
    #[track_caller]
    fn session(&self, commands: &[(&str, i32)]) -> String {
        let show = |&(arguments, exit_code): &(&str, i32)| {
            let Output { stdout, stderr, .. } = self.run(arguments, exit_code);
            assert!(if exit_code == 0 {
                stderr.is_empty()
            } else {
                stdout.is_empty() || stderr.is_empty()
            });
            format!(
                "$ bitexact {arguments}\n{}",
                String::from_utf8([stdout, stderr].concat()).unwrap()
            )
        };
        commands.iter().map(show).collect::<Vec<_>>().join("\n")
    }

    fn expected_json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.get(name)).unwrap()
    }
}

#[test]
fn records_and_files_are_those_of_the_samples() {
    let samples = Samples::new();
    assert_eq!(
        samples.json(&format!("{APPLY} --output target"), 0),
        samples.expected_json("patch/expected/result.json")
    );
    let extract = "extract patch/original.safetensors embed.weight embed.safetensors --as table";
    assert_eq!(samples.json(extract, 0), samples.expected_json("patch/expected/embed.json"));
    let manifest = samples.expected_json("lens/expected/evaluation_tensor_manifest.json");
    let record = json!({
        "artifact": "evaluation.safetensors",
        "artifact_sha256": manifest["artifact_sha256"],
        "artifact_size_bytes": 1488,
        "exact_tensor_matches": 3,
        "fp16_cast_matches": true,
        "source_checkpoint_sha256": manifest["source_checkpoint_sha256"],
    });
    assert_eq!(samples.json(LENS, 0), record);
    let options = "--plan b93/plan.json --config b93/config.json --provenance b93/provenance.json";
    let encoded = samples.json(
        &format!("b93 encode b93/source.safetensors --output text --manifest offsets {options}"),
        0,
    );
    assert_eq!(encoded["text_bytes"], 518);
    assert_eq!(samples.json("b93 decode text", 0)["tensors"], 4);
    assert_eq!(
        samples.json("diff decoded_model b93/expected/decoded.safetensors", 0)["passed"],
        true
    );
    for (found, expected) in [
        ("target", "patch/expected/target.safetensors"),
        ("embed.safetensors", "patch/expected/embed.safetensors"),
        ("lens/evaluation.safetensors", "lens/expected/evaluation.safetensors"),
        ("text", "b93/expected/model.txt"),
        ("offsets", "b93/expected/manifest.json"),
    ] {
        assert_eq!(samples.get(found), samples.get(expected), "{found}");
    }
}

#[test]
fn rows_are_printed_exactly_or_saved() {
    let samples = Samples::new();
    samples.save(
        "table",
        Tensors::one(
            "t",
            Tensor::new(&[2, 2], [0x3F81, 0x8000, 0xFF80, 0x7F81].map(bf16::from_bits).into()),
        ),
    );
    assert_eq!(
        samples.json("rows table --ids -1,0", 0)["rows"].to_string(),
        r#"[["-Infinity","NaN"],[1.0078125,-0.0]]"#
    );
    assert_eq!(samples.run("rows table --ids 0", 0).stdout, b"0: [1.0078125, -0.0]\n");
    samples.run("rows table --ids 1 --output rows", 0);
    let saved = Container::from_bytes(&samples.get("rows")).unwrap().tensors;
    assert_eq!(
        saved,
        Tensors::one(
            "rows",
            Tensor::new(&[1, 2], [0xFF80_0000, 0x7F81_0000].map(f32::from_bits).into())
        )
    );
}

#[test]
fn verify_cast_names_the_mistake_only_if_it_explains_everything() {
    let samples = Samples::new();
    let source: Vec<f32> = (0..40_000).map(|index| (index - 20_000) as f32 / 977.0).collect();
    let cast = |name, cast: &dyn Fn(usize, f32) -> bf16| {
        let values = source.iter().enumerate().map(|(index, &value)| cast(index, value));
        samples.save(name, Tensors::one("w", Tensor::new(&[200, 200], values.collect())));
    };
    samples.save("f32", Tensors::one("w", Tensor::new(&[200, 200], source.clone())));
    cast("rounded", &|_, value| bf16::from_f32(value));
    cast("truncated", &|_, value| bf16::from_bits((value.to_bits() >> 16) as u16));
    cast("damaged", &|index, value| bf16::from_f32(if index == 39_999 { 1.0 } else { value }));
    assert_eq!(samples.json("verify-cast f32 truncated", 1)["mistakes"][0]["fault"], "truncates");
    assert_eq!(samples.json("verify-cast f32 damaged", 1)["mistakes"], json!([]));
    let commands = [
        ("verify-cast f32 rounded", 0),
        ("verify-cast f32 truncated", 1),
        ("diff rounded damaged", 1),
        ("diff f32 rounded", 1),
    ];
    insta::assert_snapshot!(samples.session(&commands));
}

#[test]
fn what_each_command_says() {
    insta::assert_snapshot!(Samples::new().session(&[
        ("inspect patch/expected/target.safetensors", 0),
        ("inspect patch/expected/embed.safetensors --hashes", 0),
        ("convert lens/lens.pt f16.safetensors --dtype f16", 0),
        ("diff f16.safetensors lens/model.safetensors", 0),
        ("diff patch/expected/embed.safetensors patch/expected/target.safetensors", 1),
        ("extract patch/original.safetensors embed.weight embed.safetensors", 0),
        (LENS, 0),
        (&format!("{LENS} --overwrite"), 0),
        (&format!("{APPLY} --output target.safetensors"), 0),
        ("b93 encode b93/source.safetensors --output model.txt --digits 1 --group-size 16", 0),
        ("b93 decode model.txt --output decoded", 0),
    ]));
}

#[test]
fn a_failed_check_exits_1_and_an_unusable_file_2() {
    let samples = Samples::new();
    samples.put("pointer", "version https://git-lfs.github.com/spec/v1\n");
    samples.put("partial", &samples.get("patch/original.safetensors")[..400]);
    samples.put("lens/evaluation.safetensors", "earlier");
    let wrong_original =
        APPLY.replace("original.safetensors", "expected/target.safetensors") + " --output new";
    assert_eq!(samples.json(&wrong_original, 1)["passed"], false);
    insta::assert_snapshot!(samples.session(&[
        (&wrong_original, 1),
        (&format!("{APPLY} --output new --allow embed.weight"), 1),
        (&format!("{APPLY} --output ./patch/original.safetensors"), 2),
        (LENS, 2),
        ("inspect pointer", 2),
        ("convert partial new", 2),
        ("rows b93/source.safetensors --key fc.wieght --ids 0", 2),
        ("b93 decode b93/source.safetensors", 2),
    ]));
    for plan in [
        "",
        " --digits 1",
        " --digits 3 --group-size 4",
        " --digits 1 --group-size 0",
        " --plan b93/plan.json --digits 1 --group-size 4",
    ] {
        samples.run(&format!("b93 encode b93/source.safetensors --output new{plan}"), 2);
    }
    assert!(!samples.path("new").exists() && !samples.path("decoded_model").exists());
}

#[test]
fn names_from_a_file_cannot_drive_the_terminal() {
    let (samples, name) = (Samples::new(), "a\u{1b}[2J\r");
    samples.put(
        "a",
        Container::default()
            .with_text(name, name)
            .with_group("", &Tensors::one(name, Tensor::scalar(1f32)))
            .to_bytes(),
    );
    let commands = [
        ("inspect a", 0),
        ("diff a lens/lens.pt", 1),
        ("b93 encode a --output t --digits 1 --group-size 1", 0),
        ("extract a b c", 2),
    ];
    assert!(!samples.session(&commands).contains(['\u{1b}', '\r']));
}

#[test]
fn the_files_backend_passes_the_suite() {
    let report = Samples::new().json("run --backend files", 0);
    assert!(
        report["complete"] == true && report["summary"]["passed"].as_u64() > Some(400),
        "{}",
        report["summary"]
    );
}

#[test]
fn files_from_pytorch_and_b93_text_name_a_format_for_loaders() {
    let samples = Samples::new();
    samples.run("convert lens/lens.pt new", 0);
    samples.run("b93 decode b93/expected/model.txt", 0);
    for file in ["new", "decoded_model/model.safetensors"] {
        assert_eq!(
            samples.json(&format!("inspect {file}"), 0)["metadata"],
            json!({"format": "pt"})
        );
    }
    let metadata = |file| samples.json(&format!("inspect {file}"), 0)["metadata"].clone();
    samples.run("convert patch/expected/target.safetensors kept", 0);
    assert_eq!(metadata("kept"), metadata("patch/expected/target.safetensors"));
}

#[test]
fn comparing_nothing_is_no_pass() {
    let samples = Samples::new();
    samples.save("none", Tensors::new());
    samples.save("empty", Tensors::one("w", Tensor::vector(Vec::<f32>::new())));
    for command in ["diff", "verify-cast"] {
        samples.run(&format!("{command} none none"), 2);
        samples.run(&format!("{command} empty empty"), 2);
        samples.run(&format!("{command} none empty"), 1);
    }
}

#[test]
fn what_is_lost_or_left_out_is_said() {
    let samples = Samples::new();
    fs::create_dir(samples.path("model")).unwrap();
    let scales = Tensor::new(&[2, 2], vec![1f32, 89600.0, 1e-9, 0.0]);
    samples.save("model/model.safetensors", Tensors::one("scale", scales));
    samples.save("model/value_head.safetensors", Tensors::one("v", Tensor::scalar(1f32)));
    let text = samples.session(&[
        ("convert model f16 --dtype f16", 0),
        ("diff model model/model.safetensors", 0),
        ("inspect model", 0),
    ]);
    assert!(text.contains("scale: 1 value overflowed to infinity, the first at [0, 1]"), "{text}");
    assert!(text.contains("scale: 1 value vanished to zero, the first at [1, 0]"), "{text}");
    assert_eq!(text.matches("\"value_head.safetensors\": it is no part").count(), 3, "{text}");
    let encode = samples.run("b93 encode model --output text --digits 1 --group-size 2", 0);
    assert!(String::from_utf8_lossy(&encode.stderr).contains("value_head.safetensors"));
}

#[cfg(unix)]
mod interrupted {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Stdio};

    use super::*;

    impl Samples {
        fn start(&self, prelude: &str, arguments: &str) -> Child {
            let script = format!("{prelude}; ulimit -c 0; exec \"$0\" {arguments}");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_bitexact")]).current_dir(self.0.path());
            shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        }

        fn outputs(&self) -> usize {
            self.path("out").read_dir().map_or(0, Iterator::count)
        }

        /// A conversion of this many bytes of zeros, which has begun to write.
        fn converting(&self, prelude: &str, bytes: u64) -> Child {
            let header =
                format!(r#"{{"w":{{"dtype":"U8","shape":[{bytes}],"data_offsets":[0,{bytes}]}}}}"#);
            self.put("source", [&header.len().to_le_bytes(), header.as_bytes()].concat());
            self.source().set_len(8 + header.len() as u64 + bytes).unwrap();
            let mut child = self.start(prelude, "convert source out/new");
            while self.outputs() == 0 {
                assert!(child.try_wait().unwrap().is_none(), "it ended before it wrote");
                std::thread::yield_now();
            }
            child
        }

        fn source(&self) -> fs::File {
            fs::File::options().write(true).open(self.path("source")).unwrap()
        }
    }

    /// More than can be written before the test acts. The source is sparse.
    const LARGE: u64 = 2 << 30;

    fn send(signal: &str, child: &Child) {
        let script = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    #[test]
    fn a_signal_leaves_nothing_behind() {
        let samples = Samples::new();
        let mut child = samples.converting(":", LARGE);
        send("TERM", &child);
        assert_eq!(child.wait().unwrap().signal(), Some(15));
        assert!(!samples.path("out").exists());
    }

    #[test]
    fn a_signal_that_nohup_ignores_stays_ignored() {
        let samples = Samples::new();
        let mut child = samples.converting("trap '' HUP", LARGE);
        // Signals are handled in the order sent, so a live SIGHUP would be the cause of death.
        send("HUP", &child);
        send("TERM", &child);
        assert_eq!(child.wait().unwrap().signal(), Some(15));
    }

    #[test]
    fn after_a_kill_the_next_run_clears_up() {
        let samples = Samples::new();
        let mut child = samples.converting(":", LARGE);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(samples.outputs(), 1);
        samples.run("convert lens/lens.pt out/new", 0);
        assert_eq!(samples.outputs(), 1);
    }

    #[test]
    fn a_limit_on_file_size_is_an_error_like_a_full_disk() {
        let samples = Samples::new();
        samples.save("source", Tensors::one("w", Tensor::vector(vec![1f32; 1 << 20])));
        let child = samples.start("ulimit -f 1000", "convert source out/new");
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(2));
        assert!(!samples.path("out").exists());
    }

    #[test]
    fn an_input_that_is_written_or_truncated_meanwhile_gives_no_output() {
        use std::os::unix::fs::FileExt;
        let changes: [fn(fs::File); 2] =
            [|file| file.write_all_at(b"new", 1000).unwrap(), |file| file.set_len(100).unwrap()];
        for change in changes {
            let samples = Samples::new();
            let child = samples.converting(":", LARGE);
            change(samples.source());
            let output = child.wait_with_output().unwrap();
            assert_eq!(output.status.code(), Some(2), "{output:?}");
            assert!(
                String::from_utf8_lossy(&output.stderr).contains("changed while"),
                "{output:?}"
            );
            assert!(!samples.path("out").exists());
        }
    }
}
