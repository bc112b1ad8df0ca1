//! The I-quants' tables, from ggml. A backend shares nothing with the oracle, so it has a copy.

use std::sync::LazyLock;

/// Rows of `WIDTH` codes.
pub(super) type Grid<const WIDTH: usize> = LazyLock<Vec<[i8; WIDTH]>>;

pub(super) static IQ1: Grid<8> = LazyLock::new(|| rows("iq1_s:"));
pub(super) static IQ2_XXS: Grid<8> = LazyLock::new(|| rows("iq2_xxs:"));
pub(super) static IQ2_XS: Grid<8> = LazyLock::new(|| rows("iq2_xs:"));
pub(super) static IQ2_S: Grid<8> = LazyLock::new(|| rows("iq2_s:"));
pub(super) static IQ3_XXS: Grid<4> = LazyLock::new(|| rows("iq3_xxs:"));
pub(super) static IQ3_S: Grid<4> = LazyLock::new(|| rows("iq3_s:"));

fn rows<const WIDTH: usize>(heading: &str) -> Vec<[i8; WIDTH]> {
    let mut lines = include_str!("grids.txt").lines();
    let levels = lines.find_map(|line| line.strip_prefix(heading)).expect("a known grid");
    let levels: Vec<i8> =
        levels.split_whitespace().map(|level| level.parse().expect("a number")).collect();
    let row = |digits: &str| {
        std::array::from_fn(|column| levels[usize::from(digits.as_bytes()[column] - b'0')])
    };
    lines.take_while(|line| !line.is_empty()).flat_map(str::split_whitespace).map(row).collect()
}
