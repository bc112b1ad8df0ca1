//! The `files` backend, which runs the `file.*` ops through real files on disk.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bitexact_api::{Backend, BackendError, Case, Info, Tensor, Tensors};

use crate::b93::{self, EncodeOptions, Plan};
use crate::sniff::Kind;
use crate::source::Source;
use crate::{Checkpoint, Error, Precision, Problem, Table, lens, patch};

type Op = fn(&Case, &Folder<'_>) -> Result<Tensors, BackendError>;

const OPS: [(&str, Op); 8] = [
    ("file.convert", convert),
    ("file.rows", rows),
    ("file.extract", extract),
    ("file.lens_export", lens_export),
    ("file.patch_apply", patch_apply),
    ("file.patch_create", patch_create),
    ("file.b93_encode", b93_encode),
    ("file.b93_decode", b93_decode),
];

/// This crate as a backend. Each case is written to a temporary folder and run from there.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FilesBackend;

impl FilesBackend {
    /// The backend, which is always available.
    pub fn new() -> Self {
        Self
    }
}

impl Backend for FilesBackend {
    fn info(&self) -> Info {
        Info::new("files", OPS.map(|(name, _)| name))
            .with_version(env!("CARGO_PKG_VERSION"))
            .validating()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        Ok(self.run_timed(case)?.0)
    }

    /// Saving the inputs and loading the outputs are transfers, and are left out of the time.
    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let known = OPS.iter().find(|(name, _)| *name == case.op);
        let (_, op) = known.ok_or_else(|| BackendError::unknown_op(case))?;
        let temporary = tempfile::tempdir().map_err(failure)?;
        let folder = Folder { path: temporary.path(), case, transfers: Cell::default() };
        let start = Instant::now();
        let outputs = op(case, &folder)?;
        Ok((outputs, start.elapsed().saturating_sub(folder.transfers.get())))
    }
}

fn failure(cause: std::io::Error) -> BackendError {
    BackendError::Error(format!("cannot use a temporary folder: {cause}"))
}

impl From<Error> for BackendError {
    fn from(error: Error) -> Self {
        let message = format!("{}: {}", crate::output::file_name(error.path()), error.problem());
        match error.problem() {
            Problem::Io { .. } | Problem::Changed => Self::Error(message),
            _ => Self::Rejects(message),
        }
    }
}

struct Folder<'a> {
    path: &'a Path,
    case: &'a Case,
    transfers: Cell<Duration>,
}

impl Folder<'_> {
    fn transfer<T>(&self, io: impl FnOnce() -> std::io::Result<T>) -> Result<T, BackendError> {
        let (start, outcome) = (Instant::now(), io());
        self.transfers.update(|before| before + start.elapsed());
        outcome.map_err(failure)
    }

    /// Saves an input under its own name.
    fn input(&self, name: &str) -> Result<PathBuf, BackendError> {
        let (path, bytes) = (self.path.join(name), self.case.vector::<u8>(name)?);
        self.transfer(|| fs::write(&path, bytes))?;
        Ok(path)
    }

    /// The input `source`. It stands alone, so it may not be an index that names other files.
    fn checkpoint(&self) -> Result<Checkpoint, BackendError> {
        let source = Source::open(&self.input("source")?)?;
        // The ops are defined on the two formats that the oracle reads.
        if Kind::of(&source)? == Kind::Gguf {
            let problem = Kind::Gguf.instead_of("a safetensors or PyTorch file");
            return Err(problem.at(source.path()).into());
        }
        Ok(Checkpoint::of_file(&source)?)
    }

    /// The outputs, from pairs of their names and their files' names.
    fn outputs(&self, names: &[(&str, &str)]) -> Result<Tensors, BackendError> {
        let read = |file: &str| self.transfer(|| fs::read(self.path.join(file)));
        names.iter().map(|&(name, file)| Ok((name, Tensor::vector(read(file)?)))).collect()
    }
}

fn convert(case: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let named = Precision::NAMED.map(|(name, precision)| (name, Some(precision)));
    let precision = case.attrs.choice("dtype", &[&[("keep", None)], &named[..]].concat())?;
    crate::convert(&folder.checkpoint()?, &folder.path.join("file"), precision, &())?;
    folder.outputs(&[("file", "file")])
}

fn rows(case: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let key = case.attrs.get("key").map(|_| case.attrs.text("key")).transpose()?;
    let table = Table::open(&folder.checkpoint()?, key)?;
    Ok(Tensors::one("rows", table.rows(case.vector("ids")?)?))
}

fn extract(case: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let (key, new_key) = (case.attrs.text("key")?, case.attrs.text("as")?);
    crate::extract(&folder.checkpoint()?, key, &folder.path.join("file"), new_key, &())?;
    folder.outputs(&[("file", "file")])
}

fn lens_export(_: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    fs::rename(folder.input("fp16")?, folder.path.join("model.safetensors")).map_err(failure)?;
    lens::export(&folder.input("source")?, &folder.input("recipe")?, folder.path, false, &())?;
    folder.outputs(&[
        ("evaluation", "evaluation.safetensors"),
        ("manifest", "evaluation_tensor_manifest.json"),
        ("compatibility", "evaluation_compatibility.json"),
        ("validation", "evaluation_validation.json"),
    ])
}

fn patch_apply(_: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let [original, manifest, patch] =
        ["original", "manifest", "patch"].map(|name| folder.input(name));
    patch::apply(&original?, &manifest?, &patch?, &folder.path.join("target"), None, &())?;
    folder.outputs(&[("target", "target")])
}

fn patch_create(_: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let [manifest, patch] = ["manifest", "patch"].map(|name| folder.path.join(name));
    patch::create(&folder.input("original")?, &folder.input("target")?, &manifest, &patch, &())?;
    folder.outputs(&[("manifest", "manifest"), ("patch", "patch")])
}

fn b93_encode(_: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    let options = EncodeOptions {
        config: Some(folder.input("config")?),
        provenance: Some(folder.input("provenance")?),
        manifest: Some(folder.path.join("manifest")),
    };
    let (source, plan) = (folder.checkpoint()?, Plan::read(&folder.input("plan")?)?);
    b93::encode(source.tensors(), &plan, &folder.path.join("text"), &options, &())?;
    folder.outputs(&[("text", "text"), ("manifest", "manifest")])
}

fn b93_decode(_: &Case, folder: &Folder<'_>) -> Result<Tensors, BackendError> {
    b93::decode(&folder.input("text")?, folder.path, &())?;
    folder.outputs(&[("model", "model.safetensors"), ("config", "config.json")])
}
