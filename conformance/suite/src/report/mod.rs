//! One versioned model of a run's results, and the forms in which it is shown.

mod diff;
mod evidence_index;
mod failure;
mod folder;
mod html;
mod junit;
mod markdown;
mod merge;
mod model;
mod number;
mod parts;
mod remarks;
mod terminal;
mod verdict;
mod wording;

pub use self::diff::ReportDiff;
pub(crate) use self::evidence_index::EvidenceIndex;
pub use self::failure::Diagnosis;
pub(crate) use self::failure::Failure;
pub use self::folder::ReportFolder;
pub(crate) use self::model::{
    BackendReport, ClassReport, Coverage, Declined, Evidence, ExpectationReport, OpReport, Status,
};
pub use self::model::{Report, SCHEMA_VERSION};
pub(crate) use self::number::fraction_bits;
pub(crate) use self::verdict::attribute_keys;
