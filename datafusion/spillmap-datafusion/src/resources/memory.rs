//! The spillmap pool that all our nodes on one DataFusion pool share.

use std::{
    fmt::Display,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use datafusion::{
    error::{DataFusionError, Result},
    execution::memory_pool::{MemoryLimit, MemoryPool},
};
use spillmap::{Error, Pool, Reservation};
use spillmap_std::BackendSetting;

use super::{account::Account, allocator::ChargedHeap};

/// Stands for the size of a pool that has no limit, or does not tell it.
const UNLIMITED: usize = usize::MAX / 8;
const MAX_FLOOR_BYTES: usize = 8 << 20;

/// The `Memory` of each DataFusion pool on which our nodes are running. It is global because a
/// `MemoryPool` has no place for state of ours.
static IN_USE: Mutex<Vec<Weak<Memory>>> = Mutex::new(Vec::new());

pub(crate) struct Memory {
    host: Arc<dyn MemoryPool>,
    account: Arc<Account>,
    pool: Pool,
}

/// Our limit in a pool of `size` bytes, of which stock nodes hold `stock_bytes`.
///
/// They cannot ask us to spill, so a third of what they do not hold stays free for them.
fn limit_beside(size: usize, stock_bytes: usize) -> usize {
    (size.saturating_sub(stock_bytes) / 3 * 2).max(size / 4)
}

fn size_of_pool(host: &dyn MemoryPool) -> usize {
    match host.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes.min(UNLIMITED),
        MemoryLimit::Infinite | MemoryLimit::Unknown => UNLIMITED,
    }
}

impl Memory {
    /// The memory that our nodes share in `host`. It is freed, with its reservation, when the last
    /// of them ends.
    pub(super) fn of(host: &Arc<dyn MemoryPool>) -> Result<Arc<Self>> {
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|memory| memory.strong_count() > 0);
        let mut memories = in_use.iter().filter_map(Weak::upgrade);
        if let Some(memory) = memories.find(|memory| Arc::ptr_eq(&memory.host, host)) {
            return Ok(memory);
        }
        let memory = Arc::new(Self::new(host)?);
        in_use.push(Arc::downgrade(&memory));
        Ok(memory)
    }

    fn new(host: &Arc<dyn MemoryPool>) -> Result<Self> {
        let size = size_of_pool(&**host);
        let limit = limit_beside(size, host.reserved());
        let account = Arc::new(Account::new(host, (size / 4).min(MAX_FLOOR_BYTES)));
        let heap = BackendSetting::Heap.allocator(limit)?;
        let pool = spillmap_std::pool_builder(limit)?
            .max_record_bytes(usize::MAX)
            .build(ChargedHeap { heap, account: Arc::clone(&account) })
            .map_err(|error| convert("Spillmap", error, &**host))?;
        Ok(Self { host: Arc::clone(host), account, pool })
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Moves the limit to follow what stock nodes hold. Lowering it makes our operators spill.
    pub(crate) fn leave_room(&self) {
        let stock_bytes = self.host.reserved().saturating_sub(self.account.reserved());
        let limit = limit_beside(size_of_pool(&*self.host), stock_bytes);
        // Small changes are ignored. Stock nodes' queues fill and empty all the time, and following
        // them would cause needless evictions.
        if limit.abs_diff(self.pool.limit()) > limit / 8 {
            self.pool.set_limit(limit);
        }
    }

    /// An empty charge, to be grown with [`Charge::try_grow`].
    pub(crate) fn charge(&self) -> Result<Charge> {
        let reservation = self.pool.reserve(0).map_err(|error| self.error("Spillmap", error))?;
        Ok(Charge { reservation, account: Arc::clone(&self.account) })
    }

    /// An error of the node `name`, as one of DataFusion's kinds.
    pub(super) fn error(&self, name: &str, error: Error) -> DataFusionError {
        convert(name, error, &*self.host)
    }

    /// The error of the node `name` when it cannot have `bytes`.
    pub(super) fn refusal(&self, name: &str, bytes: usize) -> DataFusionError {
        exhausted(name, format_args!("cannot reserve {bytes} bytes"), &*self.host)
    }
}

fn convert(name: &str, error: Error, host: &dyn MemoryPool) -> DataFusionError {
    match error {
        Error::PoolTooSmall { .. }
        | Error::OverBudget { .. }
        | Error::AllocatorRefused { .. }
        | Error::RecordTooLarge { .. } => exhausted(name, error, host),
        _ => DataFusionError::Execution(format!("{name}: {error}")),
    }
}

fn exhausted(name: &str, reason: impl Display, host: &dyn MemoryPool) -> DataFusionError {
    DataFusionError::ResourcesExhausted(format!("{name}: {reason}, in the memory pool {host}"))
}

/// Pays for memory that spillmap does not allocate, such as Arrow's, until it is dropped.
pub(crate) struct Charge {
    reservation: Reservation,
    account: Arc<Account>,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// Grows by `bytes` in both spillmap's pool and DataFusion's, and returns whether both granted
    /// them. If spillmap's is full, its operators spill to make room.
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        let before = self.bytes();
        if self.reservation.resize(before + bytes).is_err() {
            return false;
        }
        let is_granted = self.account.try_charge(bytes);
        if !is_granted {
            let _shrinking_never_fails = self.reservation.resize(before);
        }
        is_granted
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.uncharge(self.bytes());
    }
}
