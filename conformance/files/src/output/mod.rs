//! Writes outputs so that nothing is lost.
//!
//! A file is written under a hidden name beside its destination, read back, synced, and only then
//! given its name. Of several outputs, the last is the main one, and its name appears last. The
//! others may already be there if their bytes are the same, so a run that was killed between two
//! of them can simply be repeated.

#[cfg(test)]
mod fault_tests;
mod flusher;
mod inputs;
mod place;
mod staged;
mod unfinished;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use inputs::Inputs;
pub(crate) use staged::{Sealed, Staged};
pub use unfinished::abandon_outputs;

use crate::error::Doing;
use crate::source::Source;
use crate::{Problem, Result, hash};

/// What to do about a file that is already at a destination.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfPresent {
    Refuse,
    KeepIfSame,
    Replace,
}

/// The moments at which the tests inject a fault or a kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Create,
    Write,
    Check,
    Sync,
    Publish,
    SyncFolder,
}

#[cfg(test)]
use fault_tests::reach;

#[cfg(not(test))]
fn reach(_step: Step, _destination: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// Starts one new file.
pub(crate) fn stage_one(destination: &Path, inputs: &[impl AsRef<Path>]) -> Result<Staged> {
    Ok(stage(&[], destination, inputs, false)?.1)
}

/// Starts a main output and its companions, none of which may be one of `inputs` or each other.
pub(crate) fn stage(
    companions: &[&Path],
    main: &Path,
    inputs: &[impl AsRef<Path>],
    overwrite: bool,
) -> Result<(Vec<Staged>, Staged)> {
    let inputs: Vec<&Path> = inputs.iter().map(AsRef::as_ref).collect();
    let watched = Arc::new(Inputs::watch(&inputs));
    let _changing = unfinished::changing_names();
    let mut taken: Vec<(PathBuf, &Path)> = Vec::new();
    let mut folders = None;
    let mut start = |destination, if_present| {
        let if_present = if overwrite { IfPresent::Replace } else { if_present };
        // Folders come first, because until then `new/../input` names nothing.
        let made = folders.insert(place::make_folders(destination, folders.clone())?);
        place::check(destination, &inputs, if_present)?;
        let resolved = place::resolve(destination)?;
        if let Some((_, other)) = taken.iter().find(|(known, _)| *known == resolved) {
            return Err(Problem::SameFile { other: other.to_path_buf() }.at(destination));
        }
        taken.push((resolved, destination));
        // Until a rival has locked its new file, that looks abandoned.
        let _turn = place::take_turn([destination]);
        place::remove_abandoned(destination, &inputs);
        Staged::create(destination, if_present, made.clone(), watched.clone())
    };
    let main = start(main, IfPresent::Refuse)?;
    let companions = companions.iter().map(|path| start(path, IfPresent::KeepIfSame));
    Ok((companions.collect::<Result<_>>()?, main))
}

/// Gives each file its name, in order. After a failure, the names that were new are taken back.
pub(crate) fn publish(files: impl IntoIterator<Item = Sealed>) -> Result<()> {
    let files: Vec<Sealed> = files.into_iter().collect();
    files.last().map_or(Ok(()), |main| main.inputs.require_unchanged())?;
    // Runs take turns, so that none comes to rely on a companion that another then takes back.
    let _turn = place::take_turn(files.iter().map(|file| file.destination.as_path()));
    let _changing = unfinished::changing_names();
    let mut new_names = Vec::new();
    let mut folders = Vec::new();
    let outcome = files.into_iter().try_for_each(|file| {
        let Sealed { temporary, destination, if_present, made, .. } = file;
        folders.push(made);
        let is_new = destination.symlink_metadata().is_err();
        let named = reach(Step::Publish, &destination).and_then(|()| match if_present {
            IfPresent::Replace => Ok(temporary.persist(&destination).map(drop)?),
            IfPresent::KeepIfSame if have_same_bytes(&destination, temporary.path()) => Ok(()),
            _ => Ok(temporary.persist_noclobber(&destination).map(drop)?),
        });
        match named {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Problem::Exists.at(&destination));
            }
            named => named.doing("publish", &destination)?,
        }
        new_names.extend(is_new.then(|| destination.clone()));
        sync_folder(&destination).doing("sync the folder of", &destination)
    });
    if outcome.is_err() {
        for name in new_names.iter().rev() {
            let _ = fs::remove_file(name);
        }
    }
    outcome
}

fn have_same_bytes(left: &Path, right: &Path) -> bool {
    let compare = || {
        let (left, right) = (Source::open(left)?, Source::open(right)?);
        Ok(left.len() == right.len() && hash::of_file(&left, &())? == hash::of_file(&right, &())?)
    };
    matches!(compare(), Result::<bool>::Ok(true))
}

/// Makes a new name durable, where the system has a way to.
fn sync_folder(destination: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    reach(Step::SyncFolder, destination)?;
    match fs::File::open(place::folder_of(destination)).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        synced => synced,
    }
}
