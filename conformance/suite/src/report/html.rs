//! The report as one page that needs no network and no script.

use bitexact_api::Dtype;
use minijinja::Environment;
use serde_json::{Value, json};

use super::failure::{Failure, Input};
use super::map::Map;
use super::model::{BackendReport, ClassReport, OpReport, Report, Status};
use super::number::Number;
use super::wording::Cell;
use super::{BenchResults, Measurement, Mutant, Outcome};
use crate::error::Error;
use crate::op::floats::fraction_bits;
use crate::text::{lines, slug};

fn badge(cell: Cell) -> Value {
    let (mark, word, style) = cell.look();
    json!({"mark": mark, "word": word, "style": style})
}

/// Only our own kind of link is made clickable, since a report may have come from anywhere.
fn safe_link(link: Option<&String>) -> Option<&String> {
    link.filter(|link| link.starts_with("https://github.com/"))
}

/// A number's bits, field by field, with those that differ from `other`'s marked.
fn number(label: String, dtype: &str, number: &Number, other: &Number) -> Value {
    let parse = |number: &Number| {
        u64::from_str_radix(number.bits.trim_start_matches("0x"), 16).unwrap_or(0)
    };
    let (bits, differing) = (parse(number), parse(number) ^ parse(other));
    let dtype = Dtype::from_name(dtype).unwrap_or(Dtype::U64);
    let width = dtype.bits() as u32;
    let fields = match fraction_bits(dtype) {
        Some(fraction) => vec![
            ("sign", width - 1..width),
            ("exponent", fraction..width - 1),
            ("fraction", 0..fraction),
        ],
        None => vec![("bits", 0..width)],
    };
    let digit = |bit: u32| json!({"value": bits >> bit & 1, "differs": differing >> bit & 1 == 1});
    let fields = fields.into_iter().map(
        |(name, range)| json!({"name": name, "digits": range.rev().map(digit).collect::<Vec<_>>()}),
    );
    let fields: Vec<Value> = fields.collect();
    json!({"label": label, "number": number, "fields": fields})
}

fn failure(failure: &Failure, map: Option<&Map>) -> Value {
    let elements = failure.inputs.iter().flat_map(|input| {
        input.elements.iter().map(|element| {
            number(
                format!("{}{:?}", input.name, element.index),
                &input.dtype,
                &element.value,
                &element.value,
            )
        })
    });
    let outputs = failure.differences.iter().flat_map(|wrong| {
        let row = |role, own, other| {
            number(format!("{}{:?} {role}", wrong.output, wrong.index), &wrong.dtype, own, other)
        };
        [
            row("expected", &wrong.expected, &wrong.actual),
            row("actual", &wrong.actual, &wrong.expected),
        ]
    });
    json!({
        "diagnosis": failure.diagnosis,
        "link": safe_link(failure.diagnosis.as_ref().and_then(|diagnosis| diagnosis.link.as_ref())),
        "also": failure.further_diagnoses,
        "expect": failure.expect,
        "pattern": failure.pattern,
        "map": map.map(|map| map.lines().join("\n")),
        "token": failure.first_wrong_token,
        "message": failure.message,
        "signature": failure.inputs.iter().map(Input::signature).chain(failure.settings()).collect::<Vec<_>>().join(", "),
        "more": failure.inputs.iter().map(|input| input.more).sum::<usize>(),
        "numbers": elements.chain(outputs).collect::<Vec<_>>(),
        "replay": failure.replay,
    })
}

fn class(backend: &BackendReport, class: &ClassReport) -> Value {
    json!({
        "name": class.class,
        "badge": badge(Cell::of_status(backend, class.status)),
        "counts": class.counts.in_words(),
        "remarks": class.remarks(),
        "failure": class.failure.as_ref().map(|own| failure(own, own.map.as_ref())),
    })
}

fn anchor(column: usize, op: &str) -> String {
    format!("b{column}-{}", slug(op))
}

fn details(column: usize, backend: &BackendReport, op: &OpReport) -> Value {
    let failures = op.distinct_failures().into_iter().filter(|_| op.status == Status::Failed);
    json!({
        "anchor": anchor(column, &op.op),
        "op": op.op,
        "backend": backend.name,
        "badge": badge(Cell::of(backend, &op.op)),
        "counts": op.counts.in_words(),
        "limits": op.limits,
        "notes": op.notes,
        "failures": failures.map(|(_, each)| failure(each, op.map_for(each))).collect::<Vec<_>>(),
        "classes": op.classes.iter().map(|each| class(backend, each)).collect::<Vec<_>>(),
    })
}

/// A backend's share of the copy bandwidth, which is drawn at `limit` percent of the width.
fn bar(entry: &Measurement, limit: f64) -> Value {
    let speed = match &entry.outcome {
        Outcome::Timed(speed) => speed,
        Outcome::Failed { reason } => {
            return json!({"backend": entry.backend, "text": format!("✗ wrong output: {reason}")});
        }
        Outcome::NotTimed { reason } => {
            return json!({"backend": entry.backend, "text": format!("○ not timed: {reason}")});
        }
    };
    let (spread, share) = (100.0 * speed.time.spread(), 100.0 * speed.copy_share);
    let copy = if speed.on_device { "a device copy" } else { "a copy" };
    let ratio =
        speed.speedups.get("torch").map(|ratio| format!(", {ratio:.1}× torch")).unwrap_or_default();
    let text = format!("{:.2} GB/s ±{spread:.0}%, {share:.0}% of {copy}{ratio}", speed.gb_per_s);
    let width = format!("{:.1}", (limit * speed.copy_share).max(0.3));
    json!({"backend": entry.backend, "width": width, "text": text})
}

/// One workload. The limit moves left if need be, since a kernel can outrun a copy.
fn chart(entries: &[Measurement]) -> Value {
    let limits = entries.iter().filter_map(|entry| match &entry.outcome {
        Outcome::Timed(speed) => Some(100.0 / speed.copy_share),
        _ => None,
    });
    let limit = limits.fold(80.0, f64::min);
    let bars: Vec<_> = entries.iter().map(|entry| bar(entry, limit)).collect();
    let Measurement { op, workload, .. } = &entries[0];
    json!({"op": op, "workload": workload, "limit": format!("{limit:.1}"), "bars": bars})
}

fn benchmarks(results: &BenchResults) -> Value {
    let same_workload =
        results.measurements.chunk_by(|a, b| (&a.op, &a.workload) == (&b.op, &b.workload));
    let charts: Vec<_> = same_workload.map(chart).collect();
    json!({"processor": results.processor, "threads": results.threads, "charts": charts})
}

impl Report {
    fn page_data(&self) -> Value {
        let columns = || self.backends.iter().enumerate();
        let row = |op: &str| {
            let cell = |(column, backend): (usize, &BackendReport)| {
                let (anchor, cases) =
                    backend.op(op).map(|ran| (anchor(column, op), ran.counts.judged())).unzip();
                json!({"badge": badge(Cell::of(backend, op)), "anchor": anchor, "cases": cases})
            };
            json!({"op": op, "cells": columns().map(cell).collect::<Vec<_>>()})
        };
        let group = |(title, ops): (Option<&str>, Vec<&str>)| json!({"title": title, "rows": ops.into_iter().map(row).collect::<Vec<_>>()});
        let backend = |backend: &BackendReport| {
            let BackendReport { name, version, device, emulated, unavailable, seconds, .. } =
                backend;
            let (counts, stderr) =
                (format!("{}, in {seconds:.1} s", backend.counts.in_words()), &backend.stderr);
            let about =
                [version, device].into_iter().flatten().cloned().collect::<Vec<_>>().join("; ");
            json!({
                "name": name, "about": about, "emulated": emulated, "unavailable": unavailable,
                "counts": counts, "stderr": stderr,
            })
        };
        let mutants = self.mutants.as_ref().map(|score| {
            let fault = |fault: &Mutant| {
                let is_caught = fault.seeds_failed == score.seeds;
                json!({"fault": fault, "link": safe_link(fault.link.as_ref()), "is_caught": is_caught})
            };
            json!({"headline": score.headline(), "faults": score.faults.iter().map(fault).collect::<Vec<_>>()})
        });
        let overall = match (self.exit_code(), self.complete) {
            (0, true) => Cell::Pass,
            (1, _) => Cell::Fail,
            _ => Cell::PartialPass,
        };
        let legend = [
            Cell::Pass,
            Cell::EmulatedPass,
            Cell::PartialPass,
            Cell::ExpectedFailure,
            Cell::Fail,
            Cell::NotRun,
        ];
        let details = columns().flat_map(|(column, backend)| {
            backend.ops.iter().map(move |op| details(column, backend, op))
        });
        json!({
            "verdict": self.verdict(),
            "badge": badge(overall),
            "summary": self.summary.in_words(),
            "problems": ([self.problems.clone(), self.unexpected_passes()].concat()),
            "remarks": self.remarks(),
            "backends": self.backends.iter().map(backend).collect::<Vec<_>>(),
            "groups": self.groups().into_iter().map(group).collect::<Vec<_>>(),
            "legend": legend.map(badge),
            "details": details.collect::<Vec<_>>(),
            "mutants": mutants,
            "benchmarks": self.benchmarks.as_ref().map(benchmarks),
            "facts": self.facts(),
        })
    }

    pub(super) fn to_html(&self) -> Result<String, Error> {
        let mut environment = Environment::new();
        // Every value is escaped. The style sheet is the only text that is not.
        environment.set_auto_escape_callback(|_| minijinja::AutoEscape::Html);
        environment.add_global(
            "style",
            minijinja::Value::from_safe_string(include_str!("page.css").to_owned()),
        );
        let page = environment
            .render_str(include_str!("page.html"), minijinja::value::Serde(self.page_data()));
        // Markup is escaped by now, but control characters are not.
        page.map(|page| lines(&page) + "\n")
            .map_err(|error| Error(format!("the HTML report could not be written: {error}")))
    }
}
