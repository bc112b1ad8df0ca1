//! The whole quick level, on the emulator.

use std::process::ExitCode;

use bitexact_backend_cuda::Cuda;

fn main() -> ExitCode {
    if !cfg!(target_os = "linux") {
        eprintln!("skipped: the stand-in driver works only on Linux");
        return ExitCode::SUCCESS;
    }
    let open = || Cuda::emulated().unwrap().with_max_elements(1 << 18);
    bitexact_suite::Harness::new().backend(open).run()
}
