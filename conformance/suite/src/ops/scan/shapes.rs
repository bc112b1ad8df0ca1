//! The five axes of a scan: fitting them to an offer, and filling them at the sizes of real layers.

use bitexact_api::{Case, Tensor};

use super::draft::Extents;
use super::{exact_classes, sequence};
use crate::op::limits::Bound;
use crate::op::{Draw, Level, Limits};
use crate::ops::state::packed;

/// Batch, L, H, P and G, and the elements of `x`.
pub(super) const AXES: [&str; 6] = ["batch", "tokens", "heads", "rows", "groups", "elements"];

/// The quick level has about 400,000 row steps. Those of one token are filled with aimed values.
const QUICK: [Extents; 11] = [
    [70, 2, 2, 3, 1],
    [1, 1, 48, 64, 1],
    [1, 1, 112, 80, 8],
    [1, 1, 128, 64, 8],
    [1, 1, 256, 64, 16],
    [2, 3, 80, 64, 1],
    [1, 520, 24, 2, 1],
    [1, 130, 2, 160, 2],
    [1, 300, 4, 64, 1],
    // More rows of state than a launch axis holds.
    [9, 1, 128, 64, 8],
    [1, 66, 24, 64, 2],
];

const FULL: [Extents; 5] = [
    [1, 4100, 2, 8, 1],
    [2, 300, 24, 64, 1],
    [1, 260, 128, 64, 8],
    // Offsets past 2^24 in the state, as it is before packing.
    [17, 1, 128, 64, 8],
    [1, 2050, 128, 8, 8],
];

pub(super) fn large(level: Level) -> Vec<Vec<usize>> {
    let extents: &[Extents] = if level == Level::Quick { &QUICK } else { &FULL };
    extents.iter().map(|extents| extents.to_vec()).collect()
}

pub(super) fn of(case: &Case) -> Option<Extents> {
    let &[batch, tokens, heads, rows] = case.inputs.get("x")?.shape() else { return None };
    Some([batch, tokens, heads, rows, *case.inputs.get("table")?.shape().first()?])
}

pub(super) fn extents(shape: &[usize]) -> Vec<(&'static str, usize)> {
    let elements = shape.iter().take(4).product();
    AXES.into_iter().zip(shape.iter().copied().chain([elements])).collect()
}

/// Fits each axis, and halves the longest for as long as there are too many elements.
pub(super) fn fit(mut wanted: Extents, limits: &Limits) -> Option<Extents> {
    loop {
        let nearest = |axis: usize| limits.bound(AXES[axis]).nearest(wanted[axis]);
        let groups = nearest(4)?.min(limits.bound("heads").most).max(1);
        let heads = limits.bound("heads").and(Bound::multiples_of(groups)).nearest(wanted[2])?;
        let fitted = [nearest(0)?, nearest(1)?, heads, nearest(3)?, groups];
        if limits.admit(fitted.len(), &extents(&fitted)) {
            return Some(fitted);
        }
        *wanted.iter_mut().filter(|extent| **extent > 1).max()? /= 2;
    }
}

/// Which of `had` places each of `wanted` takes its values from: its own, if it has one.
fn places(had: usize, wanted: usize, draw: &mut Draw) -> Option<Vec<usize>> {
    let place = |index| if index < had { index } else { draw.below(had) };
    (had > 0 || wanted == 0).then(|| (0..wanted).map(place).collect())
}

/// A tensor whose leading axes each take the places that are listed for them.
fn take(tensor: &Tensor, axes: &[&[usize]]) -> Option<Tensor> {
    let (leading, rest) = tensor.shape().split_at_checked(axes.len())?;
    let size = tensor.dtype().byte_len(rest)?;
    let mut starts = vec![0];
    for (places, extent) in axes.iter().zip(leading) {
        starts = starts
            .iter()
            .flat_map(|start| places.iter().map(move |place| start * extent + place))
            .collect();
    }
    let mut bytes = Vec::with_capacity(starts.len() * size);
    for start in starts {
        bytes.extend_from_slice(tensor.bytes().get(start * size..(start + 1) * size)?);
    }
    let shape: Vec<usize> =
        axes.iter().map(|places| places.len()).chain(rest.iter().copied()).collect();
    Tensor::from_bytes(tensor.dtype(), &shape, &bytes)
}

/// A scan of other extents. Each head keeps its own group's B and C, so its ties stay ties.
pub(super) fn gathered(source: &Case, extents: Extents, draw: &mut Draw) -> Option<Case> {
    let old = sequence::of(source).ok()?.geometry;
    let [batch, tokens, heads, rows, groups] = extents;
    let batch = places(old.batch, batch, draw)?;
    let tokens = places(old.tokens, tokens, draw)?;
    let rows = places(old.rows, rows, draw)?;
    let (old_per_group, per_group) = (old.heads / old.groups, heads.checked_div(groups)?);
    let groups = places(old.groups, groups, draw)?;
    let mut heads = Vec::new();
    for group in &groups {
        let within = places(old_per_group, per_group, draw)?;
        heads.extend(within.into_iter().map(|head| group * old_per_group + head));
    }
    let mut case = source.clone();
    for (name, input) in source.inputs.iter() {
        let axes: &[&[usize]] = match name {
            "x" => &[&batch, &tokens, &heads, &rows],
            "dt" => &[&batch, &tokens, &heads],
            "B" | "C" => &[&batch, &tokens, &groups],
            "A" | "D" | "dt_bias" => &[&heads],
            "table" => &[&groups],
            _ => &[&batch, &heads, &rows],
        };
        case.inputs.insert(name, take(input, axes)?);
    }
    Some(case)
}

/// A scan of one token repeats an aimed source. Ties do not outlive the first
/// token, so a longer scan has ordinary values.
pub(super) fn enlarged(sources: &[Case], extents: Extents, draw: &mut Draw) -> Option<Case> {
    let [batch, tokens, heads, ..] = extents;
    let layout = packed::layout_of(sources.first()?).ok()?;
    if tokens > 1 {
        return Some(exact_classes::ordinary(draw, layout, extents).into_case());
    }
    // The first three classes are the ordinary one, the ties of codes and the ties of scales.
    let aimed = if sources.len() > 1 { &sources[1..sources.len().min(3)] } else { sources };
    let source = &aimed[(batch + heads / 16) % aimed.len()];
    gathered(source, extents, draw)
}
