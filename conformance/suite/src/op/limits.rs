//! The shapes that a backend takes, and the nearest of them to one that it does not.

use std::collections::BTreeMap;

use super::{Draw, Form};

/// The extents that one axis may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bound {
    pub(crate) step: usize,
    pub(crate) least: usize,
    pub(crate) most: usize,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Bound {
    pub(crate) const ANY: Self = Self { step: 1, least: 0, most: usize::MAX };

    fn exactly(extent: usize) -> Self {
        Self { step: 1, least: extent, most: extent }
    }

    pub(crate) fn multiples_of(step: usize) -> Self {
        Self { step, ..Self::ANY }
    }

    /// The extents that both allow.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            step: (self.step / gcd(self.step, other.step)).saturating_mul(other.step),
            least: self.least.max(other.least),
            most: self.most.min(other.most),
        }
    }

    /// The extents that this allows once they are multiplied by `factor`.
    pub(crate) fn per(self, factor: usize) -> Self {
        if factor == 0 {
            return Self::ANY;
        }
        Self {
            step: self.step / gcd(self.step, factor),
            least: self.least.div_ceil(factor),
            most: self.most / factor,
        }
    }

    fn holds(self, extent: usize) -> bool {
        extent.is_multiple_of(self.step) && (self.least..=self.most).contains(&extent)
    }

    /// The first allowed extent from `wanted` up, or else the last one below it.
    pub(crate) fn nearest(self, wanted: usize) -> Option<usize> {
        let above = wanted.max(self.least).checked_next_multiple_of(self.step)?;
        let extent = above.min(self.most / self.step * self.step);
        (extent >= self.least && (extent > 0 || wanted == 0)).then_some(extent)
    }
}

/// The ranks and extents that an offer allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    /// None means any.
    pub(crate) ranks: Vec<usize>,
    pub(crate) bounds: BTreeMap<&'static str, Bound>,
}

/// The extents of a tensor along the three axes that matrix and elementwise ops have.
pub(crate) fn matrix_extents(shape: &[usize]) -> Vec<(&'static str, usize)> {
    let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
    let rows = leading.iter().product();
    vec![("columns", columns), ("rows", rows), ("elements", rows * columns)]
}

/// The same number of values, or a few more, in another number of dimensions.
fn with_rank(shape: &[usize], rank: usize, draw: &mut Draw) -> Vec<usize> {
    let mut shape = if shape.is_empty() { vec![1] } else { shape.to_vec() };
    while shape.len() > rank.max(1) {
        let outermost = shape.remove(0);
        shape[0] *= outermost;
    }
    while shape.len() < rank {
        let outermost = draw.pick(&[1, 1, 2, 3, 5, 8]).min(shape[0].max(1));
        shape[0] = shape[0].div_ceil(outermost);
        shape.insert(0, outermost);
    }
    shape
}

impl Limits {
    pub(crate) fn bound(&self, axis: &str) -> Bound {
        let bound = self.bounds.get(axis).copied().unwrap_or(Bound::ANY);
        // Whoever states a minimum means a tensor with something in it.
        let is_never_empty = self.bounds.values().any(|bound| bound.least > 0);
        Bound { least: bound.least.max(is_never_empty.into()), ..bound }
    }

    pub(crate) fn admit(&self, rank: usize, extents: &[(&str, usize)]) -> bool {
        (self.ranks.is_empty() || self.ranks.contains(&rank))
            && extents.iter().all(|&(axis, extent)| self.bound(axis).holds(extent))
    }

    /// The allowed shape that is most like `wanted`. Its last axis is whole steps of `step` values.
    pub(crate) fn fit(
        &self,
        form: Form,
        wanted: &[usize],
        step: usize,
        draw: &mut Draw,
    ) -> Option<Vec<usize>> {
        let (mut columns, mut rows) = (self.bound("columns"), self.bound("rows"));
        let elements = self.bound("elements");
        columns = columns.and(Bound::multiples_of(step));
        if let Form::Rows(width) = form {
            columns = columns.and(Bound::exactly(width));
        }
        let rank = self.rank_near(form, wanted.len(), rows.nearest(1)? > 1, draw)?;
        let mut shape = match (form, wanted.split_last()) {
            (Form::Rows(_), Some((&width, leading))) if rank > 1 => {
                [with_rank(leading, rank - 1, draw), vec![width]].concat()
            }
            _ => with_rank(wanted, rank, draw),
        };
        let len: usize = shape.iter().product();
        if shape.len() == 1 {
            rows = rows.and(Bound::exactly(1));
            columns = columns.and(elements);
        }
        columns.least = columns.least.max(elements.least.div_ceil(rows.most.max(1)));
        columns.most = columns.most.min(elements.most / rows.nearest(1)?);
        // A long row is folded, where repeating it for a least number of rows would be too much.
        let roomy = (4 * len).max(1 << 20) / rows.nearest(1)?;
        columns.most = columns.most.min(roomy.max(columns.nearest(1)?));

        let wanted_width = shape.pop()?;
        let width = columns.nearest(wanted_width)?;
        // What no longer fits across goes into further rows.
        let height =
            if width < wanted_width { len.div_ceil(width) } else { shape.iter().product() };
        spread(&mut shape, height, rows.and(elements.per(width)))?;
        shape.extend((rank > 0).then_some(width));
        self.admit(rank, &matrix_extents(&shape)).then_some(shape)
    }

    fn rank_near(
        &self,
        form: Form,
        wanted: usize,
        needs_rows: bool,
        draw: &mut Draw,
    ) -> Option<usize> {
        let mut ranks = if self.ranks.is_empty() { vec![wanted, 2] } else { self.ranks.clone() };
        match form {
            Form::Rank(only) => ranks = vec![only],
            _ => ranks.retain(|&rank| rank > 1 || !needs_rows && (rank == 1 || wanted == 0)),
        }
        let is_allowed = ranks.contains(&wanted);
        (!ranks.is_empty()).then(|| if is_allowed { wanted } else { draw.pick(&ranks) })
    }
}

/// Changes the leading axes so that they make about `height` rows, within `rows`.
fn spread(leading: &mut [usize], height: usize, rows: Bound) -> Option<()> {
    let Some((last, outer)) = leading.split_last_mut() else { return Some(()) };
    loop {
        let count: usize = outer.iter().product();
        let fitted = rows.per(count).nearest(height.div_ceil(count.max(1)));
        if let Some(extent) = fitted.filter(|extent| rows.holds(extent * count)) {
            *last = if count == 0 { *last } else { extent };
            return Some(());
        }
        let widest = outer.iter_mut().filter(|extent| **extent != 1).max()?;
        *widest = widest.div_ceil(2).max(1);
    }
}
