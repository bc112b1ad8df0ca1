//! `gguf.dequantize`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::gguf::{Encoding, Field, Type};

use super::quantize::Quantize;
use super::stored::{self, SWEEP_PART, under};
use super::{blame, blockwise, classes, read_faults, smallest_normal, stored_type, with_types};
use crate::compare::Difference;
use crate::judge::{Failed, Verdict, against_oracle};
use crate::op::floats::Float;
use crate::op::variant::edited;
use crate::op::{
    Answer, Axis, Class, Draw, Kernel, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Without, Workload,
};
use crate::ops::formats::blocks::{BLOCK, relabelled, shortened};
use crate::ops::formats::settings::{Settings, Spoil};
use crate::ops::formats::{both_nan, on_encoded_weights};

pub(super) struct Dequantize;

const SPOILERS: [Spoil; 4] = [
    |_, case| shortened(case, "blocks", 17),
    |_, case| shortened(case, "blocks", 9),
    |_, case| relabelled(case, "blocks", Dtype::I8),
    |_, case| case.with_attr("type", "q9_9"),
];

/// The values of one block, by the oracle.
pub(super) fn decoded(stored: Type, bytes: &[u8]) -> Vec<f32> {
    stored.values(&stored.unpack(bytes)).collect()
}

/// The answer of a kernel that reads each block with `read`.
pub(super) fn answer(case: &Case, read: impl Fn(Type, &[u8]) -> Vec<f32>) -> Answer {
    let stored = stored_type(case)?;
    let size = stored.block_bytes();
    let (bytes, shape) = case.blocked::<u8>("blocks", size, stored.block_values())?;
    let values = blockwise(&bytes, size, |index| read(stored, &bytes[index * size..][..size]));
    Ok(Tensors::one("values", Tensor::new(&shape, values)))
}

/// Whether an offer keeps this scale or minimum out.
fn is_excluded(field: &Field, bits: u32, without: Without) -> bool {
    let Some(smallest_normal) = smallest_normal(field.encoding) else { return false };
    let number = match (field.encoding, bits) {
        (Encoding::HalfE8M0, 0xFF) | (Encoding::HalfE4M3, 0x7F | 0xFF) => f32::NAN,
        _ => field.encoding.number(bits),
    };
    let is_subnormal = number != 0.0 && number.abs() < smallest_normal;
    without.excludes(Float { value: number.into(), is_subnormal })
}

fn scrub(stored: Type, block: &mut [u8], without: Without) {
    for field in stored.fields().iter().filter(|field| smallest_normal(field.encoding).is_some()) {
        // E8M0 has no zero, and 128 stands for 1.
        let harmless = if field.encoding == Encoding::HalfE8M0 { 128 } else { 0 };
        for item in 0..field.count {
            if is_excluded(field, field.read(block, item), without) {
                field.write(block, item, harmless);
            }
        }
    }
}

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "gguf.dequantize"
    }

    fn signature(&self) -> Signature {
        with_types(Signature::new(&[("blocks", Dtype::U8)], &[("values", Dtype::F32)]))
    }

    fn oracle(&self, case: &Case) -> Answer {
        answer(case, decoded)
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let all = Settings::new(self, scope, BLOCK, stored_type);
        let normal = under(stored::normal);
        let of_one_block = |name, make: fn(&mut Draw, Type) -> Tensor| {
            Class::each(name, all.iter(), move |draw, (case, stored)| {
                case.clone().with_input("blocks", make(draw, *stored))
            })
        };
        let (types, parts) = (Vec::from_iter(all.once().iter()), (1 << 16) / SWEEP_PART);
        vec![
            classes::aimed("ordinary", all.iter(), normal),
            of_one_block("each-bit", stored::each_bit),
            of_one_block("each-field", stored::each_field),
            classes::aimed("small-scales", all.iter(), under(stored::small)),
            classes::aimed("non-finite-scales", all.iter(), under(stored::non_finite)),
            classes::sizes(&all, normal),
            all.views(normal),
            all.invalid(&SPOILERS, |case| Self.oracle(case).is_ok(), normal),
            Class::sweep("exhaustive", types.len() * parts, move |draw, index| {
                let (case, stored) = types[index / parts].clone();
                case.with_input("blocks", stored::each_scale(draw, stored, index % parts))
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        read_faults::all()
    }

    fn workloads(&self) -> Vec<Workload> {
        let types = Type::ALL.iter().map(|&stored| (stored, stored));
        classes::workloads(self, types, |case| case, under(stored::typical))
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        on_encoded_weights(self, &Quantize, scope, weights, draw)
    }

    fn steps(&self, case: &Case) -> Steps {
        let stored = stored_type(case).unwrap_or(Type::Q8_0);
        Steps::new(stored.block_values(), &[("blocks", stored.block_bytes())])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let (Ok(stored), Some(blocks)) = (stored_type(&case), case.inputs.get("blocks")) else {
            return case;
        };
        let kept = edited(blocks, |bytes, _| {
            for block in bytes.chunks_exact_mut(stored.block_bytes()) {
                scrub(stored, block, without);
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

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(blame::with_detail(against_oracle(self, trial, kernel), blame::sources_of_first_value))
    }

    fn remarks(&self, failed: &Failed) -> Vec<String> {
        blame::misread_fields(failed).unwrap_or_default()
    }
}
