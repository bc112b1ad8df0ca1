//! A backend in another process, over the backend protocol.

mod child;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bitexact_api::protocol::{parse_greeting, parse_reply};
use bitexact_api::{Backend, BackendError, Case, Container, Info, Tensors};

use self::child::{Child, locked};
use crate::interrupt::set_interrupted;
use crate::offer::{self, Offered};

/// The wait for one reply. It is long, because a first call may compile a kernel.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// The shortest wait for a greeting, so that a short timeout still lets Python import PyTorch.
const SHORTEST_START: Duration = Duration::from_secs(10);

/// Kills every child process, and makes any run stop after its current case.
pub fn interrupt() {
    set_interrupted();
    child::kill_all();
}

/// What a backend's processes have left behind.
#[derive(Default)]
pub(crate) struct ProcessLog {
    /// The end of standard error.
    stderr: Arc<Mutex<Vec<u8>>>,
    bad_exit: Mutex<Option<String>>,
}

impl ProcessLog {
    pub(crate) fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&locked(&self.stderr)).into_owned()
    }

    pub(crate) fn take_bad_exit(&self) -> Option<String> {
        locked(&self.bad_exit).take()
    }
}

pub(crate) struct ExecBackend {
    words: Vec<String>,
    timeout: Duration,
    log: Arc<ProcessLog>,
    info: Info,
    /// Empty if the offers are invalid, which the runner reports.
    offered: Vec<Offered>,
    /// `None` after a crash, until the next case starts a new one.
    child: Option<Child>,
}

fn start(
    words: &[String],
    timeout: Duration,
    log: &Arc<ProcessLog>,
) -> Result<(Child, Info), String> {
    let mut child = Child::spawn(words, Arc::clone(log))?;
    let greeting = child
        .receive(timeout.max(SHORTEST_START))
        .map_err(|error| format!("no greeting: {error}"))?;
    let info =
        parse_greeting(&greeting).map_err(|error| format!("the greeting is invalid: {error}"))?;
    Ok((child, info))
}

impl ExecBackend {
    pub(crate) fn open(
        words: &[String],
        timeout: Duration,
        log: &Arc<ProcessLog>,
    ) -> Result<Self, String> {
        let (child, info) = start(words, timeout, log)?;
        let offered = offer::of_backend(&info).unwrap_or_default();
        let (words, log) = (words.to_vec(), Arc::clone(log));
        Ok(Self { words, timeout, log, info, offered, child: Some(child) })
    }

    fn exchange(&mut self, case: &Case) -> Result<(Tensors, Option<Duration>), BackendError> {
        let mut child = match self.child.take() {
            Some(child) => child,
            None => {
                start(&self.words, self.timeout, &self.log)
                    .map_err(|reason| {
                        BackendError::Crashed(format!("the restart failed: {reason}"))
                    })?
                    .0
            }
        };
        let of_op = self.offered.iter().find(|offered| offered.op.name() == case.op);
        child.send(match of_op.and_then(|offered| offered.index_for(case)) {
            Some(index) => Container::from_case(case).with_text("offer", index.to_string()),
            None => Container::from_case(case),
        });
        let reply = child.receive(self.timeout)?;
        let answer = parse_reply(&reply).map_err(|error| match error {
            BackendError::Error(message) => BackendError::Error(message + &child.recent_stderr()),
            other => other,
        });
        self.child = Some(child);
        answer
    }
}

impl Backend for ExecBackend {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        Ok(self.exchange(case)?.0)
    }

    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let (outputs, time) = self.exchange(case)?;
        let untimed = || {
            BackendError::Unsupported(
                "its replies have no `nanos`, so only the protocol could be timed".to_owned(),
            )
        };
        Ok((outputs, time.ok_or_else(untimed)?))
    }
}
