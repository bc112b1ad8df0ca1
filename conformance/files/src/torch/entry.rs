//! Says where in a saved object something lies.

use std::collections::VecDeque;

use super::{Id, Object, Pickle};

/// A step from an object to one that it holds.
#[derive(Clone, Copy)]
enum Step {
    Key(Id),
    Position(usize),
    /// Into the makings of an object, which have no names that a user would know.
    Inside,
}

impl Pickle {
    /// A dict's key as a part of a name.
    pub(super) fn key(&self, id: Id) -> Option<String> {
        match &self[id] {
            Object::Text(text) => Some(text.clone()),
            Object::Integer(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// The dotted name of the entry that holds `wanted`, unless that is the whole saved object.
    pub(super) fn entry_of(&self, wanted: Id) -> Option<String> {
        let mut reached_by: Vec<Option<(Id, Step)>> = vec![None; self.ids().len()];
        let mut queue = VecDeque::from([self.root]);
        while let Some(parent) = queue.pop_front() {
            for (step, child) in self.children(parent) {
                if child != self.root && reached_by[child].is_none() {
                    reached_by[child] = Some((parent, step));
                    queue.push_back(child);
                }
            }
        }
        let way_up = std::iter::successors(reached_by[wanted], |&(parent, _)| reached_by[parent]);
        let way_up: Vec<Step> = way_up.map(|(_, step)| step).collect();
        let parts = way_up.iter().rev().take(crate::limits::DEPTH).map_while(|step| match *step {
            Step::Key(key) => self.key(key).as_deref().map(crate::error::clipped),
            Step::Position(index) => Some(index.to_string()),
            Step::Inside => None,
        });
        let parts: Vec<String> = parts.collect();
        (!parts.is_empty()).then(|| parts.join("."))
    }

    fn children(&self, id: Id) -> Vec<(Step, Id)> {
        let inside = |part: Id| (Step::Inside, part);
        match self[id] {
            Object::Dict(ref entries) => (entries.iter())
                .flat_map(|&(key, value)| [(Step::Key(key), value), inside(key)])
                .chain(self.attributes.get(&id).copied().map(inside))
                .collect(),
            Object::Sequence(ref items) => {
                (0..).map(Step::Position).zip(items.iter().copied()).collect()
            }
            Object::Call { function, arguments, state } => {
                [function, arguments].into_iter().chain(state).map(inside).collect()
            }
            Object::Persistent(tuple) => vec![inside(tuple)],
            _ => Vec::new(),
        }
    }
}
