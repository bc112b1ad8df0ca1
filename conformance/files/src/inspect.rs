//! Lists what a checkpoint or a B93Q1 file holds.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::b93::Text;
use crate::quant::{Layer, Layers, Unread};
use crate::sniff::Kind;
use crate::source::Source;
use crate::work::{Progress, parallel};
use crate::{Checkpoint, Format, LeftOut, Result, StoredTensor, hash};

/// The contents of a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// How it is stored.
    pub format: Format,
    /// The files that make it up.
    pub files: Vec<InspectedFile>,
    /// Its metadata. B93Q1 text has `config` and `provenance`.
    pub metadata: BTreeMap<String, String>,
    /// Its tensors.
    pub tensors: Vec<InspectedTensor>,
    /// Its quantised layers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<InspectedLayer>,
    /// The layers that look quantised, but whose format is unknown or contradicted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread_layers: Vec<Unread>,
    /// The weights in the same file or folder that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// One file of a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedFile {
    /// Its name.
    pub file: String,
    /// Its size.
    pub bytes: u64,
    /// Its hash, if asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

/// One tensor of a checkpoint. In B93Q1 text, it is described as it decodes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedTensor {
    /// Its name.
    pub name: String,
    /// Its dtype's safetensors name, or a quantised GGUF type in lower case, such as `q4_k`.
    pub dtype: &'static str,
    /// The extent of each dimension.
    pub shape: Vec<usize>,
    /// The size of its row-major data.
    pub bytes: usize,
    /// The name of the file that holds it.
    pub file: String,
    /// Where it lies in that file.
    pub byte_range: [u64; 2],
    /// The hash of its row-major data, if asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

/// One quantised layer of a checkpoint.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedLayer {
    /// The name of its values.
    pub name: String,
    /// Its GGUF type, or its format as the `quant` ops name it.
    pub format: String,
    /// The shape of its values.
    pub shape: Vec<usize>,
    /// The bits of all its tensors, over the number of values.
    pub bits_per_weight: f64,
    /// The names of those tensors.
    pub tensors: Vec<String>,
}

/// Describes anything that [`Checkpoint::open`] takes, or B93Q1 text. Without `hashes`, no tensor
/// data is decoded.
pub fn inspect(path: &Path, hashes: bool, progress: &dyn Progress) -> Result<Inspection> {
    if path.is_file() && Kind::of(&*Source::open(path)?)? == Kind::B93 {
        let text = Text::open(path)?;
        let mut inspection = text.inspection();
        if hashes {
            inspection.hash(&[path], progress, |index| text.sha256(index, progress))?;
        }
        return Ok(inspection);
    }
    let checkpoint = Checkpoint::open(path)?;
    let files = checkpoint.files().iter().map(|path| Ok(InspectedFile::of(&*Source::open(path)?)));
    let layers = Layers::of(&checkpoint)?;
    let mut inspection = Inspection {
        format: checkpoint.format(),
        files: files.collect::<Result<_>>()?,
        metadata: checkpoint.metadata().clone(),
        tensors: checkpoint.tensors().iter().map(InspectedTensor::of).collect(),
        layers: layers.quantised.iter().map(InspectedLayer::of).collect(),
        unread_layers: layers.unread,
        left_out: checkpoint.left_out().to_vec(),
    };
    if hashes {
        let of_tensor = |index: usize| hash::of_tensor(&checkpoint.tensors()[index], progress);
        inspection.hash(checkpoint.files(), progress, of_tensor)?;
    }
    Ok(inspection)
}

impl Inspection {
    fn hash(
        &mut self,
        paths: &[impl AsRef<Path> + Sync],
        progress: &dyn Progress,
        of_tensor: impl Fn(usize) -> Result<String> + Sync,
    ) -> Result<()> {
        let file_bytes = self.files.iter().map(|file| file.bytes);
        progress
            .start(file_bytes.chain(self.tensors.iter().map(|tensor| tensor.bytes as u64)).sum());
        let count = paths.len() + self.tensors.len();
        let mut slots = (self.files.iter_mut().map(|file| &mut file.sha256))
            .chain(self.tensors.iter_mut().map(|tensor| &mut tensor.sha256));
        parallel(
            0..count,
            |index, []| match paths.get(index) {
                Some(path) => hash::of_file(&*Source::open(path.as_ref())?, progress),
                None => of_tensor(index - paths.len()),
            },
            |digest| *slots.next().expect("there is a slot for each hash") = Some(digest),
        )
    }
}

impl InspectedFile {
    pub(crate) fn of(source: &Source) -> Self {
        Self { file: crate::output::file_name(source.path()), bytes: source.len(), sha256: None }
    }
}

impl InspectedTensor {
    fn of(tensor: &StoredTensor) -> Self {
        Self {
            name: tensor.name.clone(),
            dtype: tensor.type_name(),
            shape: tensor.value_shape(),
            bytes: tensor.byte_len(),
            file: tensor.file_name(),
            byte_range: [tensor.span().start, tensor.span().end],
            sha256: None,
        }
    }
}

impl InspectedLayer {
    fn of(layer: &Layer) -> Self {
        Self {
            name: layer.name().to_owned(),
            format: layer.format(),
            shape: layer.shape().to_vec(),
            bits_per_weight: layer.bits_per_weight(),
            tensors: layer.tensors().map(|tensor| tensor.name.clone()).collect(),
        }
    }
}
