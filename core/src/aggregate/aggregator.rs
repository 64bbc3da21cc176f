//! The public aggregator, its options and its cursor.

use core::fmt;

use super::{
    combine::Combiner,
    grouping::{Grouping, Stage, Storage},
    mode::Intake,
};
use crate::{
    block::{Frame, FrameBuffer, Spill, Variable},
    error::{BatchError, Error, Result},
    map::{DefaultHasher, KeyHasher},
    memory::{Pool, Shared},
    operator::{Operator, Sizing},
    partition::{SharedPartitions, Sibling},
};

/// Combines the values of equal keys, for any number of keys.
///
/// Groups stay in one table while the pool has room. After that rows are partitioned by hash
/// onto the store, and the cursor groups one partition at a time.
///
/// ```
/// use spillmap::{Aggregator, combine::Count};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut counts = Aggregator::new(&pool, &spill, Count)?;
/// counts.push_batch((0..300_000u32).map(|row| ((row % 100_000).to_be_bytes(), b"")))?;
///
/// let mut groups = counts.finish()?;
/// let mut seen = 0;
/// while let Some((_key, count)) = groups.next_record()? {
///     assert_eq!(count, 3u64.to_le_bytes());
///     seen += 1;
/// }
/// assert_eq!(seen, 100_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "UnsafeFixedWidthAggregationMap", alias = "distinct", alias = "group_by")]
pub struct Aggregator<C: Combiner, H: KeyHasher + Send + 'static = DefaultHasher> {
    operator: Operator<Grouping<C, H>>,
    /// What a sibling is made from.
    pool: Pool,
    spill: Spill,
    name: &'static str,
}

impl<C: Combiner> Aggregator<C> {
    /// An aggregator with the default options.
    ///
    /// # Errors
    ///
    /// As [`AggregatorBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, combiner: C) -> Result<Self> {
        Self::builder(pool, spill, combiner).build()
    }

    /// Starts the options of an aggregator.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill, combiner: C) -> AggregatorBuilder<'a, C> {
        let hasher = DefaultHasher::of(pool);
        AggregatorBuilder {
            pool,
            spill,
            combiner,
            hasher,
            name: "aggregator",
            max_record_bytes: None,
        }
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Aggregator<C, H> {
    /// Adds a row.
    ///
    /// # Errors
    ///
    /// - [`RecordTooLarge`](Error::RecordTooLarge) or
    ///   [`CombinerFailed`](Error::CombinerFailed), for a row that is too long or whose value
    ///   the combiner refuses. It leaves no trace, and the aggregator goes on.
    /// - The same, for a group that overflows or grows too long. That refuses the row alone if the
    ///   group is in memory and still as it was. Otherwise it is final: every later call returns
    ///   it, and after a spill it is the cursor that finds it.
    /// - A failure of the store, which is final.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.push_frame(Frame::new(key, value))
    }

    /// Merges a state that a cursor gave, in this or any other process. This makes the final stage
    /// of a two-stage aggregation.
    ///
    /// Where there are several final stages, route each key by a hash of your own: the default one
    /// differs between pools.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), and the refusal of [`Combiner::check_state`].
    pub fn push_state(&mut self, key: &[u8], state: &[u8]) -> Result<()> {
        self.push_frame(Frame::state(key, state))
    }

    fn push_frame(&mut self, frame: Frame<'_>) -> Result<()> {
        self.operator.feed(|grouping| grouping.push(frame))
    }

    /// Adds each row in turn. Batches hash and prefetch ahead, and are several times faster.
    ///
    /// The aggregator cannot be asked to spill during the call, so where it shares a pool, give it
    /// thousands of rows at a time and not millions.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of rows that were added. After a refusal the caller
    /// can [go on with the next row](BatchError). Beyond some 20,000 groups a batch takes rows
    /// ahead of their turn, so a group that overflows or grows too long is then final.
    pub fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|grouping, applied| {
            grouping.push_all::<true, _>(rows.into_iter(), applied, |(key, value)| {
                Frame::new(key.as_ref(), value.as_ref())
            })
        })
    }

    /// [Merges](Self::push_state) each key and state in turn, as fast as
    /// [`push_batch`](Self::push_batch) adds rows.
    ///
    /// # Errors
    ///
    /// As [`push_batch`](Self::push_batch), and the refusal of [`Combiner::check_state`].
    pub fn push_state_batch<K: AsRef<[u8]>, S: AsRef<[u8]>>(
        &mut self,
        states: impl IntoIterator<Item = (K, S)>,
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|grouping, applied| {
            grouping.push_all::<true, _>(states.into_iter(), applied, |(key, state)| {
                Frame::state(key.as_ref(), state.as_ref())
            })
        })
    }

    /// Makes another aggregator, for another thread, whose groups are merged with this one's.
    ///
    /// Each sibling takes any rows, and is finished on its own. Once all are, their cursors give
    /// each group exactly once between them, in parallel; until then they return
    /// [`WouldBlock`](Error::WouldBlock). A key's states are merged in the order in which
    /// the siblings were made.
    ///
    /// A cursor takes groups only as it is read, so the others give those of one that is dropped
    /// unread. If one is dropped part-way, they fail with [`Abandoned`](Error::Abandoned).
    ///
    /// ```
    /// use std::{sync::Barrier, thread};
    /// use spillmap::{Aggregator, Error, combine::Distinct};
    ///
    /// let pool = spillmap_std::pool(4 << 20)?;
    /// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    /// let mut first = Aggregator::new(&pool, &spill, Distinct)?;
    /// let siblings = [first.sibling()?, first];
    ///
    /// let all_finished = Barrier::new(siblings.len());
    /// let count_groups = |mut keys: Aggregator<Distinct>| {
    ///     let pushed = (0..100_000u32).try_for_each(|key| keys.push(&key.to_le_bytes(), b""));
    ///     let groups = pushed.and_then(|()| keys.finish());
    ///     all_finished.wait();
    ///     let (mut groups, mut count) = (groups?, 0);
    ///     while groups.next_record()?.is_some() {
    ///         count += 1;
    ///     }
    ///     Ok::<u32, Error>(count)
    /// };
    /// let [a, b] = thread::scope(|scope| {
    ///     siblings.map(|keys| scope.spawn(|| count_groups(keys))).map(|thread| thread.join().unwrap())
    /// });
    /// assert_eq!(a? + b?, 100_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The pool's refusal of another reserve, after which this aggregator works on.
    pub fn sibling(&mut self) -> Result<Self>
    where
        C: Clone,
        H: Clone,
    {
        let Self { pool, spill, name, .. } = &*self;
        let (combiner, hasher, sizing) = self
            .operator
            .call(|own| Ok((own.combiner.clone(), own.hasher.clone(), own.storage.sizing)))?;
        let sibling = Self::assemble(pool, spill, name, &sizing, combiner, hasher)?;

        // These are made with neither cell locked, so that both can be asked for the memory.
        let shared = |own: &mut Grouping<C, H>| {
            Ok(own.storage.sibling.as_ref().map(|own| own.shared.clone()))
        };
        let shared = match self.operator.call(shared)? {
            Some(shared) => shared,
            None => {
                let shared =
                    SharedPartitions::new(pool, "aggregators' partitions", sizing.fan_out)?;
                self.share(&shared)?;
                shared
            }
        };
        sibling.share(&shared)?;
        Ok(sibling)
    }

    fn share(&self, shared: &Shared<SharedPartitions>) -> Result<()> {
        let sibling = Sibling::new(shared, &self.pool, &self.spill)?;
        self.operator.call(|grouping| {
            grouping.storage.sibling = Some(sibling);
            Ok(())
        })
    }

    /// Ends the input, and returns the groups in no particular order. Partitions are grouped in
    /// the cursor, so dropping that cancels the work.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(self) -> Result<Groups<C, H>> {
        self.into_groups(false)
    }

    /// As [`finish`](Self::finish), with the groups in the order of their keys' bytes. Each
    /// sibling's cursor is sorted on its own.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish_sorted(self) -> Result<Groups<C, H>> {
        self.into_groups(true)
    }

    fn into_groups(self, sorted: bool) -> Result<Groups<C, H>> {
        let frames = self.operator.call(|grouping| grouping.finish(sorted))?;
        Ok(Groups { frames, operator: self.operator })
    }

    fn reserve(sizing: &Sizing) -> usize {
        Operator::<Grouping<C, H>>::BYTES + Storage::reserve(sizing)
    }

    fn assemble(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        sizing: &Sizing,
        combiner: C,
        hasher: H,
    ) -> Result<Self> {
        let mut callbacks = Some((combiner, hasher));
        let operator = Operator::new(pool, name, Self::reserve(sizing), |own| {
            let storage = Storage::new(own, spill, sizing)?;
            // Nothing after this can be refused, so no later attempt finds them gone.
            let (combiner, hasher) = callbacks.take().ok_or(Error::Poisoned)?;
            let (intake, stage) = (Intake::default(), Stage::Input);
            Ok(Grouping { combiner, hasher, storage, intake, stage, must_sort: false })
        })?;
        Ok(Self { operator, pool: pool.clone(), spill: spill.clone(), name })
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> fmt::Debug for Aggregator<C, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Aggregator").field(&self.operator).finish()
    }
}

/// The options of an [`Aggregator`].
#[must_use]
pub struct AggregatorBuilder<'a, C, H = DefaultHasher> {
    pool: &'a Pool,
    spill: &'a Spill,
    combiner: C,
    hasher: H,
    name: &'static str,
    max_record_bytes: Option<usize>,
}

impl<'a, C: Combiner, H: KeyHasher + Send + 'static> AggregatorBuilder<'a, C, H> {
    /// Its name in [`Pool::usage`] and in errors. The default is `"aggregator"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The longest key together with its value or its state. The reserve is about five times
    /// this. The default is 1/64 of the pool's limit, and at most 1 MiB.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record_bytes: Some(bytes), ..self }
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: KeyHasher + Send + 'static>(self, hasher: G) -> AggregatorBuilder<'a, C, G> {
        let Self { pool, spill, combiner, name, max_record_bytes, .. } = self;
        AggregatorBuilder { pool, spill, combiner, hasher, name, max_record_bytes }
    }

    /// Makes the aggregator, and takes all the memory that it needs in order to finish.
    ///
    /// # Errors
    ///
    /// [`PoolTooSmall`](Error::PoolTooSmall), [`BadOption`](Error::BadOption), or
    /// the pool's refusal of the reserve.
    pub fn build(self) -> Result<Aggregator<C, H>> {
        let Self { pool, spill, combiner, hasher, name, max_record_bytes } = self;
        let sizing = Sizing::admit(pool, spill, max_record_bytes, Aggregator::<C, H>::reserve)?;
        Aggregator::assemble(pool, spill, name, &sizing, combiner, hasher)
    }
}

opaque_debug!(AggregatorBuilder<'a, C, H>);

/// An aggregator's groups. It is still a consumer of the pool.
pub struct Groups<C: Combiner, H: KeyHasher + Send + 'static = DefaultHasher> {
    frames: FrameBuffer<Variable>,
    operator: Operator<Grouping<C, H>>,
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Groups<C, H> {
    /// The next key and its state, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`WouldBlock`](Error::WouldBlock) while a sibling has not finished. Any other error
    /// is final, and every later call returns it: [`Abandoned`](Error::Abandoned) if a
    /// sibling never will, a failure of the store, or the combiner's refusal of spilled rows.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.frames.pop_or_refill(|frames| self.operator.call(|grouping| grouping.fill(frames)))
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> fmt::Debug for Groups<C, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Groups").field(&self.operator).finish()
    }
}
