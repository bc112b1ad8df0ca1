//! Looks for a reading of a layer's bytes that fits the original clearly better than its format's.

use bitexact_api::{Case, Tensor};

use super::measure::{Trial, ratio};
use super::original::Original;
use super::{Misreading, described_readings, gguf_readings, noise};
use crate::Result;
use crate::deviation::Sums;
use crate::quant::layer::Storage;
use crate::quant::window::{Window, decoded};

/// The values on which readings are compared.
pub(super) const SAMPLE: usize = 1 << 14;

/// Wide layers give more, so that each column has this many values to find its factor from.
const SAMPLE_ROWS: usize = 12;

/// A reading is clearly better if it leaves at most this share of the squared error.
const CLEARLY: f64 = 0.5;

/// Zeros have a relative error of 1, so a reading explains nothing unless it is well below that.
pub(super) const RECOGNISABLE: f64 = 0.75;

/// Another case for the same window, which undoes one mistake.
pub(super) struct Reading {
    pub(super) kind: Misreading,
    /// What the writer did, as the end of "the bytes fit if …".
    pub(super) mistake: String,
    pub(super) case: Case,
    /// What to add to the values of each block, if the case cannot say it.
    pub(super) shifts: Vec<f32>,
}

impl Reading {
    pub(super) fn new(kind: Misreading, mistake: impl Into<String>, case: Case) -> Self {
        Self { kind, mistake: mistake.into(), case, shifts: Vec::new() }
    }

    fn values(&self, trial: &Trial<'_>, window: &Window) -> Option<Vec<f32>> {
        let mut values = floats(&decoded(&self.case, window, trial.arithmetic).ok()?);
        let block = values.len() / self.shifts.len().max(1);
        for (values, shift) in values.chunks_mut(block).zip(&self.shifts) {
            values.iter_mut().for_each(|value| *value += shift);
        }
        Some(values)
    }
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.values().unwrap_or_default().to_vec()
}

/// What the search found.
pub(super) enum Finding {
    Nothing,
    Misread(Misreading, String),
    /// The values fit once each row and column has a factor of its own.
    Rescaled,
}

/// The relative errors of the sample under one reading.
struct Fit {
    kind: Misreading,
    mistake: String,
    strict: f64,
    /// With a free factor for each row and column.
    free: f64,
}

struct Sample<'a> {
    trial: &'a Trial<'a>,
    window: Window,
    /// Whether channels may have been rescaled on purpose.
    may_rescale: bool,
}

impl Sample<'_> {
    fn fit(&self, kind: Misreading, mistake: &str, wanted: &[f32], found: &[f32]) -> Fit {
        let strict = Sums::between(wanted, found).deviation().rel_frobenius;
        let free = if self.may_rescale { self.free_error(wanted, found) } else { f64::INFINITY };
        Fit { kind, mistake: mistake.to_owned(), strict, free }
    }

    /// The share of `found` that rescaled rows and columns of `wanted` do not explain.
    fn free_error(&self, wanted: &[f32], found: &[f32]) -> f64 {
        let width = if self.trial.layer.is_flat() { 0 } else { self.window.columns.len() };
        // With few rows or columns, the factors could fit anything.
        if width < 8 || wanted.len() / width < 8 {
            return f64::INFINITY;
        }
        let mut fitted = wanted.to_vec();
        for by_rows in [false, true, false, true, false] {
            let line = |at: usize| if by_rows { at / width } else { at % width };
            let mut sums = vec![[0f64; 2]; if by_rows { wanted.len() / width } else { width }];
            for (at, (&fitted, &found)) in fitted.iter().zip(found).enumerate() {
                sums[line(at)][0] += f64::from(fitted) * f64::from(found);
                sums[line(at)][1] += f64::from(fitted) * f64::from(fitted);
            }
            for (at, fitted) in fitted.iter_mut().enumerate() {
                *fitted *= ratio(sums[line(at)][0], sums[line(at)][1]).max(0.0) as f32;
            }
        }
        // Each column counts alike, or a few huge ones would hide all the others.
        let mut sums = vec![Sums::default(); width];
        for (at, (&fitted, &found)) in fitted.iter().zip(found).enumerate() {
            sums[at % width].add(Sums::between(&[found], &[fitted]));
        }
        let share = |sums: &Sums| (sums.error_squares() / sums.value_squares()).min(1.0);
        (sums.iter().map(share).sum::<f64>() / width as f64).sqrt()
    }

    /// The fits of other arrangements of the original.
    fn rearranged(&self, heads: Option<usize>, found: &[f32]) -> Result<Vec<Fit>> {
        let Trial { layer, original, .. } = self.trial;
        let mut others = Vec::new();
        if layer.shape.len() >= 2 {
            let other =
                Original { transposed: !original.transposed, heads: None, ..original.clone() };
            others.push((Misreading::Transpose, "the matrix was transposed", other));
        }
        if heads.is_some() && !original.transposed {
            let (mistake, heads) = match original.heads {
                Some(_) => ("the rows of each head were not put in llama.cpp's order", None),
                None => ("the rows of each head were interleaved, as only some models need", heads),
            };
            others.push((Misreading::HeadOrder, mistake, Original { heads, ..original.clone() }));
        }
        let fit = |(kind, mistake, other): (_, _, Original<'_>)| {
            Ok(self.fit(kind, mistake, &other.read(layer, &self.window)?, found))
        };
        others.into_iter().map(fit).collect()
    }
}

/// Tries every reading on the start of a window. `limit` is the greatest excess that is sound.
pub(super) fn search(
    trial: &Trial<'_>,
    window: &Window,
    heads: Option<usize>,
    may_rescale: bool,
    limit: f64,
) -> Result<Finding> {
    let rows = if trial.layer.is_flat() { 0 } else { SAMPLE_ROWS };
    let corner = trial.layer.corner(window, SAMPLE.max(rows * window.columns.len().min(SAMPLE)));
    let mut sample = Sample { trial, window: corner, may_rescale };
    let window = &sample.window.clone();
    let wanted = trial.wanted(window)?;
    let found = floats(&trial.layer.values(window, trial.arithmetic)?);
    let sums = Sums::between(&wanted, &found);
    let energy = sums.value_squares();
    let expected = ratio(noise::squares(&trial.steps(&wanted, window)), energy).sqrt();
    let sound = (limit * expected).min(RECOGNISABLE);
    sample.may_rescale &= sums.deviation().rel_frobenius > sound;
    let own = sample.fit(Misreading::ScaleFactor, "", &wanted, &found);

    let readings = match &trial.layer.storage {
        Storage::Plain => Vec::new(),
        Storage::Gguf(blocks) => gguf_readings::all(blocks, &trial.layer.case(window)?),
        Storage::Described(described) => described_readings::all(trial.layer, described, window)?,
    };
    let mut fits = sample.rearranged(heads, &found)?;
    for reading in readings {
        if let Some(found) = reading.values(trial, window) {
            fits.push(sample.fit(reading.kind, &reading.mistake, &wanted, &found));
        }
    }

    let is_better = |error: f64, own: f64| error <= sound && error * error < CLEARLY * own * own;
    let best = |error: fn(&Fit) -> f64| {
        let better = fits.iter().filter(|fit| is_better(error(fit), error(&own)));
        let fit = better.min_by(|left, right| error(left).total_cmp(&error(right)))?;
        Some(misread(fit.kind, &fit.mistake, error(&own), error(fit)))
    };
    if let Some(finding) = best(|fit| fit.strict).or_else(|| best(|fit| fit.free)) {
        return Ok(finding);
    }
    let products = wanted.iter().zip(&found).map(|(&x, &y)| f64::from(x) * f64::from(y));
    let gain = ratio(products.sum(), energy);
    let undone: Vec<f32> = found.iter().map(|&value| (f64::from(value) / gain) as f32).collect();
    let error = Sums::between(&wanted, &undone).deviation().rel_frobenius;
    Ok(match is_better(error, own.strict) {
        true => {
            let mistake = format!("every value was multiplied by {gain:.3e}");
            misread(Misreading::ScaleFactor, &mistake, own.strict, error)
        }
        false if own.free <= RECOGNISABLE.min(CLEARLY.sqrt() * own.strict) => Finding::Rescaled,
        false => Finding::Nothing,
    })
}

fn misread(kind: Misreading, mistake: &str, before: f64, after: f64) -> Finding {
    let errors = format!("the error of a sample falls from {before:.2e} to {after:.2e}");
    Finding::Misread(kind, format!("the bytes fit if {mistake}; {errors}"))
}
