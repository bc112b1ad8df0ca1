//! NVIDIA's compiler, as `cargo xtask ptx` installs it. It needs no GPU.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, ptr};

use libloading::Library;

/// `--fmad=false` makes every float add and multiply a `.rn` form, which the assembler leaves alone.
const OPTIONS: [&str; 3] = ["-arch=compute_80", "-std=c++17", "--fmad=false"];

/// NVRTC claims its own ISA version whatever it uses, which would shut out CUDA 12 drivers.
const NVRTC_VERSION: &str = ".version 9.0";
const OLDEST_VERSION: &str = ".version 8.0";

pub(crate) fn crate_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// A file of the toolchain, such as `bin/ptxas`.
pub(crate) fn tool(path: &str) -> PathBuf {
    let root = env::var_os("BITEXACT_CUDA_TOOLS");
    Path::new(&root.expect("BITEXACT_CUDA_TOOLS is not set; run this through cargo xtask"))
        .join(path)
}

// cudarc would look NVRTC up by name, and could find another version that is installed.
static NVRTC: LazyLock<[Library; 2]> = LazyLock::new(|| {
    // The compiler asks for its builtins by name, so they must be loaded already.
    ["lib/libnvrtc-builtins.so.13.0", "lib/libnvrtc.so.13"].map(|path| {
        // SAFETY: these are NVIDIA's libraries, and they are never unloaded.
        unsafe { Library::new(tool(path)) }.unwrap_or_else(|error| panic!("{path}: {error:?}"))
    })
});

/// The name and text of each file in `kernels/`, in name order.
pub(crate) struct Sources(pub(crate) Vec<(String, String)>);

impl Sources {
    pub(crate) fn read() -> Self {
        let mut files = Vec::new();
        for entry in fs::read_dir(crate_folder("kernels")).unwrap().map(Result::unwrap) {
            let text = fs::read_to_string(entry.path()).unwrap();
            files.push((entry.file_name().into_string().unwrap(), text));
        }
        files.sort();
        Self(files)
    }

    /// The names of the `.cu` files, without that ending.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(name, _)| name.strip_suffix(".cu"))
    }

    /// The PTX of a module. Any message from the compiler, even a warning, is a panic.
    pub(crate) fn compile(&self, module: &str, extra_options: &[&str]) -> String {
        let file = format!("{module}.cu");
        let index = self.0.iter().position(|(name, _)| *name == file).unwrap_or_else(|| {
            panic!("expected one of {:?}, found {module}", Vec::from_iter(self.modules()))
        });
        // A later option may replace a default, but NVRTC warns if it sees both.
        let is_kept = |option: &&str| {
            !extra_options.iter().any(|extra| extra.split('=').next() == option.split('=').next())
        };
        let options =
            Strings::new(OPTIONS.into_iter().filter(is_kept).chain(extra_options.to_vec()));
        let names = Strings::new(self.0.iter().map(|(name, _)| name.as_str()));
        let texts = Strings::new(self.0.iter().map(|(_, text)| text.as_str()));

        // SAFETY: each type is that of the function in nvrtc.h, each list holds as many C strings
        // as its count says, and the program is destroyed after its last use.
        unsafe {
            let create: unsafe extern "C" fn(*mut Program, Text, Text, c_int, List, List) -> c_int =
                function("nvrtcCreateProgram");
            let compile: unsafe extern "C" fn(Program, c_int, List) -> c_int =
                function("nvrtcCompileProgram");
            let destroy: unsafe extern "C" fn(*mut Program) -> c_int =
                function("nvrtcDestroyProgram");

            let mut program = ptr::null_mut();
            let (text, name) = (texts.pointers[index], names.pointers[index]);
            assert_eq!(
                create(&mut program, text, name, texts.count(), texts.list(), names.list()),
                0
            );
            let status = compile(program, options.count(), options.list());
            let log = product(program, "nvrtcGetProgramLog");
            assert!(status == 0 && log.is_empty(), "compiling {file} gave status {status}:\n{log}");
            let ptx = product(program, "nvrtcGetPTX");
            assert_eq!(destroy(&mut program), 0);
            ptx.replacen(NVRTC_VERSION, OLDEST_VERSION, 1)
        }
    }
}

type Program = *mut c_void;
type Text = *const c_char;
type List = *const Text;

/// A C array of C strings.
struct Strings {
    pointers: Vec<Text>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let owned: Vec<CString> = texts.map(|text| CString::new(text).unwrap()).collect();
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn list(&self) -> List {
        self.pointers.as_ptr()
    }
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    *unsafe { NVRTC[1].get(name) }.unwrap()
}

/// A text that NVRTC hands out through the pair of functions `GETTER` and `GETTERSize`.
///
/// # Safety
/// `program` must be live.
unsafe fn product(program: Program, getter: &str) -> String {
    // SAFETY: the types are those in nvrtc.h, and the buffer has the size that NVRTC asked for.
    unsafe {
        let get_size: unsafe extern "C" fn(Program, *mut usize) -> c_int =
            function(&format!("{getter}Size"));
        let get: unsafe extern "C" fn(Program, *mut u8) -> c_int = function(getter);
        let mut size = 0;
        assert_eq!(get_size(program, &mut size), 0);
        let mut bytes = vec![0; size];
        assert_eq!(get(program, bytes.as_mut_ptr()), 0);
        CStr::from_bytes_until_nul(&bytes).unwrap().to_string_lossy().into_owned()
    }
}
