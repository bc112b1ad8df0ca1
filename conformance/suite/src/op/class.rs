//! Named families of trials.

use std::sync::Arc;

use bitexact_api::{Case, View};
use proptest::prelude::{Just, Strategy};
use proptest::strategy::ValueTree;
use serde::{Deserialize, Serialize};

use super::draw::seeded_runner;
use super::{Contract, Draw, Law, Trial};

/// How much is tested. Each level includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Every class and every size, in seconds.
    #[default]
    Quick,
    /// Ten times as many generated cases, larger shapes, and all of a checkpoint.
    Full,
    /// Also every input of each cast, every rounding boundary, and offsets past 2^31.
    Exhaustive,
}

impl Level {
    /// The name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Quick => "quick",
            Self::Full => "full",
            Self::Exhaustive => "exhaustive",
        }
    }
}

/// When a class runs, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// At every level, and again with fresh values at the higher ones.
    Seeded,
    /// At every level, once.
    Fixed,
    /// This many trials at the quick level, and all of them at the higher ones.
    Large(usize),
    /// At the exhaustive level, on all cores.
    Sweep,
    /// At the exhaustive level, if this many bytes of memory are free.
    Huge(u64),
}

/// A trial, nothing if there is none at that index, or the reason why it could not be read.
pub(crate) type Made = Result<Option<Trial>, String>;

type Make = dyn Fn(&mut Draw, usize) -> Made + Send + Sync;

/// A named family of trials, each a function of the seed and its index.
#[derive(Clone)]
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) effort: Effort,
    count: usize,
    make: Arc<Make>,
}

impl Class {
    pub(crate) fn fallible(
        name: &str,
        effort: Effort,
        count: usize,
        make: impl Fn(&mut Draw, usize) -> Made + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), effort, count, make: Arc::new(make) }
    }

    /// `count` trials from one generator.
    pub(crate) fn random<T: Into<Trial>>(
        name: &str,
        count: usize,
        make: impl Fn(&mut Draw) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::fallible(name, Effort::Seeded, count, move |draw, _| Ok(Some(make(draw).into())))
    }

    /// One trial for each item, such as each size or each attribute value.
    pub(crate) fn each<Item: Send + Sync + 'static, T: Into<Trial>>(
        name: &str,
        items: impl IntoIterator<Item = Item>,
        make: impl Fn(&mut Draw, &Item) -> T + Send + Sync + 'static,
    ) -> Self {
        let items: Vec<Item> = items.into_iter().collect();
        Self::fallible(name, Effort::Seeded, items.len(), move |draw, index| {
            Ok(Some(make(draw, &items[index]).into()))
        })
    }

    /// An exhaustive sweep in `parts` cases. About 2^18 values a part keeps it in cache.
    pub(crate) fn sweep(
        name: &str,
        parts: usize,
        make: impl Fn(&mut Draw, usize) -> Case + Send + Sync + 'static,
    ) -> Self {
        Self::fallible(name, Effort::Sweep, parts, move |draw, part| {
            Ok(Some(make(draw, part).into()))
        })
    }

    /// The `invalid` class: each case must be refused by a backend that validates.
    pub(crate) fn invalid<Item: Send + Sync + 'static>(
        items: impl IntoIterator<Item = Item>,
        make: impl Fn(&mut Draw, &Item) -> Case + Send + Sync + 'static,
    ) -> Self {
        Self::each("invalid", items, move |draw, item| {
            Trial::new(make(draw, item), Contract::Refusal)
        })
    }

    /// A law's class, with one trial for each item.
    pub(crate) fn law<Item: Send + Sync + 'static>(
        law: &'static Law,
        items: impl IntoIterator<Item = Item>,
        make: impl Fn(&mut Draw, &Item) -> Case + Send + Sync + 'static,
    ) -> Self {
        Self::each(law.name, items, move |draw, item| {
            Trial::new(make(draw, item), Contract::Law(law))
        })
    }

    pub(crate) fn with_effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// Its trials, and then those of another.
    pub(crate) fn followed_by(self, other: Self) -> Self {
        let (first, own) = (self.count, self.make);
        Self::fallible(&self.name, self.effort, first + other.count, move |draw, index| {
            if index < first { own(draw, index) } else { other.make(draw, index - first) }
        })
    }

    /// The number of different generators, which the higher levels go round again.
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// The trial of one generator, with randomness from `draw`.
    pub(crate) fn make(&self, draw: &mut Draw, index: usize) -> Made {
        (self.make)(draw, index)
    }

    /// The `views` class: trials of the other classes under each layout hint.
    pub(crate) fn views(classes: &[Self]) -> Self {
        // A kernel with atomic sums fails these, and listing them as expected failures must be enough.
        let repeating = ["replay", "law-reset", "law-rows-independent", "law-batch-invariant"];
        let is_source = |class: &&Self| {
            class.effort == Effort::Seeded
                && class.count > 0
                && class.name != "invalid"
                && !repeating.contains(&class.name.as_str())
        };
        let sources: Vec<Self> = classes.iter().filter(is_source).cloned().collect();
        let count = if sources.is_empty() { 0 } else { (2 * sources.len()).max(24) };
        Self::fallible("views", Effort::Seeded, count, move |draw, index| {
            let source = &sources[index / 2 % sources.len()];
            let chosen = draw.below(source.count);
            Ok((source.make)(draw, chosen)?.map(|mut trial| {
                trial.case.view = Some([View::Strided, View::Offset][index % 2]);
                trial
            }))
        })
    }

    /// The number of trials at a level.
    pub(crate) fn count(&self, level: Level) -> usize {
        match (self.effort, level) {
            (Effort::Sweep | Effort::Huge(_), Level::Quick | Level::Full) => 0,
            (Effort::Seeded, Level::Full | Level::Exhaustive) => 10 * self.count,
            (Effort::Large(quick), Level::Quick) => quick,
            _ => self.count,
        }
    }

    /// The trials at one index, as a strategy. Shrinking is left to the suite, which can also
    /// shrink shapes, and cases that no strategy made.
    fn strategy(&self, index: usize) -> impl Strategy<Value = Made> {
        Just(index % self.count).prop_perturb(|index, rng| (self.make)(&mut Draw::new(rng), index))
    }

    /// The trial at an index. It depends on nothing else that is run, so shards agree.
    pub(crate) fn trial(&self, op: &str, seed: u64, index: usize) -> Made {
        let mut runner = seeded_runner(&format!("{seed}/{op}/{}/{index}", self.name));
        self.strategy(index).new_tree(&mut runner).map_err(|reason| reason.to_string())?.current()
    }

    /// Every trial of the quick level, for generators that cannot fail.
    pub(crate) fn quick_trials(
        &self,
        op: &'static str,
        seed: u64,
    ) -> impl Iterator<Item = Trial> + use<> {
        let class = self.clone();
        (0..self.count(Level::Quick)).filter_map(move |index| class.trial(op, seed, index).ok()?)
    }
}
