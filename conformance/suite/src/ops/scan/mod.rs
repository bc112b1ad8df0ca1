//! `state.scan`.

mod alike;
mod bounded_classes;
mod contracts;
mod draft;
mod exact_classes;
mod faults;
mod model;
mod own;
mod sequence;
mod shapes;

use bitexact_api::{Case, Container, Dtype, Tensor, Tensors, f16};
use bitexact_oracle::state::{self, Layout, WIDTH};

use super::invalid::with_element;
use super::state::{layouts, packed};
use crate::compare::Difference;
use crate::judge::Verdict;
use crate::op::values::NON_FINITE;
use crate::op::{
    Answer, Axis, Class, Contract, Draw, Form, Kernel, Level, Limits, Op, Scope, Signature, Tiling,
    Trial, Variant, Weights, Workload, refused, without,
};

pub(super) struct Scan;

const INPUTS: &[(&str, Dtype)] = &[
    ("x", Dtype::F16),
    ("dt", Dtype::F16),
    ("A", Dtype::F32),
    ("B", Dtype::F16),
    ("C", Dtype::F16),
    ("D", Dtype::F16),
    ("dt_bias", Dtype::F32),
    ("table", Dtype::U8),
    ("lo", Dtype::U8),
    ("hi", Dtype::U8),
    ("q4", Dtype::U8),
    ("s8", Dtype::F16),
    ("s4", Dtype::F16),
];

const OUTPUTS: &[(&str, Dtype)] = &[
    ("y", Dtype::F16),
    ("lo", Dtype::U8),
    ("hi", Dtype::U8),
    ("q4", Dtype::U8),
    ("s8", Dtype::F16),
    ("s4", Dtype::F16),
];

/// The classes whose scales or inputs are subnormal. No zeroing of inputs would keep their point.
const OF_SUBNORMALS: [&str; 3] = ["exact-tiny", "exact-subnormal-inputs", "bounded-tiny"];

fn invalid(layouts: [Layout; 4]) -> Class {
    let not_finite = [f16::NAN, f16::NEG_INFINITY];
    let spoilers = ["x", "dt", "B", "C", "D"]
        .into_iter()
        .fold(packed::spoilers(), |spoilers, input| spoilers.values(input, &not_finite));
    spoilers
        .values("A", &NON_FINITE)
        .values("dt_bias", &NON_FINITE)
        .values("table", &[128u8, 255])
        .with(|_, case| {
            let repeated = case.inputs["table"].bytes()[WIDTH];
            with_element(case, "table", 2 * WIDTH - 1, repeated)
        })
        // The readout overflows, and then a scale does while the readout stays finite.
        .with(|_, case| with_element(with_element(case, "D", 0, f16::MAX), "x", 0, f16::MAX))
        .with(|_, case| {
            let silent =
                Tensor::new(case.inputs["C"].shape(), vec![f16::ZERO; case.inputs["C"].len()]);
            with_element(case.with_input("C", silent), "dt_bias", 3, 2f32.powi(40))
        })
        .with(|_, case| sequence::tokens(&case, 0..0))
        .with(|_, case| (heads(&case, "head", 1).remove)(0..1).unwrap_or(case))
        .shorter("B")
        .shorter("dt")
        .dtype("x", Dtype::BF16)
        .class(move |draw| {
            let layout = draw.pick(&layouts);
            exact_classes::ordinary(draw, layout, [2, 3, 4, 3, 2]).into_case()
        })
}

/// The heads, in steps of `step`.
fn heads(case: &Case, name: &'static str, step: usize) -> Axis {
    let inputs = [("x", 2), ("dt", 2), ("A", 0), ("D", 0), ("dt_bias", 0)]
        .into_iter()
        .chain(packed::NAMES.map(|name| (name, 1)));
    Axis::along(
        name,
        case,
        &inputs.map(|(input, dimension)| (input, dimension, step)).collect::<Vec<_>>(),
    )
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        "state.scan"
    }

    fn signature(&self) -> Signature {
        Signature::new(INPUTS, OUTPUTS)
            .choice("layout", Layout::ALL.map(Layout::name))
            .form(Form::Axes(&shapes::AXES))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (inputs, (layout, rows, initial)) = (sequence::of(case)?, packed::from_inputs(case)?);
        let (y, state) = state::scan(&inputs, &initial, layout).map_err(refused)?;
        Ok(packed::to_tensors(state, layout, rows)
            .with("y", Tensor::new(case.inputs["x"].shape(), y)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let layouts = layouts(scope);
        let mut classes =
            [exact_classes::all(layouts), bounded_classes::all(layouts), vec![invalid(layouts)]]
                .concat();
        classes.retain(|class| !(scope.without.subnormal && OF_SUBNORMALS.contains(&&*class.name)));
        classes
    }

    fn variants(&self) -> Vec<Variant> {
        faults::variants()
    }

    /// One layer of an 8B Mamba-2 model. The long case is exact, so that the very call that is
    /// timed can be checked.
    fn workloads(&self) -> Vec<Workload> {
        let layer = |tokens| [1, tokens, 128, 64, 8];
        vec![
            Workload::new("1-token", move |draw| {
                bounded_classes::tight(draw, Layout::ALL[0], layer(1))
            }),
            Workload::new("128-tokens", move |draw| {
                exact_classes::ordinary(draw, Layout::ALL[0], layer(128))
            }),
        ]
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        Some(bounded_classes::on_weights(draw, layouts(scope)[0], &weights.values))
    }

    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        shapes::of(case).map(Vec::from)
    }

    fn extents(&self, shape: &[usize]) -> Vec<(&'static str, usize)> {
        shapes::extents(shape)
    }

    fn fit(&self, _: &Case, wanted: &[usize], limits: &Limits, _: &mut Draw) -> Option<Vec<usize>> {
        shapes::fit(wanted.try_into().ok()?, limits).map(Vec::from)
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        shapes::gathered(tiling.sources.first()?, tiling.shape.try_into().ok()?, draw)
    }

    fn large_shapes(&self, level: Level) -> Vec<Vec<usize>> {
        shapes::large(level)
    }

    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        shapes::enlarged(tiling.sources, tiling.shape.try_into().ok()?, draw)
    }

    /// The order of a sum decides the sign of a zero.
    fn tolerates(&self, _: &Case, difference: &Difference<'_>) -> bool {
        difference.output == "y" && (difference.expected | difference.got) & 0x7FFF == 0
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let Ok(geometry) = sequence::of(case).map(|inputs| inputs.geometry) else {
            return Vec::new();
        };
        let (group_count, per_group) = (geometry.groups, geometry.heads / geometry.groups);

        let whole = case.clone();
        let tokens = Axis::new("token", geometry.tokens, move |gone| {
            let rest = (sequence::token_axis(&whole).remove)(gone.clone())?;
            // Tokens that go from the front leave their effect in the initial state.
            if gone.start > 0 {
                Some(rest)
            } else {
                Some(packed::with_state(rest, &Scan.oracle(&sequence::tokens(&whole, gone)).ok()?))
            }
        });
        let whole = case.clone();
        let groups =
            Axis::new("group", group_count, move |gone| {
                let rest = (heads(&whole, "group", per_group).remove)(gone.clone())?;
                [("B", 2), ("C", 2), ("table", 0)].into_iter().try_fold(
                    rest,
                    |rest, (input, dimension)| {
                        Some(rest.with_input(
                            input,
                            without(&whole.inputs[input], dimension, gone.clone())?,
                        ))
                    },
                )
            });
        let whole = case.clone();
        let heads_of_groups = Axis::new("head", per_group, move |gone| {
            (0..group_count).rev().try_fold(whole.clone(), |rest, group| {
                (heads(&rest, "head", 1).remove)(
                    group * per_group + gone.start..group * per_group + gone.end,
                )
            })
        });
        let batch =
            packed::axis("batch", case, 0, &["x", "dt", "B", "C"].map(|input| (input, 0, 1)));
        vec![tokens, batch, groups, heads_of_groups, packed::axis("row", case, 2, &[("x", 3, 1)])]
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        sequence::with_identity_table(case).into_iter().collect()
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(contracts::judge(trial, kernel))
    }

    fn keeps_contract(&self, trial: &Trial) -> bool {
        let is_exact = || sequence::of(&trial.case).is_ok_and(|inputs| sequence::is_exact(&inputs));
        !matches!(trial.contract, Contract::Oracle | Contract::Law(_)) || is_exact()
    }

    fn read_contract(&self, file: &Container, case: &Case) -> Result<Contract, String> {
        own::read(file, case)
    }

    fn contract_of_call(&self, case: &Case) -> Option<Contract> {
        match sequence::of(case) {
            Ok(inputs) if !sequence::is_exact(&inputs) => {
                (inputs.geometry.tokens == 1).then(|| own::ScanContract::Bounded.into())
            }
            _ => Some(Contract::Oracle),
        }
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        Some(alike::alike(case, model, got).unwrap_or(false))
    }
}
