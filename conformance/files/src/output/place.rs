//! The folder and the names around an output.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::IfPresent;
use super::unfinished::Unfinished;
use crate::error::Doing;
use crate::{Problem, Result};

pub(super) const TEMPORARY_SUFFIX: &str = ".partial";

/// How the hidden names for this destination start. Its own name might make them too long.
pub(super) fn temporary_prefix(destination: &Path) -> String {
    format!(".bitexact-{:08x}-", crc32fast::hash(super::file_name(destination).as_bytes()))
}

pub(super) fn folder_of(destination: &Path) -> &Path {
    destination.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

/// One spelling for every path to a destination whose folder exists.
pub(super) fn resolve(destination: &Path) -> Result<PathBuf> {
    let folder = folder_of(destination).canonicalize().doing("find the folder of", destination)?;
    Ok(folder.join(destination.file_name().unwrap_or_default()))
}

/// Locks the folders of these destinations against other runs, where the file system can.
pub(super) fn take_turn<'a>(destinations: impl IntoIterator<Item = &'a Path>) -> Vec<File> {
    // The wait has an end, because the lock may be the user's own, as under `flock FOLDER`.
    let deadline = Instant::now() + Duration::from_secs(5);
    let folders = destinations.into_iter().filter_map(|path| folder_of(path).canonicalize().ok());
    // Every run locks in the same order.
    let folders: BTreeSet<PathBuf> = folders.collect();
    let folders: Vec<File> = folders.iter().filter_map(|path| File::open(path).ok()).collect();
    for folder in &folders {
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    folders
}

/// The input that `path` is a name for, through any link.
fn input_at<'a>(path: &Path, inputs: &[&'a Path]) -> Option<&'a Path> {
    // Comparing opens both files, and opening a pipe would wait.
    let same = |input: &&Path| {
        path.is_file() && input.is_file() && same_file::is_same_file(path, input).unwrap_or(false)
    };
    inputs.iter().copied().find(same)
}

/// Refuses a destination that may not be written, before any work is done.
pub(super) fn check(destination: &Path, inputs: &[&Path], if_present: IfPresent) -> Result<()> {
    let names_a_folder = destination.file_name().is_none()
        || destination.to_string_lossy().ends_with(std::path::is_separator);
    let problem = if let Some(input) = input_at(destination, inputs) {
        Problem::SameFile { other: input.to_owned() }
    } else if names_a_folder || destination.is_dir() {
        Problem::WrongKind { expected: "a name for a file", found: "a folder".into() }
    } else if destination.symlink_metadata().is_ok() && if_present == IfPresent::Refuse {
        Problem::Exists
    } else {
        return Ok(());
    };
    Err(problem.at(destination))
}

/// Folders that were made for outputs. Those that end up empty are removed again.
pub(super) struct MadeFolders {
    deepest_first: Vec<Unfinished>,
    /// Held so that folders made earlier, which may contain these, go later.
    _earlier: Option<Arc<Self>>,
}

impl Drop for MadeFolders {
    fn drop(&mut self) {
        for folder in &self.deepest_first {
            let _ = fs::remove_dir(folder.path());
        }
    }
}

pub(super) fn make_folders(
    destination: &Path,
    earlier: Option<Arc<MadeFolders>>,
) -> Result<Arc<MadeFolders>> {
    let mut made = MadeFolders { deepest_first: Vec::new(), _earlier: earlier };
    let mut folder = PathBuf::new();
    for part in folder_of(destination) {
        folder.push(part);
        match fs::create_dir(&folder) {
            Ok(()) => made.deepest_first.insert(
                0,
                Unfinished::new(&std::path::absolute(&folder).unwrap_or(folder.clone())),
            ),
            Err(_) if folder.is_dir() => {}
            failed => failed.doing("make the folder of", destination)?,
        }
    }
    Ok(Arc::new(made))
}

/// Removes what killed runs left for this destination. A live run holds a lock on its file.
pub(super) fn remove_abandoned(destination: &Path, inputs: &[&Path]) {
    let prefix = temporary_prefix(destination);
    for entry in folder_of(destination).read_dir().into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        if name.starts_with(&prefix)
            && name.ends_with(TEMPORARY_SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && input_at(&path, inputs).is_none()
            && File::open(&path).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(path);
        }
    }
}
