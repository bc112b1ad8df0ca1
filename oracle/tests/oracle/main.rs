//! The oracle on its own. These tests build in a second, so that cargo-mutants can run them.

mod archives;
mod bounds;
mod case;
mod casts;
mod file_formats;
mod formats;
mod gguf;
mod json;
mod pickles;
mod quant;
mod refusals;
mod vectors;

use std::path::{Path, PathBuf};

use bitexact_oracle::Refusal;

fn golden(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../golden").join(path)
}

fn sample(path: &str) -> Vec<u8> {
    std::fs::read(golden("samples").join(path)).unwrap()
}

#[track_caller]
fn refused<T>(result: Result<T, Refusal>, message: &str) {
    let found = result.err().map(|refusal| refusal.to_string());
    assert!(found.as_ref().is_some_and(|found| found.contains(message)), "{found:?}");
}
