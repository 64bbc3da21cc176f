//! The probe rows that are being answered, and the two ways to answer them: by looking them up in
//! tables, or by a nested loop that scans a run of build rows.
//!
//! A batch holds copies, and is outside every cell. So a table can be spilled while the caller
//! holds a result.

use super::{
    columns::RowColumns,
    kind::{JoinKind, Row},
    layout::{Answers, JoinLayout},
    router::{Entry, Router, prefetch},
    table::{BuildTable, outgrow_cache},
};
use crate::{
    block::{Fixed, Frame, FrameBuffer},
    bytes::equal,
    error::{Result, verify},
    map::ValueCursor,
    memory::{Boxed, Pool, Request},
    operator::Sizing,
    partition::{PartitionReader, Rows},
};

/// The most bytes of rows that are taken from the caller at once. They stay in cache.
const TAKEN_BYTES: usize = 16 << 10;

pub(super) struct Batch<L: JoinLayout> {
    /// The sizes of the probe that has this batch.
    pub(super) sizing: Sizing,
    kind: JoinKind,
    pub(super) probe: PartitionReader<L>,
    /// Reads build rows. After a lookup its buffer is lent to the answers.
    pub(super) build: PartitionReader<L>,
    pub(super) router: Router,
    answers: L::Answers,
    state: State,
    /// Set if the answers ran out of room among the values of the first resident row.
    pause: Option<Pause>,
    /// The rows that have been deferred since the caller was last told.
    pub(super) deferred: u64,
}

/// Where the next result comes from. Positions count among the router's resident rows.
#[derive(Clone, Copy)]
enum State {
    Idle,
    Answers,
    /// A nested loop: the first build row is compared with the probe rows from `next` to `end`.
    Scan {
        next: usize,
        end: usize,
        unmatched: usize,
        /// The matches that a table gave before it was taken away.
        skip: usize,
    },
    /// After a scan: which of this many probe rows are results by themselves.
    Unpaired(usize),
}

/// A place among a key's values, which are in the same order in a table and in a run.
#[derive(Clone, Copy)]
struct Pause {
    in_table: ValueCursor,
    given: usize,
}

impl<L: JoinLayout> Batch<L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let lists = Router::reserve(sizing) + L::Answers::reserve(sizing);
        size_of::<Self>() + 2 * sizing.buffer_bytes + lists
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, sizing: &Sizing, kind: JoinKind) -> Result<Boxed<Self>> {
        let empty = Self {
            sizing: *sizing,
            kind,
            probe: PartitionReader::new(FrameBuffer::default()),
            build: PartitionReader::new(FrameBuffer::default()),
            router: Router::default(),
            answers: L::Answers::default(),
            state: State::Idle,
            pause: None,
            deferred: 0,
        };
        let mut batch = Boxed::new(pool, empty)?;
        batch.grow(pool, sizing, Request::Required).map(|()| batch)
    }

    /// Makes the buffers of a batch without results as large as `sizing` says.
    pub(super) fn grow(&mut self, pool: &Pool, sizing: &Sizing, request: Request) -> Result<()> {
        self.probe.frames_mut().grow(pool, sizing.buffer_bytes, request)?;
        self.build.frames_mut().grow(pool, sizing.buffer_bytes, request)?;
        self.router.grow(pool, sizing, request)?;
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
        keeps_values: bool,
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
                    .then(|| L::write(stored::<L>(row, keeps_values), &mut room[len..]));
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

    /// Moves to the next result, if there is one without more input.
    #[inline(always)]
    pub(super) fn seek(&mut self) -> bool {
        matches!(self.state, State::Answers) && !self.answers.is_empty(self.build.frames())
            || self.seek_further()
    }

    #[inline(never)]
    fn seek_further(&mut self) -> bool {
        if self.seek_in_scan() || self.seek_unpaired() {
            return true;
        }
        if !self.is_scanning() {
            self.state = State::Idle;
        }
        false
    }

    /// Takes the result that `seek` has found.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Row<'_>> {
        if matches!(self.state, State::Answers) {
            return self.answers.pop(self.build.frames_mut(), self.probe.frames());
        }
        let (entry, is_pair) = self.take_from_loop()?;
        let build = self.build.frames().peek().filter(|_| is_pair);
        Some(Row::new(entry.row(self.probe.frames()), build.map(|row| row.value)))
    }

    /// The nested loop's probe row, and whether it pairs with the first build row.
    fn take_from_loop(&mut self) -> Option<(Entry, bool)> {
        let entries = &mut self.router.resident;
        match &mut self.state {
            State::Idle | State::Answers => None,
            State::Scan { next, .. } => {
                *next += 1;
                Some((entries.left()[*next - 1], true))
            }
            State::Unpaired(count) => {
                let entry = entries.left()[0];
                entries.skip(1);
                *count -= 1;
                Some((entry, false))
            }
        }
    }

    /// Drops the results that are waiting, so that the next call reports the probe's failure.
    pub(super) fn abandon(&mut self) {
        self.state = State::Idle;
    }

    /// Answers as many resident rows as there is room for. A paused row goes on in its table.
    #[inline(never)]
    pub(super) fn look_up(&mut self, tables: &[L::Table]) -> Result<()> {
        let (kind, rows, entries) = (self.kind, self.probe.frames(), self.router.resident.left());
        let (answers, lent) = (&mut self.answers, self.build.frames_mut());
        answers.clear(lent);
        let (prefetches, mut pause) = (outgrow_cache(tables), self.pause.take());
        let mut done = match pause {
            None => L::look_up_quickly(answers, tables, entries, rows, kind),
            Some(_) => 0,
        };
        'rows: while let Some(&entry) = entries.get(done) {
            if prefetches {
                prefetch(tables, entries, done);
            }
            let (table, row) = (&tables[usize::from(entry.shard)], entry.row(rows));
            let mut place = match pause.take() {
                Some(place) => place,
                None => match table.find(entry.hash, row.key) {
                    Some((first, in_table)) if kind.gives_pairs() => {
                        if !answers.push(lent, entry, row, Some(first)) {
                            break;
                        }
                        Pause { in_table, given: 1 }
                    }
                    found => {
                        if kind.gives_alone(found.is_some())
                            && !answers.push(lent, entry, row, None)
                        {
                            break;
                        }
                        done += 1;
                        continue;
                    }
                },
            };
            let mut rest = place.in_table;
            while let Some(value) = table.next_value(&mut rest) {
                if !answers.push(lent, entry, row, Some(value)) {
                    self.pause = Some(place);
                    break 'rows;
                }
                place = Pause { in_table: rest, given: place.given + 1 };
            }
            done += 1;
        }
        // Only a forged run has a value that the empty queue cannot hold.
        verify(done == entries.len() || !answers.is_empty(lent), "a record is too long")?;
        self.router.resident.skip(done);
        self.state = State::Answers;
        Ok(())
    }

    /// The row that a lookup has answered in part.
    pub(super) fn paused_row(&self) -> Option<Entry> {
        self.pause.and(self.router.resident.left().first().copied())
    }

    /// Starts to scan `build` for the rest of the paused row, or else for all resident rows.
    pub(super) fn start_scan(&mut self, build: Rows) {
        let (end, skip) = match self.pause.take() {
            Some(pause) => (1, pause.given),
            None => (self.router.resident.left().len(), 0),
        };
        self.build.open(build);
        self.state = State::Scan { next: 0, end, unmatched: end, skip };
    }

    /// Whether the input that `seek` lacks is build rows.
    pub(super) fn is_scanning(&self) -> bool {
        matches!(self.state, State::Scan { .. })
    }

    /// Says that the scanned run has no more rows.
    pub(super) fn end_scan(&mut self) {
        if let State::Scan { end, .. } = self.state {
            self.state = State::Unpaired(end);
        }
    }

    fn seek_in_scan(&mut self) -> bool {
        let State::Scan { next, end, unmatched, skip } = &mut self.state else { return false };
        while let Some(build) = self.build.frames().peek() {
            for entry in &mut self.router.resident.left_mut()[*next..*end] {
                if equal(entry.row(self.probe.frames()).key, build.key) {
                    *unmatched -= usize::from(!entry.is_matched);
                    entry.is_matched = true;
                    if *skip > 0 {
                        *skip -= 1;
                    } else if self.kind.gives_pairs() {
                        return true;
                    }
                }
                *next += 1;
            }
            if *unmatched == 0 && !self.kind.gives_pairs() {
                self.end_scan();
                break;
            }
            self.build.frames_mut().pop();
            *next = 0;
        }
        false
    }

    fn seek_unpaired(&mut self) -> bool {
        let State::Unpaired(count) = &mut self.state else { return false };
        while *count > 0 {
            if self.kind.gives_alone(self.router.resident.left()[0].is_matched) {
                return true;
            }
            self.router.resident.skip(1);
            *count -= 1;
        }
        false
    }
}

impl<const KEY: usize, const VALUE: usize> Batch<Fixed<KEY, VALUE>> {
    /// Takes the result that `seek` has found, and as many more as are at hand.
    #[inline]
    pub(super) fn take_columns(&mut self) -> Option<RowColumns<'_, KEY, VALUE>> {
        if !matches!(self.state, State::Answers) {
            self.gather_from_loop();
        }
        self.answers.pop_all()
    }

    #[cold]
    fn gather_from_loop(&mut self) {
        self.answers.clear(self.build.frames_mut());
        while !self.answers.is_full()
            && self.seek()
            && let Some((entry, is_pair)) = self.take_from_loop()
        {
            let build = self.build.frames().peek().filter(|_| is_pair).map(|row| row.value);
            self.answers.push_row(Row::new(entry.row(self.probe.frames()), build));
        }
    }
}

/// Whether a row has the layout's widths, and needs no larger reserve.
#[inline(always)]
pub(super) fn is_usual<L: JoinLayout>(row: Frame<'_>, usual_record: usize) -> bool {
    L::check_widths(row.key, row.value).is_ok()
        && (L::WIDTHS.is_some() || row.record_bytes() <= usual_record)
}

/// A row as it is kept: without a value that no result has, if the layout can leave that out.
#[inline(always)]
pub(super) fn stored<L: JoinLayout>(row: Frame<'_>, keeps_values: bool) -> Frame<'_> {
    if keeps_values || L::WIDTHS.is_some() { row } else { Frame::new(row.key, &[]) }
}
