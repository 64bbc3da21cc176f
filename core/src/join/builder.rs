//! The options of a join.

use core::marker::PhantomData;

use super::{
    build::{BuildSide, JoinHasher, SharedJoin, Tally, shard_count},
    filter::{Filter, Pair, Pairs},
    join::Join,
    kind::{JoinKind, Rules},
    layout::JoinLayout,
    probe::Probe,
};
use crate::{
    block::{Fixed, Spill, Variable},
    error::Result,
    map::DefaultHasher,
    memory::{Pool, Shared, sync::AtomicUsize},
    operator::{Operator, Options, Sizing},
};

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
        let (options, hasher) = (Options::new(pool, spill, "join"), DefaultHasher::of(pool));
        JoinBuilder { options, kind, hasher, filter: Ok(None), layout: PhantomData }
    }
}

/// The options of a [`Join`].
#[derive(Debug)]
#[must_use]
pub struct JoinBuilder<'a, H = DefaultHasher, L = Variable> {
    options: Options<'a>,
    kind: JoinKind,
    hasher: H,
    /// The filter, or the pool's refusal of its memory.
    filter: Result<Option<Filter>>,
    layout: PhantomData<L>,
}

impl<'a, H: JoinHasher, L: JoinLayout> JoinBuilder<'a, H, L> {
    /// The longest key and value together, on either side. Each probe reserves twice this at once,
    /// so no row is refused for lack of memory. The default is 1/64 of the limit, and at most 1 MiB,
    /// and is reserved only as long rows come. A fixed-width join ignores it.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.options.max_record_bytes = Some(bytes);
        self
    }

    /// What the build side and each probe are called in [`Pool::usage`] and in errors. The
    /// default is `"join"`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.options.name = name;
        self
    }

    /// Makes two rows with equal keys a match only if `filter` passes them, as SQL's
    /// `ON a = b AND p` does. So it also decides which rows are unmatched.
    ///
    /// It may be asked about a pair again, and must answer the same. It runs on the probes' threads,
    /// while the build side cannot be spilled, and must not call this join.
    ///
    /// ```
    /// use spillmap::{Join, JoinKind};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let builder = Join::builder(&pool, &spill, JoinKind::BuildAnti);
    /// let mut asks = builder.filter(|pair| pair.probe >= pair.build).build()?;
    /// asks.push_batch([("pear", "3"), ("pear", "7")])?;
    ///
    /// // The asks that no bid meets.
    /// let mut unmet = asks.probe([("pear", "5")])?;
    /// assert_eq!(unmet.next_row()?.unwrap().build(), Some(&b"7"[..]));
    /// assert!(unmet.next_row()?.is_none());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn filter(self, filter: impl Fn(Pair<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.batch_filter(move |pairs, matches| {
            pairs.zip(matches).for_each(|(pair, is_match)| *is_match = filter(pair));
            Ok(())
        })
    }

    /// As [`filter`](Self::filter), for an engine that evaluates predicates on columns.
    ///
    /// It gets from 1 to 512 pairs, and a `true` for each, which it clears where the pair does not
    /// match. If it returns a code, the join fails with [`FilterFailed`](crate::Error::FilterFailed).
    pub fn batch_filter(
        self,
        filter: impl Fn(Pairs<'_>, &mut [bool]) -> Result<(), u32> + Send + Sync + 'static,
    ) -> Self {
        Self { filter: Filter::new(self.options.pool, filter).map(Some), ..self }
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: JoinHasher>(self, hasher: G) -> JoinBuilder<'a, G, L> {
        let Self { options, kind, filter, layout, .. } = self;
        JoinBuilder { options, kind, hasher, filter, layout }
    }

    /// Chooses the [`Fixed`] layout: on both sides every key has `KEY` bytes, from 1 to 32, and every
    /// value has `VALUE` bytes. Rows can then come and go as columns, which is several times faster.
    ///
    /// ```
    /// use spillmap::{Join, JoinKind};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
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
        self.with_layout()
    }

    pub(crate) fn with_layout<M>(self) -> JoinBuilder<'a, H, M> {
        let Self { options, kind, hasher, filter, .. } = self;
        JoinBuilder { options, kind, hasher, filter, layout: PhantomData }
    }

    /// Makes the join, with all the memory that it and its first probe need in order to finish.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption),
    /// [`Error::PoolTooSmall`](crate::Error::PoolTooSmall), or the pool's refusal of the reserve.
    pub fn build(self) -> Result<Join<H, L>> {
        let reserve = |sizing: &Sizing| {
            size_of::<SharedJoin<H, L>>()
                + BuildSide::<H, L>::reserve(sizing)
                + Probe::<H, L>::reserve(sizing)
        };
        let Options { pool, spill, .. } = self.options;
        let sizing = Sizing::admit(pool, spill, self.options.max_record::<L>(), reserve)?;
        let probe = Probe::new(self.build_side(&sizing)?, &sizing)?;
        Ok(Join { probe, tally: Tally::default() })
    }

    #[inline(never)] // So that its large frame has left the stack before the probe is made.
    fn build_side(self, sizing: &Sizing) -> Result<Shared<SharedJoin<H, L>>> {
        let Self { options: Options { pool, spill, name, .. }, kind, ref hasher, .. } = self;
        let rules = Rules::new(kind, !matches!(self.filter, Ok(None)));
        let build = Operator::new(pool, name, BuildSide::<H, L>::reserve(sizing), |own| {
            BuildSide::new(own, spill, sizing, rules.keeps, hasher)
        })?;
        self.share(build, rules, sizing)
    }

    #[inline(never)] // Keeps its copies off the stack while the build side is made.
    fn share(
        self,
        build: Operator<BuildSide<H, L>>,
        rules: Rules,
        sizing: &Sizing,
    ) -> Result<Shared<SharedJoin<H, L>>> {
        let Self { options: Options { pool, spill, name, .. }, hasher, filter, .. } = self;
        let (shards, open_probes, spill) =
            (shard_count(sizing), AtomicUsize::new(0), spill.clone());
        let join = SharedJoin {
            build,
            rules,
            filter: filter?,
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
