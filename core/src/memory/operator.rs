//! What every operator is to the pool: a consumer with a reserve, in which failures latch.

use core::fmt;

use super::{Consumer, MemoryConsumer, Pool, Trigger};
use crate::error::{BatchError, Error, Result};

/// The state of an operator.
pub(crate) trait Spillable: Send + 'static {
    /// Frees at least `bytes` for someone else if it can, using only its reserve.
    fn give_up(&mut self, bytes: usize) -> Result<()>;
}

/// An error of an operator's call, and whether the operator can go on after it.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    /// Nothing has changed or been lost.
    Refusal(Error),
    /// The answer can no longer be whole, so every later call returns this error.
    Final(Error),
}

impl Failure {
    pub(crate) fn error(self) -> Error {
        let (Self::Refusal(error) | Self::Final(error)) = self;
        error
    }

    fn if_final(self) -> Option<Error> {
        matches!(self, Self::Final(_)).then(|| self.error())
    }
}

/// An error is final unless its call says otherwise.
impl From<Error> for Failure {
    #[inline]
    fn from(error: Error) -> Self {
        if matches!(error, Error::WouldBlock) { Self::Refusal(error) } else { Self::Final(error) }
    }
}

struct Latched<T> {
    state: T,
    failure: Option<Error>,
    pool: Pool,
}

impl<T> Latched<T> {
    #[inline]
    fn run<R>(&mut self, call: impl FnOnce(&mut T) -> Result<R, Failure>) -> Result<R> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        // Stays if the call unwinds.
        self.failure = Some(Error::Poisoned);
        let result = call(&mut self.state);
        self.failure = result.as_ref().err().and_then(|failure| failure.if_final());
        result.map_err(Failure::error)
    }
}

impl<T: Spillable> MemoryConsumer for Latched<T> {
    fn spill(&mut self, bytes: usize, trigger: Trigger) -> usize {
        let before = self.pool.held();
        // The error is the victim's to report, at its next call.
        if trigger.is_self() || self.run(|state| Ok(state.give_up(bytes)?)).is_err() {
            return 0;
        }
        before.saturating_sub(self.pool.held())
    }
}

/// A registered operator. After a failure every call returns it, so no answer is ever short.
pub(crate) struct Operator<T: Spillable>(Consumer<Latched<T>>);

impl<T: Spillable> Operator<T> {
    /// The bytes of the cell and its account, which count towards a reserve.
    pub(crate) const BYTES: usize = Consumer::<Latched<T>>::BYTES + 128;

    /// Whatever `make` takes from the handle that it gets is the reserve.
    #[inline]
    pub(crate) fn new(
        pool: &Pool,
        name: &'static str,
        make: impl FnOnce(&Pool) -> Result<T>,
    ) -> Result<Self> {
        let latch = |state, pool: &Pool| Latched { state, failure: None, pool: pool.clone() };
        pool.enrol(name, true, make, latch).map(Self)
    }

    pub(crate) fn pool(&self) -> &Pool {
        self.0.pool()
    }

    /// Runs a call. Any error but [`Error::WouldBlock`] latches.
    #[inline]
    pub(crate) fn call<R>(&self, call: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.feed(|state| Ok(call(state)?))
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

    /// Runs a call beside other readers. Its own error is the caller's to latch.
    pub(crate) fn read<R>(&self, call: impl FnOnce(&T) -> Result<R>) -> Result<R>
    where
        T: Sync,
    {
        self.0.read(|latched| latched.failure.map_or_else(|| call(&latched.state), Err))
    }
}

impl<T: Spillable> fmt::Debug for Operator<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
