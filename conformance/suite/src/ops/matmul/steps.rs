//! Spending a row's budget on whole steps of x.

use std::ops::Range;

use crate::op::Draw;

/// The value that makes int8's step a power of two, when it is the greatest of its block.
pub(super) const ANCHOR: i32 = 127;

/// The most steps beside an anchor. A sum of 32 then fits f16.
const BESIDE_ANCHOR: i32 = 15;

/// The neighbours that are kept or left out together, since some kernels add pairs or fours first.
const RUN: usize = 4;

/// What is left of the budgets.
pub(super) struct Allowance<'a> {
    total: f64,
    /// What one step costs in each column.
    costs: &'a [f64],
    /// For float codes: each column's run of shared scales, and what is left for each run.
    run_of: Vec<usize>,
    runs: Vec<f64>,
    /// The least that a code counts as there.
    least_code: f64,
}

impl<'a> Allowance<'a> {
    pub(super) fn new(total: f64, costs: &'a [f64]) -> Self {
        let runs = vec![f64::INFINITY];
        Self { total, costs, run_of: vec![0; costs.len()], runs, least_code: 0.0 }
    }

    /// Gives each run of equal `groups` a budget of its own as well.
    pub(super) fn limit_runs(&mut self, groups: &[(usize, usize)], each: f64, least_code: f64) {
        let runs = groups.chunk_by(|left, right| left == right).enumerate();
        self.run_of = runs.flat_map(|(index, run)| vec![index; run.len()]).collect();
        self.runs = vec![each; self.run_of.last().map_or(0, |last| last + 1)];
        self.least_code = least_code;
    }

    /// What one of two twins may spend. A little is kept for the step that is moved.
    pub(super) fn halved(mut self) -> Self {
        self.total = self.total / 2.0 - 4.0;
        self.runs.iter_mut().for_each(|run| *run = *run / 2.0 - self.least_code.max(2.0));
        self
    }

    /// The mean magnitude at which these columns can all be filled.
    fn mean(&self, columns: &[usize]) -> f64 {
        let cost: f64 = columns.iter().map(|&k| self.costs[k]).sum();
        let in_first_run = columns.iter().filter(|&&k| self.run_of[k] == 0).count();
        (self.total / cost).min(self.runs[0] / in_first_run as f64)
    }

    fn spend(&mut self, column: usize, steps: i32) -> bool {
        let cost = f64::from(steps.abs()) * self.costs[column];
        let code = f64::from(steps.abs()).max(self.least_code);
        let run = &mut self.runs[self.run_of[column]];
        let can_pay = cost <= self.total && code <= *run;
        if can_pay {
            self.total -= cost;
            *run -= code;
        }
        can_pay
    }
}

/// The steps that an x may be, apart from 0.
#[derive(Clone)]
pub(super) struct Levels {
    /// By rising magnitude.
    steps: Vec<i32>,
    /// The length of the runs that each need an anchor.
    anchored: Option<usize>,
}

impl Levels {
    pub(super) fn of(steps: impl IntoIterator<Item = i32>) -> Self {
        let mut steps: Vec<i32> = steps.into_iter().filter(|&steps| steps != 0).collect();
        steps.sort_by_key(|steps| steps.abs());
        Self { steps, anchored: None }
    }

    pub(super) fn anchored(mut self, run: Option<usize>) -> Self {
        if run.is_some() {
            self.steps.retain(|steps| steps.abs() <= BESIDE_ANCHOR);
            if self.steps.is_empty() {
                self.steps = vec![-ANCHOR, ANCHOR];
            }
        }
        Self { anchored: run, ..self }
    }

    /// Those that have an opposite.
    pub(super) fn symmetric(&self) -> Self {
        let most = self.steps.iter().max().zip(self.steps.iter().min()).map(|(a, b)| -b.max(&-a));
        let mut own = self.clone();
        own.steps.retain(|steps| Some(steps.abs()) <= most);
        own
    }

    /// An x for a row that has no other. It leaves a weight's bits as they are, if it can.
    pub(super) fn alone(&self, draw: &mut Draw) -> i32 {
        let small = self.steps.iter().take_while(|steps| steps.abs() <= 2).count();
        match self.anchored {
            Some(_) => draw.pick(&[-ANCHOR, ANCHOR]),
            None if small == 0 => 0,
            None => draw.pick(&self.steps[..small]),
        }
    }

    /// Fills the spans with steps that are mostly small and sometimes large. Where the budget does
    /// not reach, runs are left out at random, but the two ends come first.
    pub(super) fn fill(
        &self,
        row: &mut [i32],
        spans: &[Range<usize>],
        mut allowance: Allowance<'_>,
        draw: &mut Draw,
    ) {
        let columns: Vec<usize> = spans.iter().cloned().flatten().collect();
        let of_anchors = self.anchored.map_or(0.0, |run| f64::from(ANCHOR) / run as f64);
        let mean = 0.8 * allowance.mean(&columns) - of_anchors;
        let up_to = |most: f64| {
            let count = self.steps.partition_point(|steps| f64::from(steps.abs()) <= most);
            &self.steps[..count.max(2).min(self.steps.len())]
        };
        let (small, large) = (up_to(1.5 * mean - 1.0), up_to(8.0 * mean));
        let mut runs: Vec<&[usize]> = columns.chunks(self.anchored.unwrap_or(RUN)).collect();
        runs.rotate_right(1);
        draw.shuffle(runs.get_mut(2..).unwrap_or_default());
        for run in runs.into_iter().filter(|_| !self.steps.is_empty()) {
            if self.anchored.is_some() {
                let column = draw.pick(run);
                if !allowance.spend(column, ANCHOR) {
                    return;
                }
                row[column] = draw.pick(&[-ANCHOR, ANCHOR]);
            }
            for &column in run {
                let choices = if draw.one_in(16) { large } else { small };
                let steps = draw.pick(choices);
                if row[column] == 0 && allowance.spend(column, steps) {
                    row[column] = steps;
                }
            }
        }
    }

    /// Moves one x that is no anchor to the next level toward zero.
    pub(super) fn move_one(&self, row: &mut [i32], draw: &mut Draw) {
        let is_free = |steps: i32| steps != 0 && (self.anchored.is_none() || steps.abs() < ANCHOR);
        let start = draw.below(row.len());
        let Some(column) = (start..row.len()).chain(0..start).find(|&k| is_free(row[k])) else {
            return;
        };
        let own = row[column];
        let nearer =
            self.steps.iter().rfind(|steps| (1..own.abs()).contains(&(*steps * own.signum())));
        row[column] = nearer.copied().unwrap_or(0);
    }
}
