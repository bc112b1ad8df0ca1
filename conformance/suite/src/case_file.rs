//! Case files, version 1: golden vectors, counterexamples and evidence.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bitexact_api::{BackendError, Case, Container, FormatError};
use serde_json::{Value, json};

use crate::error::Error;
use crate::judge::{Failed, Kind};
use crate::offer::Offered;
use crate::op::{Answer, Class, Contract, Op, Trial, Without};
use crate::{ops, text};

/// A case file that has been read.
pub(crate) struct CaseFile {
    pub(crate) op: &'static dyn Op,
    pub(crate) trial: Trial,
    /// What the file says that the answer is.
    pub(crate) answer: Answer,
}

impl CaseFile {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        Self::from_container(&Container::from_bytes(bytes).map_err(|error| error.to_string())?)
    }

    pub(crate) fn from_container(file: &Container) -> Result<Self, String> {
        let refuse =
            |key, expected| FormatError::metadata(key, expected, file.text(key)).to_string();
        if file.text("case") != Some("1") {
            return Err(refuse("case", "\"1\", the version of a case file"));
        }
        let case = file.to_case().map_err(|error| error.to_string())?;
        let known = || ops::all().iter().map(|op| op.name());
        let op = ops::named(&case.op)
            .ok_or_else(|| refuse("op", "a known op") + &text::suggestion(&case.op, known()))?;
        let contract = match (file.text("rejects"), file.text("contract")) {
            (Some(_), _) => Contract::Refusal,
            (_, None) => {
                file.text("law").and_then(|name| law(op, name)).unwrap_or(Contract::Oracle)
            }
            (_, Some(_)) => op.read_contract(file, &case)?,
        };
        let answer = file
            .text("rejects")
            .map_or(Ok(file.group("out.")), |hint| Err(BackendError::Rejects(hint.to_owned())));
        let mut trial = Trial::new(case, contract);
        trial.before =
            earlier_calls(file, op).ok_or_else(|| refuse("before", "a JSON list of calls"))?;
        let without: Vec<&str> = serde_json::from_str(file.text("without").unwrap_or("[]"))
            .map_err(|_| refuse("without", "a JSON list of kinds of value"))?;
        trial.without = Without::named(|name| without.contains(&name));
        Ok(Self { op, trial, answer })
    }
}

fn earlier_calls(file: &Container, op: &dyn Op) -> Option<Vec<Case>> {
    let calls: Vec<Value> = serde_json::from_str(file.text("before").unwrap_or("[]")).ok()?;
    let case = |(index, call): (usize, &Value)| {
        let request = Container::default()
            .with_text("op", op.name())
            .with_text("attrs", call.get("attrs")?.to_string())
            .with_text("view", call["view"].as_str().unwrap_or_default())
            .with_group("in.", &file.group(&format!("before.{index}.")));
        request.to_case().ok()
    };
    calls.iter().enumerate().map(case).collect()
}

/// The file with the calls that come first, and the points that are not judged.
fn with_conditions(mut file: Container, trial: &Trial) -> Container {
    let mut calls = Vec::new();
    for (index, case) in trial.before.iter().enumerate() {
        let attrs: Value = case.attrs.iter().map(|(name, value)| (name, value.clone())).collect();
        calls.push(json!({"attrs": attrs, "view": case.view.map(|view| view.name())}));
        file = file.with_group(&format!("before.{index}."), &case.inputs);
    }
    if !calls.is_empty() {
        file = file.with_text("before", json!(calls).to_string());
    }
    if trial.without.is_lenient() {
        file = file.with_text("without", json!(trial.without.names()).to_string());
    }
    file
}

/// Whether a safetensors file has a header that is sound and says nothing of a case. Only the header
/// is read, since a folder of cases may hold a whole model too.
fn is_other_file(path: &Path) -> io::Result<bool> {
    let (mut file, mut length) = (File::open(path)?, [0; 8]);
    file.read_exact(&mut length)?;
    let header = io::BufReader::new(file.take(u64::from_le_bytes(length).min(100 << 20)));
    let header: serde_json::Map<String, Value> = serde_json::from_reader(header)?;
    let has_text = |key| header.get("__metadata__").is_some_and(|text| text.get(key).is_some());
    Ok(!has_text("case") && !has_text("op") && !header.keys().any(|name| name.starts_with("in.")))
}

/// The `.safetensors` files under a folder that claim to be cases or are broken, and the others.
pub(crate) fn under(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Error> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| Error(error.to_string()))?;
        let is_safetensors = entry
            .path()
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
        // macOS leaves a `._NAME` beside each file that it copies or archives.
        if entry.file_type().is_file()
            && is_safetensors
            && !entry.file_name().as_encoded_bytes().starts_with(b"._")
        {
            paths.push(entry.into_path());
        }
    }
    let (cases, others): (Vec<_>, _) =
        paths.into_iter().partition(|path| !is_other_file(path).unwrap_or(false));
    if cases.is_empty() {
        let expected = "expected case files (*.safetensors with metadata `case`), found none";
        return Err(Error::in_file(folder, expected));
    }
    Ok((cases, others))
}

fn law(op: &'static dyn Op, name: &str) -> Option<Contract> {
    let scope = Offered::of_catalogue(op).scopes().into_iter().next()?;
    let class: Class = op.classes(&scope).into_iter().find(|class| class.name == name)?;
    class
        .quick_trials(op.name(), 0)
        .map(|trial| trial.contract)
        .find(|contract| matches!(contract, Contract::Law(_)))
}

/// A trial with an answer as its `out.*` tensors or its `rejects` entry.
pub(crate) fn with_answer(trial: &Trial, answer: &Answer) -> Container {
    let file = with_conditions(Container::from_case(&trial.case).with_text("case", "1"), trial);
    match (&trial.contract, answer) {
        (Contract::Own(own), _) if !own.has_answer() => own.saved_in(file, &trial.case),
        (_, Err(reason)) => file.with_text("rejects", reason.to_string()),
        (Contract::Own(own), Ok(outputs)) => {
            own.saved_in(file, &trial.case).with_group("out.", outputs)
        }
        (Contract::Law(law), Ok(outputs)) => {
            file.with_text("law", law.name).with_group("out.", outputs)
        }
        (_, Ok(outputs)) => file.with_group("out.", outputs),
    }
}

/// A counterexample: the oracle's answer as `out.*`, and the backend's as `got.*`.
pub(crate) fn counterexample(op: &dyn Op, failed: &Failed) -> Container {
    // Outputs with a wrong signature may be of any size, and the message says all about them.
    let got = failed.got.clone().filter(|_| failed.kind != Kind::WrongSignature);
    with_answer(&failed.trial, failed.trial.expected(op))
        .with_group("got.", &got.unwrap_or_default())
}
