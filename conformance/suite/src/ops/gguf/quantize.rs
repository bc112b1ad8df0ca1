//! `gguf.quantize`.

use bitexact_api::{Attrs, Case, Dtype, Offer, Tensor, Tensors};
use bitexact_oracle::gguf::{self, Role, Type, Undefined};

use super::stored::SWEEP_PART;
use super::values::{self, Generator, values};
use super::writer::{Writer, dialects};
use super::{
    blame, blockwise, classes, q8_q4_faults, search, smallest_normal, stored_type, with_types,
    write_faults,
};
use crate::compare::{self, Difference};
use crate::judge::{Failed, Verdict, against_oracle};
use crate::op::floats::{widened, zeroed_by};
use crate::op::values::largest_magnitude;
use crate::op::{
    Answer, Axis, Class, Draw, Kernel, Law, OfferedValues, Op, Probes, Scope, Signature, Steps,
    Trial, Variant, Weights, Without, Workload,
};
use crate::ops::formats::blocks::{BLOCK, SPOILED_VALUES};
use crate::ops::formats::settings::{Settings, Spoil, valid};
use crate::ops::staged;

/// The types beyond the usual two that the catalogue's faults concern.
const CATALOGUED: [Type; 11] = [
    Type::Q4_1,
    Type::Q5_0,
    Type::Tq1_0,
    Type::Tq2_0,
    Type::Mxfp4,
    Type::Nvfp4,
    Type::Q2K,
    Type::Q4K,
    Type::Q6K,
    Type::Iq4Nl,
    Type::Iq2Xxs,
];

const SPOILED_ATTRS: [Spoil; 2] =
    [|_, case| case.with_attr("type", "q9_9"), |_, case| case.with_attr("dialect", "none")];

pub(super) struct Quantize;

/// The answer of a kernel that writes each block with `write`.
pub(super) fn answer(case: &Case, write: impl Fn(Writer, &[f32]) -> Vec<u8>) -> Answer {
    let writer = Writer::of(case)?;
    let len = writer.stores().block_values();
    let (values, shape) = case.blocked::<f32>("values", len, writer.stores().block_bytes())?;
    let write = |index: usize| write(writer, &values[index * len..][..len]);
    let bytes = blockwise(case.inputs["values"].bytes(), 4 * len, write);
    Ok(Tensors::one("blocks", Tensor::new(&shape, bytes)))
}

fn block_values(case: &Case) -> usize {
    stored_type(case).map_or(BLOCK, Type::block_values)
}

/// How far a formula's values may move, in a block whose largest magnitude is `peak`.
fn error_bound(stored: Type, peak: f32) -> f32 {
    // Half a step, or a whole one where a code is clamped, and the rounding of the scale to f16.
    let steps = match stored {
        Type::Q8_0 => 0.57,
        Type::Tq1_0 | Type::Tq2_0 => 0.501,
        // The range is up to twice the peak, and the minimum is rounded too.
        Type::Q4_1 | Type::Q5_1 => 1.05,
        // A peak of nearly 8 is clamped to 6.
        Type::Mxfp4 => 1.5,
        // ggml stores 448 for any scale from 248 up, and 6 times that is the largest value.
        Type::Nvfp4 => return (0.31 * peak).max(peak - 2688.0) + 0.012,
        _ => 1.01,
    };
    steps / values::steps(stored) as f32 * peak + 4e-6
}

static ERROR_BOUND: Law = Law {
    name: "law-error-bound",
    holds: |case, outputs| {
        let stored = stored_type(case).map_err(|error| error.to_string())?;
        let decoded = gguf::dequantize(outputs["blocks"].bytes(), stored)
            .map_err(|error| error.to_string())?;
        let values = case.inputs["values"].values::<f32>().unwrap_or_default();
        let peaks = Vec::from_iter(values.chunks(stored.block_values()).map(largest_magnitude));
        for (index, (value, decoded)) in values.iter().zip(decoded).enumerate() {
            let bound = error_bound(stored, peaks[index / stored.block_values()]);
            if decoded.is_nan() || (value - decoded).abs() > bound {
                return Err(format!(
                    "values[{index}] = {value} decodes to {decoded}, more than {bound} away"
                ));
            }
        }
        Ok(())
    },
};

/// Whether a block has a scale or a minimum that may be subnormal as it is stored.
fn has_small_scale(writer: Writer, block: &[f32]) -> bool {
    let stored = writer.stores();
    let numbers = stored.unpack(&writer.write(block));
    // A search's own scale may be smaller than plain rounding's.
    let room = if writer.is_search() { 4.0 } else { 1.0 };
    let least = block.iter().copied().fold(f32::INFINITY, f32::min);
    // A K-quant's minimum is never above zero.
    let least = if writer.is_search() { least.min(0.0) } else { least };
    stored.fields().iter().any(|field| {
        let Some(limit) = smallest_normal(field.encoding) else { return false };
        let is_small = |number: &f32| number.abs() <= room * limit;
        let is_exact_zero = field.role == Role::Minimum && least == 0.0;
        numbers[field.role].iter().any(is_small) && !is_exact_zero
    })
}

/// Whether every bit that differs in a byte is one that the formula leaves open.
fn is_open(writer: Writer, block: &[f32], difference: &Difference<'_>) -> bool {
    let stored = writer.stores();
    let start = difference.index % stored.block_bytes() * 8;
    let flipped = difference.expected ^ difference.got;
    let mut places = (0..8).filter(|bit| flipped >> bit & 1 == 1).map(|bit| start + bit);
    let places_of = |role| stored.field(role).into_iter().flat_map(|field| field.places(0));
    match writer.undefined(block) {
        Some(Undefined::Block) => true,
        Some(Undefined::Codes) => places.all(|place| {
            places_of(Role::Scale).chain(places_of(Role::Minimum)).all(|other| other != place)
        }),
        Some(Undefined::ScaleSign) => {
            let scale_sign =
                places_of(Role::Scale).last().filter(|_| largest_magnitude(block) == 0.0);
            let signs = [scale_sign, places_of(Role::Minimum).last()];
            places.all(|place| signs.contains(&Some(place)))
        }
        _ => false,
    }
}

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "gguf.quantize"
    }

    fn signature(&self) -> Signature {
        with_types(Signature::new(&[("values", Dtype::F32)], &[("blocks", Dtype::U8)]))
            .dialect("dialect", ["reference", "neon", "avx", "fma"])
            .when_offered(["exact-log"])
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        answer(&widened(self, case), Writer::write)
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let all = Settings::new(self, scope, BLOCK, Writer::of);
        let formulas = || all.iter().filter(|(_, writer)| !writer.is_search());
        let searches = || all.iter().filter(|(_, writer)| writer.is_search());
        let aimed =
            |name, generator: Generator| classes::aimed(name, all.iter(), values(generator));
        let mixed = values(values::mixed);
        let swept = Vec::from_iter(all.once().iter().filter(|(_, writer)| !writer.is_search()));
        let parts = 0x7C00 / SWEEP_PART;
        let mut classes = vec![
            aimed("ordinary", values::weights),
            aimed("outliers", values::outliers),
            classes::aimed("ties", formulas(), values(values::ties)),
            classes::aimed("scale-ties", formulas(), values(values::scale_ties)),
            classes::aimed("uneven", searches(), values(values::uneven)),
            aimed("zeros", values::zeros),
            classes::aimed("zero-runs", searches(), values(values::zero_runs)),
            classes::aimed("sparse", searches(), values(values::sparse)),
            aimed("small-scales", values::small_scales),
            aimed("tiny", values::tiny),
            aimed("huge", values::huge),
            classes::sizes(&all, mixed),
            all.views(mixed),
            Class::law(&ERROR_BOUND, formulas(), move |draw, (case, writer)| {
                mixed(draw, case.clone(), *writer, &[32])
            }),
            all.invalid(
                &[&SPOILED_VALUES[..], &SPOILED_ATTRS].concat(),
                |case| {
                    Writer::of(case).is_ok()
                        && case.blocked::<f32>("values", block_values(case), 1).is_ok()
                },
                mixed,
            ),
            Class::sweep("exhaustive", swept.len() * parts, move |_, index| {
                let (case, writer) = swept[index / parts].clone();
                case.with_input("values", values::every_boundary(writer, index % parts))
            }),
        ];
        classes.retain(|class| class.len() > 0);
        classes
    }

    fn variants(&self) -> Vec<Variant> {
        q8_q4_faults::all().into_iter().chain(write_faults::all()).collect()
    }

    fn catalogue_offers(&self) -> Vec<Offer> {
        let others = Offer::new(self.name()).with_attr("type", CATALOGUED.map(Type::name));
        vec![Offer::new(self.name()), others.with_attr("dialect", ["reference"])]
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(q8_q4_faults::staged(), q8_q4_faults::write, [first, second])
    }

    fn diagnose(
        &self,
        failures: &[&Failed],
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        staged::diagnose(q8_q4_faults::QUANTISER, failures, probes, kernel)
    }

    fn workloads(&self) -> Vec<Workload> {
        let writers = Type::ALL.iter().map(|&stored| (stored, dialects(stored)[0].1));
        let with_dialect = |case: Case| case.with_attr("dialect", "reference");
        classes::workloads(self, writers, with_dialect, values(values::weights))
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        let stored = Type::from_name(scope.settings[0].text("type").ok()?)?;
        let values = weights.rows_of(stored.block_values())?;
        Some(Case::new(self.name()).with_input("values", values).into())
    }

    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        Ok(valid(self, offered, Writer::of))
    }

    fn steps(&self, case: &Case) -> Steps {
        Steps::new(block_values(case), &[("values", block_values(case))])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(writer) = Writer::of(&case).ok().filter(|_| without.subnormal) else {
            return case;
        };
        zeroed_by(case, "values", |values| {
            let blocks = values.chunks_exact_mut(writer.stores().block_values());
            blocks.filter(|block| has_small_scale(writer, block)).for_each(|block| block.fill(0.0));
        })
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let (Ok(writer), Ok(values)) = (Writer::of(case), case.input::<f32>("values")) else {
            return false;
        };
        let stored = writer.stores();
        let block =
            values.chunks(stored.block_values()).nth(difference.index / stored.block_bytes());
        block.is_some_and(|block| is_open(writer, block, difference))
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("block", case, &[("values", block_values(case))])
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(match Writer::of(&trial.case) {
            Ok(Writer::Search(stored)) => search::judge(stored, trial, kernel),
            _ => blame::with_detail(against_oracle(self, trial, kernel), blame::first_wrong_item),
        })
    }

    fn remarks(&self, failed: &Failed) -> Vec<String> {
        blame::miswritten_fields(failed).unwrap_or_default()
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        let Ok(Writer::Search(stored)) = Writer::of(case) else { return None };
        // Searches that keep the laws are alike, whatever their bytes are.
        let is_lawful = |plain: &Tensors, outputs: &Tensors| {
            compare::signatures(plain, outputs).is_ok()
                && search::laws(stored, case, plain, outputs).is_ok()
        };
        let are_lawful = |plain: Tensors| is_lawful(&plain, model) && is_lawful(&plain, got);
        Some(model == got || self.oracle(case).is_ok_and(are_lawful))
    }
}
