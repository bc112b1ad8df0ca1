//! A report on disk.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::EvidenceIndex;
use super::model::{Report, SCHEMA_VERSION};
use crate::disk;
use crate::error::Error;

pub(super) const JSON: &str = "report.json";
const MARKDOWN: &str = "report.md";
const JUNIT: &str = "junit.xml";
const HTML: &str = "report.html";
pub(super) const FAILURES: &str = "failures";
/// The file in the evidence folder that says what belongs there.
pub(super) const EVIDENCE_INDEX: &str = "index.json";
pub(super) const EVIDENCE: &str = "evidence";

/// A folder that a report may be written to.
pub struct ReportFolder {
    path: PathBuf,
    /// The files of the report that is being replaced. They go once the new one has been written.
    old_files: Cell<BTreeSet<PathBuf>>,
}

/// The counterexamples and evidence that a report in a folder has.
fn files_of(report: &Report, folder: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for (_, _, class) in report.classes() {
        let names = class
            .failures()
            .filter_map(|failure| Path::new(failure.case_file.as_ref()?).file_name());
        files.extend(names.map(|name| folder.join(FAILURES).join(name)));
        files.extend(
            class.evidence.iter().filter_map(|evidence| evidence_path(folder, &evidence.path)),
        );
        files.extend(
            (!class.evidence.is_empty()).then(|| folder.join(EVIDENCE).join(EVIDENCE_INDEX)),
        );
    }
    files
}

impl ReportFolder {
    /// Takes a folder for a new report. One that is already there is replaced only with `overwrite`,
    /// and then nothing goes but the files that it names.
    pub fn claim(folder: &Path, overwrite: bool) -> Result<Self, Error> {
        let existing = [JSON, MARKDOWN, JUNIT, HTML]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|path| path.symlink_metadata().is_ok());
        if let Some(path) = existing.filter(|_| !overwrite) {
            return Err(Error::in_file(
                &path,
                "a report is already there; choose another folder, or pass --overwrite",
            ));
        }
        let old_files = Report::read(folder).map(|old| files_of(&old, folder)).unwrap_or_default();
        fs::create_dir_all(folder).map_err(|error| Error::in_file(folder, error))?;
        Ok(Self { path: folder.to_owned(), old_files: Cell::new(old_files) })
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where counterexamples go.
    pub fn failures(&self) -> PathBuf {
        self.path.join(FAILURES)
    }

    /// The page to open.
    pub fn page(&self) -> PathBuf {
        self.path.join(HTML)
    }

    /// Writes the report in every form, each file in one step.
    pub fn write(&self, report: &Report) -> Result<(), Error> {
        let json =
            serde_json::to_string_pretty(report).map_err(|error| Error(error.to_string()))? + "\n";
        let forms = [
            (JSON, json),
            (MARKDOWN, report.to_markdown()),
            (JUNIT, report.to_junit()?),
            (HTML, report.to_html()?),
        ];
        for (name, text) in &forms {
            disk::replace(&self.path.join(name), text.as_bytes())?;
        }
        let index = EvidenceIndex::of(report);
        if !index.files.is_empty() {
            let json = serde_json::to_vec(&index).map_err(|error| Error(error.to_string()))?;
            disk::replace(&self.path.join(EVIDENCE).join(EVIDENCE_INDEX), &json)?;
        }
        for path in self.old_files.take().difference(&files_of(report, &self.path)) {
            // A file that has already gone is no obstacle.
            let _ = fs::remove_file(path);
        }
        Ok(())
    }
}

/// The place of an evidence file, unless the report names one outside its own evidence folder.
pub(super) fn evidence_path(folder: &Path, relative: &str) -> Option<PathBuf> {
    let relative = Path::new(relative);
    let is_plain = relative.components().all(|part| matches!(part, Component::Normal(_)));
    (is_plain && relative.starts_with(EVIDENCE)).then(|| folder.join(relative))
}

impl Report {
    /// Reads a report from its folder or its JSON file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let path = if path.is_dir() { &path.join(JSON) } else { path };
        let invalid =
            |error| Error::in_file(path, format_args!("expected a bitexact report: {error}"));
        let value: serde_json::Value =
            serde_json::from_str(&disk::read_text(path)?).map_err(invalid)?;
        let version = &value["schema_version"];
        if version != SCHEMA_VERSION {
            return Err(Error::in_file(
                path,
                format_args!("schema_version: expected {SCHEMA_VERSION}, found {version}"),
            ));
        }
        serde_json::from_value(value).map_err(invalid)
    }
}
