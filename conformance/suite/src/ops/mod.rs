//! Every op.

mod b93;
mod cast;
mod f16_error;
mod file;
mod formats;
mod gguf;
mod invalid;
mod lens;
mod patch;
mod quant;
mod scan;
mod staged;
mod state;
mod table;

use std::sync::LazyLock;

pub use self::quant::add_descriptions;
use crate::op::Op;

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
            file::OPS,
        ]
        .concat()
    });
    &ALL
}

pub(crate) fn named(name: &str) -> Option<&'static dyn Op> {
    all().iter().copied().find(|op| op.name() == name)
}
