//! Formats and dialects as the kernels read them: the structs of `plane.cuh`, `described.cuh` and
//! `dialect.cuh`. The lists are in the order of the kernels' enums.

use std::fmt::Debug;

use bitexact_api::quant::{
    self, Apply, Arrange, Axis, Clamp, Element, Exponent, Grid, Layout, MinusZero, Narrow, Outer,
    OuterFormula, Rounding, ScaleFormula, ScaleType, ScaleUsed, Specials, Statistic, Zero, ZeroAdd,
    ZeroPoint, ZeroScale, ZeroTest,
};
use bitexact_api::{BackendError, Dtype};
use bytemuck::{Pod, Zeroable};

type Result<T> = std::result::Result<T, BackendError>;

/// The number of a choice in a kernel's enum.
fn position<T: PartialEq + Debug>(choice: T, list: &[T]) -> Result<u32> {
    let found = list.iter().position(|known| *known == choice).map(|index| index as u32);
    found.ok_or_else(|| BackendError::Unsupported(format!("no kernel has {choice:?}")))
}

/// The kernels' `Type` for values.
pub(super) fn float_type(dtype: Dtype) -> Result<u32> {
    position(dtype, &[Dtype::F32, Dtype::BF16, Dtype::F16])
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Plane {
    rows: u64,
    columns: u64,
    height: u64,
    width: u64,
    pub(super) words: u64,
    part_items: u64,
    part_words: u64,
    arrange: u32,
    along_n: u32,
    word_bits: u32,
    bits: u32,
    offset: i32,
    sign: u32,
    run: u64,
    item_in: [u8; 256],
    slot_of: [u8; 256],
}

impl Plane {
    fn new(format: &quant::Format, layout: &Layout, rows: usize, columns: usize) -> Result<Self> {
        let along_n = layout.pack == Axis::N;
        let items = if along_n { rows } else { columns };
        let (parts, part_items) = match (layout.arrange, format.block.columns) {
            (Arrange::Blocks, Some(block)) => (columns.div_ceil(block), block),
            _ => (1, items),
        };
        let part_words = layout.words(part_items);
        let (height, width) =
            if along_n { (part_words, columns) } else { (rows, parts * part_words) };
        let (arrange, words) = match layout.arrange {
            Arrange::Vector | Arrange::Blocks => (Arrange::Rows, height * width),
            Arrange::Swizzled => {
                (Arrange::Swizzled, height.next_multiple_of(128) * width.next_multiple_of(4))
            }
            other => (other, height * width),
        };
        let is_signed =
            layout.bits > 8 || matches!(format.element, Element::Int { signed: true, .. });
        let mut item_in = [0; 256];
        let mut slot_of = [0; 256];
        for (slot, &item) in layout.order.iter().enumerate() {
            item_in[slot] = item as u8;
            slot_of[item] = slot as u8;
        }
        Ok(Self {
            rows: rows as u64,
            columns: columns as u64,
            height: height as u64,
            width: width as u64,
            words: words as u64,
            part_items: part_items as u64,
            part_words: part_words as u64,
            arrange: position(arrange, &[Arrange::Rows, Arrange::Columns, Arrange::Swizzled])?,
            along_n: along_n.into(),
            word_bits: layout.word.bits() as u32,
            bits: layout.bits,
            offset: layout.offset,
            sign: u32::from(is_signed) << (layout.bits - 1),
            run: layout.order.len() as u64,
            item_in,
            slot_of,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Minifloat {
    fraction_bits: u32,
    bias: i32,
    largest: u32,
    sign_bit: u32,
    specials: u32,
}

impl Minifloat {
    fn new(float: quant::Minifloat) -> Result<Self> {
        use Specials as S;
        let sign_bit = 1 << (float.exponent_bits + float.fraction_bits);
        let reserved = match float.specials {
            S::Ieee => 1 << float.fraction_bits,
            S::NanAtTop => 1,
            _ => 0,
        };
        let all = [S::Ieee, S::NanAtTop, S::NanAtNegativeZero, S::None];
        Ok(Self {
            fraction_bits: float.fraction_bits,
            bias: float.bias,
            largest: sign_bit - 1 - reserved,
            sign_bit,
            specials: position(float.specials, &all)?,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Format {
    /// Rows, columns, a block's rows and columns, and the blocks down and across.
    grid: [u64; 6],
    pub(super) codes: Plane,
    pub(super) scales: Plane,
    pub(super) zeros: Plane,
    kind: u32,
    minifloat: Minifloat,
    lowest: f32,
    highest: f32,
    entries: u32,
    table: [f32; 16],
    ranked: [u32; 16],
    scale: u32,
    zero: u32,
    constant_zero: f32,
    outer: u32,
    inverse: u32,
    has_g_idx: u32,
    padding: u32,
}

impl Format {
    pub(super) fn new(format: &quant::Format, grid: &Grid) -> Result<Self> {
        use ScaleType as T;
        let &Grid { rows, columns, block_rows, block_columns, down, across, .. } = grid;
        let (kind, minifloat, values) = match &format.element {
            Element::Int { .. } => (0, Minifloat::zeroed(), &[][..]),
            Element::Float(float) => (1, Minifloat::new(*float)?, &[][..]),
            Element::Table(values) => (2, Minifloat::zeroed(), &values[..]),
            other => return Err(BackendError::Unsupported(format!("no kernel has {other:?}"))),
        };
        let mut table = [0.0; 16];
        table[..values.len()].copy_from_slice(values);
        let mut ranked = std::array::from_fn(|index| index as u32);
        // Adding 0 makes −0 equal to 0.
        let value = |index: &u32| table[*index as usize] + 0.0;
        ranked[..values.len()].sort_by(|left, right| value(left).total_cmp(&value(right)));
        let constant = if let Zero::Constant(zero) = format.zero { zero } else { 0 };
        let zeros = [Zero::None, Zero::Constant(constant), Zero::Stored, Zero::Bias];
        let (lowest, highest) = format.element.range();
        Ok(Self {
            grid: [rows, columns, block_rows, block_columns, down, across].map(|n| n as u64),
            codes: Plane::new(format, &format.codes, rows, columns)?,
            scales: Plane::new(format, &format.scales, down, across)?,
            zeros: Plane::new(format, &format.zeros, down, across)?,
            kind,
            minifloat,
            lowest,
            highest,
            entries: values.len() as u32,
            table,
            ranked,
            scale: position(format.scale, &[T::F32, T::BF16, T::F16, T::E4M3, T::E8M0, T::Nested])?,
            zero: position(format.zero, &zeros)?,
            constant_zero: constant as f32,
            outer: position(format.outer, &[Outer::None, Outer::Multiplies, Outer::Divides])?,
            inverse: format.inverse.into(),
            has_g_idx: format.g_idx.into(),
            padding: 0,
        })
    }
}

const STATISTICS: &[Statistic] = {
    use Statistic::*;
    &[Amax, Peak, Span, Span0, Gptq, GptqSymmetric]
};
const OUTER_RULES: &[OuterFormula] = {
    use OuterFormula::*;
    &[Divide, Reciprocal, Multiplier, ReciprocalMultiplier]
};
const SCALE_RULES: &[ScaleFormula] = {
    use ScaleFormula::*;
    &[
        Divide,
        Reciprocal,
        InvertedMultiplier,
        Multiplier,
        OverProduct,
        OverOuter,
        TimesOuter,
        ReciprocalTimesOuter,
        TimesScaledOuter,
        Mlx,
    ]
};
const ZERO_POINTS: &[ZeroPoint] =
    &[ZeroPoint::Inside, ZeroPoint::Outside, ZeroPoint::Unclamped, ZeroPoint::Middle];
/// The kernels' enum starts with one more, for scales that are not powers of two.
const EXPONENTS: &[Exponent] = {
    use Exponent::*;
    &[Up, Down, Log2f, Floor, Ceil, Even, EvenOneBit]
};
const APPLIES: &[Apply] = {
    use Apply::*;
    &[
        Divide,
        OverProduct,
        OverQuotient,
        Reciprocal,
        Multiplier,
        Multiply,
        OuterReciprocal,
        TwoReciprocals,
    ]
};
const ROUNDINGS: &[Rounding] = {
    use Rounding::*;
    &[Even, Away, TiesTowardZero, Truncate, Stochastic]
};
const MINUS_ZEROS: &[MinusZero] = &[MinusZero::Kept, MinusZero::LostForZero, MinusZero::Lost];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Dialect {
    input: u32,
    scale_steps: u32,
    value_steps: u32,
    stat: u32,
    outer: u32,
    scale: u32,
    zero_point: u32,
    exponent: u32,
    apply: u32,
    rounding: u32,
    minus_zero: u32,
    target: f32,
    amax_floor: f32,
    scale_floor: f32,
    zero_scale: f32,
    zero_multiplier: f32,
    has_zero_multiplier: u32,
    tests_scale: u32,
    uses_unrounded: u32,
    clamps: u32,
    adds_before: u32,
    random_bits: u32,
}

impl Dialect {
    pub(super) fn new(format: &quant::Format, from: &quant::Dialect, input: Dtype) -> Result<Self> {
        let narrowed = |narrows| float_type(if narrows { input } else { Dtype::F32 });
        let zero_scale = match (from.zero_scale, input) {
            (None, _) => 0.0,
            (Some(ZeroScale::Number(scale)), _) => scale,
            (_, Dtype::BF16) => 1.0 / 128.0,
            (_, Dtype::F16) => 1.0 / 1024.0,
            _ => f32::EPSILON,
        };
        let exponent = from.exponent.map(|rule| position(rule, EXPONENTS)).transpose()?;
        Ok(Self {
            input: float_type(input)?,
            scale_steps: narrowed(from.narrow != Narrow::None)?,
            value_steps: narrowed(from.narrow == Narrow::Both && format.outer == Outer::None)?,
            stat: position(from.stat, STATISTICS)?,
            outer: position(from.outer, OUTER_RULES)?,
            scale: position(from.scale, SCALE_RULES)?,
            zero_point: position(from.zero_point, ZERO_POINTS)?,
            exponent: exponent.map_or(0, |index| index + 1),
            apply: position(from.apply, APPLIES)?,
            rounding: position(from.rounding, ROUNDINGS)?,
            minus_zero: position(from.minus_zero, MINUS_ZEROS)?,
            target: from.target_for(format),
            amax_floor: from.amax_floor.unwrap_or(0.0),
            scale_floor: from.scale_floor.unwrap_or(0.0),
            zero_scale,
            zero_multiplier: from.zero_multiplier.unwrap_or(0.0),
            has_zero_multiplier: from.zero_multiplier.is_some().into(),
            tests_scale: (from.zero_test == ZeroTest::Scale).into(),
            uses_unrounded: (from.scale_used == ScaleUsed::Unrounded).into(),
            clamps: (from.clamp == Clamp::Target).into(),
            adds_before: (from.zero_add == ZeroAdd::Before).into(),
            random_bits: from.random_bits,
        })
    }
}

// The kernels assert the same sizes.
const _: () = assert!(size_of::<Plane>() == 600);
const _: () = assert!(size_of::<Format>() == 2040);
const _: () = assert!(size_of::<Dialect>() == 88);
