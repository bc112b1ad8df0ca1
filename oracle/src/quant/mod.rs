//! One quantiser for every scaled format, in stages.
//!
//! ```text
//! values → statistic → scale → store the scale → apply → round → clamp → lay out
//! ```
//!
//! A [`Format`] says what the numbers mean, a [`Dialect`] how a [`Writer`] picks them, and a
//! [`Layout`] where their bits go. Each stage is a plain function in a table, `Stages` or
//! `ReadStages`, so that the suite can replace one to model a mistake. The step numbers in the
//! comments are those of docs/quant.md.
//!
//! | Term | Letter | Meaning |
//! |---|---|---|
//! | block | | The values that share a scale |
//! | statistic | `a` | What is measured of a block, such as its largest magnitude |
//! | target | `D` | The number that the statistic is mapped to |
//! | scale | `s` | What a reader multiplies a block's elements by |
//! | outer scale | `g` | A second scale, for the whole tensor |
//! | zero point | `z` | The integer code that stands for 0 |
//! | item | | A code, scale or zero point before it is laid out: an integer, or a float's bits |
//!
//! ```
//! use bitexact_oracle::quant::{Blocks, Dialect, Element, Format, Given, Precision, Writer};
//!
//! let int8 = Format::new(Element::Int { lowest: -128, highest: 127 });
//! let writer = Writer::new(int8, Dialect::plain(127.0), Precision::F32);
//! let blocks = Blocks::new([1, 3], [1, 3]);
//! let quantized = writer.quantize(&blocks, &[254.0, 5.0, -7.0], &Given::default())?;
//! assert_eq!(quantized.codes, [127, 2, -4]);
//! assert_eq!(int8.scale.value(quantized.scales[0]), 2.0);
//! # Ok::<(), bitexact_oracle::Refusal>(())
//! ```

mod blocks;
mod codes;
mod dialect;
mod format;
mod layout;
mod read;
mod scales;
mod write;

pub use blocks::Blocks;
pub use dialect::{
    Apply, Dialect, Exponent, MinusZero, OuterFormula, Rounding, ScaleFormula, Statistic, ZeroPoint,
};
pub use format::{Element, Format, Outer, Precision, ScaleType, Table, Zero};
pub use layout::{Arrange, Layout};
pub use read::{Nested, Reader, repack};
pub use write::{Given, Quantized, Writer};
// What passes between the stages is for the suite's faults, and may change.
#[doc(hidden)]
pub use {
    codes::Factor,
    read::ReadStages,
    scales::Extremes,
    write::{Scaling, Stages},
};
