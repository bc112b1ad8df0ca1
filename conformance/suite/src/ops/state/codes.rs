//! `state.codes`.

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors, f16, signature};
use bitexact_oracle::state::{self, Tier};

use super::codec;
use super::packed::{BAD_SCALES, any_scale};
use crate::op::floats::widened;
use crate::op::values::{NON_FINITE, nudge, power_of_two};
use crate::op::variant::{accepts, tail_unwritten};
use crate::op::{
    Answer, Axis, Class, Draw, Form, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Workload, refused, sizes,
};
use crate::ops::invalid::Spoilers;
use crate::ops::staged::{self, Change, Edit, Task};

/// The scales in one part of the exhaustive sweep.
const SWEEP_SCALES: usize = 128;

pub(super) struct Codes;

type Pair = fn(&mut Draw, Tier) -> (f32, f16);

fn tier_of(case: &Case) -> Result<Tier, BackendError> {
    Ok(if signature::code_limit(case)? == 127 { Tier::Int8 } else { Tier::Int4 })
}

fn case(tier: Tier, pairs: impl IntoIterator<Item = (f32, f16)>) -> Case {
    let (values, scales): (Vec<f32>, Vec<f16>) = pairs.into_iter().unzip();
    Case::new(Codes.name())
        .with_attr("limit", tier.limit())
        .with_input("values", Tensor::vector(values))
        .with_input("scales", Tensor::vector(scales))
}

/// A value on or beside the boundary between two codes. The lowest boundary is favoured,
/// because only there does adding a half round the sum.
pub(super) fn code_tie(draw: &mut Draw, scale: f32, tier: Tier) -> f32 {
    let codes = tier.limit() as usize;
    let tie =
        draw.code_boundary(scale, codes, |draw| if draw.one_in(4) { 0 } else { draw.below(codes) });
    let tie = draw.signed(tie);
    draw.near(tie)
}

fn tie(draw: &mut Draw, tier: Tier) -> (f32, f16) {
    let scale = any_scale(draw);
    (code_tie(draw, scale.to_f32(), tier), scale)
}

fn ordinary(draw: &mut Draw, tier: Tier) -> (f32, f16) {
    let scale = f16::from_bits(draw.size(0x1000..=0x4400) as u16);
    (draw.uniform(-1.0, 1.0) * f32::from(tier.limit()) * scale.to_f32(), scale)
}

fn beyond_the_limit(draw: &mut Draw, tier: Tier) -> (f32, f16) {
    let scale = any_scale(draw);
    let steps =
        [f32::from(tier.limit()) + 0.5, 128.0, 256.0, power_of_two(31), draw.magnitude(2..=110)];
    let value = (draw.pick(&steps) * scale.to_f32()).min(f32::MAX);
    let value = if draw.one_in(8) { f32::MAX } else { draw.near(value) };
    (draw.signed(value), scale)
}

fn tiny_scale(draw: &mut Draw, tier: Tier) -> (f32, f16) {
    let scale = f16::from_bits(if draw.one_in(3) {
        draw.pick(&[0, 0x8000])
    } else {
        draw.below(0x400) as u16
    });
    let values =
        [draw.extreme(), draw.subnormal(), draw.normal(), code_tie(draw, scale.to_f32(), tier)];
    (draw.pick(&values), scale)
}

fn any_pair(draw: &mut Draw, tier: Tier) -> (f32, f16) {
    draw.pick::<Pair>(&[tie, tie, tie, ordinary, beyond_the_limit, tiny_scale])(draw, tier)
}

fn tiers(scope: &Scope) -> [Tier; 2] {
    scope.among("limit", Tier::ALL, Tier::limit)
}

fn of_pairs(scope: &Scope, name: &str, pair: Pair) -> Class {
    Class::each(name, tiers(scope).repeat(4), move |draw, &tier| {
        case(tier, draw.vec(1001, |draw| pair(draw, tier)))
    })
}

/// Every boundary between codes, and the two values on each side, under some of the scales.
fn sweep(tiers: [Tier; 2], part: usize) -> Case {
    let tier = tiers[part % 2];
    let scales =
        (part / 2 * SWEEP_SCALES..).take(SWEEP_SCALES).map(|bits| f16::from_bits(bits as u16));
    let limit = i32::from(tier.limit());
    case(
        tier,
        scales.flat_map(|scale| {
            let ties = (-limit - 1..=limit).map(move |below| (below as f32 + 0.5) * scale.to_f32());
            ties.flat_map(move |tie| (-2..=2).map(move |ulps| (nudge(tie, ulps), scale)))
        }),
    )
}

fn write(case: &Case, changes: &[&Change]) -> Answer {
    let tier = tier_of(case)?;
    let values = case.vector::<f32>("values")?.to_vec();
    let mut task = Task::row(codec::writer(tier), codec::layouts(tier), values, 1);
    let scales = case.vector::<f16>("scales")?.iter().map(|scale| i32::from(scale.to_bits()));
    task.given.scales = Some(scales.collect());
    let codes = task.items(changes)?.codes.into_iter().map(|code| code as i8);
    Ok(Tensors::one("codes", Tensor::vector(codes.collect())))
}

fn faults() -> Vec<Change> {
    let mut faults = codec::of_codes();
    // Here an int4 code has a whole byte to wrap in.
    for fault in faults.iter_mut().filter(|fault| fault.id == "no-clamp") {
        fault.edit = Edit::Writer(|writer| writer.stages.clamp = |_, code| code as i32);
    }
    faults
}

impl Op for Codes {
    fn name(&self) -> &'static str {
        "state.codes"
    }

    fn signature(&self) -> Signature {
        let inputs = &[("values", Dtype::F32), ("scales", Dtype::F16)];
        Signature::new(inputs, &[("codes", Dtype::I8)])
            .choice("limit", Tier::ALL.map(Tier::limit))
            .form(Form::Rank(1))
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = &widened(self, case);
        let codes = state::codes(case.vector("values")?, case.vector("scales")?, tier_of(case)?);
        Ok(Tensors::one("codes", Tensor::vector(codes.map_err(refused)?)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let tiers = tiers(scope);
        let of_length = |draw: &mut Draw, &(tier, len): &(Tier, usize)| {
            case(tier, draw.vec(len, |draw| any_pair(draw, tier)))
        };
        vec![
            of_pairs(scope, "ordinary", ordinary),
            of_pairs(scope, "ties", tie),
            of_pairs(scope, "clamps", beyond_the_limit),
            of_pairs(scope, "tiny-scales", tiny_scale),
            Class::each(
                "tails",
                sizes::cross(&tiers.repeat(2), &Vec::from_iter(1..=33)),
                of_length,
            ),
            Class::each("sizes", sizes::cross(&tiers, &sizes::up_to(sizes::ELEMENTS)), of_length),
            Spoilers::default()
                .values("values", &NON_FINITE)
                .values("scales", &BAD_SCALES)
                .attr("limit", &[0, 8, 128])
                .shorter("scales")
                .higher_rank("values")
                .dtype("scales", Dtype::BF16)
                .class(move |draw| {
                    let tier = draw.pick(&tiers);
                    of_length(draw, &(tier, 69))
                }),
            Class::sweep("exhaustive", 2 * 0x7C00 / SWEEP_SCALES, move |_, part| {
                sweep(tiers, part)
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let faults = faults().into_iter().map(|fault| fault.variant(write));
        let negative = accepts("accepts-negative-scales", "accepts a scale below zero", |case| {
            let scales = case.vector::<f16>("scales")?.iter().map(|scale| scale.copysign(f16::ONE));
            Ok(case.clone().with_input("scales", Tensor::vector(scales.collect())))
        });
        faults.chain([tail_unwritten("codes", 32), negative]).collect()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(faults(), write, [first, second])
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| {
            case(Tier::Int8, draw.vec(shape[0] * shape[1], |draw| ordinary(draw, Tier::Int8)))
        })
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        let [tier, _] = tiers(scope);
        let pairs = weights.values.chunks(32).flat_map(|group| {
            let scale =
                state::scale(group.iter().fold(0.0, |absmax, value| value.abs().max(absmax)), tier);
            group.iter().map(move |&value| (value, scale))
        });
        Some(case(tier, pairs).into())
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(1, &[("values", 1), ("scales", 1)])
    }

    /// The same quotients under a scale of 1, which changing either input alone cannot reach.
    fn simpler(&self, case: &Case) -> Vec<Case> {
        let (Ok(values), Ok(scales)) = (case.vector::<f32>("values"), case.vector::<f16>("scales"))
        else {
            return Vec::new();
        };
        let quotients = values.iter().zip(scales).map(|(value, scale)| value / scale.to_f32());
        let unscaled = case.clone().with_input("values", Tensor::vector(quotients.collect()));
        vec![unscaled.with_input("scales", Tensor::vector(vec![f16::ONE; scales.len()]))]
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("element", case, &[("values", 1), ("scales", 1)])
    }
}

#[test]
fn the_stages_with_no_fault_are_the_oracle() {
    crate::ops::staged::assert_is_the_oracle(&Codes, write);
}
