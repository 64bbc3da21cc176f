//! Merges the threads' sorted cursors into one order.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, binary_heap::PeekMut},
};

use spillmap::{Error, Groups, Page, Sorted, combine::Combiner};

use crate::{failure::Result, threads::in_parallel};

type Record<'a> = (&'a [u8], &'a [u8]);

/// Records in the order of their keys' bytes.
pub trait Cursor: Send {
    fn next(&mut self) -> Result<Option<Record<'_>>, Error>;
}

impl<C: Combiner> Cursor for Groups<C> {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>, Error> {
        self.next_record()
    }
}

impl Cursor for Sorted {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>, Error> {
        self.next_record()
    }
}

/// A cursor and its current record. That is a copy, as a cursor lends it only until the next call.
struct Head<C> {
    cursor: C,
    record: Page,
    key_len: usize,
    len: usize,
}

impl<C: Cursor> Head<C> {
    /// Returns whether there was another record.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        let Some((key, value)) = self.cursor.next()? else { return Ok(false) };
        (self.key_len, self.len) = (key.len(), key.len() + value.len());
        self.record[..self.key_len].copy_from_slice(key);
        self.record[self.key_len..self.len].copy_from_slice(value);
        Ok(true)
    }
}

/// Reversed, since a `BinaryHeap` keeps its greatest item on top, and the merge needs the least key.
impl<C> Ord for Head<C> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.record[..other.key_len].cmp(&self.record[..self.key_len])
    }
}

impl<C> PartialOrd for Head<C> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<C> PartialEq for Head<C> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<C> Eq for Head<C> {}

pub struct Merge<C>(BinaryHeap<Box<Head<C>>>);

impl<C: Cursor> Merge<C> {
    /// Takes cursors, each with a buffer that holds any of its records. A cursor does most of its
    /// work before its first record, so those are fetched in parallel.
    pub fn new(cursors: Vec<(C, Page)>) -> Result<Self> {
        let heads = in_parallel(cursors, |(cursor, record)| {
            let mut head = Box::new(Head { cursor, record, key_len: 0, len: 0 });
            Ok(head.advance()?.then_some(head))
        })?;
        Ok(Self(heads.into_iter().flatten().collect()))
    }

    /// Visits the first `limit` records.
    pub fn for_each(
        mut self,
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..limit {
            let Some(mut head) = self.0.peek_mut() else { break };
            let (key, value) = head.record[..head.len].split_at(head.key_len);
            visit(key, value)?;
            if !head.advance()? {
                PeekMut::pop(head);
            }
        }
        Ok(())
    }
}
