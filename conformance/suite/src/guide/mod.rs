//! For finding one's way: `list`, `explain` and `init`, all made from the suite's own data.

mod formats;
mod list;
mod ops;
mod starter;
mod topic;

use bitexact_api::quant::Catalogue;

pub use self::list::{contents, contents_in_words};
pub use self::starter::{Language, write_starter};
pub use self::topic::Topic;
use crate::error::Error;
use crate::text::suggestion;

/// All that has this name: an op, a format, a dialect or a fault.
pub fn explain(name: &str, catalogue: &Catalogue) -> Result<Vec<Topic>, Error> {
    let topics = [
        ops::op(name),
        formats::described(name, catalogue),
        formats::gguf_type(name),
        formats::float_type(name),
        formats::dialect(name, catalogue),
        ops::dialect_value(name),
        ops::fault(name),
    ];
    let topics = Vec::from_iter(topics.into_iter().flatten());
    if !topics.is_empty() {
        return Ok(topics);
    }
    let known = [ops::names(), formats::names(catalogue)].concat();
    let hint = Some(suggestion(name, known.iter().map(String::as_str)));
    let hint = hint.filter(|hint| !hint.is_empty());
    Err(Error(format!(
        "expected an op, a format, a dialect or a fault, found {name:?}{}",
        hint.as_deref().unwrap_or("; `bitexact list` and `bitexact mutants` show them")
    )))
}
