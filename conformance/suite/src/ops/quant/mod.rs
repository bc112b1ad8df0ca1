//! The ops that take a description of a format. Nothing here knows any format by name.

mod choices;
mod convert;
mod dequantize;
mod faults;
mod infer;
mod judge;
mod learner;
pub(super) mod names;
mod quantize;
mod repack;
mod scheme;
mod shapes;
mod stored;
#[cfg(test)]
mod tests;
mod values;

pub(super) use self::convert::precision;
pub use self::names::add_descriptions;
pub(super) use self::scheme::Scheme;
pub(super) use self::shapes::steps as whole_words;
pub(super) use self::stored::Stored;
use crate::op::Op;

pub(super) const OPS: &[&dyn Op] = &[&quantize::Quantize, &dequantize::Dequantize, &repack::Repack];
