//! Making a case of any shape from the blocks of small, aimed ones.

use std::ops::Range;

use bitexact_api::{Case, Tensor};

use super::Draw;

/// How an op's inputs are cut into the smallest pieces that make sense alone, such as blocks.
#[derive(Clone, Debug)]
pub(crate) struct Steps {
    /// The values that one step stands for, along the last axis.
    pub(crate) values: usize,
    /// Each input that has a part in every step, with the elements of that part. The main one is first.
    pub(crate) inputs: Vec<(&'static str, usize)>,
}

impl Steps {
    pub(crate) fn new(values: usize, inputs: &[(&'static str, usize)]) -> Self {
        Self { values, inputs: inputs.to_vec() }
    }

    /// The shape of a case, counted in values.
    pub(crate) fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        let (main, width) = self.inputs[0];
        let mut shape = case.inputs.get(main)?.shape().to_vec();
        if let Some(last) = shape.last_mut() {
            *last = *last * self.values / width;
        }
        Some(shape)
    }

    /// The number of steps in a case, unless its inputs disagree about it.
    fn count(&self, case: &Case) -> Option<usize> {
        let (main, width) = self.inputs[0];
        let count = case.inputs.get(main)?.len() / width;
        let agrees = |&(name, width): &(&str, usize)| {
            case.inputs.get(name).is_some_and(|input| input.len() == count * width)
        };
        self.inputs.iter().all(agrees).then_some(count)
    }

    /// The first source with its inputs in `shape`, filled with steps of all the sources.
    pub(crate) fn tile(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let Tiling { sources, shape, .. } = *tiling;
        let counts: Vec<usize> =
            sources.iter().map(|case| self.count(case)).collect::<Option<_>>()?;
        let runs = tiling.runs(&counts, self.values, draw)?;
        let first = sources.first()?;
        let rank = self.shape(first)?.len();
        self.inputs.iter().try_fold(first.clone(), |case, &(name, width)| {
            let mut own_shape = shape.to_vec();
            // An input with one element for each row has no last axis.
            if first.inputs[name].shape().len() < rank {
                own_shape.pop();
            } else if let Some(last) = own_shape.last_mut() {
                *last = *last / self.values * width;
            }
            Some(case.with_input(name, gather(sources, name, width, &runs, &own_shape)?))
        })
    }
}

/// Some consecutive steps of one source.
pub(crate) type Run = (usize, Range<usize>);

/// One input in `shape`, from runs of steps that each have `width` of its elements.
pub(crate) fn gather(
    sources: &[Case],
    input: &str,
    width: usize,
    runs: &[Run],
    shape: &[usize],
) -> Option<Tensor> {
    let dtype = sources.first()?.inputs.get(input)?.dtype();
    let size = dtype.byte_len(&[width])?;
    let data: Vec<&[u8]> =
        sources.iter().map(|case| Some(case.inputs.get(input)?.bytes())).collect::<Option<_>>()?;
    let mut bytes = Vec::with_capacity(dtype.byte_len(shape)?);
    for (source, steps) in runs {
        bytes.extend_from_slice(data[*source].get(steps.start * size..steps.end * size)?);
    }
    Tensor::from_bytes(dtype, shape, &bytes)
}

/// A request for a case in another shape.
#[derive(Clone, Copy)]
pub(crate) struct Tiling<'a> {
    /// Cases with the same attributes and dtypes. The first is drawn on most.
    pub(crate) sources: &'a [Case],
    /// The shape, in values.
    pub(crate) shape: &'a [usize],
    /// Takes the first source in order from this value on, before anything is repeated.
    pub(crate) from: Option<usize>,
}

impl Tiling<'_> {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Runs that fill the shape with steps of `values`, from sources that have so many steps.
    pub(crate) fn runs(
        &self,
        counts: &[usize],
        values: usize,
        draw: &mut Draw,
    ) -> Option<Vec<Run>> {
        self.runs_of(self.len() / values, counts, values, draw)
    }

    /// The same for a number of steps. Places and lengths are random, because a kernel that reads
    /// from the wrong place would find the same values in a tiling that had a period.
    pub(crate) fn runs_of(
        &self,
        mut left: usize,
        counts: &[usize],
        values: usize,
        draw: &mut Draw,
    ) -> Option<Vec<Run>> {
        let mut runs = Vec::new();
        if let Some(from) = self.from {
            let start = (from / values).min(*counts.first()?);
            let len = left.min(counts[0] - start);
            runs.push((0, start..start + len));
            left -= len;
        }
        let usable: Vec<usize> = (0..counts.len()).filter(|&source| counts[source] > 0).collect();
        while left > 0 {
            // The first source is the plainest. A zero or a NaN at the end would hide a missed tail.
            let is_plain = draw.one_in(3) || left * values <= 256;
            let source =
                if is_plain { *usable.first()? } else { *usable.get(draw.below(usable.len()))? };
            let longest = if draw.one_in(64) { 4096 } else { 256 };
            let longest = (longest / values).min(left.div_ceil(2)).clamp(1, counts[source]);
            let len = draw.size(1..=longest);
            let start = draw.below(counts[source] - len + 1);
            runs.push((source, start..start + len));
            left -= len;
        }
        Some(runs)
    }
}
