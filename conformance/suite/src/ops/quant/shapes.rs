//! The shapes that a format is tried in.

use bitexact_api::quant::{Arrange, Axis as Pack, Format, Layout};
use bitexact_api::{Case, Tensor};

use crate::op::limits::{Bound, matrix_extents};
use crate::op::{Axis, Draw, Form, Limits, Scope, without};

/// The items that fill whole words and whole runs.
fn whole(layout: &Layout) -> usize {
    let is_whole =
        |items: &usize| (items * layout.bits as usize).is_multiple_of(layout.word.bits());
    (1..).map(|runs| runs * layout.order.len()).find(is_whole).unwrap_or(1)
}

/// What N and K must be multiples of. No checkpoint pads its codes, unless it packs them by block
/// or as one long row, and GPTQ does not pad its zero points either.
pub(in crate::ops) fn steps(format: &Format) -> [usize; 2] {
    let mut steps = [1, 1];
    if format.flat {
        return steps;
    }
    if format.has_zeros()
        && format.zeros.pack == Pack::N
        && format.zeros.arrange == Arrange::Columns
    {
        steps[0] = whole(&format.zeros);
    }
    match (format.codes.pack, format.codes.arrange) {
        (_, Arrange::Blocks) => {}
        (Pack::N, _) => steps[0] = steps[0].max(whole(&format.codes)),
        _ => steps[1] = whole(&format.codes),
    }
    steps
}

/// The shape nearest to `wanted` that the format and the limits allow. There are axes before N only
/// if the limits ask for them.
pub(in crate::ops) fn fit(
    format: &Format,
    wanted: &[usize],
    limits: &Limits,
    draw: &mut Draw,
) -> Option<Vec<usize>> {
    let [row_step, column_step] = steps(format);
    let mut own = limits.clone();
    own.ranks.extend(limits.ranks.is_empty().then_some(2));
    own.ranks.retain(|&rank| rank == 2 || rank > 2 && format.takes_leading_axes());
    if own.ranks.is_empty() {
        return None;
    }
    own.bounds.insert("rows", limits.bound("rows").and(Bound::multiples_of(row_step)));
    let mut shape = own.fit(Form::Tensor, wanted, column_step, draw)?;
    let len: usize = shape.iter().product();
    if let [_, .., rows, _] = &mut shape[..] {
        *rows = rows.next_multiple_of(format.block.rows.unwrap_or(1));
    }
    let has_grown = shape.iter().product::<usize>() > (4 * len).max(1 << 18);
    (!has_grown && own.admit(shape.len(), &matrix_extents(&shape))).then_some(shape)
}

/// Whether a scope has so many settings that each gets few and small cases.
pub(super) fn is_crowded(scope: &Scope) -> bool {
    scope.settings.len().saturating_mul(scope.sharers) > 24
}

/// The cases that it takes to see as many scales as one case of small blocks shows.
pub(super) fn repeats(format: &Format) -> usize {
    if format.block.rows.is_none() && format.block.columns.is_none() { 6 } else { 1 }
}

/// A shape of about `budget` values, with as many blocks as that allows.
pub(super) fn aimed(
    format: &Format,
    budget: usize,
    limits: &Limits,
    draw: &mut Draw,
) -> Option<Vec<usize>> {
    let any = draw.size(24..=140);
    let mut wanted = match (format.block.rows, format.block.columns) {
        (None, None) => [draw.size(2..=4), any],
        (None, Some(_)) => [any, budget / any],
        (Some(_), None) => [budget / any, any],
        (Some(1), Some(columns)) => {
            let columns = columns * draw.size(2..=5);
            [(budget / columns).max(2), columns]
        }
        // Tiles are mostly cut short, so that there are many.
        (Some(rows), Some(columns)) if draw.one_in(3) => [rows + 2, 2 * columns],
        (Some(_), Some(columns)) => [2, (budget / 2).next_multiple_of(columns)],
    };
    loop {
        let shape = fit(format, &wanted, limits, draw)?;
        let longest = usize::from(wanted[1] > wanted[0]);
        if shape.iter().product::<usize>() <= 8 * budget || wanted[longest] < 2 {
            return Some(shape);
        }
        wanted[longest] /= 2;
    }
}

/// The number of shapes that [`sized`] has.
pub(super) const SIZES: usize = 26;

/// Shapes on both sides of the format's blocks and of the swizzle's tiles, empty ones, and others
/// with more axes.
pub(super) fn sized(format: &Format, index: usize) -> Vec<usize> {
    let r = format.block.rows.unwrap_or(4).min(256);
    let c = format.block.columns.unwrap_or(32).min(1024);
    let shapes: [&[usize]; SIZES] = [
        &[3, 2 * c + c / 2],
        &[r + 1, c + 1],
        &[1, 1],
        &[1, c],
        &[r, c],
        &[2 * r + 1, c - 1],
        &[2, 3 * c + 1],
        &[1, 2, 4],
        &[5, 3],
        &[0, c],
        &[2, 0],
        &[2, 2],
        &[7, 7],
        &[17, 31],
        &[33, 65],
        &[9, 127],
        &[3, 257],
        &[2, 1025],
        &[2, 4 * c + 8],
        &[127, c],
        &[129, 5 * c],
        &[2 * r + 255, 9],
        &[2, 3, 2 * c],
        &[3, r, c + 2],
        &[2, 1, 3, c],
        &[1, 17 * c],
    ];
    shapes[index % SIZES].to_vec()
}

/// An axis for each dimension of a shape. `select` makes a case of a smaller shape, given the old
/// index of each of its values.
pub(super) fn axes(
    format: &Format,
    shape: &[usize],
    select: impl Fn(&[usize], &[u32]) -> Option<Case> + Clone + 'static,
) -> Vec<Axis> {
    let [row_step, column_step] = steps(format);
    let axis = |dimension: usize| {
        let (name, step) = match shape.len() - dimension {
            1 => ("column", column_step),
            2 => ("row", row_step),
            _ => ("row", 1),
        };
        let select = select.clone();
        let whole = shape.to_vec();
        Axis::new(name, shape[dimension] / step, move |range| {
            let len = u32::try_from(whole.iter().product::<usize>()).ok()?;
            let indices = Tensor::new(&whole, Vec::from_iter(0..len));
            let kept = without(&indices, dimension, range.start * step..range.end * step)?;
            select(kept.shape(), kept.values()?)
        })
    };
    (0..shape.len()).map(axis).collect()
}

/// The setting of each case of the `sizes` class, whose index picks the shape. Where there are many
/// settings, each gets a run of the shapes.
pub(super) fn turns_at_sizes(scope: &Scope) -> Vec<bitexact_api::Attrs> {
    let count = scope.settings.len().saturating_mul(scope.sharers);
    let each = (16 * SIZES / count).clamp(3, SIZES);
    scope.settings.iter().flat_map(|setting| vec![setting.clone(); each]).collect()
}
