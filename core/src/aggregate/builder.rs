//! The options of an aggregator.

use core::marker::PhantomData;

use super::{Aggregator, combiner::Combiner, intake::Fold};
use crate::{
    block::{Fixed, Spill, Variable},
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::Pool,
    operator::{Options, Sizing},
};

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
        let options = Options::new(pool, spill, "aggregator");
        AggregatorBuilder {
            options,
            combiner,
            hasher: DefaultHasher::of(pool),
            layout: PhantomData,
        }
    }
}

/// The options of an [`Aggregator`].
#[must_use]
pub struct AggregatorBuilder<'a, C, H = DefaultHasher, L = Variable> {
    options: Options<'a>,
    combiner: C,
    hasher: H,
    layout: PhantomData<L>,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<'a, C: Combiner, H: KeyHasher + Send + 'static, L: Fold> AggregatorBuilder<'a, C, H, L> {
    /// Its name in [`Pool::usage`] and in errors. The default is `"aggregator"`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.options.name = name;
        self
    }

    /// The longest key together with its value or its state. About five times this is reserved at
    /// once, so no row is refused for lack of memory. The default is 1/64 of the pool's limit, and at
    /// most 1 MiB; the reserve then grows with the longest record so far.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.options.max_record_bytes = Some(bytes);
        self
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed.
    pub fn hasher<G: KeyHasher + Send + 'static>(
        self,
        hasher: G,
    ) -> AggregatorBuilder<'a, C, G, L> {
        let Self { options, combiner, layout, .. } = self;
        AggregatorBuilder { options, combiner, hasher, layout }
    }

    /// Makes every key `KEY` bytes long, from 1 to 32, and every state `STATE` bytes. That is
    /// several times faster, and lets rows come and go as columns. `max_record_bytes` does not apply.
    ///
    /// ```
    /// use spillmap::{Aggregator, combine::SumU64};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let mut sums = Aggregator::builder(&pool, &spill, SumU64).fixed_width::<4, 8>().build()?;
    /// sums.push_columns(&[7u32, 9, 7].map(u32::to_be_bytes), &[1u64, 2, 3].map(u64::to_le_bytes))?;
    ///
    /// let (mut groups, mut totals) = (sums.finish_sorted()?, Vec::new());
    /// while let Some((_keys, states)) = groups.next_columns()? {
    ///     totals.extend(states.iter().copied().map(u64::from_le_bytes));
    /// }
    /// assert_eq!(totals, [4, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fixed_width<const KEY: usize, const STATE: usize>(
        self,
    ) -> AggregatorBuilder<'a, C, H, Fixed<KEY, STATE>> {
        self.with_layout()
    }

    pub(crate) fn with_layout<M>(self) -> AggregatorBuilder<'a, C, H, M> {
        let Self { options, combiner, hasher, .. } = self;
        AggregatorBuilder { options, combiner, hasher, layout: PhantomData }
    }

    /// Makes the aggregator, and takes all the memory that it needs in order to finish.
    ///
    /// # Errors
    ///
    /// [`PoolTooSmall`](crate::Error::PoolTooSmall), [`BadOption`](crate::Error::BadOption), or
    /// the pool's refusal of the reserve.
    pub fn build(self) -> Result<Aggregator<C, H, L>> {
        let Self { options: Options { pool, spill, name, .. }, combiner, hasher, .. } = self;
        let max_record = self.options.max_record::<L>();
        let sizing = Sizing::admit(pool, spill, max_record, Aggregator::<C, H, L>::reserve)?;
        let operator = Aggregator::new_cell(pool, spill, name, &sizing, combiner, hasher)?;
        Ok(Aggregator::assemble(operator, None, pool, spill, name))
    }
}

opaque_debug!(AggregatorBuilder<'a, C, H, L>);
