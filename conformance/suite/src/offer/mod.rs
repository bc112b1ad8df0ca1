//! What a backend has said that it takes.

mod entry;

use bitexact_api::{Attrs, Case, Info, Offer};

use self::entry::Entry;
use crate::op::floats::scrubbed;
use crate::op::scope::pairwise;
use crate::op::{Op, Scope, Trial, Without};
use crate::ops;

/// What a backend takes for one op.
#[derive(Clone)]
pub(crate) struct Offered {
    pub(crate) op: &'static dyn Op,
    /// There is at least one. A backend that makes no offer gets one that limits nothing.
    entries: Vec<Entry>,
    /// Whether the backend made an offer, and so has no reason to decline a case.
    pub(crate) is_explicit: bool,
}

/// Each op of a backend that the suite knows, in the suite's order.
pub(crate) fn of_backend(info: &Info) -> Result<Vec<Offered>, String> {
    let mut entries = Vec::new();
    for (index, offer) in info.offers.iter().enumerate() {
        let entry = Entry::parse(index, offer.as_json(), &info.ops);
        entries.push(entry.map_err(|reason| format!("offers[{index}]: {reason}"))?);
    }
    let listed = ops::all().iter().filter(|op| info.ops.iter().any(|name| name == op.name()));
    let offered = |&op: &&'static dyn Op| {
        let own: Vec<Entry> =
            entries.iter().filter(|entry| entry.op.name() == op.name()).cloned().collect();
        if own.is_empty() {
            Offered::usual(op).map_err(|reason| format!("offers: {}: {reason}", op.name()))
        } else {
            Ok(Offered { op, entries: own, is_explicit: true })
        }
    };
    listed.map(offered).collect()
}

impl Offered {
    /// What a backend that makes no offer is sent.
    pub(crate) fn usual(op: &'static dyn Op) -> Result<Self, String> {
        Ok(Self { is_explicit: false, ..Self::new(op, &[Offer::new(op.name())])? })
    }

    /// What the kernels of the fault catalogue are sent.
    pub(crate) fn of_catalogue(op: &'static dyn Op) -> Self {
        let offered = Self::new(op, &op.catalogue_offers());
        offered.unwrap_or_else(|reason| panic!("{} offers itself wrongly: {reason}", op.name()))
    }

    pub(crate) fn new(op: &'static dyn Op, offers: &[Offer]) -> Result<Self, String> {
        let parse = |(index, offer): (usize, &Offer)| {
            Entry::parse(index, offer.as_json(), &[op.name().to_owned()])
        };
        let entries = offers.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { op, entries, is_explicit: true })
    }

    /// The parts to generate inside. Where an earlier part has the same settings, as for a second
    /// dtype, they are covered pairwise.
    pub(crate) fn scopes(&self) -> Vec<Scope> {
        let mut scopes: Vec<Scope> = Vec::new();
        for entry in &self.entries {
            for &dtype in &entry.dtypes {
                let is_alike = |scope: &&mut Scope| {
                    (scope.dtype, &scope.limits, scope.without)
                        == (dtype, &entry.limits, entry.without)
                };
                match scopes.iter_mut().find(is_alike) {
                    Some(scope) => scope.settings.extend(entry.settings.iter().cloned()),
                    None => scopes.push(Scope {
                        settings: entry.settings.clone(),
                        dtype,
                        limits: entry.limits.clone(),
                        without: entry.without,
                        sharers: 1,
                    }),
                }
            }
        }
        let sharers = scopes.len();
        let mut seen: Vec<Attrs> = Vec::new();
        for scope in &mut scopes {
            let settings = distinct(&scope.settings);
            let is_repeat = settings.iter().all(|setting| seen.contains(setting));
            seen.extend(settings.iter().cloned());
            scope.settings = if is_repeat { pairwise(&settings) } else { settings };
            scope.sharers = sharers;
        }
        scopes
    }

    /// The same offer, with one more combination of attributes in each entry.
    pub(crate) fn with_setting(&self, setting: &Attrs) -> Self {
        let mut wider = self.clone();
        wider.entries.iter_mut().for_each(|entry| entry.settings.push(setting.clone()));
        wider
    }

    /// The same offer for one of its settings.
    pub(crate) fn only(&self, setting: &Attrs) -> Self {
        let mut narrower = self.clone();
        narrower.entries.retain(|entry| entry.settings.contains(setting));
        narrower.entries.iter_mut().for_each(|entry| entry.settings = vec![setting.clone()]);
        narrower
    }

    /// A scope for each dtype that one setting is offered in.
    pub(crate) fn scopes_of(&self, setting: &Attrs) -> Vec<Scope> {
        let entries = self.entries.iter().filter(|entry| entry.settings.contains(setting));
        let scopes = entries.flat_map(|entry| {
            entry.dtypes.iter().map(|&dtype| Scope {
                settings: vec![setting.clone()],
                dtype,
                limits: entry.limits.clone(),
                without: entry.without,
                sharers: usize::MAX,
            })
        });
        scopes.collect()
    }

    /// Every offered combination of attributes.
    pub(crate) fn settings(&self) -> Vec<Attrs> {
        let all = self.entries.iter().flat_map(|entry| entry.settings.iter().cloned());
        distinct(&all.collect::<Vec<_>>())
    }

    /// Whether a case that may be invalid keeps to everything that the offer spells out.
    pub(crate) fn may_be_sent(&self, case: &Case) -> bool {
        self.entries.iter().any(|entry| entry.may_be_sent(case))
    }

    /// A trial, judged as the offer asks, if it and its values are inside the offer.
    pub(crate) fn admitted(&self, mut trial: Trial) -> Option<Trial> {
        let is_refusal = trial.is_refusal();
        let has_room = |entry: &&Entry| {
            let takes = |case: &Case| {
                let fits = if is_refusal { entry.may_be_sent(case) } else { entry.takes(case) };
                fits && entry.holds_values_of(case)
            };
            takes(&trial.case) && trial.before.iter().all(|case| entry.may_be_sent(case))
        };
        let mut entries = self.entries.iter().filter(has_room);
        // A case that two entries take goes to the first, so it is judged as that one asks.
        trial.without = entries.next()?.without;
        Some(trial)
    }

    /// The place in the greeting's `offers` of the entry that a request is meant for.
    pub(crate) fn index_for(&self, case: &Case) -> Option<usize> {
        let entries = || self.entries.iter().filter(|_| self.is_explicit);
        if self.entries.len() == 1 {
            return entries().next().map(|only| only.index);
        }
        let exact = entries().find(|entry| entry.takes(case) && entry.holds_values_of(case));
        exact.or_else(|| entries().find(|entry| entry.may_be_sent(case))).map(|entry| entry.index)
    }

    /// The steps that extents must be multiples of.
    pub(crate) fn multiples(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().flat_map(|entry| entry.limits.bounds.values().map(|bound| bound.step))
    }

    pub(crate) fn has_rank_below(&self, rank: usize) -> bool {
        let mut ranks = self.entries.iter().map(|entry| &entry.limits.ranks);
        ranks.any(|ranks| ranks.is_empty() || ranks.iter().any(|&own| own < rank))
    }

    /// Each entry in words, unless one of them takes all that a backend with no offer is sent.
    pub(crate) fn limits_in_words(&self) -> Vec<String> {
        if self.entries.iter().any(Entry::limits_nothing) {
            return Vec::new();
        }
        self.entries.iter().map(Entry::in_words).collect()
    }
}

impl Entry {
    fn holds_values_of(&self, case: &Case) -> bool {
        self.without == Without::default() || scrubbed(self.op, case.clone(), self.without) == *case
    }
}

fn distinct(settings: &[Attrs]) -> Vec<Attrs> {
    let is_first = |&(index, setting): &(usize, &Attrs)| !settings[..index].contains(setting);
    settings.iter().enumerate().filter(is_first).map(|(_, setting)| setting.clone()).collect()
}
