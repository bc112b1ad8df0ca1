//! Timing work on a GPU as the `cuda` backend does: between two device events, from a cold cache.
//!
//! tch has no events, so these come from the driver. libtorch works on the default stream of the
//! device's primary context, which it makes current on each thread that uses the device.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;
use std::time::Duration;

use bitexact_api::BackendError;
use libloading::Library;
use tch::{Device, Kind, Tensor};

use crate::call::Result;

/// How many times the size of the L2 cache is overwritten to clear it.
const EVICTION_FACTOR: i64 = 4;
const L2_CACHE_SIZE: c_uint = 38;
const DEFAULT_STREAM: Handle = ptr::null_mut();
const DRIVER_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

type Handle = *mut c_void;

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: libtorch has loaded this library already, and it is never unloaded.
    unsafe { Library::new(DRIVER_NAME) }.ok()
});

/// Calls a function of the driver. Each argument is given with its type in `cuda.h`.
macro_rules! driver {
    ($name:literal $(, $argument:expr => $type:ty)*) => {
        DRIVER
            .as_ref()
            .and_then(|driver| driver.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).ok())
            .ok_or_else(|| BackendError::Error(format!("{DRIVER_NAME} has no {}", $name)))
            .and_then(|function| match function($($argument),*) {
                0 => Ok(()),
                status => Err(BackendError::Error(format!("{} gave error {status}", $name))),
            })
    };
}

struct Event(Handle);

impl Event {
    fn new() -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to one writable handle.
        unsafe { driver!("cuEventCreate", &raw mut handle => *mut Handle, 0 => c_uint) }?;
        Ok(Self(handle))
    }

    fn record(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { driver!("cuEventRecord", self.0 => Handle, DEFAULT_STREAM => Handle) }
    }

    /// Waits for this event.
    fn since(&self, start: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        let place = &raw mut milliseconds;
        // SAFETY: both events are live, and the pointer is to one writable float.
        unsafe {
            driver!("cuEventSynchronize", self.0 => Handle)?;
            driver!("cuEventElapsedTime", place => *mut f32, start.0 => Handle, self.0 => Handle)?;
        }
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live, and this is its last use.
        let _ = unsafe { driver!("cuEventDestroy_v2", self.0 => Handle) };
    }
}

fn cache_bytes(ordinal: c_int) -> Result<i64> {
    let (mut device, mut bytes) = (0, 0);
    let place = &raw mut bytes;
    // SAFETY: each pointer is to one writable int.
    unsafe {
        driver!("cuDeviceGet", &raw mut device => *mut c_int, ordinal => c_int)?;
        driver!("cuDeviceGetAttribute", place => *mut c_int, L2_CACHE_SIZE => c_uint, device => c_int)?;
    }
    Ok(bytes.into())
}

/// Times `work` on the GPU of this index, with none of its data in the L2 cache.
pub(crate) fn time_cold<T>(index: usize, work: impl FnOnce() -> T) -> Result<(T, Duration)> {
    let length = EVICTION_FACTOR * cache_bytes(index as c_int)?;
    let mut evictor = Tensor::empty([length], (Kind::Uint8, Device::Cuda(index)));
    tch::Cuda::synchronize(index as i64);
    let start = Event::new()?;
    let end = Event::new()?;

    // Nothing waits for this, so the host queues the work while the device is still busy.
    let _ = evictor.zero_();
    start.record()?;
    let result = work();
    end.record()?;
    Ok((result, end.since(&start)?))
}
