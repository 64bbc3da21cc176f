//! One operator's space in the store: it looks contiguous, and grows and shrinks at its end.
//!
//! Its extents double, so a fixed list covers any amount of data.

use core::{mem, ops::Range};

use super::{
    Secrecy, Spill,
    spill::{EXTENTS_PER_TAPE, Extent},
};
use crate::{
    error::{Result, verify},
    memory::{Page, Pool, PoolVec, Request},
};

const FIRST_EXTENT_BYTES: u64 = 64 << 10;
/// No extent is more than this part of the store, so that a small store serves several tapes.
const CAPACITY_SHARE: u64 = 32;

pub(crate) struct Tape {
    spill: Spill,
    extents: PoolVec<Extent>,
    /// The extents' total length.
    claimed: u64,
    end: u64,
    held: Option<Held>,
    _secrecy: Option<Secrecy>,
}

/// The tape's bytes, where they are kept in memory. Pages that were never written are empty.
struct Held {
    pages: PoolVec<Page>,
    page_bytes: usize,
    /// The pages are aligned to this, so that they can go to the store as they are.
    unit: usize,
    pool: Pool,
}

impl Tape {
    /// The bytes that a tape takes: its list, and its share of the books while they are moved.
    pub(crate) const BYTES: usize = 3 * EXTENTS_PER_TAPE * size_of::<Extent>();

    pub(crate) fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        let _secrecy = spill.admit(pool)?;
        let extents = PoolVec::with_capacity(pool, EXTENTS_PER_TAPE, Request::Required)?;
        spill.add_tape(pool)?;
        Ok(Self { spill: spill.clone(), extents, claimed: 0, end: 0, held: None, _secrecy })
    }

    /// Whether the store has a capacity.
    pub(super) fn is_bounded(&self) -> bool {
        self.spill.capacity() < 1 << 60
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn new_stream(&self) -> u64 {
        self.spill.new_stream()
    }

    /// Sets aside `len` bytes, a multiple of the unit. The store is touched only by writes.
    pub(super) fn extend(&mut self, len: u64, align: u64) -> u64 {
        self.end = self.end.next_multiple_of(align) + len;
        self.end - len
    }

    /// Forgets everything from `end` on. It cannot fail, so it works after the store has.
    pub(crate) fn truncate(&mut self, end: u64) {
        self.end = end;
        while let Some(&last) = self.extents.last()
            && self.claimed - last.len >= end
        {
            self.extents.pop();
            self.claimed -= last.len;
            self.spill.release(last);
        }
    }

    pub(super) fn write(&mut self, position: u64, bytes: &[u8]) -> Result<()> {
        if let Some(held) = &mut self.held
            && held.write(position, bytes).is_ok()
        {
            return Ok(());
        }
        self.evict()?;
        self.write_to_store(position, bytes)
    }

    fn write_to_store(&mut self, position: u64, bytes: &[u8]) -> Result<()> {
        while self.claimed < position + bytes.len() as u64 {
            self.claim()?;
        }
        self.write_pieces(position, bytes)
    }

    #[inline(never)] // Keeps its frame off the stack during a claim.
    fn write_pieces(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.pieces(position, bytes.len())
            .try_for_each(|(offset, piece)| self.spill.write_at(offset, &bytes[piece]))
    }

    /// Reads as much of `buffer` as the tape reaches, and says how much that is.
    pub(super) fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let end = if self.held.is_some() { self.end } else { self.end.min(self.claimed) };
        verify(position < end && position.is_multiple_of(self.spill.unit() as u64), "bad link")?;
        let len = (end - position).min(buffer.len() as u64) as usize;
        match &self.held {
            Some(held) => held.read(position, &mut buffer[..len]),
            None => self
                .pieces(position, len)
                .try_for_each(|(offset, piece)| self.spill.read_at(offset, &mut buffer[piece]))?,
        }
        Ok(len)
    }

    /// Splits a range of the tape by extent: an offset in the store, and the part of the buffer.
    fn pieces(&self, position: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut extent_start = 0;
        self.extents.iter().filter_map(move |extent| {
            let start = position.max(extent_start);
            let offset = extent.offset + (start - extent_start).min(extent.len);
            extent_start += extent.len;
            let end = extent_start.min(position + len as u64);
            (start < end).then(|| (offset, (start - position) as usize..(end - position) as usize))
        })
    }

    #[inline(always)]
    fn claim(&mut self) -> Result<()> {
        if self.extents.len() == EXTENTS_PER_TAPE {
            return Err(self.spill.full());
        }
        let largest = self.spill.capacity().div_ceil(CAPACITY_SHARE).max(1);
        // Starting near the largest size keeps the list short in a store of a known size.
        let smallest = if self.spill.capacity() < 1 << 50 { largest >> 12 } else { 0 };
        let len = self.claimed.max(FIRST_EXTENT_BYTES).max(smallest).min(largest);
        let extent = self.spill.claim(len.next_multiple_of(self.spill.unit() as u64))?;
        self.claimed += extent.len;
        self.extents.push(extent).or(Err(self.spill.full()))
    }

    pub(super) fn prefetch(&self, _position: u64, _len: u64) {}

    /// Keeps an empty tape in memory for as long as `pool` has some to spare.
    pub(crate) fn hold_in_memory(&mut self, pool: &Pool) {
        if self.end == 0 {
            let unit = self.spill.unit();
            let page_bytes = pool.page_size().max(unit);
            self.held =
                Some(Held { pages: PoolVec::default(), page_bytes, unit, pool: pool.clone() });
        }
    }

    /// Moves a held tape to the store.
    #[inline(never)]
    pub(crate) fn evict(&mut self) -> Result<()> {
        let Some(mut held) = self.held.take() else { return Ok(()) };
        for (number, page) in held.pages.iter_mut().enumerate().filter(|(_, page)| !page.is_empty())
        {
            self.write_to_store(number as u64 * held.page_bytes as u64, &mem::take(page))?;
        }
        Ok(())
    }

    /// Charges the tape's memory to `heir`.
    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.extents.transfer(heir);
        if let Some(held) = &mut self.held {
            held.pages.iter_mut().for_each(|page| page.transfer(heir));
            held.pages.transfer(heir);
        }
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.truncate(0);
        self.spill.remove_tape();
    }
}

impl Held {
    /// The page, the offset in it, and the length of the first piece of a range.
    fn locate(&self, position: u64, len: usize) -> (usize, usize, usize) {
        let offset = (position % self.page_bytes as u64) as usize;
        ((position / self.page_bytes as u64) as usize, offset, len.min(self.page_bytes - offset))
    }

    #[inline(never)]
    fn write(&mut self, mut position: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (number, offset, len) = self.locate(position, bytes.len());
            while self.pages.len() <= number {
                self.pages.push_growing(Page::default(), &self.pool, Request::IfFree)?;
            }
            if self.pages[number].is_empty() {
                self.pages[number] =
                    Page::aligned(&self.pool, self.page_bytes, self.unit, Request::IfFree)?;
            }
            self.pages[number][offset..][..len].copy_from_slice(&bytes[..len]);
            (position, bytes) = (position + len as u64, &bytes[len..]);
        }
        Ok(())
    }

    fn read(&self, mut position: u64, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            let (number, offset, len) = self.locate(position, buffer.len());
            if let Some(bytes) =
                self.pages.get(number).and_then(|page| page.get(offset..offset + len))
            {
                buffer[..len].copy_from_slice(bytes);
            }
            (position, buffer) = (position + len as u64, &mut buffer[len..]);
        }
    }
}
