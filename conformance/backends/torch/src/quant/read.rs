//! `quant.dequantize` and `quant.repack`.

use bitexact_api::quant::{
    Dequantize, Element, Format, Grid, NESTED_BLOCK, Outer, Repack, ScaleType, StoredInputs, Zero,
};
use tch::{Kind, Tensor};

use super::blocks::Blocks;
use super::element::{float_values, look_up, scale_values};
use super::layout::Plane;
use super::{kind_of, rounded, stored_outputs, typed_output};
use crate::call::{Call, Output, Result};

pub(super) fn dequantize(call: &Call<'_>) -> Result<Vec<Output>> {
    let Dequantize { from, dtype, .. } = Dequantize::of(call.case)?;
    let values = values(call, &from, "").to_kind(kind_of(dtype));
    Ok(vec![typed_output("values", dtype, &from.shape, &values)])
}

/// The input of this name, among those whose names start with `prefix`.
pub(super) fn input<'a>(call: &'a Call<'_>, prefix: &str, name: &str) -> &'a Tensor {
    &call[&format!("{prefix}{name}")]
}

/// The matrix of F32 values in the inputs whose names start with `prefix`.
pub(super) fn values(call: &Call<'_>, from: &StoredInputs, prefix: &str) -> Tensor {
    let StoredInputs { format, grid, .. } = from;
    let blocks = Blocks::new(call, grid, format.g_idx);
    let plane = Plane::codes(format, grid);
    let slots = blocks.cut(&plane.unpack(input(call, prefix, "codes")));
    let codes = match &format.element {
        Element::Float(float) => float_values(*float, &slots),
        Element::Table(table) => look_up(table, &slots),
        _ => plane.integers(&slots).to_kind(Kind::Float),
    };
    let scales = blocks.spread(&scales(call, format, grid, prefix));
    let scaled = |codes: Tensor| if format.inverse { codes / &scales } else { codes * &scales };
    let values = match (format.zero, zeros(call, format, grid, prefix)) {
        (Zero::Bias, Some(biases)) => {
            let kind = kind_of(format.scale.dtype());
            rounded(rounded(scaled(codes), kind) + blocks.spread(&biases), kind)
        }
        (_, Some(zeros)) => scaled(codes - blocks.spread(&zeros)),
        (Zero::Constant(zero), _) => scaled(codes - f64::from(zero)),
        _ => scaled(codes),
    };
    blocks.matrix(&values)
}

/// Each block's scale, with the outer one folded in.
pub(super) fn scales(call: &Call<'_>, format: &Format, grid: &Grid, prefix: &str) -> Tensor {
    let slots = Plane::scales(format, grid).unpack(input(call, prefix, "scales"));
    let scales = if format.scale == ScaleType::Nested {
        let blocks = Tensor::arange(slots.numel() as i64, (Kind::Int64, call.device));
        let groups = blocks.floor_divide_scalar(NESTED_BLOCK as i64).view_as(&slots);
        let entries = call["nested_table"].take(&slots.to_kind(Kind::Int64));
        entries * call["nested_scales"].take(&groups) + &call["nested_offset"]
    } else {
        scale_values(format.scale, &slots)
    };
    match format.outer {
        Outer::Multiplies => scales * input(call, prefix, "outer"),
        Outer::Divides => scales / input(call, prefix, "outer"),
        _ => scales,
    }
}

/// Each block's stored zero point or bias.
pub(super) fn zeros(call: &Call<'_>, format: &Format, grid: &Grid, prefix: &str) -> Option<Tensor> {
    format.has_zeros().then(|| {
        let plane = Plane::zeros(format, grid);
        let slots = plane.unpack(input(call, prefix, "zeros"));
        match format.zero {
            Zero::Bias => scale_values(format.scale, &slots),
            _ => plane.integers(&slots).to_kind(Kind::Float),
        }
    })
}

pub(super) fn repack(call: &Call<'_>) -> Result<Vec<Output>> {
    let Repack { from, to, stored, .. } = Repack::of(call.case)?;
    let StoredInputs { format, grid, .. } = &from;
    let shift = (to.element.range().0 - format.element.range().0) as i64;
    Ok(stored_outputs(&stored, |name| {
        let (old, new, holds_integers) = match name {
            "codes" => {
                let is_integer = matches!(to.element, Element::Int { .. });
                (Plane::codes(format, grid), Plane::codes(&to, grid), is_integer)
            }
            "scales" => (Plane::scales(format, grid), Plane::scales(&to, grid), false),
            "zeros" => (Plane::zeros(format, grid), Plane::zeros(&to, grid), to.zero != Zero::Bias),
            _ => return call[name].copy(),
        };
        let mut slots = old.unpack(&call[name]);
        if holds_integers {
            slots = new.slots(&(old.integers(&slots) + shift));
        } else if name == "codes" && to.element.bits() < 8 {
            slots = slots.bitwise_and((1 << to.element.bits()) - 1);
        }
        new.pack(&slots)
    }))
}
