//! The results of a fixed-width join, which a lookup writes straight into columns.

use core::{mem, ops::Range};

use super::{
    kind::{Row, Rules},
    layout::{Answers, JoinLayout},
    router::{Entry, MASK_ROWS, Masks, Router, first_bits, set_bits},
    table::FixedBuildTable,
};
use crate::{
    block::{Fixed, Flagged, Frame, FrameBuffer},
    bytes::{array_at, column, column_mut},
    error::Result,
    map::{FixedTable, Prefetch},
    memory::{Page, Pool, PoolVec, Request},
    operator::Sizing,
};

/// Tables of up to this size fit the L2 cache, where a search overlaps its own misses and needs no
/// prefetching.
const UNPREFETCHED_BYTES: usize = 3 << 19;

/// Some results of a [fixed-width](crate::JoinBuilder::fixed_width) join, as columns of one length,
/// which is never 0.
#[derive(Clone, Copy, Debug)]
pub struct RowColumns<'a, const KEY: usize, const VALUE: usize> {
    keys: &'a [[u8; KEY]],
    probe: &'a [[u8; VALUE]],
    build: &'a [[u8; VALUE]],
    has_probe: &'a [bool],
    has_build: &'a [bool],
    is_matched: &'a [bool],
}

impl<'a, const KEY: usize, const VALUE: usize> RowColumns<'a, KEY, VALUE> {
    /// The keys.
    #[inline]
    pub fn keys(&self) -> &'a [[u8; KEY]] {
        self.keys
    }

    /// The probe rows' values, and zeros where a build row is given alone.
    #[inline]
    pub fn probe(&self) -> &'a [[u8; VALUE]] {
        self.probe
    }

    /// The build rows' values, and zeros where a probe row is given alone.
    #[inline]
    pub fn build(&self) -> &'a [[u8; VALUE]] {
        self.build
    }

    /// Whether each result has a probe row. In an inner join they all do.
    #[inline]
    pub fn has_probe(&self) -> &'a [bool] {
        self.has_probe
    }

    /// Whether each result has a build row. In an inner join they all do.
    #[inline]
    pub fn has_build(&self) -> &'a [bool] {
        self.has_build
    }

    /// [`Row::is_matched`] for each result.
    #[inline]
    pub fn is_matched(&self) -> &'a [bool] {
        self.is_matched
    }
}

#[derive(Default)]
pub(super) struct ColumnAnswers<const KEY: usize, const VALUE: usize> {
    keys: Page,
    probe: Page,
    build: Page,
    /// Three columns, one after another: `has_probe`, `has_build` and `is_matched`.
    flags: PoolVec<bool>,
    capacity: usize,
    left: Range<usize>,
}

impl<const KEY: usize, const VALUE: usize> ColumnAnswers<KEY, VALUE> {
    const ROW_BYTES: usize = KEY + 2 * VALUE + 3;

    fn capacity(sizing: &Sizing) -> usize {
        (sizing.block / Self::ROW_BYTES).clamp(1, Router::rows(sizing))
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.left.end == self.capacity
    }

    /// Adds a result to a queue that is not full.
    #[inline(always)]
    pub(super) fn push_row(&mut self, row: Row<'_>) {
        let (number, count) = (self.left.end, self.left.end + 1);
        column_mut::<KEY>(&mut self.keys, count)[number] = array_at(row.key, 0);
        let value = |value: Option<&[u8]>| value.map_or([0; VALUE], |value| array_at(value, 0));
        column_mut::<VALUE>(&mut self.probe, count)[number] = value(row.probe);
        column_mut::<VALUE>(&mut self.build, count)[number] = value(row.build);
        self.flags[number] = row.probe.is_some();
        self.flags[self.capacity + number] = row.build.is_some();
        self.flags[2 * self.capacity + number] = row.is_matched;
        self.left.end = count;
    }

    /// Empties the queue, and gives what it had.
    #[inline]
    pub(super) fn pop_all(&mut self) -> Option<RowColumns<'_, KEY, VALUE>> {
        let Range { start, end } = mem::take(&mut self.left);
        (start < end).then(|| RowColumns {
            keys: &column(&self.keys, end)[start..],
            probe: &column(&self.probe, end)[start..],
            build: &column(&self.build, end)[start..],
            has_probe: &self.flags[start..end],
            has_build: &self.flags[self.capacity..][start..end],
            is_matched: &self.flags[2 * self.capacity..][start..end],
        })
    }
}

impl<const KEY: usize, const VALUE: usize> Answers<Flagged<KEY, VALUE>>
    for ColumnAnswers<KEY, VALUE>
{
    fn reserve(sizing: &Sizing) -> usize {
        Self::capacity(sizing) * Self::ROW_BYTES
    }

    fn grow(&mut self, pool: &Pool, sizing: &Sizing, request: Request) -> Result<()> {
        let capacity = Self::capacity(sizing);
        if capacity > self.capacity {
            self.keys.grow(pool, capacity * KEY, request)?;
            self.probe.grow(pool, capacity * VALUE, request)?;
            self.build.grow(pool, capacity * VALUE, request)?;
            self.flags = PoolVec::with_capacity(pool, 3 * capacity, request)?;
            while self.flags.push(false).is_ok() {}
            self.capacity = capacity;
        }
        Ok(())
    }

    #[inline(always)]
    fn is_empty(&self, _: &FrameBuffer<Flagged<KEY, VALUE>>) -> bool {
        self.left.is_empty()
    }

    #[inline]
    fn clear(&mut self, _: &mut FrameBuffer<Flagged<KEY, VALUE>>) {
        self.left = 0..0;
    }

    #[inline(always)]
    fn push(
        &mut self,
        _: &mut FrameBuffer<Flagged<KEY, VALUE>>,
        _: Entry,
        probe: Frame<'_>,
        build: Option<&[u8]>,
        is_matched: bool,
    ) -> bool {
        let has_room = !self.is_full();
        if has_room {
            self.push_row(Row::of_probe(probe, build, is_matched));
        }
        has_room
    }

    #[inline(always)]
    fn pop<'a>(
        &'a mut self,
        _: &'a mut FrameBuffer<Flagged<KEY, VALUE>>,
        _: &'a FrameBuffer<Flagged<KEY, VALUE>>,
    ) -> Option<Row<'a>> {
        let number = self.left.next()?;
        let value = |column: &'a [u8]| &column[number * VALUE..][..VALUE];
        let probe = Frame::new(&self.keys[number * KEY..][..KEY], value(&self.probe));
        let build = self.flags[self.capacity + number].then(|| value(&self.build));
        Some(Row::of_probe(probe, build, self.flags[2 * self.capacity + number]))
    }
}

impl<const KEY: usize, const VALUE: usize> JoinLayout for Fixed<KEY, VALUE> {
    type Rows = Flagged<KEY, VALUE>;
    type Table = FixedBuildTable<KEY, VALUE>;
    type Answers = ColumnAnswers<KEY, VALUE>;

    /// Where keys are unique a row has at most one result, so the columns have room for it.
    #[inline(never)]
    fn look_up_quickly(
        answers: &mut Self::Answers,
        tables: &[Self::Table],
        entries: &[Entry],
        rows: &FrameBuffer<Self::Rows>,
        rules: Rules,
    ) -> usize {
        if tables.iter().any(|table| !table.later_values.is_empty()) {
            return 0;
        }
        let entries = &entries[..entries.len().min(answers.capacity)];
        // Each row starts with a flag byte. Dropping the first puts each key at its entry's offset.
        let rows = rows.bytes().get(1..).unwrap_or_default();
        let (has_probe, flags) = answers.flags.split_at_mut(answers.capacity);
        let (has_build, is_matched) = flags.split_at_mut(answers.capacity);
        let keys = column_mut::<KEY>(&mut answers.keys, entries.len());
        let probe = column_mut::<VALUE>(&mut answers.probe, entries.len());
        let build = column_mut::<VALUE>(&mut answers.build, entries.len());
        // Whether a table has buckets depends on its size. If all tables agree, the search is
        // compiled without that test.
        let in_use =
            || tables.iter().map(|table| &table.first_values).filter(|table| !table.is_empty());
        let matched = if in_use().all(|table| !table.has_buckets()) {
            search(tables, entries, rows, build, |_| false)
        } else if in_use().all(FixedTable::has_buckets) {
            search(tables, entries, rows, build, |_| true)
        } else {
            search(tables, entries, rows, build, FixedTable::has_buckets)
        };

        let all_if = |is_set| if is_set { u64::MAX } else { 0 };
        let gives_matched = all_if(rules.gives_pairs || rules.probe.gives(true));
        let gives_unmatched = all_if(rules.probe.gives(false));
        let mut len = 0;
        for (start, matched) in (0..entries.len()).step_by(MASK_ROWS).zip(matched) {
            let unmatched = !matched & first_bits(entries.len() - start);
            for bit in set_bits(matched & gives_matched | unmatched & gives_unmatched) {
                let row = &rows[entries[start + bit].offset as usize..][..KEY + VALUE];
                (keys[len], probe[len]) = (array_at(row, 0), array_at(row, KEY));
                (build[len], is_matched[len]) = (build[start + bit], matched >> bit & 1 == 1);
                len += 1;
            }
        }
        has_probe[..len].fill(true);
        match rules.gives_pairs {
            true => has_build[..len].copy_from_slice(&is_matched[..len]),
            false => has_build[..len].fill(false),
        }
        answers.left = 0..len;
        entries.len()
    }
}

/// Finds the value of each of `entries`, or else zeros, and returns the masks of those that match.
///
/// It tries every row's first slot or bucket, then the second of those that are still open,
/// and so on. No branch and no address of a store depends on one row's outcome, so many cache misses
/// overlap.
#[inline(never)]
fn search<const KEY: usize, const VALUE: usize>(
    tables: &[FixedBuildTable<KEY, VALUE>],
    entries: &[Entry],
    rows: &[u8],
    values: &mut [[u8; VALUE]],
    has_buckets: impl Fn(&FixedTable<KEY, VALUE>) -> bool + Copy,
) -> Masks {
    let table = |entry: &Entry| &tables[usize::from(entry.shard)].first_values;
    let prefetches =
        tables.iter().map(|table| table.first_values.bytes()).sum::<usize>() > UNPREFETCHED_BYTES;
    let ahead = if prefetches { entries } else { &[] };
    ahead.iter().take(MASK_ROWS).rev().for_each(|entry| table(entry).prefetch_bucket(entry.hash));

    let (mut matched, mut open) = (Masks::default(), Masks::default());
    for (start, (matched, open)) in
        (0..entries.len()).step_by(MASK_ROWS).zip(matched.iter_mut().zip(&mut open))
    {
        let mut masks = (0, 0);
        for number in (start..entries.len().min(start + MASK_ROWS)).rev() {
            if let Some(entry) = ahead.get(number + MASK_ROWS) {
                table(entry).prefetch_bucket(entry.hash);
            }
            let (entry, value) = (&entries[number], &mut values[number]);
            let (is_match, is_open) = probe(table(entry), has_buckets, entry, rows, value, 0);
            masks = (2 * masks.0 + is_match, 2 * masks.1 + is_open);
        }
        (*matched, *open) = masks;
    }
    let mut distance = 0;
    while open != Masks::default() {
        distance += 1;
        for (start, (matched, open)) in
            (0..).step_by(MASK_ROWS).zip(matched.iter_mut().zip(&mut open))
        {
            for bit in set_bits(mem::take(open)) {
                let (entry, value) = (&entries[start + bit], &mut values[start + bit]);
                let (is_match, is_open) =
                    probe(table(entry), has_buckets, entry, rows, value, distance);
                (*matched, *open) = (*matched | is_match << bit, *open | is_open << bit);
            }
        }
    }
    matched
}

/// One step of one row's search. Returns whether it matches and whether it is still open, as bits.
#[inline(always)]
fn probe<const KEY: usize, const VALUE: usize>(
    table: &FixedTable<KEY, VALUE>,
    has_buckets: impl Fn(&FixedTable<KEY, VALUE>) -> bool,
    entry: &Entry,
    rows: &[u8],
    value: &mut [u8; VALUE],
    distance: usize,
) -> (u64, u64) {
    let key = array_at(rows, entry.offset as usize);
    let (found, is_match, has_ended) = match has_buckets(table) {
        true => table.probe_step::<true>(entry.hash, &key, distance),
        false => table.probe_step::<false>(entry.hash, &key, distance),
    };
    *value = *found;
    (u64::from(is_match), u64::from(!has_ended))
}
