//! Batches. A batch is cut into chunks, and each chunk takes two passes:
//!
//! 1. The keys that the tables and the cache lack are sorted by rank and looked up in the runs, so
//!    that neighbours share a read. What is found is noted.
//! 2. Each call is made in its turn, with its note in place of a lookup in the runs.
//!
//! The first pass only saves time. A key with no note is looked up alone, as are all keys when the
//! pool has no memory for notes.

use super::{
    policy,
    run::{Totals, rank_of},
    runs::Wanted,
    state::State,
    tables::MapLayout,
};
use crate::{
    block::Frame,
    bytes::put,
    error::{Failure, Result},
    map::{KeyHasher, pipeline},
    memory::{Page, PoolVec, Request},
    merge::quicksort,
};

/// A smaller chunk gets no first pass, since so few keys seldom share a read.
const MIN_CHUNK_KEYS: usize = 64;
const MAX_CHUNK_KEYS: usize = 1 << 20;
/// The most keys of a chunk that has no notes. After these, memory for notes is asked for again.
const PLAIN_CHUNK_KEYS: usize = 1 << 12;

/// What the runs have of a key.
#[derive(Clone, Copy)]
enum Note {
    Unknown,
    Absent,
    /// Its value is the `len` bytes at `start` in the chunk's `values`.
    Present {
        start: u32,
        len: u32,
    },
}

#[derive(Default)]
struct Chunk {
    len: usize,
    /// One for each key, or none.
    notes: PoolVec<Note>,
    values: Page,
}

impl Chunk {
    #[inline(always)]
    fn note(&self, number: usize) -> Note {
        self.notes.get(number).copied().unwrap_or(Note::Unknown)
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> State<H, L> {
    #[inline]
    pub(super) fn get_batch<K: AsRef<[u8]>>(
        &mut self,
        keys: &[K],
        mut found: impl FnMut(usize, Option<&[u8]>),
        applied: &mut usize,
    ) -> Result<(), Failure> {
        while let (first, rest @ [_, ..]) = (*applied, &keys[*applied..]) {
            let chunk = self.look_ahead(rest, K::as_ref, true)?;
            self.each_hashed(
                &rest[..chunk.len],
                K::as_ref,
                applied,
                |state, number, hash, key| {
                    Self::admit_key(key.as_ref())?;
                    state.end_call()?;
                    let value = match chunk.note(number) {
                        Note::Unknown => state.get(hash, key.as_ref())?,
                        Note::Absent => None,
                        Note::Present { start, len } => {
                            Some(&chunk.values[start as usize..][..len as usize])
                        }
                    };
                    found(first + number, value);
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn insert_if_absent_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        records: &[(K, V)],
        mut inserted: impl FnMut(usize, bool),
        answer: &mut Page,
        applied: &mut usize,
    ) -> Result<(), Failure> {
        while let (first, rest @ [_, ..]) = (*applied, &records[*applied..]) {
            let chunk = self.look_ahead(rest, key_of, false)?;
            let flushes = self.upkeep.flushes;
            self.each_hashed(
                &rest[..chunk.len],
                key_of,
                applied,
                |state, number, hash, record| {
                    let record = Frame::new(record.0.as_ref(), record.1.as_ref());
                    state.admit(record, answer)?;
                    let is_new = match chunk.note(number) {
                        Note::Present { .. } => false,
                        // A flush may have moved an earlier record of the chunk, with this key, to a run.
                        Note::Absent if state.upkeep.flushes == flushes => {
                            state.get_recent(hash, record.key).flatten().is_none()
                        }
                        _ => state.get(hash, record.key)?.is_none(),
                    };
                    if is_new {
                        state.insert(hash, record, false)?;
                    }
                    state.end_call()?;
                    inserted(first + number, is_new);
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Calls `apply` with each item's number and hash, and prefetches the table meanwhile.
    #[inline(always)]
    fn each_hashed<T>(
        &mut self,
        items: &[T],
        key: impl Fn(&T) -> &[u8],
        applied: &mut usize,
        apply: impl FnMut(&mut Self, usize, u64, &T) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let hash = |state: &Self, item: &&T| state.hasher.hash(key(item));
        let outcome =
            pipeline(self, |state| &*state.entries, items.iter(), hash, |_, _, _| false, apply);
        // The items are still in the caller's slice, so a refusal loses none.
        *applied += outcome.as_ref().map_or_else(|stopped| stopped.applied, |&count| count);
        outcome.map(drop).map_err(|stopped| stopped.reason)
    }

    /// The first pass, over as many of `items` as there is memory for.
    #[inline(never)]
    fn look_ahead<T>(
        &mut self,
        items: &[T],
        key: impl Fn(&T) -> &[u8],
        keeps_values: bool,
    ) -> Result<Chunk, Failure> {
        let Some((mut chunk, mut wanted)) = self.start_chunk(items.len(), keeps_values)? else {
            return Ok(Chunk { len: items.len().min(PLAIN_CHUNK_KEYS), ..Chunk::default() });
        };
        self.each_hashed(&items[..chunk.len], &key, &mut 0, |state, number, hash, item| {
            let key = key(item);
            if state.get_recent(hash, key).is_some() || state.cache.contains(hash, key) {
                chunk.notes.push_within_capacity(Note::Unknown);
            } else {
                chunk.notes.push_within_capacity(Note::Absent);
                wanted.push_within_capacity(Wanted { rank: rank_of(hash), number });
            }
            Ok(())
        })?;
        quicksort::sort(&mut wanted, |a, b| a.rank < b.rank);

        let mut filled = 0;
        let note = |number: usize, value: &[u8]| {
            self.cache.offer::<L>(Frame::new(key(&items[number]), value), &self.hasher);
            let value = if keeps_values { value } else { &[] };
            chunk.notes[number] = if value.len() > chunk.values.len() - filled {
                Note::Unknown
            } else {
                put(&mut chunk.values[filled..], value);
                filled += value.len();
                Note::Present { start: (filled - value.len()) as u32, len: value.len() as u32 }
            };
        };
        self.runs.get_sorted(&mut wanted, |number| key(&items[number]), note)?;
        Ok(chunk)
    }

    /// Takes the memory for a chunk of up to `keys`, if a first pass is worthwhile and it can be had.
    #[inline(never)]
    fn start_chunk(
        &mut self,
        keys: usize,
        keeps_values: bool,
    ) -> Result<Option<(Chunk, PoolVec<Wanted>)>> {
        if self.runs.is_empty() || keys < MIN_CHUNK_KEYS {
            return Ok(None);
        }
        let totals = Totals::of(self.runs.stack());
        let mean_bytes = totals.record_bytes.div_ceil(totals.frames.max(1)) as usize;
        let (value_bytes, share) = (if keeps_values { mean_bytes } else { 0 }, self.pool.share());
        let key_bytes = size_of::<Note>() + size_of::<Wanted>() + value_bytes;
        let len = keys.min(policy::batch_bytes(share) / key_bytes).min(MAX_CHUNK_KEYS);
        if len < MIN_CHUNK_KEYS {
            return Ok(None);
        }
        let pool = self.pool.clone();
        let take = || -> Result<_> {
            let notes = PoolVec::with_capacity(&pool, len, Request::Optional)?;
            let values = Page::new(&pool, len * value_bytes, Request::Optional)?;
            let wanted = PoolVec::with_capacity(&pool, len, Request::Optional)?;
            Ok((Chunk { len, notes, values }, wanted))
        };
        let memory = match take() {
            Err(_) if self.make_way()? => take().ok(),
            memory => memory.ok(),
        };
        // The chunk's lookups are made all at once, so the steps of upkeep that would go with them
        // are taken now. The first round finishes merges, which would drop filters, and the second
        // builds the filters that these lookups will need.
        let mut steps = 0..len;
        for lookups in [0, len] {
            self.runs.expect_lookups(lookups);
            while steps.next().is_some() && self.step_for_call()? {}
        }
        Ok(memory)
    }
}

#[inline(always)]
fn key_of<K: AsRef<[u8]>, V>((key, _): &(K, V)) -> &[u8] {
    key.as_ref()
}
