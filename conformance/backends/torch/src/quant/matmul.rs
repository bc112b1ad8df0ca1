//! `quant.matmul`, through libtorch's own quantised kernels where one fits.

use bitexact_api::Dtype;
use bitexact_api::matmul::{Factor, Matmul};
use bitexact_api::quant::{Element, Format, Minifloat, Outer, StoredInputs, Zero};
use tch::{Kind, Tensor};

use super::layout::Plane;
use super::read::{input, scales, values, zeros};
use super::{kind_of, typed_output};
use crate::call::{Call, Output, Result, extents};

pub(super) fn matmul(call: &Call<'_>) -> Result<Vec<Output>> {
    let view = Matmul::of(call.case)?;
    let [m, n, k] = view.extents;
    let widened = |factor: &Factor<'_>, plain: &str, prefix, rows| match factor {
        Factor::Plain(_) => call[plain].to_kind(Kind::Float),
        Factor::Stored(from) => values(call, from, prefix).reshape(extents(&[rows, k])),
    };
    let general = || widened(&view.x, "x", "x_", m).matmul(&widened(&view.w, "codes", "", n).tr());
    // The packed kernels have other names and layouts on CUDA.
    let own = (!call.device.is_cuda()).then(|| with_own_kernel(call, &view)).flatten();
    let mut y = own.unwrap_or_else(general);
    if view.bias.is_some() {
        y += &call["bias"];
    }
    Ok(vec![typed_output("y", view.dtype, &[m, n], &y.to_kind(kind_of(view.dtype)))])
}

fn with_own_kernel(call: &Call<'_>, view: &Matmul<'_>) -> Option<Tensor> {
    let is_output_type = |x: &bitexact_api::Tensor| x.dtype() == view.dtype;
    match (&view.x, &view.w) {
        (Factor::Plain(x), Factor::Plain(w)) if is_output_type(x) && is_output_type(w) => {
            Some(call["x"].linear::<Tensor>(&call["codes"], None))
        }
        (Factor::Plain(x), Factor::Stored(w)) if is_output_type(x) => {
            int8_pack(call, w, view.dtype).or_else(|| int4_pack(call, w, view.dtype))
        }
        (Factor::Stored(x), Factor::Stored(w)) => {
            int_mm(call, x, w).or_else(|| scaled_mm(call, x, w))
        }
        _ => None,
    }
}

/// Whether it is this element under one scale for each row or for all, and nothing more.
fn is_by_row(format: &Format, element: &Element) -> bool {
    format.element == *element
        && format.block.columns.is_none()
        && format.block.rows.is_none_or(|rows| rows == 1)
        && (format.zero, format.outer, format.inverse) == (Zero::None, Outer::None, false)
}

const INT8: Element = Element::Int { bits: 8, signed: true };

fn integers(call: &Call<'_>, from: &StoredInputs, prefix: &str, kind: Kind) -> Tensor {
    let plane = Plane::codes(&from.format, &from.grid);
    let slots = plane.unpack(input(call, prefix, "codes"));
    if from.format.codes.offset == 0 && (from.format.codes.bits, kind) == (8, Kind::Int8) {
        return slots.view_dtype(kind).contiguous();
    }
    plane.integers(&slots).to_kind(kind).contiguous()
}

fn scales_of(call: &Call<'_>, from: &StoredInputs, prefix: &str) -> Tensor {
    scales(call, &from.format, &from.grid, prefix)
}

fn int_mm(call: &Call<'_>, x: &StoredInputs, w: &StoredInputs) -> Option<Tensor> {
    // The sum of 2^17 products of bytes fits in 32 bits. With K = 1 it writes no output.
    let fits = is_by_row(&x.format, &INT8)
        && is_by_row(&w.format, &INT8)
        && (2..1 << 17).contains(&w.grid.columns);
    fits.then(|| {
        let sums = integers(call, x, "x_", Kind::Int8)
            .internal_int_mm(&integers(call, w, "", Kind::Int8).tr());
        sums.to_kind(Kind::Float) * scales_of(call, x, "x_") * scales_of(call, w, "").tr()
    })
}

fn scaled_mm(call: &Call<'_>, x: &StoredInputs, w: &StoredInputs) -> Option<Tensor> {
    let fits = |from: &StoredInputs| {
        is_by_row(&from.format, &Element::Float(Minifloat::E4M3FN))
            && from.format.block.rows.is_none()
    };
    let codes = |from: &StoredInputs, prefix| {
        let slots = Plane::codes(&from.format, &from.grid).unpack(input(call, prefix, "codes"));
        slots.contiguous().view_dtype(Kind::Float8e4m3fn)
    };
    (fits(x) && fits(w)).then(|| {
        let [of_x, of_w] = [scales_of(call, x, "x_"), scales_of(call, w, "")];
        codes(x, "x_").internal_scaled_mm::<Tensor>(
            &codes(w, "").tr(),
            &of_x,
            &of_w,
            None,
            None,
            Kind::Float,
            false,
        )
    })
}

/// The packed kernels load whole aligned vectors, so they get memory of libtorch's own.
fn aligned_x(call: &Call<'_>) -> Tensor {
    call["x"].contiguous().copy()
}

fn int8_pack(call: &Call<'_>, w: &StoredInputs, dtype: Dtype) -> Option<Tensor> {
    // With other K it reads past a row, and can crash.
    let fits = is_by_row(&w.format, &INT8)
        && w.format.block.rows.is_some()
        && w.format.scale.dtype() == dtype
        && w.grid.columns.is_multiple_of(16);
    fits.then(|| {
        let scales = scales_of(call, w, "").to_kind(kind_of(dtype)).flatten(0, 1).copy();
        aligned_x(call)
            .internal_weight_int8pack_mm(&integers(call, w, "", Kind::Int8).copy(), &scales)
    })
}

fn int4_pack(call: &Call<'_>, w: &StoredInputs, dtype: Dtype) -> Option<Tensor> {
    let StoredInputs { format, grid, .. } = w;
    let fits = matches!(format.element, Element::Int { bits: 4, .. })
        && format.block.rows == Some(1)
        && [32, 64, 128, 256].contains(&grid.block_columns)
        && grid.columns.is_multiple_of(grid.block_columns)
        && grid.rows.is_multiple_of(16)
        && format.scale.dtype() == dtype
        && format.zero != Zero::Bias
        && (format.outer, format.inverse, format.flat, format.g_idx)
            == (Outer::None, false, false, false);
    fits.then(|| {
        // Its weight is (code − 8)·scale + offset, for codes from 0 to 15.
        let lowest = f64::from(format.element.range().0);
        let scales = scales_of(call, w, "");
        let constant = if let Zero::Constant(zero) = format.zero { zero.into() } else { 0.0 };
        let zeros = zeros(call, format, grid, "").unwrap_or_else(|| scales.full_like(constant));
        let offsets = (-zeros + lowest + 8.0) * &scales;
        let both =
            Tensor::stack(&[scales.tr(), offsets.tr()], 2).to_kind(kind_of(dtype)).contiguous();
        let codes = integers(call, w, "", Kind::Int) - lowest as i64;
        let packed = codes.internal_convert_weight_to_int4pack_for_cpu(2);
        aligned_x(call).internal_weight_int4pack_mm_for_cpu(
            &packed,
            grid.block_columns as i64,
            &both,
        )
    })
}
