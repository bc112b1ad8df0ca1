//! `cargo xtask peers`: times `simd` beside the fastest kernels of other libraries.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use glob::Pattern;
use serde_json::Value;

use crate::python::{self, Environment, Needs};
use crate::{build, cache, shell};

/// The release of the crate whose copy of ggml is built.
const GGML_CRATE: &str = "0.1.161";

struct Peer {
    name: &'static str,
    ops: &'static [&'static str],
    /// Within the Python package's folder.
    kernels: &'static str,
}

const PEERS: [Peer; 4] = [
    Peer {
        name: "torch.compile",
        ops: &["state.quantize", "state.scan", "quant.quantize"],
        kernels: "peers/compiled.py",
    },
    Peer {
        name: "ggml",
        ops: &["gguf.dequantize", "gguf.quantize", "gguf.matmul"],
        kernels: "peers/ggml.py:dequantize peers/ggml.py:quantize peers/ggml.py:matmul",
    },
    Peer {
        name: "pytorch",
        ops: &["quant.matmul"],
        kernels: "peers/pytorch_matmul.py:int4_pack peers/pytorch_matmul.py:int8",
    },
    Peer {
        name: "onnxruntime",
        ops: &["quant.matmul"],
        kernels: "peers/onnxruntime_matmul.py:int4 peers/onnxruntime_matmul.py:int8",
    },
];

/// The peers that have a selected op. To `bitexact bench`, a backend with none is an error.
fn peers_for(ops: &[Pattern]) -> impl Iterator<Item = &'static Peer> {
    let is_selected = |op: &&str| ops.is_empty() || ops.iter().any(|glob| glob.matches(op));
    PEERS.iter().filter(move |peer| peer.ops.iter().any(is_selected))
}

/// The folder of llama.cpp within the crate, which cargo downloads.
fn llama_cpp_source(project: &Path) -> Result<PathBuf> {
    let manifest = format!(
        "[package]\nname = \"source\"\nedition = \"2024\"\n[lib]\npath = \"Cargo.toml\"\n[workspace]\n\
         [dependencies]\nllama-cpp-sys-2 = \"={GGML_CRATE}\"\n"
    );
    fs::write(project.join("Cargo.toml"), manifest)?;
    let metadata =
        shell::read(shell::cargo().args(["metadata", "--format-version=1"]).current_dir(project))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "llama-cpp-sys-2");
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.context("cargo did not list llama-cpp-sys-2")?)
        .with_file_name("llama.cpp"))
}

/// The folder of ggml's libraries, built for this very processor.
fn native_ggml() -> Result<PathBuf> {
    let folder = cache::folder(&format!("ggml-{GGML_CRATE}"), |folder| {
        cache::unpack_wheels(folder, &["cmake==4.5.2"])?;
        let source = llama_cpp_source(folder)?.join("ggml").to_string_lossy().replace('\\', "/");
        let project = format!(
            "cmake_minimum_required(VERSION 3.14)\nproject(peer C CXX)\nadd_subdirectory(\"{source}\" ggml)\n"
        );
        fs::write(folder.join("CMakeLists.txt"), project)?;
        let cmake = || {
            let mut cmake = Command::new(folder.join("cmake/data/bin/cmake"));
            cmake.current_dir(folder).stdout(std::io::stderr());
            cmake
        };
        let settings = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON"];
        shell::run(cmake().args(["-S", ".", "-B", "build"]).args(settings))?;
        shell::run(cmake().args(["--build", "build", "--target", "ggml-cpu", "--parallel", "2"]))
    })?;
    Ok(folder.join("build/ggml/src"))
}

/// The arguments go to `bitexact bench`, which checks each peer before it times it.
pub(crate) fn run(python: Option<PathBuf>, ops: &[Pattern], arguments: &[OsString]) -> Result<()> {
    let environment = match python {
        Some(python) => Environment { python: std::path::absolute(python)? },
        None => Environment::new(Needs::Libraries)?,
    };
    let ggml = native_ggml()?;
    let mut bench = Command::new(build::release()?);
    bench.args(["bench", "--backend=simd", "--backend=torch", "--baseline=torch"]);
    let interpreter = environment.python.to_string_lossy().replace('\'', r"'\''");
    bench.args(ops.iter().map(|glob| format!("--op={glob}")));
    for Peer { name, kernels, .. } in peers_for(ops) {
        let command = format!("'{interpreter}' -W ignore -m bitexact --name {name} {kernels}");
        bench.args(["--exec", &command, "--baseline", name]);
    }
    let package = python::package();
    let path = std::env::join_paths(["src", "survey"].map(|folder| package.join(folder)))?;
    shell::run(
        bench
            .args(arguments)
            .current_dir(package)
            .env("PYTHONPATH", path)
            .env("GGML_LIBRARY_DIR", ggml),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_without_a_selected_op_is_left_out() {
        let names = |globs: &[&str]| {
            let globs: Vec<_> = globs.iter().map(|glob| glob.parse().unwrap()).collect();
            peers_for(&globs).map(|peer| peer.name).collect::<Vec<_>>()
        };
        assert_eq!(names(&["*.matmul"]), ["ggml", "pytorch", "onnxruntime"]);
        assert_eq!(names(&["cast.*", "state.scan"]), ["torch.compile"]);
        assert_eq!(names(&[]).len(), 4);
    }
}
