//! A table of build rows, for each row layout. It keeps a key's values in the order of their pushes.

use core::ops::Range;

use super::{
    kind::Keeps,
    marks::{MAX_FIRST_PAGE_BYTES, Marks},
};
use crate::{
    block::{Flagged, Frame, Layout, Variable},
    bytes::array_at,
    cpu::prefetch,
    error::{Error, Result},
    map::{FixedTable, KeyHasher, Prefetch, Probe, Table, ValueCursor},
    memory::{Address, Pool, Request},
    partition::{Partitioner, SpareWriter},
};

/// The least that a table starts with.
pub(super) const MIN_FIRST_BYTES: usize = 256;
/// Tables of up to this size stay in cache.
const CACHED_BYTES: usize = 256 << 10;

/// All of a table's growth is optional, and a refusal leaves it as it was.
pub(super) trait BuildTable<L>: Prefetch + Sized + Send + Sync + 'static {
    /// The most memory that `make` takes.
    fn reserve(first_bytes: usize) -> usize;

    /// Makes a table that starts with about `first_bytes` for rows, and is one of `peers`. It goes
    /// straight to `place`: returning it would leave several copies under the requests for memory.
    fn make<R>(
        pool: &Pool,
        first_bytes: usize,
        peers: usize,
        place: impl FnOnce(Self) -> R,
    ) -> Result<R>;

    fn bytes(&self) -> usize;

    /// Prepares an empty table for the rows of a run of `run_bytes`.
    fn presize(&mut self, _run_bytes: usize, _keeps: Keeps) {}

    /// Adds what it `keeps` of `row`, and returns whether its key is new. A flagged row is marked.
    /// Returns [`Error::MapFull`] where hashes collide so much that time would be quadratic.
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps: Keeps,
        hasher: &impl KeyHasher,
    ) -> Result<bool>;

    /// The first value of `key`, and a cursor over its others in [`rows`](Self::rows). It is for
    /// tables without marks.
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)>;

    /// The part that has every key's later values or, if it keeps marks, all rows.
    fn rows(&self) -> &RowTable;

    /// Empties the table, and keeps its memory for reuse.
    fn clear(&mut self);

    /// Empties the table, and frees all that it did not start with.
    fn shrink(&mut self);

    /// Moves the rows, which all belong to `range`, to `partitions`, with their marks as flags. It
    /// ends as `shrink` does, and asks for no memory: its own free space serves as the buffers.
    fn evict<const SIDES: usize>(
        &mut self,
        partitions: &mut Partitioner<L, SIDES>,
        range: Range<usize>,
        hash: impl FnMut(&[u8]) -> u64,
    ) -> Result<()>;
}

/// Rows of any length, with their marks if the join keeps any.
pub(super) struct RowTable {
    table: Table,
    marks: Marks,
}

impl RowTable {
    #[inline(never)] // Its copies of the table must not lie under a request for memory.
    fn assemble<R>(table: Result<Table>, place: impl FnOnce(Self) -> R) -> Result<R> {
        Ok(place(Self { table: table?, marks: Marks::default() }))
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Where the last value of `key` is.
    #[inline(always)]
    pub(super) fn last(&self, hash: u64, key: &[u8]) -> Option<Address> {
        self.table.locate(hash, key).last
    }

    /// The values of the key that has its `last` one there.
    #[inline(always)]
    pub(super) fn values(&self, last: Option<Address>) -> ValueCursor {
        last.map(|last| self.table.records.values(last)).unwrap_or_default()
    }

    #[inline(always)]
    pub(super) fn next_value(&self, cursor: &mut ValueCursor) -> Option<&[u8]> {
        Some(cursor.next(&self.table.records)?.value())
    }

    /// The first row from `position` on, which moves past it.
    #[inline]
    pub(super) fn scan(&self, position: &mut Address) -> Option<(Address, Frame<'_>)> {
        let (address, record) = self.table.records.scan(position)?;
        Some((address, Frame::new(record.key(), record.value())))
    }

    #[inline]
    pub(super) fn is_marked(&self, address: Address) -> bool {
        self.marks.get(self.table.records.pages.place(address))
    }

    /// Marks a row, and returns whether this call was the first to.
    #[inline]
    pub(super) fn mark(&self, address: Address) -> bool {
        self.marks.set(self.table.records.pages.place(address))
    }

    /// Whether it has marks that the run from which it was loaded lacks.
    pub(super) fn has_new_marks(&self) -> bool {
        self.marks.has_changed()
    }

    /// Writes every row, and frees pages as it goes.
    #[inline(always)]
    fn drain_to<L: Layout>(
        &mut self,
        writer: &mut SpareWriter<'_, L>,
        mut hash: impl FnMut(&[u8]) -> u64,
    ) -> Result<()> {
        let marks = Some(&self.marks).filter(|marks| !marks.is_empty());
        self.table.drain_from(Address::default(), |place, key, value| {
            let is_flagged = marks.is_some_and(|marks| marks.get(place));
            writer.push(hash(key), Frame { key, value, is_flagged })
        })?;
        self.marks.free();
        Ok(())
    }
}

impl Prefetch for RowTable {
    #[inline(always)]
    fn fits_in_cache(&self) -> bool {
        self.table.fits_in_cache()
    }

    #[inline(always)]
    fn prefetch_bucket(&self, hash: u64) {
        self.table.prefetch_bucket(hash);
    }

    #[inline(always)]
    fn prefetch_record(&self, hash: u64) {
        self.table.prefetch_record(hash);
    }
}

impl BuildTable<Variable> for RowTable {
    fn reserve(first_bytes: usize) -> usize {
        first_bytes + (first_bytes / 4).max(512) + 64
    }

    #[inline(never)]
    fn make<R>(
        pool: &Pool,
        first_bytes: usize,
        peers: usize,
        place: impl FnOnce(Self) -> R,
    ) -> Result<R> {
        debug_assert!(first_bytes <= MAX_FIRST_PAGE_BYTES);
        let page_size = (pool.page_size() / peers).max(1 << 10).min(pool.page_size());
        let table = Table::dense_with_pages(pool, first_bytes, first_bytes / 32, page_size);
        Self::assemble(table, place)
    }

    fn bytes(&self) -> usize {
        self.table.bytes() + self.marks.bytes()
    }

    #[inline(always)]
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps: Keeps,
        _: &impl KeyHasher,
    ) -> Result<bool> {
        let Self { table, marks } = self;
        let place = table.locate(hash, row.key);
        let is_new = place.last.is_none();
        if !is_new && keeps == Keeps::Keys {
            return Ok(false);
        } else if table.is_crowded(place) {
            return Err(Error::MapFull);
        } else if keeps == Keeps::Marks {
            marks.reserve(table.pool(), !table.records.has_room_for(1, row.record_bytes()))?;
        }
        let address = table.append(place, row.key, row.value, Request::Optional)?;
        let records = &table.records;
        if keeps == Keeps::Marks {
            marks.push(
                records.pages.page_number(address),
                records.get(address).size(),
                row.is_flagged,
            );
        }
        // Rows are appended to more tables at once than the processor's own prefetcher follows.
        prefetch(records.pages.at(address).as_ptr().wrapping_add(192));
        Ok(is_new)
    }

    #[inline(always)]
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)> {
        let mut values = self.table.records.values(self.last(hash, key)?);
        Some((self.next_value(&mut values)?, values))
    }

    #[inline(always)]
    fn rows(&self) -> &RowTable {
        self
    }

    fn clear(&mut self) {
        self.table.clear();
        self.marks.clear();
    }

    fn shrink(&mut self) {
        self.table.shrink();
        self.marks.free();
    }

    #[inline(never)]
    fn evict<const SIDES: usize>(
        &mut self,
        partitions: &mut Partitioner<Variable, SIDES>,
        range: Range<usize>,
        hash: impl FnMut(&[u8]) -> u64,
    ) -> Result<()> {
        let mut index = self.table.take_index();
        let mut writer = partitions.write_some_through(range, &mut index)?;
        self.drain_to(&mut writer, hash)?;
        writer.finish()
    }
}

/// The table for fixed-width rows. Most build sides have unique keys, so only a key's first value
/// is in its slot. Slots move, and have no marks, so a join with marks does not use them.
pub(super) struct FixedBuildTable<const KEY: usize, const VALUE: usize> {
    pub(super) first_values: FixedTable<KEY, VALUE>,
    pub(super) later_values: RowTable,
}

impl<const KEY: usize, const VALUE: usize> Prefetch for FixedBuildTable<KEY, VALUE> {
    fn fits_in_cache(&self) -> bool {
        self.first_values.fits_in_cache()
    }

    #[inline(always)]
    fn prefetch_bucket(&self, hash: u64) {
        self.first_values.prefetch_bucket(hash);
        if !self.later_values.is_empty() {
            self.later_values.prefetch_bucket(hash);
        }
    }

    #[inline(always)]
    fn prefetch_record(&self, hash: u64) {
        if !self.later_values.is_empty() {
            self.later_values.prefetch_record(hash);
        }
    }
}

impl<const KEY: usize, const VALUE: usize> BuildTable<Flagged<KEY, VALUE>>
    for FixedBuildTable<KEY, VALUE>
{
    fn reserve(first_bytes: usize) -> usize {
        FixedTable::<KEY, VALUE>::first_bytes(first_bytes) + RowTable::reserve(MIN_FIRST_BYTES)
    }

    #[inline(never)]
    fn make<R>(
        pool: &Pool,
        first_bytes: usize,
        peers: usize,
        place: impl FnOnce(Self) -> R,
    ) -> Result<R> {
        let first_values = FixedTable::new(pool, first_bytes)?;
        RowTable::make(pool, MIN_FIRST_BYTES, peers, |later_values| {
            place(Self { first_values: first_values.one_of(peers), later_values })
        })
    }

    fn bytes(&self) -> usize {
        self.first_values.bytes() + self.later_values.bytes()
    }

    fn presize(&mut self, run_bytes: usize, keeps: Keeps) {
        if keeps != Keeps::Marks {
            self.first_values.presize(run_bytes / Flagged::<KEY, VALUE>::BYTES, Request::Optional);
        }
    }

    #[inline(always)]
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps: Keeps,
        hasher: &impl KeyHasher,
    ) -> Result<bool> {
        let key = array_at(row.key, 0);
        while keeps != Keeps::Marks
            && let vacancy @ Probe { is_found: false, .. } = self.first_values.probe(hash, &key)
        {
            let value = if keeps == Keeps::Keys { [0; VALUE] } else { array_at(row.value, 0) };
            if self.first_values.try_insert(vacancy, key, value) {
                return Ok(true);
            }
            self.first_values.grow(Request::Optional, |key| hasher.hash(key))?;
        }
        let is_new = keeps != Keeps::Keys && self.later_values.insert(hash, row, keeps, hasher)?;
        Ok(is_new && keeps == Keeps::Marks)
    }

    #[inline(always)]
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)> {
        let first = self.first_values.get(hash, &array_at(key, 0))?;
        Some((first, self.later_values.values(self.later_values.last(hash, key))))
    }

    #[inline(always)]
    fn rows(&self) -> &RowTable {
        &self.later_values
    }

    fn clear(&mut self) {
        self.first_values.clear();
        self.later_values.clear();
    }

    fn shrink(&mut self) {
        self.first_values.shrink();
        self.later_values.shrink();
    }

    #[inline(never)]
    fn evict<const SIDES: usize>(
        &mut self,
        partitions: &mut Partitioner<Flagged<KEY, VALUE>, SIDES>,
        range: Range<usize>,
        mut hash: impl FnMut(&[u8]) -> u64,
    ) -> Result<()> {
        let mut index = self.later_values.table.take_index();
        self.first_values.drain(|free_slots, rows| {
            let spare = if index.len() > free_slots.len() { &mut index[..] } else { free_slots };
            let mut writer = partitions.write_some_through(range, spare)?;
            for (key, value) in rows.chunks_exact(KEY + VALUE).map(|row| row.split_at(KEY)) {
                writer.push(hash(key), Frame::new(key, value))?;
            }
            self.later_values.drain_to(&mut writer, hash)?;
            writer.finish()
        })
    }
}

/// Whether `tables` are so large together that prefetching pays.
pub(super) fn outgrow_cache<L>(tables: &[impl BuildTable<L>]) -> bool {
    tables.iter().map(BuildTable::bytes).sum::<usize>() > CACHED_BYTES
}
