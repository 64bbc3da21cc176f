//! The cursor of a finished map.

use core::task::Waker;

use super::{state::State, tables::MapLayout};
use crate::{
    block::{Columns, Fixed, Variable},
    error::Result,
    map::{DefaultHasher, KeyHasher},
    memory::Usage,
    operator::{Cursor, Operator, Step, ready},
};

/// The entries of a [`SpillMap`](crate::SpillMap), in no promised order. It is still a consumer of
/// the pool.
#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
pub struct Entries<H: KeyHasher + Send + 'static = DefaultHasher, L: MapLayout = Variable>(
    pub(super) Cursor<Operator<State<H, L>>>,
);

#[expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]
impl<H: KeyHasher + Send + 'static, L: MapLayout> Entries<H, L> {
    /// The next key and its value, or `None` after the last. It loops over [`step`](Self::step).
    ///
    /// # Errors
    ///
    /// A failure of the store, which every later call returns too.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.0.next_record()
    }

    /// Works towards the next entry, for about `bytes`.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step> {
        self.0.step(bytes, Some(waker))
    }

    /// Waits until the next entry or the end is ready, and yields to other tasks after each step.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub async fn ready(&mut self) -> Result<()> {
        ready(|bytes, waker| self.step(bytes, waker)).await
    }

    /// What the map holds, and what it has spilled and read.
    pub fn usage(&self) -> Usage {
        self.0.origin.usage()
    }
}

impl<H: KeyHasher + Send + 'static, const KEY: usize, const VALUE: usize>
    Entries<H, Fixed<KEY, VALUE>>
{
    /// The next keys and their values, as columns that are never empty, or `None` after the last.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<Columns<'_, KEY, VALUE>>> {
        self.0.next_columns()
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> core::fmt::Debug for Entries<H, L> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Entries").field("usage", &self.usage()).finish()
    }
}
