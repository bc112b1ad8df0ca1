//! Removes unfinished outputs when a signal ends a file command.
#![allow(unsafe_code, reason = "it calls the C library's signal functions")]

#[cfg(not(unix))]
pub(super) fn clean_up_on_signals() -> anyhow::Result<()> {
    Ok(ctrlc::set_handler(|| {
        bitexact_files::abandon_outputs();
        std::process::exit(130);
    })?)
}

#[cfg(unix)]
pub(super) use unix::clean_up_on_signals;

/// Not `ctrlc` or `signal-hook`: both take over a signal that `nohup` has set to be ignored, and
/// neither can hold a thread that has faulted on a mapped file.
#[cfg(unix)]
mod unix {
    use std::io::Read;
    use std::os::fd::IntoRawFd;
    use std::sync::atomic::{AtomicI32, Ordering};

    use libc::{
        SIG_DFL, SIG_IGN, SIGBUS, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ, c_int,
    };

    /// The pipe through which the handler wakes the thread that cleans up.
    static PIPE: AtomicI32 = AtomicI32::new(-1);

    pub(in crate::files) fn clean_up_on_signals() -> anyhow::Result<()> {
        let (mut reader, writer) = std::io::pipe()?;
        PIPE.store(writer.into_raw_fd(), Ordering::SeqCst);
        std::thread::Builder::new().spawn(move || {
            let mut signal = [0];
            if reader.read_exact(&mut signal).is_ok() {
                end(signal[0].into());
            }
        })?;
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGBUS] {
            if set_action(signal, forward as *const () as libc::sighandler_t) == SIG_IGN {
                set_action(signal, SIG_IGN);
            }
        }
        // A write past the limit on file size then fails, as on a full disk.
        set_action(SIGXFSZ, SIG_IGN);
        Ok(())
    }

    /// Gives the action that it replaces.
    fn set_action(signal: c_int, action: libc::sighandler_t) -> libc::sighandler_t {
        // SAFETY: the action is a constant of the C library or `forward`, which is signal-safe.
        unsafe { libc::signal(signal, action) }
    }

    extern "C" fn forward(signal: c_int) {
        let byte = signal as u8;
        // SAFETY: `write` is signal-safe, the byte outlives it, and the pipe is never closed.
        unsafe { libc::write(PIPE.load(Ordering::SeqCst), (&raw const byte).cast(), 1) };
        if signal == SIGBUS {
            // Returning would repeat the read that faulted.
            loop {
                // SAFETY: `pause` is signal-safe, and has no arguments.
                unsafe { libc::pause() };
            }
        }
    }

    fn end(signal: c_int) -> ! {
        bitexact_files::abandon_outputs();
        if signal == SIGBUS {
            crate::output::note("error: an input shrank or became unreadable while it was read");
            std::process::exit(2);
        }
        // Dying of the signal itself tells a shell to stop its script too.
        set_action(signal, SIG_DFL);
        // SAFETY: `raise` takes any signal number, and touches no memory of ours.
        unsafe { libc::raise(signal) };
        std::process::exit(128 + signal)
    }
}
