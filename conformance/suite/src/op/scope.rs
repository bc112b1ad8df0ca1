//! The part of an op that generators work inside: one dtype of what a backend offers.

use std::collections::BTreeSet;

use bitexact_api::{Attrs, Dtype};
use serde_json::Value;

use super::Op;
use super::floats::Without;
use super::limits::Limits;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    /// The combinations of attributes, of which there is at least one. A size that is not limited is left out.
    pub(crate) settings: Vec<Attrs>,
    /// The dtype of the main input.
    pub(crate) dtype: Dtype,
    pub(crate) limits: Limits,
    pub(crate) without: Without,
    /// The number of scopes that share the op's budget of cases.
    pub(crate) sharers: usize,
}

impl Scope {
    /// What a backend with no offer is sent.
    pub(crate) fn usual(op: &dyn Op) -> Self {
        Self {
            settings: op.settings(&Vec::new()).unwrap_or_default(),
            dtype: op.signature().dtypes()[0],
            limits: Limits::default(),
            without: Without::default(),
            sharers: 1,
        }
    }

    pub(crate) fn only(&self, setting: &Attrs) -> Self {
        Self { settings: vec![setting.clone()], sharers: usize::MAX, ..self.clone() }
    }

    fn offers(&self, attr: &str, value: &Value) -> bool {
        self.settings.iter().any(|setting| setting.get(attr).is_none_or(|own| own == value))
    }

    /// The choices that are offered, repeated to fill the places of those that are not.
    pub(crate) fn among<T: Copy, V: Into<Value>, const N: usize>(
        &self,
        attr: &str,
        choices: [T; N],
        value: fn(T) -> V,
    ) -> [T; N] {
        let is_offered = |&choice: &T| self.offers(attr, &value(choice).into());
        let mut offered = choices.into_iter().filter(is_offered).cycle();
        choices.map(|choice| offered.next().unwrap_or(choice))
    }

    /// `wanted` if it is offered for a size attribute, and otherwise one that is.
    pub(crate) fn size(&self, attr: &str, wanted: usize) -> usize {
        if self.offers(attr, &wanted.into()) {
            return wanted;
        }
        // The sizes that are wanted are often powers of two, whose remainders would all be alike.
        let turn = wanted + wanted.max(1).ilog2() as usize;
        self.settings[turn % self.settings.len()].int(attr, 0..=usize::MAX).unwrap_or(wanted)
    }

    /// The settings, repeated until they have this scope's share of `budget` turns.
    pub(crate) fn turns(&self, budget: usize) -> Vec<Attrs> {
        let count = self.settings.len().max(budget / self.sharers);
        self.settings.iter().cycle().take(count).cloned().collect()
    }
}

/// A few of the settings, among which every pair of attribute values occurs.
pub(crate) fn pairwise(settings: &[Attrs]) -> Vec<Attrs> {
    let pairs_of = |setting: &Attrs| -> BTreeSet<String> {
        let values: Vec<String> =
            setting.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let pairs = super::sizes::cross(&values, &values).into_iter();
        pairs.filter(|(a, b)| a <= b).map(|(a, b)| a + &b).collect()
    };
    let mut left: Vec<BTreeSet<String>> = settings.iter().map(pairs_of).collect();
    let mut chosen = BTreeSet::from([0]);
    let mut newest = 0;
    loop {
        let covered = left[newest].clone();
        left.iter_mut().for_each(|pairs| pairs.retain(|pair| !covered.contains(pair)));
        match (0..left.len()).rev().max_by_key(|&index| left[index].len()) {
            Some(best) if !left[best].is_empty() => newest = best,
            _ => return chosen.into_iter().map(|index| settings[index].clone()).collect(),
        }
        chosen.insert(newest);
    }
}
