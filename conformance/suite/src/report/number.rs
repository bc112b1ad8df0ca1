//! One element in decimal, as a hex float and as bits.

use bitexact_api::Dtype;
use bitexact_oracle::float::Format;
use serde::{Deserialize, Serialize};

use crate::op::floats::{Encoding, Float};

impl Float {
    /// As C's `%a` prints the value once it is widened to a double.
    fn hex(self) -> Option<String> {
        let (sign, bits) =
            (if self.value.is_sign_negative() { "-" } else { "" }, self.value.abs().to_bits());
        let fraction = format!(".{:013x}", bits % (1 << 52));
        let (leading, exponent) = match bits >> 52 {
            0x7FF => return None,
            0 => (0, if bits == 0 { 0 } else { -1022 }),
            field => (1, field as i64 - 1023),
        };
        Some(format!(
            "{sign}0x{leading}{}p{exponent:+}",
            fraction.trim_end_matches('0').trim_end_matches('.')
        ))
    }
}

/// An element in the three forms that people check by hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Number {
    pub(crate) decimal: String,
    /// Only finite floats have one.
    pub(crate) hex_float: Option<String>,
    pub(crate) bits: String,
    /// The value that it stands for, if it is the code of a small float.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) decoded: Option<String>,
}

impl Number {
    pub(crate) fn new(dtype: Dtype, bits: u64) -> Self {
        let (float, spare) =
            (Encoding::of_dtype(dtype).map(|encoding| encoding.decode(bits)), 64 - dtype.bits());
        let decimal = match (float, dtype) {
            (Some(float), Dtype::F64) => format!("{:?}", float.value),
            (Some(float), _) => format!("{:?}", float.value as f32),
            (None, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64) => {
                ((bits << spare) as i64 >> spare).to_string()
            }
            (None, _) => bits.to_string(),
        };
        let digits = dtype.bits().div_ceil(4);
        let bits = format!("0x{bits:0digits$X}");
        Self { decimal, hex_float: float.and_then(Float::hex), bits, decoded: None }
    }

    /// The same for an element that may be the code of a float in `format`.
    pub(crate) fn of_code(dtype: Dtype, bits: u64, format: Option<Format>) -> Self {
        let format = format.filter(|_| Encoding::of_dtype(dtype).is_none());
        let decoded = format.map(|format| format!("{:?}", format.widen(bits as u32)));
        Self { decoded, ..Self::new(dtype, bits) }
    }

    pub(crate) fn cells(&self) -> [String; 3] {
        let decoded = self.decoded.as_ref().map(|value| format!("= {value}"));
        [
            self.decimal.clone(),
            decoded.or(self.hex_float.clone()).unwrap_or_default(),
            self.bits.clone(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_agree_with_c() {
        let cells = |dtype, bits| Number::new(dtype, bits).cells();
        assert_eq!(cells(Dtype::F32, 0x3F81_8000), ["1.0117188", "0x1.03p+0", "0x3F818000"]);
        assert_eq!(cells(Dtype::F16, 0x8001), ["-5.9604645e-8", "-0x1p-24", "0x8001"]);
        assert_eq!(cells(Dtype::BF16, 0x8000), ["-0.0", "-0x0p+0", "0x8000"]);
        assert_eq!(cells(Dtype::F16, 0x7E00), ["NaN", "", "0x7E00"]);
        assert_eq!(cells(Dtype::I8, 0xF9), ["-7", "", "0xF9"]);
        assert_eq!(Number::of_code(Dtype::BF16, 0x3F80, Some(Format::F16)).decoded, None);
    }
}
