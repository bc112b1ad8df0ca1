//! The driver calls that the backend makes, each one checked. All work is on the default stream.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bitexact_api::BackendError;
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DriverError,
    LaunchConfig, PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;

use crate::driver::describe;

/// The block size of every kernel: `THREADS` in `common.cuh`.
pub(crate) const THREADS: usize = 128;
const MOST_BLOCKS: u32 = i32::MAX as u32;
/// How many times the size of the L2 cache is overwritten to clear it. `torch-cuda` does the same.
const EVICTION_FACTOR: usize = 4;

const EMBEDDED: [&str; 11] = [
    include_str!("../ptx/b93.ptx"),
    include_str!("../ptx/blocks.ptx"),
    include_str!("../ptx/casts.ptx"),
    include_str!("../ptx/checkpoint.ptx"),
    include_str!("../ptx/fp8.ptx"),
    include_str!("../ptx/gguf_matmul.ptx"),
    include_str!("../ptx/matmul.ptx"),
    include_str!("../ptx/quant.ptx"),
    include_str!("../ptx/scan.ptx"),
    include_str!("../ptx/state.ptx"),
    include_str!("../ptx/super_blocks.ptx"),
];

pub(crate) type Buffer = CudaSlice<u8>;

/// A kernel that is loaded, with its grid and arguments.
pub(crate) struct Launch {
    function: CudaFunction,
    blocks: u32,
    arguments: Vec<u64>,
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

    /// Readies a kernel for `blocks` blocks, of which there must be at least one.
    pub(crate) fn prepare(
        &mut self,
        name: &'static str,
        blocks: usize,
        arguments: &[u64],
    ) -> Result<Launch, BackendError> {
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
        Ok(Launch { function: function.clone(), blocks, arguments: arguments.to_vec() })
    }

    pub(crate) fn start(&self, launch: &Launch) -> Result<(), BackendError> {
        let config = LaunchConfig {
            grid_dim: (launch.blocks, 1, 1),
            block_dim: (THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut builder = self.stream.launch_builder(&launch.function);
        for argument in &launch.arguments {
            builder.arg(argument);
        }
        // SAFETY: the driver reads one 64-bit word for each parameter, as `prepare` counted, and the
        // kernel is given device memory only.
        unsafe { builder.launch(config) }.map(drop).map_err(failed("launching"))
    }

    pub(crate) fn wait(&self) -> Result<(), BackendError> {
        self.stream.synchronize().map_err(failed("waiting for a kernel"))
    }

    pub(crate) fn time_copy(&self, length: usize) -> Result<Duration, BackendError> {
        let (source, mut target) = (self.filled(length, 1)?, self.filled(length, 0)?);
        self.time_cold(|| {
            self.stream.memcpy_dtod(&source, &mut target).map_err(failed("copying on the device"))
        })
    }

    /// The time between two device events around `work`, with none of its data in the L2 cache.
    pub(crate) fn time_cold(
        &self,
        work: impl FnOnce() -> Result<(), BackendError>,
    ) -> Result<Duration, BackendError> {
        let context = self.stream.context();
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let start = event().map_err(failed("making an event"))?;
        let end = event().map_err(failed("making an event"))?;
        let cache = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
        let cache = cache.map_err(failed("asking for the size of the cache"))?;

        // Nothing waits for this, so the host queues the work while the device is still busy.
        let _evictor = self.filled(EVICTION_FACTOR * cache as usize, 0)?;
        start.record(&self.stream).map_err(failed("recording an event"))?;
        work()?;
        end.record(&self.stream).map_err(failed("recording an event"))?;
        let milliseconds = start.elapsed_ms(&end).map_err(failed("waiting for a kernel"))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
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
