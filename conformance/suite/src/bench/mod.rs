//! Timing backends on realistic sizes, once their outputs are known to be right.

mod benchmark;
mod conditions;
mod measure;
mod memory;
mod sampling;
mod session;

pub use self::benchmark::{Benchmark, OracleBackend, Prepared};
pub use self::conditions::restart_for_timing;
pub use self::session::{BenchOptions, BenchSession, Entrant};
use crate::report::{BenchResults, Measurement, Outcome, Speed, Timing};
