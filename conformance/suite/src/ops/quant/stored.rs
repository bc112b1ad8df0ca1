//! Quantised tensors as inputs: reading, generating and cutting them.

use bitexact_api::quant::{self as api, NESTED_BLOCK, StoredInputs};
use bitexact_api::{Attrs, BackendError, Case, Tensor, Tensors};
use bitexact_oracle::quant::{
    Blocks, Element, Given, Outer, Precision, Quantized, ScaleType, Zero,
};

use super::scheme::Scheme;
use super::{names, shapes};
use crate::op::values::power_of_two;
use crate::op::{Axis, Class, Draw, Scope, Steps, Trial, Weights, Without, refused, with_attrs};

/// What the stored numbers are aimed at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ops) enum Aim {
    Ordinary,
    EveryCode,
    Tiny,
    Huge,
    NonFinite,
    /// All of those.
    Anything,
}

/// A quantised tensor as items.
#[derive(Clone)]
pub(in crate::ops) struct Stored {
    pub(in crate::ops) scheme: Scheme,
    pub(in crate::ops) shape: Vec<usize>,
    pub(in crate::ops) items: Quantized,
    /// `g_idx` and the nested tensors.
    pub(in crate::ops) others: Tensors,
}

/// Each column's group, in a random order, if the format has them.
pub(super) fn groups(scheme: &Scheme, shape: &[usize], draw: &mut Draw) -> Tensors {
    let Some(size) = scheme.described.block.columns.filter(|_| scheme.described.g_idx) else {
        return Tensors::new();
    };
    let columns = shape.last().copied().unwrap_or(0);
    let mut g_idx = Vec::from_iter((0..columns).map(|column| (column / size) as i32));
    draw.shuffle(&mut g_idx);
    Tensors::one("g_idx", Tensor::vector(g_idx))
}

pub(super) fn g_idx(tensors: &Tensors) -> Option<&[i32]> {
    tensors.get("g_idx")?.values()
}

/// Every code, or only those of numbers.
fn codes(scheme: &Scheme, only_finite: bool) -> Vec<i32> {
    let element = &scheme.format.element;
    let all = match *element {
        Element::Int { lowest, highest } => lowest..highest + 1,
        _ => 0..1 << scheme.described.element.bits(),
    };
    all.filter(|&code| !only_finite || element.value(code).is_finite()).collect()
}

fn scale_item(scheme: &Scheme, aim: Aim, draw: &mut Draw) -> i32 {
    let stored = scheme.format.scale;
    let is_f16 = stored == ScaleType::Float(Precision::F16);
    let aim = match aim {
        Aim::Anything if draw.one_in(8) => draw.pick(&[Aim::Tiny, Aim::Huge, Aim::NonFinite]),
        Aim::NonFinite if draw.one_in(2) => Aim::Ordinary,
        other => other,
    };
    let scale = match (aim, stored) {
        _ if scheme.described.scale == api::ScaleType::Nested => return draw.int(0..=255),
        (Aim::Tiny, ScaleType::E4M3 | ScaleType::E8M0) => return draw.place(16) as i32,
        (Aim::Tiny, _) if is_f16 => return draw.place(0x500) as i32,
        (Aim::Tiny, _) if draw.one_in(2) => draw.subnormal().abs(),
        (Aim::Tiny, _) => draw.magnitude(-126..=-110),
        (Aim::Huge, _) if is_f16 => draw.magnitude(8..=14),
        (Aim::Huge, _) => draw.magnitude(110..=126),
        (Aim::NonFinite, ScaleType::Float(_)) => draw.pick(&[f32::NAN, f32::INFINITY]),
        (Aim::NonFinite, _) => f32::NAN,
        (_, ScaleType::E4M3) => return draw.int(8..=0x7E),
        _ => draw.magnitude(-12..=0),
    };
    let is_exact = scheme.described.power_of_two && scale.is_finite();
    let scale = if is_exact { power_of_two(libm::ilogbf(scale)) } else { scale };
    // Only writers that fit a signed peak or edge give negative scales.
    let may_be_negative = matches!(scheme.format.zero, Zero::Constant(_) | Zero::Bias)
        && matches!(stored, ScaleType::Float(_));
    stored.item(if may_be_negative { draw.signed(scale) } else { scale })
}

fn zero_item(scheme: &Scheme, scale: i32, draw: &mut Draw) -> i32 {
    let (lowest, highest) = scheme.format.element.range();
    let stored = scheme.format.scale;
    match &scheme.layouts.zeros {
        _ if scheme.format.zero == Zero::Bias => {
            stored.item(-stored.value(scale) * draw.uniform(lowest, highest))
        }
        Some(zeros) if zeros.item_bits > 8 && draw.one_in(4) => draw.int(-1000..=1000),
        // GPTQ's first version has no agreed way to store the lowest, so no case has it there.
        Some(zeros) => {
            let lowest = lowest as i32 + i32::from(zeros.offset == -1);
            lowest + draw.place((highest as i32 - lowest + 1) as usize) as i32
        }
        None => 0,
    }
}

impl Stored {
    pub(super) fn of(case: &Case) -> Result<Self, BackendError> {
        let case = names::spelt_out(case);
        let inputs = StoredInputs::of_case(&case)?;
        let scheme = Scheme::new(inputs.format);
        let blocks = scheme.blocks(&inputs.shape, None)?;
        let items = scheme.layouts.unpack(&scheme.bytes(&case.inputs), &blocks)?;
        Ok(Self { scheme, shape: inputs.shape, items, others: case.inputs.clone() })
    }

    pub(in crate::ops) fn blocks(&self) -> Result<Blocks, BackendError> {
        self.scheme.blocks(&self.shape, g_idx(&self.others).filter(|_| self.scheme.described.g_idx))
    }

    pub(in crate::ops) fn tensors(&self) -> Result<Tensors, BackendError> {
        let bytes = self.scheme.layouts.pack(&self.items, &self.blocks()?)?;
        self.scheme.tensors(&self.shape, &bytes, &self.others)
    }

    /// A case with these inputs, and the other attributes of `like`.
    pub(super) fn case(&self, like: &Case) -> Option<Case> {
        let mut case = like.clone().with_attr("shape", self.shape.clone());
        case.inputs = self.tensors().ok()?;
        Some(case)
    }

    pub(in crate::ops) fn generate(
        scheme: &Scheme,
        shape: &[usize],
        aim: Aim,
        draw: &mut Draw,
    ) -> Option<Self> {
        let count = scheme.blocks(shape, None).ok()?.count();
        let len: usize = shape.iter().product();
        let codes = codes(scheme, !matches!(aim, Aim::EveryCode | Aim::Anything));
        let start = draw.below(codes.len());
        let mut items = Quantized::default();
        items.codes = match aim {
            Aim::EveryCode => codes.iter().cycle().skip(start).take(len).copied().collect(),
            _ => draw.vec(len, |draw| draw.pick(&codes)),
        };
        // With few scales, one that is extreme would hide every other mistake.
        let aim = if aim == Aim::Anything && count < 64 { Aim::Ordinary } else { aim };
        items.scales = draw.vec(count, |draw| scale_item(scheme, aim, draw));
        if scheme.format.has_zeros() {
            items.zeros = items.scales.iter().map(|&item| zero_item(scheme, item, draw)).collect();
        }
        items.outer = (scheme.format.outer != Outer::None).then(|| draw.magnitude(-8..=4));
        let mut others = groups(scheme, shape, draw);
        if scheme.described.scale == api::ScaleType::Nested {
            let groups = count.div_ceil(NESTED_BLOCK);
            others.insert("nested_scales", draw.tensor(&[groups], |draw| draw.magnitude(-6..=1)));
            others.insert("nested_table", draw.tensor(&[256], |draw| draw.uniform(-1.0, 1.0)));
            others.insert("nested_offset", Tensor::scalar(draw.magnitude(-4..=1)));
        }
        Some(Self { scheme: scheme.clone(), shape: shape.to_vec(), items, others })
    }

    /// What the `guarded` dialect makes of real weights, in a shape that the scope allows.
    pub(super) fn trial_of_weights(
        case: &Case,
        schemes: &[Scheme],
        scope: &Scope,
        weights: &Weights,
        draw: &mut Draw,
    ) -> Option<Trial> {
        let scheme = schemes.first().filter(|own| own.described.scale != api::ScaleType::Nested)?;
        let shape = fit_all(schemes, weights.shape(), &scope.limits, draw)?;
        let len = shape.iter().product();
        let values = Vec::from_iter(weights.values.iter().copied().cycle().take(len));
        let mut stored = Self::generate(scheme, &shape, Aim::Ordinary, draw)?;
        let dialect = api::Dialect::named("guarded", &scheme.described).ok()?;
        let writer = scheme.writer(&dialect, Precision::F32);
        let items = writer.quantize(&stored.blocks().ok()?, &values, &Given::default());
        stored.items = items.map_err(refused).ok()?;
        stored.storable(schemes).case(case).map(Trial::from)
    }

    /// The same with no zero point that one of the formats cannot store.
    pub(super) fn storable(mut self, schemes: &[Scheme]) -> Self {
        let is_less_one = |own: &Scheme| own.layouts.zeros.as_ref().is_some_and(|z| z.offset == -1);
        if schemes.iter().any(is_less_one) {
            let least = self.scheme.format.element.range().0 as i32 + 1;
            self.items.zeros.iter_mut().for_each(|zero| *zero = least.max(*zero));
        }
        self
    }

    /// A smaller tensor, given the old index of each of its values. Each block takes the scale that
    /// its first value had.
    pub(in crate::ops) fn selected(&self, shape: &[usize], sources: &[u32]) -> Option<Self> {
        let old = self.blocks().ok()?;
        let mut block_of = vec![0; self.items.codes.len()];
        (0..old.count()).for_each(|block| old.places(block).for_each(|at| block_of[at] = block));

        let mut smaller = Self { shape: shape.to_vec(), ..self.clone() };
        let grid = self.scheme.described.grid(shape).ok()?;
        if let Some(g_idx) = g_idx(&self.others) {
            let group = |&source: &u32| g_idx[source as usize % g_idx.len()] % grid.across as i32;
            let kept = sources.get(..grid.columns)?.iter().map(group);
            smaller.others.insert("g_idx", Tensor::vector(kept.collect()));
        }
        let new = smaller.blocks().ok()?;
        if let Some(nested) = self.others.get("nested_scales") {
            let kept = nested.values::<f32>()?.get(..new.count().div_ceil(NESTED_BLOCK))?;
            smaller.others.insert("nested_scales", Tensor::vector(kept.to_vec()));
        }
        let source =
            |block| new.places(block).next().map_or(0, |at| block_of[sources[at] as usize]);
        let per_block = |items: &[i32]| -> Vec<i32> {
            (0..new.count()).filter_map(|block| items.get(source(block)).copied()).collect()
        };
        smaller.items.scales = per_block(&self.items.scales);
        smaller.items.zeros = per_block(&self.items.zeros);
        smaller.items.codes = sources.iter().map(|&at| self.items.codes[at as usize]).collect();
        Some(smaller)
    }
}

/// A shape that suits each of the formats.
pub(super) fn fit_all(
    schemes: &[Scheme],
    wanted: &[usize],
    limits: &crate::op::Limits,
    draw: &mut Draw,
) -> Option<Vec<usize>> {
    // Each only rounds up, so twice round is enough.
    let mut twice = schemes.iter().chain(schemes);
    let fitted = twice.try_fold(wanted.to_vec(), |shape, scheme| {
        shapes::fit(&scheme.described, &shape, limits, draw)
    });
    fitted.filter(|shape| schemes.iter().all(|scheme| scheme.described.grid(shape).is_ok()))
}

/// The formats of a case: `format`, and `to` if it has one.
pub(super) fn schemes(attrs: &Attrs) -> Vec<Scheme> {
    ["format", "to"].into_iter().filter_map(|attr| Scheme::of(attrs, attr)).collect()
}

/// A case like another, with new stored inputs in this shape.
pub(super) fn case_like(like: &Case, shape: &[usize], aim: Aim, draw: &mut Draw) -> Option<Case> {
    let schemes = schemes(&like.attrs);
    Stored::generate(schemes.first()?, shape, aim, draw)?.storable(&schemes).case(like)
}

/// The classes of an op whose inputs are a stored tensor.
pub(super) fn classes(op: &'static str, scope: &Scope, aims: &[(&str, Aim)]) -> Vec<Class> {
    let is_crowded = shapes::is_crowded(scope);
    let class = |name: &str, aim: Aim, turns: Vec<Attrs>, is_sized: bool| {
        let limits = scope.limits.clone();
        Class::fallible(name, crate::op::Effort::Seeded, turns.len(), move |draw, index| {
            let schemes = schemes(&turns[index]);
            let Some(format) = schemes.first().map(|scheme| &scheme.described) else {
                return Ok(None);
            };
            let wanted = match is_sized {
                true => Some(shapes::sized(format, index)),
                false => shapes::aimed(format, if is_crowded { 2048 } else { 8192 }, &limits, draw),
            };
            let like = with_attrs(&Case::new(op), &turns[index]);
            let shape = wanted.and_then(|wanted| fit_all(&schemes, &wanted, &limits, draw));
            Ok(shape.and_then(|shape| case_like(&like, &shape, aim, draw)).map(Trial::from))
        })
    };
    let mut classes =
        Vec::from_iter(aims.iter().map(|&(name, aim)| class(name, aim, scope.turns(8), false)));
    classes.push(class("sizes", Aim::Ordinary, shapes::turns_at_sizes(scope), true));
    classes.push(invalid(op, scope));
    classes
}

fn invalid(op: &'static str, scope: &Scope) -> Class {
    let spoilers: [fn(Case) -> Case; 4] = [
        |case| case.with_attr("format", "fp9_1x128"),
        |case| case.with_input("scales", Tensor::vector(vec![1u64])),
        |case| case.with_input("codes", Tensor::vector(Vec::<u8>::new())),
        |case| case.with_attr("shape", [7]),
    ];
    let like = with_attrs(&Case::new(op), &scope.settings[0]);
    let limits = scope.limits.clone();
    Class::invalid(spoilers, move |draw, spoil| {
        let shape = fit_all(&schemes(&like.attrs), &[8, 64], &limits, draw);
        let valid = shape.and_then(|shape| case_like(&like, &shape, Aim::Ordinary, draw));
        spoil(valid.unwrap_or_else(|| like.clone()))
    })
}

pub(super) fn axes(case: &Case) -> Vec<Axis> {
    let Ok(stored) = Stored::of(case) else { return Vec::new() };
    let (format, shape) = (stored.scheme.described.clone(), stored.shape.clone());
    let stored = std::rc::Rc::new(stored);
    let case = case.clone();
    shapes::axes(&format, &shape, move |shape, sources| {
        stored.selected(shape, sources)?.case(&case)
    })
}

/// The case with plain numbers in place of the codes and scales that a kernel does not take.
pub(super) fn scrubbed(case: Case, without: Without) -> Case {
    let Ok(mut stored) = Stored::of(&case) else { return case };
    let format = stored.scheme.format;
    let is_left_out = |value: f32, smallest_normal: f32| {
        without.nan && value.is_nan()
            || without.infinity && value.is_infinite()
            || without.subnormal && value != 0.0 && value.abs() < smallest_normal
            || without.negative_zero && value == 0.0 && value.is_sign_negative()
    };
    if let Element::Float(float) = format.element {
        let smallest_normal = float.widen(1 << float.fraction_bits());
        let codes = stored.items.codes.iter_mut();
        codes
            .filter(|code| is_left_out(format.element.value(**code), smallest_normal))
            .for_each(|code| *code = 0);
    }
    // Scales of the float dtypes have been seen to already.
    let smallest_normal = match format.scale {
        ScaleType::E4M3 => power_of_two(-6),
        _ => f32::MIN_POSITIVE,
    };
    if matches!(format.scale, ScaleType::E4M3 | ScaleType::E8M0) {
        let scales = stored.items.scales.iter_mut();
        scales
            .filter(|item| is_left_out(format.scale.value(**item), smallest_normal))
            .for_each(|item| *item = format.scale.item(1.0));
    }
    stored.case(&case).unwrap_or(case)
}

/// For the faults of size, which take the words of `codes` for runs of values.
pub(super) fn steps(case: &Case) -> Steps {
    let values_per_word = |scheme: Scheme| {
        (scheme.described.codes.word.bits() / scheme.described.codes.bits as usize).max(1)
    };
    Steps::new(Scheme::of(&case.attrs, "format").map_or(1, values_per_word), &[("codes", 1)])
}
