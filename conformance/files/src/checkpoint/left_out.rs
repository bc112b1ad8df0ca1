//! Weights that lie in or beside a checkpoint, but are not among its tensors.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Checkpoint, StoredTensor};
use crate::error::{quoted, tensor};
use crate::source::Source;

/// A file, or one entry of a file, that [`Checkpoint::tensors`] does not cover.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// The file, by its path within the folder.
    pub file: String,
    /// The entry, unless it is the whole file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor: Option<String>,
    /// Why it was not read.
    pub reason: &'static str,
    #[serde(skip)]
    contents: Contents,
}

#[derive(Clone, Debug)]
enum Contents {
    File(PathBuf),
    Tensor(StoredTensor),
    Unreadable,
}

impl LeftOut {
    pub(super) fn file(folder: &Path, name: &Path, reason: &'static str) -> Self {
        let (file, contents) = (name.to_string_lossy().into(), Contents::File(folder.join(name)));
        Self { file, tensor: None, reason, contents }
    }

    pub(super) fn stored(tensor: StoredTensor, reason: &'static str) -> Self {
        let (file, name) = (tensor.file_name(), tensor.name.clone());
        Self { file, tensor: Some(name), reason, contents: Contents::Tensor(tensor) }
    }

    pub(crate) fn entry(path: &Path, name: String, reason: &'static str) -> Self {
        let file = crate::output::file_name(path);
        Self { file, tensor: Some(name), reason, contents: Contents::Unreadable }
    }

    fn key(&self) -> (&str, Option<&str>) {
        (&self.file, self.tensor.as_deref())
    }

    /// Its tensors as `FILE:NAME`, if all of it can be read.
    fn tensors(&self) -> Option<Vec<StoredTensor>> {
        let mut tensors = match &self.contents {
            Contents::File(path) => {
                let opened = Checkpoint::of_file(&Source::open(path).ok()?).ok()?;
                opened.left_out.is_empty().then_some(opened.tensors)?
            }
            Contents::Tensor(tensor) => vec![tensor.clone()],
            Contents::Unreadable => return None,
        };
        for tensor in &mut tensors {
            tensor.name = format!("{}:{}", self.file, tensor.name);
        }
        Some(tensors)
    }
}

impl Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.tensor {
            write!(formatter, "{} of ", tensor(name))?;
        }
        write!(formatter, "{}: {}", quoted(&self.file), self.reason)
    }
}

/// What two checkpoints leave out, divided into what can be compared after all and what cannot.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) tensors: [Vec<StoredTensor>; 2],
    pub(crate) left_out: [Vec<LeftOut>; 2],
}

impl Extras {
    /// A file that only one side has is often a copy of the model in another format, so that alone
    /// is no difference.
    pub(crate) fn of(left: &Checkpoint, right: &Checkpoint) -> Self {
        let mut extras = Self::default();
        let mut unmatched: HashMap<_, _> =
            right.left_out.iter().map(|entry| (entry.key(), entry)).collect();
        for entry in &left.left_out {
            let twin = unmatched.get(&entry.key());
            match twin.and_then(|twin| entry.tensors().zip(twin.tensors())) {
                Some((ours, theirs)) => {
                    extras.tensors[0].extend(ours);
                    extras.tensors[1].extend(theirs);
                    unmatched.remove(&entry.key());
                }
                None => extras.left_out[0].push(entry.clone()),
            }
        }
        let rest = right.left_out.iter().filter(|entry| unmatched.contains_key(&entry.key()));
        extras.left_out[1].extend(rest.cloned());
        extras
    }
}
