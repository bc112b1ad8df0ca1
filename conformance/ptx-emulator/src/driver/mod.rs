//! The driver functions that cudarc calls, with the checks that a real driver makes.
//!
//! Every call is finished when it returns, so streams are ignored and events measure nothing.
//! Unlike a real fault, a trap leaves the context usable. `cuGetErrorString` gives its text.
//!
//! # Safety
//! Each function has the contract of its namesake in the CUDA driver API: its pointers are valid
//! for what that function reads and writes. That is the reason for every `unsafe` block here.

#![allow(unsafe_code, non_snake_case)]

#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{hint, ptr, slice};

use crate::kernel::Kernel;
use crate::launch::Device;
use crate::parse;

/// The backend recognises the stand-in by this name.
const DEVICE_NAME: &CStr = c"bitexact PTX emulator";

/// A `CUresult`.
type Status = c_uint;
/// A context, module, function, stream or event. These are pointers that callers never follow.
type Handle = usize;
type Outcome = Result<(), (Status, String)>;

const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const INVALID_DEVICE: Status = 101;
const INVALID_CONTEXT: Status = 201;
const INVALID_PTX: Status = 218;
const INVALID_HANDLE: Status = 400;
const NOT_FOUND: Status = 500;
const LAUNCH_FAILED: Status = 719;
const NOT_SUPPORTED: Status = 801;

const CONTEXT: Handle = 1;
/// A function's handle is its module's plus its index there.
const HANDLE_STEP: Handle = 1 << 16;

struct Event {
    timed: bool,
    recorded: bool,
}

#[derive(Default)]
struct Driver {
    device: Device,
    modules: BTreeMap<Handle, Vec<Kernel>>,
    events: BTreeMap<Handle, Event>,
    last_handle: Handle,
}

impl Driver {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += HANDLE_STEP;
        self.last_handle
    }
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn fail(status: Status, reason: &str) -> Status {
    LAST_ERROR.set(CString::new(reason).unwrap_or_default());
    status
}

fn in_context(call: impl FnOnce(&mut Driver) -> Outcome) -> Status {
    if CURRENT.get() != CONTEXT {
        return fail(INVALID_CONTEXT, "no context is current on this thread");
    }
    match call(&mut DRIVER.lock().unwrap_or_else(PoisonError::into_inner)) {
        Ok(()) => SUCCESS,
        Err((status, reason)) => fail(status, &reason),
    }
}

fn invalid(reason: impl Into<String>) -> (Status, String) {
    (INVALID_VALUE, reason.into())
}

fn known<T>(found: Option<T>) -> Result<T, (Status, String)> {
    found.ok_or_else(|| (INVALID_HANDLE, "the handle is not valid for this call".to_owned()))
}

/// Where a function writes its answer. The memory may be uninitialised.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Out<T> {
    fn put(self, value: T) -> Status {
        // SAFETY: an `Out` only arrives from a caller, who passes a place for one `T`.
        unsafe { self.0.write(value) };
        SUCCESS
    }
}

// ---- Device and context ----

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    version.put(12000)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_status: Status, text: Out<*const c_char>) -> Status {
    LAST_ERROR.with_borrow(|reason| text.put(reason.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    if ordinal == 0 { device.put(0) } else { fail(INVALID_DEVICE, "there is one device") }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, length: c_int, _device: c_int) -> Status {
    // This keeps the name in one piece in the file, where a test changes it to mock another device.
    let bytes = hint::black_box(DEVICE_NAME).to_bytes_with_nul();
    if length < bytes.len() as c_int {
        return fail(INVALID_VALUE, "the buffer is too short for the name");
    }
    // SAFETY: `name` has room for `length` bytes.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), name, bytes.len()) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_uint, _device: c_int) -> Status {
    const L2_CACHE_SIZE: c_uint = 38;
    const CAPABILITY_MAJOR: c_uint = 75;
    const CAPABILITY_MINOR: c_uint = 76;
    const MEMORY_POOLS_SUPPORTED: c_uint = 115;
    match attribute {
        // There is no cache. A small size lets the host code go through clearing one.
        L2_CACHE_SIZE => value.put(4096),
        CAPABILITY_MAJOR => value.put(8),
        CAPABILITY_MINOR => value.put(0),
        // Real devices have pools, and cudarc picks its allocation calls by this.
        MEMORY_POOLS_SUPPORTED => value.put(1),
        _ => fail(NOT_SUPPORTED, &format!("the emulator has no device attribute {attribute}")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, _device: c_int) -> Status {
    context.put(CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: c_int) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    context.put(CURRENT.get())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    CURRENT.set(context);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(_stream: Handle) -> Status {
    in_context(|_| Ok(()))
}

// ---- Memory ----

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, length: usize, _stream: Handle) -> Status {
    in_context(|driver| {
        if length == 0 {
            return Err(invalid("an allocation of no bytes"));
        }
        let full = || (OUT_OF_MEMORY, format!("the emulated device has no {length} bytes free"));
        address.put(driver.device.memory.global.allocate(length).ok_or_else(full)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, _stream: Handle) -> Status {
    in_context(|driver| driver.device.memory.global.free(address).map_err(invalid))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, length: usize, _stream: Handle) -> Status {
    in_context(|driver| {
        driver.device.memory.global.write(to, length).map_err(invalid)?.fill(byte);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    length: usize,
    _stream: Handle,
) -> Status {
    in_context(|driver| {
        let target = driver.device.memory.global.write(to, length).map_err(invalid)?;
        // SAFETY: `from` points to `length` bytes.
        target.copy_from_slice(unsafe { slice::from_raw_parts(from, length) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    length: usize,
    _stream: Handle,
) -> Status {
    in_context(|driver| {
        let source = driver.device.memory.global.read(from, length).map_err(invalid)?;
        // SAFETY: `to` has room for `length` bytes.
        unsafe { ptr::copy_nonoverlapping(source.as_ptr(), to, length) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, length: usize, _stream: Handle) -> Status {
    in_context(|driver| {
        let global = &mut driver.device.memory.global;
        let bytes = global.read(from, length).map_err(invalid)?.to_vec();
        global.write(to, length).map_err(invalid)?.copy_from_slice(&bytes);
        Ok(())
    })
}

// ---- Modules and launches ----

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Status {
    // SAFETY: a PTX image ends with a zero byte.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    in_context(|driver| {
        let kernels = parse::module(&text).map_err(|reason| (INVALID_PTX, reason))?;
        let handle = driver.new_handle();
        driver.modules.insert(handle, kernels);
        module.put(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    in_context(|driver| known(driver.modules.remove(&module)).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the name ends with a zero byte.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context(|driver| {
        let kernels = known(driver.modules.get(&module))?;
        let index = kernels.iter().position(|kernel| kernel.name == name);
        function.put(module + index.ok_or((NOT_FOUND, format!("there is no kernel {name}")))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    threads: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    dynamic_shared_bytes: c_uint,
    _stream: Handle,
    parameters: *const *const u64,
    extra: *const (),
) -> Status {
    in_context(|driver| {
        let index = function % HANDLE_STEP;
        let kernel = known(known(driver.modules.get(&(function - index)))?.get(index))?;
        let most_threads = kernel.max_threads.unwrap_or(1024).min(1024);
        if !(1..1 << 31).contains(&blocks) || !(1..=most_threads).contains(&threads) {
            return Err(invalid(format!("a grid of {blocks} blocks of {threads} threads")));
        }
        let is_flat = [blocks_y, blocks_z, threads_y, threads_z] == [1; 4];
        if !is_flat || dynamic_shared_bytes != 0 || !extra.is_null() {
            let reason = "the emulator has only 1-D launches with static shared memory";
            return Err((NOT_SUPPORTED, reason.to_owned()));
        }
        // SAFETY: there is a pointer for each of the kernel's parameters, which are all 64-bit.
        let read = |index| unsafe { parameters.add(index).read().read_unaligned() };
        let parameters: Vec<u64> = (0..kernel.parameters).map(read).collect();
        let done = driver.device.launch(kernel, blocks, threads, &parameters);
        done.map_err(|trap| (LAUNCH_FAILED, trap))
    })
}

// ---- Events ----

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> Status {
    const DISABLE_TIMING: c_uint = 2;
    in_context(|driver| {
        let handle = driver.new_handle();
        driver.events.insert(handle, Event { timed: flags & DISABLE_TIMING == 0, recorded: false });
        event.put(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    in_context(|driver| known(driver.events.remove(&event)).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, _stream: Handle) -> Status {
    in_context(|driver| known(driver.events.get_mut(&event)).map(|event| event.recorded = true))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    in_context(|driver| known(driver.events.get(&event)).map(drop))
}

/// Always 0 ms: the interpreter's speed must never pass for a kernel's.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    in_context(|driver| {
        for handle in [start, end] {
            known(driver.events.get(&handle).filter(|event| event.timed && event.recorded))?;
        }
        milliseconds.put(0.0);
        Ok(())
    })
}

/// The name that cudarc asks for when it is built for CUDA 12.8 or later.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    cuEventElapsedTime(milliseconds, start, end)
}
