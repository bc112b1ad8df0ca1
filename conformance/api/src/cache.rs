//! Giving every backend that is timed the same state of the processor's caches.

use std::hint::black_box;
use std::sync::LazyLock;

use crate::Case;

/// Set by `bitexact bench`, for itself and for the backends that it starts.
pub const COLD_CACHE: &str = "BITEXACT_COLD_CACHE";

/// A case with fewer bytes of input is meant to be timed in the cache.
const LEAST_BYTES: usize = 1 << 20;

/// A few times the last-level cache that one core can use.
const SWEPT_BYTES: usize = 128 << 20;

const CACHE_LINE: usize = 64;

/// Whether a case is to be timed with its inputs out of the cache.
pub fn starts_cold(case: &Case) -> bool {
    static IS_ASKED: LazyLock<bool> = LazyLock::new(|| std::env::var_os(COLD_CACHE).is_some());
    *IS_ASKED
        && case.inputs.iter().map(|(_, input)| input.bytes().len()).sum::<usize>() >= LEAST_BYTES
}

/// Fills the caches with other data. Call it just before the clock starts.
pub fn evict() {
    // Pages of zeros would all be one page.
    static OTHER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; SWEPT_BYTES]);
    black_box(black_box(&*OTHER).iter().step_by(CACHE_LINE).fold(0, |all, byte| all ^ byte));
}
