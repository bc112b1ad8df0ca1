//! A file that is being written under a hidden name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crc32fast::Hasher as Crc;
use tempfile::NamedTempFile;

use super::flusher::Flusher;
use super::place::{self, MadeFolders};
use super::unfinished::Unfinished;
use super::{IfPresent, Inputs, Step, reach};
use crate::error::Doing;
use crate::source::Source;
use crate::work::{join, lock};
use crate::{Problem, Result};

/// Any number of threads fill it, each byte once and in any order. Dropping it removes the file.
pub(crate) struct Staged {
    temporary: NamedTempFile,
    destination: PathBuf,
    if_present: IfPresent,
    /// The end and the CRC of each stretch that has been written, by its start.
    written: Mutex<BTreeMap<u64, (u64, Crc)>>,
    flusher: Mutex<Flusher>,
    made: Arc<MadeFolders>,
    inputs: Arc<Inputs>,
    _listed: Unfinished,
}

/// A file that has been checked and synced, and only lacks its name.
#[must_use]
pub(crate) struct Sealed {
    pub(super) temporary: NamedTempFile,
    pub(super) destination: PathBuf,
    pub(super) if_present: IfPresent,
    pub(super) made: Arc<MadeFolders>,
    pub(super) inputs: Arc<Inputs>,
    _listed: Unfinished,
    pub(crate) len: u64,
}

impl Staged {
    pub(super) fn create(
        destination: &Path,
        if_present: IfPresent,
        made: Arc<MadeFolders>,
        inputs: Arc<Inputs>,
    ) -> Result<Self> {
        let prefix = place::temporary_prefix(destination);
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).suffix(place::TEMPORARY_SUFFIX);
        // Opened here, because tempfile's own files are readable by their owner alone.
        let open = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let temporary = reach(Step::Create, destination)
            .and_then(|()| builder.make_in(place::folder_of(destination), open))
            .doing("create", destination)?;
        // Where there are no locks, no other run can take this file for abandoned either.
        let _ = temporary.as_file().try_lock();
        let destination = destination.to_owned();
        let (written, flusher) = Default::default();
        let _listed = Unfinished::new(temporary.path());
        Ok(Self { temporary, destination, if_present, written, flusher, made, inputs, _listed })
    }

    pub(crate) fn destination(&self) -> &Path {
        &self.destination
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.put(offset, bytes).doing("write", &self.destination)
    }

    /// Writes from the start, in order.
    pub(crate) fn writer(&self) -> impl Write {
        Writer { staged: self, offset: Some(0) }
    }

    fn put(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let mut crc = Crc::new();
        crc.update(bytes);
        // File systems let one write into a file at a time anyway.
        let mut written = lock(&self.written);
        reach(Step::Write, &self.destination)?;
        let mut file = self.temporary.as_file();
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)?;
        lock(&self.flusher).wrote(file, bytes.len())?;

        let mut end = offset + bytes.len() as u64;
        if let Some((later_end, later)) = written.remove(&end) {
            crc.combine(&later);
            end = later_end;
        }
        match written.range_mut(..offset).next_back() {
            Some((_, earlier)) if earlier.0 == offset => {
                earlier.0 = end;
                earlier.1.combine(&crc);
            }
            _ => drop(written.insert(offset, (end, crc))),
        }
        Ok(())
    }

    /// A small file, whole.
    pub(crate) fn seal_with(self, bytes: &[u8]) -> Result<Sealed> {
        self.write_at(0, bytes)?;
        Ok(self.seal(|_| Ok(()))?.0)
    }

    /// Syncs the file, and meanwhile checks that it reads back as written and passes `check`.
    pub(crate) fn seal<T>(
        self,
        check: impl FnOnce(&Arc<Source>) -> Result<T>,
    ) -> Result<(Sealed, T)> {
        let (file, path) = (self.temporary.as_file(), &self.destination);
        let copy = reach(Step::Check, path).and_then(|()| file.try_clone());
        let stored = Source::new(copy.doing("read back", path)?, path)?;
        let flusher = std::mem::take(&mut *lock(&self.flusher));
        let sync = || {
            let synced = reach(Step::Sync, path).and_then(|()| file.sync_all());
            flusher.finish().and(synced).doing("sync", path)
        };
        let (synced, (intact, checked)) =
            join(sync, || join(|| self.check_intact(&stored), || check(&stored)));
        let checked = synced.and(intact).and(checked)?;

        let Self { temporary, destination, if_present, made, inputs, _listed, .. } = self;
        let len = stored.len();
        Ok((Sealed { temporary, destination, if_present, made, inputs, _listed, len }, checked))
    }

    fn check_intact(&self, stored: &Source) -> Result<()> {
        let mut crc = Crc::new();
        stored.stream(0..stored.len(), |block| {
            crc.update(block);
            Ok(true)
        })?;
        let describe = |start: u64, end: u64, crc: &Crc| {
            format!("bytes {start} to {end} with CRC {:08x}", crc.clone().finalize())
        };
        let written = lock(&self.written);
        let stretches =
            written.iter().take(2).map(|(&start, (end, crc))| describe(start, *end, crc));
        let expected = stretches.collect::<Vec<_>>().join(" and ");
        match describe(0, stored.len(), &crc) {
            found if found == expected => Ok(()),
            found => {
                Err(Problem::invalid("the file as read back", expected, found).at(stored.path()))
            }
        }
    }
}

struct Writer<'a> {
    staged: &'a Staged,
    /// None once an error has been returned. What comes after that is dropped, because a zip writer
    /// tries to finish as it is dropped, and prints its own complaint if it cannot.
    offset: Option<u64>,
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(offset) = self.offset.take() {
            self.staged.put(offset, bytes)?;
            self.offset = Some(offset + bytes.len() as u64);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
