//! Describing failures that no known fault explains. Each remark is true of all that were seen.

use std::collections::{BTreeMap, BTreeSet};

use bitexact_api::{Case, Tensor, Tensors, View};

use super::input_bytes;
use crate::compare::{self, Flaw};
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind, Verdict, judge};
use crate::offer::Offered;
use crate::op::floats::{Encoding, Float, widened};
use crate::op::signature::attribute_keys;
use crate::op::{Contract, Form, Kernel, Op};

/// A kind of value, with a test on an element's input, if it has one, and its right output.
type ValueKind = (&'static str, fn(Option<Float>, Option<Float>) -> bool);

const VALUE_KINDS: [ValueKind; 5] = [
    ("NaNs", |input, _| input.is_some_and(|input| input.value.is_nan())),
    ("zeros", |input, output| input.or(output).is_some_and(|float| float.value == 0.0)),
    ("infinities and overflow", |input, output| {
        input.into_iter().chain(output).any(|float| float.value.is_infinite())
    }),
    ("subnormals", |input, output| input.into_iter().chain(output).any(|float| float.is_subnormal)),
    ("negative values", |input, output| {
        input.or(output).is_some_and(|float| float.value.is_sign_negative())
    }),
];

/// What is remembered of each failure.
pub(crate) struct Symptom {
    kind: Kind,
    view: Option<View>,
    rank: usize,
    /// What its contract means, if it is the only one that fails.
    of_contract: Option<&'static str>,
    attrs: Vec<String>,
    extents: BTreeMap<&'static str, usize>,
    /// Known only when a single call is compared element by element.
    elements: Option<Elements>,
}

/// What all the wrong elements of one failure have in common.
struct Elements {
    outputs: BTreeSet<String>,
    /// The most elements from a wrong one to the end of its output, itself included.
    from_end: usize,
    /// The least flat index of a wrong one.
    first: usize,
    largest_output: usize,
    value_kinds: [bool; VALUE_KINDS.len()],
    flaws: Vec<Flaw>,
}

fn extents(op: &dyn Op, case: &Case) -> BTreeMap<&'static str, usize> {
    let largest_input = case.inputs.iter().map(|(_, tensor)| tensor.len()).max().unwrap_or(0);
    let mut extents = BTreeMap::new();
    for axis in op.axes(case) {
        // Axes with one name are the dimensions of one count, such as the rows of [2, 3, 128].
        let extent: &mut usize = extents.entry(axis.name).or_insert(1);
        *extent =
            if axis.name == "element" { largest_input } else { extent.saturating_mul(axis.len) };
    }
    extents
}

impl Elements {
    fn of(op: &dyn Op, failed: &Failed, expected: &Tensors, got: &Tensors) -> Self {
        let (case, judged) = (&failed.trial.case, &widened(op, &failed.trial.case));
        let mut all = Self {
            outputs: BTreeSet::new(),
            from_end: 0,
            first: usize::MAX,
            largest_output: 0,
            value_kinds: [true; VALUE_KINDS.len()],
            flaws: failed.mismatch.flaws(),
        };
        for (output, tensor) in expected.iter() {
            let differences = compare::differences(output, tensor, &got[output]);
            let mut wrong = differences.filter(|each| !op.tolerates(judged, each)).peekable();
            let Some(first) = wrong.peek() else { continue };
            all.outputs.insert(output.to_owned());
            all.from_end = all.from_end.max(tensor.len() - first.index);
            all.first = all.first.min(first.index);
            all.largest_output = all.largest_output.max(tensor.len());

            let encoding = Encoding::of(op, case, output, tensor.dtype());
            let inputs = case.inputs.iter().filter(|(_, input)| input.len() == tensor.len());
            let with_encoding = |(name, input): (&str, &'_ Tensor)| {
                Some((input.clone(), Encoding::of(op, case, name, input.dtype())?))
            };
            let input = inputs.filter_map(with_encoding).last();
            while let Some(each) = wrong.next().filter(|_| all.value_kinds.contains(&true)) {
                let input =
                    input.as_ref().map(|(input, encoding)| encoding.decode(input.bits(each.index)));
                let right = encoding.map(|encoding| encoding.decode(each.expected));
                for (holds, (_, test)) in all.value_kinds.iter_mut().zip(VALUE_KINDS) {
                    *holds = *holds && test(input, right);
                }
            }
        }
        all
    }
}

impl Symptom {
    pub(crate) fn of(op: &dyn Op, failed: &Failed) -> Self {
        let (case, contract) = (&failed.trial.case, &failed.trial.contract);
        let is_compared = failed.kind == Kind::WrongValues
            && matches!(contract, Contract::Oracle | Contract::Law(_));
        let outputs = failed.expected.as_ref().zip(failed.got.as_ref()).filter(|_| is_compared);
        Self {
            kind: failed.kind,
            view: case.view,
            rank: op.shape(case).map_or(0, |shape| shape.len()),
            of_contract: contract.pattern(),
            attrs: attribute_keys(&case.attrs),
            extents: extents(op, case),
            elements: outputs.map(|(expected, got)| Elements::of(op, failed, expected, got)),
        }
    }
}

/// Whether it gives the same outputs each time. A call that gives none says nothing about that.
pub(crate) fn is_repeatable(op: &dyn Op, failed: &Failed, kernel: &mut Kernel<'_>) -> bool {
    let tries = if input_bytes(&failed.trial.case) > 1 << 20 { 1 } else { 6 };
    for _ in 0..tries {
        match judge(op, &failed.trial, kernel) {
            Verdict::Passed(_) => return false,
            Verdict::Failed(again)
                if again.kind == Kind::WrongValues && again.got != failed.got =>
            {
                return false;
            }
            Verdict::Failed(again) if again.kind == Kind::WrongValues => {}
            _ => break,
        }
    }
    true
}

/// Remarks such as "only subnormals", about the failures of the same kind as `smallest`.
pub(crate) fn describe(
    offered: &Offered,
    smallest: &Failed,
    symptoms: &[Symptom],
    passed_with: &BTreeSet<String>,
    kernel: &mut Kernel<'_>,
) -> Vec<String> {
    let op = offered.op;
    if let calls @ 1.. = smallest.trial.before.len() {
        let calls = crate::text::counted(calls as u64, "earlier call");
        return vec![format!(
            "only after {calls}, which the replay makes too: something is kept between calls"
        )];
    }
    let is_flaky = smallest.kind == Kind::WrongValues
        && !is_interrupted()
        && !is_repeatable(op, smallest, kernel);
    if is_interrupted() {
        return vec![
            "unknown: the run was interrupted before this failure was examined".to_owned(),
        ];
    }
    if is_flaky {
        return vec!["not repeatable: the same input gives different outputs, as with a race, uninitialised memory, or something kept between calls".to_owned()];
    }
    let symptoms: Vec<&Symptom> =
        symptoms.iter().filter(|symptom| symptom.kind == smallest.kind).collect();
    let all = |holds: &dyn Fn(&Symptom) -> bool| symptoms.iter().all(|symptom| holds(symptom));
    if all(&|symptom| symptom.view.is_some()) {
        let hint = match smallest.trial.case.view {
            Some(view) if all(&|symptom| symptom.view == Some(view)) => view.name(),
            _ => "strided or offset",
        };
        return vec![format!("only with the view hint {hint}: check strides and alignment")];
    }
    let of_contract = smallest.trial.contract.pattern();
    if let Some(remark) = of_contract.filter(|_| all(&|symptom| symptom.of_contract == of_contract))
    {
        return vec![remark.to_owned()];
    }

    let mut remarks = Vec::new();
    let elements: Option<Vec<_>> =
        symptoms.iter().map(|symptom| symptom.elements.as_ref()).collect();
    // One failure and its smallest form share too much by chance.
    if let Some(elements) = elements.filter(|elements| elements.len() > 2) {
        remarks.extend(about_elements(
            &elements,
            smallest.expected.as_ref().map_or(0, |outputs| outputs.iter().count()),
        ));
    }
    // Beside rows, a count of elements would only say the same again.
    let has_one_axis = op.axes(&smallest.trial.case).len() == 1;
    for (name, len) in extents(op, &smallest.trial.case) {
        let extent = |symptom: &Symptom| symptom.extents.get(name).copied().unwrap_or(0);
        let is_least = len > 1 && all(&|symptom| extent(symptom) >= len);
        if is_least && (name != "element" || has_one_axis) && has_smaller(offered, smallest, name) {
            let least = crate::text::counted(len as u64, name);
            remarks.push(format!("only with at least {least}, in the cases that were run"));
        } else if len == 0 && all(&|symptom| symptom.extents.values().any(|&len| len == 0)) {
            remarks.push("only empty inputs".to_owned());
        }
    }
    let rank = symptoms.iter().map(|symptom| symptom.rank).min().unwrap_or(0);
    if rank > 2 && !matches!(op.signature().form, Form::Axes(_)) && offered.has_rank_below(rank) {
        remarks.push(format!("only at rank {rank} or more, in the cases that were run"));
    }
    // One of a handful of failures may share a value with the rest by chance.
    for key in attribute_keys(&smallest.trial.case.attrs)
        .iter()
        .filter(|key| symptoms.len() > 4 && !key.contains(','))
    {
        let name = key.split_inclusive('=').next().unwrap_or_default();
        if all(&|symptom| symptom.attrs.contains(key))
            && passed_with
                .iter()
                .any(|other| other.starts_with(name) && !other.contains(',') && other != key)
        {
            remarks.push(format!("only with {key}"));
        }
    }
    remarks.dedup();
    remarks
}

/// Whether the offer allows a case that is shorter along an axis. Otherwise its length is no clue.
fn has_smaller(offered: &Offered, smallest: &Failed, axis_name: &str) -> bool {
    let axes = offered.op.axes(&smallest.trial.case);
    axes.iter().filter(|axis| axis.name == axis_name).any(|axis| {
        let cuts = [1, axis.len / 2].into_iter().chain(offered.multiples());
        cuts.filter(|cut| (1..axis.len).contains(cut))
            .filter_map(|cut| (axis.remove)(axis.len - cut..axis.len))
            .any(|case| offered.admitted(smallest.trial.with_case(case)).is_some())
    })
}

fn about_elements(elements: &[&Elements], output_count: usize) -> Vec<String> {
    let mut remarks = Vec::new();
    let most = |measure: fn(&Elements) -> usize| {
        elements.iter().map(|each| measure(each)).max().unwrap_or(0)
    };
    let outputs: BTreeSet<&str> =
        elements.iter().flat_map(|each| each.outputs.iter().map(String::as_str)).collect();
    if (1..output_count).contains(&outputs.len()) {
        remarks.push(format!("only in {}", Vec::from_iter(outputs).join(" and ")));
    }
    match most(|each| each.from_end) {
        1 if most(|each| each.largest_output) > 1 => {
            remarks.push("only the last element".to_owned())
        }
        last @ 2..=1024 if most(|each| each.largest_output) > 16 * last => {
            remarks.push(format!("only the tail: the last {last} elements at most"))
        }
        _ => {}
    }
    let first = elements.iter().map(|each| each.first).min().unwrap_or(0);
    if first >= 16 && most(|each| each.from_end) > 1 {
        remarks
            .push(format!("never before element {first} of an output, in the cases that were run"));
    }
    let kind = VALUE_KINDS
        .iter()
        .enumerate()
        .find(|&(index, _)| elements.iter().all(|each| each.value_kinds[index]));
    remarks.extend(kind.map(|(_, (name, _))| format!("only {name}")));
    let is_only = |flaw| elements.iter().all(|each| each.flaws == [flaw]);
    if is_only(Flaw::OneStep) {
        remarks.push("never by more than one step, as with a wrong rounding".to_owned());
    } else if is_only(Flaw::SignOfZero) {
        remarks.push("only in the sign of a zero".to_owned());
    }
    remarks
}
