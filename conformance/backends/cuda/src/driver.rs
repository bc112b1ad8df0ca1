//! Finds a driver, real or stand-in, and says why when there is none.

#![allow(unsafe_code)]

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, mem};

use cudarc::driver::{CudaContext, DriverError, sys};

/// The name that the stand-in driver gives its device.
const EMULATOR_DEVICE: &str = "bitexact PTX emulator";
/// The embedded PTX has ISA version 8.0, which drivers read from CUDA 12.0 on.
const LEAST_DRIVER: i32 = 12000;
const LEAST_CAPABILITY: (i32, i32) = (8, 0);

/// Why the backend cannot run here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

pub(crate) struct Opened {
    pub(crate) context: Arc<CudaContext>,
    pub(crate) description: String,
}

pub(crate) fn open_gpu() -> Result<Opened, Unavailable> {
    // SAFETY: this only loads the system's driver library. cudarc would panic if there were none.
    if !unsafe { sys::is_culib_present() } {
        return Err(Unavailable("no NVIDIA driver: libcuda was not found".to_owned()));
    }
    let mut version = 0;
    // SAFETY: the pointer is to one writable int. This call needs no `cuInit`.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(refused)?;
    let cuda = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    // This comes first, because cudarc panics on a function that an old driver lacks.
    if version < LEAST_DRIVER {
        return Err(Unavailable(format!("expected a driver for CUDA 12.0 or later, found {cuda}")));
    }
    let (context, name) = first_device()?;
    if name == EMULATOR_DEVICE {
        return Err(Unavailable("the libcuda in this process is the emulator".to_owned()));
    }
    let (major, minor) = context.compute_capability().map_err(refused)?;
    let description = format!("{name}, sm_{major}{minor}, driver for {cuda}");
    if (major, minor) < LEAST_CAPABILITY {
        return Err(Unavailable(format!("expected sm_80 or later, found {description}")));
    }
    Ok(Opened { context, description })
}

pub(crate) fn open_emulator() -> Result<Opened, Unavailable> {
    let path = find_emulator()?;
    // SAFETY: the library is ours, and runs no code when it is loaded.
    let library = unsafe { libloading::Library::new(&path) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
        Unavailable(format!("cannot load {}: {cause}", path.display()))
    })?;
    // It stays loaded. Its soname is libcuda.so, so cudarc gets it when it asks for the driver.
    mem::forget(library);
    // SAFETY: as in `open_gpu`.
    if !unsafe { sys::is_culib_present() } {
        return Err(Unavailable(format!("{} is not the stand-in driver", path.display())));
    }
    match first_device()? {
        (context, name) if name == EMULATOR_DEVICE => {
            Ok(Opened { context, description: format!("{name}, on the CPU") })
        }
        (_, name) => Err(Unavailable(format!("this process already uses the driver of {name}"))),
    }
}

/// The path of the stand-in driver library, which is looked for beside the running program.
pub fn find_emulator() -> Result<PathBuf, Unavailable> {
    if !cfg!(target_os = "linux") {
        return Err(Unavailable("the stand-in driver works only on Linux".to_owned()));
    }
    let program = env::current_exe()
        .map_err(|error| Unavailable(format!("cannot find the running program: {error}")))?;
    let name = format!("{DLL_PREFIX}bitexact_ptx_emulator{DLL_SUFFIX}");
    // In a Cargo build the library in `deps` is the current one. A copy above it may be older.
    let places = [program.with_file_name("deps").join(&name), program.with_file_name(&name)];
    places.into_iter().find(|path| path.is_file()).ok_or_else(|| {
        Unavailable(format!(
            "{name} is not beside the program; build it with `cargo xtask build` and copy it there"
        ))
    })
}

fn first_device() -> Result<(Arc<CudaContext>, String), Unavailable> {
    let context = CudaContext::new(0).map_err(refused)?;
    let name = context.name().map_err(refused)?;
    Ok((context, name))
}

fn refused(error: DriverError) -> Unavailable {
    Unavailable(format!("the NVIDIA driver gave no device: {}", describe(error)))
}

/// The driver's own words for an error, and its code.
pub(crate) fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}
