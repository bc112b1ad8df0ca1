//! `bitexact report`.

use std::path::PathBuf;

use anyhow::Result;
use bitexact_suite::tool::{Report, ReportDiff};
use clap::Subcommand;

use crate::output::{Output, note};
use crate::run::conclude;

/// Merge or compare reports
#[derive(Subcommand)]
#[command(
    after_help = "Examples:\n  bitexact report merge shard-1 shard-2 --output report\n  bitexact report diff last-week today"
)]
pub(crate) enum Command {
    /// Make one report from shards, or from runs of different backends
    Merge {
        /// The reports' folders
        #[arg(required = true, value_name = "DIR")]
        reports: Vec<PathBuf>,
        /// The folder for the merged report
        #[arg(long, value_name = "DIR")]
        output: PathBuf,
        /// Replace a report that is already there
        #[arg(long)]
        overwrite: bool,
        /// Exit 2 unless the merged run is complete
        #[arg(long)]
        strict: bool,
    },
    /// List what newly fails, newly passes and got slower; exits 1 if anything newly fails
    Diff {
        /// The earlier report's folder or JSON file
        old: PathBuf,
        /// The later one's
        new: PathBuf,
    },
}

impl Command {
    pub(crate) fn run(self, output: Output) -> Result<u8> {
        match self {
            Self::Merge { reports, output: folder, overwrite, strict } => {
                conclude(&Report::merge(&reports, &folder, overwrite, strict)?, output)
            }
            Self::Diff { old, new } => {
                let diff = ReportDiff::new(&Report::read(&old)?, &Report::read(&new)?);
                output.show(&diff, ReportDiff::to_terminal)?;
                diff.problems()
                    .iter()
                    .for_each(|problem| note(&format!("error: {}: {problem}", new.display())));
                Ok(diff.exit_code())
            }
        }
    }
}
