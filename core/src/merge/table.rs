//! Sorts a table where it is, and takes no memory: its index becomes the words of the sort.

use core::iter;

use super::{
    order::Order,
    quicksort,
    words::{Keys, LOOKAHEAD, WordFormat},
};
use crate::{
    block::Frame,
    map::{Records, Table, ValueCursor},
    memory::{Address, Page, Pool},
};

/// A table's records, one word for each key, and the place of the next row.
pub(crate) struct SortedTable {
    records: Records,
    words: Page,
    keys: usize,
    next_word: usize,
    values: ValueCursor,
}

impl Keys for Records {
    #[inline(always)]
    fn key(&self, address: u64) -> &[u8] {
        self.get(Address(address)).key()
    }

    #[inline(always)]
    fn prefetch(&self, address: u64) {
        Records::prefetch(self, Address(address));
    }
}

impl SortedTable {
    /// Takes over `table`, and charges it to `pool`. It is in order only after `sort`.
    pub(crate) fn new(table: Table, pool: &Pool) -> Self {
        let keys = table.key_count();
        let (records, words) = table.into_parts(pool);
        Self { records, words, keys, next_word: 0, values: ValueCursor::default() }
    }

    #[inline(never)]
    pub(crate) fn sort(&mut self, order: &Order) {
        let (words, records) = (&mut self.words.view_mut()[..self.keys], &self.records);
        let lasts = records.iter().filter(|(_, record)| record.is_last());
        words.iter_mut().zip(lasts).for_each(|(word, (address, _))| *word = address.0);
        let Some(compare) = order.custom() else {
            let sort = |words: &mut [u64]| quicksort::sort(words, |a, b| a < b);
            return WordFormat::new(records.address_bits()).sort_by_bytes(words, records, sort);
        };
        // Keys that the user's order calls equal come in the order of their first values.
        let first = |word| records.values(Address(word)).address();
        quicksort::sort(words, |a, b| {
            let keys = compare(records.key(a), records.key(b));
            keys.then_with(|| first(a).cmp(&first(b))).is_lt()
        });
    }

    /// Takes the next rows.
    #[inline]
    pub(crate) fn rows(&mut self) -> impl Iterator<Item = Frame<'_>> {
        let Self { records, words, keys, next_word, values } = self;
        let (records, words) = (&*records, &words.view::<u64>()[..*keys]);
        let format = WordFormat::new(records.address_bits());
        iter::from_fn(move || {
            if values.address().is_none() {
                *values = records.values(Address(format.address(*words.get(*next_word)?)));
                *next_word += 1;
                if let Some(&ahead) = words.get(*next_word + LOOKAHEAD) {
                    records.prefetch(Address(format.address(ahead)));
                }
            }
            values.next(records).map(|record| Frame::new(record.key(), record.value()))
        })
    }
}
