//! The typed join's cursor, which stages probe rows as it needs them.

use core::{iter, task::Waker};

use super::{
    encoding::{Key, Value, Width, read_key, read_value},
    shared::bounded_debug,
    stage::Stage,
};
use crate::{
    error::{Error, Result},
    join::{self, Probe},
    map::DefaultHasher,
    memory::Usage,
    operator::{Budget, STEP_BYTES, Step, ready},
};

/// A fixed-width join has one width for the values of both sides.
pub(super) type BothWidths<B, P> = <<B as Value>::Width as Width>::Max<<P as Value>::Width>;
pub(super) type Layout<K, B, P> = <<K as Value>::Width as Width>::Layout<BothWidths<B, P>>;

/// One result of a typed [`Join`](super::Join): a pair, or a row of either side alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<K, B, P> {
    /// The key.
    pub key: K,
    /// The build row's value, or `None` if a probe row is given alone.
    pub build: Option<B>,
    /// The probe row's value, or `None` if a build row is given alone.
    pub probe: Option<P>,
    /// Whether it is a pair, or a row that has a match. This is a mark join's mark.
    pub is_matched: bool,
}

/// The place for one probe row, in [`Join::probe_with`](super::Join::probe_with).
pub struct Slot<'a, K: Key, B: Value, P: Value> {
    stage: &'a mut Stage<K, BothWidths<B, P>>,
    is_full: &'a mut bool,
}

impl<K: Key, B: Value, P: Value> Slot<'_, K, B, P> {
    /// Takes a key and its value, if there is one, and says whether there was.
    ///
    /// # Errors
    ///
    /// [`RecordTooLarge`](Error::RecordTooLarge), [`SerializerFailed`](Error::SerializerFailed), or
    /// the pool's refusal of room for a row that is longer than any before it.
    #[inline(always)]
    pub fn fill(self, row: Option<(K::Borrowed<'_>, P::Borrowed<'_>)>) -> Result<bool> {
        let Some((key, value)) = row else { return Ok(false) };
        *self.is_full = self.stage.append::<P>(&key, &value)?;
        Ok(true)
    }

    /// Takes as many `rows` as the stage has room for, and says whether there may be more.
    pub(super) fn fill_all<'k, 'v>(
        self,
        rows: &mut impl Iterator<Item = (K::Borrowed<'k>, P::Borrowed<'v>)>,
    ) -> Result<bool> {
        *self.is_full = self.stage.append_all::<P>(rows, &mut 0)?;
        Ok(*self.is_full)
    }
}

type NoRows = iter::Empty<([u8; 0], [u8; 0])>;

/// Every result of a typed join. It is an [`Iterator`] if no type borrows.
#[must_use = "rows are joined only as the cursor is read"]
pub struct Joined<K: Key, B: Value, P: Value, F> {
    bytes: join::Joined<NoRows, DefaultHasher, Layout<K, B, P>>,
    stage: Stage<K, BothWidths<B, P>>,
    /// `None` once it has ended.
    source: Option<F>,
    /// Whether the source, or the stage, may have rows that the join has not answered.
    has_input: bool,
}

impl<K: Key, B: Value, P: Value, F> Joined<K, B, P, F>
where
    F: FnMut(Slot<'_, K, B, P>) -> Result<bool>,
{
    pub(super) fn new(
        probe: Probe<DefaultHasher, Layout<K, B, P>>,
        stage: Stage<K, BothWidths<B, P>>,
        source: F,
    ) -> Self {
        Self {
            bytes: probe.finish_with(iter::empty()),
            stage,
            source: Some(source),
            has_input: true,
        }
    }

    /// The next result, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`WouldBlock`](Error::WouldBlock) while a [sibling](super::Join::sibling) has yet to end its
    /// input. A probe row that is refused, and a failure of the store or of a sibling, are returned by
    /// every later call too.
    #[inline(always)]
    #[expect(clippy::type_complexity, reason = "an alias would hide the types from the docs")]
    pub fn next_row(
        &mut self,
    ) -> Result<Option<Row<K::Borrowed<'_>, B::Borrowed<'_>, P::Borrowed<'_>>>> {
        if !self.bytes.has_result() {
            self.find_result()?;
        }
        let Some(row) = self.bytes.take_result() else { return Ok(None) };
        Ok(Some(Row {
            key: read_key::<K>(row.key(), &mut self.stage.scratch)?,
            build: row.build().map(read_value::<B>).transpose()?,
            probe: row.probe().map(read_value::<P>).transpose()?,
            is_matched: row.is_matched(),
        }))
    }

    /// As [`next_row`](Self::next_row), but it waits for siblings, and yields after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn next_row_async(
        &mut self,
    ) -> Result<Option<Row<K::Borrowed<'_>, B::Borrowed<'_>, P::Borrowed<'_>>>> {
        self.ready().await?;
        self.next_row()
    }

    /// Works until a result or the end is ready, or about `bytes` have been processed. If it must
    /// wait for a sibling, `waker` is woken when it can go on.
    ///
    /// # Errors
    ///
    /// As [`next_row`](Self::next_row), but never `WouldBlock`.
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        let mut budget = Budget::new(bytes);
        while self.has_input && !self.bytes.has_result() {
            match self.advance(&mut budget, Some(waker)) {
                Err(Error::WouldBlock) => return Ok(Step::Waiting),
                Ok(()) if budget.is_spent() => return Ok(Step::Working),
                other => other?,
            }
        }
        if self.has_input { Ok(Step::Ready) } else { self.bytes.step(budget.left(), waker) }
    }

    /// Waits until a result or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the join holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.bytes.usage()
    }

    /// Works until a result or the end is ready.
    #[inline(never)]
    fn find_result(&mut self) -> Result<()> {
        while self.has_input && !self.bytes.has_result() {
            self.advance(&mut Budget::new(4 * STEP_BYTES), None)?;
        }
        self.bytes.find_result()
    }

    /// Works on the staged rows, and stages more once they are all done.
    #[inline(never)]
    fn advance(&mut self, budget: &mut Budget, waker: Option<&Waker>) -> Result<()> {
        self.stage.failure?;
        let mut rows = self.stage.rows();
        let (is_done, waiting_row) = self.bytes.advance_over(&mut rows, budget, waker);
        waiting_row.into_iter().for_each(|row| rows.put_back(row));
        self.stage.skip_to(rows.position);
        if is_done? {
            self.stage.clear();
            self.has_input = self.source.is_some();
            // If the source panics or fails, a row may be lost.
            self.stage.failure = Err(Error::Poisoned);
            self.stage.failure = self.refill();
        }
        self.stage.failure
    }

    #[inline(always)]
    fn refill(&mut self) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let mut is_full = false;
        while !is_full {
            match source(Slot { stage: &mut self.stage, is_full: &mut is_full }) {
                Ok(true) => {}
                Ok(false) => {
                    self.source = None;
                    break;
                }
                // No waker would be woken, so it must not pass for a sibling's.
                Err(Error::WouldBlock) => return Err(NOT_READY),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

const NOT_READY: Error = Error::BadOption { option: "the source of probe rows", expected: "ready" };

impl<K, B, P, F> Iterator for Joined<K, B, P, F>
where
    K: for<'a> Key<Borrowed<'a> = K>,
    B: for<'a> Value<Borrowed<'a> = B>,
    P: for<'a> Value<Borrowed<'a> = P>,
    F: FnMut(Slot<'_, K, B, P>) -> Result<bool>,
{
    type Item = Result<Row<K, B, P>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_row().transpose()
    }
}

bounded_debug!(Slot<'a, K, B, P> where K: Key, B: Value, P: Value);
bounded_debug!(Joined<K, B, P, F> where K: Key, B: Value, P: Value);
