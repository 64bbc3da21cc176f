//! One probe's state, and the first half of its work: answering the caller's rows or deferring them.
//!
//! Each call does one piece of work, of about a block or a batch, and stores how far it has come.
//! [`finish`](super::finish) has the second half.

use core::task::Waker;

use super::{
    batch::Batch,
    build::{BuildSide, JoinHasher, Placement, SharedJoin},
    layout::JoinLayout,
    marks::MAX_FIRST_PAGE_BYTES,
    table::BuildTable,
};
use crate::{
    error::{Error, Result},
    memory::{Address, Boxed, Pool, Request, Shared, Vacant, sync::Ordering::Relaxed},
    operator::{Budget, Party, Sizing, Spillable},
    partition::{Partition, PartitionReader, Partitioner, Rows, Sibling, first_level_partition},
};

/// The sides of a partition.
pub(super) const BUILD: usize = 0;
pub(super) const PROBE: usize = 1;
/// What a partition's table starts with, as part of the reserve.
const FIRST_TABLE_BYTES: usize = MAX_FIRST_PAGE_BYTES;
/// No reload is tried for fewer deferred bytes, since it locks the other probes out.
const MIN_BYTES_FOR_RELOAD: u64 = 16 << 10;
/// A Bloom filter that has ruled out few rows is tried again after this many lookups.
const BLOOM_PAUSE: u8 = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The caller's rows are being answered or deferred.
    Input,
    /// As `Input`, but the build side is being reloaded first.
    Reloading,
    /// Its input has ended. It waits for its siblings, and the shards give their unmatched rows.
    EmptyingShards,
    /// It has no partition, and takes the next.
    NextPartition,
    /// The current partition's build rows are being read into the table.
    Loading,
    /// The table has them all, and the partition's probe rows are being looked up.
    Loaded,
    /// The table gives its unmatched rows, from this one on.
    GivingUnmatched(Address),
    /// The build rows do not fit, or the table has been reclaimed. A split or a nested loop
    /// follows.
    Unloaded,
    /// A nested loop with the sides swapped finds the build rows that are results by themselves.
    Swapped,
    /// This side of the partition is being split.
    Splitting(usize),
}

pub(super) struct DeferredRows<H: JoinHasher, L: JoinLayout> {
    pub(super) join: Shared<SharedJoin<H, L>>,
    pub(super) partitions: Boxed<Partitioner<L::Rows, 2>>,
    pub(super) phase: Phase,
    /// Its place among the siblings that build, until they have all ended.
    pub(super) builder: Option<Party>,
    /// Its place among the siblings that finish together.
    pub(super) sibling: Option<Sibling>,
    /// Where the build side's shards were at the last lookup.
    placement: Placement,
    /// The bytes that have been deferred since a reload was last considered.
    bytes_since_reload: u64,
    has_tried_reload: bool,
    /// How many more lookups go without the Bloom filter.
    bloom_pause: u8,
    /// The partition that is being joined.
    pub(super) current: Partition<2>,
    /// Whether a nested loop has answered some of its probe rows, whose matches have no marks.
    pub(super) has_scanned: bool,
    pub(super) table: Boxed<L::Table>,
    /// The bytes of the table that are reserve.
    empty_table_bytes: usize,
    /// The memory that the current partition's table could have. A split aims well below it.
    pub(super) table_room: usize,
    /// The hash of the last row loaded. If one key has filled the table, it is likely that key's.
    pub(super) last_hash: u64,
    pub(super) pool: Pool,
}

impl<H: JoinHasher, L: JoinLayout> DeferredRows<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<L::Rows, 2>::reserve(sizing, partition_slots(sizing));
        partitions + size_of::<L::Table>() + L::Table::reserve(FIRST_TABLE_BYTES)
    }

    pub(super) fn new(
        pool: &Pool,
        join: &Shared<SharedJoin<H, L>>,
        sizing: &Sizing,
    ) -> Result<Self> {
        let memory = Vacant::new(pool)?;
        let table = L::Table::make(pool, FIRST_TABLE_BYTES, 1, |table| memory.fill(table))?;
        Ok(Self {
            empty_table_bytes: table.bytes(),
            table,
            partitions: Partitioner::new(pool, &join.spill, sizing, partition_slots(sizing))?,
            join: join.clone(),
            phase: Phase::Input,
            builder: None,
            sibling: None,
            placement: Placement::default(),
            bytes_since_reload: 0,
            has_tried_reload: false,
            bloom_pause: 0,
            current: Partition::new([Rows::default(); 2], 0),
            has_scanned: false,
            table_room: 0,
            last_hash: 0,
            pool: pool.clone(),
        })
    }

    /// Enlarges the probe's reserve to `sizing`. The batch grows first, or a refusal could leave
    /// the partitions writing blocks too long for it.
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

    /// Returns [`Error::WouldBlock`] until every sibling has ended its build rows.
    #[inline]
    pub(super) fn wait_for_builders(&mut self, waker: Option<&Waker>) -> Result<()> {
        if let Some(builder) = &self.builder {
            builder.wait(waker)?;
            self.join.build.call(BuildSide::end)?;
            self.builder = None;
        }
        Ok(())
    }

    /// Works on the caller's rows in `batch`. Returns `false` if there are none left.
    pub(super) fn answer_or_defer(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
        waker: Option<&Waker>,
    ) -> Result<bool> {
        self.wait_for_builders(waker)?;
        if batch.scan.is_some() {
            self.continue_scan(BUILD, batch, budget)?;
        } else if batch.is_done() {
            return Ok(false);
        } else if self.phase == Phase::Reloading {
            self.reload(|build| build.continue_reload(budget))?;
        } else if !batch.router.spilled.is_empty() {
            self.defer(batch, budget)?;
        } else if batch.router.is_empty() && self.is_reload_due() {
            let (is_early, probes) = (!self.has_tried_reload, self.join.open_probes.load(Relaxed));
            (self.bytes_since_reload, self.has_tried_reload) = (0, true);
            self.reload(|build| {
                Ok(build.start_reload(batch.sizing.buffer_bytes, probes, is_early))
            })?;
        } else {
            if batch.router.is_empty() {
                batch.router.route(batch.probe.frames_mut(), &self.join.hasher, self.join.shards);
                budget.spend(batch.router.routed_bytes);
            }
            self.look_up_in_shards(batch, budget)?;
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
            batch.deferred += u64::from(!entry.is_settled);
            (count, bytes) = (count + 1, bytes + row.record_bytes() + 1);
            if written > 0 {
                budget.spend(written);
                if budget.is_spent() {
                    break;
                }
            }
        }
        batch.router.spilled.skip(count);
        self.bytes_since_reload += bytes as u64;
        Ok(())
    }

    fn look_up_in_shards(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        self.join.build.read(|build| {
            let (before, now) = (self.placement, build.placement);
            self.placement = now;
            if let Some(row) = batch.paused_row() {
                let shard = usize::from(row.shard);
                if shard < now.spilled || shard < now.stored && now.reloads != before.reloads {
                    let partition = first_level_partition(row.hash, now.fan_out);
                    batch.start_scan(Rows::Shared { partition, bytes: 0 });
                    return Ok(());
                }
            }
            let keeps_unmatched = self.join.rules.probe.gives(false);
            let bloom = Some(&build.bloom).filter(|keys| !keys.is_empty() && self.bloom_pause == 0);
            let ruled_out =
                batch.router.divide(now.spilled, self.join.shards, bloom, keeps_unmatched);
            // A filter that most rows pass costs more than it saves.
            let is_useless = bloom.is_some() && ruled_out * 3 < batch.router.spilled.left().len();
            self.bloom_pause =
                if is_useless { BLOOM_PAUSE } else { self.bloom_pause.saturating_sub(1) };
            batch.look_up(&build.shards.tables, self.join.filter.as_ref(), budget)
        })
    }

    /// Reads until `reader`, which is open on `side` of a partition, has a row. Returns `false` at
    /// the end of its rows.
    pub(super) fn fill(
        &mut self,
        side: usize,
        reader: &mut PartitionReader<L::Rows>,
        budget: &mut Budget,
    ) -> Result<bool> {
        match side {
            BUILD => self.partitions.fill(reader, &*self.join, budget),
            _ => self.partitions.fill(reader, &self.sibling, budget),
        }
    }

    /// Goes on with a nested loop that scans `side`.
    pub(super) fn continue_scan(
        &mut self,
        side: usize,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<()> {
        if batch.scan_goes_on() && self.fill(side, &mut batch.build, budget)? {
            return batch.continue_scan(self.join.filter.as_ref(), budget);
        }
        batch.end_scan();
        Ok(())
    }
}

impl<H: JoinHasher, L: JoinLayout> Spillable for DeferredRows<H, L> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.empty_table_bytes {
            self.table_room = self.table.bytes();
            self.unload()?;
        }
        self.partitions.narrow()
    }

    fn note_failure(&mut self, error: Error) {
        let parties = self.sibling.iter().map(|sibling| &sibling.party).chain(&self.builder);
        parties.for_each(|party| party.note_failure(error));
    }
}

/// Room for the first split and ten or more levels under it, which no real input exhausts.
fn partition_slots(sizing: &Sizing) -> usize {
    2 * sizing.fan_out + 64
}
