//! Finding the fewest changes that make the oracle write what a kernel wrote.
//!
//! The layout is settled first, then the scales, and then the codes under the kernel's own scales.
//! Within a stage every set of changes is tried, smallest first. That is quick, because the block
//! that refuted the last set is tried first and nearly always refutes the next.

use std::ops::ControlFlow::Break;

use super::change::changed_writer;
use super::inspect::{Part, Sample};
use super::{Change, Leeway, Observation, Stage};
use crate::interrupt::is_interrupted;

/// The most mistakes that are sought in one stage of a kernel whose dialect is known.
const MISTAKES: usize = 3;

/// The most choices in one stage by which an inferred dialect may differ from `plain`.
const CHOICES: usize = 6;

/// The most sets that fit the scales and are tried on the codes.
const SCALE_SETS: usize = 64;

/// The number of faults and the number of choices in a set.
type Size = (usize, usize);

type Set<'c> = Vec<&'c Change>;

fn size_of(set: &[&Change]) -> Size {
    let faults = set.iter().filter(|change| change.is_fault()).count();
    (faults, set.len() - faults)
}

/// Visits each way to add changes of this size to `set`, with no two in one slot.
fn extend<'c>(
    set: &mut Set<'c>,
    changes: &[&'c Change],
    (faults, choices): Size,
    visit: &mut dyn FnMut(&[&'c Change]),
) {
    if faults + choices == 0 {
        return visit(set);
    }
    for (index, &change) in changes.iter().enumerate() {
        let left = match change.is_fault() {
            true => faults.checked_sub(1).map(|faults| (faults, choices)),
            false => choices.checked_sub(1).map(|choices| (faults, choices)),
        };
        let is_free = set.iter().all(|other| other.slot != change.slot);
        if let Some(left) = left.filter(|_| is_free && !is_interrupted()) {
            set.push(change);
            extend(set, &changes[index + 1..], left, visit);
            set.pop();
        }
    }
}

/// The changes that all of the sets have.
fn shared<'c>(sets: &[Set<'c>]) -> Set<'c> {
    let is_in = |change: &Change, set: &Set<'_>| set.iter().any(|other| other.id == change.id);
    let first = sets.iter().take(1).flatten().copied();
    first.filter(|change| sets.iter().all(|set| is_in(change, set))).collect()
}

/// What a search has found.
#[derive(Clone, Default)]
pub(in crate::ops) struct Explanation<'c> {
    /// One of the smallest sets that fit.
    pub(in crate::ops) changes: Set<'c>,
    /// The changes that are in all of those. No other is named.
    pub(in crate::ops) certain: Set<'c>,
    pub(in crate::ops) has_scales: bool,
    pub(in crate::ops) has_codes: bool,
}

impl<'c> Explanation<'c> {
    fn of(sets: &[Set<'c>], has_scales: bool, has_codes: bool) -> Option<Self> {
        Some(Self { changes: sets.first()?.clone(), certain: shared(sets), has_scales, has_codes })
    }

    pub(in crate::ops) fn is_whole(&self) -> bool {
        self.has_scales && self.has_codes
    }

    /// The certain changes that an observation shows, if it agrees with the explanation.
    pub(in crate::ops) fn shown_by(&self, observation: &Observation, leeway: Leeway) -> Set<'c> {
        let part = match (self.has_scales, self.has_codes) {
            (true, true) => Part::Both,
            (true, false) => Part::Scales,
            _ => Part::Codes,
        };
        let fits = |changes: &[&Change]| {
            let relaid = observation.relaid(changes);
            relaid.is_some_and(|relaid| Search::new(vec![relaid], leeway).fits_part(changes, part))
        };
        let is_needed = |needed: &&Change| {
            let others = self.changes.iter().copied().filter(|other| other.id != needed.id);
            !fits(&Vec::from_iter(others))
        };
        if !fits(&self.changes) {
            return Vec::new();
        }
        self.certain.iter().copied().filter(is_needed).collect()
    }
}

/// The blocks of some observations, in the order that they are tried.
pub(in crate::ops) struct Search {
    observations: Vec<Observation>,
    samples: Vec<(usize, Sample)>,
    pub(in crate::ops) leeway: Leeway,
}

impl Search {
    pub(in crate::ops) fn new(observations: Vec<Observation>, leeway: Leeway) -> Self {
        let mut samples = Vec::new();
        for (index, observation) in observations.iter().enumerate() {
            for block in 0..observation.task.blocks.count() {
                let mut sample = Sample::default();
                sample.fill(&observation.task, block);
                samples.push((index, sample));
            }
        }
        Self { observations, samples, leeway }
    }

    /// Whether a writer with these changes would have written that part of every block.
    fn fits_part(&mut self, changes: &[&Change], part: Part) -> bool {
        let refutes = |(index, sample): &(usize, Sample)| {
            let observation = &self.observations[*index];
            let writer = changed_writer(observation.task.writer, changes);
            observation.inspect(&writer, sample, part, self.leeway, &mut |_| Break(())).is_break()
        };
        let refuting = self.samples.iter().position(refutes);
        refuting.inspect(|&place| self.samples[..=place].rotate_right(1)).is_none()
    }

    /// Where a dialect is named, any change is a mistake, and a fault is likelier than a choice.
    /// Otherwise any number of choices are likelier than one fault.
    fn rank(&self, (faults, choices): Size) -> Size {
        if self.leeway.is_inferred { (faults, choices) } else { (faults + choices, choices) }
    }

    /// The sizes of set to try in one stage, likeliest first.
    fn sizes(&self, most_faults: usize) -> Vec<Size> {
        let all = (0..=most_faults).flat_map(|faults| (0..=CHOICES).map(move |n| (faults, n)));
        let most = |faults| match (self.leeway.is_inferred, faults) {
            (false, _) => MISTAKES,
            (true, 0) => CHOICES,
            (true, _) => 5,
        };
        let mut sizes: Vec<Size> = all.filter(|&(f, choices)| f + choices <= most(f)).collect();
        sizes.sort_by_key(|&size| self.rank(size));
        sizes
    }

    fn fitting<'c>(
        &mut self,
        start: &[&'c Change],
        changes: &[&'c Change],
        size: Size,
        part: Part,
    ) -> Vec<Set<'c>> {
        let mut sets = Vec::new();
        extend(&mut start.to_vec(), changes, size, &mut |set| {
            if sets.len() < SCALE_SETS && self.fits_part(set, part) {
                sets.push(set.to_vec());
            }
        });
        sets
    }

    /// How many items are about what the unchanged writer gives, under some faults of layout.
    fn agreement(&self, changes: &[&Change]) -> [usize; 3] {
        let mut counts = [0; 3];
        for observation in &self.observations {
            let task = &observation.task;
            let own = task.layouts.changed(changes).unpack(&observation.bytes, &task.blocks);
            let (Ok(own), Ok(right)) = (own, task.items(&[])) else { continue };
            let value = |item: &i32| task.writer.format.scale.value(*item);
            let is_near = |(a, b): &(&i32, &i32)| (0.49..2.04).contains(&(value(a) / value(b)));
            counts[0] += own.codes.iter().zip(&right.codes).filter(|(a, b)| a == b).count();
            counts[1] += own.scales.iter().zip(&right.scales).filter(is_near).count();
            counts[2] += own.zeros.iter().zip(&right.zeros).filter(|(a, b)| a == b).count();
        }
        counts
    }

    /// Adopts each fault of layout that brings clearly more items to their places. It is only a
    /// guess until the later stages fit exactly.
    fn settle_layout<'c>(&mut self, faults: &[&'c Change]) -> Set<'c> {
        let mut adopted: Set<'c> = Vec::new();
        let Some(layouts) = self.observations.first().map(|first| first.task.layouts.clone())
        else {
            return adopted;
        };
        let mut best = self.agreement(&[]);
        for &fault in faults.iter().filter(|fault| layouts.changed(&[fault]) != layouts) {
            let tried = [&adopted[..], &[fault]].concat();
            let counts = self.agreement(&tried);
            if counts.iter().zip(best).any(|(&count, best)| count > best + best / 16) {
                best = counts;
                adopted = tried;
            }
        }
        if !adopted.is_empty() {
            for observation in &mut self.observations {
                *observation = observation.relaid(&adopted).unwrap_or_else(|| observation.clone());
            }
        }
        adopted
    }

    /// The smallest sets that fit the scales, and those with one more choice: a floor on the
    /// statistic, say, may show only in the codes.
    fn scale_sets<'c>(&mut self, changes: &[&'c Change], most_faults: usize) -> Vec<Set<'c>> {
        for size in self.sizes(most_faults) {
            let mut sets = self.fitting(&[], changes, size, Part::Scales);
            if !sets.is_empty() {
                sets.extend(self.fitting(&[], changes, (size.0, size.1 + 1), Part::Scales));
                sets.extend(self.fitting(&[], changes, (size.0 + 1, size.1), Part::Scales));
                sets.retain(|set| size_of(set).0 <= most_faults);
                return sets;
            }
        }
        Vec::new()
    }

    /// The smallest sets that begin with one of `starts` and fit the codes too.
    fn code_sets<'c>(
        &mut self,
        starts: &[Set<'c>],
        changes: &[&'c Change],
        most_faults: usize,
        part: Part,
    ) -> Vec<Set<'c>> {
        let mut attempts = Vec::new();
        for start in starts {
            let (faults, choices) = size_of(start);
            let sizes = self.sizes(most_faults).into_iter();
            let ranked = |size: Size| (self.rank((faults + size.0, choices + size.1)), start, size);
            attempts.extend(sizes.map(ranked));
        }
        attempts.sort_by_key(|&(rank, ..)| rank);
        for equals in attempts.chunk_by(|a, b| a.0 == b.0) {
            let mut sets = Vec::new();
            for &(_, start, size) in equals {
                sets.extend(self.fitting(start, changes, size, part));
            }
            if !sets.is_empty() {
                return sets;
            }
        }
        Vec::new()
    }

    /// Explains as many stages as it can, with up to so many faults in each.
    pub(in crate::ops) fn explain<'c>(
        mut self,
        changes: &'c [Change],
        most_faults: usize,
    ) -> Explanation<'c> {
        let of = |stage| Vec::from_iter(changes.iter().filter(|change| change.stage == stage));
        let layout = if most_faults > 0 { self.settle_layout(&of(Stage::Layout)) } else { vec![] };
        let scales = self.scale_sets(&of(Stage::Scales), most_faults);
        let Some(smallest) = scales.first().map(|set| size_of(set)) else {
            let sets = self.code_sets(&[vec![]], &of(Stage::Codes), most_faults, Part::Codes);
            return with_layout(Explanation::of(&sets, false, true), &layout);
        };
        let whole = self.code_sets(&scales, &of(Stage::Codes), most_faults, Part::Both);
        if !whole.is_empty() {
            return with_layout(Explanation::of(&whole, true, true), &layout);
        }
        // With the codes unexplained, nothing confirms a guess at the layout.
        let scales: Vec<Set<'c>> =
            scales.into_iter().filter(|set| size_of(set) == smallest).collect();
        let mut explanation = Explanation::of(&scales, true, false).unwrap_or_default();
        explanation.changes.extend(layout);
        explanation
    }
}

fn with_layout<'c>(found: Option<Explanation<'c>>, layout: &[&'c Change]) -> Explanation<'c> {
    let Some(mut explanation) = found else { return Explanation::default() };
    explanation.changes.splice(..0, layout.iter().copied());
    explanation.certain.splice(..0, layout.iter().copied());
    explanation
}
