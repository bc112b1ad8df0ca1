//! The suite's score against its own catalogue.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::text::{columns, counted};

/// How the quick level did on one fault or legal variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mutant {
    pub(crate) op: String,
    pub(crate) id: String,
    pub(crate) summary: String,
    pub(crate) link: Option<String>,
    /// On the first seed, the first class that it failed.
    pub(crate) caught_by: Option<String>,
    /// On the first seed, the cases that were run up to that failure, or in all.
    pub(crate) cases: usize,
    /// The seeds on which it failed.
    pub(crate) seeds_failed: u64,
}

/// The results for the whole catalogue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MutationScore {
    pub(crate) schema_version: u32,
    pub(crate) passed: bool,
    pub(crate) first_seed: u64,
    pub(crate) seeds: u64,
    /// The faults that were caught on every seed.
    pub(crate) caught: usize,
    pub(crate) total: usize,
    /// The legal variants that failed on any seed.
    pub(crate) false_alarms: usize,
    pub(crate) faults: Vec<Mutant>,
    pub(crate) legal: Vec<Mutant>,
}

impl MutationScore {
    /// Whether every fault was caught on every seed, with no false alarm.
    pub fn passed(&self) -> bool {
        self.passed
    }

    pub(crate) fn headline(&self) -> String {
        let seeds = if self.seeds == 1 {
            format!("seed {}", self.first_seed)
        } else {
            format!("each of {} seeds", self.seeds)
        };
        let alarms = counted(self.false_alarms as u64, "false alarm");
        format!(
            "The quick level catches {} of {} faults on {seeds}, with {alarms} on {}.",
            self.caught,
            self.total,
            counted(self.legal.len() as u64, "legal variant")
        )
    }

    /// A table of every variant, and the score.
    pub fn to_terminal(&self) -> String {
        let row = |mutant: &Mutant, result: String| {
            vec![mutant.op.clone(), mutant.id.clone(), result, mutant.cases.to_string()]
        };
        let mut rows = vec![["op", "fault", "caught by", "cases"].map(str::to_owned).to_vec()];
        rows.extend(self.faults.iter().map(|fault| match self.seeds - fault.seeds_failed {
            0 => row(fault, fault.caught_by.clone().unwrap_or_default()),
            missed => row(fault, format!("SURVIVED {}", counted(missed, "seed"))),
        }));
        rows.extend(self.legal.iter().map(|variant| match variant.seeds_failed {
            0 => row(variant, "(legal: passes)".to_owned()),
            failed => row(variant, format!("FALSE ALARM on {}", counted(failed, "seed"))),
        }));
        let mut text = columns(&rows);
        let _ = writeln!(text, "\n{}", self.headline());
        text
    }
}
