//! What a format's stored bytes mean.

use serde_json::Value;

use super::fields::{DescriptionError, Fields, Object, words};
use super::{Arrange, Axis, Catalogue, Element, Layout};
use crate::Dtype;

/// The values that share a scale. `None` is the whole axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Its extent along N.
    pub rows: Option<usize>,
    /// Its extent along K.
    pub columns: Option<usize>,
}

impl Block {
    const LONGEST: usize = 1 << 16;
    const EXPECTED: &str = "tensor, row, column, or RxC with each from 1 to 65536";

    pub(super) fn parse(text: &str) -> Option<Self> {
        let extent = |text: &str| text.parse().ok().filter(|n| (1..=Self::LONGEST).contains(n));
        let (rows, columns) = match text.to_lowercase().as_str() {
            "tensor" => (None, None),
            "row" => (Some(1), None),
            "column" => (None, Some(1)),
            other => {
                let (rows, columns) = other.split_once('x')?;
                (Some(extent(rows)?), Some(extent(columns)?))
            }
        };
        Some(Self { rows, columns })
    }
}

words! {
    /// The type of the stored scales.
    ScaleType {
        F32 = "F32",
        BF16 = "BF16",
        F16 = "F16",
        /// E4M3FN, which travels as U8.
        E4M3 = "E4M3",
        /// 2^(byte − 127), or NaN for 255. It travels as U8.
        E8M0 = "E8M0",
        /// A byte that is itself quantised, as bitsandbytes nests its maxima. It is only read.
        Nested = "nested",
    }
}

impl ScaleType {
    /// The dtype of one scale.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::BF16 => Dtype::BF16,
            Self::F16 => Dtype::F16,
            Self::E4M3 | Self::E8M0 | Self::Nested => Dtype::U8,
        }
    }
}

/// What shifts a block's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Zero {
    /// `none`.
    None,
    /// An integer: the code that stands for 0 in every block.
    Constant(i32),
    /// `stored`. `zeros` holds the code that stands for 0 in each block.
    Stored,
    /// `bias`. `zeros` holds a float of the scales' type for each block, added after scaling.
    Bias,
}

words! {
    /// What the tensor-wide scale `outer` does to each block's scale when reading.
    Outer {
        /// There is no such tensor.
        None = "none",
        Multiplies = "multiplies",
        Divides = "divides",
    }
}

/// All that a reader needs to know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Format {
    /// The type of the codes.
    pub element: Element,
    /// The values that share a scale.
    pub block: Block,
    /// Whether blocks run on across rows, as if the tensor were one long row.
    pub flat: bool,
    /// Whether `g_idx` gives each column's block.
    pub g_idx: bool,
    /// The type of the scales.
    pub scale: ScaleType,
    /// Whether a writer makes each scale a power of two. Always so for E8M0.
    pub power_of_two: bool,
    /// Whether a reader divides by the scale.
    pub inverse: bool,
    /// The zero point.
    pub zero: Zero,
    /// The tensor-wide scale.
    pub outer: Outer,
    /// How `codes` is stored.
    pub codes: Layout,
    /// How `scales` is stored.
    pub scales: Layout,
    /// How `zeros` is stored, if there is such a tensor.
    pub zeros: Layout,
}

impl Format {
    /// The format that an attribute describes: a built-in name, or an object.
    pub fn resolve(description: &Value) -> Result<Self, DescriptionError> {
        Catalogue::built_in().format(description)
    }

    /// The built-in format of this name.
    pub fn named(name: &str) -> Result<Self, DescriptionError> {
        Self::resolve(&name.into())
    }

    pub(super) fn parse(object: &Object) -> Result<Self, DescriptionError> {
        let mut fields = Fields::new(object);
        let element = fields.get("element", Element::EXPECTED, Element::parse)?;
        let block = fields.get("block", Block::EXPECTED, |value| Block::parse(value.as_str()?))?;
        let flat = fields.flag("flat")?;
        let g_idx = fields.flag("g_idx")?;
        let scale = fields.word("scale")?.unwrap_or(ScaleType::F32);
        let power_of_two = fields.flag("power_of_two")? || scale == ScaleType::E8M0;
        let inverse = fields.flag("inverse")?;
        let zero = fields.get("zero", "none, stored, bias or an integer", parse_zero)?;
        let zero = zero.unwrap_or(Zero::None);
        let outer = fields.word("outer")?.unwrap_or(Outer::None);
        let layouts = fields.get("layout", "an object", Value::as_object)?;
        fields.finish()?;

        let missing = |field, expected| DescriptionError::expected(field, expected, &Value::Null);
        let element = element.ok_or_else(|| missing("element", Element::EXPECTED))?;
        let block = block.ok_or_else(|| missing("block", Block::EXPECTED))?;
        let [codes, scales, zeros] =
            parse_layouts(layouts.unwrap_or(&Object::new()), &element, scale, zero)
                .map_err(|error| error.under("layout"))?;
        let format = Self {
            element,
            block,
            flat,
            g_idx,
            scale,
            power_of_two,
            inverse,
            zero,
            outer,
            codes,
            scales,
            zeros,
        };
        match format.conflict() {
            Some((field, problem)) => Err(DescriptionError::new(field, problem)),
            None => Ok(format),
        }
    }

    /// The first field that makes no sense beside the others.
    fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let is_integer = matches!(self.element, Element::Int { .. });
        let is_grouped = self.block.rows == Some(1) && self.block.columns.is_some();
        let has_outer = self.outer != Outer::None;
        let (lowest, highest) = self.element.range();
        let stray_zero =
            matches!(self.zero, Zero::Constant(z) if !(lowest..highest).contains(&(z as f32)));
        let wide_scale = self.scale.dtype() != Dtype::U8;
        let by_blocks = self.codes.arrange == Arrange::Blocks;
        let rules = [
            (self.zero != Zero::None && !is_integer, "zero", "needs an integer element"),
            (stray_zero, "zero", "must be one of the element's codes, below the highest"),
            (
                self.zero == Zero::Bias && !wide_scale,
                "zero",
                "a bias needs F32, BF16 or F16 scales",
            ),
            (has_outer && self.has_zeros(), "outer", "cannot go with stored zeros or a bias"),
            (self.inverse && has_outer, "inverse", "cannot go with an outer scale"),
            (self.inverse && self.has_zeros(), "inverse", "cannot go with stored zeros or a bias"),
            (self.flat && !is_grouped, "flat", "needs a block of 1xC"),
            (self.g_idx && (!is_grouped || self.flat), "g_idx", "needs a block of 1xC, not flat"),
            (
                by_blocks && (self.block.columns.is_none() || self.codes.pack == Axis::N),
                "layout.codes.arrange",
                "blocks needs a block of RxC, and codes that are packed along k",
            ),
        ];
        rules.into_iter().find(|rule| rule.0).map(|(_, field, problem)| (field, problem))
    }

    /// Whether there is a `zeros` tensor.
    pub fn has_zeros(&self) -> bool {
        matches!(self.zero, Zero::Stored | Zero::Bias)
    }

    /// Whether `quant.repack` can turn this format into `other` and lose nothing. They may differ
    /// in layout, and in whether integers with a zero point are signed.
    pub fn repacks_to(&self, other: &Self) -> bool {
        let same_codes = match (&self.element, &other.element) {
            (Element::Int { bits, .. }, Element::Int { bits: others, .. }) => bits == others,
            (element, others) => element == others,
        };
        let zero_from_lowest = |format: &Self| match format.zero {
            Zero::None => Some(-format.element.range().0),
            Zero::Constant(zero) => Some(zero as f32 - format.element.range().0),
            Zero::Stored | Zero::Bias => None,
        };
        let same_zero = match (self.zero, other.zero) {
            (Zero::Bias, _) | (_, Zero::Bias) => {
                self.zero == other.zero && self.element == other.element
            }
            _ => zero_from_lowest(self) == zero_from_lowest(other),
        };
        let wide_zeros = |format: &Self| format.zero == Zero::Stored && format.zeros.bits > 8;
        let rest =
            |f: &Self| (f.block, f.flat, f.g_idx, f.scale, f.inverse, f.outer, wide_zeros(f));
        same_codes && same_zero && rest(self) == rest(other)
    }

    /// The words by which a dialect's row says which formats it is for.
    pub(super) fn traits(&self) -> Vec<String> {
        let bits = self.element.bits();
        let element = match self.element {
            Element::Float(_) => ["float".to_owned(), format!("fp{bits}")],
            Element::Int { .. } => ["int".to_owned(), format!("int{bits}")],
            Element::Table(_) => ["table".to_owned(), format!("table{bits}")],
        };
        let block = match (self.block.rows, self.block.columns) {
            (None, None) => "tensor",
            (_, None) => "row",
            (None, _) => "column",
            (Some(1), _) => "group",
            _ => "tile",
        };
        let zero = match self.zero {
            Zero::None | Zero::Constant(_) => "symmetric",
            Zero::Stored => "asymmetric",
            Zero::Bias => "bias",
        };
        let one_zero =
            |float: super::Minifloat| float.specials == super::Specials::NanAtNegativeZero;
        let optional = [
            ("fnuz", matches!(self.element, Element::Float(float) if one_zero(float))),
            ("e8m0", self.scale == ScaleType::E8M0),
            ("pow2", self.power_of_two),
            ("inverse", self.inverse),
            ("outer", self.outer == Outer::Multiplies),
            ("inverse-outer", self.outer == Outer::Divides),
        ];
        let optional = optional.into_iter().filter(|(_, has)| *has).map(|(word, _)| word);
        element
            .into_iter()
            .chain([block, zero].into_iter().chain(optional).map(Into::into))
            .collect()
    }
}

fn parse_zero(value: &Value) -> Option<Zero> {
    match value.as_str().map(str::to_lowercase).as_deref() {
        Some("none") => Some(Zero::None),
        Some("stored") => Some(Zero::Stored),
        Some("bias") => Some(Zero::Bias),
        _ => value.as_i64()?.try_into().ok().map(Zero::Constant),
    }
}

/// The layouts of `codes`, `scales` and `zeros`.
fn parse_layouts(
    object: &Object,
    element: &Element,
    scale: ScaleType,
    zero: Zero,
) -> Result<[Layout; 3], DescriptionError> {
    let code_word = match element {
        Element::Int { bits: 8, signed: true } => Dtype::I8,
        _ if element.bits() == 16 => Dtype::F16,
        _ => Dtype::U8,
    };
    let codes = Layout::plain(code_word, element.bits());
    let scales = Layout::plain(scale.dtype(), scale.dtype().bits() as u32);
    let zeros = if zero == Zero::Bias { scales.clone() } else { codes.clone() };
    let is_integer = matches!(element, Element::Int { .. });

    let mut fields = Fields::new(object);
    let mut read =
        |name, plain: Layout, integers| match fields.get(name, "an object", Value::as_object)? {
            Some(changes) => {
                plain.changed(changes, name, integers).map_err(|error| error.under(name))
            }
            None => Ok(plain),
        };
    let layouts = [
        read("codes", codes, is_integer)?,
        read("scales", scales, false)?,
        read("zeros", zeros, zero != Zero::Bias)?,
    ];
    fields.finish()?;
    Ok(layouts)
}
