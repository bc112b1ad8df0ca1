//! The vectors that real libraries computed for the `quant.*` ops, against the tables.

use std::collections::BTreeSet;

use bitexact_api::quant::{Catalogue, Evidence, Format, Library, Static};
use bitexact_api::{Case, Container};
use bitexact_golden::FILES;

use super::golden::vectors;
use crate::case_file::CaseFile;
use crate::judge::{Verdict, judge};
use crate::op::variant::edited;

fn quant_vectors() -> impl Iterator<Item = (&'static str, CaseFile)> {
    vectors().filter(|(path, _)| path.starts_with("quant/"))
}

fn format_of(case: &Case) -> Format {
    Format::resolve(case.attrs.get("format").unwrap()).unwrap()
}

fn row_of(case: &Case) -> Option<Library> {
    let given = case.attrs.get("static").map(|given| Static::parse(given).unwrap());
    let dialect = case.attrs.get("dialect")?;
    Some(Catalogue::built_in().library(dialect, &format_of(case), given).unwrap())
}

#[test]
fn a_row_is_marked_as_run_only_if_a_vector_comes_from_it() {
    let catalogue = Catalogue::built_in();
    let cases = Vec::from_iter(quant_vectors().map(|(_, file)| file.trial.case));
    let shown = BTreeSet::from_iter(cases.iter().filter_map(row_of).map(|row| row.about));
    let listed = catalogue.format_names().into_iter().map(|name| Format::named(&name).unwrap());
    let mut claimed = BTreeSet::new();
    for format in listed {
        for given in [None, Some(Static::Outer), Some(Static::All)] {
            let rows = catalogue.libraries(&format, given).into_iter();
            let run = rows.filter(|row| row.evidence == Some(Evidence::Run));
            claimed.extend(run.map(|row| row.about));
        }
    }
    assert!(claimed.len() > 40, "{claimed:#?}");
    assert_eq!(Vec::from_iter(claimed.difference(&shown)), Vec::<&String>::new());
}

#[test]
fn every_family_of_formats_has_a_vector() {
    let family = |name: &str| name.split('_').next().unwrap().to_owned();
    let mut left: BTreeSet<String> =
        Catalogue::built_in().format_names().iter().map(|name| family(name)).collect();
    for (_, file) in quant_vectors() {
        if let Some(name) = file.trial.case.attrs.get("format").unwrap().as_str() {
            left.remove(&family(name));
        }
    }
    assert_eq!(left, BTreeSet::new());
}

#[test]
fn each_vector_names_a_version_of_its_source() {
    let is_vector = |path: &str| path.starts_with("quant/quant.");
    for file in FILES.iter().filter(|file| is_vector(file.path)) {
        let container = Container::from_bytes(file.bytes).unwrap();
        let source = container.text("source").unwrap_or_default();
        let is_version = |word: &str| word.starts_with(|first: char| first.is_ascii_digit());
        assert!(source.split(' ').any(is_version), "{}: {source:?}", file.path);
    }
}

#[test]
fn every_output_of_every_vector_is_judged() {
    for (path, CaseFile { op, trial, answer }) in quant_vectors() {
        let outputs = answer.unwrap();
        // The rest of a tensor of zeros may come from 0/0.
        let is_judged = |name: &str| name == "scales" || !path.ends_with("-zero.safetensors");
        for (name, tensor) in outputs.iter().filter(|(name, _)| is_judged(name)) {
            let flipped = edited(tensor, |bytes, _| bytes.iter_mut().for_each(|byte| *byte ^= 1));
            let changed = outputs.clone().with(name, flipped);
            let verdict = judge(op, &trial, &mut |_| Ok(changed.clone()));
            assert!(matches!(verdict, Verdict::Failed(_)), "{path}: a change in {name} passes");
        }
    }
}
