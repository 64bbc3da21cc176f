//! The public cursor over an aggregator's groups.

use core::{fmt, task::Waker};

use super::{combine::Combiner, grouping::Grouping, intake::Fold};
use crate::{
    block::{Columns, Fixed, Variable},
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::Usage,
    operator::{Cursor, Step, ready},
};

/// An aggregator's groups. It is still a consumer of the pool.
#[must_use = "groups are given only as the cursor is read"]
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Groups<C: Combiner, H: KeyHasher + Send + 'static = DefaultHasher, L: Fold = Variable>(
    pub(super) Cursor<Grouping<C, H, L>>,
);

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<C: Combiner, H: KeyHasher + Send + 'static, L: Fold> Groups<C, H, L> {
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

    /// What the aggregator holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.0.operator.usage()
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
        f.debug_tuple("Groups").field(&self.0.operator).finish()
    }
}
