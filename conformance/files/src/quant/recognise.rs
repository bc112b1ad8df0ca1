//! Groups a checkpoint's tensors into quantised layers.

use std::collections::{BTreeSet, HashSet};

use bitexact_api::{Dtype, gguf};

use super::config::Config;
use super::fit::{Refusal, Stem};
use super::{Layer, Layers, Unread, methods};
use crate::cast::is_float;
use crate::{Checkpoint, Format, Result, StoredTensor};

/// The last parts of names that only a quantised layer has, in any method.
const SIGNS: [&str; 15] = [
    ".qweight",
    ".qzeros",
    ".weight_packed",
    ".weight_scale",
    ".weight_scale_inv",
    ".weight_scale_2",
    ".weight_global_scale",
    ".weight_zero_point",
    ".weight.absmax",
    ".weight.quant_map",
    ".weight.quant_state.bitsandbytes__nf4",
    ".weight.quant_state.bitsandbytes__fp4",
    ".SCB",
    ".W_q",
    ".codebooks",
];

/// Every ending that a tensor of a quantised layer may have, beside those above.
const OTHERS: [&str; 18] = [
    ".weight",
    ".scales",
    ".biases",
    ".g_idx",
    ".weight_g_idx",
    ".weight_shape",
    ".weight_format",
    ".weight.nested_absmax",
    ".weight.nested_quant_map",
    ".input_scale",
    ".input_zero_point",
    ".input_global_scale",
    ".output_scale",
    ".output_zero_point",
    ".pre_quant_scale",
    "_blocks",
    "_scales",
    ".blocks",
];

impl Layers {
    /// Finds the layers, from the tensors' names and the `config.json` beside them.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        if checkpoint.format() == Format::Gguf {
            return Ok(of_gguf(checkpoint));
        }
        let stems: BTreeSet<&str> = checkpoint.tensors().iter().filter_map(stem_of).collect();
        let is_all_floats = checkpoint.tensors().iter().all(|tensor| is_float(tensor.dtype));
        // Without a sign of quantisation, a stray `config.json` is none of our business.
        let config =
            if is_all_floats && stems.is_empty() { Ok(None) } else { Config::beside(checkpoint) };
        let broken = config.as_ref().err().map(ToString::to_string);
        let config = config.unwrap_or(None);
        let mut layers = Self {
            method: config.as_ref().map(|config| config.method.clone()),
            rotated: config.as_ref().is_some_and(|config| config.has("transform_config")),
            ..Self::default()
        };
        let mut taken = HashSet::new();
        for name in stems {
            let endings = SIGNS.iter().chain(&OTHERS);
            let tensors = endings.filter_map(|ending| checkpoint.get(&format!("{name}{ending}")));
            let stem = Stem { name, tensors: tensors.collect() };
            taken.extend(stem.tensors.iter().map(|tensor| tensor.name()));
            let layer = match &broken {
                Some(error) => Err(Refusal::Unknown(error.clone())),
                None => methods::layer(&stem, config.as_ref()),
            };
            match layer {
                Ok(layer) => layers.quantised.push(layer),
                Err(refusal) => {
                    layers.refuse(format!("{name}.weight"), refusal, config.as_ref())?
                }
            }
        }
        let unknown = config.as_ref().filter(|config| !methods::KNOWN.contains(&&*config.method));
        for tensor in checkpoint.tensors().iter().filter(|tensor| !taken.contains(tensor.name())) {
            // Codes whose scales go by a name that is not known here must not pass for values.
            let refusal = match unknown {
                Some(config) if !is_float(tensor.dtype) => methods::unknown(Some(config)),
                _ if is_narrow_float(tensor.dtype) => Refusal::Unknown(format!(
                    "it is {}, and has no scale under any known name",
                    tensor.dtype
                )),
                _ => {
                    layers.plain.push(tensor.clone());
                    continue;
                }
            };
            layers.refuse(tensor.name.clone(), refusal, None)?;
        }
        layers.quantised.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(layers)
    }

    fn refuse(&mut self, name: String, refusal: Refusal, config: Option<&Config>) -> Result<()> {
        let (reason, malformed) = match refusal {
            Refusal::Unknown(reason) => (reason, false),
            Refusal::Malformed(reason) => (reason, true),
            Refusal::Setting(problem) => {
                let file = config.map(|config| crate::output::file_name(&config.path));
                (format!("{}: {problem}", file.unwrap_or_default()), false)
            }
            Refusal::Unreadable(error) => return Err(error),
        };
        self.unread.push(Unread { name, reason, malformed });
        Ok(())
    }
}

fn of_gguf(checkpoint: &Checkpoint) -> Layers {
    let mut layers = Layers { method: Some("gguf".into()), ..Layers::default() };
    for tensor in checkpoint.tensors() {
        match tensor.blocks {
            None => layers.plain.push(tensor.clone()),
            Some(blocks) if gguf::Type::from_name(blocks.name).is_some() => {
                layers.quantised.push(Layer::of_tensor(tensor));
            }
            Some(blocks) => layers.unread.push(Unread {
                name: tensor.name.clone(),
                reason: format!("gguf.dequantize does not read {}", blocks.name),
                malformed: false,
            }),
        }
    }
    layers
}

fn is_narrow_float(dtype: Dtype) -> bool {
    dtype.name().starts_with('F') && dtype.bits() <= 8
}

/// The layer that a tensor shows to be quantised.
fn stem_of(tensor: &StoredTensor) -> Option<&str> {
    let endings: &[&str] = match tensor.dtype {
        Dtype::U8 => &["_blocks", ".blocks", ".weight"],
        Dtype::U32 | Dtype::I8 => &[".weight"],
        dtype if is_narrow_float(dtype) => &[".weight"],
        _ => &[],
    };
    SIGNS.iter().chain(endings).find_map(|ending| tensor.name.strip_suffix(ending))
}
