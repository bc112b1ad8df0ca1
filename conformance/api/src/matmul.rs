//! Typed views of the cases of `quant.matmul` and `gguf.matmul`: `y = x·wᵀ + bias`.
//!
//! They check attributes, dtypes and shapes. The attribute `precision` is the kernel's own
//! declaration, which only the suite reads.

use serde_json::Value;

use crate::gguf::Type;
use crate::quant::{Arrange, Axis, Element, Format, ScaleType, StoredInputs, Zero};
use crate::{BackendError, Case, Dtype, Tensor};

const FLOATS: [(&str, Dtype); 3] =
    [("F32", Dtype::F32), ("BF16", Dtype::BF16), ("F16", Dtype::F16)];

/// The dtype of a `format` that is plain floats: `f16`, `bf16` or `f32`. Its only tensor is `codes`.
#[doc(hidden)]
pub fn plain_dtype(format: &Value) -> Option<Dtype> {
    let is_named = |(name, _): &(&str, Dtype)| Some(&*name.to_lowercase()) == format.as_str();
    FLOATS.into_iter().find(is_named).map(|(_, dtype)| dtype)
}

/// What a format lacks for holding a matmul's weights, if anything.
#[doc(hidden)]
pub fn unfit_for_weights(format: &Format) -> Option<&'static str> {
    (format.scale == ScaleType::Nested).then_some("one whose scales are not nested")
}

/// The same for its activations.
#[doc(hidden)]
pub fn unfit_for_activations(format: &Format) -> Option<&'static str> {
    let is_by_rows = format.codes.pack == Axis::K
        && matches!(format.codes.arrange, Arrange::Rows | Arrange::Blocks);
    let is_usual = !format.flat
        && !format.g_idx
        && format.zero != Zero::Bias
        && !matches!(format.element, Element::Table(_));
    let expected = "one of integers or floats that is stored by rows, with no bias or g_idx";
    unfit_for_weights(format).or((!is_by_rows || !is_usual).then_some(expected))
}

/// One side of a product.
#[derive(Clone, Debug)]
pub enum Factor<'a> {
    /// F32, BF16 or F16 values.
    Plain(&'a Tensor),
    /// A quantised matrix.
    Stored(Box<StoredInputs<'a>>),
}

/// A case of `quant.matmul`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matmul<'a> {
    /// The activations, of M rows and K columns.
    pub x: Factor<'a>,
    /// The weights, of N rows and K columns.
    pub w: Factor<'a>,
    /// N values in `dtype`.
    pub bias: Option<&'a Tensor>,
    /// The dtype of the output `y`, which has M rows and N columns.
    pub dtype: Dtype,
    /// M, N and K.
    pub extents: [usize; 3],
}

impl<'a> Matmul<'a> {
    /// Reads the attributes and inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let dtype = case.attrs.choice_or("dtype", &FLOATS)?;
        let &[n, k] = case.attrs.shape("shape")?.as_slice() else {
            return Err(case.attrs.refuse("shape", "[N, K]"));
        };
        let main = if case.attrs.get("x_format").is_some() { "x_codes" } else { "x" };
        let m = case.inputs.get(main).and_then(|x| x.shape().first().copied());
        let m = m.ok_or_else(|| case.refuse(main, "a matrix"))?;

        let x = match case.attrs.get("x_format") {
            Some(_) => stored(case, "x_format", "x_", [m, k], unfit_for_activations)?,
            None => Factor::Plain(floats(case, "x", None, &[m, k])?),
        };
        let w = match case.attrs.get("format").and_then(plain_dtype) {
            Some(plain) => Factor::Plain(floats(case, "codes", Some(plain), &[n, k])?),
            None => stored(case, "format", "", [n, k], unfit_for_weights)?,
        };
        let bias = match case.attrs.get("bias") {
            None | Some(Value::Bool(false)) => None,
            Some(Value::Bool(true)) => Some(floats(case, "bias", Some(dtype), &[n])?),
            Some(_) => return Err(case.attrs.refuse("bias", "true or false")),
        };
        require_extents([m, n, k])?;
        Ok(Self { x, w, bias, dtype, extents: [m, n, k] })
    }
}

/// A case of `gguf.matmul`. Its output `y` is F32.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GgufMatmul<'a> {
    /// The type of the weights.
    pub stored: Type,
    /// The activations, of M rows and K columns.
    pub x: &'a [f32],
    /// The N rows of the weights.
    pub blocks: &'a [u8],
    /// M, N and K.
    pub extents: [usize; 3],
}

impl<'a> GgufMatmul<'a> {
    /// Reads the attributes and inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let stored = Type::of(case)?;
        case.blocked::<f32>("x", stored.block_values(), 1)?;
        let ([m, k], x) = case.ranked::<f32, 2>("x")?;
        let ([n, _], _) = case.ranked::<u8, 2>("blocks")?;
        let row_bytes = k / stored.block_values() * stored.block_bytes();
        let blocks = case.shaped("blocks", &[n, row_bytes])?;
        require_extents([m, n, k])?;
        Ok(Self { stored, x, blocks, extents: [m, n, k] })
    }
}

fn require_extents(extents: [usize; 3]) -> Result<(), BackendError> {
    if extents.contains(&0) {
        let reason = format!("M, N and K: expected at least 1 each, found {extents:?}");
        return Err(BackendError::Rejects(reason));
    }
    Ok(())
}

fn floats<'a>(
    case: &'a Case,
    name: &str,
    dtype: Option<Dtype>,
    shape: &[usize],
) -> Result<&'a Tensor, BackendError> {
    let is_float = |own: Dtype| FLOATS.iter().any(|&(_, float)| float == own);
    let fits = |tensor: &&Tensor| {
        let own = tensor.dtype();
        tensor.shape() == shape && is_float(own) && dtype.is_none_or(|dtype| dtype == own)
    };
    let expected = || format!("{} {shape:?}", dtype.map_or("F32, BF16 or F16", Dtype::name));
    case.inputs.get(name).filter(fits).ok_or_else(|| case.refuse(name, &expected()))
}

fn stored<'a>(
    case: &'a Case,
    attr: &str,
    prefix: &str,
    shape: [usize; 2],
    unfit: fn(&Format) -> Option<&'static str>,
) -> Result<Factor<'a>, BackendError> {
    let description = case.attrs.get(attr).ok_or_else(|| case.attrs.refuse(attr, "a format"))?;
    let format = Format::resolve(description)?;
    if let Some(expected) = unfit(&format) {
        return Err(case.attrs.refuse(attr, expected));
    }
    if format.flat && !shape[1].is_multiple_of(format.block.columns.unwrap_or(1)) {
        return Err(case.attrs.refuse("shape", "a K that is a whole number of blocks"));
    }
    Ok(Factor::Stored(Box::new(StoredInputs::of(case, prefix, format, shape.to_vec())?)))
}

/// What the built-in backends offer for `quant.matmul`: one or two settings of each kind.
#[doc(hidden)]
pub fn broad_offers() -> Vec<crate::Offer> {
    let offer = |formats: &[&str], dtype: Dtype| {
        crate::Offer::new("quant.matmul")
            .with_attr("format", formats.iter().copied())
            .with_attr("dtype", [dtype.name()])
            .with_dtypes([dtype])
    };
    let quantised = |format, x_format: &[&str]| {
        offer(&[format], Dtype::BF16).with_attr("x_format", x_format.iter().copied())
    };
    vec![
        offer(&["ct4_1x128", "int8_row_bf16", "bf16"], Dtype::BF16)
            .with_attr("bias", [false, true]),
        offer(&["gptoss", "nf4"], Dtype::BF16),
        offer(&["awq4_1x128", "gptq4_1x32_gidx", "mlx4_1x64", "f16"], Dtype::F16),
        offer(&["nbits4_1x32_asym"], Dtype::F32),
        quantised("int8_row", &["int8_row", "int8_row_azp"]).with_attr("bias", [false, true]),
        quantised("fp8_tensor", &["fp8_tensor"]),
        quantised("fp8_128x128", &["fp8_1x128"]),
        quantised("mxfp8", &["mxfp8"]),
        quantised("nvfp4_swizzled", &["nvfp4_swizzled"]),
    ]
}
