//! A hash table whose keys and values have fixed widths, and lie side by side in its slots.
//!
//! It probes linearly, so a lookup usually touches one cache line and compares whole words. A key
//! of all zeros marks a free slot; the entry that really has that key is kept beside the slots.
//!
//! Mispredicted branches are its main cost. A small table avoids them by being sparse. A large one
//! starts each search at a bucket of a few slots, and compares those without a branch.

use core::{hint::select_unpredictable, mem};

use super::Prefetch;
use crate::{
    bytes::put,
    cpu::prefetch,
    error::{Error, Result},
    memory::{Page, Plain, Pool, Request},
};

/// A table of up to this size is small: it stays in cache, and gains nothing by prefetching.
const CACHED_BYTES: usize = 256 << 10;
/// Even at the greatest load, chance never fills this many slots in a row.
const CROWDED_PROBES: usize = 4096;
const MIN_SLOTS: usize = 8;
const BUCKET_SLOTS: usize = 4;
/// The slot number of the key of all zeros.
const ZERO_SLOT: usize = usize::MAX;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Slot<const KEY: usize, const VALUE: usize> {
    pub(crate) key: [u8; KEY],
    pub(crate) value: [u8; VALUE],
}

#[allow(unsafe_code)]
// SAFETY: it is two arrays of bytes, with no padding. `FixedTable::new` asserts that it is not empty.
unsafe impl<const KEY: usize, const VALUE: usize> Plain for Slot<KEY, VALUE> {}

/// Where a key is, or belongs. It holds until the table changes.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) slot: usize,
    pub(crate) is_found: bool,
    /// Whether the search was longer than a working hash function ever makes one.
    pub(crate) is_crowded: bool,
}

pub(crate) struct FixedTable<const KEY: usize, const VALUE: usize> {
    /// A power of two of slots, some of which are free.
    slots: Page,
    /// The first slots, set aside while `slots` is larger, so that shrinking needs no memory.
    first_slots: Page,
    /// The value of the key of all zeros, if it has that key.
    zero: [u8; VALUE],
    has_zero: bool,
    /// The number of keys, and the number at which the slots must grow.
    len: usize,
    threshold: usize,
    /// A key's first slot is the top bits of its hash times this odd number. It changes when the
    /// table is emptied: keys that come back in the order of their old slots would pile up.
    multiplier: u64,
    shift: u32,
    /// How many tables like it are in use together, and so share the cache.
    peers: usize,
    pool: Pool,
}

impl<const KEY: usize, const VALUE: usize> FixedTable<KEY, VALUE> {
    const SLOT_BYTES: usize = KEY + VALUE;

    /// The bytes that `new` takes when it is given `bytes`.
    pub(crate) fn first_bytes(bytes: usize) -> usize {
        Self::SLOT_BYTES << (bytes / Self::SLOT_BYTES).max(MIN_SLOTS).ilog2()
    }

    pub(crate) fn new(pool: &Pool, bytes: usize) -> Result<Self> {
        const { assert!(KEY > 0) };
        let mut table = Self {
            slots: pool.page(Self::first_bytes(bytes))?,
            first_slots: Page::default(),
            zero: [0; VALUE],
            has_zero: false,
            len: 0,
            threshold: 0,
            multiplier: 0x9e37_79b9_7f4a_7c15,
            shift: 0,
            peers: 1,
            pool: pool.clone(),
        };
        table.start_afresh();
        Ok(table)
    }

    /// Whether searches go by buckets, as they do once the table has outgrown the cache.
    #[inline(always)]
    pub(crate) fn has_buckets(&self) -> bool {
        !self.fits_in_cache()
    }

    /// Says that it is one of `peers` tables that are used together.
    pub(crate) fn one_of(self, peers: usize) -> Self {
        let mut table = Self { peers, ..self };
        table.fit_to_slots();
        table
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.slots.len() + self.first_slots.len()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it must grow before it takes another key.
    pub(crate) fn is_full(&self) -> bool {
        self.len >= self.threshold
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> &[Slot<KEY, VALUE>] {
        self.slots.view()
    }

    /// The slots, to rearrange after `compact`.
    pub(crate) fn view_mut(&mut self) -> &mut [Slot<KEY, VALUE>] {
        self.slots.view_mut()
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (hash.wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    #[inline(always)]
    pub(crate) fn probe(&self, hash: u64, key: &[u8; KEY]) -> Probe {
        if self.has_buckets() { self.probe_buckets(hash, key) } else { self.probe_slots(hash, key) }
    }

    #[inline(always)]
    fn probe_zero(&self) -> Probe {
        Probe { slot: ZERO_SLOT, is_found: self.has_zero, is_crowded: false }
    }

    /// As `probe`, for a table that has no buckets.
    #[inline(always)]
    pub(crate) fn probe_slots(&self, hash: u64, key: &[u8; KEY]) -> Probe {
        if *key == [0; KEY] {
            return self.probe_zero();
        }
        let (slots, mut slot, mut probes) = (self.view(), self.home(hash), 1);
        loop {
            if slots[slot].key == *key {
                return Probe { slot, is_found: true, is_crowded: false };
            } else if slots[slot].key == [0; KEY] {
                return Probe { slot, is_found: false, is_crowded: probes >= CROWDED_PROBES };
            }
            (slot, probes) = ((slot + 1) & (slots.len() - 1), probes + 1);
        }
    }

    /// As `probe`, for a table that has buckets.
    #[inline(always)]
    pub(crate) fn probe_buckets(&self, hash: u64, key: &[u8; KEY]) -> Probe {
        if *key == [0; KEY] {
            return self.probe_zero();
        }
        let buckets = self.view().as_chunks::<BUCKET_SLOTS>().0;
        let (mut number, mut probes) = (self.home(hash) / BUCKET_SLOTS, 0);
        loop {
            // A bucket fills from the front, so the key's place is the count of other keys before it.
            let (mut taken, mut found) = (0, BUCKET_SLOTS);
            for (place, entry) in buckets[number].iter().enumerate() {
                taken += usize::from(entry.key != [0; KEY]);
                found = select_unpredictable(entry.key == *key, place, found);
            }
            let place = found.min(taken);
            if place < BUCKET_SLOTS {
                let (slot, is_found) = (number * BUCKET_SLOTS + place, found < BUCKET_SLOTS);
                return Probe { slot, is_found, is_crowded: probes >= CROWDED_PROBES };
            }
            (number, probes) = ((number + 1) & (buckets.len() - 1), probes + BUCKET_SLOTS);
        }
    }

    /// One step of a search, without a branch on what it finds: it reads the slot, or `IN_BUCKETS`
    /// the bucket, that is `distance` after the key's first. Returns a value, whether that is the
    /// key's, and whether the search ends there. If it ends without the key the value is zeros,
    /// unless `unclaim` or `move_out` has left stale ones.
    #[inline(always)]
    pub(crate) fn probe_step<const IN_BUCKETS: bool>(
        &self,
        hash: u64,
        key: &[u8; KEY],
        distance: usize,
    ) -> (&[u8; VALUE], bool, bool) {
        debug_assert!(IN_BUCKETS == self.has_buckets() || self.is_empty());
        if *key == [0; KEY] {
            let value = if self.has_zero { &self.zero } else { const { &[0; VALUE] } };
            return (value, self.has_zero, true);
        }
        let wrap =
            |first, len: usize| if distance == 0 { first } else { (first + distance) & (len - 1) };
        if !IN_BUCKETS {
            let slot = &self.view()[wrap(self.home(hash), self.view().len())];
            let is_match = slot.key == *key;
            return (&slot.value, is_match, is_match | (slot.key == [0; KEY]));
        }
        let buckets = self.view().as_chunks::<BUCKET_SLOTS>().0;
        let bucket = &buckets[wrap(self.home(hash) / BUCKET_SLOTS, buckets.len())];
        // The last slot has the key if no other does, or else is free unless the bucket is full.
        let [others @ .., last] = bucket;
        let slot = others
            .iter()
            .fold(last, |slot, other| select_unpredictable(other.key == *key, other, slot));
        let is_match = slot.key == *key;
        (&slot.value, is_match, is_match | (slot.key == [0; KEY]))
    }

    /// Makes an empty table large enough for `keys`, if the pool grants that.
    pub(crate) fn presize(&mut self, keys: usize, request: Request) {
        debug_assert!(self.is_empty());
        let bytes = |slots: usize| slots.next_power_of_two().saturating_mul(Self::SLOT_BYTES);
        let keys = keys.min(usize::MAX / 8);
        let wanted = bytes(keys * 2).min(bytes(4 * CACHED_BYTES / Self::SLOT_BYTES));
        let wanted = wanted.max(bytes(keys / 5 * 8));
        if wanted > self.slots.len() {
            self.shrink();
            if let Ok(larger) = Page::new(&self.pool, wanted, request) {
                self.first_slots = mem::replace(&mut self.slots, larger);
                self.fit_to_slots();
                self.threshold = self.view().len() / 8 * 5;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, hash: u64, key: &[u8; KEY]) -> Option<&[u8; VALUE]> {
        let Probe { slot, is_found, .. } = self.probe(hash, key);
        is_found.then(|| self.view().get(slot).map_or(&self.zero, |entry| &entry.value))
    }

    /// The value in a slot that a probe has named.
    #[inline(always)]
    pub(crate) fn value_mut(&mut self, slot: usize) -> &mut [u8; VALUE] {
        let slots = self.slots.view_mut::<Slot<KEY, VALUE>>();
        slots.get_mut(slot).map_or(&mut self.zero, |entry| &mut entry.value)
    }

    /// Adds an absent key, unless the table must [grow](Self::grow) first.
    #[inline(always)]
    #[must_use]
    pub(crate) fn try_insert(&mut self, probe: Probe, key: [u8; KEY], value: [u8; VALUE]) -> bool {
        let has_room = !self.is_full() && !probe.is_crowded;
        if has_room {
            self.claim(probe, key, value);
        }
        has_room
    }

    /// How many keys may be claimed now. They may pass the threshold a little, but never fill the
    /// table.
    #[inline(always)]
    pub(crate) fn claimable(&self) -> usize {
        if self.is_full() { 0 } else { self.view().len() / 16 }
    }

    /// Adds `key` and `value` if the key is absent, without a branch on that.
    #[inline(always)]
    pub(crate) fn claim(&mut self, probe: Probe, key: [u8; KEY], value: [u8; VALUE]) {
        let mut unused = [0; VALUE];
        let place = match self.slots.view_mut::<Slot<KEY, VALUE>>().get_mut(probe.slot) {
            Some(entry) => {
                entry.key = key;
                &mut entry.value
            }
            None => {
                self.has_zero = true;
                &mut self.zero
            }
        };
        *select_unpredictable(probe.is_found, &mut unused, place) = value;
        self.len += usize::from(!probe.is_found);
    }

    /// Takes back the key that was added last, which is in `slot`.
    pub(crate) fn unclaim(&mut self, slot: usize) {
        match self.slots.view_mut::<Slot<KEY, VALUE>>().get_mut(slot) {
            Some(entry) => entry.key = [0; KEY],
            None => self.has_zero = false,
        }
        self.len -= 1;
    }

    /// Makes room after `try_insert` has failed. The key must then be looked up again.
    ///
    /// It is [`Error::MapFull`] if the hashes collide so much that filling the table would take
    /// quadratic time.
    #[cold]
    #[inline(never)]
    pub(crate) fn grow(
        &mut self,
        request: Request,
        hash: impl Fn(&[u8; KEY]) -> u64,
    ) -> Result<()> {
        let capacity = self.view().len();
        if self.len < self.threshold {
            // The keys may have come in the order of another table's slots, which doubling under
            // a new multiplier cures. Colliding hashes soon make the table too sparse for that.
            if self.len < capacity / 8 {
                return Err(Error::MapFull);
            }
            let doubled = Page::new(&self.pool, self.slots.len().saturating_mul(2), request)?;
            self.change_multiplier();
            self.move_to(doubled, hash);
            return Ok(());
        }
        // If doubling is refused, the table goes on to a higher load. Searches are then long, so the
        // highest load is only for a table that has no peers.
        let fullest = if self.peers == 1 { capacity * 13 / 16 } else { capacity / 8 * 5 };
        match Page::new(&self.pool, self.slots.len().saturating_mul(2), request) {
            Ok(doubled) => self.move_to(doubled, hash),
            Err(_) if self.len < fullest => self.threshold = fullest,
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Slots are in the order of their hashes' top bits, so this writes nearly in sequence.
    fn move_to(&mut self, larger: Page, hash: impl Fn(&[u8; KEY]) -> u64) {
        let old = mem::replace(&mut self.slots, larger);
        self.fit_to_slots();
        for entry in old.view::<Slot<KEY, VALUE>>().iter().filter(|entry| entry.key != [0; KEY]) {
            let slot = self.probe(hash(&entry.key), &entry.key).slot;
            self.slots.view_mut()[slot] = *entry;
        }
        if self.first_slots.is_empty() {
            self.first_slots = old;
        }
    }

    fn fit_to_slots(&mut self) {
        let capacity = self.view().len();
        self.shift = u64::BITS - capacity.ilog2();
        self.threshold = match (self.slots.len() >> 10).saturating_mul(self.peers) {
            _ if self.has_buckets() => capacity / 8 * 5,
            0..=128 => capacity / 8,
            129..=512 => capacity / 4,
            _ => capacity / 8 * 5,
        };
    }

    fn change_multiplier(&mut self) {
        // One step of a linear congruential generator, which keeps it odd.
        self.multiplier = self.multiplier.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(2);
    }

    fn start_afresh(&mut self) {
        (self.len, self.has_zero) = (0, false);
        self.change_multiplier();
        self.fit_to_slots();
    }

    /// Moves the entries of as many slots as `rows` has room for, from `position` on, each as its key
    /// and then its value. Returns their bytes, and where to go on. The table can be searched again
    /// once that is `None`, and is then empty.
    #[inline]
    pub(crate) fn move_out(&mut self, position: usize, rows: &mut [u8]) -> (usize, Option<usize>) {
        let slots = &mut self.slots[position * Self::SLOT_BYTES..];
        let mut len = 0;
        if mem::take(&mut self.has_zero) {
            put(put(rows, &[0; KEY]), &self.zero);
            return (Self::SLOT_BYTES, Some(position));
        }
        let scanned = slots.len().min(rows.len()) / Self::SLOT_BYTES;
        // Every slot is copied, and a free one is then overwritten, so no branch depends on the data.
        for slot in slots.chunks_exact_mut(Self::SLOT_BYTES).take(scanned) {
            rows[len..][..Self::SLOT_BYTES].copy_from_slice(slot);
            len += if slot[..KEY] == [0; KEY] { 0 } else { Self::SLOT_BYTES };
            slot[..KEY].fill(0);
        }
        let next = Some(position + scanned).filter(|&next| next < self.view().len());
        if next.is_none() {
            self.start_afresh();
        }
        (len, next)
    }

    /// Gives `each` every key and value, and ends as `clear` does.
    #[inline]
    pub(crate) fn empty_into(
        &mut self,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let len = self.compact();
        self.view()[..len].iter().try_for_each(|entry| each(&entry.key, &entry.value))?;
        self.clear();
        Ok(())
    }

    /// Moves the entries to the first slots, and returns their number. Only emptying may follow.
    pub(crate) fn compact(&mut self) -> usize {
        let slots = self.slots.view_mut::<Slot<KEY, VALUE>>();
        let mut len = 0;
        for slot in 0..slots.len() {
            let entry = slots[slot];
            slots[len] = entry;
            len += usize::from(entry.key != [0; KEY]);
        }
        if self.has_zero {
            slots[len] = Slot { key: [0; KEY], value: self.zero };
            len += 1;
        }
        len
    }

    /// Empties the table, and keeps its memory for reuse.
    pub(crate) fn clear(&mut self) {
        if !self.is_empty() {
            self.slots.fill(0);
        }
        self.start_afresh();
    }

    /// Empties the table, and frees all that it did not start with.
    pub(crate) fn shrink(&mut self) {
        if !self.first_slots.is_empty() {
            self.slots = mem::take(&mut self.first_slots);
        }
        self.slots.fill(0);
        self.start_afresh();
    }

    /// Gives `write` the free slots' memory to use as it likes, and every entry as `move_out` would. It
    /// ends as `shrink` does.
    pub(crate) fn drain<R>(&mut self, write: impl FnOnce(&mut [u8], &[u8]) -> R) -> R {
        let len = self.compact();
        let (rows, spare) = self.slots.split_at_mut(len * Self::SLOT_BYTES);
        let written = write(spare, rows);
        self.shrink();
        written
    }
}

impl<const KEY: usize, const VALUE: usize> Prefetch for FixedTable<KEY, VALUE> {
    #[inline(always)]
    fn fits_in_cache(&self) -> bool {
        self.slots.len().saturating_mul(self.peers) <= CACHED_BYTES
    }

    #[inline(always)]
    fn prefetch_bucket(&self, hash: u64) {
        prefetch(self.view().as_ptr().wrapping_add(self.home(hash)));
    }
}
