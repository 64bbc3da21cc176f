//! The exchange's side of the store: it spills buffers, loads them, and gives memory to the pool.

use super::{
    index::{BufferIndex, ReaderId},
    shared_index::SharedIndex,
    strategy::ExchangeStrategy,
};
use crate::{
    block::Queues,
    buffer::BufferContext,
    error::{Error, Result},
    memory::{Boxed, Shared},
    operator::Spillable,
};

/// The state of the exchange's operator. One thread holds it at a time, and so does all the I/O.
pub(super) struct Spiller {
    /// The stored buffers of each subpartition.
    pub(super) queues: Boxed<Queues>,
    pub(super) index: Shared<SharedIndex>,
}

impl Spiller {
    /// Spills the buffer that the strategy picks, and says whether there was one.
    pub(super) fn spill_one(&mut self) -> Result<bool> {
        let started = self.index.with(|index| index.start_spill(|of| self.queues.numbers(of)));
        let Some((id, guard)) = started else { return Ok(false) };
        let (subpartition, number) = (guard.buffer().subpartition(), guard.buffer().index());
        let link = self.queues.push(subpartition, number, &guard)?;
        let stored = self.queues.numbers(subpartition);
        let is_head = stored.start == number;
        let is_wanted = self.index.with(|index| index.end_spill(id, &guard, link.position, stored));
        guard.stored();
        // Its reader got it from memory during the write, and will ask for the block after it.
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
        });
        if is_kept { Ok(()) } else { self.queues.pop(subpartition, link) }
    }

    /// Takes a step towards a spare buffer. No spill is under way, so only guards can pin one.
    pub(super) fn make_room(&mut self) -> Result<()> {
        match self.index.with(|index| (index.free.has_spare(), index.has_entries())) {
            (true, _) => Ok(()),
            (false, true) => self.evict_one().map(drop),
            (false, false) => Err(Error::WouldBlock),
        }
    }

    /// Releases a buffer or else spills one, and says whether there was one.
    fn evict_one(&mut self) -> Result<bool> {
        Ok(self.index.with(BufferIndex::release_spilled) || self.spill_one()?)
    }

    /// Frees pages of at least `bytes`, or all that are beyond the reserve.
    fn shrink(&mut self, bytes: usize) -> Result<()> {
        let mut freed = 0;
        while freed < bytes {
            let beyond_reserve = self.index.with(|index| {
                (index.free.allocated() > index.reserved_buffers())
                    .then(|| index.free.remove_page())
            });
            match beyond_reserve {
                Some(Some(page)) => freed += page.len(),
                Some(None) if self.evict_one()? => {}
                _ => break,
            }
        }
        Ok(())
    }
}

impl Spillable for Spiller {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.index.clone().latch(|| self.shrink(bytes))
    }
}
