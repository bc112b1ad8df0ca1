//! The `cuda` and `cuda-emulated` backends.

use bitexact_backend_cuda::{Cuda, find_emulator};
use bitexact_suite::Level;
use bitexact_suite::tool::{Candidate, DEFAULT_TIMEOUT};

const EMULATED: &str = "cuda-emulated";

/// The most elements that the emulator is sent at the quick level. Above that level it takes any.
const QUICK_ELEMENTS: usize = 1 << 18;

/// A stand-in driver is process-wide, so the emulated backend runs in a child process.
pub(super) fn candidates(level: Level) -> [Candidate; 2] {
    let program = find_emulator()
        .map_err(|reason| reason.to_string())
        .and_then(|_| std::env::current_exe().map_err(|error| error.to_string()));
    let emulated = match program {
        Ok(program) => {
            let words = [&*program.to_string_lossy(), "serve", EMULATED, "--level", level.name()];
            let words = words.map(str::to_owned);
            Candidate::child(EMULATED, words.to_vec(), DEFAULT_TIMEOUT)
        }
        Err(reason) => Candidate::unavailable(EMULATED, &reason),
    };
    [Candidate::new("cuda", || Cuda::open().map_err(|reason| reason.to_string())), emulated]
}

/// The backend that `bitexact serve` opens in that child.
pub(super) fn in_child(name: &str, level: Level) -> Option<Candidate> {
    let open = move || {
        let cuda = Cuda::emulated().map_err(|reason| reason.to_string())?;
        Ok(if level == Level::Quick { cuda.with_max_elements(QUICK_ELEMENTS) } else { cuda })
    };
    (name == EMULATED).then(|| Candidate::new(EMULATED, open))
}
