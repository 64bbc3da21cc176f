//! Entries that were found in the runs, so that a frequent key is not read again and again.
//!
//! It holds what the runs say, which only a flush changes. So a flush empties it, and writes need not
//! touch it: the tables of recent changes are asked first. It has no order of eviction either. When
//! the pool refuses it more memory, it starts afresh.

use core::mem;

use super::tables::Recent;
use crate::{
    block::{Frame, Layout},
    error::Result,
    map::KeyHasher,
    memory::Pool,
};

/// Until the cache has more hits than entries, it takes one in this many of the entries that it is
/// offered. Frequent keys soon get in, and keys that never come back cost little time and memory.
const OFFERS_PER_SAMPLE: u32 = 16;

pub(super) struct Cache<T> {
    table: T,
    hits: usize,
    offers: u32,
    was_refused: bool,
}

impl<T: Recent> Cache<T> {
    pub(super) fn new(pool: &Pool) -> Result<Self> {
        Ok(Self { table: T::empty(pool)?, hits: 0, offers: 0, was_refused: false })
    }

    #[inline(always)]
    pub(super) fn get(&mut self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        self.table.value(hash, key).inspect(|_| self.hits = self.hits.saturating_add(1))
    }

    #[inline(always)]
    pub(super) fn contains(&self, hash: u64, key: &[u8]) -> bool {
        self.table.value(hash, key).is_some()
    }

    /// Considers an entry that has been read from a run.
    #[inline(always)]
    pub(super) fn offer<L: Layout>(&mut self, entry: Frame<'_>, hasher: &impl KeyHasher) {
        self.offers = self.offers.wrapping_add(1);
        let is_wanted =
            self.hits > self.table.held_keys() || self.offers.is_multiple_of(OFFERS_PER_SAMPLE);
        // Only a forged block has other widths, which the table could not take.
        if is_wanted && L::check_widths(entry.key, entry.value).is_ok() {
            self.add(entry, hasher);
        }
    }

    #[inline(never)]
    fn add(&mut self, entry: Frame<'_>, hasher: &impl KeyHasher) {
        if !self.table.set(hasher.hash(entry.key), entry.key, entry.value, hasher) {
            self.clear();
            self.was_refused = true;
        }
    }

    /// Whether the pool has refused it memory since the last call of this.
    pub(super) fn take_refusal(&mut self) -> bool {
        mem::take(&mut self.was_refused)
    }

    /// Empties it, and returns the bytes that this has freed.
    #[inline(never)]
    pub(super) fn clear(&mut self) -> usize {
        let bytes = self.table.held_bytes();
        self.table.reset();
        (self.hits, self.was_refused) = (0, false);
        bytes.saturating_sub(self.table.held_bytes())
    }
}
