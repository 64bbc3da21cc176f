//! The partitions that wait for their turn, and reading one back.

use core::ops::Range;

use super::splitter::{SpareWriter, Splitter};
use crate::{
    block::{Coder, Frame, FrameBuffer, Layout, Output, Run, RunReader, Spill, Tape},
    error::Result,
    memory::{Boxed, Pool, PoolVec, Request, Vacant},
    operator::{Budget, Sizing},
};

/// Where one side of a partition is.
#[derive(Clone, Copy)]
pub(crate) enum Rows {
    /// In one run on the partitioner's own tape.
    Own(Run),
    /// In the run of this number that each writer of the [`SharedRuns`] has.
    Shared { partition: usize, bytes: u64 },
}

impl Default for Rows {
    fn default() -> Self {
        Self::Own(Run::default())
    }
}

impl Rows {
    pub(crate) fn bytes(&self) -> u64 {
        let (Self::Own(Run { bytes, .. }) | Self::Shared { bytes, .. }) = self;
        *bytes
    }

    /// The run, if it is on the partitioner's own tape, and else an empty one.
    pub(super) fn own_run(&self) -> Run {
        if let Self::Own(run) = self { *run } else { Run::default() }
    }
}

/// First-level partitions that are on other tapes than their reader's.
pub(crate) trait SharedRuns {
    /// Gives `read` the run that `writer` has in `partition`, and its tape. Returns `None` if there
    /// is no such writer.
    fn with_run<R>(
        &self,
        writer: usize,
        partition: usize,
        read: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>>;
}

/// For a reader of a partitioner's own runs.
impl SharedRuns for () {
    fn with_run<R>(
        &self,
        _: usize,
        _: usize,
        _: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>> {
        Ok(None)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Partition<const SIDES: usize> {
    pub(crate) sides: [Rows; SIDES],
    /// How many splits have made it, which is the level of its own split.
    pub(crate) level: u32,
    /// Whether another split could make it smaller.
    pub(crate) can_split: bool,
    /// The tape's length when its split ended. By the time it is popped, nothing beyond that is
    /// needed, so the tape is cut back to it.
    tape_end: u64,
}

impl<const SIDES: usize> Partition<SIDES> {
    pub(crate) fn new(sides: [Rows; SIDES], level: u32) -> Self {
        Self { sides, level, can_split: true, tape_end: 0 }
    }
}

/// Reads one side of a partition, a block at a time.
pub(crate) struct PartitionReader<L> {
    run: RunReader<L>,
    /// For shared rows: the partition, and how many writers' runs have been opened.
    shared: Option<(usize, usize)>,
    bytes_read: u64,
}

impl<L: Layout> PartitionReader<L> {
    pub(crate) fn new(buffer: FrameBuffer<L>) -> Self {
        Self { run: RunReader::new(buffer), shared: None, bytes_read: 0 }
    }

    pub(crate) fn open(&mut self, rows: Rows) {
        let run;
        (run, self.shared) = match rows {
            Rows::Own(run) => (run, None),
            Rows::Shared { partition, .. } => (Run::default(), Some((partition, 0))),
        };
        self.run.open(run);
        self.bytes_read = 0;
    }

    /// How much has been read since `open`.
    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// Opens `run`, whose rows follow the whole ones that have been read and not yet used.
    #[inline(never)]
    pub(crate) fn continue_with(&mut self, run: Run) {
        self.shared = None;
        self.run.continue_with(run);
    }

    /// The rows that have been read and not yet used.
    #[inline(always)]
    pub(crate) fn frames(&self) -> &FrameBuffer<L> {
        &self.run.frames
    }

    #[inline(always)]
    pub(crate) fn frames_mut(&mut self) -> &mut FrameBuffer<L> {
        &mut self.run.frames
    }
}

pub(crate) struct Partitioner<L, const SIDES: usize> {
    pub(crate) splitter: Splitter<L>,
    pub(crate) coder: Coder,
    pub(crate) tape: Tape,
    pub(super) pending: PoolVec<Partition<SIDES>>,
    /// Where the partitions of the split that is under way start in `pending`.
    split_start: Option<usize>,
}

impl<L: Layout, const SIDES: usize> Partitioner<L, SIDES> {
    /// The reserve of a partitioner whose stack has `slots`.
    pub(crate) fn reserve(sizing: &Sizing, slots: usize) -> usize {
        let splitter = Splitter::<L>::reserve(sizing);
        let stack = slots * size_of::<Partition<SIDES>>();
        [size_of::<Self>(), splitter, sizing.coder_bytes, Tape::BYTES, stack].iter().sum()
    }

    #[inline(never)]
    pub(crate) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        slots: usize,
    ) -> Result<Boxed<Self>> {
        Self::assemble(
            Vacant::new(pool)?,
            PoolVec::with_capacity(pool, slots, Request::Required)?,
            Tape::new(pool, spill),
            sizing.coder(pool, spill),
            Splitter::new(pool, sizing, Request::Required),
        )
    }

    /// Unwrapping a large part copies it on the stack, so that waits until all have been made.
    #[inline(never)]
    fn assemble(
        memory: Vacant<Self>,
        pending: PoolVec<Partition<SIDES>>,
        tape: Result<Tape>,
        coder: Result<Coder>,
        splitter: Result<Splitter<L>>,
    ) -> Result<Boxed<Self>> {
        let (tape, coder, splitter) = (tape?, coder?, splitter?);
        Ok(memory.fill(Self { splitter, coder, tape, pending, split_start: None }))
    }

    /// Grows to `sizing` and `slots`. A split that is under way keeps its fan-out, and so do later
    /// ones until this is called again.
    pub(crate) fn grow(
        &mut self,
        pool: &Pool,
        sizing: &Sizing,
        slots: usize,
        request: Request,
    ) -> Result<()> {
        if slots > self.pending.capacity() {
            self.pending.move_into(PoolVec::with_capacity(pool, slots, request)?);
        }
        if sizing.fan_out > self.splitter.max_fan_out() && !self.is_splitting() {
            self.splitter = Splitter::new(pool, sizing, request)?;
        }
        self.coder.grow(pool, sizing.block, request)
    }

    /// How many more partitions the stack holds.
    pub(crate) fn free_slots(&self) -> usize {
        self.pending.capacity() - self.pending.len()
    }

    pub(crate) fn is_splitting(&self) -> bool {
        self.split_start.is_some()
    }

    /// Starts a split of `level`, into at most the sizing's fan-out. Its buffers take no more than
    /// `expected_bytes`.
    #[inline(never)]
    pub(crate) fn begin_split(&mut self, level: u32, fan_out: usize, expected_bytes: u64) {
        debug_assert!(!self.is_splitting() && fan_out <= self.free_slots());
        self.split_start = Some(self.pending.len());
        self.splitter.start(level, fan_out, expected_bytes, &self.coder);
        for _ in 0..self.splitter.fan_out() {
            self.pending.push_within_capacity(Partition::new([Rows::default(); SIDES], level + 1));
        }
    }

    /// Lets the first `count` partitions of a split of level 0 take rows, and begins that split if
    /// need be. The others take no memory. Returns `false` if `budget` ran out first.
    #[inline(never)]
    pub(crate) fn open_first(
        &mut self,
        count: usize,
        fan_out: usize,
        budget: &mut Budget,
    ) -> Result<bool> {
        if !self.is_splitting() {
            self.begin_split(0, fan_out, u64::MAX);
            self.splitter.open = 0;
        }
        let output = &mut Output { coder: &mut self.coder, tape: &mut self.tape };
        self.splitter.open_first(count, output, budget)
    }

    /// Appends a row to the partition of its hash.
    #[inline(always)]
    pub(crate) fn push(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        self.push_to(self.splitter.partition_of(hash), frame).map(drop)
    }

    /// Appends a row, and returns about how many bytes that has written to the store.
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn push_to(&mut self, partition: usize, frame: Frame<'_>) -> Result<usize> {
        debug_assert!(self.is_splitting());
        let output = &mut Output { coder: &mut self.coder, tape: &mut self.tape };
        self.splitter.push(partition, frame, output)
    }

    /// A writer that appends rows and asks for no memory. It collects them in `spare` if that is
    /// larger than the buffers, so a reclaim makes large writes too.
    pub(crate) fn write_through<'a>(
        &'a mut self,
        spare: &'a mut [u8],
    ) -> Result<SpareWriter<'a, L>> {
        self.write_some_through(0..self.splitter.fan_out(), spare)
    }

    /// As `write_through`, for rows that all belong to `partitions`, which share `spare`.
    #[inline(never)]
    pub(crate) fn write_some_through<'a>(
        &'a mut self,
        partitions: Range<usize>,
        spare: &'a mut [u8],
    ) -> Result<SpareWriter<'a, L>> {
        debug_assert!(self.is_splitting() && partitions.end <= self.splitter.open);
        let output = Output { coder: &mut self.coder, tape: &mut self.tape };
        self.splitter.write_through(spare, partitions, output)
    }

    /// Takes wide buffers now, before something else takes the memory.
    pub(crate) fn widen(&mut self) {
        self.splitter.widen(&self.coder);
    }

    /// Frees the wide buffers.
    #[inline(never)]
    pub(crate) fn narrow(&mut self) -> Result<()> {
        self.splitter.narrow(&mut Output { coder: &mut self.coder, tape: &mut self.tape })
    }

    /// Ends each partition's run, and records it as that partition's `side`. Returns `false` if
    /// `budget` ran out first, and it must be called again before the next push.
    pub(crate) fn end_side(&mut self, side: usize, budget: &mut Budget) -> Result<bool> {
        let partitions = &mut self.pending[self.split_start.unwrap_or_default()..];
        let output = &mut Output { coder: &mut self.coder, tape: &mut self.tape };
        self.splitter.end_runs(output, budget, |number, run| {
            // A side may be ended again for partitions that have been opened since.
            if run.bytes > 0 {
                partitions[number].sides[side] = Rows::Own(run);
            }
        })
    }

    /// Moves the rest of `reader`'s rows to the partitions that `pick` gives, and ends `side`.
    /// Returns `false` if `budget` ran out first.
    #[inline(always)]
    pub(crate) fn resplit(
        &mut self,
        side: usize,
        reader: &mut PartitionReader<L>,
        shared: &impl SharedRuns,
        budget: &mut Budget,
        pick: impl Fn(&Splitter<L>, &[u8]) -> usize,
    ) -> Result<bool> {
        while !budget.is_spent() {
            if !self.fill(reader, shared, budget)? {
                return self.end_side(side, budget);
            }
            // Many buffers fill at about the same time, so one block's rows can cause many writes.
            for row in reader.frames_mut().drain() {
                let written = self.push_to(pick(&self.splitter, row.key), row)?;
                if written > 0 && {
                    budget.spend(written);
                    budget.is_spent()
                } {
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Ends the split, and returns its partitions in order.
    pub(crate) fn end_split(&mut self) -> &mut [Partition<SIDES>] {
        let start = self.split_start.take().unwrap_or(self.pending.len());
        let partitions = &mut self.pending[start..];
        partitions.iter_mut().for_each(|partition| partition.tape_end = self.tape.end());
        partitions
    }

    /// Ends a split into one partition, and takes its run, which stays on the tape until `pop`.
    #[inline(never)]
    pub(crate) fn end_single_run(&mut self) -> Result<Run> {
        self.end_side(0, &mut { Budget::UNLIMITED })?;
        self.end_split();
        let run = self.run(self.pending.len() - 1);
        self.pending.pop();
        Ok(run)
    }

    /// The first side's run of a pending partition, counted from the bottom of the stack.
    pub(crate) fn run(&self, partition: usize) -> Run {
        self.pending.get(partition).map_or(Run::default(), |partition| partition.sides[0].own_run())
    }

    /// Takes the next partition, and frees the space of those that are done.
    pub(crate) fn pop(&mut self) -> Option<Partition<SIDES>> {
        debug_assert!(!self.is_splitting());
        let partition = self.pending.pop();
        self.tape.truncate(partition.map_or(0, |partition| partition.tape_end));
        partition
    }

    /// Reads until `reader` has a whole row, and spends what it reads. Returns `false` at the end of
    /// its rows.
    pub(crate) fn fill(
        &mut self,
        reader: &mut PartitionReader<L>,
        shared: &impl SharedRuns,
        budget: &mut Budget,
    ) -> Result<bool> {
        let before = reader.frames().len();
        let has_row = self.read_row(reader, shared)?;
        let read = reader.frames().len().saturating_sub(before);
        reader.bytes_read += read as u64;
        // A compressed block costs what it holds, and a small one its header too.
        budget.spend(self.coder.take_traffic().max(read));
        Ok(has_row)
    }

    fn read_row(
        &mut self,
        reader: &mut PartitionReader<L>,
        shared: &impl SharedRuns,
    ) -> Result<bool> {
        let PartitionReader { run: reader, shared: Some((partition, opened)), .. } = reader else {
            return reader.run.fill(&mut self.coder, &self.tape);
        };
        loop {
            let fill = |_, tape: &Tape| reader.fill(&mut self.coder, tape);
            if *opened > 0 && shared.with_run(*opened - 1, *partition, fill)? == Some(true) {
                return Ok(true);
            }
            let Some(run) = shared.with_run(*opened, *partition, |run, _| Ok(run))? else {
                return Ok(false);
            };
            reader.open(run);
            *opened += 1;
        }
    }

    /// Reads on while `reader` has room for a block, if its run is on this tape.
    pub(crate) fn top_up(&mut self, reader: &mut PartitionReader<L>) -> Result<()> {
        if reader.shared.is_some() {
            Ok(())
        } else {
            reader.run.top_up(&mut self.coder, &self.tape)
        }
    }
}
