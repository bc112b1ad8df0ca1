//! Every op.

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

pub use self::quant::add_descriptions;
use crate::error::Error;
use crate::op::Op;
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
        let hint = Some(text::suggestion(glob, op_names())).filter(|hint| !hint.is_empty());
        return Err(Error(format!(
            "no op matches {glob:?}{}",
            hint.as_deref().unwrap_or("; `bitexact list` shows them")
        )));
    }
    let is_selected =
        |op: &&dyn Op| globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, op.name()));
    Ok(all().iter().copied().filter(is_selected).collect())
}
