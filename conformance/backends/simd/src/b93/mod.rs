//! Base 93: numbers as text, and group quantisation to one or two digits.

mod digits;
mod floats;
mod quantize;
mod text;

pub use quantize::B93Groups;
