//! Finding out which dialect a kernel follows.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use bitexact_api::{Attrs, Backend, Case};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::cases::Cases;
use crate::error::Error;
use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Verdict, judge};
use crate::offer::{self, Offered};
use crate::op::signature::bare;
use crate::op::{Answer, Op, PRECISION, Trial, with_attrs};
use crate::ops::select_ops;
use crate::progress::Progress;
use crate::report::{Failure, SCHEMA_VERSION};
use crate::run::{Candidate, call_inside};
use crate::shrink::shrink;
use crate::text::one_line;

/// What a kernel does with one form of an op, such as one FP8 format.
#[derive(Debug, Serialize)]
struct Finding {
    op: &'static str,
    /// The attributes that are not dialects.
    variant: Map<String, Value>,
    /// The dialects that were asked for, and that the kernel answered in this way.
    asked: Vec<Map<String, Value>>,
    /// The dialect that explains every output. It is empty for an op that has only one.
    follows: Option<Map<String, Value>>,
    /// If none does, the one with the fewest wrong elements.
    nearest: Option<Map<String, Value>>,
    /// An input on which the kernel and the nearest dialect differ.
    separating_input: Option<Failure>,
    /// For an op whose dialects are descriptions, what was inferred.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

/// The dialects that a backend follows.
#[derive(Debug, Serialize)]
pub struct Identification {
    schema_version: u32,
    backend: String,
    /// Whether the kernel follows some dialect everywhere.
    passed: bool,
    findings: Vec<Finding>,
    /// The ops on which nothing was compared.
    problems: Vec<String>,
}

/// How a kernel's answers compare with one dialect's.
#[derive(Clone, Default)]
struct Distance {
    wrong: usize,
    compared: u64,
    first_failure: Option<Failed>,
}

/// The dialect attributes of a setting, or the others.
fn part(op: &dyn Op, setting: &Attrs, of_dialect: bool) -> Map<String, Value> {
    let is_dialect = |name: &str| op.signature().dialects().any(|dialect| dialect.name == name);
    setting
        .iter()
        .filter(|(name, _)| is_dialect(name) == of_dialect)
        .map(|(name, value)| (name.to_owned(), value.clone()))
        .collect()
}

/// For each setting that the backend answers, its distance from each dialect of the same variant.
fn measure(
    cases: &Cases,
    settings: &[Attrs],
    backend: &mut dyn Backend,
) -> BTreeMap<usize, BTreeMap<usize, Distance>> {
    let mut distances: BTreeMap<usize, BTreeMap<usize, Distance>> = BTreeMap::new();
    let (op, trials) = (cases.op(), cases.small_trials(0).map(|(_, trial)| trial));
    let is_plain = |trial: &Trial| !trial.is_refusal() && trial.before.is_empty();
    for trial in trials.filter(is_plain).take_while(|_| !is_interrupted()) {
        let Some(asked) =
            settings.iter().position(|setting| with_attrs(&trial.case, setting) == trial.case)
        else {
            continue;
        };
        let mut last_call: Option<(Case, Answer)> = None;
        for (other, setting) in settings
            .iter()
            .enumerate()
            .filter(|(_, setting)| part(op, setting, false) == part(op, &settings[asked], false))
        {
            // Each dialect judges the same request, which is sent only once.
            let verdict =
                judge(op, &trial.with_case(with_attrs(&trial.case, setting)), &mut |case| {
                    let case = with_attrs(case, &settings[asked]);
                    last_call.take_if(|(last, _)| *last != case);
                    last_call
                        .get_or_insert_with(|| {
                            (case.clone(), call_inside(&cases.offered, backend, &case))
                        })
                        .1
                        .clone()
                });
            let (compared, failed) = match verdict {
                Verdict::Passed(tally) => (tally.compared, None),
                Verdict::Failed(failed) => (failed.compared(), Some(*failed)),
                Verdict::Unsupported(_) | Verdict::Void(_) => break,
            };
            let is_dead = failed.as_ref().is_some_and(|failed| failed.kind.is_fatal());
            let distance = distances.entry(asked).or_default().entry(other).or_default();
            distance.compared += compared;
            distance.wrong += failed.as_ref().map_or(0, |failed| failed.mismatch.count.max(1));
            distance.first_failure = distance.first_failure.take().or(failed);
            if is_dead {
                return distances;
            }
        }
    }
    distances
}

/// What the small cases of a run show, for each variant that `variant_of` sorts them into. One
/// that fails does not hide the others. The last has the notes of all.
fn judged(
    cases: &Cases,
    backend: &mut dyn Backend,
    variant_of: impl Fn(&Case) -> Map<String, Value>,
) -> Vec<Finding> {
    let kernel = &mut |case: &Case| call_inside(&cases.offered, backend, case);
    let mut variants: Vec<(Map<String, Value>, Distance)> = Vec::new();
    for (class, trial) in cases.small_trials(0).filter(|(_, trial)| !trial.is_refusal()) {
        let variant = variant_of(&trial.case);
        let place = variants.iter().position(|(own, _)| *own == variant).unwrap_or_else(|| {
            variants.push((variant, Distance::default()));
            variants.len() - 1
        });
        let distance = &mut variants[place].1;
        if distance.first_failure.is_some() {
            continue;
        }
        match cases.judge(&class, &trial, kernel) {
            _ if is_interrupted() => return Vec::new(),
            Verdict::Passed(tally) => distance.compared += tally.compared,
            Verdict::Failed(failed) => {
                let is_dead = failed.kind.is_fatal();
                distance.first_failure = Some(*failed);
                if is_dead {
                    // The others have had only some of their cases.
                    variants.retain(|(_, distance)| distance.first_failure.is_some());
                    break;
                }
            }
            Verdict::Unsupported(_) | Verdict::Void(_) => {}
        }
    }
    variants.retain(|(_, distance)| distance.compared > 0 || distance.first_failure.is_some());
    variants.sort_by_key(|(variant, _)| variant.is_empty());
    let mut findings = Vec::new();
    for (variant, distance) in variants {
        let separating_input = distance.first_failure.map(|failed| {
            let smallest = shrink(&cases.offered, failed.clone(), kernel, Duration::from_secs(5));
            Failure::new(cases.op(), &smallest, &failed)
        });
        findings.push(Finding {
            op: cases.op().name(),
            variant,
            asked: Vec::new(),
            follows: separating_input.is_none().then(Map::new),
            nearest: None,
            separating_input,
            notes: Vec::new(),
        });
    }
    if let Some(last) = findings.last_mut() {
        last.notes = cases.notes();
    }
    findings
}

/// The dialect that a case names, with its format. The cases whose dialect is inferred go together.
fn named_dialect(case: &Case) -> Map<String, Value> {
    let attr = |name: &str| Some((name.to_owned(), case.attrs.get(name)?.clone()));
    ["format", "dialect"].into_iter().map(attr).collect::<Option<_>>().unwrap_or_default()
}

/// Whether an op has probes, and takes a kernel's own word for its precision.
fn is_measured(offered: &Offered) -> bool {
    offered.op.signature().attrs.iter().any(|attr| attr.name == PRECISION)
}

/// For such an op: whether each setting keeps its contract, and what the probes show.
fn measured(offered: &Offered, backend: &mut dyn Backend) -> Vec<Finding> {
    let mut findings = Vec::new();
    for setting in offered.settings() {
        let cases = Cases::new(offered.only(&setting));
        let variant_of = |_: &Case| part(offered.op, &setting, false);
        let Some(mut finding) = judged(&cases, backend, variant_of).pop() else { continue };
        let kernel = &mut |case: &Case| call_inside(offered, backend, case);
        finding.asked = vec![Map::new()];
        finding.notes.extend(offered.op.measure(&cases.scopes[0], kernel));
        findings.push(finding);
    }
    findings
}

fn findings_of(offered: Offered, backend: &mut dyn Backend) -> Vec<Finding> {
    if offered.op.learner(&[]).is_some() {
        return judged(&Cases::new(offered), backend, named_dialect);
    }
    if is_measured(&offered) {
        return measured(&offered, backend);
    }
    let (op, mut findings) = (offered.op, Vec::<Finding>::new());
    // It may follow a dialect that it does not offer.
    let mut settings = offered.settings();
    let others = Offered::of_catalogue(op).settings();
    settings.extend(others.into_iter().filter(|other| !offered.settings().contains(other)));
    let cases = Cases::new(offered);
    for (asked, distances) in measure(&cases, &settings, backend) {
        let closest =
            distances.into_iter().min_by_key(|(other, distance)| (distance.wrong, *other != asked));
        // Every dialect agrees on an empty tensor.
        let shows_something =
            |(_, distance): &(usize, Distance)| distance.compared > 0 || distance.wrong > 0;
        let Some((closest, distance)) = closest.filter(shows_something) else { continue };
        let failure = distance.first_failure;
        let (variant, dialect) =
            (part(op, &settings[asked], false), Some(part(op, &settings[closest], true)));
        let (follows, nearest) = if failure.is_none() { (dialect, None) } else { (None, dialect) };
        if let Some(same) = findings.iter_mut().find(|other| {
            (&other.variant, &other.follows, &other.nearest) == (&variant, &follows, &nearest)
        }) {
            same.asked.push(part(op, &settings[asked], true));
            continue;
        }
        let separating_input = failure.map(|failed| {
            let kernel = &mut |case: &Case| {
                call_inside(&cases.offered, backend, &with_attrs(case, &settings[asked]))
            };
            let anywhere = cases.offered.with_setting(&settings[closest]);
            Failure::new(
                op,
                &shrink(&anywhere, failed.clone(), kernel, Duration::from_secs(5)),
                &failed,
            )
        });
        findings.push(Finding {
            op: op.name(),
            variant,
            asked: vec![part(op, &settings[asked], true)],
            follows,
            nearest,
            separating_input,
            notes: Vec::new(),
        });
    }
    findings
}

/// Identifies the selected ops. With no glob, those are the backend's ops that have dialects, or
/// all of its ops if none has.
pub fn identify(candidate: &Candidate, globs: &[String]) -> Result<Identification, Error> {
    let selected = select_ops(globs)?;
    let mut backend = candidate
        .open()
        .map_err(|reason| Error(format!("{} is unavailable: {reason}", candidate.name())))?;
    let info = backend.info();
    let mut offers =
        offer::of_backend(&info).map_err(|reason| Error(format!("{}: {reason}", info.name)))?;
    offers.retain(|offered| selected.iter().any(|op| op.name() == offered.op.name()));
    let has_dialects = |offered: &Offered| {
        offered.op.signature().dialects().next().is_some()
            || offered.op.learner(&[]).is_some()
            || is_measured(offered)
    };
    if globs.is_empty() && offers.iter().any(has_dialects) {
        offers.retain(has_dialects);
    }
    let progress = Progress::new(true, offers.len());
    let (mut findings, mut problems) = (Vec::new(), Vec::new());
    for offered in offers {
        let (op, count) = (offered.op.name(), findings.len());
        progress.describe(op);
        findings.extend(findings_of(offered, backend.as_mut()));
        if findings.len() == count {
            problems.push(format!("{}: no element of {op} was compared", info.name));
        }
        progress.advance(1);
    }
    if is_interrupted() {
        return Err(Error("interrupted".to_owned()));
    }
    if findings.is_empty() {
        return Err(Error(format!(
            "{} answered no case of the selected ops that has any elements",
            info.name
        )));
    }
    let passed = problems.is_empty() && findings.iter().all(|finding| finding.follows.is_some());
    Ok(Identification {
        schema_version: SCHEMA_VERSION,
        backend: info.name,
        passed,
        findings,
        problems,
    })
}

fn words(attrs: &Map<String, Value>) -> String {
    attrs.iter().map(|(name, value)| format!(" {name}={}", bare(value))).collect()
}

impl Identification {
    /// 1 if the kernel follows no dialect somewhere, or else 2 if an op was not checked, or else 0.
    pub fn exit_code(&self) -> u8 {
        if self.findings.iter().any(|finding| finding.follows.is_none()) {
            1
        } else if self.passed {
            0
        } else {
            2
        }
    }

    /// Why some op could not be identified.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// One line for each finding, and the separating input where there is one.
    pub fn to_terminal(&self) -> String {
        let mut text = format!("{}\n", one_line(&self.backend));
        for finding in &self.findings {
            let _ = write!(text, "  {}{}: ", finding.op, words(&finding.variant));
            let others = finding
                .asked
                .iter()
                .filter(|&asked| Some(asked) != finding.follows.as_ref())
                .count();
            let _ = match (&finding.follows, &finding.nearest) {
                (Some(_), _) if finding.asked.is_empty() && finding.variant.is_empty() => {
                    writeln!(text, "follows one dialect for each format that names none")
                }
                (Some(_), _) if finding.asked.is_empty() => writeln!(text, "follows that dialect"),
                (Some(dialect), _) if dialect.is_empty() => {
                    writeln!(text, "follows the definition, which has no dialects")
                }
                (Some(dialect), _) if others > 0 => writeln!(
                    text,
                    "follows{}, even when another dialect is asked for",
                    words(dialect)
                ),
                (Some(dialect), _) => writeln!(text, "follows{}", words(dialect)),
                (_, Some(nearest)) if !nearest.is_empty() => writeln!(
                    text,
                    "follows none of the dialects; the nearest is{}, except for:",
                    words(nearest)
                ),
                _ => writeln!(text, "follows none: it differs from the definition on:"),
            };
            for note in &finding.notes {
                let _ = writeln!(text, "    {}", one_line(note));
            }
            for line in finding.separating_input.iter().flat_map(Failure::lines) {
                let _ = writeln!(text, "    {line}");
            }
        }
        text
    }
}
