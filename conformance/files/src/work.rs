//! Cuts work into small pieces and spreads them over the cores, in bounded memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use bitexact_backend_simd::Kernels;
use bytemuck::Pod;

use crate::Result;

/// The elements in a piece. A piece's buffers fit in a core's own cache.
pub(crate) const PIECE: usize = 1 << 17;

/// The bytes in a piece that is only copied or hashed.
pub(crate) const BLOCK: usize = 1 << 19;

/// More threads than this only wait for the disk, and each has buffers.
const MOST_THREADS: usize = 16;

/// The kernels on one thread, because whole pieces are what runs in parallel here.
pub(crate) static KERNELS: LazyLock<Kernels> = LazyLock::new(|| Kernels::new().with_threads(1));

/// Hears how far long work has got, from any thread. `&()` ignores it.
pub trait Progress: Sync {
    /// The work will go through about this many bytes.
    fn start(&self, _bytes: u64) {}

    /// This many more are done.
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}

/// `range` in steps of `step`, the last of which may be short.
pub(crate) fn cut(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Send {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start.saturating_add(step)))
}

/// Reusable memory, aligned for any element.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u64>);

impl Buffer {
    /// Room for `count` elements, holding whatever was there before.
    pub(crate) fn of<T: Pod>(&mut self, count: usize) -> &mut [T] {
        let words = (count * size_of::<T>()).div_ceil(8);
        if self.0.len() < words {
            self.0.resize(words, 0);
        }
        &mut bytemuck::cast_slice_mut(&mut self.0)[..count]
    }
}

/// Does `work` on every piece, with `N` buffers for each thread, and gives the results to `collect`
/// in order. So neither a sum nor the error reported depends on the number of threads.
pub(crate) fn parallel<const N: usize, Piece, Done: Send>(
    pieces: impl Iterator<Item = Piece> + Send,
    work: impl Fn(Piece, &mut [Buffer; N]) -> Result<Done> + Sync,
    collect: impl FnMut(Done) + Send,
) -> Result<()> {
    parallel_on(MOST_THREADS, pieces, work, collect)
}

/// As [`parallel`], on no more than this many threads.
pub(crate) fn parallel_on<const N: usize, Piece, Done: Send>(
    threads: usize,
    pieces: impl Iterator<Item = Piece> + Send,
    work: impl Fn(Piece, &mut [Buffer; N]) -> Result<Done> + Sync,
    collect: impl FnMut(Done) + Send,
) -> Result<()> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let queue = Mutex::new(pieces.enumerate());
    let order = Mutex::new(InOrder { next: 0, early: BTreeMap::new(), collect, outcome: Ok(()) });
    let worker = || {
        let mut buffers = std::array::from_fn(|_| Buffer::default());
        let take = || lock(&queue).next();
        while let Some((index, piece)) = take() {
            let done = work(piece, &mut buffers);
            if !lock(&order).accept(index, done) {
                break;
            }
        }
    };
    thread::scope(|scope| {
        // A thread that cannot be started leaves more for the others.
        for _ in 1..threads.min(*CORES) {
            let _ = thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    order.into_inner().unwrap_or_else(PoisonError::into_inner).outcome
}

struct InOrder<Done, Collect> {
    next: usize,
    early: BTreeMap<usize, Result<Done>>,
    collect: Collect,
    outcome: Result<()>,
}

impl<Done, Collect: FnMut(Done)> InOrder<Done, Collect> {
    /// Takes one result, and says whether to go on.
    fn accept(&mut self, index: usize, done: Result<Done>) -> bool {
        let succeeded = done.is_ok();
        self.early.insert(index, done);
        while self.outcome.is_ok()
            && let Some(done) = self.early.remove(&self.next)
        {
            self.outcome = done.map(&mut self.collect);
            self.next += 1;
        }
        succeeded && self.outcome.is_ok()
    }
}

/// Runs two things at once.
pub(crate) fn join<A: Send, B>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (a, b) = (scope.spawn(a), b());
        (a.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), b)
    })
}

/// A panic in another thread reaches the caller through its scope, so poison adds nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
