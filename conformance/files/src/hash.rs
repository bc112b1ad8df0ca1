//! SHA-256 of files and tensors, and files that are pinned by it.

use std::sync::atomic::{AtomicBool, Ordering};

use sha2::{Digest, Sha256};

use crate::source::Source;
use crate::work::{Progress, join};
use crate::{Problem, Result, StoredTensor};

/// Lower-case hexadecimal.
pub(crate) fn finish(hasher: Sha256) -> String {
    hex::encode(hasher.finalize())
}

pub(crate) fn of_file(source: &Source, progress: &dyn Progress) -> Result<String> {
    of_file_unless(source, progress, &AtomicBool::new(false))
}

fn of_file_unless(source: &Source, progress: &dyn Progress, stop: &AtomicBool) -> Result<String> {
    let mut hasher = Sha256::new();
    source.stream(0..source.len(), |block| {
        hasher.update(&*block);
        progress.advance(block.len() as u64);
        Ok(!stop.load(Ordering::Relaxed))
    })?;
    Ok(finish(hasher))
}

/// The hash of a tensor's row-major bytes.
pub(crate) fn of_tensor(tensor: &StoredTensor, progress: &dyn Progress) -> Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), Default::default());
    for piece in tensor.pieces() {
        let bytes = tensor.read_piece(piece, &mut buffer)?;
        hasher.update(bytes);
        progress.advance(bytes.len() as u64);
    }
    Ok(finish(hasher))
}

/// A file, the hash that it must have, and the field that says so.
pub(crate) struct Pin<'a> {
    pub(crate) file: &'a Source,
    pub(crate) sha256: &'a str,
    pub(crate) field: &'a str,
}

/// Does `work`, which must publish nothing, while the pinned files are hashed.
///
/// A wrong hash is reported in place of whatever it caused. The exception is a problem that says
/// more than the hash can, such as that the file is a Git LFS pointer.
pub(crate) fn pinned<T>(
    pins: &[Pin<'_>],
    progress: &dyn Progress,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let stop = AtomicBool::new(false);
    let check = |pin: &Pin<'_>| match of_file_unless(pin.file, progress, &stop)? {
        found if found == pin.sha256 => Ok(()),
        found => Err(Problem::mismatch(pin.field, pin.sha256, found).at(pin.file.path())),
    };
    let (hashes, done) = join(
        || pins.iter().try_for_each(check),
        || {
            work().inspect_err(|error| {
                use Problem::{Changed, Io, Truncated, WrongKind};
                let says_more = matches!(
                    error.problem(),
                    Changed | Io { .. } | Truncated { .. } | WrongKind { .. }
                );
                stop.store(says_more, Ordering::Relaxed);
            })
        },
    );
    if stop.into_inner() { done } else { hashes.and(done) }
}
