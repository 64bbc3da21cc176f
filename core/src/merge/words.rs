//! Sorts rows without moving them, through one word for each.
//!
//! ```text
//! | a few bytes of the key | unused | bytes left (3 bits) | the row's address |
//! ```
//!
//! Sorting the words as numbers sorts the rows by those bytes, and reads no row. Addresses rise
//! with time, so equal keys stay in order. Words that tie while their keys go on get the keys'
//! next bytes, and are sorted again.

use super::{
    order::{shared_len, word_at},
    quicksort,
};

/// How many words ahead a row is prefetched.
pub(super) const LOOKAHEAD: usize = 12;
/// How often ties get the next bytes of their keys, before whole keys are compared.
const LEVELS: usize = 8;
/// A word says how many bytes of the key are left, up to one more than it holds.
const LEFT_BITS: u32 = 3;

/// The rows that are being sorted.
pub(super) trait Keys {
    fn key(&self, address: u64) -> &[u8];

    /// Only rows that may be out of cache need this.
    #[inline(always)]
    fn prefetch(&self, _address: u64) {}
}

/// How a word is divided, which depends on the greatest address.
#[derive(Clone, Copy)]
pub(super) struct WordFormat {
    address_bits: u32,
    key_bytes: usize,
}

impl WordFormat {
    #[inline(always)]
    pub(super) const fn new(address_bits: u32) -> Self {
        let key_bytes = (u64::BITS - LEFT_BITS - address_bits) as usize / 8;
        Self { address_bits, key_bytes: if key_bytes < 6 { key_bytes } else { 6 } }
    }

    #[inline(always)]
    pub(super) fn address(self, word: u64) -> u64 {
        word & ((1 << self.address_bits) - 1)
    }

    /// Sorts `words`, which start as addresses, by the bytes of their keys. `sort` sorts words as
    /// numbers.
    #[inline(always)]
    pub(super) fn sort_by_bytes(
        self,
        words: &mut [u64],
        keys: &impl Keys,
        mut sort: impl FnMut(&mut [u64]),
    ) {
        // The nested groups of ties: where each ends, and how many bytes it is sorted by.
        let mut groups = heapless::Vec::<(usize, usize), LEVELS>::new();
        let Some(depth) = self.load(words, keys, 0) else { return };
        sort(words);
        let _fits = groups.push((words.len(), depth));
        let mut start = 0;
        while let Some(&(end, depth)) = groups.last() {
            let Some(ties) = self.first_ties(&words[start..end]) else {
                groups.pop();
                start = end;
                continue;
            };
            let (first, end) = (start + ties.start, start + ties.end);
            let ties = &mut words[first..end];
            start = end;
            if groups.is_full() {
                let rest = |word| (&keys.key(self.address(word))[depth..], word);
                quicksort::sort(ties, |a, b| rest(a) < rest(b));
            } else if let Some(depth) = self.load(ties, keys, depth) {
                let _fits = groups.push((end, depth));
                sort(ties);
                start = first;
            }
        }
    }

    /// The first stretch of sorted words that tie although their keys go on.
    #[inline(always)]
    fn first_ties(self, words: &[u64]) -> Option<core::ops::Range<usize>> {
        let head = |word: u64| word >> self.address_bits;
        let goes_on = |word| head(word) % (1 << LEFT_BITS) > self.key_bytes as u64;
        let start = words.array_windows().position(|&[a, b]| (head(a) == head(b)) & goes_on(a))?;
        let len = words[start..].iter().take_while(|&&word| head(word) == head(words[start]));
        Some(start..start + len.count())
    }

    /// Gives words whose keys agree before `depth` the first bytes in which those may differ.
    /// Returns the depth after these bytes, or `None` if the keys are all equal.
    #[inline(always)]
    fn load(self, words: &mut [u64], keys: &impl Keys, mut depth: usize) -> Option<usize> {
        let mut others = words.iter().map(|&word| keys.key(self.address(word)));
        let first = others.next().unwrap_or_default();
        let (mut shared, mut longest) = (first.len(), first.len());
        while shared > depth
            && let Some(other) = others.next()
        {
            shared = shared.min(shared_len(first, other, depth));
            longest = longest.max(other.len());
        }
        if shared == longest && shared > depth {
            return None;
        }
        depth = shared;

        for position in 0..words.len() {
            if let Some(&ahead) = words.get(position + LOOKAHEAD) {
                keys.prefetch(self.address(ahead));
            }
            let address = self.address(words[position]);
            let key = keys.key(address);
            let bytes = word_at(key, depth) & !(u64::MAX >> (8 * self.key_bytes));
            let left = (key.len() - depth).min(self.key_bytes + 1) as u64;
            words[position] = bytes | left << self.address_bits | address;
        }
        Some(depth + self.key_bytes)
    }
}
