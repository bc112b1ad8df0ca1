//! What a backend needs in order to be checked by bitexact: [`Tensor`], [`Case`] and [`Backend`].
//!
//! A case is data: an op name, attributes and named tensors. A backend turns one into named
//! output tensors, or says why it will not.
//!
//! ```
//! use bitexact_api::{Backend, BackendError, Case, Info, Tensor, Tensors, bf16};
//!
//! struct Mine;
//!
//! impl Backend for Mine {
//!     fn info(&self) -> Info {
//!         Info::new("mine", ["cast.f32_to_bf16"])
//!     }
//!
//!     fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
//!         let x = case.input::<f32>("x")?;
//!         let y = x.iter().map(|&value| bf16::from_f32(value)).collect();
//!         Ok(Tensors::one("y", Tensor::new(x.shape, y)))
//!     }
//! }
//!
//! let case = Case::new("cast.f32_to_bf16").with_input("x", Tensor::vector(vec![1.0f32]));
//! assert_eq!(Mine.run(&case)?["y"].bits(0), 0x3F80);
//! # Ok::<(), BackendError>(())
//! ```

mod attrs;
mod backend;
#[doc(hidden)]
pub mod cache;
mod case;
mod container;
mod dtype;
pub mod gguf;
pub mod matmul;
mod offer;
pub mod protocol;
pub mod quant;
pub mod signature;
mod tensor;

pub use attrs::Attrs;
pub use backend::{Backend, BackendError, Info};
pub use case::{Case, Input, View};
pub use container::{Container, FormatError};
pub use dtype::{Dtype, Element};
pub use half::{bf16, f16};
pub use offer::Offer;
pub use tensor::{Tensor, Tensors};
