//! Files from `torch.save`, read without running any of their code.
//!
//! The `pytorch-reader` crate loads each tensor whole and hides its strides and the types of its
//! keys. Streaming needs places in the file, and lens export must check both, so it serves as the
//! independent reader in the tests instead.

mod entry;
mod globals;
mod pickle;
mod storage;
mod view;

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

pub(crate) use pickle::{Id, Object, Pickle};
use storage::Storages;

use crate::checkpoint::{LeftOut, StoredTensor, sort_by_name};
use crate::error::{At, quoted};
use crate::sniff::Kind;
use crate::source::Source;
use crate::{Problem, Result, limits};

/// The saved object, and where its storages are.
pub(crate) struct TorchFile {
    source: Arc<Source>,
    pub(crate) pickle: Pickle,
    storages: Storages,
    /// The bytes that views have claimed beyond their storages so far.
    repeated: Cell<usize>,
}

/// What a walk over the saved object has found and spent.
#[derive(Default)]
struct Walk {
    tensors: Vec<StoredTensor>,
    left_out: Vec<LeftOut>,
    /// The mentions of storages that those tensors account for.
    storages: HashSet<Id>,
    steps: usize,
    name_bytes: usize,
}

impl TorchFile {
    pub(crate) fn open(source: &Arc<Source>) -> Result<Self> {
        let (pickle, storages) = match Kind::of(source)? {
            Kind::Zip => storage::read_zip(source)?,
            Kind::LegacyTorch => storage::read_legacy(source)?,
            other => return Err(other.instead_of("a file from torch.save").at(source.path())),
        };
        Ok(Self { source: source.clone(), pickle, storages, repeated: Cell::new(0) })
    }

    fn path(&self) -> &Path {
        self.source.path()
    }

    /// Every tensor at any depth, named by the keys and list positions that lead to it.
    pub(crate) fn named_tensors(&self) -> Result<(Vec<StoredTensor>, Vec<LeftOut>)> {
        let mut walk = Walk::default();
        self.visit(self.pickle.root, &mut Vec::new(), &mut walk).at(self.path())?;
        sort_by_name(&mut walk.tensors).at(self.path())?;
        // However a tensor was hidden, as in a set or as a key, the pickle mentions its storage.
        let is_storage = |id: &Id| matches!(self.pickle[*id], Object::Persistent(_));
        let missed = self.pickle.ids().filter(is_storage).find(|id| !walk.storages.contains(id));
        if let Some(missed) = missed {
            let entry = self.pickle.entry_of(missed).unwrap_or_default();
            return Err(kept_otherwise(&entry).at(self.path()));
        }
        Ok((walk.tensors, walk.left_out))
    }

    /// `keys` lead to `id`. A key that cannot be part of a name is `None`.
    fn visit(
        &self,
        id: Id,
        keys: &mut Vec<Option<String>>,
        walk: &mut Walk,
    ) -> Result<(), Problem> {
        walk.steps += 1;
        walk.name_bytes += keys.last().and_then(Option::as_ref).map_or(0, String::len);
        if keys.len() > limits::DEPTH {
            return Err(Problem::over_limit("the nesting of the saved object", limits::DEPTH));
        }
        if walk.steps > limits::PICKLE_STEPS {
            return Err(Problem::over_limit("the number of saved objects", limits::PICKLE_STEPS));
        }
        if walk.name_bytes > limits::HEADER_BYTES {
            return Err(Problem::over_limit("the size of the saved names", limits::HEADER_BYTES));
        }
        if self.is_tensor(id) {
            let tensor = self.tensor(id, name(keys)?)?;
            walk.name_bytes +=
                tensor.name.len() + size_of::<StoredTensor>() + 16 * tensor.shape.len();
            walk.tensors.push(tensor);
            let makings = self.makings(id).expect("the tensor was made from them");
            walk.storages.extend(makings.arguments.first());
            let mut states = makings.states.into_iter();
            return states.try_for_each(|state| self.visit_attributes(state, keys, walk));
        }
        let mut descend = |key, child| {
            keys.push(key);
            self.visit(child, keys, walk)?;
            keys.pop();
            Ok(())
        };
        match &self.pickle[id] {
            Object::Dict(entries) => {
                entries
                    .iter()
                    .try_for_each(|&(key, value)| descend(self.pickle.key(key), value))?;
                let state = self.pickle.attributes.get(&id);
                state.map_or(Ok(()), |&state| self.visit_attributes(state, keys, walk))
            }
            Object::Sequence(items) => (items.iter().enumerate())
                .try_for_each(|(index, &item)| descend(Some(index.to_string()), item)),
            Object::Call { function, .. }
                if self.pickle.global(*function).is_some_and(globals::is_array) =>
            {
                let name = keys.iter().map_while(Option::as_deref).collect::<Vec<_>>().join(".");
                walk.name_bytes += name.len() + size_of::<LeftOut>();
                walk.left_out.push(LeftOut::entry(self.path(), name, "it is a NumPy array"));
                Ok(())
            }
            // Looked into only so that a tensor there is refused instead of being left out.
            Object::Call { arguments, state, .. } => {
                state.iter().chain([arguments]).try_for_each(|&part| descend(None, part))
            }
            Object::Persistent(_) => {
                Err(Problem::invalid(quoted(&name(keys)?), "a tensor", "a bare storage"))
            }
            _ => Ok(()),
        }
    }

    /// Attributes are named as entries are, as in `weight.scale`. A class with slots saves a pair.
    fn visit_attributes(
        &self,
        state: Id,
        keys: &mut Vec<Option<String>>,
        walk: &mut Walk,
    ) -> Result<(), Problem> {
        let single = [state];
        let dicts = self.pickle.sequence(state).filter(|pair| pair.len() == 2).unwrap_or(&single);
        for &(key, value) in dicts.iter().filter_map(|&dict| self.pickle.entries(dict)).flatten() {
            keys.push(self.pickle.key(key));
            self.visit(value, keys, walk)?;
            keys.pop();
        }
        Ok(())
    }

    /// An object as a message shows it.
    pub(crate) fn describe(&self, id: Id) -> String {
        match &self.pickle[id] {
            _ if self.is_tensor(id) => "a tensor".into(),
            Object::None => "None".into(),
            Object::Bool(truth) => truth.to_string(),
            Object::Integer(number) => number.to_string(),
            Object::Float(number) => format!("{number:?}"),
            Object::Text(text) => quoted(text),
            Object::Sequence(items) => format!("a list of {}", items.len()),
            Object::Dict(entries) => format!("a dict of {}", entries.len()),
            _ => "another kind of object".into(),
        }
    }
}

fn name(keys: &[Option<String>]) -> Result<String, Problem> {
    let known: Vec<&str> = keys.iter().map_while(Option::as_deref).collect();
    match known.join(".") {
        _ if keys.is_empty() => Ok("tensor".into()),
        name if known.len() == keys.len() => Ok(name),
        name => Err(kept_otherwise(&name)),
    }
}

fn kept_otherwise(entry: &str) -> Problem {
    let expected = "tensors in lists, or in dicts with string or integer keys";
    Problem::invalid(quoted(entry), expected, "a tensor kept in some other way")
}
