//! `cargo xtask test`, `cargo xtask mutants` and `cargo xtask lint`.

use std::process::Command;

use anyhow::Result;

use crate::{build, libtorch, ptx, python, shell};

/// The seeds on which every fault must be caught and every legal variant must pass. The tests try two.
const MUTANT_SEEDS: &str = "20";

const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

/// The targets that run the suite on a backend. They have hundreds of tests, and nextest would start
/// a process, and load libtorch, for each.
const CONFORMANCE_TARGETS: [&str; 2] = ["conformance", "suite"];

fn cargo(arguments: &[&str]) -> Result<Command> {
    let mut cargo = libtorch::cargo()?;
    ptx::with_tools(cargo.args(arguments).args(EVERYTHING).arg("--no-fail-fast"))?;
    Ok(cargo)
}

/// Everything is built once, in the test profile. Plain `cargo test` ignores the slow tests, and those
/// that need NVIDIA's tools.
pub(crate) fn test() -> Result<()> {
    if shell::cargo().args(["nextest", "--version"]).output().is_ok_and(|ran| ran.status.success())
    {
        let others = CONFORMANCE_TARGETS.map(|name| format!("not binary(={name})")).join(" and ");
        shell::run(cargo(&["nextest", "run"])?.args([
            "--run-ignored=all",
            "--filterset",
            &others,
        ]))?;
        shell::run(
            cargo(&["test"])?
                .args(CONFORMANCE_TARGETS.map(|name| format!("--test={name}")))
                .args(["--", "--quiet"]),
        )?;
        shell::run(&mut cargo(&["test", "--doc"])?)?;
    } else {
        eprintln!("cargo-nextest is not installed, so the same tests run more slowly");
        shell::run(cargo(&["test"])?.args(["--", "--include-ignored"]))?;
    }
    let program = format!("bitexact{}", std::env::consts::EXE_SUFFIX);
    python::test(&shell::target()?.join("debug").join(program))?;
    eprintln!("every test passed");
    Ok(())
}

pub(crate) fn mutants() -> Result<()> {
    shell::run(Command::new(build::release()?).args(["mutants", "--seeds", MUTANT_SEEDS]))
}

pub(crate) fn lint() -> Result<()> {
    shell::run(shell::cargo().args(["fmt", "--all", "--check"]))?;
    shell::run(libtorch::cargo()?.arg("clippy").args(EVERYTHING).args([
        "--all-targets",
        "--",
        "--deny=warnings",
    ]))?;
    shell::run(
        libtorch::cargo()?
            .arg("doc")
            .args(EVERYTHING)
            .arg("--no-deps")
            .env("RUSTDOCFLAGS", "--deny=warnings"),
    )?;
    python::lint()
}
