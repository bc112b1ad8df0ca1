//! Which classes of which ops a backend is sent.

use bitexact_api::Info;

use super::checkpoint::Sample;
use super::op_run::Share;
use super::saved::SavedCases;
use super::{Options, glob_matches, select_ops};
use crate::cases::Cases;
use crate::error::Error;
use crate::expect::Expectation;
use crate::op::{Class, Effort, Op};
use crate::{offer, ops, text};

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Failures are shrunk and explained.
    Check,
    /// Failures are only counted and shown as they are.
    Count,
    /// Only one case that has an element compared is sought.
    IsAnswered,
}

/// What is selected, before any backend has said what it takes.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) ops: Vec<&'static dyn Op>,
    pub(crate) purpose: Purpose,
    pub(super) sample: Option<Sample>,
    pub(super) saved: SavedCases,
    /// A class to run in place of all others.
    pub(super) only: Option<Class>,
}

impl Plan {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let ops = select_ops(&options.ops)?;
        options.validate_classes(&ops)?;
        let sample = options.sample()?;
        let saved = SavedCases::find(&options.case_folders)?;
        Ok(Self { ops, purpose: Purpose::Check, sample, saved, only: None })
    }

    /// The generators and the selected classes of each selected op that a backend lists.
    pub(crate) fn classes(
        &self,
        info: &Info,
        options: &Options,
        expectations: &[Expectation],
    ) -> Result<Vec<(Cases, Vec<Class>)>, String> {
        let mut work = Vec::new();
        for offered in offer::of_backend(info)? {
            let name = offered.op.name();
            if self.ops.iter().all(|op| op.name() != name) {
                continue;
            }
            let cases = Cases::new(offered)
                .avoiding(|class| expectations.iter().any(|entry| entry.singles_out(name, class)));
            let mut classes = self.only.clone().map_or_else(|| cases.classes(), |only| vec![only]);
            classes.extend((!self.saved.files.is_empty()).then(|| self.saved.class(&cases)));
            classes.extend(self.sample.iter().map(|sample| sample.class(&cases)));
            let is_selected = |class: &Class| {
                class.count(options.level) > 0
                    && options.classes.iter().any(|glob| glob_matches(glob, &class.name))
            };
            classes.retain(|class| options.classes.is_empty() || is_selected(class));
            if !classes.is_empty() || self.purpose == Purpose::IsAnswered {
                work.push((cases, classes));
            }
        }
        Ok(work)
    }

    /// What a backend lists or was given, and will not be checked on.
    pub(crate) fn left_out(&self, info: &Info, work: &[(Cases, Vec<Class>)]) -> Vec<String> {
        let unknown = info.ops.iter().filter(|name| ops::named(name).is_none()).map(|name| {
            let hint = text::suggestion(name, ops::all().iter().map(|op| op.name()));
            format!("the op {name:?}, which the suite does not know{hint}")
        });
        let inside: Vec<_> = work.iter().flat_map(|(cases, _)| self.saved.inside(cases)).collect();
        let outside =
            self.saved.files.iter().map(|(path, _)| path).filter(|path| !inside.contains(path));
        let outside: Vec<String> = outside.map(|path| path.display().to_string()).collect();
        let files = |paths: Vec<String>, why: &str| {
            let count = text::counted(paths.len() as u64, "file");
            (!paths.is_empty()).then(|| format!("{count} {why}: {}", text::some_of(paths)))
        };
        let others = self.saved.others.iter().map(|path| path.display().to_string()).collect();
        unknown
            .chain(files(outside, "of cases outside the selected ops or the offer"))
            .chain(files(others, "with no case in it"))
            .collect()
    }
}

/// The trials of each class that this shard takes. Shards take turns at whole classes, so that each
/// finds the same first failure as a whole run would. Only sweeps are split further.
pub(super) fn shares(op: &dyn Op, classes: &[Class], options: &Options) -> Vec<Share> {
    let first_turn = ops::all().iter().position(|other| other.name() == op.name()).unwrap_or(0);
    let share = |(turn, class): (usize, &Class)| {
        let is_taken = |&index: &usize| {
            let turn = first_turn + turn + if class.effort == Effort::Sweep { index } else { 0 };
            options.shard.is_none_or(|shard| shard.takes(turn))
        };
        (class.clone(), (0..class.count(options.level)).filter(is_taken).collect())
    };
    classes.iter().enumerate().map(share).collect()
}
