//! FP8, and the block formats of GGUF and Microscaling.

mod fp8;
mod gguf;
pub(crate) mod minifloat;
mod mx;

pub use fp8::{Fp8Format, Fp8Overflow};
pub use gguf::{GgufDialect, GgufType};
pub use mx::{MxElement, MxScaleRule, MxTies};
