//! CUDA kernels for bitexact's ops, launched through cudarc.
//!
//! The kernels are embedded as PTX and the driver is loaded at run time, so building needs no
//! CUDA toolkit. [`Cuda::open`] uses a GPU. [`Cuda::emulated`] runs the same host code and the
//! same PTX on the CPU.
//!
//! ```
//! use bitexact_api::{Backend, Case, Tensor};
//! use bitexact_backend_cuda::Cuda;
//!
//! let case = Case::new("cast.f32_to_bf16").with_input("x", Tensor::vector(vec![1.0f32]));
//! match Cuda::open() {
//!     Ok(mut cuda) => assert_eq!(cuda.run(&case)?["y"].bits(0), 0x3F80),
//!     Err(reason) => println!("no GPU: {reason}"),
//! }
//! # Ok::<(), bitexact_api::BackendError>(())
//! ```

mod call;
mod device;
mod driver;
mod ops;

use std::time::Duration;

use bitexact_api::{Backend, BackendError, Case, Info, Offer, Tensors, signature};

use crate::call::Call;
use crate::device::Device;
pub use crate::driver::Unavailable;
#[doc(hidden)]
pub use crate::driver::find_emulator;

/// The `cuda` or `cuda-emulated` backend.
pub struct Cuda {
    device: Device,
    info: Info,
}

impl Cuda {
    /// The `cuda` backend, on the first GPU that the driver shows. It never accepts the emulator.
    pub fn open() -> Result<Self, Unavailable> {
        Ok(Self::new("cuda", driver::open_gpu()?))
    }

    /// The `cuda-emulated` backend.
    ///
    /// The stand-in driver takes the real one's place in this whole process, for good. A program
    /// that also uses a GPU must call this in a child process.
    pub fn emulated() -> Result<Self, Unavailable> {
        let mut backend = Self::new("cuda-emulated", driver::open_emulator()?);
        backend.info.emulated = true;
        Ok(backend)
    }

    /// Takes the kernels that `ptx` defines from there, in place of the embedded ones. This is
    /// for trying a changed kernel, which must keep its name and parameters.
    #[must_use]
    pub fn with_ptx(mut self, ptx: String) -> Self {
        self.device.prefer(ptx);
        self
    }

    /// Offers no case of more than this many elements, since the emulator is slow. A scan's elements
    /// each stand for a row of state, so it takes fewer. For a matmul, products are counted.
    #[must_use]
    #[doc(hidden)]
    pub fn with_max_elements(mut self, most: usize) -> Self {
        let has_offer =
            |op: &&String| self.info.offers.iter().any(|offer| offer.as_json()["op"] == **op);
        let others: Vec<Offer> =
            self.info.ops.iter().filter(|op| !has_offer(op)).map(|op| Offer::new(op)).collect();
        let limited = |offer: Offer| {
            let (axis, share) = match offer.as_json()["op"].as_str() {
                Some("quant.matmul" | "gguf.matmul") => ("products", most),
                Some("state.scan") => ("elements", most / 64),
                _ => ("elements", most),
            };
            let own = offer.as_json()["limits"]["max"][axis].as_u64();
            offer.with_max(axis, own.map_or(share, |own| share.min(own as usize)))
        };
        self.info.offers = self.info.offers.drain(..).chain(others).map(limited).collect();
        self
    }

    fn new(name: &str, driver::Opened { context, description }: driver::Opened) -> Self {
        let info = Info::new(name, ops::ALL.iter().map(|&(op, _)| op))
            .with_version(env!("CARGO_PKG_VERSION"))
            .with_device(description)
            .with_offers(ops::offers())
            .validating();
        Self { device: Device::new(&context), info: signature::taking_halves(info) }
    }

    /// Checks a case, puts it on the device, and queues its kernels.
    fn prepare(&mut self, case: &Case) -> Result<Call<'_>, BackendError> {
        let found = ops::ALL.iter().find(|&&(op, _)| op == case.op);
        let (_, launch) = found.ok_or_else(|| BackendError::unknown_op(case))?;
        let mut call = Call::new(&mut self.device);
        launch(case, &mut call)?;
        Ok(call)
    }
}

impl Backend for Cuda {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let case = &signature::widened(case);
        self.prepare(case)?.run(case)
    }

    /// The time is that between two device events around the op's launches, from a cold cache and
    /// without transfers or allocation. On the emulator it is always zero.
    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let case = &signature::widened(case);
        self.prepare(case)?.run_timed(case)
    }

    fn time_device_copy(&mut self, bytes: usize) -> Option<Result<Duration, BackendError>> {
        Some(self.device.time_copy(bytes))
    }
}
