//! Folders, samples and small files for the tests.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use bitexact_files::{Checkpoint, Error, Result};
use bitexact_oracle::file::{self as oracle, Tensor, safetensors};
use serde_json::Value;

pub(crate) fn sample(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../golden/samples").join(path)
}

/// A file that one of the scripts in `tests/data` wrote.
pub(crate) fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

pub(crate) fn sample_bytes(path: &str) -> Vec<u8> {
    fs::read(sample(path)).unwrap()
}

pub(crate) fn sample_json(path: &str) -> Value {
    serde_json::from_slice(&sample_bytes(path)).unwrap()
}

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub(crate) fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub(crate) fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.get(name)).unwrap()
    }

    pub(crate) fn open(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<Checkpoint> {
        Checkpoint::open(self.put(name, bytes))
    }

    /// Every name in it, hidden ones included.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = self.root().read_dir().unwrap().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// A tensor of the dtype that `T` is, or of `dtype` with those bits.
pub(crate) fn tensor<T: bytemuck::Pod>(dtype: &str, shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(dtype, shape, bytemuck::cast_slice(values).to_vec()).unwrap()
}

pub(crate) fn checkpoint<const N: usize>(tensors: [(&str, Tensor); N]) -> oracle::Checkpoint {
    let mut checkpoint = oracle::Checkpoint::default();
    checkpoint.tensors.extend(tensors.map(|(name, tensor)| (name.to_owned(), tensor)));
    checkpoint
}

/// A safetensors file, written by the oracle.
pub(crate) fn file<const N: usize>(tensors: [(&str, Tensor); N]) -> Vec<u8> {
    safetensors::canonical(&checkpoint(tensors)).unwrap()
}

/// The error of something that could not be checked, whose message must hold `part`.
#[track_caller]
pub(crate) fn refused<T: Debug>(outcome: Result<T>, part: &str) -> Error {
    failed(outcome, part, false)
}

/// The error of a check that did not hold.
#[track_caller]
pub(crate) fn mismatched<T: Debug>(outcome: Result<T>, part: &str) -> Error {
    failed(outcome, part, true)
}

#[track_caller]
fn failed<T: Debug>(outcome: Result<T>, part: &str, is_mismatch: bool) -> Error {
    let error = outcome.expect_err(part);
    assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    assert_eq!(error.is_mismatch(), is_mismatch, "{error}");
    error
}

/// `bytes` with the first `old` replaced.
#[track_caller]
pub(crate) fn replaced(bytes: &[u8], old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Vec<u8> {
    let old = old.as_ref();
    let start = bytes.windows(old.len()).position(|found| found == old).expect("it is there");
    [&bytes[..start], new.as_ref(), &bytes[start + old.len()..]].concat()
}

/// An archive with one entry edited.
pub(crate) fn rezipped(
    archive: &[u8],
    ending: &str,
    edit: impl FnOnce(&[u8]) -> Vec<u8>,
) -> Vec<u8> {
    let mut entries: Vec<_> = oracle::zip::read(archive).unwrap().into_iter().collect();
    let entry = entries.iter_mut().find(|(name, _)| name.ends_with(ending)).unwrap();
    entry.1 = edit(&entry.1);
    oracle::zip::write(&entries, Default::default())
}

/// JSON text as Windows editors and shells save it, with hashes in upper case.
pub(crate) fn as_from_windows(document: &Value) -> [Vec<u8>; 2] {
    let mut document = document.clone();
    for (_, hash) in
        document.as_object_mut().unwrap().iter_mut().filter(|(key, _)| key.ends_with("sha256"))
    {
        *hash = hash.as_str().unwrap().to_uppercase().into();
    }
    let text = format!("\u{FEFF}{document:#}\n").replace('\n', "\r\n");
    [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()]
}
