//! The index: which published buffers are in memory, and where each reader is.
//!
//! All of this runs under the host's lock, so it does no I/O and allocates nothing, and it returns
//! wakers instead of waking or dropping them.

use core::{mem, ops::Range, task::Waker};

use super::{
    free::FreeBuffers,
    list::{Id, List, Nodes},
    sizes::{Sizes, TOO_FEW_BUFFERS, reserved_buffers},
    strategy::{ExchangeStrategy, Holding, Policy, release_from},
};
use crate::{
    buffer::{BufferContext, BufferGuard, SpillGuard},
    error::{Error, Result},
    memory::{Pool, PoolVec},
};

/// A published buffer that is in memory.
#[derive(Default)]
struct Entry {
    buffer: Option<BufferContext>,
    /// Where its block is in the store, if it has been spilled.
    position: Option<u64>,
}

/// Where one reader is in its subpartition.
#[derive(Default)]
struct Cursor {
    /// The number of the buffer that it reads next.
    next: u64,
    /// The entry that it read last, which may since have been reused for another buffer.
    previous: Option<Id>,
    /// Where buffer `next` is, if only the store has it. `None` for the head of the queue.
    position: Option<u64>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Subpartition {
    /// Its buffers in memory, by number.
    entries: List,
    /// The first entry whose number is above those in the store.
    after_stored: Option<Id>,
    /// How many of the entries are spilled. They are the first ones.
    spilled: usize,
    published: u64,
    cursors: List,
    /// Under `Selective`, whether its one reader has been made.
    is_claimed: bool,
}

/// Names a reader's cursor.
#[derive(Clone, Copy)]
pub(super) struct ReaderId {
    pub(super) subpartition: usize,
    cursor: Id,
}

/// Where a reader's next buffer is.
pub(super) enum Found {
    InMemory(BufferGuard),
    InStore { number: u64, position: Option<u64> },
    NotYet,
    End,
}

pub(super) struct BufferIndex {
    pub(super) free: FreeBuffers,
    pub(super) policy: Policy,
    sizes: Sizes,
    subpartitions: PoolVec<Subpartition>,
    entries: Nodes<Entry>,
    cursors: Nodes<Cursor>,
    readers: usize,
    /// The entries of all subpartitions, by whether the store has them too.
    unspilled: usize,
    spilled: usize,
    /// How many buffers the strategy wants spilled.
    pub(super) spills_due: usize,
    /// Whether a spill job exists, and its waker while it waits.
    pub(super) has_job: bool,
    pub(super) job_waker: Option<Waker>,
    /// How the writer ended, if it has.
    pub(super) end: Option<Result<()>>,
    pub(super) failure: Option<Error>,
    pub(super) bytes_from_memory: u64,
    pub(super) bytes_from_store: u64,
}

impl BufferIndex {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizes: &Sizes) -> usize {
        let each =
            FreeBuffers::BYTES_EACH + Nodes::<Entry>::BYTES_EACH + Nodes::<Cursor>::BYTES_EACH;
        (sizes.max_buffers * each + sizes.subpartitions * size_of::<Subpartition>()).saturating_add(
            reserved_buffers(sizes.subpartitions, 0).saturating_mul(sizes.buffer_bytes),
        )
    }

    pub(super) fn new(pool: &Pool, sizes: &Sizes, policy: Policy) -> Result<Self> {
        Ok(Self {
            free: FreeBuffers::new(pool, sizes)?,
            policy,
            sizes: *sizes,
            subpartitions: PoolVec::filled(pool, sizes.subpartitions)?,
            entries: Nodes::new(pool, sizes.max_buffers)?,
            cursors: Nodes::new(pool, sizes.max_buffers - 2 * sizes.subpartitions)?,
            readers: 0,
            unspilled: 0,
            spilled: 0,
            spills_due: 0,
            has_job: false,
            job_waker: None,
            end: None,
            failure: None,
            bytes_from_memory: 0,
            bytes_from_store: 0,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// The buffers that are kept whoever asks for memory.
    pub(super) fn reserved_buffers(&self) -> usize {
        reserved_buffers(self.sizes.subpartitions, self.readers)
    }

    /// Makes the first `len` bytes of `buffer` the next buffer of subpartition `to`.
    pub(super) fn publish(&mut self, to: usize, mut buffer: BufferContext, len: usize) {
        let subpartition = &mut self.subpartitions[to];
        buffer.relabel(len, subpartition.published, to);
        subpartition.published += 1;
        if subpartition.is_claimed && subpartition.cursors.len == 0 {
            // Its one reader has been dropped, so nobody can read this.
            self.free.retire(buffer);
        } else {
            let entry = Entry { buffer: Some(buffer), position: None };
            let id = self.entries.push(&mut subpartition.entries, entry);
            subpartition.after_stored.get_or_insert(id);
            self.unspilled += 1;
        }
        let wanted = self.policy.spills(self.free.in_use(), self.unspilled);
        self.spills_due = self.spills_due.max(wanted);
    }

    pub(super) fn has_entries(&self) -> bool {
        self.spilled + self.unspilled > 0
    }

    /// How many spilled buffers the strategy wants released.
    pub(super) fn releases_due(&mut self) -> usize {
        self.policy.releases(self.free.in_use(), self.spilled)
    }

    /// Releases one buffer that the store has too, and says whether there was one.
    pub(super) fn release_spilled(&mut self) -> bool {
        if self.spilled > 0
            && let Some(from) = release_from(self.holdings())
            && let Some(oldest) = self.subpartitions[from].entries.first
        {
            // A reader that was about to read it from memory needs its position in the store.
            let (number, position) = (self.number_of(oldest), self.entries[oldest].position);
            debug_assert!(position.is_some(), "the spilled entries are the first ones");
            let mut next = self.subpartitions[from].cursors.first;
            while let Some(cursor) = next {
                if Some(self.cursors[cursor].next) == number {
                    self.cursors[cursor].position = position;
                }
                next = self.cursors.next(cursor);
            }
            self.release(from, oldest);
            return true;
        }
        false
    }

    /// Starts to spill the buffer that the strategy picks, if any is unspilled. `stored` gives the
    /// numbers that the store has of a subpartition.
    pub(super) fn start_spill(
        &mut self,
        stored: impl FnOnce(usize) -> Range<u64>,
    ) -> Option<(Id, SpillGuard)> {
        let Some(from) = self.policy.spill_from(self.holdings()) else {
            self.spills_due = 0;
            return None;
        };
        self.spills_due = self.spills_due.saturating_sub(1);
        let Subpartition { entries, after_stored, .. } = self.subpartitions[from];
        // Stored numbers must stay consecutive: extend them upwards, or else downwards. `Selective`
        // starts from the newest buffer, which its reader needs last.
        let id = match self.policy.strategy {
            ExchangeStrategy::Selective if stored(from).is_empty() => entries.last,
            _ => after_stored.or(entries.last),
        }?;
        let (guard, _end) = self.entries[id].buffer.as_ref()?.start_spilling()?;
        Some((id, guard))
    }

    /// Notes that entry `id` is at `position`, and that the store now has the numbers `stored` of
    /// its subpartition. Returns `false` if the entry was released meanwhile.
    pub(super) fn end_spill(
        &mut self,
        id: Id,
        guard: &SpillGuard,
        position: u64,
        stored: Range<u64>,
    ) -> bool {
        if guard.is_released() {
            return false;
        }
        let (from, number) = (guard.buffer().subpartition(), guard.buffer().index());
        debug_assert!(number == stored.start || number + 1 == stored.end);
        if number + 1 == stored.end {
            self.subpartitions[from].after_stored = self.entries.next(id);
        }
        self.entries[id].position = Some(position);
        self.subpartitions[from].spilled += 1;
        (self.spilled, self.unspilled) = (self.spilled + 1, self.unspilled - 1);
        if self.policy.strategy == ExchangeStrategy::Selective {
            self.release(from, id);
        }
        true
    }

    /// Adds a reader at the start of a subpartition.
    pub(super) fn add_reader(&mut self, of: usize) -> Result<ReaderId> {
        self.check()?;
        self.sizes.check_subpartition(of)?;
        let subpartition = &mut self.subpartitions[of];
        if subpartition.is_claimed {
            return Err(Error::AlreadyConsumed);
        }
        if reserved_buffers(self.sizes.subpartitions, self.readers + 1) > self.sizes.max_buffers {
            return Err(TOO_FEW_BUFFERS);
        }
        let cursor = self.cursors.push(&mut subpartition.cursors, Cursor::default());
        subpartition.is_claimed = self.policy.strategy == ExchangeStrategy::Selective;
        self.readers += 1;
        Ok(ReaderId { subpartition: of, cursor })
    }

    /// Undoes `add_reader`, for a reader that could not be made.
    pub(super) fn cancel_reader(&mut self, reader: ReaderId) {
        self.subpartitions[reader.subpartition].is_claimed = false;
        self.remove_reader(reader);
    }

    /// Removes a reader, and what only it could have read.
    pub(super) fn remove_reader(&mut self, reader: ReaderId) -> Option<Waker> {
        let of = reader.subpartition;
        while self.subpartitions[of].is_claimed
            && let Some(unread) = self.subpartitions[of].entries.first
        {
            self.release(of, unread);
        }
        self.readers -= 1;
        self.cursors.remove(&mut self.subpartitions[of].cursors, reader.cursor).waker
    }

    /// Looks for a reader's next buffer. If there is none yet, it swaps the reader's waker.
    pub(super) fn find(&mut self, reader: ReaderId, waker: &mut Option<Waker>) -> Result<Found> {
        self.check()?;
        let ReaderId { subpartition: of, cursor } = reader;
        let Cursor { next, previous, position, .. } = self.cursors[cursor];
        let subpartition = &self.subpartitions[of];
        debug_assert!(next <= subpartition.published);
        if next == subpartition.published {
            if let Some(end) = self.end {
                return end.map(|()| Found::End);
            }
            mem::swap(waker, &mut self.cursors[cursor].waker);
            return Ok(Found::NotYet);
        }
        // If memory has the next buffer, it is after the previous one, or else the oldest there.
        let candidates =
            [previous.and_then(|id| self.entries.next(id)), subpartition.entries.first];
        let found = candidates.into_iter().flatten().find_map(|id| {
            let buffer = self.entries[id].buffer.as_ref()?;
            ((buffer.subpartition(), buffer.index()) == (of, next)).then_some((id, buffer))
        });
        let Some((id, buffer)) = found else {
            return Ok(Found::InStore { number: next, position });
        };
        let guard = buffer.lend()?;
        (self.cursors[cursor].next, self.cursors[cursor].previous) = (next + 1, Some(id));
        self.bytes_from_memory += guard.len() as u64;
        if self.policy.strategy == ExchangeStrategy::Selective {
            self.release(of, id);
        }
        Ok(Found::InMemory(guard))
    }

    /// Moves a reader past a stored buffer of `len` bytes. The next block will be at `position`.
    pub(super) fn advance(&mut self, reader: ReaderId, len: usize, position: Option<u64>) {
        let cursor = &mut self.cursors[reader.cursor];
        (cursor.next, cursor.position) = (cursor.next + 1, position);
        self.bytes_from_store += len as u64;
    }

    /// Takes the waker of a reader that has something to find, and says whether there are more.
    pub(super) fn take_waker(&mut self, of: usize) -> Option<(Waker, bool)> {
        let Subpartition { cursors, published, .. } = self.subpartitions[of];
        let is_over = self.end.is_some() || self.failure.is_some();
        let (first, has_more) = {
            let mut ready = self.cursors.ids(cursors).filter(|&id| {
                self.cursors[id].waker.is_some() && (is_over || self.cursors[id].next < published)
            });
            (ready.next()?, ready.next().is_some())
        };
        Some((self.cursors[first].waker.take()?, has_more))
    }

    /// Takes an entry out of the index, and retires its buffer.
    fn release(&mut self, from: usize, id: Id) {
        let subpartition = &mut self.subpartitions[from];
        if subpartition.after_stored == Some(id) {
            subpartition.after_stored = self.entries.next(id);
        }
        let Entry { buffer, position } = self.entries.remove(&mut subpartition.entries, id);
        if position.is_some() {
            (self.spilled, subpartition.spilled) = (self.spilled - 1, subpartition.spilled - 1);
        } else {
            self.unspilled -= 1;
        }
        buffer.into_iter().for_each(|buffer| self.free.retire(buffer));
    }

    fn number_of(&self, id: Id) -> Option<u64> {
        self.entries[id].buffer.as_ref().map(BufferContext::index)
    }

    fn holdings(&self) -> impl Iterator<Item = Holding> {
        self.subpartitions.iter().map(|subpartition| {
            let newest =
                subpartition.entries.last.filter(|&id| self.entries[id].position.is_none());
            let read = subpartition.cursors.first.map_or(0, |id| self.cursors[id].next);
            let lead = newest.and_then(|id| self.number_of(id)).map(|n| n.saturating_sub(read));
            Holding { spilled: subpartition.spilled, lead }
        })
    }
}
