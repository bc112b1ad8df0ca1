//! GGUF models in several files, as `llama-gguf-split` writes them.

use std::path::{Path, PathBuf};

use crate::checkpoint::{Checkpoint, Format, sort_by_name};
use crate::error::{At, clipped, quoted};
use crate::source::Source;
use crate::{Problem, Result, limits};

const NUMBER: &str = "split.no";
const COUNT: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

/// The whole model that this file is a part of, or else the file itself.
pub(crate) fn join(part: Checkpoint) -> Result<Checkpoint> {
    let count = number(&part, COUNT)?.unwrap_or(0);
    if part.format != Format::Gguf || count <= 1 {
        return Ok(part);
    }
    if count > limits::GGUF_PARTS {
        return Err(Problem::over_limit(COUNT, limits::GGUF_PARTS).at(&part.path));
    }
    let paths = paths(&part.path, count)?;
    let mut whole = open_part(&paths[0], 0, count)?;
    for (index, path) in paths.iter().enumerate().skip(1) {
        let next = open_part(path, index, count)?;
        if next.metadata.get(TENSORS) != whole.metadata.get(TENSORS) {
            let expected = "the same value as in the first part";
            return Err(Problem::invalid(TENSORS, expected, "that of another model").at(path));
        }
        whole.tensors.extend(next.tensors);
        if whole.tensors.len() > limits::GGUF_ENTRIES {
            let what = "the number of tensors in all the parts";
            return Err(Problem::over_limit(what, limits::GGUF_ENTRIES).at(path));
        }
    }
    sort_by_name(&mut whole.tensors).at(&part.path)?;
    let found = whole.tensors.len();
    if let Some(stated) = number(&whole, TENSORS)?.filter(|&stated| stated != found) {
        let expected = format!("{stated} tensors in the {count} parts");
        return Err(Problem::invalid(TENSORS, expected, found).at(&part.path));
    }
    whole.metadata.retain(|key, _| ![NUMBER, COUNT, TENSORS].contains(&key.as_str()));
    Ok(Checkpoint { path: part.path, files: paths, ..whole })
}

fn number(part: &Checkpoint, key: &str) -> Result<Option<usize>> {
    let Some(text) = part.metadata.get(key).filter(|_| part.format == Format::Gguf) else {
        return Ok(None);
    };
    let refuse = |_| Problem::invalid(key, "a count", clipped(text)).at(&part.path);
    text.parse().map(Some).map_err(refuse)
}

/// The parts lie beside this one, and their names differ from its name only in the number.
fn paths(path: &Path, count: usize) -> Result<Vec<PathBuf>> {
    let name = crate::output::file_name(path);
    let total = format!("-of-{count:05}");
    let Some((start, ending)) = name.rsplit_once(&total) else {
        let expected = format!("a name that ends as in -00001{total}.gguf, to find the others by");
        let field = format!("one of {count} parts");
        return Err(Problem::invalid(field, expected, quoted(&name)).at(path));
    };
    let stem = start.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let part = |number| path.with_file_name(format!("{stem}{number:05}{total}{ending}"));
    Ok((1..=count).map(part).collect())
}

fn open_part(path: &Path, index: usize, count: usize) -> Result<Checkpoint> {
    let part = Checkpoint::of_file(&Source::open(path)?)?;
    match number(&part, NUMBER)?.zip(number(&part, COUNT)?) {
        Some(stated) if stated == (index, count) => Ok(part),
        stated => {
            let describe = |(index, count): (usize, usize)| {
                format!("part {} of {count}", index.saturating_add(1))
            };
            let found = stated.map_or("a file that is not split".to_owned(), describe);
            Err(Problem::invalid(NUMBER, describe((index, count)), found).at(path))
        }
    }
}
