//! The options of a sorter.

use core::{cmp::Ordering, fmt, marker::PhantomData};

use super::{Sorter, sorting::Sorting};
use crate::{
    block::{Fixed, Layout, Spill, Variable},
    error::Result,
    memory::Pool,
    merge::Order,
    operator::{Options, Sizing},
};

impl Sorter {
    /// A sorter by bytes, with the default options.
    ///
    /// # Errors
    ///
    /// As [`SorterBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Self::builder(pool, spill).build()
    }

    /// Starts the options of a sorter.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill) -> SorterBuilder<'a> {
        let options = Options::new(pool, spill, "sorter");
        SorterBuilder { options, limit: None, order: None, layout: PhantomData }
    }
}

/// The options of a [`Sorter`].
#[must_use]
pub struct SorterBuilder<'a, F = fn(&[u8], &[u8]) -> Ordering, L = Variable> {
    options: Options<'a>,
    limit: Option<u64>,
    order: Option<F>,
    layout: PhantomData<L>,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<'a, F, L: Layout> SorterBuilder<'a, F, L>
where
    F: Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static,
{
    /// Its name in [`Pool::usage`] and in errors. The default is `"sorter"`.
    pub fn name(mut self, name: &'static str) -> Self {
        self.options.name = name;
        self
    }

    /// The longest key and value together. About three times this is reserved at once, so no record
    /// is refused for lack of memory. The default is 1/64 of the pool's limit, and at most 1 MiB;
    /// the reserve then grows with the longest record so far.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.options.max_record_bytes = Some(bytes);
        self
    }

    /// Keeps only the first `records` of the order. Most of the others are dropped as they come, and
    /// nothing is spilled if there is memory for the first and about a quarter as many more. Each
    /// [sibling](Sorter::sibling) keeps its own first `records` until they are merged.
    ///
    /// ```
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let mut sorter = spillmap::Sorter::builder(&pool, &spill).limit(1).build()?;
    /// sorter.push_batch((0..500_000u32).map(|number| ((!number).to_be_bytes(), b"")))?;
    ///
    /// let mut largest = sorter.finish()?;
    /// assert_eq!(largest.next_record()?.unwrap().0, (!499_999u32).to_be_bytes());
    /// assert_eq!((largest.next_record()?, spill.bytes_written()), (None, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "top_k")]
    pub fn limit(mut self, records: u64) -> Self {
        self.limit = Some(records);
        self
    }

    /// The order of keys, in place of that of their bytes, which is faster. If it is not a total
    /// order, every record still comes once.
    pub fn order<G: Fn(&[u8], &[u8]) -> Ordering + Send + Sync + 'static>(
        self,
        compare: G,
    ) -> SorterBuilder<'a, G, L> {
        let Self { options, limit, layout, .. } = self;
        SorterBuilder { options, limit, order: Some(compare), layout }
    }

    /// Makes every key `KEY` bytes long, from 1 to 32, and every value `VALUE` bytes. That is
    /// faster, most of all with keys of up to 8 bytes, and lets records come and go as columns.
    /// `max_record_bytes` does not apply. Keys still order as bytes, so give integers big-endian.
    ///
    /// ```
    /// use spillmap::Sorter;
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let mut sorter = Sorter::builder(&pool, &spill).fixed_width::<4, 1>().build()?;
    /// sorter.push_columns(&[300u32, 7, 300].map(u32::to_be_bytes), &[*b"a", *b"b", *b"c"])?;
    ///
    /// let mut sorted = sorter.finish()?;
    /// let (keys, values) = sorted.next_columns()?.unwrap();
    /// assert_eq!(keys, [7u32, 300, 300].map(u32::to_be_bytes));
    /// assert_eq!(values.as_flattened(), b"bac");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fixed_width<const KEY: usize, const VALUE: usize>(
        self,
    ) -> SorterBuilder<'a, F, Fixed<KEY, VALUE>> {
        self.with_layout()
    }

    pub(crate) fn with_layout<M>(self) -> SorterBuilder<'a, F, M> {
        let Self { options, limit, order, .. } = self;
        SorterBuilder { options, limit, order, layout: PhantomData }
    }

    /// Makes the sorter, and takes all the memory that it needs in order to finish.
    ///
    /// # Errors
    ///
    /// [`PoolTooSmall`](crate::Error::PoolTooSmall), [`BadOption`](crate::Error::BadOption), or
    /// the pool's refusal of the reserve.
    pub fn build(self) -> Result<Sorter<L>> {
        let Self { options: Options { pool, spill, name, .. }, limit, .. } = self;
        let max_record = self.options.max_record::<L>();
        let reserve = |sizing: &Sizing| Sorting::<L>::reserve(sizing, limit) + size_of::<F>();
        let sizing = Sizing::admit(pool, spill, max_record, reserve)?;
        let order = self.order.map_or(Ok(Order::default()), |compare| Order::by(pool, compare))?;
        Sorter::assemble(pool, spill, name, &sizing, &order, limit)
    }
}

impl<F, L> fmt::Debug for SorterBuilder<'_, F, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SorterBuilder").field("name", &self.options.name).finish_non_exhaustive()
    }
}
