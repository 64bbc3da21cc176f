//! Keeps rows that are meant to be encrypted from reaching a disk in plain text.
//!
//! There are two ways past a key. The pool's memory may itself be a file. Or a spill with no key
//! may serve a pool whose manager has one; each of those two holds a [`Secrecy`] on the pool, and
//! whichever comes second is refused.

use crate::{
    error::{Result, require},
    memory::{Pool, sync::Ordering},
};

/// Refuses a pool that would write a key, or the rows that it is for, to a file.
pub(super) fn admit_key(pool: &Pool) -> Result<()> {
    require(!pool.backend().is_file(), "key", "left out in a pool whose memory is a mapped file")
}

/// One count in [`Pool::secrecy`], which is undone on drop.
pub(crate) struct Secrecy {
    pool: Pool,
    /// 1 for a manager with a key, and -1 for a use of a spill with none.
    count: isize,
}

impl Secrecy {
    /// For a manager with a key.
    pub(crate) fn keyed(pool: &Pool) -> Result<Self> {
        Self::new(pool, 1)
    }

    /// For a spill with no key, in its own pool and in that of each operator that uses it.
    pub(super) fn unkeyed(pool: &Pool) -> Result<Self> {
        Self::new(pool, -1)
    }

    fn new(pool: &Pool, count: isize) -> Result<Self> {
        let add = |total: isize| (total.signum() != -count).then(|| total + count);
        let added = pool.secrecy().fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        const EXPECTED: &str = "given to every Spill beside a manager that has one: use \
            `SerializerManager::spill`, or ask for `SpillBuilder::plain`";
        require(added.is_ok(), "key", EXPECTED)?;
        Ok(Self { pool: pool.clone(), count })
    }
}

impl Clone for Secrecy {
    fn clone(&self) -> Self {
        self.pool.secrecy().fetch_add(self.count, Ordering::Relaxed);
        Self { pool: self.pool.clone(), count: self.count }
    }
}

impl Drop for Secrecy {
    fn drop(&mut self) {
        self.pool.secrecy().fetch_sub(self.count, Ordering::Relaxed);
    }
}
