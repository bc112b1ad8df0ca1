//! Holding a kernel that names no dialect to one dialect for a whole run.

use std::collections::{BTreeMap, BTreeSet};

use bitexact_api::quant::Evidence;
use bitexact_api::{Attrs, Case, Tensors};

use super::faults::QUANTISER;
use super::infer::{Inferred, finding, infer};
use super::judge::{Job, is_inferred};
use super::names;
use super::quantize::Quantize;
use super::scheme::Scheme;
use crate::judge::{Kind, Verdict, judge};
use crate::op::signature::bare;
use crate::op::{self, APPROXIMATE, INFERRED, Kernel, OF_DIALECT, Probes, Trial, without_attrs};
use crate::ops::staged::{Exhibit, exhibits};

/// The most settings that are each probed before their first case. With more, one is probed only if
/// `guarded` does not fit, so that a backend with every format is not asked everything twice.
const PROBED_AT_ONCE: usize = 6;

/// The most values in a case that is kept as evidence, and in all those of one setting.
const KEPT: [usize; 2] = [1 << 17, 1 << 21];

/// What is known of a kernel under one combination of attributes.
struct Study {
    attrs: Attrs,
    scheme: Scheme,
    found: Inferred,
    /// The probes, once they have been sent.
    probes: Option<Vec<Exhibit>>,
    /// Cases that have passed. Any other dialect that is adopted must fit them too.
    passed: Vec<Exhibit>,
    /// Whether the kernel has been seen to fit no legal dialect.
    is_faulty: bool,
}

pub(super) struct Learner {
    probes_at_once: bool,
    studies: Vec<Study>,
    /// The attributes of the cases that named their dialect.
    named: Vec<Attrs>,
}

fn exhibit(class: &str, trial: &Trial, got: &Tensors) -> Option<Exhibit> {
    let observation = (QUANTISER.observe)(&trial.case, got).pop()?;
    Some(Exhibit { class: class.to_owned(), trial: trial.clone(), observation })
}

impl Study {
    fn evidence(&self) -> Vec<Exhibit> {
        self.probes.iter().flatten().chain(&self.passed).cloned().collect()
    }

    /// Infers the dialect again, from the probes and any case that did not fit.
    fn reconsider(
        &mut self,
        trial: &Trial,
        misfit: Option<Exhibit>,
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) {
        let Ok(job) = Job::of(&trial.case) else { return };
        if self.probes.is_none() {
            self.probes = Some(exhibits(QUANTISER, probes(&trial.case), kernel));
            let evidence = self.evidence();
            let found = infer(trial, &job, &evidence);
            self.is_faulty = !found.fits_all(&self.scheme, &evidence);
            if found.fits_all(&self.scheme, &self.passed) {
                self.found = found;
            }
        }
        let is_new =
            |misfit: &Exhibit| !self.found.fits(&self.scheme, &misfit.observation, trial.without);
        if let Some(misfit) = misfit.filter(|misfit| !self.is_faulty && is_new(misfit)) {
            let alone = [misfit];
            let evidence = [&self.evidence()[..], &alone].concat();
            let found = infer(trial, &job, &evidence);
            // Outputs that are exact under other choices come from a second path, such as one for
            // large inputs, however close they are.
            let is_second_path = || {
                found.approximate
                    && !self.found.approximate
                    && !infer(trial, &job, &alone).approximate
            };
            self.is_faulty = !found.fits_all(&self.scheme, &evidence) || is_second_path();
            if !self.is_faulty {
                self.found = found;
            }
        }
    }

    /// A probe of this class that the dialect does not fit, so that its failure is not lost.
    fn take_misfit(&mut self, class: &str) -> Option<Trial> {
        let probes = self.probes.as_mut().filter(|_| self.is_faulty)?;
        let mut own =
            probes.extract_if(.., |probe| probe.class == class).collect::<Vec<_>>().into_iter();
        let misfit = own
            .find(|probe| !self.found.fits(&self.scheme, &probe.observation, probe.trial.without));
        misfit.map(|probe| probe.trial)
    }

    fn keep(&mut self, class: &str, trial: &Trial, got: &Tensors) {
        let kept: usize = self.passed.iter().map(|each| each.observation.task.values.len()).sum();
        let len = trial.case.inputs.get("values").map_or(0, |values| values.len());
        if len <= KEPT[0] && kept <= KEPT[1] && class != "non-finite" {
            self.passed.extend(exhibit(class, trial, got));
        }
    }

    fn judge(
        &mut self,
        class: &str,
        trial: &Trial,
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Verdict {
        let mut last = None;
        let mut verdict = judge(&Quantize, &self.found.applied_to(trial), &mut |case| {
            last.insert(kernel(case)).clone()
        });
        let Some(Ok(got)) = last else { return verdict };
        let is_wrong =
            matches!(&verdict, Verdict::Failed(failed) if failed.kind == Kind::WrongValues);
        if is_wrong && !self.is_faulty {
            self.reconsider(trial, exhibit(class, trial, &got), probes, kernel);
            verdict = judge(&Quantize, &self.found.applied_to(trial), &mut |_| Ok(got.clone()));
        }
        if let Verdict::Passed(_) = verdict {
            self.keep(class, trial, &got);
            if let Some(probe) = self.take_misfit(class) {
                return judge(&Quantize, &self.found.applied_to(&probe), kernel);
            }
        }
        verdict
    }
}

impl Learner {
    pub(super) fn new(settings: &[Attrs]) -> Self {
        let unnamed = settings.iter().filter(|setting| setting.get("dialect").is_none()).count();
        Self { probes_at_once: unnamed <= PROBED_AT_ONCE, studies: Vec::new(), named: Vec::new() }
    }

    fn study(&self, case: &Case) -> Option<usize> {
        self.studies.iter().position(|study| study.attrs == case.attrs)
    }

    fn notes_on_libraries(&self) -> BTreeSet<String> {
        let mut notes = BTreeSet::new();
        for attrs in &self.named {
            let format = attrs.get("format").and_then(|format| names::format(format).ok());
            let Some((dialect, format)) = attrs.get("dialect").zip(format) else { continue };
            let Ok(library) = names::library(dialect, &format, names::given(attrs)) else {
                continue;
            };
            let name = &library.name;
            notes.extend(library.defects.iter().map(|defect| {
                format!("{OF_DIALECT}{name} has a defect, which is accepted: {defect}")
            }));
            if library.evidence == Some(Evidence::Read) && self.named.len() <= PROBED_AT_ONCE {
                notes.insert(format!(
                    "{OF_DIALECT}{name} was read from its source, and not run: {}",
                    library.about
                ));
            }
        }
        notes
    }
}

impl op::Learner for Learner {
    fn judge(
        &mut self,
        class: &str,
        trial: &Trial,
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Verdict {
        let case = &trial.case;
        if !is_inferred(case) && !trial.is_refusal() && !self.named.contains(&case.attrs) {
            self.named.push(case.attrs.clone());
        }
        if !is_inferred(case) || trial.is_refusal() {
            return judge(&Quantize, trial, kernel);
        }
        // A saved case holds what was inferred of the kernel before it was mended.
        let afresh = case
            .attrs
            .get(INFERRED)
            .map(|_| trial.with_case(without_attrs(case, |name| name == INFERRED)));
        let trial = afresh.as_ref().unwrap_or(trial);
        let case = &trial.case;
        if self.study(case).is_none() {
            let Ok(job) = Job::of(case) else { return judge(&Quantize, trial, kernel) };
            let mut study = Study {
                attrs: case.attrs.clone(),
                found: Inferred::guarded(&job),
                scheme: job.scheme,
                probes: None,
                passed: Vec::new(),
                is_faulty: false,
            };
            if self.probes_at_once {
                study.reconsider(trial, None, probes, kernel);
            }
            self.studies.push(study);
        }
        let index = self.study(case).unwrap_or_default();
        self.studies[index].judge(class, trial, probes, kernel)
    }

    fn settled(&self, trial: Trial) -> Trial {
        self.study(&trial.case)
            .map_or_else(|| trial.clone(), |at| self.studies[at].found.applied_to(&trial))
    }

    fn notes(&self) -> Vec<String> {
        let mut formats_by_finding: BTreeMap<(&str, String), Vec<String>> = BTreeMap::new();
        for study in self.studies.iter().filter(|study| !study.passed.is_empty()) {
            let text = match study.is_faulty {
                true => format!(
                    "it fits no legal dialect, and was judged under the nearest: {}",
                    study.found.description
                ),
                false => finding(&study.found, &study.scheme, &study.evidence()),
            };
            let format = study.attrs.get("format").map(bare).unwrap_or_default();
            let is_static = study.found.dialect.given != bitexact_api::quant::Static::None;
            let label = if is_static { format!("static {format}") } else { format };
            let start =
                if study.found.approximate && !study.is_faulty { APPROXIMATE } else { OF_DIALECT };
            formats_by_finding.entry((start, text)).or_default().push(label);
        }
        let findings = formats_by_finding
            .into_iter()
            .map(|((start, text), formats)| format!("{start}{}: {text}", formats.join(", ")));
        findings.chain(self.notes_on_libraries()).collect()
    }
}
