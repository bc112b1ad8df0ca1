//! Benchmark results as a table, for a terminal or as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use super::{BenchResults, Measurement, Outcome, Speed};
use crate::text::{columns, counted, markdown, one_line};

impl BenchResults {
    /// The conditions, an aligned table of speeds, and what was not timed.
    pub fn to_terminal(&self) -> String {
        let notes: String = self.notes(one_line).iter().map(|note| format!("{note}\n")).collect();
        let parts = [self.conditions(one_line) + "\n", columns(&self.rows(one_line)), notes];
        paragraphs(parts)
    }

    /// The same as Markdown.
    pub fn to_markdown(&self) -> String {
        let mut rows = self.rows(markdown);
        if let Some(header) = rows.first() {
            let rule =
                (0..header.len()).map(|column| if column < 3 { "---" } else { "--:" }.to_owned());
            rows.insert(1, rule.collect());
        }
        let table = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        let notes = self.notes(markdown).iter().map(|note| format!("- {note}\n")).collect();
        paragraphs([self.conditions(markdown) + "\n", table, notes])
    }

    fn conditions(&self, escape: fn(&str) -> String) -> String {
        let memory = if self.memory_recycled { "recycled" } else { "left to the allocator" };
        let threads = counted(self.threads as u64, "thread");
        let mut text = format!("{}, {threads}, freed memory {memory}.", escape(&self.processor));
        for (backend, device) in &self.devices {
            text += &format!(" {} runs on {}.", escape(backend), escape(device));
        }
        if self.debug_build {
            text += " This is a debug build: use a release build for figures that you keep.";
        }
        text
    }

    /// The header and a row for each speed, or nothing if there is none.
    fn rows(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let baselines: BTreeSet<&String> =
            self.timed().flat_map(|(_, speed)| speed.speedups.keys()).collect();
        let header =
            ["Op", "Workload", "Backend", "Time", "GB/s", "Spread"].map(str::to_owned).into_iter();
        let header = header.chain(baselines.iter().map(|name| format!("× {}", escape(name))));
        let has_operations = self.timed().any(|(_, speed)| speed.gop_per_s.is_some());
        let header = header.chain(has_operations.then(|| "Gop/s".to_owned()));
        let row = |(entry, speed): (&Measurement, &Speed)| {
            let mut row =
                Vec::from([&entry.op, &entry.workload, &entry.backend].map(|text| escape(text)));
            row.extend([duration(speed.time.median), figure(speed.gb_per_s)]);
            row.push(format!("±{:.0}%", 100.0 * speed.time.spread()));
            let speedups = baselines.iter().map(|&name| speed.speedups.get(name));
            row.extend(
                speedups.map(|speedup| speedup.map_or("-".to_owned(), |&speedup| figure(speedup))),
            );
            row.extend(has_operations.then(|| speed.gop_per_s.map_or("-".to_owned(), figure)));
            let memory = if speed.on_device { " (device)" } else { "" };
            row.push(format!("{:.0}%{memory}", 100.0 * speed.copy_share));
            row
        };
        let mut rows: Vec<Vec<String>> = self.timed().map(row).collect();
        if !rows.is_empty() {
            rows.insert(0, header.chain(["Of a copy".to_owned()]).collect());
        }
        rows
    }

    /// One line for each backend and reason, with the failures first.
    fn notes(&self, escape: fn(&str) -> String) -> Vec<String> {
        let mut groups: BTreeMap<(&str, &str, &str), Vec<&Measurement>> = BTreeMap::new();
        for entry in &self.measurements {
            let (label, reason) = match &entry.outcome {
                Outcome::Timed(_) => continue,
                Outcome::Failed { reason } => ("FAILED", reason),
                Outcome::NotTimed { reason } => ("Not timed", reason),
            };
            groups.entry((label, &entry.backend, reason)).or_default().push(entry);
        }
        let note =
            |((label, backend, reason), entries): ((&str, &str, &str), Vec<&Measurement>)| {
                let ops: BTreeSet<&str> = entries.iter().map(|entry| entry.op.as_str()).collect();
                let place = match entries.as_slice() {
                    [only] => format!("{} {}", only.op, only.workload),
                    _ if ops.len() <= 3 => format!(
                        "{} of {}",
                        counted(entries.len() as u64, "workload"),
                        Vec::from_iter(ops).join(", ")
                    ),
                    _ => counted(ops.len() as u64, "op"),
                };
                format!("{label}: {}", escape(&format!("{backend} on {place}: {reason}")))
            };
        groups.into_iter().map(note).collect()
    }
}

fn paragraphs(parts: [String; 3]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// About three significant digits.
fn figure(value: f64) -> String {
    let decimals = match value {
        99.95.. => 0,
        9.995.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{} s", figure(seconds)),
        1e-3.. => format!("{} ms", figure(seconds * 1e3)),
        _ => format!("{} µs", figure(seconds * 1e6)),
    }
}
