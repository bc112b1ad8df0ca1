//! What a benchmark run found. Reports embed this as it is.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Every measurement of one run, with the conditions that all backends shared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BenchResults {
    /// The host's processor.
    pub processor: String,
    /// The host threads that each backend was given.
    pub threads: usize,
    /// Whether freed memory was kept for reuse, so that no backend paid for page faults.
    pub memory_recycled: bool,
    /// Whether bitexact was built with debug assertions, which makes built-in backends slower.
    pub debug_build: bool,
    /// The device of each backend that names one.
    pub devices: BTreeMap<String, String>,
    /// One entry for each workload and backend, in the order of the ops.
    pub measurements: Vec<Measurement>,
}

impl BenchResults {
    /// Whether any backend failed the check of its output.
    pub fn any_failed(&self) -> bool {
        self.measurements.iter().any(|entry| matches!(entry.outcome, Outcome::Failed { .. }))
    }

    /// The measurements that have a speed.
    pub fn timed(&self) -> impl Iterator<Item = (&Measurement, &Speed)> {
        self.measurements.iter().filter_map(|entry| match &entry.outcome {
            Outcome::Timed(speed) => Some((entry, speed)),
            _ => None,
        })
    }
}

/// One backend on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The op.
    pub op: String,
    /// The workload, such as `2048x2048`.
    pub workload: String,
    /// The backend.
    pub backend: String,
    /// The bytes that the op has to read and write, or 0 if no backend was fit to be timed.
    pub bytes: usize,
    /// Its speed, or why it has none.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// A speed, or the reason for giving none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The output was right, and then the kernel was timed.
    Timed(Speed),
    /// The output was wrong, or there was none.
    Failed {
        /// What went wrong.
        reason: String,
    },
    /// The backend is emulated, does not offer this variant, or cannot time its kernel.
    NotTimed {
        /// Which of those.
        reason: String,
    },
}

impl Outcome {
    /// Why there is no speed, if there is none.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Timed(_) => None,
            Self::Failed { reason } | Self::NotTimed { reason } => Some(reason),
        }
    }
}

/// How fast a kernel ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speed {
    /// The time of one call.
    pub time: Timing,
    /// Bytes read and written in the median time, in units of 10^9 a second.
    pub gb_per_s: f64,
    /// For a matmul, its multiplications and additions in the same units. `gb_per_s` then counts
    /// only the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gop_per_s: Option<f64>,
    /// How many times faster it was than each baseline that was timed on the same workload.
    pub speedups: BTreeMap<String, f64>,
    /// The bandwidth of a copy that moves as many bytes, in the memory that the kernel uses.
    pub copy_gb_per_s: f64,
    /// `gb_per_s` over `copy_gb_per_s`.
    pub copy_share: f64,
    /// Whether that copy was in device memory.
    pub on_device: bool,
}

/// The distribution of some calls' times, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timing {
    /// The number of calls.
    pub samples: usize,
    /// A quarter of the calls were faster than this.
    pub lower_quartile: f64,
    /// Half were faster than this.
    pub median: f64,
    /// Three quarters were faster than this.
    pub upper_quartile: f64,
}

impl Timing {
    /// `None` if there are no samples, or the median is too short for the clock.
    pub(crate) fn of(samples: &[Duration]) -> Option<Self> {
        let mut seconds: Vec<f64> = samples.iter().map(Duration::as_secs_f64).collect();
        seconds.sort_by(f64::total_cmp);
        let last = seconds.len().checked_sub(1)?;
        let [lower_quartile, median, upper_quartile] = [0.25, 0.5, 0.75].map(|share| {
            let position = share * last as f64;
            let (below, above) = (seconds[position as usize], seconds[position.ceil() as usize]);
            below + (above - below) * position.fract()
        });
        (median > 0.0).then_some(Self {
            samples: seconds.len(),
            lower_quartile,
            median,
            upper_quartile,
        })
    }

    /// Half the distance between the quartiles, as a share of the median.
    pub fn spread(&self) -> f64 {
        (self.upper_quartile - self.lower_quartile) / 2.0 / self.median
    }

    pub(crate) fn gb_per_s(&self, bytes: usize) -> f64 {
        bytes as f64 / self.median / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_are_interpolated_and_ignore_an_outlier() {
        let timing = Timing::of(&[900, 2, 8, 4, 6, 10].map(Duration::from_secs)).unwrap();
        assert_eq!((timing.lower_quartile, timing.median, timing.upper_quartile), (4.5, 7.0, 9.5));
        assert_eq!(timing.spread(), 2.5 / 7.0);
        assert_eq!(timing.gb_per_s(14_000_000_000), 2.0);
    }

    #[test]
    fn no_time_gives_no_timing() {
        assert_eq!(Timing::of(&[]), None);
        assert_eq!(Timing::of(&[Duration::ZERO]), None);
    }
}
