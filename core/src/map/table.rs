//! An index and its records, without a hasher: the part of a map that operators build on.

use core::mem;

use super::{
    batch::Prefetch,
    geometry::{Growth, MAX_KEYS, MIN_CAPACITY},
    index::{FirstProbe, Index, ShortHash},
    records::{Records, Span},
};
use crate::{
    error::{Error, Result},
    memory::{Address, Page, PageTable, Pool, Request},
};

/// An index up to this size stays in cache, with its records, which gain nothing by prefetching.
const CACHED_INDEX_BYTES: usize = 256 << 10;

/// A page of this size can be one huge page, which spares its records their TLB misses.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Even at a load of 7/8, chance fills this many buckets in a row once in 10^15 times.
const CROWDED_PROBES: usize = 512;

/// Where a key is, or would go. It holds until the table changes.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    hash: ShortHash,
    slot: usize,
    /// The key's last record.
    pub(crate) last: Option<Address>,
}

/// The result of reading only a key's own bucket and one record.
pub(crate) enum Lookup {
    /// The key's only value, whose length is fixed.
    Found(Place, Span),
    Absent(Place),
    NeedsSearch,
}

pub(crate) struct Table {
    index: Index,
    pub(crate) records: Records,
    keys: usize,
    values: usize,
    threshold: usize,
    growth: Growth,
    /// The first index, set aside while a larger one is in use, so that shrinking needs no memory.
    first_index: Index,
    /// The most bytes held before the last time that any were freed.
    earlier_peak: usize,
    pool: Pool,
}

impl Table {
    pub(super) fn new(
        pool: &Pool,
        pages: PageTable,
        growth: Growth,
        capacity: usize,
    ) -> Result<Self> {
        Ok(Self {
            index: Index::new(pool, capacity, Request::Required)?,
            records: Records::new(pages),
            keys: 0,
            values: 0,
            threshold: growth.threshold(capacity),
            growth,
            first_index: Index::default(),
            earlier_peak: 0,
            pool: pool.clone(),
        })
    }

    /// A table that keeps its index fuller than a map does, and takes huge pages while they are free.
    #[inline]
    pub(crate) fn dense(pool: &Pool, first_page_bytes: usize, slots: usize) -> Result<Self> {
        Self::dense_with_pages(pool, first_page_bytes, slots, pool.page_size())
    }

    /// As `dense`, with pages of `page_size`. Several tables with the pool's page size would each
    /// leave much of a page unused.
    #[inline(never)]
    pub(crate) fn dense_with_pages(
        pool: &Pool,
        first_page_bytes: usize,
        slots: usize,
        page_size: usize,
    ) -> Result<Self> {
        let largest_page = page_size.saturating_mul(16).min(HUGE_PAGE_BYTES);
        let pages = PageTable::new(pool, first_page_bytes, page_size, largest_page)?;
        Self::new(pool, pages, Growth::DENSE, slots.max(MIN_CAPACITY))
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn key_count(&self) -> usize {
        self.keys
    }

    pub(crate) fn value_count(&self) -> usize {
        self.values
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.values == 0
    }

    pub(super) fn capacity(&self) -> usize {
        self.index.capacity()
    }

    pub(super) fn threshold(&self) -> usize {
        self.threshold
    }

    /// Whether the index has gone on filling, because it was not allowed to double.
    pub(crate) fn is_overdue(&self) -> bool {
        self.keys > self.growth.threshold(self.index.capacity())
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.index.bytes() + self.first_index.bytes() + self.records.pages.bytes()
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.earlier_peak.max(self.bytes())
    }

    /// Whether `count` more records of up to `bytes` each surely need no more memory.
    #[inline(always)]
    pub(super) fn has_room_for(&self, count: usize, bytes: usize) -> bool {
        self.keys + count <= self.threshold && self.records.has_room_for(count, bytes)
    }

    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn locate(&self, hash: u64, key: &[u8]) -> Place {
        // Nearly every search ends at its first step. Outside a loop that step is far fewer
        // instructions, so the processor overlaps the cache misses of more keys.
        let hash = ShortHash::of(hash);
        let (slot, last) = match self.index.first_probe(hash) {
            FirstProbe::Candidate(slot, last) if self.records.has_key(last, key) => {
                (slot, Some(last))
            }
            FirstProbe::Free(slot) => (slot, None),
            _ => {
                let slot = self.search(hash, key);
                (slot, self.index.address(slot))
            }
        };
        Place { hash, slot, last }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, hash: ShortHash, key: &[u8]) -> usize {
        self.index.find(hash, |last| self.records.has_key(last, key))
    }

    /// Settles the usual cases of a lookup with one read of the record, where `locate` and then
    /// `first_value` would read it twice.
    #[inline(always)]
    pub(crate) fn quick_lookup(&self, hash: u64, key: &[u8]) -> Lookup {
        let hash = ShortHash::of(hash);
        match self.index.first_probe(hash) {
            FirstProbe::Candidate(slot, last)
                if let Some(value) = self.records.sole_value(last, key) =>
            {
                Lookup::Found(Place { hash, slot, last: Some(last) }, value)
            }
            FirstProbe::Free(slot) => Lookup::Absent(Place { hash, slot, last: None }),
            _ => Lookup::NeedsSearch,
        }
    }

    /// The first value of `key`.
    #[inline(always)]
    pub(crate) fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        match self.quick_lookup(hash, key) {
            Lookup::Found(_, value) => Some(self.records.bytes(value)),
            Lookup::Absent(_) => None,
            Lookup::NeedsSearch => self.get_slowly(hash, key),
        }
    }

    #[cold]
    fn get_slowly(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        Some(self.records.first_value(self.locate(hash, key).last?))
    }

    /// As `get`, to change in place. A new key gets `default`.
    #[inline(always)]
    pub(super) fn get_or_insert(
        &mut self,
        hash: u64,
        key: &[u8],
        default: &[u8],
    ) -> Result<&mut [u8]> {
        match self.quick_lookup(hash, key) {
            Lookup::Found(_, value) => Ok(self.records.bytes_mut(value)),
            _ => self.get_or_insert_slowly(hash, key, default),
        }
    }

    #[inline(never)]
    fn get_or_insert_slowly(&mut self, hash: u64, key: &[u8], default: &[u8]) -> Result<&mut [u8]> {
        let place = self.locate(hash, key);
        let address = match place.last {
            Some(last) => self.records.first(last),
            None => self.add(place, key, default)?,
        };
        Ok(self.records.value_mut(address))
    }

    /// Whether the search for `place` was longer than a working hash function ever makes one.
    pub(crate) fn is_crowded(&self, place: Place) -> bool {
        self.index.probes(place.hash, place.slot) > CROWDED_PROBES
    }

    /// How many buckets a search for `key` reads.
    pub(super) fn probes(&self, hash: u64, key: &[u8]) -> usize {
        let place = self.locate(hash, key);
        self.index.probes(place.hash, place.slot)
    }

    /// Appends a value of `key`, which is at `place`. A refusal changes no record.
    #[inline(always)]
    pub(crate) fn append(
        &mut self,
        mut place: Place,
        key: &[u8],
        value: &[u8],
        request: Request,
    ) -> Result<Address> {
        if let Some(last) = place.last {
            let address = self.records.append_after(last, key, value, request)?;
            self.index.set(place.slot, place.hash, address);
            self.values += 1;
            return Ok(address);
        }
        if self.keys >= self.threshold {
            self.double(request)?;
            place.slot = self.index.free_slot(place.hash);
        }
        let address = self.records.append(key, value, request)?;
        self.index.set(place.slot, place.hash, address);
        self.keys += 1;
        self.values += 1;
        Ok(address)
    }

    /// A map's `append`, which doubles the index as soon as it has reached its threshold. If that
    /// is refused, the next new key tries.
    #[inline(always)]
    pub(super) fn add(&mut self, place: Place, key: &[u8], value: &[u8]) -> Result<Address> {
        let address = self.append(place, key, value, Request::Required)?;
        if place.last.is_none() && self.keys == self.threshold {
            let _refused = self.double(Request::Required);
        }
        Ok(address)
    }

    /// Replaces the only record of `key` with one that has `room` for its value. After a refusal
    /// the key is gone from scans but not from the index, so the table must be emptied.
    #[inline(always)]
    pub(crate) fn replace(
        &mut self,
        place: Place,
        key: &[u8],
        value: &[u8],
        room: usize,
        request: Request,
    ) -> Result<()> {
        if let Some(old) = place.last {
            self.records.kill(old);
        }
        let address = self.records.append_elastic(key, value, room, request);
        match address {
            Ok(address) => self.index.set(place.slot, place.hash, address),
            Err(_) if self.keys == 1 => self.clear(),
            Err(_) => (self.keys, self.values) = (self.keys - 1, self.values - 1),
        }
        address.map(drop)
    }

    #[cold]
    fn double(&mut self, request: Request) -> Result<()> {
        let is_full = self.index.capacity() >= self.growth.max_capacity || self.keys >= MAX_KEYS;
        let doubled = if is_full {
            Err(Error::MapFull)
        } else {
            self.grow_to(self.index.capacity() * 2, request)
        };
        match self.growth.last_threshold(self.index.capacity()) {
            last if doubled.is_err() && self.keys < last => self.threshold = last,
            _ => doubled?,
        }
        Ok(())
    }

    pub(super) fn grow_to(&mut self, capacity: usize, request: Request) -> Result<()> {
        if capacity <= self.index.capacity() {
            return Ok(());
        }
        let mut larger = Index::new(&self.pool, capacity, request)?;
        self.earlier_peak = self.earlier_peak.max(self.bytes() + larger.bytes());
        self.index.copy_to(&mut larger);
        let old = mem::replace(&mut self.index, larger);
        if self.first_index.bytes() == 0 {
            self.first_index = old;
        }
        self.threshold = self.growth.threshold(capacity);
        Ok(())
    }

    /// Empties the table, and keeps its memory for reuse.
    #[inline(never)]
    pub(crate) fn clear(&mut self) {
        if !self.is_empty() {
            self.index.clear();
            self.records.clear();
            (self.keys, self.values) = (0, 0);
        }
    }

    /// Empties the table, and frees all that it did not start with.
    #[inline(never)]
    pub(crate) fn shrink(&mut self) {
        self.take_index();
        self.records.free();
    }

    /// Frees the pages that `clear` kept and that are still unused.
    #[inline(never)]
    pub(crate) fn trim(&mut self) {
        self.earlier_peak = self.peak_bytes();
        self.records.trim();
    }

    /// The first half of emptying: gives up the index's memory, and leaves the records to be scanned.
    #[inline(never)]
    pub(crate) fn take_index(&mut self) -> Page {
        self.earlier_peak = self.peak_bytes();
        let mut taken = Index::default();
        if self.first_index.bytes() > 0 {
            taken = mem::replace(&mut self.index, mem::take(&mut self.first_index));
            self.threshold = self.growth.threshold(self.index.capacity());
        }
        self.index.clear();
        (self.keys, self.values) = (0, 0);
        taken.into_page()
    }

    /// Frees the index, and the pages that a scan has left on its way from `start` to `position`.
    pub(crate) fn free_before(&mut self, start: Address, position: Address) {
        if !self.is_empty() {
            self.take_index();
        }
        let pages = &mut self.records.pages;
        (pages.page_number(start)..pages.page_number(position))
            .for_each(|page| pages.free_page(page));
    }

    /// Gives `each` the place, the key and the value of every record from `position` on. It frees
    /// pages as it goes, and ends as `shrink` does.
    #[inline(always)]
    pub(crate) fn drain_from(
        &mut self,
        mut position: Address,
        mut each: impl FnMut((usize, usize), &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.take_index();
        self.trim();
        let mut page = 0;
        while let Some((address, record)) = self.records.scan(&mut position) {
            each(self.records.pages.place(address), record.key(), record.value())?;
            while page < self.records.pages.page_number(address) {
                self.records.pages.free_page(page);
                page += 1;
            }
        }
        self.records.free();
        Ok(())
    }

    /// The index's memory, which has a word for each key, and the records. Once the words have been
    /// changed, only `shrink` makes it a table again.
    pub(crate) fn index_as_words_mut(&mut self) -> (&mut [u64], &Records) {
        (self.index.page.view_mut(), &self.records)
    }

    #[inline]
    pub(crate) fn index_as_words(&self) -> &[u64] {
        self.index.page.view()
    }

    /// The records, and the index's memory, which has a word for each key. Both are charged to `heir`.
    pub(crate) fn into_parts(self, heir: &Pool) -> (Records, Page) {
        let (mut records, mut words) = (self.records, self.index.into_page());
        records.pages.transfer(heir);
        words.transfer(heir);
        (records, words)
    }
}

impl Prefetch for Table {
    #[inline(always)]
    fn fits_in_cache(&self) -> bool {
        self.index.bytes() <= CACHED_INDEX_BYTES
    }

    #[inline(always)]
    fn prefetch_bucket(&self, hash: u64) {
        self.index.prefetch(ShortHash::of(hash));
    }

    #[inline(always)]
    fn prefetch_record(&self, hash: u64) {
        self.records.prefetch(self.index.first_candidate(ShortHash::of(hash)));
    }
}
