//! GGUF's Q8_0 and Q4_0, and the choice of a type's reader.

use bitexact_api::Offer;
use bitexact_api::gguf::{self, Type};
use bitexact_api::matmul::GgufMatmul;
use tch::{Kind, Tensor};

use super::super_blocks::{self, half_at};
use super::{BLOCK, in_rows};
use crate::call::{Call, Output, Result, extents, output};

const Q8_BYTES: usize = 34;
const Q4_BYTES: usize = 18;

fn block_bytes(call: &Call<'_>) -> Result<usize> {
    call.case.attrs.choice("type", &[("q8_0", Q8_BYTES), ("q4_0", Q4_BYTES)])
}

/// `dividend / divisors`, or 0 where the divisor is 0.
fn multipliers(call: &Call<'_>, dividend: f64, divisors: &Tensor) -> Tensor {
    (call.divisor(dividend) / divisors).masked_fill_(&divisors.eq(0), 0)
}

/// Room for the scale of each row. Only fresh storage is sure to have the alignment and strides
/// that a view as bytes needs.
fn column_of_f16(rows: &Tensor) -> Tensor {
    Tensor::empty([rows.size()[0], 1], (Kind::Half, rows.device()))
}

/// The f32 scales, and the bytes of codes.
fn q8(call: &Call<'_>, values: &Tensor) -> Result<(Tensor, Tensor)> {
    let dialects = [("reference", (false, false)), ("neon", (true, false)), ("avx", (true, true))];
    let (ties_to_even, from_amax) = call.case.attrs.choice_or("dialect", &dialects)?;
    let amax = values.abs().amax(1, true);
    let scales = &amax / call.divisor(127.0);
    let mut steps = values
        * if from_amax { multipliers(call, 127.0, &amax) } else { multipliers(call, 1.0, &scales) };
    // The cast truncates, so adding the float just below a half sends ties away and nothing else.
    let just_below_half = call.divisor(0.5f32.next_down().into());
    let codes =
        if ties_to_even { steps.round_() } else { steps.g_add_(&just_below_half.copysign(&steps)) };
    Ok((scales, codes.to_kind(Kind::Int8).view_dtype(Kind::Uint8)))
}

fn q4(call: &Call<'_>, values: &Tensor) -> Result<(Tensor, Tensor)> {
    // In f64 the product is exact, and so is the sum wherever it decides a code.
    let precision = call
        .case
        .attrs
        .choice_or("dialect", &[("reference", Kind::Float), ("fma", Kind::Double)])?;
    let scales = values.gather(1, &values.abs().argmax(1, true), false) / call.divisor(-8.0);
    let steps = (values.to_kind(precision) * multipliers(call, 1.0, &scales)).g_add_scalar_(8.5);
    let codes = steps.to_kind(Kind::Float).clamp_max_(15).to_kind(Kind::Uint8);
    Ok((
        scales,
        codes
            .narrow(1, 16, 16)
            .bitwise_left_shift_tensor_scalar(4)
            .bitwise_or_tensor_(&codes.narrow(1, 0, 16)),
    ))
}

pub(super) fn quantize(call: &Call<'_>) -> Result<Vec<Output>> {
    let size = block_bytes(call)?;
    let (_, shape) = call.case.blocked::<f32>("values", BLOCK, size)?;
    let values = in_rows(&call["values"], BLOCK);
    let (scales, codes) = if size == Q8_BYTES { q8(call, &values)? } else { q4(call, &values)? };
    let mut stored = column_of_f16(&values);
    stored.copy_(&scales);
    let blocks = Tensor::cat(&[stored.view_dtype(Kind::Uint8), codes], 1);
    Ok(vec![output::<u8>("blocks", blocks.reshape(extents(&shape)))])
}

fn q8_0(blocks: &Tensor) -> Tensor {
    let codes = blocks.narrow(1, 2, 32).view_dtype(Kind::Int8);
    codes.to_kind(Kind::Float).g_mul_(&half_at(blocks, 0))
}

fn q4_0(blocks: &Tensor) -> Tensor {
    let bytes = blocks.narrow(1, 2, 16);
    let nibbles = [bytes.bitwise_and(15), bytes.bitwise_right_shift_tensor_scalar(4)];
    let codes = Tensor::cat(&nibbles, 1).view_dtype(Kind::Int8).g_sub_scalar_(8);
    codes.to_kind(Kind::Float).g_mul_(&half_at(blocks, 0))
}

/// Decodes a matrix with one block in each row.
type Reader = fn(&Tensor) -> Tensor;

const READERS: [(Type, Reader); 6] = [
    (Type::Q8_0, q8_0),
    (Type::Q4_0, q4_0),
    (Type::Q4K, super_blocks::q4_k),
    (Type::Q5K, super_blocks::q5_k),
    (Type::Q6K, super_blocks::q6_k),
    (Type::Iq4Xs, super_blocks::iq4_xs),
];

pub(crate) fn offers() -> [Offer; 2] {
    let types = READERS.map(|(stored, _)| stored);
    let matmul = Offer::new("gguf.matmul").with_attr("type", types.map(Type::name));
    [gguf::reads(types), matmul.with_attr("precision", ["tight"])]
}

pub(super) fn matmul(call: &Call<'_>) -> Result<Vec<Output>> {
    let read =
        call.case.attrs.choice("type", &READERS.map(|(stored, read)| (stored.name(), read)))?;
    let GgufMatmul { stored, extents: [_, n, k], .. } = GgufMatmul::of(call.case)?;
    let weights = read(&in_rows(&call["blocks"], stored.block_bytes())).reshape(extents(&[n, k]));
    Ok(vec![output::<f32>("y", call["x"].matmul(&weights.tr()))])
}

pub(super) fn dequantize(call: &Call<'_>) -> Result<Vec<Output>> {
    let choices = READERS.map(|reader| (reader.0.name(), reader));
    let (stored, read) = call.case.attrs.choice("type", &choices)?;
    let (_, shape) =
        call.case.blocked::<u8>("blocks", stored.block_bytes(), stored.block_values())?;
    let values = read(&in_rows(&call["blocks"], stored.block_bytes()));
    Ok(vec![output::<f32>("values", values.reshape(extents(&shape)))])
}
