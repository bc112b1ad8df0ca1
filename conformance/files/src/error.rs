//! What can be wrong with a file, and which file it was.

use std::fmt::{self, Display, Write};
use std::io;
use std::path::{Path, PathBuf};

use bitexact_backend_simd::KernelError;

/// The result of work on files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A problem and the file that has it. It displays as one line with no control characters.
#[derive(Debug)]
pub struct Error(Box<Located>);

#[derive(Debug)]
struct Located {
    path: PathBuf,
    /// The entry of the file, where the problem does not name it.
    entry: Option<String>,
    problem: Problem,
}

impl Error {
    /// The file at fault.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &Problem {
        &self.0.problem
    }

    /// Whether a check ran and did not hold, as opposed to there being no way to run it.
    pub fn is_mismatch(&self) -> bool {
        matches!(self.problem(), Problem::Mismatch { .. })
    }

    pub(crate) fn within(mut self, entry: Option<String>) -> Self {
        self.0.entry = entry;
        self
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = self.0.entry.as_ref().map(|entry| format!("entry {}: ", quoted(entry)));
        let line =
            format!("{}: {}{}", self.path().display(), entry.unwrap_or_default(), self.problem());
        line.chars().try_for_each(|c| match c.is_control() {
            true => c.escape_default().fmt(formatter),
            false => formatter.write_char(c),
        })
    }
}

impl std::error::Error for Error {}

/// One way in which a file is wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Problem {
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
    #[error("expected {expected}, found {found}")]
    WrongKind { expected: &'static str, found: String },
    #[error(
        "the file is truncated, as after an interrupted download: \
         it has {found} bytes, which end before {missing}"
    )]
    Truncated { missing: String, found: u64 },
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: String, limit: u64 },
    #[error("invalid {language} at {place}: expected {expected}, found {found}")]
    Syntax { language: &'static str, place: String, expected: String, found: String },
    #[error("{} appears twice", quoted(name))]
    Duplicate { name: String },
    #[error("{field}: expected {expected}, found {found}")]
    Invalid { field: String, expected: String, found: String },
    #[error("{} starts at data byte {start}, inside the tensor that ends at {end}", tensor(name))]
    Overlap { name: String, start: u64, end: u64 },
    #[error("data bytes {start} to {end} belong to no tensor")]
    Gap { start: u64, end: u64 },
    #[error("there is no {}; {hint}", tensor(name))]
    NoSuchTensor { name: String, hint: String },
    #[error(
        "the pickle asks for {}, which is not part of a plain state dict; nothing was run. \
         Save tensors alone, as with torch.save(model.state_dict(), ...)",
        quoted(name)
    )]
    ForeignObject { name: String },
    #[error("{check}: expected {expected}, found {found}")]
    Mismatch { check: String, expected: String, found: String },
    #[error("the output already exists, and was left as it is")]
    Exists,
    #[error("the output is the same file as {}", other.display())]
    SameFile { other: PathBuf },
    #[error("the file changed while it was being read")]
    Changed,
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error(Box::new(Located { path: path.to_owned(), entry: None, problem: self }))
    }

    pub(crate) fn invalid(
        field: impl Display,
        expected: impl Display,
        found: impl Display,
    ) -> Self {
        let (expected, found) = (expected.to_string(), found.to_string());
        Self::Invalid { field: field.to_string(), expected, found }
    }

    pub(crate) fn mismatch(
        check: impl Display,
        expected: impl Display,
        found: impl Display,
    ) -> Self {
        let (expected, found) = (expected.to_string(), found.to_string());
        Self::Mismatch { check: check.to_string(), expected, found }
    }

    /// A kernel's refusal of some part of `field`.
    pub(crate) fn of_kernel(field: impl Display, cause: KernelError) -> Self {
        match cause {
            KernelError::Element { index, expected, found, .. } => {
                Self::invalid(field, expected, format!("{found} at index {index}"))
            }
            other => Self::invalid(field, "data that fits its description", other),
        }
    }

    /// An invalid field as the failure of a check.
    pub(crate) fn into_mismatch(self) -> Self {
        match self {
            Self::Invalid { field, expected, found } => Self::mismatch(field, expected, found),
            other => other,
        }
    }

    pub(crate) fn over_limit(what: impl Display, limit: usize) -> Self {
        Self::OverLimit { what: what.to_string(), limit: limit as u64 }
    }
}

/// Names the file in a parser's result.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for Result<T, Problem> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|problem| problem.at(path))
    }
}

/// Says what was being done in an I/O result.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Problem::Io { action, cause }.at(path))
    }
}

/// Text from a file, cut short enough for a message.
pub(crate) fn clipped(text: &str) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", clipped(text))
}

pub(crate) fn tensor(name: &str) -> String {
    format!("tensor {}", quoted(name))
}
