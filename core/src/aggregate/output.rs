//! An aggregator after its input: it groups one partition at a time, and gives the groups out.

use core::mem;

use super::{
    combine::{Combiner, State},
    grouping::Grouping,
    mode::{Intake, Mode},
};
use crate::{
    KeyHasher,
    block::{Frame, FrameBuffer, Output, Run},
    error::{Result, check_record},
    memory::{Address, Demand, Failure, bytes::put},
};

/// A split needs this many free places in the list of pending runs.
const MIN_SPLIT_ROOM: usize = 4;

/// What is to be done with a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    /// Group it in the table, and split it if it does not fit.
    Group,
    /// Splitting made no progress, so sort it if it does not fit.
    Sort,
    /// It holds finished groups.
    Copy,
}

#[derive(Clone, Copy)]
pub(super) struct Pending {
    run: Run,
    /// Whatever is on the tape after this is done with by the time that this run is taken.
    tape_end: u64,
    /// The level at which it would be split.
    level: u32,
    task: Task,
}

/// Where a partition's rows are.
#[derive(Clone, Copy)]
enum Source {
    /// In the run that the idle reader has open.
    Own,
    /// In a run of each sibling.
    Family { partition: usize, siblings: usize },
    /// They are finished groups, which need no loading.
    Finished,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Input,
    /// The next partition is to be grouped.
    Between,
    /// All partitions are to be sorted together.
    BeforeSorting,
    /// The table's groups are given out, from this position.
    Table(Address),
    /// A run of finished groups is given out.
    Copying,
    /// Sorted states are merged and given out. `held` has the lengths of the key and the state
    /// in the scratch space, which later states may still join.
    Sorted {
        held: Option<(usize, usize)>,
    },
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Grouping<C, H> {
    /// Ends the input, and returns the cursor's buffer.
    pub(super) fn finish(&mut self, sorted: bool) -> Result<FrameBuffer> {
        if self.split.member.is_some() && !self.intake.is_partitioned() {
            // Siblings meet by partition, but what has fitted so far stays off the store.
            let pool = self.pool().clone();
            self.split.tape.hold_in_memory(&pool);
            self.start_split(self.work.table.bytes() / 8);
        }
        self.stage = match (self.intake.is_partitioned(), sorted) {
            (false, false) => Stage::Table(Address::default()),
            (false, true) => Stage::Sorted { held: None },
            (true, false) => Stage::Between,
            (true, true) => Stage::BeforeSorting,
        };
        if self.intake.is_partitioned() {
            self.end_split()?;
        }
        Ok(mem::take(&mut self.split.output))
    }

    /// Replaces `output` with the next groups. It is empty only at the end.
    pub(super) fn fill(&mut self, output: &mut FrameBuffer) -> Result<()> {
        output.clear();
        while output.is_empty() {
            match self.stage {
                Stage::Input | Stage::Between => {
                    if !self.load_next(Task::Group)? {
                        self.work.table.shrink();
                        break;
                    }
                }
                Stage::BeforeSorting => {
                    while self.load_next(Task::Sort)? {}
                    self.stage = Stage::Sorted { held: None };
                }
                Stage::Table(position) => self.fill_from_table(position, output)?,
                Stage::Copying => self.fill_from_run(output)?,
                Stage::Sorted { held } => self.fill_from_sorted(held, output)?,
            }
        }
        Ok(())
    }

    /// Reads the next partition, and moves to the stage that gives it out. Returns `false` if there
    /// is none.
    #[inline(always)] // One frame fewer above the deepest request.
    fn load_next(&mut self, at_least: Task) -> Result<bool> {
        let Some(source) = self.start_partition(at_least)? else { return Ok(false) };
        let (partition, runs) = match source {
            Source::Own => (None, 1),
            Source::Family { partition, siblings } => (Some(partition), siblings),
            Source::Finished => {
                self.stage = Stage::Copying;
                return Ok(true);
            }
        };
        for sibling in 0..runs {
            if let Some(partition) = partition {
                self.open_run(sibling, partition)?;
            }
            self.load(partition.map(|_| sibling))?;
        }
        match self.intake.mode {
            Mode::Whole => self.stage = Stage::Table(Address::default()),
            Mode::Sorting => self.stage = Stage::Sorted { held: None },
            _ => self.end_split()?,
        }
        Ok(true)
    }

    #[inline(never)] // Keeps its frame off the stack while the partition is loaded.
    fn start_partition(&mut self, at_least: Task) -> Result<Option<Source>> {
        let room = self.split.pending.capacity() - self.split.pending.len();
        let mode =
            |task| match task == Task::Sort || at_least == Task::Sort || room < MIN_SPLIT_ROOM {
                true => Mode::Sorting,
                false => Mode::Whole,
            };
        self.work.table.demand = Demand::Firm;
        if let Some(Pending { run, tape_end, level, task }) = self.split.pending.pop() {
            self.split.tape.truncate(tape_end);
            self.work.idle_reader().open(run);
            if task == Task::Copy {
                return Ok(Some(Source::Finished));
            }
            self.intake = Intake::new(mode(task), level, run.bytes);
            return Ok(Some(Source::Own));
        }
        self.split.tape.truncate(0);
        let Some(member) = &mut self.split.member else { return Ok(None) };
        let Some((partition, bytes)) = member.next_partition()? else {
            self.split.member = None;
            return Ok(None);
        };
        self.intake = Intake::new(mode(Task::Group), 1, bytes);
        Ok(Some(Source::Family { partition, siblings: member.family_size() }))
    }

    #[inline(never)]
    fn open_run(&mut self, sibling: usize, partition: usize) -> Result<()> {
        let run = self.split.member.as_ref().map(|member| member.run(sibling, partition));
        self.work.idle_reader().open(run.transpose()?.unwrap_or_default());
        Ok(())
    }

    /// Takes in the open run, of this aggregator's tape, or of a sibling's.
    #[inline(always)] // One frame fewer above the deepest request.
    fn load(&mut self, sibling: Option<usize>) -> Result<()> {
        let mut reader = mem::take(self.work.idle_reader());
        while match self.split.member.as_ref().zip(sibling) {
            Some((member, sibling)) => member.fill(sibling, &mut reader, &mut self.work.coder),
            None => reader.fill(&mut self.work.coder, &self.split.tape),
        }? {
            self.intake.bytes_read += reader.frames.len() as u64;
            self.push_all(reader.frames.drain(), &mut 0, |frame| *frame).map_err(Failure::error)?;
        }
        mem::swap(self.work.idle_reader(), &mut reader);
        Ok(())
    }

    /// Flushes the table and ends the partitions, which go to the family or to the pending list.
    #[inline(never)]
    fn end_split(&mut self) -> Result<()> {
        self.flush_table()?;
        let Intake { level, source_bytes, .. } = mem::take(&mut self.intake);
        if level == 0 && self.split.member.is_some() {
            let split = &mut *self.split;
            if let Some(member) = &mut split.member {
                let output = &mut Output { coder: &mut self.work.coder, tape: &mut split.tape };
                split.partitioner.finish(output, |run| member.add_run(run))?;
                member.hand_in(&mut split.tape)?;
            }
            return Ok(());
        }
        let is_stuck = |run: Run| level > 0 && run.bytes > source_bytes / 4 * 3;
        self.queue_partitions(level + 1, |run| if is_stuck(run) { Task::Sort } else { Task::Group })
    }

    fn queue_partitions(&mut self, level: u32, task: impl Fn(Run) -> Task) -> Result<()> {
        let split = &mut *self.split;
        let first = split.pending.len();
        let output = &mut Output { coder: &mut self.work.coder, tape: &mut split.tape };
        split.partitioner.finish(output, |run| {
            let queued = run.bytes == 0
                || split.pending.push(Pending { run, tape_end: 0, level, task: task(run) }).is_ok();
            debug_assert!(queued, "a split is sized by the free places");
        })?;
        let tape_end = split.tape.end();
        split.pending[first..].iter_mut().for_each(|pending| pending.tape_end = tape_end);
        Ok(())
    }

    /// Spills the groups that the table has not given out yet. They are not grouped again, so a
    /// rival that keeps asking cannot make the work quadratic.
    #[inline(never)]
    pub(super) fn set_aside_table(&mut self, position: Address) -> Result<()> {
        let (work, split) = (&mut *self.work, &mut *self.split);
        let output = &mut Output { coder: &mut work.coder, tape: &mut split.tape };
        work.table.free_index();
        split.partitioner.start(0, 1);
        split.partitioner.budget = usize::MAX;
        for (_, record) in work.table.records.iter_from(position) {
            split.partitioner.push(0, Frame::new(record.key(), record.value()), output)?;
        }
        self.stage = Stage::Between;
        self.queue_partitions(0, |_| Task::Copy)
    }

    #[inline(never)]
    fn fill_from_table(&mut self, mut position: Address, output: &mut FrameBuffer) -> Result<()> {
        let table = &mut self.work.table;
        while output.len() < self.sizing.block {
            let Some((_, record)) = table.records.scan(&mut position) else {
                table.clear();
                self.stage = Stage::Between;
                return Ok(());
            };
            output.push_within_capacity(Frame::new(record.key(), record.value()))?;
        }
        self.stage = Stage::Table(position);
        Ok(())
    }

    #[inline(never)]
    fn fill_from_run(&mut self, output: &mut FrameBuffer) -> Result<()> {
        let mut reader = mem::take(self.work.idle_reader());
        if !reader.fill(&mut self.work.coder, &self.split.tape)? {
            self.stage = Stage::Between;
        }
        reader.frames.drain().try_for_each(|frame| output.push_within_capacity(frame))?;
        *self.work.idle_reader() = reader;
        Ok(())
    }

    #[inline(never)]
    fn fill_from_sorted(
        &mut self,
        mut held: Option<(usize, usize)>,
        output: &mut FrameBuffer,
    ) -> Result<()> {
        while output.len() < self.sizing.block {
            let next = self.work.next()?;
            if let Some((key_len, state_len)) = &mut held {
                let (key, room) = self.scratch.split_at_mut(*key_len);
                if let Some(later) = next.filter(|frame| frame.key == key) {
                    let mut state = State::in_scratch(room, *state_len, *key_len);
                    self.combiner.merge(&mut state, later.value)?;
                    *state_len = state.len();
                    continue;
                }
                output.push_within_capacity(Frame::new(key, &room[..*state_len]))?;
            }
            let Some(frame) = next else {
                self.work.reset();
                self.stage = Stage::Between;
                return Ok(());
            };
            check_record(frame.key, frame.value, self.scratch.len())?;
            put(put(&mut self.scratch, frame.key), frame.value);
            held = Some((frame.key.len(), frame.value.len()));
        }
        self.stage = Stage::Sorted { held };
        Ok(())
    }
}
