//! The answer of a comparison.

use bitexact_api::Dtype;
use serde::Serialize;

use crate::number::{self, spelled};
use crate::{Deviation, LeftOut, StoredTensor};

/// How two checkpoints compare. The left one is the source of a cast.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether every tensor matches. Metadata does not count.
    pub passed: bool,
    /// Every name on either side, in order.
    pub tensors: Vec<TensorComparison>,
    /// The metadata entries that differ.
    pub metadata: Vec<MetadataDifference>,
    /// The weights on the left that were not compared. Files that lie beside both checkpoints are
    /// compared, with their tensors named `FILE:NAME`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out_of_left: Vec<LeftOut>,
    /// Those on the right.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out_of_right: Vec<LeftOut>,
}

/// A metadata key whose values differ.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MetadataDifference {
    /// The key.
    pub key: String,
    /// Its value on the left.
    pub left: Option<String>,
    /// Its value on the right.
    pub right: Option<String>,
}

/// The first way in which the tensors of one name differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// They have the same bits, or one is the exact cast of the other.
    Matches,
    /// Only the left side has the name.
    OnlyLeft,
    /// Only the right side has it.
    OnlyRight,
    /// The shapes differ, so no elements were compared.
    ShapeDiffers,
    /// The dtypes differ, so elements were compared by value.
    DtypeDiffers,
    /// Some elements differ.
    ValuesDiffer,
    /// The types differ and at least one is a quantised GGUF type, so nothing was compared.
    TypeDiffers,
    /// Some bytes of their GGUF blocks differ. Elements and positions then count bytes.
    BlocksDiffer,
}

/// How the tensors of one name compare.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorComparison {
    /// The name.
    pub name: String,
    /// Whether and how they differ.
    pub verdict: Verdict,
    /// The left tensor.
    pub left: Option<Layout>,
    /// The right tensor.
    pub right: Option<Layout>,
    /// The elements compared.
    pub elements: usize,
    /// Those that differ.
    pub differing: usize,
    /// The largest distance from an expected element, NaNs aside. Integers count in ones.
    pub max_ulps: Option<u64>,
    /// The first few that differ.
    pub first: Vec<Difference>,
    /// How far the right values are from the left, unless their bits are the same.
    pub error: Option<Deviation>,
}

/// A dtype and a shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Layout {
    /// The dtype's safetensors name, or a quantised GGUF type in lower case.
    pub dtype: &'static str,
    /// The extent of each dimension.
    pub shape: Vec<usize>,
}

impl Layout {
    pub(super) fn of(tensor: &StoredTensor) -> Self {
        Self { dtype: tensor.type_name(), shape: tensor.value_shape() }
    }
}

/// One element that differs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its row-major index.
    pub index: usize,
    /// Its index along each dimension.
    pub position: Vec<usize>,
    /// The element on the left.
    pub left: Element,
    /// The element on the right.
    pub right: Element,
    /// What the cast of the left element is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Element>,
    /// The distance from the expected element.
    pub ulps: Option<u64>,
}

/// An element, exactly and as a number.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Element {
    /// Its bits, such as `0x3F80`.
    pub bits: String,
    /// Its value, or the real part of a complex one.
    #[serde(serialize_with = "spelled")]
    pub value: f64,
}

impl Element {
    /// The element of this dtype with these bits.
    pub fn new(dtype: Dtype, bits: u64) -> Self {
        let value = number::value(dtype, bits).unwrap_or(f32::from_bits(bits as u32).into());
        Self { bits: format!("0x{bits:00$X}", dtype.bits().div_ceil(4)), value }
    }
}
