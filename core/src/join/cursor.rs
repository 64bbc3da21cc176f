//! The cursors over a join's results.

use core::{fmt, iter::Fuse, mem};

use super::{Probe, Row, build::JoinHasher};
use crate::{
    block::Frame,
    error::{Error, Failure, Result, check_record},
    map::DefaultHasher,
};

/// The bytes of rows that are looked up under one lock. They and their answers stay in cache.
const BATCH_BYTES: usize = 16 << 10;

/// The caller's probe rows, on their way into the window.
pub(super) struct Input<I> {
    rows: Fuse<I>,
    /// Stays set if `rows` unwinds, which may lose one of them.
    is_taking_rows: bool,
}

impl<I: Iterator> Input<I> {
    pub(super) fn new(rows: I) -> Self {
        Self { rows: rows.fuse(), is_taking_rows: false }
    }
}

impl<I: Iterator<Item = (K, V)>, K: AsRef<[u8]>, V: AsRef<[u8]>> Input<I> {
    /// Works until the window has a result. Returns `false` if no row is left.
    fn advance<H: JoinHasher>(&mut self, probe: &mut Probe<H>) -> Result<bool> {
        if self.is_taking_rows {
            return probe.worker.call(|_| Err(Error::Poisoned));
        }
        loop {
            if probe.window.probe.frames().is_empty() {
                self.is_taking_rows = true;
                let taken = self.take_rows(probe);
                self.is_taking_rows = false;
                taken?;
            }
            let Probe { common, worker, window, is_in_batch, .. } = probe;
            *is_in_batch = worker.call(|worker| worker.answer_or_defer(common, window))?;
            if !*is_in_batch || window.seek() {
                return Ok(*is_in_batch);
            }
        }
    }

    fn take_rows<H: JoinHasher>(&mut self, probe: &mut Probe<H>) -> Result<()> {
        let sizing = &probe.common.sizing;
        let frames = probe.window.probe.frames_mut();
        frames.clear();
        while frames.len() < sizing.block.min(BATCH_BYTES)
            && let Some((key, value)) = self.rows.next()
        {
            let row = Frame::new(key.as_ref(), value.as_ref());
            // Through the latch, so that an earlier failure is reported first.
            check_record(row.key, row.value, sizing.max_record)
                .or_else(|refusal| probe.worker.feed(|_| Err(Failure::Refusal(refusal))))?;
            let pushed = frames.push(row);
            debug_assert!(pushed, "the buffer holds a block and the longest row");
        }
        Ok(())
    }
}

/// What a batch of probe rows comes to.
///
/// It is exhaustive, so that a `match` must say what it does about deferred rows.
#[derive(Clone, Copy, Debug)]
pub enum Answer<'a> {
    /// A result.
    Row(Row<'a>),
    /// This many of the batch's rows went to the store, and only [`Probe::finish`] gives their
    /// results. It comes last, and only if there are any.
    Deferred(u64),
}

/// The results of a batch of probe rows, from [`Probe::matches`].
///
/// It holds no lock between calls, so it can pause anywhere, even among the values of one key.
#[must_use = "rows are joined only as the cursor is read"]
pub struct Matches<'a, I, H: JoinHasher = DefaultHasher> {
    pub(super) probe: &'a mut Probe<H>,
    pub(super) input: Input<I>,
}

impl<I, K, V, H> Matches<'_, I, H>
where
    I: Iterator<Item = (K, V)>,
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    H: JoinHasher,
{
    /// The next answer, or `None` once every row has been answered or deferred.
    ///
    /// # Errors
    ///
    /// As [`Joined::next_row`].
    #[inline]
    pub fn next_answer(&mut self) -> Result<Option<Answer<'_>>> {
        if self.probe.window.seek() || self.input.advance(self.probe)? {
            return Ok(self.probe.window.take().map(Answer::Row));
        }
        let deferred = mem::take(&mut self.probe.window.deferred);
        Ok((deferred > 0).then_some(Answer::Deferred(deferred)))
    }
}

/// Every result of a join, from [`Join::probe`](crate::Join::probe) or [`Probe::finish_with`].
///
/// The work happens as it is read, so dropping it cancels the rest.
#[must_use = "rows are joined only as the cursor is read"]
pub struct Joined<I, H: JoinHasher = DefaultHasher> {
    /// `None` once the probe rows have ended.
    pub(super) input: Option<Input<I>>,
    pub(super) remaining: Remaining<H>,
}

impl<I, K, V, H> Joined<I, H>
where
    I: Iterator<Item = (K, V)>,
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    H: JoinHasher,
{
    /// The next result, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`Error::RecordTooLarge`] refuses the row last taken from the iterator, and the next call
    /// goes on with the others. Any other error, such as a failure of the store, is returned by
    /// every later call too.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        if let (Some(input), Some(probe)) = (&mut self.input, &mut self.remaining.probe)
            && !probe.window.seek()
            && !input.advance(probe)?
        {
            probe.worker.call(|worker| worker.end_input(&probe.common))?;
            self.input = None;
        }
        self.remaining.next_row()
    }
}

/// The results that had to wait for the end of the input, from [`Probe::finish`].
///
/// The work happens as it is read, so dropping it cancels the rest. Its memory is freed at its end.
#[must_use = "the answer is not whole without these rows"]
pub struct Remaining<H: JoinHasher = DefaultHasher> {
    pub(super) probe: Option<Probe<H>>,
}

impl<H: JoinHasher> Remaining<H> {
    /// The next result, or `None` at the end.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        while let Some(Probe { common, worker, window, .. }) = &mut self.probe
            && !window.seek()
        {
            if !worker.call(|worker| worker.join_deferred(common, window))? {
                self.probe = None;
            }
        }
        Ok(self.probe.as_mut().and_then(|probe| probe.window.take()))
    }
}

impl<I, H: JoinHasher> fmt::Debug for Matches<'_, I, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Matches").field(&self.probe).finish()
    }
}

impl<H: JoinHasher> fmt::Debug for Remaining<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remaining").field(&self.probe).finish()
    }
}

impl<I, H: JoinHasher> fmt::Debug for Joined<I, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Joined").field(&self.remaining.probe).finish()
    }
}
