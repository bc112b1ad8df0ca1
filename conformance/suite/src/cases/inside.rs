//! Moving a generated trial inside an offer: its dtype, attributes, shape and values.

use std::sync::Arc;

use bitexact_api::{Attrs, Case};

use super::aim;
use crate::offer::Offered;
use crate::op::floats::{narrowed, scrubbed};
use crate::op::{Class, Draw, Effort, Limits, Op, Scope, Tiling, Trial, Without, with_attrs};

/// The most sources that a trial is enlarged from.
const SOURCES: usize = 8;

/// The most pieces that a trial is cut into, to fit under a maximum with all of its values.
const PIECES: usize = 4096;

fn len(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The case in the scope's dtype, and with its attributes. `turn` chooses among those.
pub(super) fn retyped(op: &dyn Op, scope: &Scope, case: Case, turn: usize) -> Case {
    let signature = op.signature();
    let has_all = |setting: &Attrs| {
        setting.iter().all(|(name, value)| case.attrs.get(name).is_none_or(|own| own == value))
    };
    // Settings may differ in which attributes they have, as with a dialect and none.
    let is_own = |setting: &&Attrs| {
        setting.iter().eq(case.attrs.iter().filter(|(name, _)| *name != "shape"))
    };
    let own = scope.settings.iter().find(is_own);
    let setting = own.or_else(|| scope.settings.iter().find(|setting| has_all(setting)));
    let is_default = |setting: &Attrs| {
        let mut missing = setting.iter().filter(|(name, _)| case.attrs.get(name).is_none());
        missing.all(|(name, value)| {
            signature.attrs.iter().any(|attr| attr.name == name && attr.default() == Some(value))
        })
    };
    let case = match setting {
        Some(setting) if is_default(setting) => case,
        Some(setting) => with_attrs(&case, setting),
        None => with_attrs(&case, &scope.settings[turn % scope.settings.len()]),
    };
    narrowed(case, signature.main_input(), scope.dtype)
}

/// How a trial gets a shape that the limits allow.
struct Reshaping<'a> {
    /// Which piece of it is wanted, if it has to be cut up.
    piece: usize,
    /// Makes another trial like it, if it has to grow.
    another: &'a dyn Fn(&mut Draw) -> Option<Case>,
}

fn reshaped(
    op: &dyn Op,
    limits: &Limits,
    case: Case,
    how: &Reshaping<'_>,
    draw: &mut Draw,
) -> Option<Case> {
    if *limits == Limits::default() {
        return Some(case);
    }
    let own = op.shape(&case)?;
    if limits.admit(own.len(), &op.extents(&own)) {
        return (how.piece == 0).then_some(case);
    }
    let shape = op.fit(&case, &own, limits, draw)?;
    let from = how.piece * len(&shape);
    if from > 0 && from >= len(&own) {
        return None;
    }
    let wanted = (len(&shape) / len(&own).max(1)).min(SOURCES);
    let others: Vec<Case> = (1..wanted).filter_map(|_| (how.another)(draw)).collect();
    let mut sources = vec![case];
    for other in others {
        if is_like(&other, &sources[0]) {
            sources.push(other);
        }
    }
    op.tiled(&Tiling { sources: &sources, shape: &shape, from: Some(from) }, draw)
}

/// Whether two cases have the same attributes and dtypes.
fn is_like(case: &Case, other: &Case) -> bool {
    case.attrs == other.attrs && has_dtypes_of(case, other)
}

pub(super) fn has_dtypes_of(case: &Case, other: &Case) -> bool {
    let dtypes = |case: &Case| -> Vec<_> {
        case.inputs.iter().map(|(name, input)| (name.to_owned(), input.dtype())).collect()
    };
    dtypes(case) == dtypes(other)
}

fn moved(
    offered: &Offered,
    scope: &Scope,
    trial: Trial,
    how: &Reshaping<'_>,
    draw: &mut Draw,
) -> Option<Trial> {
    let op = offered.op;
    let case = if trial.is_refusal() {
        // Its attributes may be the very thing that is wrong with it.
        narrowed(trial.case.clone(), op.signature().main_input(), scope.dtype)
    } else if scope.settings.len() == 1 {
        retyped(op, scope, trial.case.clone(), 0)
    } else {
        let turn = draw.below(scope.settings.len());
        retyped(op, scope, trial.case.clone(), turn)
    };
    let case = scrubbed(op, reshaped(op, &scope.limits, case, how, draw)?, scope.without);
    if case == trial.case {
        return offered.admitted(trial);
    }
    let trial = offered.admitted(trial.with_case(case))?;
    // Narrowing or cutting may take away what made a case invalid, or exact.
    let is_valid = trial.expected(op).is_ok();
    (is_valid != trial.is_refusal() && op.keeps_contract(&trial)).then_some(trial)
}

/// A trial moved inside a scope, unless it loses its point on the way.
pub(crate) fn moved_inside(
    offered: &Offered,
    scope: &Scope,
    trial: Trial,
    draw: &mut Draw,
) -> Option<Trial> {
    moved(offered, scope, trial, &Reshaping { piece: 0, another: &|_| None }, draw)
}

/// The pieces that each trial of a class needs. Only those that do not depend on the seed promise
/// every one of their values, and a sweep's parts are all of one size.
fn pieces(op: &dyn Op, scope: &Scope, class: &Class) -> usize {
    let has_maximum = scope.limits.bounds.values().any(|bound| bound.most < usize::MAX);
    let sampled = match class.effort {
        Effort::Fixed if has_maximum => class.len(),
        Effort::Sweep if has_maximum => class.len().min(2),
        _ => 0,
    };
    let needed = |index| {
        let draw = &mut Draw::seeded("pieces");
        aim(draw, op, scope);
        let case = class.make(draw, index).ok()??.case;
        let own = op.shape(&case)?;
        Some(len(&own).div_ceil(len(&op.fit(&case, &own, &scope.limits, draw)?).max(1)))
    };
    (0..sampled).filter_map(needed).max().unwrap_or(1).clamp(1, PIECES)
}

/// Whether a class is about nothing but values that are kept out.
fn is_excluded(class: &str, without: Without) -> bool {
    match class {
        "nans" => without.nan,
        "infinities" => without.infinity,
        "non-finite" => without.nan && without.infinity,
        _ => false,
    }
}

/// The class with each of its trials moved inside a scope.
pub(super) fn class(offered: &Arc<Offered>, scope: &Scope, class: Class) -> Class {
    let (offered, scope, op) = (Arc::clone(offered), scope.clone(), offered.op);
    let pieces = pieces(op, &scope, &class);
    let count = if is_excluded(&class.name, scope.without) { 0 } else { class.len() * pieces };
    Class::fallible(&class.name.clone(), class.effort, count, move |draw, index| {
        aim(draw, op, &scope);
        let (index, piece) = (index / pieces, index % pieces);
        let Some(trial) = class.make(draw, index)? else { return Ok(None) };
        if let Effort::Huge(_) = class.effort {
            return Ok(offered.admitted(trial));
        }
        let is_fresh = class.effort == Effort::Seeded && !trial.is_refusal();
        let another = &|draw: &mut Draw| {
            let other = is_fresh.then(|| class.make(draw, index))?.ok()??;
            Some(retyped(op, &scope, other.case, 0))
        };
        Ok(moved(&offered, &scope, trial, &Reshaping { piece, another }, draw))
    })
}
