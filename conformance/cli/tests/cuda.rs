//! The `cuda` and `cuda-emulated` backends through the command line, with or without a GPU.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const BITEXACT: &str = env!("CARGO_BIN_EXE_bitexact");
const EMULATOR: &str = "bitexact PTX emulator";

/// The exit code and the JSON of a command.
fn json(command: &mut Command) -> (Option<i32>, Value) {
    let folder = tempfile::tempdir().unwrap();
    let output = command.arg("--json").current_dir(folder.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    (output.status.code(), serde_json::from_slice(&output.stdout).expect(&stderr))
}

fn backend<'a>(json: &'a Value, name: &str) -> &'a Value {
    json["backends"].as_array().unwrap().iter().find(|backend| backend["name"] == name).unwrap()
}

/// Runs one op on both backends, where the system's driver is a copy of the stand-in whose device
/// has another name of the same length.
fn run_both_with_driver(device: &str) -> (Option<i32>, Value) {
    let deps = Path::new(BITEXACT).with_file_name("deps");
    let mut library = fs::read(deps.join("libbitexact_ptx_emulator.so")).unwrap();
    let at = library.windows(EMULATOR.len()).position(|text| text == EMULATOR.as_bytes()).unwrap();
    library[at..][..EMULATOR.len()].copy_from_slice(device.as_bytes());
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so"), library).unwrap();
    let arguments =
        ["run", "--backend=cuda", "--backend=cuda-emulated", "--op=lens.mean", "--class=sizes"];
    json(Command::new(BITEXACT).args(arguments).env("LD_LIBRARY_PATH", folder.path()))
}

#[test]
fn list_shows_the_emulator_and_either_a_gpu_or_the_reason() {
    let (code, list) = json(Command::new(BITEXACT).arg("list"));
    assert_eq!(code, Some(0));
    let emulated = backend(&list, "cuda-emulated");
    assert_eq!([&emulated["available"], &emulated["emulated"]], [true, true]);
    let tensor_ops = list["ops"].as_array().unwrap().iter();
    for op in tensor_ops.filter(|op| !op.as_str().unwrap().starts_with("file.")) {
        assert!(emulated["ops"].as_array().unwrap().contains(op), "{op} has no kernel");
    }

    let cuda = backend(&list, "cuda");
    assert_eq!(cuda["emulated"], false);
    match cuda["reason"].as_str() {
        Some(reason) => assert!(reason.contains("driver") && !reason.contains("panic"), "{reason}"),
        None => assert!(cuda["device"].as_str().unwrap().contains("sm_")),
    }
}

#[test]
fn one_run_reports_a_device_and_the_emulator_apart() {
    let (code, report) = run_both_with_driver("a mock device, no GPU");
    assert_eq!(code, Some(0), "{report}");
    let (cuda, emulated) = (backend(&report, "cuda"), backend(&report, "cuda-emulated"));
    assert_eq!(cuda["device"], "a mock device, no GPU, sm_80, driver for CUDA 12.0");
    assert_eq!(emulated["device"], "bitexact PTX emulator, on the CPU");
    assert_eq!([&cuda["emulated"], &emulated["emulated"]], [false, true]);
    assert!(cuda["counts"]["passed"].as_u64() > Some(0));
    assert_eq!(cuda["counts"], emulated["counts"]);
}

#[test]
fn the_stand_in_is_not_taken_for_a_gpu_when_installed_as_the_driver() {
    let (code, report) = run_both_with_driver(EMULATOR);
    assert_eq!(code, Some(2));
    let reason = &backend(&report, "cuda")["unavailable"];
    assert_eq!(reason, "the libcuda in this process is the emulator");
}

#[test]
fn a_program_without_the_stand_in_says_what_is_missing() {
    // A link, because a file that was just written may still be open in another test's child.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let alone = folder.path().join("bitexact");
    fs::hard_link(BITEXACT, &alone).unwrap();
    let (code, report) = json(Command::new(alone).args(["run", "--backend=cuda-emulated"]));
    assert_eq!(code, Some(2));
    let reason = backend(&report, "cuda-emulated")["unavailable"].as_str().unwrap();
    assert!(reason.starts_with("libbitexact_ptx_emulator.so is not beside"), "{reason}");
}
