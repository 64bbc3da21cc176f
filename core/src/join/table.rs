//! A table of build rows, for each row layout. It keeps a key's values in the order of their pushes.

use core::ops::Range;

use crate::{
    block::{Fixed, Frame, Variable},
    bytes::array_at,
    cpu::prefetch,
    error::Result,
    map::{FixedTable, KeyHasher, Prefetch, Probe, Table, ValueCursor},
    memory::{Pool, Request},
    partition::Partitioner,
};

/// The least that a table starts with.
pub(super) const MIN_FIRST_BYTES: usize = 256;
/// Tables of up to this size stay in cache.
const CACHED_BYTES: usize = 256 << 10;

/// All of a table's growth is optional, and a refusal leaves it as it was.
pub(super) trait BuildTable<L>: Prefetch + Sized + Send + Sync + 'static {
    /// The most memory that `new` takes.
    fn reserve(first_bytes: usize) -> usize;

    /// A table that starts with about `first_bytes` for rows, and is one of `peers`.
    fn new(pool: &Pool, first_bytes: usize, peers: usize) -> Result<Self>;

    fn bytes(&self) -> usize;

    /// Prepares an empty table for the rows of a run of `run_bytes`.
    fn presize(&mut self, _run_bytes: usize) {}

    /// Adds `row`, and returns whether its key is new. Unless it `keeps_values`, it keeps only the
    /// key, and that once.
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps_values: bool,
        hasher: &impl KeyHasher,
    ) -> Result<bool>;

    /// The first value of `key`, and a cursor over its others.
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)>;

    fn next_value(&self, cursor: &mut ValueCursor) -> Option<&[u8]>;

    /// Empties the table, and keeps its memory for reuse.
    fn clear(&mut self);

    /// Empties the table, and frees all that it did not start with.
    fn shrink(&mut self);

    /// Moves the rows, which all belong to `range`, to `partitions`, and ends as `shrink` does. It
    /// asks for no memory: the table's own free space serves as the buffers.
    fn evict(
        &mut self,
        partitions: &mut Partitioner<L, 1>,
        range: Range<usize>,
        hasher: &impl KeyHasher,
    ) -> Result<()>;
}

impl BuildTable<Variable> for Table {
    fn reserve(first_bytes: usize) -> usize {
        first_bytes + (first_bytes / 4).max(512) + 64
    }

    fn new(pool: &Pool, first_bytes: usize, peers: usize) -> Result<Self> {
        let page_size = (pool.page_size() / peers).max(1 << 10).min(pool.page_size());
        Self::dense_with_pages(pool, first_bytes, first_bytes / 32, page_size)
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    #[inline(always)]
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps_values: bool,
        _: &impl KeyHasher,
    ) -> Result<bool> {
        let place = self.locate(hash, row.key);
        let is_new = place.last.is_none();
        if is_new || keeps_values {
            let address = self.append(place, row.key, row.value, Request::Optional)?;
            // The processor does not foresee the ends of so many tables' pages.
            prefetch(self.records.pages.at(address).as_ptr().wrapping_add(192));
        }
        Ok(is_new)
    }

    #[inline(always)]
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)> {
        let mut values = self.records.values(self.locate(hash, key).last?);
        Some((values.next(&self.records)?.value(), values))
    }

    #[inline(always)]
    fn next_value(&self, cursor: &mut ValueCursor) -> Option<&[u8]> {
        Some(cursor.next(&self.records)?.value())
    }

    fn clear(&mut self) {
        self.clear();
    }

    fn shrink(&mut self) {
        self.shrink();
    }

    #[inline(never)]
    fn evict(
        &mut self,
        partitions: &mut Partitioner<Variable, 1>,
        range: Range<usize>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        let mut index = self.take_index();
        let mut writer = partitions.write_some_through(range, &mut index)?;
        self.drain(|key, value| writer.push(hasher.hash(key), Frame::new(key, value)))?;
        writer.finish()
    }
}

/// Most build sides have unique keys, so only a key's first value is in its slot.
pub(super) struct FixedBuildTable<const KEY: usize, const VALUE: usize> {
    pub(super) first_values: FixedTable<KEY, VALUE>,
    pub(super) later_values: Table,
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

impl<const KEY: usize, const VALUE: usize> BuildTable<Fixed<KEY, VALUE>>
    for FixedBuildTable<KEY, VALUE>
{
    fn reserve(first_bytes: usize) -> usize {
        FixedTable::<KEY, VALUE>::first_bytes(first_bytes) + Table::reserve(MIN_FIRST_BYTES)
    }

    fn new(pool: &Pool, first_bytes: usize, peers: usize) -> Result<Self> {
        Ok(Self {
            first_values: FixedTable::new(pool, first_bytes)?.one_of(peers).with_buckets(),
            later_values: BuildTable::new(pool, MIN_FIRST_BYTES, peers)?,
        })
    }

    fn bytes(&self) -> usize {
        self.first_values.bytes() + self.later_values.bytes()
    }

    fn presize(&mut self, run_bytes: usize) {
        self.first_values.presize(run_bytes / (KEY + VALUE), Request::Optional);
    }

    #[inline(always)]
    fn insert(
        &mut self,
        hash: u64,
        row: Frame<'_>,
        keeps_values: bool,
        hasher: &impl KeyHasher,
    ) -> Result<bool> {
        let key = array_at(row.key, 0);
        while let vacancy @ Probe { is_found: false, .. } = self.first_values.probe(hash, &key) {
            let value = if keeps_values { array_at(row.value, 0) } else { [0; VALUE] };
            if self.first_values.try_insert(vacancy, key, value) {
                return Ok(true);
            }
            self.first_values.grow(Request::Optional, |key| hasher.hash(key))?;
        }
        if keeps_values {
            self.later_values.insert(hash, row, true, hasher)?;
        }
        Ok(false)
    }

    #[inline(always)]
    fn find(&self, hash: u64, key: &[u8]) -> Option<(&[u8], ValueCursor)> {
        let first = self.first_values.get(hash, &array_at(key, 0))?;
        let last = self.later_values.locate(hash, key).last;
        Some((first, last.map(|last| self.later_values.records.values(last)).unwrap_or_default()))
    }

    #[inline(always)]
    fn next_value(&self, cursor: &mut ValueCursor) -> Option<&[u8]> {
        self.later_values.next_value(cursor)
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
    fn evict(
        &mut self,
        partitions: &mut Partitioner<Fixed<KEY, VALUE>, 1>,
        range: Range<usize>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        self.first_values.drain(|spare, rows| {
            let mut writer = partitions.write_some_through(range, spare)?;
            for (key, value) in rows.chunks_exact(KEY + VALUE).map(|row| row.split_at(KEY)) {
                writer.push(hasher.hash(key), Frame::new(key, value))?;
            }
            self.later_values
                .drain(|key, value| writer.push(hasher.hash(key), Frame::new(key, value)))?;
            writer.finish()
        })
    }
}

/// Whether `tables` are so large together that prefetching pays.
pub(super) fn outgrow_cache<L>(tables: &[impl BuildTable<L>]) -> bool {
    tables.iter().map(BuildTable::bytes).sum::<usize>() > CACHED_BYTES
}
