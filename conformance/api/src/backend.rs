//! The trait that code under test implements.

use std::time::{Duration, Instant};

use crate::{Case, Offer, Tensors, cache};

/// An implementation of some ops.
pub trait Backend {
    /// Who this is and what it offers.
    fn info(&self) -> Info;

    /// Computes the outputs of one case. Only ops listed in [`Backend::info`] are sent.
    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError>;

    /// Computes the outputs and says how long the kernel took.
    ///
    /// The default times the whole of [`Backend::run`], allocation included. Override it to leave
    /// out transfers, or to use a device's own clock.
    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        if cache::starts_cold(case) {
            cache::evict();
        }
        let start = Instant::now();
        let outputs = self.run(case)?;
        Ok((outputs, start.elapsed()))
    }

    /// Asks for this many host threads, so that benchmarks compare like with like.
    fn set_threads(&mut self, _threads: usize) {}

    /// Times one copy of `bytes` bytes within device memory. `None` means that the kernels work
    /// in host memory.
    fn time_device_copy(&mut self, _bytes: usize) -> Option<Result<Duration, BackendError>> {
        None
    }
}

/// A backend's description of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The name in reports and expected-failure lists.
    pub name: String,
    /// The ops that it implements.
    pub ops: Vec<String>,
    /// The version of the code under test.
    pub version: Option<String>,
    /// The hardware that it runs on.
    pub device: Option<String>,
    /// Whether it refuses invalid input. Only then is it sent any.
    pub validates: bool,
    /// Whether the device is emulated. Such results are labelled, and never timed.
    pub emulated: bool,
    /// What it takes for each op. Several offers may share an op, and an op needs none.
    pub offers: Vec<Offer>,
}

impl Info {
    /// A bare kernel with this name and these ops.
    pub fn new(name: impl Into<String>, ops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let ops = ops.into_iter().map(Into::into).collect();
        Self {
            name: name.into(),
            ops,
            version: None,
            device: None,
            validates: false,
            emulated: false,
            offers: Vec::new(),
        }
    }

    /// Sets the version.
    #[must_use]
    pub fn with_version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Sets the device.
    #[must_use]
    pub fn with_device(self, device: impl Into<String>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// Adds offers.
    #[must_use]
    pub fn with_offers(mut self, offers: impl IntoIterator<Item = Offer>) -> Self {
        self.offers.extend(offers);
        self
    }

    /// Says that invalid input is refused.
    #[must_use]
    pub fn validating(self) -> Self {
        Self { validates: true, ..self }
    }
}

/// Why a backend gave no outputs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The input is invalid. On a valid input this is a failure.
    #[error("{0}")]
    Rejects(String),
    /// The backend does not offer this variant of the op. The case is skipped and counted.
    #[error("{0}")]
    Unsupported(String),
    /// Something went wrong. The case fails.
    #[error("{0}")]
    Error(String),
    /// The backend's process died or broke the protocol. The case fails.
    #[error("{0}")]
    Crashed(String),
    /// The backend's process did not answer in time. The case fails.
    #[error("{0}")]
    TimedOut(String),
}

impl BackendError {
    /// The answer to an op that the backend does not list.
    pub fn unknown_op(case: &Case) -> Self {
        Self::Unsupported(format!("the op {} is not implemented", case.op))
    }
}
