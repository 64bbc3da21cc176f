//! The public aggregator.

use core::fmt;

use super::{
    Groups,
    combiner::Combiner,
    grouping::{Grouping, Stage, Storage},
    intake::Fold,
    mode::Intake,
};
use crate::{
    block::{Fixed, Frame, Spill, Variable},
    error::{BatchError, Error, Failure, Result, check_width},
    map::{DefaultHasher, KeyHasher},
    memory::{Pool, Shared, Usage},
    merge::{Member, Order, Origin},
    operator::{Enlarge, Operator, Sizing},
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
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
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
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Aggregator<
    C: Combiner,
    H: KeyHasher + Send + 'static = DefaultHasher,
    L: Fold = Variable,
> {
    operator: Operator<Grouping<C, H, L>>,
    member: Option<Member<Grouping<C, H, L>>>,
    /// What a sibling is made from.
    pool: Pool,
    spill: Spill,
    name: &'static str,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Aggregator<C, H, L> {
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
    /// - [`WrongWidth`](Error::WrongWidth), or the pool's refusal of a larger reserve for a row that
    ///   is longer than any so far. These leave no trace either.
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
            grouping.push_all(rows.into_iter(), applied, |(key, value)| {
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
            grouping.push_all(states.into_iter(), applied, |(key, state)| {
                Frame::state(key.as_ref(), state.as_ref())
            })
        })
    }

    /// Makes another aggregator, for another thread, whose groups are merged with this one's.
    ///
    /// Each sibling takes any rows, and is finished on its own. Once all are, their cursors give
    /// each group exactly once between them, in parallel. [`Groups::ready`] waits for that; until
    /// then `next_record` returns [`WouldBlock`](Error::WouldBlock). A key's states are merged in the
    /// order in which the siblings were made.
    ///
    /// A cursor takes groups only as it is read, so the others give those of one that is dropped
    /// unread. If one is dropped part-way, they fail with [`Abandoned`](Error::Abandoned).
    ///
    /// ```
    /// use std::thread;
    /// use spillmap::{Aggregator, Error, combine::Distinct};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
    /// let mut first = Aggregator::new(&pool, &spill, Distinct)?;
    /// let siblings = [first.sibling()?, first];
    ///
    /// let count_groups = |mut keys: Aggregator<Distinct>| {
    ///     keys.push_batch((0..100_000u32).map(|key| (key.to_le_bytes(), b"")))?;
    ///     let (mut groups, mut count) = (keys.finish()?, 0);
    ///     spillmap_std::block_on(groups.ready())?;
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
    /// The pool's refusal of another reserve, after which this aggregator works on. Siblings read
    /// each other's rows, so each reserves for the longest record at once.
    pub fn sibling(&mut self) -> Result<Self>
    where
        C: Clone,
        H: Clone,
    {
        let operator = self.twin()?;
        let member = Member::beside(&mut self.member, &self.pool, &Order::default(), None)?;
        // This comes last: a sibling that is dropped once it shares partitions fails the others.
        if let Err(error) = self.share_with(&operator) {
            member.withdraw();
            return Err(error);
        }
        Ok(Self::assemble(operator, Some(member), &self.pool, &self.spill, self.name))
    }

    /// The cell of an empty aggregator with the same options and sizes.
    #[inline(never)]
    fn twin(&self) -> Result<Operator<Grouping<C, H, L>>>
    where
        C: Clone,
        H: Clone,
    {
        let Self { pool, spill, name, .. } = self;
        self.fix_sizing()?;
        match self.options() {
            Ok((combiner, hasher, ref sizing)) => {
                Self::new_cell(pool, spill, name, sizing, combiner, hasher)
            }
            Err(error) => Err(error),
        }
    }

    #[inline(never)] // Keeps its copies off the stack while the sibling is made.
    fn options(&self) -> Result<(C, H, Sizing)>
    where
        C: Clone,
        H: Clone,
    {
        self.operator.call(|own| Ok((own.combiner.clone(), own.hasher.clone(), own.storage.sizing)))
    }

    #[inline(never)]
    fn fix_sizing(&self) -> Result<()> {
        self.operator.feed(|own| match own.storage.sibling {
            None => own.enlarge_or_flush(own.storage.sizing.for_siblings(self.pool.limit() / 2)),
            Some(_) => Ok(()),
        })
    }

    /// Makes this aggregator and `sibling` share their partitions. Neither cell is locked while
    /// memory is requested, so that both can be asked to spill for it.
    #[inline(never)]
    fn share_with(&self, sibling: &Operator<Grouping<C, H, L>>) -> Result<()> {
        let (shared, fan_out) = self.operator.call(|own| {
            let Storage { sibling, partitions, sizing, .. } = &*own.storage;
            // A split that has begun keeps its fan-out, and the siblings must match it.
            let fan_out = if partitions.is_splitting() {
                partitions.splitter.fan_out()
            } else {
                sizing.fan_out
            };
            Ok((sibling.as_ref().map(|own| own.shared.clone()), fan_out))
        })?;
        let shared = match shared {
            Some(shared) => shared,
            None => {
                let shared = SharedPartitions::new(&self.pool, "aggregators' partitions", fan_out)?;
                self.share(&self.operator, &shared)?;
                shared
            }
        };
        self.share(sibling, &shared)
    }

    fn share(
        &self,
        operator: &Operator<Grouping<C, H, L>>,
        shared: &Shared<SharedPartitions>,
    ) -> Result<()> {
        let mut sibling = Sibling::new(shared, &self.pool, &self.spill)?;
        sibling.party.enlist();
        operator.call(|grouping| {
            grouping.storage.sibling = Some(sibling);
            Ok(())
        })
    }

    /// Moves all its groups to the store. The answer stays the same.
    ///
    /// This lets an engine run its own test queries through the spilled path, however small their
    /// input. [`Pool::reclaim`] cannot do that, since it leaves the groups that fit in the
    /// aggregator's reserve. To get memory back, call `reclaim` instead.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn evict(&mut self) -> Result<()> {
        self.operator.call(Grouping::flush_table)
    }

    /// What it holds, and what it has spilled.
    pub fn usage(&self) -> Usage {
        self.operator.usage()
    }

    /// Ends the input, and returns the groups in no particular order. Partitions are grouped in
    /// the cursor, so dropping that cancels the work.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(self) -> Result<Groups<C, H, L>> {
        self.into_groups(false)
    }

    /// As [`finish`](Self::finish), with the groups in the order of their keys' bytes. Each
    /// sibling's cursor is sorted on its own, and [`Groups::merge`] makes one order of them.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish_sorted(self) -> Result<Groups<C, H, L>> {
        self.into_groups(true)
    }

    fn into_groups(self, sorted: bool) -> Result<Groups<C, H, L>> {
        Origin::cursor(self.operator, self.member, sorted, |grouping| grouping.finish(sorted))
            .map(Groups)
    }

    pub(super) fn reserve(sizing: &Sizing) -> usize {
        Operator::<Grouping<C, H, L>>::BYTES + Storage::<L>::reserve(sizing)
    }

    #[inline(always)]
    pub(super) fn new_cell(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        sizing: &Sizing,
        combiner: C,
        hasher: H,
    ) -> Result<Operator<Grouping<C, H, L>>> {
        let mut callbacks = Some((combiner, hasher));
        Operator::new(pool, name, Self::reserve(sizing), |own| {
            let storage = Storage::new(own, spill, sizing)?;
            // Nothing after this can be refused, so the closure is not called again once it has
            // taken the callbacks.
            let (combiner, hasher) = callbacks.take().ok_or(Error::Poisoned)?;
            let (intake, stage) = (Intake::default(), Stage::Input);
            Ok(Grouping { combiner, hasher, storage, intake, stage, must_sort: false })
        })
    }

    #[inline(never)]
    pub(super) fn assemble(
        operator: Operator<Grouping<C, H, L>>,
        member: Option<Member<Grouping<C, H, L>>>,
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
    ) -> Self {
        Self { operator, member, pool: pool.clone(), spill: spill.clone(), name }
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, const KEY: usize, const STATE: usize>
    Aggregator<C, H, Fixed<KEY, STATE>>
{
    /// Adds a row for each key and the value at the same position. This is the fastest way in. For
    /// a combiner that takes no values, pass a column of `[u8; 0]`.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of rows that were added. A refused row leaves no
    /// trace, so the caller can go on with the next. Columns of different lengths are
    /// [`WrongWidth`](Error::WrongWidth).
    pub fn push_columns<const VALUE: usize>(
        &mut self,
        keys: &[[u8; KEY]],
        values: &[[u8; VALUE]],
    ) -> Result<(), BatchError> {
        self.push_rows(keys.len(), values.len(), |row| Frame::new(&keys[row], &values[row]))
    }

    /// [Merges](Self::push_state) the state at each key's position.
    ///
    /// # Errors
    ///
    /// As [`push_columns`](Self::push_columns), and the refusal of [`Combiner::check_state`].
    pub fn push_state_columns(
        &mut self,
        keys: &[[u8; KEY]],
        states: &[[u8; STATE]],
    ) -> Result<(), BatchError> {
        self.push_rows(keys.len(), states.len(), |row| Frame::state(&keys[row], &states[row]))
    }

    /// Adds the rows of two columns with these lengths.
    #[inline(always)]
    pub(crate) fn push_rows<'a>(
        &mut self,
        key_count: usize,
        value_count: usize,
        row: impl Fn(usize) -> Frame<'a> + Copy,
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|grouping, applied| {
            check_width(value_count, key_count).map_err(Failure::Refusal)?;
            grouping.push_columns(key_count, row, applied)
        })
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> fmt::Debug for Aggregator<C, H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Aggregator").field(&self.operator).finish()
    }
}
