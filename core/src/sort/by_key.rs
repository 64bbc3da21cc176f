//! A cursor that gives each key once, and then its values.

use core::fmt;

use super::{Sorted, sorting::Sorting};
use crate::{
    block::{Layout, Variable},
    bytes::put,
    error::{Refused, Result, verify},
    memory::Page,
    merge::{Order, Origin},
    operator::Cursor,
};

/// A sorter's keys in order, each with any number of values. [`Sorted::by_key`] makes it.
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct ByKey<L: Layout = Variable> {
    cursor: Cursor<Origin<Sorting<L>>>,
    order: Order,
    /// A copy of the current key, which outlives the records that have it.
    key: Page,
    key_len: usize,
    next: Next,
}

/// What the next record is.
#[derive(Clone, Copy)]
enum Next {
    Key,
    /// The record that the current key was copied from. It is given with no comparison, so that
    /// even an order which is not total makes progress.
    FirstValue,
    Unknown,
}

/// The values of one key, in the order in which they came.
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct KeyValues<'a, L: Layout = Variable> {
    cursor: &'a mut Cursor<Origin<Sorting<L>>>,
    order: &'a Order,
    key: &'a [u8],
    next: &'a mut Next,
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> Sorted<L> {
    /// Gives the remaining records by key. A key's values are never in memory together, so there may
    /// be any number. Keys that your order calls equal are one key, given as the first of them.
    ///
    /// ```
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let mut sorter = spillmap::Sorter::new(&pool, &spill)?;
    /// sorter.push_batch([("to", "1"), ("be", "2"), ("to", "5")])?;
    ///
    /// let (mut words, mut index) = (sorter.finish()?.by_key()?, Vec::<u8>::new());
    /// while let Some((word, mut places)) = words.next_key()? {
    ///     index.extend(word);
    ///     while let Some(place) = places.next_value()? {
    ///         index.extend(place);
    ///     }
    /// }
    /// assert_eq!(index, b"be2to15");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// An earlier failure, or the pool's refusal of room for one key, with this cursor.
    #[allow(clippy::result_large_err)] // There is no heap to box the cursor on.
    pub fn by_key(self) -> Result<ByKey<L>, Refused<Self>> {
        let parts = match &self.0.origin {
            Origin::Own { operator, .. } => {
                operator.feed(|state| Ok((state.sort.order.clone(), state.page_for_key()?)))
            }
            Origin::Merged(family) => family.order_and_page_for_key(),
        };
        match parts {
            Ok((order, key)) => {
                Ok(ByKey { cursor: self.0, order, key, key_len: 0, next: Next::Key })
            }
            Err(error) => Err(Refused { value: self, error }),
        }
    }
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> ByKey<L> {
    /// The next key and its values, or `None` at the end. It passes over any values of the last key
    /// that have not been read.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    pub fn next_key(&mut self) -> Result<Option<(&[u8], KeyValues<'_, L>)>> {
        while self.values().next_value()?.is_some() {}
        let Some(key) = self.cursor.peek_key()? else { return Ok(None) };
        verify(key.len() <= self.key.len(), "a record is too long")?;
        put(&mut self.key, key);
        (self.key_len, self.next) = (key.len(), Next::FirstValue);
        let values = self.values();
        Ok(Some((values.key, values)))
    }

    #[inline]
    fn values(&mut self) -> KeyValues<'_, L> {
        let Self { cursor, order, key, key_len, next } = self;
        KeyValues { cursor, order, key: &key[..*key_len], next }
    }
}

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> KeyValues<'_, L> {
    /// The key's next value, or `None` after its last.
    ///
    /// # Errors
    ///
    /// As [`ByKey::next_key`].
    #[inline]
    pub fn next_value(&mut self) -> Result<Option<&[u8]>> {
        let has_value = match *self.next {
            Next::Key => false,
            Next::FirstValue => true,
            Next::Unknown => {
                self.cursor.peek_key()?.is_some_and(|key| self.order.are_equal(self.key, key))
            }
        };
        if !has_value {
            *self.next = Next::Key;
            return Ok(None);
        }
        *self.next = Next::Unknown;
        Ok(self.cursor.next_record()?.map(|(_, value)| value))
    }
}

impl<L: Layout> fmt::Debug for ByKey<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ByKey").field(&self.cursor.origin).finish()
    }
}

impl<L: Layout> fmt::Debug for KeyValues<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyValues").finish_non_exhaustive()
    }
}
