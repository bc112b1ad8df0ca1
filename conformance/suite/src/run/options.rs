//! What to run, and where its files go.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use glob::Pattern;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::checkpoint::{Checkpoint, Sample};
use crate::cases::class_names;
use crate::error::Error;
use crate::expect::Expectations;
use crate::op::{Level, Op};
use crate::{ops, text};

/// One of several equal parts of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 1.
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl Shard {
    pub(crate) fn takes(self, turn: usize) -> bool {
        turn % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 1 to N, such as 1/4".to_owned()),
        }
    }
}

/// The settings of a run.
#[derive(Clone, Default)]
pub struct Options {
    /// Globs of op names. None means every op that a backend offers.
    pub ops: Vec<String>,
    /// Globs of class names. None means every class.
    pub classes: Vec<String>,
    /// Folders of case files, to run as the class `cases`.
    pub case_folders: Vec<PathBuf>,
    /// Whether a run that is not complete exits 2.
    pub strict: bool,
    /// How much is tested.
    pub level: Level,
    /// The seed of every generator.
    pub seed: u64,
    /// The part of the run to do.
    pub shard: Option<Shard>,
    /// The user's known failures.
    pub expectations: Expectations,
    /// Real weights to make further cases from.
    pub checkpoint: Option<Arc<dyn Checkpoint>>,
    /// Where counterexamples are saved. With none, they are not.
    pub failure_folder: Option<PathBuf>,
    /// Whether expected failures are saved too.
    pub saves_expected_failures: bool,
    /// The report's folder, if the backends' outputs are to be saved under it.
    pub evidence_folder: Option<PathBuf>,
    /// The code revision of the suite, for the report.
    pub revision: Option<String>,
    /// Whether to show progress on standard error.
    pub shows_progress: bool,
}

impl Options {
    /// Refuses what a run would refuse at its start, so that no report need be begun for it.
    pub fn validate(&self) -> Result<(), Error> {
        Plan::new(self).map(drop)
    }

    /// A glob of classes must match one of some selected op.
    pub(super) fn validate_classes(&self, ops: &[&'static dyn Op]) -> Result<(), Error> {
        for glob in &self.classes {
            let names = || ops.iter().flat_map(|&op| class_names(op));
            if !names().any(|name| glob_matches(glob, &name)) {
                let names: Vec<String> = names().collect();
                let hint = text::suggestion(glob, names.iter().map(String::as_str));
                return Err(Error(format!("no class of the selected ops matches {glob:?}{hint}")));
            }
        }
        Ok(())
    }

    pub(super) fn sample(&self) -> Result<Option<Sample>, Error> {
        self.checkpoint
            .as_ref()
            .map(|source| Sample::new(source, self.level, self.seed))
            .transpose()
    }
}

/// The name of every op.
pub fn op_names() -> Vec<&'static str> {
    ops::all().iter().map(|op| op.name()).collect()
}

/// The inputs, outputs, attributes, dtypes and axes of every op, by its name.
pub fn signatures() -> serde_json::Value {
    ops::all().iter().map(|op| (op.name(), op.signature().to_json())).collect()
}

pub(crate) fn glob_matches(glob: &str, name: &str) -> bool {
    glob == name || Pattern::new(glob).is_ok_and(|pattern| pattern.matches(name))
}

/// The ops that match any of the globs, or all if there are none. A glob must match something.
pub(crate) fn select_ops(globs: &[String]) -> Result<Vec<&'static dyn Op>, Error> {
    if let Some(glob) =
        globs.iter().find(|glob| !op_names().iter().any(|name| glob_matches(glob, name)))
    {
        let hint = Some(text::suggestion(glob, op_names())).filter(|hint| !hint.is_empty());
        return Err(Error(format!(
            "no op matches {glob:?}{}",
            hint.as_deref().unwrap_or("; `bitexact list` shows them")
        )));
    }
    let is_selected =
        |op: &&dyn Op| globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, op.name()));
    Ok(ops::all().iter().copied().filter(is_selected).collect())
}
