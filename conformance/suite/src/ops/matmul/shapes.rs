//! The extents at which matmuls go wrong.

use super::Extents;
use crate::op::Level;

/// M, N, K, and the three multiplied.
pub(super) const AXES: [&str; 4] = ["m", "n", "k", "products"];

pub(super) fn extents(shape: &[usize]) -> Vec<(&'static str, usize)> {
    let products = shape.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent));
    AXES.into_iter().zip(shape.iter().copied().chain([products])).collect()
}

/// What each aimed class takes turns at: decoding, a few tokens, and long sums.
pub(super) const AIMED: [Extents; 6] =
    [[3, 16, 512], [1, 32, 4096], [16, 32, 256], [2, 8, 4096], [5, 24, 1024], [1, 64, 256]];

/// Both sides of the tiles along each axis, with the other two small. Neighbours differ in kind.
pub(super) fn sizes() -> Vec<Extents> {
    let m = [17, 1, 65, 2, 33, 7, 129, 8, 15, 9, 16, 31, 32, 63, 64, 127, 128, 257];
    let n = [17, 65, 1, 129, 2, 33, 7, 200, 9, 15, 31, 63, 72, 127, 136, 257, 320, 1032];
    let k = [
        100, 544, 1, 1004, 12, 2080, 3, 160, 7, 4128, 15, 17, 31, 33, 63, 65, 96, 127, 129, 255,
        257, 384, 640, 768, 1056, 1280, 2880, 3584,
    ];
    let mut all = vec![[33, 72, 160], [1, 1, 1]];
    for (turn, &k) in k.iter().enumerate() {
        all.push([[1, 4, 2][turn % 3], 8, k]);
        all.extend(m.get(turn).map(|&m| [m, 8, 128]));
        all.extend(n.get(turn).map(|&n| [[3, 1][turn % 2], n, 256]));
    }
    all.extend([[70, 130, 96], [16, 128, 128]]);
    all
}

const QUICK: [Extents; 13] = [
    [1, 16, 28_672],
    [2, 40, 11_008],
    [1, 72, 14_336],
    // More rows and more columns than a launch axis holds.
    [1, 65_608, 32],
    [65_601, 8, 32],
    [1030, 64, 128],
    [8, 1536, 576],
    [300, 264, 256],
    [24, 128, 7168],
    [128, 256, 1024],
    [64, 136, 4096],
    // Offsets past 2^24, and a real layer.
    [3, 4104, 4096],
    [1, 4096, 4096],
];

const FULL: [Extents; 7] = [
    [4100, 136, 256],
    [3, 151_936, 128],
    [1, 14_336, 4096],
    [1, 4096, 14_336],
    [32, 4096, 4096],
    [1024, 1024, 1024],
    [520, 1024, 4096],
];

pub(super) fn large(level: Level) -> Vec<Vec<usize>> {
    let extents: &[Extents] = if level == Level::Quick { &QUICK } else { &FULL };
    extents.iter().map(|extents| extents.to_vec()).collect()
}
