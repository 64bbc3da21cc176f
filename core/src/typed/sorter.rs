//! The typed sorter.

use core::{marker::PhantomData, mem};

use super::{
    encoding::{Key, Value, Width, read_key, read_value},
    layout::RowLayout,
    shared::{
        bounded_debug, builder_methods, cursor_methods, push_batch, record_methods,
        records_iterator,
    },
    stage::Stage,
};
use crate::{
    block::Spill,
    error::Result,
    memory::{Page, Pool, Usage},
    sort,
};

type Layout<K, V> = <<K as Value>::Width as Width>::Layout<<V as Value>::Width>;

/// Sorts any number of keys and values by the keys. Equal keys stay in the order of their pushes.
///
/// ```
/// use std::cmp::Reverse;
/// use spillmap::typed::Sorter;
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut sorter = Sorter::<(String, Reverse<i32>), char>::new(&pool, &spill)?;
/// for (fruit, year, grade) in [("pear", 2020, 'a'), ("fig", 2019, 'b'), ("pear", 2021, 'c')] {
///     sorter.push((fruit.to_owned(), Reverse(year)), grade)?;
/// }
/// let grades = sorter.finish()?.map(|record| record.map(|(_key, grade)| grade));
/// assert_eq!(grades.collect::<Result<String, _>>()?, "bca");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sorter<K: Key, V: Value> {
    bytes: sort::Sorter<Layout<K, V>>,
    stage: Stage<K, V::Width>,
}

impl<K: Key, V: Value> Sorter<K, V> {
    /// A sorter with the default options.
    ///
    /// # Errors
    ///
    /// As [`SorterBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Self::builder(pool, spill).build()
    }

    /// Starts the options of a sorter.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill) -> SorterBuilder<'a, K, V> {
        let bytes = sort::Sorter::builder(pool, spill);
        SorterBuilder { bytes, pool, max_record_bytes: None, types: PhantomData }
    }

    /// Adds a record.
    ///
    /// # Errors
    ///
    /// As [`crate::Sorter::push`], and [`SerializerFailed`](crate::Error::SerializerFailed). A
    /// failure can come from [a later call](super#batches).
    #[inline(always)]
    pub fn push(&mut self, key: K::Borrowed<'_>, value: V::Borrowed<'_>) -> Result<()> {
        self.stage.push::<V>(&key, &value, |rows| RowLayout::sort(&mut self.bytes, rows))
    }

    push_batch!(K, V, RowLayout::sort);

    /// Makes an empty sorter with the same options, for another thread. [`Sorted::merge`] makes one
    /// order of their cursors, as for the [byte sorter's siblings](crate::Sorter::sibling).
    ///
    /// # Errors
    ///
    /// The pool's refusal of another reserve, after which this sorter works on.
    pub fn sibling(&mut self) -> Result<Self> {
        Ok(Self { stage: self.stage.sibling()?, bytes: self.bytes.sibling()? })
    }

    /// Ends the input, and gives the records in order.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(mut self) -> Result<Sorted<K, V>> {
        self.stage.flush(|rows| RowLayout::sort(&mut self.bytes, rows))?;
        Ok(Sorted { bytes: self.bytes.finish()?, scratch: self.stage.scratch })
    }

    /// What the sorter holds, and what it has spilled.
    pub fn usage(&self) -> Usage {
        self.bytes.usage()
    }
}

/// The options of a typed [`Sorter`].
#[must_use]
pub struct SorterBuilder<'a, K, V> {
    bytes: sort::SorterBuilder<'a>,
    pool: &'a Pool,
    max_record_bytes: Option<usize>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Value> SorterBuilder<'_, K, V> {
    builder_methods!();

    /// Keeps only the first `records` of the order, and spills nothing if they fit.
    #[doc(alias = "top_k")]
    pub fn limit(self, records: u64) -> Self {
        Self { bytes: self.bytes.limit(records), ..self }
    }

    /// Makes the sorter.
    ///
    /// # Errors
    ///
    /// As [`crate::SorterBuilder::build`].
    pub fn build(self) -> Result<Sorter<K, V>> {
        let bytes = self.bytes.with_layout().build()?;
        Ok(Sorter { bytes, stage: Stage::new(self.pool, self.max_record_bytes)? })
    }
}

/// A typed sorter's records, in order. It is an [`Iterator`] if neither type borrows.
#[must_use = "records are sorted only as the cursor is read"]
pub struct Sorted<K: Key, V: Value> {
    bytes: sort::Sorted<Layout<K, V>>,
    scratch: Page,
}

impl<K: Key, V: Value> Sorted<K, V> {
    /// Merges the cursors of a sorter and all its [siblings](Sorter::sibling) into one order.
    ///
    /// # Errors
    ///
    /// As [`crate::Sorted::merge`].
    pub fn merge(cursors: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut scratch = Page::default();
        let bytes = sort::Sorted::merge(cursors.into_iter().map(|mut cursor| {
            mem::swap(&mut scratch, &mut cursor.scratch);
            cursor.bytes
        }))?;
        Ok(Self { bytes, scratch })
    }

    /// Lets another thread share the work of a merged cursor, as [`crate::Sorted::read_ahead`] does.
    pub fn read_ahead(&self) -> impl Future<Output = ()> + Send + use<K, V> {
        self.bytes.read_ahead()
    }

    record_methods!(K, V);
}

records_iterator!(Sorted);
bounded_debug!(Sorter<K, V> where K: Key, V: Value);
bounded_debug!(Sorted<K, V> where K: Key, V: Value);
opaque_debug!(SorterBuilder<'a, K, V>);
