//! Formats that are given as descriptions: reading, writing and repacking them.
//!
//! Every kernel works a row at a time, through small buffers that stay in the cache: [`plane`]
//! moves between a layout and one item to a byte, and the rest is arithmetic on 32 values at once.
//! In the general loops a description's choices are branches, which the processor predicts.
//! [`encode`] and [`decode`] also have specialised loops for the usual elements and dialects.

mod bits;
mod blocks;
mod decode;
mod dequantize;
mod element;
mod encode;
mod extremes;
mod floats;
mod groups;
mod plane;
mod quantize;
mod quantized;
mod repack;
mod scale;
mod sink;

pub use quantized::Quantized;
