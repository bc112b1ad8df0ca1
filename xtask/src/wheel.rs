//! `cargo xtask wheel`: one wheel with the Python package and the program, and no libtorch.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{build, cache, shell};

const MATURIN: &str = "1.17.1";

fn maturin() -> Result<Command> {
    let folder = cache::folder(&format!("maturin-{MATURIN}"), |folder| {
        cache::unpack_wheels(folder, &[&format!("maturin=={MATURIN}")])
    })?;
    let mut maturin = Command::new(folder.join("bin/maturin"));
    shell::as_for_cargo(&mut maturin);
    Ok(maturin)
}

/// Builds the wheel in one of cargo's profiles, and gives its path.
pub(crate) fn build(profile: &str) -> Result<PathBuf> {
    let wheels = shell::target()?.join("wheels");
    fs::create_dir_all(&wheels).with_context(|| format!("cannot create {}", wheels.display()))?;
    // The wheel's name depends on the platform, so it is built where nothing else lies.
    let scratch = tempfile::tempdir_in(&wheels)?;
    shell::run(
        maturin()?
            .args(["build", "--profile", profile, "--out"])
            .arg(scratch.path())
            .envs(build::revision().map(|revision| ("BITEXACT_REVISION", revision))),
    )?;
    let built = fs::read_dir(&scratch)?.next().context("maturin wrote no wheel")??;
    let wheel = wheels.join(built.file_name());
    fs::rename(built.path(), &wheel)
        .with_context(|| format!("cannot write {}", wheel.display()))?;
    Ok(wheel)
}
