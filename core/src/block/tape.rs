//! One operator's space in the store: it looks contiguous, and grows and shrinks at its end.
//!
//! The spill maps its positions to the store, as [`space`](super::space) describes.

use core::mem;

use super::{Secrecy, Spill, space::Space};
use crate::{
    error::{Result, verify},
    memory::{Page, Pool, PoolVec, Request},
};

pub(crate) struct Tape {
    spill: Spill,
    /// The operator that made it. Its figures count the I/O, during which no reclaim may start.
    owner: Pool,
    /// Its number in the spill.
    number: u64,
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
    /// The bytes that a tape takes: its share of the spill's table of extents.
    pub(crate) const BYTES: usize = Space::BYTES_PER_TAPE;

    pub(crate) fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        let _secrecy = spill.admit(pool)?;
        let number = spill.add_tape(pool)?;
        Ok(Self { spill: spill.clone(), owner: pool.clone(), number, end: 0, held: None, _secrecy })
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

    /// Sets aside `len` bytes, a multiple of the unit, and returns their position, a multiple of
    /// `align`. Space in the store is taken only when they are written.
    pub(super) fn extend(&mut self, len: u64, align: u64) -> u64 {
        self.end = self.end.next_multiple_of(align) + len;
        self.end - len
    }

    /// Forgets everything from `end` on. It cannot fail, so it works after the store has.
    pub(crate) fn truncate(&mut self, end: u64) {
        self.end = end;
        self.owner.without_reclaim(|| self.spill.truncate(self.number, end));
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

    #[inline(never)]
    fn write_to_store(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.owner.without_reclaim(|| self.spill.write(self.number, position, bytes))?;
        self.owner.count(|traffic| traffic.bytes_spilled += bytes.len() as u64);
        Ok(())
    }

    /// Reads as much of `buffer` as the tape reaches, and says how much that is.
    pub(super) fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let is_aligned = position.is_multiple_of(self.spill.unit() as u64);
        verify(position < self.end && is_aligned, "bad link")?;
        let len = (self.end - position).min(buffer.len() as u64) as usize;
        if let Some(held) = &self.held {
            held.read(position, &mut buffer[..len]);
            return Ok(len);
        }
        let read = self
            .owner
            .without_reclaim(|| self.spill.read(self.number, position, &mut buffer[..len]))?;
        self.owner.count(|traffic| traffic.bytes_read += read as u64);
        verify(read > 0, "bad link").map(|()| read)
    }

    /// Tells the store that a range, in multiples of the unit, will be read soon. It may reach past
    /// the end.
    pub(super) fn prefetch(&self, position: u64, len: u64) {
        self.owner.without_reclaim(|| self.spill.prefetch(self.number, position, len));
    }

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

    /// Exchanges what two tapes of one spill hold. The I/O of both then counts for `other`'s owner.
    pub(crate) fn swap_contents(&mut self, other: &mut Self) {
        mem::swap(self, other);
        other.owner = self.owner.clone();
    }

    /// Charges the tape's memory to `heir`.
    pub(crate) fn transfer(&mut self, heir: &Pool) {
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
