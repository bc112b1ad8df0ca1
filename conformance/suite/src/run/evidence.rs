//! A backend's actual outputs, saved as case files that any machine can judge again.

use std::path::Path;

use bitexact_api::BackendError;

use crate::error::Error;
use crate::op::{Answer, Op, Trial};
use crate::report::Evidence;
use crate::{case_file, disk, text};

/// Saves one call under the report's folder. An error has no outputs to save, and a scan of several
/// tokens outside the exact class is saved through the calls that run it token by token.
pub(super) fn save(
    folder: &Path,
    backend: &str,
    op: &dyn Op,
    class: &str,
    mut trial: Trial,
    answer: &Answer,
) -> Result<Option<Evidence>, Error> {
    let contract = op
        .contract_of_call(&trial.case)
        .filter(|_| matches!(answer, Ok(_) | Err(BackendError::Rejects(_))));
    let Some(contract) = contract else { return Ok(None) };
    trial.contract = contract;
    let bytes = case_file::with_answer(&trial, answer).with_text("backend", backend).to_bytes();
    let sha256 = disk::sha256(&bytes);
    let path = format!(
        "evidence/{}/{}/{class}-{}.safetensors",
        text::slug(backend),
        op.name(),
        &sha256[..16]
    );
    disk::create(&folder.join(&path), &bytes)?;
    Ok(Some(Evidence { path, sha256 }))
}
