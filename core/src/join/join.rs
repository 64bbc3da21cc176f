//! The join while it takes its build side, and its options.

use core::{fmt, marker::PhantomData};

use super::{
    batch::{is_usual, stored},
    build::{BuildSide, JoinHasher, SharedJoin, shard_count},
    cursor::Joined,
    kind::JoinKind,
    layout::JoinLayout,
    probe::Probe,
};
use crate::{
    block::{Fixed, Frame, Spill, Variable},
    error::{BatchError, Failure, Result, check_width},
    map::DefaultHasher,
    memory::{Pool, Shared, Usage, sync::AtomicUsize},
    operator::{Operator, Sizing},
    partition::first_level_partition,
};

/// About what a table takes for a row, beyond its key and its value.
const ROW_OVERHEAD: usize = 16;

/// A hash join of two inputs of any size. It takes the build side, and then [probes](Self::probe).
///
/// While the build side fits, probe rows are answered at once and in order. If it does not fit, or
/// another consumer needs its memory at any time, as much of it as is needed moves to the store.
/// The probe rows of that part are *deferred*: they follow it there, and are answered at the end, in
/// no particular order. Either way a probe row meets its key's build values in the order in which
/// they were pushed, and one key may have more values than memory holds. Make the smaller input the
/// build side.
///
/// ```
/// use spillmap::{Join, JoinKind};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut join = Join::new(&pool, &spill, JoinKind::Outer)?;
/// join.push_batch([("pear", "green"), ("pear", "ripe"), ("plum", "blue")])?;
///
/// let mut joined = join.probe([("pear", "3"), ("fig", "8")])?;
/// let mut lines = Vec::new();
/// while let Some(row) = joined.next_row()? {
///     let fields = [row.key(), row.probe().unwrap_or(b"-"), row.build().unwrap_or(b"-")];
///     lines.push(fields.join(&b' '));
/// }
/// assert_eq!(lines, [&b"pear 3 green"[..], b"pear 3 ripe", b"fig 8 -"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "HashedRelation")]
pub struct Join<H: JoinHasher = DefaultHasher, L: JoinLayout = Variable> {
    /// The first probe. Its reserve is taken at the start, and grows ahead of the build side's rows
    /// and blocks, so that the join can always finish.
    probe: Probe<H, L>,
}

impl Join {
    /// An empty join with the default options.
    ///
    /// # Errors
    ///
    /// As [`JoinBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, kind: JoinKind) -> Result<Self> {
        Self::builder(pool, spill, kind).build()
    }

    /// Starts the options of a join in `pool`.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill, kind: JoinKind) -> JoinBuilder<'a> {
        let hasher = DefaultHasher::of(pool);
        JoinBuilder {
            pool,
            spill,
            kind,
            hasher,
            max_record: None,
            name: "join",
            layout: PhantomData,
        }
    }
}

impl<H: JoinHasher, L: JoinLayout> Join<H, L> {
    /// Adds a row to the build side. Semi and anti joins keep only its key.
    ///
    /// # Errors
    ///
    /// These refuse only this row: [`RecordTooLarge`](crate::Error::RecordTooLarge),
    /// [`WrongWidth`](crate::Error::WrongWidth), and the pool's refusal of room for a row that is far
    /// longer than any before it. A failure of the store is returned by every later call too.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let row = Frame::new(key, value);
        if !is_usual::<L>(row, self.probe.batch.sizing.usual_record) {
            // Through the build side's cell, which reports an earlier failure in its place.
            let admitted = self.probe.admit(row);
            self.probe.join.build.feed(|_| admitted.map_err(Failure::Refusal))?;
        }
        let SharedJoin { build, hasher, shards, kind, .. } = &*self.probe.join;
        let row = stored::<L>(row, kind.gives_pairs());
        build.call(|build| {
            let hash = hasher.hash(key);
            build.rows += 1;
            build.push(hash, first_level_partition(hash, *shards), row)
        })?;
        self.add_load(row.record_bytes() + ROW_OVERHEAD);
        Ok(())
    }

    /// [Pushes](Self::push) each key and value in turn, and is faster.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of rows that were added.
    pub fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        let (mut rows, mut applied) = (rows.into_iter().fuse(), 0);
        loop {
            let (join, batch) = (&self.probe.join, &mut self.probe.batch);
            // Rows are taken inside the cell, so that a panic, which loses some, poisons it.
            let pushed = join.build.call(|build| {
                let (count, unusual) = batch.take_rows(&mut rows, join.kind.gives_pairs());
                let (batch, bytes) = (&mut **batch, count * ROW_OVERHEAD);
                let bytes = bytes + batch.probe.frames().len();
                build.rows += count as u64;
                build.push_all(batch.probe.frames_mut(), &mut batch.router)?;
                Ok((count, bytes, unusual))
            });
            let (count, bytes, unusual) = pushed.map_err(|error| BatchError { applied, error })?;
            applied += count;
            self.add_load(bytes);
            match unusual {
                Some((key, value)) => {
                    let pushed = self.push(key.as_ref(), value.as_ref());
                    pushed.map_err(|error| BatchError { applied, error })?;
                    applied += 1;
                }
                None if count == 0 => return Ok(()),
                None => {}
            }
        }
    }

    #[inline(always)]
    fn add_load(&mut self, bytes: usize) {
        if self.probe.add_load(bytes) {
            // The next call reports a failure.
            let _failed = self.probe.join.build.call(|build| {
                build.enlarge(&self.probe.batch.sizing);
                Ok(())
            });
        }
    }

    /// What the join holds, and what it has spilled, as in [`Probe::usage`].
    pub fn usage(&self) -> Usage {
        self.probe.usage()
    }

    /// Ends the build side, and joins it with `rows`, the keys and values of the whole probe side.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn probe<I, K, V>(self, rows: I) -> Result<Joined<I::IntoIter, H, L>>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        Ok(self.finish()?.finish_with(rows))
    }

    /// Ends the build side, for a probe side that comes in batches or on several threads.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(mut self) -> Result<Probe<H, L>> {
        self.probe.keys_unique = self.probe.join.build.call(|build| build.end())?;
        Ok(self.probe)
    }
}

impl<H: JoinHasher, const KEY: usize, const VALUE: usize> Join<H, Fixed<KEY, VALUE>> {
    /// [Pushes](Self::push) each of `keys` with the value at the same position.
    ///
    /// # Errors
    ///
    /// As [`push_batch`](Self::push_batch). Columns of different lengths are
    /// [`WrongWidth`](crate::Error::WrongWidth), and add no row.
    pub fn push_columns(
        &mut self,
        keys: &[[u8; KEY]],
        values: &[[u8; VALUE]],
    ) -> Result<(), BatchError> {
        let checked = check_width(values.len(), keys.len()).map_err(Failure::Refusal);
        self.probe.join.build.feed_batch(|_, _| checked)?;
        self.push_batch(keys.iter().zip(values))
    }
}

impl<H: JoinHasher, L: JoinLayout> fmt::Debug for Join<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Join").field(&self.probe.join.build).finish()
    }
}

/// The options of a [`Join`].
#[derive(Debug)]
#[must_use]
pub struct JoinBuilder<'a, H = DefaultHasher, L = Variable> {
    pool: &'a Pool,
    spill: &'a Spill,
    kind: JoinKind,
    hasher: H,
    max_record: Option<usize>,
    name: &'static str,
    layout: PhantomData<L>,
}

impl<'a, H: JoinHasher, L: JoinLayout> JoinBuilder<'a, H, L> {
    /// The longest key and value together, on either side. Each probe reserves twice this at once,
    /// so no row is refused for lack of memory. The default is 1/64 of the limit, and at most 1 MiB,
    /// and is reserved only as long rows come. A fixed-width join ignores it.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record: Some(bytes), ..self }
    }

    /// What the build side and each probe are called in [`Pool::usage`] and in errors. The
    /// default is `"join"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: JoinHasher>(self, hasher: G) -> JoinBuilder<'a, G, L> {
        let Self { pool, spill, kind, max_record, name, layout, .. } = self;
        JoinBuilder { pool, spill, kind, hasher, max_record, name, layout }
    }

    /// Chooses the [`Fixed`] layout: on both sides every key has `KEY` bytes, from 1 to 32, and every
    /// value has `VALUE` bytes. Rows can then come and go as columns, which is several times faster.
    ///
    /// ```
    /// use spillmap::{Join, JoinKind};
    ///
    /// let pool = spillmap_std::pool(1 << 20)?;
    /// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    /// let mut join = Join::builder(&pool, &spill, JoinKind::Inner).fixed_width::<4, 1>().build()?;
    /// join.push_columns(&[7, 8].map(u32::to_le_bytes), &[*b"a", *b"b"])?;
    ///
    /// let (keys, values) = ([8, 9, 7].map(u32::to_le_bytes), [*b"x", *b"y", *b"z"]);
    /// let mut joined = join.probe(keys.iter().zip(&values))?;
    /// let rows = joined.next_columns()?.unwrap();
    /// assert_eq!((rows.probe().as_flattened(), rows.build().as_flattened()), (&b"xz"[..], &b"ba"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fixed_width<const KEY: usize, const VALUE: usize>(
        self,
    ) -> JoinBuilder<'a, H, Fixed<KEY, VALUE>> {
        let Self { pool, spill, kind, hasher, max_record, name, .. } = self;
        JoinBuilder { pool, spill, kind, hasher, max_record, name, layout: PhantomData }
    }

    /// Makes the join, with all the memory that it and its first probe need in order to finish.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption),
    /// [`Error::PoolTooSmall`](crate::Error::PoolTooSmall), or the pool's refusal of the reserve.
    pub fn build(self) -> Result<Join<H, L>> {
        let reserve = |sizing: &Sizing| {
            let parts = [BuildSide::<H, L>::reserve(sizing), Probe::<H, L>::reserve(sizing)];
            size_of::<SharedJoin<H, L>>() + parts[0] + parts[1]
        };
        let max_record = L::WIDTHS.map(|(key, value)| key + value).or(self.max_record);
        let sizing = Sizing::admit(self.pool, self.spill, max_record, reserve)?;
        Ok(Join { probe: Probe::new(self.build_side(&sizing)?, &sizing)? })
    }

    #[inline(never)] // So that its large frame has left the stack before the probe is made.
    fn build_side(self, sizing: &Sizing) -> Result<Shared<SharedJoin<H, L>>> {
        let Self { pool, spill, kind, ref hasher, name, .. } = self;
        let build = Operator::new(pool, name, BuildSide::<H, L>::reserve(sizing), |own| {
            BuildSide::new(own, spill, sizing, kind, hasher.clone())
        })?;
        self.share(build, sizing)
    }

    #[inline(never)] // Keeps its copies off the stack while the build side is made.
    fn share(
        self,
        build: Operator<BuildSide<H, L>>,
        sizing: &Sizing,
    ) -> Result<Shared<SharedJoin<H, L>>> {
        let Self { pool, spill, kind, hasher, name, .. } = self;
        let (shards, open_probes, spill) =
            (shard_count(sizing), AtomicUsize::new(0), spill.clone());
        let join = SharedJoin {
            build,
            kind,
            hasher,
            shards,
            name,
            open_probes,
            pool: pool.clone(),
            spill,
        };
        Shared::new(join, pool)
    }
}
