//! A run's Bloom filter, which spares a lookup the read of a run that lacks its key.
//!
//! A key's bits all lie in one word, and words are in the order of ranks. So a lookup misses the
//! cache once, and building a filter writes it from start to end.

use super::{reader::Position, run::part_of};
use crate::{cpu::prefetch, memory::Page};

/// The default has no memory, and rules nothing out.
#[derive(Default)]
pub(super) struct Filter {
    words: Page,
    /// Whether a key sets four bits, or only two, which is better in a crowded filter.
    is_roomy: bool,
    /// While it is being built from a complete run: how far that has been read.
    pub(super) building: Option<Position>,
    /// The lookups that have read the run in vain since a filter was last considered.
    pub(super) misses: u64,
}

impl Filter {
    /// An empty filter for `keys`.
    pub(super) fn new(words: Page, keys: u64) -> Self {
        let is_roomy = words.len() as u64 * 8 >= keys * 6;
        Self { words, is_roomy, building: None, misses: 0 }
    }

    /// Marks the filter as still to be filled from its run. It rules nothing out until then.
    pub(super) fn unbuilt(self) -> Self {
        Self { building: Some(Position::default()), ..self }
    }

    pub(super) fn bytes(&self) -> usize {
        self.words.len()
    }

    /// The number of a rank's word, and its bits there.
    #[inline(always)]
    fn place(&self, rank: u64) -> (usize, u64) {
        let bit = |number: u32| 1 << ((rank >> (6 * number)) % 64);
        let bits = bit(0) | bit(1) | if self.is_roomy { bit(2) | bit(3) } else { 0 };
        (part_of(rank, self.words.view::<u64>().len() as u64) as usize, bits)
    }

    #[inline(always)]
    pub(super) fn add(&mut self, rank: u64) {
        let (number, bits) = self.place(rank);
        if let Some(word) = self.words.view_mut::<u64>().get_mut(number) {
            *word |= bits;
        }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, rank: u64) {
        prefetch(self.words.view::<u64>().as_ptr().wrapping_add(self.place(rank).0));
    }

    #[inline(always)]
    pub(super) fn rules_out(&self, rank: u64) -> bool {
        let (number, bits) = self.place(rank);
        let word = self.words.view::<u64>().get(number);
        self.building.is_none() && word.is_some_and(|word| word & bits != bits)
    }
}
