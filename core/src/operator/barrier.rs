//! A barrier at which siblings meet without blocking their threads.
//!
//! Each sibling is a *party*. It arrives when its input has ended, and may then ask whether all the
//! others have. A party that is dropped before it arrives, or while it holds a part of the common
//! answer, takes rows with it. The others then fail, so that their answer does not pass for whole.
//!
//! The state is under the host's lock and not in a cell, since a party can be dropped inside a
//! reclaim, where no cell may be waited for.

use core::{mem, task::Waker};

use crate::{
    error::{Error, Result},
    memory::{Guarded, Pool, PoolLock, Shared, Wakers},
};

#[derive(Default)]
struct State {
    /// How many parties are expected and have not arrived.
    absent: usize,
    failure: Option<Error>,
}

struct Inner {
    state: Guarded<State, PoolLock>,
    wakers: Wakers,
}

#[derive(Clone)]
pub(crate) struct Barrier(Shared<Inner>);

impl Barrier {
    pub(crate) fn new(pool: &Pool) -> Result<Self> {
        Shared::new(Inner { state: pool.guard(State::default()), wakers: Wakers::new(pool) }, pool)
            .map(Self)
    }

    /// Adds a party. Nobody waits for it until it is [enlisted](Party::enlist), so a sibling that
    /// is refused the rest of its memory can be dropped without failing the others.
    pub(crate) fn add_party(&self, pool: &Pool) -> Result<Party> {
        let place = self.0.wakers.take_place(pool)?;
        Ok(Party { barrier: self.clone(), place, is_absent: false, holds_rows: false })
    }
}

/// One sibling's handle of a [`Barrier`].
pub(crate) struct Party {
    pub(crate) barrier: Barrier,
    place: usize,
    is_absent: bool,
    /// Set while it has taken a part of the common answer, and has not given all of that out.
    pub(crate) holds_rows: bool,
}

impl Party {
    /// Makes the others wait until this party has arrived.
    pub(crate) fn enlist(&mut self) {
        if !mem::replace(&mut self.is_absent, true) {
            self.barrier.0.state.with(|state| state.absent += 1);
        }
    }

    pub(crate) fn arrive(&mut self) {
        let is_last = mem::take(&mut self.is_absent)
            && self.barrier.0.state.with(|state| {
                state.absent -= 1;
                state.absent == 0
            });
        if is_last {
            self.barrier.0.wakers.wake_all();
        }
    }

    /// Returns [`Error::WouldBlock`] until every party has arrived. `waker` is woken when they
    /// have, or when one has failed the others.
    #[inline(never)]
    pub(crate) fn wait(&self, waker: Option<&Waker>) -> Result<()> {
        let Inner { state, wakers } = &*self.barrier.0;
        waker.into_iter().for_each(|waker| wakers.set(self.place, waker));
        state.with(|state| match state.failure {
            Some(failure) => Err(failure),
            None if state.absent == 0 => Ok(()),
            None => Err(Error::WouldBlock),
        })
    }

    /// Passes `error` on to the others if it is a failure of the store, which they share. For any
    /// other error they get [`Error::Abandoned`] when this party is dropped.
    pub(crate) fn note_failure(&self, error: Error) {
        use Error::{BlockCorrupt, StoreFailed, StoreFull, UnsupportedVersion};
        if let StoreFailed { .. }
        | StoreFull { .. }
        | BlockCorrupt { .. }
        | UnsupportedVersion { .. } = error
        {
            self.abandon(error);
        }
    }

    /// Fails the others with `error`, if this party has rows that they need.
    fn abandon(&self, error: Error) {
        if self.is_absent || self.holds_rows {
            self.barrier.0.state.with(|state| state.failure = state.failure.or(Some(error)));
            self.barrier.0.wakers.wake_all();
        }
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        self.barrier.0.wakers.leave(self.place);
        self.abandon(Error::Abandoned);
    }
}
