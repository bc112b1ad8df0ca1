//! Every variant of an op: its own, and the faults of size and of memory that any kernel can have.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bitexact_api::{Case, Tensor};

use crate::op::variant::edited;
use crate::op::{Answer, Draw, Form, Level, Limits, Op, Variant};

/// The faults that a fast path may have by itself. An op gets the first that it has.
const OF_FAST_PATHS: [&str; 5] =
    ["ties-away", "ties-to-even", "quiets-nans", "flushes-subnormals", "truncates"];

pub(crate) fn variants(op: &dyn Op) -> Vec<Variant> {
    let mut variants = op.variants();
    let shapes = large_shapes(op);
    let mut of_size = of_size();
    of_size.extend(on_fast_path(&variants));
    of_size.retain(|fault| shapes.iter().any(|shape| fault.acts_on(shape)));
    variants.extend(of_size.into_iter().filter(|fault| op.can_have(&fault.id)));
    variants.extend(of_memory(op).into_iter().filter(|fault| op.can_have(&fault.id)));
    variants
}

/// The large shapes of the quick level, in the ranks that the op has.
fn large_shapes(op: &dyn Op) -> Vec<Vec<usize>> {
    let form = op.signature().form;
    if let Form::Axes(_) = form {
        return Vec::new();
    }
    let fit = |shape: Vec<usize>| Limits::default().fit(form, &shape, 1, &mut Draw::seeded(""));
    op.large_shapes(Level::Quick).into_iter().filter_map(fit).collect()
}

fn len(shape: &[usize]) -> usize {
    shape.iter().product()
}

fn columns(shape: &[usize]) -> usize {
    shape.last().copied().unwrap_or(1)
}

fn rows(shape: &[usize]) -> usize {
    len(&shape[..shape.len().saturating_sub(1)])
}

/// Some consecutive values, and the place that they are read from. With none, they are not read.
type Misread = (Range<usize>, Option<usize>);

/// The oracle's answer when some values are read from the wrong place, or not at all.
fn misreading(op: &dyn Op, case: &Case, misreads: fn(&[usize]) -> Vec<Misread>) -> Answer {
    let Some(shape) = op.shape(case) else { return op.oracle(case) };
    let (steps, misreads) = (op.steps(case), misreads(&shape));
    let mut changed = case.clone();
    for &(name, elements) in &steps.inputs {
        let Some(input) = case.inputs.get(name) else { continue };
        let filler = op.filler(name) as u8;
        let misread = edited(input, |bytes, width| {
            let total = bytes.len();
            let offset = |value: usize| (value / steps.values * elements * width).min(total);
            for (values, source) in &misreads {
                let target = &mut bytes[offset(values.start)..offset(values.end)];
                let source =
                    source.and_then(|start| input.bytes()[offset(start)..].get(..target.len()));
                match source {
                    Some(source) => target.copy_from_slice(source),
                    None => target.fill(filler),
                }
            }
        });
        changed.inputs.insert(name, misread);
    }
    op.oracle(&changed)
}

fn misreads(
    [id, summary, fix]: [&'static str; 3],
    needs: fn(&[usize]) -> bool,
    misreads: fn(&[usize]) -> Vec<Misread>,
) -> Variant {
    Variant::around_oracle(id, summary, fix, move |op, case| misreading(op, case, misreads))
        .only_when(needs)
}

/// The columns from `start` on, in every row.
fn row_ends(shape: &[usize], start: usize) -> Vec<Misread> {
    let width = columns(shape);
    (0..rows(shape)).map(|row| (row * width + start..(row + 1) * width, None)).collect()
}

fn of_size() -> Vec<Variant> {
    vec![
        misreads(
            [
                "rows-past-65535-skipped",
                "does not process the rows from 65,535 on",
                "Put the rows on the grid's x axis, or loop over them: y and z hold 65,535 blocks.",
            ],
            |shape| rows(shape) > 65_535,
            |shape| vec![(65_535 * columns(shape)..len(shape), None)],
        )
        .like("vllm-project/vllm/pull/45255"),
        misreads(
            [
                "wide-rows-cut",
                "does not process the columns from 4096 on",
                "Loop over a row that is wider than one block of threads.",
            ],
            |shape| rows(shape) > 1 && columns(shape) > 4096,
            |shape| row_ends(shape, 4096),
        ),
        misreads(
            [
                "half-tile-skipped",
                "does not process a half tile that follows whole tiles of 512 columns",
                "Round the number of tiles up, and mask the last one.",
            ],
            |shape| rows(shape) > 1 && columns(shape) > 512 && columns(shape) % 512 == 256,
            |shape| row_ends(shape, columns(shape) - 256),
        ),
        misreads(
            [
                "tiled-path-repeats-rows",
                "reads the first 64 rows of each 128 twice, when both axes are multiples of 128",
                "Check the row offset within a tile, on the path for aligned shapes.",
            ],
            |shape| [rows(shape), columns(shape)].iter().all(|&side| side > 0 && side % 128 == 0),
            |shape| {
                let half = 64 * columns(shape);
                let tiles = (0..len(shape)).step_by(2 * half);
                tiles.map(|start| (start + half..start + 2 * half, Some(start))).collect()
            },
        ),
        misreads(
            [
                "outer-stride-ignored",
                "reads every index of the outermost axis from the first, from rank 4 on",
                "Add the outermost index times its stride, or flatten the leading axes first.",
            ],
            |shape| shape.len() > 3 && shape[0] > 1 && len(shape) > 4096,
            |shape| {
                let stride = len(&shape[1..]);
                (1..shape[0]).map(|index| (index * stride..(index + 1) * stride, Some(0))).collect()
            },
        ),
        misreads(
            [
                "8-bit-outer-index",
                "keeps only 8 bits of the outermost index, from rank 3 on",
                "Keep the index of an expert or a head in 32 bits.",
            ],
            |shape| shape.len() > 2 && shape[0] > 256,
            |shape| {
                let stride = len(&shape[1..]);
                let read = |index: usize| {
                    (index * stride..(index + 1) * stride, Some(index % 256 * stride))
                };
                (256..shape[0]).map(read).collect()
            },
        ),
        misreads(
            [
                "grid-capped",
                "does not process the values from 2^21 on",
                "A capped or persistent grid needs a loop that steps by the size of the grid.",
            ],
            |shape| len(shape) > 1 << 21,
            |shape| vec![(1 << 21..len(shape), None)],
        ),
        misreads(
            [
                "24-bit-offset",
                "reads from an offset that wraps at 2^24 values",
                "Compute offsets in 64-bit integers, and not with a 24-bit multiply or in f32.",
            ],
            |shape| len(shape) > 1 << 24,
            |shape| vec![(1 << 24..len(shape), Some(0))],
        ),
    ]
}

fn on_fast_path(own: &[Variant]) -> Option<Variant> {
    let fault = OF_FAST_PATHS.iter().find_map(|id| own.iter().find(|fault| fault.id == *id))?;
    let summary = format!("on large aligned inputs only, {}", fault.summary);
    let (fix, inner) = (fault.fix?, fault.clone());
    let run = move |op: &dyn Op, case: &Case| inner.run(op, case);
    let variant = Variant::around_oracle(&format!("fast-path-{}", fault.id), &summary, fix, run);
    Some(variant.only_when(|shape| len(shape) >= 1 << 18 && columns(shape).is_multiple_of(32)))
}

/// Uses the input of the call before in place of its own, whenever `key` cannot tell them apart.
fn stale(input: &'static str, [id, summary]: [&str; 2], key: fn(&Tensor) -> u64) -> Variant {
    let kept: Mutex<Option<Tensor>> = Mutex::default();
    let fix = "Keep nothing between calls, or key it by the whole of its contents.";
    let variant = Variant::around_oracle(id, summary, fix, move |op, case| {
        let Some(own) = case.inputs.get(input) else { return op.oracle(case) };
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|old| {
            (old.dtype(), old.shape(), key(old)) != (own.dtype(), own.shape(), key(own))
        });
        let used = kept.get_or_insert_with(|| own.clone()).clone();
        op.oracle(&case.clone().with_input(input, used))
    });
    variant.unrecognisable()
}

fn of_memory(op: &dyn Op) -> [Variant; 2] {
    let inputs = op.signature().inputs;
    let input = inputs.iter().find(|(name, _)| *name == "table").unwrap_or(&inputs[0]).0;
    let by_first_row = |tensor: &Tensor| {
        let count = if tensor.shape().len() > 1 { columns(tensor.shape()) } else { 16 };
        let first = (0..count.min(tensor.len())).map(|index| tensor.bits(index));
        first.fold(0, |key: u64, bits| key.wrapping_mul(0x1_0000_01B3).wrapping_add(bits))
    };
    let by_sum = |tensor: &Tensor| tensor.bytes().iter().map(|&byte| u64::from(byte)).sum();
    [
        stale(
            input,
            [
                "cached-by-first-row",
                "reuses an earlier input that has the same shape and first row",
            ],
            by_first_row,
        ),
        stale(
            input,
            ["cached-by-checksum", "reuses an earlier input that has the same shape and sum"],
            by_sum,
        ),
    ]
}
