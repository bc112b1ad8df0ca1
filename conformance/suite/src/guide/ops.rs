//! Ops and their faults, explained.

use bitexact_api::Dtype;
use serde_json::{Value, json};

use super::topic::Topic;
use crate::cases::Cases;
use crate::diagnose::known_faults;
use crate::op::signature::{Attr, Values, bare};
use crate::op::{Level, Op, Variant};
use crate::ops::{self, about};

fn listed(values: impl IntoIterator<Item = Value>) -> String {
    Vec::from_iter(values.into_iter().map(|value| bare(&value))).join(", ")
}

fn tensors(tensors: &[(&str, Dtype)]) -> String {
    Vec::from_iter(tensors.iter().map(|(name, dtype)| format!("{name} {dtype}"))).join(", ")
}

fn attribute(attr: &Attr) -> String {
    let values = match &attr.values {
        Values::OneOf { usual, new } if new.is_empty() => listed(usual.clone()),
        Values::OneOf { usual, new } if usual.is_empty() => listed(new.clone()),
        Values::OneOf { usual, new } => {
            format!("{}; and if offered, {}", listed(usual.clone()), listed(new.clone()))
        }
        Values::Size { range, .. } if *range.end() == usize::MAX => {
            format!("an integer from {}", range.start())
        }
        Values::Size { range, .. } => format!("an integer, {} to {}", range.start(), range.end()),
        Values::Open if ["format", "x_format", "to", "dialect"].contains(&attr.name) => {
            "a name from `bitexact list`, or a description".to_owned()
        }
        Values::Open => "see the manual".to_owned(),
    };
    let remark = match attr.default() {
        Some(default) => format!(" (a dialect, by default {})", bare(default)),
        None if attr.is_optional => " (sent only if offered)".to_owned(),
        None => String::new(),
    };
    format!("{}: {values}{remark}", attr.name)
}

pub(super) fn op(name: &str) -> Option<Topic> {
    let op = ops::named(name)?;
    let (signature, about) = (op.signature(), about::about(name));
    let summary = about.map_or("", |about| about.summary);
    let mut topic = Topic::new("op", name, summary, signature.to_json());
    topic.add("Inputs", tensors(signature.inputs));
    topic.add("Outputs", tensors(signature.outputs));
    if name.starts_with("quant.") {
        topic.add("", "The format decides which tensors are stored: `bitexact explain FORMAT`");
    }
    for (index, attr) in signature.attrs.iter().enumerate() {
        topic.add(if index == 0 { "Attributes" } else { "" }, attribute(attr));
    }
    if signature.dtypes().len() > 1 {
        let dtypes = listed(signature.dtypes().iter().map(|dtype| dtype.name().into()));
        topic.add("Dtypes", format!("{} may be offered as {dtypes}", signature.main_input()));
    }
    topic.add("Axes", format!("{}, which an offer may limit", signature.axes().join(", ")));
    topic.add("Rule", about.map_or("", |about| about.rule));
    let classes = Cases::of_catalogue(op).classes().into_iter();
    let classes = classes.filter(|class| class.count(Level::Quick) > 0);
    topic.add("Classes", listed(classes.map(|class| class.name.into())));
    topic.add("Manual", about::page(name));
    Some(topic)
}

/// A value of an attribute that chooses a dialect, such as `rceil`.
pub(super) fn dialect_value(name: &str) -> Option<Topic> {
    let mut uses = Vec::new();
    for op in ops::all() {
        let signature = op.signature();
        let having = signature.dialects().filter(|attr| attr.choices().contains(&name.into()));
        uses.extend(having.map(|attr| (op.name(), attr.clone())));
    }
    let data = uses.iter().map(|(op, attr)| json!({"op": op, "attr": attr.name})).collect();
    let mut topic = Topic::new("dialect", name, "a value of an attribute", data);
    for (op, attr) in &uses {
        topic.add(op, attribute(attr));
    }
    if let Some(meaning) = about::dialect_value(name) {
        topic.add("Meaning", meaning);
    }
    topic.add("Manual", "docs/formats.md");
    (!uses.is_empty()).then_some(topic)
}

fn faults() -> impl Iterator<Item = (&'static dyn Op, Variant)> {
    let of_op = |&op: &&'static dyn Op| known_faults(op).into_iter().map(move |fault| (op, fault));
    ops::all().iter().flat_map(of_op).filter(|(_, fault)| fault.is_fault())
}

pub(super) fn fault(id: &str) -> Option<Topic> {
    // Ops may share an id, and word it in their own terms.
    let mut wordings: Vec<(Variant, Vec<&str>)> = Vec::new();
    for (op, fault) in faults().filter(|(_, fault)| fault.id == id) {
        match wordings.iter_mut().find(|(other, _)| other.summary == fault.summary) {
            Some((_, ops)) => ops.push(op.name()),
            None => wordings.push((fault, vec![op.name()])),
        }
    }
    let data = wordings.iter().map(|(fault, ops)| {
        json!({"ops": ops, "summary": fault.summary, "fix": fault.fix, "link": fault.link})
    });
    let mut topic = Topic::new("fault", id, "a mistake that the suite can name", data.collect());
    for (fault, ops) in &wordings {
        topic.add("In", ops.join(", "));
        topic.add("  Mistake", format!("The kernel {}.", fault.summary));
        topic.add("  Fix", fault.fix.unwrap_or_default());
        if let Some(link) = &fault.link {
            topic.add("  Seen in", link);
        }
    }
    (!wordings.is_empty()).then_some(topic)
}

/// Every op's name and every fault's id.
pub(super) fn names() -> Vec<String> {
    let ops = ops::op_names().into_iter().map(str::to_owned);
    ops.chain(faults().map(|(_, fault)| fault.id)).collect()
}
