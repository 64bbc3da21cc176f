//! The sorter while it takes input.

use core::fmt;

use super::{Sorted, sorting::Sorting};
use crate::{
    block::{Fixed, Frame, Layout, Spill, Variable},
    error::{BatchError, Failure, Refused, Result, check_width},
    map::Map,
    memory::{Pool, Usage},
    merge::{Member, Order, Origin, SortedTable},
    operator::{Enlarge, Operator, Sizing},
};

/// Sorts keys and values of any total size, by the key's bytes or in your order.
///
/// Records with equal keys keep the order in which they came.
///
/// ```
/// use spillmap::Sorter;
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut sorter = Sorter::new(&pool, &spill)?;
/// for number in (0..200_000u32).rev() {
///     sorter.push(&number.to_be_bytes(), b"value")?;
/// }
///
/// let mut sorted = sorter.finish()?;
/// let mut expected = 0u32;
/// while let Some((key, _value)) = sorted.next_record()? {
///     assert_eq!(key, expected.to_be_bytes());
///     expected += 1;
/// }
/// assert_eq!(expected, 200_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "UnsafeKVExternalSorter", alias = "UnsafeExternalSorter")]
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Sorter<L: Layout = Variable> {
    operator: Operator<Sorting<L>>,
    member: Option<Member<Sorting<L>>>,
    /// What a sibling is made from.
    pool: Pool,
    spill: Spill,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> Sorter<L> {
    /// Adds a record.
    ///
    /// # Errors
    ///
    /// [`RecordTooLarge`](crate::Error::RecordTooLarge), [`WrongWidth`](crate::Error::WrongWidth)
    /// and the pool's refusal of a reserve for a longer record refuse this record alone. A failure
    /// of the store is returned by every later call too.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.operator.feed(|sorting| sorting.push(Frame::new(key, value)))
    }

    /// Adds each record in turn, which is faster than a call for each.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of records that were added.
    pub fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        records: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|sorting, applied| {
            for (key, value) in records {
                sorting.push(Frame::new(key.as_ref(), value.as_ref()))?;
                *applied += 1;
            }
            Ok(())
        })
    }

    /// Makes an empty sorter with the same options, for another thread.
    ///
    /// Each sibling takes any records, and is finished on its own. Its cursor then has only those.
    /// [`Sorted::merge`] makes one cursor of them all, in which equal keys come in the order in
    /// which the siblings were made.
    ///
    /// ```
    /// use std::thread;
    /// use spillmap::{Error, Sorted, Sorter};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
    /// let mut first = Sorter::new(&pool, &spill)?;
    /// let siblings = [(first.sibling()?, 1), (first, 0)];
    ///
    /// let fill = |(mut sorter, parity): (Sorter, u32)| {
    ///     sorter.push_batch((0..100_000).map(|half| ((2 * half + parity).to_be_bytes(), b"")))?;
    ///     sorter.finish()
    /// };
    /// let count = thread::scope(|scope| {
    ///     let threads = siblings.map(|sibling| scope.spawn(move || fill(sibling)));
    ///     let [odd, even] = threads.map(|thread| thread.join().unwrap());
    ///     let mut sorted = Sorted::merge([odd?, even?])?;
    ///     let read_ahead = sorted.read_ahead();
    ///     scope.spawn(|| spillmap_std::block_on(read_ahead));
    ///
    ///     let mut expected = 0u32;
    ///     while let Some((key, _value)) = sorted.next_record()? {
    ///         assert_eq!(key, expected.to_be_bytes());
    ///         expected += 1;
    ///     }
    ///     Ok::<u32, Error>(expected)
    /// });
    /// assert_eq!(count?, 200_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// An earlier failure, or the pool's refusal of another reserve, after which this sorter works
    /// on.
    pub fn sibling(&mut self) -> Result<Self> {
        let (sizing, order, limit) = self.operator.call(|own| {
            let limit = own.limit.as_ref().map(|limit| limit.rows);
            Ok((*own.sizing(), own.sort.order.clone(), limit))
        })?;
        let name = self.usage().name;
        let mut sibling = Self::assemble(&self.pool, &self.spill, name, &sizing, &order, limit)?;
        sibling.member = Some(Member::beside(&mut self.member, &self.pool, &order, limit)?);
        Ok(sibling)
    }

    /// Ends the input. Merging happens in the cursor, so dropping that cancels it.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(self) -> Result<Sorted<L>> {
        Origin::cursor(self.operator, self.member, true, Sorting::finish).map(Sorted)
    }

    /// Moves all its records to the store. The answer stays the same.
    ///
    /// This lets an engine run its own test queries through the spilled path, however small their
    /// input. [`Pool::reclaim`] cannot do that, since it leaves the records that fit in the
    /// sorter's reserve. To get memory back, call `reclaim` instead.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn evict(&mut self) -> Result<()> {
        self.operator.call(Sorting::evict)
    }

    /// What the sorter holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.operator.usage()
    }

    #[inline(always)]
    pub(super) fn assemble(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        sizing: &Sizing,
        order: &Order,
        limit: Option<u64>,
    ) -> Result<Self> {
        let make = |own: &Pool| Sorting::new(own, spill, sizing, order.clone(), limit);
        let operator = Operator::new(pool, name, Sorting::<L>::reserve(sizing, limit), make)?;
        Ok(Self { operator, member: None, pool: pool.clone(), spill: spill.clone() })
    }
}

impl Sorter {
    /// Adds all of a map's records. It neither copies them nor needs memory for them: the keys are
    /// sorted in the space of the map's index. What the sorter held is spilled first.
    ///
    /// Where your order calls different keys equal, each key's values stay together.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the map.
    #[allow(clippy::result_large_err)] // There is no heap to box the map on.
    pub fn push_map<H>(&mut self, map: Map<H>) -> Result<(), Refused<Map<H>>> {
        let (bytes, record_bytes) = (map.table.bytes(), map.table.records.largest());
        if let Err(error) = self.operator.feed(|sorting| sorting.admit_map(bytes, record_bytes)) {
            return Err(Refused { value: map, error });
        }
        // The sorter now has nothing to spill, so nothing can have failed since.
        let _never = self.operator.call(|sorting| {
            if !map.table.is_empty() {
                let table = SortedTable::new(map.table, self.operator.pool());
                sorting.map.insert(table).sort(&sorting.sort.order);
            }
            Ok(())
        });
        Ok(())
    }
}

impl<const KEY: usize, const VALUE: usize> Sorter<Fixed<KEY, VALUE>> {
    /// Adds a record for each key and the value at the same position. This is the fastest way in.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of records that were added. Columns of different
    /// lengths are [`WrongWidth`](crate::Error::WrongWidth).
    pub fn push_columns(
        &mut self,
        keys: &[[u8; KEY]],
        values: &[[u8; VALUE]],
    ) -> Result<(), BatchError> {
        self.operator.feed_batch(|sorting, applied| {
            check_width(values.len(), keys.len()).map_err(Failure::Refusal)?;
            while *applied < keys.len() {
                // A single push starts a new piece if need be. The rows after it are then taken in
                // bulk: all that fit the piece or, with a limit, all that the limit excludes.
                sorting.push(Frame::new(&keys[*applied], &values[*applied]))?;
                *applied += 1;
                let (keys, values) = (&keys[*applied..], &values[*applied..]);
                *applied += match sorting.limit {
                    Some(_) => keys.iter().take_while(|key| sorting.excludes(&key[..])).count(),
                    None => sorting.sort.try_push_columns((keys, values)),
                };
            }
            Ok(())
        })
    }
}

impl<L: Layout> fmt::Debug for Sorter<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorter").field("operator", &self.operator).finish()
    }
}
