//! An aggregator after its input: it groups one partition at a time, and gives the groups out.

use core::mem;

use super::{
    combine::{Combiner, State},
    grouping::{Grouping, Stage, Storage},
    mode::{Intake, Mode},
};
use crate::operator::Budget;
use crate::{
    block::{Frame, FrameBuffer, Variable},
    bytes::put,
    error::{Failure, Result, check_record},
    map::KeyHasher,
    memory::{Address, Request},
    operator::Spillable,
    partition::{Partition, Sibling},
};

impl<C: Combiner, H: KeyHasher + Send + 'static> Grouping<C, H> {
    /// Ends the input, and returns the cursor's buffer.
    pub(super) fn finish(&mut self, sorted: bool) -> Result<FrameBuffer<Variable>> {
        let Storage { sibling, partitions, table, pool, .. } = &mut *self.storage;
        if sibling.is_some() && self.intake.mode == Mode::Whole {
            // Siblings meet by partition, but what has fitted so far stays off the store.
            partitions.tape.hold_in_memory(pool);
            let buffer_bytes = table.bytes() / 8;
            self.start_overflow(buffer_bytes);
        }
        self.must_sort = sorted;
        self.storage.swap_reader_with_merge();
        self.end_source()?;
        let Storage { sibling, partitions, output, .. } = &mut *self.storage;
        sibling.iter_mut().try_for_each(|sibling| sibling.publish(partitions))?;
        Ok(mem::take(output))
    }

    /// Replaces `output` with the next groups. It is empty only at the end.
    pub(super) fn fill(&mut self, output: &mut FrameBuffer<Variable>) -> Result<()> {
        output.clear();
        while output.is_empty() {
            match self.stage {
                Stage::NextPartition => self.next_partition()?,
                Stage::Loading => self.load_block()?,
                Stage::Table(position) => self.give_from_table(position, output)?,
                Stage::Copying => self.give_from_run(output)?,
                Stage::Merging { held } => self.give_from_sort(held, output)?,
                Stage::Input | Stage::Done => {
                    return self.storage.sibling.iter_mut().try_for_each(Sibling::finish);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn next_partition(&mut self) -> Result<()> {
        let storage = &mut *self.storage;
        let next = match (storage.partitions.pop(), &mut storage.sibling) {
            (None, Some(sibling)) => sibling.claim()?.map(|rows| Partition::new([rows], 1)),
            (own, _) => own,
        };
        if let Some(partition) = next {
            storage.reader.open(partition.sides[0]);
            (storage.source, self.intake, self.stage) =
                (partition, Intake::default(), Stage::Loading);
        } else {
            storage.table.shrink();
            let must_merge = mem::take(&mut self.must_sort);
            self.stage = if must_merge { Stage::Merging { held: None } } else { Stage::Done };
        }
        Ok(())
    }

    #[inline(always)]
    fn load_block(&mut self) -> Result<()> {
        let Storage { partitions, reader, sibling, .. } = &mut *self.storage;
        if !partitions.fill(reader, sibling, &mut { Budget::UNLIMITED })? {
            return self.end_source();
        }
        let mut frames = mem::take(reader.frames_mut());
        self.intake.bytes_read += frames.len() as u64;
        let pushed = self.push_all::<false, _>(frames.drain(), &mut 0, |frame| *frame);
        *self.storage.reader.frames_mut() = frames;
        pushed.map_err(Failure::error)
    }

    /// Moves on once all rows of the caller, or of a partition, have been taken in.
    #[inline(never)]
    fn end_source(&mut self) -> Result<()> {
        self.stage = match self.intake.mode {
            Mode::Whole => Stage::Table(Address::default()),
            Mode::Sorting if self.must_sort => Stage::NextPartition,
            Mode::Sorting => Stage::Merging { held: None },
            Mode::Filling | Mode::Frozen | Mode::Bypass => {
                self.flush_table()?;
                let Storage { partitions, source, .. } = &mut *self.storage;
                partitions.end_side(0, &mut { Budget::UNLIMITED })?;
                // A partition that has most of its source's bytes is one that no split divides.
                let most =
                    if source.level == 0 { u64::MAX } else { source.sides[0].bytes() / 4 * 3 };
                for partition in partitions.end_split() {
                    partition.can_split = partition.sides[0].bytes() <= most;
                }
                Stage::NextPartition
            }
        };
        self.intake = Intake::default();
        Ok(())
    }

    #[inline(never)]
    fn give_from_table(
        &mut self,
        mut position: Address,
        output: &mut FrameBuffer<Variable>,
    ) -> Result<()> {
        let Storage { table, sort, partitions, sizing, source, .. } = &mut *self.storage;
        if self.must_sort && source.level == 0 {
            // No partition follows, so the sort can have the table's memory as it is freed.
            self.stage = Stage::NextPartition;
            return table.drain(|key, state| {
                sort.push(Frame::new(key, state), Request::IfFree, &mut partitions.coder)
            });
        }
        while output.len() < sizing.block {
            let Some((_, record)) = table.records.scan(&mut position) else {
                table.clear();
                self.stage = Stage::NextPartition;
                return Ok(());
            };
            let group = Frame::new(record.key(), record.value());
            match self.must_sort {
                true => sort.push(group, Request::Required, &mut partitions.coder)?,
                false => output.push_within_capacity(group)?,
            }
        }
        self.stage = Stage::Table(position);
        Ok(())
    }

    #[inline(never)]
    fn give_from_run(&mut self, output: &mut FrameBuffer<Variable>) -> Result<()> {
        let Storage { partitions, reader, sibling, sort, .. } = &mut *self.storage;
        if !partitions.fill(reader, sibling, &mut { Budget::UNLIMITED })? {
            self.stage = Stage::NextPartition;
        }
        reader.frames_mut().drain().try_for_each(|group| match self.must_sort {
            true => sort.push(group, Request::Required, &mut partitions.coder),
            false => output.push_within_capacity(group),
        })
    }

    #[inline(never)]
    fn give_from_sort(
        &mut self,
        mut held: Option<(usize, usize)>,
        output: &mut FrameBuffer<Variable>,
    ) -> Result<()> {
        if held.is_none() {
            self.storage.swap_reader_with_merge();
        }
        let Storage { sort, partitions, scratch, sizing, .. } = &mut *self.storage;
        while output.len() < sizing.block {
            let next = sort.next(&mut partitions.coder)?;
            if let Some((key_len, state_len)) = &mut held {
                let (key, room) = scratch.split_at_mut(*key_len);
                if let Some(later) = next.filter(|frame| frame.key == key) {
                    let mut state = State::in_scratch(room, *state_len, *key_len);
                    self.combiner.merge(&mut state, later.value)?;
                    *state_len = state.len();
                    continue;
                }
                output.push_within_capacity(Frame::new(key, &room[..*state_len]))?;
            }
            let Some(frame) = next else {
                sort.reset();
                self.storage.swap_reader_with_merge();
                self.stage = Stage::NextPartition;
                return Ok(());
            };
            check_record(frame.key, frame.value, scratch.len())?;
            put(put(scratch, frame.key), frame.value);
            held = Some((frame.key.len(), frame.value.len()));
        }
        self.stage = Stage::Merging { held };
        Ok(())
    }

    /// Spills the groups that the table has not given out yet, as one run. They are not grouped
    /// again, so a rival that keeps asking cannot make the work quadratic.
    #[inline(never)]
    fn evict_groups(&mut self, position: Address) -> Result<()> {
        let Storage { table, partitions, reader, .. } = &mut *self.storage;
        partitions.begin_split(0, 1, u64::MAX);
        table.drain_from(position, |key, state| partitions.push(0, Frame::new(key, state)))?;
        partitions.end_side(0, &mut { Budget::UNLIMITED })?;
        partitions.end_split();
        reader.open(partitions.pop().map(|run| run.sides[0]).unwrap_or_default());
        self.stage = Stage::Copying;
        Ok(())
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Spillable for Grouping<C, H> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let goal = self.storage.pool.held().saturating_sub(bytes);
        self.storage.table.trim();
        if self.storage.pool.held() > goal {
            match self.stage {
                Stage::Table(position) => self.evict_groups(position)?,
                _ => self.flush_table()?,
            }
        }
        let Storage { partitions, sort, pool, .. } = &mut *self.storage;
        if pool.held() > goal {
            sort.give_up(pool.held() - goal, &mut partitions.coder)?;
        }
        if pool.held() > goal {
            partitions.narrow()?;
        }
        Ok(())
    }
}
