//! The public map.

use core::{convert::Infallible, fmt};

use super::{DefaultHasher, Entry, HashedKey, KeyHasher, Table, Values, batch::Stopped, pipeline};
use crate::{
    error::{BatchError, Error, Result},
    memory::{Address, Request, Reservation},
};

/// The bytes that a map keeps reserved for the drain or sorter that takes it over. Without them, a
/// map that has filled its pool could not be emptied.
pub(crate) const HANDOVER_BYTES: usize = 1024;

/// An append-only hash map from byte keys to byte values, in pages of a [`Pool`](crate::Pool).
///
/// A key may have many values. Values can be changed in place, but nothing is removed singly. A
/// map never spills: a refused insert leaves it as it was, and it can then be given to a
/// [`Drain`](crate::Drain) or a [`Sorter`](crate::Sorter). It holds up to 2^29 keys and 128 GiB,
/// and a key and its value are together under 1 GiB.
///
/// ```
/// use spillmap::Map;
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let mut map = Map::new(&pool)?;
/// map.append(b"pear", b"green")?;
/// map.append(b"pear", b"ripe")?;
/// map.get_or_insert(b"fig", &[0])?[0] += 1;
///
/// assert_eq!(map.get(b"fig"), Some(&[1][..]));
/// assert_eq!(map.get_all(b"pear").count(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "BytesToBytesMap")]
pub struct Map<H = DefaultHasher> {
    pub(crate) table: Table,
    hasher: H,
    initial_capacity: usize,
    tally: Option<Tally>,
    /// Keeps [`HANDOVER_BYTES`].
    pub(crate) handover: Reservation,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    lookups: u64,
    probes: u64,
}

impl<H> Map<H> {
    pub(super) fn assemble(table: Table, hasher: H, metrics: bool, handover: Reservation) -> Self {
        Self {
            initial_capacity: table.capacity(),
            table,
            hasher,
            tally: metrics.then(Tally::default),
            handover,
        }
    }

    /// The number of distinct keys.
    pub fn key_count(&self) -> usize {
        self.table.key_count()
    }

    /// The number of values, of all keys.
    pub fn value_count(&self) -> usize {
        self.table.value_count()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Every key and value, in the order in which the values were added.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.table.records.iter().map(|(_, record)| (record.key(), record.value()))
    }

    /// Every key once, in the order in which they were added.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let firsts = self.table.records.iter().filter(|(_, record)| record.is_first());
        firsts.map(|(_, record)| record.key())
    }

    /// Removes everything and frees the pages. The index returns to its initial capacity, or to
    /// the smallest if the pool refuses that.
    pub fn reset(&mut self) {
        self.table.shrink();
        let _refused = self.table.grow_to(self.initial_capacity, Request::Required);
    }

    /// The map's sizes and counters.
    pub fn metrics(&self) -> Metrics {
        let Tally { lookups, probes } = self.tally.unwrap_or_default();
        Metrics {
            keys: self.key_count(),
            values: self.value_count(),
            capacity: self.table.capacity(),
            growth_threshold: self.table.threshold(),
            pages: self.table.records.pages.page_count(),
            used_bytes: self.table.bytes() + self.handover.bytes(),
            peak_bytes: self.table.peak_bytes() + self.handover.bytes(),
            lookups,
            probes,
        }
    }

    #[inline(always)]
    fn entry_with<'k>(&mut self, hash: u64, key: &'k [u8]) -> Entry<'_, 'k> {
        if self.tally.is_some() {
            self.count(hash, key);
        }
        let place = self.table.locate(hash, key);
        Entry { table: &mut self.table, key, place }
    }

    /// Counts a lookup and its probes, with a search of its own. A call after the real search would
    /// make the compiler load the record again, even in maps that count nothing.
    #[cold]
    #[inline(never)]
    fn count(&mut self, hash: u64, key: &[u8]) {
        if let Some(tally) = &mut self.tally {
            tally.lookups += 1;
            tally.probes += self.table.probes(hash, key) as u64;
        }
    }
}

impl<H: KeyHasher> Map<H> {
    /// The hash that this map gives `key`.
    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash(key)
    }

    /// Hashes `key` once, for lookups in this map and others.
    #[inline(always)]
    pub fn hashed<'k>(&self, key: &'k [u8]) -> HashedKey<'k> {
        HashedKey::new(&self.hasher, key)
    }

    /// The first value of `key`.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.table.get(self.hash(key), key)
    }

    /// As [`get`](Self::get), for a key that has been hashed.
    #[inline(always)]
    pub fn get_hashed(&self, key: HashedKey<'_>) -> Option<&[u8]> {
        self.table.get(key.hash_for(&self.hasher), key.key)
    }

    /// As [`entry`](Self::entry), for a key that has been hashed.
    #[inline(always)]
    pub fn entry_hashed<'k>(&mut self, key: HashedKey<'k>) -> Entry<'_, 'k> {
        self.entry_with(key.hash_for(&self.hasher), key.key)
    }

    /// The first value of `key`, to change in place.
    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut [u8]> {
        self.entry(key).into_mut()
    }

    /// The values of `key`, in the order in which they were added.
    #[inline]
    pub fn get_all(&self, key: &[u8]) -> Values<'_> {
        Values::new(&self.table, self.last_of(key))
    }

    /// Whether `key` has a value.
    #[inline]
    pub fn contains_key(&self, key: &[u8]) -> bool {
        self.last_of(key).is_some()
    }

    #[inline(always)]
    fn last_of(&self, key: &[u8]) -> Option<Address> {
        self.table.locate(self.hash(key), key).last
    }

    /// Looks `key` up once, to read it and then to add to it.
    #[inline(always)]
    pub fn entry<'k>(&mut self, key: &'k [u8]) -> Entry<'_, 'k> {
        self.entry_with(self.hash(key), key)
    }

    /// Adds a value to `key`, after any that it has.
    ///
    /// # Errors
    ///
    /// As [`Entry::append`].
    #[inline]
    pub fn append(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.entry(key).append(value).map(drop)
    }

    /// The first value of `key`, which is `default` if the key is new.
    ///
    /// # Errors
    ///
    /// As [`Entry::append`], and only if the key is new.
    #[inline(always)]
    pub fn get_or_insert(&mut self, key: &[u8], default: &[u8]) -> Result<&mut [u8]> {
        self.get_or_insert_hashed(self.hash(key), key, default)
    }

    #[inline(always)]
    fn get_or_insert_hashed(&mut self, hash: u64, key: &[u8], default: &[u8]) -> Result<&mut [u8]> {
        if self.tally.is_some() {
            self.count(hash, key);
        }
        self.table.get_or_insert(hash, key, default)
    }

    /// Calls `found` with each key's position and first value, in order.
    ///
    /// Batches hash and prefetch ahead, which is several times faster once a map outgrows the
    /// cache. They gain most from a few hundred keys on.
    #[inline]
    pub fn get_batch<'a, K: AsRef<[u8]>>(
        &'a self,
        keys: impl IntoIterator<Item = K>,
        mut found: impl FnMut(usize, Option<&'a [u8]>),
    ) {
        let _never = pipeline(
            &mut &*self,
            |map| &map.table,
            keys.into_iter(),
            |map, key| map.hash(key.as_ref()),
            |_, _, _| false,
            #[inline(always)]
            |_, position, hash, key| {
                found(position, self.table.get(hash, key.as_ref()));
                Ok::<(), Infallible>(())
            },
        );
    }

    /// Calls `update` with each key's position and first value, which is `default` for a new key.
    /// The result is that of [`get_or_insert`](Self::get_or_insert) on each key in turn.
    ///
    /// # Errors
    ///
    /// As [`Entry::append`], with the number of keys that were applied.
    #[inline]
    pub fn update_batch<K: AsRef<[u8]>>(
        &mut self,
        keys: impl IntoIterator<Item = K>,
        default: &[u8],
        mut update: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), BatchError> {
        let mut longest = 0;
        let applied = pipeline(
            self,
            |map| &map.table,
            keys.into_iter(),
            |map, key| map.hash(key.as_ref()),
            |map, key, waiting| {
                longest = longest.max(key.as_ref().len() + default.len());
                !map.table.has_room_for(waiting, longest)
            },
            #[inline(always)]
            |map, position, hash, key| {
                update(position, map.get_or_insert_hashed(hash, key.as_ref(), default)?);
                Ok(())
            },
        );
        applied.map(drop).map_err(batch_error)
    }

    /// [Appends](Self::append) each key and value in turn.
    ///
    /// # Errors
    ///
    /// As [`Entry::append`], with the number of records that were applied.
    pub fn append_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        records: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        let mut longest = 0;
        let applied = pipeline(
            self,
            |map| &map.table,
            records.into_iter(),
            |map, (key, _)| map.hash(key.as_ref()),
            |map, (key, value), waiting| {
                longest = longest.max(key.as_ref().len() + value.as_ref().len());
                !map.table.has_room_for(waiting, longest)
            },
            #[inline(always)]
            |map, _, hash, (key, value)| {
                map.entry_with(hash, key.as_ref()).append(value.as_ref()).map(drop)
            },
        );
        applied.map(drop).map_err(batch_error)
    }
}

fn batch_error(stopped: Stopped<Error>) -> BatchError {
    debug_assert!(!stopped.lost_items, "items wait only while the table has room for them all");
    BatchError { applied: stopped.applied, error: stopped.reason }
}

impl<H> fmt::Debug for Map<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Map").field(&self.metrics()).finish()
    }
}

/// A map's sizes and counters, from [`Map::metrics`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Distinct keys.
    pub keys: usize,
    /// Values, of all keys.
    pub values: usize,
    /// Slots in the index.
    pub capacity: usize,
    /// The number of keys at which the index doubles.
    pub growth_threshold: usize,
    /// Pages of records.
    pub pages: usize,
    /// Bytes charged to the pool.
    pub used_bytes: usize,
    /// The most bytes charged at once, with both indexes during growth.
    pub peak_bytes: usize,
    /// Lookups through `&mut Map`, if [the option](crate::MapBuilder::metrics) is on. Shared
    /// lookups write nothing, so they are not counted.
    pub lookups: u64,
    /// Cache lines of the index that those lookups read.
    pub probes: u64,
}

impl Metrics {
    /// The average probes of a lookup, in thousandths. 1,000 is perfect; 0 means no lookups.
    pub fn average_probes_per_mille(&self) -> u64 {
        self.probes.saturating_mul(1000).checked_div(self.lookups).unwrap_or(0)
    }
}
