//! `b93.encode_uint` and `b93.decode_uint`.

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::b93::{self, ALPHABET};

use super::FOREIGN;
use crate::op::variant::{accepts, edited, with_output};
use crate::op::{
    Answer, Axis, Class, Draw, Form, Law, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Workload, refused, sizes,
};
use crate::ops::invalid::{Spoilers, with_element};

const DIGIT_COUNTS: [usize; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 9];

pub(super) struct Encode;
pub(super) struct Decode;

/// Makes a case of either op from numbers that fit in so many digits.
type Build = fn(Vec<u64>, usize) -> Case;

fn digits_of(case: &Case) -> Result<usize, BackendError> {
    case.attrs.int("digits", 1..=9)
}

fn encoding(values: Vec<u64>, digits: usize) -> Case {
    Case::new(Encode.name())
        .with_attr("digits", digits)
        .with_input("values", Tensor::vector(values))
}

fn decoding(values: Vec<u64>, digits: usize) -> Case {
    let text = b93::encode_uint(&values, digits).unwrap_or_default();
    Case::new(Decode.name()).with_attr("digits", digits).with_input("text", Tensor::vector(text))
}

fn capacity(digits: usize) -> u64 {
    93u64.pow(digits as u32)
}

fn any_number(draw: &mut Draw, digits: usize) -> u64 {
    draw.bits64() % capacity(digits)
}

/// A number whose digits are at the ends of the alphabet or beside its gaps. Runs of the first and
/// last digit are where a division by multiplication goes wrong.
fn edge_digits(draw: &mut Draw, digits: usize) -> u64 {
    (0..digits).fold(0, |number, _| {
        let any = draw.below(93) as u64;
        number * 93 + draw.pick(&[0, 0, 92, 92, 1, 2, 57, 58, 59, any, any])
    })
}

/// A number beside a power of two, where a narrow integer or a float gives out.
fn edge_bits(draw: &mut Draw, digits: usize) -> u64 {
    let power = 1u64 << draw.size(0..=capacity(digits).ilog2() as usize);
    (power + draw.below(3) as u64 - 1).min(capacity(digits) - 1)
}

fn classes(scope: &Scope, build: Build, law: &'static Law, spoilers: Spoilers) -> Vec<Class> {
    let counts = scope.among("digits", DIGIT_COUNTS, |digits| digits);
    let numbers = move |draw: &mut Draw, digits, len, number: fn(&mut Draw, usize) -> u64| {
        build(draw.vec(len, |draw| number(draw, digits)), digits)
    };
    let of = |name, number| {
        Class::each(name, counts, move |draw, &digits| numbers(draw, digits, 301, number))
    };
    vec![
        of("ordinary", any_number),
        of("edge-digits", edge_digits),
        of("edge-bits", edge_bits),
        Class::each("every-digit", counts, move |_, &digits| {
            let alone =
                (0..digits).flat_map(|place| (0..93).map(move |digit| digit * capacity(place)));
            build(
                alone.chain([capacity(digits) - 1]).chain(0..capacity(digits.min(2))).collect(),
                digits,
            )
        }),
        Class::each(
            "sizes",
            sizes::shared_among(&counts, sizes::ELEMENTS),
            move |draw, &(digits, len)| numbers(draw, digits, len, any_number),
        ),
        Class::law(law, counts, move |draw, &digits| numbers(draw, digits, 99, edge_digits)),
        spoilers.attr("digits", &[0, 10]).class(move |draw| {
            let digits = draw.pick(&counts[1..]);
            numbers(draw, digits, 37, any_number)
        }),
    ]
}

fn workloads(build: Build) -> Vec<Workload> {
    Workload::matrices(move |draw, shape| {
        build(draw.vec(shape[0] * shape[1], |draw| any_number(draw, 2)), 2)
    })
}

fn on_weights(scope: &Scope, build: Build, weights: &Weights) -> Option<Trial> {
    let digits = scope.size("digits", 1);
    let quantized = b93::quantize(&weights.values, weights.shape(), digits.min(2), 64).ok()?;
    Some(build(quantized.codes.into_iter().map(u64::from).collect(), digits).into())
}

/// Whether `text` reads back as `values`.
fn round_trip(case: &Case, values: &Tensor, text: &Tensor) -> Result<(), String> {
    let digits = digits_of(case).map_err(|error| error.to_string())?;
    let is_pair = |(index, number): (usize, &[u8])| {
        let digit = |byte| ALPHABET.iter().position(|digit| digit == byte);
        number.iter().try_fold(0, |value, byte| Some(value * 93 + digit(byte)? as u64))
            == Some(values.bits(index))
    };
    let broken = text.bytes().chunks(digits).enumerate().position(|pair| !is_pair(pair));
    broken.map_or(Ok(()), |index| {
        Err(format!("values[{index}] and its digits do not make a round trip"))
    })
}

static ENCODED: Law = Law {
    name: "law-round-trip",
    holds: |case, outputs| round_trip(case, &case.inputs["values"], &outputs["text"]),
};
static DECODED: Law = Law {
    name: "law-round-trip",
    holds: |case, outputs| round_trip(case, &outputs["values"], &case.inputs["text"]),
};

const ORDER: &str = "Write the most significant digit first.";
const GAPS: &str = "The alphabet is ASCII 32 to 126 without both \" and \\.";
const WIDTH: &str = "Nine digits need 59 bits, so use 64-bit integers throughout.";

pub(super) fn reverse_digits(text: &mut [u8], digits: usize) {
    text.chunks_mut(digits).for_each(<[u8]>::reverse);
}

fn through_f64(value: u64) -> u64 {
    value as f64 as u64
}

impl Op for Encode {
    fn name(&self) -> &'static str {
        "b93.encode_uint"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("values", Dtype::U64)], &[("text", Dtype::U8)])
            .choice("digits", DIGIT_COUNTS)
            .form(Form::Rank(1))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let text = b93::encode_uint(case.vector("values")?, digits_of(case)?).map_err(refused)?;
        Ok(Tensors::one("text", Tensor::vector(text)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let spoilers = (0..6).fold(Spoilers::default(), |spoilers, _| {
            spoilers.with(|draw, case| {
                let too_large = capacity(digits_of(&case).unwrap_or(9));
                with_element(case, "values", draw.place(37), too_large)
            })
        });
        classes(
            scope,
            encoding,
            &ENCODED,
            spoilers
                .values("values", &[1u64 << 63, u64::MAX])
                .dtype("values", Dtype::I64)
                .higher_rank("values"),
        )
    }

    fn variants(&self) -> Vec<Variant> {
        let with_values = |change: fn(u64) -> u64| {
            move |op: &dyn Op, case: &Case| {
                let digits = digits_of(case)?;
                op.oracle(&encoding(
                    case.vector("values")?
                        .iter()
                        .map(|&value| change(value) % capacity(digits))
                        .collect(),
                    digits,
                ))
            }
        };
        vec![
            Variant::around_oracle(
                "least-significant-first",
                "writes the least significant digit first",
                ORDER,
                |op, case| {
                    let digits = digits_of(case)?;
                    with_output(op, case, "text", |text, _| reverse_digits(text, digits))
                },
            ),
            Variant::around_oracle(
                "backslash-is-a-digit",
                "skips the quote in the alphabet, but not the backslash",
                GAPS,
                |op, case| {
                    with_output(op, case, "text", |text, _| {
                        text.iter_mut().for_each(|byte| *byte -= u8::from(*byte > b'\\'))
                    })
                },
            ),
            Variant::around_oracle(
                "32-bit-values",
                "keeps only 32 bits of a value",
                WIDTH,
                with_values(|value| value % (1 << 32)),
            ),
            Variant::around_oracle(
                "through-f64",
                "passes values through f64, which holds 53 bits",
                WIDTH,
                with_values(through_f64),
            ),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        workloads(encoding)
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        on_weights(scope, encoding, weights)
    }
}

impl Op for Decode {
    fn name(&self) -> &'static str {
        "b93.decode_uint"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("text", Dtype::U8)], &[("values", Dtype::U64)])
            .choice("digits", DIGIT_COUNTS)
            .form(Form::Rank(1))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let values = b93::decode_uint(case.vector("text")?, digits_of(case)?).map_err(refused)?;
        Ok(Tensors::one("values", Tensor::vector(values)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        classes(
            scope,
            decoding,
            &DECODED,
            Spoilers::default()
                .values("text", &FOREIGN)
                .shorter("text")
                .dtype("text", Dtype::I8)
                .higher_rank("text"),
        )
    }

    fn variants(&self) -> Vec<Variant> {
        let with_values = |change: fn(u64) -> u64| {
            move |op: &dyn Op, case: &Case| {
                with_output(op, case, "values", |bytes, _| {
                    bytes.as_chunks_mut().0.iter_mut().for_each(|value| {
                        *value = change(u64::from_le_bytes(*value)).to_le_bytes()
                    });
                })
            }
        };
        vec![
            Variant::around_oracle(
                "least-significant-first",
                "reads the least significant digit first",
                ORDER,
                |op, case| {
                    let digits = digits_of(case)?;
                    op.oracle(&case.clone().with_input(
                        "text",
                        edited(&case.inputs["text"], |text, _| reverse_digits(text, digits)),
                    ))
                },
            ),
            Variant::fault(
                "no-gaps",
                "takes a digit to be its byte minus 32, with no gaps in the alphabet",
                GAPS,
                |case| {
                    let numbers = case.vector::<u8>("text")?.chunks(digits_of(case)?);
                    let values = numbers.map(|number| {
                        number.iter().fold(0, |value, &byte| value * 93 + u64::from(byte - 32))
                    });
                    Ok(Tensors::one("values", Tensor::vector(values.collect())))
                },
            ),
            Variant::around_oracle(
                "32-bit-sum",
                "accumulates in 32 bits",
                WIDTH,
                with_values(|value| value % (1 << 32)),
            ),
            Variant::around_oracle(
                "through-f64",
                "passes values through f64, which holds 53 bits",
                WIDTH,
                with_values(through_f64),
            ),
            accepts("accepts-backslash", "accepts a backslash as a digit", |case| {
                let text = case
                    .vector::<u8>("text")?
                    .iter()
                    .map(|&byte| if byte == b'\\' { b']' } else { byte });
                Ok(case.clone().with_input("text", Tensor::vector(text.collect())))
            }),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        workloads(decoding)
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        on_weights(scope, decoding, weights)
    }

    fn steps(&self, case: &Case) -> Steps {
        Steps::new(1, &[("text", digits_of(case).unwrap_or(1))])
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("number", case, &[("text", digits_of(case).unwrap_or(1))])
    }

    fn filler(&self, _: &str) -> u64 {
        b' '.into()
    }
}
