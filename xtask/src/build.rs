//! `cargo xtask build` and `cargo xtask report`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::{libtorch, shell};

/// The commit, marked if the checkout has changed since.
pub(crate) fn revision() -> Option<String> {
    let mut git = Command::new("git");
    git.args(["describe", "--always", "--abbrev=12", "--dirty", "--exclude=*"])
        .current_dir(shell::root());
    let output = git.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// Builds the release binary with every backend, and gives its path. `bitexact-torch` is beside it.
pub(crate) fn release() -> Result<PathBuf> {
    let mut cargo = libtorch::cargo()?;
    cargo.envs(revision().map(|revision| ("BITEXACT_REVISION", revision)));
    shell::run(cargo.args(["build", "--release", "--package=bitexact", "--features=torch"]))?;
    Ok(shell::target()?.join("release").join(format!("bitexact{}", std::env::consts::EXE_SUFFIX)))
}

/// Runs the suite and passes on its exit code. Only our own folder's report is replaced unasked.
pub(crate) fn report(arguments: &[OsString]) -> Result<ExitCode> {
    let mut run = Command::new(release()?);
    run.arg("run").args(arguments);
    let has = |flag: &str| {
        arguments.iter().any(|argument| argument.to_string_lossy().split('=').next() == Some(flag))
    };
    if !has("--report") {
        run.arg("--report")
            .arg(shell::target()?.join("report"))
            .args((!has("--overwrite")).then_some("--overwrite"));
    }
    let status = run.status().context("cannot start bitexact")?;
    Ok(ExitCode::from(status.code().map_or(2, |code| code as u8)))
}
