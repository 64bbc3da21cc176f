//! The typed map that spills.

use core::marker::PhantomData;

use super::{
    encoding::{Key, Value, Width, read_key, read_value},
    shared::{bounded_debug, builder_methods, cursor_methods, record_methods, records_iterator},
    stage::{Stage, StagedRows},
};
use crate::{
    block::Spill,
    error::{BatchError, Result},
    map::DefaultHasher,
    memory::{Page, Pool, PoolVec, Request, Usage},
    operator::Step,
    spill_map,
};

type Layout<K, V> = <<K as Value>::Width as Width>::Layout<<V as Value>::Width>;

/// A batch is passed on in parts of this fraction of the limit.
const PARTS_IN_LIMIT: usize = 64;

/// A map of any size that answers each lookup at once. With values of `()` it is a set.
///
/// It is a [map of bytes](crate::SpillMap) inside, and has its promises. Calls take keys and values
/// by value, so use `&str` as the type of strings: `String` would cost a clone for each lookup.
///
/// It is `Send`. Threads and tasks share one map through a mutex, or each take a part of the keys in a
/// map of their own. A call may read and write the store, and blocks its thread meanwhile.
///
/// ```
/// use spillmap::typed::SpillMap;
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut depths = SpillMap::<&str, u32>::new(&pool, &spill)?;
/// for visit in 0..100_000 {
///     let is_new = depths.insert_if_absent(&format!("/page/{}", visit % 60_000), visit)?;
///     assert_eq!(is_new, visit < 60_000);
/// }
/// assert_eq!(depths.get("/page/7")?, Some(7));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SpillMap<K: Key, V: Value> {
    bytes: spill_map::SpillMap<DefaultHasher, Layout<K, V>>,
    /// It has room for one entry until there is a batch.
    stage: Stage<K, V::Width>,
}

impl<K: Key, V: Value> SpillMap<K, V> {
    /// An empty map with the default options.
    ///
    /// # Errors
    ///
    /// As [`SpillMapBuilder::build`].
    pub fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Self::builder(pool, spill).build()
    }

    /// Starts the options of a map.
    pub fn builder<'a>(pool: &'a Pool, spill: &'a Spill) -> SpillMapBuilder<'a, K, V> {
        let bytes = spill_map::SpillMap::builder(pool, spill);
        SpillMapBuilder { bytes, pool, max_record_bytes: None, types: PhantomData }
    }

    /// The value of `key`.
    ///
    /// # Errors
    ///
    /// [`RecordTooLarge`](crate::Error::RecordTooLarge), and the pool's refusal of room for a key that
    /// is longer than any before it, refuse this call alone. A failure of the store is returned by
    /// every later call too.
    #[inline]
    pub fn get(&mut self, key: K::Borrowed<'_>) -> Result<Option<V::Borrowed<'_>>> {
        let (key, _) = self.stage.only::<()>(&key, &())?;
        self.bytes.get(key)?.map(read_value::<V>).transpose()
    }

    /// Whether `key` has a value.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    #[inline]
    pub fn contains_key(&mut self, key: K::Borrowed<'_>) -> Result<bool> {
        self.bytes.contains_key(self.stage.only::<()>(&key, &())?.0)
    }

    /// Sets the value of `key`. It does not look for an old value, and so needs no read.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get), and [`SerializerFailed`](crate::Error::SerializerFailed).
    #[inline]
    pub fn insert(&mut self, key: K::Borrowed<'_>, value: V::Borrowed<'_>) -> Result<()> {
        let (key, value) = self.stage.only::<V>(&key, &value)?;
        self.bytes.insert(key, value)
    }

    /// Sets the value of `key` unless it has one. Returns `true` if the key is new.
    ///
    /// # Errors
    ///
    /// As [`insert`](Self::insert), whether or not the key is new.
    #[inline]
    pub fn insert_if_absent(
        &mut self,
        key: K::Borrowed<'_>,
        value: V::Borrowed<'_>,
    ) -> Result<bool> {
        let (key, value) = self.stage.only::<V>(&key, &value)?;
        self.bytes.insert_if_absent(key, value)
    }

    /// Removes `key`, if it is there.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn remove(&mut self, key: K::Borrowed<'_>) -> Result<()> {
        self.bytes.remove(self.stage.only::<()>(&key, &())?.0)
    }

    /// Calls `found` with each key's position and value, in order. Keys share reads of the store, so
    /// a batch of tens of thousands is several times faster than single calls.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get), with the number of keys that were answered. The pool may also refuse
    /// memory for the batch.
    pub fn get_batch(
        &mut self,
        keys: &[K::Borrowed<'_>],
        mut found: impl FnMut(usize, Option<V::Borrowed<'_>>),
    ) -> Result<(), BatchError> {
        let append = |stage: &mut Stage<K, V::Width>, key| stage.append::<()>(key, &());
        in_parts(&mut self.stage, keys, append, |first, rows, pool| {
            let (keys, mut outcome) = (collect(rows.map(|(key, _)| key), pool)?, Ok(()));
            let answer = |applied, value: Option<&[u8]>| {
                outcome = outcome.and_then(|()| match value.map(read_value::<V>).transpose() {
                    Ok(value) => {
                        found(first + applied, value);
                        Ok(())
                    }
                    Err(error) => Err(BatchError { applied, error }),
                });
            };
            let looked_up = self.bytes.get_batch(&keys, answer);
            outcome.and(looked_up)
        })
    }

    /// Does [`insert_if_absent`](Self::insert_if_absent) for each key and value in turn, and calls
    /// `inserted` with its position and its answer. It gains as [`get_batch`](Self::get_batch) does.
    ///
    /// # Errors
    ///
    /// As [`insert`](Self::insert), with the number of entries that were answered. The pool may also
    /// refuse memory for the batch.
    pub fn insert_if_absent_batch(
        &mut self,
        entries: &[(K::Borrowed<'_>, V::Borrowed<'_>)],
        mut inserted: impl FnMut(usize, bool),
    ) -> Result<(), BatchError> {
        let append =
            |stage: &mut Stage<K, V::Width>, (key, value): &(_, _)| stage.append::<V>(key, value);
        in_parts(&mut self.stage, entries, append, |first, rows, pool| {
            let answer = |position, is_new| inserted(first + position, is_new);
            self.bytes.insert_if_absent_batch(&collect(rows, pool)?, answer)
        })
    }

    /// Does up to about `bytes` of the merging that is due, as [`crate::SpillMap::step`] does.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn step(&mut self, bytes: usize) -> Result<Step> {
        self.bytes.step(bytes)
    }

    /// Ends the map, and gives every entry once, in no promised order.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(self) -> Result<Entries<K, V>> {
        Ok(Entries { bytes: self.bytes.finish()?, scratch: self.stage.scratch })
    }

    /// What the map holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.bytes.usage()
    }
}

/// Stages `items` a part at a time, and gives `call` the position and the rows of each part.
fn in_parts<'a, K: Key, W: Width, T>(
    stage: &mut Stage<K, W>,
    items: &'a [T],
    append: impl Fn(&mut Stage<K, W>, &'a T) -> Result<bool>,
    mut call: impl FnMut(usize, StagedRows<'_, K, W>, &Pool) -> Result<(), BatchError>,
) -> Result<(), BatchError> {
    stage.clear();
    // A smaller stage only makes smaller parts.
    let _refused = stage.enlarge(stage.pool.limit() / PARTS_IN_LIMIT);
    let mut first = 0;
    while first < items.len() {
        let (mut end, mut is_full) = (first, Ok(false));
        while is_full == Ok(false) && end < items.len() {
            is_full = append(stage, &items[end]);
            end += usize::from(is_full.is_ok());
        }
        let outcome = call(first, stage.rows(), &stage.pool);
        stage.clear();
        outcome.map_err(|BatchError { applied, error }| BatchError {
            applied: first + applied,
            error,
        })?;
        is_full.map_err(|error| BatchError { applied: end, error })?;
        first = end;
    }
    Ok(())
}

fn collect<T>(
    items: impl Iterator<Item = T> + Clone,
    pool: &Pool,
) -> Result<PoolVec<T>, BatchError> {
    let mut all = PoolVec::with_capacity(pool, items.clone().count(), Request::Required)
        .map_err(|error| BatchError { applied: 0, error })?;
    items.for_each(|item| all.push_within_capacity(item));
    Ok(all)
}

/// The options of a typed [`SpillMap`].
#[must_use]
pub struct SpillMapBuilder<'a, K, V> {
    bytes: spill_map::SpillMapBuilder<'a>,
    pool: &'a Pool,
    max_record_bytes: Option<usize>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Value> SpillMapBuilder<'_, K, V> {
    builder_methods!();

    /// Makes the map.
    ///
    /// # Errors
    ///
    /// As [`crate::SpillMapBuilder::build`].
    pub fn build(self) -> Result<SpillMap<K, V>> {
        let bytes = self.bytes.with_layout().build()?;
        Ok(SpillMap { bytes, stage: Stage::with_bytes(self.pool, 0, self.max_record_bytes)? })
    }
}

/// A typed map's entries. It is an [`Iterator`] if neither type borrows.
#[must_use = "entries are given only as the cursor is read"]
pub struct Entries<K: Key, V: Value> {
    bytes: spill_map::Entries<DefaultHasher, Layout<K, V>>,
    scratch: Page,
}

impl<K: Key, V: Value> Entries<K, V> {
    record_methods!(K, V);
}

records_iterator!(Entries);
bounded_debug!(SpillMap<K, V> where K: Key, V: Value);
bounded_debug!(Entries<K, V> where K: Key, V: Value);
opaque_debug!(SpillMapBuilder<'a, K, V>);
