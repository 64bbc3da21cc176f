//! An index and its records, without a hasher: the part of a map that operators build on.

use core::mem;

use super::{
    Entry,
    geometry::{Growth, MAX_KEYS, MIN_CAPACITY},
    index::{Index, SLOT_BYTES, ShortHash, Step},
    records::{Record, Records, Span},
};
use crate::{
    Pool,
    block::Sizing,
    error::{Error, Result},
    memory::{Address, Demand, PageTable},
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

/// What a key's own bucket and one record say.
pub(crate) enum Glance {
    /// The key's only value, whose length is fixed.
    Value(Place, Span),
    Absent(Place),
    /// It takes a search to tell.
    Unsure,
}

pub(crate) struct Table {
    index: Index,
    pub(crate) records: Records,
    keys: usize,
    values: usize,
    threshold: usize,
    /// How hard growth tries.
    pub(crate) demand: Demand,
    growth: Growth,
    /// The first index, set aside while a larger one is in use, so that shrinking needs no memory.
    first_index: Index,
    /// The most bytes held before the last time that any were freed.
    earlier_peak: usize,
    pool: Pool,
}

impl Table {
    /// `allocate` must follow.
    pub(super) fn empty(pool: &Pool, growth: Growth, page_size: usize) -> Self {
        Self {
            index: Index::default(),
            records: Records::new(PageTable::empty(pool, page_size)),
            keys: 0,
            values: 0,
            threshold: 0,
            demand: Demand::Firm,
            growth,
            first_index: Index::default(),
            earlier_peak: 0,
            pool: pool.clone(),
        }
    }

    /// Takes the first page and the first index.
    pub(super) fn allocate(&mut self, first_page_bytes: usize, capacity: usize) -> Result<()> {
        self.records.pages.allocate(first_page_bytes)?;
        self.index = Index::new(&self.pool, capacity, Demand::Firm)?;
        self.threshold = self.growth.threshold(capacity);
        Ok(())
    }

    /// An operator's table. `allocate_reserve` must follow.
    pub(crate) fn for_operator(pool: &Pool) -> Self {
        let mut table = Self::empty(pool, Growth::OPERATORS, pool.page_size());
        table
            .records
            .pages
            .allow_spare_pages(pool.page_size().saturating_mul(16).min(HUGE_PAGE_BYTES));
        table
    }

    /// Takes an operator's reserve, which holds a block's worth of records.
    pub(crate) fn allocate_reserve(&mut self, sizing: &Sizing) -> Result<()> {
        self.allocate(sizing.block, Self::operator_capacity(sizing))
    }

    /// The most bytes that `allocate_reserve` takes.
    pub(crate) fn reserve_bytes(sizing: &Sizing) -> usize {
        PageTable::BYTES + sizing.block + Self::operator_capacity(sizing) * SLOT_BYTES
    }

    fn operator_capacity(sizing: &Sizing) -> usize {
        (sizing.block / 32).max(MIN_CAPACITY)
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

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.index.bytes() + self.first_index.bytes() + self.records.pages.bytes()
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.earlier_peak.max(self.bytes())
    }

    #[inline]
    pub(crate) fn fits_in_cache(&self) -> bool {
        self.index.bytes() <= CACHED_INDEX_BYTES
    }

    /// Whether `count` more records of up to `bytes` each surely need no more memory.
    #[inline(always)]
    pub(super) fn has_room_for(&self, count: usize, bytes: usize) -> bool {
        self.keys + count <= self.threshold && self.records.has_room_for(count, bytes)
    }

    #[inline(always)]
    pub(crate) fn locate(&self, hash: u64, key: &[u8]) -> Place {
        // Nearly every search ends at its first step. Outside a loop that step is far fewer
        // instructions, so the processor overlaps the cache misses of more keys.
        let hash = ShortHash::of(hash);
        let (slot, last) = match self.index.first_step(hash) {
            Step::Candidate(slot, last) if self.records.has_key(last, key) => (slot, Some(last)),
            Step::Free(slot) => (slot, None),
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
    pub(crate) fn glance(&self, hash: u64, key: &[u8]) -> Glance {
        let hash = ShortHash::of(hash);
        match self.index.first_step(hash) {
            Step::Candidate(slot, last) if let Some(value) = self.records.sole_value(last, key) => {
                Glance::Value(Place { hash, slot, last: Some(last) }, value)
            }
            Step::Free(slot) => Glance::Absent(Place { hash, slot, last: None }),
            _ => Glance::Unsure,
        }
    }

    /// The first value of `key`.
    #[inline(always)]
    pub(super) fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        match self.glance(hash, key) {
            Glance::Value(_, value) => Some(self.records.bytes(value)),
            Glance::Absent(_) => None,
            Glance::Unsure => self.get_slowly(hash, key),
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
        match self.glance(hash, key) {
            Glance::Value(_, value) => Ok(self.records.bytes_mut(value)),
            _ => self.get_or_insert_slowly(hash, key, default),
        }
    }

    #[inline(never)]
    fn get_or_insert_slowly(&mut self, hash: u64, key: &[u8], default: &[u8]) -> Result<&mut [u8]> {
        Entry { place: self.locate(hash, key), table: self, key }.or_insert(default)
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

    #[inline(always)]
    pub(super) fn prefetch_bucket(&self, hash: u64) {
        self.index.prefetch(ShortHash::of(hash));
    }

    #[inline(always)]
    pub(super) fn prefetch_record(&self, hash: u64) {
        self.records.prefetch(self.index.first_candidate(ShortHash::of(hash)));
    }

    /// Appends a value of `key`, which is at `place`. A refusal changes no record.
    #[inline(always)]
    pub(crate) fn append(&mut self, mut place: Place, key: &[u8], value: &[u8]) -> Result<Address> {
        if let Some(last) = place.last {
            let address = self.records.append_after(last, key, value, self.demand)?;
            self.index.set(place.slot, place.hash, address);
            self.values += 1;
            return Ok(address);
        }
        if self.keys >= self.threshold {
            self.double()?;
            place.slot = self.index.free_slot(place.hash);
        }
        let address = self.records.append(key, value, self.demand)?;
        self.index.set(place.slot, place.hash, address);
        self.keys += 1;
        self.values += 1;
        Ok(address)
    }

    /// Doubles an index that has reached its threshold. If that is refused, the next new key tries.
    #[inline(always)]
    pub(super) fn grow_if_due(&mut self) {
        if self.keys == self.threshold {
            let _refused = self.double();
        }
    }

    /// Appends a record that cannot be looked up, and keeps a word of the index for sorting it.
    #[inline]
    pub(crate) fn append_unindexed(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.keys == self.index.capacity() {
            self.replace_index(self.doubled_capacity()?, |_, _| {})?;
        }
        self.records.append(key, value, self.demand)?;
        self.keys += 1;
        self.values += 1;
        Ok(())
    }

    /// Replaces the only record of `key` with one that has `room` for its value. After a refusal
    /// the key is gone from scans but not from the index, so the table must be emptied.
    #[inline(always)] // One frame fewer above the deepest request.
    pub(crate) fn replace(
        &mut self,
        place: Place,
        key: &[u8],
        value: &[u8],
        room: usize,
    ) -> Result<()> {
        if let Some(old) = place.last {
            self.records.kill(old);
        }
        let address = self.records.append_elastic(key, value, room, self.demand);
        match address {
            Ok(address) => self.index.set(place.slot, place.hash, address),
            Err(_) if self.keys == 1 => self.clear(),
            Err(_) => (self.keys, self.values) = (self.keys - 1, self.values - 1),
        }
        address.map(drop)
    }

    fn doubled_capacity(&self) -> Result<usize> {
        let is_full = self.index.capacity() >= self.growth.max_capacity || self.keys >= MAX_KEYS;
        if is_full { Err(Error::MapFull) } else { Ok(self.index.capacity() * 2) }
    }

    #[cold]
    fn double(&mut self) -> Result<()> {
        let doubled = self.doubled_capacity().and_then(|capacity| self.grow_to(capacity));
        match self.growth.last_threshold(self.index.capacity()) {
            last if doubled.is_err() && self.keys < last => self.threshold = last,
            _ => doubled?,
        }
        Ok(())
    }

    pub(super) fn grow_to(&mut self, capacity: usize) -> Result<()> {
        if capacity > self.index.capacity() {
            self.replace_index(capacity, Index::copy_to)
        } else {
            Ok(())
        }
    }

    fn replace_index(&mut self, capacity: usize, copy: fn(&Index, &mut Index)) -> Result<()> {
        let mut larger = Index::new(&self.pool, capacity, self.demand)?;
        self.earlier_peak = self.earlier_peak.max(self.bytes() + larger.bytes());
        copy(&self.index, &mut larger);
        let old = mem::replace(&mut self.index, larger);
        if self.first_index.bytes() == 0 {
            self.first_index = old;
        }
        self.threshold = self.growth.threshold(capacity);
        Ok(())
    }

    /// Gives the index's memory to a sort, one word for each key. Only `sorted_word`, scans and
    /// emptying may follow.
    pub(crate) fn sort_space(&mut self) -> (&mut [u64], &Records) {
        (&mut self.index.words()[..self.keys], &self.records)
    }

    #[inline]
    pub(crate) fn sorted_word(&self, position: usize) -> u64 {
        self.index.word(position)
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
        self.free_index();
        self.records.free();
    }

    /// Frees the pages that `clear` kept and that are still unused.
    pub(crate) fn trim(&mut self) {
        self.earlier_peak = self.peak_bytes();
        self.records.pages.truncate(self.records.pages.page_count());
    }

    /// Frees the index. Only scans and emptying may follow.
    pub(crate) fn free_index(&mut self) {
        self.earlier_peak = self.peak_bytes();
        if self.first_index.bytes() > 0 {
            self.index = mem::take(&mut self.first_index);
            self.threshold = self.growth.threshold(self.index.capacity());
        }
        self.index.clear();
        (self.keys, self.values) = (0, 0);
    }

    /// Gives `each` every record in order, freeing pages as it goes, and ends as `shrink` does.
    pub(crate) fn drain(&mut self, mut each: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.free_index();
        self.trim();
        let (mut position, mut page) = (Address::default(), 0);
        while let Some((address, record)) = self.records.scan(&mut position) {
            each(record)?;
            while page < self.records.pages.page_number(address) {
                self.records.pages.free_page(page);
                page += 1;
            }
        }
        self.records.free();
        Ok(())
    }

    pub(super) fn into_records(self) -> Records {
        self.records
    }

    /// Charges everything to `heir`, and takes future memory from it.
    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.index.transfer(heir);
        self.first_index.transfer(heir);
        self.records.pages.transfer(heir);
        self.pool = heir.clone();
    }
}
