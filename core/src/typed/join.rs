//! The typed join, while it takes its build side.

use core::marker::PhantomData;

use super::{
    encoding::{Key, Value},
    joined::{BothWidths, Joined, Layout, Slot},
    shared::{bounded_debug, builder_methods, push_batch},
    stage::Stage,
};
use crate::{
    block::Spill,
    error::Result,
    join::{self, JoinKind},
    map::DefaultHasher,
    memory::{Pool, Usage},
};

/// The code of [`FilterFailed`](crate::Error::FilterFailed) for a value that cannot be decoded.
const MALFORMED: u32 = u32::MAX;

/// A hash join of two inputs of any size: build rows with values of type `B`, and then probe rows
/// with values of type `P`. Make the smaller input the build side.
///
/// Keys are equal as Rust's are, so `None` matches `None`. The [byte join](crate::Join) says in which
/// order results come.
///
/// ```
/// use spillmap::{JoinKind, typed::Join};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut names = Join::<u32, &str, f64>::new(&pool, &spill, JoinKind::ProbeOuter)?;
/// names.push_batch([(1, "fig"), (2, "pear")])?;
///
/// let (mut sales, mut lines) = (names.probe([(2, 1.5), (3, 0.5)])?, Vec::new());
/// while let Some(row) = sales.next_row()? {
///     lines.push(format!("{} {} {}", row.key, row.build.unwrap_or("?"), row.probe.unwrap()));
/// }
/// assert_eq!(lines, ["2 pear 1.5", "3 ? 0.5"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Join<K: Key, B: Value, P: Value> {
    bytes: join::Join<DefaultHasher, Layout<K, B, P>>,
    stage: Stage<K, BothWidths<B, P>>,
}

impl<K: Key, B: Value, P: Value> Join<K, B, P> {
    /// An empty join with the default options.
    ///
    /// # Errors
    ///
    /// As [`JoinBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, kind: JoinKind) -> Result<Self> {
        Self::builder(pool, spill, kind).build()
    }

    /// Starts the options of a join.
    pub fn builder<'a>(
        pool: &'a Pool,
        spill: &'a Spill,
        kind: JoinKind,
    ) -> JoinBuilder<'a, K, B, P> {
        let bytes = join::Join::builder(pool, spill, kind);
        JoinBuilder { bytes, pool, max_record_bytes: None, types: PhantomData }
    }

    /// Adds a row to the build side.
    ///
    /// # Errors
    ///
    /// As [`crate::Join::push`], and [`SerializerFailed`](crate::Error::SerializerFailed). A failure
    /// can come from [a later call](super#batches).
    #[inline(always)]
    pub fn push(&mut self, key: K::Borrowed<'_>, value: B::Borrowed<'_>) -> Result<()> {
        self.stage.push::<B>(&key, &value, |rows| self.bytes.push_batch(rows))
    }

    push_batch!(K, B, join::Join::push_batch);

    /// Makes another handle of this join, for another thread.
    ///
    /// Each [sibling](crate::Join::sibling) takes any build rows and then any probe rows, and their
    /// cursors give each result once between them. A cursor that needs the others to end their input
    /// gives [`WouldBlock`](crate::Error::WouldBlock), and [`Joined::ready`] waits for that. Each
    /// sibling has a reserve of its own, so allow about 100 KiB of the limit for each, and four times
    /// `max_record_bytes` more if a type has no fixed size.
    ///
    /// ```
    /// use std::thread;
    /// use spillmap::{Error, JoinKind, typed::Join};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
    /// let mut first = Join::<u32, (), ()>::new(&pool, &spill, JoinKind::FullOuter)?;
    /// let siblings = [(first.sibling()?, 1), (first, 0)];
    ///
    /// let count_results = |(mut join, half): (Join<u32, (), ()>, u32)| {
    ///     let rows = |start: u32| (start..start + 1000).map(|key| (key, ()));
    ///     join.push_batch(rows(half * 1000))?;
    ///     let (mut joined, mut count) = (join.probe(rows(half * 1000 + 500))?, 0);
    ///     while spillmap_std::block_on(joined.next_row_async())?.is_some() {
    ///         count += 1;
    ///     }
    ///     Ok::<u32, Error>(count)
    /// };
    /// let [a, b] = thread::scope(|scope| {
    ///     siblings.map(|part| scope.spawn(|| count_results(part))).map(|thread| thread.join().unwrap())
    /// });
    /// assert_eq!(a? + b?, 2500);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The pool's refusal of another reserve, after which this join works on.
    pub fn sibling(&mut self) -> Result<Self> {
        Ok(Self { stage: self.stage.sibling()?, bytes: self.bytes.sibling()? })
    }

    /// Ends the build side, and joins it with `rows`, the keys and values of the probe side.
    ///
    /// In a task that must be `Send`, the compiler rejects an iterator whose closure borrows from its
    /// argument: "implementation of `FnOnce` is not general enough". Use [`probe_with`](Self::probe_with).
    ///
    /// # Errors
    ///
    /// A failure of the store.
    #[expect(clippy::type_complexity, reason = "an alias would hide the types from the docs")]
    pub fn probe<'k, 'v, I>(
        self,
        rows: I,
    ) -> Result<
        Joined<K, B, P, impl FnMut(Slot<'_, K, B, P>) -> Result<bool> + use<'k, 'v, K, B, P, I>>,
    >
    where
        I: IntoIterator<Item = (K::Borrowed<'k>, P::Borrowed<'v>)>,
    {
        let mut rows = rows.into_iter();
        self.probe_with(move |slot| slot.fill_all(&mut rows))
    }

    /// As [`probe`](Self::probe), for rows that are lent, such as another operator's results.
    ///
    /// The cursor calls `next_row` whenever it needs a probe row. That fills the slot, or skips a row
    /// by leaving it empty, and returns `false` at the end. Its error ends the join. If your own input
    /// fails, keep that error aside and return [`InputFailed`](crate::Error::InputFailed), since `false`
    /// would make a short answer pass for a whole one.
    ///
    /// ```
    /// use spillmap::{JoinKind, combine::Count, typed::{Aggregator, Join}};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let mut counts = Aggregator::<&str, (), _>::new(&pool, &spill, Count)?;
    /// counts.push_batch("to be or not to be".split(' ').map(|word| (word, ())))?;
    /// let mut verbs = Join::<&str, (), u64>::new(&pool, &spill, JoinKind::ProbeSemi)?;
    /// verbs.push("be", ())?;
    ///
    /// let mut words = counts.finish()?;
    /// let mut joined = verbs.probe_with(|slot| slot.fill(words.next_record()?))?;
    /// assert_eq!(joined.next_row()?.map(|row| (row.key, row.probe)), Some(("be", Some(2))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn probe_with<F>(mut self, next_row: F) -> Result<Joined<K, B, P, F>>
    where
        F: FnMut(Slot<'_, K, B, P>) -> Result<bool>,
    {
        self.stage.flush(|rows| self.bytes.push_batch(rows))?;
        Ok(Joined::new(self.bytes.finish()?, self.stage, next_row))
    }

    /// What the join holds, and what it has spilled.
    pub fn usage(&self) -> Usage {
        self.bytes.usage()
    }
}

/// The options of a typed [`Join`].
#[must_use]
#[expect(clippy::type_complexity, reason = "it is only a marker")]
pub struct JoinBuilder<'a, K, B, P> {
    bytes: join::JoinBuilder<'a>,
    pool: &'a Pool,
    max_record_bytes: Option<usize>,
    types: PhantomData<fn() -> (K, B, P)>,
}

impl<K: Key, B: Value, P: Value> JoinBuilder<'_, K, B, P> {
    builder_methods!();

    /// Makes two rows with equal keys a match only if `filter` passes their build and probe values,
    /// as SQL's `ON a = b AND p` does. It may be asked about a pair again, and must answer the same.
    pub fn filter(
        self,
        filter: impl Fn(B::Borrowed<'_>, P::Borrowed<'_>) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        B: 'static,
        P: 'static,
    {
        let bytes = self.bytes.batch_filter(move |pairs, matches| {
            for (mut pair, is_match) in pairs.zip(matches) {
                let values = B::decode(&mut pair.build).zip(P::decode(&mut pair.probe));
                *is_match = values.map(|(build, probe)| filter(build, probe)).ok_or(MALFORMED)?;
            }
            Ok(())
        });
        Self { bytes, ..self }
    }

    /// Makes the join.
    ///
    /// # Errors
    ///
    /// As [`crate::JoinBuilder::build`].
    pub fn build(self) -> Result<Join<K, B, P>> {
        let bytes = self.bytes.with_layout().build()?;
        Ok(Join { bytes, stage: Stage::new(self.pool, self.max_record_bytes)? })
    }
}

bounded_debug!(Join<K, B, P> where K: Key, B: Value, P: Value);
opaque_debug!(JoinBuilder<'a, K, B, P>);
