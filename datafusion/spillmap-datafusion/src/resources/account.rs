//! The one reservation that pays for all that our nodes hold in a DataFusion pool.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};

/// # Invariants
///
/// The reservation is the larger of the bytes in use and the floor.
pub(super) struct Account {
    reservation: MemoryReservation,
    /// The bytes that stay reserved even while unused. Stock nodes cannot be asked to spill, so
    /// without a floor one that filled the pool would keep our operators from starting.
    floor: usize,
    used: Mutex<usize>,
}

impl Account {
    /// Opens the account, with a floor of `floor` bytes if the pool has them.
    pub(super) fn new(pool: &Arc<dyn MemoryPool>, floor: usize) -> Self {
        // Registered as unable to spill, because a `FairSpillPool` caps each consumer that can at
        // an equal part. All our nodes together would get as much as one output of a
        // `RepartitionExec`.
        let reservation = MemoryConsumer::new("Spillmap").with_can_spill(false).register(pool);
        let floor = reservation.try_grow(floor).map_or(0, |()| floor);
        Self { reservation, floor, used: Mutex::new(0) }
    }

    pub(super) fn reserved(&self) -> usize {
        self.reservation.size()
    }

    /// Returns whether the pool has granted `bytes` more.
    pub(super) fn try_charge(&self, bytes: usize) -> bool {
        let mut used = self.used();
        let total = used.saturating_add(bytes);
        let is_granted = self.reservation.try_resize(total.max(self.floor)).is_ok();
        if is_granted {
            *used = total;
        }
        is_granted
    }

    pub(super) fn uncharge(&self, bytes: usize) {
        let mut used = self.used();
        *used -= bytes;
        self.reservation.resize(used.max(self.floor));
    }

    fn used(&self) -> MutexGuard<'_, usize> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
