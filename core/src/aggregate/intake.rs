//! The way of a row into the table or a partition: from the caller, or back from a run.

use core::{cell::Cell, iter};

use super::{
    combine::{Combiner, State},
    grouping::{Grouping, Storage},
    mode::Mode,
};
use crate::{
    block::Frame,
    bytes::put,
    error::{Failure, Result, check_record},
    map::{KeyHasher, Lookup, Place, pipeline, settle},
    memory::Request,
};

/// A split needs this many free places in the stack of partitions.
const MIN_SPLIT_SLOTS: usize = 5;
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
enum Action {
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
    let folded = match frame.is_state {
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
    pub(super) fn push_all<const FROM_CALLER: bool, T>(
        &mut self,
        mut rows: impl Iterator<Item = T>,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_> + Copy,
    ) -> Result<(), Failure> {
        loop {
            self.review_if_due()?;
            let (stretch, before) = (self.intake.next_review - self.intake.rows, *applied);
            match self.intake.mode {
                Mode::Bypass | Mode::Sorting => {
                    self.bypass_all::<FROM_CALLER, T>(&mut rows, stretch, applied, frame_of)
                }
                _ => self.absorb_all::<FROM_CALLER, T>(&mut rows, stretch, applied, frame_of),
            }?;
            self.intake.rows += *applied - before;
            if *applied - before < stretch {
                return Ok(());
            }
        }
    }

    /// Takes one row, without a batch's set-up.
    pub(super) fn push(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        self.check::<true>(frame).map_err(Failure::Refusal)?;
        self.review_if_due()?;
        self.intake.rows += 1;
        let hash = self.hasher.hash(frame.key);
        let action = self.search(hash, frame)?;
        Ok(self.complete(hash, frame, action)?)
    }

    /// Refuses a row for what it is, whatever its group holds and wherever that is.
    #[inline(always)]
    fn check<const FROM_CALLER: bool>(&mut self, frame: Frame<'_>) -> Result<()> {
        check_record(frame.key, frame.value, self.storage.scratch.len())?;
        match frame.is_state {
            // A row from the store was checked before it went there.
            _ if !FROM_CALLER => Ok(()),
            true => Ok(self.combiner.check_state(frame.value)?),
            false => self.first_state(frame).map(drop),
        }
    }

    #[inline(never)]
    fn bypass_all<const FROM_CALLER: bool, T>(
        &mut self,
        rows: &mut impl Iterator<Item = T>,
        limit: usize,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_>,
    ) -> Result<(), Failure> {
        for row in rows.take(limit) {
            let frame = frame_of(&row);
            self.check::<FROM_CALLER>(frame).map_err(Failure::Refusal)?;
            self.pass_on(self.hasher.hash(frame.key), frame)?;
            *applied += 1;
        }
        Ok(())
    }

    #[inline(never)]
    fn absorb_all<const FROM_CALLER: bool, T>(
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
            |this| &this.storage.table,
            // With `by_ref` and `take`, the compiler leaves a call for each row.
            iter::from_fn(|| {
                left = left.checked_sub(1)?;
                rows.next()
            }),
            |this, row| this.hasher.hash(frame_of(row).key),
            #[inline(always)]
            |this, row, _| {
                taken += 1;
                let checked = this.check::<FROM_CALLER>(frame_of(row));
                checked.inspect_err(|&error| refused.set(Some((taken - 1, error)))).is_err()
                    || FROM_CALLER && this.storage.table.fits_in_cache()
            },
            #[inline(always)]
            |this, position, hash, row| match refused.get() {
                Some((at, error)) if at == position => Err(Failure::Refusal(error)),
                _ => this.absorb(hash, frame_of(&row)),
            },
        );
        settle(absorbed, applied)
    }

    /// The usual cases, in few instructions: a plain record that keeps its length, or a free slot.
    #[inline(always)]
    fn absorb(&mut self, hash: u64, frame: Frame<'_>) -> Result<(), Failure> {
        let action = match self.storage.table.quick_lookup(hash, frame.key) {
            Lookup::Found(place, value) => {
                let Storage { table, scratch, .. } = &mut *self.storage;
                let value = table.records.bytes_mut(value);
                let state = State::in_place(value.len(), value, scratch, frame.key.len());
                let Some(change) = fold(&self.combiner, state, frame)? else { return Ok(()) };
                Action::Resize(place, change)
            }
            Lookup::Absent(place) => Action::Insert(place),
            Lookup::NeedsSearch => self.search(hash, frame)?,
        };
        Ok(self.complete(hash, frame, action)?)
    }

    /// Any case. It leaves the last step to the caller, so that its frame is not above a request.
    #[inline(never)]
    fn search(&mut self, hash: u64, frame: Frame<'_>) -> Result<Action, Failure> {
        if self.intake.mode == Mode::Bypass {
            return Ok(self.pass_on(hash, frame).map(|()| Action::Done)?);
        }
        let place = self.storage.table.locate(hash, frame.key);
        if let Some(address) = place.last {
            let Storage { table, scratch, .. } = &mut *self.storage;
            let (room, len) = table.records.room_mut(address);
            let state = State::in_place(len, room, scratch, frame.key.len());
            let change = fold(&self.combiner, state, frame)?;
            return Ok(change.map_or(Action::Done, |change| Action::Resize(place, change)));
        }
        if self.intake.mode != Mode::Frozen && self.storage.table.is_crowded(place) {
            // Hashes collide so much that filling the table would take quadratic time.
            return Ok(Action::Overflow(self.first_state(frame)?));
        }
        Ok(Action::Insert(place))
    }

    #[inline(always)]
    fn complete(&mut self, hash: u64, frame: Frame<'_>, action: Action) -> Result<()> {
        match action {
            Action::Done => Ok(()),
            Action::Resize(place, change) => self.resize(hash, place, frame.key, change),
            Action::Insert(place) => self.miss(hash, place, frame),
            Action::Overflow(len) => self.overflow(hash, frame.key, len, false),
        }
    }

    #[inline(always)]
    fn miss(&mut self, hash: u64, place: Place, frame: Frame<'_>) -> Result<()> {
        self.intake.misses += 1;
        if matches!(self.intake.mode, Mode::Frozen | Mode::Sorting) {
            return self.pass_on(hash, frame);
        }
        let len = self.first_state(frame)?;
        let (request, Storage { table, scratch, .. }) = (self.growth(), &mut *self.storage);
        match table.append(place, frame.key, &scratch[..len], request) {
            Ok(_) => Ok(()),
            Err(_) => self.overflow(hash, frame.key, len, false),
        }
    }

    /// Puts the state of `frame` alone in the scratch space, and returns its length.
    #[inline(always)]
    fn first_state(&mut self, frame: Frame<'_>) -> Result<usize> {
        let room = self.storage.scratch.len() - frame.key.len();
        let mut state = State::in_scratch(&mut self.storage.scratch[..room], 0, frame.key.len());
        match frame.is_state {
            true => state.set(frame.value)?,
            false => self.combiner.init(&mut state, frame.value)?,
        }
        Ok(state.len())
    }

    /// Stores a state whose length has changed.
    #[inline(never)]
    fn resize(&mut self, hash: u64, place: Place, key: &[u8], change: Resized) -> Result<()> {
        let (request, len) = (self.growth(), change.len);
        let Storage { table, scratch, .. } = &mut *self.storage;
        if let Some(address) = place.last.filter(|_| !change.is_in_scratch) {
            if table.records.set_len(address, len) {
                return Ok(());
            }
            put(scratch, &table.records.room_mut(address).0[..len]);
        }
        let room = len.saturating_mul(2).min(scratch.len() - key.len());
        match table.replace(place, key, &scratch[..len], room, request) {
            Ok(()) => Ok(()),
            Err(_) => self.overflow(hash, key, len, true),
        }
    }

    /// Finds a place for the state in the scratch space, which the table has no room for.
    #[cold]
    fn overflow(&mut self, hash: u64, key: &[u8], len: usize, must_empty: bool) -> Result<()> {
        if self.intake.mode == Mode::Filling && !must_empty {
            self.intake.mode = Mode::Frozen;
        } else {
            self.start_overflow(self.storage.buffer_budget());
            self.flush_table()?;
        }
        let Storage { partitions, sort, scratch, .. } = &mut *self.storage;
        let state = Frame::state(key, &scratch[..len]);
        match self.intake.mode {
            Mode::Sorting => sort.push(state, Request::IfFree, &mut partitions.coder),
            _ => partitions.push(hash, state),
        }
    }

    /// Sends a row past the table.
    #[inline(always)]
    fn pass_on(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        match self.intake.mode {
            Mode::Sorting => self.pass_to_sort(frame),
            _ => self.storage.partitions.push(hash, frame),
        }
    }

    #[cold]
    fn pass_to_sort(&mut self, frame: Frame<'_>) -> Result<()> {
        let len = self.first_state(frame)?;
        let Storage { partitions, sort, scratch, .. } = &mut *self.storage;
        sort.push(Frame::state(frame.key, &scratch[..len]), Request::IfFree, &mut partitions.coder)
    }

    /// How hard the table tries to grow. One in front of partitions is not needed.
    #[inline(always)]
    fn growth(&self) -> Request {
        if self.intake.mode == Mode::Whole { Request::Required } else { Request::IfFree }
    }

    /// Chooses where rows go that the table has no room for, unless that has been chosen: to
    /// partitions with buffers of up to `buffer_bytes` in all, or else to the sort. The table must
    /// be flushed next.
    pub(super) fn start_overflow(&mut self, buffer_bytes: usize) {
        let Storage { partitions, source, sizing, .. } = &mut *self.storage;
        if self.intake.mode != Mode::Whole {
            return;
        }
        if !source.can_split || partitions.free_slots() < MIN_SPLIT_SLOTS {
            self.intake.mode = Mode::Sorting;
            return;
        }
        let mut fan_out = sizing.fan_out;
        if source.level > 0 {
            // Aim at parts a quarter the size of what has just fitted.
            let parts = source.sides[0].bytes().saturating_mul(4) / self.intake.bytes_read.max(1);
            fan_out = (parts.min(fan_out as u64) as usize).min(partitions.free_slots() / 2).max(2);
        }
        partitions.begin_split(source.level, fan_out, u64::MAX);
        self.intake.mode = Mode::Filling;
    }

    /// Moves the table's states to their partitions or the sort, and frees its memory for those.
    #[inline(never)]
    pub(super) fn flush_table(&mut self) -> Result<()> {
        if self.storage.table.records.iter().next().is_some() {
            self.start_overflow(self.storage.buffer_budget());
        }
        let Storage { table, partitions, sort, .. } = &mut *self.storage;
        table.drain(|key, state| match self.intake.mode {
            Mode::Sorting => {
                sort.push(Frame::state(key, state), Request::IfFree, &mut partitions.coder)
            }
            _ => partitions.push(self.hasher.hash(key), Frame::state(key, state)),
        })?;
        if self.intake.is_partitioned() {
            self.intake.mode = Mode::Filling;
            // The hits that were counted say nothing about an empty table.
            self.intake.is_fresh = true;
        }
        Ok(())
    }

    #[inline(always)]
    fn review_if_due(&mut self) -> Result<()> {
        if self.intake.rows >= self.intake.next_review { self.review() } else { Ok(()) }
    }

    #[cold]
    fn review(&mut self) -> Result<()> {
        let is_large = self.storage.table.bytes() >= FRONT_TABLE_BYTES;
        let (reviewed, must_flush) = self.intake.reviewed(is_large, self.storage.sizing.fan_out);
        if must_flush {
            self.flush_table()?;
        }
        self.intake = reviewed;
        Ok(())
    }
}
