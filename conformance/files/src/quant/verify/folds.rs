//! Channel scales that cancel between layers, as AWQ and SmoothQuant leave them.
//!
//! Such a tool multiplies the columns of some layers by factors, and divides whatever feeds them
//! by the same: a norm's weights, or the rows of an earlier layer. The factors are read from that
//! source, and are believed only if the layers that it feeds fit better with them than without.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::judge::{Judge, has_shape};
use super::lines::Lines;
use super::measure::Trial;
use super::original::Original;
use super::pairing::Pair;
use super::{LayerVerdict, VerifiedLayer};
use crate::quant::window::Window;
use crate::{Result, limits};

const ATTENTION: &[&str] = &["q_proj", "k_proj", "v_proj"];
const FEED_FORWARD: &[&str] = &["gate_proj", "up_proj", "gate", "w1", "w3"];

/// Each norm, and the layers of its block that read its output.
const NORMS: [(&str, &[&str]); 3] = [
    ("input_layernorm", ATTENTION),
    ("post_attention_layernorm", FEED_FORWARD),
    ("pre_feedforward_layernorm", FEED_FORWARD),
];

/// Each layer whose rows may be divided, and the layer beside it that reads them.
const LAYERS: [(&str, &str); 3] = [("v_proj", "o_proj"), ("up_proj", "down_proj"), ("w3", "w2")];

struct Folds<'a, 'b> {
    judge: &'b Judge<'a>,
    pairs: &'b [Pair<'a>],
    verified: &'b mut [VerifiedLayer],
    by_name: BTreeMap<&'a str, usize>,
    /// The originals of the current block that have been given factors.
    rescaled: BTreeMap<usize, Original<'a>>,
    /// Sources, each with a channel whose factor its reader does not undo.
    strays: Vec<(usize, usize)>,
}

/// The last part of a layer's name before `.weight`, and all before that.
fn split(name: &str) -> Option<(&str, &str)> {
    let module = name.strip_suffix(".weight")?;
    Some(module.split_at(module.rfind('.').map_or(0, |dot| dot + 1)))
}

/// Judges again every layer that channel scales explain. `verified` has an entry for each pair.
pub(super) fn allow_for<'a>(
    judge: &Judge<'a>,
    pairs: &[Pair<'a>],
    verified: &mut [VerifiedLayer],
) -> Result<()> {
    let is_simple = |pair: &Pair<'_>| {
        let [matrices, rows, columns] = pair.layer.stack();
        let is_small = rows.max(columns) <= limits::WINDOW_VALUES;
        matrices == 1 && is_small && rows * columns > 0 && has_shape(pair.layer, &pair.originals[0])
    };
    let simple = pairs.iter().enumerate().filter(|(_, pair)| is_simple(pair));
    let by_name: BTreeMap<_, _> = simple.map(|(at, pair)| (pair.layer.name(), at)).collect();
    let blocks = by_name.keys().filter_map(|name| name.strip_suffix("input_layernorm.weight"));
    let blocks: Vec<&str> = blocks.collect();
    let (rescaled, strays) = Default::default();
    let mut folds = Folds { judge, pairs, verified, by_name, rescaled, strays };
    blocks.into_iter().try_for_each(|block| folds.block(block))
}

impl<'a> Folds<'a, '_> {
    fn block(&mut self, block: &str) -> Result<()> {
        let members = self.by_name.range(block..).take_while(|(name, _)| name.starts_with(block));
        let members: Vec<(&str, usize)> = members.map(|(&name, &at)| (name, at)).collect();
        let mut is_calibrated = self.judge.method == "awq";
        for (norm, readers) in NORMS {
            let is_reader = |name| split(name).is_some_and(|(_, last)| readers.contains(&last));
            let readers = members.iter().filter(|(name, _)| is_reader(name)).map(|&(_, at)| at);
            if let Some(norm) = self.changed(&format!("{block}{norm}.weight")) {
                is_calibrated |= self.fold_norm(norm, &readers.collect::<Vec<_>>())?;
            }
        }
        for &(name, source) in &members {
            let Some((parent, last)) = split(name) else { continue };
            let Some((_, reader)) = LAYERS.iter().find(|(source, _)| *source == last) else {
                continue;
            };
            let is_suspect = is_calibrated || !self.verified[source].verdict.is_sound();
            if let Some(reader) = self.changed(&format!("{parent}{reader}.weight"))
                && is_suspect
            {
                self.fold_rows(source, reader, self.changed(&format!("{parent}{last}.bias")))?;
            }
        }
        for (at, original) in std::mem::take(&mut self.rescaled) {
            self.verified[at] = self.judge.judge_against(&self.pairs[at], original)?;
        }
        for (at, channel) in std::mem::take(&mut self.strays) {
            if self.verified[at].verdict.is_sound() {
                let reason = format!(
                    "the layer that reads it does not undo the factor of channel {channel}"
                );
                self.verified[at] = self.verified[at].clone().with(LayerVerdict::NotJudged, reason);
            }
        }
        Ok(())
    }

    fn changed(&self, name: &str) -> Option<usize> {
        let at = *self.by_name.get(name)?;
        let verdict = self.verified[at].verdict;
        (verdict != LayerVerdict::Exact && verdict != LayerVerdict::NotFinite).then_some(at)
    }

    fn original(&mut self, at: usize) -> &mut Original<'a> {
        self.rescaled.entry(at).or_insert_with(|| self.pairs[at].originals[0].clone())
    }

    fn width(&self, at: usize) -> usize {
        self.pairs[at].layer.stack()[2]
    }

    /// The sums over a layer's rows or columns, against its original as rescaled so far.
    fn lines(&self, at: usize, by_rows: bool) -> Result<Lines> {
        let Pair { layer, originals, .. } = &self.pairs[at];
        let original = self.rescaled.get(&at).unwrap_or(&originals[0]).clone();
        let arithmetic = self.judge.arithmetic;
        Lines::of(&Trial { layer, original, arithmetic, extremes: None }, by_rows)
    }

    /// Whether a layer's columns fit better with the factors of `source` than without.
    fn is_helped(&mut self, columns: &Lines, factors: &[f32], source: usize) -> bool {
        let is_helped = columns.are_helped_by(factors);
        if let Some(channel) = columns.stray(factors).filter(|_| is_helped) {
            self.strays.push((source, channel));
        }
        is_helped
    }

    fn fold_norm(&mut self, norm: usize, readers: &[usize]) -> Result<bool> {
        let Pair { layer, originals, .. } = &self.pairs[norm];
        let whole = Window { matrix: 0, rows: 0..1, columns: 0..layer.weights() };
        let readers = readers.iter().copied().filter(|&at| self.width(at) == whole.len());
        let readers: Vec<usize> = readers.collect();
        // The rows of the others may have factors too, which are not known yet.
        let keeps_rows = |&at: &usize| {
            let last = split(self.pairs[at].layer.name()).map(|(_, last)| last);
            !LAYERS.iter().any(|&(source, _)| Some(source) == last)
        };
        let Some(witness) = readers.iter().copied().find(keeps_rows) else { return Ok(false) };
        if self.verified[norm].quantised {
            return Ok(false);
        }
        let old = originals[0].read(layer, &whole)?;
        let new = layer.values(&whole, self.judge.arithmetic)?;
        let columns = self.lines(witness, false)?;
        // Gemma multiplies by one more than its norms' weights.
        for shift in [0.0, 1.0] {
            let factor = |(old, new): (&f32, &f32)| match (old + shift) / (new + shift) {
                factor if factor.is_nan() => 1.0,
                factor => factor,
            };
            let factors = old.iter().zip(new.values().unwrap_or_default()).map(factor);
            let factors: Arc<[f32]> = factors.collect();
            if self.is_helped(&columns, &factors, norm) {
                readers
                    .iter()
                    .for_each(|&at| self.original(at).column_factors = Some(factors.clone()));
                let reason = "it undoes the channel scales of the layers that read it";
                self.verified[norm].misreading = None;
                self.verified[norm] =
                    self.verified[norm].clone().with(LayerVerdict::Rescaled, reason);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fold_rows(&mut self, source: usize, reader: usize, bias: Option<usize>) -> Result<()> {
        let rows = self.pairs[source].layer.stack()[1];
        if self.width(reader) != rows || self.verified[source].verdict == LayerVerdict::Exact {
            return Ok(());
        }
        let factors = self.lines(source, true)?.factors();
        let inverses: Arc<[f32]> = factors.iter().map(|factor| factor.recip()).collect();
        let columns = self.lines(reader, false)?;
        if self.is_helped(&columns, &inverses, source) {
            self.original(reader).column_factors = Some(inverses);
            let bias = bias.filter(|&at| self.pairs[at].layer.stack() == [1, rows, 1]);
            for at in bias.into_iter().chain([source]) {
                self.original(at).row_factors = Some(factors.clone());
            }
        }
        Ok(())
    }
}
