//! What is in memory, and where each reader is. All of this runs under the host's lock, so it does
//! no I/O and allocates nothing, and it returns wakers instead of waking or dropping them.
//!
//! A subpartition's stored buffers always have consecutive numbers. Under `Full` they start at 0,
//! and memory has the newest buffers. Under `Selective`, memory has those on either side of them.

use core::{mem, task::Waker};

use super::{
    ExchangeStrategy,
    builder::Shape,
    list::{Id, List, Nodes},
    stock::Stock,
    strategy::{Holding, Policy, release_from},
};
use crate::{
    block::Queues,
    buffer::{BufferContext, BufferGuard, SpillGuard},
    error::{Error, Result, require},
    memory::{Pool, PoolVec},
};

/// A buffer that is in memory for readers.
#[derive(Default)]
struct Entry {
    buffer: Option<BufferContext>,
    /// Where it is in the store, if it has been spilled.
    position: Option<u64>,
}

/// One reader's place.
#[derive(Default)]
struct Seat {
    next: u64,
    /// The entry that it read last, which may since have been reused.
    previous: Option<Id>,
    /// Where buffer `next` is, if only the store has it. `None` for the first that is stored.
    position: Option<u64>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Subpartition {
    entries: List,
    /// The first entry after the stored ones.
    tail: Option<Id>,
    spilled: usize,
    written: u64,
    seats: List,
    /// Whether its one reader has been made, under `Selective`.
    is_claimed: bool,
}

/// A reader's subpartition and seat.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) subpartition: usize,
    seat: Id,
}

/// What a reader finds.
pub(super) enum Found {
    InMemory(BufferGuard),
    InStore { index: u64, position: Option<u64> },
    Nothing,
    End,
}

pub(super) struct Book {
    pub(super) stock: Stock,
    pub(super) policy: Policy,
    subpartitions: PoolVec<Subpartition>,
    entries: Nodes<Entry>,
    seats: Nodes<Seat>,
    readers: usize,
    unspilled: usize,
    spilled: usize,
    /// How many buffers the strategy wants spilled.
    pub(super) spills_due: usize,
    /// Set while the host runs spills. It has the job's waker, if that waits.
    pub(super) job: Option<Option<Waker>>,
    /// How the producer ended, if it has.
    pub(super) end: Option<Result<()>>,
    pub(super) failure: Option<Error>,
    pub(super) bytes_from_memory: u64,
    pub(super) bytes_from_store: u64,
}

impl Book {
    /// The bytes that `new` takes.
    pub(super) fn bytes(shape: &Shape) -> usize {
        let each = Stock::BYTES_EACH + Nodes::<Entry>::BYTES_EACH + Nodes::<Seat>::BYTES_EACH;
        (shape.share * each + shape.subpartitions * size_of::<Subpartition>())
            .saturating_add(floor(shape.subpartitions, 0).saturating_mul(shape.buffer_bytes))
    }

    pub(super) fn new(pool: &Pool, shape: &Shape, policy: Policy) -> Result<Self> {
        let Shape { subpartitions, share, buffer_bytes } = *shape;
        Ok(Self {
            stock: Stock::new(pool, share, floor(subpartitions, 0), buffer_bytes)?,
            policy,
            subpartitions: PoolVec::filled(pool, subpartitions)?,
            entries: Nodes::new(pool, share)?,
            seats: Nodes::new(pool, share - 2 * subpartitions)?,
            readers: 0,
            unspilled: 0,
            spilled: 0,
            spills_due: 0,
            job: None,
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
    pub(super) fn floor(&self) -> usize {
        floor(self.subpartitions.len(), self.readers)
    }

    /// Makes the first `len` bytes of `buffer` the next of a subpartition.
    pub(super) fn publish(&mut self, number: usize, mut buffer: BufferContext, len: usize) {
        let subpartition = &mut self.subpartitions[number];
        buffer.relabel(len, subpartition.written, number);
        subpartition.written += 1;
        let is_wanted = !subpartition.is_claimed || subpartition.seats.first.is_some();
        if is_wanted && let Some(id) = self.entries.push(&mut subpartition.entries) {
            self.entries[id].buffer = Some(buffer);
            subpartition.tail.get_or_insert(id);
            self.unspilled += 1;
        } else {
            self.stock.retire(buffer);
        }
        let wanted = self.policy.spills(self.stock.in_use(), self.unspilled);
        self.spills_due = self.spills_due.max(wanted);
    }

    pub(super) fn has_evictable(&self) -> bool {
        self.spilled + self.unspilled > 0
    }

    pub(super) fn releases_due(&mut self) -> usize {
        self.policy.releases(self.stock.in_use(), self.spilled)
    }

    /// Releases one buffer that the store has too, and says whether there was one.
    pub(super) fn release_spilled(&mut self) -> bool {
        if self.spilled > 0
            && let Some(number) = release_from(self.holdings())
            && let Some(oldest) = self.subpartitions[number].entries.first
        {
            let (index, position) = (self.index_of(oldest), self.entries[oldest].position);
            let mut next = self.subpartitions[number].seats.first;
            while let Some(seat) = next {
                if Some(self.seats[seat].next) == index {
                    self.seats[seat].position = position;
                }
                next = self.seats.next(seat);
            }
            self.release(number, oldest);
            return true;
        }
        false
    }

    /// Starts to spill the buffer that the strategy picks, if any is unspilled.
    pub(super) fn start_spill(&mut self, stored: &Queues) -> Option<(Id, SpillGuard)> {
        let Some(number) = self.policy.spill_from(self.holdings()) else {
            self.spills_due = 0;
            return None;
        };
        self.spills_due = self.spills_due.saturating_sub(1);
        let Subpartition { entries, tail, .. } = self.subpartitions[number];
        let id = match self.policy.strategy {
            ExchangeStrategy::Selective if stored.numbers(number).is_empty() => entries.last,
            _ => tail.or(entries.last),
        }?;
        let (guard, _end) = self.entries[id].buffer.as_ref()?.start_spilling()?;
        Some((id, guard))
    }

    /// Notes that entry `id` is stored. Returns `false` if it was released meanwhile.
    pub(super) fn end_spill(
        &mut self,
        id: Id,
        guard: &SpillGuard,
        position: u64,
        stored: &Queues,
    ) -> bool {
        if guard.is_released() {
            return false;
        }
        let number = guard.buffer().subpartition();
        if stored.numbers(number).end == guard.buffer().index() + 1 {
            self.subpartitions[number].tail = self.entries.next(id);
        }
        self.entries[id].position = Some(position);
        self.subpartitions[number].spilled += 1;
        (self.spilled, self.unspilled) = (self.spilled + 1, self.unspilled - 1);
        if self.policy.strategy == ExchangeStrategy::Selective {
            self.release(number, id);
        }
        true
    }

    pub(super) fn seat(&mut self, number: usize) -> Result<Ticket> {
        self.check()?;
        check_subpartition(number, self.subpartitions.len())?;
        let subpartition = &mut self.subpartitions[number];
        if subpartition.is_claimed {
            return Err(Error::AlreadyConsumed);
        }
        let seat = self.seats.push(&mut subpartition.seats).ok_or(TOO_FEW_BUFFERS)?;
        subpartition.is_claimed = self.policy.strategy == ExchangeStrategy::Selective;
        self.readers += 1;
        Ok(Ticket { subpartition: number, seat })
    }

    /// Undoes `seat`, for a reader that could not be made.
    pub(super) fn cancel(&mut self, ticket: Ticket) {
        self.subpartitions[ticket.subpartition].is_claimed = false;
        self.leave(ticket);
    }

    /// Removes a reader, and what only it could have read.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        let number = ticket.subpartition;
        while self.subpartitions[number].is_claimed
            && let Some(unread) = self.subpartitions[number].entries.first
        {
            self.release(number, unread);
        }
        self.readers -= 1;
        self.seats.remove(&mut self.subpartitions[number].seats, ticket.seat).waker
    }

    /// Looks for a reader's next buffer. If there is none yet, it swaps the reader's waker.
    pub(super) fn find(&mut self, ticket: Ticket, waker: &mut Option<Waker>) -> Result<Found> {
        self.check()?;
        let Ticket { subpartition: number, seat } = ticket;
        let Seat { next, previous, position, .. } = self.seats[seat];
        let subpartition = &self.subpartitions[number];
        if next == subpartition.written {
            if let Some(end) = self.end {
                return end.map(|()| Found::End);
            }
            mem::swap(waker, &mut self.seats[seat].waker);
            return Ok(Found::Nothing);
        }
        // Memory has the next buffer either after the previous one, or first.
        let candidates =
            [previous.and_then(|id| self.entries.next(id)), subpartition.entries.first];
        let found = candidates.into_iter().flatten().find_map(|id| {
            let buffer = self.entries[id].buffer.as_ref()?;
            ((buffer.subpartition(), buffer.index()) == (number, next)).then_some((id, buffer))
        });
        let Some((id, buffer)) = found else { return Ok(Found::InStore { index: next, position }) };
        let guard = buffer.lend()?;
        (self.seats[seat].next, self.seats[seat].previous) = (next + 1, Some(id));
        self.bytes_from_memory += guard.len() as u64;
        if self.policy.strategy == ExchangeStrategy::Selective {
            self.release(number, id);
        }
        Ok(Found::InMemory(guard))
    }

    /// Moves a reader past `len` bytes from the store, to a buffer that will be at `position`.
    pub(super) fn advance(&mut self, ticket: Ticket, len: usize, position: Option<u64>) {
        let seat = &mut self.seats[ticket.seat];
        (seat.next, seat.position) = (seat.next + 1, position);
        self.bytes_from_store += len as u64;
    }

    /// Takes the waker of a reader that has something to find, and says whether there are more.
    pub(super) fn take_waker(&mut self, number: usize) -> Option<(Waker, bool)> {
        let Subpartition { seats, written, .. } = self.subpartitions[number];
        let is_over = self.end.is_some() || self.failure.is_some();
        let (first, has_more) = {
            let mut ready = self.seats.ids(seats).filter(|&id| {
                self.seats[id].waker.is_some() && (is_over || self.seats[id].next < written)
            });
            (ready.next()?, ready.next().is_some())
        };
        Some((self.seats[first].waker.take()?, has_more))
    }

    fn release(&mut self, number: usize, id: Id) {
        let subpartition = &mut self.subpartitions[number];
        if subpartition.tail == Some(id) {
            subpartition.tail = self.entries.next(id);
        }
        let Entry { buffer, position } = self.entries.remove(&mut subpartition.entries, id);
        if position.is_some() {
            (self.spilled, subpartition.spilled) = (self.spilled - 1, subpartition.spilled - 1);
        } else {
            self.unspilled -= 1;
        }
        buffer.into_iter().for_each(|buffer| self.stock.retire(buffer));
    }

    fn index_of(&self, id: Id) -> Option<u64> {
        self.entries[id].buffer.as_ref().map(BufferContext::index)
    }

    fn holdings(&self) -> impl Iterator<Item = Holding> {
        self.subpartitions.iter().map(|subpartition| {
            let newest =
                subpartition.entries.last.filter(|&id| self.entries[id].position.is_none());
            let read = subpartition.seats.first.map_or(0, |seat| self.seats[seat].next);
            let lead =
                newest.and_then(|id| self.index_of(id)).map(|index| index.saturating_sub(read));
            Holding { spilled: subpartition.spilled, lead }
        })
    }
}

pub(super) const TOO_FEW_BUFFERS: Error = Error::BadOption {
    option: "buffers",
    expected: "at least two for each subpartition and one for each reader",
};

/// The fewest buffers that an exchange works with. The first reader's is there from the start.
pub(super) fn floor(subpartitions: usize, readers: usize) -> usize {
    2 * subpartitions + readers.max(1)
}

#[inline]
pub(super) fn check_subpartition(number: usize, subpartitions: usize) -> Result<()> {
    require(number < subpartitions, "subpartition", "below the number of subpartitions")
}
