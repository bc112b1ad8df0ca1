//! The report in a terminal: a short table, and each failure within one screen.

use std::fmt::Write;

use console::style;

use super::model::{BackendReport, OpReport, Report, Status};
use super::wording::Cell;
use crate::text::{columns, counted, one_line};

/// Failures beyond this many get two lines each.
const FAILURES_IN_FULL: usize = 3;

fn coloured(cell: Cell) -> String {
    let word = style(cell.look().1);
    match cell {
        Cell::Pass => word.green(),
        Cell::Fail => word.red().bold(),
        Cell::EmulatedPass | Cell::InterpretedPass => word.cyan(),
        Cell::PartialPass | Cell::ExpectedFailure | Cell::NotRun => word.yellow(),
        Cell::NotOffered => word.dim(),
    }
    .to_string()
}

fn failure(backend: &BackendReport, op: &OpReport, in_full: bool) -> String {
    let Some((class, failure)) = op.main_failure() else { return String::new() };
    let title =
        format!("{} {} on {}", coloured(Cell::Fail), one_line(&op.op), one_line(&backend.name));
    if !in_full {
        let replay = failure.replay.iter().map(|replay| format!("  {}\n", one_line(replay)));
        return format!(
            "{title}: {}\n{}",
            one_line(failure.headline()),
            replay.collect::<String>()
        );
    }
    let others: Vec<&str> = op
        .classes
        .iter()
        .filter(|other| other.status == Status::Failed && other.class != class.class)
        .map(|other| other.class.as_str())
        .collect();
    let also = match others.len() {
        0 => String::new(),
        1..=4 => format!(", {}", others.join(", ")),
        count => format!(" and {count} other classes"),
    };
    let body: String = op.failure_lines().iter().map(|line| format!("  {line}\n")).collect();
    format!(
        "{title}: {} of {}, in {}\n{body}\n",
        op.counts.failed,
        counted(op.counts.judged(), "case"),
        one_line(&(class.class.clone() + &also))
    )
}

impl Report {
    /// The matrix, the failures and the verdict. Colour follows standard output and `NO_COLOR`.
    pub fn to_terminal(&self) -> String {
        let shown: Vec<&BackendReport> =
            self.backends.iter().filter(|backend| !backend.ops.is_empty()).collect();
        let mut text = String::new();
        if !shown.is_empty() {
            let header = ["op".to_owned()]
                .into_iter()
                .chain(shown.iter().map(|backend| one_line(&backend.name)));
            let mut rows: Vec<Vec<String>> = vec![header.collect()];
            for (title, ops) in self.groups() {
                rows.extend(title.map(|title| vec![style(title).bold().to_string()]));
                let indent = if title.is_some() { "  " } else { "" };
                for op in ops {
                    let cells = shown.iter().map(|backend| coloured(Cell::of(backend, op)));
                    let name = format!("{indent}{}", one_line(op));
                    rows.push([name].into_iter().chain(cells).collect());
                }
            }
            text = columns(&rows) + "\n";
        }
        for (index, (backend, op)) in
            self.cells().filter(|(_, op)| op.status == Status::Failed).enumerate()
        {
            text += &failure(backend, op, index < FAILURES_IN_FULL);
        }
        for remark in self.remarks() {
            let _ = writeln!(text, "{}", one_line(&remark));
        }
        for sentence in self.unexpected_passes() {
            let _ = writeln!(text, "{} {}", coloured(Cell::Fail), one_line(&sentence));
        }
        let verdict =
            if self.passed { style(self.verdict()).green() } else { style(self.verdict()).red() }
                .bold();
        let seconds = shown.iter().fold(0.0, |seconds, backend| seconds + backend.seconds);
        let _ = writeln!(
            text,
            "{verdict}: {} (level {}, seed {}, {seconds:.1} s)",
            self.summary.in_words(),
            self.level.name(),
            self.seed
        );
        text
    }
}
