//! The cursors over a join's results, and the calls of a probe that make them.

use core::{fmt, mem, task::Waker};

use super::{
    batch::Batch, build::JoinHasher, input::Input, kind::Row, layout::JoinLayout, probe::Probe,
};
use crate::{
    block::Variable,
    error::{Error, Result},
    map::DefaultHasher,
    memory::Usage,
    operator::{Budget, STEP_BYTES, Step, ready},
};

impl<H: JoinHasher, L: JoinLayout> Probe<H, L> {
    /// Joins `rows` of keys and values, and gives the results that need not wait for
    /// [`finish`](Self::finish). Batches of a few hundred rows or more are fastest.
    ///
    /// Read the cursor to its end, since it takes rows only as it is read. If it is dropped sooner
    /// the answer can no longer be whole, so every later cursor of this probe fails with
    /// [`Error::Abandoned`]. A [sibling](Self::sibling) of this probe is not affected.
    pub fn matches<I, K, V>(&mut self, rows: I) -> Matches<'_, I::IntoIter, H, L>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        self.start_batch();
        Matches { input: Input::new(rows.into_iter()), probe: self }
    }

    /// Joins `rows`, which are this probe's last or only ones, and gives every result that is left.
    pub fn finish_with<I, K, V>(mut self, rows: I) -> Joined<I::IntoIter, H, L>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        self.start_batch();
        let input = Some(Input::new(rows.into_iter()));
        Joined { input, remaining: Remaining(Stage::Joining(self)) }
    }

    fn start_batch(&mut self) {
        self.fail_if_in_batch();
        self.is_in_batch = true;
    }

    /// Ends this probe's input, and gives the results that have had to wait: those of deferred rows,
    /// and the build rows that have no match.
    ///
    /// # Errors
    ///
    /// A failure of the store, or [`Error::Abandoned`] as in [`matches`](Self::matches).
    pub fn finish(mut self) -> Result<Remaining<H, L>> {
        self.fail_if_in_batch();
        self.close();
        self.call(|deferred, batch| deferred.end_input(batch, &mut { Budget::UNLIMITED }))?;
        Ok(Remaining(Stage::Joining(self)))
    }

    fn fail_if_in_batch(&mut self) {
        if self.is_in_batch {
            let _latched = self.call(|_, _| Err::<(), _>(Error::Abandoned));
        }
    }
}

/// Takes steps until one is ready.
#[inline(never)]
fn until_ready(mut advance: impl FnMut(&mut Budget) -> Result<Step>) -> Result<()> {
    while advance(&mut Budget::new(4 * STEP_BYTES))? != Step::Ready {}
    Ok(())
}

/// The outcome of a step, for which waiting for a sibling is not an error.
fn or_waiting(outcome: Result<Step>) -> Result<Step> {
    if outcome == Err(Error::WouldBlock) { Ok(Step::Waiting) } else { outcome }
}

/// One item of the answer to a batch of probe rows.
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
pub struct Matches<'a, I: Iterator, H: JoinHasher = DefaultHasher, L: JoinLayout = Variable> {
    probe: &'a mut Probe<H, L>,
    input: Input<I>,
}

impl<I, K, V, H, L: JoinLayout> Matches<'_, I, H, L>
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
        Ok(match self.seek()? {
            Ok(batch) => batch.take().map(Answer::Row),
            Err(deferred) => (deferred > 0).then_some(Answer::Deferred(deferred)),
        })
    }

    /// Works until a result or the end is ready, or about `bytes` have been processed. If it must
    /// wait for a [sibling](crate::Join::sibling), `waker` is woken when it can go on.
    ///
    /// # Errors
    ///
    /// As [`next_answer`](Self::next_answer).
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        or_waiting(self.advance(&mut Budget::new(bytes), Some(waker)))
    }

    /// Waits until a result or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the join holds, and what it has spilled and read, as in [`Probe::usage`].
    pub fn usage(&self) -> Usage {
        self.probe.usage()
    }

    fn advance(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<Step> {
        self.input.advance(self.probe, budget, waker)
    }

    /// The batch at its next result or, at the end, the deferred rows that have not been reported.
    #[inline(always)]
    pub(super) fn seek(&mut self) -> Result<Result<&mut Batch<L>, u64>> {
        if !self.probe.batch.seek() {
            until_ready(|budget| self.advance(budget, None))?;
            if !self.probe.is_in_batch {
                return Ok(Err(mem::take(&mut self.probe.batch.deferred)));
            }
        }
        Ok(Ok(&mut self.probe.batch))
    }
}

/// Every result of a join, from [`Join::probe`](crate::Join::probe) or [`Probe::finish_with`].
///
/// The work happens as it is read, so dropping it cancels the rest.
#[must_use = "rows are joined only as the cursor is read"]
pub struct Joined<I: Iterator, H: JoinHasher = DefaultHasher, L: JoinLayout = Variable> {
    /// `None` once the probe rows have ended.
    input: Option<Input<I>>,
    remaining: Remaining<H, L>,
}

impl<I, K, V, H, L: JoinLayout> Joined<I, H, L>
where
    I: Iterator<Item = (K, V)>,
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    H: JoinHasher,
{
    /// The next result, or `None` at the end. It takes as many [steps](Self::step) as that needs.
    ///
    /// # Errors
    ///
    /// - [`Error::RecordTooLarge`] and [`Error::WrongWidth`] refuse the row last taken from the
    ///   iterator, and the next call goes on with the others.
    /// - The pool may refuse room for a row that is far longer than any before it. The next call
    ///   tries that row again.
    /// - [`Error::WouldBlock`] says that a [sibling](crate::Join::sibling) has yet to end its input.
    ///   [`ready`](Self::ready) waits for that.
    /// - Any other error, such as a failure of the store, is returned by every later call too.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        Ok(self.seek()?.and_then(Batch::take))
    }

    /// Works until a result or the end is ready, or about `bytes` have been processed. If it must
    /// wait for a [sibling](crate::Join::sibling), `waker` is woken when it can go on.
    ///
    /// # Errors
    ///
    /// As [`next_row`](Self::next_row).
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        or_waiting(self.advance(&mut Budget::new(bytes), Some(waker)))
    }

    /// Waits until a result or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the join holds, and what it has spilled and read, as in [`Probe::usage`].
    pub fn usage(&self) -> Usage {
        self.remaining.usage()
    }

    fn advance(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<Step> {
        if let (Some(input), Stage::Joining(probe)) = (&mut self.input, &mut self.remaining.0) {
            let step = input.advance(probe, budget, waker)?;
            if probe.is_in_batch {
                return Ok(step);
            }
            probe.close();
            self.input = None;
        }
        self.remaining.advance(budget, waker)
    }

    /// Works on `rows`, which come before the cursor's own, until there is a result or `budget` is
    /// spent. Says whether they are all done, and gives back a row that it has drawn and not used.
    pub(crate) fn advance_over<B: AsRef<[u8]>>(
        &mut self,
        rows: impl Iterator<Item = (B, B)>,
        budget: &mut Budget,
        waker: Option<&Waker>,
    ) -> (Result<bool>, Option<(B, B)>) {
        let Stage::Joining(probe) = &mut self.remaining.0 else { return (Ok(true), None) };
        let mut input = Input::new(rows);
        probe.is_in_batch = true;
        (input.advance(probe, budget, waker).map(|_| !probe.is_in_batch), input.unusual)
    }

    /// Whether a result is at hand.
    #[inline(always)]
    pub(crate) fn has_result(&mut self) -> bool {
        self.remaining.batch().is_some_and(Batch::seek)
    }

    /// Works until a result is at hand, or there is none left.
    #[inline(always)]
    pub(crate) fn find_result(&mut self) -> Result<()> {
        if self.has_result() { Ok(()) } else { until_ready(|budget| self.advance(budget, None)) }
    }

    /// Takes the result that is at hand.
    #[inline(always)]
    pub(crate) fn take_result(&mut self) -> Option<Row<'_>> {
        self.remaining.batch()?.take()
    }

    /// The batch at its next result, or `None` at the end.
    #[inline(always)]
    pub(super) fn seek(&mut self) -> Result<Option<&mut Batch<L>>> {
        self.find_result()?;
        Ok(self.remaining.batch())
    }
}

/// The results that had to wait for the end of the input, from [`Probe::finish`].
///
/// The work happens as it is read, so dropping it cancels the rest. Its memory is freed at its end.
#[must_use = "the answer is not whole without these rows"]
pub struct Remaining<H: JoinHasher = DefaultHasher, L: JoinLayout = Variable>(Stage<H, L>);

enum Stage<H: JoinHasher, L: JoinLayout> {
    Joining(Probe<H, L>),
    /// The probe has been freed, and these were its last figures.
    Ended(Usage),
}

impl<H: JoinHasher, L: JoinLayout> Remaining<H, L> {
    /// The next result, or `None` at the end. It takes as many [steps](Self::step) as that needs.
    ///
    /// # Errors
    ///
    /// [`Error::WouldBlock`] until every [sibling](crate::Join::sibling) has ended its input. A failure
    /// of the store, the filter or a sibling is returned by every later call too.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        Ok(self.seek()?.and_then(Batch::take))
    }

    /// Works until a result or the end is ready, or about `bytes` have been processed. If it must
    /// wait for a [sibling](crate::Join::sibling), `waker` is woken when it can go on.
    ///
    /// # Errors
    ///
    /// As [`next_row`](Self::next_row).
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        or_waiting(self.advance(&mut Budget::new(bytes), Some(waker)))
    }

    /// Waits until a result or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the join holds, and what it has spilled and read, as in [`Probe::usage`].
    pub fn usage(&self) -> Usage {
        match &self.0 {
            Stage::Joining(probe) => probe.usage(),
            Stage::Ended(usage) => *usage,
        }
    }

    fn advance(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<Step> {
        while let Stage::Joining(probe) = &mut self.0
            && !probe.batch.seek()
        {
            if budget.is_spent() {
                return Ok(Step::Working);
            }
            if !probe.call(|deferred, batch| deferred.join_deferred(batch, budget, waker))? {
                self.end();
            }
        }
        Ok(Step::Ready)
    }

    #[inline(never)] // Keeps its figures out of the frame that lies under every step.
    fn end(&mut self) {
        self.0 = Stage::Ended(Usage { used: 0, spillable: 0, ..self.usage() });
    }

    #[inline(always)]
    fn batch(&mut self) -> Option<&mut Batch<L>> {
        if let Stage::Joining(probe) = &mut self.0 { Some(&mut probe.batch) } else { None }
    }

    /// The batch at its next result, or `None` at the end.
    #[inline(always)]
    pub(super) fn seek(&mut self) -> Result<Option<&mut Batch<L>>> {
        if !self.batch().is_some_and(Batch::seek) {
            until_ready(|budget| self.advance(budget, None))?;
        }
        Ok(self.batch())
    }
}

impl<I: Iterator, H: JoinHasher, L: JoinLayout> fmt::Debug for Matches<'_, I, H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Matches").field(&self.probe).finish()
    }
}

impl<H: JoinHasher, L: JoinLayout> fmt::Debug for Remaining<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remaining").field(&self.usage()).finish()
    }
}

impl<I: Iterator, H: JoinHasher, L: JoinLayout> fmt::Debug for Joined<I, H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Joined").field(&self.remaining.usage()).finish()
    }
}
