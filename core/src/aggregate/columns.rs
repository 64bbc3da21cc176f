//! The inner loops for fixed-width rows that can be read in any order.
//!
//! Each takes rows up to the first that needs more than a lookup, and returns its number. Each is
//! a function of its own, so that the compiler knows that a write to a slot changes no argument.
//!
//! In a large table hits and misses come at random, and a branch on that would often be mispredicted.
//! So a chunk of rows is first sorted into the two kinds, and each kind then gets its own loop.

use core::ops::Range;

use super::{combiner::Combiner, mode::Intake, state::State};
use crate::{
    block::{Fixed, Frame},
    bytes::array_at,
    error::{Result, check_width},
    map::{FixedTable, KeyHasher, Prefetch},
    partition::Partitioner,
};

/// How many rows ahead a slot is prefetched.
const LOOKAHEAD: usize = 16;
/// How many rows a large table takes at a time. Their slots wait on the stack.
const CHUNK_ROWS: usize = if cfg!(target_os = "none") { 16 } else { 256 };

/// The state of a group after `frame`, which is its first row if there is no `earlier` state.
#[inline(always)]
pub(super) fn folded<const STATE: usize>(
    combiner: &impl Combiner,
    earlier: Option<[u8; STATE]>,
    frame: Frame<'_>,
) -> Result<[u8; STATE]> {
    let mut bytes = earlier.unwrap_or([0; STATE]);
    let mut state = State::fixed(&mut bytes, if earlier.is_some() { STATE } else { 0 });
    match (earlier, frame.is_flagged) {
        (Some(_), true) => combiner.merge(&mut state, frame.value),
        (Some(_), false) => combiner.update(&mut state, frame.value),
        (None, true) => state.set(frame.value),
        (None, false) => combiner.init(&mut state, frame.value),
    }?;
    check_width(state.len(), STATE).map(|()| bytes)
}

/// The rows of a chunk that are of one kind: the number and the slot of each.
struct Picked {
    rows: [(usize, usize); CHUNK_ROWS],
    len: usize,
}

impl Picked {
    const EMPTY: Self = Self { rows: [(0, 0); CHUNK_ROWS], len: 0 };

    #[inline(always)]
    fn push_if(&mut self, is_picked: bool, number: usize, slot: usize) {
        self.rows[self.len % CHUNK_ROWS] = (number, slot);
        self.len += usize::from(is_picked);
    }

    #[inline(always)]
    fn rows(&self) -> &[(usize, usize)] {
        &self.rows[..self.len]
    }
}

/// The hashes of the next rows before `end`, whose slots have been prefetched.
struct Ahead {
    hashes: [u64; LOOKAHEAD],
    end: usize,
}

/// Rows that have passed the combiner's checks, by their numbers.
pub(super) struct Rows<'a, A, C, H> {
    pub(super) at: A,
    pub(super) combiner: &'a C,
    pub(super) hasher: &'a H,
}

impl<'a, A: Fn(usize) -> Frame<'a>, C: Combiner, H: KeyHasher> Rows<'_, A, C, H> {
    /// Sends every row to its partition.
    #[inline(never)]
    pub(super) fn bypass<const KEY: usize, const STATE: usize>(
        self,
        numbers: Range<usize>,
        partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
    ) -> Result<usize> {
        numbers.clone().try_for_each(|number| self.pass_on(number, partitions))?;
        Ok(numbers.end)
    }

    /// Folds one row after another into a small table.
    #[inline(never)]
    pub(super) fn absorb<const KEY: usize, const STATE: usize>(
        self,
        numbers: Range<usize>,
        table: &mut FixedTable<KEY, STATE>,
        partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
        intake: &mut Intake,
    ) -> Result<usize> {
        for number in numbers.clone() {
            let frame = (self.at)(number);
            let key = array_at(frame.key, 0);
            let probe = table.probe_slots(self.hasher.hash(frame.key), &key);
            if probe.is_found {
                if !self.update(number, table.value_mut(probe.slot)) {
                    return Ok(number);
                }
                continue;
            }
            if intake.passes_by() {
                self.pass_on(number, partitions)?;
            } else if !table.try_insert(probe, key, folded(self.combiner, None, frame)?) {
                return Ok(number);
            }
            intake.misses += 1;
        }
        Ok(numbers.end)
    }

    /// Folds rows into a large table, and adds the keys that it lacks while there is room.
    #[inline(never)]
    pub(super) fn fill<const KEY: usize, const STATE: usize>(
        self,
        numbers: Range<usize>,
        table: &mut FixedTable<KEY, STATE>,
        intake: &mut Intake,
    ) -> Result<usize> {
        let (mut hits, mut ahead) = (Picked::EMPTY, self.look_ahead(&numbers, table));
        let (mut next, mut last) = (numbers.start, None);
        loop {
            let (start, room) = (next, table.claimable());
            let end =
                numbers.end.min(start + if room == 0 { CHUNK_ROWS } else { room.min(CHUNK_ROWS) });
            hits.len = 0;
            while next < end {
                let frame = (self.at)(next);
                let key = array_at(frame.key, 0);
                let hash = self.advance(&mut ahead, next, table);
                // Clustered keys need no search, which would wait for the last write to its bucket.
                if let Some((_, slot)) = last.filter(|(last_key, _)| *last_key == key) {
                    hits.push_if(true, next, slot);
                    next += 1;
                    continue;
                }
                let probe = table.probe_buckets(hash, &key);
                if probe.is_crowded | (room == 0) & !probe.is_found {
                    break;
                }
                table.claim(probe, key, folded(self.combiner, None, frame)?);
                hits.push_if(probe.is_found, next, probe.slot);
                (last, next) = (Some((key, probe.slot)), next + 1);
            }
            intake.misses += next - start - hits.len;
            if let Some(refused) = self.update_all(&hits, table) {
                self.take_back(refused..next, &hits, table);
                return Ok(refused);
            }
            if next < end || next == numbers.end {
                return Ok(next);
            }
        }
    }

    /// Removes the keys that the rows `numbers` have added, which must be the table's newest. It
    /// undoes the rows from a refused one on, so that they leave no trace.
    #[cold]
    fn take_back<const KEY: usize, const STATE: usize>(
        &self,
        numbers: Range<usize>,
        hits: &Picked,
        table: &mut FixedTable<KEY, STATE>,
    ) {
        for number in numbers.rev().filter(|&number| hits.rows().iter().all(|hit| hit.0 != number))
        {
            let key = array_at((self.at)(number).key, 0);
            table.unclaim(table.probe(self.hasher.hash(&key), &key).slot);
        }
    }

    /// Folds in the rows whose keys a large table has, and sends the others to their partitions.
    #[inline(never)]
    pub(super) fn sift<const KEY: usize, const STATE: usize>(
        self,
        numbers: Range<usize>,
        table: &mut FixedTable<KEY, STATE>,
        partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
        intake: &mut Intake,
    ) -> Result<usize> {
        let (mut hits, mut misses) = (Picked::EMPTY, Picked::EMPTY);
        let mut ahead = self.look_ahead(&numbers, table);
        for start in numbers.clone().step_by(CHUNK_ROWS) {
            (hits.len, misses.len) = (0, 0);
            for number in start..numbers.end.min(start + CHUNK_ROWS) {
                let key = array_at((self.at)(number).key, 0);
                let probe = table.probe_buckets(self.advance(&mut ahead, number, table), &key);
                hits.push_if(probe.is_found, number, probe.slot);
                misses.push_if(!probe.is_found, number, probe.slot);
            }
            intake.misses += misses.len;
            let refused = self.update_all(&hits, table);
            let end = refused.unwrap_or(usize::MAX);
            for &(number, _) in misses.rows().iter().take_while(|(number, _)| *number < end) {
                self.pass_on(number, partitions)?;
            }
            if let Some(number) = refused {
                return Ok(number);
            }
        }
        Ok(numbers.end)
    }

    #[inline(always)]
    fn look_ahead(&self, numbers: &Range<usize>, table: &impl Prefetch) -> Ahead {
        let mut ahead = Ahead { hashes: [0; LOOKAHEAD], end: numbers.end };
        for number in numbers.clone().take(LOOKAHEAD) {
            ahead.hashes[number % LOOKAHEAD] = self.prefetch(number, table);
        }
        ahead
    }

    /// Gives the hash of row `number`, and puts a later row's in its place.
    #[inline(always)]
    fn advance(&self, ahead: &mut Ahead, number: usize, table: &impl Prefetch) -> u64 {
        let hash = ahead.hashes[number % LOOKAHEAD];
        if number + LOOKAHEAD < ahead.end {
            ahead.hashes[number % LOOKAHEAD] = self.prefetch(number + LOOKAHEAD, table);
        }
        hash
    }

    #[inline(always)]
    fn prefetch(&self, number: usize, table: &impl Prefetch) -> u64 {
        let hash = self.hasher.hash((self.at)(number).key);
        table.prefetch_bucket(hash);
        hash
    }

    /// Returns whether the combiner has accepted the row.
    #[inline(always)]
    fn update<const STATE: usize>(&self, number: usize, state: &mut [u8; STATE]) -> bool {
        folded(self.combiner, Some(*state), (self.at)(number)).map(|later| *state = later).is_ok()
    }

    /// Stops at the first row that the combiner refuses, and returns its number.
    #[inline(always)]
    fn update_all<const KEY: usize, const STATE: usize>(
        &self,
        hits: &Picked,
        table: &mut FixedTable<KEY, STATE>,
    ) -> Option<usize> {
        let refused = hits.rows().iter().find(|hit| !self.update(hit.0, table.value_mut(hit.1)));
        refused.map(|&(number, _)| number)
    }

    #[inline(always)]
    fn pass_on<const KEY: usize, const STATE: usize>(
        &self,
        number: usize,
        partitions: &mut Partitioner<Fixed<KEY, STATE>, 1>,
    ) -> Result<()> {
        let frame = (self.at)(number);
        let state = folded::<STATE>(self.combiner, None, frame)?;
        partitions.push(self.hasher.hash(frame.key), Frame::state(frame.key, &state))
    }
}
