//! libtorch as a bitexact backend: every op from tensor operations, as a PyTorch user would write it.
//!
//! The crate is empty without its `libtorch` feature, which needs libtorch 2.11.0 in `LIBTORCH`.

#![cfg(feature = "libtorch")]

mod b93;
mod basic;
mod call;
mod cuda;
mod formats;
mod quant;
mod scan;
mod state;

use std::time::{Duration, Instant};

use bitexact_api::{Backend, BackendError, Case, Info, Tensors, signature};
use tch::{Device, Kind, Tensor};

use crate::call::{Call, Kernel};

/// Where libtorch differs from the oracle, as an expected-failure list.
pub const KNOWN_DEVIATIONS: &str = include_str!("../known-deviations.toml");

fn kernels() -> impl Iterator<Item = &'static (&'static str, Kernel)> {
    [basic::OPS, state::OPS, scan::OPS, b93::OPS, formats::OPS, quant::OPS].into_iter().flatten()
}

/// The `torch` or `torch-cuda` backend. Both run the same code.
#[derive(Clone, Copy, Debug)]
pub struct Torch {
    device: Device,
}

impl Torch {
    /// The `torch` backend.
    pub fn cpu() -> Self {
        Self { device: Device::Cpu }
    }

    /// The `torch-cuda` backend on the first GPU, or the reason why there is none.
    pub fn cuda() -> Result<Self, String> {
        cuda::load().map(|()| Self { device: Device::Cuda(0) })
    }

    /// Times `work`, with a GPU's queue empty before and after.
    fn timed<T>(self, work: impl FnOnce() -> T) -> (T, Duration) {
        let wait = || {
            if let Device::Cuda(index) = self.device {
                tch::Cuda::synchronize(index as i64);
            }
        };
        wait();
        let start = Instant::now();
        let result = work();
        wait();
        (result, start.elapsed())
    }
}

impl Backend for Torch {
    fn info(&self) -> Info {
        let (name, device) =
            if self.device.is_cuda() { ("torch-cuda", "CUDA device 0") } else { ("torch", "CPU") };
        let info = Info::new(name, kernels().map(|&(op, _)| op))
            .with_version("libtorch 2.11.0")
            .with_device(device)
            .with_offers(formats::gguf_offers())
            .with_offers(bitexact_api::quant::broad_offers())
            .with_offers(bitexact_api::matmul::broad_offers())
            .validating();
        signature::taking_halves(info)
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        Ok(self.run_timed(case)?.0)
    }

    /// The time leaves out the copies to and from libtorch.
    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let (_, kernel) = kernels()
            .find(|(op, _)| *op == case.op)
            .ok_or_else(|| BackendError::unknown_op(case))?;
        let _no_gradients = tch::no_grad_guard();
        let case = &signature::widened(case);
        let call = Call::new(case, self.device);
        let (outputs, time) = self.timed(|| kernel(&call));
        drop(call);
        Ok((outputs?.into_iter().map(call::Output::download).collect(), time))
    }

    fn set_threads(&mut self, threads: usize) {
        tch::set_num_threads(threads as i32);
    }

    fn time_device_copy(&mut self, bytes: usize) -> Option<Result<Duration, BackendError>> {
        self.device.is_cuda().then(|| {
            let source = Tensor::zeros([bytes as i64], (Kind::Uint8, self.device));
            let mut target = source.empty_like();
            Ok(self.timed(|| target.copy_(&source)).1)
        })
    }
}
