//! The producer's side. The buffers that it is filling are its own, so a write takes no lock.

use core::task::Waker;

use super::{sizes::Sizes, state::ExchangeState};
use crate::{
    buffer::BufferContext,
    error::{Error, Result},
    memory::{PoolVec, Shared, sync::Ordering},
};

/// A buffer that is being filled.
struct Open {
    buffer: BufferContext,
    len: usize,
}

/// What decides when an exchange that started small takes its full sizes.
struct SmallStart {
    buffer_bytes: usize,
    /// The buffers opened so far, and how many may be opened before the next attempt to grow.
    opened: usize,
    allowed: usize,
}

/// Writes to an [`Exchange`](crate::Exchange). It never waits for readers.
///
/// If it is dropped before [`finish`](Self::finish), readers get what was flushed, and then
/// [`Error::Abandoned`].
pub struct ExchangeWriter {
    open: PoolVec<Option<Open>>,
    state: Shared<ExchangeState>,
    small_start: Option<SmallStart>,
}

impl ExchangeWriter {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizes: &Sizes) -> usize {
        sizes.subpartitions * size_of::<Option<Open>>()
    }

    pub(super) fn new(state: Shared<ExchangeState>, first: &Sizes) -> Result<Self> {
        let Sizes { subpartitions, buffer_bytes, small_buffers, .. } = *first;
        let small = SmallStart { buffer_bytes, opened: 0, allowed: subpartitions };
        let open = state.pool().as_reserve(|| PoolVec::filled(state.pool(), subpartitions))?;
        Ok(Self { open, state, small_start: (small_buffers > 0).then_some(small) })
    }

    /// Appends `bytes` to a subpartition. They stay together in one buffer, which readers get once
    /// it is full or flushed.
    ///
    /// # Errors
    ///
    /// These write nothing, and the writer can go on:
    /// - [`Error::BadOption`] if there is no such subpartition;
    /// - [`Error::RecordTooLarge`] if `bytes` are longer than a buffer;
    /// - [`Error::WouldBlock`] while guards pin every buffer that is not being filled;
    /// - the pool's refusal, if the exchange started small and `bytes` need its full-size buffers.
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
        let room = self.room(subpartition, len)?;
        if len > 0 {
            fill(&mut room[..len]);
        }
        self.commit(subpartition, len)
    }

    /// The free part of a subpartition's buffer, which is at least `len` bytes. It is not zeroed.
    #[inline(always)]
    pub(crate) fn room(&mut self, subpartition: usize, len: usize) -> Result<&mut [u8]> {
        self.state.index.check().map_err(|error| self.free_if_failed(error))?;
        self.state.sizes.check_subpartition(subpartition)?;
        if len
            > self.open[subpartition].as_ref().map_or(0, |open| open.buffer.capacity() - open.len)
        {
            self.reopen(subpartition, len)?;
        }
        Ok(self.open[subpartition]
            .as_mut()
            .map_or(&mut [], |open| &mut open.buffer.page_mut()[open.len..]))
    }

    /// Appends the first `len` bytes of the [room](Self::room).
    #[inline(always)]
    pub(crate) fn commit(&mut self, subpartition: usize, len: usize) -> Result<()> {
        let Some(open) = &mut self.open[subpartition] else { return Ok(()) };
        open.len += len;
        if open.len == open.buffer.capacity() { self.flush(subpartition) } else { Ok(()) }
    }

    /// Lets readers have what has been written to a subpartition.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`] if there is no such subpartition, or a failure of the store.
    pub fn flush(&mut self, subpartition: usize) -> Result<()> {
        self.state
            .index
            .check()
            .and_then(|()| self.publish(subpartition))
            .map_err(|error| self.free_if_failed(error))
    }

    /// Hands a subpartition's open buffer to the index, and does what the strategy then asks for.
    fn publish(&mut self, subpartition: usize) -> Result<()> {
        let state = &*self.state;
        state.sizes.check_subpartition(subpartition)?;
        let Some(Open { buffer, len }) = self.open[subpartition].take_if(|open| open.len > 0)
        else {
            return Ok(());
        };
        let (reader, job, has_spills, releases) = state.index.with(|index| {
            index.publish(subpartition, buffer, len);
            let has_spills = index.spills_due > 0;
            let job = index.job_waker.take_if(|_| has_spills);
            (index.take_waker(subpartition), job, has_spills, index.releases_due())
        })?;
        job.into_iter().for_each(Waker::wake);
        state.index.wake_readers(subpartition, reader)?;
        if has_spills && !state.has_job.load(Ordering::Acquire) {
            return state.run_spills();
        }
        state.run_releases(releases)
    }

    /// Frees the open buffers if the exchange has failed, and returns `error`.
    #[cold]
    fn free_if_failed(&mut self, error: Error) -> Error {
        if self.state.index.check().is_err() {
            self.open = PoolVec::default();
        }
        error
    }

    /// Flushes every subpartition, and marks their ends.
    ///
    /// # Errors
    ///
    /// A failure of the store, which readers get too.
    pub fn finish(mut self) -> Result<()> {
        (0..self.open.len()).try_for_each(|subpartition| self.flush(subpartition))?;
        self.state.index.end(Ok(()))
    }

    /// Replaces a subpartition's buffer with one that has room for `len` bytes.
    #[cold]
    fn reopen(&mut self, subpartition: usize, len: usize) -> Result<()> {
        let max_bytes = self.state.sizes.buffer_bytes;
        if len > max_bytes {
            return Err(Error::RecordTooLarge { bytes: len, max_bytes });
        }
        // Grow first: among the few small buffers, the flush would start a spill.
        self.grow_for(len).map_err(|error| self.free_if_failed(error))?;
        self.flush(subpartition)?;
        let buffer = self.state.take_buffer().map_err(|error| self.free_if_failed(error))?;
        self.open[subpartition] = Some(Open { buffer, len: 0 });
        Ok(())
    }

    /// Ends the small start if a write of `len` bytes needs that, or if the writer has opened more
    /// buffers than the small start allows.
    fn grow_for(&mut self, len: usize) -> Result<()> {
        let Some(small) = &mut self.small_start else { return Ok(()) };
        small.opened += 1;
        let is_needed = len > small.buffer_bytes;
        if is_needed || small.opened > small.allowed {
            small.allowed = small.opened.saturating_mul(2);
            match self.state.enlarge() {
                Ok(()) => self.small_start = None,
                Err(error) if is_needed => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Drop for ExchangeWriter {
    fn drop(&mut self) {
        // These calls fail only in a failed exchange, whose readers have their error already.
        for open in self.open.iter_mut().filter_map(Option::take) {
            let _ = self.state.index.with(|index| index.free.retire(open.buffer));
        }
        let _ = self.state.index.end(Err(Error::Abandoned));
    }
}

opaque_debug!(ExchangeWriter);
