//! The map that spills, as its user sees it.

use core::fmt;

use super::{Entries, state::State, tables::MapLayout};
use crate::{
    block::{Frame, Variable},
    bytes::put,
    error::{BatchError, Failure, Result, verify},
    map::{DefaultHasher, KeyHasher},
    memory::{Page, Usage},
    operator::{Cursor, Operator, Step},
};

/// A map from byte keys to byte values, of any size, that answers each lookup at once. With empty
/// values it is a set.
///
/// What does not fit in its share of the pool goes to the store, where a lookup usually takes one
/// read, and a frequent key none. It is scratch space: nothing of it outlives the map. If the
/// answers can wait until the input has ended, an [`Aggregator`](crate::Aggregator) or a
/// [`Join`](crate::Join) is faster.
///
/// ```
/// use spillmap::SpillMap;
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut pages = SpillMap::new(&pool, &spill)?;
/// for visit in 0..100_000 {
///     let url = format!("https://example.org/{}", visit % 60_000);
///     let is_new = pages.insert_if_absent(url.as_bytes(), b"queued")?;
///     assert_eq!(is_new, visit < 60_000);
/// }
///
/// pages.insert(b"https://example.org/7", b"fetched")?;
/// assert_eq!(pages.get(b"https://example.org/7")?, Some(&b"fetched"[..]));
/// assert!(spill.bytes_written() > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Calls also merge what has been spilled, a [step](Self::step) each, so even lookups need `&mut`.
/// No call on one key reads and writes more than twice the pool's limit, however large the map is.
/// Its blocks are encrypted if the [`Spill`](crate::Spill) has a key, but are never compressed.
#[doc(alias = "SpillSet")]
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct SpillMap<H: KeyHasher + Send + 'static = DefaultHasher, L: MapLayout = Variable> {
    /// What `get` lends. It is as long as any value that has been accepted.
    pub(super) answer: Page,
    pub(super) operator: Operator<State<H, L>>,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<H: KeyHasher + Send + 'static, L: MapLayout> SpillMap<H, L> {
    /// The value of `key`, which is lent until the next call.
    ///
    /// # Errors
    ///
    /// [`WrongWidth`](crate::Error::WrongWidth) refuses this key alone. A failure of the store is
    /// returned by every later call too.
    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        let answer = &mut self.answer;
        let len = Self::call(&self.operator, key, |state, hash| {
            let Some(value) = state.get(hash, key)? else { return Ok(None) };
            verify(value.len() <= answer.len(), "a record is too long")?;
            put(answer, value);
            Ok(Some(value.len()))
        })?;
        Ok(len.map(|len| &self.answer[..len]))
    }

    /// Whether `key` has a value.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    #[inline]
    pub fn contains_key(&mut self, key: &[u8]) -> Result<bool> {
        Self::call(&self.operator, key, |state, hash| Ok(state.get(hash, key)?.is_some()))
    }

    /// Sets the value of `key`. It does not look for an old value, and so needs no read.
    ///
    /// # Errors
    ///
    /// [`RecordTooLarge`](crate::Error::RecordTooLarge), [`WrongWidth`](crate::Error::WrongWidth)
    /// and the pool's refusal of a reserve for a longer entry refuse this entry alone. A failure of
    /// the store is returned by every later call too.
    #[inline]
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let record = Frame::new(key, value);
        Self::call(&self.operator, key, |state, hash| {
            state.admit(record, &mut self.answer)?;
            Ok(state.insert(hash, record, true)?)
        })
    }

    /// Sets the value of `key` unless it has one. Returns `true` if the key is new.
    ///
    /// # Errors
    ///
    /// As [`insert`](Self::insert), whether or not the key is new.
    #[inline]
    pub fn insert_if_absent(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        let record = Frame::new(key, value);
        Self::call(&self.operator, key, |state, hash| {
            state.admit(record, &mut self.answer)?;
            let is_new = state.get(hash, key)?.is_none();
            if is_new {
                state.insert(hash, record, false)?;
            }
            Ok(is_new)
        })
    }

    /// Removes `key`, if it is there. It does not look for the key in the store, and so needs no read.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        Self::call(&self.operator, key, |state, hash| Ok(state.remove(hash, key)?))
    }

    /// Runs a call on one key, which gets the key's hash.
    #[inline(always)]
    fn call<R>(
        operator: &Operator<State<H, L>>,
        key: &[u8],
        call: impl FnOnce(&mut State<H, L>, u64) -> Result<R, Failure>,
    ) -> Result<R> {
        operator.feed(|state| {
            State::<H, L>::admit_key(key)?;
            let result = call(state, state.hasher.hash(key))?;
            state.end_call()?;
            Ok(result)
        })
    }

    /// Calls `found` with each key's position and value, in order.
    ///
    /// A batch prefetches, and reads the store in order, so that keys share reads. The larger it is,
    /// the more it gains: tens of thousands of keys are not too many.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get), with the number of keys that were answered.
    pub fn get_batch<K: AsRef<[u8]>>(
        &mut self,
        keys: &[K],
        found: impl FnMut(usize, Option<&[u8]>),
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|state, applied| state.get_batch(keys, found, applied))
    }

    /// Does [`insert_if_absent`](Self::insert_if_absent) for each key and value in turn, and calls
    /// `inserted` with its position and its answer. It gains as [`get_batch`](Self::get_batch) does.
    ///
    /// ```
    /// # let pool = spillmap_std::pool(1 << 20)?;
    /// # let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    /// let (mut seen, mut new) = (spillmap::SpillMap::new(&pool, &spill)?, Vec::new());
    /// let words = [("pear", ""), ("fig", ""), ("pear", "")];
    /// seen.insert_if_absent_batch(&words, |_position, is_new| new.push(is_new))?;
    /// assert_eq!(new, [true, true, false]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`insert`](Self::insert), with the number of entries that were answered.
    pub fn insert_if_absent_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        entries: &[(K, V)],
        inserted: impl FnMut(usize, bool),
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|state, applied| {
            state.insert_if_absent_batch(entries, inserted, &mut self.answer, applied)
        })
    }

    /// Does up to about `bytes` of the merging that is due, or flushes once. Other calls do that as
    /// they go, so this is only for a program that has time to spare, or wants space back now.
    ///
    /// [`Step::Ready`] means that merging has caught up. The store then holds at most three times
    /// the bytes of the live keys and values, plus the pool's limit.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    #[doc(alias = "compact")]
    pub fn step(&mut self, bytes: usize) -> Result<Step> {
        let has_worked = self.operator.call(|state| state.step(bytes, true))?;
        Ok(if has_worked { Step::Working } else { Step::Ready })
    }

    /// Ends the map, and gives every entry once.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(self) -> Result<Entries<H, L>> {
        let results = self.operator.take_results(|state| state.finish(self.answer))?;
        Ok(Entries(Cursor { results, origin: self.operator }))
    }

    /// What the map holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.operator.usage()
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> fmt::Debug for SpillMap<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillMap").field("operator", &self.operator).finish()
    }
}
