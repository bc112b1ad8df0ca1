//! Cases made from the tensors of a real checkpoint, a piece at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bitexact_api::{Case, Dtype, Tensor};
use bitexact_oracle::cast;
use sha2::{Digest, Sha256};

use super::blocks::{BlockPiece, Blocks, QuantisedLayer};
use crate::cases::{CHECKPOINT, Cases, moved_inside};
use crate::error::Error;
use crate::op::{Class, Contract, Draw, Effort, Level, Scope, Weights, with_attrs};
use crate::report::Coverage;

/// The most elements in one piece, which bounds the memory.
const PIECE: usize = 1 << 16;

/// The quick level takes about this many pieces, and at least one of each tensor.
const QUICK_PIECES: usize = 128;

/// A file of named tensors that can be read in parts.
pub trait Checkpoint: Send + Sync {
    /// The file's name, for messages.
    fn name(&self) -> String;
    /// The dtype and shape of each tensor.
    fn tensors(&self) -> Vec<(Dtype, Vec<usize>)>;
    /// A flat range of the elements of one of them.
    fn read(&self, tensor: usize, elements: Range<usize>) -> Result<Tensor, String>;

    /// Its quantised layers, cut into pieces of about this many values.
    fn layers(&self, _piece_size: usize) -> Vec<QuantisedLayer> {
        Vec::new()
    }

    /// A case of a layer's op that starts where one of those pieces does and has this shape, if
    /// the layer can be cut so.
    fn blocks(
        &self,
        _layer: usize,
        _piece_size: usize,
        _piece: usize,
        _shape: [usize; 2],
    ) -> Result<Option<Case>, String> {
        Ok(None)
    }
}

#[derive(Clone)]
struct Piece {
    tensor: usize,
    elements: Range<usize>,
    width: usize,
}

/// The pieces of a checkpoint that a run uses.
#[derive(Clone)]
pub(crate) struct Sample {
    source: Arc<dyn Checkpoint>,
    pieces: Arc<Vec<Piece>>,
    blocks: Arc<Blocks>,
    /// With nothing used.
    pub(super) coverage: Coverage,
    /// How far each piece has been compared, by its tensor and its first element.
    used: Arc<Mutex<BTreeMap<(usize, usize), usize>>>,
}

impl Sample {
    pub(super) fn new(
        source: &Arc<dyn Checkpoint>,
        level: Level,
        seed: u64,
    ) -> Result<Self, Error> {
        let is_float =
            |dtype: &Dtype| matches!(dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16 | Dtype::F64);
        let tensors = source
            .tensors()
            .into_iter()
            .enumerate()
            .filter(|(_, (dtype, shape))| is_float(dtype) && !shape.contains(&0));
        let by_tensor: Vec<Vec<Piece>> =
            tensors.map(|(tensor, (_, shape))| whole_rows(tensor, &shape)).collect();
        let layers = source.layers(PIECE);
        if by_tensor.is_empty() && layers.iter().all(|layer| layer.pieces.is_empty()) {
            return Err(Error(format!(
                "{}: expected a tensor of F32, F16, BF16 or F64 with elements in it, found none",
                source.name()
            )));
        }
        let sizes = by_tensor.iter().flatten().map(|piece| piece.elements.len());
        let shapes = layers.iter().flat_map(|layer| &layer.pieces);
        let sizes = sizes.chain(shapes.map(|[rows, columns]| rows * columns));
        let elements = sizes.map(|size| size as u64).sum();
        let by_layer = layers.iter().enumerate().map(|(layer, own)| {
            (0..own.pieces.len()).map(|index| BlockPiece { layer, index }).collect()
        });

        let mut draw = Draw::seeded(&format!("{seed}/{CHECKPOINT}"));
        let pieces = Arc::new(chosen(by_tensor, level, &mut draw));
        let blocks = Arc::new(Blocks {
            source: Arc::clone(source),
            pieces: chosen(by_layer.collect(), level, &mut draw),
            layers,
            piece_size: PIECE,
            first_number: source.tensors().len(),
        });
        let fingerprint = Some(fingerprint(source.as_ref(), &pieces, &blocks).map_err(Error)?);
        let coverage =
            Coverage { file: source.name(), elements, fingerprint, ..Coverage::default() };
        let mut sample =
            Self { source: Arc::clone(source), pieces, blocks, coverage, used: Arc::default() };
        sample.coverage = sample.coverage_with(Vec::new());
        Ok(sample)
    }

    /// The coverage, once these elements have been compared too.
    pub(super) fn coverage_with(&self, compared: Vec<(usize, Range<usize>)>) -> Coverage {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        for (tensor, elements) in compared {
            let len = used.entry((tensor, elements.start)).or_default();
            *len = elements.len().max(*len);
        }
        let tensors: BTreeSet<usize> = used.keys().map(|&(tensor, _)| tensor).collect();
        let layers = (self.blocks.first_number..).zip(&self.blocks.layers);
        let mut formats = BTreeMap::<String, bool>::new();
        for (number, layer) in layers {
            *formats.entry(layer.format_name()).or_default() |= tensors.contains(&number);
        }
        formats.retain(|_, is_used| !*is_used);
        Coverage {
            formats_left_out: formats.into_keys().collect(),
            tensors: tensors.len() as u64,
            elements_used: used.values().map(|&len| len as u64).sum(),
            ..self.coverage.clone()
        }
    }

    fn weights(&self, piece: &Piece) -> Result<Weights, String> {
        let flat = self.source.read(piece.tensor, piece.elements.clone())?;
        let shape = [flat.len() / piece.width, piece.width];
        let values = flat
            .values()
            .map(<[f32]>::to_vec)
            .or_else(|| flat.values().map(cast::f16_to_f32))
            .or_else(|| flat.values().map(cast::bf16_to_f32))
            .or_else(|| {
                flat.values::<f64>().map(|wide| wide.iter().map(|&value| value as f32).collect())
            });
        let (values, stored) = values
            .zip(flat.reshaped(&shape))
            .ok_or_else(|| format!("{}: a tensor changed while it was read", self.source.name()))?;
        Ok(Weights { stored, values })
    }

    pub(super) fn class(&self, cases: &Cases) -> Class {
        let of_scope = |scope: &Scope| -> Vec<Scope> {
            scope.settings.iter().map(|setting| scope.only(setting)).collect()
        };
        let scopes: Vec<Scope> = cases.scopes.iter().flat_map(of_scope).collect();
        let blocks = self.blocks.class(cases, &scopes);
        self.of_floats(cases, scopes).followed_by(blocks)
    }

    fn of_floats(&self, cases: &Cases, scopes: Vec<Scope>) -> Class {
        let (sample, cases, op) = (self.clone(), cases.clone(), cases.op());
        let count = if self.pieces.is_empty() { 0 } else { self.pieces.len().max(scopes.len()) };
        Class::fallible(CHECKPOINT, Effort::Fixed, count, move |draw, index| {
            let piece = &sample.pieces[index % sample.pieces.len()];
            let (weights, scope) = (sample.weights(piece)?, &scopes[index % scopes.len()]);
            let Some(trial) = op.on_weights(scope, &weights, draw) else { return Ok(None) };
            let mut trial = trial.with_case(with_attrs(&trial.case, &scope.settings[0]));
            // Real tensors hold infinities and huge values too, such as attention masks.
            if trial.expected(op).is_err() {
                trial.contract = Contract::Refusal;
            }
            Ok(moved_inside(&cases.offered, scope, trial, draw).map(|mut trial| {
                let used = op.weights_in(&trial.case).min(piece.elements.len());
                trial.weights =
                    Some((piece.tensor, piece.elements.start..piece.elements.start + used));
                trial
            }))
        })
    }
}

/// The pieces that a level takes, from the pieces of each tensor.
fn chosen<T: Clone>(mut by_tensor: Vec<Vec<T>>, level: Level, draw: &mut Draw) -> Vec<T> {
    let all_pieces = by_tensor.iter().map(Vec::len).sum::<usize>().max(1);
    for pieces in by_tensor.iter_mut().filter(|_| level == Level::Quick) {
        draw.shuffle(pieces);
        pieces.truncate((pieces.len() * QUICK_PIECES).div_ceil(all_pieces));
    }
    by_tensor.concat()
}

/// A hash of the start of each piece, and of one piece of each quantised layer.
fn fingerprint(
    source: &dyn Checkpoint,
    pieces: &[Piece],
    blocks: &Blocks,
) -> Result<String, String> {
    let mut hash = Sha256::new();
    for Piece { tensor, elements, .. } in pieces {
        let start = elements.start..elements.end.min(elements.start + 1024);
        hash.update(source.read(*tensor, start)?.bytes());
    }
    for of_layer in blocks.pieces.chunk_by(|left, right| left.layer == right.layer) {
        if let Some(case) = blocks.read(of_layer[0], blocks.shape(of_layer[0]))? {
            case.inputs.iter().for_each(|(_, input)| hash.update(input.bytes()));
        }
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

/// A tensor in pieces of whole rows. A row that is too long for a piece is cut up itself.
fn whole_rows(tensor: usize, shape: &[usize]) -> Vec<Piece> {
    let len: usize = shape.iter().product();
    let width = if shape.len() > 1 { len / shape[0] } else { len };
    let step = if width > PIECE { PIECE } else { PIECE / width * width };
    let piece = |start: usize| {
        let elements = start..len.min(start + step);
        Piece { tensor, width: if width > PIECE { elements.len() } else { width }, elements }
    };
    (0..len).step_by(step).map(piece).collect()
}
