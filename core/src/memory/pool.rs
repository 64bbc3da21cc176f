//! The handle of a pool, and what all of its handles share.

use core::{fmt, mem};

use super::{
    Backend, Guarded, HostLock, Page, Request, Shared,
    account::Account,
    builder::Options,
    ledger::Ledger,
    shared::AnyAllocator,
    sync::{AtomicIsize, AtomicUsize, Ordering},
};
use crate::error::{Error, Result};

/// A pool's type-erased lock, which also guards the short sections of other layers.
pub(crate) type PoolLock = Shared<dyn HostLock>;

impl HostLock for PoolLock {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        (**self).with_lock(section);
    }
}

/// What all handles of a pool share.
pub(super) struct Root {
    pub(super) ledger: Guarded<Ledger, PoolLock>,
    pub(super) options: Options,
    pub(super) allocator: AnyAllocator,
    pub(super) backend: Shared<dyn Backend>,
    /// See [`Pool::secrecy`].
    pub(super) secrecy: AtomicIsize,
    pub(super) wait: Shared<dyn Fn(u32) + Send + Sync>,
    pub(super) peak: AtomicUsize,
    /// The bytes of the pool itself.
    pub(super) own_bytes: usize,
}

impl Drop for Root {
    fn drop(&mut self) {
        self.backend.limit_changed(self.ledger.with(|ledger| ledger.limit), 0);
    }
}

/// A hard limit on memory, over an allocator.
///
/// Every byte that spillmap takes is charged to a pool first, the pool's own few hundred included.
/// When a request does not fit, the pool asks its [consumers](crate::MemoryConsumer) to spill.
/// Clones are handles of the same pool.
///
/// `spillmap_std::pool` makes one over the system heap. [`Pool::builder`] takes any allocator.
#[derive(Clone)]
pub struct Pool {
    pub(super) account: Shared<Account>,
}

impl Pool {
    /// The most bytes that may be in use.
    pub fn limit(&self) -> usize {
        self.ledger(|ledger| ledger.limit)
    }

    /// The bytes in use, by all holders together.
    pub fn used(&self) -> usize {
        self.ledger(|ledger| ledger.used)
    }

    /// The most bytes that have been in use at once. A request that was refused does not count.
    pub fn peak(&self) -> usize {
        self.account.root.peak.load(Ordering::Relaxed)
    }

    /// The size that a map's pages grow to.
    pub fn page_size(&self) -> usize {
        self.account.root.options.page_size
    }

    /// Changes the limit, and asks consumers to spill whatever is over it.
    ///
    /// Reserves and plain maps stay, so [`used`](Self::used) can be above the new limit. Nothing
    /// more is granted until it is below.
    pub fn set_limit(&self, limit: usize) {
        let (old, excess) = self.ledger(|ledger| {
            (mem::replace(&mut ledger.limit, limit), ledger.used.saturating_sub(limit))
        });
        self.backend().limit_changed(old, limit);
        self.reclaim(excess);
    }

    /// Takes `bytes` zeroed bytes that the caller cannot do without. Any consumer may be asked to
    /// spill for them.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`] or [`Error::AllocatorRefused`], if consumers cannot make room.
    pub fn page(&self, bytes: usize) -> Result<Page> {
        Page::new(self, bytes, Request::Required)
    }

    /// Takes `bytes` zeroed bytes that the caller can do without, such as for a cache's growth.
    ///
    /// They come from free memory. Through a [consumer's handle](crate::Consumer::pool) they also
    /// come from what others hold above their share, as long as that consumer stays within its own.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`] or [`Error::AllocatorRefused`], if they cannot be had in that way.
    pub fn optional_page(&self, bytes: usize) -> Result<Page> {
        Page::new(self, bytes, Request::Optional)
    }

    /// What [`PoolBuilder::max_record_bytes`](crate::PoolBuilder::max_record_bytes) has set.
    pub(crate) fn max_record(&self) -> Option<usize> {
        self.account.root.options.max_record
    }

    pub(crate) fn hash_seed(&self) -> u64 {
        self.account.root.options.hash_seed
    }

    /// The id of the calling process, as the host tells it.
    pub(crate) fn process_id(&self) -> u32 {
        (self.account.root.options.process_id)()
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.account.root.backend
    }

    /// Positive while the pool's spills must be encrypted, and negative while some are not.
    pub(crate) fn secrecy(&self) -> &AtomicIsize {
        &self.account.root.secrecy
    }

    /// The bytes that a request could have without anyone spilling.
    pub(crate) fn available(&self) -> usize {
        self.ledger(|ledger| ledger.available())
    }

    /// Checks that the limit can hold an operator's reserve, which is a function of the limit.
    /// Returns the limit that it checked.
    pub(crate) fn admit(&self, reserve_under: impl Fn(usize) -> usize) -> Result<usize> {
        /// Covers the operator's account, and a `Spill` handle with its store.
        const HANDLES: usize = 2048;
        let fixed = self.account.root.own_bytes + HANDLES;
        let needed_under = |limit| reserve_under(limit).saturating_add(fixed);
        let limit = self.limit();
        let mut minimum = limit;
        while needed_under(minimum) > minimum {
            minimum = needed_under(minimum);
        }
        if minimum == limit { Ok(limit) } else { Err(Error::PoolTooSmall { limit, minimum }) }
    }

    /// Puts `value` under this pool's host lock.
    pub(crate) fn guard<T>(&self, value: T) -> Guarded<T, PoolLock> {
        Guarded::new(value, self.account.root.ledger.lock().clone())
    }

    /// Tries until `attempt` succeeds, and waits in between as the host likes.
    #[inline]
    pub(crate) fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut attempts = 0u32;
        loop {
            if let Some(success) = attempt() {
                return success;
            }
            self.pause(attempts);
            attempts = attempts.saturating_add(1);
        }
    }

    pub(super) fn pause(&self, attempts: u32) {
        (self.account.root.wait)(attempts);
    }

    pub(super) fn ledger<R>(&self, section: impl FnOnce(&mut Ledger) -> R) -> R {
        self.account.root.ledger.with(section)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pool = f.debug_struct("Pool");
        pool.field("limit", &self.limit()).field("used", &self.used()).finish_non_exhaustive()
    }
}
