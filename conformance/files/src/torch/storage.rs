//! Finds the pickle and the storages in the two containers that `torch.save` writes.

use std::collections::HashMap;
use std::io::Seek;
use std::path::Path;
use std::sync::Arc;

use bitexact_api::Dtype;

use super::{Id, Object, Pickle, globals};
use crate::archive::Archive;
use crate::error::{At, Doing, quoted, tensor};
use crate::source::Source;
use crate::{Problem, Result, limits};

/// The bytes of one storage.
pub(super) struct Place {
    pub(super) source: Arc<Source>,
    pub(super) offset: u64,
    pub(super) len: u64,
}

pub(super) type Storages = HashMap<String, Place>;

/// A pickle's mention of a storage.
pub(super) struct Reference<'a> {
    pub(super) key: &'a str,
    pub(super) dtype: Dtype,
    pub(super) bytes: u64,
    /// The elements to skip. Before PyTorch 0.4 a storage could be a view of another.
    pub(super) offset: usize,
}

impl<'a> Reference<'a> {
    pub(super) fn of(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let Object::Persistent(tuple) = pickle[id] else { return None };
        let &[_, class, key, _, count, ref view @ ..] = pickle.sequence(tuple)? else {
            return None;
        };
        let dtype = globals::dtype(pickle.global(class)?).filter(|dtype| dtype.bits() >= 8)?;
        let bytes = dtype.byte_len(&[pickle.count(count)?])? as u64;
        let offset = match view.first().and_then(|&view| pickle.sequence(view)) {
            Some(view) => pickle.count(*view.get(1)?)?,
            None => 0,
        };
        Some(Self { key: pickle.text(key)?, dtype, bytes, offset })
    }

    fn all(pickle: &'a Pickle) -> impl Iterator<Item = Self> {
        pickle.ids().filter_map(|id| Self::of(pickle, id))
    }
}

/// A pickle of nothing but tensors and plain data. Any other is refused by the entry at fault.
fn plain_pickle(bytes: &[u8], path: &Path) -> Result<Pickle> {
    let pickle = Pickle::parse(bytes, globals::allowed).at(path)?;
    if let Some(id) = pickle.foreign {
        let name = pickle.global(id).unwrap_or_default().to_owned();
        return Err(Problem::ForeignObject { name }.at(path).within(pickle.entry_of(id)));
    }
    for id in pickle.ids() {
        if let Some(found) = pickle.global(id).and_then(globals::unreadable) {
            return Err(unreadable(&pickle, id, found).at(path));
        }
    }
    for id in pickle.ids() {
        let Object::Persistent(tuple) = pickle[id] else { continue };
        let class = pickle.sequence(tuple).and_then(|items| pickle.global(*items.get(1)?));
        if let Some(class) = class.filter(|class| globals::dtype(class).is_none()) {
            return Err(unreadable(&pickle, id, class).at(path));
        }
    }
    Ok(pickle)
}

fn unreadable(pickle: &Pickle, id: Id, found: &str) -> Problem {
    let name = pickle.entry_of(id).unwrap_or_else(|| "tensor".to_owned());
    Problem::invalid(tensor(&name), "dense values of a dtype that safetensors has", found)
}

fn big_endian(source: &Source) -> crate::Error {
    Problem::invalid("byte order", "little-endian", "another").at(source.path())
}

pub(super) fn read_zip(source: &Arc<Source>) -> Result<(Pickle, Storages)> {
    let path = source.path();
    let mut archive = Archive::open(source)?;
    let names = archive.names();
    let roots = names.iter().filter_map(|name| name.strip_suffix("data.pkl"));
    let roots = roots.filter(|root| root.is_empty() || root.ends_with('/'));
    let Some(root) = roots.min_by_key(|root| root.len()) else {
        let is_npz = names.iter().any(|name| name.ends_with(".npy"));
        let found = if is_npz { "a NumPy .npz archive" } else { "a zip archive with no data.pkl" };
        let expected = "a file from torch.save";
        return Err(Problem::WrongKind { expected, found: found.into() }.at(path));
    };
    let order = format!("{root}byteorder");
    if archive.has(&order) && archive.read(&order, 16)? != b"little" {
        return Err(big_endian(source));
    }
    let bytes = archive.read(&format!("{root}data.pkl"), limits::HEADER_BYTES)?;
    let pickle = plain_pickle(&bytes, path)?;

    let mut storages = Storages::new();
    let mut compressed = Vec::new();
    for Reference { key, .. } in Reference::all(&pickle) {
        if key.len() < 256 && !storages.contains_key(key) {
            let name = format!("{root}data/{key}");
            let entry = archive.entry(&name)?;
            let (offset, len) = (entry.stored_at.unwrap_or(0), entry.size);
            storages.insert(key.to_owned(), Place { source: source.clone(), offset, len });
            compressed.extend(entry.stored_at.is_none().then_some((key, name, entry)));
        }
    }
    if !compressed.is_empty() {
        // Views need random access, so an archive that was zipped again is unpacked to disk.
        let mut spool = tempfile::tempfile().doing("unpack", path)?;
        let mut places = Vec::new();
        for (key, name, entry) in compressed {
            places.push((key, spool.stream_position().doing("unpack", path)?, entry.size));
            archive.unpack(&name, &entry, &mut spool)?;
        }
        let spool = Source::new(spool, path)?;
        for (key, offset, len) in places {
            storages.insert(key.to_owned(), Place { source: spool.clone(), offset, len });
        }
    }
    Ok((pickle, storages))
}

/// Five pickles, then each storage as an element count and its data.
pub(super) fn read_legacy(source: &Arc<Source>) -> Result<(Pickle, Storages)> {
    let path = source.path();
    let bytes = source.mapped()?;
    let bytes = &bytes[..bytes.len().min(limits::HEADER_BYTES)];
    let mut position = 0;
    let mut next = || {
        let pickle = plain_pickle(&bytes[position..], path)?;
        position += pickle.len;
        Ok(pickle)
    };
    let (_magic, _version, system, saved, keys) = (next()?, next()?, next()?, next()?, next()?);
    if system.lookup(system.root, "little_endian").is_none_or(|id| system[id] != Object::Bool(true))
    {
        return Err(big_endian(source));
    }
    let sizes: HashMap<_, _> = Reference::all(&saved)
        .filter(|reference| reference.key.len() < 256)
        .map(|reference| (reference.key, (reference.dtype, reference.bytes)))
        .collect();
    let refuse = |found: &str| Problem::invalid("storage list", "the keys in use", found).at(path);
    let mut storages = Storages::new();
    let mut offset = position as u64;
    for &key in keys.sequence(keys.root).ok_or_else(|| refuse("no list"))? {
        let key = keys.text(key).ok_or_else(|| refuse("a key that is not a string"))?;
        let &(dtype, len) = sizes.get(key).ok_or_else(|| refuse(&quoted(key)))?;
        let field = format!("storage {}", quoted(key));
        source.require((offset + 8).saturating_add(len), &field)?;
        let mut count = [0; 8];
        source.read_at(offset, &mut count)?;
        let (count, expected) = (u64::from_le_bytes(count), len / (dtype.bits() as u64 / 8));
        if count != expected {
            return Err(Problem::invalid(field, format!("{expected} elements"), count).at(path));
        }
        storages.insert(key.to_owned(), Place { source: source.clone(), offset: offset + 8, len });
        offset += 8 + len;
    }
    Ok((saved, storages))
}
