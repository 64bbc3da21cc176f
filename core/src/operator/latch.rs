//! An operator's cell. It is a consumer of the pool, and latches the first final error, which every
//! later call returns.

use core::fmt;

use crate::{
    error::{BatchError, Error, Failure, Result},
    memory::{Consumer, MemoryConsumer, Pool, Trigger, Usage},
};

/// The state of an operator.
pub(crate) trait Spillable: Send + 'static {
    /// Frees at least `bytes` for someone else if it can, using only its reserve: every request
    /// that it makes is refused.
    fn give_up(&mut self, bytes: usize) -> Result<()>;

    /// Called with the final error just before the state is dropped, so that it can tell its
    /// siblings.
    fn note_failure(&mut self, _error: Error) {}
}

struct Latched<T> {
    /// `None` after a failure, so that a failed operator holds no memory and no store space.
    state: Option<T>,
    failure: Option<Error>,
    pool: Pool,
}

impl<T: Spillable> Latched<T> {
    #[inline]
    fn run<R>(&mut self, call: impl FnOnce(&mut T) -> Result<R, Failure>) -> Result<R> {
        let (None, Some(state)) = (self.failure, &mut self.state) else { return Err(self.fail()) };
        // If the call unwinds, this is what later calls find.
        self.failure = Some(Error::Poisoned);
        let result = call(state);
        if let Err(Failure::Final(error)) = result {
            self.failure = Some(error);
            return Err(self.fail());
        }
        self.failure = None;
        result.map_err(Failure::error)
    }

    /// Drops the state, if that has not been done, and returns the failure.
    #[cold]
    #[inline(never)]
    fn fail(&mut self) -> Error {
        let error = self.failure.unwrap_or(Error::Poisoned);
        self.state.iter_mut().for_each(|state| state.note_failure(error));
        self.state = None;
        error
    }
}

impl<T: Spillable> MemoryConsumer for Latched<T> {
    fn spill(&mut self, bytes: usize, _: Trigger) -> usize {
        let before = self.pool.held();
        // An error here is latched, and the operator's owner gets it from its next call.
        let _latched = self.run(|state| Ok(state.give_up(bytes)?));
        before.saturating_sub(self.pool.held())
    }
}

/// The owner's handle of an operator's cell.
pub(crate) struct Operator<T: Spillable>(Consumer<Latched<T>>);

impl<T: Spillable> Operator<T> {
    /// The bytes of the cell, which are part of the reserve.
    pub(crate) const BYTES: usize = Consumer::<Latched<T>>::BYTES;

    /// Charges `reserve_bytes`, and makes the state with `make`, whose memory is the reserve. It is
    /// called again if the allocator refuses it and other consumers then make room.
    #[inline]
    pub(crate) fn new(
        pool: &Pool,
        name: &'static str,
        reserve_bytes: usize,
        mut make: impl FnMut(&Pool) -> Result<T>,
    ) -> Result<Self> {
        let latched =
            |own: &Pool| Ok(Latched { state: Some(make(own)?), failure: None, pool: own.clone() });
        pool.register_with_reserve(name, reserve_bytes, latched).map(Self)
    }

    /// The handle whose charges count as this operator's.
    pub(crate) fn pool(&self) -> &Pool {
        self.0.pool()
    }

    pub(crate) fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// Runs a call. Any error but [`Error::WouldBlock`] is final.
    #[inline]
    pub(crate) fn call<R>(&self, call: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.feed(|state| Ok(call(state)?))
    }

    /// As [`call`](Self::call), or `None` if that would have to wait for the cell.
    pub(crate) fn try_call<R>(&self, call: impl FnOnce(&mut T) -> Result<R>) -> Option<Result<R>> {
        Some(self.0.try_lock()?.run(|state| Ok(call(state)?)))
    }

    /// Runs a call that takes input, and may refuse some.
    #[inline]
    pub(crate) fn feed<R>(&self, call: impl FnOnce(&mut T) -> Result<R, Failure>) -> Result<R> {
        self.0.lock().run(call)
    }

    /// Runs a call that takes a batch, and counts the rows that it applies in its second argument.
    #[inline]
    pub(crate) fn feed_batch(
        &self,
        call: impl FnOnce(&mut T, &mut usize) -> Result<(), Failure>,
    ) -> Result<(), BatchError> {
        let mut applied = 0;
        self.feed(|state| call(state, &mut applied)).map_err(|error| BatchError { applied, error })
    }

    /// Runs a call under the cell's read lock. Its error is not latched here, but by the caller's
    /// cell.
    pub(crate) fn read<R>(&self, call: impl FnOnce(&T) -> Result<R>) -> Result<R>
    where
        T: Sync,
    {
        self.0.read(|latched| match (latched.failure, &latched.state) {
            (None, Some(state)) => call(state),
            (failure, _) => Err(failure.unwrap_or(Error::Poisoned)),
        })
    }
}

impl<T: Spillable> fmt::Debug for Operator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
