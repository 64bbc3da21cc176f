//! The sorter's cursor.

use core::{fmt, task::Waker};

use super::sorting::Sorting;
use crate::{
    block::{Columns, Fixed, Layout, Variable},
    error::Result,
    memory::Usage,
    merge::Origin,
    operator::{Cursor, Step, ready},
};

/// A sorter's records, in order. It is still a consumer of the pool.
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Sorted<L: Layout = Variable>(pub(super) Cursor<Origin<Sorting<L>>>);

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<L: Layout> Sorted<L> {
    /// Merges the cursors of a sorter and all its [siblings](crate::Sorter::sibling), given in any order.
    /// A [limit](crate::SorterBuilder::limit) holds for the whole. It needs no further memory.
    ///
    /// # Errors
    ///
    /// [`Abandoned`](crate::Error::Abandoned) if a sibling's cursor is missing, and
    /// [`BadOption`](crate::Error::BadOption) if there is none, or one of another sorter.
    pub fn merge(cursors: impl IntoIterator<Item = Self>) -> Result<Self> {
        Origin::merge(cursors.into_iter().map(|cursor| cursor.0)).map(Self)
    }

    /// Lets another thread share the work of a [merged](Self::merge) cursor. The future takes one
    /// step of some sibling at each poll. Run one on each spare core, up to one for each sibling.
    ///
    /// It ends when the cursor has ended, failed or been dropped, so drop a cursor that is read only
    /// in part before you wait for it. For a cursor that is not merged it ends at once. Errors come
    /// from the cursor, which gives the same records whether the future is run, dropped or neither.
    ///
    /// Records that have been read ahead take free memory, 3/16 of the limit at most, and
    /// cannot be spilled.
    pub fn read_ahead(&self) -> impl Future<Output = ()> + Send + use<L> {
        self.0.origin.read_ahead()
    }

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

    /// What the sorter holds, and what it has spilled and read. After a [merge](Self::merge) the
    /// figures are sums over the siblings.
    pub fn usage(&self) -> Usage {
        self.0.origin.usage()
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
        f.debug_tuple("Sorted").field(&self.0.origin).finish()
    }
}
