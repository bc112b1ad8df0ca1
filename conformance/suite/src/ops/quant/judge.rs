//! The two contracts of `quant.quantize`: a named dialect, and one that is inferred.

use bitexact_api::quant::{self as api, Static};
use bitexact_api::{BackendError, Case, Tensors};
use bitexact_oracle::quant::{Given, Quantized};

use super::convert::{self, precision};
use super::quantize::Quantize;
use super::scheme::Scheme;
use super::{infer, names};
use crate::compare::{self, Mismatch};
use crate::judge::{Failed, Kind, Tally, Verdict, against_oracle};
use crate::op::{Contract, INFERRED, Kernel, Trial, Without, refused};
use crate::ops::staged::{Leeway, Observation, Task, Wrong};

/// A valid case.
pub(super) struct Job {
    pub(super) scheme: Scheme,
    pub(super) shape: Vec<usize>,
    /// The dialect that is named or has been inferred, or else `guarded`.
    pub(super) dialect: api::Dialect,
    pub(super) task: Task,
    pub(super) inputs: Tensors,
    pub(super) keeps_nan: bool,
}

/// Whether a case names no dialect.
pub(super) fn is_inferred(case: &Case) -> bool {
    case.attrs.get("dialect").is_none()
}

impl Job {
    pub(super) fn of(case: &Case) -> Result<Self, BackendError> {
        let keeps_nan =
            case.attrs.get("nan").is_some() && case.attrs.choice("nan", &[("kept", true)])?;
        let spelt = names::spelt_out(case);
        let view = api::Quantize::of(&spelt)?;
        let scheme = Scheme::new(view.format);
        let shape = view.values.shape().to_vec();
        let blocks = scheme.blocks(&shape, view.g_idx)?;

        let mut given = Given::default();
        let unpack = |layout: &bitexact_oracle::quant::Layout, tensor: &bitexact_api::Tensor| {
            layout.unpack(tensor.bytes(), blocks.counts()).map_err(refused)
        };
        given.scales =
            view.scales.map(|scales| unpack(&scheme.layouts.scales, scales)).transpose()?;
        if let Some((layout, zeros)) = scheme.layouts.zeros.as_ref().zip(view.zeros) {
            given.zeros = unpack(layout, zeros)?;
        }
        given.outer = view.outer.and_then(|outer| outer.values()?.first().copied());
        given.random = view.random.map(<[u16]>::to_vec);

        let task = Task {
            writer: scheme.writer(&view.dialect, precision(view.values.dtype())),
            layouts: scheme.layouts.clone(),
            values: case.clone().with_widened("values").input::<f32>("values")?.to_vec(),
            blocks,
            given,
        };
        Ok(Self {
            scheme,
            shape,
            dialect: view.dialect,
            task,
            inputs: case.inputs.clone(),
            keeps_nan,
        })
    }

    pub(super) fn under(mut self, dialect: api::Dialect) -> Self {
        let writer = &mut self.task.writer;
        writer.dialect = convert::dialect(&dialect, &self.scheme.described, writer.input);
        Self { dialect, ..self }
    }

    pub(super) fn under_plain(self) -> Self {
        let plain =
            names::library(&"plain".into(), &self.scheme.described, Some(self.dialect.given));
        let dialect = plain.map_or(self.dialect, |plain| plain.dialect);
        self.under(dialect)
    }

    pub(super) fn outputs(&self, items: &Quantized) -> Result<Tensors, BackendError> {
        let bytes = self.task.layouts.pack(items, &self.task.blocks)?;
        self.scheme.tensors(&self.shape, &bytes, &self.inputs)
    }

    /// A kernel's outputs as items, unless their dtypes or shapes are wrong.
    pub(super) fn observe(&self, got: &Tensors) -> Option<Observation> {
        let bytes = self.scheme.has_signature(&self.shape, got).then(|| self.scheme.bytes(got))?;
        Observation::new(self.task.clone(), bytes).ok()
    }
}

fn leeway(case: &Case, without: Without) -> Leeway {
    let approximate = case.attrs.get(INFERRED).is_some_and(|found| found["approximate"] == true);
    Leeway { without, approximate, is_inferred: is_inferred(case), forbids_nan: is_inferred(case) }
}

/// The items that would have kept the values that are not finite.
fn lost(observation: &Observation, right: &Quantized) -> Vec<Wrong> {
    let places = observation.lost_places();
    let blocks = &observation.task.blocks;
    let has_lost =
        |&block: &usize| blocks.places(block).any(|at| places.binary_search(&at).is_ok());
    let blocks = (0..blocks.count()).filter(|_| !places.is_empty()).filter(has_lost);
    let scales = blocks.map(|block| Wrong::Scale { block, right: right.scales[block] });
    let codes = places.iter().map(|&place| Wrong::Code { place, right: right.codes[place] });
    scales.chain(codes).collect()
}

/// The first wrong item, decoded.
fn in_words(observation: &Observation, wrong: Wrong) -> String {
    let Observation { task, got, .. } = observation;
    let format = &task.writer.format;
    match wrong {
        Wrong::Outer(right) => {
            format!("the outer scale should be {right:e}, and is {:e}", got.outer.unwrap_or(1.0))
        }
        Wrong::Scale { block, right } => {
            let [right, own] = [right, got.scales[block]].map(|item| format.scale.value(item));
            format!("the scale of block {block} should be {right:e}, and is {own:e}")
        }
        Wrong::Zero { block, right } => {
            format!("the zero of block {block} should be {right}, and is {}", got.zeros[block])
        }
        Wrong::Code { place, right } => {
            let [right, own] = [right, got.codes[place]].map(|code| format.element.value(code));
            format!(
                "the code of value {place}, {:e}, should mean {right:?}, and means {own:?}",
                task.values[place]
            )
        }
    }
}

fn message(observation: &Observation, wrongs: &[Wrong]) -> Option<String> {
    let count = |is_kind: fn(&Wrong) -> bool| wrongs.iter().filter(|wrong| is_kind(wrong)).count();
    let scales = count(|wrong| matches!(wrong, Wrong::Scale { .. }));
    let codes = count(|wrong| matches!(wrong, Wrong::Code { .. }));
    let first = in_words(observation, *wrongs.first()?);
    let got = &observation.got;
    Some(format!(
        "{first}\n{scales} of {} scales and {codes} of {} codes are wrong",
        got.scales.len(),
        got.codes.len()
    ))
}

/// The verdict on outputs that have the right dtypes and shapes.
fn verdict(
    trial: &Trial,
    job: &Job,
    observation: &Observation,
    got: Tensors,
) -> Result<Verdict, BackendError> {
    let mut wrongs = observation.wrongs(leeway(&trial.case, trial.without));
    let mut reason = message(observation, &wrongs);
    if let Some(place) = job.keeps_nan.then(|| observation.lost_places().first().copied()).flatten()
    {
        wrongs.extend(lost(observation, &super::quantize::items(job, &[])?));
        let value = job.task.values[place];
        reason.get_or_insert(format!("value {place} is {value}, and decodes to a finite number"));
    }
    if let Contract::Law(law) = trial.contract {
        reason = (law.holds)(&trial.case, &got).err().or(reason);
    }
    let has_more = job.scheme.is_swizzled() || job.scheme.described.g_idx;
    let passed =
        || Verdict::Passed(Tally { note: observation.non_finite_note(), ..Tally::default() });
    if reason.is_none() && !has_more {
        return Ok(passed());
    }
    let expected = job.outputs(&observation.mended(&wrongs))?;
    let judged = job.scheme.without_padding(&job.shape, &got)?;
    let mismatch = match (compare::outputs(&Quantize, &trial.case, &expected, &judged), reason) {
        (Ok(()), None) => return Ok(passed()),
        (Err(mismatch), None) => mismatch,
        (compared, Some(message)) => Mismatch { message, ..compared.err().unwrap_or_default() },
    };
    Ok(Failed::new(Kind::WrongValues, trial, mismatch).with_outputs(expected, got).into())
}

pub(super) fn judge(trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let is_judged = matches!(trial.contract, Contract::Oracle | Contract::Law(_));
    let (Ok(job), true) = (Job::of(&trial.case), is_judged) else {
        return against_oracle(&Quantize, trial, kernel);
    };
    let answer = kernel(&trial.case);
    let observed = answer.as_ref().ok().and_then(|got| Some((job.observe(got)?, got.clone())));
    let Some((mut observation, got)) = observed else {
        return against_oracle(&Quantize, trial, &mut |_| answer.clone());
    };
    let mut trial = trial.clone();
    let mut job = job;
    // A case by itself, such as a saved one, passes if any legal dialect gives it.
    if is_inferred(&trial.case) && trial.case.attrs.get(INFERRED).is_none() {
        let found = infer::of_one_case(&trial, &job, &observation);
        trial = found.applied_to(&trial);
        job = job.under(found.dialect);
        observation.task.writer = job.task.writer;
    }
    verdict(&trial, &job, &observation, got)
        .unwrap_or_else(|error| Verdict::Void(error.to_string()))
}

/// Whether two answers are wrong in the same places and in the same way.
pub(super) fn alike(case: &Case, model: &Tensors, got: &Tensors) -> bool {
    let Some(job) = (model != got).then(|| Job::of(case).ok()).flatten() else {
        return model == got;
    };
    let (Some(model), Some(got)) = (job.observe(model), job.observe(got)) else { return false };
    let wrongs = model.wrongs(leeway(case, Without::default()));
    let element = &job.scheme.format.element;
    let agrees = |wrong: &Wrong| match *wrong {
        Wrong::Outer(_) => model.got.outer == got.got.outer,
        Wrong::Scale { block, .. } => model.got.scales[block] == got.got.scales[block],
        Wrong::Zero { block, .. } => model.got.zeros[block] == got.got.zeros[block],
        Wrong::Code { place, .. } => {
            let codes = [model.got.codes[place], got.got.codes[place]];
            codes[0] == codes[1] || codes.iter().all(|&code| element.value(code).is_nan())
        }
    };
    wrongs == got.wrongs(leeway(case, Without::default()))
        && wrongs.iter().all(agrees)
        && (!job.keeps_nan || model.lost_places() == got.lost_places())
}

/// Whether a static quantiser can keep a NaN: only its codes can hold one.
pub(super) fn can_keep_nan(scheme: &Scheme, given: Static) -> bool {
    given != Static::All || nan_code(scheme).is_some()
}

pub(super) fn nan_code(scheme: &Scheme) -> Option<i32> {
    let bitexact_oracle::quant::Element::Float(float) = scheme.format.element else { return None };
    Some(float.narrow(f32::NAN)).filter(|&code| float.widen(code).is_nan()).map(|code| code as i32)
}
