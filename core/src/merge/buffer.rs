//! Records in memory that wait to be sorted, with a word of sorting space for each key.

use core::mem;

use crate::{
    error::Result,
    map::{Records, Table},
    memory::{Page, Pool, Request},
};

pub(crate) struct SortBuffer {
    pub(super) records: Records,
    pub(super) words: Page,
    /// The first sorting space, set aside while `words` is larger, so that shrinking needs no memory.
    first_words: Page,
    pub(super) keys: usize,
    pool: Pool,
}

impl SortBuffer {
    /// Takes over a table's records, and its index as sorting space. Both are charged to `pool`.
    pub(crate) fn new(table: Table, pool: &Pool) -> Self {
        let keys = table.key_count();
        let (records, words) = table.into_parts(pool);
        Self { records, words, first_words: Page::default(), keys, pool: pool.clone() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys == 0
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: &[u8], request: Request) -> Result<()> {
        if self.keys == self.words.view::<u64>().len() {
            self.grow(request)?;
        }
        self.records.append(key, value, request)?;
        self.keys += 1;
        Ok(())
    }

    #[cold]
    fn grow(&mut self, request: Request) -> Result<()> {
        let larger = Page::new(&self.pool, self.words.len().saturating_mul(2), request)?;
        let old = mem::replace(&mut self.words, larger);
        if self.first_words.is_empty() {
            self.first_words = old;
        }
        Ok(())
    }

    /// Empties the buffer, and keeps its memory for reuse.
    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.keys = 0;
    }

    /// Empties the buffer, and frees all that it did not start with.
    pub(super) fn shrink(&mut self) {
        if !self.first_words.is_empty() {
            self.words = mem::take(&mut self.first_words);
        }
        self.records.free();
        self.keys = 0;
    }
}
