//! A pool and a spill over the failing allocator and store, which check at the end that nothing
//! is left.

use spillmap::{Pool, PoolBuilder, Spill, SpillBuilder};

use crate::{FailingAllocator, FailingStore};

/// Everything that an operator needs. Dropping it asserts that the pool is as it began, that the
/// allocator never held more than was charged, and that the store is empty.
#[derive(Debug)]
pub struct Rig {
    /// The pool.
    pub pool: Pool,
    /// The spill handle.
    pub spill: Spill,
    /// What the pool allocates from.
    pub allocator: FailingAllocator,
    /// What is spilled to.
    pub store: FailingStore,
    /// The bytes of the pool and the handle themselves.
    pub baseline: usize,
}

impl Rig {
    /// A rig with the default options.
    pub fn new(limit: usize) -> Self {
        Self::with(Pool::builder(limit, 1), Spill::builder(), FailingStore::default())
    }

    /// A rig with the given options.
    pub fn with(pool: PoolBuilder, spill: SpillBuilder, store: FailingStore) -> Self {
        Self::build(pool.wait(|_| std::thread::yield_now()).task_id(thread_id), spill, store)
    }

    /// As [`with`](Self::with), for calls that are made one at a time. A wait could then only be
    /// for the caller itself, so it panics.
    pub fn without_waits(pool: PoolBuilder, spill: SpillBuilder, store: FailingStore) -> Self {
        Self::build(pool.wait(|_| panic!("a call waits for itself")), spill, store)
    }

    fn build(pool: PoolBuilder, spill: SpillBuilder, store: FailingStore) -> Self {
        let allocator = FailingAllocator::default();
        let pool = pool.build(allocator.clone()).unwrap();
        let spill = spill.plain().build(&pool, store.clone()).unwrap();
        Self { baseline: pool.used(), pool, spill, allocator, store }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.pool.used(), self.baseline, "bytes are still charged");
            assert!(self.allocator.live_bytes() <= self.baseline, "bytes are still allocated");
            assert!(self.allocator.peak_bytes() <= self.pool.peak(), "bytes were not charged");
            assert_eq!(self.pool.usage().count(), 1, "a consumer is still registered");
            assert_eq!(self.store.held_bytes(), 0, "the store is not empty");
        }
    }
}

fn thread_id() -> usize {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}
