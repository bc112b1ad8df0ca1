//! Comparing a backend's outputs with the expected ones.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use serde::{Deserialize, Serialize};

use crate::op::Op;
use crate::op::floats::{Encoding, widened};

/// The most places that are remembered for each flaw. The rest are only counted.
const PLACES_KEPT: usize = 16;

/// The elements that are compared as one run of bytes before any is looked at alone.
const CHUNK: usize = 256;

/// One element whose bits are not the expected ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Difference<'a> {
    pub(crate) output: &'a str,
    pub(crate) index: usize,
    pub(crate) expected: u64,
    pub(crate) got: u64,
}

/// The way in which an element is wrong, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Flaw {
    SignOfZero,
    /// It is the next value of its type.
    OneStep,
    /// It or the right value is an infinity or a NaN.
    NotFinite,
    Gross,
}

impl Flaw {
    fn of(encoding: Option<Encoding>, dtype: Dtype, difference: &Difference<'_>) -> Self {
        let Difference { expected, got, .. } = *difference;
        let Some(encoding) = encoding else {
            let all_ones = u64::MAX >> (64 - dtype.bits());
            let is_signed = matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
            let bias = if is_signed { all_ones / 2 + 1 } else { 0 };
            let is_next = (expected ^ bias).abs_diff(got ^ bias) == 1;
            return if is_next { Self::OneStep } else { Self::Gross };
        };
        let (right, own) = (encoding.decode(expected).value, encoding.decode(got).value);
        if !right.is_finite() || !own.is_finite() {
            Self::NotFinite
        } else if right == 0.0 && own == 0.0 {
            Self::SignOfZero
        } else if encoding.rank(expected).abs_diff(encoding.rank(got)) == 1 {
            Self::OneStep
        } else {
            Self::Gross
        }
    }

    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::SignOfZero => "the sign of a zero",
            Self::OneStep => "off by one step",
            Self::NotFinite => "an infinity or a NaN",
            Self::Gross => "off by more than one step",
        }
    }
}

/// A wrong element of an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) output: String,
    pub(crate) index: usize,
    pub(crate) flaw: Flaw,
}

/// How outputs are wrong.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mismatch {
    pub(crate) message: String,
    /// The first wrong elements of each flaw, the gravest first.
    pub(crate) places: Vec<Place>,
    /// The number of wrong elements.
    pub(crate) count: usize,
}

impl Mismatch {
    /// The distinct ways in which elements are wrong, the gravest first.
    pub(crate) fn flaws(&self) -> Vec<Flaw> {
        let mut flaws: Vec<Flaw> = self.places.iter().map(|place| place.flaw).collect();
        flaws.dedup();
        flaws
    }
}

impl From<String> for Mismatch {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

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
