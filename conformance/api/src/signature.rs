//! Typed views of the cases whose shapes depend on each other.
//!
//! These check dtypes, shapes and attributes. Checking values is left to the kernel.

use half::f16;

use crate::{BackendError, Case, Dtype, Info, Input, Offer, Tensor, Tensors};

/// The coordinates in one row of Mamba-2 state.
pub const STATE_WIDTH: usize = 128;

/// The ops whose outputs for BF16 or F16 values are those for the same values in F32, each with the
/// input that holds them.
const WIDENING: [(&str, &str); 6] = [
    ("fp8.encode", "x"),
    ("gguf.quantize", "values"),
    ("mx.quantize", "values"),
    ("b93.quantize", "values"),
    ("state.codes", "values"),
    ("state.quantize", "state"),
];

/// Adds BF16 and F16 to what a backend takes for those of its ops that [`widened`] serves, unless
/// it has made an offer of its own for them.
#[doc(hidden)]
pub fn taking_halves(mut info: Info) -> Info {
    for (op, _) in WIDENING.iter().filter(|(op, _)| info.ops.iter().any(|name| name == op)) {
        if info.offers.iter().all(|offer| offer.as_json()["op"] != *op) {
            info.offers
                .extend([Offer::new(op), Offer::new(op).with_dtypes([Dtype::BF16, Dtype::F16])]);
        }
    }
    info
}

/// The case with its values in F32, if it is for one of the quantisers `fp8`, `gguf`, `mx`, `b93` or
/// `state`. Widening is exact, so an F32 kernel then gives the right outputs.
#[doc(hidden)]
pub fn widened(case: &Case) -> Case {
    match WIDENING.iter().find(|(op, _)| *op == case.op) {
        Some((_, input)) => case.clone().with_widened(input),
        None => case.clone(),
    }
}

/// The `limit` attribute of `state.codes`: 127 or 7.
pub fn code_limit(case: &Case) -> Result<i8, BackendError> {
    match case.attrs.int("limit", 0..=127) {
        Ok(limit @ (7 | 127)) => Ok(limit as i8),
        _ => Err(case.attrs.refuse("limit", "127 or 7")),
    }
}

/// How a state row is split into tiers. What is left of the 128 coordinates is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The coordinates kept as int8.
    pub int8: usize,
    /// The coordinates kept as int4, after those.
    pub int4: usize,
}

impl Layout {
    /// The `layout` attribute.
    pub fn of(case: &Case) -> Result<Self, BackendError> {
        let known = [("16_64_48", 16), ("8_80_40", 8), ("24_48_56", 24), ("32_32_64", 32)];
        let int8 = case.attrs.choice("layout", &known)?;
        // Every layout spends 96 nibbles on codes.
        Ok(Self { int8, int4: 96 - 2 * int8 })
    }

    /// The five packed tensors for rows of the shape `rows`.
    ///
    /// # Panics
    /// If a buffer's length does not match.
    pub fn outputs(self, rows: &[usize], nibbles: [Vec<u8>; 3], scales: [Vec<f16>; 2]) -> Tensors {
        let ([lo, hi, q4], [s8, s4]) = (nibbles, scales);
        let with_width = |codes: usize| [rows, &[codes / 2]].concat();
        Tensors::one("lo", Tensor::new(&with_width(self.int8), lo))
            .with("hi", Tensor::new(&with_width(self.int8), hi))
            .with("q4", Tensor::new(&with_width(self.int4), q4))
            .with("s8", Tensor::new(rows, s8))
            .with("s4", Tensor::new(rows, s4))
    }
}

/// The `state` input of `state.quantize`, with the shape of its rows.
pub fn state_rows(case: &Case) -> Result<(&[usize], &[f32]), BackendError> {
    let state = case.input::<f32>("state")?;
    match state.shape.split_last() {
        Some((&STATE_WIDTH, rows)) => Ok((rows, state.values)),
        _ => Err(case.refuse("state", "a last extent of 128")),
    }
}

/// The packed state among the inputs of `state.decode` or `state.scan`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packed<'a> {
    /// The tiers.
    pub layout: Layout,
    /// The shape of the rows, which is that of `s8`.
    pub rows: &'a [usize],
    /// The low nibbles of the int8 codes.
    pub lo: &'a [u8],
    /// The high nibbles of the int8 codes.
    pub hi: &'a [u8],
    /// The int4 codes.
    pub q4: &'a [u8],
    /// The int8 tier's scale for each row.
    pub s8: &'a [f16],
    /// The int4 tier's scale for each row.
    pub s4: &'a [f16],
}

impl<'a> Packed<'a> {
    /// Reads the five packed inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let layout = Layout::of(case)?;
        let Input { shape: rows, values: s8 } = case.input("s8")?;
        let nibbles = |name, codes: usize| case.shaped(name, &[rows, &[codes / 2]].concat());
        Ok(Self {
            layout,
            rows,
            lo: nibbles("lo", layout.int8)?,
            hi: nibbles("hi", layout.int8)?,
            q4: nibbles("q4", layout.int4)?,
            s8,
            s4: case.shaped("s4", rows)?,
        })
    }
}

/// The inputs of `state.scan`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scan<'a> {
    /// The number of sequences.
    pub batch: usize,
    /// L, at least 1.
    pub tokens: usize,
    /// H.
    pub heads: usize,
    /// P, the state rows of each head.
    pub rows: usize,
    /// G, at least 1 and a divisor of H.
    pub groups: usize,
    /// `x`, of shape `[batch, L, H, P]`.
    pub x: &'a [f16],
    /// `dt`, of shape `[batch, L, H]`.
    pub dt: &'a [f16],
    /// `A`, one for each head.
    pub a: &'a [f32],
    /// `B`, of shape `[batch, L, G, 128]`.
    pub b: &'a [f16],
    /// `C`, of shape `[batch, L, G, 128]`.
    pub c: &'a [f16],
    /// `D`, one for each head.
    pub d: &'a [f16],
    /// `dt_bias`, one for each head.
    pub dt_bias: &'a [f32],
    /// `table`, of shape `[G, 128]`.
    pub table: &'a [u8],
    /// The initial state, with rows of shape `[batch, H, P]`.
    pub state: Packed<'a>,
}

impl<'a> Scan<'a> {
    /// Reads all thirteen inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let ([batch, tokens, heads, rows], x) = case.ranked("x")?;
        let ([groups, _], _) = case.ranked::<u8, 2>("table")?;
        if tokens == 0 {
            return Err(case.refuse("x", "at least one token"));
        }
        if groups == 0 || !heads.is_multiple_of(groups) {
            return Err(case.refuse("table", &format!("a group count that divides {heads} heads")));
        }
        case.shaped::<f16>("s8", &[batch, heads, rows])?;
        Ok(Self {
            batch,
            tokens,
            heads,
            rows,
            groups,
            x,
            dt: case.shaped("dt", &[batch, tokens, heads])?,
            a: case.shaped("A", &[heads])?,
            b: case.shaped("B", &[batch, tokens, groups, STATE_WIDTH])?,
            c: case.shaped("C", &[batch, tokens, groups, STATE_WIDTH])?,
            d: case.shaped("D", &[heads])?,
            dt_bias: case.shaped("dt_bias", &[heads])?,
            table: case.shaped("table", &[groups, STATE_WIDTH])?,
            state: Packed::of(case)?,
        })
    }
}

/// How `b93.quantize` and `b93.dequantize` cut a tensor into groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grouping {
    /// The shape of the values.
    pub shape: Vec<usize>,
    /// Base-93 digits for each code: 1 or 2.
    pub digits: usize,
    /// The values in a whole group. It may be larger than a row.
    pub group_size: usize,
    /// The number of rows.
    pub rows: usize,
    /// The values in each row.
    pub columns: usize,
}

impl Grouping {
    /// Reads the attributes and the values of `b93.quantize`.
    pub fn of_quantize(case: &Case) -> Result<(Self, &[f32]), BackendError> {
        let values = case.input::<f32>("values")?;
        Ok((Self::new(case, values.shape.to_vec())?, values.values))
    }

    /// Reads the attributes, codes and scales of `b93.dequantize`.
    pub fn of_dequantize(case: &Case) -> Result<(Self, &[u16], &[f32]), BackendError> {
        let shape = case.attrs.shape("shape")?;
        if Dtype::F32.byte_len(&shape).is_none() {
            return Err(case.attrs.refuse("shape", "a shape whose size fits in memory"));
        }
        let grouping = Self::new(case, shape)?;
        let codes = case.shaped("codes", &[grouping.rows * grouping.columns])?;
        let scales = case.shaped("scales", &[grouping.rows * grouping.groups_per_row()])?;
        Ok((grouping, codes, scales))
    }

    fn new(case: &Case, shape: Vec<usize>) -> Result<Self, BackendError> {
        let (rows, columns) = match shape.as_slice() {
            [rows, rest @ ..] if !rest.is_empty() => (*rows, rest.iter().product()),
            lower => (1, lower.iter().product()),
        };
        let digits = case.attrs.int("digits", 1..=2)?;
        let group_size = case.attrs.int("group_size", 1..=usize::MAX)?;
        Ok(Self { shape, digits, group_size, rows, columns })
    }

    /// The groups in each row, of which the last may be short.
    pub fn groups_per_row(&self) -> usize {
        self.columns.div_ceil(self.group_size)
    }
}
