//! Lists of known failures.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::cases::{LARGE, class_names};
use crate::diagnose::{gives, known_faults, together};
use crate::error::Error;
use crate::judge::Failed;
use crate::op::{Op, Variant};
use crate::selection::glob_matches;
use crate::{disk, ops, text};

/// One known failure. `op`, `class` and `backend` are globs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectation {
    pub(crate) op: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) class: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) backend: Option<String>,
    /// If given, a failure is expected only when this fault of the catalogue gives the same outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fault: Option<String>,
    pub(crate) reason: String,
}

/// An expected-failure list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectations {
    #[serde(default, rename = "expect")]
    pub(crate) entries: Vec<Expectation>,
}

fn matches(glob: Option<&String>, name: &str) -> bool {
    glob.is_none_or(|glob| glob_matches(glob, name))
}

impl Expectation {
    pub(crate) fn is_for(&self, backend: &str) -> bool {
        matches(self.backend.as_ref(), backend)
    }

    /// An entry for `sizes` covers `large` too, which has more of the same.
    pub(crate) fn covers(&self, op: &str, class: &str) -> bool {
        let glob = self.class.as_ref();
        let has_class = matches(glob, class)
            || class == LARGE && glob.is_some_and(|glob| glob.ends_with("sizes"));
        matches(Some(&self.op), op) && has_class
    }

    /// Whether it expects one class to fail, and not all of the op.
    pub(crate) fn singles_out(&self, op: &str, class: &str) -> bool {
        self.covers(op, class) && !matches(self.class.as_ref(), LARGE)
    }

    /// A name that matches nothing is refused, since its entry could never start to pass.
    fn validate(&self) -> Result<(), String> {
        let require = |field: &str, glob: Option<&String>, known: Vec<String>| match glob {
            Some(glob) if !known.iter().any(|name| matches(Some(glob), name)) => {
                let hint = text::suggestion(glob, known.iter().map(String::as_str));
                Err(format!(
                    "{field}: expected a name or glob that matches a known {field}, found {glob:?}{hint}"
                ))
            }
            _ => Ok(()),
        };
        require("op", Some(&self.op), ops::all().iter().map(|op| op.name().to_owned()).collect())?;
        let covered = || ops::all().iter().filter(|op| matches(Some(&self.op), op.name()));
        if self.class.is_some() {
            require(
                "class",
                self.class.as_ref(),
                covered().flat_map(|&op| class_names(op)).collect(),
            )?;
        }
        if let Some(id) = &self.fault {
            let ids: Vec<String> =
                covered().flat_map(|&op| known_faults(op)).map(|fault| fault.id).collect();
            if !ids.contains(id) {
                let hint = text::suggestion(id, ids.iter().map(String::as_str));
                return Err(format!(
                    "fault: expected the id of a known fault, and not a glob, found {id:?}{hint}"
                ));
            }
        }
        if self.reason.trim().is_empty() {
            return Err(
                "reason: expected the reason for the failure, found an empty string".to_owned()
            );
        }
        Ok(())
    }
}

/// The places of the entries that a failure meets. Those that name faults may do so together.
pub(crate) fn meeting(
    entries: &[Expectation],
    op: &dyn Op,
    class: &str,
    failed: &Failed,
) -> Vec<usize> {
    let covering =
        || entries.iter().enumerate().filter(|(_, entry)| entry.covers(op.name(), class));
    let mut met: Vec<usize> =
        covering().filter(|(_, entry)| entry.fault.is_none()).map(|(index, _)| index).collect();
    if covering().all(|(_, entry)| entry.fault.is_none()) {
        return met;
    }
    let known = known_faults(op);
    let fault_of = |(index, entry): (usize, &Expectation)| {
        Some((index, known.iter().find(|fault| Some(&fault.id) == entry.fault.as_ref())?))
    };
    let listed: Vec<(usize, &Variant)> = covering().filter_map(fault_of).collect();
    met.extend(listed.iter().filter(|(_, fault)| gives(op, fault, failed)).map(|(index, _)| index));
    if !met.is_empty() {
        return met;
    }
    let mut groups: Vec<Vec<(usize, &Variant)>> = Vec::new();
    for &first in &listed {
        groups.extend(
            listed.iter().filter(|other| other.0 != first.0).map(|&other| vec![first, other]),
        );
    }
    if listed.len() > 2 {
        groups.extend([listed.iter().rev().copied().collect(), listed]);
    }
    let explains = |group: &&Vec<(usize, &Variant)>| {
        let faults = group.iter().map(|&(_, fault)| fault.clone());
        let all = faults.reduce(|all, fault| together(op, &all, &fault));
        all.is_some_and(|all| gives(op, &all, failed))
    };
    groups.iter().find(explains).into_iter().flatten().map(|&(index, _)| index).collect()
}

impl Expectations {
    /// The entries whose `backend` matches none of the names, each as a sentence: first those that
    /// look like a slip of one, and then the rest.
    pub(crate) fn for_no_backend(&self, names: &[&str]) -> (Vec<String>, Vec<String>) {
        let (mut slips, mut others) = (Vec::new(), Vec::new());
        for (index, entry) in self.entries.iter().enumerate() {
            let Some(glob) = &entry.backend else { continue };
            if names.iter().any(|name| entry.is_for(name)) {
                continue;
            }
            let start = format!("[[expect]] number {}: backend {glob:?}", index + 1);
            match names.iter().find(|name| text::is_slip_of(glob, name)) {
                Some(name) => slips.push(format!("{start} matches none; did you mean {name}?")),
                None => {
                    others.push(format!("{start} is not in this run, so the entry is not used"))
                }
            }
        }
        (slips, others)
    }

    /// Reads a TOML file of `[[expect]]` tables.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&disk::read_text(path)?).map_err(|error| Error::in_file(path, error))
    }

    /// Reads the text of such a file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let list: Self = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .map(|span| format!("line {}: ", text[..span.start].matches('\n').count() + 1));
            Error(line.unwrap_or_default() + error.message())
        })?;
        for (index, entry) in list.entries.iter().enumerate() {
            entry
                .validate()
                .map_err(|reason| Error(format!("[[expect]] number {}: {reason}", index + 1)))?;
        }
        Ok(list)
    }
}
