//! B93Q1: a quantised model as one line of printable text.

mod decode;
mod encode;
mod payload;
mod plan;
mod record;
mod text;

pub use decode::{Decoded, decode, decode_for_loaders, load};
pub use encode::{EncodeOptions, Encoded, EncodedTensor, encode};
pub use plan::Plan;
pub(crate) use text::Text;

const MAGIC: &str = "B93Q1";

/// What ends each field.
const SEPARATOR: u8 = b'\\';

/// The digits that hold the bits of one f32.
const FLOAT_DIGITS: usize = 5;

/// The 93 digits, in order.
fn alphabet() -> String {
    (' '..='~').filter(|digit| !matches!(digit, '"' | '\\')).collect()
}
