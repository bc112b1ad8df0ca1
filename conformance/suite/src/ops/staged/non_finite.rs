//! What a quantiser does with a NaN or an infinity.

use bitexact_oracle::quant::{Precision, Reader, Stages};

use super::{Change, Observation};

/// The fault of a maximum that is taken with `fmaxf`, or with a comparison.
pub(in crate::ops) fn ignores_nan() -> Change {
    Change::of_scales(
        "range",
        [
            "maximum-ignores-nan",
            "leaves a NaN out of its block's maximum, so that it becomes a number",
            "Use a maximum that keeps NaN, such as max.NaN in PTX, or compare the bits as integers.",
        ],
        |writer| {
            writer.stages.range = |writer, values| {
                let numbers = Vec::from_iter(values.iter().copied().filter(|value| !value.is_nan()));
                (Stages::RIGHT.range)(writer, &numbers)
            };
        },
    )
    .like("pytorch/ao/pull/4201")
}

impl Observation {
    /// The places whose values are not finite, but decode to something that is.
    pub(in crate::ops) fn lost_places(&self) -> Vec<usize> {
        let values = &self.task.values;
        let mut places = Vec::from_iter((0..values.len()).filter(|&at| !values[at].is_finite()));
        if !places.is_empty() {
            let reader = Reader::new(self.task.writer.format, Precision::F32);
            let decoded = reader.dequantize(&self.task.blocks, &self.got, None).unwrap_or_default();
            places.retain(|&place| decoded.get(place).is_some_and(|value| value.is_finite()));
        }
        places
    }

    /// What became of the values that are not finite, if there are any.
    pub(in crate::ops) fn non_finite_note(&self) -> Option<&'static str> {
        let special = self.task.values.iter().find(|value| !value.is_finite())?;
        Some(match (self.lost_places().first(), special.is_nan()) {
            (Some(&place), _) if self.task.values[place].is_nan() => "a NaN can become a number",
            (Some(_), _) => "an infinity can become a finite number",
            (None, true) => "a NaN can stay an infinity or a NaN",
            (None, false) => "an infinity can stay an infinity or a NaN",
        })
    }

    /// Whether a NaN was lost, and each block that holds one has the scale of its other values.
    pub(in crate::ops) fn has_ignored_nan(&self) -> bool {
        let task = &self.task;
        let (Ok(right), Ok(faulty)) = (task.items(&[]), task.items(&[&ignores_nan()])) else {
            return false;
        };
        let is_telling = |&block: &usize| right.scales[block] != faulty.scales[block];
        let telling = Vec::from_iter((0..task.blocks.count()).filter(is_telling));
        !telling.is_empty()
            && !self.lost_places().is_empty()
            && telling.iter().all(|&block| self.got.scales[block] == faulty.scales[block])
    }
}
