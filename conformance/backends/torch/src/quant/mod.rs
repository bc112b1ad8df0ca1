//! The ops that take a description of a format.
//!
//! A layout is undone with views, permutations and shifts. Values are then seen as blocks, against
//! which the scales broadcast.

mod blocks;
mod dialect;
mod element;
mod layout;
mod matmul;
mod quantize;
mod read;

use bitexact_api::quant::Stored;
use bitexact_api::{Dtype, bf16, f16};
use tch::{Kind, Tensor};

use crate::call::{Kernel, Output, extents, kind, output};

pub(crate) const OPS: &[(&str, Kernel)] = &[
    ("quant.quantize", quantize::quantize),
    ("quant.dequantize", read::dequantize),
    ("quant.repack", read::repack),
    ("quant.matmul", matmul::matmul),
];

fn kind_of(dtype: Dtype) -> Kind {
    kind(dtype).expect("libtorch has a kind for each dtype that a format uses")
}

/// Rounds F32 values to another float type, and widens them again.
fn rounded(values: Tensor, kind: Kind) -> Tensor {
    values.to_kind(kind).to_kind(Kind::Float)
}

/// A number on the device of `like`. See [`Call::divisor`](crate::call::Call::divisor).
fn number(value: f32, like: &Tensor) -> Tensor {
    Tensor::scalar_tensor(f64::from(value), (Kind::Float, like.device()))
}

/// An output of any dtype, whose bits `tensor` holds.
fn typed_output(name: &'static str, dtype: Dtype, shape: &[usize], tensor: &Tensor) -> Output {
    let tensor = tensor.reshape(extents(shape));
    match dtype {
        Dtype::F32 => output::<f32>(name, tensor),
        Dtype::BF16 => output::<bf16>(name, tensor),
        Dtype::F16 => output::<f16>(name, tensor),
        Dtype::I32 => output::<i32>(name, tensor),
        Dtype::U32 => output::<u32>(name, tensor),
        Dtype::I16 => output::<i16>(name, tensor),
        Dtype::U16 => output::<u16>(name, tensor),
        Dtype::I8 => output::<i8>(name, tensor),
        _ => output::<u8>(name, tensor),
    }
}

/// The outputs of a writer, each from the tensor that `make` gives for its name.
fn stored_outputs(stored: &[Stored], make: impl Fn(&str) -> Tensor) -> Vec<Output> {
    stored.iter().map(|it| typed_output(it.name, it.dtype, &it.shape, &make(it.name))).collect()
}
