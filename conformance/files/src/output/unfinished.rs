//! The hidden files and new folders of this process, for a signal handler's thread to remove.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use crate::work::lock;

static PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Shared by whoever makes or changes names, and taken for good by [`abandon_outputs`].
static GATE: RwLock<()> = RwLock::new(());

/// Puts off [`abandon_outputs`] for as long as it is held.
pub(super) fn changing_names() -> RwLockReadGuard<'static, ()> {
    GATE.read().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a path on the list until it is dropped.
pub(super) struct Unfinished(PathBuf);

impl Unfinished {
    pub(super) fn new(path: &Path) -> Self {
        lock(&PATHS).insert(path.to_owned());
        Self(path.to_owned())
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        lock(&PATHS).remove(&self.0);
    }
}

/// Removes every unfinished output, for a process that is about to end, as on Ctrl-C.
///
/// Outputs that are already getting their names get all of them first. Afterwards, any call that
/// would start or publish an output waits for ever. Call it from a thread, not a signal handler.
pub fn abandon_outputs() {
    std::mem::forget(GATE.write());
    // A path sorts after its folder, so each folder is empty by the time it is reached.
    for path in lock(&PATHS).iter().rev() {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
    }
}
