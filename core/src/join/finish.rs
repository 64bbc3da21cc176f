//! The second half of a probe's work: joining the deferred rows, a partition at a time.

use core::{mem, slice, task::Waker};

use super::{
    batch::Batch,
    build::{JoinHasher, TABLE_BYTES_PER_RUN_BYTE},
    deferred::{BUILD, DeferredRows, PROBE, Phase},
    kind::Keeps,
    layout::JoinLayout,
    router::prefetch_buckets,
    table::{BuildTable, outgrow_cache},
};
use crate::{
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::{Address, Pool},
    operator::Budget,
    partition::{Partition, Rows, SharedRuns, Splitter},
};

/// The partition of a split that takes the rows of one hash.
const ISOLATED: usize = 0;
/// The isolated partition, and two that divide the other rows.
const MIN_FAN_OUT: usize = 3;
/// A partition of this size makes a table that stays in cache.
const CACHED_RUN_BYTES: usize = 512 << 10;
/// The level of the partitions that the shards' ranges are made of.
const FIRST_LEVEL: u32 = 1;

/// The hash of a partition's keys. Below the first level it mixes ours into the user's, so that
/// keys which collide under theirs are divided all the same, and time does not become quadratic.
struct PartitionHasher<'a, H> {
    user: &'a H,
    own: Option<DefaultHasher>,
}

impl<'a, H: KeyHasher> PartitionHasher<'a, H> {
    fn new(user: &'a H, pool: &Pool, level: u32) -> Self {
        Self { user, own: (level > FIRST_LEVEL).then(|| DefaultHasher::of(pool)) }
    }

    /// The hash of one key at `level`. Not inlined, to keep its hasher out of the caller's frame.
    #[inline(never)]
    fn hash_once(user: &'a H, pool: &Pool, level: u32, key: &[u8]) -> u64 {
        Self::new(user, pool, level).hash(key)
    }
}

impl<H: KeyHasher> KeyHasher for PartitionHasher<'_, H> {
    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u64 {
        let hash = self.user.hash(key);
        // If both hashers are the same, a plain sum would be twice the hash and lose a bit. With
        // ours doubled it is three times the hash, which loses none.
        self.own.as_ref().map_or(hash, |own| own.hash(key).wrapping_mul(2).wrapping_add(hash))
    }
}

impl<H: JoinHasher, L: JoinLayout> DeferredRows<H, L> {
    /// Ends the runs of deferred rows, and gives them to the siblings, unless `budget` runs out first.
    pub(super) fn end_input(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        if self.partitions.is_splitting() && !self.partitions.end_side(PROBE, budget)? {
            return Ok(());
        }
        if let Some(sibling) = &mut self.sibling {
            self.partitions.end_split();
            sibling.publish(&mut self.partitions)?;
        }
        batch.clear();
        self.phase = Phase::EmptyingShards;
        Ok(())
    }

    /// Works on the deferred rows. Returns `false` if there are none left.
    pub(super) fn join_deferred(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
        waker: Option<&Waker>,
    ) -> Result<bool> {
        let (outer, scanned) = if batch.is_swapped { (BUILD, PROBE) } else { (PROBE, BUILD) };
        let phase = self.phase;
        match phase {
            Phase::Input | Phase::Reloading => self.end_input(batch, budget)?,
            Phase::EmptyingShards => self.empty_shards(batch, budget, waker)?,
            Phase::NextPartition => return self.next_partition(batch, budget),
            Phase::Loading => self.load(batch, budget)?,
            Phase::Splitting(side) => self.continue_split(side, batch, budget)?,
            Phase::GivingUnmatched(mut position) => {
                self.phase = match batch.list_unmatched(self.table.rows(), &mut position, budget)? {
                    true => Phase::GivingUnmatched(position),
                    false => Phase::NextPartition,
                };
            }
            _ if batch.scan.is_some() => self.continue_scan(scanned, batch, budget)?,
            _ if batch.router.is_empty() && !self.read_batch(outer, batch, budget)? => {
                self.end_pass(batch);
            }
            Phase::Loaded => {
                batch.look_up(slice::from_ref(&self.table), self.join.filter.as_ref(), budget)?;
            }
            Phase::Swapped => batch.start_scan(self.current.sides[PROBE]),
            Phase::Unloaded => match (batch.paused_row(), self.fan_out()) {
                (None, Some(fan_out)) => self.start_split(batch, fan_out),
                (paused, _) => {
                    self.has_scanned |= paused.is_none();
                    batch.start_scan(self.current.sides[BUILD]);
                }
            },
        }
        Ok(true)
    }

    /// Gives the shards' unmatched rows once no probe row can come, and then pairs each run of
    /// deferred rows with the build side's run of the same partition.
    #[inline(never)]
    fn empty_shards(
        &mut self,
        batch: &mut Batch<L>,
        budget: &mut Budget,
        waker: Option<&Waker>,
    ) -> Result<()> {
        self.sibling.iter().try_for_each(|sibling| sibling.party.wait(waker))?;
        self.wait_for_builders(None)?;
        if self.join.rules.has_marks() {
            self.sibling.iter_mut().for_each(|sibling| sibling.party.holds_rows = true);
            if self.join.build.call(|build| build.give_unmatched(batch, budget))? {
                return Ok(());
            }
            // Build rows can be results in partitions to which no probe row has gone.
            let fan_out = self.join.build.read(|build| Ok(build.placement.fan_out))?;
            if self.sibling.is_none() && fan_out > 0 && !self.partitions.is_splitting() {
                self.partitions.begin_split(0, fan_out, 0);
            }
        }
        for (number, partition) in self.partitions.end_split().iter_mut().enumerate() {
            partition.sides[BUILD] = build_rows(&*self.join, number)?;
        }
        self.phase = Phase::NextPartition;
        Ok(())
    }

    /// Takes a partition, and starts on it if it can have results. Returns `false` if there is none.
    #[inline(never)]
    fn next_partition(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<bool> {
        // Empty partitions are charged too, or one step could pass over any number of them.
        budget.spend(batch.sizing.min_block);
        self.current = match (self.partitions.pop(), &mut self.sibling) {
            (Some(own), _) => own,
            (None, None) => return Ok(false),
            (None, Some(sibling)) => match sibling.claim(None)? {
                Some((number, probe)) => {
                    Partition::new([build_rows(&*self.join, number)?, probe], FIRST_LEVEL)
                }
                None => return sibling.finish().map(|()| false),
            },
        };
        let ([build, probe], rules) = (self.current.sides, self.join.rules);
        (batch.is_swapped, self.has_scanned) = (false, false);
        if probe.bytes() == 0 {
            self.start_swapped(batch);
        } else if build.bytes() > 0 || rules.probe.gives(false) {
            self.phase = Phase::Loading;
            self.table_room = self.table.bytes().saturating_add(self.pool.obtainable());
            self.table.clear();
            // Many rows may share a key, so room for them all is taken only if it is plentiful.
            if build.bytes() <= (self.table_room / TABLE_BYTES_PER_RUN_BYTE) as u64 {
                let bytes = (build.bytes() as usize).min(16 * CACHED_RUN_BYTES);
                self.table.presize(bytes, rules.keeps);
            }
            batch.build.open(build);
            batch.probe.open(probe);
        }
        Ok(true)
    }

    /// Routes the next rows of `side`. Returns `false` if it has no more.
    #[inline(never)]
    fn read_batch(
        &mut self,
        side: usize,
        batch: &mut Batch<L>,
        budget: &mut Budget,
    ) -> Result<bool> {
        batch.router.release(batch.probe.frames_mut());
        if !self.fill(side, &mut batch.probe, budget)? {
            return Ok(false);
        }
        if self.phase != Phase::Loaded && self.fan_out().is_none() {
            // The more rows a nested loop has, the fewer times it reads the other side.
            self.partitions.top_up(&mut batch.probe)?;
            budget.spend(batch.probe.frames().len());
        }
        let hasher = PartitionHasher::new(&self.join.hasher, &self.pool, self.current.level);
        Ok(batch.router.route(batch.probe.frames_mut(), &hasher, 1))
    }

    /// Moves on from the end of a pass over the partition's rows.
    fn end_pass(&mut self, batch: &mut Batch<L>) {
        match mem::replace(&mut self.phase, Phase::NextPartition) {
            Phase::Loaded if self.join.rules.build.gives(false) => {
                self.phase = Phase::GivingUnmatched(Address::default());
            }
            Phase::Unloaded => self.start_swapped(batch),
            _ => {}
        }
    }

    /// Starts a nested loop with the sides swapped, if the partition can have build rows that are
    /// results by themselves. It is used when there is no table to hold their marks.
    fn start_swapped(&mut self, batch: &mut Batch<L>) {
        let build = self.join.rules.build;
        if !self.has_scanned {
            // The run's flags tell of every match, so no probe row needs to be read again.
            self.current.sides[PROBE] = Rows::default();
        }
        if build.gives(false) || build.gives(true) && self.has_scanned {
            batch.probe.open(self.current.sides[BUILD]);
            (batch.is_swapped, self.phase) = (true, Phase::Swapped);
        }
    }

    /// Reads a block of the partition's build rows into the table.
    #[inline(always)]
    fn load(&mut self, batch: &mut Batch<L>, budget: &mut Budget) -> Result<()> {
        // A table that cannot fit is still loaded in part, to find a frequent hash to isolate.
        let (keeps, room) = (self.join.rules.keeps, self.table_room as u64);
        let is_hopeless = keeps != Keeps::Keys && self.current.sides[BUILD].bytes() > room;
        if is_hopeless && batch.build.bytes_read() > room / 8 {
            return self.unload();
        }
        if !self.fill(BUILD, &mut batch.build, budget)? {
            self.phase = Phase::Loaded;
            return Ok(());
        }
        self.insert_block(batch)
    }

    /// Not inlined: reading a block may evict a shard, which must not lie under this large frame.
    #[inline(never)]
    fn insert_block(&mut self, batch: &mut Batch<L>) -> Result<()> {
        let (rows, table) = (batch.build.frames_mut(), &mut *self.table);
        let keeps = self.join.rules.keeps;
        let hasher = PartitionHasher::new(&self.join.hasher, &self.pool, self.current.level);
        let mut outcome = Ok(false);
        while outcome.is_ok() && batch.router.route(rows, &hasher, 1) {
            let entries = batch.router.resident.take_all();
            let (prefetches, mut last) = (outgrow_cache(slice::from_ref(table)), None);
            for (position, entry) in entries.iter().enumerate() {
                if prefetches {
                    prefetch_buckets(slice::from_ref(table), entries, position);
                }
                (last, outcome) =
                    (Some(entry), table.insert(entry.hash, entry.row(rows), keeps, &hasher));
                if outcome.is_err() {
                    break;
                }
            }
            self.last_hash = last.map_or(0, |entry| {
                let (level, key) = (self.current.level + 1, entry.row(rows).key);
                PartitionHasher::hash_once(hasher.user, &self.pool, level, key)
            });
        }
        match outcome {
            Err(error) if error.is_out_of_room() => {
                self.table_room = table.bytes();
                batch.router.release(rows);
                self.unload()
            }
            other => other.map(drop),
        }
    }

    /// Frees the table. It is a copy of a run, so it is written only if it has new marks that matter.
    #[inline(never)]
    pub(super) fn unload(&mut self) -> Result<()> {
        if let Phase::Loading | Phase::Loaded | Phase::GivingUnmatched(_) = self.phase {
            self.phase = Phase::Unloaded;
            if self.table.rows().has_new_marks() {
                self.pool.count_spill();
                self.partitions.begin_split(self.current.level, 1, 0);
                // With one partition, any hash will do.
                self.table.evict(&mut self.partitions, 0..1, |_| 0)?;
                self.current.sides[BUILD] = Rows::Own(self.partitions.end_single_run()?);
            }
        }
        self.table.shrink();
        Ok(())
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
        let hasher = PartitionHasher::new(&self.join.hasher, &self.pool, self.current.level + 1);
        let pick = |split: &Splitter<L::Rows>, key: &[u8]| match hasher.hash(key) {
            hash if hash == self.last_hash => ISOLATED,
            hash => ISOLATED + 1 + split.pick(hash, split.fan_out() - 1),
        };
        if side == BUILD {
            if self.partitions.resplit(BUILD, &mut batch.build, &*self.join, budget, pick)? {
                self.phase = Phase::Splitting(PROBE);
            }
        } else if self.partitions.resplit(PROBE, &mut batch.probe, &self.sibling, budget, pick)? {
            self.partitions.end_split()[ISOLATED].can_split = false;
            self.phase = Phase::NextPartition;
        }
        Ok(())
    }
}

/// The build side's rows of a first-level partition.
fn build_rows(join: &impl SharedRuns, partition: usize) -> Result<Rows> {
    let bytes = join.with_run(0, partition, |run, _| Ok(run.bytes))?.unwrap_or_default();
    Ok(Rows::Shared { partition, bytes })
}
