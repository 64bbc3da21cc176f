//! The options of a map that spills.

use core::{marker::PhantomData, mem};

use super::{SpillMap, state::State, tables::MapLayout};
use crate::{
    block::{Fixed, Spill, Variable},
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::Pool,
    operator::{Operator, Options, Sizing},
};

impl SpillMap {
    /// An empty map with the default options.
    ///
    /// # Errors
    ///
    /// As [`SpillMapBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Self::builder(pool, spill).build()
    }

    /// Starts the options of a map.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill) -> SpillMapBuilder<'a> {
        let options = Options::new(pool, spill, "spill map");
        SpillMapBuilder { options, hasher: DefaultHasher::of(pool), layout: PhantomData }
    }
}

/// The options of a [`SpillMap`].
#[must_use]
pub struct SpillMapBuilder<'a, H = DefaultHasher, L = Variable> {
    options: Options<'a>,
    hasher: H,
    layout: PhantomData<L>,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<'a, H: KeyHasher + Send + 'static, L: MapLayout> SpillMapBuilder<'a, H, L> {
    /// Its name in [`Pool::usage`] and in errors. The default is `"spill map"`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.options.name = name;
        self
    }

    /// The longest key and value together. About four times this is reserved at once, so no entry
    /// is refused for lack of memory. The default is 1/64 of the pool's limit, and at most 1 MiB;
    /// the reserve then grows with the longest entry so far.
    ///
    /// With many entries over 1/64 of the limit, merging falls behind, and some calls do more I/O
    /// than twice the limit to catch up.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.options.max_record_bytes = Some(bytes);
        self
    }

    /// The hash function. The default is [`DefaultHasher`], with the pool's seed. A lookup may read
    /// all the entries that have its key's hash.
    pub fn hasher<G: KeyHasher + Send + 'static>(self, hasher: G) -> SpillMapBuilder<'a, G, L> {
        SpillMapBuilder { options: self.options, hasher, layout: PhantomData }
    }

    /// Makes every key `KEY` bytes long, from 1 to 32, and every value `VALUE` bytes. More entries
    /// then fit in memory, and are found faster. `max_record_bytes` does not apply.
    ///
    /// ```
    /// use spillmap::SpillMap;
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(16 << 20)?;
    /// let mut seen = SpillMap::builder(&pool, &spill).fixed_width::<8, 0>().build()?;
    /// for number in 0..800_000u64 {
    ///     assert!(seen.insert_if_absent(&number.to_le_bytes(), b"")?);
    /// }
    /// assert_eq!(spill.bytes_written(), 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fixed_width<const KEY: usize, const VALUE: usize>(
        self,
    ) -> SpillMapBuilder<'a, H, Fixed<KEY, VALUE>> {
        self.with_layout()
    }

    pub(crate) fn with_layout<M>(self) -> SpillMapBuilder<'a, H, M> {
        SpillMapBuilder { options: self.options, hasher: self.hasher, layout: PhantomData }
    }

    /// Makes the map, and takes all the memory that it needs in order to work.
    ///
    /// # Errors
    ///
    /// [`PoolTooSmall`](crate::Error::PoolTooSmall), [`BadOption`](crate::Error::BadOption), or
    /// the pool's refusal of the reserve.
    pub fn build(self) -> Result<SpillMap<H, L>> {
        let Options { pool, spill, name, .. } = self.options;
        let max_record = self.options.max_record::<L>();
        let sizing = Sizing::admit(pool, spill, max_record, State::<H, L>::reserve)?;
        let mut hasher = Some(self.hasher);
        let make = |own: &Pool| State::new(own, spill, &sizing, &mut hasher);
        let operator = Operator::new(pool, name, State::<H, L>::reserve(&sizing), make)?;
        let answer = operator.call(|state| Ok(mem::take(&mut state.answer)))?;
        Ok(SpillMap { answer, operator })
    }
}

opaque_debug!(SpillMapBuilder<'a, H, L>);
