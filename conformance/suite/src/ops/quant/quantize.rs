//! `quant.quantize`.

use std::rc::Rc;

use bitexact_api::quant::{self as api, Static};
use bitexact_api::{Attrs, BackendError, Case, Dtype, Offer, Tensor, Tensors, bf16};
use bitexact_oracle::float::Format;
use bitexact_oracle::quant::{Extremes, Precision, Quantized, Reader, ScaleType};
use serde_json::Value;

use super::judge::{self, Job};
use super::learner::Learner;
use super::scheme::Scheme;
use super::stored::Stored;
use super::values::{AIMS, Aim, Setting};
use super::{faults, names, shapes};
use crate::judge::{Failed, Verdict};
use crate::op::signature::bare;
use crate::op::{
    self, Answer, Axis, Class, Contract, Draw, Effort, Kernel, Law, Limits, OfferedValues, Op,
    Probes, Scope, Signature, Tiling, Trial, Variant, Weights, Workload,
};
use crate::ops::staged::{Change, combined};

/// The formats that are benchmarked.
const BENCHMARKS: [&str; 6] = ["fp8_1x128", "fp8_128x128", "fp8_row", "int8_row", "nvfp4", "mxfp4"];

/// Formats and dialects among which each fault shows.
const OF_CATALOGUE: [[&str; 2]; 8] = [
    ["fp8_1x128", "guarded"],
    ["int8_row", "guarded"],
    ["mxfp8_swizzled", "ocp"],
    ["fp8_1x128_e8m0_words", "deepgemm"],
    ["awq4_1x32", "guarded"],
    ["ct4_1x128", "guarded"],
    ["int8_1x128", "guarded"],
    ["nvfp4", "modelopt"],
];

pub(super) struct Quantize;

pub(super) fn items(job: &Job, changes: &[&Change]) -> Result<Quantized, BackendError> {
    let mut items = job.task.items(changes)?;
    let is_up_to_codes = job.keeps_nan && job.dialect.given == Static::All;
    if let Some(nan) = judge::nan_code(&job.scheme).filter(|_| is_up_to_codes) {
        let places = items.codes.iter_mut().zip(&job.task.values);
        places.filter(|(_, value)| !value.is_finite()).for_each(|(code, _)| *code = nan);
    }
    Ok(items)
}

pub(super) fn write(case: &Case, changes: &[&Change]) -> Answer {
    let mut job = Job::of(case)?;
    let items = items(&job, changes)?;
    job.task.layouts = job.task.layouts.changed(changes);
    job.outputs(&items)
}

/// How far a value may move, as a fraction of its block's largest magnitude.
fn error_bound(scheme: &Scheme) -> f32 {
    let format = &scheme.described;
    let mut levels = Vec::from_iter(match format.element {
        api::Element::Int { .. } => vec![0.0, 1.0],
        _ => {
            (0..1 << format.element.bits()).map(|code| scheme.format.element.value(code)).collect()
        }
    });
    levels.retain(|level| level.is_finite());
    levels.sort_by(f32::total_cmp);
    let widest = levels.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f32::max);
    let (lowest, highest) = format.element.range();
    let step = widest / ((highest - lowest) / 2.0).floor().max(highest.min(-lowest)).max(0.5);
    // A power of two may double the step, or clip the peak by a quarter. BF16 arithmetic costs 2%.
    match scheme.format.scale {
        _ if format.power_of_two => (2.0 * step).max(0.25) + 0.02,
        ScaleType::E4M3 => step + 0.09,
        _ => step + 0.02,
    }
}

static ERROR_BOUND: Law = Law {
    name: "law-error-bound",
    holds: |case, outputs| {
        let job = Job::of(case).map_err(|error| error.to_string())?;
        let got = job.observe(outputs).ok_or("the outputs cannot be read")?.got;
        let reader = Reader::new(job.scheme.format, Precision::F32);
        let decoded =
            reader.dequantize(&job.task.blocks, &got, None).map_err(|error| error.to_string())?;
        let fraction = error_bound(&job.scheme);
        let mut values = Vec::new();
        for block in 0..job.task.blocks.count() {
            job.task.blocks.gather(block, &job.task.values, &mut values);
            let amax = Extremes::of(&values).amax();
            // Floors and subnormal scales are outside the law, and shrinking may come upon them.
            let applies = (1.0 / 32.0..=1024.0).contains(&amax) && values.len() > 1;
            for (place, value) in job.task.blocks.places(block).zip(&values).filter(|_| applies) {
                let (decoded, bound) = (decoded[place], fraction * amax);
                if decoded.is_nan() || (decoded - value).abs() > bound {
                    return Err(format!(
                        "values[{place}] = {value} decodes to {decoded}, more than {bound} away"
                    ));
                }
            }
        }
        Ok(())
    },
};

/// Whether the law holds: the scales are the kernel's own, in a format and a dialect of ours that
/// has no defect.
fn obeys_law(attrs: &Attrs) -> bool {
    let is_ours =
        |attr| attrs.get(attr).is_none_or(Value::is_string) && attrs.get(op::DESCRIBED).is_none();
    let library = Scheme::of(attrs, "format").and_then(|scheme| {
        let dialect = attrs.get("dialect").cloned().unwrap_or("guarded".into());
        names::library(&dialect, &scheme.described, names::given(attrs)).ok()
    });
    let is_sound =
        library.is_some_and(|own| own.defects.is_empty() && own.dialect.given == Static::None);
    is_ours("format") && is_ours("dialect") && is_sound
}

/// Why a combination of attributes has no meaning, if it has none.
fn problem(attrs: &Attrs) -> Option<String> {
    let scheme = Scheme::of(attrs, "format")?;
    if scheme.described.scale == api::ScaleType::Nested {
        return Some(
            "format: nested scales are only read, since writers do not agree on them".into(),
        );
    }
    let dialect = attrs.get("dialect").cloned().unwrap_or("guarded".into());
    match names::library(&dialect, &scheme.described, names::given(attrs)) {
        Err(error) => Some(error),
        Ok(library)
            if attrs.get("nan").is_some()
                && !judge::can_keep_nan(&scheme, library.dialect.given) =>
        {
            Some(
                "nan: with given scales only a code can keep a NaN, and this format has none"
                    .into(),
            )
        }
        Ok(_) => None,
    }
}

/// A class with a trial for each of `turns`.
fn class(
    name: &str,
    turns: Vec<Attrs>,
    make: impl Fn(&Setting, usize, &mut Draw) -> Option<Trial> + Send + Sync + 'static,
) -> Class {
    Class::fallible(name, Effort::Seeded, turns.len(), move |draw, index| {
        Ok(Setting::of(&turns[index]).and_then(|setting| make(&setting, index, draw)))
    })
}

fn invalid(scope: &Scope) -> Class {
    let spoilers: [fn(Case) -> Case; 4] = [
        |case| case.with_attr("format", "fp9_1x128"),
        |case| case.with_attr("dialect", "none"),
        |case| case.with_input("values", Tensor::new(&[2, 128], vec![1i32; 256])),
        |case| case.with_input("values", Tensor::vector(vec![1f32; 128])),
    ];
    let (attrs, limits) = (scope.settings[0].clone(), scope.limits.clone());
    Class::invalid(spoilers, move |draw, spoil| {
        let valid =
            Setting::of(&attrs).and_then(|own| own.aimed(Aim::Ordinary, 256, &limits, draw));
        spoil(valid.unwrap_or_else(|| Case::new(Quantize.name())))
    })
}

fn regenerated(tiling: &Tiling<'_>, aim: Aim, draw: &mut Draw) -> Option<Case> {
    let first = tiling.sources.first()?;
    draw.dtype = first.inputs.get("values")?.dtype();
    Setting::of(&first.attrs)?.case(aim, tiling.shape, draw)
}

/// The elements of a tensor at these indices.
fn picked(tensor: &Tensor, shape: &[usize], sources: &[u32]) -> Option<Tensor> {
    let width = tensor.dtype().bits() / 8;
    let bytes = sources.iter().flat_map(|&at| &tensor.bytes()[at as usize * width..][..width]);
    Tensor::from_bytes(tensor.dtype(), shape, &Vec::from_iter(bytes.copied()))
}

/// A smaller case, given the old index of each of its values.
fn selected(case: &Case, job: &Job, shape: &[usize], sources: &[u32]) -> Option<Case> {
    let mut smaller = case.clone();
    if job.dialect.given == Static::All || job.scheme.described.g_idx {
        let stored = Stored {
            scheme: job.scheme.clone(),
            shape: job.shape.clone(),
            items: job.task.items(&[]).ok()?,
            others: job.inputs.clone(),
        };
        let tensors = stored.selected(shape, sources)?.tensors().ok()?;
        let given = tensors.iter().filter(|(name, _)| case.inputs.get(name).is_some());
        given.for_each(|(name, tensor)| smaller.inputs.insert(name, tensor.clone()));
    }
    for (name, tensor) in case.inputs.iter().filter(|(name, _)| ["values", "random"].contains(name))
    {
        smaller.inputs.insert(name, picked(tensor, shape, sources)?);
    }
    Some(smaller)
}

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "quant.quantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("values", Dtype::F32)], &[("codes", Dtype::U8), ("scales", Dtype::F32)])
            .open("format")
            .optional("dialect", [""; 0])
            .optional("static", [Value::from(false), true.into(), "outer".into()])
            .optional("nan", ["kept"])
            .taking_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        write(case, &[])
    }

    /// Each format with each dialect that has a row for it. A value that goes with nothing is refused.
    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        let mut filled = offered.clone();
        let formats = names::formats(offered, "format")?;
        filled.retain(|(name, _)| name != "format");
        filled.push(("format".to_owned(), formats.into_iter().map(|(name, _)| name).collect()));
        let all = self.signature().combinations(&filled);
        let valid = Vec::from_iter(all.iter().filter(|attrs| problem(attrs).is_none()).cloned());
        for (name, values) in offered {
            for value in values {
                let has = |attrs: &&Attrs| attrs.get(name) == Some(value);
                if let (None, Some(first)) = (valid.iter().find(has), all.iter().find(has)) {
                    let format = first.get("format").map(bare).unwrap_or_default();
                    return Err(format!(
                        "attrs.{} (with the format {format})",
                        problem(first).unwrap_or_default()
                    ));
                }
            }
        }
        Ok(valid.into_iter().map(names::described).collect())
    }

    fn catalogue_offers(&self) -> Vec<Offer> {
        let offer = |[format, dialect]: [&str; 2]| {
            let offer = Offer::new(self.name()).with_attr("format", [format]).with_ranks(2..=5);
            offer.with_attr("dialect", [dialect]).with_attr("nan", ["kept"])
        };
        OF_CATALOGUE.map(offer).into()
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let is_crowded = shapes::is_crowded(scope);
        let budget = if is_crowded { 1024 } else { 8192 };
        let repeated = |attrs: Attrs| {
            let repeats =
                Scheme::of(&attrs, "format").map_or(1, |own| shapes::repeats(&own.described));
            vec![attrs; if is_crowded { repeats.min(2) } else { repeats }]
        };
        let turns = Vec::from_iter(scope.turns(8).into_iter().flat_map(repeated));
        let aimed = |(name, aim): (&str, Aim)| {
            let limits = scope.limits.clone();
            class(name, turns.clone(), move |setting, _, draw| {
                setting.aimed(aim, budget, &limits, draw).map(Trial::from)
            })
        };
        let limits = scope.limits.clone();
        let sizes = class("sizes", shapes::turns_at_sizes(scope), move |setting, index, draw| {
            let format = &setting.scheme.described;
            let shape = shapes::fit(format, &shapes::sized(format, index), &limits, draw)?;
            setting.case(Aim::Mixed, &shape, draw).map(Trial::from)
        });
        let limits = scope.limits.clone();
        let lawful = Vec::from_iter(scope.turns(2).into_iter().filter(obeys_law));
        let law = class(ERROR_BOUND.name, lawful, move |setting, _, draw| {
            let case = setting.aimed(Aim::Ordinary, 1024, &limits, draw)?;
            Some(Trial::new(case, Contract::Law(&ERROR_BOUND)))
        });
        AIMS.map(aimed).into_iter().chain([sizes, law, invalid(scope)]).collect()
    }

    fn variants(&self) -> Vec<Variant> {
        faults::variants()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        combined(faults::staged(), write, [first, second])
    }

    fn diagnose(
        &self,
        failures: &[&Failed],
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        faults::diagnose(failures, probes, kernel)
    }

    fn learner(&self, settings: &[Attrs]) -> Option<Box<dyn op::Learner>> {
        Some(Box::new(Learner::new(settings)))
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload = |format: &'static str| {
            Workload::new(&format!("{format}-2048x2048"), move |draw| {
                let values = draw.tensor(&[2048, 2048], Draw::weight);
                Case::new(Self.name()).with_attr("format", format).with_input("values", values)
            })
        };
        let of_layer = |format: &'static str| {
            Workload::new(&format!("{format}-bf16-2048x7168"), move |draw| {
                let values = draw.tensor(&[2048, 7168], |draw| bf16::from_f32(draw.weight()));
                Case::new(Self.name()).with_attr("format", format).with_input("values", values)
            })
        };
        let layers = ["fp8_1x128", "int8_row", "nvfp4", "fp8_1x56_bf16"];
        BENCHMARKS.map(workload).into_iter().chain(layers.map(of_layer)).collect()
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let setting = Setting::of(&scope.settings[0])?;
        let shape = shapes::fit(&setting.scheme.described, weights.shape(), &scope.limits, draw)?;
        let values = weights.values.iter().copied().cycle().take(shape.iter().product());
        setting.case_of_weights(Tensor::new(&shape, values.collect()), draw).map(Trial::from)
    }

    fn fit(
        &self,
        case: &Case,
        wanted: &[usize],
        limits: &Limits,
        draw: &mut Draw,
    ) -> Option<Vec<usize>> {
        shapes::fit(&Scheme::of(&case.attrs, "format")?.described, wanted, limits, draw)
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        regenerated(tiling, Aim::Mixed, draw)
    }

    /// A class that is expected to fail is not among the sources, and then no extreme is mixed in.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let has_all = tiling.sources.len() >= AIMS.len();
        regenerated(tiling, if has_all { Aim::Anything } else { Aim::Mixed }, draw)
    }

    fn code_format(&self, case: &Case, tensor: &str) -> Option<Format> {
        Scheme::of(&case.attrs, "format")?.code_format(tensor)
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let Ok(job) = Job::of(case).map(Rc::new) else { return Axis::every_dimension(case) };
        let (own, case) = (Rc::clone(&job), case.clone());
        shapes::axes(&job.scheme.described, &job.shape, move |shape, sources| {
            selected(&case, &own, shape, sources)
        })
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(judge::judge(trial, kernel))
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        Some(judge::alike(case, model, got))
    }
}
