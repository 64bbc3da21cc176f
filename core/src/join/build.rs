//! The build side: shards in tables of their own, and the shards that do not fit in partitions.

use core::ops::Range;

use super::{
    batch::Batch,
    bloom::BloomFilter,
    filter::Filter,
    kind::{Keeps, Rules},
    layout::JoinLayout,
    reload::Reload,
    router::{MAX_SHARDS, Router, prefetch_buckets},
    shards::Shards,
    table::{BuildTable, MIN_FIRST_BYTES, outgrow_cache},
};
use crate::{
    block::{Frame, FrameBuffer, Run, Spill, Tape},
    error::Result,
    map::KeyHasher,
    memory::{Address, Boxed, Page, Pool, Request, TryLock, sync::AtomicUsize},
    operator::{Budget, Operator, Sizing, Spillable},
    partition::{Partitioner, SharedRuns},
};

/// Each shard adds to the reserve, so a join has at most one shard for this many bytes of the
/// limit.
const LIMIT_PER_SHARD: usize = 32 << 10;
/// A table takes up to about this many times the bytes of its rows' run.
pub(super) const TABLE_BYTES_PER_RUN_BYTE: usize = 4;

/// A [`KeyHasher`] that a [`Join`](crate::Join) can share between threads. It needs no `impl`.
pub trait JoinHasher: KeyHasher + Clone + Send + Sync + 'static {}

impl<H: KeyHasher + Clone + Send + Sync + 'static> JoinHasher for H {}

/// What the probes of one join share.
pub(super) struct SharedJoin<H: JoinHasher, L: JoinLayout> {
    pub(super) build: Operator<BuildSide<H, L>>,
    pub(super) rules: Rules,
    pub(super) filter: Option<Filter>,
    pub(super) hasher: H,
    pub(super) shards: usize,
    pub(super) name: &'static str,
    /// How many probes can still be given rows. The tables are freed when none can.
    pub(super) open_probes: AtomicUsize,
    pub(super) pool: Pool,
    pub(super) spill: Spill,
}

/// Probes read the build side's partitions from its tape. All siblings write to that one tape, so
/// only writer 0 exists.
impl<H: JoinHasher, L: JoinLayout> SharedRuns for SharedJoin<H, L> {
    fn with_run<R>(
        &self,
        writer: usize,
        partition: usize,
        read: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>> {
        self.build.read(|build| {
            let partitions = self.pool.wait_for(|| build.partitions.try_read());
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

/// What is known of some build rows. Each sibling keeps its own until it ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) rows: u64,
    pub(super) has_duplicate: bool,
    /// Whether a key went straight to the store, so that a duplicate could have been missed.
    pub(super) has_uncompared: bool,
}

pub(super) struct BuildSide<H, L: JoinLayout> {
    pub(super) shards: Shards<L::Table>,
    /// The lock lets siblings append rows while they hold only the cell's read lock.
    pub(super) partitions: TryLock<Boxed<Partitioner<L::Rows, 1>>>,
    pub(super) placement: Placement,
    /// The keys of the spilled shards. It is empty until a reload has filled it.
    pub(super) bloom: BloomFilter,
    /// Memory set aside for the Bloom filter. Otherwise the probes' buffers would take all that the
    /// tables leave.
    bloom_room: Page,
    pub(super) has_tried_bloom: bool,
    pub(super) reload: Boxed<Option<Reload<L::Rows>>>,
    pub(super) tally: Tally,
    pub(super) keeps: Keeps,
    pub(super) hasher: H,
    /// The bytes of an empty table, which are reserve.
    empty_table_bytes: usize,
    has_ended: bool,
    /// How many shards, from the last, have given their unmatched rows, and the place in the next.
    emptied: (usize, Address),
    pub(super) pool: Pool,
}

/// How many shards a join with this first sizing has. It divides every later fan-out.
pub(super) fn shard_count(sizing: &Sizing) -> usize {
    1 << (sizing.limit / LIMIT_PER_SHARD).clamp(1, MAX_SHARDS.min(sizing.fan_out)).ilog2()
}

impl<H: JoinHasher, L: JoinLayout> BuildSide<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let table = size_of::<L::Table>() + L::Table::reserve(MIN_FIRST_BYTES);
        let partitions = Partitioner::<L::Rows, 1>::reserve(sizing, sizing.fan_out);
        let own = Operator::<Self>::BYTES + size_of::<Option<Reload<L::Rows>>>();
        own + shard_count(sizing) * table + partitions
    }

    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        keeps: Keeps,
        hasher: &H,
    ) -> Result<Self> {
        let shards = Shards::<L::Table>::new(pool, shard_count(sizing))?;
        let reload = Boxed::make(pool, || Ok(None))?;
        Ok(Self {
            partitions: TryLock::new(Partitioner::new(pool, spill, sizing, sizing.fan_out)?),
            empty_table_bytes: shards.tables[0].bytes(),
            shards,
            placement: Placement::default(),
            bloom: BloomFilter::default(),
            bloom_room: Page::default(),
            has_tried_bloom: false,
            reload,
            tally: Tally::default(),
            keeps,
            hasher: hasher.clone(),
            has_ended: false,
            emptied: (0, Address::default()),
            pool: pool.clone(),
        })
    }

    /// Moves to the blocks and the fan-out of `sizing`, if the pool grants that. The first probe
    /// must have done so, since it has to read those blocks and split its rows as widely.
    pub(super) fn enlarge(&mut self, sizing: &Sizing) {
        let Self { pool, partitions, .. } = self;
        let grow = || partitions.get_mut().grow(pool, sizing, sizing.fan_out, Request::Optional);
        let _refused = pool.as_reserve(grow);
    }

    /// Moves the rows of `frames` to their shards, in a join without siblings.
    #[inline(never)]
    pub(super) fn push_all(
        &mut self,
        frames: &mut FrameBuffer<L::Rows>,
        router: &mut Router,
        tally: &mut Tally,
    ) -> Result<()> {
        while router.route(frames, &self.hasher, self.shards.len()) {
            router.divide(self.placement.spilled, self.shards.len(), None, false);
            tally.has_uncompared |= !router.spilled.is_empty();
            let partitions = &mut **self.partitions.get_mut();
            for entry in router.spilled.take_all() {
                partitions.push(entry.hash, entry.row(frames))?;
            }
            let entries = router.resident.take_all();
            let prefetches = outgrow_cache(&self.shards.tables);
            for (position, entry) in entries.iter().enumerate() {
                if prefetches {
                    prefetch_buckets(&self.shards.tables, entries, position);
                }
                self.push(entry.hash, entry.shard.into(), entry.row(frames), tally)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        hash: u64,
        shard: usize,
        row: Frame<'_>,
        tally: &mut Tally,
    ) -> Result<()> {
        while shard >= self.placement.spilled {
            match self.shards.get_mut(shard).insert(hash, row, self.keeps, &self.hasher) {
                Ok(is_new) => {
                    tally.has_duplicate |= !is_new;
                    return Ok(());
                }
                Err(error) if error.is_out_of_room() => {
                    self.evict_shard()?;
                    // Widen the partitions' buffers now, or the other tables would take what has
                    // been freed.
                    self.partitions.get_mut().widen();
                }
                Err(error) => return Err(error),
            }
        }
        tally.has_uncompared = true;
        self.partitions.get_mut().push(hash, row)
    }

    /// Adds what a sibling that has ended knows.
    pub(super) fn add(&mut self, tally: Tally) {
        self.tally.rows += tally.rows;
        self.tally.has_duplicate |= tally.has_duplicate;
        self.tally.has_uncompared |= tally.has_uncompared;
    }

    /// Whether its keys are unique, if that is known.
    pub(super) fn keys_unique(&self) -> Option<bool> {
        let Tally { has_duplicate, has_uncompared, .. } = self.tally;
        (has_duplicate || self.has_ended && !has_uncompared).then_some(!has_duplicate)
    }

    /// Ends the input, unless that has been done.
    pub(super) fn end(&mut self) -> Result<()> {
        if self.has_ended {
            return Ok(());
        }
        self.has_ended = true;
        self.shards.remove_locks();
        self.end_runs()?;
        if (1..self.shards.len()).contains(&self.placement.spilled) {
            let room = self.pool.obtainable().min(self.pool.share() / 4) as u64;
            let bytes = room.min(self.tally.rows * 2) as usize;
            self.bloom_room = Page::new(&self.pool, bytes, Request::Optional).unwrap_or_default();
        }
        Ok(())
    }

    /// Frees what only lookups need, once no probe row can come. Tables with marks have yet to be
    /// [emptied](Self::give_unmatched).
    pub(super) fn end_lookups(&mut self) {
        self.cancel_reload();
        self.free_bloom();
        if self.keeps != Keeps::Marks {
            self.shards.iter_mut().for_each(BuildTable::shrink);
        }
    }

    /// Works on emptying the tables of a join with marks, once every probe has ended. Returns `false`
    /// if they are all empty, and the runs are therefore final.
    #[inline(never)]
    pub(super) fn give_unmatched(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<bool> {
        let Placement { spilled, stored, .. } = self.placement;
        let (emptied, position) = &mut self.emptied;
        let left = self.shards.len() - *emptied;
        if spilled < stored {
            // A reloaded shard has deferred rows too, which must meet its marks on the store.
            budget.spend(self.shards.get_mut(spilled).bytes());
            self.evict_shard()?;
        } else if spilled < left {
            let table = self.shards.get_mut(left - 1);
            let gives = batch.rules.build.gives(false);
            if !(gives && batch.list_unmatched(table.rows(), position, budget)?) {
                table.shrink();
                (*emptied, *position) = (*emptied + 1, Address::default());
            }
        }
        Ok(spilled < left.max(stored))
    }

    pub(super) fn free_bloom(&mut self) {
        (self.bloom, self.bloom_room) = Default::default();
    }

    pub(super) fn partitions_of(&self, shards: Range<usize>) -> Range<usize> {
        let each = self.placement.fan_out / self.shards.len();
        shards.start * each..shards.end * each
    }

    pub(super) fn run_bytes(&mut self, shards: Range<usize>) -> u64 {
        let (range, partitions) = (self.partitions_of(shards), self.partitions.get_mut());
        range.map(|partition| partitions.run(partition).bytes).sum()
    }

    /// Frees the first table that is in use, and writes its rows unless their runs are up to date.
    #[cold]
    #[inline(never)]
    fn evict_shard(&mut self) -> Result<()> {
        let shard = self.placement.spilled;
        self.placement.spilled += 1;
        if shard < self.placement.stored && !self.shards.get_mut(shard).rows().has_new_marks() {
            self.shards.get_mut(shard).shrink();
        } else {
            if self.placement.stored == 0 {
                self.placement.fan_out = self.partitions.get_mut().splitter.max_fan_out();
            }
            self.placement.stored = self.placement.stored.max(shard + 1);
            self.pool.count_spill();
            let (range, fan_out) = (self.partitions_of(shard..shard + 1), self.placement.fan_out);
            let partitions = self.partitions.get_mut();
            partitions.open_first(range.end, fan_out, &mut { Budget::UNLIMITED })?;
            self.shards.get_mut(shard).evict(partitions, range, |key| {
                let hash = self.hasher.hash(key);
                self.bloom.insert(hash);
                hash
            })?;
        }
        self.end_runs()
    }

    /// Evicts every shard, before the build side has ended.
    pub(super) fn evict_all(&mut self) -> Result<()> {
        (self.placement.spilled..self.shards.len()).try_for_each(|_| self.evict_shard())
    }

    /// Makes what has been written readable, once no more rows can come.
    #[inline(never)]
    fn end_runs(&mut self) -> Result<()> {
        if self.has_ended && self.placement.stored > 0 {
            self.partitions.get_mut().end_side(0, &mut { Budget::UNLIMITED })?;
            self.placement.spilled_bytes = self.run_bytes(0..self.placement.spilled);
        }
        Ok(())
    }

    #[inline(never)]
    fn has_only_reserve(&mut self) -> bool {
        self.shards.iter_mut().all(|table| table.bytes() == self.empty_table_bytes)
    }
}

impl<H: JoinHasher, L: JoinLayout> Spillable for BuildSide<H, L> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let target = self.pool.held().saturating_sub(bytes);
        self.cancel_reload();
        // The Bloom filter is freed last: byte for byte, it keeps far more probe rows off the store
        // than a table does.
        while self.pool.held() > target {
            if self.has_only_reserve() {
                self.free_bloom();
                return self.partitions.get_mut().narrow();
            }
            self.evict_shard()?;
        }
        Ok(())
    }
}
