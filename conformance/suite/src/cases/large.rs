//! The `large` class: the shapes of real models, tiled with the values of the aimed classes.

use bitexact_api::{Case, View};

use super::choices::Choice;
use super::{Cases, LARGE};
use crate::op::floats::scrubbed;
use crate::op::limits::Bound;
use crate::op::sizes::{cross, viewed};
use crate::op::{Class, Draw, Effort, Form, Level, Limits, Op, Tiling, Trial};

/// Each shape goes to as many settings as make about this many elements.
const ELEMENTS_PER_SHAPE: usize = 1 << 18;

/// The same for a shape with more rows than a launch axis holds. Each format may have its own launch.
const ELEMENTS_PER_TALL_SHAPE: usize = 1 << 23;

/// The values in a case for each class that it draws on.
const VALUES_PER_SOURCE: usize = 2048;

/// The most settings that one shape goes to.
const REPEATS: usize = 16;

/// The most bytes of inputs and outputs in one case. They keep a quick run within 1 GiB.
fn byte_ceiling(level: Level) -> usize {
    if level == Level::Quick { 200 << 20 } else { 600 << 20 }
}

fn is_matrix(op: &dyn Op) -> bool {
    !matches!(op.signature().form, Form::Axes(_))
}

/// One case of the class.
struct Slot {
    shape: Vec<usize>,
    level: Level,
    /// How many slots of the same shape come before it.
    repeat: usize,
    view: Option<View>,
}

fn slots(cases: &Cases, level: Level) -> Vec<Slot> {
    let choices = cases.all_choices().len();
    let mut slots = Vec::new();
    if level == Level::Quick && cases.may_have_views() {
        let viewed = cross(&viewed(cases.op().signature().form), &[View::Strided, View::Offset]);
        slots.extend(viewed.into_iter().map(|(shape, view)| Slot {
            shape,
            level,
            repeat: 0,
            view: Some(view),
        }));
    }
    for shape in cases.op().large_shapes(level) {
        let len: usize = shape.iter().product();
        let is_tall = shape.first().is_some_and(|&rows| rows > 65_535) && shape.len() > 1;
        let budget = if is_tall { ELEMENTS_PER_TALL_SHAPE } else { ELEMENTS_PER_SHAPE };
        // A scan's row stands for a whole state, so its shapes cost more than they seem to.
        let repeats = if is_matrix(cases.op()) {
            (budget / len.max(1)).clamp(1, choices.min(REPEATS))
        } else {
            1
        };
        slots.extend((0..repeats).map(|repeat| Slot {
            shape: shape.clone(),
            level,
            repeat,
            view: None,
        }));
    }
    slots
}

/// The limits, with no more elements than keep a case like `source` under the level's ceiling.
fn within_ceiling(op: &dyn Op, limits: &Limits, source: &Case, level: Level) -> Option<Limits> {
    let mut limits = limits.clone();
    if is_matrix(op) {
        let values: usize = op.shape(source)?.iter().product();
        let outputs = op.oracle(source).ok()?;
        let tensors = source.inputs.iter().chain(outputs.iter()).map(|(_, tensor)| tensor);
        let sizes = tensors.filter(|tensor| tensor.len() > 1).map(|tensor| tensor.bytes().len());
        // A small source has much that does not grow with it, and no value takes more than two words.
        let bytes_per_value = (sizes.sum::<usize>() / values.max(1)).clamp(1, 16);
        let ceiling = Bound { most: byte_ceiling(level) / bytes_per_value, ..Bound::ANY };
        limits.bounds.insert("elements", limits.bound("elements").and(ceiling));
    }
    Some(limits)
}

fn trial(cases: &Cases, choice: &Choice, slot: &Slot, draw: &mut Draw) -> Option<Trial> {
    let (op, scope) = (cases.op(), cases.scope_of(choice));
    // A small matrix has no room for the values of every class, and making them takes time.
    let room = slot.shape.iter().product::<usize>() / VALUES_PER_SOURCE;
    let sources = cases.sources(choice, if is_matrix(op) { room.max(3) } else { usize::MAX }, draw);
    let limits = within_ceiling(op, &scope.limits, sources.first()?, slot.level)?;
    let shape = op.fit(&sources[0], &slot.shape, &limits, draw)?;
    // Aimed values that are each valid may not be so together, and then plain ones have to do.
    [&sources[..], &sources[..1]].into_iter().find_map(|sources| {
        let case = op.enlarged(&Tiling { sources, shape: &shape, from: None }, draw)?;
        let trial = cases.offered.admitted(scrubbed(op, case, scope.without).into())?;
        (trial.expected(op).is_ok() && op.keeps_contract(&trial)).then_some(trial)
    })
}

pub(super) fn class(cases: &Cases) -> Class {
    let mut all = slots(cases, Level::Quick);
    let quick = all.len();
    all.extend(slots(cases, Level::Full));
    let cases = cases.clone();
    Class::fallible(LARGE, Effort::Large(quick), all.len(), move |draw, index| {
        let (slot, choices) = (&all[index], cases.choices());
        if slot.repeat >= choices.len() {
            return Ok(None);
        }
        // Counted from the end, so that the largest shape goes to the plainest setting.
        let last = if index < quick { quick - 1 } else { all.len() - 1 };
        let choice = &choices[(last - index) % choices.len()];
        Ok(trial(&cases, choice, slot, draw).map(|mut trial| {
            trial.case.view = slot.view;
            trial
        }))
    })
}
