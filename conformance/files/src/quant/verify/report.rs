//! What `verify_quant` found.

use serde::Serialize;

use crate::{Deviation, LeftOut};

/// The judgement of a quantised checkpoint against its original.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct QuantVerification {
    /// Whether there is a quantised layer, and every layer was judged and found sound.
    pub passed: bool,
    /// Whether some layer is wrong. If neither this nor `passed` holds, there is no verdict.
    pub failed: bool,
    /// The `quant_method`, or `gguf` or `mlx`.
    pub method: Option<String>,
    /// Every layer and plain tensor, then those that only the original has.
    pub layers: Vec<VerifiedLayer>,
    /// The weights beside the original that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out_of_original: Vec<LeftOut>,
    /// The weights beside the quantised checkpoint that were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out_of_quantised: Vec<LeftOut>,
}

/// The judgement of one layer or plain tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VerifiedLayer {
    /// Its name in the quantised checkpoint, if it is there.
    pub name: String,
    /// Its name in the original, if that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<String>,
    /// Its format, or a plain tensor's dtype.
    pub format: Option<String>,
    /// Whether that is a quantised format.
    pub quantised: bool,
    /// The outcome.
    pub verdict: LayerVerdict,
    /// How far its values are from the original's.
    pub error: Option<Deviation>,
    /// The relative error that plain rounding to its format is expected to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_error: Option<f64>,
    /// The dialect whose rounding of the original gives exactly these bytes.
    pub dialect: Option<String>,
    /// The reading under which the bytes fit the original clearly better.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misreading: Option<Misreading>,
    /// The reason for the verdict, where it needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A stretch that plain rounding could not have left, but that a search or calibration could.
    #[serde(skip)]
    pub(super) rough_stretch: Option<String>,
}

/// The outcome for one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LayerVerdict {
    /// The bytes are a known dialect's rounding of the original, or a plain tensor is its cast.
    Exact,
    /// They are not, but the error is what the format is expected to have.
    Close,
    /// The same, once channel scales that cancel between layers are allowed for, as with AWQ.
    Rescaled,
    /// Only one side has it, as is usual for such a tensor. It was not compared.
    SetAside,
    /// It could not be matched or judged. This is never a pass.
    NotJudged,
    /// A scale or a code is not finite.
    NotFinite,
    /// The quantised checkpoint lacks it.
    Missing,
    /// Its tensors contradict its format.
    Malformed,
    /// The bytes fit the original clearly better under another reading.
    Misread,
    /// It is far from the original, under every reading tried.
    Differs,
}

impl LayerVerdict {
    /// Whether the layer was compared and is right.
    pub fn is_sound(self) -> bool {
        matches!(self, Self::Exact | Self::Close | Self::Rescaled)
    }

    /// Whether the layer is wrong.
    pub fn is_wrong(self) -> bool {
        !self.is_sound() && !matches!(self, Self::SetAside | Self::NotJudged)
    }
}

/// A way to read a layer's bytes other than the one that its format prescribes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Misreading {
    /// The scales, or the outer scale, are the reciprocals of the right ones.
    InvertedScale,
    /// The zero point is off by one.
    ZeroPointOffByOne,
    /// Signed codes are stored as offset ones, or the reverse.
    CodeOffset,
    /// Codes or zero points have another order within their words.
    NibbleOrder,
    /// The values, the codes or the scales are transposed.
    Transpose,
    /// The scales are in the 128×4 swizzle, or were unswizzled once too often.
    Swizzle,
    /// The rows of each attention head lack llama.cpp's order, or have it where they should not.
    HeadOrder,
    /// All the values are off by one factor.
    ScaleFactor,
}

impl VerifiedLayer {
    /// A layer whose values were not compared.
    pub(super) fn without_values(name: &str, verdict: LayerVerdict, reason: String) -> Self {
        Self {
            name: name.to_owned(),
            original: None,
            format: None,
            quantised: false,
            verdict,
            error: None,
            expected_error: None,
            dialect: None,
            misreading: None,
            reason: Some(reason),
            rough_stretch: None,
        }
    }

    pub(super) fn with(self, verdict: LayerVerdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: Some(reason.into()), ..self }
    }

    /// The relative error, or infinity if none was measured.
    pub(super) fn relative_error(&self) -> f64 {
        self.error.map_or(f64::INFINITY, |error| error.rel_frobenius)
    }
}
