//! Base-93 quantisation as the staged quantiser, and its faults.

use bitexact_api::signature::Grouping;
use bitexact_api::{BackendError, Case, Tensor, Tensors};
use bitexact_oracle::quant::{
    Blocks, Dialect, Element, Format, Given, Layout, Precision, Writer, Zero,
};

use super::groups::Plan;
use crate::op::variant::narrow_offset;
use crate::op::{Answer, Variant};
use crate::ops::staged::{Bytes, Change, Layouts, Observation, Quantiser, Task, fault};

pub(super) const QUANTISER: Quantiser = Quantiser::defined(observe, |_, _| staged(), write);

fn task(case: &Case) -> Result<Task, BackendError> {
    let case = case.clone().with_widened("values");
    let (grouping, values) = Grouping::of_quantize(&case)?;
    let group = grouping.group_size.min(grouping.columns).max(1);
    let blocks = Blocks::new([grouping.rows, grouping.columns], [1, group]);
    let top = Plan::from(grouping).top();
    let mut format = Format::new(Element::Int { lowest: 0, highest: 2 * top as i32 });
    format.zero = Zero::Constant(top as i32);
    let mut dialect = Dialect::plain(top);
    dialect.zero_scale = Some(1.0);
    Ok(Task {
        writer: Writer::new(format, dialect, Precision::F32),
        layouts: Layouts::new(Layout::new(16), 32),
        blocks,
        values: values.to_vec(),
        given: Given::default(),
    })
}

fn outputs(bytes: &Bytes) -> Tensors {
    let codes = Tensor::vector::<u16>(bytemuck::pod_collect_to_vec(&bytes.codes));
    let scales = Tensor::vector::<f32>(bytemuck::pod_collect_to_vec(&bytes.scales));
    Tensors::one("codes", codes).with("scales", scales)
}

pub(super) fn write(case: &Case, changes: &[&Change]) -> Answer {
    Ok(outputs(&task(case)?.write(changes)?))
}

fn observe(case: &Case, got: &Tensors) -> Vec<Observation> {
    let bytes = Bytes::of(got);
    task(case).and_then(|task| Observation::new(task, bytes)).into_iter().collect()
}

pub(super) fn staged() -> Vec<Change> {
    const SCALE: &str = "The scale is absmax / top, or 1 where that quotient is 0.";
    let shared = [
        "ties-away",
        "ties-up",
        "truncates",
        "code-reciprocal",
        "scale-reciprocal",
        "signed-maximum",
    ];
    let own = [
        Change::of_codes(
            "zero_add",
            [
                "offset-before-rounding",
                "adds the offset before rounding, which loses low bits",
                "Round value / scale, then add top.",
            ],
            |writer| writer.dialect.adds_zero_first = true,
        ),
        Change::of_codes(
            "overflow",
            [
                "no-clamp",
                "does not clamp, which shows when the scale is subnormal",
                "Clamp to plus or minus top before adding top.",
            ],
            |writer| writer.stages.clamp = |_, code| code as i32 & 0xFFFF,
        ),
        Change::of_scales(
            "zero_scale",
            ["zero-scale-divides", "keeps a scale of zero and divides by it", SCALE],
            |writer| writer.dialect.zero_scale = None,
        )
        .like("huggingface/kernels-community/pull/680"),
        Change::of_scales(
            "zero_scale",
            [
                "tests-absmax-for-zero",
                "tests absmax for zero, not the scale, which can underflow",
                SCALE,
            ],
            |writer| writer.dialect.replaces_underflow = false,
        ),
    ];
    shared.map(fault).into_iter().chain(own).collect()
}

pub(super) fn variants() -> Vec<Variant> {
    let reads_on = Variant::fault(
        "last-group-reads-on",
        "lets a row's short last group read on into the next row",
        "Mask the last group of each row to its real length.",
        |case| {
            let group_size = case.attrs.int("group_size", 1..=usize::MAX)?;
            Ok(outputs(&task(case)?.reading_on(group_size).write(&[])?))
        },
    );
    let others =
        [reads_on.like("bitsandbytes-foundation/bitsandbytes/pull/1884"), narrow_offset("values")];
    staged().into_iter().map(|fault| fault.variant(write)).chain(others).collect()
}

#[test]
fn the_stages_with_no_fault_are_the_oracle() {
    crate::ops::staged::assert_is_the_oracle(&super::quantize::Quantize, write);
}
