//! Least-squares factors between the rows, or the columns, of a layer and its original.

use std::sync::Arc;

use super::measure::{Trial, ratio};
use crate::Result;

/// AWQ's clipping shrinks a channel by at most half, so one that is further off than this is wrong.
const STRAY: f64 = 2.5;

/// The sums over one row or column.
#[derive(Clone, Copy, Default)]
struct Line {
    /// Of each original value times the layer's.
    products: f64,
    /// Of the squares of the original's.
    squares: f64,
}

impl Line {
    /// The squared error under this factor, less a term that does not depend on it.
    fn cost(self, factor: f64) -> f64 {
        factor * (factor * self.squares - 2.0 * self.products)
    }

    fn factor(self) -> f64 {
        ratio(self.products, self.squares)
    }
}

pub(super) struct Lines(Vec<Line>);

impl Lines {
    pub(super) fn of(trial: &Trial<'_>, by_rows: bool) -> Result<Self> {
        let [_, rows, columns] = trial.layer.stack();
        let mut lines = vec![Line::default(); if by_rows { rows } else { columns }];
        trial.each_window(
            |window| {
                let wanted = trial.wanted(&window)?;
                let found = trial.layer.values(&window, trial.arithmetic)?;
                let mut values = wanted.iter().zip(found.values::<f32>().unwrap_or_default());
                let mut runs = Vec::new();
                for rectangle in trial.layer.rectangles(&window) {
                    let width = rectangle.columns.len();
                    let span = if by_rows { &rectangle.rows } else { &rectangle.columns };
                    let mut run = vec![Line::default(); span.len()];
                    for (at, (&wanted, &found)) in values.by_ref().take(rectangle.len()).enumerate()
                    {
                        let line = &mut run[if by_rows { at / width } else { at % width }];
                        line.products += f64::from(wanted) * f64::from(found);
                        line.squares += f64::from(wanted) * f64::from(wanted);
                    }
                    runs.push((span.start, run));
                }
                Ok(runs)
            },
            |runs| {
                for (start, run) in runs {
                    for (line, more) in lines[start..].iter_mut().zip(run) {
                        line.products += more.products;
                        line.squares += more.squares;
                    }
                }
            },
        )?;
        Ok(Self(lines))
    }

    /// The factor that brings each line of the original closest to the layer's, or 1 if none does.
    pub(super) fn factors(&self) -> Arc<[f32]> {
        let factors = self.0.iter().map(|line| line.factor() as f32);
        factors.map(|factor| if factor.is_normal() { factor } else { 1.0 }).collect()
    }

    pub(super) fn are_helped_by(&self, factors: &[f32]) -> bool {
        let change = |(line, &factor): (&Line, &f32)| line.cost(factor.into()) - line.cost(1.0);
        self.0.iter().zip(factors).map(change).sum::<f64>() < 0.0
    }

    /// A line that is far from its factor. Weak lines do not count, since they may round to zero.
    pub(super) fn stray(&self, factors: &[f32]) -> Option<usize> {
        let energy = |line: &Line, factor: f64| factor * factor * line.squares;
        let total: f64 = self.0.iter().map(|line| energy(line, line.factor())).sum();
        let weak = total / self.0.len() as f64 / 4.0;
        self.0.iter().zip(factors).position(|(line, &factor)| {
            let (found, expected) = (line.factor(), f64::from(factor));
            let is_strong = energy(line, found).max(energy(line, expected)) > weak;
            is_strong && !(1.0 / STRAY..=STRAY).contains(&(found / expected))
        })
    }
}
