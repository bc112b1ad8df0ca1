//! Whole cases of each kind, in given extents.

use bitexact_api::Tensors;
use bitexact_oracle::quant::{Precision, ScaleType, Zero};

use super::Extents;
use super::activations::{self, Aim, BIAS_STEPS, Heft, hot_column};
use super::matrix::{Matrix, Storage};
use super::palette;
use super::setting::{Parts, Setting};
use super::steps::ANCHOR;
use super::weights::{self, Fill};
use crate::op::Draw;
use crate::op::values::power_of_two;
use crate::ops::quant::{Scheme, Stored, precision};

impl Setting {
    /// Whether rows may be scaled by 2^±32 without harm to a right kernel.
    pub(super) fn has_wide_range(&self) -> bool {
        let x = match &self.x {
            Storage::Plain(dtype) => precision(*dtype),
            Storage::Described(scheme) => match scheme.format.scale {
                ScaleType::Float(scales) => scales,
                ScaleType::E8M0 => Precision::BF16,
                _ => Precision::F16,
            },
            Storage::Gguf(_) => Precision::F16,
        };
        !self.freedom.may_use_f16() && ![x, precision(self.output)].contains(&Precision::F16)
    }

    /// A case on which every right kernel should give the same bits.
    pub(super) fn exact(&self, [m, n, k]: Extents, aim: Aim, draw: &mut Draw) -> Option<Parts> {
        let twins = if aim == Aim::Cancel { k / 2 / self.period() * self.period() } else { 0 };
        let fill = if aim == Aim::Extreme { Fill::Extreme } else { Fill::Plain };
        let w = weights::Plan { setting: self, shape: [n, k], fill, twins }.make(draw)?;
        let operand = w.operand(&[]).ok()?;
        let heft = Heft::of(&operand);
        // A bias needs a sum that fits the output's type.
        let has_one_term = match aim {
            Aim::OneHot(_) => {
                self.anchored_run().is_none() || precision(self.output) == Precision::F32
            }
            _ => 2 * twins == k,
        };
        let plan = activations::Plan {
            setting: self,
            w: &operand,
            heft: &heft,
            rows: m,
            aim,
            twins,
            exponent: draw.int(-6..=-5),
            has_bias: self.has_bias && has_one_term,
        };
        let most = BIAS_STEPS.min((1 << (self.freedom.sum_bits - 3)) - 1);
        let unit = heft.unit as f32 * power_of_two(plan.exponent);
        let bias = plan.has_bias.then(|| draw.vec(n, |draw| draw.int(-most..=most) as f32 * unit));
        Some(Parts { setting: self.clone(), x: plan.make(draw)?, w, bias })
    }

    /// Numbers like those of a real layer, which a right kernel rounds.
    pub(super) fn realistic(&self, [m, n, k]: Extents, draw: &mut Draw) -> Option<Parts> {
        let x = match &self.x {
            Storage::Plain(dtype) => Matrix::plain(*dtype, [m, k], &draw.vec(m * k, Draw::normal)),
            Storage::Described(scheme) => Matrix::described(&arbitrary(scheme, [m, k], draw)?)?,
            Storage::Gguf(_) => return None,
        };
        let plan = weights::Plan { setting: self, shape: [n, k], fill: Fill::Arbitrary, twins: 0 };
        let bias = Some(draw.vec(n, Draw::normal));
        Some(Parts { setting: self.clone(), x, w: plan.make(draw)?, bias })
    }

    /// The same weights, with one x in each row. Where x may be quantised again, every other row
    /// has a second one that is off the grid.
    pub(super) fn read_back(
        &self,
        extents: Extents,
        turn: usize,
        draw: &mut Draw,
    ) -> Option<Parts> {
        let [m, _, k] = extents;
        let mut parts = self.realistic(extents, draw)?;
        parts.bias.iter_mut().flatten().for_each(|bias| *bias /= 16.0);
        let hot = |row: usize| row * k + hot_column(turn + row, k);
        parts.x = match &self.x {
            Storage::Described(scheme) => {
                let mut stored = arbitrary(scheme, [m, k], draw)?;
                let kept = Vec::from_iter((0..m).map(|row| stored.items.codes[hot(row)]));
                silence(&mut stored)?;
                (0..m).for_each(|row| stored.items.codes[hot(row)] = kept[row]);
                Matrix::described(&stored)?
            }
            Storage::Plain(dtype) => {
                let mut values = vec![0.0; m * k];
                for row in 0..m {
                    let anchor = ANCHOR as f32 * power_of_two(draw.int(-8..=-5));
                    let is_anchored = self.anchored_run().is_some();
                    if is_anchored && (turn + row) % 2 == 1 {
                        values[row * k + (hot_column(turn + row, k) ^ 1).min(k - 1)] =
                            anchor * draw.uniform(-0.9, 0.9);
                    }
                    let magnitude = if is_anchored { anchor } else { draw.uniform(0.5, 4.0) };
                    values[hot(row)] = draw.signed(magnitude);
                }
                Matrix::plain(*dtype, [m, k], &values)
            }
            Storage::Gguf(_) => return None,
        };
        Some(parts)
    }
}

fn arbitrary(scheme: &Scheme, shape: [usize; 2], draw: &mut Draw) -> Option<Stored> {
    let blocks = scheme.blocks(&shape, None).ok()?.count();
    let items = palette::arbitrary(scheme, shape[0] * shape[1], blocks, draw);
    Some(Stored { scheme: scheme.clone(), shape: shape.into(), items, others: Tensors::new() })
}

/// Gives each value the code that stands for 0.
fn silence(stored: &mut Stored) -> Option<()> {
    let blocks = stored.blocks().ok()?;
    for block in 0..blocks.count() {
        let zero = match stored.scheme.format.zero {
            Zero::Constant(zero) => zero,
            Zero::Stored => stored.items.zeros[block],
            _ => 0,
        };
        blocks.places(block).for_each(|place| stored.items.codes[place] = zero);
    }
    Some(())
}
