//! A piece: rows packed in one page, in the order in which they came until it is sorted.
//!
//! A piece and the scratch space for sorting it fit a processor's cache, and sorting one is a
//! bounded amount of work.

use core::{iter, marker::PhantomData, mem};

use super::{
    order::{Order, compare_bytes},
    quicksort,
    radix::{MAX_WORDS, Radix},
    source::Source,
    words::{Keys, WordFormat},
};
use crate::{
    block::{Columns, Frame, Layout},
    bytes::put,
    memory::{Page, cast_mut},
    operator::Budget,
};

/// The longest piece, except for one of a single row.
pub(super) const MAX_PIECE_BYTES: usize = 512 << 10;
/// An address is a row's offset in its piece.
const FORMAT: WordFormat = WordFormat::new(MAX_PIECE_BYTES.ilog2());
/// A piece has at most one row for this many bytes, which bounds the words of its sort.
const MIN_ROW_BYTES: usize = size_of::<u64>();
/// In no layout is [`scratch_bytes`] more than this many times a piece.
pub(super) const SCRATCH_PER_BYTE: usize = 3;

/// The most rows in a piece of `bytes`.
fn max_rows<L: Layout>(bytes: usize) -> usize {
    let row_bytes = L::WIDTHS.map_or(0, |(key, value)| key + value);
    (bytes / row_bytes.max(MIN_ROW_BYTES)).clamp(1, MAX_WORDS)
}

/// The scratch space for sorting a piece of `bytes`: the words, the counters, and a copy of the
/// words or of the rows.
pub(super) fn scratch_bytes<L: Layout>(bytes: usize) -> usize {
    let rows = max_rows::<L>(bytes);
    rows * size_of::<u64>() + counter_bytes(rows) + bytes
}

fn counter_bytes(rows: usize) -> usize {
    (Radix::counters_for(rows) * size_of::<u16>()).next_multiple_of(size_of::<u64>())
}

/// The piece that new rows are appended to. The default one is full.
#[derive(Default)]
pub(super) struct OpenPiece {
    source: Source,
    /// The end of the part of the page that may be filled.
    limit: usize,
    rows: usize,
    max_rows: usize,
    /// Whether a step has already ended in order to leave the sorting to the next.
    has_waited: bool,
}

impl OpenPiece {
    /// Starts a piece of up to `bytes`. If the first row is longer it is the only one, which needs
    /// no sorting, and so no scratch space.
    #[inline(never)]
    pub(super) fn start<L: Layout>(
        &mut self,
        page: Page,
        is_reserve: bool,
        bytes: usize,
        first_row_bytes: usize,
    ) {
        let bytes = bytes.min(page.len());
        self.limit = bytes.max(first_row_bytes);
        self.max_rows = if first_row_bytes > bytes { 1 } else { max_rows::<L>(bytes) };
        let source = &mut self.source;
        (source.page, source.is_reserve) = (page, is_reserve);
        (source.start, source.end, source.longest_key) = (0, 0, 0);
    }

    /// Starts a piece of up to `bytes` in the page of `old`, with the rows that it has left.
    #[inline(never)]
    pub(super) fn reopen<L: Layout>(&mut self, old: &mut Source, bytes: usize) {
        let rows = mem::take(&mut old.start)..mem::take(&mut old.end);
        old.page.copy_within(rows.clone(), 0);
        let packed = Packed::<L>::new(&old.page[..rows.len()]);
        let (count, first_row_bytes) = (packed.iter().count(), packed.head(0).1);
        let (page, is_reserve) = (mem::take(&mut old.page), mem::take(&mut old.is_reserve));
        self.start::<L>(page, is_reserve, bytes, first_row_bytes);
        (self.source.end, self.source.longest_key) = (rows.len(), old.longest_key);
        self.rows = count;
    }

    pub(super) fn is_open(&self) -> bool {
        self.max_rows > 0
    }

    pub(super) fn is_beyond_reserve(&self) -> bool {
        self.is_open() && !self.source.is_reserve
    }

    pub(super) fn reserve_page(&mut self) -> Option<&mut Page> {
        self.source.is_reserve.then_some(&mut self.source.page)
    }

    /// Charges `budget` for sorting the piece. Returns `false` if too little was left, and the sort
    /// should wait for the next step. It waits only once, so that a small budget makes progress.
    pub(super) fn charge(&mut self, budget: &mut Budget) -> bool {
        let is_due = self.source.end <= budget.left() || mem::replace(&mut self.has_waited, true);
        budget.spend(self.source.end);
        is_due
    }

    /// Appends a row, if there is room.
    #[inline(always)]
    pub(super) fn push<L: Layout>(&mut self, row: Frame<'_>) -> bool {
        let Self { source, limit, rows, max_rows, .. } = self;
        if rows < max_rows
            && let Some(len) = L::write(row, &mut source.page[source.end..*limit])
        {
            source.end += len;
            source.longest_key = source.longest_key.max(row.key.len());
            *rows += 1;
            return true;
        }
        false
    }

    /// Appends as many rows of a fixed width as there is room for, and returns their number.
    /// The piece's first row has set its longest key.
    #[inline]
    pub(super) fn push_columns<const KEY: usize, const VALUE: usize>(
        &mut self,
        (keys, values): Columns<'_, KEY, VALUE>,
    ) -> usize {
        let room = self.source.page[self.source.end..self.limit].chunks_exact_mut(KEY + VALUE);
        let count = room.len().min(self.max_rows - self.rows).min(keys.len());
        for (row, (key, value)) in room.zip(keys[..count].iter().zip(values)) {
            row[..KEY].copy_from_slice(key);
            row[KEY..].copy_from_slice(value);
        }
        self.source.end += count * (KEY + VALUE);
        self.rows += count;
        count
    }

    #[inline(never)]
    pub(super) fn sort<L: Layout>(&mut self, scratch: &mut [u8], order: &Order) {
        if self.rows > 1 {
            sort::<L>(&mut self.source.page[..self.source.end], self.rows, scratch, order);
        }
    }

    /// Moves the sorted rows to `place`, which is an empty source.
    #[inline(never)]
    pub(super) fn close(&mut self, place: &mut Source) {
        debug_assert!(place.page.is_empty());
        mem::swap(place, &mut self.source);
        place.rows = mem::take(&mut self.rows);
        (self.limit, self.max_rows, self.has_waited) = (0, 0, false);
        self.source.end = 0;
    }
}

/// Whole rows, end to end.
struct Packed<'a, L>(&'a [u8], PhantomData<L>);

impl<'a, L: Layout> Packed<'a, L> {
    fn new(rows: &'a [u8]) -> Self {
        Self(rows, PhantomData)
    }

    /// The key and the length of the row at `offset`.
    #[inline(always)]
    fn head(&self, offset: usize) -> (&'a [u8], usize) {
        let head = L::head(&self.0[offset..]);
        debug_assert!(head.is_some(), "a piece holds whole rows");
        head.unwrap_or_default()
    }

    /// The offset and the key of each row.
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        let (rows, mut offset) = (self.0, 0);
        iter::from_fn(move || {
            let (key, len) = L::head(&rows[offset..])?;
            offset += len;
            Some((offset - len, key))
        })
    }
}

impl<L: Layout> Keys for Packed<'_, L> {
    #[inline(always)]
    fn key(&self, address: u64) -> &[u8] {
        self.head(address as usize).0
    }
}

#[inline(always)]
fn sort<L: Layout>(rows: &mut [u8], count: usize, scratch: &mut [u8], order: &Order) {
    let packed = Packed::<L>::new(rows);
    let in_order = |a: &(_, &[u8]), b: &(_, &[u8])| compare_bytes(a.1, b.1).is_le();
    if order.custom().is_none() && packed.iter().is_sorted_by(in_order) {
        return;
    }
    let (words, rest) = scratch.split_at_mut(count * size_of::<u64>());
    let (counters, copy) = rest.split_at_mut(counter_bytes(count));
    let words: &mut [u64] = cast_mut(words);
    words.iter_mut().zip(packed.iter()).for_each(|(word, (offset, _))| *word = offset as u64);
    match order.custom() {
        Some(compare) => quicksort::sort(words, |a, b| {
            compare(packed.key(a), packed.key(b)).then(a.cmp(&b)).is_lt()
        }),
        None => {
            let mut radix = Radix { copy: cast_mut(copy), counters: cast_mut(counters) };
            FORMAT.sort_by_bytes(words, &packed, |words| radix.sort(words));
        }
    }

    let copy = &mut copy[..rows.len()];
    copy.copy_from_slice(rows);
    let (unsorted, mut rest) = (Packed::<L>::new(copy), rows);
    for &word in words.iter() {
        let offset = FORMAT.address(word) as usize;
        rest = put(rest, &copy[offset..][..unsorted.head(offset).1]);
    }
}
