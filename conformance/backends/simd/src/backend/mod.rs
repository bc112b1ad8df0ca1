//! The kernels as a [`Backend`]: reads a case, calls the slice API and wraps what it wrote.

mod b93;
mod casts;
mod formats;
mod matmul;
mod memory;
mod quant;
mod state;

use bitexact_api::{Backend, BackendError, Case, Element, Info, Tensors, gguf, signature};

use self::memory::Placement;
pub(crate) use self::memory::uncleared;
use crate::Kernels;

type Answer = Result<Tensors, BackendError>;

/// An op's name and the function that answers it.
type Op = (&'static str, fn(&Request) -> Answer);

fn ops() -> impl Iterator<Item = &'static Op> {
    [casts::OPS, state::OPS, b93::OPS, formats::OPS, quant::OPS, matmul::OPS].into_iter().flatten()
}

/// The `simd` backend. It offers every op and dialect, and refuses invalid input.
///
/// A case with a `view` hint is run on slices that are not aligned to any vector.
#[derive(Clone, Copy, Debug, Default)]
pub struct SimdBackend {
    kernels: Kernels,
}

impl SimdBackend {
    /// A backend that runs these kernels. The default has the fastest.
    pub fn new(kernels: Kernels) -> Self {
        Self { kernels }
    }
}

impl Backend for SimdBackend {
    fn info(&self) -> Info {
        let info = Info::new("simd", ops().map(|&(name, _)| name))
            .with_version(env!("CARGO_PKG_VERSION"))
            .with_device(format!("CPU ({})", self.kernels.instruction_set()))
            .with_offers([gguf::reads(gguf::Type::ALL.iter().copied())])
            .with_offers(bitexact_api::quant::broad_offers())
            .with_offers(bitexact_api::matmul::broad_offers())
            .validating();
        signature::taking_halves(info)
    }

    fn run(&mut self, case: &Case) -> Answer {
        let op = ops().find(|(name, _)| *name == case.op);
        let (_, answer) = op.ok_or_else(|| BackendError::unknown_op(case))?;
        let case = &signature::widened(case);
        answer(&Request { case, kernels: self.kernels, place: Placement::of(case.view) })
    }

    fn set_threads(&mut self, threads: usize) {
        self.kernels = self.kernels.with_threads(threads);
    }
}

struct Request<'a> {
    case: &'a Case,
    kernels: Kernels,
    place: Placement,
}

impl Request<'_> {
    /// Answers an op that turns one slice into one tensor.
    fn convert<I: Element, O: Element>(
        &self,
        input: &[I],
        (name, shape): (&str, &[usize]),
        kernel: impl FnOnce(&Kernels, &[I], &mut [O]) -> crate::error::Result,
    ) -> Answer {
        let input = self.place.input(input);
        let output = self.place.tensor(shape, |output| kernel(&self.kernels, &input, output))?;
        Ok(Tensors::one(name, output))
    }

    /// Answers an op whose output `y` has the shape of its input `x`.
    fn elementwise<I: Element, O: Element>(
        &self,
        kernel: impl FnOnce(&Kernels, &[I], &mut [O]) -> crate::error::Result,
    ) -> Answer {
        let x = self.case.input("x")?;
        self.convert(x.values, ("y", x.shape), kernel)
    }
}
