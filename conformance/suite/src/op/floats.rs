//! The floats in a case: their dtype, and the special values that an offer keeps out.

use std::borrow::Cow;

use bitexact_api::{Case, Dtype, Tensor, Tensors, bf16, f16};
use bitexact_oracle::float::Format;

use super::Op;
use super::variant::edited;

/// The kinds of value that a kernel does not take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Without {
    pub(crate) nan: bool,
    pub(crate) infinity: bool,
    pub(crate) subnormal: bool,
    pub(crate) negative_zero: bool,
}

impl Without {
    pub(crate) const NAMES: [&str; 4] = ["nan", "infinity", "subnormal", "negative-zero"];

    /// The kinds whose names pass a test.
    pub(crate) fn named(is_listed: impl Fn(&str) -> bool) -> Self {
        let [nan, infinity, subnormal, negative_zero] = Self::NAMES.map(is_listed);
        Self { nan, infinity, subnormal, negative_zero }
    }

    pub(crate) fn names(self) -> Vec<&'static str> {
        let listed = [self.nan, self.infinity, self.subnormal, self.negative_zero];
        Self::NAMES.into_iter().zip(listed).filter(|&(_, is)| is).map(|(name, _)| name).collect()
    }

    pub(crate) fn excludes(self, float: Float) -> bool {
        self.nan && float.value.is_nan()
            || self.infinity && float.value.is_infinite()
            || self.subnormal && float.is_subnormal
            || self.negative_zero && float.value == 0.0 && float.value.is_sign_negative()
    }

    /// Whether any result goes unjudged.
    pub(crate) fn is_lenient(self) -> bool {
        self.subnormal || self.negative_zero
    }
}

/// A float element's exact value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Float {
    pub(crate) value: f64,
    pub(crate) is_subnormal: bool,
}

/// How the elements of a tensor stand for floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    F64,
    F32,
    Narrow(Format),
}

impl Encoding {
    pub(crate) fn of_dtype(dtype: Dtype) -> Option<Self> {
        match dtype {
            Dtype::F64 => Some(Self::F64),
            Dtype::F32 => Some(Self::F32),
            Dtype::F16 => Some(Self::Narrow(Format::F16)),
            Dtype::BF16 => Some(Self::Narrow(Format::BF16)),
            _ => None,
        }
    }

    /// For a float tensor, or one whose integers are the codes of floats.
    pub(crate) fn of<O: Op + ?Sized>(
        op: &O,
        case: &Case,
        name: &str,
        dtype: Dtype,
    ) -> Option<Self> {
        Self::of_dtype(dtype).or_else(|| op.code_format(case, name).map(Self::Narrow))
    }

    pub(crate) fn smallest_normal(self) -> f64 {
        match self {
            Self::F64 => f64::MIN_POSITIVE,
            Self::F32 => f32::MIN_POSITIVE.into(),
            Self::Narrow(format) => format.widen(1 << format.fraction_bits()).into(),
        }
    }

    /// A finite value's place in order, counted from zero. Neighbours differ by 1.
    pub(crate) fn rank(self, bits: u64) -> i64 {
        let sign: u64 = match self {
            Self::F64 => 1 << 63,
            Self::F32 => 1 << 31,
            Self::Narrow(format) => format.sign_bit().into(),
        };
        let magnitude = (bits % sign) as i64;
        if bits & sign == 0 { magnitude } else { -magnitude }
    }

    pub(crate) fn decode(self, bits: u64) -> Float {
        let value = match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::Narrow(format) => format.widen(bits as u32).into(),
        };
        Float { value, is_subnormal: value != 0.0 && value.abs() < self.smallest_normal() }
    }
}

/// The case as a quantiser's faults and laws see it, with its main input in F32.
pub(crate) fn widened<'a, O: Op + ?Sized>(op: &O, case: &'a Case) -> Cow<'a, Case> {
    let is_half = |(_, input): (&str, &Tensor)| matches!(input.dtype(), Dtype::F16 | Dtype::BF16);
    match case.inputs.iter().any(is_half).then(|| op.signature()) {
        Some(signature) if signature.widens => {
            Cow::Owned(case.clone().with_widened(signature.main_input()))
        }
        _ => Cow::Borrowed(case),
    }
}

/// The case with an F32 input in `dtype`. Values go toward zero, so that none starts to overflow.
pub(crate) fn narrowed(case: Case, input: &str, dtype: Dtype) -> Case {
    let Ok(wide) = case.input::<f32>(input) else { return case };
    let toward_zero = |format: Format, value: f32| {
        let nearest = format.narrow(value);
        (nearest - u32::from(format.widen(nearest).abs() > value.abs())) as u16
    };
    let codes = |format| wide.iter().map(move |&value| toward_zero(format, value));
    let narrow = match dtype {
        Dtype::F16 => Tensor::new(wide.shape, codes(Format::F16).map(f16::from_bits).collect()),
        Dtype::BF16 => Tensor::new(wide.shape, codes(Format::BF16).map(bf16::from_bits).collect()),
        _ => return case,
    };
    case.with_input(input, narrow)
}

/// The case with +0 in an input wherever `is_zeroed` says so of the index and the bits.
pub(crate) fn zeroed(
    case: Case,
    input: &str,
    mut is_zeroed: impl FnMut(usize, u64) -> bool,
) -> Case {
    let Some(tensor) = case.inputs.get(input) else { return case };
    let changed = edited(tensor, |bytes, width| {
        for (index, element) in bytes.chunks_exact_mut(width).enumerate() {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            if bits != 0 && is_zeroed(index, bits) {
                element.fill(0);
            }
        }
    });
    case.with_input(input, changed)
}

/// The same for a quantiser's main input, where `zero` has written zeros into its values as F32.
pub(crate) fn zeroed_by(case: Case, input: &str, zero: impl FnOnce(&mut [f32])) -> Case {
    let wide = case.clone().with_widened(input);
    let Ok(mut values) = wide.input::<f32>(input).map(|values| values.to_vec()) else {
        return case;
    };
    zero(&mut values);
    zeroed(case, input, |index, _| values[index].to_bits() == 0)
}

/// Whether `value` lies above every subnormal of `format` and below every normal. A kernel that
/// flushes may give either zero or the smallest normal for it.
pub(crate) fn is_just_below_normal(format: Format, value: f32) -> bool {
    let smallest_normal = 1 << format.fraction_bits();
    value.abs() > format.widen(smallest_normal - 1) && value.abs() < format.widen(smallest_normal)
}

/// The case with +0 in place of each input value that the kernel does not take.
pub(crate) fn scrubbed(op: &dyn Op, case: Case, without: Without) -> Case {
    if without == Without::default() {
        return case;
    }
    let encodings: Vec<(String, Encoding)> = (case.inputs.iter())
        .filter_map(|(name, input)| {
            Some((name.to_owned(), Encoding::of(op, &case, name, input.dtype())?))
        })
        .collect();
    let case = encodings.into_iter().fold(case, |case, (name, encoding)| {
        zeroed(case, &name, |_, bits| without.excludes(encoding.decode(bits)))
    });
    op.scrubbed(case, without)
}

/// `got`, with the oracle's bits wherever the two differ only on a point that is not judged.
pub(crate) fn forgiven(
    op: &dyn Op,
    case: &Case,
    without: Without,
    expected: &Tensors,
    mut got: Tensors,
) -> Tensors {
    for (name, right) in expected.iter() {
        let is_comparable =
            |own: &&Tensor| (own.dtype(), own.shape()) == (right.dtype(), right.shape());
        let own = got.get(name).filter(is_comparable).filter(|&own| own != right);
        let Some((own, encoding)) = own.zip(Encoding::of(op, case, name, right.dtype())) else {
            continue;
        };
        let is_forgiven = |index| {
            let (right, own) =
                (encoding.decode(right.bits(index)), encoding.decode(own.bits(index)));
            let is_flushed = right.is_subnormal && own.value.abs() <= encoding.smallest_normal();
            without.subnormal && is_flushed
                || without.negative_zero && right.value == 0.0 && own.value == 0.0
        };
        let mended = edited(own, |bytes, width| {
            let pairs = bytes.chunks_exact_mut(width).zip(right.bytes().chunks_exact(width));
            for (index, (own, right)) in pairs.enumerate() {
                if own != right && is_forgiven(index) {
                    own.copy_from_slice(right);
                }
            }
        });
        got.insert(name, mended);
    }
    got
}

/// The width of the fraction field, for the float dtypes that ops use.
pub(crate) fn fraction_bits(dtype: Dtype) -> Option<u32> {
    match dtype {
        Dtype::F16 => Some(10),
        Dtype::BF16 => Some(7),
        Dtype::F32 => Some(23),
        Dtype::F64 => Some(52),
        _ => None,
    }
}
