//! A proptest value tree that tries one simpler value after another.
//!
//! A tree for each element would be far too slow for tensors, and could not shrink a shape.

use std::fmt::Debug;
use std::ops::Range;

use bitexact_api::Tensor;
use proptest::strategy::ValueTree;

use crate::shrink::{plainer, with_bits};

/// Values are made plainer one by one only when no more than this many matter.
const FEW: usize = 16;

/// Simpler values, the boldest first. They are made on demand.
pub(super) type Candidates<T> = Box<dyn Iterator<Item = T>>;

/// One way to simplify.
pub(super) type Pass<T> = fn(&T) -> Candidates<T>;

/// Repeats each pass while it makes progress, and all of them until none does.
pub struct Tree<T: 'static> {
    passes: &'static [Pass<T>],
    /// The simplest value that is known to fail.
    best: T,
    /// The value under test, if it is not that one.
    trying: Option<T>,
    pass: usize,
    left: Option<Candidates<T>>,
    /// The passes in a row that have found nothing.
    fruitless: usize,
}

impl<T> Tree<T> {
    pub(super) fn new(best: T, passes: &'static [Pass<T>]) -> Self {
        Self { passes, best, trying: None, pass: 0, left: None, fruitless: 0 }
    }

    fn advance(&mut self) {
        self.trying = None;
        while self.trying.is_none() && self.fruitless < self.passes.len() {
            let left = self.left.get_or_insert_with(|| self.passes[self.pass](&self.best));
            self.trying = left.next();
            if self.trying.is_none() {
                self.left = None;
                self.pass = (self.pass + 1) % self.passes.len();
                self.fruitless += 1;
            }
        }
    }
}

impl<T: Clone + Debug> ValueTree for Tree<T> {
    type Value = T;

    fn current(&self) -> T {
        self.trying.as_ref().unwrap_or(&self.best).clone()
    }

    fn simplify(&mut self) -> bool {
        if let Some(failed) = self.trying.take() {
            self.best = failed;
            self.left = None;
            self.fruitless = 0;
        }
        self.advance();
        self.trying.is_some()
    }

    /// The step back to the best value counts as a change. Otherwise proptest would stop here, and
    /// leave the test's other arguments as they are.
    fn complicate(&mut self) -> bool {
        let was_trying = self.trying.is_some();
        if was_trying {
            self.advance();
        }
        was_trying
    }
}

fn places_that_matter(tensor: &Tensor, filler: u64) -> Vec<usize> {
    (0..tensor.len()).filter(|&index| tensor.bits(index) != filler).collect()
}

/// The tensor with `filler` in all that matters, in each half of that, each quarter, and so on.
pub(super) fn filled(tensor: Tensor, filler: u64) -> impl Iterator<Item = Tensor> {
    let places = places_that_matter(&tensor, filler);
    let mut sizes = [1, 2, 4, 8, 16, 32].map(|parts| places.len().div_ceil(parts).max(1)).to_vec();
    sizes.dedup();
    let span = |part: &[usize]| part[0]..part[part.len() - 1] + 1;
    let spans: Vec<Range<usize>> =
        sizes.into_iter().flat_map(|size| places.chunks(size).map(span)).collect();
    spans.into_iter().map(move |span| with_bits(&tensor, span, filler))
}

/// The tensor with one element plainer, if few of them matter.
pub(super) fn plainer_by_one(tensor: Tensor, filler: u64) -> impl Iterator<Item = Tensor> {
    let mut places = places_that_matter(&tensor, filler);
    if places.len() > FEW {
        places.clear();
    }
    let choices = |index: usize| {
        plainer(tensor.dtype(), tensor.bits(index)).into_iter().map(move |bits| (index, bits))
    };
    let changes = Vec::from_iter(places.into_iter().flat_map(choices));
    changes.into_iter().map(move |(index, bits)| with_bits(&tensor, index..index + 1, bits))
}
