//! The exchange's side of the store: it spills buffers, loads them, and gives memory to the pool.

use super::{
    index::{BufferIndex, ReaderId},
    shared_index::SharedIndex,
    sizes::Sizes,
    strategy::ExchangeStrategy,
};
use crate::{
    block::Queues,
    buffer::BufferContext,
    error::Result,
    memory::{Boxed, Pool, Shared},
    operator::Spillable,
};

/// The state of the exchange's operator. One thread holds it at a time, and so does all the I/O.
pub(super) struct Spiller {
    /// The stored buffers of each subpartition.
    pub(super) queues: Boxed<Queues>,
    pub(super) index: Shared<SharedIndex>,
    pub(super) pool: Pool,
    /// Whether it has written a block since it last counted a spill.
    pub(super) has_spilled: bool,
}

impl Spiller {
    /// Spills the buffer that the strategy picks, and says whether there was one.
    pub(super) fn spill_one(&mut self) -> Result<bool> {
        let started = self.index.with(|index| index.start_spill(|of| self.queues.numbers(of)))?;
        let Some((id, guard)) = started else { return Ok(false) };
        let (subpartition, number) = (guard.buffer().subpartition(), guard.buffer().index());
        let link = self.queues.push(subpartition, number, &guard)?;
        let stored = self.queues.numbers(subpartition);
        let is_head = stored.start == number;
        let is_wanted =
            self.index.with(|index| index.end_spill(id, &guard, link.position, stored))?;
        guard.stored();
        self.has_spilled = true;
        // If the reader got this buffer from memory during the write, it will ask for the next block.
        // That must then be the head of the queue.
        if !is_wanted && is_head {
            self.queues.pop(subpartition, link)?;
        }
        Ok(true)
    }

    /// Fills `buffer` with a reader's next block, and moves the reader past it.
    pub(super) fn load(
        &mut self,
        reader: ReaderId,
        number: u64,
        position: Option<u64>,
        buffer: &mut BufferContext,
    ) -> Result<()> {
        let subpartition = reader.subpartition;
        let (len, link) = self.queues.read(subpartition, number, position, buffer.page_mut())?;
        buffer.relabel(len, number, subpartition);
        let is_kept = self.index.with(|index| {
            let is_kept = index.policy.strategy == ExchangeStrategy::Full;
            index.advance(reader, len, is_kept.then_some(link.next));
            is_kept
        })?;
        if is_kept { Ok(()) } else { self.queues.pop(subpartition, link) }
    }

    /// Takes a step towards a spare buffer. Returns `false` if guards pin every buffer that is not
    /// being filled. No spill is under way, so nothing else can pin one.
    pub(super) fn make_room(&mut self) -> Result<bool> {
        let (has_spare, has_entries, recovered, sweeps) = self.index.with(|index| {
            let (has_entries, free) = (index.has_entries(), &mut index.free);
            (free.has_spare(), has_entries, free.recovered, free.sweeps_needed())
        })?;
        if has_spare {
            return Ok(true);
        }
        if has_entries {
            let is_released = self.index.with(BufferIndex::release_spilled)?;
            return if is_released { Ok(true) } else { self.spill_one().map(|_| true) };
        }
        // Another thread may take a buffer that a sweep finds. So progress is judged by the count of
        // recovered buffers, and not by whether one is spare now.
        for _ in 0..sweeps {
            self.index.with(|index| index.free.sweep())?;
        }
        self.index.with(|index| index.free.recovered != recovered)
    }

    /// Ends each call: gives up the blocks of dropped readers, and counts a spill that is complete.
    #[inline(never)]
    pub(super) fn settle(&mut self) -> Result<()> {
        while let Some(subpartition) = self.index.with(BufferIndex::take_abandoned)? {
            self.queues.abandon(subpartition);
        }
        if self.has_spilled && self.index.with(|index| index.spills_due == 0)? {
            self.has_spilled = false;
            self.pool.count_spill();
        }
        Ok(())
    }

    /// Takes the whole reserve at the `full` sizes, and moves the index over to it.
    pub(super) fn enlarge(&mut self, full: &Sizes) -> Result<()> {
        let (sizes, policy) = self.index.with(|index| (index.sizes, index.policy))?;
        if sizes.buffer_bytes == full.buffer_bytes {
            return Ok(());
        }
        let pool = &self.pool;
        let bytes = BufferIndex::bytes(full);
        let mut larger = pool.prepaid(bytes, || BufferIndex::new(pool, full, policy))?;
        while !self.index.with(|index| index.enlarge(&mut larger))? {
            larger.free.add_page(&mut pool.page(full.buffer_bytes)?);
        }
        pool.add_reserve(bytes - BufferIndex::bytes(&sizes));
        Ok(())
    }

    /// Frees a spare buffer's page, and returns its bytes. The outer `None` means that only the
    /// reserve is left, and the inner one that no buffer is spare.
    #[inline(never)]
    fn free_page(&mut self) -> Result<Option<Option<usize>>> {
        let beyond_reserve = self.index.with(|index| {
            (index.free.allocated() > index.reserved_buffers()).then(|| index.free.remove_page())
        })?;
        Ok(beyond_reserve.map(|page| page.map(|page| page.len())))
    }

    /// Frees pages of at least `bytes`, or all that are beyond the reserve.
    fn shrink(&mut self, bytes: usize) -> Result<()> {
        let mut freed = 0;
        while freed < bytes {
            match self.free_page()? {
                Some(Some(bytes)) => freed += bytes,
                Some(None) if self.make_room()? => {}
                _ => break,
            }
        }
        Ok(())
    }
}

impl Spillable for Spiller {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.index.clone().latch(|| self.shrink(bytes).and_then(|()| self.settle()))
    }
}
