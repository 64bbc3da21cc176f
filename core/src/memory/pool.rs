//! The pool: its options, its handle, and the accounts that bytes are charged to.

use core::{fmt, iter};

use super::{
    Guarded, HostLock, Page, Shared, SpinLock,
    backend::{self, Backend},
    ledger::Ledger,
    shared::AnyAllocator,
    sync::{AtomicBool, AtomicIsize, AtomicUsize, Ordering, spin_loop},
};
use crate::{
    Allocator,
    error::{Error, Result, require},
};

/// How hard a request for memory tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    /// Consumers are asked to make room.
    Required,
    /// It takes only what is free. For memory that makes work faster but is not needed.
    IfFree,
}

/// A pool's type-erased lock, which also guards the short sections of other layers.
#[derive(Clone)]
pub(crate) struct PoolLock(Shared<dyn HostLock>);

impl HostLock for PoolLock {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        self.0.with_lock(section);
    }
}

/// What all handles of a pool share.
pub(super) struct Root {
    pub(super) ledger: Guarded<Ledger, PoolLock>,
    pub(super) reclaim_on_request: bool,
    allocator: AnyAllocator,
    backend: Shared<dyn Backend>,
    secrecy: AtomicIsize,
    process_id: fn() -> u32,
    page_size: usize,
    hash_seed: u64,
    wait: fn(u32),
    /// The bytes of the pool itself.
    own_bytes: usize,
}

pub(super) const NOT_PREPAID: usize = usize::MAX;

/// What one holder is charged.
pub(super) struct Account {
    pub(super) root: Shared<Root>,
    pub(super) name: &'static str,
    /// Whether it belongs to a registered consumer, which can spill instead of waiting.
    pub(super) is_consumer: AtomicBool,
    /// What is left of a [prepayment](Pool::prepaid), or [`NOT_PREPAID`].
    pub(super) prepaid: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl Account {
    fn new(root: Shared<Root>, name: &'static str) -> Self {
        let (used, peak) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self {
            root,
            name,
            is_consumer: AtomicBool::new(false),
            prepaid: AtomicUsize::new(NOT_PREPAID),
            used,
            peak,
        }
    }

    pub(super) fn add(&self, bytes: usize) {
        let before = self.used.fetch_add(bytes, Ordering::Relaxed);
        self.peak.fetch_max(before + bytes, Ordering::Relaxed);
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
    /// Starts the options of a pool of `limit` bytes.
    ///
    /// `hash_seed` keys the default hash function. Make it random if an adversary may choose keys.
    pub fn builder(limit: usize, hash_seed: u64) -> PoolBuilder {
        PoolBuilder {
            limit,
            hash_seed,
            page_size: None,
            lock: SpinLock,
            wait: spin,
            process_id: || 0,
            reclaim_on_request: true,
        }
    }

    /// The most bytes that may be in use.
    pub fn limit(&self) -> usize {
        self.ledger(|ledger| ledger.limit)
    }

    /// The bytes in use, by all holders together.
    pub fn used(&self) -> usize {
        self.ledger(|ledger| ledger.used)
    }

    /// The most bytes that have been in use at once.
    pub fn peak(&self) -> usize {
        self.ledger(|ledger| ledger.peak)
    }

    /// The size that a map's pages grow to.
    pub fn page_size(&self) -> usize {
        self.account.root.page_size
    }

    /// Changes the limit, and asks consumers to spill whatever is over it.
    ///
    /// Reserves and plain maps stay, so [`used`](Self::used) can be above the new limit. Nothing
    /// more is granted until it is below.
    pub fn set_limit(&self, limit: usize) {
        let excess = self.ledger(|ledger| {
            ledger.limit = limit;
            ledger.used.saturating_sub(limit)
        });
        self.reclaim(excess);
    }

    /// Takes `bytes` zeroed bytes.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`] or [`Error::AllocatorRefused`], if consumers cannot make room.
    pub fn page(&self, bytes: usize) -> Result<Page> {
        Page::new(self, bytes, Request::Required)
    }

    /// Charges `bytes` that the caller allocates elsewhere.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`], if consumers cannot make room.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.reserve_with(bytes, Request::Required)
    }

    pub(crate) fn reserve_with(&self, bytes: usize, request: Request) -> Result<Reservation> {
        self.charge(bytes, request)?;
        Ok(Reservation { pool: self.clone(), bytes })
    }

    /// What each consumer holds, newest first. Consumers may come and go meanwhile.
    pub fn usage(&self) -> impl Iterator<Item = Usage> {
        let mut below = usize::MAX;
        iter::from_fn(move || {
            self.ledger(|ledger| {
                let cell = ledger.consumers().find(|cell| cell.number() < below)?;
                below = cell.number();
                let Account { name, used, peak, .. } = &*cell.pool.account;
                let (used, peak) = (used.load(Ordering::Relaxed), peak.load(Ordering::Relaxed));
                Some(Usage { name, used, peak })
            })
        })
    }

    pub(crate) fn hash_seed(&self) -> u64 {
        self.account.root.hash_seed
    }

    /// The id of the calling process, as the host tells it.
    pub(crate) fn process_id(&self) -> u32 {
        (self.account.root.process_id)()
    }

    /// Whether the pool's memory is a mapped file.
    pub(crate) fn is_file(&self) -> bool {
        self.account.root.backend.is_file()
    }

    /// Positive while the pool's spills must be encrypted, and negative while some are not.
    pub(crate) fn secrecy(&self) -> &AtomicIsize {
        &self.account.root.secrecy
    }

    /// The bytes that a request could have without anyone spilling.
    pub(crate) fn available(&self) -> usize {
        self.ledger(|ledger| ledger.available(false))
    }

    /// The bytes charged through this handle and its clones.
    pub(crate) fn held(&self) -> usize {
        self.account.used.load(Ordering::Relaxed)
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

    pub(super) fn allocator(&self) -> &AnyAllocator {
        &self.account.root.allocator
    }

    /// A handle of the same pool, whose charges are counted apart.
    pub(super) fn open_account(&self, name: &'static str) -> Result<Self> {
        Ok(Self { account: Shared::new(Account::new(self.account.root.clone(), name), self)? })
    }

    pub(super) fn uncharge(&self, bytes: usize) {
        self.account.used.fetch_sub(bytes, Ordering::Relaxed);
        self.ledger(|ledger| ledger.used -= bytes);
    }

    /// Moves a charge between two accounts. Returns `false` if they are of different pools.
    pub(super) fn move_charge(&self, heir: &Self, bytes: usize) -> bool {
        let same_pool = self.account.root.same_block(&heir.account.root);
        if same_pool {
            self.account.used.fetch_sub(bytes, Ordering::Relaxed);
            heir.account.add(bytes);
        }
        same_pool
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pool = f.debug_struct("Pool");
        pool.field("limit", &self.limit()).field("used", &self.used()).finish_non_exhaustive()
    }
}

fn spin(attempts: u32) {
    let spins = if cfg!(loom) { 1 } else { 1 << attempts.min(10) };
    (0..spins).for_each(|_| spin_loop());
}

pub(crate) fn check_page_size(bytes: usize) -> Result<()> {
    let valid = bytes.is_power_of_two() && (64..=1 << 30).contains(&bytes);
    require(valid, "page_size", "a power of two from 64 bytes to 1 GiB")
}

/// The options of a [`Pool`].
#[must_use]
pub struct PoolBuilder<L = SpinLock> {
    limit: usize,
    hash_seed: u64,
    page_size: Option<usize>,
    lock: L,
    wait: fn(u32),
    process_id: fn() -> u32,
    reclaim_on_request: bool,
}

impl<L: HostLock> PoolBuilder<L> {
    /// The size that a map's pages grow to: a power of two from 64 bytes to 1 GiB. The default is
    /// about 1/128 of the limit, from 1 KiB to 2 MiB.
    pub fn page_size(self, bytes: usize) -> Self {
        Self { page_size: Some(bytes), ..self }
    }

    /// The lock around the pool's counters. The default is [`SpinLock`].
    pub fn lock<M: HostLock>(self, lock: M) -> PoolBuilder<M> {
        let Self { limit, hash_seed, page_size, wait, process_id, reclaim_on_request, .. } = self;
        PoolBuilder { limit, hash_seed, page_size, lock, wait, process_id, reclaim_on_request }
    }

    /// How to pause while another thread uses a consumer or a store, which may take as long as
    /// I/O. The argument counts the earlier pauses of the same wait. The default spins.
    pub fn wait(self, pause: fn(u32)) -> Self {
        Self { wait: pause, ..self }
    }

    /// Tells one process from another, on a host that can `fork`. A [`Spill`](crate::Spill) of this
    /// pool then serves only the process that made it. `spillmap_std::pool_builder` sets this.
    pub fn process_id(self, current: fn() -> u32) -> Self {
        Self { process_id: current, ..self }
    }

    /// Whether a request that does not fit asks consumers to spill. On by default. Turn it off
    /// where an allocation must not do I/O: operators then spill only in their own calls, and in
    /// [`Pool::reclaim`] and [`Pool::set_limit`].
    pub fn reclaim_on_request(self, on: bool) -> Self {
        Self { reclaim_on_request: on, ..self }
    }

    /// Makes the pool.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`] for a bad page size, [`Error::PoolTooSmall`] if the limit cannot hold
    /// the pool itself, or [`Error::AllocatorRefused`].
    pub fn build(self, allocator: impl Allocator + Send + Sync + 'static) -> Result<Pool> {
        let Self { limit, hash_seed, page_size, lock, wait, process_id, reclaim_on_request } = self;
        let page_size = page_size.unwrap_or(1 << (limit / 128).clamp(1 << 10, 2 << 20).ilog2());
        check_page_size(page_size)?;

        let (allocator, allocator_bytes) = AnyAllocator::of(allocator)?;
        let own_bytes = allocator_bytes
            + Shared::<L>::bytes_in::<AnyAllocator>()
            + Shared::<Root>::bytes_in::<AnyAllocator>()
            + Shared::<Account>::bytes_in::<AnyAllocator>();
        if own_bytes > limit {
            return Err(Error::PoolTooSmall { limit, minimum: own_bytes });
        }
        let lock = PoolLock(Shared::new(lock, &allocator)?.project(|lock| lock as &dyn HostLock));
        let root = Root {
            ledger: Guarded::new(Ledger::new(limit, own_bytes), lock),
            reclaim_on_request,
            allocator: allocator.clone(),
            backend: backend::find(allocator.clone()),
            secrecy: AtomicIsize::new(0),
            process_id,
            page_size,
            hash_seed,
            wait,
            own_bytes,
        };
        let account = Account::new(Shared::new(root, &allocator)?, "");
        Ok(Pool { account: Shared::new(account, &allocator)? })
    }
}

impl<L> fmt::Debug for PoolBuilder<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder").field("limit", &self.limit).finish_non_exhaustive()
    }
}

/// What one consumer holds, from [`Pool::usage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The name that it registered with.
    pub name: &'static str,
    /// The bytes that it holds.
    pub used: usize,
    /// The most bytes that it has held at once.
    pub peak: usize,
}

/// A charge for memory that lives outside the pool, from [`Pool::reserve`]. It ends on drop.
#[derive(Debug)]
pub struct Reservation {
    pool: Pool,
    bytes: usize,
}

impl Reservation {
    /// The bytes charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the charge to `bytes`.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`], if it grows and consumers cannot make room. It is then as before.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.pool.charge(more, Request::Required)?,
            None => self.pool.uncharge(self.bytes - bytes),
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.uncharge(self.bytes);
    }
}
