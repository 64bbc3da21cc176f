//! The probe rows that are being answered, and their results.
//!
//! A batch holds copies, and is outside every cell. So a table can be spilled while the caller
//! holds a result. It is answered by a [lookup](super::lookup) or a [nested loop](super::nested_loop).

use core::mem;

use super::{
    candidates::{Candidates, Form, Sides},
    columns::RowColumns,
    filter::Filter,
    kind::{Keeps, Row, Rules},
    layout::{Answers, JoinLayout},
    nested_loop::Scan,
    router::{Entry, Router},
};
use crate::{
    block::{Fixed, Frame, FrameBuffer, Layout},
    error::Result,
    map::ValueCursor,
    memory::{Boxed, Pool, Request, Vacant},
    operator::Sizing,
    partition::PartitionReader,
};

/// The most bytes of rows that are taken from the caller at once. They stay in cache.
const TAKEN_BYTES: usize = 16 << 10;

pub(super) struct Batch<L: JoinLayout> {
    /// The sizes of the probe that has this batch.
    pub(super) sizing: Sizing,
    pub(super) rules: Rules,
    pub(super) probe: PartitionReader<L::Rows>,
    /// Reads build rows. After a lookup its buffer has the copies of those that were found.
    pub(super) build: PartitionReader<L::Rows>,
    pub(super) router: Router,
    pub(super) answers: L::Answers,
    pub(super) candidates: Candidates,
    pub(super) state: State,
    /// Set if a lookup ran out of room for results part-way through the first resident row's
    /// matches.
    pub(super) pause: Option<Pause>,
    pub(super) scan: Option<Scan>,
    /// Whether `probe` reads build rows, and `build` probe rows.
    pub(super) is_swapped: bool,
    /// Set if a nested loop has finished a paused row, whose matches have yet to be marked.
    pub(super) owes_marks: bool,
    /// The rows that have been deferred since the caller was last told.
    pub(super) deferred: u64,
}

/// Where the next result comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Answers,
    Candidates,
}

/// A place among a key's values, which are in the same order in a table and in a run.
#[derive(Clone, Copy, Default)]
pub(super) struct Pause {
    pub(super) in_table: ValueCursor,
    pub(super) visited: usize,
}

/// The rows that a batch's candidates refer to. It is a macro so that it borrows only the fields
/// that it needs, and `candidates` can be borrowed mutably beside it.
macro_rules! sides {
    ($batch:expr) => {
        Sides {
            entries: $batch.router.resident.left(),
            probe: $batch.probe.frames(),
            build: $batch.build.frames(),
            is_swapped: $batch.is_swapped,
        }
    };
}

impl<L: JoinLayout> Batch<L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let results = L::Answers::reserve(sizing) + Candidates::reserve(sizing);
        size_of::<Self>() + 2 * sizing.buffer_bytes + Router::reserve(sizing) + results
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, sizing: &Sizing, rules: Rules) -> Result<Boxed<Self>> {
        let mut batch = Self::empty(Vacant::new(pool)?, sizing, rules);
        batch.grow(pool, sizing, Request::Required).map(|()| batch)
    }

    #[inline(never)] // Its copies of the batch must not lie under a request for memory.
    fn empty(memory: Vacant<Self>, sizing: &Sizing, rules: Rules) -> Boxed<Self> {
        memory.fill(Self {
            sizing: *sizing,
            rules,
            probe: PartitionReader::new(FrameBuffer::default()),
            build: PartitionReader::new(FrameBuffer::default()),
            router: Router::default(),
            answers: L::Answers::default(),
            candidates: Candidates::default(),
            state: State::Idle,
            pause: None,
            scan: None,
            is_swapped: false,
            owes_marks: false,
            deferred: 0,
        })
    }

    /// Makes the buffers of a batch without results as large as `sizing` says.
    pub(super) fn grow(&mut self, pool: &Pool, sizing: &Sizing, request: Request) -> Result<()> {
        self.probe.frames_mut().grow(pool, sizing.buffer_bytes, request)?;
        self.build.frames_mut().grow(pool, sizing.buffer_bytes, request)?;
        self.router.grow(pool, sizing, request)?;
        self.candidates.grow(pool, sizing, request)?;
        self.answers.grow(pool, sizing, request)
    }

    /// Whether every row that it was given has been answered or deferred.
    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.router.is_empty() && self.router.routed_bytes == self.probe.frames().len()
    }

    /// Empties a batch that is done.
    pub(super) fn clear(&mut self) {
        self.router.release(self.probe.frames_mut());
        self.probe.frames_mut().clear();
    }

    /// Fills a batch that is done with copies of `rows`. Returns how many it took, and the row that
    /// it stopped at if that is not [usual](is_usual).
    #[inline(always)]
    pub(super) fn take_rows<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: &mut impl Iterator<Item = (K, V)>,
        keeps: Keeps,
    ) -> (usize, Option<(K, V)>) {
        self.clear();
        let (most, usual_record) = (self.sizing.block.min(TAKEN_BYTES), self.sizing.usual_record);
        let mut outcome = (0, None);
        self.probe.frames_mut().append(|room| {
            let (mut len, mut count) = (0, 0);
            while len < most
                && let Some((key, value)) = rows.next()
            {
                let row = Frame::new(key.as_ref(), value.as_ref());
                // The buffer holds a block and a usual row.
                let written = is_usual::<L>(row, usual_record)
                    .then(|| L::Rows::write(stored::<L>(row, keeps), &mut room[len..]));
                let Some(Some(written)) = written else {
                    outcome.1 = Some((key, value));
                    break;
                };
                (len, count) = (len + written, count + 1);
            }
            outcome.0 = count;
            len
        });
        outcome
    }

    /// The rules for the rows in `probe`.
    #[inline]
    pub(super) fn current_rules(&self) -> Rules {
        if self.is_swapped { self.rules.swapped() } else { self.rules }
    }

    pub(super) fn start_candidates(&mut self, form: Form) {
        self.candidates.start(form);
        self.state = State::Candidates;
    }

    pub(super) fn filter_candidates(&mut self, filter: Option<&Filter>) -> Result<()> {
        let Some(filter) = filter else { return Ok(()) };
        // If the filter fails or panics, the candidates must not come out as matches.
        self.state = State::Idle;
        self.candidates.filter(filter, sides!(self))?;
        self.state = State::Candidates;
        Ok(())
    }

    /// Moves to the next result, if there is one without more input.
    #[inline(always)]
    pub(super) fn seek(&mut self) -> bool {
        self.state == State::Answers && !self.answers.is_empty(self.build.frames())
            || self.seek_candidate()
    }

    #[inline(never)]
    fn seek_candidate(&mut self) -> bool {
        if self.state == State::Candidates {
            let (alone, entries) = (self.current_rules().probe, self.router.resident.left());
            if self.candidates.seek(entries, alone) {
                return true;
            }
            if mem::take(&mut self.owes_marks) {
                // The row has had all its results. It stays in the batch, flagged, so that a later
                // lookup marks the build rows that it matches.
                let entry = &mut self.router.resident.left_mut()[0];
                self.probe.frames_mut().set_flag(entry.offset as usize);
                entry.is_settled = true;
            } else {
                self.router.resident.skip(self.candidates.complete_rows());
            }
        }
        self.state = State::Idle;
        false
    }

    /// Takes the result that `seek` has found.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Row<'_>> {
        match self.state {
            State::Answers => self.answers.pop(self.build.frames_mut(), self.probe.frames()),
            State::Candidates => self.take_candidate(),
            State::Idle => None,
        }
    }

    #[inline(never)]
    fn take_candidate(&mut self) -> Option<Row<'_>> {
        self.candidates.take(sides!(self))
    }

    /// Drops the results that are waiting, so that the next call reports the probe's failure.
    pub(super) fn abandon(&mut self) {
        self.state = State::Idle;
    }

    /// The row that a lookup has answered in part.
    pub(super) fn paused_row(&self) -> Option<Entry> {
        self.pause.and(self.router.resident.left().first().copied())
    }
}

impl<const KEY: usize, const VALUE: usize> Batch<Fixed<KEY, VALUE>> {
    /// Takes the result that `seek` has found, and as many more as are at hand.
    #[inline]
    pub(super) fn take_columns(&mut self) -> Option<RowColumns<'_, KEY, VALUE>> {
        if self.state != State::Answers {
            self.gather_candidates();
        }
        self.answers.pop_all()
    }

    #[inline(never)]
    fn gather_candidates(&mut self) {
        self.answers.clear(self.build.frames_mut());
        while !self.answers.is_full()
            && self.seek()
            && let Some(row) = self.candidates.take(sides!(self))
        {
            self.answers.push_row(row);
        }
    }
}

/// Whether a row has the layout's widths, and needs no larger reserve.
#[inline(always)]
pub(super) fn is_usual<L: JoinLayout>(row: Frame<'_>, usual_record: usize) -> bool {
    L::check_widths(row.key, row.value).is_ok()
        && (L::WIDTHS.is_some() || row.record_bytes() <= usual_record)
}

/// A row as it is kept: without a value that nothing reads, if the layout can leave that out.
#[inline(always)]
pub(super) fn stored<L: JoinLayout>(row: Frame<'_>, keeps: Keeps) -> Frame<'_> {
    if keeps != Keeps::Keys || L::WIDTHS.is_some() { row } else { Frame::new(row.key, &[]) }
}
