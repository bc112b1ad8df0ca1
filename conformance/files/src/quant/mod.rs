//! Quantised checkpoints: GGUF files, and Hugging Face folders with a `quantization_config`.
//!
//! This module finds the layers and cuts them into cases of `gguf.dequantize` and
//! `quant.dequantize`. The arithmetic is left to a [`Backend`] that the caller supplies.

mod config;
mod dequantize;
mod fit;
mod layer;
mod methods;
mod pieces;
mod recognise;
mod verify;
mod window;

use bitexact_api::{Backend, BackendError, Case, Tensors};
pub use dequantize::{Dequantized, dequantize};
pub use layer::{Layer, Layers, Unread};
pub use verify::{LayerVerdict, Misreading, QuantVerification, VerifiedLayer, verify_quant};

/// Answers cases from any thread.
type Arithmetic<'a> = dyn Fn(&Case) -> Result<Tensors, BackendError> + Sync + 'a;

fn arithmetic(backend: &(impl Backend + Clone + Sync)) -> Box<Arithmetic<'_>> {
    // glibc returns each window's memory to the system, and faults it in again for the next, until
    // it has seen a block this large freed.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
    Box::new(move |case| {
        // Whole windows are what runs in parallel.
        let mut backend = backend.clone();
        backend.set_threads(1);
        backend.run(case)
    })
}
