//! One versioned model of a run's results, and the forms in which it is shown.

mod diff;
mod evidence_index;
mod failure;
mod folder;
mod html;
mod junit;
mod map;
mod markdown;
mod merge;
mod model;
mod number;
mod parts;
mod remarks;
mod score;
mod terminal;
mod timing_tables;
mod timings;
mod verdict;
mod wording;

pub use self::diff::ReportDiff;
pub(crate) use self::evidence_index::EvidenceIndex;
pub(crate) use self::failure::Failure;
pub use self::folder::ReportFolder;
pub(crate) use self::model::{
    BackendReport, ClassReport, Coverage, Declined, Evidence, ExpectationReport, OpReport, Status,
};
pub use self::model::{Report, SCHEMA_VERSION};
pub(crate) use self::score::Mutant;
pub use self::score::MutationScore;
pub use self::timings::{BenchResults, Measurement, Outcome, Speed, Timing};
