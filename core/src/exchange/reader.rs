//! A consumer's side.

use core::{
    fmt, future,
    task::{Context, Poll, Waker},
};

use super::{
    book::{Found, Ticket},
    hub::Hub,
};
use crate::{buffer::BufferGuard, error::Result, memory::Shared};

/// Reads one subpartition of an [`Exchange`](crate::Exchange) in order, from its start.
///
/// A buffer comes from memory if it is still there, and otherwise the call reads it from the store.
/// `spillmap_std::read` is the blocking form.
pub struct ExchangeReader {
    hub: Shared<Hub>,
    ticket: Ticket,
}

impl ExchangeReader {
    pub(super) fn new(hub: Shared<Hub>, subpartition: usize) -> Result<Self> {
        let ticket = hub.desk.book(|book| book.seat(subpartition))?;
        hub.reach_floor().inspect_err(|_| hub.desk.book(|book| book.cancel(ticket)))?;
        Ok(Self { hub, ticket })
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
        if matches!(found, Found::Nothing) {
            found = self.find(Some(context.waker().clone()))?;
        }
        match found {
            Found::InMemory(guard) => Poll::Ready(Ok(Some(guard))),
            Found::InStore { index, position } => {
                Poll::Ready(self.hub.load(self.ticket, index, position).map(Some))
            }
            Found::Nothing => Poll::Pending,
            Found::End => Poll::Ready(Ok(None)),
        }
    }

    fn find(&self, mut waker: Option<Waker>) -> Result<Found> {
        self.hub.desk.book(|book| book.find(self.ticket, &mut waker))
    }
}

impl Drop for ExchangeReader {
    fn drop(&mut self) {
        drop(self.hub.desk.book(|book| book.leave(self.ticket)));
    }
}

impl fmt::Debug for ExchangeReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reader = f.debug_struct("ExchangeReader");
        reader.field("subpartition", &self.ticket.subpartition).finish_non_exhaustive()
    }
}
