//! The report as Markdown, for a CI job summary.

use std::fmt::{self, Write};

use super::model::{BackendReport, Report, Status};
use super::wording::Cell;
use crate::text::markdown;

fn table_row(text: &mut String, cells: impl IntoIterator<Item = String>) -> fmt::Result {
    writeln!(text, "| {} |", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

fn table_head(text: &mut String, cells: Vec<String>) -> fmt::Result {
    let rule = "|---".repeat(cells.len());
    table_row(text, cells)?;
    writeln!(text, "{rule}|")
}

fn matrix_cell(backend: &BackendReport, op: &str) -> String {
    let cell = Cell::of(backend, op);
    let (mark, word, _) = cell.look();
    match backend.op(op) {
        Some(op) if cell == Cell::Fail => {
            format!("{mark} **{word}** {} of {}", op.counts.failed, op.counts.judged())
        }
        Some(op) if op.status == Status::Passed => format!("{mark} {word} {}", op.counts.passed),
        _ => format!("{mark} {word}").trim().to_owned(),
    }
}

impl Report {
    pub(super) fn to_markdown(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_markdown(&mut text);
        text
    }

    fn write_markdown(&self, text: &mut String) -> fmt::Result {
        writeln!(text, "# bitexact: {}\n", self.verdict())?;
        writeln!(
            text,
            "{}. The report is {}.\n",
            self.summary.in_words(),
            if self.complete { "complete" } else { "incomplete" }
        )?;
        for problem in self.problems.iter().chain(&self.unexpected_passes()) {
            writeln!(text, "- **Problem:** {}\n", markdown(problem))?;
        }
        if !self.ops().is_empty() {
            table_head(
                text,
                ["Op".to_owned()]
                    .into_iter()
                    .chain(self.backends.iter().map(|backend| markdown(&backend.name)))
                    .collect(),
            )?;
            for op in self.ops() {
                table_row(
                    text,
                    [markdown(op)]
                        .into_iter()
                        .chain(self.backends.iter().map(|backend| matrix_cell(backend, op))),
                )?;
            }
            writeln!(
                text,
                "\nNumbers are cases. A dash is an op that the backend does not offer.\n"
            )?;
        }
        let remarks = self.remarks();
        remarks.iter().try_for_each(|remark| writeln!(text, "- {}", markdown(remark)))?;
        if !remarks.is_empty() {
            writeln!(text)?;
        }
        self.write_failures(text, "Failures", Status::Failed)?;
        self.write_failures(text, "Expected failures", Status::ExpectedFailure)?;
        self.write_backends(text)?;
        if let Some(score) = &self.mutants {
            writeln!(text, "## Mutation score\n\n{}\n", score.headline())?;
        }
        if let Some(results) = &self.benchmarks {
            writeln!(text, "## Benchmarks\n\n{}", results.to_markdown())?;
        }
        writeln!(text, "## Run\n")?;
        self.facts()
            .iter()
            .try_for_each(|(label, value)| writeln!(text, "- {label}: {}", markdown(value)))
    }

    fn write_failures(&self, text: &mut String, title: &str, status: Status) -> fmt::Result {
        let failures = self
            .cells()
            .filter(|(_, op)| op.status == status)
            .filter_map(|(backend, op)| Some((backend, op, op.main_failure()?)));
        for (index, (backend, op, (class, _))) in failures.enumerate() {
            if index == 0 {
                writeln!(text, "## {title}\n")?;
            }
            writeln!(text, "### {} on {}\n", markdown(&op.op), markdown(&backend.name))?;
            let classes: Vec<&str> = op
                .classes
                .iter()
                .filter(|class| class.status == status)
                .map(|class| class.class.as_str())
                .collect();
            let reason = class
                .expected_because
                .as_deref()
                .filter(|_| status != Status::Failed)
                .map(|reason| format!(" Reason: {}", markdown(reason)));
            writeln!(
                text,
                "Classes: {}.{}\n",
                markdown(&classes.join(", ")),
                reason.unwrap_or_default()
            )?;
            // An indented block, because no text can end it as it could a fence.
            op.failure_lines().iter().try_for_each(|line| writeln!(text, "    {line}"))?;
            writeln!(text)?;
        }
        Ok(())
    }

    fn write_backends(&self, text: &mut String) -> fmt::Result {
        if self.backends.is_empty() {
            return Ok(());
        }
        writeln!(text, "## Backends\n")?;
        table_head(text, ["Backend", "Version", "Device", "Cases"].map(str::to_owned).to_vec())?;
        for backend in &self.backends {
            let cases = match &backend.unavailable {
                Some(reason) => format!("not run, unavailable: {reason}"),
                None => format!(
                    "{}{}, in {:.1} s",
                    if backend.emulated { "emulated: " } else { "" },
                    backend.counts.in_words(),
                    backend.seconds
                ),
            };
            let cells = [
                Some(&backend.name),
                backend.version.as_ref(),
                backend.device.as_ref(),
                Some(&cases),
            ];
            table_row(text, cells.map(|cell| markdown(cell.map_or("", String::as_str))))?;
        }
        writeln!(text)?;
        for (backend, op) in self.cells() {
            for note in &op.notes {
                writeln!(
                    text,
                    "- {} on {}: {}",
                    markdown(&op.op),
                    markdown(&backend.name),
                    markdown(note)
                )?;
            }
        }
        writeln!(text)
    }
}
