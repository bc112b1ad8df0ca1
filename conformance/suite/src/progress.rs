//! Progress on standard error: a bar on a terminal, and now and then a line in a log.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::one_line;

const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) struct Progress {
    bar: ProgressBar,
    /// When the last line was logged, if lines are logged.
    last_line: Option<Mutex<Instant>>,
}

impl Progress {
    pub(crate) fn new(is_shown: bool, total: usize) -> Self {
        let is_terminal = std::io::stderr().is_terminal();
        let bar =
            if is_shown && is_terminal { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        bar.set_length(total as u64);
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            last_line: (is_shown && !is_terminal).then(|| Mutex::new(Instant::now())),
        }
    }

    pub(crate) fn describe(&self, work: &str) {
        self.bar.set_message(one_line(work));
    }

    pub(crate) fn advance(&self, steps: usize) {
        self.bar.inc(steps as u64);
        let last_line = self.last_line.as_ref().and_then(|last_line| last_line.try_lock().ok());
        if let Some(mut last_line) =
            last_line.filter(|last_line| last_line.elapsed() > LOG_INTERVAL)
        {
            *last_line = Instant::now();
            let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
            let _ = writeln!(std::io::stderr(), "{done}/{total} {}", self.bar.message());
        }
    }
}
