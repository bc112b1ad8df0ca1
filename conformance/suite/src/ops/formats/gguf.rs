//! `gguf.quantize` and `gguf.dequantize`.

use bitexact_api::{Attrs, BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::float::Format;
use bitexact_oracle::gguf::{self, Quantizer, Type, Undefined};

use super::blocks::{self, BLOCK, Block, around, of_blocks, relabelled, shortened, values};
use super::settings::{Fill, Settings, Spoil, names, valid};
use super::{both_nan, gguf_faults, on_encoded_weights};
use crate::compare::Difference;
use crate::op::floats::{Encoding, widened};
use crate::op::values::{midpoint, nudge};
use crate::op::variant::edited;
use crate::op::{
    Answer, Axis, Class, Draw, Law, OfferedValues, Op, Scope, Signature, Steps, Trial, Variant,
    Weights, Without, Workload, refused,
};

const TYPES: [(&str, Type); 2] = [("q8_0", Type::Q8_0), ("q4_0", Type::Q4_0)];
const DIALECTS: [&str; 4] = ["reference", "neon", "avx", "fma"];

/// The f16 scales in one part of an exhaustive sweep.
const SWEEP_PART: usize = 256;

pub(super) fn stored_type(case: &Case) -> Result<Type, BackendError> {
    case.attrs.choice("type", &TYPES)
}

pub(super) fn quantizer(case: &Case) -> Result<Quantizer, BackendError> {
    let dialects: &[_] = match stored_type(case)? {
        Type::Q8_0 => &[
            ("reference", Quantizer::Q8Reference),
            ("neon", Quantizer::Q8Neon),
            ("avx", Quantizer::Q8Avx),
        ],
        _ => &[("reference", Quantizer::Q4Reference), ("fma", Quantizer::Q4Fma)],
    };
    case.attrs.choice_or("dialect", dialects)
}

/// The magnitude of a block's peak, in steps of its scale.
fn steps(stored: Type) -> usize {
    if stored == Type::Q8_0 { 127 } else { 8 }
}

pub(super) struct Quantize;

fn quantizers(scope: &Scope) -> Settings<Quantizer> {
    Settings::new(&Quantize, scope, BLOCK, quantizer)
}

/// A block with this scale, whose other values lie on and beside the boundaries between codes.
fn ties_under(draw: &mut Draw, quantizer: Quantizer, scale: f32) -> Block {
    let steps = steps(quantizer.stores());
    let peak = draw.near(scale * steps as f32);
    let peak = draw.signed(peak);
    around(draw, peak, |draw| {
        let tie = draw.code_boundary(peak / steps as f32, steps, |draw| draw.place(steps));
        let tie = draw.signed(tie);
        // Adding 8.5 drops low bits, so Q4_0's boundaries lie several floats from the tie.
        if draw.one_in(4) && !draw.is_narrow() {
            nudge(tie, draw.int(-20..=20))
        } else {
            draw.near(tie)
        }
    })
}

/// A scale that is a power of two makes the ties exact, and any other tests the multiplier.
fn ties(draw: &mut Draw, quantizer: Quantizer) -> Block {
    let scale = if draw.one_in(3) {
        libm::scalbnf(1.0, draw.int(-12..=8))
    } else {
        draw.magnitude(-12..=8)
    };
    ties_under(draw, quantizer, scale)
}

fn scale_ties(draw: &mut Draw, quantizer: Quantizer) -> Block {
    let scale = midpoint(Format::F16, draw.size(0x400..=0x7BFE) as u32);
    ties_under(draw, quantizer, scale)
}

/// Scales that are subnormal or zero as f16.
fn small_scales(draw: &mut Draw, quantizer: Quantizer) -> Block {
    let scales = [
        midpoint(Format::F16, draw.place(0x400) as u32),
        draw.magnitude(-26..=-15),
        draw.magnitude(-100..=-27),
    ];
    let scale = draw.pick(&scales);
    ties_under(draw, quantizer, scale)
}

/// Scales that are subnormal as f32, down to where their reciprocal overflows and beyond.
fn tiny(draw: &mut Draw, quantizer: Quantizer) -> Block {
    if draw.one_in(3) {
        let magnitude = draw.subnormal();
        return blocks::spread(draw, magnitude);
    }
    let scale = draw.magnitude(-130..=-124);
    ties_under(draw, quantizer, scale)
}

/// Scales that overflow f16, or nearly do.
fn huge(draw: &mut Draw, quantizer: Quantizer) -> Block {
    if draw.one_in(3) { ties_under(draw, quantizer, 65520.0) } else { blocks::huge(draw, ()) }
}

fn mixed(draw: &mut Draw, quantizer: Quantizer) -> Block {
    draw.pick(&[blocks::weights, blocks::outliers, ties])(draw, quantizer)
}

/// For each of some f16 scales, both boundaries of the scale and every boundary between codes.
fn every_boundary(case: Case, quantizer: Quantizer, part: usize) -> Case {
    let steps = steps(quantizer.stores());
    let mut values = Vec::new();
    for code in (part * SWEEP_PART..(part + 1) * SWEEP_PART).map(|code| code as u32) {
        let scale = Format::F16.widen(code);
        let ties = (0..steps)
            .flat_map(|step| [-1, 0, 1].map(|ulps| nudge((step as f32 + 0.5) * scale, ulps)));
        values.extend(blocks::beside(scale * steps as f32, &Vec::from_iter(ties)));
        for ulps in -2..=2 {
            values.extend(blocks::beside(
                nudge(midpoint(Format::F16, code) * steps as f32, ulps),
                &[scale],
            ));
        }
    }
    case.with_input("values", Tensor::vector(values))
}

static ERROR_BOUND: Law = Law {
    name: "law-error-bound",
    holds: |case, outputs| {
        let stored = stored_type(case).map_err(|error| error.to_string())?;
        let decoded = gguf::dequantize(outputs["blocks"].bytes(), stored)
            .map_err(|error| error.to_string())?;
        // Half a step, or a whole one where Q4_0 clamps, and the rounding of the scale to f16.
        let bound = if stored == Type::Q8_0 { 0.57 } else { 1.01 } / steps(stored) as f32;
        let values = case.inputs["values"].values().unwrap_or_default();
        blocks::within(values, &decoded, |block| bound * blocks::amax(block) + 4e-6)
    },
};

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "gguf.quantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("values", Dtype::F32)], &[("blocks", Dtype::U8)])
            .choice("type", names(&TYPES))
            .dialect("dialect", DIALECTS)
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = &widened(self, case);
        let quantizer = quantizer(case)?;
        let (values, shape) =
            case.blocked::<f32>("values", BLOCK, quantizer.stores().block_bytes())?;
        Ok(Tensors::one(
            "blocks",
            Tensor::new(&shape, gguf::quantize(&values, quantizer).map_err(refused)?),
        ))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let all = quantizers(scope);
        let attrs: [Spoil; 2] =
            [|_, case| case.with_attr("type", "q9_9"), |_, case| case.with_attr("dialect", "none")];
        vec![
            all.aimed("ordinary", values(blocks::weights)),
            all.aimed("outliers", values(blocks::outliers)),
            all.aimed("ties", values(ties)),
            all.aimed("scale-ties", values(scale_ties)),
            all.aimed("zeros", values(blocks::zeros)),
            all.aimed("small-scales", values(small_scales)),
            all.aimed("tiny", values(tiny)),
            all.aimed("huge", values(huge)),
            all.sizes(values(mixed)),
            all.views(values(mixed)),
            all.law(&ERROR_BOUND, values(mixed)),
            all.invalid(
                &[&blocks::SPOILED_VALUES[..], &attrs].concat(),
                |case| Self.oracle(case).is_ok(),
                values(mixed),
            ),
            all.sweep(0x7C00 / SWEEP_PART, every_boundary),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        gguf_faults::of_quantize()
    }

    fn workloads(&self) -> Vec<Workload> {
        quantizers(&Scope::usual(self)).workloads("type", values(blocks::weights))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(Case::new(self.name()).with_input("values", weights.rows_of(BLOCK)?).into())
    }

    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        Ok(valid(self, offered, quantizer))
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(BLOCK, &[("values", BLOCK)])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(stored) = stored_type(&case).ok().filter(|_| without.subnormal) else {
            return case;
        };
        blocks::without_blocks(case, |block| {
            blocks::amax(block) / (steps(stored) as f32) < Format::F16.widen(0x400)
        })
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let Ok(quantizer) = quantizer(case) else { return false };
        let size = quantizer.stores().block_bytes();
        let (block, byte) =
            (blocks::block_at(case, difference.index / size), difference.index % size);
        match block.and_then(|block| quantizer.undefined(block)) {
            Some(Undefined::Block) => true,
            Some(Undefined::Codes) => byte >= 2,
            Some(Undefined::ScaleSign) => byte == 1 && difference.expected ^ difference.got == 0x80,
            _ => false,
        }
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("block", case, &[("values", BLOCK)])
    }
}

pub(super) struct Dequantize;

fn types(scope: &Scope) -> Settings<Type> {
    Settings::new(&Dequantize, scope, BLOCK, stored_type)
}

/// Fills the `blocks` input with random codes, under scales of either sign from `magnitude`. One
/// block in eight holds a single code, which is often that of zero.
fn under(magnitude: fn(&mut Draw) -> usize) -> impl Fill<Type> {
    move |draw: &mut Draw, case: Case, stored: Type, shape: &[usize]| {
        let size = stored.block_bytes();
        let mut bytes = draw.vec(shape.iter().product::<usize>() * size, |draw| draw.bits() as u8);
        for block in bytes.chunks_mut(size) {
            let scale = magnitude(draw) as u16 | (draw.bits() as u16 & 0x8000);
            if draw.one_in(8) {
                let (any, zero) = (block[2], if stored == Type::Q8_0 { 0 } else { 0x88 });
                block.fill(draw.pick(&[zero, zero, zero, 0, 0xFF, any]));
            }
            block[..2].copy_from_slice(&scale.to_le_bytes());
        }
        case.with_input("blocks", of_blocks(shape, size, bytes))
    }
}

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "gguf.dequantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("blocks", Dtype::U8)], &[("values", Dtype::F32)])
            .choice("type", names(&TYPES))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let stored = stored_type(case)?;
        let (blocks, shape) = case.blocked::<u8>("blocks", stored.block_bytes(), BLOCK)?;
        Ok(Tensors::one(
            "values",
            Tensor::new(&shape, gguf::dequantize(&blocks, stored).map_err(refused)?),
        ))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let (all, normal) = (types(scope), under(|draw| draw.size(0x400..=0x7BFF)));
        vec![
            all.aimed("ordinary", normal),
            all.aimed("small-scales", under(|draw| draw.place(0x400))),
            all.aimed(
                "non-finite-scales",
                under(|draw| if draw.one_in(2) { 0x3C00 } else { 0x7C00 + draw.place(0x400) }),
            ),
            all.sizes(normal),
            all.views(normal),
            all.invalid(
                &[
                    |_, case| shortened(case, "blocks", 17),
                    |_, case| shortened(case, "blocks", 9),
                    |_, case| relabelled(case, "blocks", Dtype::I8),
                    |_, case| case.with_attr("type", "q9_9"),
                ],
                |case| Self.oracle(case).is_ok(),
                normal,
            ),
            all.sweep((1 << 16) / SWEEP_PART, |case, stored, part| {
                let (mut bytes, codes) = (Vec::<u8>::new(), Vec::from_iter(0..=u8::MAX));
                for scale in part * SWEEP_PART..(part + 1) * SWEEP_PART {
                    for codes in codes.chunks(stored.block_bytes() - 2) {
                        bytes.extend((scale as u16).to_le_bytes().iter().chain(codes));
                    }
                }
                case.with_input("blocks", Tensor::vector(bytes))
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        gguf_faults::of_dequantize()
    }

    fn workloads(&self) -> Vec<Workload> {
        types(&Scope::usual(self)).workloads("type", under(|draw| draw.size(0x1000..=0x2400)))
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        on_encoded_weights(self, &Quantize, scope, weights, draw)
    }

    fn steps(&self, case: &Case) -> Steps {
        Steps::new(BLOCK, &[("blocks", stored_type(case).map_or(1, Type::block_bytes))])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let (Ok(stored), Some(blocks)) = (stored_type(&case), case.inputs.get("blocks")) else {
            return case;
        };
        let kept = edited(blocks, |bytes, _| {
            for block in bytes.chunks_exact_mut(stored.block_bytes()) {
                let scale = u16::from_le_bytes([block[0], block[1]]);
                if without.excludes(Encoding::Narrow(Format::F16).decode(scale.into())) {
                    block[..2].fill(0);
                }
            }
        });
        case.with_input("blocks", kept)
    }

    fn tolerates(&self, _: &Case, difference: &Difference<'_>) -> bool {
        both_nan(difference)
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("block", case, &[("blocks", stored_type(case).map_or(1, Type::block_bytes))])
    }
}
