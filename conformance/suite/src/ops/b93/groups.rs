//! The shapes and group sizes that both directions of base-93 quantisation are tried on.

use std::ops::Range;

use bitexact_api::Case;
use bitexact_api::signature::Grouping;

use crate::op::tile::Run;
use crate::op::{Draw, Scope, Signature, Tiling, sizes};

/// The group sizes of the large shapes: the usual ones, one that is no power of two, and whole rows.
const GROUP_SIZES: &[usize] = &[32, 64, 96, 128, 1024, 1 << 20];

/// Adds the attributes that both ops have.
pub(super) fn grouped(signature: Signature) -> Signature {
    signature.choice("digits", [1, 2]).size("group_size", 1..=usize::MAX, GROUP_SIZES)
}

/// A tensor's shape, and how it is quantised.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) shape: Vec<usize>,
    pub(super) digits: usize,
    pub(super) group_size: usize,
}

impl Plan {
    pub(super) fn new(shape: &[usize], digits: usize, group_size: usize) -> Self {
        Self { shape: shape.to_vec(), digits, group_size }
    }

    /// The same shape with each digit count, and the group size or else one that is offered.
    pub(super) fn both(scope: &Scope, shape: &[usize], group_size: usize) -> [Self; 2] {
        let digits = scope.among("digits", [1, 2], |digits| digits);
        digits.map(|digits| Self::new(shape, digits, scope.size("group_size", group_size)))
    }

    /// A plan for real weights.
    pub(super) fn any(scope: &Scope, shape: &[usize], draw: &mut Draw) -> Self {
        let group_size = scope.size("group_size", draw.pick(&[32, 64, 128]));
        Self::new(shape, scope.size("digits", 1), group_size)
    }

    /// Plans for the classes that aim at values. They include the group sizes that kernels fix.
    pub(super) fn usual(scope: &Scope) -> Vec<Self> {
        let of_size = |group_size| {
            let group_size = scope.size("group_size", group_size);
            let width = group_size.saturating_mul(4).min(1 << 14) + 1;
            Self::both(scope, &[(8192 / width).clamp(2, 12), width], group_size)
        };
        [3, 16, 32, 64, 128].into_iter().flat_map(of_size).collect()
    }

    /// Each axis across its sizes.
    pub(super) fn sizes(scope: &Scope) -> Vec<Self> {
        let mut plans: Vec<(Vec<usize>, usize)> = vec![
            (vec![], 4),
            (vec![4, 3, 3, 3], 16),
            (vec![2, 5, 7], 7),
            (vec![3, 0, 2], 4),
            (vec![5, 1, 1], 4),
            (vec![3, 5], 1 << 20),
        ];
        plans.extend(sizes::from_one_to(sizes::WIDTHS).into_iter().flat_map(|size| {
            [
                (vec![3, 2 * size], size),
                (vec![3, 2 * size + 1], size),
                (vec![2, 3 * size - 1], size),
            ]
        }));
        plans.extend(
            sizes::up_to(sizes::WIDTHS)
                .into_iter()
                .flat_map(|width| [(vec![3, width], 4), (vec![3, width], 64)]),
        );
        plans.extend(sizes::up_to(4096).into_iter().map(|rows| (vec![rows, 5], 3)));
        plans.extend(sizes::up_to(sizes::ELEMENTS).into_iter().map(|len| (vec![len], 64)));
        plans.extend([(vec![sizes::ELEMENTS + 1, 2], 2), (vec![257, 513], 32)]);
        plans.extend(
            [48, 96, 384, 512, 1536, 4096].map(|size| (vec![3, 2 * size + size / 2], size)),
        );
        // A division by a multiplication goes wrong for a few sizes that follow no pattern.
        plans.extend((1..=128).map(|size| (vec![2, 3 * size + 1], size)));
        plans.extend([7168, 14_336].map(|width| (vec![2, width], width)));
        plans
            .into_iter()
            .flat_map(|(shape, group_size)| Self::both(scope, &shape, group_size))
            .collect()
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The largest magnitude of a code.
    pub(super) fn top(&self) -> f32 {
        (93u32.pow(self.digits as u32) / 2) as f32
    }

    /// The flat range of each group.
    pub(super) fn groups(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let width =
            if self.shape.len() > 1 { self.shape[1..].iter().product() } else { self.len() };
        let size = self.group_size.min(width).max(1);
        let of_row = move |row: usize| {
            (row..row + width)
                .step_by(size)
                .map(move |start| start..(start + size).min(row + width))
        };
        (0..self.len()).step_by(width.max(1)).flat_map(of_row)
    }

    /// The groups of `self`, each filled from the start of a group of a source, and again if that
    /// is shorter. Gives the runs of values, and the first source group of each as a run of its own.
    pub(super) fn tiled(
        &self,
        sources: &[Self],
        tiling: &Tiling<'_>,
        draw: &mut Draw,
    ) -> Option<[Vec<Run>; 2]> {
        // A short last group would make a whole one of a few values over and over.
        let longest = |plan: &Self| {
            let longest = plan.groups().next().map_or(0, |group| group.len());
            plan.groups()
                .enumerate()
                .filter(|(_, group)| group.len() == longest)
                .collect::<Vec<_>>()
        };
        let pools: Vec<_> = sources.iter().map(longest).collect();
        let counts: Vec<usize> = pools.iter().map(Vec::len).collect();
        let runs =
            tiling.runs_of(self.groups().count(), &counts, self.group_size.min(256), draw)?;
        let chosen =
            runs.into_iter().flat_map(|(source, run)| run.map(move |index| (source, index)));
        let (mut values, mut groups) = (Vec::new(), Vec::new());
        for (own, (source, index)) in self.groups().zip(chosen) {
            let (number, group) = &pools[source][index];
            groups.push((source, *number..number + 1));
            let mut left = own.len();
            while left > 0 {
                let start = if left == own.len() {
                    group.start
                } else {
                    draw.size(group.start..=group.end - 1)
                };
                let len = left.min(group.end - start);
                values.push((source, start..start + len));
                left -= len;
            }
        }
        Some([values, groups])
    }

    pub(super) fn case(&self, op: &str) -> Case {
        Case::new(op).with_attr("digits", self.digits).with_attr("group_size", self.group_size)
    }
}

impl From<Grouping> for Plan {
    fn from(grouping: Grouping) -> Self {
        Self { shape: grouping.shape, digits: grouping.digits, group_size: grouping.group_size }
    }
}
