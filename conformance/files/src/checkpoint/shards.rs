//! Checkpoints in several files.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};

use super::{Checkpoint, Format, LeftOut, StoredTensor};
use crate::error::{At, clipped, quoted};
use crate::json::{Field, Json};
use crate::source::Source;
use crate::{Problem, Result};

/// The parts of a name such as `model-00001-of-00003.safetensors`.
pub(super) struct ShardName<'a> {
    pub(super) stem: &'a str,
    pub(super) number: usize,
    pub(super) count: usize,
}

impl<'a> ShardName<'a> {
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let (start, end) = name.rsplit_once("-of-")?;
        let stem = start.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let number = start[stem.len()..].parse().ok()?;
        let count = end.split('.').next()?.parse().ok()?;
        (number <= count).then_some(Self { stem, number, count })
    }
}

pub(super) fn open_index(index: &Path) -> Result<Checkpoint> {
    let document = Json::read(index)?;
    // Shards lie beside the index's name, not beside the blob that it may link to.
    let folder = index.parent().unwrap_or(Path::new(""));
    let shards = weight_map(&document).at(index)?;
    let shards = shards.into_iter().map(|(shard, names)| (folder.join(shard), Some(names)));
    join(index, vec![index.to_owned()], shards)
}

/// The names that the index gives to each shard.
fn weight_map(document: &Json) -> Result<BTreeMap<&str, Vec<&str>>, Problem> {
    let map = Field::root(document).get("weight_map")?;
    if map.present().is_none() {
        let found = format!("JSON with no \"weight_map\": {}", clipped(&document.compact()));
        return Err(Problem::WrongKind { expected: "a checkpoint or a shard index", found });
    }
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, shard) in map.entries()? {
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(shard.text()?).components().all(inside) {
            return Err(shard.refuse("a file within the index's folder"));
        }
        shards.entry(shard.text()?).or_default().push(name);
    }
    Ok(shards)
}

/// Takes the named tensors, or else all of them, from each shard.
pub(super) fn join<'a>(
    path: &Path,
    mut files: Vec<PathBuf>,
    shards: impl Iterator<Item = (PathBuf, Option<Vec<&'a str>>)>,
) -> Result<Checkpoint> {
    let mut tensors: Vec<StoredTensor> = Vec::new();
    let mut left_out = Vec::new();
    let mut shared: Option<BTreeMap<String, String>> = None;
    for (file, names) in shards {
        let mut shard = Checkpoint::of_file(&Source::open(&file)?)?;
        left_out.append(&mut shard.left_out);
        let metadata = shared.get_or_insert_with(|| shard.metadata.clone());
        metadata.retain(|key, value| shard.metadata.get(key) == Some(value));
        match names {
            None => tensors.extend(shard.tensors),
            Some(names) => {
                for name in &names {
                    tensors.push(shard.tensor(name)?.clone());
                }
                let names: HashSet<&str> = names.into_iter().collect();
                let others =
                    shard.tensors.into_iter().filter(|other| !names.contains(other.name()));
                let reason = "the index does not list it for that shard";
                left_out.extend(others.map(|other| LeftOut::stored(other, reason)));
            }
        }
        files.push(file);
    }
    super::sort_by_name(&mut tensors).map_err(|problem| match problem {
        Problem::Duplicate { name } => {
            let found = format!("{} in two files, and no index to choose", quoted(&name));
            Problem::WrongKind { expected: "the shards of one checkpoint", found }.at(path)
        }
        other => other.at(path),
    })?;
    let metadata = shared.unwrap_or_default();
    Ok(Checkpoint {
        path: path.to_owned(),
        format: Format::Sharded,
        files,
        metadata,
        tensors,
        left_out,
    })
}
