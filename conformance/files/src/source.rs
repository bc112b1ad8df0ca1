//! An open file that any number of threads read at explicit offsets.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use memmap2::Mmap;

use crate::error::Doing;
use crate::work::BLOCK;
use crate::{Problem, Result, mapping};

/// Streaming reads copy into small buffers instead of mapping the file. That keeps resident memory
/// flat, aligns data that the file does not, and makes a file that shrinks an error, not a signal.
#[derive(Debug)]
pub(crate) struct Source {
    file: File,
    path: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
    mapping: OnceLock<Mmap>,
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        // Asked first, because opening a pipe waits for its writer.
        let kind = path.metadata().doing("open", path)?;
        if !kind.is_file() {
            let found = if kind.is_dir() { "a folder" } else { "a pipe or device" };
            return Err(Problem::WrongKind { expected: "a file", found: found.into() }.at(path));
        }
        Self::new(File::open(path).doing("open", path)?, path)
    }

    /// An open file, which messages call `path`.
    pub(crate) fn new(file: File, path: &Path) -> Result<Arc<Self>> {
        let facts = file.metadata().doing("read", path)?;
        let (len, modified) = (facts.len(), facts.modified().ok());
        Ok(Arc::new(Self { file, path: path.to_owned(), len, modified, mapping: OnceLock::new() }))
    }

    /// Refuses a file that was written since it was opened. A write sets the time before it moves
    /// any data, so asking after each read means that old and new bytes are never mixed.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        let facts = self.file.metadata().doing("read", &self.path)?;
        if facts.len() == self.len && facts.modified().ok() == self.modified {
            return Ok(());
        }
        Err(Problem::Changed.at(&self.path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Refuses a file that ends before `end`, where `what` ends.
    pub(crate) fn require(&self, end: u64, what: &str) -> Result<()> {
        if end <= self.len {
            return Ok(());
        }
        Err(self.truncated(format!("the end of {what} at byte {end}")))
    }

    pub(crate) fn truncated(&self, missing: impl Into<String>) -> crate::Error {
        Problem::Truncated { missing: missing.into(), found: self.len }.at(&self.path)
    }

    pub(crate) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_runs([(offset, buffer)].into_iter())
    }

    /// Fills each buffer from its offset.
    pub(crate) fn read_runs<'a>(
        &self,
        mut runs: impl Iterator<Item = (u64, &'a mut [u8])>,
    ) -> Result<()> {
        let read = runs.try_for_each(|(offset, buffer)| self.cursor(offset).read_exact(buffer));
        self.require_unchanged()?;
        read.doing("read", &self.path)
    }

    /// Up to `limit` bytes from `offset`.
    pub(crate) fn read_up_to(&self, offset: u64, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.saturating_sub(offset).min(limit as u64) as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Gives `visit` a range of the file block by block, for as long as it returns true.
    pub(crate) fn stream(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&mut [u8]) -> Result<bool>,
    ) -> Result<()> {
        let next_len = |range: &Range<u64>| (range.end - range.start).min(BLOCK as u64) as usize;
        let mut buffer = vec![0; next_len(&range)];
        while !range.is_empty() {
            let block = &mut buffer[..next_len(&range)];
            self.read_at(range.start, block)?;
            range.start += block.len() as u64;
            if !visit(block)? {
                break;
            }
        }
        Ok(())
    }

    /// The whole file as memory, for reads that jump about.
    pub(crate) fn mapped(&self) -> Result<&Mmap> {
        if let Some(mapping) = self.mapping.get() {
            return Ok(mapping);
        }
        let mapping = mapping::map(&self.file).doing("map", &self.path)?;
        if (mapping.len() as u64) < self.len {
            return Err(Problem::Changed.at(&self.path));
        }
        Ok(self.mapping.get_or_init(|| mapping))
    }

    pub(crate) fn cursor(&self, offset: u64) -> Cursor<'_> {
        Cursor { source: self, offset }
    }
}

/// A position of its own in a [`Source`].
#[derive(Clone, Debug)]
pub(crate) struct Cursor<'a> {
    source: &'a Source,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(&self.source.file, buffer, self.offset)?;
        #[cfg(windows)]
        let count =
            std::os::windows::fs::FileExt::seek_read(&self.source.file, buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.offset.checked_add_signed(step),
            SeekFrom::End(step) => self.source.len.checked_add_signed(step),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
