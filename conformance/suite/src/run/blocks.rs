//! Cases for dequantisers, made of the real blocks of a checkpoint's quantised layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use bitexact_api::quant::{Format, ScaleType, Zero};
use bitexact_api::{Attrs, Case, Tensor};
use bitexact_oracle::cast;
use serde_json::Value;

use super::Checkpoint;
use crate::cases::{CHECKPOINT, Cases, moved_inside};
use crate::op::{Class, DESCRIBED, Draw, Effort, Scope, with_attrs};

/// A quantised layer of a [`Checkpoint`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantisedLayer {
    /// `gguf.dequantize` or `quant.dequantize`.
    pub op: &'static str,
    /// That op's `type` or `format`.
    pub format: Value,
    /// The rows and columns of each piece. Together they cover the layer once.
    pub pieces: Vec<[usize; 2]>,
}

impl QuantisedLayer {
    /// A layer with these fields.
    pub fn new(op: &'static str, format: Value, pieces: Vec<[usize; 2]>) -> Self {
        Self { op, format, pieces }
    }

    pub(super) fn format_name(&self) -> String {
        self.format.as_str().map_or_else(|| self.format.to_string(), str::to_owned)
    }

    /// Whether a kernel reads this layer under a setting, and if so, whether it wants F32 scales
    /// in place of narrower ones. Loaders widen them too.
    fn is_read_under(&self, setting: &Attrs) -> Option<bool> {
        if self.op != "quant.dequantize" {
            return (setting.get("type") == Some(&self.format)).then_some(false);
        }
        let spelt_out = setting.get(DESCRIBED).and_then(|described| described.get("format"));
        let offered = Format::resolve(spelt_out.or(setting.get("format"))?).ok()?;
        let mut stored = Format::resolve(&self.format).ok()?;
        let is_narrow = matches!(stored.scale, ScaleType::F16 | ScaleType::BF16);
        let widens = is_narrow && offered.scale == ScaleType::F32 && stored.zero != Zero::Bias;
        if widens {
            stored.scale = offered.scale;
            (stored.scales.word, stored.scales.bits) = (offered.scales.word, offered.scales.bits);
        }
        // A reader need not know that the scales are powers of two.
        stored.power_of_two &= offered.power_of_two;
        if !stored.has_zeros() {
            stored.zeros = offered.zeros.clone();
        }
        (stored == offered).then_some(widens)
    }
}

/// One piece of one layer.
#[derive(Clone, Copy)]
pub(super) struct BlockPiece {
    pub(super) layer: usize,
    pub(super) index: usize,
}

/// The pieces of quantised layers that a run uses.
pub(super) struct Blocks {
    pub(super) source: Arc<dyn Checkpoint>,
    pub(super) layers: Vec<QuantisedLayer>,
    pub(super) pieces: Vec<BlockPiece>,
    /// The size that the pieces were asked for in.
    pub(super) piece_size: usize,
    /// In a count of coverage, layers are numbered from here, after the tensors.
    pub(super) first_number: usize,
}

/// A setting under which a kernel reads some format, and whether the scales must be widened.
type Reader = (Scope, bool);

impl Blocks {
    pub(super) fn read(
        &self,
        piece: BlockPiece,
        shape: [usize; 2],
    ) -> Result<Option<Case>, String> {
        self.source.blocks(piece.layer, self.piece_size, piece.index, shape)
    }

    pub(super) fn shape(&self, piece: BlockPiece) -> [usize; 2] {
        self.layers[piece.layer].pieces[piece.index]
    }

    /// Each piece under one of the scopes that read it, which have one setting each. A format with
    /// fewer pieces than scopes repeats them.
    fn assignments(&self, op: &str, scopes: &[Scope]) -> Vec<(BlockPiece, Arc<Reader>)> {
        let mut by_format = BTreeMap::<String, Vec<BlockPiece>>::new();
        for &piece in self.pieces.iter().filter(|piece| self.layers[piece.layer].op == op) {
            by_format.entry(self.layers[piece.layer].format_name()).or_default().push(piece);
        }
        let mut assignments = Vec::new();
        for pieces in by_format.into_values() {
            let layer = &self.layers[pieces[0].layer];
            let reader = |scope: &Scope| {
                Some(Arc::new((scope.clone(), layer.is_read_under(&scope.settings[0])?)))
            };
            let readers: Vec<Arc<Reader>> = scopes.iter().filter_map(reader).collect();
            let pairs = pieces.iter().copied().cycle().zip(readers.iter().cloned().cycle());
            assignments.extend(pairs.take(pieces.len().max(readers.len())));
        }
        assignments
    }

    pub(super) fn class(self: &Arc<Self>, cases: &Cases, scopes: &[Scope]) -> Class {
        let (blocks, cases) = (Arc::clone(self), cases.clone());
        let assignments = self.assignments(cases.op().name(), scopes);
        Class::fallible(CHECKPOINT, Effort::Fixed, assignments.len(), move |draw, index| {
            let (piece, reader) = &assignments[index];
            let Some((case, values)) = blocks.case(&cases, *piece, reader, draw)? else {
                return Ok(None);
            };
            Ok(moved_inside(&cases.offered, &reader.0, case.into(), draw).map(|mut trial| {
                // Only the start of a range tells pieces apart.
                let numbered = piece.index..piece.index + values;
                trial.weights = Some((blocks.first_number + piece.layer, numbered));
                trial
            }))
        })
    }

    /// A piece in a shape that the offer's limits allow, and how many of its values that holds.
    fn case(
        &self,
        cases: &Cases,
        piece: BlockPiece,
        (scope, widens): &Reader,
        draw: &mut Draw,
    ) -> Result<Option<(Case, usize)>, String> {
        let (op, own) = (cases.op(), self.shape(piece));
        let read = |shape| {
            let case = self.read(piece, shape)?.map(|case| with_attrs(&case, &scope.settings[0]));
            Ok::<_, String>(if *widens { case.map(with_wide_scales) } else { case })
        };
        let Some(whole) = read(own)? else { return Ok(None) };
        if scope.limits.admit(own.len(), &op.extents(&own)) {
            return Ok(Some((whole, own[0] * own[1])));
        }
        // The suite's own reshaping would make up new blocks, so the file is asked again.
        let width = scope.limits.bound("columns").nearest(own[1]).unwrap_or(own[1]);
        let fitted = op.fit(&whole, &[own[0], width], &scope.limits, draw);
        let Some(&[rows, columns]) = fitted.as_deref() else {
            return Ok(None);
        };
        Ok(read([rows, columns])?.map(|case| (case, rows.min(own[0]) * columns.min(own[1]))))
    }
}

fn with_wide_scales(case: Case) -> Case {
    let scales = &case.inputs["scales"];
    let wide = scales.values().map(cast::f16_to_f32).or(scales.values().map(cast::bf16_to_f32));
    match wide.map(|wide| Tensor::new(scales.shape(), wide)) {
        Some(wide) => case.with_input("scales", wide),
        None => case,
    }
}
