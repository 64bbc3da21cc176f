//! The sorter's cursor.

use core::{fmt, task::Waker};

use super::sorting::Sorting;
use crate::{
    block::{Columns, Fixed, Layout, Variable},
    error::Result,
    memory::Usage,
    operator::{Cursor, Step, ready},
};

/// A sorter's records, in order. It is still a consumer of the pool.
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Sorted<L: Layout = Variable>(pub(super) Cursor<Sorting<L>>);

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> Sorted<L> {
    /// The next key and value, or `None` at the end. It takes as many [steps](Self::step) as that
    /// needs.
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.0.next_record()
    }

    /// Works towards the next record, for about `bytes`.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        self.0.step(bytes, Some(waker))
    }

    /// Waits until the next record or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the sorter holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.0.operator.usage()
    }
}

impl<const KEY: usize, const VALUE: usize> Sorted<Fixed<KEY, VALUE>> {
    /// The next keys and their values, or `None` at the end. The columns are never empty.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<Columns<'_, KEY, VALUE>>> {
        self.0.next_columns()
    }
}

impl<L: Layout> fmt::Debug for Sorted<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sorted").field(&self.0.operator).finish()
    }
}
