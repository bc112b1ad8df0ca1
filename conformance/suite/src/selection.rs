//! Choosing a part of a run: by glob, and by shard.

use std::str::FromStr;

use glob::Pattern;
use serde::{Deserialize, Serialize};

/// One of several equal parts of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 1.
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl Shard {
    pub(crate) fn takes(self, turn: usize) -> bool {
        turn % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 1 to N, such as 1/4".to_owned()),
        }
    }
}

pub(crate) fn glob_matches(glob: &str, name: &str) -> bool {
    glob == name || Pattern::new(glob).is_ok_and(|pattern| pattern.matches(name))
}
