//! What one probe does under its lock: it defers rows while the build side is on the store, and at
//! the end joins them a partition at a time.
//!
//! A partition that has no table, because memory was refused or taken back, is split. Each split
//! sets the rows of one hash apart, so it always makes progress and soon isolates a heavy key. No
//! split can divide those rows, so they are scanned instead, which takes no memory.

use super::{
    build::{Common, JoinHasher, insert},
    window::Window,
};
use crate::{
    block::{Spill, Variable},
    error::Result,
    map::{Table, pipeline},
    memory::{Boxed, Pool, Request, sync::Ordering},
    operator::{Sizing, Spillable},
    partition::{Partition, PartitionReader, Partitioner, Rows},
};

/// The sides of a partition.
const BUILD: usize = 0;
const PROBE: usize = 1;
/// The partition of a split that takes the rows of one hash.
const ISOLATED: usize = 0;
/// That one, and two for the rest.
const MIN_FAN_OUT: usize = 3;
/// A partition of this size makes a table that stays in cache.
const CACHED_RUN_BYTES: usize = 512 << 10;
/// A table may make others spill until it has this part of the limit.
const REQUIRED_SHARE: usize = 16;

pub(super) struct Worker {
    partitions: Boxed<Partitioner<Variable, 2>>,
    /// The partition that is being joined.
    current: Partition<2>,
    table: Boxed<Table>,
    /// The bytes of the table that are reserve.
    table_reserve: usize,
    /// Whether the table has all the build rows of `current`.
    is_loaded: bool,
    /// The hash at which loading stopped. If one key fills the table, this is likely its own.
    last_hash: u64,
}

impl Worker {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<Variable, 2>::reserve(sizing, partition_slots(sizing));
        partitions + size_of::<Table>() + sizing.table_bytes
    }

    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Self> {
        let table = Boxed::new(pool, sizing.table(pool)?)?;
        Ok(Self {
            partitions: Partitioner::new(pool, spill, sizing, partition_slots(sizing))?,
            current: Partition::new([Rows::default(); 2], 0),
            table_reserve: table.bytes(),
            table,
            is_loaded: false,
            last_hash: 0,
        })
    }

    /// Takes a step with the caller's rows in `window`. Returns `false` if there are none left.
    pub(super) fn answer_or_defer<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
    ) -> Result<bool> {
        if window.probe.frames().is_empty() {
            return Ok(false);
        }
        if window.is_scanning() {
            return self.continue_scan(common, window).map(|()| true);
        }
        let must_defer = common.build.read(|build| {
            if let Some(table) = build.table() {
                window.look_up(table, &common.hasher);
            } else if let Some(key) = window.paused_key() {
                let partition = build.partitions.splitter.partition_of(common.hasher.hash(key));
                window.start_scan(Rows::Shared { partition, bytes: 0 });
            } else {
                return Ok(true);
            }
            Ok(false)
        })?;
        if must_defer {
            if !self.partitions.is_splitting() {
                self.partitions.begin_split(0, common.sizing.fan_out);
            }
            self.partitions.splitter.budget = buffer_budget(common);
            for row in window.probe.frames_mut().drain() {
                window.deferred += 1;
                self.partitions.push(common.hasher.hash(row.key), row)?;
            }
        }
        Ok(true)
    }

    /// Pairs each run of deferred rows with the build side's run of the same partition.
    pub(super) fn end_input<H: JoinHasher>(&mut self, common: &Common<H>) -> Result<()> {
        if !self.partitions.is_splitting() {
            return Ok(());
        }
        self.partitions.end_side(PROBE)?;
        common.build.read(|build| {
            for (partition, both) in self.partitions.end_split().iter_mut().enumerate() {
                let bytes = build.partitions.run(partition).bytes;
                both.sides[BUILD] = Rows::Shared { partition, bytes };
            }
            Ok(())
        })
    }

    /// Takes a step with the deferred rows. Returns `false` if there are none left.
    pub(super) fn join_deferred<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
    ) -> Result<bool> {
        if window.is_scanning() {
            return self.continue_scan(common, window).map(|()| true);
        }
        while !self.partitions.fill(&mut window.probe, common)? {
            let Some(next) = self.partitions.pop() else { return Ok(false) };
            let [build, probe] = next.sides;
            if probe.bytes() > 0 && (build.bytes() > 0 || common.kind.gives_alone(false)) {
                self.current = next;
                self.is_loaded = self.load(common, &mut window.build)?;
                window.probe.open(probe);
            }
        }
        if self.is_loaded {
            window.look_up(&self.table, &common.hasher);
        } else if let (None, Some(fan_out)) = (window.paused_key(), self.fan_out(&common.sizing)) {
            self.split(common, window, fan_out)?;
        } else {
            self.table.shrink();
            self.partitions.top_up(&mut window.probe)?;
            window.start_scan(self.current.sides[BUILD]);
        }
        Ok(true)
    }

    fn continue_scan<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
    ) -> Result<()> {
        if !self.partitions.fill(&mut window.build, common)? {
            window.end_scan();
        }
        Ok(())
    }

    /// Reads the partition's build rows into the table. Returns `false` if they do not fit.
    #[inline(never)] // The pipeline's ring is on the stack.
    fn load<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        reader: &mut PartitionReader<Variable>,
    ) -> Result<bool> {
        let build = self.current.sides[BUILD];
        let required_bytes = (common.sizing.limit / REQUIRED_SHARE).max(self.table_reserve);
        let room = self.table.bytes().saturating_add(common.pool.available());
        let is_hopeless = common.kind.gives_pairs() && build.bytes() > room as u64;
        self.table.clear();
        reader.open(build);
        let mut loaded_bytes = 0;
        while self.partitions.fill(reader, common)? {
            if is_hopeless && loaded_bytes > required_bytes {
                return Ok(false);
            }
            loaded_bytes = loaded_bytes.saturating_add(reader.frames().len());
            let is_small = self.table.bytes() <= required_bytes;
            let request = if is_small { Request::Required } else { Request::IfFree };
            let inserted = pipeline(
                self,
                |worker| &worker.table,
                reader.frames_mut().drain(),
                |_, row| common.hasher.hash(row.key),
                |_, _, _| false,
                #[inline(always)]
                |worker, _, hash, row| {
                    worker.last_hash = hash;
                    insert(&mut worker.table, common.kind, hash, row, request).map(drop)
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
    fn fan_out(&self, sizing: &Sizing) -> Option<usize> {
        let free = self.partitions.free_slots();
        // A table takes a few times the bytes of its run.
        let target = (self.table.bytes() / 4).clamp(1, CACHED_RUN_BYTES) as u64;
        let wanted = (self.current.sides[BUILD].bytes() / target + 2).min(sizing.fan_out as u64);
        // Most of the stack is left to deeper splits.
        let fan_out = (wanted as usize).min(free / 3).max(MIN_FAN_OUT);
        (fan_out <= free && self.current.can_split).then_some(fan_out)
    }

    /// Replaces the partition with smaller ones, for the probe rows that have not been answered.
    #[inline(never)]
    fn split<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
        fan_out: usize,
    ) -> Result<()> {
        self.table.shrink();
        let [build, probe] = self.current.sides;
        self.partitions.begin_split(self.current.level, fan_out);
        // Wide buffers are zeroed, which must not cost more than writing the rows.
        let bytes = usize::try_from(build.bytes() + probe.bytes()).unwrap_or(usize::MAX);
        self.partitions.splitter.budget = buffer_budget(common).min(bytes);

        window.build.open(build);
        for (side, reader) in [(BUILD, &mut window.build), (PROBE, &mut window.probe)] {
            while self.partitions.fill(reader, common)? {
                for row in reader.frames_mut().drain() {
                    let partition = match common.hasher.hash(row.key) {
                        hash if hash == self.last_hash => ISOLATED,
                        hash => ISOLATED + 1 + self.partitions.splitter.pick(hash, fan_out - 1),
                    };
                    self.partitions.push_to(partition, row)?;
                }
            }
            self.partitions.end_side(side)?;
        }
        self.partitions.end_split()[ISOLATED].can_split = false;
        Ok(())
    }
}

impl Spillable for Worker {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        if self.table.bytes() > self.table_reserve {
            // Its rows are still on the store.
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

/// One probe's share of the memory for wide buffers.
fn buffer_budget<H: JoinHasher>(common: &Common<H>) -> usize {
    common.sizing.limit / 2 / common.probes.load(Ordering::Relaxed).max(1)
}
