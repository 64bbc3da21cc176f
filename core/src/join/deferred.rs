//! One probe's deferred rows: it writes them to partitions, and at the end joins each partition.
//!
//! Each call does one piece of work, of about a block or a batch, and stores how far it has come.

use core::slice;

use super::{
    batch::Batch,
    build::{BuildSide, JoinHasher, Placement, SharedJoin, TABLE_BYTES_PER_RUN_BYTE},
    layout::JoinLayout,
    router::prefetch_buckets,
    table::{BuildTable, outgrow_cache},
};
use crate::{
    error::Result,
    memory::{Boxed, Pool, Request, Shared},
    operator::{Budget, Sizing, Spillable},
    partition::{Partition, Partitioner, Rows},
};

/// The sides of a partition.
const BUILD: usize = 0;
const PROBE: usize = 1;
/// The partition of a split that takes the rows of one hash.
const ISOLATED: usize = 0;
/// The isolated partition, and two that divide the other rows.
const MIN_FAN_OUT: usize = 3;
/// A partition of this size makes a table that stays in cache.
const CACHED_RUN_BYTES: usize = 512 << 10;
/// What a partition's table starts with, as part of the reserve.
const FIRST_TABLE_BYTES: usize = 512;
/// No reload is tried for fewer deferred bytes, since it locks the other probes out.
const MIN_BYTES_FOR_RELOAD: u64 = 16 << 10;
/// A filter that has ruled out few rows is tried again after this many lookups.
const FILTER_PAUSE: u8 = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The caller's rows are being answered or deferred.
    Input,
    /// As `Input`, but the build side is being reloaded first.
    Reloading,
    /// The current partition's build rows are being read into the table.
    Loading,
    /// The table has them all, and the partition's probe rows are being looked up.
    Loaded,
    /// They do not fit, or the table has been reclaimed. A split or a nested loop follows.
    Unloaded,
    /// This side of the partition is being split.
    Splitting(usize),
}

pub(super) struct DeferredRows<H: JoinHasher, L: JoinLayout> {
    join: Shared<SharedJoin<H, L>>,
    partitions: Boxed<Partitioner<L, 2>>,
    phase: Phase,
    /// Where the build side's shards were at the last lookup.
    placement: Placement,
    /// The bytes that have been deferred since a reload was last considered.
    bytes_since_reload: u64,
    has_tried_reload: bool,
    /// How many more lookups go without the filter.
    filter_pause: u8,
    /// The partition that is being joined.
    current: Partition<2>,
    table: Boxed<L::Table>,
    /// The bytes of the table that are reserve.
    empty_table_bytes: usize,
    /// The memory that the current partition's table could have. A split aims well below it.
    table_room: usize,
    /// The hash of the last row loaded. If one key has filled the table, it is likely that key's.
    last_hash: u64,
    pool: Pool,
}

impl<H: JoinHasher, L: JoinLayout> DeferredRows<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<L, 2>::reserve(sizing, partition_slots(sizing));
        partitions + size_of::<L::Table>() + L::Table::reserve(FIRST_TABLE_BYTES)
    }

    pub(super) fn new(
        pool: &Pool,
        join: &Shared<SharedJoin<H, L>>,
        sizing: &Sizing,
    ) -> Result<Self> {
        let table = Self::new_table(pool)?;
        Ok(Self {
            empty_table_bytes: table.bytes(),
            table,
            partitions: Partitioner::new(pool, &join.spill, sizing, partition_slots(sizing))?,
            join: join.clone(),
            phase: Phase::Input,
            placement: Placement::default(),
            bytes_since_reload: 0,
            has_tried_reload: false,
            filter_pause: 0,
            current: Partition::new([Rows::default(); 2], 0),
            table_room: 0,
            last_hash: 0,
            pool: pool.clone(),
        })
    }

    #[inline(never)] // A table is large, and is made on the stack.
    fn new_table(pool: &Pool) -> Result<Boxed<L::Table>> {
        Boxed::new(pool, L::Table::new(pool, FIRST_TABLE_BYTES, 1)?)
    }

    /// Enlarges the probe's reserve to `sizing`. The batch goes first: it must hold every block.
    pub(super) fn enlarge(
        &mut self,
        batch: &mut Batch<L>,
        sizing: &Sizing,
        request: Request,
    ) -> Result<()> {
        self.pool.as_reserve(|| {
            batch.grow(&self.pool, sizing, request)?;
            self.partitions.grow(&self.pool, sizing, partition_slots(sizing), request)
        })?;
        batch.sizing = *sizing;
        Ok(())
    }

    /// Works on the caller's rows in `batch`. Returns `false` if there are none left.
    pub(super) fn answer_or_defer(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<bool> {
        if batch.is_scanning() {
            self.continue_scan(batch, budget)?;
        } else if batch.is_done() {
            return Ok(false);
        } else if self.phase == Phase::Reloading {
            self.reload(|build| build.continue_reload(budget))?;
        } else if !batch.router.spilled.is_empty() {
            self.defer(batch, budget)?;
        } else if batch.router.is_empty() && self.is_reload_due() {
            (self.bytes_since_reload, self.has_tried_reload) = (0, true);
            self.reload(|build| Ok(build.start_reload(batch.sizing.buffer_bytes)))?;
        } else {
            if batch.router.is_empty() {
                batch.router.route(batch.probe.frames_mut(), &self.join.hasher, self.join.shards);
                budget.spend(batch.router.routed_bytes);
            }
            self.look_up_in_shards(batch)?;
        }
        Ok(true)
    }

    /// A reload is tried early once, and then whenever deferring has cost as much as reloading would.
    /// So a long probe side is not spilled for one brief shortage, and reloads stay a minor cost.
    fn is_reload_due(&self) -> bool {
        let bytes = self.placement.spilled_bytes / if self.has_tried_reload { 1 } else { 32 };
        self.bytes_since_reload > bytes.max(MIN_BYTES_FOR_RELOAD)
    }

    fn reload(&mut self, work: impl FnOnce(&mut BuildSide<H, L>) -> Result<bool>) -> Result<()> {
        let is_under_way;
        (is_under_way, self.placement) =
            self.join.build.call(|build| Ok((work(build)?, build.placement)))?;
        self.phase = if is_under_way { Phase::Reloading } else { Phase::Input };
        Ok(())
    }

    /// Writes the batch's spilled rows to their partitions, while `budget` lasts.
    #[inline(never)]
    fn defer(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        let (Placement { stored, fan_out, .. }, rows) = (self.placement, batch.probe.frames());
        if !self.partitions.is_splitting() {
            self.pool.count_spill();
        }
        if !self.partitions.open_first(stored * (fan_out / self.join.shards), fan_out, budget)? {
            return Ok(());
        }
        let (partitions, mut count, mut bytes) = (&mut *self.partitions, 0, 0);
        for entry in batch.router.spilled.left() {
            let row = entry.row(rows);
            let written = partitions.push_to(partitions.splitter.partition_of(entry.hash), row)?;
            (count, bytes) = (count + 1, bytes + row.record_bytes() + 1);
            if written > 0 {
                budget.spend(written);
                if budget.is_spent() {
                    break;
                }
            }
        }
        batch.router.spilled.skip(count);
        batch.deferred += count as u64;
        self.bytes_since_reload += bytes as u64;
        Ok(())
    }

    fn look_up_in_shards(&mut self, batch: &mut Batch<L>) -> Result<()> {
        self.join.build.read(|build| {
            let (before, now) = (self.placement, build.placement);
            self.placement = now;
            if let Some(row) = batch.paused_row() {
                let shard = usize::from(row.shard);
                if shard < now.spilled || shard < now.stored && now.reloads != before.reloads {
                    let partition = build.partitions.splitter.partition_of(row.hash);
                    batch.start_scan(Rows::Shared { partition, bytes: 0 });
                    return Ok(());
                }
            }
            let keeps_unmatched = self.join.kind.gives_alone(false);
            let filter =
                Some(&build.filter).filter(|keys| !keys.is_empty() && self.filter_pause == 0);
            let ruled_out =
                batch.router.divide(now.spilled, self.join.shards, filter, keeps_unmatched);
            // A filter that most rows pass costs more than it saves.
            let is_useless = filter.is_some() && ruled_out * 3 < batch.router.spilled.left().len();
            self.filter_pause =
                if is_useless { FILTER_PAUSE } else { self.filter_pause.saturating_sub(1) };
            batch.look_up(&build.tables)
        })
    }

    /// Pairs each run of deferred rows with the build side's run of the same partition, unless
    /// `budget` runs out first.
    pub(super) fn end_input(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        if self.partitions.is_splitting() {
            if !self.partitions.end_side(PROBE, budget)? {
                return Ok(());
            }
            self.join.build.read(|build| {
                for (partition, both) in self.partitions.end_split().iter_mut().enumerate() {
                    let bytes = build.partitions.run(partition).bytes;
                    both.sides[BUILD] = Rows::Shared { partition, bytes };
                }
                Ok(())
            })?;
        }
        batch.clear();
        self.phase = Phase::Unloaded;
        Ok(())
    }

    /// Works on the deferred rows. Returns `false` if there are none left.
    pub(super) fn join_deferred(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<bool> {
        let phase = self.phase;
        match phase {
            Phase::Input | Phase::Reloading => self.end_input(batch, budget)?,
            Phase::Loading => self.load(batch, budget)?,
            Phase::Splitting(side) => self.continue_split(side, batch, budget)?,
            _ if batch.is_scanning() => self.continue_scan(batch, budget)?,
            _ if batch.router.is_empty() && !self.read_probe_rows(batch, budget)? => {
                return Ok(self.start_partition(batch));
            }
            Phase::Loaded => batch.look_up(slice::from_ref(&self.table))?,
            Phase::Unloaded => match (batch.paused_row(), self.fan_out()) {
                (None, Some(fan_out)) => self.start_split(batch, fan_out),
                _ => batch.start_scan(self.current.sides[BUILD]),
            },
        }
        Ok(true)
    }

    /// Routes the partition's next probe rows. Returns `false` if it has no more.
    fn read_probe_rows(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<bool> {
        batch.router.release(batch.probe.frames_mut());
        if !self.partitions.fill(&mut batch.probe, &*self.join, budget)? {
            return Ok(false);
        }
        if self.phase == Phase::Unloaded && self.fan_out().is_none() {
            // The more probe rows a nested loop has, the fewer times it reads the build rows.
            self.partitions.top_up(&mut batch.probe)?;
            budget.spend(batch.probe.frames().len());
        }
        Ok(batch.router.route(batch.probe.frames_mut(), &self.join.hasher, 1))
    }

    /// Moves to the next partition that can have results. Returns `false` if there is none.
    fn start_partition(&mut self, batch: &mut Batch<L>) -> bool {
        while let Some(next) = self.partitions.pop() {
            let [build, probe] = next.sides;
            if probe.bytes() > 0 && (build.bytes() > 0 || self.join.kind.gives_alone(false)) {
                (self.current, self.phase) = (next, Phase::Loading);
                self.table_room = self.table.bytes().saturating_add(self.pool.obtainable());
                self.table.clear();
                // Many rows may share a key, so room for them all is taken only if it is plentiful.
                if build.bytes() <= (self.table_room / TABLE_BYTES_PER_RUN_BYTE) as u64 {
                    self.table.presize((build.bytes() as usize).min(16 * CACHED_RUN_BYTES));
                }
                batch.build.open(build);
                batch.probe.open(probe);
                return true;
            }
        }
        false
    }

    /// Reads the next build rows of a nested loop.
    fn continue_scan(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        if !self.partitions.fill(&mut batch.build, &*self.join, budget)? {
            batch.end_scan();
        }
        Ok(())
    }

    /// Reads a block of the partition's build rows into the table.
    #[inline(never)]
    fn load(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        let (hasher, keeps_values) = (&self.join.hasher, self.join.kind.gives_pairs());
        // A table that cannot fit is still loaded in part, to find a frequent hash to isolate.
        let room = self.table_room as u64;
        let is_hopeless = keeps_values && self.current.sides[BUILD].bytes() > room;
        if is_hopeless && batch.build.bytes_read() > room / 8 {
            self.unload();
            return Ok(());
        }
        if !self.partitions.fill(&mut batch.build, &*self.join, budget)? {
            self.phase = Phase::Loaded;
            return Ok(());
        }
        let (rows, table) = (batch.build.frames_mut(), &mut *self.table);
        while batch.router.route(rows, hasher, 1) {
            let entries = batch.router.resident.take_all();
            let prefetches = outgrow_cache(slice::from_ref(table));
            for (position, entry) in entries.iter().enumerate() {
                if prefetches {
                    prefetch_buckets(slice::from_ref(table), entries, position);
                }
                self.last_hash = entry.hash;
                match table.insert(entry.hash, entry.row(rows), keeps_values, hasher) {
                    Ok(_) => {}
                    Err(error) if error.is_out_of_room() => {
                        self.table_room = table.bytes();
                        batch.router.release(rows);
                        self.unload();
                        return Ok(());
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Frees the table. It is a copy of a run, so nothing needs to be written.
    fn unload(&mut self) {
        self.table.shrink();
        self.phase = Phase::Unloaded;
    }

    /// How many ways to split the partition, if it can be split.
    fn fan_out(&self) -> Option<usize> {
        let (free, most) = (self.partitions.free_slots(), self.partitions.splitter.max_fan_out());
        let target = (self.table_room / TABLE_BYTES_PER_RUN_BYTE).clamp(1, CACHED_RUN_BYTES);
        let wanted = (self.current.sides[BUILD].bytes() / target as u64 + 2).min(most as u64);
        // Two thirds of the free slots are kept, in case these partitions must be split too.
        let fan_out = (wanted as usize).min(free / 3).max(MIN_FAN_OUT);
        (fan_out <= free && self.current.can_split).then_some(fan_out)
    }

    /// Starts to replace the partition with smaller ones, for the probe rows that are unanswered.
    fn start_split(&mut self, batch: &mut Batch<L>, fan_out: usize) {
        let [build, probe] = self.current.sides;
        self.pool.count_spill();
        self.partitions.begin_split(self.current.level, fan_out, build.bytes() + probe.bytes());
        batch.router.release(batch.probe.frames_mut());
        batch.build.open(build);
        self.phase = Phase::Splitting(BUILD);
    }

    #[inline(never)]
    fn continue_split(
        &mut self,
        side: usize,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<()> {
        let reader = if side == BUILD { &mut batch.build } else { &mut batch.probe };
        let has_ended =
            self.partitions.resplit(side, reader, &*self.join, budget, |split, key| match self
                .join
                .hasher
                .hash(key)
            {
                hash if hash == self.last_hash => ISOLATED,
                hash => ISOLATED + 1 + split.pick(hash, split.fan_out() - 1),
            })?;
        if has_ended && side == BUILD {
            self.phase = Phase::Splitting(PROBE);
        } else if has_ended {
            self.partitions.end_split()[ISOLATED].can_split = false;
            // The partition has no probe rows left, so the next one is taken.
            self.phase = Phase::Unloaded;
        }
        Ok(())
    }
}

impl<H: JoinHasher, L: JoinLayout> Spillable for DeferredRows<H, L> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.empty_table_bytes {
            debug_assert!(matches!(self.phase, Phase::Loading | Phase::Loaded));
            self.table_room = self.table.bytes();
            self.unload();
        }
        self.partitions.narrow()
    }
}

/// Room for the first split and ten or more levels under it, which no real input exhausts.
fn partition_slots(sizing: &Sizing) -> usize {
    2 * sizing.fan_out + 64
}
