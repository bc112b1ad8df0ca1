//! The seeded randomness that generators draw on.

use std::ops::RangeInclusive;

use bitexact_api::{Dtype, Element, Tensor};
use proptest::prelude::{Rng, Strategy};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sha2::{Digest, Sha256};

fn runner_with(rng: TestRng) -> TestRunner {
    TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, rng)
}

/// A proptest runner whose randomness is a function of `label`.
pub(super) fn seeded_runner(label: &str) -> TestRunner {
    runner_with(TestRng::from_seed(RngAlgorithm::XorShift, &Sha256::digest(label)[..16]))
}

/// A source of values. Tensors are filled from the generator directly, because a value tree for
/// each of 2^17 elements would take most of a quick run.
pub(crate) struct Draw {
    runner: TestRunner,
    /// The dtype that the main input is to be narrowed to. Ties and neighbours are found in it,
    /// because narrowing an f32 tie would move it off the tie.
    pub(crate) dtype: Dtype,
}

impl Draw {
    pub(super) fn new(rng: TestRng) -> Self {
        Self { runner: runner_with(rng), dtype: Dtype::F32 }
    }

    pub(crate) fn seeded(label: &str) -> Self {
        Self { runner: seeded_runner(label), dtype: Dtype::F32 }
    }

    /// One value of a strategy that never rejects.
    pub(crate) fn sample<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.runner).expect("the strategy has no filter").current()
    }

    pub(crate) fn bits(&mut self) -> u32 {
        self.runner.rng().next_u32()
    }

    pub(crate) fn bits64(&mut self) -> u64 {
        self.runner.rng().next_u64()
    }

    /// From 0 to `end`, which is left out.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        ((u128::from(self.bits64()) * end as u128) >> 64) as usize
    }

    pub(crate) fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub(crate) fn int(&mut self, range: RangeInclusive<i32>) -> i32 {
        range.start() + self.below((range.end() - range.start() + 1) as usize) as i32
    }

    /// True one time in `times`.
    pub(crate) fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn vec<T>(&mut self, len: usize, mut value: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| value(self)).collect()
    }

    /// `count` runs, each of one value `len` times over. Kernels take short cuts on such blocks.
    pub(crate) fn runs<T: Clone>(
        &mut self,
        [count, len]: [usize; 2],
        mut value: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..count).flat_map(|_| std::iter::repeat_n(value(self), len)).collect()
    }

    pub(crate) fn tensor<T: Element>(
        &mut self,
        shape: &[usize],
        value: impl FnMut(&mut Self) -> T,
    ) -> Tensor {
        Tensor::new(shape, self.vec(shape.iter().product(), value))
    }

    pub(crate) fn shuffle<T>(&mut self, values: &mut [T]) {
        for last in (1..values.len()).rev() {
            values.swap(last, self.below(last + 1));
        }
    }

    /// An index below `len` that favours the first and last, where checks are forgotten.
    pub(crate) fn place(&mut self, len: usize) -> usize {
        let anywhere = self.below(len);
        self.pick(&[0, len - 1, anywhere])
    }
}
