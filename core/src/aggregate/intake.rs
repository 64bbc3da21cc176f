//! The way of a row into the table or a partition: from the caller, or back from a run.
//!
//! A frame's mark says that its value is a state, not a row's value.

use core::{cell::Cell, iter};

use super::{
    combine::{Combiner, State},
    grouping::Grouping,
    mode::{Intake, Mode},
};
use crate::{
    KeyHasher,
    block::{Frame, Output},
    error::{Result, check_record},
    map::{Glance, Place, Table, pipeline},
    memory::{Demand, Failure, bytes::put},
};

/// The table in front of the partitions stops growing here, where it still is in cache.
const FRONT_TABLE_BYTES: usize = 4 << 20;

/// A state after its length has changed.
#[derive(Clone, Copy)]
struct Resized {
    len: usize,
    is_in_scratch: bool,
}

/// What is left to do for a row after its key has been looked up. Any of it may ask for memory.
#[derive(Clone, Copy)]
enum Step {
    Done,
    Resize(Place, Resized),
    Insert(Place),
    /// Its state, of this length, is in the scratch space and must not go into the table.
    Overflow(usize),
}

/// Folds a row or a state into a state that is in the table.
#[inline(always)]
fn fold(
    combiner: &impl Combiner,
    mut state: State<'_>,
    frame: Frame<'_>,
) -> Result<Option<Resized>, Failure> {
    let before = state.len();
    let folded = match frame.mark {
        true => combiner.merge(&mut state, frame.value),
        false => combiner.update(&mut state, frame.value),
    };
    if let Err(error) = folded {
        return Err(if state.is_touched() { Failure::Final } else { Failure::Refusal }(
            error.into(),
        ));
    }
    let (len, is_in_scratch) = (state.len(), state.is_in_scratch());
    Ok((len != before || is_in_scratch).then_some(Resized { len, is_in_scratch }))
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Grouping<C, H> {
    /// Takes rows from the caller or from a run, and reviews the mode between stretches of them.
    #[inline(always)]
    pub(super) fn push_all<T>(
        &mut self,
        mut rows: impl Iterator<Item = T>,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_> + Copy,
    ) -> Result<(), Failure> {
        loop {
            self.review_if_due()?;
            let (stretch, before) = (self.intake.next_review - self.intake.rows, *applied);
            match self.intake.mode {
                Mode::Bypass => self.bypass_all(&mut rows, stretch, applied, frame_of),
                _ => self.absorb_all(&mut rows, stretch, applied, frame_of),
            }?;
            self.intake.rows += *applied - before;
            if *applied - before < stretch {
                return Ok(());
            }
        }
    }

    /// Takes one row, without a batch's set-up.
    pub(super) fn push(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        self.check(frame).map_err(Failure::Refusal)?;
        self.review_if_due()?;
        self.intake.rows += 1;
        let hash = self.hasher.hash(frame.key);
        let step = self.search(hash, frame)?;
        Ok(self.complete(hash, frame, step)?)
    }

    /// Refuses a row for what it is, whatever its group holds and wherever that is.
    #[inline(always)]
    fn check(&mut self, frame: Frame<'_>) -> Result<()> {
        check_record(frame.key, frame.value, self.scratch.len())?;
        match frame.mark {
            true => Ok(self.combiner.check_state(frame.value)?),
            false => self.first_state(frame).map(drop),
        }
    }

    #[inline(never)]
    fn bypass_all<T>(
        &mut self,
        rows: &mut impl Iterator<Item = T>,
        limit: usize,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_>,
    ) -> Result<(), Failure> {
        for row in rows.take(limit) {
            let frame = frame_of(&row);
            self.check(frame).map_err(Failure::Refusal)?;
            self.pass_on(self.hasher.hash(frame.key), frame)?;
            *applied += 1;
        }
        Ok(())
    }

    #[inline(never)]
    fn absorb_all<T>(
        &mut self,
        rows: &mut impl Iterator<Item = T>,
        limit: usize,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_>,
    ) -> Result<(), Failure> {
        let mut left = limit;
        // The position and the error of a row that has failed its check.
        let (mut taken, refused) = (0, Cell::new(None));
        let absorbed = pipeline(
            self,
            |this| &this.work.table,
            // With `by_ref` and `take`, the compiler leaves a call for each row.
            iter::from_fn(|| {
                left = left.checked_sub(1)?;
                rows.next()
            }),
            |this, row| this.hasher.hash(frame_of(row).key),
            #[inline(always)]
            |this, row, _| {
                taken += 1;
                let checked = this.check(frame_of(row));
                checked.inspect_err(|&error| refused.set(Some((taken - 1, error)))).is_err()
                    || this.work.table.fits_in_cache()
            },
            #[inline(always)]
            |this, position, hash, row| match refused.get() {
                Some((at, error)) if at == position => Err(Failure::Refusal(error)),
                _ => this.absorb(hash, frame_of(&row)),
            },
        );
        *applied += absorbed.as_ref().map_or_else(|stopped| stopped.applied, |&count| count);
        absorbed.map(drop).map_err(|stopped| stopped.failure())
    }

    /// The usual cases, in few instructions: a plain record that keeps its length, or a free slot.
    #[inline(always)]
    fn absorb(&mut self, hash: u64, frame: Frame<'_>) -> Result<(), Failure> {
        let step = match self.work.table.glance(hash, frame.key) {
            Glance::Value(place, value) => {
                let value = self.work.table.records.bytes_mut(value);
                let state = State::in_place(value.len(), value, &mut self.scratch, frame.key.len());
                let Some(change) = fold(&self.combiner, state, frame)? else { return Ok(()) };
                Step::Resize(place, change)
            }
            Glance::Absent(place) => Step::Insert(place),
            Glance::Unsure => self.search(hash, frame)?,
        };
        Ok(self.complete(hash, frame, step)?)
    }

    /// Any case. It leaves the last step to the caller, so that its frame is not above a request.
    #[inline(never)]
    fn search(&mut self, hash: u64, frame: Frame<'_>) -> Result<Step, Failure> {
        if self.intake.mode == Mode::Bypass {
            return Ok(self.pass_on(hash, frame).map(|()| Step::Done)?);
        }
        let place = self.work.table.locate(hash, frame.key);
        if let Some(address) = place.last {
            let (room, len) = self.work.table.records.room_mut(address);
            let state = State::in_place(len, room, &mut self.scratch, frame.key.len());
            let change = fold(&self.combiner, state, frame)?;
            return Ok(change.map_or(Step::Done, |change| Step::Resize(place, change)));
        }
        if self.intake.mode != Mode::Frozen && self.work.table.is_crowded(place) {
            // Hashes collide so much that filling the table would take quadratic time.
            return Ok(Step::Overflow(self.first_state(frame)?));
        }
        Ok(Step::Insert(place))
    }

    #[inline(always)]
    fn complete(&mut self, hash: u64, frame: Frame<'_>, step: Step) -> Result<()> {
        match step {
            Step::Done => Ok(()),
            Step::Resize(place, change) => self.resize(hash, place, frame.key, change),
            Step::Insert(place) => self.miss(hash, place, frame),
            Step::Overflow(len) => self.overflow(hash, frame.key, len, false),
        }
    }

    #[inline(always)]
    fn miss(&mut self, hash: u64, place: Place, frame: Frame<'_>) -> Result<()> {
        self.intake.misses += 1;
        if self.intake.mode == Mode::Frozen {
            return self.pass_on(hash, frame);
        }
        let len = self.first_state(frame)?;
        match self.work.table.append(place, frame.key, &self.scratch[..len]) {
            Ok(_) => Ok(()),
            Err(_) => self.overflow(hash, frame.key, len, false),
        }
    }

    /// Puts the state of `frame` alone in the scratch space, and returns its length.
    #[inline(always)]
    fn first_state(&mut self, frame: Frame<'_>) -> Result<usize> {
        let room = self.scratch.len() - frame.key.len();
        let mut state = State::in_scratch(&mut self.scratch[..room], 0, frame.key.len());
        match frame.mark {
            true => state.set(frame.value)?,
            false => self.combiner.init(&mut state, frame.value)?,
        }
        Ok(state.len())
    }

    /// Stores a state whose length has changed.
    #[inline(never)]
    fn resize(&mut self, hash: u64, place: Place, key: &[u8], change: Resized) -> Result<()> {
        let (table, len) = (&mut self.work.table, change.len);
        if let Some(address) = place.last.filter(|_| !change.is_in_scratch) {
            if table.records.set_len(address, len) {
                return Ok(());
            }
            put(&mut self.scratch, &table.records.room_mut(address).0[..len]);
        }
        let room = len.saturating_mul(2).min(self.scratch.len() - key.len());
        match table.replace(place, key, &self.scratch[..len], room) {
            Ok(()) => Ok(()),
            Err(_) => self.overflow(hash, key, len, true),
        }
    }

    /// Finds a place for the state in the scratch space, which the table has no room for.
    #[cold]
    fn overflow(&mut self, hash: u64, key: &[u8], len: usize, must_empty: bool) -> Result<()> {
        if self.intake.mode == Mode::Sorting {
            let state = &self.scratch[..len];
            let append =
                |table: &mut Table| table.append(table.locate(hash, key), key, state).map(drop);
            return self.work.overflow(Frame::new(key, state), append);
        }
        if self.intake.mode == Mode::Filling && !must_empty {
            self.intake.mode = Mode::Frozen;
        } else {
            self.start_split(self.share() / 2);
            self.flush_table()?;
        }
        let split = &mut *self.split;
        let output = &mut Output { coder: &mut self.work.coder, tape: &mut split.tape };
        split.partitioner.push(hash, Frame { key, value: &self.scratch[..len], mark: true }, output)
    }

    #[inline(always)]
    fn pass_on(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        let split = &mut *self.split;
        split.partitioner.push(
            hash,
            frame,
            &mut Output { coder: &mut self.work.coder, tape: &mut split.tape },
        )
    }

    /// Starts to partition, unless that has begun, with buffers of up to `buffer_bytes` in all.
    /// The table must be flushed next.
    pub(super) fn start_split(&mut self, buffer_bytes: usize) {
        if self.intake.is_partitioned() {
            return;
        }
        let Intake { level, source_bytes, bytes_read, .. } = self.intake;
        let mut fan_out = self.sizing.fan_out;
        if level > 0 {
            // Aim at parts a quarter the size of what has just fitted.
            let parts = source_bytes.saturating_mul(4) / bytes_read.max(1);
            let free = self.split.pending.capacity() - self.split.pending.len();
            fan_out = (parts.min(fan_out as u64) as usize).min(free / 2).max(2);
        }
        self.split.partitioner.start(level, fan_out);
        self.split.partitioner.budget = buffer_bytes;
        self.intake.mode = Mode::Filling;
        self.work.table.demand = Demand::IfSpare;
    }

    /// Moves the table's states to their partitions, and frees its memory, which the buffers take.
    #[inline(never)]
    pub(super) fn flush_table(&mut self) -> Result<()> {
        if self.work.table.records.iter().next().is_some() {
            self.start_split(self.share() / 2);
        }
        let (work, split) = (&mut *self.work, &mut *self.split);
        let output = &mut Output { coder: &mut work.coder, tape: &mut split.tape };
        work.table.drain(|record| {
            let frame = Frame { key: record.key(), value: record.value(), mark: true };
            split.partitioner.push(self.hasher.hash(frame.key), frame, output)
        })?;
        if self.intake.is_partitioned() {
            self.intake.mode = Mode::Filling;
            // What was counted says nothing of an empty table.
            self.intake.is_fresh = true;
        }
        Ok(())
    }

    pub(super) fn narrow(&mut self) -> Result<()> {
        let split = &mut *self.split;
        split.partitioner.narrow(&mut Output { coder: &mut self.work.coder, tape: &mut split.tape })
    }

    #[inline(always)]
    fn review_if_due(&mut self) -> Result<()> {
        if self.intake.rows >= self.intake.next_review { self.review() } else { Ok(()) }
    }

    #[cold]
    fn review(&mut self) -> Result<()> {
        self.split.partitioner.budget = self.share() / 2;
        let is_large = self.work.table.bytes() >= FRONT_TABLE_BYTES;
        let (reviewed, must_flush) = self.intake.reviewed(is_large, self.sizing.fan_out);
        if must_flush {
            self.flush_table()?;
        }
        self.intake = reviewed;
        Ok(())
    }
}
