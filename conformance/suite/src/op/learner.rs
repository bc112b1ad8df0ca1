//! For an op whose contract depends on what a kernel has shown of itself.

use std::borrow::Cow;

use bitexact_api::{Attrs, Case};

use super::verdict::Verdict;
use super::{Kernel, Trial};

/// The attribute that holds what has been inferred of a kernel.
pub(crate) const INFERRED: &str = "inferred";

/// The attribute that holds what a user's own names stand for.
pub(crate) const DESCRIBED: &str = "described";

/// Starts a note that says which dialect a kernel has. Every form of a report shows these.
pub(crate) const OF_DIALECT: &str = "dialect: ";

/// Starts a note that says that a kernel passed only within the error of approximate division.
pub(crate) const APPROXIMATE: &str = "approximate: ";

/// Whether an attribute is for the suite alone. It is saved with a case, so that a replay is
/// judged as the run was.
pub(crate) fn is_private(attr: &str) -> bool {
    [INFERRED, DESCRIBED].contains(&attr)
}

/// The case as a backend gets it.
pub(crate) fn as_sent(case: &Case) -> Cow<'_, Case> {
    match case.attrs.iter().any(|(name, _)| is_private(name)) {
        true => Cow::Owned(without_attrs(case, is_private)),
        false => Cow::Borrowed(case),
    }
}

pub(crate) fn without_attrs(case: &Case, is_dropped: fn(&str) -> bool) -> Case {
    let mut bare = case.clone();
    bare.attrs = Attrs::default();
    let kept = case.attrs.iter().filter(|(name, _)| !is_dropped(name));
    kept.for_each(|(name, value)| bare.attrs.set(name, value.clone()));
    bare
}

/// Makes aimed trials with the attributes of a case, each with the name of its class.
pub(crate) type Probes<'a> = dyn Fn(&Case) -> Vec<(String, Trial)> + 'a;

/// Judges all of one kernel's trials of an op, and remembers them.
pub(crate) trait Learner: Send {
    fn judge(
        &mut self,
        class: &str,
        trial: &Trial,
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Verdict;

    /// The trial with what has been learnt so far, so that it can be judged alone.
    fn settled(&self, trial: Trial) -> Trial;

    /// What has been learnt, for the report.
    fn notes(&self) -> Vec<String>;
}
