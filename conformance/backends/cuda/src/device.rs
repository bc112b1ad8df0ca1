//! The driver calls that the backend makes, each one checked. All work is on the default stream.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bitexact_api::BackendError;
use cudarc::driver::sys::{CUevent_flags, CUresult};
use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr,
    DriverError, LaunchConfig, PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;

use crate::driver::describe;

/// The block size of every kernel: `THREADS` in `common.cuh`.
pub(crate) const THREADS: usize = 128;
const MOST_BLOCKS: u32 = i32::MAX as u32;

const EMBEDDED: [&str; 9] = [
    include_str!("../ptx/b93.ptx"),
    include_str!("../ptx/blocks.ptx"),
    include_str!("../ptx/casts.ptx"),
    include_str!("../ptx/checkpoint.ptx"),
    include_str!("../ptx/fp8.ptx"),
    include_str!("../ptx/quant.ptx"),
    include_str!("../ptx/scan.ptx"),
    include_str!("../ptx/state.ptx"),
    include_str!("../ptx/super_blocks.ptx"),
];

pub(crate) type Buffer = CudaSlice<u8>;

/// Device events from just before and just after some work.
pub(crate) struct Span(CudaEvent, CudaEvent);

impl Span {
    /// Waits for the work to end.
    pub(crate) fn duration(&self) -> Result<Duration, BackendError> {
        let milliseconds = self.0.elapsed_ms(&self.1).map_err(failed("waiting for a kernel"))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

struct Source {
    ptx: Cow<'static, str>,
    module: Option<Arc<CudaModule>>,
}

struct Kernel {
    function: CudaFunction,
    parameters: usize,
}

pub(crate) struct Device {
    stream: Arc<CudaStream>,
    /// The PTX modules, of which the first to define a kernel is used.
    sources: Vec<Source>,
    kernels: HashMap<&'static str, Kernel>,
}

impl Device {
    pub(crate) fn new(context: &Arc<CudaContext>) -> Self {
        // SAFETY: cudarc's events order work between streams, and there is only one.
        unsafe { context.disable_event_tracking() };
        let sources = EMBEDDED.map(|ptx| Source { ptx: ptx.into(), module: None }).into();
        Self { stream: context.default_stream(), sources, kernels: HashMap::new() }
    }

    pub(crate) fn prefer(&mut self, ptx: String) {
        self.sources.insert(0, Source { ptx: ptx.into(), module: None });
        self.kernels.clear();
    }

    /// Unwritten memory. Drivers refuse to allocate nothing, so there is at least one byte.
    pub(crate) fn allocate(&self, length: usize) -> Result<Buffer, BackendError> {
        // SAFETY: any contents are valid bytes.
        unsafe { self.stream.alloc(length.max(1)) }.map_err(|error| match error.0 {
            // A case too large for this device says nothing about the kernels.
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                BackendError::Unsupported(format!("the device has no room for {length} more bytes"))
            }
            _ => failed("allocating device memory")(error),
        })
    }

    pub(crate) fn filled(&self, length: usize, byte: u8) -> Result<Buffer, BackendError> {
        let buffer = self.allocate(length)?;
        let (address, stream) = (self.address(&buffer), self.stream.cu_stream());
        // SAFETY: the range is the live buffer, which was allocated on this stream and thread.
        unsafe { result::memset_d8_async(address, byte, buffer.len(), stream) }
            .map_err(failed("filling device memory"))?;
        Ok(buffer)
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer, BackendError> {
        let mut buffer = self.allocate(bytes.len())?;
        if !bytes.is_empty() {
            self.stream.memcpy_htod(bytes, &mut buffer).map_err(failed("copying to the device"))?;
        }
        Ok(buffer)
    }

    pub(crate) fn download(&self, buffer: &Buffer) -> Result<Vec<u8>, BackendError> {
        let mut bytes = vec![0; buffer.len()];
        let copied = self.stream.memcpy_dtoh(buffer, &mut bytes);
        copied.and_then(|()| self.stream.synchronize()).map_err(failed("copying to the host"))?;
        Ok(bytes)
    }

    pub(crate) fn address(&self, buffer: &Buffer) -> u64 {
        buffer.device_ptr(&self.stream).0
    }

    /// cudarc keeps the errors of calls that it makes while dropping things. This reports them.
    pub(crate) fn check_releases(&self) -> Result<(), BackendError> {
        self.stream.context().check_err().map_err(failed("releasing device resources"))
    }

    /// Starts a kernel on `blocks` blocks, of which there must be at least one.
    pub(crate) fn launch(
        &mut self,
        name: &'static str,
        blocks: usize,
        arguments: &[u64],
    ) -> Result<Span, BackendError> {
        if !self.kernels.contains_key(name) {
            let kernel = self.load(name)?;
            self.kernels.insert(name, kernel);
        }
        let Kernel { function, parameters } = &self.kernels[name];
        if *parameters != arguments.len() {
            let given = arguments.len();
            let reason = format!("kernel {name}: expected {given} parameters, found {parameters}");
            return Err(BackendError::Error(reason));
        }
        let Some(blocks) = u32::try_from(blocks).ok().filter(|&blocks| blocks <= MOST_BLOCKS)
        else {
            return Err(BackendError::Error(format!("{blocks} blocks do not fit into one grid")));
        };
        let config = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(function);
        for argument in arguments {
            launch.arg(argument);
        }
        // SAFETY: the driver reads one 64-bit word for each parameter, as counted above, and the
        // kernel is given device memory only.
        self.timed(|| unsafe { launch.launch(config) }.map(drop)).map_err(failed("launching"))
    }

    pub(crate) fn time_copy(&self, length: usize) -> Result<Duration, BackendError> {
        let (source, mut target) = (self.filled(length, 1)?, self.filled(length, 0)?);
        let span = self.timed(|| self.stream.memcpy_dtod(&source, &mut target));
        span.map_err(failed("copying on the device"))?.duration()
    }

    fn timed(&self, work: impl FnOnce() -> Result<(), DriverError>) -> Result<Span, DriverError> {
        let event = || self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let (start, end) = (event()?, event()?);
        start.record(&self.stream)?;
        work()?;
        end.record(&self.stream)?;
        Ok(Span(start, end))
    }

    /// Loads a kernel, and its module if that is the first of its kernels to be used.
    fn load(&mut self, name: &str) -> Result<Kernel, BackendError> {
        let mut sources = self.sources.iter_mut();
        let found = sources.find_map(|source| Some((parameter_count(&source.ptx, name)?, source)));
        let Some((parameters, source)) = found.filter(|(_, source)| !source.ptx.contains('\0'))
        else {
            return Err(BackendError::Error(format!("no valid PTX defines the kernel {name}")));
        };
        let module = match &source.module {
            Some(module) => module,
            None => {
                let module = self.stream.context().load_module(Ptx::from_src(&*source.ptx));
                source.module.insert(module.map_err(failed("loading PTX"))?)
            }
        };
        let function = module.load_function(name).map_err(failed("finding a kernel"))?;
        Ok(Kernel { function, parameters })
    }
}

/// The number of parameters of a kernel, if `ptx` defines it.
fn parameter_count(ptx: &str, name: &str) -> Option<usize> {
    let (_, rest) = ptx.split_once(&format!(".entry {name}("))?;
    Some(rest.split_once(')')?.0.matches(".param").count())
}

fn failed(action: &'static str) -> impl Fn(DriverError) -> BackendError {
    move |error| BackendError::Error(format!("{action}: {}", describe(error)))
}
