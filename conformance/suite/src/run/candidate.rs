//! A backend that may be available, and one that has been opened.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};
use std::time::Duration;

use bitexact_api::{Backend, BackendError, Case, Info};

use crate::error::Error;
use crate::exec::{ExecBackend, ProcessLog};
use crate::expect::Expectations;
use crate::offer::Offered;
use crate::op::{Answer, as_sent};
use crate::report::BackendReport;

type Open = dyn Fn() -> Result<Box<dyn Backend>, String> + Send + Sync;

/// A way to open a backend. Sweeps open one for each core.
#[derive(Clone)]
pub struct Candidate {
    name: String,
    open: Arc<Open>,
    /// The arguments that choose this backend on the command line.
    pub(crate) selector: [String; 2],
    /// The deviations of a built-in third-party backend.
    pub(crate) known: Expectations,
    /// Whether the run cannot do without it.
    pub(crate) is_required: bool,
    /// What its processes have left behind, if it is another process.
    pub(crate) log: Option<Arc<ProcessLog>>,
}

impl Candidate {
    /// A built-in backend. `open` gives the reason when it is unavailable.
    pub fn new<B: Backend + 'static>(
        name: &str,
        open: impl Fn() -> Result<B, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_owned(),
            open: Arc::new(move || Ok(Box::new(open()?))),
            selector: ["--backend".to_owned(), name.to_owned()],
            known: Expectations::default(),
            is_required: true,
            log: None,
        }
    }

    /// A built-in backend that is not available.
    pub fn unavailable(name: &str, reason: &str) -> Self {
        let reason = reason.to_owned();
        Self::new::<ExecBackend>(name, move || Err(reason.clone()))
    }

    /// A built-in backend that runs in a child process.
    pub fn child(name: &str, words: Vec<String>, timeout: Duration) -> Self {
        let shared: Arc<ProcessLog> = Arc::default();
        let log = Some(Arc::clone(&shared));
        Self { log, ..Self::new(name, move || ExecBackend::open(&words, timeout, &shared)) }
    }

    /// Somebody's program. The command is split into words as a shell would, but no shell is started.
    pub fn exec(command: &str, timeout: Duration) -> Result<Self, Error> {
        let words = shell_words::split(command)
            .map_err(|error| Error(format!("--exec {command:?}: {error}")))?;
        Ok(Self {
            selector: ["--exec".to_owned(), command.to_owned()],
            ..Self::child(command, words, timeout)
        })
    }

    /// Adds known deviations, which show in the report and do not change the exit code.
    #[must_use]
    pub fn with_known_failures(self, known: Expectations) -> Self {
        Self { known, ..self }
    }

    /// Lets a run go on without this backend if it is unavailable.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    /// The name of a built-in backend, or the command of an external one.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The end of its standard error.
    pub(super) fn stderr_text(&self) -> String {
        self.log.as_ref().map(|log| log.stderr_text()).unwrap_or_default()
    }

    /// How one of its processes ended after its input was closed, if that was badly.
    pub(super) fn take_bad_exit(&self) -> Option<String> {
        self.log.as_ref()?.take_bad_exit()
    }

    /// The backend, or the reason why it is unavailable.
    pub fn open(&self) -> Result<Box<dyn Backend>, String> {
        catching(|| (self.open)())
            .unwrap_or_else(|message| Err(format!("it panicked while starting: {message}")))
    }
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Turns a panic into its message. Shrinking may repeat one hundreds of times, so it is not printed.
fn catching<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let place =
                panic.location().map(|place| format!(" (at {}:{})", place.file(), place.line()));
            let message = panic.payload_as_str().unwrap_or("no message").to_owned()
                + &place.unwrap_or_default();
            if IS_CATCHING.get() { LAST_PANIC.set(Some(message)) } else { previous(panic) }
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    result.map_err(|_| LAST_PANIC.take().unwrap_or_else(|| "on another thread".to_owned()))
}

/// One call, in which a panic is a failure like any other.
pub(crate) fn call(backend: &mut dyn Backend, case: &Case) -> Answer {
    catching(|| backend.run(&as_sent(case)))
        .unwrap_or_else(|message| Err(BackendError::Error(format!("it panicked: {message}"))))
}

/// Why a case is kept from a backend.
pub(crate) const OUTSIDE_OFFER: &str = "the case is outside what the backend offers";

/// The same, for a case that may have left the offer, as one that is being shrunk may.
pub(crate) fn call_inside(offered: &Offered, backend: &mut dyn Backend, case: &Case) -> Answer {
    if !offered.may_be_sent(case) {
        return Err(BackendError::Unsupported(OUTSIDE_OFFER.to_owned()));
    }
    call(backend, case)
}

impl BackendReport {
    pub(crate) fn new(candidate: &Candidate, info: &Info) -> Self {
        let Info { name, version, device, emulated, validates, .. } = info.clone();
        Self {
            name,
            version,
            device,
            emulated,
            validates,
            required: candidate.is_required,
            ..Self::default()
        }
    }

    pub(crate) fn unavailable(candidate: &Candidate, reason: String) -> Self {
        Self {
            name: candidate.name().to_owned(),
            required: candidate.is_required,
            unavailable: Some(reason),
            ..Self::default()
        }
    }
}
