//! Comparing what a kernel wrote with what a writer would, block by block and stage by stage.

use std::ops::ControlFlow::{self, Break, Continue};

use bitexact_api::BackendError;
use bitexact_oracle::quant::{
    Element, Extremes, Factor, Outer, Precision, Quantized, ScaleType, Scaling, Stages, Writer,
    Zero,
};

use super::faults::{flushed, narrow_scales};
use super::{Bytes, Change, Task};
use crate::op::Without;
use crate::op::values::nudge;

/// The error that the PTX manual allows `div.approx.f32` and `div.full.f32`, in units in the last
/// place. `rcp.approx.f32` has 1, which is up to 2 of a product's.
const APPROXIMATE: i32 = 2;

/// How far a kernel may be from a writer.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::ops) struct Leeway {
    pub(in crate::ops) without: Without,
    /// Whether divisions and reciprocals may be approximate.
    pub(in crate::ops) approximate: bool,
    /// Whether the kernel names no dialect. Its codes under a zero scale are then its own affair.
    pub(in crate::ops) is_inferred: bool,
    /// Whether a finite block must have finite codes, even where they are otherwise open.
    pub(in crate::ops) forbids_nan: bool,
}

/// How much of a block has no defined result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Open {
    Nothing,
    Codes,
    Everything,
}

/// An item that is wrong, with one that would be right.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ops) enum Wrong {
    Outer(f32),
    Scale { block: usize, right: i32 },
    Zero { block: usize, right: i32 },
    Code { place: usize, right: i32 },
}

/// The items that are looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Scales,
    /// The codes, under the kernel's own scales.
    Codes,
    Both,
}

type Report<'a> = dyn FnMut(Wrong) -> ControlFlow<()> + 'a;

/// A task, and what a kernel made of it.
#[derive(Clone)]
pub(in crate::ops) struct Observation {
    pub(in crate::ops) task: Task,
    pub(in crate::ops) got: Quantized,
    pub(super) bytes: Bytes,
    /// The tensor's largest magnitude, if there is an outer scale.
    amax: f32,
}

/// One block's values.
#[derive(Default)]
pub(super) struct Sample {
    pub(super) block: usize,
    pub(super) values: Vec<f32>,
    /// For a long block, its extremes and its last value. They give the same scale, sooner.
    shortened: Option<[f32; 3]>,
}

impl Sample {
    pub(super) fn fill(&mut self, task: &Task, block: usize) {
        self.block = block;
        task.blocks.gather(block, &task.values, &mut self.values);
        self.shortened =
            self.values.split_last().filter(|(_, rest)| rest.len() > 64).map(|(&last, rest)| {
                let extremes = Extremes::of(rest);
                [extremes.lo, extremes.hi, last]
            });
    }

    fn for_scale(&self) -> &[f32] {
        self.shortened.as_ref().map_or(&self.values, |values| values)
    }
}

fn nudged_scale<const ULPS: i32>(writer: &Writer, statistic: f32, outer: f32) -> f32 {
    // A formula with an outer scale has two divisions.
    let divisions = if writer.format.outer == Outer::None { 1 } else { 2 };
    nudge((Stages::RIGHT.scale)(writer, statistic, outer), divisions * ULPS)
}

fn is_between(value: f32, a: f32, b: f32) -> bool {
    a.min(b) <= value && value <= a.max(b)
}

/// The scale that codes are computed with.
fn scale_used(writer: &Writer, scaling: &Scaling) -> f32 {
    if writer.dialect.uses_unrounded { scaling.unrounded } else { scaling.scale }
}

impl Open {
    fn of(writer: &Writer, scaling: &Scaling, without: Without) -> Self {
        let format = &writer.format;
        let by = (writer.stages.factor)(writer, scaling).by;
        let is_zero = scale_used(writer, scaling) == 0.0;
        let overflows = scaling.statistic.is_infinite()
            || !scaling.unrounded.is_finite()
            || !scaling.scale.is_finite()
            || format.zero == Zero::Bias && !format.scale.value(scaling.zero).is_finite();
        let is_narrow_subnormal = narrow_scales(format.scale).is_some_and(|float| {
            scaling.unrounded != 0.0
                && scaling.unrounded.abs() < float.widen(1 << float.fraction_bits())
        });
        let is_tiny = scaling.unrounded.is_subnormal() || scaling.scale.is_subnormal();
        // Libraries with zero points part ways once the scale is subnormal.
        let is_flushable = is_tiny && format.has_zeros()
            || without.subnormal && (is_tiny || is_narrow_subnormal || by.is_subnormal());
        if overflows || is_flushable || !scaling.outer.is_normal() {
            Self::Everything
        } else if !is_zero && !by.is_finite() {
            Self::Codes
        } else {
            Self::Nothing
        }
    }
}

impl Observation {
    pub(in crate::ops) fn new(task: Task, bytes: Bytes) -> Result<Self, BackendError> {
        let got = task.layouts.unpack(&bytes, &task.blocks)?;
        let has_outer = task.writer.format.outer != Outer::None;
        let amax = if has_outer { Extremes::of(&task.values).amax() } else { 0.0 };
        Ok(Self { task, got, bytes, amax })
    }

    /// The same bytes, read as a kernel with these faults of layout meant them.
    pub(super) fn relaid(&self, changes: &[&Change]) -> Option<Self> {
        let got = self.task.layouts.changed(changes).unpack(&self.bytes, &self.task.blocks).ok()?;
        Some(Self { got, ..self.clone() })
    }

    /// Every item that the task's own writer would not have written.
    pub(in crate::ops) fn wrongs(&self, leeway: Leeway) -> Vec<Wrong> {
        let mut wrongs = Vec::new();
        let mut sample = Sample::default();
        for block in 0..self.task.blocks.count() {
            sample.fill(&self.task, block);
            let _ = self.inspect(&self.task.writer, &sample, Part::Both, leeway, &mut |wrong| {
                wrongs.push(wrong);
                Continue(())
            });
        }
        wrongs
    }

    /// Whether a writer would have written all of it.
    pub(in crate::ops) fn is_from(&self, writer: &Writer, leeway: Leeway) -> bool {
        let mut sample = Sample::default();
        (0..self.task.blocks.count()).all(|block| {
            sample.fill(&self.task, block);
            self.inspect(writer, &sample, Part::Both, leeway, &mut |_| Break(())).is_continue()
        })
    }

    /// The kernel's items, with right ones in place of these.
    pub(in crate::ops) fn mended(&self, wrongs: &[Wrong]) -> Quantized {
        let mut items = self.got.clone();
        for wrong in wrongs {
            match *wrong {
                Wrong::Outer(right) => items.outer = Some(right),
                Wrong::Scale { block, right } => items.scales[block] = right,
                Wrong::Zero { block, right } => items.zeros[block] = right,
                Wrong::Code { place, right } => items.codes[place] = right,
            }
        }
        items
    }

    /// The right outer scale, and whether the kernel's will do.
    fn outer(&self, writer: &Writer, leeway: Leeway) -> (f32, bool) {
        let Some(own) = self.got.outer else { return (1.0, true) };
        if let Some(given) = self.task.given.outer {
            return (given, own.to_bits() == given.to_bits());
        }
        let right = (writer.stages.outer)(writer, self.amax);
        let slack = if leeway.approximate { APPROXIMATE } else { 0 };
        (right, !right.is_normal() || is_between(own, nudge(right, -slack), nudge(right, slack)))
    }

    fn scaling(&self, writer: &Writer, sample: &Sample, outer: f32) -> Scaling {
        let given = &self.task.given;
        match &given.scales {
            Some(scales) => {
                let zero = given.zeros.get(sample.block).copied();
                writer.given_scaling(scales[sample.block], zero, outer)
            }
            None => writer.scaling(sample.for_scale(), outer),
        }
    }

    /// Reports what is wrong with one block, until `report` breaks off.
    pub(super) fn inspect(
        &self,
        writer: &Writer,
        sample: &Sample,
        part: Part,
        leeway: Leeway,
        report: &mut Report<'_>,
    ) -> ControlFlow<()> {
        let block = sample.block;
        let (mut outer, is_outer_right) = self.outer(writer, leeway);
        if outer.is_normal() && (is_outer_right || part == Part::Codes) {
            outer = self.got.outer.unwrap_or(outer);
        } else if !is_outer_right && block == 0 {
            report(Wrong::Outer(outer))?;
        }
        let mut scaling = self.scaling(writer, sample, outer);
        // A fault must not excuse itself by overflowing where the named dialect does not.
        let open = match (leeway.is_inferred, &self.task.writer) {
            (true, _) => Open::of(writer, &scaling, leeway.without),
            (false, named) => Open::of(named, &self.scaling(named, sample, outer), leeway.without),
        };
        if open == Open::Everything || sample.values.is_empty() {
            return Continue(());
        }
        let is_scale_right = self.is_scale_right(writer, sample, &scaling, leeway);
        let is_zero_right = self.is_zero_right(writer, sample, &scaling, leeway);
        if part != Part::Codes {
            if !is_scale_right {
                report(Wrong::Scale { block, right: scaling.item })?;
            }
            if !is_zero_right {
                report(Wrong::Zero { block, right: scaling.zero })?;
            }
        }
        if part == Part::Scales {
            return Continue(());
        }
        if part == Part::Codes || is_scale_right && is_zero_right {
            self.adopt(writer, block, &mut scaling);
        }
        self.inspect_codes(writer, sample, &scaling, open, leeway, report)
    }

    /// Puts the kernel's own scale and zero point in place of the writer's.
    fn adopt(&self, writer: &Writer, block: usize, scaling: &mut Scaling) {
        let stored = writer.format.scale;
        let own = stored.value(self.got.scales[block]);
        if own != scaling.scale {
            scaling.item = self.got.scales[block];
            scaling.scale = own;
            if matches!(stored, ScaleType::Float(Precision::F32) | ScaleType::E8M0) {
                scaling.unrounded = own;
            }
        }
        if let Some(&own) = self.got.zeros.get(block).filter(|_| !self.is_unstorable(scaling)) {
            scaling.zero = own;
        }
    }

    /// GPTQ's first version stores each zero point less 1, and has no agreed way to store 0.
    fn is_unstorable(&self, scaling: &Scaling) -> bool {
        scaling.zero == 0 && self.task.layouts.zeros.as_ref().is_some_and(|z| z.offset == -1)
    }

    fn is_scale_right(
        &self,
        writer: &Writer,
        sample: &Sample,
        scaling: &Scaling,
        leeway: Leeway,
    ) -> bool {
        let own = writer.format.scale.value(self.got.scales[sample.block]);
        let with = |stage| {
            let mut nudged = *writer;
            nudged.stages.scale = stage;
            self.scaling(&nudged, sample, scaling.outer).scale
        };
        let is_near = || {
            let lowest = with(nudged_scale::<{ -APPROXIMATE }>);
            is_between(own, lowest, with(nudged_scale::<APPROXIMATE>))
        };
        own == scaling.scale || leeway.approximate && scaling.statistic != 0.0 && is_near()
    }

    fn is_zero_right(
        &self,
        writer: &Writer,
        sample: &Sample,
        scaling: &Scaling,
        leeway: Leeway,
    ) -> bool {
        let Some(&own) = self.got.zeros.get(sample.block) else { return true };
        let stored = writer.format.scale;
        if own == scaling.zero || writer.format.zero == Zero::Bias {
            return own == scaling.zero || stored.value(own) == stored.value(scaling.zero);
        }
        if self.task.given.scales.is_some() {
            return false;
        }
        // Dividing by a zero scale defines no zero point.
        if self.is_unstorable(scaling) || scaling.statistic == 0.0 {
            return true;
        }
        // The scale is approximate, and so is the division by it.
        let near = |ulps| {
            let lo = (writer.stages.range)(writer, sample.for_scale()).lo;
            (writer.stages.zero_point)(writer, lo, nudge(scaling.unrounded, 3 * ulps)) as f32
        };
        leeway.approximate && is_between(own as f32, near(-APPROXIMATE), near(APPROXIMATE))
    }

    fn inspect_codes(
        &self,
        writer: &Writer,
        sample: &Sample,
        scaling: &Scaling,
        open: Open,
        leeway: Leeway,
        report: &mut Report<'_>,
    ) -> ControlFlow<()> {
        let factor = (writer.stages.factor)(writer, scaling);
        let is_zero = scale_used(writer, scaling) == 0.0;
        let are_open =
            open == Open::Codes || leeway.is_inferred && (is_zero || scaling.scale == 0.0);
        // Libraries that guard only a block of zeros still divide 0 by 0 among subnormals.
        let forbids_nan = leeway.forbids_nan && !(is_zero && scaling.statistic.is_subnormal());
        let element = &writer.format.element;
        let places = self.task.blocks.places(sample.block);
        for (place, &value) in places.zip(&sample.values) {
            let own = self.got.codes[place];
            if are_open {
                if forbids_nan && value.is_finite() && !element.value(own).is_finite() {
                    report(Wrong::Code { place, right: 0 })?;
                }
                continue;
            }
            let random = self.task.given.random.as_ref().map_or(0, |random| random[place]);
            let right = writer.code(value, scaling, factor, random);
            if own == right || !value.is_finite() {
                continue;
            }
            let scaled = (writer.stages.apply)(writer, value, scaling, factor);
            let near = |ulps| writer.code_of_scaled(nudge(scaled, ulps), scaling, random);
            let slack = quotient_slack(writer, factor);
            let is_excused = scaled.is_nan()
                || is_same_element(element, own, right, leeway.without)
                || leeway.without.subnormal && is_flushed(element, own, scaled)
                || leeway.approximate && (own == near(-slack) || own == near(slack));
            if !is_excused {
                report(Wrong::Code { place, right })?;
            }
        }
        Continue(())
    }
}

/// How far an approximate kernel's scaled value may be from the writer's. An error of n units in
/// a factor is up to 2n in the product.
fn quotient_slack(writer: &Writer, factor: Factor) -> i32 {
    let has_second_division = writer.format.outer != Outer::None || writer.dialect.uses_unrounded;
    let own = if factor.divides { APPROXIMATE } else { 2 * APPROXIMATE };
    own + if has_second_division { 2 * APPROXIMATE } else { 0 }
}

/// Whether two codes differ only on a point that is not judged.
fn is_same_element(element: &Element, own: i32, right: i32, without: Without) -> bool {
    let own = element.value(own);
    let right = element.value(right);
    own.is_nan() && right.is_nan() || without.negative_zero && own == 0.0 && right == 0.0
}

/// Whether a code is the zero that a scaled value below the normal elements is flushed to.
fn is_flushed(element: &Element, own: i32, scaled: f32) -> bool {
    matches!(element, Element::Float(float) if flushed(*float, scaled) == 0.0)
        && element.value(own) == 0.0
}
