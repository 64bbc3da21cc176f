//! The aggregator's use of the sort: for sorted output, and for a partition that no split divides.
//!
//! States go in through the reader's buffer, and come back through it in the order of their keys.
//! Those of one key are then neighbours, in arrival order, and are merged in the scratch space.

use super::{
    combiner::Combiner,
    grouping::{Grouping, Stage, Storage},
    intake::{Fold, failure_of},
    state::State,
};
use crate::{
    block::Frame,
    error::{Error, Failure, Result, check_record},
    map::KeyHasher,
    operator::{Budget, Enlarge},
};

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Grouping<C, H, L> {
    /// Moves the reader's whole rows to the sort, as states, while `budget` lasts.
    #[inline(never)]
    pub(super) fn sort_rows(&mut self, budget: &mut Budget) -> Result<()> {
        self.adapt_to_load(self.storage.sort.load());
        let Storage { reader, sort, scratch, partitions, sizing, .. } = &mut *self.storage;
        while let Some((mut row, end)) = reader.frames().at(0) {
            if L::WIDTHS.is_none() && !row.is_flagged {
                check_record(row.key, row.value, sizing.record)?;
                let mut state = State::in_scratch(scratch, row.key.len(), 0);
                self.combiner.init(&mut state, row.value)?;
                let len = state.len();
                row.value = scratch.state(row.key.len(), len);
            }
            if !sort.push(row, &mut partitions.coder, budget)? {
                break;
            }
            reader.frames_mut().skip(end);
        }
        Ok(())
    }

    /// Reads sorted states to the reader's buffer, if that is empty. Returns `true` at their end.
    #[inline(always)]
    fn read_sorted(&mut self, budget: &mut Budget) -> Result<bool> {
        let Storage { reader, sort, partitions, .. } = &mut *self.storage;
        let rows = reader.frames_mut();
        if !rows.is_empty() {
            return Ok(false);
        }
        rows.clear();
        Ok(sort.read(rows, &mut partitions.coder, budget)? && rows.is_empty())
    }

    #[inline(never)]
    pub(super) fn give_from_sort(&mut self, budget: &mut Budget) -> Result<(), Failure> {
        let has_ended = self.read_sorted(budget)?;
        if let Some(bytes) = self.merge_neighbours(has_ended)? {
            // If this is refused, the next call goes on from the same state.
            self.admit_record(bytes)?;
        } else if has_ended {
            self.stage = Stage::NextPartition;
        }
        Ok(())
    }

    /// Merges the reader's states by key, and gives out each group that a later key has ended. It
    /// stops early at a group that is too long for the reserve, and returns that length.
    #[inline(never)]
    fn merge_neighbours(&mut self, has_ended: bool) -> Result<Option<usize>, Failure> {
        let Storage { reader, scratch, results, sizing, .. } = &mut *self.storage;
        let Stage::Merging { held } = &mut self.stage else { return Ok(None) };
        while results.frames.len() < sizing.block {
            let next = reader.frames().peek();
            match (*held, next) {
                (Some((key_len, len)), _) if key_len + len > sizing.record => {
                    return Ok(Some(key_len + len));
                }
                (Some((key_len, len)), Some(later)) if *later.key == scratch.page[..key_len] => {
                    let mut state = State::in_scratch(scratch, key_len, len);
                    match self.combiner.merge(&mut state, later.value).map_err(Error::from) {
                        Ok(()) => *held = Some((key_len, state.len())),
                        Err(error) if error.is_out_of_room() => {
                            return Err(failure_of(&state, error));
                        }
                        Err(error) => {
                            results.fail_at(later.key);
                            return Err(Failure::Final(error));
                        }
                    }
                }
                (Some((key_len, len)), _) if next.is_some() || has_ended => {
                    let (key, state) = (&scratch.page[..key_len], scratch.state(key_len, len));
                    L::check_widths(key, state)?;
                    results.frames.push_within_capacity(Frame::new(key, state))?;
                    *held = None;
                    continue;
                }
                (None, Some(first)) => {
                    check_record(first.key, first.value, sizing.record)?;
                    scratch.hold(first);
                    *held = Some((first.key.len(), first.value.len()));
                }
                _ => break,
            }
            reader.frames_mut().pop();
        }
        Ok(None)
    }
}
