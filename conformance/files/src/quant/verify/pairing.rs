//! Finds each layer's original, and says what is left over on either side.

use std::collections::{BTreeMap, HashSet};

use super::llama_cpp::Conversion;
use super::original::Original;
use super::{LayerVerdict, VerifiedLayer};
use crate::cast::is_float;
use crate::quant::layer::squeezed;
use crate::quant::{Layer, Layers};
use crate::{Checkpoint, Format, StoredTensor};

/// Buffers that models compute for themselves, and that converters drop or add.
const DERIVED: [&str; 8] = [
    "inv_freq",
    "position_ids",
    ".attn.bias",
    ".attention.bias",
    ".masked_bias",
    "rope_freqs.weight",
    "rope_factors_long.weight",
    "rope_factors_short.weight",
];

/// The scales of activations and of the KV cache, which calibration adds.
const CALIBRATED: [&str; 10] = [
    ".input_scale",
    ".output_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".prob_scale",
    ".q_zero_point",
    ".k_zero_point",
    ".v_zero_point",
];

const EMBEDDINGS: [&str; 3] = ["embed_tokens.weight", "wte.weight", "token_embd.weight"];
const HEADS: [&str; 2] = ["lm_head.weight", "output.weight"];

/// GPT-2 stores these as `Conv1D`, the transpose of what most quantisers write.
const CONV1D: [&str; 3] = [".c_attn.weight", ".c_proj.weight", ".c_fc.weight"];

/// A layer and its original.
pub(super) struct Pair<'a> {
    pub(super) layer: &'a Layer,
    /// The arrangements of the original that would be right. The first is the likeliest.
    pub(super) originals: Vec<Original<'a>>,
    /// The heads of a query or key tensor in a GGUF file.
    pub(super) heads: Option<usize>,
    /// Why a layer that does not fit may still be right, if it may.
    pub(super) doubt: Option<String>,
}

/// The original's tensors, by the names that they would have in the quantised checkpoint.
pub(super) struct Pairing<'a> {
    original: &'a Checkpoint,
    conversion: Option<Conversion<'a>>,
    /// Each with the number of its expert.
    renamed: BTreeMap<String, BTreeMap<usize, &'a StoredTensor>>,
    /// The original's tensors that are codes or scales themselves.
    quantised: HashSet<&'a str>,
    used: HashSet<&'a str>,
}

fn ends_with_any(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}

fn is_head(name: &str) -> bool {
    HEADS.contains(&name) || name.ends_with(".lm_head.weight")
}

/// Whether a tensor has no original by its nature.
pub(super) fn is_added(name: &str) -> bool {
    ends_with_any(name, &DERIVED) || ends_with_any(name, &CALIBRATED)
}

/// A name without the wrappers that libraries add and remove, and with MLX's name for experts.
fn unwrapped(name: &str) -> (String, usize) {
    let wrappers = ["model", "language_model", "transformer"];
    let mut parts: Vec<&str> = name.split('.').skip_while(|part| wrappers.contains(part)).collect();
    let at = parts.iter().position(|&part| part == "experts");
    match at.and_then(|at| Some((at, parts.get(at + 1)?.parse().ok()?))) {
        Some((at, expert)) => {
            parts.splice(at..at + 2, ["switch_mlp"]);
            (parts.join("."), expert)
        }
        None => (parts.join("."), 0),
    }
}

impl<'a> Pairing<'a> {
    pub(super) fn new(
        original: &'a Checkpoint,
        layers: &'a Layers,
        quantised: &'a Checkpoint,
    ) -> Self {
        let is_converted = quantised.format() == Format::Gguf && original.format() != Format::Gguf;
        let parts = layers.quantised.iter().flat_map(Layer::tensors);
        let mut pairing = Self {
            original,
            conversion: is_converted.then(|| Conversion::of(quantised)),
            renamed: BTreeMap::new(),
            quantised: parts.map(StoredTensor::name).collect(),
            used: HashSet::new(),
        };
        for tensor in original.tensors() {
            if let Some((name, expert)) = pairing.new_name(&tensor.name) {
                pairing.renamed.entry(name).or_default().entry(expert).or_insert(tensor);
            }
        }
        pairing
    }

    fn new_name(&self, original: &str) -> Option<(String, usize)> {
        match &self.conversion {
            Some(conversion) => conversion.name_of(original),
            None => Some(unwrapped(original)),
        }
    }

    /// The tensor that a name stands for, or the experts of a stack.
    pub(super) fn take(&mut self, name: &str) -> Option<Vec<&'a StoredTensor>> {
        let renamed = || {
            let (key, expert) = match self.conversion {
                Some(_) => (name.to_owned(), 0),
                None => unwrapped(name),
            };
            let experts = self.renamed.get(&key)?;
            match self.conversion.is_none() && name.contains(".experts.") {
                true => Some(vec![*experts.get(&expert)?]),
                false => Some(experts.values().copied().collect()),
            }
        };
        let stacked = || self.original.get(name.strip_suffix(".weight")?);
        let tied = || {
            let is_embedding = |tensor: &&StoredTensor| ends_with_any(&tensor.name, &EMBEDDINGS);
            is_head(name).then(|| self.original.tensors().iter().find(is_embedding))?
        };
        let one = |tensor| vec![tensor];
        let tensors = self.original.get(name).map(one).or_else(renamed);
        let tensors = tensors.or_else(|| stacked().or_else(tied).map(one))?;
        self.used.extend(tensors.iter().map(|tensor| tensor.name()));
        Some(tensors)
    }

    /// Why these tensors cannot serve as an original, if they cannot.
    pub(super) fn objection(&self, tensors: &[&StoredTensor]) -> Option<String> {
        let first = tensors[0];
        if self.quantised.contains(first.name()) || !is_float(first.dtype) {
            return Some(format!("the original is {}; dequantize it first", first.layout()));
        }
        let is_odd = |other: &&StoredTensor| other.layout() != first.layout();
        tensors.iter().any(is_odd).then(|| "the original's experts differ in shape".to_owned())
    }

    pub(super) fn pair(&self, layer: &'a Layer, tensors: Vec<&'a StoredTensor>) -> Pair<'a> {
        let name = tensors[0].name();
        let plain = Original::new(tensors);
        let conversion = self.conversion.as_ref().filter(|_| name != layer.name);
        let rows = layer.stack()[1];
        let mut originals = match conversion {
            Some(conversion) => conversion.arrangements(&layer.name, rows, plain.clone()),
            None => vec![plain.clone()],
        };
        // transformers keeps gpt-oss's experts as [experts, inputs, outputs].
        if ends_with_any(name, &CONV1D) || layer.name.strip_suffix(".weight") == Some(name) {
            originals.insert(0, Original { transposed: true, ..plain });
        }
        let heads = conversion.and_then(|conversion| conversion.heads(&layer.name, rows));
        let mut doubt = conversion.and_then(Conversion::doubt);
        let is_rotary = ends_with_any(&layer.name, &["attn_q.weight", "attn_k.weight"]);
        if conversion.is_some() && is_rotary && heads.is_none() {
            doubt = Some("the metadata gives no head count by which to order its rows".into());
        }
        let is_vocabulary = is_head(&layer.name) || ends_with_any(&layer.name, &EMBEDDINGS);
        if is_vocabulary && originals[0].shape().iter().product::<usize>() != layer.weights() {
            doubt = Some("converters pad and trim vocabularies".into());
        }
        Pair { layer, originals, heads, doubt }
    }

    /// The original's tensors that no layer took. `strays` are the layers that have no original.
    pub(super) fn leftovers(&self, strays: &[&Layer]) -> Vec<VerifiedLayer> {
        let sizes: HashSet<usize> = strays.iter().map(|layer| layer.weights()).collect();
        let has_stacks = strays.iter().any(|layer| squeezed(&layer.shape).len() > 2);
        let has_embedding = self.used.iter().any(|name| ends_with_any(name, &EMBEDDINGS));
        let judge = |tensor: &StoredTensor| match tensor.name() {
            name if ends_with_any(name, &DERIVED) => {
                (LayerVerdict::SetAside, "only the original has it, and models compute it")
            }
            name if is_head(name) && has_embedding && self.is_tied(tensor) => {
                (LayerVerdict::SetAside, "only the original has it, as a copy of the embedding")
            }
            name if self.new_name(name).is_none() => (
                LayerVerdict::NotJudged,
                "only the original has it, and its GGUF name is not known",
            ),
            name if self.quantised.contains(name) => {
                (LayerVerdict::NotJudged, "it is a part of a layer that the original has quantised")
            }
            name if sizes.contains(&tensor.len()) || has_stacks && name.contains("experts") => {
                (LayerVerdict::NotJudged, "only the original has it, unless it was renamed")
            }
            _ => (LayerVerdict::Missing, "only the original has it"),
        };
        let unused =
            self.original.tensors().iter().filter(|tensor| !self.used.contains(tensor.name()));
        let report = |tensor: &StoredTensor| {
            let (verdict, reason) = judge(tensor);
            VerifiedLayer::without_values(&tensor.name, verdict, reason.into())
        };
        unused.map(report).collect()
    }

    fn is_tied(&self, head: &StoredTensor) -> bool {
        let mut others = self.original.tensors().iter();
        others.any(|other| {
            ends_with_any(&other.name, &EMBEDDINGS) && have_same_bytes(head, other).unwrap_or(false)
        })
    }
}

pub(super) fn have_same_bytes(left: &StoredTensor, right: &StoredTensor) -> crate::Result<bool> {
    if left.layout() != right.layout() {
        return Ok(false);
    }
    for piece in left.pieces() {
        if left.read_range(piece.clone())? != right.read_range(piece)? {
            return Ok(false);
        }
    }
    Ok(true)
}
