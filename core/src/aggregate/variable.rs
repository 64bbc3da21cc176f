//! Folding rows of any length into a table. A state that changes its length moves to a new record.

use super::{
    combiner::Combiner,
    grouping::{Grouped, Grouping, Storage},
    intake::{Fold, NoRoom, failure_of},
    state::State,
};
use crate::{
    block::{Frame, FrameBuffer, Variable},
    error::{Error, Failure, Result, check_record},
    map::{KeyHasher, Lookup, Place, Table, pipeline},
    memory::Request,
    operator::Enlarge,
};

/// The length and the place of a state after a combiner has worked on it in the table.
#[derive(Clone, Copy)]
struct Folded {
    len: usize,
    is_in_scratch: bool,
    /// Whether the record's own bytes may have changed.
    is_touched: bool,
}

/// What is left to do for a row after its key has been looked up. Any of it may ask for memory.
#[derive(Clone, Copy)]
enum Action {
    Done,
    Resize(Place, Folded),
    Insert(Place),
    Spill(NoRoom),
}

/// Folds a row or a state into a state that is in the table.
#[cfg_attr(not(small_code), inline(always))]
fn fold(
    combiner: &impl Combiner,
    place: Place,
    mut state: State<'_>,
    frame: Frame<'_>,
) -> Result<Action, Failure> {
    let before = state.len();
    let folded = match frame.is_flagged {
        true => combiner.merge(&mut state, frame.value),
        false => combiner.update(&mut state, frame.value),
    };
    let (len, is_in_scratch, is_touched) = (state.len(), state.is_in_scratch(), state.is_touched());
    match folded.map_err(Error::from) {
        Ok(()) if len == before && !is_in_scratch => Ok(Action::Done),
        Ok(()) => Ok(Action::Resize(place, Folded { len, is_in_scratch, is_touched })),
        Err(error) if error.is_out_of_room() && !is_touched => Ok(Action::Spill(NoRoom::Group)),
        Err(error) => Err(failure_of(&state, error)),
    }
}

impl Grouped for Variable {
    type Table = Table;
}

impl Fold for Variable {
    /// The usual cases take few instructions: a plain record that keeps its length, or a free slot.
    #[cfg_attr(not(small_code), inline(always))]
    fn fold_row<C: Combiner, H: KeyHasher + Send + 'static>(
        grouping: &mut Grouping<C, H, Self>,
        hash: u64,
        frame: Frame<'_>,
    ) -> Result<Option<NoRoom>, Failure> {
        let Storage { table, scratch, .. } = &mut *grouping.storage;
        let action = match table.quick_lookup(hash, frame.key) {
            Lookup::Found(place, value) => {
                let value = table.records.bytes_mut(value);
                let state = State::in_place(value.len(), value, scratch, frame.key.len());
                fold(&grouping.combiner, place, state, frame)?
            }
            Lookup::Absent(place) => Action::Insert(place),
            Lookup::NeedsSearch => grouping.search(hash, frame)?,
        };
        Ok(match action {
            Action::Done => None,
            Action::Resize(place, folded) => grouping.resize(place, frame.key, folded)?,
            Action::Insert(place) => grouping.insert(place, frame)?,
            Action::Spill(reason) => Some(reason),
        })
    }

    #[inline(never)]
    fn fold_block<C: Combiner, H: KeyHasher + Send + 'static>(
        grouping: &mut Grouping<C, H, Self>,
        rows: &mut FrameBuffer<Self>,
    ) -> Result<bool> {
        let loaded = pipeline(
            grouping,
            |this| &this.storage.table,
            rows.drain(),
            |this, frame| this.hasher.hash(frame.key),
            |_, _, _| false,
            #[inline(always)]
            |this, _, hash, frame| {
                // Only a store that forges blocks could bring a record longer than the reserve
                // holds.
                check_record(frame.key, frame.value, this.storage.sizing.record).map_err(Some)?;
                match Self::fold_row(this, hash, frame).map_err(Failure::error) {
                    Ok(None) => Ok(()),
                    Err(error) if !error.is_out_of_room() => {
                        this.storage.results.fail_at(frame.key);
                        Err(Some(error))
                    }
                    _no_room => Err(None),
                }
            },
        );
        loaded.map_or_else(|stopped| stopped.reason.map_or(Ok(false), Err), |_| Ok(true))
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Grouping<C, H, Variable> {
    /// The full lookup, for a row that the quick one cannot settle. The caller carries out the
    /// action, so that this frame is not on the stack during a request for memory.
    #[inline(never)]
    fn search(&mut self, hash: u64, frame: Frame<'_>) -> Result<Action, Failure> {
        let Storage { table, scratch, .. } = &mut *self.storage;
        let place = table.locate(hash, frame.key);
        match place.last {
            Some(address) => {
                let (room, len) = table.records.room_mut(address);
                fold(
                    &self.combiner,
                    place,
                    State::in_place(len, room, scratch, frame.key.len()),
                    frame,
                )
            }
            // Hashes collide so much that filling the table would take quadratic time.
            None if table.is_crowded(place) => Ok(Action::Spill(NoRoom::NewKey)),
            None => Ok(Action::Insert(place)),
        }
    }

    #[inline(always)]
    fn insert(&mut self, place: Place, frame: Frame<'_>) -> Result<Option<NoRoom>> {
        self.intake.misses += 1;
        if self.intake.passes_by() {
            return Ok(Some(NoRoom::NewKey));
        }
        let len = self.first_state(frame)?;
        let Storage { table, scratch, .. } = &mut *self.storage;
        let appended =
            table.append(place, frame.key, scratch.state(frame.key.len(), len), Request::Optional);
        Ok(appended.is_err().then_some(NoRoom::NewKey))
    }

    #[cold]
    #[inline(never)]
    fn enlarge_for_state(&mut self, record_bytes: usize) -> Result<()> {
        self.enlarge(self.storage.sizing.for_record(record_bytes), Request::Required)
    }

    /// Stores a state whose length has changed.
    #[inline(never)]
    fn resize(&mut self, place: Place, key: &[u8], folded: Folded) -> Result<Option<NoRoom>> {
        let (len, bytes) = (folded.len, key.len() + folded.len);
        if bytes > self.storage.sizing.usual_record
            && let Err(refusal) = self.enlarge_for_state(bytes)
            && bytes > self.storage.sizing.record
        {
            return if folded.is_touched { Err(refusal) } else { Ok(Some(NoRoom::Group)) };
        }
        let Storage { table, scratch, sizing, .. } = &mut *self.storage;
        if let Some(address) = place.last.filter(|_| !folded.is_in_scratch) {
            if table.records.set_len(address, len) {
                return Ok(None);
            }
            scratch.page[key.len()..bytes]
                .copy_from_slice(&table.records.room_mut(address).0[..len]);
        }
        let room = len.saturating_mul(2).min(sizing.record - key.len());
        let replaced =
            table.replace(place, key, scratch.state(key.len(), len), room, Request::Optional);
        Ok(replaced.is_err().then_some(NoRoom::State(len)))
    }
}
