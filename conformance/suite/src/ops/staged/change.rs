//! One way in which a kernel differs from the staged oracle.

use bitexact_api::Case;
use bitexact_oracle::quant::{Dialect, Reader, Writer};
use serde_json::{Map, Value};

use super::Layouts;
use crate::op::{Answer, Variant};

/// The part of the work that a change is to. Diagnosis takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ops) enum Stage {
    Layout,
    Scales,
    Codes,
    Reading,
}

#[derive(Clone, Copy)]
pub(in crate::ops) enum Edit {
    Layouts(fn(&mut Layouts)),
    Writer(fn(&mut Writer)),
    Reader(fn(&mut Reader)),
    /// Copies some parameters from another dialect.
    Copy(fn(&mut Dialect, &Dialect), Dialect),
}

/// A fault, or another choice of a dialect's parameter.
#[derive(Clone)]
pub(in crate::ops) struct Change {
    pub(in crate::ops) id: String,
    pub(in crate::ops) summary: String,
    pub(in crate::ops) fix: &'static str,
    /// The path on GitHub of a report of the same kind of fault, or nothing.
    pub(in crate::ops) report: &'static str,
    pub(in crate::ops) stage: Stage,
    /// What it replaces. Two changes with one slot exclude each other.
    pub(in crate::ops) slot: &'static str,
    pub(in crate::ops) edit: Edit,
    /// For a choice that real libraries make, the fields that describe it.
    pub(in crate::ops) choice: Option<Map<String, Value>>,
}

impl Change {
    pub(in crate::ops) fn new(
        stage: Stage,
        slot: &'static str,
        [id, summary, fix]: [&'static str; 3],
        edit: Edit,
    ) -> Self {
        let id = id.to_owned();
        let summary = summary.to_owned();
        Self { id, summary, fix, report: "", stage, slot, edit, choice: None }
    }

    pub(in crate::ops) fn of_layouts(texts: [&'static str; 3], edit: fn(&mut Layouts)) -> Self {
        Self::new(Stage::Layout, texts[0], texts, Edit::Layouts(edit))
    }

    pub(in crate::ops) fn of_scales(
        slot: &'static str,
        texts: [&'static str; 3],
        edit: fn(&mut Writer),
    ) -> Self {
        Self::new(Stage::Scales, slot, texts, Edit::Writer(edit))
    }

    pub(in crate::ops) fn of_codes(
        slot: &'static str,
        texts: [&'static str; 3],
        edit: fn(&mut Writer),
    ) -> Self {
        Self::new(Stage::Codes, slot, texts, Edit::Writer(edit))
    }

    pub(in crate::ops) fn of_reader(
        slot: &'static str,
        texts: [&'static str; 3],
        edit: fn(&mut Reader),
    ) -> Self {
        Self::new(Stage::Reading, slot, texts, Edit::Reader(edit))
    }

    pub(in crate::ops) fn like(self, report: &'static str) -> Self {
        Self { report, ..self }
    }

    /// The same fault under the id that an op has released it with.
    pub(in crate::ops) fn named(self, id: &str) -> Self {
        Self { id: id.to_owned(), ..self }
    }

    pub(in crate::ops) fn fixed_by(self, fix: &'static str) -> Self {
        Self { fix, ..self }
    }

    pub(in crate::ops) fn is_fault(&self) -> bool {
        self.choice.is_none()
    }

    /// A kernel that has this change alone.
    pub(in crate::ops) fn variant(self, run: Run) -> Variant {
        let own = self.clone();
        Variant::fault(&self.id, &self.summary, self.fix, move |case| run(case, &[&own]))
            .like(self.report)
    }
}

/// How an op computes its outputs under some changes.
pub(in crate::ops) type Run = fn(&Case, &[&Change]) -> Answer;

/// A kernel with two variants at once, if each is made of these faults.
pub(in crate::ops) fn combined(
    faults: Vec<Change>,
    run: Run,
    both: [&Variant; 2],
) -> Option<Variant> {
    let parts = both.into_iter().flat_map(|variant| match &variant.parts[..] {
        [] => std::slice::from_ref(variant),
        parts => parts,
    });
    let staged = |part: &Variant| faults.iter().find(|fault| fault.id == part.id).cloned();
    let changes: Vec<Change> = parts.map(staged).collect::<Option<_>>()?;
    let run = move |case: &Case| run(case, &Vec::from_iter(&changes));
    Some(Variant::fault("", "", "", run))
}

pub(super) fn changed_writer(mut writer: Writer, changes: &[&Change]) -> Writer {
    for change in changes {
        match &change.edit {
            Edit::Writer(edit) => edit(&mut writer),
            Edit::Copy(copy, from) => copy(&mut writer.dialect, from),
            Edit::Layouts(_) | Edit::Reader(_) => {}
        }
    }
    writer
}

pub(super) fn changed_reader(mut reader: Reader, changes: &[&Change]) -> Reader {
    for change in changes {
        if let Edit::Reader(edit) = change.edit {
            edit(&mut reader);
        }
    }
    reader
}
