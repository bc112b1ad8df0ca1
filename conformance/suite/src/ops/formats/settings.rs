//! Classes that cover each combination of an op's attributes, because a kernel may offer only one.

use bitexact_api::{Attrs, BackendError, Case, View};

use crate::op::{Class, Draw, Law, OfferedValues, Op, Scope, Workload, sizes, with_attrs};

/// The names in a list of choices.
pub(crate) fn names<'a, T>(
    choices: &'a [(&'static str, T)],
) -> impl Iterator<Item = &'static str> + 'a {
    choices.iter().map(|&(name, _)| name)
}

/// The combinations of the offered values that `read` finds a meaning in.
pub(crate) fn valid<S>(
    op: &dyn Op,
    offered: &OfferedValues,
    read: fn(&Case) -> Result<S, BackendError>,
) -> Vec<Attrs> {
    let mut combinations = op.signature().combinations(offered);
    combinations.retain(|attrs| read(&with_attrs(&Case::new(op.name()), attrs)).is_ok());
    combinations
}

/// Adds inputs to a case that has only attributes. The shape counts blocks, if the op has them.
pub(crate) trait Fill<S>:
    Fn(&mut Draw, Case, S, &[usize]) -> Case + Copy + Send + Sync + 'static
{
}

impl<S, F: Fn(&mut Draw, Case, S, &[usize]) -> Case + Copy + Send + Sync + 'static> Fill<S> for F {}

/// Makes a valid case invalid.
pub(crate) type Spoil = fn(&mut Draw, Case) -> Case;

/// Each valid combination, as a case with no inputs and as its meaning.
pub(crate) struct Settings<S> {
    all: Vec<(Case, S)>,
    distinct: Vec<(Case, S)>,
    /// The values in one step along the last axis.
    block: usize,
}

impl<S: Copy + Send + Sync + 'static> Settings<S> {
    /// The settings of a scope. They are repeated if they are few, so that a kernel with one gets as
    /// many cases as a kernel with all the usual ones.
    pub(crate) fn new(
        op: &dyn Op,
        scope: &Scope,
        block: usize,
        read: fn(&Case) -> Result<S, BackendError>,
    ) -> Self {
        let with_meaning = |attrs: &Attrs| {
            let case = with_attrs(&Case::new(op.name()), attrs);
            read(&case).ok().map(|meaning| (case, meaning))
        };
        let turns = scope.turns(Scope::usual(op).settings.len());
        Self {
            all: turns.iter().filter_map(with_meaning).collect(),
            distinct: scope.settings.iter().filter_map(with_meaning).collect(),
            block,
        }
    }

    /// Each setting once, for a class whose cases do not depend on the seed.
    pub(crate) fn once(&self) -> Self {
        Self { all: self.distinct.clone(), distinct: self.distinct.clone(), block: self.block }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Case, S)> {
        self.all.iter().cloned()
    }

    /// One case for each setting and item.
    pub(crate) fn each<Item: Clone + Send + Sync + 'static>(
        &self,
        name: &str,
        items: &[Item],
        make: impl Fn(&mut Draw, Case, S, &Item) -> Case + Send + Sync + 'static,
    ) -> Class {
        Class::each(name, sizes::cross(&self.all, items), move |draw, ((case, setting), item)| {
            make(draw, case.clone(), *setting, item)
        })
    }

    /// One case for each setting, with enough blocks to try every place in a block.
    pub(crate) fn aimed(&self, name: &str, fill: impl Fill<S>) -> Class {
        let len = if self.block == 1 { 1500 } else { 192 };
        self.each(name, &[[len]], move |draw, case, setting, shape| {
            fill(draw, case, setting, shape)
        })
    }

    /// The `sizes` class: counts of steps, counts of rows, and other ranks.
    pub(crate) fn sizes(&self, fill: impl Fill<S>) -> Class {
        let counts = sizes::shared_among(&self.all, sizes::ELEMENTS / self.block);
        let mut shapes = vec![vec![2, 3, 5], vec![2, 0, 3], vec![3, 0], vec![2, 1, 3, 2]];
        shapes.extend([1, 3, 17, 33, 129].map(|rows| vec![rows, 3]));
        shapes.extend((self.block == 1).then(Vec::new));
        let mut items = sizes::cross(&self.all, &shapes);
        items.extend(counts.into_iter().map(|(setting, count)| (setting, vec![count])));
        Class::each("sizes", items, move |draw, ((case, setting), shape)| {
            fill(draw, case.clone(), *setting, shape)
        })
    }

    /// The `views` class.
    pub(crate) fn views(&self, fill: impl Fill<S>) -> Class {
        let items = sizes::cross(&[View::Strided, View::Offset], &[&[37][..], &[5, 3]]);
        self.each("views", &items, move |draw, mut case, setting, (view, shape)| {
            case.view = Some(*view);
            fill(draw, case, setting, shape)
        })
    }

    pub(crate) fn law(&self, law: &'static Law, fill: impl Fill<S>) -> Class {
        Class::law(law, self.iter(), move |draw, (case, setting)| {
            fill(draw, case.clone(), *setting, &[32])
        })
    }

    /// The `invalid` class. A change that leaves some setting valid is not made to that setting.
    pub(crate) fn invalid(
        &self,
        spoilers: &[Spoil],
        is_valid: fn(&Case) -> bool,
        fill: impl Fill<S>,
    ) -> Class {
        let make = move |draw: &mut Draw, ((case, setting), spoil): &((Case, S), Spoil)| {
            let valid = fill(draw, case.clone(), *setting, &[2, 3]);
            spoil(draw, valid)
        };
        let mut items = sizes::cross(&self.all, spoilers);
        items.retain(|item| !is_valid(&make(&mut Draw::seeded("invalid"), item)));
        Class::invalid(items, make)
    }

    /// The `exhaustive` class, in `parts` cases for each setting.
    pub(crate) fn sweep(&self, parts: usize, make: fn(Case, S, usize) -> Case) -> Class {
        let all = self.distinct.clone();
        Class::sweep("exhaustive", all.len() * parts, move |_, index| {
            let (case, setting) = all[index / parts].clone();
            make(case, setting, index % parts)
        })
    }

    /// The usual matrices for the first setting, and the middle one for the default dialect
    /// of each other value of `attr`.
    pub(crate) fn workloads(&self, attr: &str, fill: impl Fill<S>) -> Vec<Workload> {
        let mut settings = self.distinct.clone();
        settings.dedup_by_key(|(case, _)| case.attrs.get(attr).cloned());
        let (mut workloads, block) = (Vec::new(), self.block);
        for (index, (case, setting)) in settings.into_iter().enumerate() {
            let label = case.attrs.text(attr).unwrap_or_default().to_owned();
            let matrices = Workload::matrices(move |draw, shape| {
                fill(draw, case.clone(), setting, &[shape[0], shape[1] / block])
            });
            let chosen =
                matrices.into_iter().enumerate().filter(|&(size, _)| index == 0 || size == 1);
            workloads.extend(chosen.map(|(_, workload)| Workload {
                name: format!("{label}-{}", workload.name),
                ..workload
            }));
        }
        workloads
    }
}
