//! The text of `diff` and `verify-cast`.

use bitexact_files::compare::{Comparison, Difference, Element, Layout, TensorComparison, Verdict};
use bitexact_suite::tool::{counted, one_line};
use serde::Serialize;

use super::mistake::Mistake;
use super::show::{deviation, left_out};

/// The tensors whose differing elements are listed. Beyond them, each gets its summary only.
const IN_DETAIL: usize = 5;

#[derive(Serialize)]
pub(super) struct Verification {
    #[serde(flatten)]
    pub(super) comparison: Comparison,
    pub(super) mistakes: Vec<Mistake>,
}

pub(super) fn diff(found: &Comparison) -> String {
    let value = |value: &Option<String>| {
        value.as_ref().map_or("nothing".to_owned(), |text| format!("{text:.80?}"))
    };
    let metadata = found.metadata.iter().map(|entry| {
        format!(
            "note: metadata {:?} is {} in A and {} in B\n",
            entry.key,
            value(&entry.left),
            value(&entry.right)
        )
    });
    let verdict = verdict(found, "the same bits in");
    differences(found, ["A", "B"]) + &metadata.collect::<String>() + &verdict
}

pub(super) fn verification(Verification { comparison, mistakes }: &Verification) -> String {
    let mut text =
        differences(comparison, ["the source", "the cast"]) + &verdict(comparison, "exact in");
    if comparison.passed {
        let dtype = |layout: &Option<Layout>| layout.as_ref().map(|layout| layout.dtype);
        let cast =
            comparison.tensors.iter().filter(|tensor| dtype(&tensor.left) != dtype(&tensor.right));
        text += &format!(
            "{} cast, {} unchanged\n",
            cast.clone().count(),
            comparison.tensors.len() - cast.clone().count()
        );
        let errors = cast.filter_map(|tensor| Some((tensor, tensor.error?)));
        if let Some((tensor, error)) =
            errors.max_by(|a, b| a.1.rel_frobenius.total_cmp(&b.1.rel_frobenius))
        {
            text += &format!("most is lost in {}: {}\n", one_line(&tensor.name), deviation(&error));
        }
    }
    text + &mistakes.iter().map(Mistake::to_terminal).collect::<String>()
}

fn differing(found: &Comparison) -> impl Iterator<Item = &TensorComparison> {
    found.tensors.iter().filter(|tensor| tensor.verdict != Verdict::Matches)
}

fn verdict(found: &Comparison, success: &str) -> String {
    let all = counted(found.tensors.len() as u64, "tensor");
    match differing(found).count() {
        0 => format!("{success} {all}\n"),
        1 => format!("1 of {all} differs\n"),
        count => format!("{count} of {all} differ\n"),
    }
}

fn differences(found: &Comparison, sides: [&str; 2]) -> String {
    let mut text = String::new();
    for (number, tensor) in differing(found).enumerate() {
        text += &format!("{}: {}\n", one_line(&tensor.name), summary(tensor, sides));
        if number < IN_DETAIL {
            text.extend(tensor.first.iter().map(place));
        }
    }
    text + &left_out(&format!(" of {}", sides[0]), &found.left_out_of_left)
        + &left_out(&format!(" of {}", sides[1]), &found.left_out_of_right)
}

fn summary(tensor: &TensorComparison, [left_side, right_side]: [&str; 2]) -> String {
    let layout = |layout: &Layout| format!("{} {:?}", layout.dtype, layout.shape);
    let layouts = match (&tensor.left, &tensor.right) {
        (Some(left), Some(right)) => {
            format!("{} in {left_side}, but {} in {right_side}", layout(left), layout(right))
        }
        (Some(_), None) => format!("only in {left_side}"),
        _ => format!("only in {right_side}"),
    };
    let elements = format!(
        "differs in {} of {}",
        tensor.differing,
        counted(tensor.elements as u64, "element")
    );
    let ulps = tensor
        .max_ulps
        .map(|ulps| format!(", by up to {}", counted(ulps, "ULP")))
        .unwrap_or_default();
    let error = tensor.error.map(|error| format!("; {}", deviation(&error))).unwrap_or_default();
    match tensor.verdict {
        Verdict::ValuesDiffer => format!("{elements}{ulps}{error}"),
        Verdict::DtypeDiffers => format!("{layouts}; by value it {elements}{error}"),
        Verdict::BlocksDiffer => {
            let bytes = counted(tensor.elements as u64, "byte");
            format!("differs in {} of the {bytes} of its blocks", tensor.differing)
        }
        _ => layouts,
    }
}

fn place(place: &Difference) -> String {
    // An element of at most 32 bits is an f32, whose shortest spelling is the readable one.
    let element = |element: &Element| match element.value as f32 {
        narrow if element.bits.len() <= 10 && f64::from(narrow) == element.value => {
            format!("{narrow:?} ({})", element.bits)
        }
        _ => format!("{:?} ({})", element.value, element.bits),
    };
    let (left, right) = (element(&place.left), element(&place.right));
    match &place.expected {
        Some(expected) => {
            format!("  {:?}: {left} rounds to {}, not {right}\n", place.position, element(expected))
        }
        None => format!("  {:?}: {left} against {right}\n", place.position),
    }
}
