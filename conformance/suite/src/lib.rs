//! Checks a tensor kernel against the bitexact oracle, and names its mistakes.
//!
//! Implement [`api::Backend`], and make this the `main` of a test target that has `harness = false`:
//!
//! ```no_run
//! # use bitexact_suite::api::{Backend, BackendError, Case, Info, Tensors};
//! # struct MyKernels;
//! # impl Backend for MyKernels {
//! #     fn info(&self) -> Info { Info::new("mine", ["cast.f32_to_bf16"]) }
//! #     fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> { Err(BackendError::unknown_op(case)) }
//! # }
//! fn main() -> std::process::ExitCode {
//!     bitexact_suite::Harness::new().backend(|| MyKernels).run()
//! }
//! ```
//!
//! `cargo test` and `cargo nextest run` then show one test for each op and class of inputs.
//! For properties of your own, [`strategy`] has the same inputs as proptest strategies.

mod bench;
mod case_file;
mod cases;
mod catalogue;
mod compare;
mod diagnose;
mod disk;
mod error;
mod exec;
mod expect;
mod filters;
mod golden;
mod guide;
mod harness;
mod identify;
mod interrupt;
mod judge;
mod mutants;
mod offer;
mod op;
mod ops;
mod progress;
mod report;
mod run;
mod selection;
mod service;
mod shrink;
pub mod strategy;
#[cfg(test)]
mod tests;
mod text;

pub use bitexact_api as api;
pub use bitexact_oracle as oracle;
pub use harness::Harness;
pub use op::Level;
pub use ops::expected;
pub use proptest;

/// What the `bitexact` binary and the benchmarks are built from. It may change in any release.
#[doc(hidden)]
pub mod tool {
    pub use crate::bench::*;
    pub use crate::diagnose::{CastDiagnosis, Diagnosis};
    pub use crate::error::Error;
    pub use crate::exec::{DEFAULT_TIMEOUT, interrupt};
    pub use crate::expect::Expectations;
    pub use crate::golden::{GoldenCheck, check_built_in, check_folder, export};
    pub use crate::guide::*;
    pub use crate::identify::{Identification, identify};
    pub use crate::mutants::mutation_score;
    pub use crate::ops::add_descriptions;
    pub use crate::ops::{op_names, signatures};
    pub use crate::report::*;
    pub use crate::run::{Candidate, Checkpoint, Options, QuantisedLayer, replay, run};
    pub use crate::selection::Shard;
    pub use crate::service::answer_requests;
    pub use crate::text::{columns, counted, one_line, suggestion};
}
