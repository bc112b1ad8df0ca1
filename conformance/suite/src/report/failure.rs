//! A failure as the report holds it, and as lines of text.

use std::collections::BTreeMap;
use std::path::Path;

use bitexact_api::Tensor;
use serde::{Deserialize, Serialize};

use super::map::Map;
use super::model::OpReport;
use super::number::Number;
use crate::compare::Flaw;
use crate::diagnose::Diagnosis;
use crate::judge::{Failed, Kind};
use crate::op::Op;
use crate::op::signature::attribute_key;
use crate::text::{columns, one_line};

/// The most input elements that are shown, over all inputs.
const INPUT_ELEMENTS: usize = 8;

/// The most wrong elements that are shown.
const DIFFERENCES: usize = 2;

/// An input of the minimal case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) dtype: String,
    pub(crate) shape: Vec<usize>,
    /// The first of the elements that matter.
    pub(crate) elements: Vec<Element>,
    /// The further elements that matter. All others hold what shrinking fills with: zero, or a space.
    pub(crate) more: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Element {
    pub(crate) index: Vec<usize>,
    pub(crate) value: Number,
}

/// A wrong element of an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WrongElement {
    pub(crate) output: String,
    pub(crate) dtype: String,
    pub(crate) index: Vec<usize>,
    pub(crate) expected: Number,
    pub(crate) actual: Number,
}

/// The smallest failing case of a class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) message: String,
    pub(crate) diagnosis: Option<Diagnosis>,
    /// The kernel's other mistakes, if it has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) further_diagnoses: Vec<Diagnosis>,
    /// The entries of an expected-failure list that would accept the named mistakes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expect: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<Kind>,
    /// The way in which the first of `differences` is wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) flaw: Option<Flaw>,
    /// What all the failures have in common, when no known fault explains them.
    pub(crate) pattern: Vec<String>,
    /// In the sequence that first failed, the first token that went wrong, counted from 0.
    pub(crate) first_wrong_token: Option<usize>,
    pub(crate) attrs: BTreeMap<String, serde_json::Value>,
    pub(crate) view: Option<String>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) differences: Vec<WrongElement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) map: Option<Map>,
    pub(crate) case_file: Option<String>,
    pub(crate) replay: Option<String>,
}

fn coordinates(tensor: &Tensor, mut flat: usize) -> Vec<usize> {
    let mut index = tensor.shape().to_vec();
    for place in index.iter_mut().rev() {
        (*place, flat) = (flat % *place, flat / *place);
    }
    index
}

impl Input {
    pub(super) fn signature(&self) -> String {
        format!("{} {} {:?}", self.name, self.dtype, self.shape)
    }
}

impl Failure {
    pub(crate) fn new(op: &dyn Op, smallest: &Failed, original: &Failed) -> Self {
        let case = &smallest.trial.case;
        let matters = |name: &str, tensor: &Tensor, index| tensor.bits(index) != op.filler(name);
        let number = |name: &str, tensor: &Tensor, index| {
            Number::of_code(tensor.dtype(), tensor.bits(index), op.code_format(case, name))
        };
        let busy_inputs = case
            .inputs
            .iter()
            .filter(|(name, tensor)| (0..tensor.len()).any(|index| matters(name, tensor, index)))
            .count();
        let input = |(name, tensor): (&str, &Tensor)| {
            // A lone zero is worth showing when there is little else.
            let mut places = (0..tensor.len()).filter(|&index| {
                matters(name, tensor, index) || tensor.len() == 1 && busy_inputs < 2
            });
            let element = |index| Element {
                index: coordinates(tensor, index),
                value: number(name, tensor, index),
            };
            let elements = places
                .by_ref()
                .take((INPUT_ELEMENTS / busy_inputs.max(2)).max(1))
                .map(element)
                .collect();
            Input {
                name: name.to_owned(),
                dtype: tensor.dtype().to_string(),
                shape: tensor.shape().to_vec(),
                elements,
                more: places.count(),
            }
        };
        let differences = smallest.mismatch.places.iter().take(DIFFERENCES).filter_map(|place| {
            let (expected, got) = (
                smallest.expected.as_ref()?.get(&place.output)?,
                smallest.got.as_ref()?.get(&place.output)?,
            );
            let [expected_number, actual] =
                [expected, got].map(|tensor| number(&place.output, tensor, place.index));
            let (output, dtype, index) =
                (place.output.clone(), got.dtype().to_string(), coordinates(got, place.index));
            Some(WrongElement { output, dtype, index, expected: expected_number, actual })
        });
        Self {
            message: smallest.mismatch.message.chars().take(2000).collect(),
            diagnosis: None,
            further_diagnoses: Vec::new(),
            expect: None,
            kind: Some(smallest.kind),
            flaw: smallest.flaw(),
            pattern: Vec::new(),
            first_wrong_token: original.step,
            attrs: case
                .attrs
                .iter()
                .map(|(name, value)| (name.to_owned(), value.clone()))
                .collect(),
            view: case.view.map(|view| view.name().to_owned()),
            inputs: case.inputs.iter().map(input).collect(),
            differences: differences.collect(),
            map: Map::of(op, original),
            case_file: None,
            replay: None,
        }
    }

    /// A failure that is shown as it is, with no shrinking.
    pub(crate) fn alone(op: &dyn Op, failed: &Failed) -> Self {
        Self::new(op, failed, failed)
    }

    fn needs_a_size(&self) -> bool {
        self.inputs.iter().any(|input| input.shape.iter().product::<usize>() > 256)
    }

    /// Gives it its causes, of which the first is the one that it shows.
    pub(crate) fn name(&mut self, op: &str, mut diagnoses: Vec<Diagnosis>) {
        let entry = |diagnosis: &Diagnosis| {
            format!("[[expect]]\nop = {op:?}\nfault = {:?}\nreason = \"known\"", diagnosis.fault)
        };
        let entries: Vec<String> = diagnoses.iter().map(entry).collect();
        if !diagnoses.is_empty() {
            self.expect = Some(entries.join("\n"));
            self.diagnosis = Some(diagnoses.remove(0));
            self.further_diagnoses = diagnoses;
            // A named mistake that a small case shows is one of values, and not of places.
            self.map = self.map.take().filter(|_| self.needs_a_size());
        }
    }

    /// What tells it from another kind of failure of the same kernel.
    pub(super) fn distinction(&self) -> (Option<&str>, Option<Kind>, Option<Flaw>) {
        match &self.diagnosis {
            Some(diagnosis) => (Some(&diagnosis.fault), None, None),
            None => (None, self.kind, self.flaw),
        }
    }

    /// Whether it is most likely the same mistake as a graver one. An element that is never written, or
    /// that is read from the wrong place, has each flaw in turn as the right value changes.
    pub(super) fn echoes(&self, graver: &Self) -> bool {
        let (Some(own), Some(other)) = (self.differences.first(), graver.differences.first())
        else {
            return false;
        };
        self.diagnosis.is_none()
            && (own.actual == other.actual
                || own.index == other.index && own.index.iter().sum::<usize>() > 0
                || self.needs_a_size() && graver.needs_a_size())
    }

    pub(crate) fn saved_as(&mut self, path: &Path, [flag, backend]: &[String; 2]) {
        let path = path.to_string_lossy();
        self.replay = Some(shell_words::join(["bitexact", "replay", &path, flag, backend]));
        self.case_file = Some(path.into_owned());
    }

    /// For choosing the easiest of several failures to read.
    pub(super) fn size(&self) -> (bool, usize, usize) {
        let elements = self.inputs.iter().map(|input| {
            input.shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent))
        });
        (
            self.differences.is_empty(),
            elements.fold(0, usize::saturating_add),
            self.inputs.iter().map(|input| input.elements.len() + input.more).sum(),
        )
    }

    /// The attributes and the view hint, as `name=value` words.
    pub(super) fn settings(&self) -> impl Iterator<Item = String> {
        let attrs = self.attrs.iter().map(|(name, value)| attribute_key(name, value));
        attrs.chain(self.view.iter().map(|view| format!("view={view}")))
    }

    /// The diagnosis, or else the first line of the message.
    pub(super) fn headline(&self) -> &str {
        self.diagnosis.as_ref().map_or_else(
            || self.message.lines().next().unwrap_or_default(),
            |diagnosis| &diagnosis.summary,
        )
    }

    /// Plain lines that are safe for a terminal.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.lines_with(self.map.as_ref())
    }

    fn lines_with(&self, map: Option<&Map>) -> Vec<String> {
        [self.cause_lines(), map.map(Map::lines).unwrap_or_default(), self.example_lines()].concat()
    }

    fn cause_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for diagnosis in self.diagnosis.iter().chain(&self.further_diagnoses) {
            let subject = if lines.is_empty() { "The kernel" } else { "It also" };
            lines.extend([
                format!("{subject} {}.", diagnosis.summary),
                format!("Fix: {}", diagnosis.fix),
            ]);
            lines.extend(
                diagnosis.link.iter().map(|link| format!("The same kind of fault: {link}")),
            );
        }
        if let Some(entries) = &self.expect {
            lines.push("To accept it, add this to the file for --expect:".to_owned());
            lines.extend(entries.lines().map(|line| format!("  {line}")));
        }
        lines.extend(self.pattern.iter().map(|remark| format!("Pattern: {remark}")));
        lines.iter().map(|line| one_line(line)).collect()
    }

    fn example_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(
            self.first_wrong_token.map(|token| {
                format!("First wrong token: {token} (counted from 0, before shrinking)")
            }),
        );

        // With many inputs, those of the highest rank give the geometry.
        let top_rank = self
            .inputs
            .iter()
            .map(|input| input.shape.len())
            .max()
            .filter(|_| self.inputs.len() > 5);
        let shown = self.inputs.iter().filter(|input| {
            top_rank.is_none_or(|rank| input.shape.len() == rank && input.dtype != "U8")
        });
        lines.push(format!(
            "Smallest case: {}",
            shown.map(Input::signature).chain(self.settings()).collect::<Vec<_>>().join(", ")
        ));
        let mut rows = Vec::new();
        let row = |label: String, number: &Number, remark: String| {
            [vec![format!("  {label}")], number.cells().to_vec(), vec![remark]].concat()
        };
        for input in &self.inputs {
            for (place, element) in input.elements.iter().enumerate() {
                let more = (place + 1 == input.elements.len() && input.more > 0)
                    .then(|| format!("and {} more", input.more));
                rows.push(row(
                    format!("{}{:?}", input.name, element.index),
                    &element.value,
                    more.unwrap_or_default(),
                ));
            }
        }
        for wrong in &self.differences {
            rows.push(row(
                format!("{}{:?} expected", wrong.output, wrong.index),
                &wrong.expected,
                String::new(),
            ));
            rows.push(row(
                format!("{}{:?} actual", wrong.output, wrong.index),
                &wrong.actual,
                String::new(),
            ));
        }
        lines.extend(columns(&rows).lines().map(str::to_owned));
        lines.extend(
            self.message.lines().enumerate().map(|(index, line)| {
                format!("{}{line}", if index == 0 { "Result: " } else { "  " })
            }),
        );
        lines.iter().chain(&self.replay).map(|line| one_line(line)).collect()
    }
}

impl OpReport {
    /// A failure's own map, or else that of the same kind of failure in a class with larger cases.
    pub(super) fn map_for<'a>(&'a self, failure: &'a Failure) -> Option<&'a Map> {
        let all = self.classes.iter().rev().flat_map(|class| class.failures());
        let mut alike = all.filter(|other| other.distinction() == failure.distinction());
        failure.map.as_ref().or_else(|| alike.find_map(|other| other.map.as_ref()))
    }

    /// The main failure in full, and then an example of each other distinct one.
    pub(crate) fn failure_lines(&self) -> Vec<String> {
        let failures = self.distinct_failures();
        let Some(((_, main), others)) = failures.split_first() else { return Vec::new() };
        let mut lines = main.lines_with(self.map_for(main));
        for (class, other) in others {
            let what = match (&other.diagnosis, other.flaw) {
                (Some(diagnosis), _) => &diagnosis.fault,
                (_, Some(flaw)) => flaw.in_words(),
                _ => "another kind of failure",
            };
            lines.push(one_line(&format!("Also, in {} ({what}):", class.class)));
            let is_told = other.diagnosis.is_some() && main.diagnosis.is_some()
                || other.pattern == main.pattern && other.diagnosis.is_none();
            let own = if is_told { other.example_lines() } else { other.lines_with(None) };
            lines.extend(own.into_iter().map(|line| format!("  {line}")));
        }
        lines
    }
}
