//! A named mistake, as it is reported.

use serde::{Deserialize, Serialize};

use crate::op::Variant;

/// A named mistake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The fault's name in the catalogue.
    pub fault: String,
    /// What the kernel does, starting with a verb.
    pub summary: String,
    /// The usual fix.
    pub fix: String,
    /// A public report of the same kind of fault.
    pub link: Option<String>,
}

impl From<&Variant> for Diagnosis {
    fn from(fault: &Variant) -> Self {
        Self {
            fault: fault.id.clone(),
            summary: fault.summary.clone(),
            fix: fault.fix.unwrap_or_default().to_owned(),
            link: fault.link.clone(),
        }
    }
}
