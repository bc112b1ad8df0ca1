//! `cargo xtask ptx`, and NVIDIA's compiler and assembler. Neither needs a GPU.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cache, shell};

/// The release that wrote the committed PTX. Another one writes different text.
const VERSION: &str = "13.0.88";
/// The assembler of the oldest drivers that the backend accepts.
const OLDEST: &str = "12.0.140";

pub(crate) fn regenerate() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the CUDA toolchain is set up only on Linux");
    let arguments = ["run", "--package=bitexact-backend-cuda", "--example=regenerate_ptx"];
    shell::run(with_tools(shell::cargo().args(arguments))?)
}

/// Tells a command where NVRTC and `ptxas` are. They are set up only on Linux.
pub(crate) fn with_tools(command: &mut Command) -> Result<&mut Command> {
    if !cfg!(target_os = "linux") {
        return Ok(command);
    }
    let folder = cache::folder(&format!("cuda-tools-{VERSION}"), |folder| {
        eprintln!("installing NVRTC and ptxas {VERSION} (a download of about 130 MB)");
        let wheels = ["nvrtc", "nvcc"].map(|part| format!("nvidia-cuda-{part}=={VERSION}"));
        cache::unpack_wheels(folder, &wheels.each_ref().map(String::as_str))
    })?;
    let oldest = cache::folder(&format!("ptxas-{OLDEST}"), |folder| {
        eprintln!("installing ptxas {OLDEST} (a download of about 20 MB)");
        cache::unpack_wheels(folder, &[&format!("nvidia-cuda-nvcc-cu12=={OLDEST}")])
    })?;
    command.env("BITEXACT_OLDEST_PTXAS", oldest.join("nvidia/cuda_nvcc/bin/ptxas"));
    Ok(command.env("BITEXACT_CUDA_TOOLS", folder.join("nvidia/cu13")))
}
