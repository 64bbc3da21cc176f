//! An append-only space of pages, in which an address is a page number and an offset.

use core::mem;

use super::{Page, Pool, PoolVec, Request};
use crate::error::{Error, Result};

/// A place in a [`PageTable`], in units of [`Address::ALIGN`]. Later places compare greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(pub(crate) u64);

impl Address {
    pub(crate) const BITS: u32 = 34;
    pub(crate) const ALIGN: usize = 8;
}

const _: () = assert!((Address::ALIGN as u64) << Address::BITS >= 128 << 30);

/// Pages start at this size and double, so that a small map is small.
const FIRST_PAGE_BYTES: usize = 1024;

#[derive(Default)]
struct Entry {
    page: Page,
    used: usize,
}

pub(crate) struct PageTable {
    entries: PoolVec<Entry>,
    /// The first page's entries, set aside while `entries` is larger, so that shrinking back
    /// needs no memory.
    first_entries: PoolVec<Entry>,
    /// The entries before this one are in use. The rest are empty, and kept for reuse.
    in_use: usize,
    /// What pages grow to. Addresses may allow larger pages, which are taken only from free memory.
    usual_page_size: usize,
    offset_bits: u32,
    offset_mask: u32,
    page_bytes: usize,
    pool: Pool,
}

impl PageTable {
    /// A table whose first page, of `first_page_bytes`, is never freed. Later pages double up to
    /// `page_size`, and go on to `largest_page` while that much is free. Both are powers of two.
    pub(crate) fn new(
        pool: &Pool,
        first_page_bytes: usize,
        page_size: usize,
        largest_page: usize,
    ) -> Result<Self> {
        let mut entries = PoolVec::<Entry>::filled(pool, 1)?;
        entries[0].page = pool.page(first_page_bytes.min(page_size))?;
        let offsets = largest_page.max(page_size) / Address::ALIGN;
        Ok(Self {
            page_bytes: entries[0].page.len(),
            entries,
            first_entries: PoolVec::default(),
            in_use: 1,
            usual_page_size: page_size,
            offset_bits: offsets.ilog2(),
            offset_mask: (offsets - 1) as u32,
            pool: pool.clone(),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.page_bytes + self.entries.bytes() + self.first_entries.bytes()
    }

    pub(crate) fn page_count(&self) -> usize {
        self.in_use
    }

    /// The bytes that can be appended without another page.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        let last = &self.entries[self.in_use - 1];
        last.page.len() - last.used
    }

    /// Finds room for `bytes`, a multiple of the alignment, in one page.
    #[inline(always)]
    pub(crate) fn append(
        &mut self,
        bytes: usize,
        request: Request,
    ) -> Result<(Address, &mut [u8])> {
        if self.room() < bytes {
            self.next_page(bytes, request)?;
        }
        let number = self.in_use - 1;
        let address = self.address(number, self.entries[number].used);
        let Entry { page, used } = &mut self.entries[number];
        let offset = mem::replace(used, *used + bytes);
        Ok((address, &mut page[offset..][..bytes]))
    }

    #[cold]
    fn next_page(&mut self, bytes: usize, request: Request) -> Result<()> {
        // One number is left unused, so that the end has an address too.
        if self.in_use as u64 + 1 >= 1 << (Address::BITS - self.offset_bits) {
            return Err(Error::MapFull);
        }
        if self.in_use == self.entries.len() {
            self.add_entry(request)?;
        }
        let page_size = Address::ALIGN << self.offset_bits;
        let kept = self.entries[self.in_use].page.len();
        // A larger page holds one record, since a second one's offset would not fit an address.
        if kept < bytes || kept > page_size.max(bytes) {
            self.free_page(self.in_use);
            let doubled = self.entries[self.in_use - 1].page.len().saturating_mul(2);
            let size = doubled.max(FIRST_PAGE_BYTES).min(self.usual_page_size).max(bytes);
            let huge = (size < page_size && doubled > self.usual_page_size)
                .then(|| Page::new(&self.pool, page_size, Request::IfFree).ok());
            let page = huge.flatten().map_or_else(|| Page::new(&self.pool, size, request), Ok)?;
            self.page_bytes += page.len();
            self.entries[self.in_use].page = page;
        }
        self.in_use += 1;
        Ok(())
    }

    #[inline(always)]
    fn add_entry(&mut self, request: Request) -> Result<()> {
        if self.entries.capacity() == 1 {
            let larger = PoolVec::with_capacity(&self.pool, 8, request)?;
            self.first_entries = self.entries.move_into(larger);
        }
        self.entries.push_growing(Entry::default(), &self.pool, request)
    }

    #[inline]
    fn address(&self, number: usize, offset: usize) -> Address {
        Address((number as u64) << self.offset_bits | (offset / Address::ALIGN) as u64)
    }

    #[inline]
    pub(crate) fn page_number(&self, address: Address) -> usize {
        (address.0 >> self.offset_bits) as usize
    }

    #[inline]
    fn offset(&self, address: Address) -> usize {
        (address.0 as u32 & self.offset_mask) as usize * Address::ALIGN
    }

    /// The number of the page of `address`, and the offset in it.
    #[inline]
    pub(crate) fn place(&self, address: Address) -> (usize, usize) {
        (self.page_number(address), self.offset(address))
    }

    pub(crate) fn page_start(&self, number: usize) -> Address {
        self.address(number, 0)
    }

    /// The bytes from `address` to the end of its page.
    #[inline(always)]
    pub(crate) fn at(&self, address: Address) -> &[u8] {
        &self.entries[self.page_number(address)].page[self.offset(address)..]
    }

    /// The page of `address`, and the offset in it.
    #[inline(always)]
    pub(crate) fn page_of(&self, address: Address) -> (&[u8], usize) {
        (&self.entries[self.page_number(address)].page, self.offset(address))
    }

    #[inline(always)]
    pub(crate) fn at_mut(&mut self, address: Address) -> &mut [u8] {
        let (number, offset) = (self.page_number(address), self.offset(address));
        &mut self.entries[number].page[offset..]
    }

    #[inline(always)]
    pub(crate) fn page_mut(&mut self, address: Address) -> &mut [u8] {
        let number = self.page_number(address);
        &mut self.entries[number].page
    }

    /// The first used address at or after `address`.
    #[inline]
    pub(crate) fn seek(&self, mut address: Address) -> Option<Address> {
        loop {
            let number = self.page_number(address);
            if self.offset(address) < self.entries[..self.in_use].get(number)?.used {
                return Some(address);
            }
            address = self.page_start(number + 1);
        }
    }

    /// Where to seek from after the `bytes` at `address`.
    #[inline]
    pub(crate) fn after(&self, address: Address, bytes: usize) -> Address {
        let next_page = self.page_start(self.page_number(address) + 1);
        Address(address.0 + (bytes / Address::ALIGN) as u64).min(next_page)
    }

    /// Takes a page out, with the length that is in use. Only reading may follow.
    pub(crate) fn take_page(&mut self, number: usize) -> Option<(Page, usize)> {
        let Entry { page, used } = mem::take(self.entries[..self.in_use].get_mut(number)?);
        self.page_bytes -= page.len();
        Some((page, used))
    }

    /// Forgets what a page holds, and frees it unless it is the first.
    #[inline(never)]
    pub(crate) fn free_page(&mut self, number: usize) {
        let Some(entry) = self.entries.get_mut(number) else { return };
        entry.used = 0;
        if number > 0 {
            self.page_bytes -= mem::take(&mut entry.page).len();
        }
    }

    /// Forgets everything, and keeps the pages for reuse.
    pub(crate) fn clear(&mut self) {
        self.entries[..self.in_use].iter_mut().for_each(|entry| entry.used = 0);
        self.in_use = 1;
    }

    /// Frees the pages from `number` on, and forgets what they hold.
    pub(crate) fn truncate(&mut self, number: usize) {
        (number..self.entries.len()).for_each(|number| self.free_page(number));
        self.in_use = self.in_use.min(number.max(1));
        self.entries.truncate(self.in_use);
        if self.in_use == 1 && self.first_entries.capacity() > 0 {
            self.entries.move_into(mem::take(&mut self.first_entries));
        }
    }

    /// Charges everything to `heir`, and takes future pages from it.
    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.entries.iter_mut().for_each(|entry| entry.page.transfer(heir));
        self.entries.transfer(heir);
        self.first_entries.transfer(heir);
        self.pool = heir.clone();
    }
}
