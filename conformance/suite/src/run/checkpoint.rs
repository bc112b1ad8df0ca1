//! Cases made from the tensors of a real checkpoint, a piece at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bitexact_api::{Dtype, Tensor};
use bitexact_oracle::cast;
use sha2::{Digest, Sha256};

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
        let mut by_tensor: Vec<Vec<Piece>> =
            tensors.map(|(tensor, (_, shape))| whole_rows(tensor, &shape)).collect();
        if by_tensor.is_empty() {
            return Err(Error(format!(
                "{}: expected a tensor of F32, F16, BF16 or F64 with elements in it, found none",
                source.name()
            )));
        }
        let size = |by_tensor: &[Vec<Piece>]| {
            by_tensor.iter().flatten().map(|piece| piece.elements.len() as u64).sum()
        };
        let (elements, all_pieces) =
            (size(&by_tensor), by_tensor.iter().map(Vec::len).sum::<usize>());
        if level == Level::Quick {
            let mut draw = Draw::seeded(&format!("{seed}/{CHECKPOINT}"));
            for pieces in &mut by_tensor {
                draw.shuffle(pieces);
                pieces.truncate((pieces.len() * QUICK_PIECES).div_ceil(all_pieces));
            }
        }
        let pieces = Arc::new(by_tensor.concat());
        let fingerprint = Some(fingerprint(source.as_ref(), &pieces).map_err(Error)?);
        let coverage =
            Coverage { file: source.name(), elements, fingerprint, ..Coverage::default() };
        Ok(Self { source: Arc::clone(source), pieces, coverage, used: Arc::default() })
    }

    /// The coverage, once these elements have been compared too.
    pub(super) fn coverage_with(&self, compared: Vec<(usize, Range<usize>)>) -> Coverage {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        for (tensor, elements) in compared {
            let len = used.entry((tensor, elements.start)).or_default();
            *len = elements.len().max(*len);
        }
        let tensors: BTreeSet<usize> = used.keys().map(|&(tensor, _)| tensor).collect();
        Coverage {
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
        let (sample, cases, op) = (self.clone(), cases.clone(), cases.op());
        let count = self.pieces.len().max(scopes.len());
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

/// A hash of the start of each piece.
fn fingerprint(source: &dyn Checkpoint, pieces: &[Piece]) -> Result<String, String> {
    let mut hash = Sha256::new();
    for Piece { tensor, elements, .. } in pieces {
        let start = elements.start..elements.end.min(elements.start + 1024);
        hash.update(source.read(*tensor, start)?.bytes());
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
