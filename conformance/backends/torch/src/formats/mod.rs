//! FP8 and the block formats.

mod fp8;
mod gguf;
mod mx;
mod super_blocks;

use tch::Tensor;

pub(crate) use self::gguf::offers as gguf_offers;
use crate::call::Kernel;

pub(crate) const OPS: &[(&str, Kernel)] = &[
    ("fp8.encode", fp8::encode),
    ("fp8.decode", fp8::decode),
    ("gguf.quantize", gguf::quantize),
    ("gguf.dequantize", gguf::dequantize),
    ("gguf.matmul", gguf::matmul),
    ("mx.quantize", mx::quantize),
    ("mx.dequantize", mx::dequantize),
];

/// The values in a block.
const BLOCK: usize = 32;

/// A tensor as a matrix with one block in each row.
fn in_rows(tensor: &Tensor, width: usize) -> Tensor {
    tensor.reshape([(tensor.numel() / width) as i64, width as i64])
}
