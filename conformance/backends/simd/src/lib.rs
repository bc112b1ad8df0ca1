//! Fast and exact vector kernels for tensor storage formats.
//!
//! [`Kernels`] is a plain slice API. Each method writes into slices that the caller owns, so a
//! large tensor can be streamed through in chunks. Slices need no more than their natural
//! alignment, and the results do not depend on the instruction set or the number of threads,
//! apart from which NaN a dequantiser gives.
//! [`SimdBackend`] offers the same kernels to the conformance suite.
//!
//! ```
//! use bitexact_api::f16;
//! use bitexact_backend_simd::Kernels;
//!
//! let mut y = [f16::ZERO; 2];
//! Kernels::new().f32_to_f16(&[1.0, 65520.0], &mut y)?;
//! assert_eq!(y, [f16::ONE, f16::INFINITY]);
//! # Ok::<(), bitexact_backend_simd::KernelError>(())
//! ```

mod b93;
mod backend;
mod cast;
mod error;
mod formats;
mod isa;
mod kernels;
mod lanes;
mod lens;
mod matmul;
mod quant;
mod state;
mod table;
mod writer;

pub use b93::B93Groups;
pub use backend::SimdBackend;
pub use error::KernelError;
pub use formats::{Fp8Format, Fp8Overflow, GgufDialect, GgufType, MxElement, MxScaleRule, MxTies};
pub use kernels::{InstructionSet, Kernels};
pub use lens::F16Error;
pub use quant::Quantized;
pub use state::{PackedState, ScanInputs, StateLayout};
