//! The suite's aimed inputs as [proptest] strategies, for your own `proptest!` blocks.
//!
//! They draw only on proptest's generator, so a regression file replays them, and they shrink.
//!
//! ```
//! use bitexact_suite::api::bf16;
//! use bitexact_suite::oracle::float::Format;
//! use bitexact_suite::proptest::prelude::*;
//! use bitexact_suite::strategy::edges;
//!
//! proptest!(|(x in edges(Format::BF16))| {
//!     prop_assert_eq!(u32::from(bf16::from_f32(x).to_bits()), Format::BF16.narrow(x));
//! });
//! ```

mod blocks;
mod examples;
mod floats;
mod shapes;
mod tree;

pub use self::blocks::blocks;
pub use self::examples::{Example, Examples, cases, cases_for};
pub use self::floats::{edges, neighbours, representable, subnormals, ties};
pub use self::shapes::{extents, shapes};
pub use crate::error::Error;
