//! Folding rows of a fixed width into a table, one by one or as columns.
//!
//! A combiner works on a copy of the state, which the compiler keeps in registers. So a refusal
//! never leaves a trace. Columns and blocks can be read ahead without taking anything, so a row in
//! them can always be refused alone.

use core::ops::Range;

use super::{
    combine::Combiner,
    grouping::{Grouped, Grouping, Storage},
    intake::{Fold, NoRoom},
    mode::{Intake, Mode},
    state::State,
    table::GroupTable,
};
use crate::{
    block::{Fixed, Frame, FrameBuffer},
    bytes::array_at,
    error::{Failure, Result, check_width},
    map::{FixedTable, KeyHasher, Prefetch},
    memory::Request,
    partition::Partitioner,
};

/// How many rows ahead a slot is prefetched.
const LOOKAHEAD: usize = 16;

/// The state of a group after `frame`, which is its first row if there is no `earlier` state.
#[inline(always)]
fn folded<const STATE: usize>(
    combiner: &impl Combiner,
    earlier: Option<[u8; STATE]>,
    frame: Frame<'_>,
) -> Result<[u8; STATE]> {
    let mut bytes = earlier.unwrap_or([0; STATE]);
    let mut state = State::fixed(&mut bytes, if earlier.is_some() { STATE } else { 0 });
    match (earlier, frame.is_state) {
        (Some(_), true) => combiner.merge(&mut state, frame.value),
        (Some(_), false) => combiner.update(&mut state, frame.value),
        (None, true) => state.set(frame.value),
        (None, false) => combiner.init(&mut state, frame.value),
    }?;
    check_width(state.len(), STATE).map(|()| bytes)
}

impl<const KEY: usize, const STATE: usize> Grouped for Fixed<KEY, STATE> {
    type Table = FixedTable<KEY, STATE>;
}

impl<const KEY: usize, const STATE: usize> Fold for Fixed<KEY, STATE> {
    #[inline(always)]
    fn fold_row<C: Combiner, H: KeyHasher + Send + 'static>(
        Grouping { combiner, hasher, storage, intake, .. }: &mut Grouping<C, H, Self>,
        hash: u64,
        frame: Frame<'_>,
    ) -> Result<Option<NoRoom>, Failure> {
        let (table, key) = (&mut storage.table, array_at(frame.key, 0));
        loop {
            let vacancy = match table.find_mut(hash, &key) {
                Ok(state) => {
                    *state = folded(combiner, Some(*state), frame).map_err(Failure::Refusal)?;
                    return Ok(None);
                }
                Err(vacancy) => vacancy,
            };
            intake.misses += 1;
            if intake.passes_by() {
                return Ok(Some(NoRoom::NewKey));
            }
            if table.try_insert(
                vacancy,
                key,
                folded(combiner, None, frame).map_err(Failure::Refusal)?,
            ) {
                return Ok(None);
            }
            let stays_small = intake.mode == Mode::Filling && table.is_large();
            if stays_small || table.grow(Request::Optional, |key| hasher.hash(key)).is_err() {
                return Ok(Some(NoRoom::NewKey));
            }
        }
    }

    fn fold_block<C: Combiner, H: KeyHasher + Send + 'static>(
        grouping: &mut Grouping<C, H, Self>,
        rows: &mut FrameBuffer<Self>,
    ) -> Result<bool> {
        let (bytes, count) = (rows.bytes(), rows.len() / (KEY + STATE));
        let row = |number: usize| {
            let (key, state) = bytes[number * (KEY + STATE)..][..KEY + STATE].split_at(KEY);
            Frame::state(key, state)
        };
        let mut next = 0;
        loop {
            next = grouping.fold_usual_rows(next..count, row, |_| true)?;
            if next == count {
                rows.skip(count * (KEY + STATE));
                return Ok(true);
            }
            let frame = row(next);
            let folded = Self::fold_row(grouping, grouping.hasher.hash(frame.key), frame);
            if folded
                .map_err(Failure::error)
                .inspect_err(|_| grouping.storage.results.fail_at(frame.key))?
                .is_some()
            {
                return Ok(false);
            }
            next += 1;
        }
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, const KEY: usize, const STATE: usize>
    Grouping<C, H, Fixed<KEY, STATE>>
{
    /// Takes the rows below `count`, and counts them in `applied`.
    #[inline(always)]
    pub(super) fn push_columns<'a>(
        &mut self,
        count: usize,
        row: impl Fn(usize) -> Frame<'a> + Copy,
        applied: &mut usize,
    ) -> Result<(), Failure> {
        while *applied < count {
            let (start, end) = (*applied, count.min(*applied + self.start_stretch()?));
            *applied =
                self.fold_usual_rows(start..end, row, |(combiner, frame)| match frame.is_state {
                    true => combiner.check_state(frame.value).is_ok(),
                    false => folded::<STATE>(combiner, None, frame).is_ok(),
                })?;
            self.intake.rows += *applied - start;
            if *applied < end {
                self.push(row(*applied))?;
                *applied += 1;
            }
        }
        Ok(())
    }

    /// Folds rows up to the first that needs more than a lookup, and returns its number.
    #[inline(always)]
    fn fold_usual_rows<'a>(
        &mut self,
        numbers: Range<usize>,
        row: impl Fn(usize) -> Frame<'a>,
        is_valid: impl Fn((&C, Frame<'_>)) -> bool,
    ) -> Result<usize> {
        let Storage { table, partitions, .. } = &mut *self.storage;
        let (combiner, hasher) = (&self.combiner, &self.hasher);
        let row = Rows { at: row, is_valid: |frame: Frame<'_>| is_valid((combiner, frame)) };
        match self.intake.mode {
            Mode::Bypass => bypass(partitions, combiner, hasher, numbers, row),
            _ => absorb(table, partitions, &mut self.intake, combiner, hasher, numbers, row),
        }
    }
}

/// Rows that can be read in any order, and the check that each must pass.
struct Rows<A, V> {
    at: A,
    is_valid: V,
}

/// A function of its own, so that the compiler knows that a write to a slot changes no argument.
#[inline(never)]
fn absorb<'a, const KEY: usize, const STATE: usize>(
    table: &mut FixedTable<KEY, STATE>,
    partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
    intake: &mut Intake,
    combiner: &impl Combiner,
    hasher: &impl KeyHasher,
    numbers: Range<usize>,
    rows: Rows<impl Fn(usize) -> Frame<'a>, impl Fn(Frame<'_>) -> bool>,
) -> Result<usize> {
    let (passes_by, last) = (intake.passes_by(), numbers.end.saturating_sub(1));
    let prefetches = !table.fits_in_cache();
    for number in numbers.clone() {
        if prefetches {
            table.prefetch_bucket(hasher.hash((rows.at)(last.min(number + LOOKAHEAD)).key));
        }
        let frame = (rows.at)(number);
        if !(rows.is_valid)(frame) {
            return Ok(number);
        }
        let (key, hash) = (array_at(frame.key, 0), hasher.hash(frame.key));
        match table.find_mut(hash, &key) {
            Ok(state) => match folded(combiner, Some(*state), frame) {
                Ok(later) => *state = later,
                Err(_) => return Ok(number),
            },
            Err(vacancy) => {
                let Ok(state) = folded(combiner, None, frame) else { return Ok(number) };
                if passes_by {
                    partitions.push(hash, Frame::state(&key, &state))?;
                } else if !table.try_insert(vacancy, key, state) {
                    return Ok(number);
                }
                intake.misses += 1;
            }
        }
    }
    Ok(numbers.end)
}

#[inline(never)]
fn bypass<'a, const KEY: usize, const STATE: usize>(
    partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
    combiner: &impl Combiner,
    hasher: &impl KeyHasher,
    numbers: Range<usize>,
    rows: Rows<impl Fn(usize) -> Frame<'a>, impl Fn(Frame<'_>) -> bool>,
) -> Result<usize> {
    for number in numbers.clone() {
        let frame = (rows.at)(number);
        let (true, Ok(state)) = ((rows.is_valid)(frame), folded::<STATE>(combiner, None, frame))
        else {
            return Ok(number);
        };
        partitions.push(hasher.hash(frame.key), Frame::state(frame.key, &state))?;
    }
    Ok(numbers.end)
}
