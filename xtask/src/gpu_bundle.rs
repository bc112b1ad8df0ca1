//! `cargo xtask gpu-bundle`: a folder for a machine that has a GPU, but no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{build, python, shell};

const MIB: u64 = 1 << 20;
const SIZE_LIMIT: u64 = 60 * MIB;

pub(crate) fn make() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the bundle can be made only on Linux");
    let program = build::release()?;
    let files = contents(&program)?;

    // The last bundle is replaced only by one that is complete and works.
    let target = shell::target()?;
    let staging = tempfile::tempdir_in(&target)?;
    let staged = staging.path().join("gpu-bundle");
    let mut size = 0;
    for (file, place) in &files {
        let copy = with_folder(staged.join(place))?;
        size += fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    let mebibytes = size.div_ceil(MIB);
    ensure!(size < SIZE_LIMIT, "expected a bundle under 60 MiB, found {mebibytes} MiB");
    rehearse(&staged)?;

    let bundle = target.join("gpu-bundle");
    // File by file, so that results which someone keeps in that folder survive.
    for (_, place) in &files {
        fs::rename(staged.join(place), with_folder(bundle.join(place))?)?;
    }
    eprintln!("made {} ({mebibytes} MiB); on the GPU machine, `sh run.sh`", bundle.display());
    Ok(())
}

/// Each file of the bundle, and its place there.
fn contents(program: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let package = python::package();
    let mut files = vec![
        (program.to_owned(), ""),
        (program.with_file_name("bitexact-torch"), ""),
        (program.with_file_name("deps").join("libbitexact_ptx_emulator.so"), ""),
        (shell::root().join("xtask/gpu-bundle/run.sh"), ""),
        (package.join("examples/triton_quantize.py"), "python"),
        (package.join("examples/triton_matmul.py"), "python"),
    ];
    for entry in fs::read_dir(package.join("src/bitexact"))? {
        let path = entry?.path();
        files.extend(path.is_file().then_some((path, "python/bitexact")));
    }
    let placed = |(file, folder): (PathBuf, &str)| {
        let place = Path::new(folder).join(file.file_name().context("a file has no name")?);
        Ok((file, place))
    };
    files.into_iter().map(placed).collect()
}

/// Makes the folder that a file will be in.
fn with_folder(file: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(file.parent().context("a file has no folder")?)?;
    Ok(file)
}

/// Runs one op through the whole script, in an empty folder and without Cargo's environment.
fn rehearse(bundle: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut script = Command::new("sh");
    script.arg(bundle.join("run.sh")).args(["--emulated", "--op", "lens.mean"]);
    script.env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder.path());
    shell::run(script.stdout(std::io::stderr())).context("the bundle does not work")
}
