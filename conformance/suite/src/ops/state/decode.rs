//! `state.decode`.

use bitexact_api::{Case, Dtype, Tensor, Tensors, f16};
use bitexact_oracle::state::{self, Layout, Packed, Tier, WIDTH};

use super::codec;
use super::{BENCHMARK_ROWS, layouts, packed, row_shapes};
use crate::op::variant::with_output;
use crate::op::{
    Answer, Axis, Class, Draw, Form, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Workload, refused, sizes,
};
use crate::ops::staged::{self, Change};

pub(super) struct Decode;

fn case(layout: Layout, rows: &[usize], state: Packed) -> Case {
    let case = Case::new(Decode.name()).with_attr("layout", layout.name());
    packed::with_state(case, &packed::to_tensors(state, layout, rows))
}

fn any_codes(draw: &mut Draw, layout: Layout, rows: &[usize], scale: fn(&mut Draw) -> f16) -> Case {
    case(
        layout,
        rows,
        packed::any_codes(draw, layout, rows.iter().product(), |draw, _| scale(draw)),
    )
}

fn of_scales(scope: &Scope, name: &str, scale: fn(&mut Draw) -> f16) -> Class {
    Class::each(name, layouts(scope), move |draw, &layout| any_codes(draw, layout, &[200], scale))
}

fn ordinary_scale(draw: &mut Draw) -> f16 {
    f16::from_bits(draw.size(0x0400..=0x4400) as u16)
}

fn outputs(rows: &[usize], state: Vec<f32>) -> Tensors {
    Tensors::one("state", Tensor::new(&[rows, &[WIDTH]].concat(), state))
}

fn read(case: &Case, changes: &[&Change]) -> Answer {
    let (layout, rows, packed) = packed::from_inputs(case)?;
    Ok(outputs(rows, codec::decode(&packed, layout, changes)?))
}

impl Op for Decode {
    fn name(&self) -> &'static str {
        "state.decode"
    }

    fn signature(&self) -> Signature {
        Signature::new(packed::TENSORS, &[("state", Dtype::F32)])
            .choice("layout", Layout::ALL.map(Layout::name))
            .form(Form::Rows(WIDTH))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (layout, rows, packed) = packed::from_inputs(case)?;
        Ok(outputs(rows, state::decode(&packed, layout).map_err(refused)?))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let layouts = layouts(scope);
        vec![
            of_scales(scope, "any-nibbles", ordinary_scale),
            of_scales(
                scope,
                "subnormal-scales",
                |draw| f16::from_bits(draw.size(1..=0x400) as u16),
            ),
            of_scales(scope, "zero-scales", |draw| {
                draw.pick(&[f16::ZERO, f16::NEG_ZERO, f16::ONE])
            }),
            of_scales(scope, "largest-scales", |draw| {
                f16::from_bits(draw.size(0x7800..=0x7BFF) as u16)
            }),
            Class::each("uniform-rows", layouts, |draw, &layout| {
                let mut state =
                    packed::any_codes(draw, layout, 200, |draw, _| packed::any_scale(draw));
                for nibbles in [&mut state.lo, &mut state.hi, &mut state.q4] {
                    *nibbles = draw.runs([200, nibbles.len() / 200], |draw| {
                        draw.pick(&[0, 0, 0, 0x11, 0x77, 0x88, 0xFF])
                    });
                }
                case(layout, &[200], state)
            }),
            Class::each("reset", layouts, |_, &layout| {
                case(layout, &[3], Packed::zeros(3, layout))
            }),
            Class::each("sizes", sizes::cross(&layouts, &row_shapes()), |draw, (layout, rows)| {
                any_codes(draw, *layout, rows, packed::any_scale)
            }),
            packed::spoilers().class(move |draw| {
                let layout = draw.pick(&layouts);
                any_codes(draw, layout, &[3, 7], ordinary_scale)
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let mistakes = codec::of_decoding().into_iter().map(|fault| fault.variant(read));
        let dead_tier = Variant::around_oracle(
            "dead-tier-unwritten",
            "leaves the previous row's values in the dead tier; it is +0",
            "Write all 128 coordinates of every row.",
            |op, case| {
                let dead = packed::layout_of(case)?.dead();
                with_output(op, case, "state", |bytes, width| {
                    for row in (0..bytes.len()).step_by(WIDTH * width).skip(1) {
                        let previous = row - WIDTH * width;
                        bytes.copy_within(
                            previous..previous + dead.len() * width,
                            row + dead.start * width,
                        );
                    }
                })
            },
        );
        mistakes.chain([dead_tier]).collect()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(codec::of_decoding(), read, [first, second])
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload = |(name, rows): (&str, [usize; 3])| {
            Workload::new(name, move |draw| any_codes(draw, Layout::ALL[0], &rows, ordinary_scale))
        };
        BENCHMARK_ROWS.into_iter().map(workload).collect()
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        let (layout, rows) = (layouts(scope)[0], weights.rows_of(WIDTH)?);
        Some(case(layout, &rows.shape()[..1], state::quantize(rows.values()?, layout).ok()?).into())
    }

    fn steps(&self, case: &Case) -> Steps {
        let layout = packed::layout_of(case).unwrap_or(Layout::ALL[0]);
        let [int8, int4] = Tier::ALL.map(|tier| layout.range(tier).len() / 2);
        Steps::new(WIDTH, &[("lo", int8), ("hi", int8), ("q4", int4), ("s8", 1), ("s4", 1)])
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let rank = case.inputs.get("s8").map_or(0, |scales| scales.shape().len());
        (0..rank).map(|dimension| packed::axis("row", case, dimension, &[])).collect()
    }
}

#[test]
fn the_stages_with_no_fault_are_the_oracle() {
    crate::ops::staged::assert_is_the_oracle(&Decode, read);
}
