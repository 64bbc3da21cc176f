//! The build side: shards in tables of their own, and the shards that do not fit in partitions.

use core::ops::Range;

use super::{
    filter::KeyFilter,
    kind::JoinKind,
    layout::JoinLayout,
    router::{Router, prefetch_buckets},
    table::{BuildTable, MIN_FIRST_BYTES, outgrow_cache},
};
use crate::{
    block::{Frame, FrameBuffer, Run, Spill, Tape},
    error::Result,
    map::KeyHasher,
    memory::{Boxed, Page, Pool, PoolVec, Request, sync::AtomicUsize},
    operator::{Budget, Operator, Sizing, Spillable},
    partition::{PartitionReader, Partitioner, Rows, SharedRuns},
};

const MAX_SHARDS: usize = 16;
/// Each shard has a part of the reserve, so a small pool has one for this much of its limit.
const LIMIT_PER_SHARD: usize = 32 << 10;
/// A table takes up to about this many times the bytes of its rows' run.
pub(super) const TABLE_BYTES_PER_RUN_BYTE: usize = 4;

/// A [`KeyHasher`] that a [`Join`](crate::Join) can share between threads. It needs no `impl`.
pub trait JoinHasher: KeyHasher + Clone + Send + Sync + 'static {}

impl<H: KeyHasher + Clone + Send + Sync + 'static> JoinHasher for H {}

/// What the probes of one join share.
pub(super) struct SharedJoin<H: JoinHasher, L: JoinLayout> {
    pub(super) build: Operator<BuildSide<H, L>>,
    pub(super) kind: JoinKind,
    pub(super) hasher: H,
    pub(super) shards: usize,
    pub(super) name: &'static str,
    /// How many probes can still be given rows. The tables are freed when none can.
    pub(super) open_probes: AtomicUsize,
    pub(super) pool: Pool,
    pub(super) spill: Spill,
}

/// Probes read the build side's partitions from its tape. It is their only writer.
impl<H: JoinHasher, L: JoinLayout> SharedRuns for SharedJoin<H, L> {
    fn with_run<R>(
        &self,
        writer: usize,
        partition: usize,
        read: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>> {
        self.build.read(|BuildSide { partitions, .. }| {
            (writer == 0).then(|| read(partitions.run(partition), &partitions.tape)).transpose()
        })
    }
}

/// Which shards are where. A probe works from the copy that it last read.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    /// The shards below this number are on the store only, and the others in tables.
    pub(super) spilled: usize,
    /// The shards below this number have runs. Those that are not spilled have been reloaded.
    pub(super) stored: usize,
    /// The partitions of all shards together. It is settled by the first eviction.
    pub(super) fan_out: usize,
    /// The bytes of the spilled shards' runs, once the build side has ended.
    pub(super) spilled_bytes: u64,
    /// How many shards have been reloaded so far. A reload moves a shard's rows in its table.
    pub(super) reloads: u64,
}

pub(super) struct BuildSide<H, L: JoinLayout> {
    /// One for each shard.
    pub(super) tables: PoolVec<L::Table>,
    pub(super) partitions: Boxed<Partitioner<L, 1>>,
    pub(super) placement: Placement,
    /// It is empty until a reload has filled it.
    pub(super) filter: KeyFilter,
    /// Memory that is kept for a filter, since the probes would take all that the tables leave.
    filter_room: Page,
    reload: Option<Reload<L>>,
    /// How many rows have been pushed.
    pub(super) rows: u64,
    keeps_values: bool,
    hasher: H,
    /// The bytes of an empty table, which are reserve.
    empty_table_bytes: usize,
    has_ended: bool,
    keys_unique: Option<bool>,
    pool: Pool,
}

/// Runs that are being read back: the last spilled shard's into its table, or all into a filter.
struct Reload<L> {
    reader: PartitionReader<L>,
    /// The partitions after the reader's.
    partitions: Range<usize>,
    filter: Option<KeyFilter>,
}

/// How many shards a join with this first sizing has. It divides every later fan-out.
pub(super) fn shard_count(sizing: &Sizing) -> usize {
    1 << (sizing.limit / LIMIT_PER_SHARD).clamp(1, MAX_SHARDS.min(sizing.fan_out)).ilog2()
}

impl<H: JoinHasher, L: JoinLayout> BuildSide<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let table = size_of::<L::Table>() + L::Table::reserve(MIN_FIRST_BYTES);
        let partitions = Partitioner::<L, 1>::reserve(sizing, sizing.fan_out);
        Operator::<Self>::BYTES + shard_count(sizing) * table + partitions
    }

    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        kind: JoinKind,
        hasher: H,
    ) -> Result<Self> {
        let tables = Self::new_tables(pool, shard_count(sizing))?;
        Ok(Self {
            partitions: Partitioner::new(pool, spill, sizing, sizing.fan_out)?,
            empty_table_bytes: tables[0].bytes(),
            tables,
            placement: Placement::default(),
            filter: KeyFilter::default(),
            filter_room: Page::default(),
            reload: None,
            rows: 0,
            keeps_values: kind.gives_pairs(),
            hasher,
            has_ended: false,
            keys_unique: Some(true),
            pool: pool.clone(),
        })
    }

    #[inline(never)]
    fn new_tables(pool: &Pool, shards: usize) -> Result<PoolVec<L::Table>> {
        let mut tables = PoolVec::with_capacity(pool, shards, Request::Required)?;
        for _ in 0..shards {
            tables.push_within_capacity(L::Table::new(pool, MIN_FIRST_BYTES, shards)?);
        }
        Ok(tables)
    }

    /// Moves to the blocks and the fan-out of `sizing`, if the pool grants that. The first probe
    /// must have done so, since it has to read those blocks and split its rows as widely.
    pub(super) fn enlarge(&mut self, sizing: &Sizing) {
        let Self { pool, partitions, .. } = self;
        let grow = || partitions.grow(pool, sizing, sizing.fan_out, Request::Optional);
        let _refused = pool.as_reserve(grow);
    }

    /// Moves the rows of `frames` to their shards.
    #[inline(never)]
    pub(super) fn push_all(
        &mut self,
        frames: &mut FrameBuffer<L>,
        router: &mut Router,
    ) -> Result<()> {
        while router.route(frames, &self.hasher, self.tables.len()) {
            router.divide(self.placement.spilled, self.tables.len(), None, false);
            for entry in router.spilled.take_all() {
                self.push_to_store(entry.hash, entry.row(frames))?;
            }
            let (entries, prefetches) = (router.resident.take_all(), outgrow_cache(&self.tables));
            for (position, entry) in entries.iter().enumerate() {
                if prefetches {
                    prefetch_buckets(&self.tables, entries, position);
                }
                self.push(entry.hash, entry.shard.into(), entry.row(frames))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, hash: u64, shard: usize, row: Frame<'_>) -> Result<()> {
        while shard >= self.placement.spilled {
            match self.tables[shard].insert(hash, row, self.keeps_values, &self.hasher) {
                Ok(is_new) => {
                    self.keys_unique = if is_new { self.keys_unique } else { Some(false) };
                    return Ok(());
                }
                Err(error) if error.is_out_of_room() => {
                    self.evict_shard()?;
                    // The buffers go first, or the other tables would take what has been freed.
                    self.partitions.widen();
                }
                Err(error) => return Err(error),
            }
        }
        self.push_to_store(hash, row)
    }

    #[inline(always)]
    fn push_to_store(&mut self, hash: u64, row: Frame<'_>) -> Result<()> {
        // Spilled keys are not compared, so uniqueness is unknown unless a duplicate has been seen.
        self.keys_unique = self.keys_unique.filter(|unique| !unique);
        self.partitions.push(hash, row)
    }

    /// Ends the input, and says whether its keys are unique, if that is known.
    pub(super) fn end(&mut self) -> Result<Option<bool>> {
        self.has_ended = true;
        self.end_runs()?;
        if (1..self.tables.len()).contains(&self.placement.spilled) {
            let room = self.pool.obtainable().min(self.pool.share() / 4) as u64;
            let bytes = room.min(self.rows * 2) as usize;
            self.filter_room = Page::new(&self.pool, bytes, Request::Optional).unwrap_or_default();
        }
        Ok(self.keys_unique)
    }

    /// Frees the tables without writing them, once no probe row can come.
    pub(super) fn free_tables(&mut self) {
        self.reload = None;
        self.free_filter();
        self.tables.iter_mut().for_each(BuildTable::shrink);
    }

    fn free_filter(&mut self) {
        (self.filter, self.filter_room) = Default::default();
    }

    fn partitions_of(&self, shards: Range<usize>) -> Range<usize> {
        let each = self.placement.fan_out / self.tables.len();
        shards.start * each..shards.end * each
    }

    fn run_bytes(&self, shards: Range<usize>) -> u64 {
        self.partitions_of(shards).map(|partition| self.partitions.run(partition).bytes).sum()
    }

    /// Frees the first table that is in use, and writes its rows unless they have runs already.
    #[cold]
    #[inline(never)]
    fn evict_shard(&mut self) -> Result<()> {
        let shard = self.placement.spilled;
        self.placement.spilled += 1;
        if shard < self.placement.stored {
            self.tables[shard].shrink();
        } else {
            if shard == 0 {
                self.placement.fan_out = self.partitions.splitter.max_fan_out();
            }
            self.placement.stored += 1;
            self.pool.count_spill();
            let (range, fan_out) = (self.partitions_of(shard..shard + 1), self.placement.fan_out);
            self.partitions.open_first(range.end, fan_out, &mut { Budget::UNLIMITED })?;
            self.tables[shard].evict(&mut self.partitions, range, &self.hasher)?;
        }
        self.end_runs()
    }

    /// Makes what has been written readable, once no more rows can come.
    #[inline(never)]
    fn end_runs(&mut self) -> Result<()> {
        if self.has_ended && self.placement.stored > 0 {
            self.partitions.end_side(0, &mut { Budget::UNLIMITED })?;
            self.placement.spilled_bytes = self.run_bytes(0..self.placement.spilled);
        }
        Ok(())
    }

    /// Starts to reload the last spilled shard if the pool has room for its table, or else to fill
    /// a filter. A reader needs a buffer of `buffer_bytes`. Returns whether a reload is under way.
    pub(super) fn start_reload(&mut self, buffer_bytes: usize) -> bool {
        if self.reload.is_none() {
            self.reload = self.plan_reload(buffer_bytes);
        }
        self.reload.is_some()
    }

    fn plan_reload(&mut self, buffer_bytes: usize) -> Option<Reload<L>> {
        let (spilled, shards) = (self.placement.spilled, self.tables.len());
        let Some(last) = spilled.checked_sub(1) else {
            self.free_filter();
            return None;
        };
        let room = self.pool.obtainable().saturating_sub(buffer_bytes);
        let (mut first, mut filter) = (last, None);
        if self.run_bytes(last..spilled) > (room / TABLE_BYTES_PER_RUN_BYTE) as u64 {
            if self.filter.covers(spilled, shards) {
                return None;
            }
            self.free_filter();
            // The probes' buffers need memory too.
            let room =
                self.pool.obtainable().saturating_sub(buffer_bytes).min(self.pool.share() / 8 * 5);
            let keys = self.rows / shards as u64 * spilled as u64;
            (first, filter) = (0, Some(KeyFilter::new(&self.pool, room, keys, spilled, shards)?));
        }
        let buffer = Page::new(&self.pool, buffer_bytes, Request::Optional).ok()?;
        let reader = PartitionReader::new(FrameBuffer::new(buffer));
        Some(Reload { reader, partitions: self.partitions_of(first..spilled), filter })
    }

    /// Reloads about a block, and goes on to the next shard at the end of one. Returns whether a
    /// reload is still under way.
    #[inline(never)]
    pub(super) fn continue_reload(&mut self, budget: &mut Budget) -> Result<bool> {
        let Some(Reload { reader, partitions, filter }) = &mut self.reload else {
            return Ok(false);
        };
        if self.partitions.fill(reader, &(), budget)? {
            let mut rows = reader.frames_mut().drain().map(|row| (self.hasher.hash(row.key), row));
            if let Some(filter) = filter {
                rows.for_each(|(hash, _)| filter.insert(hash));
                return Ok(true);
            }
            let table = &mut self.tables[self.placement.spilled - 1];
            let inserted = rows.try_for_each(|(hash, row)| {
                table.insert(hash, row, self.keeps_values, &self.hasher).map(drop)
            });
            drop(rows);
            match inserted {
                Err(error) if error.is_out_of_room() => self.cancel_reload(),
                other => other?,
            }
        } else if let Some(partition) = partitions.next() {
            reader.open(Rows::Own(self.partitions.run(partition)));
        } else if let Some(filter) = filter.take() {
            (self.filter, self.reload) = (filter, None);
        } else {
            let buffer_bytes = reader.frames().capacity();
            self.reload = None;
            self.placement.spilled -= 1;
            self.placement.reloads += 1;
            self.placement.spilled_bytes = self.run_bytes(0..self.placement.spilled);
            self.start_reload(buffer_bytes);
        }
        Ok(self.reload.is_some())
    }

    #[inline(never)]
    fn cancel_reload(&mut self) {
        if self.reload.take().is_some() {
            self.tables[self.placement.spilled - 1].shrink();
        }
    }
}

impl<H: JoinHasher, L: JoinLayout> Spillable for BuildSide<H, L> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let target = self.pool.held().saturating_sub(bytes);
        self.cancel_reload();
        // The filter goes last, since a byte of it spares far more rows than a byte of a table.
        while self.pool.held() > target {
            if self.tables.iter().all(|table| table.bytes() == self.empty_table_bytes) {
                self.free_filter();
                return self.partitions.narrow();
            }
            self.evict_shard()?;
        }
        Ok(())
    }
}
