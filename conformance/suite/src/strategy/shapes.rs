//! Sizes on both sides of the powers of two, where tiles and vectors end.

use std::ops::RangeInclusive;

use proptest::prelude::*;

/// Extents in a range. Most are its ends, or within 1 of a power of two. They shrink toward its start.
///
/// # Panics
/// If the range is empty.
pub fn extents(range: RangeInclusive<usize>) -> impl Strategy<Value = usize> {
    assert!(!range.is_empty(), "extents: expected a range with something in it, found {range:?}");
    let powers = (0..usize::BITS).map(|exponent| 1usize << exponent);
    let beside = powers.flat_map(|power| [power - 1, power, power + 1]);
    let mut aimed = Vec::from_iter(beside.chain([*range.start(), *range.end()]));
    aimed.retain(|extent| range.contains(extent));
    aimed.sort_unstable();
    aimed.dedup();
    prop_oneof![3 => prop::sample::select(aimed), 1 => range]
}

/// Shapes of these ranks with at most `most` elements, made of [`extents`] from 0. Any one axis
/// may be the long one. They shrink toward fewer and shorter axes.
///
/// # Panics
/// If `ranks` is empty, or `most` is 0.
pub fn shapes(ranks: RangeInclusive<usize>, most: usize) -> impl Strategy<Value = Vec<usize>> {
    assert!(!ranks.is_empty(), "shapes: expected some ranks, found {ranks:?}");
    assert!(most > 0, "shapes: expected room for at least 1 element, found 0");
    let fitted = move |(mut shape, first): (Vec<usize>, prop::sample::Index)| {
        let (rank, mut room) = (shape.len(), most);
        for turn in 0..rank {
            let extent = &mut shape[(first.index(rank) + turn) % rank];
            if *extent > room {
                *extent = (*extent - 1) % room + 1;
            }
            room /= (*extent).max(1);
        }
        shape
    };
    (prop::collection::vec(extents(0..=most), ranks), any::<prop::sample::Index>()).prop_map(fitted)
}
