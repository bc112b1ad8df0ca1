//! The committed PTX: exact, current, and acceptable to NVIDIA's assembler.

mod toolchain;

use std::fs;
use std::path::Path;
use std::process::Command;

use toolchain::{Sources, crate_folder, tool};

fn committed(module: &str) -> String {
    fs::read_to_string(crate_folder("ptx").join(format!("{module}.ptx"))).unwrap()
}

/// The opcodes whose result could differ from plain IEEE arithmetic.
fn inexact_opcodes(ptx: &str) -> Vec<&str> {
    let is_inexact = |word: &&str| {
        let parts: Vec<&str> = word.split('.').collect();
        let has = |names: &[&str]| parts[1..].iter().any(|part| names.contains(part));
        let is_float = has(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"]);
        let may_fuse =
            ["add", "sub", "mul", "mad"].contains(&parts[0]) && is_float && !has(&["rn"]);
        may_fuse || has(&["ftz", "approx", "full"])
    };
    ptx.split(|c: char| c.is_whitespace() || "{};".contains(c)).filter(is_inexact).collect()
}

#[test]
fn no_instruction_flushes_approximates_or_may_be_fused() {
    for module in Sources::read().modules() {
        assert_eq!(inexact_opcodes(&committed(module)), [""; 0], "{module}.ptx");
    }
}

#[test]
fn every_module_has_a_version_that_cuda_12_reads() {
    for module in Sources::read().modules() {
        assert!(committed(module).contains("\n.version 8.0\n"), "{module}.ptx");
    }
}

#[test]
fn each_kind_of_inexact_instruction_is_recognised() {
    let inexact = ["add.rn.ftz.f32", "ex2.approx.f32", "div.full.f32", "mul.f32", "sub.f64"];
    let exact = ["add.s32", "mul.rn.f32", "fma.rn.f32", "div.rn.f64", "mul.wide.u32"];
    let lines = exact.iter().chain(&inexact).map(|opcode| format!("\t@%p1 {opcode} \t%f1, %f2;\n"));
    assert_eq!(inexact_opcodes(&lines.collect::<String>()), inexact);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn the_ptx_is_current() {
    let sources = Sources::read();
    for module in sources.modules() {
        let is_current = sources.compile(module, &[]) == committed(module);
        assert!(is_current, "{module}.ptx is out of date; run `cargo xtask ptx`");
    }
    let files = fs::read_dir(crate_folder("ptx")).unwrap().count();
    assert_eq!(files, sources.modules().count(), "a PTX file has no source");
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn careless_compiler_options_give_inexact_instructions() {
    for (option, expected) in [
        ("--fmad=true", "mul.f32"),
        ("--ftz=true", "div.rn.ftz.f32"),
        ("--prec-div=false", "div.full.f32"),
    ] {
        let ptx = Sources::read().compile("state", &[option]);
        assert!(inexact_opcodes(&ptx).contains(&expected), "{option} gave no {expected}");
    }
}

/// The assembler's complaints about a module: errors, warnings, spills and use of local memory.
fn complaints(ptxas: &Path, module: &str, options: &[&str]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(ptxas)
        .args(["--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"])
        .args(options)
        .arg(crate_folder("ptx").join(format!("{module}.ptx")))
        .arg("--output-file")
        .arg(folder.path().join("out.cubin"))
        .output()
        .unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
#[ignore = "needs ptxas; `cargo xtask test` runs it"]
fn the_ptx_assembles_with_no_spills() {
    let ptxas = tool("bin/ptxas");
    for module in Sources::read().modules() {
        for target in ["-arch=sm_80", "-arch=sm_90", "-arch=sm_100"] {
            assert_eq!(complaints(&ptxas, module, &[target]), None, "{module}.ptx with {target}");
        }
    }
    let starved = ["-arch=sm_80", "--maxrregcount=24", "--override-directive-values"];
    assert!(complaints(&ptxas, "scan", &starved).is_some_and(|text| text.contains("spill")));
}

#[test]
#[ignore = "needs the ptxas of CUDA 12.0; `cargo xtask test` runs it"]
fn the_oldest_supported_assembler_reads_the_ptx() {
    let ptxas = std::env::var_os("BITEXACT_OLDEST_PTXAS").expect("run this through cargo xtask");
    for module in Sources::read().modules() {
        assert_eq!(complaints(ptxas.as_ref(), module, &["-arch=sm_80"]), None, "{module}.ptx");
    }
}
