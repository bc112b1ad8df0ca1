//! The settings that the shared classes take turns at, and the aimed values that they draw on.

use bitexact_api::{Attrs, BackendError, Case};

use super::inside::{has_dtypes_of, moved_inside, retyped};
use super::{Cases, VIEWS, aim};
use crate::op::floats::scrubbed;
use crate::op::signature::Values;
use crate::op::sizes::cross;
use crate::op::{Contract, Draw, Effort, Kernel, Scope, Signature, with_attrs};

/// A scope, and one combination of attributes in it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Choice {
    scope: usize,
    pub(super) setting: Attrs,
}

/// The setting once for each typical value of a size that it leaves open.
fn with_typical_sizes(signature: &Signature, setting: &Attrs) -> Vec<Attrs> {
    let mut settings = vec![setting.clone()];
    for attr in signature.attrs.iter().filter(|attr| setting.get(attr.name).is_none()) {
        if let Values::Size { typical: typical @ [_, ..], .. } = attr.values {
            let extend = |(mut setting, size): (Attrs, usize)| {
                setting.set(attr.name, size);
                setting
            };
            settings = cross(&settings, typical).into_iter().map(extend).collect();
        }
    }
    settings
}

/// The choices in an order in which neighbours differ in format, dtype and dialect as far as they
/// can, because the few largest shapes come one after another.
fn interleaved(signature: &Signature, choices: Vec<Choice>) -> Vec<Choice> {
    let is_format = |name: &str| {
        let attr = signature.attrs.iter().find(|attr| attr.name == name);
        attr.is_some_and(|attr| !attr.is_dialect && !matches!(attr.values, Values::Size { .. }))
    };
    let format_of = |choice: &Choice| -> Vec<String> {
        let attrs = choice.setting.iter().filter(|(name, _)| is_format(name));
        attrs.map(|(_, value)| value.to_string()).collect()
    };
    let scopes = choices.iter().map(|choice| choice.scope + 1).max().unwrap_or(1);
    let mut formats: Vec<Vec<String>> = Vec::new();
    let mut seen: Vec<(usize, usize)> = Vec::new();
    let mut keyed = Vec::new();
    for choice in choices {
        let own = format_of(&choice);
        let format = formats.iter().position(|other| *other == own).unwrap_or_else(|| {
            formats.push(own);
            formats.len() - 1
        });
        let round = seen.iter().filter(|&&other| other == (format, choice.scope)).count();
        seen.push((format, choice.scope));
        keyed.push(((round, (choice.scope + format) % scopes, format), choice));
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, choice)| choice).collect()
}

impl Cases {
    pub(super) fn all_choices(&self) -> Vec<Choice> {
        let (signature, mut choices) = (self.op().signature(), Vec::new());
        for (index, scope) in self.scopes.iter().enumerate() {
            let settings = scope.settings.iter();
            let settings = settings.flat_map(|setting| with_typical_sizes(&signature, setting));
            choices.extend(settings.map(|setting| Choice { scope: index, setting }));
        }
        interleaved(&signature, choices)
    }

    /// The choices to use. Until there has been a probe, that is all of them.
    pub(super) fn choices(&self) -> Vec<Choice> {
        self.answered.get().cloned().unwrap_or_else(|| self.all_choices())
    }

    /// Finds out which settings a backend with no offer declines, so that the few large cases are
    /// not spent on them. The answers are not judged, so this must come after the small classes.
    pub(crate) fn probe(&self, kernel: &mut Kernel<'_>) {
        let all = self.all_choices();
        if self.offered.is_explicit || all.len() == 1 || self.answered.get().is_some() {
            return;
        }
        let mut answered = Vec::new();
        for choice in &all {
            let (scope, draw) = (self.scope_of(choice), &mut Draw::seeded("probe"));
            let source = self.sources(choice, 1, draw).pop();
            let trial =
                source.and_then(|case| moved_inside(&self.offered, &scope, case.into(), draw));
            match trial.map(|trial| kernel(&trial.case)) {
                Some(Err(BackendError::Unsupported(_))) => {}
                // Asking again would cost a restart or a timeout each time.
                Some(Err(BackendError::Crashed(_) | BackendError::TimedOut(_))) => return,
                _ => answered.push(choice.clone()),
            }
        }
        self.answered.get_or_init(|| if answered.is_empty() { all } else { answered });
    }

    pub(super) fn scope_of(&self, choice: &Choice) -> Scope {
        self.scopes[choice.scope].only(&choice.setting)
    }

    pub(super) fn may_have_views(&self) -> bool {
        self.avoided.iter().all(|name| name != VIEWS)
    }

    /// One small valid case from the plainest class, and from others up to `count` in all. They
    /// have the choice's attributes, dtype and values, but any shape.
    pub(super) fn sources(&self, choice: &Choice, count: usize, draw: &mut Draw) -> Vec<Case> {
        let (op, scope) = (self.op(), self.scope_of(choice));
        aim(draw, op, &scope);
        let mut classes = op.classes(&scope);
        classes.retain(|class| {
            let is_about_shapes = class.name.ends_with("sizes") || class.name == VIEWS;
            let is_small = matches!(class.effort, Effort::Seeded | Effort::Fixed);
            is_small && class.len() > 0 && !is_about_shapes && !self.avoided.contains(&class.name)
        });
        if (2..classes.len()).contains(&count) {
            draw.shuffle(&mut classes[1..]);
        }
        let mut sources: Vec<Case> = Vec::new();
        for class in classes {
            if sources.len() == count {
                break;
            }
            let index = draw.below(class.len());
            let Ok(Some(trial)) = class.make(draw, index) else { continue };
            if !matches!(trial.contract, Contract::Oracle) {
                continue;
            }
            let case = retyped(op, &scope, with_attrs(&trial.case, &choice.setting), 0);
            let case = scrubbed(op, case, scope.without);
            let fits_in = sources.first().is_none_or(|first| has_dtypes_of(&case, first));
            if fits_in && op.oracle(&case).is_ok() {
                sources.push(case);
            }
        }
        sources
    }
}
