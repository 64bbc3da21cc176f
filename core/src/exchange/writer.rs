//! The producer's side. The buffers that it is filling are its own, so a write takes no lock.

use core::{fmt, task::Waker};

use super::{book::check_subpartition, builder::Shape, hub::Hub};
use crate::{
    buffer::BufferContext,
    error::{Error, Result},
    memory::{Pool, PoolVec, Shared},
};

/// A buffer that is being filled.
struct Open {
    buffer: BufferContext,
    len: usize,
}

/// Writes to an [`Exchange`](crate::Exchange). It never waits for readers.
///
/// If it is dropped before [`finish`](Self::finish), readers get what was flushed, and then
/// [`Error::Abandoned`].
pub struct ExchangeWriter {
    open: PoolVec<Option<Open>>,
    hub: Shared<Hub>,
}

impl ExchangeWriter {
    /// The bytes that `new` takes.
    pub(super) fn bytes(shape: &Shape) -> usize {
        shape.subpartitions * size_of::<Option<Open>>()
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, hub: Shared<Hub>) -> Result<Self> {
        Ok(Self { open: PoolVec::filled(pool, hub.shape.subpartitions)?, hub })
    }

    /// Appends `bytes` to a subpartition. They stay together in one buffer, which readers get once
    /// it is full or flushed.
    ///
    /// # Errors
    ///
    /// These write nothing, and the writer can go on:
    /// - [`Error::BadOption`] if there is no such subpartition;
    /// - [`Error::RecordTooLarge`] if `bytes` are longer than a buffer;
    /// - [`Error::WouldBlock`] while guards pin every buffer that is not being filled.
    ///
    /// Any other is a failure of the store, which every later call on the exchange returns too.
    #[inline]
    pub fn write(&mut self, subpartition: usize, bytes: &[u8]) -> Result<()> {
        self.append(subpartition, bytes.len(), |room| room.copy_from_slice(bytes))
    }

    /// Appends `len` bytes that `fill` makes in place. They start as zeros. It is not called if
    /// `len` is 0.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write).
    #[inline]
    pub fn write_with(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        self.append(subpartition, len, |slot| {
            // Buffers are reused, so the slot may hold another subpartition's rows.
            slot.fill(0);
            fill(slot);
        })
    }

    /// Appends `len` bytes, all of which `fill` must set.
    #[inline]
    fn append(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        self.hub.desk.check()?;
        check_subpartition(subpartition, self.open.len())?;
        let capacity = self.hub.shape.buffer_bytes;
        let open = match &mut self.open[subpartition] {
            _ if len == 0 => return Ok(()),
            Some(open) if len <= capacity - open.len => open,
            _ => self.reopen(subpartition, len)?,
        };
        fill(&mut open.buffer.page_mut()[open.len..][..len]);
        open.len += len;
        if open.len == capacity { self.flush(subpartition) } else { Ok(()) }
    }

    /// Lets readers have what has been written to a subpartition.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`] if there is no such subpartition, or a failure of the store.
    pub fn flush(&mut self, subpartition: usize) -> Result<()> {
        let desk = &self.hub.desk;
        desk.check()?;
        check_subpartition(subpartition, self.open.len())?;
        let Some(Open { buffer, len }) = self.open[subpartition].take_if(|open| open.len > 0)
        else {
            return Ok(());
        };
        let (reader, job, spills_inline, releases) = desk.book(|book| {
            book.publish(subpartition, buffer, len);
            let has_spills = book.spills_due > 0;
            let job = book.job.as_mut().filter(|_| has_spills).and_then(Option::take);
            let spills_inline = has_spills && book.job.is_none();
            (book.take_waker(subpartition), job, spills_inline, book.releases_due())
        });
        desk.wake_readers(subpartition, reader);
        job.into_iter().for_each(Waker::wake);
        if spills_inline {
            return self.hub.run_spills();
        }
        self.hub.run_releases(releases);
        Ok(())
    }

    /// Flushes every subpartition, and marks their ends.
    ///
    /// # Errors
    ///
    /// A failure of the store, which readers get too.
    pub fn finish(mut self) -> Result<()> {
        (0..self.open.len()).try_for_each(|subpartition| self.flush(subpartition))?;
        self.hub.desk.book(|book| book.check().map(|()| book.end = Some(Ok(()))))
    }

    /// Replaces a subpartition's buffer with one that has room for `len` bytes.
    #[cold]
    fn reopen(&mut self, subpartition: usize, len: usize) -> Result<&mut Open> {
        let max_bytes = self.hub.shape.buffer_bytes;
        if len > max_bytes {
            return Err(Error::RecordTooLarge { bytes: len, max_bytes });
        }
        self.flush(subpartition)?;
        Ok(self.open[subpartition].insert(Open { buffer: self.hub.take_buffer()?, len: 0 }))
    }
}

impl Drop for ExchangeWriter {
    fn drop(&mut self) {
        let desk = &self.hub.desk;
        for open in self.open.iter_mut().filter_map(Option::take) {
            desk.book(|book| book.stock.retire(open.buffer));
        }
        desk.book(|book| book.end = book.end.or(Some(Err(Error::Abandoned))));
        desk.wake_all();
    }
}

impl fmt::Debug for ExchangeWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExchangeWriter").finish_non_exhaustive()
    }
}
