//! SIGHUP under `nohup`. `ctrlc` takes the signal over even where it was meant to be ignored.
#![allow(unsafe_code, reason = "it calls the C library's signal function")]

/// Ignores SIGHUP from now on, and says whether it already was.
#[cfg(unix)]
pub(super) fn ignore() -> bool {
    // SAFETY: `SIG_IGN` is a valid action for SIGHUP, and runs no code of ours.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) == libc::SIG_IGN }
}

#[cfg(not(unix))]
pub(super) fn ignore() -> bool {
    false
}
