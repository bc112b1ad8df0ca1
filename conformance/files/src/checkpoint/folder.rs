//! Chooses the checkpoint in a model's folder, and notes the weights that are no part of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Checkpoint, LeftOut, shards};
use crate::error::{Doing, clipped};
use crate::sniff::holds_tensors;
use crate::source::Source;
use crate::{Problem, Result, limits};

/// The usual names of a model's weights, best first.
const USUAL_NAMES: [&str; 4] = [
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
];

/// What to look for when there is no usual name, best first. The empty ending takes any file
/// whose contents are weights.
const ENDINGS: [&str; 9] = [
    ".safetensors.index.json",
    ".safetensors",
    ".bin.index.json",
    ".pt",
    ".pth",
    ".bin",
    ".ckpt",
    ".gguf",
    "",
];

/// Weights that cannot be read here, but that must not be passed over in silence.
const FOREIGN_ENDINGS: [&str; 7] =
    [".onnx", ".onnx_data", ".h5", ".msgpack", ".npz", ".npy", ".tflite"];

const INDEX_ENDING: &str = ".index.json";

pub(super) fn open(folder: &Path) -> Result<Checkpoint> {
    let Listing { files, unsearched } = Listing::of(folder)?;
    let mut checkpoint = choose(folder, &files)?;
    refuse_rival(folder, &checkpoint)?;
    let used: HashSet<&PathBuf> = checkpoint.files.iter().collect();
    let others = files.iter().filter(|name| !ends_with(name, INDEX_ENDING));
    let others: Vec<LeftOut> = others
        .filter(|name| !used.contains(&folder.join(name)))
        .map(|name| LeftOut::file(folder, name, "it is no part of the checkpoint that was read"))
        .collect();
    checkpoint.left_out.extend(others);
    checkpoint.left_out.extend(unsearched);
    Ok(checkpoint)
}

/// The weights and indexes at any depth, by their paths within the folder.
#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    unsearched: Vec<LeftOut>,
}

impl Listing {
    fn of(folder: &Path) -> Result<Self> {
        let mut listing = Self::default();
        folder.read_dir().doing("list", folder)?;
        // Files come before folders, so that the limit is never reached ahead of the model itself.
        let walk = WalkDir::new(folder).min_depth(1).follow_links(true);
        let walk = walk.sort_by_key(|entry| (entry.path().is_dir(), entry.file_name().to_owned()));
        // Hidden files include `.git`, and the `._*` twins that macOS adds to archives.
        let walk = walk
            .into_iter()
            .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let within = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        for (number, entry) in walk.enumerate() {
            match entry {
                Ok(entry) if number >= limits::FOLDER_ENTRIES && entry.depth() > 1 => {
                    let reason = "the search for other weights stopped here, at its limit";
                    listing.unsearched.push(LeftOut::file(folder, &within(entry.path()), reason));
                    break;
                }
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if is_weights(entry.path()) => listing.files.push(within(entry.path())),
                Ok(_) => {}
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(folder);
                    if path.is_dir() {
                        let reason = "the folder cannot be listed";
                        listing.unsearched.push(LeftOut::file(folder, &within(path), reason));
                    } else if is_weights(path) {
                        listing.files.push(within(path));
                    }
                }
            }
        }
        Ok(listing)
    }
}

fn ends_with(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_ascii_lowercase().ends_with(ending)
}

fn is_weights(path: &Path) -> bool {
    let mut endings = ENDINGS.iter().chain(&FOREIGN_ENDINGS).filter(|ending| !ending.is_empty());
    let head = || Source::open(path)?.read_up_to(0, 512);
    endings.any(|ending| ends_with(path, ending)) || head().is_ok_and(|head| holds_tensors(&head))
}

fn listed<'a>(names: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string_lossy()).collect();
    clipped(&names.join(", "))
}

fn choose(folder: &Path, files: &[PathBuf]) -> Result<Checkpoint> {
    let refuse = |expected, found| Err(Problem::WrongKind { expected, found }.at(folder));
    let is_candidate = |name: &&PathBuf| {
        name.components().count() == 1
            && !FOREIGN_ENDINGS.iter().any(|ending| ends_with(name, ending))
    };
    let mut names: Vec<&PathBuf> = files.iter().filter(is_candidate).collect();
    if let Some(usual) =
        USUAL_NAMES.iter().find(|usual| names.iter().any(|name| name.as_os_str() == **usual))
    {
        return open_member(&folder.join(usual));
    }
    // The Trainer's settings are a pickle with no tensors, which would hide `last.ckpt`.
    names.retain(|name| name.as_os_str() != "training_args.bin");
    let ending = ENDINGS.into_iter().find(|end| names.iter().any(|name| ends_with(name, end)));
    let Some(ending) = ending else {
        let found = match files {
            [] => "none in it".to_owned(),
            _ => format!("only {}; name the one to read", listed(files)),
        };
        return refuse("a folder with safetensors, PyTorch or GGUF weights", found);
    };
    names.retain(|name| ends_with(name, ending));
    let sets = shard_sets(&names);
    if sets.iter().any(|((_, count), numbers)| numbers.len() != *count) {
        return refuse("every shard that the file names count", listed(names));
    }
    let is_one_set = sets.values().any(|numbers| numbers.len() == names.len());
    if names.len() == 1 || is_one_set && ending == ".gguf" {
        open_member(&folder.join(names[0]))
    } else if is_one_set || ending == ".safetensors" {
        shards::join(folder, Vec::new(), names.iter().map(|name| (folder.join(name), None)))
    } else {
        refuse("one checkpoint in the folder", format!("{}; name one of them", listed(names)))
    }
}

/// A file of a folder. It is never a folder itself, so links cannot lead in a circle.
fn open_member(path: &Path) -> Result<Checkpoint> {
    Source::open(path).and_then(|_| Checkpoint::open(path))
}

/// The shard numbers that are present, for each stem and count of shards.
fn shard_sets<'a>(names: &[&'a PathBuf]) -> BTreeMap<(&'a str, usize), BTreeSet<usize>> {
    let mut sets = BTreeMap::<_, BTreeSet<_>>::new();
    for name in names.iter().filter_map(|name| shards::ShardName::parse(name.to_str()?)) {
        sets.entry((name.stem, name.count)).or_default().insert(name.number);
    }
    sets
}

/// Loaders disagree on whether `X` or `X.index.json` wins. MLX writes both, but its index names `X`.
fn refuse_rival(folder: &Path, checkpoint: &Checkpoint) -> Result<()> {
    let index = crate::output::file_name(&checkpoint.path);
    let Some(single) = index.strip_suffix(INDEX_ENDING) else { return Ok(()) };
    let rival = folder.join(single);
    if !rival.exists() || checkpoint.files.contains(&rival) {
        return Ok(());
    }
    let found = format!("both {single} and {index}, which is ambiguous; name one of them");
    Err(Problem::WrongKind { expected: "one checkpoint in the folder", found }.at(folder))
}
