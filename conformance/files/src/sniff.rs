//! Tells what a file is from its first bytes, whatever its name says.

use crate::error::quoted;
use crate::source::Source;
use crate::{Error, Problem, Result, limits};

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// The number that `torch.save` pickled first before it wrote zip archives.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Safetensors,
    Zip,
    LegacyTorch,
    Json,
    B93,
    Gguf,
    /// Something that is often mistaken for one of ours, described.
    Foreign(&'static str),
    /// Anything else, by its first bytes.
    Unknown(String),
}

/// Whether a file surely holds tensors. [`Kind`] also gives damaged files the benefit of the doubt.
pub(crate) fn holds_tensors(head: &[u8]) -> bool {
    match Kind::of_bytes(head) {
        Kind::Safetensors => head.get(8..).is_some_and(|rest| rest.starts_with(b"{")),
        Kind::Zip => head.windows(8).any(|bytes| bytes == b"data.pkl"),
        kind => matches!(kind, Kind::LegacyTorch | Kind::Gguf),
    }
}

impl Kind {
    pub(crate) fn of(source: &Source) -> Result<Self> {
        Ok(Self::of_bytes(&source.read_up_to(0, 512)?))
    }

    pub(crate) fn of_bytes(head: &[u8]) -> Self {
        let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start();
        let text_starts = |prefix: &str| text.starts_with(prefix.as_bytes());
        let (length, rest) = match head.split_first_chunk() {
            Some((length, rest)) => (u64::from_le_bytes(*length), rest),
            None => (u64::MAX, head),
        };
        let header_follows = rest.trim_ascii_start().first().is_none_or(|&byte| byte == b'{');
        if length <= limits::HEADER_BYTES as u64 && header_follows {
            return Self::Safetensors;
        }
        match head {
            [] => Self::Foreign("an empty file, as after a failed download"),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            [0x80, ..] if head.windows(10).take(16).any(|bytes| bytes == LEGACY_MAGIC) => {
                Self::LegacyTorch
            }
            [b'G', b'G', b'U', b'F', ..] => Self::Gguf,
            [b'l', b'm', b'g', b'g', ..]
            | [b'f', b'm', b'g', b'g', ..]
            | [b't', b'j', b'g', b'g', ..] => {
                Self::Foreign("a GGML file, which is the format that GGUF replaced")
            }
            [0x80, 2..=5, ..] => Self::Foreign("a pickle that torch.save did not write"),
            [0x1F, 0x8B, 8, ..] => Self::Foreign("a gzip archive; unpack it first"),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Foreign("a single NumPy array"),
            [0x89, b'H', b'D', b'F', ..] => Self::Foreign("an HDF5 file"),
            _ if head.get(257..262) == Some(b"ustar") => Self::Foreign("a tar archive"),
            _ if text_starts("version https://") => Self::Foreign(
                "a Git LFS pointer in place of the file itself; fetch that with `git lfs pull`",
            ),
            _ if text_starts("<") && !head.contains(&0) => {
                Self::Foreign("an HTML or XML page, such as a server's error page")
            }
            _ if text_starts("B93Q1\\") => Self::B93,
            _ if ["{", "[", "\""].into_iter().any(text_starts) && !head.contains(&0) => Self::Json,
            [0xFF, 0xFE, b'{' | b'[', 0, ..] | [0xFE, 0xFF, 0, b'{' | b'[', ..] => Self::Json,
            // A damaged length or header is best explained by the safetensors reader.
            _ if rest.starts_with(b"{\"")
                || (1..=limits::HEADER_BYTES as u64).contains(&length) =>
            {
                Self::Safetensors
            }
            _ if head.len() < 8 && head.contains(&0) => Self::Safetensors,
            _ if head.iter().all(|&byte| byte == 0) => {
                Self::Foreign("only zeros at the start, as in an unfinished download")
            }
            _ => Self::Unknown(quoted(&String::from_utf8_lossy(&head[..head.len().min(40)]))),
        }
    }

    /// The problem of finding this where `expected` belongs.
    pub(crate) fn instead_of(self, expected: &'static str) -> Problem {
        let found = match self {
            Self::Safetensors => "a safetensors file".into(),
            Self::Zip => "a zip archive, such as a .pt or .npz file".into(),
            Self::LegacyTorch => "a PyTorch file".into(),
            Self::Json => "JSON text".into(),
            Self::B93 => "B93Q1 text; decode it first".into(),
            Self::Gguf => "a GGUF file".into(),
            Self::Foreign(description) => description.into(),
            Self::Unknown(start) => format!("a file that starts {start}"),
        };
        Problem::WrongKind { expected, found }
    }

    /// Refuses a file of any other kind, saying what it is.
    pub(crate) fn require(self, source: &Source, expected: &'static str) -> Result<(), Error> {
        match Self::of(source)? {
            kind if kind == self => Ok(()),
            other => Err(other.instead_of(expected).at(source.path())),
        }
    }
}
