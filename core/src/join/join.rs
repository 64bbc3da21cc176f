//! The join while it takes its build side, and its options.

use core::fmt;

use super::{
    build::{BuildSide, JoinHasher, SharedJoin},
    cursor::Joined,
    kind::JoinKind,
    probe::Probe,
};
use crate::{
    block::Spill,
    error::{BatchError, Result},
    map::DefaultHasher,
    memory::{Pool, Shared, sync::AtomicUsize},
    operator::{Operator, Sizing},
};

/// A long batch unlocks the build side this often, so that it can give way to other consumers.
const ROWS_PER_LOCK: usize = 4096;

/// A hash join of two inputs of any size. It takes the build side, and then [probes](Self::probe).
///
/// While the build side fits, probe rows are answered at once and in order. If it does not fit, or
/// another consumer needs its memory at any time, it moves to the store. Probe rows are then
/// *deferred*: they follow it there, and are answered at the end, in no particular order. Either
/// way a probe row meets its key's build values in the order in which they were pushed, and one key
/// may have more values than memory holds. Make the smaller input the build side.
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
pub struct Join<H: JoinHasher = DefaultHasher> {
    /// The first probe. Its reserve is taken at the start, so that the join can always finish.
    probe: Probe<H>,
}

impl<H: JoinHasher> Join<H> {
    /// Adds a row to the build side. Semi and anti joins keep only its key.
    ///
    /// # Errors
    ///
    /// [`Error::RecordTooLarge`], which refuses only this row, or a failure of the store, which
    /// every later call returns too.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.probe.join.build.feed(|build| build.push(key, value))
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
        let mut rows = rows.into_iter();
        let mut applied = 0;
        loop {
            let before = applied;
            let some = rows.by_ref().take(ROWS_PER_LOCK);
            let pushed = self.probe.join.build.feed(|build| build.push_batch(some, &mut applied));
            if pushed.is_err() || applied - before < ROWS_PER_LOCK {
                return pushed.map_err(|error| BatchError { applied, error });
            }
        }
    }

    /// Ends the build side, and joins it with `rows`, the keys and values of the whole probe side.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn probe<I, K, V>(self, rows: I) -> Result<Joined<I::IntoIter, H>>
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
    pub fn finish(mut self) -> Result<Probe<H>> {
        self.probe.keys_unique = self.probe.join.build.call(|build| build.seal())?;
        Ok(self.probe)
    }
}

impl<H: JoinHasher> fmt::Debug for Join<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Join").field(&self.probe.join.build).finish()
    }
}

/// The options of a [`Join`].
#[derive(Debug)]
#[must_use]
pub struct JoinBuilder<'a, H = DefaultHasher> {
    pool: &'a Pool,
    spill: &'a Spill,
    kind: JoinKind,
    hasher: H,
    max_record: Option<usize>,
    name: &'static str,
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
        JoinBuilder { pool, spill, kind, hasher, max_record: None, name: "join" }
    }
}

impl<'a, H: JoinHasher> JoinBuilder<'a, H> {
    /// The longest key and value together, on either side. The default is 1/64 of the limit, and
    /// at most 1 MiB. Each probe reserves twice this, and a few blocks.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record: Some(bytes), ..self }
    }

    /// What the build side and each probe are called in [`Pool::usage`] and in errors. The
    /// default is `"join"`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: JoinHasher>(self, hasher: G) -> JoinBuilder<'a, G> {
        let Self { pool, spill, kind, max_record, name, .. } = self;
        JoinBuilder { pool, spill, kind, hasher, max_record, name }
    }

    /// Makes the join, with all the memory that it and its first probe need in order to finish.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption),
    /// [`Error::PoolTooSmall`](crate::Error::PoolTooSmall), or the pool's refusal of the reserve.
    pub fn build(self) -> Result<Join<H>> {
        Ok(Join { probe: Probe::new(self.build_side()?, None)? })
    }

    #[inline(never)] // So that its large frame has left the stack before the probe is made.
    fn build_side(self) -> Result<Shared<SharedJoin<H>>> {
        let Self { pool, spill, kind, hasher, max_record, name } = self;
        let reserve = |sizing: &Sizing| {
            size_of::<SharedJoin<H>>()
                + BuildSide::<H>::reserve(sizing)
                + Probe::<H>::reserve(sizing)
        };
        let sizing = Sizing::admit(pool, spill, max_record, reserve)?.for_siblings(pool.limit());
        let build = Operator::new(pool, name, BuildSide::<H>::reserve(&sizing), |own| {
            BuildSide::new(own, spill, &sizing, kind, hasher.clone())
        })?;
        let (probes, spill) = (AtomicUsize::new(0), spill.clone());
        let join =
            SharedJoin { build, kind, hasher, sizing, name, probes, pool: pool.clone(), spill };
        Shared::new(join, pool)
    }
}
