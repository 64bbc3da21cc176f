//! The index under the host's lock, and the waking and failing that happen around that lock.

use core::{mem, task::Waker};

use super::index::{BufferIndex, Delivered};
use crate::{
    error::{Error, Result},
    memory::{
        Boxed, Guarded, Pool, PoolLock,
        sync::{AtomicBool, Ordering},
    },
};

/// Both the handles of an exchange and its spiller reach the index through this.
pub(super) struct SharedIndex {
    /// A failure takes the place of the index, which frees every buffer that is not lent out.
    index: Guarded<Result<Boxed<BufferIndex>, (Error, Delivered)>, PoolLock>,
    /// Lets a write that needs no lock see a failure.
    has_failed: AtomicBool,
    subpartitions: usize,
}

impl SharedIndex {
    pub(super) fn new(pool: &Pool, index: Boxed<BufferIndex>, subpartitions: usize) -> Self {
        Self { index: pool.guard(Ok(index)), has_failed: AtomicBool::new(false), subpartitions }
    }

    /// Runs `section` under the lock, unless the exchange has failed.
    #[inline]
    pub(super) fn with<R>(&self, section: impl FnOnce(&mut BufferIndex) -> R) -> Result<R> {
        let ran = self.index.with(|index| match index {
            Ok(index) => Ok((section(index), index.free.outgrown.take())),
            // The section may own a buffer, which must not be freed under the lock.
            Err((error, _)) => Err((*error, section)),
        });
        ran.map(|(result, _outgrown)| result).map_err(|(error, _section)| error)
    }

    /// The exchange's failure, if it has one.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if self.has_failed.load(Ordering::Relaxed) { self.with(|_| ()) } else { Ok(()) }
    }

    pub(super) fn delivered(&self) -> Delivered {
        self.index
            .with(|index| index.as_ref().map_or_else(|failed| failed.1, |index| index.delivered))
    }

    /// Wakes `first`, and the other readers of its subpartition that have something to find.
    pub(super) fn wake_readers(&self, of: usize, mut first: Option<(Waker, bool)>) -> Result<()> {
        while let Some((waker, has_more)) = first {
            waker.wake();
            first = if has_more { self.with(|index| index.take_waker(of))? } else { None };
        }
        Ok(())
    }

    /// Notes how the writer ended, unless it has before, and wakes every reader and the spill job.
    pub(super) fn end(&self, end: Result<()>) -> Result<()> {
        if self.with(|index| index.end.is_none().then(|| index.end = Some(end)))?.is_some() {
            for of in 0..self.subpartitions {
                self.wake_readers(of, self.with(|index| index.take_waker(of))?)?;
            }
            self.with(|index| index.job_waker.take())?.into_iter().for_each(Waker::wake);
        }
        Ok(())
    }

    /// Runs a call that uses the store. Its error becomes the answer to every later call, and so
    /// does a panic, as [`Error::Poisoned`].
    pub(super) fn latch<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut guard = FailOnDrop { shared: self, error: Some(Error::Poisoned) };
        let result = call();
        guard.error = result.as_ref().err().copied();
        result
    }

    /// Puts `error` in the place of the index, and wakes whoever waited in that.
    #[cold]
    fn fail(&self, error: Error) {
        let taken = self.index.with(|index| {
            let delivered = index.as_ref().ok()?.delivered;
            mem::replace(index, Err((error, delivered))).ok()
        });
        self.has_failed.store(true, Ordering::Relaxed);
        taken.into_iter().for_each(|mut index| index.wakers().for_each(Waker::wake));
    }
}

/// Fails the exchange, also during an unwind.
struct FailOnDrop<'a> {
    shared: &'a SharedIndex,
    error: Option<Error>,
}

impl Drop for FailOnDrop<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        self.error.into_iter().for_each(|error| self.shared.fail(error));
    }
}
