//! `state.quantize`.

use bitexact_api::{Case, Dtype, Tensor, Tensors, signature};
use bitexact_oracle::float::Format;
use bitexact_oracle::state::{self, Layout, ROW_BYTES, Tier, WIDTH};

use super::codec;
use super::codes::code_tie;
use super::{BENCHMARK_ROWS, layouts, packed, row_shapes};
use crate::compare;
use crate::judge::Failed;
use crate::op::floats::{widened, zeroed_by};
use crate::op::values::{NON_FINITE, largest_magnitude, midpoint, nudge};
use crate::op::variant::{race, strides_ignored};
use crate::op::{
    Answer, Axis, Class, Draw, Form, Kernel, Law, Op, Probes, Scope, Signature, Steps, Trial,
    Variant, Weights, Without, Workload, refused, sizes,
};
use crate::ops::invalid::{Spoilers, with_element};
use crate::ops::staged::{self, Change, Observation, Quantiser};

/// The scale boundaries in one part of the exhaustive sweep.
const SWEEP_BOUNDARIES: usize = 256;

pub(super) struct Quantize;

/// A way to choose the ratio of a tier's largest magnitude to its limit.
type Ratio = fn(&mut Draw) -> f32;

fn case(layout: Layout, state: Tensor) -> Case {
    Case::new(Quantize.name()).with_attr("layout", layout.name()).with_input("state", state)
}

fn scale_tie(draw: &mut Draw) -> f32 {
    midpoint(Format::F16, draw.below(0x7BFF) as u32)
}

fn stored_scale(draw: &mut Draw) -> f32 {
    packed::any_scale(draw).to_f32().abs()
}

/// Scales that are subnormal, where codes clamp, or that round to zero.
fn tiny_scale(draw: &mut Draw) -> f32 {
    let few_steps = draw.below(12) as u32;
    let choices = [
        draw.magnitude(-30..=-14),
        draw.magnitude(-26..=-22),
        midpoint(Format::F16, few_steps),
        draw.subnormal().abs(),
        0.0,
    ];
    draw.pick(&choices)
}

fn any_ratio(draw: &mut Draw) -> f32 {
    draw.pick::<Ratio>(&[scale_tie, scale_tie, stored_scale, tiny_scale, |draw| {
        draw.magnitude(-14..=14)
    }])(draw)
}

/// Fills a tier with `absmax` at `peak`, and mostly code ties under the resulting scale elsewhere.
fn fill_tier(draw: &mut Draw, values: &mut [f32], tier: Tier, absmax: f32, peak: usize) {
    let scale = state::scale(absmax, tier).to_f32();
    for value in values.iter_mut() {
        let tie = if draw.one_in(16) { draw.signed(0.0) } else { code_tie(draw, scale, tier) };
        let is_usable = scale > 0.0 && tie.abs() < absmax && !draw.one_in(4);
        *value = if is_usable { tie } else { draw.uniform(-0.99, 0.99) * absmax };
    }
    values[peak] = draw.signed(absmax);
}

/// A row whose dead tier is larger than anything stored, so that reading it shows.
fn row(
    draw: &mut Draw,
    layout: Layout,
    mut absmax: impl FnMut(&mut Draw, f32) -> f32,
    peak: Option<usize>,
) -> Vec<f32> {
    let mut values = draw.vec(WIDTH, |draw| draw.normal() * 1e7);
    for tier in Tier::ALL {
        let values = &mut values[layout.range(tier)];
        let absmax = absmax(draw, tier.limit().into());
        // Rounding it up to a narrow dtype must not make the scale overflow.
        let absmax = draw.snap(absmax).min(if draw.is_narrow() {
            65_000.0 * f32::from(tier.limit())
        } else {
            absmax
        });
        let peak = peak.unwrap_or_else(|| draw.below(values.len())) % values.len();
        fill_tier(draw, values, tier, absmax, peak);
    }
    values
}

fn aimed(draw: &mut Draw, layout: Layout, rows: &[usize], ratio: Ratio) -> Case {
    let absmax = |draw: &mut Draw, limit: f32| {
        let exact = ratio(draw) * limit;
        draw.near(exact)
    };
    let values = (0..rows.iter().product()).flat_map(|_| row(draw, layout, absmax, None));
    case(layout, Tensor::new(&[rows, &[WIDTH]].concat(), values.collect()))
}

fn of_ratio(layouts: [Layout; 4], name: &str, rows: usize, ratio: Ratio) -> Class {
    Class::each(name, layouts, move |draw, &layout| aimed(draw, layout, &[rows], ratio))
}

/// Both tiers on, and two values to each side of, some of the boundaries between scales.
fn sweep(draw: &mut Draw, layouts: [Layout; 4], part: usize) -> Case {
    let (layout, first) = (layouts[part % 4], part / 4 * SWEEP_BOUNDARIES);
    let mut values = Vec::new();
    for code in first..first + SWEEP_BOUNDARIES {
        // From the last boundary up, the scale overflows and the row is refused.
        for ulps in (-2..=2).filter(|&ulps| code < 0x7BFF || ulps < -1) {
            values.extend(row(
                draw,
                layout,
                |_, limit| nudge(midpoint(Format::F16, code as u32) * limit, ulps),
                None,
            ));
        }
    }
    case(layout, Tensor::new(&[values.len() / WIDTH, WIDTH], values))
}

static HALF_A_STEP: Law = Law {
    name: "law-half-a-step",
    holds: |case, outputs| {
        let layout = packed::layout_of(case).map_err(|error| error.to_string())?;
        let (state, stored) = (&case.inputs["state"], packed::from_outputs(outputs));
        let decoded = state::decode(&stored, layout).map_err(|refusal| refusal.to_string())?;
        for (index, decoded) in
            decoded.into_iter().enumerate().filter(|(index, _)| index % WIDTH < layout.dead().start)
        {
            let is_int8 = layout.range(Tier::Int8).contains(&(index % WIDTH));
            let (scale, limit) = if is_int8 {
                (stored.s8[index / WIDTH], 127.5)
            } else {
                (stored.s4[index / WIDTH], 7.5)
            };
            let (value, step) =
                (f64::from(f32::from_bits(state.bits(index) as u32)), scale.to_f64());
            let applies = scale.is_normal() && value.abs() < limit * step;
            if applies
                && (f64::from(decoded) - value).abs()
                    > step / 2.0 + value.abs() / f64::from(1 << 22)
            {
                return Err(format!(
                    "state[{index}] = {value} comes back as {decoded}, more than half a step of {step} away"
                ));
            }
        }
        Ok(())
    },
};

static PACKING: Law = Law {
    name: "law-packing",
    holds: |_, outputs| {
        let bytes: usize = packed::NAMES.iter().map(|&name| outputs[name].bytes().len()).sum();
        if bytes != ROW_BYTES * outputs["s8"].len() {
            return Err(format!(
                "{} rows take {bytes} bytes, not {ROW_BYTES} each",
                outputs["s8"].len()
            ));
        }
        let lowest = outputs["q4"].bytes().iter().position(|byte| byte % 16 == 8 || byte / 16 == 8);
        lowest.map_or(Ok(()), |index| {
            Err(format!("q4[{index}] holds the code -8, which is never written"))
        })
    },
};

const QUANTISER: Quantiser = Quantiser::defined(observe, |_, _| codec::of_rows(), write);

fn write(case: &Case, changes: &[&Change]) -> Answer {
    let (layout, (rows, state)) = (packed::layout_of(case)?, signature::state_rows(case)?);
    Ok(packed::to_tensors(codec::quantize(state, layout, changes)?, layout, rows))
}

fn observe(case: &Case, got: &Tensors) -> Vec<Observation> {
    let case = &widened(&Quantize, case);
    let (Ok(layout), Ok((_, state))) = (packed::layout_of(case), signature::state_rows(case))
    else {
        return Vec::new();
    };
    if !Quantize.oracle(case).is_ok_and(|right| compare::signatures(&right, got).is_ok()) {
        return Vec::new();
    }
    let stored = packed::from_outputs(got);
    let of_tier =
        |tier| Observation::new(codec::task(state, layout, tier), codec::bytes(&stored, tier));
    Tier::ALL.into_iter().flat_map(of_tier).collect()
}

fn invalid(layouts: [Layout; 4]) -> Class {
    let mut spoilers = Spoilers::default()
        .shorter("state")
        .dtype("state", Dtype::I32)
        .attr("layout", &["64_64_0"]);
    for tier in Tier::ALL {
        for value in NON_FINITE
            .into_iter()
            .chain([65520.0 * f32::from(tier.limit()), -f32::MAX])
            .cycle()
            .take(15)
        {
            spoilers = spoilers.with(move |draw, case| {
                let range = packed::layout_of(&case).map_or(0..1, |layout| layout.range(tier));
                let index = draw.place(9) * WIDTH + range.start + draw.place(range.len());
                with_element(case, "state", index, value)
            });
        }
    }
    spoilers.class(move |draw| {
        let layout = draw.pick(&layouts);
        case(layout, draw.tensor(&[9, WIDTH], Draw::normal))
    })
}

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "state.quantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("state", Dtype::F32)], packed::TENSORS)
            .choice("layout", Layout::ALL.map(Layout::name))
            .form(Form::Rows(WIDTH))
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = &widened(self, case);
        let (layout, (rows, state)) = (packed::layout_of(case)?, signature::state_rows(case)?);
        Ok(packed::to_tensors(state::quantize(state, layout).map_err(refused)?, layout, rows))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let layouts = layouts(scope);
        vec![
            Class::each("ordinary", layouts, |draw, &layout| {
                case(layout, draw.tensor(&[3, 11, WIDTH], Draw::normal))
            }),
            of_ratio(layouts, "code-ties", 100, stored_scale),
            of_ratio(layouts, "scale-ties", 400, scale_tie),
            of_ratio(layouts, "tiny-scales", 100, tiny_scale),
            of_ratio(layouts, "largest-scales", 20, |draw| draw.uniform(65_440.0, 65_519.9)),
            Class::each("peaks", layouts, |draw, &layout| {
                let rows = (0..160).flat_map(|peak| {
                    row(draw, layout, |draw, _| draw.magnitude(-4..=4), Some(peak / 2))
                });
                case(layout, Tensor::new(&[160, WIDTH], rows.collect()))
            }),
            Class::each(
                "one-sign",
                sizes::cross(&layouts, &[1f32, -1.0]),
                |draw, &(layout, sign)| {
                    case(layout, draw.tensor(&[5, WIDTH], |draw| draw.normal().copysign(sign)))
                },
            ),
            Class::each("dead-tier", layouts, |draw, &layout| {
                let value = |index| {
                    if layout.dead().contains(&(index % WIDTH)) {
                        draw.pick(&NON_FINITE)
                    } else {
                        draw.normal()
                    }
                };
                case(layout, Tensor::new(&[5, WIDTH], (0..5 * WIDTH).map(value).collect()))
            }),
            Class::each("sizes", sizes::cross(&layouts, &row_shapes()), |draw, (layout, rows)| {
                aimed(draw, *layout, rows, any_ratio)
            }),
            Class::law(&HALF_A_STEP, layouts, |draw, &layout| {
                aimed(draw, layout, &[50], any_ratio)
            }),
            Class::law(&PACKING, layouts, |draw, &layout| aimed(draw, layout, &[50], tiny_scale)),
            invalid(layouts),
            Class::sweep("exhaustive", 4 * 0x7C00 / SWEEP_BOUNDARIES, move |draw, part| {
                sweep(draw, layouts, part)
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let mistakes = codec::of_rows().into_iter().map(|fault| fault.variant(write));
        mistakes.chain([strides_ignored("state"), race("s4")]).collect()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(codec::of_rows(), write, [first, second])
    }

    fn diagnose(
        &self,
        failures: &[&Failed],
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        staged::diagnose(QUANTISER, failures, probes, kernel)
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload = |(name, rows): (&str, [usize; 3])| {
            Workload::new(name, move |draw| {
                case(Layout::ALL[0], draw.tensor(&[&rows[..], &[WIDTH]].concat(), Draw::normal))
            })
        };
        BENCHMARK_ROWS.into_iter().map(workload).collect()
    }

    fn device_workload(&self) -> Option<Workload> {
        let like = Case::new(self.name()).with_attr("layout", "16_64_48");
        Some(Workload::gigabyte("192-layers", like, "state", WIDTH))
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(case(layouts(scope)[0], weights.rows_of(WIDTH)?).into())
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(WIDTH, &[("state", WIDTH)])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(layout) = packed::layout_of(&case).ok().filter(|_| without.subnormal) else {
            return case;
        };
        zeroed_by(case, "state", |values| {
            for row in values.chunks_exact_mut(WIDTH) {
                for tier in Tier::ALL {
                    let values = &mut row[layout.range(tier)];
                    if largest_magnitude(values) / f32::from(tier.limit())
                        < Format::F16.widen(0x400)
                    {
                        values.fill(0.0);
                    }
                }
            }
        })
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let mut axes = Axis::blocks("row", case, &[("state", WIDTH)]);
        // A row's 128 coordinates are fixed.
        axes.pop();
        axes
    }
}

#[test]
fn the_stages_with_no_fault_are_the_oracle() {
    crate::ops::staged::assert_is_the_oracle(&Quantize, write);
}
