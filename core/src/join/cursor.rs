//! The cursors over a join's results.

use core::{fmt, iter::Fuse, mem};

use super::{build::JoinHasher, kind::Row, probe::Probe};
use crate::{
    block::Frame,
    error::{Error, Failure, Result, check_record},
    map::DefaultHasher,
};

/// The bytes of rows that are looked up under one lock. They and their answers stay in cache.
const BATCH_BYTES: usize = 16 << 10;

impl<H: JoinHasher> Probe<H> {
    /// Joins `rows` of keys and values, and gives the results that need not wait for
    /// [`finish`](Self::finish). Batches of a few hundred rows or more are fastest.
    ///
    /// Read the cursor to its end, since it takes rows only as it is read. If it is dropped sooner
    /// the answer can no longer be whole, so every later cursor of this probe fails with
    /// [`Error::Abandoned`]. Siblings are not affected.
    pub fn matches<I, K, V>(&mut self, rows: I) -> Matches<'_, I::IntoIter, H>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        Matches { input: self.start_batch(rows.into_iter()), probe: self }
    }

    /// Joins `rows`, which are this probe's last or only ones, and gives every result that is left.
    pub fn finish_with<I, K, V>(mut self, rows: I) -> Joined<I::IntoIter, H>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        let input = Some(self.start_batch(rows.into_iter()));
        Joined { input, remaining: Remaining { probe: Some(self) } }
    }

    fn start_batch<I: Iterator>(&mut self, rows: I) -> Input<I> {
        self.fail_if_in_batch();
        self.is_in_batch = true;
        Input { rows: rows.fuse(), is_taking_rows: false }
    }

    /// Ends this probe's input, and gives the results that have had to wait.
    ///
    /// # Errors
    ///
    /// A failure of the store, or [`Error::Abandoned`] as in [`matches`](Self::matches).
    pub fn finish(mut self) -> Result<Remaining<H>> {
        self.fail_if_in_batch();
        self.deferred.call(|deferred| deferred.end_input())?;
        Ok(Remaining { probe: Some(self) })
    }

    fn fail_if_in_batch(&mut self) {
        if self.is_in_batch {
            self.batch.abandon();
            let _latched = self.deferred.call(|_| Err::<(), _>(Error::Abandoned));
        }
    }
}

/// The caller's probe rows, on their way into the batch.
struct Input<I> {
    rows: Fuse<I>,
    /// Set while `rows` runs. If it panics a row may be lost, so the flag then poisons the probe.
    is_taking_rows: bool,
}

impl<I: Iterator<Item = (K, V)>, K: AsRef<[u8]>, V: AsRef<[u8]>> Input<I> {
    /// Works until the batch has a result. Returns `false` if no row is left.
    fn advance<H: JoinHasher>(&mut self, probe: &mut Probe<H>) -> Result<bool> {
        if self.is_taking_rows {
            return probe.deferred.call(|_| Err(Error::Poisoned));
        }
        loop {
            if probe.batch.probe.frames().is_empty() {
                self.is_taking_rows = true;
                let taken = self.take_rows(probe);
                self.is_taking_rows = false;
                taken?;
            }
            let Probe { deferred, batch, is_in_batch, .. } = probe;
            *is_in_batch = deferred.call(|deferred| deferred.answer_or_defer(batch))?;
            if !*is_in_batch || batch.seek() {
                return Ok(*is_in_batch);
            }
        }
    }

    fn take_rows<H: JoinHasher>(&mut self, probe: &mut Probe<H>) -> Result<()> {
        let sizing = &probe.join.sizing;
        let frames = probe.batch.probe.frames_mut();
        frames.clear();
        while frames.len() < sizing.block.min(BATCH_BYTES)
            && let Some((key, value)) = self.rows.next()
        {
            let row = Frame::new(key.as_ref(), value.as_ref());
            // The refusal goes through the cell, which reports an earlier failure in its place.
            check_record(row.key, row.value, sizing.max_record)
                .or_else(|refusal| probe.deferred.feed(|_| Err(Failure::Refusal(refusal))))?;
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
    probe: &'a mut Probe<H>,
    input: Input<I>,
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
        if self.probe.batch.seek() || self.input.advance(self.probe)? {
            return Ok(self.probe.batch.take().map(Answer::Row));
        }
        let deferred = mem::take(&mut self.probe.batch.deferred);
        Ok((deferred > 0).then_some(Answer::Deferred(deferred)))
    }
}

/// Every result of a join, from [`Join::probe`](crate::Join::probe) or [`Probe::finish_with`].
///
/// The work happens as it is read, so dropping it cancels the rest.
#[must_use = "rows are joined only as the cursor is read"]
pub struct Joined<I, H: JoinHasher = DefaultHasher> {
    /// `None` once the probe rows have ended.
    input: Option<Input<I>>,
    remaining: Remaining<H>,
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
            && !probe.batch.seek()
            && !input.advance(probe)?
        {
            probe.deferred.call(|deferred| deferred.end_input())?;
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
    probe: Option<Probe<H>>,
}

impl<H: JoinHasher> Remaining<H> {
    /// The next result, or `None` at the end.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        while let Some(Probe { deferred, batch, .. }) = &mut self.probe
            && !batch.seek()
        {
            if !deferred.call(|deferred| deferred.join_deferred(batch))? {
                self.probe = None;
            }
        }
        Ok(self.probe.as_mut().and_then(|probe| probe.batch.take()))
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
