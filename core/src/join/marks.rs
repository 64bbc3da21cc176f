//! A mark for each row of a table, in a join that gives build rows alone.
//!
//! A row is marked once it is *settled*: it has had a match, or has been given as unmatched. Probes
//! share a table, so they set marks atomically, and only the one that sets a mark gives its row.
//!
//! There is one bit for every eight bytes of the table's rows, page after page. A row's mark is the
//! bit of its first eight bytes.

use crate::{
    error::Result,
    memory::{
        Address, Pool, PoolVec, Request,
        sync::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

const WORD_BITS: usize = usize::BITS as usize;
/// The most that a table's first page may have. It is reserve, so its marks need no memory either.
pub(super) const MAX_FIRST_PAGE_BYTES: usize = 512;
const FIRST_WORDS: usize = MAX_FIRST_PAGE_BYTES / Address::ALIGN / WORD_BITS;

#[derive(Default)]
pub(super) struct Marks {
    first_words: [AtomicUsize; FIRST_WORDS],
    later_words: PoolVec<AtomicUsize>,
    /// The first bit of each page but the first.
    page_starts: PoolVec<usize>,
    /// The bit of the next row.
    end: usize,
    /// Whether a mark has been set that the rows' run does not have.
    has_changed: AtomicBool,
}

impl Marks {
    pub(super) fn bytes(&self) -> usize {
        self.later_words.bytes() + self.page_starts.bytes()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// Makes room for the mark of one more row, which may start a page.
    #[inline]
    pub(super) fn reserve(&mut self, pool: &Pool, may_start_page: bool) -> Result<()> {
        while FIRST_WORDS + self.later_words.len() <= self.end / WORD_BITS {
            self.later_words.push_growing(AtomicUsize::new(0), pool, Request::Optional)?;
        }
        if may_start_page {
            self.page_starts.push_growing(0, pool, Request::Optional)?;
            self.page_starts.pop();
        }
        Ok(())
    }

    /// Adds the mark of a row of `bytes` that has been appended to `page`.
    #[inline]
    pub(super) fn push(&mut self, page: usize, bytes: usize, is_set: bool) {
        if page > self.page_starts.len() {
            self.page_starts.push_within_capacity(self.end);
        }
        if is_set {
            let (word, mask) = self.word(self.end);
            word.fetch_or(mask, Relaxed);
        }
        self.end += bytes / Address::ALIGN;
    }

    #[inline]
    fn word(&self, bit: usize) -> (&AtomicUsize, usize) {
        let number = bit / WORD_BITS;
        let later = || &self.later_words[number - FIRST_WORDS];
        (self.first_words.get(number).unwrap_or_else(later), 1 << (bit % WORD_BITS))
    }

    #[inline]
    fn word_of(&self, (page, offset): (usize, usize)) -> (&AtomicUsize, usize) {
        let start = page.checked_sub(1).map_or(0, |later| self.page_starts[later]);
        self.word(start + offset / Address::ALIGN)
    }

    /// Whether the row at this page and offset is marked.
    #[inline]
    pub(super) fn get(&self, place: (usize, usize)) -> bool {
        let (word, mask) = self.word_of(place);
        word.load(Relaxed) & mask != 0
    }

    /// Marks a row, and returns whether this call was the first to.
    #[inline]
    pub(super) fn set(&self, place: (usize, usize)) -> bool {
        // A load leaves the cache line shared among the probes, where a store would not.
        let (word, mask) = self.word_of(place);
        let is_first = word.load(Relaxed) & mask == 0 && word.fetch_or(mask, Relaxed) & mask == 0;
        if is_first && !self.has_changed() {
            self.has_changed.store(true, Relaxed);
        }
        is_first
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed.load(Relaxed)
    }

    /// Forgets every row, and keeps the memory for reuse.
    pub(super) fn clear(&mut self) {
        self.first_words.iter().for_each(|word| word.store(0, Relaxed));
        self.later_words.truncate(0);
        self.page_starts.truncate(0);
        self.has_changed.store(false, Relaxed);
        self.end = 0;
    }

    /// Forgets every row, and frees the memory.
    #[inline(never)]
    pub(super) fn free(&mut self) {
        *self = Self::default();
    }
}
