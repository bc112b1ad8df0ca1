//! `b93.dequantize`.

use std::ops::Range;

use bitexact_api::signature::Grouping;
use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::b93;

use super::groups::{Plan, grouped};
use crate::op::tile::gather;
use crate::op::values::NON_FINITE;
use crate::op::variant::tail_unwritten;
use crate::op::{
    Answer, Axis, Class, Draw, Op, Scope, Signature, Tiling, Trial, Variant, Weights, Workload,
    refused,
};
use crate::ops::invalid::{Spoilers, with_element};

pub(super) struct Dequantize;

fn case(plan: &Plan, codes: Vec<u16>, scales: Vec<f32>) -> Case {
    plan.case(Dequantize.name())
        .with_attr("shape", plan.shape.clone())
        .with_input("codes", Tensor::vector(codes))
        .with_input("scales", Tensor::vector(scales))
}

/// Any codes, with many at the two ends and at zero.
fn with_scales(draw: &mut Draw, plan: &Plan, scale: fn(&mut Draw) -> f32) -> Case {
    let top = plan.top() as usize;
    let codes = draw.vec(
        plan.len(),
        |draw| if draw.one_in(8) { draw.below(3) * top } else { draw.size(0..=2 * top) } as u16,
    );
    case(plan, codes, draw.vec(plan.groups().count(), scale))
}

fn ordinary_scale(draw: &mut Draw) -> f32 {
    draw.magnitude(-16..=0)
}

/// The case with only some rows and columns. Each new group takes the scale of its first value.
fn keeping(whole: &Case, rows: &[usize], columns: &[usize]) -> Option<Case> {
    let (grouping, codes, scales) = Grouping::of_dequantize(whole).ok()?;
    let shape = if grouping.shape.len() > 1 {
        vec![rows.len(), columns.len()]
    } else {
        vec![columns.len()]
    };
    let (width, size, per_row) = (grouping.columns, grouping.group_size, grouping.groups_per_row());
    let codes =
        rows.iter().flat_map(|row| columns.iter().map(move |column| codes[row * width + column]));
    let scales = rows.iter().flat_map(|row| {
        columns.chunks(size).map(move |group| scales[row * per_row + group[0] / size])
    });
    let mut smaller =
        case(&Plan::new(&shape, grouping.digits, size), codes.collect(), scales.collect());
    smaller.view = whole.view;
    Some(smaller)
}

fn all_but(len: usize, gone: Range<usize>) -> Vec<usize> {
    (0..len).filter(|index| !gone.contains(index)).collect()
}

/// The op with `value` in place of its arithmetic, and `group` in place of a value's own group.
fn with(
    value: fn(f32, f32, f32) -> f32,
    group: fn(usize, usize, usize) -> usize,
) -> impl Fn(&Case) -> Answer {
    move |case| {
        let (grouping, codes, scales) = Grouping::of_dequantize(case)?;
        let plan = Plan::from(grouping);
        let groups =
            plan.groups().enumerate().flat_map(|(own, range)| range.map(move |index| (own, index)));
        let values = groups.map(|(own, index)| {
            value(codes[index].into(), plan.top(), scales[group(own, index, plan.group_size)])
        });
        Ok(Tensors::one("values", Tensor::new(&plan.shape, values.collect())))
    }
}

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "b93.dequantize"
    }

    fn signature(&self) -> Signature {
        let inputs = &[("codes", Dtype::U16), ("scales", Dtype::F32)];
        grouped(Signature::new(inputs, &[("values", Dtype::F32)])).open("shape")
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (Grouping { shape, digits, group_size, .. }, codes, scales) =
            Grouping::of_dequantize(case)?;
        let values = b93::dequantize(codes, scales, &shape, digits, group_size).map_err(refused)?;
        Ok(Tensors::one("values", Tensor::new(&shape, values)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let of = |name, scale| {
            Class::each(name, Plan::usual(scope), move |draw, plan| with_scales(draw, plan, scale))
        };
        let spoilable = Plan::both(scope, &[3, 69], 32);
        let above_the_top = (0..6).fold(Spoilers::default(), |spoilers, _| {
            spoilers.with(|draw, case| {
                let capacity = 93u16.pow(case.attrs.int("digits", 1..=2).unwrap_or(2) as u32);
                with_element(case, "codes", draw.place(3 * 69), capacity)
            })
        });
        vec![
            of("ordinary", ordinary_scale),
            of("any-scales", Draw::finite),
            of("subnormal-scales", Draw::subnormal),
            of("extreme-scales", Draw::extreme),
            Class::each("uniform-groups", Plan::usual(scope), |draw, plan| {
                let top = plan.top() as u16;
                let codes = plan.groups().flat_map(|group| {
                    std::iter::repeat_n(draw.pick(&[top, top, 0, top - 1, 2 * top]), group.len())
                });
                case(plan, codes.collect(), draw.vec(plan.groups().count(), Draw::extreme))
            }),
            Class::each("sizes", Plan::sizes(scope), |draw, plan| {
                with_scales(draw, plan, ordinary_scale)
            }),
            above_the_top
                .values("codes", &[0x8000u16, u16::MAX])
                .values("scales", &NON_FINITE)
                .attr("digits", &[0, 3])
                .attr("group_size", &[0])
                .shorter("codes")
                .shorter("scales")
                .dtype("codes", Dtype::I16)
                .class(move |draw| {
                    let plan = &spoilable[draw.below(2)];
                    with_scales(draw, plan, ordinary_scale)
                }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let right: fn(f32, f32, f32) -> f32 = |code, top, scale| (code - top) * scale;
        let own: fn(usize, usize, usize) -> usize = |own, _, _| own;
        let order = "Subtract top as a signed integer, then multiply once in f32.";
        vec![
            Variant::fault(
                "distributes",
                "computes code * scale - top * scale, which rounds three times",
                order,
                with(|code, top, scale| code * scale - top * scale, own),
            ),
            Variant::fault(
                "unsigned-subtraction",
                "subtracts top from an unsigned code, which wraps",
                order,
                with(
                    |code, top, scale| f32::from((code as u16).wrapping_sub(top as u16)) * scale,
                    own,
                ),
            ),
            Variant::fault(
                "groups-span-rows",
                "counts groups over the flat tensor; each row starts a new group",
                "The group of a value is row * groups_per_row + column / group_size.",
                with(right, |_, index, size| index / size),
            )
            .like("bitsandbytes-foundation/bitsandbytes/pull/1884"),
            tail_unwritten("values", 8),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| {
            with_scales(draw, &Plan::new(shape, 1, 64), ordinary_scale)
        })
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let plan = Plan::any(scope, weights.shape(), draw);
        let quantized =
            b93::quantize(&weights.values, &plan.shape, plan.digits, plan.group_size).ok()?;
        Some(case(&plan, quantized.codes, quantized.scales).into())
    }

    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        case.attrs.shape("shape").ok()
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let plan_of = |case| Some(Plan::from(Grouping::of_dequantize(case).ok()?.0));
        let plans: Vec<Plan> = tiling.sources.iter().map(plan_of).collect::<Option<_>>()?;
        let plan = Plan { shape: tiling.shape.to_vec(), ..plans.first()?.clone() };
        let [values, groups] = plan.tiled(&plans, tiling, draw)?;
        let codes = gather(tiling.sources, "codes", 1, &values, &[plan.len()])?;
        let scales = gather(tiling.sources, "scales", 1, &groups, &[groups.len()])?;
        let reshaped = tiling.sources[0].clone().with_attr("shape", plan.shape);
        Some(reshaped.with_input("codes", codes).with_input("scales", scales))
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let Ok((Grouping { rows, columns, .. }, _, _)) = Grouping::of_dequantize(case) else {
            return Vec::new();
        };
        let (by_row, by_column) = (case.clone(), case.clone());
        vec![
            Axis::new("row", rows, move |gone| {
                keeping(&by_row, &all_but(rows, gone), &all_but(columns, 0..0)).filter(|_| rows > 1)
            }),
            Axis::new("column", columns, move |gone| {
                keeping(&by_column, &all_but(rows, 0..0), &all_but(columns, gone))
            }),
        ]
    }
}
