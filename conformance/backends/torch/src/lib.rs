//! libtorch as a bitexact backend: every op from tensor operations, as a PyTorch user would write it.
//!
//! The crate is empty without its `libtorch` feature, which needs libtorch 2.11.0 in `LIBTORCH`.

#![cfg(feature = "libtorch")]

mod b93;
mod basic;
mod call;
mod cuda;
mod events;
mod formats;
mod quant;
mod scan;
mod state;

use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use bitexact_api::{Backend, BackendError, Case, Info, Tensors, cache, signature};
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

    /// Runs a case. Only with `is_timed` is a GPU's cache cleared, and the GPU's own clock used.
    fn call(self, case: &Case, is_timed: bool) -> Result<(Tensors, Duration), BackendError> {
        let (_, kernel) = kernels()
            .find(|(op, _)| *op == case.op)
            .ok_or_else(|| BackendError::unknown_op(case))?;
        let _no_gradients = tch::no_grad_guard();
        let case = &signature::widened(case);
        let call = Call::new(case, self.device);
        let (outputs, time) = match self.device {
            Device::Cuda(index) if is_timed => events::time_cold(index, || kernel(&call))?,
            _ => {
                if is_timed && cache::starts_cold(case) {
                    cache::evict();
                }
                let start = Instant::now();
                (kernel(&call), start.elapsed())
            }
        };
        drop(call);
        Ok((outputs?.into_iter().map(call::Output::download).collect(), time))
    }
}

/// tch panics when a GPU is full. A case too large for the device says nothing about the kernels.
fn declining_if_full<T>(work: impl FnOnce() -> Result<T, BackendError>) -> Result<T, BackendError> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        match payload.downcast_ref::<String>() {
            Some(message) if message.contains("CUDA out of memory") => {
                Err(BackendError::Unsupported("the device has no room for the case".to_owned()))
            }
            _ => panic::resume_unwind(payload),
        }
    })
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
        Ok(declining_if_full(|| self.call(case, false))?.0)
    }

    /// The time leaves out the copies to and from libtorch. A GPU is timed as `cuda` times it.
    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        declining_if_full(|| self.call(case, true))
    }

    fn set_threads(&mut self, threads: usize) {
        tch::set_num_threads(threads as i32);
    }

    fn time_device_copy(&mut self, bytes: usize) -> Option<Result<Duration, BackendError>> {
        let Device::Cuda(index) = self.device else { return None };
        Some(declining_if_full(|| {
            let source = Tensor::ones([bytes as i64], (Kind::Uint8, self.device));
            let mut target = source.zeros_like();
            Ok(events::time_cold(index, || target.copy_(&source))?.1)
        }))
    }
}
