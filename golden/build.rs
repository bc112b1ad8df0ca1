//! Embeds every set of case files, so that an installed binary carries them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SETS: [&str; 6] = ["vectors", "formats", "gguf", "quant", "matmul", "files"];

fn main() -> io::Result<()> {
    let mut paths = Vec::new();
    for set in SETS.into_iter().filter(|set| Path::new(set).is_dir()) {
        collect(set, &mut paths)?;
    }
    paths.sort();
    let mut source = String::from("&[\n");
    for path in paths {
        let bytes =
            format!("include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))");
        writeln!(source, "File {{ path: {path:?}, bytes: {bytes} }},").map_err(io::Error::other)?;
    }
    let output = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(output.join("files.rs"), source + "]\n")
}

fn collect(folder: &str, paths: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = format!("{folder}/{}", entry?.file_name().to_string_lossy());
        if Path::new(&path).is_dir() {
            collect(&path, paths)?;
        } else if path.ends_with(".safetensors") || path.ends_with("/SHA256SUMS") {
            paths.push(path);
        }
    }
    Ok(())
}
