//! What to run, and where its files go.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::Plan;
use super::checkpoint::{Checkpoint, Sample};
use crate::cases::class_names;
use crate::error::Error;
use crate::expect::Expectations;
use crate::op::{Level, Op};
use crate::report::Report;
use crate::selection::{Shard, glob_matches};
use crate::text;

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

impl Report {
    /// A run that has not yet checked anything.
    pub fn new(options: &Options) -> Self {
        Self {
            schema_version: crate::report::SCHEMA_VERSION,
            passed: false,
            complete: false,
            finished: false,
            summary: Default::default(),
            problems: Vec::new(),
            errors: Vec::new(),
            notes: Vec::new(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            revision: options.revision.clone(),
            platform: format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            level: options.level,
            seed: options.seed,
            op_globs: options.ops.clone(),
            class_globs: options.classes.clone(),
            strict: options.strict,
            is_replay: false,
            shard: options.shard,
            checkpoint: None,
            backends: Vec::new(),
            mutants: None,
            benchmarks: None,
        }
    }
}
