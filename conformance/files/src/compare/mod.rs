//! Compares two checkpoints, as they are or as a source and its cast.

mod elements;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use bitexact_api::Dtype;
use elements::{Pair, Rule, Tally};
pub use report::{
    Comparison, Difference, Element, Layout, MetadataDifference, TensorComparison, Verdict,
};

use crate::cast::is_float;
use crate::checkpoint::Extras;
use crate::number::is_integer;
use crate::work::{Progress, parallel};
use crate::{Checkpoint, Problem, Result, StoredTensor};

/// Compares every tensor bit for bit, whatever the order and the format of the files.
pub fn diff(left: &Checkpoint, right: &Checkpoint, progress: &dyn Progress) -> Result<Comparison> {
    compare(left, right, progress, |left, right| {
        Ok(if left.dtype == right.dtype { Rule::SameBits } else { Rule::SameValue })
    })
}

/// Checks that each tensor of `cast` is that of `source`, rounded to nearest even into the dtype
/// that it has there. Any NaN may stand for a NaN, except when BF16 is widened to F32.
pub fn verify_cast(
    source: &Checkpoint,
    cast: &Checkpoint,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let is_plain = |dtype| is_float(dtype) || is_integer(dtype) || dtype == Dtype::Bool;
    compare(source, cast, progress, |source, cast| match (source.dtype, cast.dtype) {
        _ if source.blocks != cast.blocks => {
            let found = format!("{} to {}", source.type_name(), cast.type_name());
            Err(cast.refuse("a cast", format!("{found}, which is for verify-quant to judge")))
        }
        (from, to) if from == to => Ok(Rule::SameBits),
        (from, to) if is_float(from) && is_float(to) => Ok(Rule::Cast),
        (from, to) if is_plain(from) && is_plain(to) => Ok(Rule::SameValue),
        // Whether such a cast is right depends on scales and an overflow rule that no file states.
        (from, to) => {
            Err(cast.refuse("a cast among F64, F32, F16 and BF16", format!("{from} to {to}")))
        }
    })
}

fn compare(
    left: &Checkpoint,
    right: &Checkpoint,
    progress: &dyn Progress,
    rule: impl Fn(&StoredTensor, &StoredTensor) -> Result<Rule>,
) -> Result<Comparison> {
    let Extras { tensors: [more_left, more_right], left_out } = Extras::of(left, right);
    let mut by_name = BTreeMap::<&str, [Option<&StoredTensor>; 2]>::new();
    for (side, (own, more)) in [(left, &more_left), (right, &more_right)].into_iter().enumerate() {
        for tensor in own.tensors().iter().chain(more) {
            if by_name.entry(tensor.name()).or_default()[side].replace(tensor).is_some() {
                return Err(Problem::Duplicate { name: tensor.name.clone() }.at(own.path()));
            }
        }
    }
    let (mut tensors, mut pairs) = (Vec::new(), Vec::new());
    for (name, [left, right]) in by_name {
        let verdict = match (left, right) {
            (None, _) => Verdict::OnlyRight,
            (_, None) => Verdict::OnlyLeft,
            (Some(left), Some(right)) if left.value_shape() != right.value_shape() => {
                Verdict::ShapeDiffers
            }
            (Some(left), Some(right)) if left.blocks != right.blocks => {
                rule(left, right).map(|_| Verdict::TypeDiffers)?
            }
            (Some(left), Some(right)) => {
                let rule = rule(left, right)?;
                pairs.push((tensors.len(), Pair { left, right, rule }));
                if rule == Rule::SameValue { Verdict::DtypeDiffers } else { Verdict::Matches }
            }
        };
        tensors.push(TensorComparison {
            name: name.to_owned(),
            verdict,
            left: left.map(Layout::of),
            right: right.map(Layout::of),
            elements: 0,
            differing: 0,
            max_ulps: None,
            first: Vec::new(),
            error: None,
        });
    }

    progress.start(pairs.iter().map(|(_, pair)| pair.left.byte_len() as u64).sum());
    let tallies = tally(&pairs, progress)?;
    for ((index, pair), tally) in pairs.iter().zip(tallies) {
        let report = &mut tensors[*index];
        if tally.differing > 0 && report.verdict == Verdict::Matches {
            report.verdict = Verdict::ValuesDiffer;
        }
        (report.elements, report.differing) = (pair.left.len(), tally.differing);
        (report.max_ulps, report.first) = (tally.max_ulps, tally.first);
        report.error = tally.sums.map(|sums| sums.deviation());
        if pair.left.blocks.is_some() && report.verdict == Verdict::ValuesDiffer {
            // The distance between two bytes of a block says nothing about its values.
            (report.verdict, report.max_ulps, report.error) = (Verdict::BlocksDiffer, None, None);
            report.first.iter_mut().for_each(|difference| difference.ulps = None);
        }
    }
    let passed = tensors.iter().all(|tensor| tensor.verdict == Verdict::Matches);
    let metadata = metadata_differences(left, right);
    let [left_out_of_left, left_out_of_right] = left_out;
    Ok(Comparison { passed, tensors, metadata, left_out_of_left, left_out_of_right })
}

/// Tensors that are expected to be the same are measured only once they turn out not to be.
fn tally(pairs: &[(usize, Pair<'_>)], progress: &dyn Progress) -> Result<Vec<Tally>> {
    let mut differs: Vec<bool> =
        pairs.iter().map(|(_, pair)| pair.rule != Rule::SameBits).collect();
    let pieces = |wanted: Vec<bool>| {
        let chosen = pairs.iter().enumerate().filter(move |(index, _)| wanted[*index]);
        chosen.flat_map(|(index, (_, pair))| {
            pair.left.pieces().map(move |piece| (index, pair, piece))
        })
    };
    let advance = |pair: &Pair<'_>, elements: usize| {
        progress.advance((elements * pair.left.dtype.bits() / 8) as u64);
    };
    parallel(
        pieces(differs.iter().map(|differs| !differs).collect()),
        |(index, pair, piece), [left, right]| {
            advance(pair, piece.len());
            let left = pair.left.read_piece(piece.clone(), left)?;
            Ok((index, left != pair.right.read_piece(piece, right)?))
        },
        |(index, found)| differs[index] |= found,
    )?;
    let mut tallies: Vec<Tally> = pairs.iter().map(|_| Tally::default()).collect();
    parallel(
        pieces(differs),
        |(index, pair, piece), buffers| {
            advance(pair, if pair.rule == Rule::SameBits { 0 } else { piece.len() });
            Ok((index, pair.tally(piece, buffers)?))
        },
        |(index, tally)| tallies[index].add(tally),
    )?;
    Ok(tallies)
}

fn metadata_differences(left: &Checkpoint, right: &Checkpoint) -> Vec<MetadataDifference> {
    let (left, right) = (left.metadata(), right.metadata());
    let keys: BTreeSet<&String> = left.keys().chain(right.keys()).collect();
    let entries = keys.into_iter().map(|key| MetadataDifference {
        key: key.clone(),
        left: left.get(key).cloned(),
        right: right.get(key).cloned(),
    });
    entries.filter(|entry| entry.left != entry.right).collect()
}
