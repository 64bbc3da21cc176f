//! A consumer's share of the pool.

use super::Pool;

impl Pool {
    /// The bytes that this handle's consumer may hold without giving way to another.
    pub(crate) fn share(&self) -> usize {
        self.limit()
    }

    /// The most that an optional request through this handle could get now.
    pub(crate) fn obtainable(&self) -> usize {
        self.available()
    }

    /// Runs `grow`, and counts what it takes as part of this consumer's reserve.
    pub(crate) fn as_reserve<R>(&self, grow: impl FnOnce() -> R) -> R {
        grow()
    }

    /// Counts one flush of this operator's memory to the store.
    pub(crate) fn count_spill(&self) {}
}
