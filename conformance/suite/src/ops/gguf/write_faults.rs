//! The ways that the quantisers of the types beyond Q8_0 and Q4_0 go wrong.

use bitexact_api::{Tensor, Tensors};
use bitexact_oracle::float::{Format, Overflow, Ties};
use bitexact_oracle::gguf::Role::{Code, Digits, Minimum, Scale, SubMinimum, SubScale};
use bitexact_oracle::gguf::{Role, Type};

use super::dequantize::decoded;
use super::fault::Fault;
use super::quantize::answer;
use super::values::steps;
use super::writer::Writer;
use crate::op::Variant;
use crate::op::values::largest_magnitude;

/// One block's values, and the oracle's bytes for them while a fault changes those.
struct Written<'a> {
    stored: Type,
    values: &'a [f32],
    bytes: Vec<u8>,
}

impl Written<'_> {
    /// Replaces the bits of each item of a field. `edit` is given the item and its bits.
    fn edit(&mut self, role: Role, edit: impl Fn(usize, u32) -> u32) {
        let Some(field) = self.stored.field(role) else { return };
        for item in 0..field.count {
            let bits = edit(item, field.read(&self.bytes, item));
            field.write(&mut self.bytes, item, bits);
        }
    }

    /// The first number of a field, as it is stored.
    fn number(&self, role: Role) -> f32 {
        self.stored.unpack(&self.bytes)[role][0]
    }

    /// Writes the codes of Q4_1 or Q5_1.
    fn count_steps(&mut self, least: f32, scale: f32) {
        let (values, most) = (self.values, steps(self.stored) as u32);
        let multiplier = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        self.edit(Code, |i, _| (((values[i] - least) * multiplier + 0.5) as u32).min(most));
    }

    /// Moves each code to the neighbouring one, if `is_better` says so of the value, its right
    /// code's value and that neighbour's.
    fn move_codes(&mut self, by: i32, is_better: fn(f32, f32, f32) -> bool) {
        let (values, right) = (self.values, self.bytes.clone());
        self.edit(Code, |_, bits| bits.wrapping_add_signed(by));
        let [before, after] = [&right, &self.bytes].map(|bytes| decoded(self.stored, bytes));
        self.edit(Code, |i, bits| match is_better(values[i], before[i], after[i]) {
            true => bits,
            false => bits.wrapping_add_signed(-by),
        });
    }
}

impl Fault {
    /// It writes the oracle's bytes, as `edit` leaves them.
    fn writes(self, edit: fn(&mut Written<'_>)) -> Variant {
        self.variant(move |case| {
            answer(case, |writer, values| {
                let bytes = writer.write(values);
                let mut block = Written { stored: writer.stores(), values, bytes };
                edit(&mut block);
                block.bytes
            })
        })
    }
}

fn of_formulas() -> Vec<Variant> {
    let with_minimum = &[Type::Q4_1, Type::Q5_1];
    let fp4 = &[Type::Mxfp4, Type::Nvfp4];
    vec![
        Fault::new(with_minimum, "greatest-starts-at-zero", "takes 0 for the greatest of negative values")
            .fix("Start the maximum at -FLT_MAX. FLT_MIN is the smallest positive float.")
            .writes(|block| {
                if block.values.iter().all(|&value| value < 0.0) {
                    let least = -largest_magnitude(block.values);
                    let scale = -least / steps(block.stored) as f32;
                    block.edit(Scale, |_, _| Format::F16.narrow(scale));
                    block.count_steps(least, scale);
                }
            }),
        Fault::new(
            with_minimum,
            "codes-from-stored-minimum",
            "makes codes from the f16 scale and minimum; this format uses both before they are rounded",
        )
        .fix("Keep the f32 scale and minimum for the codes.")
        .writes(|block| block.count_steps(block.number(Minimum), block.number(Scale))),
        Fault::new(&[Type::Q5_0, Type::Q5_1], "fifth-bits-reversed", "stores the fifth bits with the first code's highest")
            .fix("Bit j of the 32-bit little-endian word qh is bit 4 of code j.")
            .writes(|block| {
                let qh = block.bytes.len() - 20..block.bytes.len() - 16;
                block.bytes[qh.clone()].reverse();
                block.bytes[qh].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            }),
        Fault::new(
            &[Type::Tq2_0],
            "ternary-ties-to-even",
            "rounds half of the peak to 0; this format rounds it away from zero",
        )
        .fix("Use lroundf.")
        .writes(|block| {
            let (values, multiplier) = (block.values, 1.0 / largest_magnitude(block.values));
            block.edit(Code, |i, bits| if (values[i] * multiplier).abs() == 0.5 { 1 } else { bits });
        }),
        Fault::new(&[Type::Tq1_0], "digit-bytes-rounded-down", "rounds a TQ1_0 byte down, which loses its last digit")
            .fix("Compute (q * 256 + 242) / 243.")
            .writes(|block| block.edit(Digits, |_, bits| bits.saturating_sub(1))),
        Fault::new(fp4, "fp4-ties-to-even", "sends FP4 ties to the even code; ggml sends them toward zero")
            .fix("Take the first code of the least error, in the order of ggml's table.")
            .writes(|block| {
                let right = block.bytes.clone();
                block.move_codes(1, |value, own, next| own != next && value - own == next - value);
                let Some(codes) = block.stored.field(Code) else { return };
                block.edit(Code, |i, bits| if bits % 2 == 0 { bits } else { codes.read(&right, i) });
            }),
        Fault::new(fp4, "fp4-negative-zero", "writes FP4 code 8 for a negative value that rounds to zero")
            .fix("Write code 0, as ggml does.")
            .writes(|block| {
                let values = block.values;
                block.edit(Code, |i, bits| if bits == 0 && values[i].is_sign_negative() { 8 } else { bits });
            }),
        Fault::new(
            &[Type::Nvfp4],
            "scale-ties-to-even",
            "rounds the NVFP4 scale with a standard E4M3 cast; ggml rounds ties up, and stores 448 from 248 on",
        )
        .fix("Follow ggml_fp32_to_ue4m3.")
        .writes(|block| {
            let values = block.values;
            block.edit(Scale, |item, _| {
                let exact = largest_magnitude(&values[16 * item..][..16]) / 6.0;
                Format::E4M3FN.round(exact, Ties::Even, Overflow::Saturate)
            });
            let numbers = block.stored.unpack(&block.bytes);
            let Some(codes) = block.stored.field(Code) else { return };
            block.edit(Code, |i, _| {
                let error = |code| (codes.encoding.number(code) * numbers[Scale][i / 16] - values[i]).abs();
                (1..16).fold(0, |best, code| if error(code) < error(best) { code } else { best })
            });
        }),
    ]
}

/// Each breaks one law. No output can name them, since a search has no one answer to compare with.
fn of_searches() -> Vec<Variant> {
    let q4_k = &[Type::Q4K];
    let faults = [
        Fault::new(
            q4_k,
            "search-zero-block-is-nan",
            "stores a NaN scale for a K-quant block of zeros",
        )
        .fix("Test the largest sub-scale for zero before dividing by it.")
        .writes(|block| {
            if largest_magnitude(block.values) == 0.0 {
                block.edit(Scale, |_, _| 0x7E00);
            }
        }),
        Fault::new(
            &[Type::Iq4Nl],
            "search-scale-has-a-floor",
            "keeps the IQ4_NL scale above zero, so zeros do not stay zero",
        )
        .fix("Store a zero scale for a block of zeros: no level is 0.")
        .writes(|block| {
            if largest_magnitude(block.values) == 0.0 {
                block.edit(Scale, |_, _| 1);
            }
        }),
        Fault::new(q4_k, "search-truncates", "truncates K-quant codes")
            .fix("Round each code to the nearest.")
            .writes(|block| {
                block.move_codes(-1, |value, own, lower| lower <= value && value < own)
            }),
        Fault::new(q4_k, "search-sub-scale-loses-a-bit", "drops bit 4 of sub-scale 5")
            .fix("Store bits 4 and 5 of numbers 4 to 7 at the top of the bytes of numbers 0 to 3.")
            .writes(|block| {
                block.edit(SubScale, |item, bits| if item == 5 { bits & !16 } else { bits })
            }),
        Fault::new(&[Type::Q2K], "search-minimums-left-out", "stores no Q2_K sub-minimums")
            .fix("Store each sub-minimum in the high half of its scale byte.")
            .writes(|block| block.edit(SubMinimum, |_, _| 0)),
        Fault::new(
            &[Type::Q6K],
            "search-scale-flushed",
            "stores zero for a Q6_K scale that is subnormal in f16",
        )
        .fix("Use an f16 conversion that keeps subnormals: most real Q6_K scales are subnormal.")
        .writes(|block| block.edit(Scale, |_, bits| if bits & 0x7C00 == 0 { 0 } else { bits })),
        Fault::new(
            &[Type::Iq2Xxs],
            "search-signs-reversed",
            "stores the signs of each 8 values in reverse",
        )
        .fix("The first value's sign is the lowest bit.")
        .writes(|block| block.edit(Role::Signs, |_, bits| bits.reverse_bits() >> 25)),
        Fault::new(
            q4_k,
            "search-keeps-state",
            "lets the block before move a K-quant's scale by one step of f16",
        )
        .fix("Start each block's search afresh.")
        .variant(|case| {
            let right = answer(case, Writer::write)?;
            let mut bytes = right["blocks"].bytes().to_vec();
            let size = Type::Q4K.block_bytes();
            for start in (size..bytes.len()).step_by(size) {
                bytes[start] ^= u8::from(bytes[start] > 1) & bytes[start - 1];
            }
            Ok(Tensors::one("blocks", Tensor::new(right["blocks"].shape(), bytes)))
        }),
    ];
    let refits = Fault::new(
        &[Type::Q6K, Type::Q3K, Type::Iq4Nl, Type::Iq4Xs],
        "search-refits-the-scale",
        "fits the scale to its codes by least squares",
    );
    let refits = refits.writes(|block| {
        let pairs = decoded(block.stored, &block.bytes).into_iter().zip(block.values);
        let (mut product, mut square) = (0.0, 0.0);
        for (got, &value) in pairs {
            product += f64::from(got) * f64::from(value);
            square += f64::from(got) * f64::from(got);
        }
        if square > 0.0 {
            let scale = block.number(Scale) * (product / square) as f32;
            block.edit(Scale, |_, _| Format::F16.narrow(scale));
        }
    });
    faults.into_iter().map(Variant::unrecognisable).chain([refits]).collect()
}

pub(super) fn all() -> Vec<Variant> {
    of_formulas().into_iter().chain(of_searches()).collect()
}
