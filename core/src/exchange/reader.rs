//! A consumer's side: it asks the index for its next buffer, and loads that if it is stored.

use core::{
    future,
    task::{Context, Poll, Waker},
};

use super::{
    index::{Found, ReaderId},
    state::ExchangeState,
};
use crate::{buffer::BufferGuard, error::Result, memory::Shared};

/// Reads one subpartition of an [`Exchange`](crate::Exchange) in order, from its start.
///
/// A buffer comes from memory if it is still there, and otherwise the call reads it from the store.
/// `spillmap_std::read` is the blocking form.
pub struct ExchangeReader {
    state: Shared<ExchangeState>,
    id: ReaderId,
}

impl ExchangeReader {
    pub(super) fn new(state: Shared<ExchangeState>, subpartition: usize) -> Result<Self> {
        Ok(Self { id: state.add_reader(subpartition)?, state })
    }

    /// The next buffer, or `None` once the writer has finished and all is read.
    ///
    /// # Errors
    ///
    /// As [`poll_next`](Self::poll_next).
    pub async fn next_buffer(&mut self) -> Result<Option<BufferGuard>> {
        future::poll_fn(|context| self.poll_next(context)).await
    }

    /// The next buffer, or `None` once the writer has finished and all is read. If nothing is
    /// ready, the waker of the latest call is woken when something is.
    ///
    /// # Errors
    ///
    /// - [`Abandoned`](crate::Error::Abandoned) in place of `None`, if the writer was dropped.
    /// - [`WouldBlock`](crate::Error::WouldBlock) while guards pin every buffer that the store could
    ///   be read into. Drop one and call again. It cannot happen if each reader drops a buffer
    ///   before it asks for the next.
    /// - A failure of the store, which every later call on the exchange returns too.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<BufferGuard>>> {
        // A waker is cloned outside the lock, and only if it will be needed.
        let mut found = self.find(None)?;
        if matches!(found, Found::NotYet) {
            found = self.find(Some(context.waker().clone()))?;
        }
        match found {
            Found::InMemory(guard) => Poll::Ready(Ok(Some(guard))),
            Found::InStore { number, position } => {
                Poll::Ready(self.state.load(self.id, number, position).map(Some))
            }
            Found::NotYet => Poll::Pending,
            Found::End => Poll::Ready(Ok(None)),
        }
    }

    fn find(&self, mut waker: Option<Waker>) -> Result<Found> {
        self.state.index.with(|index| index.find(self.id, &mut waker))?
    }
}

impl Drop for ExchangeReader {
    fn drop(&mut self) {
        // A failed exchange has nothing left to free.
        let _ = self.state.remove_reader(self.id);
    }
}

opaque_debug!(ExchangeReader);
