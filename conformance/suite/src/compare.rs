//! Comparing a backend's outputs with the expected ones.

use bitexact_api::{Case, Tensor, Tensors};

use crate::op::Op;
use crate::op::floats::{Encoding, widened};
pub(crate) use crate::op::mismatch::{Difference, Flaw, Mismatch, Place};

/// The most places that are remembered for each flaw. The rest are only counted.
const PLACES_KEPT: usize = 16;

/// The elements that are compared as one run of bytes before any is looked at alone.
const CHUNK: usize = 256;

/// Checks that each expected output is there with its dtype and shape. Others are ignored.
pub(crate) fn signatures(expected: &Tensors, got: &Tensors) -> Result<(), String> {
    for (name, expected) in expected.iter() {
        let found = match got.get(name) {
            Some(got) if (got.dtype(), got.shape()) == (expected.dtype(), expected.shape()) => {
                continue;
            }
            Some(got) => format!("{} {:?}", got.dtype(), got.shape()),
            None => "no such tensor".to_owned(),
        };
        return Err(format!(
            "output {name}: expected {} {:?}, found {found}",
            expected.dtype(),
            expected.shape()
        ));
    }
    Ok(())
}

/// The elements of one output whose bits differ. The signatures must match.
pub(crate) fn differences<'a>(
    output: &'a str,
    expected: &'a Tensor,
    got: &'a Tensor,
) -> impl Iterator<Item = Difference<'a>> {
    let size = CHUNK * expected.dtype().bits() / 8;
    let chunks = expected.bytes().chunks(size).zip(got.bytes().chunks(size)).enumerate();
    let unequal = chunks.filter(|(_, (expected, got))| expected != got);
    let indices =
        unequal.flat_map(|(chunk, _)| chunk * CHUNK..expected.len().min((chunk + 1) * CHUNK));
    indices
        .map(move |index| Difference {
            output,
            index,
            expected: expected.bits(index),
            got: got.bits(index),
        })
        .filter(|difference| difference.expected != difference.got)
}

/// Compares bit for bit, apart from what the op tolerates.
pub(crate) fn outputs<O: Op + ?Sized>(
    op: &O,
    case: &Case,
    expected: &Tensors,
    got: &Tensors,
) -> Result<(), Mismatch> {
    signatures(expected, got)?;
    let unequal: Vec<_> = expected.iter().filter(|&(name, right)| *right != got[name]).collect();
    if unequal.is_empty() {
        return Ok(());
    }
    let case = &widened(op, case);
    let (mut places, mut counts) = (Vec::new(), [0; Flaw::Gross as usize + 1]);
    for (name, right) in unequal {
        let encoding = Encoding::of(op, case, name, right.dtype());
        for wrong in differences(name, right, &got[name]).filter(|each| !op.tolerates(case, each)) {
            let flaw = Flaw::of(encoding, right.dtype(), &wrong);
            counts[flaw as usize] += 1;
            if counts[flaw as usize] <= PLACES_KEPT {
                places.push(Place { output: name.to_owned(), index: wrong.index, flaw });
            }
        }
    }
    places.sort_by_key(|place| std::cmp::Reverse(place.flaw));
    let count = counts.iter().sum();
    let total: usize = expected.iter().map(|(_, tensor)| tensor.len()).sum();
    let message = match (count, total) {
        (0, _) => return Ok(()),
        (_, 1) => "the output is wrong".to_owned(),
        (1, _) => format!("1 of {total} output elements is wrong"),
        _ => format!("{count} of {total} output elements are wrong"),
    };
    Err(Mismatch { message, places, count })
}

/// Whether a kernel with the same mistake as the one that gave `model` could have given `got`.
pub(crate) fn alike(op: &dyn Op, case: &Case, model: &Tensors, got: &Tensors) -> bool {
    op.alike(case, model, got).unwrap_or_else(|| outputs(op, case, model, got).is_ok())
}
