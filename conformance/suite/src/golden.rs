//! Golden vectors: as a class for backends, and as files to judge against the oracle.

use std::path::{Path, PathBuf};

use bitexact_api::Container;
use bitexact_golden::{FILES, File};
use rayon::prelude::*;
use serde::Serialize;

use crate::case_file::{self, CaseFile};
use crate::disk;
use crate::error::Error;
use crate::judge::{Verdict, judge};
use crate::report::{EvidenceIndex, SCHEMA_VERSION};
use crate::text::{counted, one_line};

const MANIFEST: &str = "SHA256SUMS";

/// A file that did not pass.
#[derive(Clone, Debug, Serialize)]
struct Finding {
    file: String,
    message: String,
}

/// The result of judging case files against the oracle.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GoldenCheck {
    schema_version: u32,
    passed: bool,
    /// The files whose answer is right.
    agreed: u64,
    /// The output elements in those.
    compared: u64,
    /// The files whose answer is wrong.
    failed: Vec<Finding>,
    /// The files that could not be judged.
    invalid: Vec<Finding>,
    /// The safetensors files that make no claim to be a case.
    ignored: Vec<String>,
}

enum Outcome {
    /// With the output elements that were compared.
    Agreed(u64),
    Failed(String),
    Invalid(String),
    Ignored,
}

fn judge_file(bytes: &[u8]) -> Outcome {
    let container = match Container::from_bytes(bytes) {
        Ok(container) => container,
        Err(error) => return Outcome::Invalid(error.to_string()),
    };
    let CaseFile { op, trial, answer } = match CaseFile::from_container(&container) {
        Ok(file) => file,
        Err(reason) => return Outcome::Invalid(reason),
    };
    // A replay case has no outputs, so all that can be checked is that the oracle keeps the contract.
    let has_answer = trial.contract.has_answer();
    match judge(op, &trial, &mut |case| if has_answer { answer.clone() } else { op.oracle(case) }) {
        Verdict::Passed(tally) => Outcome::Agreed(tally.compared),
        Verdict::Failed(failed) => {
            let first = failed
                .mismatch
                .places
                .first()
                .map(|place| format!(", first at {}[{}]", place.output, place.index));
            Outcome::Failed(failed.mismatch.message + &first.unwrap_or_default())
        }
        // The oracle and the file disagree about whether the input is valid.
        Verdict::Void(reason) if answer.is_ok() != op.oracle(&trial.case).is_ok() => {
            Outcome::Failed(reason)
        }
        Verdict::Void(reason) | Verdict::Unsupported(reason) => Outcome::Invalid(reason),
    }
}

impl GoldenCheck {
    fn of(outcomes: Vec<(String, Outcome)>) -> Self {
        let mut check = Self { schema_version: SCHEMA_VERSION, ..Self::default() };
        for (file, outcome) in outcomes {
            match outcome {
                Outcome::Agreed(compared) => {
                    check.agreed += 1;
                    check.compared += compared;
                }
                Outcome::Failed(message) => check.failed.push(Finding { file, message }),
                Outcome::Invalid(message) => check.invalid.push(Finding { file, message }),
                Outcome::Ignored => check.ignored.push(file),
            }
        }
        Self { passed: check.exit_code() == 0, ..check }
    }

    /// 0 if every file agrees with the oracle, 1 if one does not, and 2 if one could not be judged.
    pub fn exit_code(&self) -> u8 {
        if !self.failed.is_empty() {
            1
        } else if self.invalid.is_empty() {
            0
        } else {
            2
        }
    }

    /// Why each file that could not be judged could not.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.invalid.iter().map(|Finding { file, message }| one_line(&format!("{file}: {message}")))
    }

    /// One line for each wrong file, and a summary.
    pub fn to_terminal(&self) -> String {
        let lines = self
            .failed
            .iter()
            .map(|Finding { file, message }| one_line(&format!("FAIL {file}: {message}")) + "\n");
        let others = [
            (self.failed.len(), "wrong"),
            (self.invalid.len(), "invalid"),
            (self.ignored.len(), "ignored as not a case file"),
        ];
        let others: String = others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", {count} {what}"))
            .collect();
        format!(
            "{}{} in agreement with the oracle{others}\n",
            lines.collect::<String>(),
            counted(self.agreed, "case file")
        )
    }
}

/// Judges the built-in vectors, and checks them against their manifests.
pub fn check_built_in() -> GoldenCheck {
    let (manifests, cases): (Vec<&File>, Vec<&File>) =
        FILES.iter().partition(|file| file.path.ends_with(MANIFEST));
    let mut listed: Vec<(String, String)> = Vec::new();
    for manifest in manifests {
        let (folder, text) =
            (manifest.path.trim_end_matches(MANIFEST), String::from_utf8_lossy(manifest.bytes));
        let entries = text.lines().filter_map(|line| line.split_once("  "));
        listed.extend(entries.map(|(hash, path)| (format!("{folder}{path}"), hash.to_owned())));
    }
    let judge_listed = |file: &&File| {
        let is_listed = listed.contains(&(file.path.to_owned(), disk::sha256(file.bytes)));
        (
            file.path.to_owned(),
            if is_listed {
                judge_file(file.bytes)
            } else {
                Outcome::Failed("its SHA-256 is not the manifest's".to_owned())
            },
        )
    };
    let mut outcomes: Vec<_> = cases.par_iter().map(judge_listed).collect();
    let missing = listed.iter().filter(|(path, _)| !cases.iter().any(|file| file.path == path));
    outcomes.extend(missing.map(|(path, _)| {
        (path.clone(), Outcome::Failed("it is in the manifest, but missing".to_owned()))
    }));
    GoldenCheck::of(outcomes)
}

/// Judges every `.safetensors` file under a folder. Where it is a run's evidence, the files must be
/// those of a run that checked something.
pub fn check_folder(folder: &Path) -> Result<GoldenCheck, Error> {
    let (paths, others) = case_file::under(folder)?;
    let judge_path = |path: &PathBuf| {
        let outcome = std::fs::read(path)
            .map_or_else(|error| Outcome::Invalid(error.to_string()), |bytes| judge_file(&bytes));
        (path.display().to_string(), outcome)
    };
    let mut outcomes: Vec<_> = paths.par_iter().map(judge_path).collect();
    outcomes.extend(others.iter().map(|path| (path.display().to_string(), Outcome::Ignored)));
    let mut shortfalls = EvidenceIndex::shortfalls_under(folder)?;
    // A wrong file says more than that its run failed.
    if !outcomes.iter().any(|(_, outcome)| matches!(outcome, Outcome::Failed(_))) {
        shortfalls.of_files.append(&mut shortfalls.of_run);
    }
    let unproven =
        |(path, reason): (PathBuf, String)| (path.display().to_string(), Outcome::Invalid(reason));
    outcomes.extend(shortfalls.of_files.into_iter().map(unproven));
    Ok(GoldenCheck::of(outcomes))
}

/// Writes the built-in vectors and their manifests under a folder, and gives the number of vectors.
/// Nothing is written if that would replace a different file.
pub fn export(folder: &Path) -> Result<usize, Error> {
    for file in FILES {
        let path = folder.join(file.path);
        if path.symlink_metadata().is_ok() && disk::read(&path)? != file.bytes {
            return Err(Error::in_file(
                &path,
                "it exists with other contents, and is not replaced",
            ));
        }
    }
    FILES.iter().try_for_each(|file| disk::create(&folder.join(file.path), file.bytes))?;
    Ok(FILES.iter().filter(|file| !file.path.ends_with(MANIFEST)).count())
}
