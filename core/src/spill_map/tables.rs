//! The tables of recent changes, behind one trait for both row layouts.

use core::ops::Range;

use super::run::rank_of;
use crate::{
    block::{Fixed, Frame, Layout, Variable},
    bytes::{array_at, put},
    error::Result,
    map::{FixedTable, KeyHasher, MAX_RECORD_BYTES, Prefetch, Table},
    memory::{Address, Pool, Request},
    merge::quicksort,
};

/// What a table holds without growing. A flush of less would mostly write padding.
const FIRST_BYTES: usize = 4 << 10;
const FIRST_SLOTS: usize = 128;
/// How far ahead of a flush the records are prefetched.
const LOOKAHEAD: usize = 16;

/// A row layout that a map can have.
pub(super) trait MapLayout: Layout {
    type Table: Recent;
}

impl MapLayout for Variable {
    type Table = Table;
}

impl<const KEY: usize, const VALUE: usize> MapLayout for Fixed<KEY, VALUE> {
    type Table = FixedTable<KEY, VALUE>;
}

/// A table with one value for each key. It can become a numbered *list* of its entries, and sort
/// that, with no more memory. Keys and values must have its widths, if it has any.
pub(super) trait Recent: Prefetch + Send + Sized + 'static {
    /// The bytes that `empty` takes.
    fn reserve() -> usize;

    fn empty(pool: &Pool) -> Result<Self>;

    fn held_bytes(&self) -> usize;

    fn held_keys(&self) -> usize;

    fn value(&self, hash: u64, key: &[u8]) -> Option<&[u8]>;

    /// Sets the value of `key`. After a refusal, which is `false`, the table may have lost the old
    /// value, and can only be listed.
    fn set(&mut self, hash: u64, key: &[u8], value: &[u8], hasher: &impl KeyHasher) -> bool;

    /// Becomes a list of the entries that `keep` accepts, and returns their number. It is a table
    /// again only after `reset`.
    fn list(&mut self, keep: impl Fn(Frame<'_>) -> bool) -> usize;

    fn listed(&self, numbers: Range<usize>) -> impl Iterator<Item = Frame<'_>>;

    /// Sorts a part of the list by rank, and equal ranks by key.
    fn sort(&mut self, numbers: Range<usize>, hasher: &impl KeyHasher);

    /// Becomes an empty table, and frees all that it did not start with.
    fn reset(&mut self);
}

/// The list lies in the index's memory. Each word has an entry's address in its low bits, and
/// `sort` puts the high bits of the entry's rank above that.
impl Recent for Table {
    fn reserve() -> usize {
        // The last part is its list of pages.
        FIRST_BYTES + FIRST_SLOTS * size_of::<u64>() + 64
    }

    fn empty(pool: &Pool) -> Result<Self> {
        Self::dense(pool, FIRST_BYTES, FIRST_SLOTS)
    }

    #[inline(always)]
    fn held_bytes(&self) -> usize {
        self.bytes()
    }

    fn held_keys(&self) -> usize {
        self.key_count()
    }

    #[inline(always)]
    fn value(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        self.get(hash, key)
    }

    #[inline(always)]
    fn set(&mut self, hash: u64, key: &[u8], value: &[u8], _: &impl KeyHasher) -> bool {
        let place = self.locate(hash, key);
        let Some(address) = place.last else {
            return self.append(place, key, value, Request::Optional).is_ok();
        };
        let (room, len) = self.records.room_mut(address);
        let room_bytes = room.len();
        if value.len() == len
            || value.len() <= room_bytes && self.records.set_len(address, value.len())
        {
            put(self.records.room_mut(address).0, value);
            return true;
        }
        // With room to grow, a value that keeps changing leaves few dead records behind.
        let room = (value.len() + value.len() / 2).min(MAX_RECORD_BYTES - key.len());
        self.replace(place, key, value, room, Request::Optional).is_ok()
    }

    fn list(&mut self, keep: impl Fn(Frame<'_>) -> bool) -> usize {
        let (words, records) = self.index_as_words_mut();
        let kept = records.iter().filter(|(_, entry)| keep(Frame::new(entry.key(), entry.value())));
        words.iter_mut().zip(kept).map(|(word, (address, _))| *word = address.0).count()
    }

    #[inline(always)]
    fn listed(&self, numbers: Range<usize>) -> impl Iterator<Item = Frame<'_>> {
        let words = &self.index_as_words()[numbers];
        words.iter().enumerate().map(move |(number, &word)| {
            if let Some(&ahead) = words.get(number + LOOKAHEAD) {
                self.records.prefetch(address_in(ahead));
            }
            let entry = self.records.get(address_in(word));
            Frame::new(entry.key(), entry.value())
        })
    }

    fn sort(&mut self, numbers: Range<usize>, hasher: &impl KeyHasher) {
        let (words, records) = self.index_as_words_mut();
        let (words, key) = (&mut words[numbers], |word| records.get(address_in(word)).key());
        let rank = |word| rank_of(hasher.hash(key(word)));
        words.iter_mut().for_each(|word| *word |= rank(*word) >> Address::BITS << Address::BITS);
        quicksort::sort(words, |a, b| match (a ^ b) >> Address::BITS {
            0 => (rank(a), key(a)) < (rank(b), key(b)),
            _ => a < b,
        });
    }

    fn reset(&mut self) {
        self.shrink();
    }
}

#[inline(always)]
fn address_in(word: u64) -> Address {
    Address(word % (1 << Address::BITS))
}

/// The list lies in the first slots.
impl<const KEY: usize, const VALUE: usize> Recent for FixedTable<KEY, VALUE> {
    fn reserve() -> usize {
        Self::first_bytes(FIRST_BYTES)
    }

    fn empty(pool: &Pool) -> Result<Self> {
        Self::new(pool, FIRST_BYTES)
    }

    #[inline(always)]
    fn held_bytes(&self) -> usize {
        self.bytes()
    }

    fn held_keys(&self) -> usize {
        self.key_count()
    }

    #[inline(always)]
    fn value(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        self.get(hash, key.try_into().ok()?).map(|value| &value[..])
    }

    #[inline(always)]
    fn set(&mut self, hash: u64, key: &[u8], value: &[u8], hasher: &impl KeyHasher) -> bool {
        let (key, value) = (array_at(key, 0), array_at(value, 0));
        loop {
            let probe = self.probe(hash, &key);
            if probe.is_found {
                *self.value_mut(probe.slot) = value;
                return true;
            } else if self.try_insert(probe, key, value) {
                return true;
            } else if self.grow(Request::Optional, |key| hasher.hash(key)).is_err() {
                return false;
            }
        }
    }

    fn list(&mut self, keep: impl Fn(Frame<'_>) -> bool) -> usize {
        let (len, mut kept) = (self.compact(), 0);
        let slots = self.view_mut();
        for number in 0..len {
            slots[kept] = slots[number];
            kept += usize::from(keep(Frame::new(&slots[kept].key, &slots[kept].value)));
        }
        kept
    }

    #[inline(always)]
    fn listed(&self, numbers: Range<usize>) -> impl Iterator<Item = Frame<'_>> {
        self.view()[numbers].iter().map(|slot| Frame::new(&slot.key, &slot.value))
    }

    fn sort(&mut self, numbers: Range<usize>, hasher: &impl KeyHasher) {
        quicksort::sort(&mut self.view_mut()[numbers], |a, b| {
            let (rank_a, rank_b) = (rank_of(hasher.hash(&a.key)), rank_of(hasher.hash(&b.key)));
            if rank_a == rank_b { a.key < b.key } else { rank_a < rank_b }
        });
    }

    fn reset(&mut self) {
        self.shrink();
    }
}
