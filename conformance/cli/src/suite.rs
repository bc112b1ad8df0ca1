//! The commands about the suite itself: `list`, `identify`, `mutants` and `golden`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use bitexact_suite::tool::{
    self, GoldenCheck, Identification, MutationScore, SCHEMA_VERSION, columns, counted, one_line,
};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use crate::backends::{Backends, Choice};
use crate::output::{Output, note};

#[derive(Default, Serialize)]
struct Listed {
    name: String,
    available: bool,
    /// Why it is not available.
    reason: Option<String>,
    version: Option<String>,
    device: Option<String>,
    emulated: bool,
    ops: Vec<String>,
}

impl Listed {
    fn row(&self) -> Vec<String> {
        let state = if !self.available {
            "unavailable"
        } else if self.emulated {
            "available (emulated)"
        } else {
            "available"
        };
        let about =
            [Some(counted(self.ops.len() as u64, "op")), self.version.clone(), self.device.clone()];
        let about = self
            .reason
            .clone()
            .unwrap_or_else(|| about.into_iter().flatten().collect::<Vec<_>>().join(", "));
        vec![format!("  {}", self.name), state.to_owned(), one_line(&about)]
    }
}

pub(crate) fn list(backends: &Backends, output: Output) -> Result<u8> {
    let describe = |candidate: &tool::Candidate| {
        let name = candidate.name().to_owned();
        match candidate.open().map(|backend| backend.info()) {
            Ok(info) => Listed {
                name,
                available: true,
                reason: None,
                version: info.version,
                device: info.device,
                emulated: info.emulated,
                ops: info.ops,
            },
            Err(reason) => Listed { name, reason: Some(reason), ..Listed::default() },
        }
    };
    let (ops, listed): (_, Vec<Listed>) =
        (tool::op_names(), backends.built_in(true)?.iter().map(describe).collect());
    let mut list = json!({
        "schema_version": SCHEMA_VERSION, "ops": ops, "signatures": tool::signatures(),
        "backends": listed,
    });
    tool::contents().into_iter().for_each(|(name, value)| list[name] = value);
    output.show(&list, |_| {
        format!(
            "{}\nBackends:\n{}\n`bitexact explain NAME` says more about an op, a format or a dialect.\n",
            tool::contents_in_words(),
            columns(&listed.iter().map(Listed::row).collect::<Vec<_>>())
        )
    })?;
    Ok(0)
}

pub(crate) fn answer() -> Result<u8> {
    tool::answer_requests(&mut io::stdin().lock(), &mut io::BufWriter::new(io::stdout().lock()))?;
    Ok(0)
}

/// Find out which dialect of each format a kernel follows
#[derive(Args)]
#[command(after_help = "Example:\n  bitexact identify --exec 'python my_kernel.py' --op 'mx.*'")]
pub(crate) struct Identify {
    #[command(flatten)]
    choice: Choice,
    /// The ops to identify [default: those that have dialects]
    #[arg(long, value_name = "GLOB")]
    op: Vec<String>,
}

impl Identify {
    pub(crate) fn run(self, backends: &Backends, output: Output) -> Result<u8> {
        let found = tool::identify(&backends.single(&self.choice)?, &self.op)?;
        output.show(&found, Identification::to_terminal)?;
        found.problems().iter().for_each(|problem| note(&format!("error: {problem}")));
        Ok(found.exit_code())
    }
}

/// Score the quick level against the catalogue of faults
#[derive(Args)]
#[command(
    after_help = "Examples:\n  bitexact mutants\n  bitexact mutants --op state.scan --seeds 20"
)]
pub(crate) struct Mutants {
    /// The ops whose faults to try [default: all]
    #[arg(long, value_name = "GLOB")]
    op: Vec<String>,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many seeds to try; a fault counts as caught only if it is on each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: u64,
}

impl Mutants {
    pub(crate) fn run(self, output: Output) -> Result<u8> {
        let score = tool::mutation_score(&self.op, self.seed, self.seeds, true)?;
        output.show(&score, MutationScore::to_terminal)?;
        Ok(u8::from(!score.passed()))
    }
}

/// Judge case files against the oracle, or write out the built-in ones
#[derive(Subcommand)]
#[command(
    after_help = "Examples:\n  bitexact golden check\n  bitexact golden check report/evidence\n  bitexact golden export vectors"
)]
pub(crate) enum Golden {
    /// Judge every case file under a folder
    Check {
        /// The folder [default: the built-in vectors]
        dir: Option<PathBuf>,
    },
    /// Write the built-in vectors and their SHA-256 manifests to a folder
    Export {
        /// The folder; no file in it is replaced
        dir: PathBuf,
    },
}

impl Golden {
    pub(crate) fn run(self, output: Output) -> Result<u8> {
        match self {
            Self::Check { dir } => {
                let check =
                    dir.map_or_else(|| Ok(tool::check_built_in()), |dir| tool::check_folder(&dir))?;
                output.show(&check, GoldenCheck::to_terminal)?;
                check.problems().for_each(|problem| note(&format!("error: {problem}")));
                Ok(check.exit_code())
            }
            Self::Export { dir } => {
                let files = tool::export(&dir)?;
                let text = format!(
                    "wrote {} to {}\n",
                    counted(files as u64, "case file"),
                    one_line(&dir.to_string_lossy())
                );
                output
                    .show(&json!({"schema_version": SCHEMA_VERSION, "files": files}), |_| text)?;
                Ok(0)
            }
        }
    }
}
