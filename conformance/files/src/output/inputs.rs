//! Notices an input that is saved again while an output is made from it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{Problem, Result};

/// What a write to a file, or another file in its place, changes.
#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode, and the time of its last change, which a writer cannot set back.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let facts = path.metadata().ok().filter(|facts| facts.is_file())?;
        Some(Self {
            len: facts.len(),
            modified: facts.modified().ok(),
            #[cfg(unix)]
            inode: (facts.ino(), facts.ctime(), facts.ctime_nsec()),
        })
    }
}

/// The inputs as they were when the work began.
pub(super) struct Inputs(Vec<(PathBuf, Stamp)>);

impl Inputs {
    pub(super) fn watch(paths: &[&Path]) -> Self {
        Self(paths.iter().filter_map(|&path| Some((path.to_owned(), Stamp::of(path)?))).collect())
    }

    /// An input that is gone was still read whole, through its open file.
    pub(super) fn require_unchanged(&self) -> Result<()> {
        match self.0.iter().find(|(path, old)| Stamp::of(path).is_some_and(|new| new != *old)) {
            Some((path, _)) => Err(Problem::Changed.at(path)),
            None => Ok(()),
        }
    }
}
