//! One key's place in a map, and its values.

use core::{fmt, iter::FusedIterator};

use super::{Place, Records, Table, ValueCursor};
use crate::{error::Result, memory::Address};

/// The result of looking a key up, from [`Map::entry`](crate::Map::entry).
#[doc(alias = "Location")]
pub struct Entry<'a, 'k> {
    pub(super) table: &'a mut Table,
    pub(super) key: &'k [u8],
    pub(super) place: Place,
}

impl<'a> Entry<'a, '_> {
    /// The key's first value, or `None` if the key is new.
    #[inline]
    pub fn get(&self) -> Option<&[u8]> {
        Some(self.table.records.first_value(self.place.last?))
    }

    /// The key's values, in the order in which they were added.
    #[inline]
    pub fn values(&self) -> Values<'_> {
        Values::new(self.table, self.place.last)
    }

    /// The key's first value, to change in place.
    #[inline]
    pub fn into_mut(self) -> Option<&'a mut [u8]> {
        Some(self.table.records.first_value_mut(self.place.last?))
    }

    /// Gives `update` each of the key's values in order, to change in place.
    pub fn for_each_mut(&mut self, mut update: impl FnMut(&mut [u8])) {
        let mut cursor = self.values().cursor;
        while let Some(address) = cursor.address() {
            cursor.next(&self.table.records);
            update(self.table.records.value_mut(address));
        }
    }

    /// Adds a value to the key, after any that it has, and returns the stored copy.
    ///
    /// # Errors
    ///
    /// [`OverBudget`](crate::Error::OverBudget), [`AllocatorRefused`](crate::Error::AllocatorRefused),
    /// [`MapFull`](crate::Error::MapFull) or [`RecordTooLarge`](crate::Error::RecordTooLarge).
    /// The map then holds what it held.
    #[inline(always)]
    pub fn append(self, value: &[u8]) -> Result<&'a mut [u8]> {
        let address = self.table.add(self.place, self.key, value)?;
        Ok(self.table.records.value_mut(address))
    }

    /// The key's first value, which is `default` if the key is new.
    ///
    /// # Errors
    ///
    /// As [`append`](Self::append), and only if the key is new.
    #[inline(always)]
    pub fn or_insert(self, default: &[u8]) -> Result<&'a mut [u8]> {
        match self.place.last {
            Some(last) => Ok(self.table.records.first_value_mut(last)),
            None => self.append(default),
        }
    }
}

impl fmt::Debug for Entry<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("key", &self.key).field("values", &self.values()).finish()
    }
}

/// The values of one key, in the order in which they were added.
#[derive(Clone)]
pub struct Values<'a> {
    records: &'a Records,
    cursor: ValueCursor,
}

impl<'a> Values<'a> {
    #[inline]
    pub(super) fn new(table: &'a Table, last: Option<Address>) -> Self {
        let cursor = last.map(|last| table.records.values(last)).unwrap_or_default();
        Self { records: &table.records, cursor }
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.cursor.next(self.records)?.value())
    }
}

impl FusedIterator for Values<'_> {}

impl fmt::Debug for Values<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
