//! One thing explained, as JSON and as text.

use serde::Serialize;
use serde_json::Value;

use crate::text::{columns, one_line};

/// The longest line of a fact, which leaves room for its label in 100 columns.
const WIDTH: usize = 80;

/// An op, a format, a dialect or a fault.
#[derive(Debug, Serialize)]
pub struct Topic {
    kind: &'static str,
    name: String,
    summary: String,
    /// Each label with its text.
    facts: Vec<(String, String)>,
    /// The same for programs: a signature, or the fields of a description.
    data: Value,
}

impl Topic {
    pub(super) fn new(kind: &'static str, name: &str, summary: &str, data: Value) -> Self {
        Self { kind, name: name.to_owned(), summary: summary.to_owned(), facts: Vec::new(), data }
    }

    pub(super) fn add(&mut self, label: &str, text: impl Into<String>) {
        self.facts.push((label.to_owned(), text.into()));
    }

    /// A title, and a table of facts.
    pub fn to_terminal(&self) -> String {
        let title = one_line(&format!("{} ({}): {}", self.name, self.kind, self.summary));
        format!("{title}\n\n{}", table(&self.facts))
    }
}

/// Indented labels, each with its text wrapped beside it.
pub(super) fn table(facts: &[(String, String)]) -> String {
    let mut rows = Vec::new();
    for (label, text) in facts {
        for (index, line) in wrapped(&one_line(text)).into_iter().enumerate() {
            let label = if index == 0 { one_line(label) } else { String::new() };
            rows.push(vec![format!("  {label}"), line]);
        }
    }
    columns(&rows)
}

/// The words of a text, with each short list in brackets kept whole.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match words.last_mut() {
            Some(last) if last.rfind('[') > last.rfind(']') && last.len() < WIDTH / 2 => {
                last.push(' ');
                last.push_str(word);
            }
            _ => words.push(word.to_owned()),
        }
    }
    words
}

pub(super) fn wrapped(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words(text) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < WIDTH => {
                line.push(' ');
                line.push_str(&word);
            }
            _ => lines.push(word),
        }
    }
    lines
}
