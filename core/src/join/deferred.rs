//! One probe's deferred rows: it writes them to partitions, and at the end joins each partition.

use super::{
    batch::Batch,
    build::{JoinHasher, SharedJoin, insert},
};
use crate::{
    block::Variable,
    error::Result,
    map::{Table, pipeline},
    memory::{Boxed, Pool, Request, Shared},
    operator::{Budget, Sizing, Spillable},
    partition::{Partition, PartitionReader, Partitioner, Rows},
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
/// A partition's table may make other consumers spill until it has the limit divided by this.
const REQUIRED_SHARE: usize = 16;

pub(super) struct DeferredRows<H: JoinHasher> {
    join: Shared<SharedJoin<H>>,
    partitions: Boxed<Partitioner<Variable, 2>>,
    /// The partition that is being joined.
    current: Partition<2>,
    table: Boxed<Table>,
    /// The bytes of the table that are reserve.
    table_reserve: usize,
    /// Whether the table has all the build rows of `current`.
    is_loaded: bool,
    /// The hash of the last row loaded. If one key has filled the table, it is likely that key's.
    last_hash: u64,
}

impl<H: JoinHasher> DeferredRows<H> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<Variable, 2>::reserve(sizing, partition_slots(sizing));
        partitions + size_of::<Table>() + sizing.table_bytes
    }

    pub(super) fn new(pool: &Pool, join: &Shared<SharedJoin<H>>) -> Result<Self> {
        let SharedJoin { spill, sizing, .. } = &**join;
        let table = Boxed::new(pool, sizing.table(pool)?)?;
        Ok(Self {
            join: join.clone(),
            partitions: Partitioner::new(pool, spill, sizing, partition_slots(sizing))?,
            current: Partition::new([Rows::default(); 2], 0),
            table_reserve: table.bytes(),
            table,
            is_loaded: false,
            last_hash: 0,
        })
    }

    /// Takes a step with the caller's rows in `batch`. Returns `false` if there are none left.
    pub(super) fn answer_or_defer(&mut self, batch: &mut Batch) -> Result<bool> {
        if batch.probe.frames().is_empty() {
            return Ok(false);
        }
        if batch.is_scanning() {
            return self.continue_scan(batch);
        }
        let must_defer = self.join.build.read(|build| {
            if let Some(table) = build.table() {
                batch.look_up(table, &self.join.hasher);
            } else if let Some(key) = batch.paused_key() {
                let partition = build.partitions.splitter.partition_of(self.join.hasher.hash(key));
                batch.start_scan(Rows::Shared { partition, bytes: 0 });
            } else {
                return Ok(true);
            }
            Ok(false)
        })?;
        if must_defer {
            if !self.partitions.is_splitting() {
                self.partitions.begin_split(0, self.join.sizing.fan_out, u64::MAX);
            }
            for row in batch.probe.frames_mut().drain() {
                batch.deferred += 1;
                self.partitions.push(self.join.hasher.hash(row.key), row)?;
            }
        }
        Ok(true)
    }

    /// Pairs each run of deferred rows with the build side's run of the same partition.
    pub(super) fn end_input(&mut self) -> Result<()> {
        if !self.partitions.is_splitting() {
            return Ok(());
        }
        self.partitions.end_side(PROBE, &mut { Budget::UNLIMITED })?;
        self.join.build.read(|build| {
            for (partition, both) in self.partitions.end_split().iter_mut().enumerate() {
                let bytes = build.partitions.run(partition).bytes;
                both.sides[BUILD] = Rows::Shared { partition, bytes };
            }
            Ok(())
        })
    }

    /// Takes a step with the deferred rows. Returns `false` if there are none left.
    pub(super) fn join_deferred(&mut self, batch: &mut Batch) -> Result<bool> {
        if batch.is_scanning() {
            return self.continue_scan(batch);
        }
        while !self.partitions.fill(&mut batch.probe, &*self.join, &mut { Budget::UNLIMITED })? {
            let Some(next) = self.partitions.pop() else { return Ok(false) };
            let [build, probe] = next.sides;
            if probe.bytes() > 0 && (build.bytes() > 0 || self.join.kind.gives_alone(false)) {
                self.current = next;
                self.is_loaded = self.load(&mut batch.build)?;
                batch.probe.open(probe);
            }
        }
        if self.is_loaded {
            batch.look_up(&self.table, &self.join.hasher);
        } else if let (None, Some(fan_out)) = (batch.paused_key(), self.fan_out()) {
            self.split(batch, fan_out)?;
        } else {
            self.table.shrink();
            self.partitions.top_up(&mut batch.probe)?;
            batch.start_scan(self.current.sides[BUILD]);
        }
        Ok(true)
    }

    /// Reads the next build rows of a nested loop. Returns `true`, since the batch is not done.
    fn continue_scan(&mut self, batch: &mut Batch) -> Result<bool> {
        if !self.partitions.fill(&mut batch.build, &*self.join, &mut { Budget::UNLIMITED })? {
            batch.end_scan();
        }
        Ok(true)
    }

    /// Reads the partition's build rows into the table. Returns `false` if they do not fit.
    #[inline(never)] // The pipeline's ring is on the stack.
    fn load(&mut self, reader: &mut PartitionReader<Variable>) -> Result<bool> {
        let build = self.current.sides[BUILD];
        let required_bytes = (self.join.sizing.limit / REQUIRED_SHARE).max(self.table_reserve);
        let room = self.table.bytes().saturating_add(self.join.pool.available());
        let is_hopeless = self.join.kind.gives_pairs() && build.bytes() > room as u64;
        // A table that cannot fit is still loaded in part, to find a frequent hash to isolate.
        self.table.clear();
        reader.open(build);
        let mut loaded_bytes = 0;
        while self.partitions.fill(reader, &*self.join, &mut { Budget::UNLIMITED })? {
            if is_hopeless && loaded_bytes > required_bytes {
                return Ok(false);
            }
            loaded_bytes = loaded_bytes.saturating_add(reader.frames().len());
            let is_small = self.table.bytes() <= required_bytes;
            let request = if is_small { Request::Required } else { Request::IfFree };
            let inserted = pipeline(
                self,
                |deferred| &*deferred.table,
                reader.frames_mut().drain(),
                |deferred, row| deferred.join.hasher.hash(row.key),
                |_, _, _| false,
                #[inline(always)]
                |deferred, _, hash, row| {
                    deferred.last_hash = hash;
                    insert(&mut deferred.table, deferred.join.kind, hash, row, request).map(drop)
                },
            );
            match inserted.map(drop).map_err(|stopped| stopped.reason) {
                Err(error) if error.is_out_of_room() => return Ok(false),
                other => other?,
            }
        }
        Ok(true)
    }

    /// How many ways to split the partition, if it can be split.
    fn fan_out(&self) -> Option<usize> {
        let (free, sizing) = (self.partitions.free_slots(), &self.join.sizing);
        // A table takes a few times the bytes of its run.
        let target = (self.table.bytes() / 4).clamp(1, CACHED_RUN_BYTES) as u64;
        let wanted = (self.current.sides[BUILD].bytes() / target + 2).min(sizing.fan_out as u64);
        // Two thirds of the free slots are kept, in case these partitions must be split too.
        let fan_out = (wanted as usize).min(free / 3).max(MIN_FAN_OUT);
        (fan_out <= free && self.current.can_split).then_some(fan_out)
    }

    /// Replaces the partition with smaller ones, for the probe rows that have not been answered.
    #[inline(never)]
    fn split(&mut self, batch: &mut Batch, fan_out: usize) -> Result<()> {
        self.table.shrink();
        let [build, probe] = self.current.sides;
        self.partitions.begin_split(self.current.level, fan_out, build.bytes() + probe.bytes());

        batch.build.open(build);
        for (side, reader) in [(BUILD, &mut batch.build), (PROBE, &mut batch.probe)] {
            while self.partitions.fill(reader, &*self.join, &mut { Budget::UNLIMITED })? {
                for row in reader.frames_mut().drain() {
                    let partition = match self.join.hasher.hash(row.key) {
                        hash if hash == self.last_hash => ISOLATED,
                        hash => ISOLATED + 1 + self.partitions.splitter.pick(hash, fan_out - 1),
                    };
                    self.partitions.push_to(partition, row)?;
                }
            }
            self.partitions.end_side(side, &mut { Budget::UNLIMITED })?;
        }
        self.partitions.end_split()[ISOLATED].can_split = false;
        Ok(())
    }
}

impl<H: JoinHasher> Spillable for DeferredRows<H> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.table_reserve {
            // The table is a copy of a run, so nothing needs to be written.
            self.table.shrink();
            self.is_loaded = false;
        }
        self.partitions.narrow()
    }
}

/// Room for the first split and ten or more levels under it, which no real input exhausts.
fn partition_slots(sizing: &Sizing) -> usize {
    2 * sizing.fan_out + 64
}
