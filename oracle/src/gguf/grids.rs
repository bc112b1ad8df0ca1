//! The I-quants' tables. They were found by a search, so they are data, kept in `grids.txt`.

use std::sync::LazyLock;

/// Rows of `width` codes.
pub(super) struct Grid {
    pub(super) width: usize,
    pub(super) entries: Vec<f32>,
}

pub(super) static IQ1: LazyLock<Grid> = LazyLock::new(|| grid("iq1_s"));
pub(super) static IQ2_XXS: LazyLock<Grid> = LazyLock::new(|| grid("iq2_xxs"));
pub(super) static IQ2_XS: LazyLock<Grid> = LazyLock::new(|| grid("iq2_xs"));
pub(super) static IQ2_S: LazyLock<Grid> = LazyLock::new(|| grid("iq2_s"));
pub(super) static IQ3_XXS: LazyLock<Grid> = LazyLock::new(|| grid("iq3_xxs"));
pub(super) static IQ3_S: LazyLock<Grid> = LazyLock::new(|| grid("iq3_s"));

fn grid(name: &str) -> Grid {
    let heading = format!("{name}:");
    let mut paragraphs = include_str!("grids.txt").split("\n\n");
    let paragraph = paragraphs.find_map(|text| text.strip_prefix(&heading)).expect("a known grid");
    let (levels, rows) = paragraph.split_once('\n').expect("rows after the levels");
    let levels: Vec<f32> =
        levels.split_whitespace().map(|level| level.parse().expect("a number")).collect();
    let rows: Vec<&str> = rows.split_whitespace().collect();
    let entries = rows.concat().bytes().map(|digit| levels[usize::from(digit - b'0')]).collect();
    Grid { width: rows[0].len(), entries }
}
