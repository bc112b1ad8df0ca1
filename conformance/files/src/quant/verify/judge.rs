//! The verdict on one layer.

use super::measure::{Measure, STRETCH, STRETCH_LIMIT, Trial};
use super::original::Original;
use super::pairing::Pair;
use super::readings::{self, Finding, RECOGNISABLE, SAMPLE};
use super::{LayerVerdict, Misreading, VerifiedLayer, dialects};
use crate::number::{bits_at, position, value};
use crate::quant::layer::{Storage, squeezed};
use crate::quant::{Arithmetic, Layer};
use crate::{Result, StoredTensor};

/// The most that rounding, or a search for scales, may exceed the expected error by. Truncated
/// codes come to 2, and a zero point that is off by one to 3.6.
const ROUNDING_LIMIT: f64 = 1.75;

/// The same where some errors are accepted to lessen others, as in GPTQ.
const FEEDBACK_LIMIT: f64 = 3.0;

/// GPTQ piles errors up in a layer's last columns: a stretch of a real model had 83 times its share.
const FEEDBACK_STRETCH_LIMIT: f64 = 1024.0;

/// The methods whose checkpoints may come from GPTQ, AWQ or training.
const CALIBRATING: [&str; 6] =
    ["gptq", "awq", "compressed-tensors", "mlx", "modelopt", "modelopt_fp4"];

/// What holds for a whole checkpoint.
pub(super) struct Judge<'a> {
    pub(super) arithmetic: &'a Arithmetic<'a>,
    pub(super) method: &'a str,
    /// Whether llama.cpp was given an importance matrix.
    pub(super) has_importance: bool,
    /// Why any layer that does not fit may still be right, if it may.
    pub(super) doubt: Option<&'static str>,
}

/// The first value of a tensor that is not finite, as a reason.
pub(super) fn not_finite(tensor: &StoredTensor) -> Result<Option<String>> {
    for piece in tensor.pieces() {
        let stored = tensor.read_range(piece.clone())?;
        let at = |index| value(tensor.dtype, bits_at(tensor.dtype, stored.bytes(), index));
        let mut values = (0..piece.len()).filter_map(|index| Some((index, at(index)?)));
        if let Some((index, found)) = values.find(|(_, found)| !found.is_finite()) {
            let place = position(&tensor.shape, piece.start + index);
            return Ok(Some(format!("{}{place:?} is {found}, which is not finite", tensor.name)));
        }
    }
    Ok(None)
}

impl<'a> Judge<'a> {
    pub(super) fn may_calibrate(&self) -> bool {
        CALIBRATING.contains(&self.method)
    }

    fn limit(&self, layer: &Layer) -> f64 {
        let is_plain = matches!(layer.storage, Storage::Plain);
        let trades = self.may_calibrate() || self.has_importance;
        if trades && !is_plain { FEEDBACK_LIMIT } else { ROUNDING_LIMIT }
    }

    pub(super) fn judge(&self, pair: &Pair<'a>) -> Result<VerifiedLayer> {
        let verified = match self.closest(pair)? {
            Some(original) => self.judge_against(pair, original)?,
            None => misshapen(pair),
        };
        let is_excusable = verified.verdict == LayerVerdict::Differs
            || matches!(verified.misreading, Some(Misreading::ScaleFactor | Misreading::Transpose));
        Ok(match pair.doubt.as_deref().or(self.doubt).filter(|_| is_excusable) {
            Some(doubt) => {
                let reason = format!("{}; but {doubt}", verified.reason.as_deref().unwrap_or(""));
                VerifiedLayer { misreading: None, ..verified.with(LayerVerdict::NotJudged, reason) }
            }
            None => verified,
        })
    }

    /// Of the right arrangements with the layer's shape, the one that its first values fit best.
    fn closest(&self, pair: &Pair<'a>) -> Result<Option<Original<'a>>> {
        let layer = pair.layer;
        let fits = |original: &&Original<'_>| has_shape(layer, original);
        let originals: Vec<_> = pair.originals.iter().filter(fits).collect();
        let (Some(window), [_, _, ..]) = (layer.windows(SAMPLE).next(), &originals[..]) else {
            return Ok(originals.first().map(|&original| original.clone()));
        };
        let mut errors = Vec::new();
        for original in originals {
            let original = original.clone();
            let trial = Trial { layer, original, arithmetic: self.arithmetic, extremes: None };
            errors
                .push((trial.measure_window(window.clone())?.sums.error_squares(), trial.original));
        }
        let best = errors.into_iter().min_by(|left, right| left.0.total_cmp(&right.0));
        Ok(best.map(|(_, original)| original))
    }

    pub(super) fn judge_against(
        &self,
        pair: &Pair<'a>,
        original: Original<'a>,
    ) -> Result<VerifiedLayer> {
        let layer = pair.layer;
        let trial = Trial::new(layer, original, self.arithmetic)?;
        let measure = trial.measure()?;
        let mut verified = blank(pair);
        verified.error = Some(measure.sums.deviation());
        if let Some(reason) = broken_number(layer, &measure)? {
            return Ok(verified.with(LayerVerdict::NotFinite, reason));
        }
        let is_rescaled = trial.original.is_rescaled();
        if !verified.quantised && measure.miscast.0 == 0 && !is_rescaled {
            return Ok(VerifiedLayer { verdict: LayerVerdict::Exact, ..verified });
        }
        if measure.original_not_finite {
            return Ok(verified.with(LayerVerdict::NotJudged, "the original is not finite"));
        }
        if verified.quantised {
            verified.expected_error = Some(measure.expected_error());
            verified.dialect =
                if is_rescaled { None } else { dialects::find(&trial, self.method)? };
            // A dialect takes the outer scale as given, so only the error shows that it is right.
            let is_settled = layer.part("outer").is_none() || measure.excess() <= ROUNDING_LIMIT;
            if verified.dialect.is_some() && is_settled {
                return Ok(VerifiedLayer { verdict: LayerVerdict::Exact, ..verified });
            }
        }

        // No misreading leaves less error than plain rounding is expected to.
        let limit = self.limit(layer);
        let finding = match &measure.worst_window {
            Some((excess, window)) if *excess > 1.0 => {
                readings::search(&trial, window, pair.heads, self.may_calibrate(), limit)?
            }
            _ => Finding::Nothing,
        };
        Ok(match finding {
            Finding::Misread(kind, reason) => VerifiedLayer {
                misreading: Some(kind),
                ..verified.with(LayerVerdict::Misread, reason)
            },
            _ if !verified.quantised && !is_rescaled => {
                let (count, first) = measure.miscast;
                let first = position(&layer.shape, first.unwrap_or(0));
                let reason =
                    format!("it is no cast of the original in {count} places, first at {first:?}");
                verified.with(LayerVerdict::Differs, reason)
            }
            Finding::Rescaled => verified.with(
                LayerVerdict::NotJudged,
                "it fits once its channels are rescaled, but no tensor was found that undoes that",
            ),
            Finding::Nothing => self.by_error(verified, layer, &measure, is_rescaled),
        })
    }

    fn by_error(
        &self,
        verified: VerifiedLayer,
        layer: &Layer,
        measure: &Measure,
        is_rescaled: bool,
    ) -> VerifiedLayer {
        let (error, excess) = (verified.relative_error(), measure.excess());
        // Calibration has no bound, but its values stay nearer to the original than zeros are.
        let too_far = match self.may_calibrate() && error < 1.0 {
            true => LayerVerdict::NotJudged,
            false => LayerVerdict::Differs,
        };
        if excess > self.limit(layer) {
            verified.with(too_far, format!("its error is {excess:.1} times that of plain rounding"))
        } else if let Some(reason) = self.damage(layer, measure) {
            verified.with(too_far, reason)
        } else if error > RECOGNISABLE {
            let reason = "its format keeps too little of the original to tell";
            verified.with(LayerVerdict::NotJudged, reason)
        } else {
            let verdict = if is_rescaled { LayerVerdict::Rescaled } else { LayerVerdict::Close };
            let rough_stretch = beyond(layer, measure.worst_stretch, STRETCH_LIMIT);
            VerifiedLayer { verdict, rough_stretch, ..verified }
        }
    }

    /// A stretch that is further off than this kind of writer leaves any.
    fn damage(&self, layer: &Layer, measure: &Measure) -> Option<String> {
        let blank = |start| {
            format!("the {STRETCH} values from {:?} are all zero", position(&layer.shape, start))
        };
        // Importance weights and calibration give up some values for the sake of others.
        measure.blank_stretch.map(blank).or_else(|| match layer.storage {
            Storage::Gguf(blocks) if blocks.name != "q8_0" => {
                beyond(layer, measure.worst_ruined_stretch, STRETCH_LIMIT)
            }
            Storage::Described(_) if self.may_calibrate() => {
                beyond(layer, measure.worst_ruined_stretch, FEEDBACK_STRETCH_LIMIT)
            }
            _ => beyond(layer, measure.worst_stretch, STRETCH_LIMIT),
        })
    }
}

fn beyond(layer: &Layer, (excess, start): (f64, usize), limit: f64) -> Option<String> {
    // The excess is over the sum of two expectations, the stretch's own and the average.
    let (start, times) = (position(&layer.shape, start), (2.0 * excess).sqrt());
    let place = format!("the {STRETCH} values from {start:?}");
    (excess > limit).then(|| format!("{place} have about {times:.0} times the expected error"))
}

pub(super) fn has_shape(layer: &Layer, original: &Original<'_>) -> bool {
    let stacks_evenly = layer.stack()[0].is_multiple_of(original.tensors.len());
    squeezed(&original.shape()) == squeezed(&layer.shape) && stacks_evenly
}

/// A layer's entry, with no verdict yet.
pub(super) fn unjudged(layer: &Layer) -> VerifiedLayer {
    let blank = VerifiedLayer::without_values(&layer.name, LayerVerdict::NotJudged, String::new());
    let quantised = !matches!(layer.storage, Storage::Plain);
    VerifiedLayer { format: Some(layer.format()), quantised, reason: None, ..blank }
}

fn blank(pair: &Pair<'_>) -> VerifiedLayer {
    let name = &pair.originals[0].tensors[0].name;
    VerifiedLayer {
        original: (*name != pair.layer.name).then(|| name.clone()),
        ..unjudged(pair.layer)
    }
}

fn misshapen(pair: &Pair<'_>) -> VerifiedLayer {
    let original = &pair.originals[0];
    let shapes =
        format!("{:?}, and the original {:?}", pair.layer.shape, squeezed(&original.shape()));
    if has_shape(pair.layer, &Original { transposed: !original.transposed, ..original.clone() }) {
        let reason = format!("the matrix was transposed: it is {shapes}");
        let misreading = Some(Misreading::Transpose);
        return VerifiedLayer { misreading, ..blank(pair).with(LayerVerdict::Misread, reason) };
    }
    blank(pair).with(LayerVerdict::Differs, format!("its shape is {shapes}"))
}

/// Names a scale that is not finite, or else the place where a value is not.
fn broken_number(layer: &Layer, measure: &Measure) -> Result<Option<String>> {
    // Other scales show in the values, so they are only searched for a better message.
    let parts = layer.parts[1..].iter();
    let suspects = parts.filter(|part| part.role == "outer" || measure.not_finite.is_some());
    for tensor in suspects.map(|part| &part.tensor).chain(&layer.companions) {
        if let Some(reason) = not_finite(tensor)? {
            return Ok(Some(reason));
        }
    }
    let cause = match layer.storage {
        Storage::Plain => "the value",
        Storage::Gguf(_) => "the scale of the value",
        Storage::Described(_) => "the scale or the code of the value",
    };
    let reason = |index| format!("{cause} at {:?} is not finite", position(&layer.shape, index));
    Ok(measure.not_finite.map(reason))
}
