//! Judges a quantised checkpoint against the one that it was made from.

mod described_readings;
mod dialects;
mod folds;
mod gguf_readings;
mod judge;
mod lines;
mod llama_cpp;
mod measure;
mod noise;
mod original;
mod pairing;
mod readings;
mod report;

use std::collections::HashMap;

use bitexact_api::Backend;
use judge::{Judge, not_finite, unjudged};
use pairing::{Pairing, have_same_bytes, is_added};
pub use report::{LayerVerdict, Misreading, QuantVerification, VerifiedLayer};

use super::layer::Storage;
use super::{Arithmetic, Layer, Layers};
use crate::cast::is_float;
use crate::work::Progress;
use crate::{Checkpoint, Result, StoredTensor};

/// Compares every layer of `quantised` with its original. `backend` must offer the dequantising
/// ops, and dialects are recognised as far as it offers the quantising ones.
pub fn verify_quant(
    original: &Checkpoint,
    quantised: &Checkpoint,
    backend: &(impl Backend + Clone + Sync),
    progress: &dyn Progress,
) -> Result<QuantVerification> {
    verify(original, quantised, &super::arithmetic(backend), progress)
}

fn verify(
    original: &Checkpoint,
    quantised: &Checkpoint,
    arithmetic: &Arithmetic<'_>,
    progress: &dyn Progress,
) -> Result<QuantVerification> {
    let original_layers = Layers::of(original)?;
    let Layers { method, quantised: mut layers, plain, unread, rotated } = Layers::of(quantised)?;
    let has_layers = !layers.is_empty();
    layers.extend(plain.iter().map(Layer::of_tensor));
    let mut pairing = Pairing::new(original, &original_layers, quantised);

    let mut others = Vec::new();
    for layer in unread {
        pairing.take(&layer.name);
        let verdict =
            if layer.malformed { LayerVerdict::Malformed } else { LayerVerdict::NotJudged };
        let entry = VerifiedLayer::without_values(&layer.name, verdict, layer.reason);
        others.push(VerifiedLayer { quantised: true, ..entry });
    }
    let mut pairs = Vec::new();
    let mut strays = Vec::new();
    for layer in &layers {
        let Some(tensors) = pairing.take(&layer.name) else {
            let entry = without_original(layer)?;
            strays.extend((entry.verdict == LayerVerdict::NotJudged).then_some(layer));
            others.push(entry);
            continue;
        };
        let stored = &layer.parts[0].tensor;
        if matches!(layer.storage, Storage::Plain) && !is_float(stored.dtype) {
            others.push(integers(layer, tensors[0])?);
        } else if let Some(objection) = pairing.objection(&tensors) {
            others.push(unjudged(layer).with(LayerVerdict::NotJudged, objection));
        } else {
            pairs.push(pairing.pair(layer, tensors));
        }
    }

    let doubt = rotated.then_some("its transform_config says that weights were rotated");
    let has_importance = quantised.metadata().keys().any(|key| key.starts_with("quantize.imatrix"));
    let judge =
        Judge { arithmetic, method: method.as_deref().unwrap_or_default(), has_importance, doubt };
    let size = |layer: &Layer| layer.parts[0].tensor.byte_len() as u64;
    progress.start(pairs.iter().map(|pair| size(pair.layer)).sum());
    let mut verified = Vec::new();
    for pair in &pairs {
        verified.push(judge.judge(pair)?);
        progress.advance(size(pair.layer));
    }
    if judge.may_calibrate() {
        folds::allow_for(&judge, &pairs, &mut verified)?;
        excuse_common_factors(&mut verified, judge.method);
    }
    doubt_rough_layers(&mut verified);
    verified.append(&mut others);
    if judge.method != "gguf" {
        excuse_unknown_folds(&mut verified);
    }
    verified.sort_by(|left, right| left.name.cmp(&right.name));
    verified.extend(pairing.leftovers(&strays));

    let failed = verified.iter().any(|layer| layer.verdict.is_wrong());
    let is_complete = verified.iter().all(|layer| layer.verdict != LayerVerdict::NotJudged);
    Ok(QuantVerification {
        passed: has_layers && is_complete && !failed,
        failed,
        method,
        layers: verified,
        left_out_of_original: original.left_out().to_vec(),
        left_out_of_quantised: quantised.left_out().to_vec(),
    })
}

/// Where most layers of a format are exact, the writer only rounds, and leaves no rough stretch.
fn doubt_rough_layers(verified: &mut [VerifiedLayer]) {
    let mut lead = HashMap::<Option<String>, isize>::new();
    for layer in verified.iter().filter(|layer| layer.quantised) {
        *lead.entry(layer.format.clone()).or_default() +=
            if layer.dialect.is_some() { 1 } else { -1 };
    }
    for layer in verified.iter_mut().filter(|layer| lead.get(&layer.format) > Some(&0)) {
        if let Some(stretch) = layer.rough_stretch.take() {
            layer.verdict = LayerVerdict::NotJudged;
            layer.reason = Some(format!("{stretch}, though most layers of its format are exact"));
        }
    }
}

/// Channel scales may be nearly all alike, so where there are signs of them one factor is no fault.
fn excuse_common_factors(verified: &mut [VerifiedLayer], method: &str) {
    let is_changed =
        |layer: &VerifiedLayer| !layer.quantised && layer.verdict != LayerVerdict::Exact;
    if method != "awq" && !verified.iter().any(is_changed) {
        return;
    }
    for layer in verified.iter_mut().filter(|layer| layer.quantised) {
        if layer.misreading.take_if(|kind| *kind == Misreading::ScaleFactor).is_some() {
            layer.verdict = LayerVerdict::NotJudged;
            layer
                .reason
                .iter_mut()
                .for_each(|reason| *reason += "; but that may be a channel scale");
        }
    }
}

/// Where a layer could not be judged, a changed norm may be what undoes its channel scales.
fn excuse_unknown_folds(verified: &mut [VerifiedLayer]) {
    let is_unexplained =
        |layer: &VerifiedLayer| layer.quantised && layer.verdict == LayerVerdict::NotJudged;
    if !verified.iter().any(is_unexplained) {
        return;
    }
    for layer in verified.iter_mut().filter(|layer| !layer.quantised && layer.error.is_some()) {
        if matches!(layer.verdict, LayerVerdict::Differs | LayerVerdict::Misread) {
            let reason =
                "it is no cast of the original, but may undo another layer's channel scales";
            *layer = VerifiedLayer { misreading: None, ..layer.clone() };
            (layer.verdict, layer.reason) = (LayerVerdict::NotJudged, Some(reason.into()));
        }
    }
}

fn without_original(layer: &Layer) -> Result<VerifiedLayer> {
    let entry = unjudged(layer);
    let stored = &layer.parts[0].tensor;
    let scales = layer.tensors().skip(usize::from(entry.quantised));
    for tensor in scales.filter(|_| entry.quantised || layer.name.ends_with("_scale")) {
        if let Some(reason) = not_finite(tensor)? {
            return Ok(entry.with(LayerVerdict::NotFinite, reason));
        }
    }
    Ok(if !entry.quantised && is_added(&layer.name) {
        entry.with(LayerVerdict::SetAside, "it is computed or calibrated, and has no original")
    } else if !entry.quantised && layer.name.ends_with(".bias") && is_zero(stored)? {
        entry.with(LayerVerdict::SetAside, "it is a bias of zeros, which the original does without")
    } else {
        entry.with(LayerVerdict::NotJudged, "the original has no tensor of this name")
    })
}

fn is_zero(tensor: &StoredTensor) -> Result<bool> {
    for piece in tensor.pieces() {
        if tensor.read_range(piece)?.bytes().iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A plain tensor that is not of floats must be a copy.
fn integers(layer: &Layer, original: &StoredTensor) -> Result<VerifiedLayer> {
    let (entry, stored) = (unjudged(layer), &layer.parts[0].tensor);
    Ok(if have_same_bytes(original, stored)? {
        VerifiedLayer { verdict: LayerVerdict::Exact, ..entry }
    } else if original.dtype == stored.dtype {
        entry.with(LayerVerdict::Differs, "it is no copy of the original")
    } else {
        let layouts = format!("it is {}, and the original {}", stored.layout(), original.layout());
        entry.with(LayerVerdict::NotJudged, layouts)
    })
}
