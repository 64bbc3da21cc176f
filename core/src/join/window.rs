//! The probe rows that are being answered, and the two ways to answer them: by looking them up in
//! a table, or by scanning a run of build rows past them.
//!
//! A window is outside every cell and borrows from none, so that any table can be taken away
//! while the caller holds a result.

use core::{iter, mem};

use super::{JoinKind, Row};
use crate::{
    KeyHasher, Pool,
    block::{Frame, FrameBuffer, Run, RunReader, Sizing},
    error::Result,
    map::{Table, ValueCursor, pipeline},
    memory::bytes::{array_at, equal},
};

pub(super) struct Window {
    kind: JoinKind,
    pub(super) probe: RunReader,
    /// Reads build rows. After a lookup its buffer holds the answers instead.
    pub(super) build: RunReader,
    state: State,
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
    /// Each answer is a frame. Its key is a probe row's offset, and its mark says that its value
    /// is a build row's.
    Answers,
    /// A nested loop: the first build row is compared with the probe rows from `offset` on, and
    /// marks those that it matches.
    Scan {
        offset: usize,
        unmatched: usize,
        /// The matches that a table gave before it was taken away.
        skip: usize,
    },
    /// After a scan: the marks say which probe rows are results by themselves.
    Sweep {
        offset: usize,
    },
}

/// A place among a key's values, which are in the same order in a table and in a run.
#[derive(Clone, Copy)]
struct Pause {
    in_table: ValueCursor,
    given: usize,
}

/// Why a lookup stops before the last probe row: the buffer has no room for another answer.
struct AnswersFull;

impl Window {
    /// A window that has no buffers yet.
    pub(super) fn new(kind: JoinKind) -> Self {
        let (probe, build) = Default::default();
        Self { kind, probe, build, state: State::Idle, answered: 0, pause: None, deferred: 0 }
    }

    /// The bytes that `allocate` takes.
    pub(super) fn bytes(sizing: &Sizing) -> usize {
        2 * sizing.max_buffer_bytes()
    }

    pub(super) fn allocate(&mut self, pool: &Pool, sizing: &Sizing) -> Result<()> {
        self.probe = sizing.reader(pool)?;
        self.build = sizing.reader(pool)?;
        Ok(())
    }

    /// Moves to the next result, if there is one without more input.
    #[inline]
    pub(super) fn seek(&mut self) -> bool {
        matches!(self.state, State::Answers) && !self.build.frames.is_empty() || self.seek_further()
    }

    fn seek_further(&mut self) -> bool {
        if self.seek_in_scan() || self.seek_in_sweep() {
            return true;
        }
        if !self.is_scanning() {
            self.probe.frames.skip(mem::take(&mut self.answered));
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
                let answer = self.build.frames.pop()?;
                let offset = u32::from_ne_bytes(array_at(answer.key, 0));
                (self.probe.frames.at(offset as usize)?.0, answer.mark.then_some(answer.value))
            }
            State::Scan { offset, .. } => {
                (step(&self.probe.frames, offset)?, Some(self.build.frames.peek()?.value))
            }
            State::Sweep { offset } => (step(&self.probe.frames, offset)?, None),
        };
        Some(Row { key: probe.key, probe: probe.value, build })
    }

    /// Withholds the results that are waiting.
    pub(super) fn abandon(&mut self) {
        (self.state, self.answered) = (State::Idle, 0);
    }

    /// Answers as many probe rows as there is room for. If the window is paused, it was in `table`.
    pub(super) fn look_up(&mut self, table: &Table, hasher: &impl KeyHasher) {
        let (kind, rows, answers) = (self.kind, &self.probe.frames, &mut self.build.frames);
        let (answered, pause) = (&mut self.answered, &mut self.pause);
        answers.clear();
        let mut offset = 0;
        let _out_of_room = pipeline(
            &mut &*table,
            |table| table,
            iter::from_fn(|| Some((step(rows, &mut offset)?.key, offset))),
            |_, (key, _)| hasher.hash(key),
            |_, _, _| false,
            #[inline(always)]
            |_, _, hash, (key, row_end)| {
                let row = (*answered as u32).to_ne_bytes();
                let has_room = match table.locate(hash, key).last {
                    Some(last) if kind.gives_pairs() => {
                        let start = || Pause { in_table: table.records.values(last), given: 0 };
                        *pause = copy_values(table, pause.unwrap_or_else(start), &row, answers);
                        pause.is_none()
                    }
                    last => {
                        // A hasher that lies can miss the paused row, whose place is no other's.
                        *pause = None;
                        !kind.gives_alone(last.is_some()) || answers.push(Frame::new(&row, &[]))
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
        self.pause.and(self.probe.frames.peek()).map(|row| row.key)
    }

    /// Starts to scan `run` for the rest of the paused row, or else for all the probe rows.
    pub(super) fn start_scan(&mut self, run: Run) {
        let pause = self.pause.take();
        let rows = iter::from_fn(|| step(&self.probe.frames, &mut self.answered));
        let unmatched = rows.take(if pause.is_some() { 1 } else { usize::MAX }).count();
        self.build.open(run);
        self.state = State::Scan { offset: 0, unmatched, skip: pause.map_or(0, |at| at.given) };
    }

    /// Whether the input that `seek` lacks is build rows.
    pub(super) fn is_scanning(&self) -> bool {
        matches!(self.state, State::Scan { .. })
    }

    /// Says that the scanned run has no more rows.
    pub(super) fn end_scan(&mut self) {
        self.state = State::Sweep { offset: 0 };
    }

    fn seek_in_scan(&mut self) -> bool {
        let State::Scan { offset, unmatched, skip } = &mut self.state else { return false };
        while let Some(build) = self.build.frames.peek() {
            while *offset < self.answered
                && let Some((probe, next)) = self.probe.frames.at(*offset)
            {
                if equal(probe.key, build.key) {
                    *unmatched -= usize::from(!probe.mark);
                    self.probe.frames.mark(*offset);
                    if *skip > 0 {
                        *skip -= 1;
                    } else if self.kind.gives_pairs() {
                        return true;
                    }
                }
                *offset = next;
            }
            if *unmatched == 0 && !self.kind.gives_pairs() {
                self.end_scan();
                break;
            }
            self.build.frames.pop();
            *offset = 0;
        }
        false
    }

    fn seek_in_sweep(&mut self) -> bool {
        let State::Sweep { offset } = &mut self.state else { return false };
        while *offset < self.answered
            && let Some((probe, next)) = self.probe.frames.at(*offset)
        {
            if self.kind.gives_alone(probe.mark) {
                return true;
            }
            *offset = next;
        }
        false
    }
}

/// The frame at `offset`, which moves past it.
#[inline(always)]
fn step<'a>(frames: &'a FrameBuffer, offset: &mut usize) -> Option<Frame<'a>> {
    let frame;
    (frame, *offset) = frames.at(*offset)?;
    Some(frame)
}

/// Answers `row` with a key's values from `place` on. Returns where it stopped, if not at the end.
#[inline(always)]
fn copy_values(
    table: &Table,
    mut place: Pause,
    row: &[u8],
    answers: &mut FrameBuffer,
) -> Option<Pause> {
    loop {
        let mut rest = place.in_table;
        let value = rest.next(&table.records)?.value();
        if !answers.push(Frame { key: row, value, mark: true }) {
            return Some(place);
        }
        place = Pause { in_table: rest, given: place.given + 1 };
    }
}
