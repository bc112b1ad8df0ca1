//! What a folder of evidence should hold, so that the files that are left cannot pass for the whole.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::{EVIDENCE, EVIDENCE_INDEX, JSON};
use super::model::{Evidence, Report, SCHEMA_VERSION};
use crate::disk;
use crate::error::Error;
use crate::text::{counted, slug};

/// Something that the files under a path do not show.
#[derive(Debug, Serialize, Deserialize)]
struct Gap {
    path: String,
    reason: String,
}

/// Paths start from the report's folder, as in the report.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EvidenceIndex {
    schema_version: u32,
    pub(super) files: Vec<Evidence>,
    gaps: Vec<Gap>,
}

/// What is wrong with a folder of evidence, as paths and reasons.
#[derive(Default)]
pub(crate) struct Shortfalls {
    pub(crate) of_files: Vec<(PathBuf, String)>,
    /// The failures and unchecked ops of the run. Its files need not show them.
    pub(crate) of_run: Vec<(PathBuf, String)>,
}

impl EvidenceIndex {
    pub(super) fn of(report: &Report) -> Self {
        let mut gaps = Vec::new();
        if !report.finished {
            gaps.push(Gap {
                path: EVIDENCE.to_owned(),
                reason: "its run did not finish".to_owned(),
            });
        }
        for (backend, op) in report.cells() {
            let reason = match op.counts.failed {
                0 if op.has_compared() => continue,
                0 => "its run compared no element".to_owned(),
                failed => format!("{} failed in its run", counted(failed, "case")),
            };
            let path = format!("{EVIDENCE}/{}/{}", slug(backend.own_name()), op.op);
            gaps.push(Gap { path, reason });
        }
        let files = report.classes().flat_map(|(_, _, class)| class.evidence.iter().cloned());
        Self { schema_version: SCHEMA_VERSION, files: files.collect(), gaps }
    }

    /// The index of an evidence folder, or else what the report beside it says.
    fn read(evidence: &Path) -> Result<Option<Self>, Error> {
        let (index, report) = (evidence.join(EVIDENCE_INDEX), evidence.with_file_name(JSON));
        if index.is_file() {
            // Any folder may hold some other `index.json`.
            let read = serde_json::from_str(&disk::read_text(&index)?);
            match read {
                Ok(index) => return Ok(Some(index)),
                Err(error) if evidence.ends_with(EVIDENCE) => {
                    return Err(Error::in_file(
                        &index,
                        format_args!("expected an index of evidence: {error}"),
                    ));
                }
                Err(_) => {}
            }
        }
        let has_report = evidence.ends_with(EVIDENCE) && report.is_file();
        has_report.then(|| Report::read(&report).map(|report| Self::of(&report))).transpose()
    }

    /// Checks each folder of evidence that lies in `folder` or around it.
    pub(crate) fn shortfalls_under(folder: &Path) -> Result<Shortfalls, Error> {
        let folder = folder.canonicalize().map_err(|error| Error::in_file(folder, error))?;
        let inside = walkdir::WalkDir::new(&folder).min_depth(1).into_iter().flatten();
        let inside =
            inside.filter(|entry| entry.file_type().is_dir()).map(|entry| entry.into_path());
        // Evidence lies in a folder for its op, in one for its backend.
        let around = folder.ancestors().take(3).map(Path::to_owned);
        let mut found = Shortfalls::default();
        for evidence in around.chain(inside) {
            let Some(index) = Self::read(&evidence)? else { continue };
            let place = |path: &str| {
                evidence.join(Path::new(path).strip_prefix(EVIDENCE).unwrap_or(Path::new("")))
            };
            for file in &index.files {
                let path = place(&file.path);
                let reason = match path.starts_with(&folder).then(|| std::fs::read(&path)) {
                    Some(Err(_)) => "it is part of the evidence, but missing",
                    Some(Ok(bytes)) if disk::sha256(&bytes) != file.sha256 => {
                        "it has changed since its run"
                    }
                    _ => continue,
                };
                found.of_files.push((disk::portable(&path), reason.to_owned()));
            }
            for Gap { path, reason } in index.gaps {
                let path = place(&path);
                if path.starts_with(&folder) || folder.starts_with(&path) {
                    found.of_run.push((disk::portable(&path), reason));
                }
            }
        }
        Ok(found)
    }
}
