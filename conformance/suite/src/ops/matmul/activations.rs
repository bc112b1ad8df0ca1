//! Generated rows of x.

use std::ops::Range;

use bitexact_api::{Dtype, Tensors};
use bitexact_oracle::matmul::{Operand, unit_of};
use bitexact_oracle::quant::{Element, Quantized, Zero};

use super::matrix::{Matrix, Storage};
use super::palette::{self, Palette};
use super::setting::Setting;
use super::steps::{Allowance, Levels};
use super::weights::repeat;
use crate::op::Draw;
use crate::op::values::power_of_two;
use crate::ops::quant::{Scheme, Stored};

/// The weights that are looked at to see how heavy all are. The oracle checks the outcome.
const SAMPLED: usize = 1 << 16;

/// The most units in a bias.
pub(super) const BIAS_STEPS: i32 = 127;

/// What an exact case is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Dense,
    /// Each term has an opposite twin, so sums climb and fall, and one term is left.
    Cancel,
    Extreme,
    /// One x in each row. The first row of the case has this turn.
    OneHot(usize),
    /// Rows that are scaled by 2^±32.
    Range,
}

/// The column of the one x in a row. Consecutive turns cover every column, far apart.
pub(super) fn hot_column(turn: usize, columns: usize) -> usize {
    let stride = if columns.is_multiple_of(37) { 1 } else { 37 };
    columns - 1 - turn * stride % columns
}

/// How much of the budget one unit of x uses up.
pub(super) struct Heft {
    /// The unit that all rows of the weights share.
    pub(super) unit: f64,
    /// The largest size of a weight, in that unit and in its own row's.
    in_shared: f64,
    in_own: f64,
    /// The same for a code.
    of_codes: f64,
}

impl Heft {
    pub(super) fn of(w: &Operand) -> Self {
        let mut all = Self { unit: f64::INFINITY, in_shared: 0.0, in_own: 1.0, of_codes: 1.0 };
        for row in 0..w.rows().min(SAMPLED.div_ceil(w.columns()).max(8)) {
            let (mut unit, mut code_unit) = (f64::INFINITY, f64::INFINITY);
            let (mut size, mut code) = (0.0, 0.0);
            for term in w.row(row) {
                let shifts = w.origins.iter().chain([&term.scaling.zero]);
                let own = shifts.fold(unit_of(term.code), |unit, &shift| unit.min(unit_of(shift)));
                unit =
                    unit.min(own * unit_of(term.scaling.scale)).min(unit_of(term.scaling.minimum));
                code_unit = code_unit.min(own);
                size = w.size(term).max(size);
                code = w.aligned(term.code).max(code);
            }
            all.unit = all.unit.min(unit);
            all.in_shared = all.in_shared.max(size);
            all.in_own = all.in_own.max(size / unit);
            all.of_codes = all.of_codes.max(code / code_unit);
        }
        all.unit = all.unit.min(1.0);
        all.in_shared = (all.in_shared / all.unit).max(1.0);
        all
    }
}

/// The x of one exact case.
pub(super) struct Plan<'a> {
    pub(super) setting: &'a Setting,
    pub(super) w: &'a Operand,
    pub(super) heft: &'a Heft,
    pub(super) rows: usize,
    pub(super) aim: Aim,
    pub(super) twins: usize,
    /// The unit of x is 2 to this power, or more.
    pub(super) exponent: i32,
    /// Whether a bias goes with it, whose unit all outputs must then share.
    pub(super) has_bias: bool,
}

impl Plan<'_> {
    pub(super) fn make(&self, draw: &mut Draw) -> Option<Matrix> {
        match &self.setting.x {
            Storage::Plain(dtype) => Some(self.plain(*dtype, draw)),
            Storage::Described(scheme) => self.described(scheme, draw),
            Storage::Gguf(_) => None,
        }
    }

    /// The units of x that a row may hold.
    fn budget(&self) -> f64 {
        let steps = f64::from(power_of_two(self.setting.freedom.sum_bits as i32)) - 1.0;
        match self.has_bias {
            true => (steps - f64::from(BIAS_STEPS).min(steps / 8.0)) / self.heft.in_shared,
            false => steps / self.heft.in_own,
        }
    }

    fn row_power(&self, draw: &mut Draw) -> i32 {
        if self.aim == Aim::Range { draw.pick(&[-32, 32]) } else { 0 }
    }

    fn plain(&self, dtype: Dtype, draw: &mut Draw) -> Matrix {
        let columns = self.w.columns();
        let own_bits = if dtype == Dtype::BF16 { 8 } else { 11 };
        let most = (1 << self.setting.freedom.operand_bits().min(own_bits)) - 1;
        let levels = match self.aim {
            Aim::Extreme => {
                let most = most.min(255).min((self.budget() / 4.0) as i32).max(1);
                Levels::of([-most, most])
            }
            _ => Levels::of(-most..=most),
        };
        let levels = levels.anchored(self.setting.anchored_run());
        let costs = vec![1.0; columns];
        let mut values = Vec::new();
        for row in 0..self.rows {
            let allowance = Allowance::new(self.budget(), &costs);
            let steps = self.steps(row, &levels, allowance, draw);
            let spread = if self.has_bias { 0 } else { draw.int(0..=2) };
            let unit = power_of_two(self.exponent + spread + self.row_power(draw));
            values.extend(steps.into_iter().map(|steps| steps as f32 * unit));
        }
        Matrix::plain(dtype, [self.rows, columns], &values)
    }

    fn described(&self, scheme: &Scheme, draw: &mut Draw) -> Option<Matrix> {
        let columns = self.w.columns();
        let shape = [self.rows, columns];
        let blocks = scheme.blocks(&shape, None).ok()?;
        let [down, across] = blocks.counts();
        let [block_rows, block_columns] = blocks.block();
        // A zero point costs as much in every column, so there may be no room for larger scales.
        let is_tight = scheme.format.zero != Zero::None && self.budget() < 32.0 * columns as f64;
        let is_counted = self.has_bias || across > 1;
        let spread = if is_tight && is_counted { 1 } else { 3 };
        let mut powers = palette::powers([down, across], spread, draw);
        repeat(&mut powers, across, self.twins / block_columns);
        let (palette, levels, zeros) = self.levels(scheme, down * across, draw);
        let code_of = |steps: i32| {
            let place = palette.steps.partition_point(|&(own, _)| own < steps);
            palette.steps.get(place).filter(|(own, _)| *own == steps).map_or(0, |&(_, code)| code)
        };

        let mut items = Quantized::default();
        for row in 0..self.rows {
            let block = |column: usize| row / block_rows * across + column / block_columns;
            let cost =
                |column| if is_counted { f64::from(1 << powers[block(column)]) } else { 1.0 };
            let costs = Vec::from_iter((0..columns).map(cost));
            // A kernel may add the codes first, and then take the zero point away.
            let of_zeros = (0..columns).map(|k| 2.0 * f64::from(zeros[block(k)].abs()) * costs[k]);
            let mut allowance = Allowance::new(self.budget() - of_zeros.sum::<f64>(), &costs);
            if let (Element::Float(float), Some(_)) = (scheme.format.element, self.w.least_normal) {
                let steps = f64::from(power_of_two(self.setting.freedom.fp8_sum_bits as i32)) - 1.0;
                let least = power_of_two(float.least_exponent() - palette.exponent);
                let groups = Vec::from_iter((0..columns).map(|k| (block(k), self.w.group_of[k])));
                allowance.limit_runs(&groups, steps / self.heft.of_codes, least.into());
            }
            let steps = self.steps(row, &levels, allowance, draw).into_iter().enumerate();
            items.codes.extend(steps.map(|(k, steps)| code_of(steps + zeros[block(k)])));
        }
        let mut factors = Vec::new();
        for row in powers.chunks(across) {
            let row_power = self.row_power(draw);
            factors.extend(row.iter().map(|power| power_of_two(power + row_power)));
        }
        palette::set_scales(scheme, &factors, self.exponent - palette.exponent, 1.0, &mut items);
        items.zeros = if scheme.format.has_zeros() { zeros } else { Vec::new() };
        let others = Tensors::new();
        Matrix::described(&Stored { scheme: scheme.clone(), shape: shape.into(), items, others })
    }

    /// The codes, the steps that x may take from its zero point, and each block's zero point. Those
    /// stay near the code 0, since they count against the budget.
    fn levels(
        &self,
        scheme: &Scheme,
        blocks: usize,
        draw: &mut Draw,
    ) -> (Palette, Levels, Vec<i32>) {
        let is_extreme = self.aim == Aim::Extreme;
        let is_float = matches!(scheme.format.element, Element::Float(_));
        let palette = match is_extreme && is_float {
            true => Palette::extremes(scheme, draw),
            false => Palette::new(scheme, draw),
        };
        let all = Vec::from_iter(palette.steps.iter().map(|&(steps, _)| steps));
        let (lowest, highest) = (all[0], all[all.len() - 1]);
        let (levels, zeros) = match scheme.format.zero {
            Zero::Constant(zero) => {
                (Levels::of(lowest - zero..=highest - zero), vec![zero; blocks])
            }
            _ if is_extreme => (Levels::of([lowest, highest]), vec![0; blocks]),
            Zero::Stored => {
                let affordable = self.budget() / self.w.columns() as f64 / 24.0;
                let reach = (affordable as i32).clamp(1, ((highest - lowest) / 4).max(1));
                let least = (lowest + reach).max(-reach);
                let most = (least + 2 * reach).min(highest - reach).max(least);
                let mut zeros = draw.vec(blocks, |draw| draw.int(least..=most));
                let columns = scheme.described.block.columns;
                let across = columns.map_or(1, |size| self.w.columns().div_ceil(size));
                repeat(&mut zeros, across, columns.map_or(0, |size| self.twins / size));
                (Levels::of(-reach..=reach), zeros)
            }
            _ => (Levels::of(all), vec![0; blocks]),
        };
        (palette, levels, zeros)
    }

    /// One row, in steps of its scales.
    fn steps(
        &self,
        row: usize,
        levels: &Levels,
        allowance: Allowance<'_>,
        draw: &mut Draw,
    ) -> Vec<i32> {
        let columns = self.w.columns();
        let mut steps = vec![0; columns];
        match self.aim {
            Aim::OneHot(turn) => {
                steps[hot_column(turn + row, columns)] = levels.alone(draw);
            }
            Aim::Cancel if self.twins > 0 => {
                let spans: [Range<usize>; 2] = [0..self.twins, 2 * self.twins..columns];
                levels.symmetric().fill(&mut steps, &spans, allowance.halved(), draw);
                let followed = self.w.row(row % self.w.rows()).take(self.twins);
                for (k, weight) in followed.enumerate() {
                    let sign = if weight.value() < 0.0 { -1 } else { 1 };
                    steps[k] = steps[k].abs() * sign;
                    steps[k + self.twins] = -steps[k];
                }
                levels.move_one(&mut steps[..2 * self.twins], draw);
            }
            _ => levels.fill(&mut steps, std::slice::from_ref(&(0..columns)), allowance, draw),
        }
        steps
    }
}
