//! What one probe does under its lock: it defers rows while the build side is on the store, and at
//! the end joins them a partition at a time.
//!
//! A partition that has no table, because memory was refused or taken back, is split. Each split
//! sets the rows of one hash apart, so it always makes progress and soon isolates a heavy key. No
//! split can divide those rows, so they are scanned instead, which takes no memory.

use super::{
    build::{Common, JoinHasher, insert},
    scatter::Scatter,
    window::Window,
};
use crate::{
    Pool, Spill,
    block::{Run, RunReader, Sizing},
    error::Result,
    map::{Table, pipeline},
    memory::{Boxed, Demand, PoolVec, Spillable, sync::Ordering},
};

/// The partition of a split that takes the rows of one hash.
const ISOLATED: usize = 0;
/// That one, and two for the rest.
const MIN_FAN_OUT: usize = 3;
/// A partition of this size makes a table that stays in cache.
const CACHED_RUN_BYTES: usize = 512 << 10;
/// A table may make others spill until it has this part of the limit.
const FIRM_SHARE: usize = 16;

/// A partition of both sides.
#[derive(Clone, Copy, Default)]
struct Task {
    build: Run,
    probe: Run,
    /// Whatever is beyond this on the tape belongs to tasks that end before this one starts.
    tape_end: u64,
    /// How many splits have made it. At 0 the build run is on the shared tape.
    level: u32,
    has_one_hash: bool,
}

pub(super) struct Worker {
    scatter: Boxed<Scatter>,
    has_deferred: bool,
    /// The tasks that wait, as a stack.
    tasks: PoolVec<Task>,
    task: Task,
    table: Boxed<Table>,
    /// The bytes of the table that are reserve.
    table_reserve: usize,
    /// Whether the table has all the build rows of `task`.
    is_loaded: bool,
    /// The hash at which loading stopped. If one key fills the table, this is likely its own.
    last_hash: u64,
}

impl Worker {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizing: &Sizing) -> usize {
        Scatter::bytes(sizing)
            + max_tasks(sizing) * size_of::<Task>()
            + size_of::<Table>()
            + Table::reserve_bytes(sizing)
    }

    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Self> {
        let table =
            Boxed::new(pool, || Table::for_operator(pool), |table| table.allocate_reserve(sizing))?;
        Ok(Self {
            scatter: Scatter::new(pool, spill, sizing)?,
            has_deferred: false,
            tasks: PoolVec::with_capacity(pool, max_tasks(sizing), Demand::Firm)?,
            task: Task::default(),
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
        if window.probe.frames.is_empty() {
            return Ok(false);
        }
        if window.is_scanning() {
            return self.continue_scan(common, window).map(|()| true);
        }
        let must_defer = common.build.read(|build| {
            if let Some(table) = build.table() {
                window.look_up(table, &common.hasher);
            } else if let Some(key) = window.paused_key() {
                window.start_scan(build.run(self.scatter.partition_of(common.hasher.hash(key))));
            } else {
                return Ok(true);
            }
            Ok(false)
        })?;
        if must_defer {
            self.has_deferred = true;
            self.scatter.partitioner.budget = buffer_budget(common);
            for row in window.probe.frames.drain() {
                window.deferred += 1;
                self.scatter.push(common.hasher.hash(row.key), row)?;
            }
        }
        Ok(true)
    }

    /// Makes tasks of the deferred rows.
    pub(super) fn end_input<H: JoinHasher>(&mut self, common: &Common<H>) -> Result<()> {
        if self.has_deferred {
            common.build.read(|build| {
                let tasks = (0..common.sizing.fan_out).map(|partition| build.run(partition));
                tasks.for_each(|build| push(&mut self.tasks, Task { build, ..Task::default() }));
                Ok(())
            })?;
            self.finish_probe_runs(0)?;
        }
        Ok(())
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
        while !self.scatter.fill(&mut window.probe)? {
            let Some(task) = self.tasks.pop() else { return Ok(false) };
            if task.probe.bytes > 0 && (task.build.bytes > 0 || common.kind.gives_alone(false)) {
                self.task = task;
                self.scatter.tape.truncate(task.tape_end);
                self.is_loaded = self.load(common, &mut window.build)?;
                window.probe.open(task.probe);
            }
        }
        if self.is_loaded {
            window.look_up(&self.table, &common.hasher);
        } else if let (None, Some(fan_out)) = (window.paused_key(), self.fan_out(&common.sizing)) {
            self.split(common, window, fan_out)?;
        } else {
            self.table.shrink();
            self.scatter.top_up(&mut window.probe)?;
            window.start_scan(self.task.build);
        }
        Ok(true)
    }

    fn continue_scan<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
    ) -> Result<()> {
        if !self.fill_build(common, &mut window.build)? {
            window.end_scan();
        }
        Ok(())
    }

    /// As [`RunReader::fill`], for a build run.
    fn fill_build<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        reader: &mut RunReader,
    ) -> Result<bool> {
        match self.task.level {
            0 => common.build.read(|build| reader.fill(&mut self.scatter.coder, build.tape())),
            _ => self.scatter.fill(reader),
        }
    }

    /// Reads the task's build rows into the table. Returns `false` if they do not fit.
    #[inline(never)] // The pipeline's ring is on the stack.
    fn load<H: JoinHasher>(&mut self, common: &Common<H>, reader: &mut RunReader) -> Result<bool> {
        let firm_bytes = (common.sizing.limit / FIRM_SHARE).max(self.table_reserve);
        let room = self.table.bytes().saturating_add(common.pool.available());
        let is_hopeless = common.kind.gives_pairs() && self.task.build.bytes > room as u64;
        self.table.clear();
        reader.open(self.task.build);
        let mut loaded_bytes = 0;
        while self.fill_build(common, reader)? {
            if is_hopeless && loaded_bytes > firm_bytes {
                return Ok(false);
            }
            loaded_bytes = loaded_bytes.saturating_add(reader.frames.len());
            let is_small = self.table.bytes() <= firm_bytes;
            self.table.demand = if is_small { Demand::Firm } else { Demand::IfSpare };
            let inserted = pipeline(
                self,
                |worker| &worker.table,
                reader.frames.drain().map(|row| (row.key, row.value)),
                |_, (key, _)| common.hasher.hash(key),
                |_, _, _| false,
                #[inline(always)]
                |worker, _, hash, (key, value)| {
                    worker.last_hash = hash;
                    insert(&mut worker.table, common.kind, hash, key, value).map(drop)
                },
            );
            match inserted.map(drop).map_err(|stopped| stopped.reason) {
                Err(error) if error.is_out_of_room() => return Ok(false),
                other => other?,
            }
        }
        Ok(true)
    }

    /// How many ways to split the task, if it can be split.
    fn fan_out(&self, sizing: &Sizing) -> Option<usize> {
        let free = self.tasks.capacity() - self.tasks.len();
        // A table takes a few times the bytes of its run.
        let target = (self.table.bytes() / 4).clamp(1, CACHED_RUN_BYTES);
        let wanted = (self.task.build.bytes / target as u64 + 2).min(sizing.fan_out as u64);
        // Most of the list is left to deeper splits.
        let fan_out = (wanted as usize).min(free / 3).max(MIN_FAN_OUT);
        (fan_out <= free && !self.task.has_one_hash).then_some(fan_out)
    }

    /// Replaces the task with smaller ones, for the probe rows that have not been answered.
    #[inline(never)]
    fn split<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        window: &mut Window,
        fan_out: usize,
    ) -> Result<()> {
        self.table.shrink();
        let (level, first_task) = (self.task.level + 1, self.tasks.len());
        self.scatter.partitioner.start(level, fan_out);
        // Wide buffers are zeroed, which must not cost more than writing the rows.
        let bytes = usize::try_from(self.task.build.bytes + self.task.probe.bytes);
        self.scatter.partitioner.budget = buffer_budget(common).min(bytes.unwrap_or(usize::MAX));

        window.build.open(self.task.build);
        while self.fill_build(common, &mut window.build)? {
            self.scatter_rows(common, &mut window.build)?;
        }
        self.scatter.finish(|partition, build| {
            let has_one_hash = partition == ISOLATED;
            push(&mut self.tasks, Task { build, level, has_one_hash, ..Task::default() });
        })?;

        while self.scatter.fill(&mut window.probe)? {
            self.scatter_rows(common, &mut window.probe)?;
        }
        self.finish_probe_runs(first_task)
    }

    fn scatter_rows<H: JoinHasher>(
        &mut self,
        common: &Common<H>,
        reader: &mut RunReader,
    ) -> Result<()> {
        let others = self.scatter.partitioner.fan_out() - 1;
        reader.frames.drain().try_for_each(|row| {
            let partition = match common.hasher.hash(row.key) {
                hash if hash == self.last_hash => ISOLATED,
                hash => ISOLATED + 1 + self.scatter.partitioner.pick(hash, others),
            };
            self.scatter.push_to(partition, row)
        })
    }

    /// Completes the tasks from `first_task` on, which have only their build runs.
    fn finish_probe_runs(&mut self, first_task: usize) -> Result<()> {
        let tasks = &mut self.tasks[first_task..];
        self.scatter.finish(|partition, run| tasks[partition].probe = run)?;
        tasks.iter_mut().for_each(|task| task.tape_end = self.scatter.tape.end());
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
        self.scatter.narrow()
    }
}

/// Room for the first split and ten or more levels under it, which no real input exhausts.
fn max_tasks(sizing: &Sizing) -> usize {
    2 * sizing.fan_out + 64
}

fn push(tasks: &mut PoolVec<Task>, task: Task) {
    let pushed = tasks.push(task);
    debug_assert!(pushed.is_ok(), "a split is no wider than the list has room for");
}

/// One probe's share of the memory for wide buffers.
fn buffer_budget<H: JoinHasher>(common: &Common<H>) -> usize {
    common.sizing.limit / 2 / common.probes.load(Ordering::Relaxed).max(1)
}
