//! What all quantisers share: faults as replaced stages, and the search that finds them.
//!
//! An op turns a case into a [`Task`] for the oracle's staged writer, or a [`Reading`] for its
//! reader. A [`Change`] replaces one stage of either, so any number of them combine.

mod change;
mod diagnosis;
mod faults;
mod inspect;
mod layout_faults;
mod non_finite;
mod read_faults;
mod search;
mod task;

pub(super) use self::change::{Change, Edit, Run, Stage, combined};
pub(super) use self::diagnosis::{Exhibit, Quantiser, diagnose, exhibits, explain};
pub(super) use self::faults::{fault, faults};
pub(super) use self::inspect::{Leeway, Observation, Wrong};
pub(super) use self::layout_faults::layout_faults;
pub(super) use self::non_finite::ignores_nan;
pub(super) use self::read_faults::{read_fault, read_faults};
pub(super) use self::task::{Bytes, Layouts, Reading, Task};

/// Each fault changes one stage of an op's model, so the rest of it must be the plain oracle.
#[cfg(test)]
pub(super) fn assert_is_the_oracle(op: &'static dyn crate::op::Op, run: Run) {
    let trials = crate::cases::Cases::of_catalogue(op).small_trials(0).collect::<Vec<_>>();
    for (class, trial) in trials.into_iter().filter(|(_, trial)| !trial.is_refusal()) {
        let model = run(&crate::op::floats::widened(op, &trial.case), &[]).unwrap();
        let right = trial.expected(op).as_ref().unwrap();
        assert!(crate::compare::outputs(op, &trial.case, right, &model).is_ok(), "{class}");
    }
}
