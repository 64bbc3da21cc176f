//! Encoded rows on their way to an operator.
//!
//! If keys and values have fixed widths, the page is a column of each. Otherwise a row is its two
//! lengths, its key and its value, and the page has room for one more row until the stage is full.
//!
//! A row that is longer than any before it fills the stage. It is the only kind that an operator can
//! refuse for its length, so that refusal reaches the call that pushed it.

use core::{borrow::Borrow, iter, marker::PhantomData};

use super::{
    encoding::{Key, Value, Width},
    layout::Rows,
};
use crate::{
    bytes::array_at,
    error::{BatchError, Error, Result},
    memory::{Page, Pool, Request},
    operator::Sizing,
    serializer::Output,
};

/// The rows of a full stage stay in the cache. In a small pool it is smaller.
const FULL_BYTES: usize = 16 << 10;
const STAGES_IN_LIMIT: usize = 128;
const HEADER_BYTES: usize = 8;

/// The length of a key, and of that key and its value together.
#[derive(Clone, Copy, Default)]
struct Lengths {
    key: usize,
    row: usize,
}

/// Rows with keys of type `K`, and values that take `W` bytes.
pub(super) struct Stage<K, W> {
    page: Page,
    /// Where the rows start and end, and where the stage is full: in rows for columns, else in bytes.
    start: usize,
    end: usize,
    full: usize,
    /// The longest key and row that have been accepted, and that have been staged.
    accepted: Lengths,
    longest: Lengths,
    max_record_bytes: usize,
    /// Room to decode the longest key, which is taken before that is accepted.
    pub(super) scratch: Page,
    /// A failure that has lost rows.
    pub(super) failure: Result<()>,
    pub(super) pool: Pool,
    types: PhantomData<fn() -> (K, W)>,
}

impl<K: Key, W: Width> Stage<K, W> {
    const WIDTHS: Option<(usize, usize)> = match (K::Width::BYTES, W::BYTES) {
        (Some(key), Some(value)) => Some((key, value)),
        _ => None,
    };

    pub(super) fn new(pool: &Pool, max_record_bytes: Option<usize>) -> Result<Self> {
        Self::with_bytes(pool, FULL_BYTES.min(pool.limit() / STAGES_IN_LIMIT), max_record_bytes)
    }

    /// A stage that is full at about `bytes`, and holds at least one row.
    pub(super) fn with_bytes(
        pool: &Pool,
        bytes: usize,
        max_record_bytes: Option<usize>,
    ) -> Result<Self> {
        let mut stage = Self {
            page: Page::default(),
            start: 0,
            end: 0,
            full: 0,
            accepted: Lengths::default(),
            longest: Lengths::default(),
            max_record_bytes: Sizing::max_record(pool, pool.limit(), max_record_bytes),
            scratch: Page::default(),
            failure: Ok(()),
            pool: pool.clone(),
            types: PhantomData,
        };
        stage.enlarge(bytes)?;
        max_record_bytes.map_or(Ok(()), |bytes| stage.grow(Lengths { key: bytes, row: bytes }))?;
        Ok(stage)
    }

    /// Makes an empty stage full only at about `bytes`. A refusal changes nothing.
    pub(super) fn enlarge(&mut self, bytes: usize) -> Result<()> {
        let (full, page_bytes) = match Self::WIDTHS {
            Some((key, value)) => {
                let rows = bytes / (key + value).max(1) + 1;
                (rows, rows * (key + value))
            }
            None => (bytes, bytes + (self.page.len() - self.full).max(HEADER_BYTES)),
        };
        self.page.grow(&self.pool, page_bytes, Request::Required)?;
        self.full = self.full.max(full);
        Ok(())
    }

    /// Makes room in this stage, and in a new one, to decode any key that the other accepts.
    pub(super) fn sibling(&mut self) -> Result<Self> {
        let bytes = self.max_record_bytes;
        self.grow(Lengths { key: bytes, row: 0 })?;
        Self::new(&self.pool, Some(bytes))
    }

    fn grow(&mut self, Lengths { key, row }: Lengths) -> Result<()> {
        let rounded = |bytes: usize| bytes.next_power_of_two().min(self.max_record_bytes);
        if Self::WIDTHS.is_none() {
            self.page.grow(
                &self.pool,
                self.full + HEADER_BYTES + rounded(row),
                Request::Required,
            )?;
        }
        if K::Width::BYTES.is_none() {
            self.scratch.grow(&self.pool, rounded(key), Request::Required)?;
        }
        Ok(())
    }

    /// Adds a row to a stage that is not full, and says whether it now is. An error adds nothing.
    #[inline(always)]
    pub(super) fn append<V: Value>(
        &mut self,
        key: &K::Borrowed<'_>,
        value: &V::Borrowed<'_>,
    ) -> Result<bool> {
        if Self::WIDTHS.is_some() {
            self.append_to_columns::<V>(iter::once((key, value)))?;
            return Ok(self.end == self.full);
        }
        loop {
            let (header, room) = self.page[self.end..].split_at_mut(HEADER_BYTES);
            let mut output = Output::new(room);
            K::encode_key(key, &mut output, 0);
            let key_len = output.len();
            V::encode(value, &mut output).map_err(|code| Error::SerializerFailed { code })?;
            // A join pads the values of its narrower side.
            let row = output.len().max(key_len + W::BYTES.unwrap_or(0));
            if key_len > self.longest.key || row > self.longest.row {
                self.make_room(Lengths { key: key_len, row })?;
                continue;
            }
            header
                .copy_from_slice([key_len as u32, row as u32].map(u32::to_ne_bytes).as_flattened());
            self.end += HEADER_BYTES + row;
            return Ok(self.end >= self.full
                || key_len > self.accepted.key
                || row > self.accepted.row);
        }
    }

    /// Appends `rows` until the stage is full or they end, and says whether it is full. It counts them
    /// in `applied`.
    ///
    /// Not inlined: as arguments, the stage and the rows cannot alias the page, so the loop keeps them
    /// in registers.
    #[inline(never)]
    pub(super) fn append_all<'k, 'v, V: Value>(
        &mut self,
        rows: &mut impl Iterator<Item = (K::Borrowed<'k>, V::Borrowed<'v>)>,
        applied: &mut usize,
    ) -> Result<bool> {
        if Self::WIDTHS.is_some() {
            let start = self.end;
            let outcome = self.append_to_columns::<V>(rows);
            *applied += self.end - start;
            return outcome.map(|()| self.end == self.full);
        }
        for (key, value) in rows {
            let is_full = self.append::<V>(&key, &value)?;
            *applied += 1;
            if is_full {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes only as many `rows` as there is room for.
    #[inline(always)]
    fn append_to_columns<'k, 'v, V: Value>(
        &mut self,
        rows: impl Iterator<Item = (impl Borrow<K::Borrowed<'k>>, impl Borrow<V::Borrowed<'v>>)>,
    ) -> Result<()> {
        let (keys, values) = self.page.split_at_mut(self.full * K::Width::BYTES.unwrap_or(0));
        let keys = &mut K::Width::column_mut(keys, self.full)[self.end..];
        let values = &mut W::column_mut(values, self.full)[self.end..];
        for ((key_room, value_room), (key, value)) in keys.iter_mut().zip(values).zip(rows) {
            K::encode_key(key.borrow(), &mut Output::new(key_room.as_mut()), 0);
            V::encode(value.borrow(), &mut Output::new(value_room.as_mut()))
                .map_err(|code| Error::SerializerFailed { code })?;
            self.end += 1;
        }
        Ok(())
    }

    /// Makes one row the only one, and gives its key and value.
    #[inline(always)]
    pub(super) fn only<V: Value>(
        &mut self,
        key: &K::Borrowed<'_>,
        value: &V::Borrowed<'_>,
    ) -> Result<(&[u8], &[u8])> {
        self.clear();
        self.append::<V>(key, value)?;
        Ok(self.rows().next().unwrap_or_default())
    }

    #[cold]
    fn make_room(&mut self, lengths: Lengths) -> Result<()> {
        if lengths.row > self.max_record_bytes {
            let max_bytes = self.max_record_bytes;
            return Err(Error::RecordTooLarge { bytes: lengths.row, max_bytes });
        }
        self.grow(lengths)?;
        let Lengths { key, row } = self.longest;
        self.longest = Lengths { key: key.max(lengths.key), row: row.max(lengths.row) };
        Ok(())
    }

    /// Adds a row, and has `pass_on` give the rows to the operator if the stage is then full.
    #[inline(always)]
    pub(super) fn push<V: Value>(
        &mut self,
        key: &K::Borrowed<'_>,
        value: &V::Borrowed<'_>,
        pass_on: impl FnOnce(StagedRows<'_, K, W>) -> Result<(), BatchError>,
    ) -> Result<()> {
        self.failure?;
        if self.append::<V>(key, value)? { self.empty(true, pass_on) } else { Ok(()) }
    }

    /// [Pushes](Self::push) each of `rows` in turn.
    #[inline(always)]
    pub(super) fn push_all<'k, 'v, V: Value>(
        &mut self,
        mut rows: impl Iterator<Item = (K::Borrowed<'k>, V::Borrowed<'v>)>,
        mut pass_on: impl FnMut(StagedRows<'_, K, W>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let mut applied = 0;
        while self
            .failure
            .and_then(|()| self.append_all::<V>(&mut rows, &mut applied))
            .map_err(|error| BatchError { applied, error })?
        {
            let last_failed = |error| BatchError { applied: applied - 1, error };
            self.empty(true, &mut pass_on).map_err(last_failed)?;
        }
        Ok(())
    }

    /// Has `pass_on` give the operator all rows that are still here.
    pub(super) fn flush(
        &mut self,
        pass_on: impl FnOnce(StagedRows<'_, K, W>) -> Result<(), BatchError>,
    ) -> Result<()> {
        self.failure.and_then(|()| self.empty(false, pass_on))
    }

    #[inline(never)]
    fn empty(
        &mut self,
        can_refuse_last: bool,
        pass_on: impl FnOnce(StagedRows<'_, K, W>) -> Result<(), BatchError>,
    ) -> Result<()> {
        self.failure = Err(Error::Poisoned);
        let outcome = pass_on(self.rows());
        self.failure = match outcome {
            Ok(()) => Ok(()),
            Err(BatchError { applied, error })
                if can_refuse_last
                    && applied + 1 == self.rows().count()
                    && is_for_length(error) =>
            {
                self.longest = Lengths::default();
                Ok(())
            }
            Err(refusal) => Err(refusal.error),
        };
        self.clear();
        Ok(outcome?)
    }

    /// Forgets the rows, which the operator has taken.
    pub(super) fn clear(&mut self) {
        (self.start, self.end, self.accepted) = (0, 0, self.longest);
    }

    /// The rows that have not been [skipped](Self::skip_to).
    #[inline(always)]
    pub(super) fn rows(&self) -> StagedRows<'_, K, W> {
        let (keys, values) = self.page.split_at(Self::WIDTHS.map_or(0, |(key, _)| self.full * key));
        StagedRows { keys, values, position: self.start, end: self.end, types: PhantomData }
    }

    /// Leaves only the rows from `position` on.
    pub(super) fn skip_to(&mut self, position: usize) {
        self.start = position;
    }
}

fn is_for_length(error: Error) -> bool {
    error.is_out_of_room() || matches!(error, Error::RecordTooLarge { .. })
}

/// The keys and values in a stage.
pub(super) struct StagedRows<'a, K, W> {
    keys: &'a [u8],
    /// The column of values, or else the whole rows.
    values: &'a [u8],
    pub(super) position: usize,
    end: usize,
    types: PhantomData<fn() -> (K, W)>,
}

impl<K, W> Clone for StagedRows<'_, K, W> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<K: Key, W: Width> StagedRows<'_, K, W> {
    /// Goes back to `row`, which was the last to be given.
    pub(super) fn put_back(&mut self, (key, value): (&[u8], &[u8])) {
        self.position -=
            Stage::<K, W>::WIDTHS.map_or(HEADER_BYTES + key.len() + value.len(), |_| 1);
    }
}

impl<'a, K: Key, W: Width> Iterator for StagedRows<'a, K, W> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let position = self.position;
        if position >= self.end {
            return None;
        }
        if Stage::<K, W>::WIDTHS.is_some() {
            let (keys, values) =
                (K::Width::column(self.keys, self.end), W::column(self.values, self.end));
            self.position += 1;
            return Some((keys[position].as_ref(), values[position].as_ref()));
        }
        let length = |offset| u32::from_ne_bytes(array_at(self.values, position + offset)) as usize;
        let (key_len, start) = (length(0), position + HEADER_BYTES);
        self.position = start + length(4);
        Some(self.values[start..self.position].split_at(key_len))
    }
}

impl<'a, K: Key, W: Width> Rows<'a> for StagedRows<'a, K, W> {
    const ARE_COLUMNS: bool = Stage::<K, W>::WIDTHS.is_some();
    type ValueWidth = W;

    #[inline(always)]
    fn columns(&self) -> (usize, &'a [u8], &'a [u8]) {
        debug_assert!(Self::ARE_COLUMNS && self.position == 0);
        (self.end, self.keys, self.values)
    }
}
