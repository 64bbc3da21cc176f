//! Sorts a buffer without moving a record or taking memory, through one word for each key.
//!
//! ```text
//! | a few bytes of the key | unused | bytes left (3 bits) | the record's address |
//! ```
//!
//! Sorting the words as numbers sorts the records by those bytes, and reads no record. Addresses
//! rise with time, so equal keys stay in order. Words that tie while their keys go on get the keys'
//! next bytes, and are sorted again.

use super::{
    SortBuffer,
    order::{Order, prefix},
    quicksort,
};
use crate::{
    block::Frame,
    map::{Records, ValueCursor},
    memory::Address,
};

/// How many words ahead a record is prefetched.
const LOOKAHEAD: usize = 12;
/// How often equal prefixes are replaced with the next bytes, before whole keys are compared.
const LEVELS: usize = 8;
/// A word says how many bytes of the key are left, up to one more than it holds.
const LEFT_BITS: u32 = 3;

/// The place of the next record in a sorted buffer.
pub(super) struct SortedWords {
    layout: WordLayout,
    next_word: usize,
    values: ValueCursor,
}

impl SortedWords {
    #[inline(never)]
    pub(super) fn sort(buffer: &mut SortBuffer, order: &Order) -> Self {
        let (words, records) = (&mut buffer.words.view_mut()[..buffer.keys], &buffer.records);
        let layout = WordLayout::new(records.address_bits());
        let lasts = records.iter().filter(|(_, record)| record.is_last());
        words.iter_mut().zip(lasts).for_each(|(word, (address, _))| *word = address.0);
        if order.is_by_bytes() {
            layout.sort_by_bytes(words, records);
        } else {
            // Keys that the user's order calls equal come in the order of their first values.
            let first = |word| records.values(layout.address(word)).address();
            quicksort::sort(words, |a, b| {
                let keys = order.compare(layout.key(records, a), layout.key(records, b));
                keys.then_with(|| first(a).cmp(&first(b))).is_lt()
            });
        }
        Self { layout, next_word: 0, values: ValueCursor::default() }
    }

    #[inline]
    pub(super) fn next<'a>(&mut self, buffer: &'a SortBuffer) -> Option<Frame<'a>> {
        if self.values.address().is_none() && self.next_word < buffer.keys {
            let address = |position| self.layout.address(buffer.words.view()[position]);
            if self.next_word + LOOKAHEAD < buffer.keys {
                buffer.records.prefetch(address(self.next_word + LOOKAHEAD));
            }
            self.values = buffer.records.values(address(self.next_word));
            self.next_word += 1;
        }
        self.values.next(&buffer.records).map(|record| Frame::new(record.key(), record.value()))
    }
}

/// From the high end: bytes of the key, how many were left, and the address.
#[derive(Clone, Copy)]
struct WordLayout {
    address_bits: u32,
    key_bytes: usize,
}

impl WordLayout {
    fn new(address_bits: u32) -> Self {
        let key_bytes = ((u64::BITS - LEFT_BITS - address_bits) / 8).min((1 << LEFT_BITS) - 2);
        Self { address_bits, key_bytes: key_bytes as usize }
    }

    #[inline]
    fn address(self, word: u64) -> Address {
        Address(word & ((1 << self.address_bits) - 1))
    }

    #[inline]
    fn key(self, records: &Records, word: u64) -> &[u8] {
        records.get(self.address(word)).key()
    }

    fn sort_by_bytes(self, words: &mut [u64], records: &Records) {
        // The ends of the nested groups that are sorted by prefix, and the key bytes that covers.
        let mut groups = heapless::Vec::<(usize, usize), LEVELS>::new();
        let _fits = groups.push((words.len(), self.sort_by_prefix(words, records, 0)));
        let mut start = 0;
        while let Some(&(end, depth)) = groups.last() {
            let Some(head) = words[start..end].first().map(|word| word >> self.address_bits) else {
                groups.pop();
                continue;
            };
            let len = words[start..end]
                .iter()
                .take_while(|&&word| word >> self.address_bits == head)
                .count();
            let tied = &mut words[start..start + len];
            let keys_go_on = head % (1 << LEFT_BITS) > self.key_bytes as u64;
            if len > 1 && keys_go_on {
                if !groups.is_full() {
                    let _fits =
                        groups.push((start + len, self.sort_by_prefix(tied, records, depth)));
                    continue;
                }
                let rest = |word| (&self.key(records, word)[depth..], word);
                quicksort::sort(tied, |a, b| rest(a) < rest(b));
            }
            start += len;
        }
    }

    /// Sorts words whose keys agree before `depth` by the first bytes in which they may differ.
    /// Returns the depth after those.
    fn sort_by_prefix(self, words: &mut [u64], records: &Records, depth: usize) -> usize {
        let depth = depth + self.common_len(words, records, depth);
        for position in 0..words.len() {
            if let Some(&ahead) = words.get(position + LOOKAHEAD) {
                records.prefetch(self.address(ahead));
            }
            let word = words[position];
            let rest = &self.key(records, word)[depth..];
            let bytes = prefix(rest) & !(u64::MAX >> (8 * self.key_bytes));
            let left = rest.len().min(self.key_bytes + 1) as u64;
            words[position] = bytes | left << self.address_bits | self.address(word).0;
        }
        quicksort::sort(words, |a, b| a < b);
        depth + self.key_bytes
    }

    /// How many bytes from `depth` on all of the keys share.
    fn common_len(self, words: &[u64], records: &Records, depth: usize) -> usize {
        let mut rests = words.iter().map(|&word| &self.key(records, word)[depth..]);
        let mut common = rests.next().unwrap_or_default();
        while !common.is_empty()
            && let Some(rest) = rests.next()
        {
            if !rest.starts_with(common) {
                common = &common[..common.iter().zip(rest).take_while(|(a, b)| a == b).count()];
            }
        }
        common.len()
    }
}
