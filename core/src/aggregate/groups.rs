//! The public cursor over an aggregator's groups.

use core::{fmt, task::Waker};

use super::{combiner::Combiner, grouping::Grouping, intake::Fold};
use crate::{
    block::{Columns, Fixed, Variable},
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::Usage,
    merge::Origin,
    operator::{Cursor, Step, ready},
};

/// An aggregator's groups. It is still a consumer of the pool.
#[must_use = "groups are given only as the cursor is read"]
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Groups<C: Combiner, H: KeyHasher + Send + 'static = DefaultHasher, L: Fold = Variable>(
    pub(super) Cursor<Origin<Grouping<C, H, L>>>,
);

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Groups<C, H, L> {
    /// Merges the [sorted](crate::Aggregator::finish_sorted) cursors of an aggregator and all its
    /// siblings into one order. They may be given in any order. It needs no further memory.
    ///
    /// ```
    /// use spillmap::{Aggregator, Groups, combine::Count};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
    /// let mut first = Aggregator::new(&pool, &spill, Count)?;
    /// let mut second = first.sibling()?;
    /// first.push_batch([("to", ""), ("be", ""), ("or", "")])?;
    /// second.push_batch([("not", ""), ("to", ""), ("be", "")])?;
    ///
    /// let mut groups = Groups::merge([first.finish_sorted()?, second.finish_sorted()?])?;
    /// let mut counts = String::new();
    /// while let Some((word, count)) = groups.next_record()? {
    ///     counts += &format!("{} {} ", str::from_utf8(word)?, count[0]);
    /// }
    /// assert_eq!(counts, "be 2 not 1 or 1 to 2 ");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Abandoned`](crate::Error::Abandoned) if a sibling's cursor is missing, and
    /// [`BadOption`](crate::Error::BadOption) if there is none, or one is unsorted or of another
    /// aggregator.
    pub fn merge(cursors: impl IntoIterator<Item = Self>) -> Result<Self> {
        Origin::merge(cursors.into_iter().map(|cursor| cursor.0)).map(Self)
    }

    /// Lets another thread share the grouping and sorting behind a [merged](Self::merge) cursor, as
    /// [`Sorted::read_ahead`](crate::Sorted::read_ahead) does.
    pub fn read_ahead(&self) -> impl Future<Output = ()> + Send + use<C, H, L> {
        self.0.origin.read_ahead()
    }

    /// The next key and its state, or `None` at the end. It takes as many [steps](Self::step) as
    /// that needs.
    ///
    /// # Errors
    ///
    /// The call can be repeated after [`WouldBlock`](crate::Error::WouldBlock), while a sibling has
    /// not finished, and after the pool's refusal of room for a state that has grown far longer than
    /// any row. Any other error is final, and every later call returns it:
    /// [`Abandoned`](crate::Error::Abandoned) if a sibling has been dropped, a failure of the store,
    /// or the combiner's refusal of the spilled rows of [some key](Self::failed_key).
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.0.next_record()
    }

    /// Works towards the next group, for about `bytes`.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record), but never `WouldBlock`.
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        self.0.step(bytes, Some(waker))
    }

    /// Waits until the next group or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`step`](Self::step).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// The key whose state grew too large or was refused by the combiner, once the cursor has
    /// failed for that reason.
    pub fn failed_key(&self) -> Option<&[u8]> {
        self.0.failed_key()
    }

    /// What the aggregator holds, and what it has spilled and read. After a [merge](Self::merge)
    /// the figures are sums over the siblings.
    pub fn usage(&self) -> Usage {
        self.0.origin.usage()
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, const KEY: usize, const STATE: usize>
    Groups<C, H, Fixed<KEY, STATE>>
{
    /// The next keys and their states, or `None` at the end. The columns are never empty.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<Columns<'_, KEY, STATE>>> {
        self.0.next_columns()
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> fmt::Debug for Groups<C, H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Groups").field(&self.0.origin).finish()
    }
}
