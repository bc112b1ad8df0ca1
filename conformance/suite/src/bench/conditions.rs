//! The conditions that every backend in a run shares: threads, allocation and caches.

use std::{env, fs, io};

use bitexact_api::cache::COLD_CACHE;

/// These make glibc keep freed memory, so that a large output reuses pages that are mapped already.
/// Otherwise page faults take most of the time of a cast, for every backend alike.
const RECYCLING: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "68719476736")];

/// How rayon, OpenMP and the usual maths libraries are told the size of their pools.
const POOL_SIZES: [&str; 4] =
    ["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

fn is_set((name, value): &(&str, &str)) -> bool {
    env::var_os(name).is_some_and(|found| found == *value)
}

pub(super) fn memory_is_recycled() -> bool {
    cfg!(all(target_os = "linux", target_env = "gnu")) && RECYCLING.iter().all(is_set)
}

/// The pages that this process has had mapped so far, where the system tells it.
fn page_faults() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/stat").ok()?;
    // The count is the eighth field after the program's name, which may hold spaces.
    status.rsplit_once(')')?.1.split_whitespace().nth(7)?.parse().ok()
}

/// Repeats `call` until the heap has stopped growing. Aligned allocations, such as libtorch's, fit
/// into freed memory only after several calls, and until then each call pays for new pages.
pub(super) fn settle_heap<E>(mut call: impl FnMut() -> Result<(), E>) -> Result<(), E> {
    const MOST_CALLS: usize = 24;
    const QUIET_CALLS: usize = 3;
    const FEW_FAULTS: u64 = 16;
    let mut quiet_calls = 0;
    for _ in 0..MOST_CALLS {
        let Some(before) = page_faults().filter(|_| memory_is_recycled()) else { break };
        call()?;
        let is_quiet = page_faults().is_none_or(|after| after - before <= FEW_FAULTS);
        quiet_calls = if is_quiet { quiet_calls + 1 } else { 0 };
        if quiet_calls == QUIET_CALLS {
            break;
        }
    }
    Ok(())
}

/// The processor's model where the system tells it, and otherwise its architecture.
pub(super) fn processor() -> String {
    let description = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        description.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(env::consts::ARCH, |(_, model)| model.trim()).to_owned()
}

/// Replaces this process by itself, with the allocator, the thread pools and the caches set up for timing.
///
/// They read their settings from the environment at start-up, and external backends inherit it.
/// This returns at once if the settings are in place already, or the system is not Unix.
pub fn restart_for_timing(threads: usize) -> io::Result<()> {
    let threads = threads.to_string();
    let pools = POOL_SIZES.map(|name| (name, threads.as_str()));
    let settings = [RECYCLING.as_slice(), &pools, &[(COLD_CACHE, "1")]].concat();
    if settings.iter().all(is_set) {
        return Ok(());
    }
    cfg_select! {
        unix => {
            use std::os::unix::process::CommandExt;
            let mut command = std::process::Command::new(env::current_exe()?);
            Err(command.args(env::args_os().skip(1)).envs(settings).exec())
        }
        _ => Ok(()),
    }
}
