//! A small picture of where a matrix is wrong, in which tiles and tails are seen at a glance.

use bitexact_api::Tensor;
use serde::{Deserialize, Serialize};

use crate::compare::differences;
use crate::judge::{Failed, Kind};
use crate::op::Op;
use crate::op::floats::widened;
use crate::text::one_line;

/// A smaller output needs no picture.
const LEAST_ELEMENTS: usize = 4096;

/// The most rows and columns of characters.
const SIZE: [usize; 2] = [8, 64];

/// The wrong elements of one output, before shrinking. Its leading axes are folded into rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Map {
    output: String,
    shape: Vec<usize>,
    /// The rows and columns that one character stands for.
    cell: [usize; 2],
    /// The row and the column of the two corners of the least box that holds them all.
    first: [usize; 2],
    last: [usize; 2],
    /// `#` where all are wrong, `+` where some are, and `.` where none is.
    rows: Vec<String>,
}

impl Map {
    /// Of the output that has the gravest wrong element.
    pub(super) fn of(op: &dyn Op, failed: &Failed) -> Option<Self> {
        let place = failed.mismatch.places.first().filter(|_| failed.kind == Kind::WrongValues)?;
        let name = place.output.as_str();
        let expected = failed.expected.as_ref()?.get(name)?;
        let is_alike =
            |got: &&Tensor| (got.dtype(), got.shape()) == (expected.dtype(), expected.shape());
        let got = failed.got.as_ref()?.get(name).filter(is_alike)?;
        let case = widened(op, &failed.trial.case);
        let wrong = differences(name, expected, got).filter(|each| !op.tolerates(&case, each));
        let (map, count) = Self::new(name, expected.shape(), wrong.map(|each| each.index))?;
        // Under an interval, right elements differ from the oracle's too, and would fill the map.
        (count <= failed.mismatch.count).then_some(map)
    }

    /// The map of some flat indices, and their number.
    fn new(
        output: &str,
        shape: &[usize],
        wrong: impl Iterator<Item = usize>,
    ) -> Option<(Self, usize)> {
        let (&width, leading) = shape.split_last()?;
        let height: usize = leading.iter().product();
        if height < 2 || height * width < LEAST_ELEMENTS {
            return None;
        }
        // Powers of two, so that the edges of a kernel's tiles fall between characters.
        let cell = [height.div_ceil(SIZE[0]), width.div_ceil(SIZE[1])];
        let cell = cell.map(usize::next_power_of_two);
        let mut counts = vec![vec![0; width.div_ceil(cell[1])]; height.div_ceil(cell[0])];
        let (mut first, mut last) = ([usize::MAX; 2], [0; 2]);
        for index in wrong {
            let (row, column) = (index / width, index % width);
            counts[row / cell[0]][column / cell[1]] += 1;
            first = [first[0].min(row), first[1].min(column)];
            last = [last[0].max(row), last[1].max(column)];
        }
        let draw = |(down, counts): (usize, &Vec<usize>)| {
            let rows = cell[0].min(height - down * cell[0]);
            let mark = |(across, &count): (usize, &usize)| match count {
                0 => '.',
                _ if count == rows * cell[1].min(width - across * cell[1]) => '#',
                _ => '+',
            };
            counts.iter().enumerate().map(mark).collect()
        };
        let rows = counts.iter().enumerate().map(draw).collect();
        let total = counts.iter().flatten().sum();
        let map =
            Self { output: output.to_owned(), shape: shape.to_vec(), cell, first, last, rows };
        (total > 0).then_some((map, total))
    }

    /// Plain lines that are safe for a terminal.
    pub(super) fn lines(&self) -> Vec<String> {
        let Self { output, shape, cell, first, last, rows } = self;
        let title = format!(
            "Before shrinking, {output} {shape:?} is wrong in rows {} to {}, columns {} to {}:",
            first[0], last[0], first[1], last[1]
        );
        let key = format!("  Each mark is {}×{}: # all wrong, + some, . none", cell[0], cell[1]);
        let rows = rows.iter().map(|row| format!("  {row}"));
        [title].into_iter().chain(rows).chain([key]).map(|line| one_line(&line)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_last_tile_and_a_stray_element_are_drawn_where_they_lie() {
        let tail = (0..33).flat_map(|row| (128..130).map(move |column| row * 130 + column));
        let (map, count) = Map::new("y", &[3, 11, 130], tail.chain([9 * 130 + 5])).unwrap();
        assert_eq!(count, 67);
        assert_eq!(
            map.lines(),
            [
                "Before shrinking, y [3, 11, 130] is wrong in rows 0 to 32, columns 5 to 129:",
                "  ................................#",
                "  .+..............................#",
                "  ................................#",
                "  ................................#",
                "  ................................#",
                "  Each mark is 8×4: # all wrong, + some, . none",
            ]
        );
    }

    #[test]
    fn a_vector_or_a_small_matrix_has_none() {
        for shape in [&[][..], &[1 << 16], &[1, 1 << 16], &[8, 8]] {
            assert_eq!(Map::new("y", shape, [0].into_iter()), None);
        }
    }
}
