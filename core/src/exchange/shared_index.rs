//! The index under the host's lock, and the waking and failing that happen around that lock.

use core::task::Waker;

use super::index::BufferIndex;
use crate::{
    error::{Error, Result},
    memory::{
        Guarded, Pool, PoolLock,
        sync::{AtomicBool, Ordering},
    },
};

/// Both the handles of an exchange and its spiller reach the index through this.
pub(super) struct SharedIndex {
    index: Guarded<BufferIndex, PoolLock>,
    /// Lets a write that needs no lock see that the index has a failure.
    has_failed: AtomicBool,
    subpartitions: usize,
}

impl SharedIndex {
    pub(super) fn new(pool: &Pool, index: BufferIndex, subpartitions: usize) -> Self {
        Self { index: pool.guard(index), has_failed: AtomicBool::new(false), subpartitions }
    }

    #[inline]
    pub(super) fn with<R>(&self, section: impl FnOnce(&mut BufferIndex) -> R) -> R {
        self.index.with(section)
    }

    /// The exchange's failure, if it has one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if self.has_failed.load(Ordering::Relaxed) {
            self.with(|index| index.check())
        } else {
            Ok(())
        }
    }

    /// Wakes `first`, and the other readers of its subpartition that have something to find.
    pub(super) fn wake_readers(&self, subpartition: usize, first: Option<(Waker, bool)>) {
        let mut next = first;
        while let Some((waker, has_more)) = next {
            waker.wake();
            next = has_more.then(|| self.with(|index| index.take_waker(subpartition))).flatten();
        }
    }

    /// Wakes every reader and the spill job, once the writer has ended or the store has failed.
    pub(super) fn wake_all(&self) {
        for subpartition in 0..self.subpartitions {
            self.wake_readers(subpartition, self.with(|index| index.take_waker(subpartition)));
        }
        self.with(|index| index.job_waker.take()).into_iter().for_each(Waker::wake);
    }

    /// Runs a call that uses the store. Any error but [`Error::WouldBlock`] becomes the answer to
    /// every later call, and so does a panic, as [`Error::Poisoned`].
    pub(super) fn latch<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut guard = FailOnDrop { shared: self, error: Some(Error::Poisoned) };
        let result = call();
        guard.error = result.as_ref().err().copied().filter(|&error| error != Error::WouldBlock);
        result
    }
}

/// Fails the exchange and wakes its readers, also during an unwind.
struct FailOnDrop<'a> {
    shared: &'a SharedIndex,
    error: Option<Error>,
}

impl Drop for FailOnDrop<'_> {
    fn drop(&mut self) {
        if self.error.is_some() {
            self.shared.with(|index| index.failure = index.failure.or(self.error));
            self.shared.has_failed.store(true, Ordering::Relaxed);
            self.shared.wake_all();
        }
    }
}
