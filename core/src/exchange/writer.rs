//! The producer's side. The buffers that it is filling are its own, so a write takes no lock.

use core::task::Waker;

use super::{sizes::Sizes, state::ExchangeState};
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
    state: Shared<ExchangeState>,
}

impl ExchangeWriter {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizes: &Sizes) -> usize {
        sizes.subpartitions * size_of::<Option<Open>>()
    }

    pub(super) fn new(pool: &Pool, state: Shared<ExchangeState>) -> Result<Self> {
        Ok(Self { open: PoolVec::filled(pool, state.sizes.subpartitions)?, state })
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
        self.state.index.check()?;
        self.state.sizes.check_subpartition(subpartition)?;
        let capacity = self.state.sizes.buffer_bytes;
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
        let shared = &self.state.index;
        shared.check()?;
        self.state.sizes.check_subpartition(subpartition)?;
        let Some(Open { buffer, len }) = self.open[subpartition].take_if(|open| open.len > 0)
        else {
            return Ok(());
        };
        let (reader, job, spills_inline, releases) = shared.with(|index| {
            index.publish(subpartition, buffer, len);
            let has_spills = index.spills_due > 0;
            let job = index.job_waker.take_if(|_| has_spills);
            let spills_inline = has_spills && !index.has_job;
            (index.take_waker(subpartition), job, spills_inline, index.releases_due())
        });
        shared.wake_readers(subpartition, reader);
        job.into_iter().for_each(Waker::wake);
        if spills_inline {
            return self.state.run_spills();
        }
        self.state.run_releases(releases);
        Ok(())
    }

    /// Flushes every subpartition, and marks their ends.
    ///
    /// # Errors
    ///
    /// A failure of the store, which readers get too.
    pub fn finish(mut self) -> Result<()> {
        (0..self.open.len()).try_for_each(|subpartition| self.flush(subpartition))?;
        self.state.index.with(|index| index.check().map(|()| index.end = Some(Ok(()))))
    }

    /// Replaces a subpartition's buffer with one that has room for `len` bytes.
    #[cold]
    fn reopen(&mut self, subpartition: usize, len: usize) -> Result<&mut Open> {
        let max_bytes = self.state.sizes.buffer_bytes;
        if len > max_bytes {
            return Err(Error::RecordTooLarge { bytes: len, max_bytes });
        }
        self.flush(subpartition)?;
        Ok(self.open[subpartition].insert(Open { buffer: self.state.take_buffer()?, len: 0 }))
    }
}

impl Drop for ExchangeWriter {
    fn drop(&mut self) {
        let shared = &self.state.index;
        for open in self.open.iter_mut().filter_map(Option::take) {
            shared.with(|index| index.free.retire(open.buffer));
        }
        shared.with(|index| index.end = index.end.or(Some(Err(Error::Abandoned))));
        shared.wake_all();
    }
}

opaque_debug!(ExchangeWriter);
