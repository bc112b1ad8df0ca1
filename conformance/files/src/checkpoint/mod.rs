//! Tensors by name, from a safetensors file, a PyTorch file, a GGUF file or a set of shards.

mod folder;
pub(crate) mod header;
mod left_out;
mod shards;
mod stored;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use header::Header;
pub(crate) use left_out::Extras;
pub use left_out::LeftOut;
pub use stored::StoredTensor;

use crate::error::quoted;
use crate::sniff::Kind;
use crate::source::Source;
use crate::torch::TorchFile;
use crate::{Problem, Result, gguf};

/// How a checkpoint is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// One safetensors file.
    Safetensors,
    /// One file from `torch.save`, in the zip or the legacy layout.
    Pytorch,
    /// Several files of either kind.
    Sharded,
    /// B93Q1 text, which only [`inspect`](crate::inspect()) reports.
    B93Q1,
    /// A GGUF file, or all the parts of a split one.
    Gguf,
}

/// An open checkpoint. Opening reads and checks its headers, and none of its data.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) tensors: Vec<StoredTensor>,
    pub(crate) left_out: Vec<LeftOut>,
}

impl Checkpoint {
    /// Opens a safetensors file, a `.pt` or `.bin` state dict, a GGUF file or any part of a split
    /// one, a shard index or a model's folder. The contents decide which it is, not the name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return folder::open(path);
        }
        let source = Source::open(path)?;
        match Kind::of(&source)? {
            Kind::Json => shards::open_index(path),
            _ => gguf::split::join(Self::of_file(&source)?),
        }
    }

    pub(crate) fn of_file(source: &Arc<Source>) -> Result<Self> {
        let path = source.path().to_owned();
        let (format, metadata, tensors, left_out) = match Kind::of(source)? {
            Kind::Safetensors => {
                let header = Header::read(source)?;
                (Format::Safetensors, header.metadata, header.tensors, Vec::new())
            }
            Kind::Zip | Kind::LegacyTorch => {
                let (tensors, left_out) = TorchFile::open(source)?.named_tensors()?;
                (Format::Pytorch, BTreeMap::new(), tensors, left_out)
            }
            Kind::Gguf => {
                let header = gguf::Header::read(source)?;
                (Format::Gguf, header.metadata, header.tensors, Vec::new())
            }
            other => return Err(other.instead_of("a safetensors, PyTorch or GGUF file").at(&path)),
        };
        Ok(Self { files: vec![path.clone()], path, format, metadata, tensors, left_out })
    }

    /// Gives a checkpoint with no `__metadata__` the entry `format` = `pt`. Canonical form always
    /// has one, and transformers 4 and accelerate refuse one that does not name a format.
    #[must_use]
    pub fn with_loader_metadata(mut self) -> Self {
        if self.metadata.is_empty() || self.format == Format::Gguf {
            self.metadata.extend(loader_metadata());
        }
        self
    }

    /// The file, index or folder that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it is stored.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Every file that it is read from, an index included.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The `__metadata__` entries. For shards, those that all of them share. GGUF values are
    /// given as text, and a long list by its length and a checksum.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The tensors, in code point order of their names.
    pub fn tensors(&self) -> &[StoredTensor] {
        &self.tensors
    }

    /// The weights in the same file or folder that are not among [`Self::tensors`].
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The tensor with this name, if there is one.
    pub fn get(&self, name: &str) -> Option<&StoredTensor> {
        find(&self.tensors, name)
    }

    /// The tensor with this name, or an error that lists the nearest names.
    pub fn tensor(&self, name: &str) -> Result<&StoredTensor> {
        self.get(name).ok_or_else(|| no_such_tensor(&self.tensors, name).at(&self.path))
    }
}

pub(crate) fn loader_metadata() -> BTreeMap<String, String> {
    BTreeMap::from([("format".to_owned(), "pt".to_owned())])
}

/// Looks a name up among tensors that are in name order.
pub(crate) fn find<'a>(tensors: &'a [StoredTensor], name: &str) -> Option<&'a StoredTensor> {
    let index = tensors.binary_search_by(|tensor| tensor.name().cmp(name)).ok()?;
    Some(&tensors[index])
}

pub(crate) fn no_such_tensor(tensors: &[StoredTensor], name: &str) -> Problem {
    // People leave out a prefix such as `model.`, or mistype one part of a long name.
    let likeness = |other: &str| {
        let same = |(ours, theirs): &(u8, u8)| ours == theirs;
        name.bytes().zip(other.bytes()).take_while(same).count()
            + name.bytes().rev().zip(other.bytes().rev()).take_while(same).count()
    };
    let mut names: Vec<&str> = tensors.iter().map(StoredTensor::name).collect();
    names.sort_by_cached_key(|other| std::cmp::Reverse(likeness(other)));
    let nearest: Vec<String> = names.iter().take(3).map(|name| quoted(name)).collect();
    let hint = match names.len() {
        0 => "there are no tensors at all".to_owned(),
        1..=3 => format!("there is only {}", nearest.join(", ")),
        count => format!("the nearest of {count} names are {}", nearest.join(", ")),
    };
    Problem::NoSuchTensor { name: name.to_owned(), hint }
}

/// Puts tensors in name order, and refuses two with one name.
pub(crate) fn sort_by_name(tensors: &mut [StoredTensor]) -> Result<(), Problem> {
    tensors.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    match tensors.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(Problem::Duplicate { name: pair[0].name.clone() }),
        None => Ok(()),
    }
}
