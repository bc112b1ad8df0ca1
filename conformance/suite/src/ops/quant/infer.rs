//! Finding the dialect of a kernel that names none, and putting it into words.

use bitexact_api::quant::{self as api, Catalogue, Library, Static};
use serde_json::{Map, Value, json};

use super::choices::choices;
use super::faults::QUANTISER;
use super::judge::Job;
use super::names;
use super::scheme::Scheme;
use crate::op::{INFERRED, Trial, Without};
use crate::ops::staged::{Change, Exhibit, Leeway, Observation, explain};

/// The dialect that a kernel is judged under.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Inferred {
    /// A name, or the fields that differ from `plain`.
    pub(super) description: Value,
    pub(super) dialect: api::Dialect,
    pub(super) approximate: bool,
}

/// Whether a library loses no information for nothing. Its NaNs are judged apart from this.
fn is_legal(library: &Library) -> bool {
    let api::Dialect { rounding, stat, .. } = library.dialect;
    !matches!(rounding, api::Rounding::Truncate | api::Rounding::Stochastic)
        && stat != api::Statistic::GptqSymmetric
}

/// The real libraries that a kernel with no dialect may follow.
fn libraries(scheme: &Scheme, given: Static) -> Vec<Library> {
    let mut all = Catalogue::built_in().libraries(&scheme.described, Some(given));
    all.retain(is_legal);
    all
}

impl Inferred {
    fn described(
        scheme: &Scheme,
        given: Static,
        description: Value,
        approximate: bool,
    ) -> Option<Self> {
        let dialect = names::library(&description, &scheme.described, Some(given)).ok()?.dialect;
        Some(Self { description, dialect, approximate })
    }

    /// What a kernel is taken to do until it shows otherwise.
    pub(super) fn guarded(job: &Job) -> Self {
        Self { description: "guarded".into(), dialect: job.dialect, approximate: false }
    }

    pub(super) fn applied_to(&self, trial: &Trial) -> Trial {
        let mut found = json!({"dialect": self.description});
        if self.approximate {
            found["approximate"] = true.into();
        }
        trial.with_case(trial.case.clone().with_attr(INFERRED, found))
    }

    fn fits_with(&self, scheme: &Scheme, observation: &Observation, leeway: Leeway) -> bool {
        let mut named = None;
        let writer = scheme.writer(&self.dialect, observation.task.writer.input);
        if !leeway.is_inferred {
            named.insert(observation.clone()).task.writer = writer;
        }
        named.as_ref().unwrap_or(observation).is_from(&writer, leeway)
    }

    pub(super) fn fits(
        &self,
        scheme: &Scheme,
        observation: &Observation,
        without: Without,
    ) -> bool {
        let leeway = Leeway {
            without,
            approximate: self.approximate,
            is_inferred: true,
            forbids_nan: false,
        };
        self.fits_with(scheme, observation, leeway)
    }

    pub(super) fn fits_all(&self, scheme: &Scheme, exhibits: &[Exhibit]) -> bool {
        exhibits.iter().all(|each| self.fits(scheme, &each.observation, each.trial.without))
    }

    /// Whether the kernel would pass if it named this dialect, which is a little stricter.
    fn pins(&self, scheme: &Scheme, exhibits: &[Exhibit]) -> bool {
        exhibits.iter().all(|Exhibit { trial, observation, .. }| {
            self.fits_with(
                scheme,
                observation,
                Leeway { without: trial.without, ..Leeway::default() },
            )
        })
    }
}

fn searched(job: &Job, exhibits: &[Exhibit], changes: &[Change]) -> Option<Inferred> {
    let without = exhibits.first()?.trial.without;
    let leeway = Leeway { without, is_inferred: true, ..Leeway::default() };
    let (explanation, leeway) = explain(exhibits, changes, leeway);
    let fields: Map<String, Value> =
        explanation.changes.iter().filter_map(|change| change.choice.clone()).flatten().collect();
    let found =
        Inferred::described(&job.scheme, job.dialect.given, fields.into(), leeway.approximate);
    found.filter(|_| explanation.has_scales || explanation.has_codes)
}

fn of_a_library(job: &Job, exhibits: &[Exhibit]) -> Option<Inferred> {
    let named = libraries(&job.scheme, job.dialect.given).into_iter().map(|library| Inferred {
        description: library.name.into(),
        dialect: library.dialect,
        approximate: false,
    });
    named.into_iter().find(|found| found.fits_all(&job.scheme, exhibits))
}

/// The legal dialect that comes nearest to the evidence, whose writers must be `plain`. For a
/// kernel with faults it is what is left without them, so that only they make cases fail.
pub(super) fn infer(trial: &Trial, job: &Job, exhibits: &[Exhibit]) -> Inferred {
    let guarded = Inferred::guarded(job);
    if guarded.fits_all(&job.scheme, exhibits) {
        return guarded;
    }
    let search = || searched(job, exhibits, &(QUANTISER.changes)(&trial.case, exhibits));
    of_a_library(job, exhibits).or_else(search).unwrap_or(guarded)
}

/// The same for a single case. That is too little to name a fault from, so none is sought.
pub(super) fn of_one_case(trial: &Trial, job: &Job, observation: &Observation) -> Inferred {
    let guarded = Inferred::guarded(job);
    if guarded.fits(&job.scheme, observation, trial.without) {
        return guarded;
    }
    let Ok(plain) = Job::of(&trial.case).map(Job::under_plain) else { return guarded };
    let mut observation = observation.clone();
    observation.task.writer = plain.task.writer;
    let exhibits = [Exhibit { class: String::new(), trial: trial.clone(), observation }];
    let search = || searched(job, &exhibits, &choices(&job.scheme, plain.dialect, &exhibits, true));
    of_a_library(job, &exhibits).or_else(search).unwrap_or(guarded)
}

/// A formula with names and numbers in place of its letters.
fn formula(letters: &str, dialect: &api::Dialect, format: &api::Format) -> String {
    let statistic = match dialect.stat {
        api::Statistic::Amax | api::Statistic::Peak => dialect.stat.name(),
        _ => "span",
    };
    let spelt = letters.chars().map(|letter| match letter {
        'a' => statistic.to_owned(),
        'D' => dialect.target_for(format).to_string(),
        's' => "scale".to_owned(),
        'g' => "outer".to_owned(),
        '*' => " · ".to_owned(),
        other => other.to_string(),
    });
    spelt.collect()
}

fn in_words(dialect: &api::Dialect, scheme: &Scheme) -> String {
    let format = &scheme.described;
    let mut parts = Vec::new();
    if dialect.given != Static::All {
        parts.push(match dialect.scale {
            api::ScaleFormula::Mlx => "scale refitted as by MLX".to_owned(),
            other => format!("scale = {}", formula(other.name(), dialect, format)),
        });
        parts.extend(dialect.exponent.map(|rule| format!("exponent by the rule {}", rule.name())));
        parts.extend(dialect.amax_floor.map(|floor| format!("amax floor {floor:e}")));
        parts.extend(dialect.scale_floor.map(|floor| format!("scale floor {floor:e}")));
    }
    parts.push(match dialect.apply {
        api::Apply::Divide => "codes divide".to_owned(),
        other => format!("codes = {}", formula(other.name(), dialect, format)),
    });
    parts.push(match dialect.rounding {
        api::Rounding::Even => "ties to even".to_owned(),
        api::Rounding::Away => "ties away from zero".to_owned(),
        _ => "ties toward zero".to_owned(),
    });
    const SAID: [&str; 7] =
        ["target", "scale", "exponent", "amax_floor", "scale_floor", "apply", "rounding"];
    let others = changed_fields(dialect, scheme)
        .into_iter()
        .filter(|(name, _)| !SAID.contains(&name.as_str()));
    parts.extend(
        others.map(|(name, value)| format!("{name} {}", crate::op::signature::bare(&value))),
    );
    parts.join(", ")
}

/// The fields that are not as in `plain`.
fn changed_fields(dialect: &api::Dialect, scheme: &Scheme) -> Map<String, Value> {
    let plain = names::library(&"plain".into(), &scheme.described, Some(dialect.given));
    let plain = plain.map(|plain| plain.dialect.fields()).unwrap_or_default();
    dialect.fields().into_iter().filter(|(name, value)| plain.get(name) != Some(value)).collect()
}

/// What a kernel was found to do, who else does so, and the line that pins it.
pub(super) fn finding(found: &Inferred, scheme: &Scheme, exhibits: &[Exhibit]) -> String {
    let words = in_words(&found.dialect, scheme);
    if found.approximate {
        return format!(
            "no exact dialect fits, but each scale and code is within the error of approximate division of {words}"
        );
    }
    let given = found.dialect.given;
    let described = |description: Value| Inferred::described(scheme, given, description, false);
    let named =
        libraries(scheme, given).into_iter().filter_map(|library| described(library.name.into()));
    let sharing = Vec::from_iter(named.filter(|library| library.fits_all(scheme, exhibits)));
    let names = Vec::from_iter(sharing.iter().filter_map(|library| library.description.as_str()));
    let shared = match &names[..] {
        [] => "like no library that is known".to_owned(),
        names => format!("the same as {}", names.join(", ")),
    };
    let own = changed_fields(&found.dialect, scheme);
    let with_multiplier = |multiplier: Value| {
        let mut fields = own.clone();
        fields.insert("zero_multiplier".to_owned(), multiplier);
        Value::from(fields)
    };
    let multipliers = [json!(0), json!(1), json!(f32::MAX)].map(with_multiplier);
    let spelt = [found.description.clone()].into_iter().chain(multipliers).filter_map(described);
    match sharing.into_iter().chain(spelt).find(|each| each.pins(scheme, exhibits)) {
        Some(pin) => format!("{words}: {shared}. Pin it with \"dialect\": [{}]", pin.description),
        None => format!(
            "{words}: {shared}. No dialect pins it, because of its codes under a zero scale"
        ),
    }
}
