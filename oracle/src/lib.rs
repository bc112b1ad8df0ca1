//! What each tensor storage transform means, in plain scalar code.
//!
//! This crate is the specification that bitexact checks kernels against. It is written to be
//! read: each function is one rule, on slices, with no `unsafe`, no file access and no
//! dependence on the platform.
//!
//! Arithmetic is IEEE binary32, rounded to nearest even after each operation, with subnormals
//! kept. Tensors are row-major. An input outside a transform's domain gives a [`Refusal`].
//!
//! ```
//! use bitexact_oracle::cast;
//!
//! // Halfway between two bf16 values, so the even one wins.
//! assert_eq!(cast::f32_to_bf16(&[f32::from_bits(0x3F81_8000)])[0].to_bits(), 0x3F82);
//! ```

#![forbid(unsafe_code)]

pub mod b93;
pub mod cast;
pub mod file;
pub mod float;
pub mod fp8;
pub mod gguf;
pub mod lens;
pub mod matmul;
pub mod mx;
pub mod patch;
pub mod quant;
mod refusal;
pub mod state;
pub mod table;

pub use half::{bf16, f16};
pub use refusal::Refusal;
