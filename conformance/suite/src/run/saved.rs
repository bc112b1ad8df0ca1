//! The `cases` class: folders of case files, such as the counterexamples of earlier runs.

use std::path::PathBuf;

use crate::case_file::{self, CaseFile};
use crate::cases::{Cases, SAVED};
use crate::disk;
use crate::error::Error;
use crate::op::{Class, Effort};

/// The case files under some folders, each with its op.
#[derive(Clone, Default)]
pub(crate) struct SavedCases {
    pub(super) files: Vec<(PathBuf, &'static str)>,
    /// The safetensors files there that make no claim to be a case.
    pub(super) others: Vec<PathBuf>,
}

fn read(path: &std::path::Path) -> Result<CaseFile, Error> {
    CaseFile::parse(&disk::read(path)?).map_err(|reason| Error::in_file(path, reason))
}

impl SavedCases {
    /// Reads each file once, so that a bad one is refused before anything runs.
    pub(crate) fn find(folders: &[PathBuf]) -> Result<Self, Error> {
        let mut saved = Self::default();
        for folder in folders {
            let (files, others) = case_file::under(folder)?;
            saved.others.extend(others);
            for path in files {
                let op = read(&path)?.op.name();
                saved.files.push((path, op));
            }
        }
        Ok(saved)
    }

    /// The files of an op that are inside the backend's offer.
    pub(super) fn inside(&self, cases: &Cases) -> Vec<PathBuf> {
        let of_op = self.files.iter().filter(|(_, op)| *op == cases.op().name());
        let is_inside = |path: &&PathBuf| {
            read(path).map_or(true, |file| cases.offered.admitted(file.trial).is_some())
        };
        of_op.map(|(path, _)| path).filter(is_inside).cloned().collect()
    }

    pub(crate) fn class(&self, cases: &Cases) -> Class {
        let (paths, cases) = (self.inside(cases), cases.clone());
        Class::fallible(SAVED, Effort::Fixed, paths.len(), move |_, index| {
            let file = read(&paths[index]).map_err(|error| error.to_string())?;
            Ok(cases.offered.admitted(file.trial))
        })
    }
}
