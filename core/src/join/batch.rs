//! The probe rows that are being answered, and the two ways to answer them: by looking them up in
//! a table, or by a nested loop that scans a run of build rows.
//!
//! A batch holds copies, and is outside every cell. So a table can be spilled while the caller
//! holds a result.

use core::{iter, mem};

use super::kind::{JoinKind, Row};
use crate::{
    block::{Frame, FrameBuffer, Variable},
    bytes::{array_at, equal},
    error::Result,
    map::{KeyHasher, Table, ValueCursor, pipeline},
    memory::{Boxed, Page, Pool},
    operator::Sizing,
    partition::{PartitionReader, Rows},
};

pub(super) struct Batch {
    kind: JoinKind,
    pub(super) probe: PartitionReader<Variable>,
    /// Reads build rows. After a lookup its buffer holds the answers instead.
    pub(super) build: PartitionReader<Variable>,
    state: State,
    /// In a scan, a bit for each probe row that has met a match.
    matched: Page,
    /// The probe rows before this offset are done with once the state has no more results.
    answered: usize,
    /// Set if the answers ran out of room among the values of the first row after those.
    pause: Option<Pause>,
    /// The rows that have been deferred since the caller was last told.
    pub(super) deferred: u64,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    /// Each answer is a frame, whose key is an [`AnswerKey`] and whose value is a build row's.
    Answers,
    /// A nested loop: the first build row is compared with the probe rows from `next` on.
    Scan {
        next: Position,
        unmatched: usize,
        /// The matches that a table gave before it was taken away.
        skip: usize,
    },
    /// After a scan: `matched` says which probe rows are results by themselves.
    Unpaired {
        next: Position,
    },
}

/// A place among the probe rows.
#[derive(Clone, Copy, Default)]
struct Position {
    offset: usize,
    number: usize,
}

impl Position {
    /// The row here, which it moves past.
    #[inline(always)]
    fn next<'a>(&mut self, rows: &'a FrameBuffer<Variable>) -> Option<Frame<'a>> {
        let row;
        (row, self.offset) = rows.at(self.offset)?;
        self.number += 1;
        Some(row)
    }

    /// The row's byte and bit in a bitmap.
    fn bit(self) -> (usize, u8) {
        (self.number / 8, 1 << (self.number % 8))
    }
}

/// Twice a probe row's offset, plus 1 if the answer pairs it with a build row.
type AnswerKey = [u8; 4];

fn answer_key(offset: usize, is_pair: bool) -> AnswerKey {
    ((offset as u32) << 1 | u32::from(is_pair)).to_ne_bytes()
}

/// A place among a key's values, which are in the same order in a table and in a run.
#[derive(Clone, Copy)]
struct Pause {
    in_table: ValueCursor,
    given: usize,
}

/// Why a lookup stops before the last probe row: the buffer has no room for another answer.
struct AnswersFull;

impl Batch {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        size_of::<Self>() + 2 * sizing.buffer_bytes + sizing.block / 8
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, sizing: &Sizing, kind: JoinKind) -> Result<Boxed<Self>> {
        let reader = || sizing.buffer(pool).map(PartitionReader::new);
        let (probe, build, matched) = (reader()?, reader()?, pool.page(sizing.block / 8)?);
        let (state, pause, deferred) = (State::Idle, None, 0);
        Boxed::new(pool, Self { kind, probe, build, state, matched, answered: 0, pause, deferred })
    }

    /// Moves to the next result, if there is one without more input.
    #[inline]
    pub(super) fn seek(&mut self) -> bool {
        matches!(self.state, State::Answers) && !self.build.frames().is_empty()
            || self.seek_further()
    }

    fn seek_further(&mut self) -> bool {
        if self.seek_in_scan() || self.seek_unpaired() {
            return true;
        }
        if !self.is_scanning() {
            self.probe.frames_mut().skip(mem::take(&mut self.answered));
            self.state = State::Idle;
        }
        false
    }

    /// Takes the result that `seek` has found.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Row<'_>> {
        let (probe, build) = match &mut self.state {
            State::Idle => return None,
            State::Answers => {
                let answer = self.build.frames_mut().pop()?;
                let key = u32::from_ne_bytes(array_at(answer.key, 0));
                let (probe, _) = self.probe.frames().at(key as usize >> 1)?;
                (probe, (key & 1 == 1).then_some(answer.value))
            }
            State::Scan { next, .. } => {
                (next.next(self.probe.frames())?, Some(self.build.frames().peek()?.value))
            }
            State::Unpaired { next } => (next.next(self.probe.frames())?, None),
        };
        Some(Row { key: probe.key, probe: probe.value, build })
    }

    /// Drops the results that are waiting, so that the next call reports the probe's failure.
    pub(super) fn abandon(&mut self) {
        (self.state, self.answered) = (State::Idle, 0);
    }

    /// Answers as many probe rows as there is room for. A paused row goes on in `table`.
    pub(super) fn look_up(&mut self, table: &Table, hasher: &impl KeyHasher) {
        let (kind, rows, answers) = (self.kind, self.probe.frames(), self.build.frames_mut());
        let (answered, pause) = (&mut self.answered, &mut self.pause);
        answers.clear();
        let mut next = Position::default();
        let _out_of_room = pipeline(
            &mut &*table,
            |table| *table,
            iter::from_fn(|| Some((next.next(rows)?.key, next.offset))),
            |_, (key, _)| hasher.hash(key),
            |_, _, _| false,
            #[inline(always)]
            |_, _, hash, (key, row_end)| {
                let has_room = match table.locate(hash, key).last {
                    Some(last) if kind.gives_pairs() => {
                        let start = || Pause { in_table: table.records.values(last), given: 0 };
                        let start = pause.unwrap_or_else(start);
                        *pause = copy_values(table, start, answer_key(*answered, true), answers);
                        pause.is_none()
                    }
                    last => {
                        // An inconsistent hasher may not find the paused row's key again. Forget
                        // its position, or the next row would resume there.
                        *pause = None;
                        !kind.gives_alone(last.is_some())
                            || answers.push(Frame::new(&answer_key(*answered, false), &[]))
                    }
                };
                if !has_room {
                    return Err(AnswersFull);
                }
                *answered = row_end;
                Ok(())
            },
        );
        self.state = State::Answers;
    }

    /// The key of the row that a lookup has answered in part.
    pub(super) fn paused_key(&self) -> Option<&[u8]> {
        self.pause.and(self.probe.frames().peek()).map(|row| row.key)
    }

    /// Starts to scan `build` for the rest of the paused row, or else for many probe rows.
    pub(super) fn start_scan(&mut self, build: Rows) {
        let (pause, mut end) = (self.pause.take(), Position::default());
        let most = if pause.is_some() { 1 } else { self.matched.len() * 8 };
        while end.number < most && end.next(self.probe.frames()).is_some() {}
        self.answered = end.offset;
        self.matched[..end.number.div_ceil(8)].fill(0);
        self.build.open(build);
        let skip = pause.map_or(0, |at| at.given);
        self.state = State::Scan { next: Position::default(), unmatched: end.number, skip };
    }

    /// Whether the input that `seek` lacks is build rows.
    pub(super) fn is_scanning(&self) -> bool {
        matches!(self.state, State::Scan { .. })
    }

    /// Says that the scanned run has no more rows.
    pub(super) fn end_scan(&mut self) {
        self.state = State::Unpaired { next: Position::default() };
    }

    fn seek_in_scan(&mut self) -> bool {
        let State::Scan { next, unmatched, skip } = &mut self.state else { return false };
        while let Some(build) = self.build.frames().peek() {
            let mut after = *next;
            while next.offset < self.answered
                && let Some(probe) = after.next(self.probe.frames())
            {
                if equal(probe.key, build.key) {
                    let (byte, bit) = next.bit();
                    *unmatched -= usize::from(self.matched[byte] & bit == 0);
                    self.matched[byte] |= bit;
                    if *skip > 0 {
                        *skip -= 1;
                    } else if self.kind.gives_pairs() {
                        return true;
                    }
                }
                *next = after;
            }
            if *unmatched == 0 && !self.kind.gives_pairs() {
                self.end_scan();
                break;
            }
            self.build.frames_mut().pop();
            *next = Position::default();
        }
        false
    }

    fn seek_unpaired(&mut self) -> bool {
        let State::Unpaired { next } = &mut self.state else { return false };
        while next.offset < self.answered {
            let (byte, bit) = next.bit();
            if self.kind.gives_alone(self.matched[byte] & bit != 0) {
                return true;
            }
            next.next(self.probe.frames());
        }
        false
    }
}

/// Answers `row` with a key's values from `place` on. Returns where it stopped, if not at the end.
#[inline(always)]
fn copy_values(
    table: &Table,
    mut place: Pause,
    row: AnswerKey,
    answers: &mut FrameBuffer<Variable>,
) -> Option<Pause> {
    loop {
        let mut rest = place.in_table;
        let value = rest.next(&table.records)?.value();
        if !answers.push(Frame::new(&row, value)) {
            return Some(place);
        }
        place = Pause { in_table: rest, given: place.given + 1 };
    }
}
