//! The numbers, strings and lists of a GGUF header.

use std::io::{BufReader, ErrorKind, Read};

use crc32fast::Hasher as Crc;

use crate::error::{Doing, quoted};
use crate::source::{Cursor, Source};
use crate::{Error, Problem, Result, limits};

const STRING: u32 = 8;
const LIST: u32 = 9;

/// Longer lists, such as a vocabulary, are given by their length and a checksum.
const LISTED: u64 = 8;

/// Reads a header from its start, and never past the file or the limit on headers.
pub(super) struct Reader<'a> {
    source: &'a Source,
    bytes: BufReader<Cursor<'a>>,
    pub(super) position: u64,
    /// The checksum of what was read since the current list began.
    crc: Crc,
}

impl<'a> Reader<'a> {
    pub(super) fn new(source: &'a Source) -> Self {
        let bytes = BufReader::with_capacity(1 << 16, source.cursor(0));
        Self { source, bytes, position: 0, crc: Crc::new() }
    }

    pub(super) fn refuse(&self, problem: Problem) -> Error {
        problem.at(self.source.path())
    }

    fn require(&self, count: u64) -> Result<()> {
        let end = self.position.saturating_add(count);
        if end > limits::HEADER_BYTES as u64 {
            let what = format!("a GGUF header of at least {end} bytes");
            return Err(self.refuse(Problem::over_limit(what, limits::HEADER_BYTES)));
        }
        self.source.require(end, "a field of the header")
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.require(buffer.len() as u64)?;
        match self.bytes.read_exact(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                return Err(self.refuse(Problem::Changed));
            }
            read => read.doing("read", self.source.path())?,
        }
        self.position += buffer.len() as u64;
        self.crc.update(buffer);
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        let len = self.u64()?;
        self.require(len)?;
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// A key or a tensor's name.
    pub(super) fn name(&mut self) -> Result<String> {
        let place = format!("the name at byte {}", self.position);
        String::from_utf8(self.string()?).map_err(|error| {
            let found = quoted(&String::from_utf8_lossy(error.as_bytes()));
            self.refuse(Problem::invalid(place, "UTF-8", found))
        })
    }

    /// The value under `key`, as text.
    pub(super) fn value(&mut self, key: &str) -> Result<String> {
        let kind = self.u32()?;
        self.crc = Crc::new();
        self.value_of(kind, key, 0)
    }

    fn value_of(&mut self, kind: u32, key: &str, depth: usize) -> Result<String> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.array()?).to_string(),
            1 => i8::from_le_bytes(self.array()?).to_string(),
            2 => u16::from_le_bytes(self.array()?).to_string(),
            3 => i16::from_le_bytes(self.array()?).to_string(),
            4 => self.u32()?.to_string(),
            5 => i32::from_le_bytes(self.array()?).to_string(),
            6 => format!("{:?}", f32::from_le_bytes(self.array()?)),
            7 => (self.array()? != [0]).to_string(),
            // Tokens are often fragments of characters.
            STRING => String::from_utf8_lossy(&self.string()?).into_owned(),
            LIST => self.list(key, depth)?,
            10 => self.u64()?.to_string(),
            11 => i64::from_le_bytes(self.array()?).to_string(),
            12 => format!("{:?}", f64::from_le_bytes(self.array()?)),
            _ => {
                let field = format!("metadata {}", quoted(key));
                return Err(self.refuse(Problem::invalid(field, "a type from 0 to 12", kind)));
            }
        })
    }

    fn list(&mut self, key: &str, depth: usize) -> Result<String> {
        if depth >= limits::DEPTH {
            let what = format!("the nesting of metadata {}", quoted(key));
            return Err(self.refuse(Problem::over_limit(what, limits::DEPTH)));
        }
        let kind = self.u32()?;
        let count = self.u64()?;
        // An item takes at least one byte.
        self.require(count)?;
        let mut items = Vec::new();
        for _ in 0..count {
            let item = self.value_of(kind, key, depth + 1)?;
            if count <= LISTED {
                items.push(if kind == STRING { quoted(&item) } else { item });
            }
        }
        Ok(match count {
            0..=LISTED => format!("[{}]", items.join(", ")),
            _ => format!("a list of {count}, with CRC {:08x}", self.crc.clone().finalize()),
        })
    }
}
