//! A cursor over keys and values, which it copies out of an operator's cell a block at a time.

use core::{mem, task::Waker};

use super::{Budget, Operator, STEP_BYTES, Spillable, Step};
use crate::{
    block::{Columns, Fixed, FrameBuffer, Layout},
    error::{Error, Failure, Result},
    memory::{Page, Pool},
};

/// A cursor's buffers. They are part of the reserve, and are inside the cell only during a step.
pub(crate) struct Results<L> {
    pub(crate) frames: FrameBuffer<L>,
    /// Where rows of a fixed width are turned into columns.
    columns: Page,
    /// The length of the key that `frames` keeps after a failure.
    failed_key: Option<usize>,
}

impl<L> Default for Results<L> {
    fn default() -> Self {
        Self { frames: FrameBuffer::default(), columns: Page::default(), failed_key: None }
    }
}

impl<L: Layout> Results<L> {
    const COLUMNS_BYTES: usize =
        if let Some((key, value)) = L::WIDTHS { 64 * (key + value) } else { 0 };

    pub(crate) fn reserve(buffer_bytes: usize) -> usize {
        buffer_bytes + Self::COLUMNS_BYTES
    }

    pub(crate) fn new(pool: &Pool, buffer_bytes: usize) -> Result<Self> {
        let (frames, columns) = (pool.page(buffer_bytes)?, pool.page(Self::COLUMNS_BYTES)?);
        Ok(Self { frames: FrameBuffer::new(frames), columns, failed_key: None })
    }

    /// Stores the key that caused a final error, in place of any results, for the cursor's
    /// `failed_key`.
    pub(crate) fn fail_at(&mut self, key: &[u8]) {
        self.failed_key = self.frames.keep_aside(key).then_some(key.len());
    }
}

/// The state of an operator whose results are keys and values.
pub(crate) trait Produce: Spillable {
    type Layout: Layout;

    fn results(&mut self) -> &mut Results<Self::Layout>;

    /// Works within `budget` to put rows in its empty results. [`Step::Ready`] with none is the end.
    fn produce(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<Step, Failure>;
}

/// What gives a cursor its rows.
pub(crate) trait Refill {
    type Layout: Layout;

    /// Takes a step of about `bytes` to put rows in `results`, which have been read.
    fn refill(
        &self,
        results: &mut Results<Self::Layout>,
        bytes: usize,
        waker: Option<&Waker>,
    ) -> Result<Step>;
}

impl<T: Produce> Operator<T> {
    /// Ends the input with `finish`, and takes the buffers for a cursor.
    #[inline(always)]
    pub(crate) fn take_results(
        &self,
        finish: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<Results<T::Layout>> {
        self.call(|state| finish(state).map(|()| mem::take(state.results())))
    }
}

impl<T: Produce> Refill for Operator<T> {
    type Layout = T::Layout;

    fn refill(
        &self,
        results: &mut Results<T::Layout>,
        bytes: usize,
        waker: Option<&Waker>,
    ) -> Result<Step> {
        self.feed(|state| {
            // If `produce` unwinds, the cursor is left with no results, so its next call comes here
            // and gets the failure.
            *state.results() = mem::take(results);
            state.results().frames.clear();
            let step = state.produce(&mut Budget::new(bytes), waker);
            *results = mem::take(state.results());
            if let Err(Failure::Final(_)) = step {
                results.frames.clear();
            }
            if results.frames.is_empty() { step } else { Ok(Step::Ready) }
        })
    }
}

pub(crate) struct Cursor<S: Refill> {
    pub(crate) results: Results<S::Layout>,
    pub(crate) origin: S,
}

impl<S: Refill> Cursor<S> {
    #[inline(always)]
    pub(crate) fn step(&mut self, bytes: usize, waker: Option<&Waker>) -> Result<Step> {
        if !self.results.frames.is_empty() {
            return Ok(Step::Ready);
        }
        self.origin.refill(&mut self.results, bytes, waker)
    }

    #[inline(never)]
    fn refill(&mut self) -> Result<()> {
        loop {
            match self.step(4 * STEP_BYTES, None)? {
                Step::Ready => return Ok(()),
                Step::Working => {}
                Step::Waiting => return Err(Error::WouldBlock),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        if self.results.frames.is_empty() {
            self.refill()?;
        }
        Ok(self.results.frames.pop().map(|frame| (frame.key, frame.value)))
    }

    /// The key that `next_record` would give.
    #[inline(always)]
    pub(crate) fn peek_key(&mut self) -> Result<Option<&[u8]>> {
        if self.results.frames.is_empty() {
            self.refill()?;
        }
        Ok(self.results.frames.peek().map(|frame| frame.key))
    }

    pub(crate) fn failed_key(&self) -> Option<&[u8]> {
        self.results.failed_key.map(|len| self.results.frames.kept_aside(len))
    }
}

impl<const KEY: usize, const VALUE: usize, S: Refill<Layout = Fixed<KEY, VALUE>>> Cursor<S> {
    #[inline]
    pub(crate) fn next_columns(&mut self) -> Result<Option<Columns<'_, KEY, VALUE>>> {
        if self.results.frames.is_empty() {
            self.refill()?;
        }
        let columns = self.results.frames.pop_columns(&mut self.results.columns);
        Ok((!columns.0.is_empty()).then_some(columns))
    }
}
