//! Folding rows of a fixed width into a table, one by one or as columns.
//!
//! A combiner works on a copy of the state, which the compiler keeps in registers. So a refusal
//! never leaves a trace. Columns and blocks can be read ahead without taking anything, so a row in
//! them can always be refused alone.

use core::ops::Range;

use super::{
    columns::{Rows, folded},
    combiner::Combiner,
    grouping::{Grouped, Grouping, Storage},
    intake::{Fold, NoRoom},
    mode::Mode,
    table::GroupTable,
};
use crate::{
    block::{Fixed, Frame, FrameBuffer},
    bytes::array_at,
    error::{Failure, Result},
    map::{FixedTable, KeyHasher},
    memory::Request,
};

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
            let probe = table.probe(hash, &key);
            if probe.is_found {
                let state = table.value_mut(probe.slot);
                *state = folded(combiner, Some(*state), frame).map_err(Failure::Refusal)?;
                return Ok(None);
            }
            intake.misses += 1;
            if intake.passes_by() {
                return Ok(Some(NoRoom::NewKey));
            }
            if table.try_insert(
                probe,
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
            *applied = self.fold_usual_rows(start..end, row, |(combiner, frame)| {
                match frame.is_flagged {
                    true => combiner.check_state(frame.value).is_ok(),
                    false => folded::<STATE>(combiner, None, frame).is_ok(),
                }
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
        let invalid = numbers.clone().find(|&number| !is_valid((combiner, row(number))));
        let numbers = numbers.start..invalid.unwrap_or(numbers.end);
        let (rows, intake) = (Rows { at: row, combiner, hasher }, &mut self.intake);
        match (intake.mode, table.has_buckets()) {
            (Mode::Bypass, _) => rows.bypass(numbers, partitions),
            (_, false) => rows.absorb(numbers, table, partitions, intake),
            (Mode::Frozen, true) => rows.sift(numbers, table, partitions, intake),
            (_, true) => rows.fill(numbers, table, intake),
        }
    }
}
