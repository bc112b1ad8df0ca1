//! Every op.

pub(crate) mod about;
mod b93;
mod cast;
mod f16_error;
mod file;
mod formats;
mod gguf;
mod invalid;
mod lens;
mod matmul;
mod patch;
mod quant;
mod scan;
mod staged;
mod state;
mod table;

use std::sync::LazyLock;

use bitexact_api::{BackendError, Case};

pub use self::quant::add_descriptions;
use crate::error::Error;
use crate::op::{Answer, Op};
use crate::selection::glob_matches;
use crate::text;

/// Every op, in the order of reports.
pub(crate) fn all() -> &'static [&'static dyn Op] {
    static ALL: LazyLock<Vec<&dyn Op>> = LazyLock::new(|| {
        let single: &[&dyn Op] =
            &[&f16_error::F16Error, &lens::Mean, &table::Rows, &patch::Scatter];
        [
            cast::OPS,
            single,
            state::OPS,
            &[&scan::Scan],
            b93::OPS,
            formats::FP8_OPS,
            gguf::OPS,
            formats::MX_OPS,
            quant::OPS,
            matmul::OPS,
            file::OPS,
        ]
        .concat()
    });
    &ALL
}

pub(crate) fn named(name: &str) -> Option<&'static dyn Op> {
    all().iter().copied().find(|op| op.name() == name)
}

/// The op of this name, or an error that suggests one.
pub(crate) fn require(name: &str) -> Result<&'static dyn Op, Error> {
    named(name).ok_or_else(|| Error(format!("no op is named {name:?}{}", hint_for(name))))
}

fn hint_for(mistyped: &str) -> String {
    let hint = text::suggestion(mistyped, op_names());
    if hint.is_empty() { "; `bitexact list` shows them".to_owned() } else { hint }
}

/// The outputs that the oracle gives for a case, or `Rejects` if the case is invalid. Where an op
/// allows several answers, this is one of them.
pub fn expected(case: &Case) -> Answer {
    let op = require(&case.op).map_err(|error| BackendError::Unsupported(error.0))?;
    op.oracle(case)
}

/// The name of every op.
pub fn op_names() -> Vec<&'static str> {
    all().iter().map(|op| op.name()).collect()
}

/// The inputs, outputs, attributes, dtypes and axes of every op, by its name.
pub fn signatures() -> serde_json::Value {
    all().iter().map(|op| (op.name(), op.signature().to_json())).collect()
}

/// The ops that match any of the globs, or all if there are none. A glob must match something.
pub(crate) fn select_ops(globs: &[String]) -> Result<Vec<&'static dyn Op>, Error> {
    if let Some(glob) =
        globs.iter().find(|glob| !op_names().iter().any(|name| glob_matches(glob, name)))
    {
        return Err(Error(format!("no op matches {glob:?}{}", hint_for(glob))));
    }
    let is_selected =
        |op: &&dyn Op| globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, op.name()));
    Ok(all().iter().copied().filter(is_selected).collect())
}
