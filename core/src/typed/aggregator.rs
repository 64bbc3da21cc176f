//! The typed aggregator.

use core::{marker::PhantomData, mem};

use super::{
    combine::{Combine, Encoded},
    encoding::{Key, Value, Width, read_key, read_value},
    layout::RowLayout,
    shared::{bounded_debug, builder_methods, cursor_methods, push_batch},
    stage::Stage,
};
use crate::{
    aggregate,
    block::Spill,
    error::Result,
    map::DefaultHasher,
    memory::{Page, Pool, Usage},
};

type Layout<K, V, C> =
    <<K as Value>::Width as Width>::Layout<<<C as Combine<V>>::State as Value>::Width>;

/// Combines the values of equal keys, for any number of keys.
///
/// `C` is one of the typed [combiners](crate::combine), or a tuple of them, which takes a tuple of
/// values: one for each.
///
/// ```
/// use spillmap::{combine::{Count, Max, Mean}, typed::Aggregator};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut days = Aggregator::<u32, ((), i16, i16), _>::new(&pool, &spill, (Count, Max, Mean))?;
/// for (day, degrees) in [(2, -4), (1, 3), (2, -1)] {
///     days.push(day, ((), degrees, degrees))?;
/// }
/// let days = days.finish_sorted()?.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(days, [(1, (1, 3, 3.0)), (2, (2, -1, -2.5))]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Aggregator<K: Key, V: Value + 'static, C: Combine<V>> {
    bytes: aggregate::Aggregator<Encoded<C, V>, DefaultHasher, Layout<K, V, C>>,
    stage: Stage<K, V::Width>,
}

impl<K: Key, V: Value + 'static, C: Combine<V>> Aggregator<K, V, C> {
    /// An aggregator with the default options.
    ///
    /// # Errors
    ///
    /// As [`AggregatorBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill, combiner: C) -> Result<Self> {
        Self::builder(pool, spill, combiner).build()
    }

    /// Starts the options of an aggregator.
    pub fn builder<'a>(
        pool: &'a Pool,
        spill: &'a Spill,
        combiner: C,
    ) -> AggregatorBuilder<'a, K, V, C> {
        let bytes = aggregate::Aggregator::builder(pool, spill, Encoded::new(combiner));
        AggregatorBuilder { bytes, pool, max_record_bytes: None, key: PhantomData }
    }

    /// Adds a row.
    ///
    /// # Errors
    ///
    /// As [`crate::Aggregator::push`], and [`SerializerFailed`](crate::Error::SerializerFailed). An
    /// overflow is final, and can come from [a later call](super#batches).
    #[inline(always)]
    pub fn push(&mut self, key: K::Borrowed<'_>, value: V::Borrowed<'_>) -> Result<()> {
        self.stage.push::<V>(&key, &value, |rows| RowLayout::aggregate(&mut self.bytes, rows))
    }

    push_batch!(K, V, RowLayout::aggregate);

    /// Makes another aggregator, for another thread, whose groups are merged with this one's.
    ///
    /// Once all [siblings](crate::Aggregator::sibling) are finished, their cursors give each group
    /// once between them. [`Groups::ready`] waits for that.
    ///
    /// # Errors
    ///
    /// The pool's refusal of another reserve, after which this aggregator works on.
    pub fn sibling(&mut self) -> Result<Self> {
        Ok(Self { stage: self.stage.sibling()?, bytes: self.bytes.sibling()? })
    }

    /// Ends the input, and gives each key and its result, in no promised order.
    ///
    /// # Errors
    ///
    /// An overflow, or a failure of the store.
    pub fn finish(mut self) -> Result<Groups<K, V, C>> {
        self.flush()?;
        Ok(Groups { bytes: self.bytes.finish()?, scratch: self.stage.scratch })
    }

    /// As [`finish`](Self::finish), in the order of the keys.
    ///
    /// # Errors
    ///
    /// As [`finish`](Self::finish).
    pub fn finish_sorted(mut self) -> Result<Groups<K, V, C>> {
        self.flush()?;
        Ok(Groups { bytes: self.bytes.finish_sorted()?, scratch: self.stage.scratch })
    }

    fn flush(&mut self) -> Result<()> {
        self.stage.flush(|rows| RowLayout::aggregate(&mut self.bytes, rows))
    }

    /// What the aggregator holds, and what it has spilled.
    pub fn usage(&self) -> Usage {
        self.bytes.usage()
    }
}

/// The options of a typed [`Aggregator`].
#[must_use]
pub struct AggregatorBuilder<'a, K, V, C> {
    bytes: aggregate::AggregatorBuilder<'a, Encoded<C, V>>,
    pool: &'a Pool,
    max_record_bytes: Option<usize>,
    key: PhantomData<fn() -> K>,
}

impl<K: Key, V: Value + 'static, C: Combine<V>> AggregatorBuilder<'_, K, V, C> {
    builder_methods!();

    /// Makes the aggregator.
    ///
    /// # Errors
    ///
    /// As [`crate::AggregatorBuilder::build`].
    pub fn build(self) -> Result<Aggregator<K, V, C>> {
        let bytes = self.bytes.with_layout().build()?;
        Ok(Aggregator { bytes, stage: Stage::new(self.pool, self.max_record_bytes)? })
    }
}

/// A typed aggregator's keys and their results. It is an [`Iterator`] if neither type borrows.
#[must_use = "groups are given only as the cursor is read"]
pub struct Groups<K: Key, V: Value + 'static, C: Combine<V>> {
    bytes: aggregate::Groups<Encoded<C, V>, DefaultHasher, Layout<K, V, C>>,
    scratch: Page,
}

impl<K: Key, V: Value + 'static, C: Combine<V>> Groups<K, V, C> {
    /// Merges the [sorted](Aggregator::finish_sorted) cursors of an aggregator and all its siblings
    /// into one order.
    ///
    /// # Errors
    ///
    /// As [`crate::Groups::merge`].
    pub fn merge(cursors: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut scratch = Page::default();
        let bytes = aggregate::Groups::merge(cursors.into_iter().map(|mut cursor| {
            mem::swap(&mut scratch, &mut cursor.scratch);
            cursor.bytes
        }))?;
        Ok(Self { bytes, scratch })
    }

    /// Lets another thread share the work of a merged cursor, as [`crate::Sorted::read_ahead`] does.
    pub fn read_ahead(&self) -> impl Future<Output = ()> + Send + use<K, V, C> {
        self.bytes.read_ahead()
    }

    /// The next key and its result, or `None` at the end.
    ///
    /// # Errors
    ///
    /// [`WouldBlock`](crate::Error::WouldBlock) until every sibling is finished. An overflow, or a
    /// failure of the store or of a sibling, is returned by every later call too.
    #[inline(always)]
    #[expect(clippy::type_complexity, reason = "an alias would hide the types from the docs")]
    pub fn next_record(
        &mut self,
    ) -> Result<Option<(K::Borrowed<'_>, <C::Output as Value>::Borrowed<'_>)>> {
        let Some((key, state)) = self.bytes.next_record()? else { return Ok(None) };
        let result = C::output(read_value::<C::State>(state)?);
        Ok(Some((read_key::<K>(key, &mut self.scratch)?, result)))
    }

    cursor_methods!();
}

impl<K, V: Value + 'static, C, O> Iterator for Groups<K, V, C>
where
    K: for<'a> Key<Borrowed<'a> = K>,
    C: Combine<V, Output = O>,
    O: for<'a> Value<Borrowed<'a> = O>,
{
    type Item = Result<(K, O)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

bounded_debug!(Aggregator<K, V, C> where K: Key, V: Value + 'static, C: Combine<V>);
bounded_debug!(Groups<K, V, C> where K: Key, V: Value + 'static, C: Combine<V>);
opaque_debug!(AggregatorBuilder<'a, K, V, C>);
