//! Every class of an op, inside what a backend offers.

mod choices;
mod inside;
mod large;
mod learning;
mod successive;

use std::sync::{Arc, Mutex, OnceLock};

use bitexact_golden::FILES;

use self::choices::Choice;
use crate::case_file::CaseFile;
use crate::judge::{Verdict, judge};
use crate::offer::Offered;
use crate::op::{Class, Draw, Effort, Kernel, Learner, Op, Scope, Trial};

pub(crate) use self::inside::moved_inside;

/// The shapes of real models.
pub(crate) const LARGE: &str = "large";
/// A case straight after one that is nearly the same.
pub(crate) const SUCCESSIVE: &str = "successive";
pub(crate) const GOLDEN: &str = "golden";
pub(crate) const VIEWS: &str = "views";
/// The user's own case files.
pub(crate) const SAVED: &str = "cases";
pub(crate) const CHECKPOINT: &str = "checkpoint";
/// One case that shows that an op is answered, for a part of a run that has compared nothing.
pub(crate) const IS_ANSWERED: &str = "is-answered";

/// A trial with the name of its class.
type Named = (String, Trial);

/// The generators of one op for one backend. Clones share what a probe has found.
#[derive(Clone)]
pub(crate) struct Cases {
    pub(crate) offered: Arc<Offered>,
    pub(crate) scopes: Arc<Vec<Scope>>,
    /// The classes that the shared ones must not take their values from.
    avoided: Vec<String>,
    /// The choices that the backend does not decline, once it has been asked.
    answered: Arc<OnceLock<Vec<Choice>>>,
    learner: Option<Arc<Mutex<Box<dyn Learner>>>>,
    /// The small trials of the first seeds, if they are kept for use with many kernels.
    kept: Option<Arc<[OnceLock<Vec<Named>>; 3]>>,
}

impl Cases {
    pub(crate) fn new(offered: Offered) -> Self {
        let scopes = Arc::new(offered.scopes());
        let learner =
            offered.op.learner(&offered.settings()).map(|learner| Arc::new(Mutex::new(learner)));
        Self {
            offered: Arc::new(offered),
            scopes,
            avoided: Vec::new(),
            answered: Arc::default(),
            learner,
            kept: None,
        }
    }

    /// For the kernels of the fault catalogue.
    pub(crate) fn of_catalogue(op: &'static dyn Op) -> Self {
        Self::new(Offered::of_catalogue(op))
    }

    /// Makes the small trials of seeds 0 to 2 only once, with the oracle's answers.
    #[cfg(test)]
    pub(crate) fn keeping_trials(self) -> Self {
        Self { kept: Some(Arc::default()), ..self }
    }

    pub(crate) fn op(&self) -> &'static dyn Op {
        self.offered.op
    }

    /// Keeps the values of some classes out of the shared ones, so that it is enough to list those
    /// classes as expected failures.
    pub(crate) fn avoiding(self, is_avoided: impl Fn(&str) -> bool) -> Self {
        let names = self.own_classes().into_iter().map(|class| class.name);
        Self { avoided: names.filter(|name| is_avoided(name)).collect(), ..self }
    }

    /// The op's own classes and `views`, each with the trials of every scope.
    fn own_classes(&self) -> Vec<Class> {
        let mut classes: Vec<Class> = Vec::new();
        for scope in self.scopes.iter() {
            let mut own = self.op().classes(scope);
            if own.iter().all(|class| class.name != VIEWS) {
                own.push(Class::views(&own));
            }
            for class in own.into_iter().map(|class| inside::class(&self.offered, scope, class)) {
                match classes.iter_mut().find(|other| other.name == class.name) {
                    Some(other) => *other = other.clone().followed_by(class),
                    None => classes.push(class),
                }
            }
        }
        classes
    }

    /// Every class that needs no file of the user's, in the order of a run.
    pub(crate) fn classes(&self) -> Vec<Class> {
        let mut classes = self.own_classes();
        classes.extend([self.golden(), successive::class(self), large::class(self)]);
        classes
    }

    /// The trials of the quick level, with their classes' names, apart from the large ones.
    pub(crate) fn small_trials(&self, seed: u64) -> Box<dyn Iterator<Item = Named> + '_> {
        let op = self.op().name();
        let small = self.classes().into_iter().filter(|class| class.name != LARGE);
        let made = small.flat_map(move |class| {
            class.quick_trials(op, seed).map(move |trial| (class.name.clone(), trial))
        });
        match self.kept.as_ref().and_then(|kept| kept.get(seed as usize)) {
            Some(kept) => Box::new(kept.get_or_init(|| made.collect()).iter().cloned()),
            None => Box::new(made),
        }
    }

    /// The large trials of the quick level, smallest first.
    pub(crate) fn large_trials(&self, seed: u64) -> impl Iterator<Item = Trial> + use<> {
        large::class(self).quick_trials(self.op().name(), seed)
    }

    fn golden(&self) -> Class {
        let (offered, op) = (Arc::clone(&self.offered), Some(self.op().name()));
        let files: Vec<_> = FILES.iter().filter(|file| file.path.split('/').nth(1) == op).collect();
        Class::fallible(GOLDEN, Effort::Fixed, files.len(), move |_, index| {
            let file = files[index];
            let parsed = CaseFile::parse(file.bytes);
            Ok(offered.admitted(parsed.map_err(|reason| format!("{}: {reason}", file.path))?.trial))
        })
    }

    /// The `is-answered` class: the first trial on which the kernel has an element compared.
    pub(crate) fn first_answered(&self, seed: u64, kernel: &mut Kernel<'_>) -> Class {
        let is_answered = |trial: &Trial| match judge(self.op(), trial, kernel) {
            Verdict::Passed(tally) => tally.compared > 0,
            Verdict::Failed(failed) => failed.compared() > 0 || failed.kind.is_fatal(),
            Verdict::Unsupported(_) | Verdict::Void(_) => false,
        };
        let trials = self.small_trials(seed).map(|(_, trial)| trial);
        let found = trials.filter(|trial| !trial.is_refusal()).find(is_answered);
        Class::fallible(IS_ANSWERED, Effort::Fixed, 1, move |_, _| Ok(found.clone()))
    }
}

/// The name of every class that an op can have.
pub(crate) fn class_names(op: &'static dyn Op) -> Vec<String> {
    let generated = Cases::of_catalogue(op).classes().into_iter().map(|class| class.name);
    generated.chain([SAVED, CHECKPOINT, IS_ANSWERED].map(str::to_owned)).collect()
}

/// Makes generators find their ties in the dtype that the scope's main input is narrowed to.
fn aim(draw: &mut Draw, op: &dyn Op, scope: &Scope) {
    if op.signature().dtypes().len() > 1 {
        draw.dtype = scope.dtype;
    }
}
