//! Inputs for a quantiser, aimed from its description: choose a scale, then put values on its ties.

use bitexact_api::quant::{self as api, Catalogue, Static};
use bitexact_api::{Attrs, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::quant::{Element, Extremes, Outer, Quantized, Scaling, Writer, Zero};

use super::convert::precision;
use super::scheme::Scheme;
use super::stored::{self, Stored};
use super::{names, shapes};
use crate::op::floats::narrowed;
use crate::op::values::{midpoint, nudge, power_of_two};
use crate::op::{Draw, Limits, with_attrs};

/// What a class's values are aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Ordinary,
    Outliers,
    Ties,
    ScaleEdges,
    OneSign,
    Saturation,
    Zeros,
    Small,
    Tiny,
    Huge,
    NonFinite,
    /// The first three.
    Mixed,
    /// Those, and a few blocks of the others that are finite.
    Anything,
}

/// The aimed classes. Each extreme has its own, so that one known deviation is one expected failure.
pub(super) const AIMS: [(&str, Aim); 11] = [
    ("ordinary", Aim::Ordinary),
    ("outliers", Aim::Outliers),
    ("ties", Aim::Ties),
    ("scale-edges", Aim::ScaleEdges),
    ("one-sign", Aim::OneSign),
    ("saturation", Aim::Saturation),
    ("zeros", Aim::Zeros),
    ("small", Aim::Small),
    ("tiny", Aim::Tiny),
    ("huge", Aim::Huge),
    ("non-finite", Aim::NonFinite),
];

/// The most blocks that are made afresh for one case. A larger case draws on them again.
const PATTERNS: usize = 256;

/// One combination of `quant.quantize`'s attributes.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) attrs: Attrs,
    pub(super) scheme: Scheme,
    /// The dialect that is named, or else `guarded`.
    pub(super) dialect: api::Dialect,
    /// The dialects whose ties are aimed at. If none is named, they are those of all the libraries.
    aimed_at: Vec<api::Dialect>,
}

/// What a block of any length is made from.
struct Pattern {
    /// The peak and the other end of the range, which each occur once.
    ends: [f32; 2],
    others: Vec<f32>,
    scaling: Scaling,
}

/// What a tensor's blocks share.
#[derive(Clone, Copy)]
struct Context {
    writer: Writer,
    outer: f32,
    /// The tensor's largest magnitude, if there is an outer scale.
    top: Option<f32>,
    is_static: bool,
}

impl Context {
    /// The distance between two codes that are 1 apart, under a scale.
    fn step(&self, scale: f32) -> f32 {
        match self.writer.format.outer {
            Outer::Multiplies => scale * self.outer,
            Outer::Divides => scale / self.outer,
            _ if self.writer.format.inverse => 1.0 / scale,
            _ => scale,
        }
    }

    /// A step whose multiples are often exact, or one that is on a boundary of the scales' type.
    fn aimed_step(&self, aim: Aim, draw: &mut Draw) -> f32 {
        let stored = self.writer.format.scale;
        let target = self.writer.dialect.target.abs();
        let scale = match self.top {
            Some(_) => draw.magnitude(-4..=7),
            None => draw.magnitude(-4..=8) / power_of_two(libm::ilogbf(target)),
        };
        if aim == Aim::ScaleEdges {
            let item = stored.item(scale);
            return self.step(stored.value(item) / 2.0 + stored.value(item + 1) / 2.0);
        }
        let kept_bits = draw.pick(&[0, 0, 3, 23, 23]);
        let scale = f32::from_bits(scale.to_bits() & u32::MAX << (23 - kept_bits));
        if self.top.is_some() { self.step(stored.round(scale)) } else { scale }
    }

    /// A peak on or beside the step of one of the rules for powers of two. A logarithm in f32 is
    /// wrong for dozens of floats there.
    fn beside_a_power(&self, draw: &mut Draw) -> f32 {
        let target = self.writer.dialect.target.abs();
        let carry = match self.writer.format.element {
            Element::Float(float) => 2.0 - power_of_two(-1 - float.fraction_bits() as i32),
            _ => 1.5,
        };
        let of_target = target / power_of_two(libm::ilogbf(target));
        let edge = draw.pick(&[1.0, 1.0, of_target, of_target, carry, 1.75, 1.996_093_8]);
        let edge = edge * power_of_two(draw.exponent(-5..=40));
        let is_far = draw.one_in(4) && !draw.is_narrow();
        if is_far { nudge(edge, draw.int(-64..=64)) } else { draw.near(edge) }
    }

    fn peak(&self, aim: Aim, draw: &mut Draw) -> f32 {
        if let Some(top) = self.top {
            let exponents = if aim == Aim::Small { -26..=-12 } else { -6..=-1 };
            return top * draw.uniform(1.0, 2.0) * power_of_two(draw.int(exponents));
        }
        let choices = match aim {
            Aim::Small => [-24..=-7, -20..=-10, -60..=-20].map(|range| draw.magnitude(range)),
            Aim::Tiny => [draw.subnormal().abs(), draw.magnitude(-126..=-108), 1e-36],
            Aim::Huge => [draw.magnitude(15..=127), draw.magnitude(120..=127), f32::MAX],
            _ => return draw.magnitude(-5..=5),
        };
        draw.pick(&choices)
    }

    /// The peak, and the other end of the range.
    fn ends(&self, aim: Aim, draw: &mut Draw) -> [f32; 2] {
        let target = self.writer.dialect.target.abs();
        let is_power = self.writer.dialect.exponent.is_some() && self.top.is_none();
        let (peak, ratio) = match aim {
            Aim::Zeros if draw.one_in(4) => (self.peak(aim, draw), 0.0),
            Aim::Zeros => (0.0, draw.signed(1.0)),
            Aim::OneSign if draw.one_in(4) => (self.peak(aim, draw), 1.0),
            Aim::OneSign => (self.peak(aim, draw), draw.uniform(0.0, 0.9)),
            Aim::Outliers => (self.peak(aim, draw), -0.2),
            Aim::ScaleEdges if is_power => (self.beside_a_power(draw), -0.9),
            // The zero point lies on a code or halfway between two.
            Aim::Ties | Aim::ScaleEdges if self.writer.format.has_zeros() => {
                let below = draw.below(target as usize + 1) as f32 / 2.0;
                (self.aimed_step(aim, draw) * (target - below), -below / (target - below))
            }
            Aim::Ties | Aim::ScaleEdges => {
                let exact = self.aimed_step(aim, draw) * target;
                (draw.near(exact), draw.pick(&[-1.0, -0.99, -0.99, -0.99]))
            }
            _ => (self.peak(aim, draw), draw.uniform(-1.0, -0.5)),
        };
        let peak = draw.signed(peak.min(self.top.unwrap_or(f32::MAX)));
        [draw.snap(peak), draw.snap(peak * ratio)]
    }

    /// A boundary between two codes, in steps from zero or from the bias.
    fn boundary(&self, scaling: &Scaling, draw: &mut Draw) -> f32 {
        match &self.writer.format.element {
            Element::Float(float) => {
                let subnormals = (2 << float.fraction_bits()).min(float.largest());
                let top = draw.pick(&[subnormals, float.largest(), float.largest()]);
                let code = draw.below(top as usize + 1);
                draw.signed(midpoint(*float, code as u32))
            }
            Element::Table(table) => {
                let entry = draw.pick(table.entries());
                let above = table.entries().iter().copied().filter(|&other| other > entry);
                (entry + above.reduce(f32::min).unwrap_or(entry)) / 2.0
            }
            _ if draw.one_in(8) => draw.signed(0.5),
            element => {
                let (lowest, highest) = element.range();
                let zero = if self.writer.format.zero == Zero::Bias { 0 } else { scaling.zero };
                draw.int(lowest as i32 - 1..=highest as i32) as f32 + 0.5 - zero as f32
            }
        }
    }

    /// A value on or beside a boundary. A narrow dtype holds few, so the closest of some is taken.
    fn tie(&self, scaling: &Scaling, draw: &mut Draw) -> f32 {
        let used =
            if self.writer.dialect.uses_unrounded { scaling.unrounded } else { scaling.scale };
        let bias = if self.writer.format.zero == Zero::Bias { scaling.unrounded_bias } else { 0.0 };
        let mut best = (u32::MAX, 0.0);
        for _ in 0..if draw.is_narrow() { 5 } else { 1 } {
            let tie = self.boundary(scaling, draw) * self.step(used) + bias;
            let distance = (draw.snap(tie) / tie - 1.0).abs().to_bits();
            if distance <= best.0 && tie.is_finite() {
                best = (distance, tie);
            }
        }
        draw.near(best.1)
    }

    fn scaling(&self, ends: [f32; 2]) -> Scaling {
        let writer = &self.writer;
        let computed = writer.scaling(&ends, self.outer);
        if !self.is_static {
            return computed;
        }
        let is_usable = computed.scale.is_normal() && self.step(computed.scale).recip().is_normal();
        let scaling = if is_usable { computed } else { writer.scaling(&[-1.0, 1.0], self.outer) };
        writer.given_scaling(scaling.item, Some(scaling.zero), self.outer)
    }

    fn pattern(&self, aim: Aim, ends: [f32; 2], len: usize, draw: &mut Draw) -> Pattern {
        let scaling = self.scaling(ends);
        let [peak, other] = ends;
        let Extremes { lo, hi } = Extremes::of(&ends);
        let value = |draw: &mut Draw| {
            let fraction = draw.uniform(0.01, 0.99);
            let within = lo * fraction + hi * (1.0 - fraction);
            let value = match aim {
                Aim::Zeros => draw.pick(&[0f32.copysign(peak), other]),
                Aim::Ordinary | Aim::NonFinite => draw.normal() * peak / 4.0,
                Aim::Outliers => other * draw.uniform(-1.0, 1.0),
                Aim::Saturation if self.is_static => {
                    return peak * draw.uniform(-1.2, 1.2) * draw.pick(&[1.0, 1.0, 4.0, 100.0]);
                }
                Aim::Saturation => draw.pick(&ends) * draw.uniform(0.9, 1.0),
                _ => match draw.below(16) {
                    0 => draw.signed(0.0),
                    1 => within * power_of_two(-draw.int(4..=24)),
                    2..=4 => within,
                    _ => self.tie(&scaling, draw),
                },
            };
            if (lo..=hi).contains(&value) { value } else { within.clamp(lo, hi) }
        };
        Pattern { ends, others: draw.vec(len, value), scaling }
    }
}

impl Setting {
    pub(super) fn of(attrs: &Attrs) -> Option<Self> {
        let like = with_attrs(&Case::new(""), attrs);
        let spelt = names::spelt_out(&like);
        let scheme = Scheme::of(attrs, "format")?;
        let given = names::given(attrs);
        let description = spelt.attrs.get("dialect").cloned().unwrap_or("guarded".into());
        let dialect = names::library(&description, &scheme.described, given).ok()?.dialect;
        let mut aimed_at = vec![dialect];
        if attrs.get("dialect").is_none() {
            let libraries = Catalogue::built_in().libraries(&scheme.described, Some(dialect.given));
            aimed_at.extend(libraries.iter().map(|library| library.dialect));
        }
        Some(Self { attrs: attrs.clone(), scheme, dialect, aimed_at })
    }

    /// A case of about `budget` values.
    pub(super) fn aimed(
        &self,
        aim: Aim,
        budget: usize,
        limits: &Limits,
        draw: &mut Draw,
    ) -> Option<Case> {
        let shape = shapes::aimed(&self.scheme.described, budget, limits, draw)?;
        self.case(aim, &shape, draw)
    }

    fn context(&self, aim: Aim, draw: &mut Draw) -> Context {
        let writer = self.scheme.writer(&self.dialect, precision(draw.dtype));
        let is_static = self.dialect.given == Static::All;
        if writer.format.outer == Outer::None {
            return Context { writer, outer: 1.0, top: None, is_static };
        }
        let top = match aim {
            Aim::Tiny => draw.magnitude(-90..=-60),
            Aim::Huge => draw.magnitude(60..=100),
            // Ties are exact under an outer scale that is a power of two.
            _ if draw.one_in(2) => 448.0 * writer.dialect.target * power_of_two(draw.int(-12..=-4)),
            _ => draw.magnitude(-3..=8),
        };
        let top = draw.snap(top.abs());
        // A given scale comes from other data, whose peak may have been lower or higher.
        let calibrated = match self.dialect.given {
            Static::None => top,
            _ => top * draw.pick(&[1.0, 1.0, 0.25, 3.0]),
        };
        let outer = (writer.stages.outer)(&writer, calibrated);
        Context {
            writer,
            outer: if outer.is_normal() { outer } else { 1.0 },
            top: Some(top),
            is_static,
        }
    }

    fn patterns(
        &self,
        aim: Aim,
        blocks: usize,
        len: usize,
        draw: &mut Draw,
    ) -> (Vec<Pattern>, f32) {
        let mut context = self.context(aim, draw);
        let count = blocks.clamp(1, PATTERNS);
        let others = (len / blocks.max(1)).clamp(8, (32 * PATTERNS / count).max(128));
        let pattern = |index: usize| {
            let aim = match aim {
                Aim::Anything if index % 16 == 15 => {
                    draw.pick(&[Aim::Zeros, Aim::Small, Aim::Tiny, Aim::ScaleEdges])
                }
                Aim::Mixed | Aim::Anything => {
                    draw.pick(&[Aim::Ordinary, Aim::Outliers, Aim::Ties, Aim::Ties])
                }
                other => other,
            };
            context.writer = self.scheme.writer(&draw.pick(&self.aimed_at), context.writer.input);
            let ends = match context.top {
                Some(top) if index == 0 => [draw.signed(top), 0.0],
                _ => context.ends(aim, draw),
            };
            context.pattern(aim, ends, others, draw)
        };
        let patterns = (0..count).map(pattern).collect();
        (patterns, context.outer)
    }

    /// A case in this shape, with values of [`Draw::dtype`].
    pub(super) fn case(&self, aim: Aim, shape: &[usize], draw: &mut Draw) -> Option<Case> {
        let others = stored::groups(&self.scheme, shape, draw);
        let blocks = self.scheme.blocks(shape, stored::g_idx(&others)).ok()?;
        let mut values = vec![0.0; shape.iter().product()];
        let (patterns, outer) = self.patterns(aim, blocks.count(), values.len(), draw);
        let mut items = Quantized::default();
        items.outer = Some(outer);
        for block in 0..blocks.count() {
            let pattern = patterns.get(block).unwrap_or_else(|| &patterns[draw.below(PATTERNS)]);
            let len = blocks.places(block).count();
            let end_places = [draw.place(len.max(1)), draw.below(len.max(1))];
            // The generator is too slow to be asked for each of millions of values.
            let mut state = draw.bits();
            for (index, place) in blocks.places(block).enumerate() {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let any = (u64::from(state) * pattern.others.len() as u64) >> 32;
                values[place] = match end_places.iter().position(|&end| end == index) {
                    Some(end) => pattern.ends[end],
                    None => pattern.others[any as usize],
                };
            }
            items.scales.push(pattern.scaling.item);
            items.zeros.push(pattern.scaling.zero);
        }
        if aim == Aim::NonFinite && !values.is_empty() {
            let special = draw.pick(&[f32::NAN, f32::NAN, f32::INFINITY]);
            for _ in 0..draw.size(1..=4) {
                let place = draw.place(values.len());
                values[place] = draw.signed(special);
            }
        }
        self.case_of(Tensor::new(shape, values), items, others, draw)
    }

    /// A case of these values, with any given scales found from them.
    pub(super) fn case_of_weights(&self, values: Tensor, draw: &mut Draw) -> Option<Case> {
        let others = stored::groups(&self.scheme, values.shape(), draw);
        let blocks = self.scheme.blocks(values.shape(), stored::g_idx(&others)).ok()?;
        let mut writer = self.scheme.writer(&self.dialect, precision(draw.dtype));
        writer.dialect.zero_scale = Some(1.0);
        let items = match self.dialect.given {
            Static::None => Quantized::default(),
            _ => writer.quantize(&blocks, values.values()?, &Default::default()).ok()?,
        };
        self.case_of(values, items, others, draw)
    }

    /// Adds to the values whatever the dialect is given.
    fn case_of(
        &self,
        values: Tensor,
        mut items: Quantized,
        mut inputs: Tensors,
        draw: &mut Draw,
    ) -> Option<Case> {
        let shape = values.shape().to_vec();
        if self.dialect.given == Static::All {
            items.codes = vec![0; values.len()];
            let stored =
                Stored { scheme: self.scheme.clone(), shape: shape.clone(), items, others: inputs };
            inputs = stored.storable(std::slice::from_ref(&self.scheme)).tensors().ok()?;
            inputs.remove("codes");
        } else if self.dialect.given == Static::Outer {
            inputs.insert("outer", Tensor::scalar(items.outer?));
        }
        if self.dialect.rounding == api::Rounding::Stochastic {
            // A tie carries from the half on, and an exact code never does.
            let most = u16::MAX >> (16 - self.dialect.random_bits);
            let random = |draw: &mut Draw| {
                let any = draw.bits() as u16 & most;
                draw.pick(&[any, any, any, any, 0, most, most / 2, most / 2 + 1])
            };
            inputs.insert("random", draw.tensor(&shape, random));
        }
        let mut case = with_attrs(&Case::new("quant.quantize"), &self.attrs);
        case.inputs = inputs.with("values", values);
        Some(if draw.dtype == Dtype::F32 { case } else { narrowed(case, "values", draw.dtype) })
    }
}
