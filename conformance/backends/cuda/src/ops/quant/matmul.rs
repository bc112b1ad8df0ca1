//! `quant.matmul`, and the choice among the kernels of `matmul.cu`.

use bitexact_api::matmul::{self, Factor, Matmul};
use bitexact_api::quant::{Arrange, Axis, Element, Layout, Outer, StoredInputs, Zero};
use bitexact_api::{BackendError, Case, Dtype, Offer, Tensor};

use super::description::float_type;
use super::{dequantize_into, open, optional};
use crate::call::{Call, Word};
use crate::ops::{Launched, multiply};

/// The codes that a lane of each specialised kernel loads at once.
const NIBBLE_RUN: usize = 32;
const BYTE_RUN: usize = 16;
/// A product of two int8 codes is at most 2^14, so fewer than this many cannot overflow an i32.
const INT8_TERMS: usize = 1 << 17;

/// A kernel, and the arguments that say where its two factors are.
type Chosen = Result<(&'static str, Vec<Word>), BackendError>;

/// The second offer reaches the W4A16 kernel for F16, with small groups and a constant zero.
pub(in crate::ops) fn matmul_offers() -> Vec<Offer> {
    let in_f16 = Offer::new("quant.matmul")
        .with_attr("format", ["ct4_1x128_f16", "nbits4_1x32"])
        .with_attr("dtype", ["F16"])
        .with_dtypes([Dtype::F16]);
    [matmul::broad_offers(), vec![in_f16]].concat()
}

pub(in crate::ops) fn matmul(case: &Case, call: &mut Call) -> Launched {
    let Matmul { x, w, bias, dtype, extents, .. } = Matmul::of(case)?;
    let (kernel, mut arguments) = match (&x, &w) {
        (Factor::Plain(x), Factor::Stored(w))
            if x.dtype() != Dtype::F32
                && let Some(centre) = nibble_centre(w) =>
        {
            w4a16(call, x, w, centre)?
        }
        (Factor::Stored(x), Factor::Stored(w)) if is_int8_by_row(x) && is_int8_by_row(w) => {
            ("matmul_int8", [codes_and_scales(call, x)?, codes_and_scales(call, w)?].concat())
        }
        _ => general(call, &x, &w)?,
    };
    arguments.push(optional(call, bias)?);
    arguments.push(call.output("y", dtype, &extents[..2])?);
    arguments.push(float_type(dtype)?.into());
    multiply(call, kernel, &arguments, extents)
}

/// Quantised activations are first widened to F32, since every weight's row reads them again.
fn general(call: &mut Call, x: &Factor, w: &Factor) -> Chosen {
    let x = match x {
        Factor::Plain(x) => floats(call, x)?,
        Factor::Stored(x) => {
            let values = call.scratch(x.grid.rows * x.grid.columns * size_of::<f32>())?;
            dequantize_into(call, x, values, Dtype::F32)?;
            [values, float_type(Dtype::F32)?.into()]
        }
    };
    Ok(match w {
        Factor::Plain(w) => ("matmul_plain", [x, floats(call, w)?].concat()),
        Factor::Stored(w) => ("matmul_described", [&x[..], &open(call, w)?].concat()),
    })
}

fn w4a16(call: &mut Call, x: &Tensor, w: &StoredInputs, centre: Word) -> Chosen {
    let kernel = if x.dtype() == Dtype::BF16 { "matmul_w4a16_bf16" } else { "matmul_w4a16_f16" };
    let group_bits = w.grid.block_columns.next_power_of_two().ilog2();
    let arguments = [
        &[call.input(x.bytes())?][..],
        &codes_and_scales(call, w)?,
        &[centre, group_bits.into(), w.grid.across as Word],
    ];
    Ok((kernel, arguments.concat()))
}

/// The address and the type of some floats.
fn floats(call: &mut Call, tensor: &Tensor) -> Result<[Word; 2], BackendError> {
    Ok([call.input(tensor.bytes())?, float_type(tensor.dtype())?.into()])
}

fn codes_and_scales(call: &mut Call, stored: &StoredInputs) -> Result<[Word; 3], BackendError> {
    let [scales, scale_type] = floats(call, stored.scales)?;
    Ok([call.input(stored.codes.bytes())?, scales, scale_type])
}

/// Whether the codes lie row after row in slots of `bits`, each row a whole number of runs with no
/// padding, and a value is its code times a float scale of its own row.
fn is_simple(stored: &StoredInputs, bits: u32, run: usize) -> bool {
    let StoredInputs { format, grid, .. } = stored;
    let is_in_order = |layout: &Layout| layout.pack == Axis::K && layout.order.len() == 1;
    let is_by_rows = match format.codes.arrange {
        Arrange::Rows => true,
        Arrange::Blocks => grid.columns.is_multiple_of(grid.block_columns),
        _ => false,
    };
    let has_simple_codes = is_in_order(&format.codes)
        && is_by_rows
        && format.codes.bits == bits
        && grid.columns.is_multiple_of(run)
        && grid.block_columns.is_multiple_of(run);
    let has_simple_scales = is_in_order(&format.scales)
        && format.scales.arrange == Arrange::Rows
        && float_type(stored.scales.dtype()).is_ok()
        && grid.block_rows == 1
        && format.outer == Outer::None;
    has_simple_codes && has_simple_scales && !format.flat && !format.g_idx && !format.inverse
}

/// The nibble that stands for 0, if the W4A16 kernels can read these weights.
fn nibble_centre(w: &StoredInputs) -> Option<Word> {
    // The kernel finds a column's group by a shift.
    let has_fit_groups = w.grid.across == 1 || w.grid.block_columns.is_power_of_two();
    if !is_simple(w, 4, NIBBLE_RUN) || !has_fit_groups {
        return None;
    }
    match (&w.format.element, w.format.codes.offset, w.format.zero) {
        (Element::Int { bits: 4, signed: true }, 8, Zero::None) => Some(8),
        (Element::Int { bits: 4, signed: false }, 0, Zero::Constant(zero)) => zero.try_into().ok(),
        _ => None,
    }
}

fn is_int8_by_row(stored: &StoredInputs) -> bool {
    let StoredInputs { format, grid, .. } = stored;
    is_simple(stored, 8, BYTE_RUN)
        && matches!(format.element, Element::Int { bits: 8, signed: true })
        && format.codes.offset == 0
        && format.zero == Zero::None
        && grid.across == 1
        && grid.columns < INT8_TERMS
}
