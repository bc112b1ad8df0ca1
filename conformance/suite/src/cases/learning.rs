//! Trials that are made to find something out about a kernel, and what is learnt from them.

use std::sync::{MutexGuard, PoisonError};

use bitexact_api::{Attrs, Case};

use super::{Cases, VIEWS, aim, moved_inside};
use crate::judge::{Verdict, judge};
use crate::op::{Contract, Draw, Effort, Kernel, Learner, Scope, Trial, as_sent};

/// The values that the probes of one class and dtype add up to.
const VALUES: usize = 1 << 13;

/// The most probes of one class and dtype. A format with one scale needs many.
const ROUNDS: usize = 24;

impl Cases {
    fn learner(&self) -> Option<MutexGuard<'_, Box<dyn Learner>>> {
        self.learner.as_ref().map(|learner| learner.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The verdict on a trial of a run, given the run's other trials.
    pub(crate) fn judge(&self, class: &str, trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
        match self.learner() {
            Some(mut learner) => learner.judge(class, trial, &|like| self.probes(like), kernel),
            None => judge(self.op(), trial, kernel),
        }
    }

    pub(crate) fn settled(&self, trial: Trial) -> Trial {
        match self.learner() {
            Some(learner) => learner.settled(trial),
            None => trial,
        }
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.learner().map(|learner| learner.notes()).unwrap_or_default()
    }

    /// Trials of each aimed class with the attributes of a case, in every dtype that is offered.
    /// They do not depend on the seed, so that shards learn the same.
    pub(crate) fn probes(&self, like: &Case) -> Vec<(String, Trial)> {
        let sent = as_sent(like);
        let shared = |setting: &Attrs| {
            let setting = as_sent(&crate::op::with_attrs(&Case::new(""), setting)).attrs.clone();
            let is_part = setting.iter().all(|(name, value)| sent.attrs.get(name) == Some(value));
            is_part.then(|| setting.iter().count())
        };
        let all = self.offered.settings().into_iter();
        let Some(setting) = all.filter(|setting| shared(setting).is_some()).max_by_key(shared)
        else {
            return Vec::new();
        };
        let mut scopes: Vec<Scope> = self.offered.scopes_of(&setting);
        scopes.dedup_by_key(|scope| scope.dtype);
        scopes.iter().flat_map(|scope| self.probes_in(scope)).collect()
    }

    fn probes_in(&self, scope: &Scope) -> Vec<(String, Trial)> {
        let op = self.op();
        let draw = &mut Draw::seeded("probes");
        aim(draw, op, scope);
        let mut probes = Vec::new();
        for class in op.classes(scope) {
            let is_about_shapes = class.name.ends_with("sizes") || class.name == VIEWS;
            if class.effort != Effort::Seeded || class.len() == 0 || is_about_shapes {
                continue;
            }
            let mut values = 0;
            for round in 0..ROUNDS {
                let made = class.make(draw, round % class.len()).ok().flatten();
                let plain = made.filter(|trial| matches!(trial.contract, Contract::Oracle));
                let Some(trial) =
                    plain.and_then(|trial| moved_inside(&self.offered, scope, trial, draw))
                else {
                    break;
                };
                values += op.shape(&trial.case).map_or(VALUES, |shape| shape.iter().product());
                probes.push((class.name.clone(), trial));
                if values >= VALUES {
                    break;
                }
            }
        }
        probes
    }
}
