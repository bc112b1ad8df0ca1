//! The sizes at which kernels go wrong.

use super::{Form, Level};

/// The largest power of two for element counts and table rows.
pub(crate) const ELEMENTS: usize = 1 << 17;

/// The largest power of two for widths and group sizes.
pub(crate) const WIDTHS: usize = 256;

/// 0, and each power of two up to `top` with both of its neighbours.
pub(crate) fn up_to(top: usize) -> Vec<usize> {
    let mut sizes: Vec<usize> =
        (0..=top.ilog2()).flat_map(|power| (1 << power) - 1..=(1 << power) + 1).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// The same without 0.
pub(crate) fn from_one_to(top: usize) -> Vec<usize> {
    up_to(top).split_off(1)
}

/// Shapes for an op that takes any: every element count, each axis of a matrix, and other ranks.
pub(crate) fn shapes() -> Vec<Vec<usize>> {
    let mut shapes: Vec<Vec<usize>> =
        vec![vec![], vec![1, 1], vec![3, 5, 7], vec![2, 0, 3], vec![2, 3, 1, 5, 2]];
    shapes.extend(up_to(WIDTHS).into_iter().flat_map(|size| [vec![3, size], vec![size, 3]]));
    shapes.extend(up_to(ELEMENTS).into_iter().map(|size| vec![size]));
    shapes
}

/// The widths of real models' layers. Few are next to a power of two, and in several a half tile
/// follows full ones.
const MODEL_WIDTHS: [usize; 17] = [
    96, 160, 192, 320, 384, 576, 768, 1000, 1536, 2880, 3584, 4096, 5120, 7168, 11_008, 14_336,
    28_672,
];

/// What the quick level adds to those. Each is there for a kind of fault that needs it.
const QUICK: [&[usize]; 28] = [
    // Two large axes, with and without whole tiles.
    &[128, 128],
    &[130, 288],
    &[257, 544],
    &[256, 1024],
    &[64, 7168],
    &[1000, 768],
    &[768, 768],
    // The strides of experts and heads.
    &[8, 33, 96],
    &[4, 128, 256],
    &[130, 5, 64],
    &[2, 3, 40, 128],
    &[2, 16, 64, 192],
    &[2, 3, 5, 7, 64],
    &[3, 2, 4, 32, 160],
    // Real counts of experts, heads and tokens, on each leading axis.
    &[384, 2, 64],
    &[3, 385, 32],
    &[1, 8, 3, 128],
    &[2, 32, 5, 64],
    &[2, 5, 32, 96],
    &[260, 2, 3, 32],
    &[1, 2, 300, 128],
    &[2, 2, 12, 3, 128],
    // A row as wide as a vocabulary.
    &[3, 151_936],
    // More than 2^21 elements, which is more tiles than a capped grid has blocks.
    &[(1 << 21) + 4131],
    &[1030, 2080],
    &[640, 4096],
    // More rows than a launch axis holds.
    &[65_601, 32],
    // Offsets past 2^24. They are odd where they can be, so that an f32 cannot hold them.
    &[4131, 4099],
];

/// The shapes that are also sent under each view hint. A stride can be wrong on any axis.
const VIEWED: [&[usize]; 6] =
    [&[5, 768], &[130, 288], &[128, 128], &[3, 5, 96], &[2, 3, 4, 64], &[2, 2, 3, 2, 32]];

pub(crate) fn viewed(form: Form) -> Vec<Vec<usize>> {
    let shapes = VIEWED.into_iter().map(<[_]>::to_vec);
    match form {
        Form::Axes(_) => Vec::new(),
        Form::Rows(width) => shapes.map(|shape| in_rows_of(shape, width)).collect(),
        _ => shapes.collect(),
    }
}

/// What the full level adds.
const FULL: [&[usize]; 11] = [
    &[260, 257, 32],
    &[4096, 4096],
    &[65_540, 2, 32],
    &[3, 65_540, 32],
    &[3, (1 << 21) + 96],
    &[4, 8, 16, 32, 512],
    &[8, 1000, 2880],
    &[(1 << 20) + 5, 32],
    &[(1 << 25) + 4131],
    &[49_152, 576],
    &[4096, 14_336],
];

/// The shapes of real models that a level adds, for an op of this form, smallest first.
pub(crate) fn large(form: Form, level: Level) -> Vec<Vec<usize>> {
    let mut shapes: Vec<Vec<usize>> = match level {
        Level::Quick => {
            let few_rows = MODEL_WIDTHS.into_iter().zip([4, 5, 9].into_iter().cycle());
            few_rows
                .map(|(width, rows)| vec![rows, width])
                .chain(QUICK.map(<[_]>::to_vec))
                .collect()
        }
        _ => FULL.map(<[_]>::to_vec).into(),
    };
    if let Form::Rows(width) = form {
        shapes = shapes.into_iter().map(|shape| in_rows_of(shape, width)).collect();
    }
    shapes.sort_by_key(|shape| shape.iter().product::<usize>());
    shapes
}

/// A shape with its last axis cut into rows of a fixed width.
fn in_rows_of(mut shape: Vec<usize>, width: usize) -> Vec<usize> {
    let rows = shape.pop().unwrap_or(1).div_ceil(width);
    if rows > 1 && shape.len() < 4 {
        shape.push(rows);
    }
    [shape, vec![width]].concat()
}

/// Every pair of one from each list.
pub(crate) fn cross<A: Clone, B: Clone>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|a| second.iter().map(move |b| (a.clone(), b.clone()))).collect()
}

/// Sizes up to `top` for many attribute values. Each value gets all the small sizes and the
/// largest, because a backend may offer only that value. They take turns at the sizes between.
pub(crate) fn shared_among<T: Clone>(choices: &[T], top: usize) -> Vec<(T, usize)> {
    let mut pairs = Vec::new();
    for (turn, size) in up_to(top).into_iter().enumerate() {
        let is_for_all = size <= top / 128 + 1 || size > top;
        let chosen = if is_for_all { choices } else { &choices[turn % choices.len()..][..1] };
        pairs.extend(chosen.iter().map(|choice| (choice.clone(), size)));
    }
    pairs
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_sides_of_each_power_of_two() {
        assert_eq!(super::up_to(16), [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17]);
    }
}
