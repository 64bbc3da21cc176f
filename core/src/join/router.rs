//! Hashes a few hundred rows of a buffer at a time, and sorts them by where their shard is.
//!
//! Each later pass is then a tight loop over one list. It knows the hashes ahead, so it can
//! prefetch, and the list is its progress, so it can stop anywhere.

use core::{iter, mem, num::NonZero, ops::Range};

use super::{
    bloom::BloomFilter,
    kind::{Alone, Rules},
};
use crate::{
    block::{Frame, FrameBuffer, Layout},
    error::Result,
    map::{KeyHasher, Prefetch},
    memory::{Pool, PoolVec, Request},
    operator::Sizing,
    partition::first_level_partition,
};

/// A bucket is prefetched this many rows ahead, and its record half as many.
const PREFETCH_ROWS: usize = 32;

/// Where outcomes alternate at random, this many rows are tested into one mask, which a second loop
/// then follows. A branch for each row would be mispredicted half of the time.
pub(super) const MASK_ROWS: usize = 64;
const MAX_ROWS: usize = 512;
pub(super) const MAX_SHARDS: usize = 16;

/// The positions of each shard's rows in a list.
pub(super) type ShardRanges = [Range<u16>; MAX_SHARDS];

/// A bit for each row of a list.
pub(super) type Masks = [u64; MAX_ROWS / MASK_ROWS];

/// A row of the buffer, with its hash.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub(super) hash: u64,
    pub(super) offset: u32,
    pub(super) shard: u16,
    /// Whether the row has met a match, if it is answered in more than one go.
    pub(super) is_matched: bool,
    /// Whether the row is flagged: it has had its results, and is kept only to mark the rows that
    /// it matches.
    pub(super) is_settled: bool,
}

impl Entry {
    /// Whether another match could change the row's own results.
    #[inline(always)]
    pub(super) fn wants_pairs(self, rules: Rules) -> bool {
        !self.is_settled && (rules.gives_pairs || rules.probe != Alone::None && !self.is_matched)
    }

    #[inline(always)]
    pub(super) fn row<L: Layout>(self, frames: &FrameBuffer<L>) -> Frame<'_> {
        match frames.at(self.offset as usize) {
            Some((row, _)) => row,
            None => unreachable!("rows stay in their buffer until the router releases them"),
        }
    }
}

/// A list of entries, in the order of their rows, which is used up from its front.
#[derive(Default)]
pub(super) struct Entries {
    all: PoolVec<Entry>,
    left: Range<usize>,
}

impl Entries {
    #[inline(always)]
    pub(super) fn left(&self) -> &[Entry] {
        &self.all[self.left.clone()]
    }

    pub(super) fn left_mut(&mut self) -> &mut [Entry] {
        &mut self.all[self.left.clone()]
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, count: usize) {
        self.left.start += count;
    }

    #[inline(always)]
    pub(super) fn take_all(&mut self) -> &[Entry] {
        &self.all[mem::take(&mut self.left)]
    }
}

#[derive(Default)]
pub(super) struct Router {
    /// The rows whose shard is in memory.
    pub(super) resident: Entries,
    /// The rows whose shard is on the store.
    pub(super) spilled: Entries,
    /// How many shards were on the store when the rows were last divided.
    spilled_shards: usize,
    /// The bytes at the front of the buffer that the lists were made from.
    pub(super) routed_bytes: usize,
}

impl Router {
    /// The most rows that are routed at once.
    pub(super) fn rows(sizing: &Sizing) -> usize {
        (sizing.block / 16).min(MAX_ROWS)
    }

    pub(super) fn reserve(sizing: &Sizing) -> usize {
        2 * Self::rows(sizing) * size_of::<Entry>()
    }

    pub(super) fn grow(&mut self, pool: &Pool, sizing: &Sizing, request: Request) -> Result<()> {
        for list in [&mut self.spilled.all, &mut self.resident.all] {
            if list.len() < Self::rows(sizing) {
                list.move_into(PoolVec::with_capacity(pool, Self::rows(sizing), request)?);
                while list.push(Entry::default()).is_ok() {}
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.resident.is_empty() && self.spilled.is_empty()
    }

    /// Pops the rows that are done with from `frames`, and forgets the others' entries. The spilled
    /// list must be empty.
    #[inline]
    pub(super) fn release<L: Layout>(&mut self, frames: &mut FrameBuffer<L>) {
        debug_assert!(self.spilled.is_empty());
        let routed_bytes = mem::take(&mut self.routed_bytes);
        let first_left = self.resident.take_all().first();
        frames.skip(first_left.map_or(routed_bytes, |entry| entry.offset as usize));
    }

    /// Releases the last rows, and hashes the next ones among `shards`. They all count as resident
    /// until they are [divided](Self::divide). Returns `false` if `frames` has no whole row.
    #[inline(never)]
    pub(super) fn route<L: Layout>(
        &mut self,
        frames: &mut FrameBuffer<L>,
        hasher: &impl KeyHasher,
        shards: usize,
    ) -> bool {
        self.release(frames);
        let (bytes, mut rest, mut len) = (frames.len(), frames.bytes(), 0);
        // After a refused `grow` one list may be the longer.
        for entry in self.resident.all.iter_mut().take(self.spilled.all.len()) {
            let Some((row, after)) = L::read(rest) else { break };
            let (hash, offset) = (hasher.hash(row.key), (bytes - rest.len()) as u32);
            let shard = if shards == 1 { 0 } else { first_level_partition(hash, shards) as u16 };
            *entry = Entry { hash, offset, shard, is_matched: false, is_settled: row.is_flagged };
            (rest, len) = (after, len + 1);
        }
        (self.resident.left, self.routed_bytes) = (0..len, bytes - rest.len());
        self.spilled_shards = 0;
        len > 0
    }

    /// Takes all the rows that have just been routed, each shard's together and in their order.
    pub(super) fn group_by_shard(&mut self) -> (&[Entry], ShardRanges) {
        let (entries, mut ranges) = (self.resident.take_all(), ShardRanges::default());
        entries.iter().for_each(|entry| ranges[usize::from(entry.shard)].end += 1);
        let mut start = 0;
        for range in &mut ranges {
            start += mem::replace(range, start..start).end;
        }
        for entry in entries {
            let end = &mut ranges[usize::from(entry.shard)].end;
            self.spilled.all[usize::from(*end)] = *entry;
            *end += 1;
        }
        (&self.spilled.all, ranges)
    }

    /// Moves the rows of the first `spilled_shards` to the spilled list, which is empty. Those that
    /// `filter` rules out are dropped, or stay if the join `keeps_unmatched`: their tables do not
    /// have them either. Returns how many it has ruled out.
    #[inline(never)]
    pub(super) fn divide(
        &mut self,
        spilled_shards: usize,
        shards: usize,
        filter: Option<&BloomFilter>,
        keeps_unmatched: bool,
    ) -> usize {
        debug_assert!(self.spilled.is_empty());
        if spilled_shards <= self.spilled_shards {
            return 0;
        }
        self.spilled_shards = spilled_shards;
        if spilled_shards == shards && filter.is_none() {
            mem::swap(&mut self.resident, &mut self.spilled);
            return 0;
        }
        let (mut on_store, mut absent) = (Masks::default(), Masks::default());
        let entries = self.resident.left();
        for (on_store, some) in on_store.iter_mut().zip(entries.chunks(MASK_ROWS)) {
            *on_store = match spilled_shards == shards {
                true => first_bits(some.len()),
                false => mask(some, |entry| usize::from(entry.shard) < spilled_shards),
            };
        }
        if let Some(filter) = filter {
            let hash = |number: usize, bit: usize| entries[number * MASK_ROWS + bit].hash;
            let prefetch = |number: usize| {
                let rows = on_store.get(number).filter(|_| !filter.fits_in_cache());
                set_bits(*rows.unwrap_or(&0)).for_each(|bit| filter.prefetch(hash(number, bit)));
            };
            // The filter's words are fetched one mask ahead of their tests.
            prefetch(0);
            for (number, absent) in absent.iter_mut().enumerate() {
                prefetch(number + 1);
                *absent = set_bits(on_store[number]).fold(0, |mask, bit| {
                    mask | u64::from(!filter.may_contain(hash(number, bit))) << bit
                });
            }
        }

        let (resident, spilled) = (&mut self.resident.all[..], &mut self.spilled.all[..]);
        let (left, mut resident_len, mut spilled_len) = (self.resident.left.clone(), 0, 0);
        for (start, (on_store, absent)) in
            left.clone().step_by(MASK_ROWS).zip(iter::zip(on_store, absent))
        {
            for bit in set_bits(on_store & !absent) {
                spilled[spilled_len] = resident[start + bit];
                spilled_len += 1;
            }
            let kept = if keeps_unmatched { absent } else { 0 };
            for bit in set_bits(first_bits(left.end - start) & !on_store | kept) {
                resident[resident_len] = resident[start + bit];
                resident_len += 1;
            }
        }
        (self.resident.left, self.spilled.left) = (0..resident_len, 0..spilled_len);
        absent.iter().map(|mask| mask.count_ones() as usize).sum()
    }
}

/// The mask of the first `count` rows, of which there is at least one.
#[inline(always)]
pub(super) fn first_bits(count: usize) -> u64 {
    u64::MAX >> MASK_ROWS.saturating_sub(count)
}

/// A bit for each of at most [`MASK_ROWS`] entries, which is set where `test` holds.
#[inline(always)]
fn mask(entries: &[Entry], test: impl Fn(&Entry) -> bool) -> u64 {
    entries.iter().rev().fold(0, |mask, entry| 2 * mask + u64::from(test(entry)))
}

/// The numbers of the bits that are set, from the lowest.
#[inline(always)]
pub(super) fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let number = NonZero::new(mask)?.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(number)
    })
}

/// Starts the cache misses of the entries some way after `position`, in a pass from the first.
#[inline(always)]
pub(super) fn prefetch(tables: &[impl Prefetch], entries: &[Entry], position: usize) {
    prefetch_buckets(tables, entries, position);
    if let Some(entry) = entries.get(position + PREFETCH_ROWS / 2) {
        tables[usize::from(entry.shard)].prefetch_record(entry.hash);
    }
}

/// As [`prefetch`], for inserts, most of which read no record.
#[inline(always)]
pub(super) fn prefetch_buckets(tables: &[impl Prefetch], entries: &[Entry], position: usize) {
    let table = |entry: &Entry| &tables[usize::from(entry.shard)];
    if position == 0 {
        for entry in entries.iter().take(PREFETCH_ROWS) {
            table(entry).prefetch_bucket(entry.hash);
        }
    }
    if let Some(entry) = entries.get(position + PREFETCH_ROWS) {
        table(entry).prefetch_bucket(entry.hash);
    }
}
