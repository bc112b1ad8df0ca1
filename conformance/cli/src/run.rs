//! `bitexact run` and `bitexact replay`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bitexact_suite::Level;
use bitexact_suite::tool::{self, Expectations, Options, Report, ReportFolder, Shard};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::backends::{Backends, Choice};
use crate::files::Weights;
use crate::output::{Output, note};

/// The code revision that this binary was built from, if it is known.
pub(crate) const REVISION: Option<&str> = option_env!("BITEXACT_REVISION");

/// Where counterexamples go when there is no report.
const FAILURES: &str = "bitexact-failures";

/// How often an unfinished report is brought up to date.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

const LEVELS: [Level; 3] = [Level::Quick, Level::Full, Level::Exhaustive];

pub(crate) fn level_parser() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(LEVELS.map(Level::name))
        .map(|name| LEVELS.into_iter().find(|level| level.name() == name).unwrap_or_default())
}

/// Check backends against the oracle; with none named, every available one
#[derive(Args)]
#[command(after_help = "\
Examples:
  bitexact run --backend simd --op 'state.*'
  bitexact run --exec 'python my_kernel.py' --report report
  bitexact run --exec ./my_kernel --expect known.toml --shard 1/4 --report shard-1
  bitexact run --exec ./my_kernel --strict --cases bitexact-failures
  bitexact run --backend half --level exhaustive
  bitexact run --tensors model.safetensors")]
pub(crate) struct Run {
    #[command(flatten)]
    choice: Choice,
    /// The ops to check [default: all that a backend offers]
    #[arg(long, value_name = "GLOB")]
    op: Vec<String>,
    /// The classes of inputs to run [default: all]
    #[arg(long, value_name = "GLOB")]
    class: Vec<String>,
    /// Also run the case files under this folder, as the class `cases`
    #[arg(long, value_name = "DIR")]
    cases: Vec<PathBuf>,
    /// Exit 2 unless the run is complete
    #[arg(long)]
    strict: bool,
    /// How much to test
    #[arg(long, default_value = "quick", value_parser = level_parser())]
    pub(crate) level: Level,
    /// The seed of the generators
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Also make cases from the tensors and quantised layers of this checkpoint
    #[arg(long, value_name = "FILE")]
    tensors: Option<PathBuf>,
    /// A TOML list of known failures
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Run only part I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Write JSON, Markdown, JUnit and HTML reports to this folder
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Replace a report that is already there
    #[arg(long, requires = "report")]
    overwrite: bool,
    /// Save the backends' outputs in the report, for `golden check` to judge again
    #[arg(long, requires = "report")]
    evidence: bool,
}

/// Prints a report, with the reasons for an exit code of 2 on standard error.
pub(crate) fn conclude(report: &Report, output: Output) -> Result<u8> {
    output.show(report, Report::to_terminal)?;
    report.problems().iter().for_each(|problem| note(&format!("error: {problem}")));
    Ok(report.exit_code())
}

impl Run {
    pub(crate) fn run(self, backends: &Backends, output: Output) -> Result<u8> {
        let candidates = backends.chosen(&self.choice)?;
        let checkpoint = self.tensors.as_deref().map(Weights::open).transpose()?;
        let mut options = Options {
            ops: self.op,
            classes: self.class,
            case_folders: self.cases,
            strict: self.strict,
            level: self.level,
            seed: self.seed,
            shard: self.shard,
            expectations: self
                .expect
                .as_deref()
                .map(Expectations::read)
                .transpose()?
                .unwrap_or_default(),
            checkpoint: checkpoint.map(|checkpoint| Arc::new(checkpoint) as _),
            failure_folder: Some(FAILURES.into()),
            saves_expected_failures: self.report.is_some(),
            evidence_folder: self.report.clone().filter(|_| self.evidence),
            revision: REVISION.map(str::to_owned),
            shows_progress: true,
        };
        let Some(path) = &self.report else {
            return conclude(&tool::run(&candidates, &options, &mut |_| {})?, output);
        };

        options.validate()?;
        let folder = ReportFolder::claim(path, self.overwrite)?;
        options.failure_folder = Some(folder.failures());
        // From here on there is a report, marked as unfinished, whatever becomes of this process.
        folder.write(&Report::new(&options))?;
        let mut last_written = Instant::now();
        let mut report = tool::run(&candidates, &options, &mut |so_far| {
            // If this fails then so does the last write, which reports it.
            if last_written.elapsed() > REPORT_INTERVAL && folder.write(so_far).is_ok() {
                last_written = Instant::now();
            }
        })?;
        report.add_mutation_score(options.shows_progress);
        folder.write(&report)?;
        let exit_code = conclude(&report, output)?;
        note(&format!("report: {}", folder.page().display()));
        Ok(exit_code)
    }
}

/// Run one saved case on one backend
#[derive(Args)]
#[command(
    after_help = "Example:\n  bitexact replay bitexact-failures/CASE.safetensors --exec 'python my_kernel.py'"
)]
pub(crate) struct Replay {
    /// A counterexample, golden vector or piece of evidence
    case: PathBuf,
    #[command(flatten)]
    choice: Choice,
}

impl Replay {
    pub(crate) fn run(self, backends: &Backends, output: Output) -> Result<u8> {
        conclude(&tool::replay(&self.case, backends.single(&self.choice)?)?, output)
    }
}
