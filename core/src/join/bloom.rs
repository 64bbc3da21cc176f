//! A Bloom filter of the keys of spilled shards. A probe row that it rules out is not deferred.
//!
//! It is filled once from the runs, and has room for all keys, so a later eviction only adds its own.
//! A key has three bits of one word, so a test is one cache miss. The words are in the order of the
//! partitions, so filling the filter from one run after another stays in cache.

use crate::{
    cpu::prefetch,
    memory::{Page, Pool, Request},
    partition::first_level_partition,
};

/// With this many bits a key, about 1 absent key in 100 passes.
const MOST_BITS_PER_KEY: u64 = 16;
/// With this many, about 1 absent key in 6 passes.
const LEAST_BITS_PER_KEY: u64 = 4;
const CACHED_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct BloomFilter {
    words: Page,
}

impl BloomFilter {
    /// An empty filter for `keys`, if a useful one fits in `room` and the pool grants it.
    pub(super) fn new(pool: &Pool, room: usize, keys: u64) -> Option<Self> {
        let most_words = room.min(u32::MAX as usize) as u64 / 8;
        let words = (keys * MOST_BITS_PER_KEY / 64 + 1).min(most_words);
        if words <= keys * LEAST_BITS_PER_KEY / 64 {
            return None;
        }
        Some(Self { words: Page::new(pool, words as usize * 8, Request::Optional).ok()? })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The number of the word of `hash`, and its bits there.
    #[inline(always)]
    fn place(&self, hash: u64) -> (usize, u64) {
        let mixed = hash.wrapping_mul(0xd6e8_feb8_6659_fd93);
        let bits = 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63);
        (first_level_partition(hash, self.words.len() / 8), bits)
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, hash: u64) {
        let (number, bits) = self.place(hash);
        if let Some(word) = self.words.view_mut::<u64>().get_mut(number) {
            *word |= bits;
        }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        let words = self.words.view::<u64>();
        prefetch(words.as_ptr().wrapping_add(self.place(hash).0.min(words.len())));
    }

    pub(super) fn fits_in_cache(&self) -> bool {
        self.words.len() <= CACHED_BYTES
    }

    #[inline(always)]
    pub(super) fn may_contain(&self, hash: u64) -> bool {
        let (number, bits) = self.place(hash);
        let word = self.words.view::<u64>().get(number);
        word.unwrap_or(&u64::MAX) & bits == bits
    }
}
