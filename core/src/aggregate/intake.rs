//! Taking the caller's rows: each is folded into the table, or sent straight to its partition.

use core::{cell::Cell, iter};

use super::{
    combiner::Combiner,
    grouping::{Grouped, Grouping, Stage, Storage},
    mode::Mode,
    state::State,
    table::{GroupTable, Position},
};
use crate::{
    block::{Frame, FrameBuffer},
    error::{Error, Failure, Result, check_width},
    map::{KeyHasher, Prefetch, pipeline, settle},
    memory::{Pool, Request},
    operator::{Enlarge, Sizing, Spillable},
};

const SHORT_STATE_BYTES: usize = 32;

/// Why a row is not in the table.
#[derive(Clone, Copy)]
pub(super) enum NoRoom {
    /// Its key is new, and the table takes no more.
    NewKey,
    /// Its group is as it was, and cannot grow.
    Group,
    /// It has been folded into its group, which has left the table. That state, of this length, is
    /// in the scratch space.
    State(usize),
}

/// How a layout folds rows into its table.
pub(super) trait Fold: Grouped {
    /// Folds in a row or a state that has passed its checks.
    fn fold_row<C: Combiner, H: KeyHasher + Send + 'static>(
        grouping: &mut Grouping<C, H, Self>,
        hash: u64,
        frame: Frame<'_>,
    ) -> Result<Option<NoRoom>, Failure>;

    /// Folds in the whole rows that have been read from a partition. Returns `false` if they do
    /// not fit.
    fn fold_block<C: Combiner, H: KeyHasher + Send + 'static>(
        grouping: &mut Grouping<C, H, Self>,
        rows: &mut FrameBuffer<Self>,
    ) -> Result<bool>;
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Grouping<C, H, L> {
    /// Takes one row, with every check. A batch calls this for a row that is invalid, or needs a
    /// larger reserve.
    #[inline(never)]
    pub(super) fn push(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        self.review_if_due()?;
        self.admit(frame)?;
        self.intake.rows += 1;
        self.absorb(self.hasher.hash(frame.key), frame)
    }

    /// Refuses a row that is invalid by itself, so that the answer does not depend on whether its
    /// group has been spilled. For a valid row, makes the reserve large enough for it and its
    /// state.
    #[inline(never)]
    fn admit(&mut self, frame: Frame<'_>) -> Result<(), Failure> {
        match L::WIDTHS {
            Some((key_width, _)) => {
                check_width(frame.key.len(), key_width).map_err(Failure::Refusal)?
            }
            None => self.admit_record(frame.record_bytes())?,
        }
        let mut checked = self.checked_state_len(frame);
        if checked.is_err_and(|error| error.is_out_of_room()) {
            // The state is much longer than the value, and the scratch space could not grow.
            self.give_up(usize::MAX)?;
            checked = self.checked_state_len(frame);
        }
        self.admit_record(frame.key.len() + checked.map_err(Failure::Refusal)?)
    }

    /// Whether `admit` would accept the row and change nothing.
    #[inline(always)]
    fn is_usual(&mut self, frame: Frame<'_>) -> bool {
        let usual = self.storage.sizing.usual_record;
        L::WIDTHS
            .map_or(frame.record_bytes() <= usual, |(key_width, _)| frame.key.len() == key_width)
            && self
                .short_state_len(frame)
                .or_else(|| self.checked_state_len(frame).ok())
                .is_some_and(|len| frame.key.len() + len <= usual)
    }

    /// What `checked_state_len` gives for a good row with a short state. The state is made on the
    /// stack, so the compiler can reduce most combiners to their checks.
    #[inline(always)]
    fn short_state_len(&self, frame: Frame<'_>) -> Option<usize> {
        let mut room = [0; SHORT_STATE_BYTES];
        let mut state = State::new(&mut room);
        let is_good = !frame.is_flagged
            && frame.value.len() <= SHORT_STATE_BYTES
            && self.combiner.init(&mut state, frame.value).is_ok()
            && !state.was_cramped()
            && L::WIDTHS.is_none_or(|(_, state_width)| state.len() == state_width);
        is_good.then(|| state.len())
    }

    #[inline(always)]
    fn checked_state_len(&mut self, frame: Frame<'_>) -> Result<usize> {
        let len = match frame.is_flagged {
            true => self.combiner.check_state(frame.value).map(|()| frame.value.len())?,
            false => self.first_state(frame)?,
        };
        L::WIDTHS.map_or(Ok(()), |(_, state_width)| check_width(len, state_width))?;
        Ok(len)
    }

    /// Puts the state of `frame` alone in the scratch space, and returns its length.
    #[cfg_attr(not(small_code), inline(always))]
    pub(super) fn first_state(&mut self, frame: Frame<'_>) -> Result<usize> {
        let mut state = State::in_scratch(&mut self.storage.scratch, frame.key.len(), 0);
        match frame.is_flagged {
            true => state.set(frame.value)?,
            false => self.combiner.init(&mut state, frame.value)?,
        }
        Ok(state.len())
    }

    /// Takes rows, and reviews the mode between stretches of them.
    #[inline(always)]
    pub(super) fn push_all<T>(
        &mut self,
        mut rows: impl Iterator<Item = T>,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_> + Copy,
    ) -> Result<(), Failure> {
        loop {
            let (stretch, before) = (self.start_stretch()?, *applied);
            let has_more = match self.intake.mode {
                Mode::Bypass => self.bypass_stretch(&mut rows, stretch, applied, frame_of),
                _ => self.absorb_stretch(&mut rows, stretch, applied, frame_of),
            };
            self.intake.rows += *applied - before;
            if !has_more? {
                return Ok(());
            }
        }
    }

    /// Reviews the mode if that is due, and says for how many rows it holds.
    #[inline(always)]
    pub(super) fn start_stretch(&mut self) -> Result<usize> {
        self.review_if_due()?;
        Ok(self.intake.next_review - self.intake.rows)
    }

    /// Returns `false` at the end of the rows.
    #[inline(never)]
    fn bypass_stretch<T>(
        &mut self,
        rows: &mut impl Iterator<Item = T>,
        limit: usize,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_>,
    ) -> Result<bool, Failure> {
        for _ in 0..limit {
            let Some(row) = rows.next() else { return Ok(false) };
            let frame = frame_of(&row);
            if !self.is_usual(frame) {
                // This may change the mode, so the stretch ends.
                self.push(frame)?;
                *applied += 1;
                break;
            }
            self.pass_on(self.hasher.hash(frame.key), frame)?;
            *applied += 1;
        }
        Ok(true)
    }

    /// Returns `false` at the end of the rows.
    #[inline(never)]
    fn absorb_stretch<T>(
        &mut self,
        rows: &mut impl Iterator<Item = T>,
        limit: usize,
        applied: &mut usize,
        frame_of: impl Fn(&T) -> Frame<'_>,
    ) -> Result<bool, Failure> {
        let (mut left, mut taken, unusual_position) = (limit, 0, Cell::new(usize::MAX));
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
                let is_usual = this.is_usual(frame_of(row));
                if !is_usual {
                    unusual_position.set(taken);
                }
                taken += 1;
                // A small table gains nothing by working ahead, so any row can be refused alone.
                !is_usual || this.storage.table.fits_in_cache()
            },
            #[inline(always)]
            |this, position, hash, row| match position == unusual_position.get() {
                true => this.push(frame_of(&row)),
                false => this.absorb(hash, frame_of(&row)),
            },
        );
        settle(absorbed, applied).map(|()| taken == limit)
    }

    #[inline(always)]
    fn absorb(&mut self, hash: u64, frame: Frame<'_>) -> Result<(), Failure> {
        match L::fold_row(self, hash, frame)? {
            None => {}
            Some(NoRoom::NewKey) if self.intake.passes_by() => self.pass_on(hash, frame)?,
            Some(reason) => self.overflow(hash, frame, reason)?,
        }
        Ok(())
    }

    /// Sends a row past the table. It is spilled as it came, since a count's row has no value and
    /// its state has eight bytes. A fixed layout has no bit to tell the two apart, and spills states.
    #[inline(always)]
    fn pass_on(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        if L::WIDTHS.is_some() {
            let len = self.first_state(frame)?;
            return self.spill_scratch(hash, frame.key, len);
        }
        self.storage.partitions.push(hash, frame)
    }

    #[inline(always)]
    fn spill_scratch(&mut self, hash: u64, key: &[u8], len: usize) -> Result<()> {
        let Storage { partitions, scratch, .. } = &mut *self.storage;
        let state = scratch.state(key.len(), len);
        L::check_widths(key, state)?;
        partitions.push(hash, Frame::state(key, state))
    }

    /// Spills a row that the table has no room for, after freezing or flushing the table.
    #[cold]
    #[inline(never)]
    fn overflow(&mut self, hash: u64, frame: Frame<'_>, reason: NoRoom) -> Result<()> {
        if let (Mode::Filling, NoRoom::NewKey) = (self.intake.mode, reason) {
            self.intake.mode = Mode::Frozen;
        } else {
            if self.intake.mode == Mode::Growing {
                self.intake.outgrow(self.storage.pool.held() + self.storage.pool.available());
            }
            self.flush_table()?;
            self.storage.partitions.widen();
        }
        match reason {
            NoRoom::State(len) => self.spill_scratch(hash, frame.key, len),
            NoRoom::NewKey | NoRoom::Group => self.pass_on(hash, frame),
        }
    }

    /// Moves the table's states to their partitions, and frees its memory. It asks for none.
    #[inline(never)]
    pub(super) fn flush_table(&mut self) -> Result<()> {
        let Storage { table, partitions, sibling, pool, .. } = &mut *self.storage;
        if !partitions.is_splitting() {
            let own_fan_out = partitions.splitter.max_fan_out();
            let fan_out = sibling.as_ref().map_or(own_fan_out, |sibling| sibling.shared.fan_out);
            partitions.begin_split(0, fan_out, u64::MAX);
        }
        pool.count_spill();
        self.intake.flushed();
        table.flush(Position::default(), partitions, &self.hasher)
    }

    #[inline(always)]
    fn review_if_due(&mut self) -> Result<()> {
        if self.intake.rows >= self.intake.next_review { self.review() } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn review(&mut self) -> Result<()> {
        self.adapt_to_load(self.storage.table.bytes());
        let Storage { table, partitions, pool, .. } = &mut *self.storage;
        let was_growing = self.intake.mode == Mode::Growing;
        let room_bytes = if was_growing { 0 } else { pool.held() + pool.obtainable() };
        let (reviewed, must_flush) =
            self.intake.reviewed(table.is_large(), room_bytes, partitions.splitter.fan_out());
        if must_flush {
            table.recycle(partitions, &self.hasher)?;
        } else if reviewed.mode == Mode::Growing && !was_growing {
            // The table needs the buffers' memory more.
            partitions.narrow()?;
        }
        self.intake = reviewed;
        Ok(())
    }

    /// Spills the groups that the table has not given out yet, as one run. They are not grouped
    /// again, so a rival that keeps asking cannot make the work quadratic.
    #[inline(always)]
    fn evict_groups(&mut self, position: Position) -> Result<()> {
        let Storage { table, partitions, reader, pool, .. } = &mut *self.storage;
        pool.count_spill();
        partitions.begin_split(0, 1, 0);
        table.flush(position, partitions, &self.hasher)?;
        reader.continue_with(partitions.end_single_run()?);
        self.stage = if self.must_sort { Stage::Sorting } else { Stage::Copying };
        Ok(())
    }

    /// Drops a partition's groups, which do not fit, and starts to read its rows again. They are
    /// still on the store, so nothing has to be written.
    #[inline(never)]
    pub(super) fn abandon_loading(&mut self) {
        /// A split needs this many free places in the stack of partitions.
        const MIN_SLOTS: usize = 5;
        let Storage { table, partitions, reader, source, .. } = &mut *self.storage;
        // Aim at parts a quarter the size of what has just fitted.
        let parts = source.sides[0].bytes().saturating_mul(4) / reader.bytes_read().max(1);
        table.shrink();
        reader.open(source.sides[0]);
        self.stage = Stage::Sorting;
        if source.can_split && partitions.free_slots() >= MIN_SLOTS {
            let fan_out = parts.clamp(2, partitions.free_slots() as u64 / 2) as usize;
            partitions.begin_split(source.level, fan_out, source.sides[0].bytes());
            self.stage = Stage::Splitting;
        }
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Spillable for Grouping<C, H, L> {
    fn note_failure(&mut self, error: Error) {
        self.storage.sibling.iter().for_each(|sibling| sibling.party.note_failure(error));
    }

    /// Frees what costs least first: unused pages, then wide buffers, then the groups.
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let Storage { table, table_reserve, partitions, sort, pool, .. } = &mut *self.storage;
        let goal = pool.held().saturating_sub(bytes);
        if !matches!(self.stage, Stage::Table(_)) {
            table.trim();
        }
        if pool.held() > goal {
            partitions.narrow()?;
        }
        if pool.held() > goal {
            sort.give_up(pool.held() - goal, &mut partitions.coder)?;
        }
        if pool.held() > goal && table.bytes() > *table_reserve {
            match self.stage {
                Stage::Input => self.flush_table()?,
                Stage::Loading => self.abandon_loading(),
                Stage::Table(position) => self.evict_groups(position)?,
                _ => table.shrink(),
            }
        }
        Ok(())
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Enlarge for Grouping<C, H, L> {
    fn sizing(&mut self) -> &mut Sizing {
        &mut self.storage.sizing
    }

    fn pool(&self) -> &Pool {
        &self.storage.pool
    }

    fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        self.storage.grow(sizing, request)
    }
}

/// Classifies a combiner's error. It is final if the combiner may have changed the state, and
/// otherwise refuses only the row.
#[inline(always)]
pub(super) fn failure_of(state: &State<'_>, error: Error) -> Failure {
    if state.is_touched() { Failure::Final(error) } else { Failure::Refusal(error) }
}
