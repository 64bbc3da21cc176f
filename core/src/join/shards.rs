//! The tables of the build side, one for each shard.
//!
//! While siblings build, each table has a lock of its own, so that they insert at the same time
//! under the cell's read lock. The locks go when the build side ends, and lookups pay nothing for them.

use super::{
    router::MAX_SHARDS,
    table::{BuildTable, MIN_FIRST_BYTES},
};
use crate::{
    block::Layout,
    error::Result,
    memory::{Pool, PoolVec, Request, TryLock},
};

/// One of the two vectors has the tables, and the other is empty.
pub(super) struct Shards<T> {
    pub(super) tables: PoolVec<T>,
    pub(super) locked: PoolVec<TryLock<T>>,
}

impl<T> Shards<T> {
    #[inline(never)]
    pub(super) fn new<L: Layout>(pool: &Pool, count: usize) -> Result<Self>
    where
        T: BuildTable<L>,
    {
        debug_assert!(count <= MAX_SHARDS);
        let mut tables = PoolVec::with_capacity(pool, count, Request::Required)?;
        for _ in 0..count {
            T::make(pool, MIN_FIRST_BYTES, count, |table| tables.push_within_capacity(table))?;
        }
        Ok(Self { tables, locked: PoolVec::default() })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.tables.len() + self.locked.len()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, shard: usize) -> &mut T {
        self.tables.get_mut(shard).unwrap_or_else(|| self.locked[shard].get_mut())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.tables.iter_mut().chain(self.locked.iter_mut().map(TryLock::get_mut))
    }

    /// Puts each table behind a lock, unless that has been done.
    #[inline(never)]
    pub(super) fn add_locks(&mut self, pool: &Pool) -> Result<()> {
        if self.locked.is_empty() {
            self.locked = PoolVec::with_capacity(pool, self.tables.len(), Request::Required)?;
            while let Some(table) = self.tables.pop() {
                self.locked.push_within_capacity(TryLock::new(table));
            }
            self.locked.reverse();
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn remove_locks(&mut self) {
        self.locked.reverse();
        while let Some(table) = self.locked.pop() {
            self.tables.push_within_capacity(table.into_inner());
        }
    }
}
