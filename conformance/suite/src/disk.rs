//! Reading text as people save it, and writing files that are never seen half-written.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::error::Error;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|error| Error::in_file(path, error))
}

/// UTF-8 text without its byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = read(path)?;
    if bytes.starts_with(&[0xFF, 0xFE]) || bytes.starts_with(&[0xFE, 0xFF]) {
        return Err(Error::in_file(path, "expected UTF-8 text, found UTF-16"));
    }
    let text = String::from_utf8(bytes)
        .map_err(|error| Error::in_file(path, format_args!("expected UTF-8 text: {error}")))?;
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}

fn staged(path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    // A temporary file is private by default, and a report is meant to be shared.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// Writes a file in one step, replacing any that is there.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let written = staged(path, bytes).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).map_err(|error| Error::in_file(path, error))
}

/// Writes a new file in one step. It is no error if the same bytes are already there.
pub(crate) fn create(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    match staged(path, bytes).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Ok(_) => Ok(()),
        Err(_) if fs::read(path).is_ok_and(|existing| existing == bytes) => Ok(()),
        Err(error) => Err(Error::in_file(path, error)),
    }
}

/// A path as a report holds it: from the working folder if it lies under that, so that a report made
/// in CI is of use in another checkout.
pub(crate) fn portable(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = path.strip_prefix(here).unwrap_or(path);
    // A name that starts with a dash would be taken for an option.
    if relative.to_string_lossy().starts_with('-') {
        Path::new(".").join(relative)
    } else {
        relative.to_owned()
    }
}
