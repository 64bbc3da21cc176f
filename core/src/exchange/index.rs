//! The index: which published buffers are in memory, and where each reader is.
//!
//! All of this runs under the host's lock. So it does no I/O, allocates nothing, never walks the
//! subpartitions or their buffers, and returns wakers instead of waking or dropping them.

use core::{mem, ops::Range, task::Waker};

use super::{
    free::FreeBuffers,
    list::{Id, List, Nodes},
    ranking::Ranking,
    sizes::{Sizes, TOO_FEW_BUFFERS, reserved_buffers},
    strategy::{ExchangeStrategy, Policy},
};
use crate::{
    buffer::{BufferContext, BufferGuard, SpillGuard},
    error::{Error, Result},
    memory::{Boxed, Pool, PoolVec},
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
    next_abandoned: Option<usize>,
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

/// The bytes that readers have got, by where from.
#[derive(Clone, Copy, Default)]
pub(super) struct Delivered {
    pub(super) from_memory: u64,
    pub(super) from_store: u64,
}

pub(super) struct BufferIndex {
    pub(super) free: Boxed<FreeBuffers>,
    pub(super) policy: Policy,
    /// The sizes in use, which are those of the small start until `enlarge`.
    pub(super) sizes: Sizes,
    subpartitions: PoolVec<Subpartition>,
    entries: Nodes<Entry>,
    cursors: Nodes<Cursor>,
    /// The subpartitions by how soon to spill from them, and by their spilled entries.
    to_spill: Boxed<Ranking>,
    to_release: Boxed<Ranking>,
    readers: usize,
    /// The head of a list of subpartitions whose stored buffers nobody can read. The spiller takes
    /// them off it, and frees their blocks.
    abandoned: Option<usize>,
    /// The entries of all subpartitions, by whether the store has them too.
    unspilled: usize,
    spilled: usize,
    /// How many buffers the strategy wants spilled.
    pub(super) spills_due: usize,
    /// The spill job's waker, while it waits.
    pub(super) job_waker: Option<Waker>,
    /// How the writer ended, if it has.
    pub(super) end: Option<Result<()>>,
    pub(super) delivered: Delivered,
}

impl BufferIndex {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizes: &Sizes) -> usize {
        let Sizes { subpartitions, max_buffers, buffer_bytes, small_buffers } = *sizes;
        let bookkeeping = size_of::<(Self, FreeBuffers, [Ranking; 2])>()
            + max_buffers * (FreeBuffers::BYTES_EACH + Nodes::<Cursor>::BYTES_EACH)
            + (max_buffers + small_buffers) * Nodes::<Entry>::BYTES_EACH
            + subpartitions * size_of::<Subpartition>()
            + 2 * Ranking::bytes(subpartitions);
        reserved_buffers(subpartitions, 0).saturating_mul(buffer_bytes).saturating_add(bookkeeping)
    }

    #[inline(never)] // Keeps its parts off the stack while the queues are made.
    pub(super) fn new(pool: &Pool, sizes: &Sizes, policy: Policy) -> Result<Boxed<Self>> {
        let free = Boxed::make(pool, || FreeBuffers::new(pool, sizes))?;
        let ranking = || Boxed::make(pool, || Ranking::new(pool, sizes.subpartitions));
        let (to_spill, to_release) = (ranking()?, ranking()?);
        Boxed::make(pool, || {
            Ok(Self {
                free,
                policy,
                sizes: *sizes,
                subpartitions: PoolVec::filled(pool, sizes.subpartitions)?,
                entries: Nodes::new(pool, sizes.max_buffers + sizes.small_buffers)?,
                cursors: Nodes::new(pool, sizes.max_buffers - 2 * sizes.subpartitions)?,
                to_spill,
                to_release,
                readers: 0,
                abandoned: None,
                unspilled: 0,
                spilled: 0,
                spills_due: 0,
                job_waker: None,
                end: None,
                delivered: Delivered::default(),
            })
        })
    }

    /// The buffers that are kept whoever asks for memory.
    pub(super) fn reserved_buffers(&self) -> usize {
        reserved_buffers(self.sizes.subpartitions, self.readers)
    }

    /// Ends the small start: takes the sizes, the free buffers and the arrays of `full`, a new index,
    /// and leaves it the old ones to free. Returns `false` if it lacks a page for some reader.
    ///
    /// The arrays are copied only if they grow, and then they have at most 1,024 nodes.
    pub(super) fn enlarge(&mut self, full: &mut Self) -> bool {
        let has_reserve = full.free.allocated() >= self.reserved_buffers();
        if has_reserve {
            self.sizes = full.sizes;
            mem::swap(&mut self.free, &mut full.free);
            self.entries.grow_into(&mut full.entries);
            self.cursors.grow_into(&mut full.cursors);
        }
        has_reserve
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
            self.rank(to);
        }
        let wanted = self.policy.spills(self.sizes.max_buffers, self.free.in_use(), self.unspilled);
        self.spills_due = self.spills_due.max(wanted);
    }

    pub(super) fn has_entries(&self) -> bool {
        self.spilled + self.unspilled > 0
    }

    /// How many spilled buffers the strategy wants released.
    pub(super) fn releases_due(&mut self) -> usize {
        self.policy.evictions(self.sizes.max_buffers, self.free.in_use(), self.spilled)
    }

    /// Releases one buffer that the store has too, and says whether there was one.
    pub(super) fn release_spilled(&mut self) -> bool {
        if let Some(from) = self.to_release.highest()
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
        let Some(from) = self.to_spill.highest() else {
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
        Some((id, self.entries[id].buffer.as_ref()?.start_spill()?))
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
        self.rank(from);
        true
    }

    /// Adds a reader at the start of a subpartition.
    pub(super) fn add_reader(&mut self, of: usize) -> Result<ReaderId> {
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

    /// Removes a reader. Under `Selective`, `release_unread` must follow.
    pub(super) fn remove_reader(&mut self, reader: ReaderId) -> Option<Waker> {
        self.readers -= 1;
        let cursors = &mut self.subpartitions[reader.subpartition].cursors;
        self.cursors.remove(cursors, reader.cursor).waker
    }

    /// Releases one buffer of a subpartition that nobody can read, and says whether there was one.
    /// If not, the subpartition is now abandoned.
    pub(super) fn release_unread(&mut self, of: usize) -> bool {
        debug_assert!(self.subpartitions[of].is_claimed && self.subpartitions[of].cursors.len == 0);
        let unread = self.subpartitions[of].entries.first;
        match unread {
            Some(id) => self.release(of, id),
            None => self.subpartitions[of].next_abandoned = self.abandoned.replace(of),
        }
        unread.is_some()
    }

    pub(super) fn take_abandoned(&mut self) -> Option<usize> {
        self.abandoned.inspect(|&of| self.abandoned = self.subpartitions[of].next_abandoned)
    }

    /// Looks for a reader's next buffer. If there is none yet, it swaps the reader's waker.
    pub(super) fn find(&mut self, reader: ReaderId, waker: &mut Option<Waker>) -> Result<Found> {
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
        self.delivered.from_memory += guard.len() as u64;
        if self.policy.strategy == ExchangeStrategy::Selective {
            self.release(of, id);
        }
        Ok(Found::InMemory(guard))
    }

    /// Moves a reader past a stored buffer of `len` bytes. The next block will be at `position`.
    pub(super) fn advance(&mut self, reader: ReaderId, len: usize, position: Option<u64>) {
        let cursor = &mut self.cursors[reader.cursor];
        (cursor.next, cursor.position) = (cursor.next + 1, position);
        self.delivered.from_store += len as u64;
        self.rank(reader.subpartition);
    }

    /// Takes the waker of a reader that has something to find, and says whether there are more.
    pub(super) fn take_waker(&mut self, of: usize) -> Option<(Waker, bool)> {
        let Subpartition { cursors, published, .. } = self.subpartitions[of];
        let is_over = self.end.is_some();
        let (first, has_more) = {
            let mut ready = self.cursors.ids(cursors).filter(|&id| {
                self.cursors[id].waker.is_some() && (is_over || self.cursors[id].next < published)
            });
            (ready.next()?, ready.next().is_some())
        };
        Some((self.cursors[first].waker.take()?, has_more))
    }

    /// Takes every waker. Only for an index that is no longer under the lock.
    pub(super) fn wakers(&mut self) -> impl Iterator<Item = Waker> {
        let readers = self.cursors.values_mut().filter_map(|cursor| cursor.waker.take());
        readers.chain(self.job_waker.take())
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
        self.rank(from);
    }

    fn number_of(&self, id: Id) -> Option<u64> {
        self.entries[id].buffer.as_ref().map(BufferContext::index)
    }

    /// Updates both rankings, after a change to a subpartition's entries or to its reader's place.
    fn rank(&mut self, of: usize) {
        let Subpartition { entries, cursors, spilled, .. } = self.subpartitions[of];
        let newest = entries.last.filter(|&id| self.entries[id].position.is_none());
        let read = cursors.first.map_or(0, |id| self.cursors[id].next);
        let lead = newest.and_then(|id| self.number_of(id)).map(|n| n.saturating_sub(read));
        self.to_spill.set(of, lead.map_or(0, |lead| self.policy.spill_priority(lead)));
        self.to_release.set(of, spilled as u64);
    }
}
