//! Quantised formats as data, for the ops `quant.quantize`, `quant.dequantize` and `quant.repack`.
//!
//! A [`Format`] says what the stored bytes mean. A [`Dialect`] says how a writer picks the
//! numbers. Nothing here does arithmetic on values: that is left to each implementation.
//!
//! ```
//! use bitexact_api::quant::{Apply, Dialect, Format};
//! use serde_json::json;
//!
//! let format = Format::resolve(&json!({"like": "fp8_1x128", "scale": "BF16"}))?;
//! assert_eq!(format.stored(&[3, 300])?[1].shape, [3, 3]);
//!
//! let dialect = Dialect::resolve(&json!("deepgemm"), &format)?;
//! assert_eq!((dialect.apply, dialect.amax_floor), (Apply::Reciprocal, Some(1e-4)));
//! # Ok::<(), bitexact_api::quant::DescriptionError>(())
//! ```

mod catalogue;
mod dialect;
mod element;
mod fields;
mod format;
mod layout;
mod offers;
mod parameters;
mod signature;

pub use catalogue::{Catalogue, Evidence, Library};
pub use dialect::{Dialect, Target, ZeroScale};
pub use element::{Element, Minifloat, Specials};
pub use fields::DescriptionError;
pub use format::{Block, Format, Outer, ScaleType, Zero};
pub use layout::{Arrange, Axis, Grid, Layout, NESTED_BLOCK, Stored};
#[doc(hidden)]
pub use offers::broad_offers;
pub use parameters::{
    Apply, Clamp, Exponent, MinusZero, Narrow, OuterFormula, Rounding, ScaleFormula, ScaleUsed,
    Static, Statistic, ZeroAdd, ZeroPoint, ZeroTest,
};
pub use signature::{Dequantize, Quantize, Repack, StoredInputs};
