//! Consumers: values that give memory back when the pool asks.

use core::{
    fmt,
    ops::{Deref, DerefMut},
};

use super::{
    Pool, Shared, Usage,
    account::Kind,
    ledger::Entry,
    lock::Finally,
    shared::Uninit,
    sync::{AtomicUsize, Mutex, Ordering},
    try_lock::{TryLock, WriteGuard},
};
use crate::error::Result;

/// A holder of memory that can give some back, usually by writing it elsewhere.
///
/// Every operator is a consumer, and [`Pool::register`] adds your own. The memory that consumers can
/// spill is divided max-min fairly among them. When a request does not fit, the pool first asks those
/// that are above their share, then the requester, and last the rest.
///
/// ```
/// use spillmap::{Aggregator, MemoryConsumer, Page, Trigger, combine::Count};
///
/// struct Cache(Vec<Page>);
///
/// impl MemoryConsumer for Cache {
///     fn spill(&mut self, _bytes: usize, _trigger: Trigger) -> usize {
///         self.0.pop().map_or(0, |page| page.len())
///     }
/// }
///
/// let pool = spillmap_std::pool(4 << 20)?;
/// let cache = pool.register("cache", |_| Ok(Cache(Vec::new())))?;
/// for _ in 0..60 {
///     // Pages from the consumer's own handle count against its share.
///     let page = cache.pool().optional_page(64 << 10)?;
///     cache.lock().0.push(page);
/// }
///
/// // The aggregator takes its share from the cache.
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut counts = Aggregator::new(&pool, &spill, Count)?;
/// for key in 0..10_000u32 {
///     counts.push(&key.to_le_bytes(), b"")?;
/// }
/// assert!(cache.lock().0.len() < 60);
/// assert_eq!(spill.bytes_written(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait MemoryConsumer: Send + 'static {
    /// Tries to free `bytes`, and returns how many it freed.
    ///
    /// It may be called on any thread, whenever the consumer is not locked. It is called again
    /// while more is needed, unless it freed nothing. Requests that it makes ask no one to spill.
    ///
    /// Only what was charged through the consumer's [own handle](Consumer::pool) counts as freed.
    /// If writing fails, keep the error in the value for its owner to find, and return 0.
    fn spill(&mut self, bytes: usize, trigger: Trigger) -> usize;
}

/// Who asks a [`MemoryConsumer`] to spill.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    name: Option<&'static str>,
    is_self: bool,
}

impl Trigger {
    /// Whether the consumer's own request is the cause.
    pub fn is_self(&self) -> bool {
        self.is_self
    }

    /// The name of the consumer that asks. `None` for the host or a plain map, and where the
    /// request came while this consumer was locked.
    pub fn name(&self) -> Option<&'static str> {
        self.name
    }
}

/// A consumer's value, and what the pool keeps about it.
pub(super) struct Cell<T: ?Sized> {
    pub(super) pool: Pool,
    /// Taken only under the pool's lock.
    pub(super) entry: Mutex<Entry>,
    /// The bytes that it was asked for while locked. It spills them when it is next locked.
    pub(super) owed: AtomicUsize,
    value: TryLock<T>,
}

pub(super) type Link = Shared<Cell<dyn MemoryConsumer>>;

impl<T: MemoryConsumer + ?Sized> Cell<T> {
    pub(super) fn belongs_to(&self, handle: &Pool) -> bool {
        self.pool.account.same_block(&handle.account)
    }

    /// Whether no spill of it has come up empty since `search` began. The pool's lock must be held.
    pub(super) fn may_be_asked(&self, search: u64) -> bool {
        self.entry.with(|entry| entry.found_empty_at < search)
    }

    pub(super) fn is_locked(&self) -> bool {
        self.value.is_locked()
    }

    /// Returns the bytes freed, or `None` if the cell is locked.
    #[inline(always)]
    pub(super) fn try_spill(&self, bytes: usize, requester: &Pool) -> Option<usize> {
        let mut value = self.value.try_write()?;
        Some(self.spill(&mut value, bytes, Some(requester)))
    }

    #[inline(always)]
    fn spill(&self, value: &mut T, bytes: usize, requester: Option<&Pool>) -> usize {
        let (before, is_spilling) = (self.pool.held(), &self.pool.account.is_spilling);
        let _done = Finally(|| is_spilling.store(false, Ordering::Relaxed));
        is_spilling.store(true, Ordering::Relaxed);
        let reported = self.pool.without_reclaim(|| value.spill(bytes, self.trigger(requester)));
        // Measured, so that a consumer that lies cannot keep a request looping.
        self.settle(if reported == 0 { 0 } else { before.saturating_sub(self.pool.held()) })
    }

    fn trigger(&self, requester: Option<&Pool>) -> Trigger {
        let name = requester.map(|pool| pool.account.name).filter(|name| !name.is_empty());
        Trigger { name, is_self: requester.is_some_and(|pool| self.belongs_to(pool)) }
    }

    /// Counts a spill, and takes what it `freed` off `owed`. A spill that frees nothing clears `owed`,
    /// or the consumer would spill in vain at every lock.
    #[inline(never)]
    fn settle(&self, freed: usize) -> usize {
        self.pool.ledger(|ledger| {
            let owed = self.owed.load(Ordering::Relaxed).saturating_sub(freed);
            self.owed.store(if freed == 0 { 0 } else { owed }, Ordering::Relaxed);
            ledger.reclaims += 1;
        });
        // An operator counts its own flushes.
        if freed > 0 && self.pool.account.kind == Kind::Consumer {
            self.pool.count_spill();
        }
        freed
    }

    #[cold]
    fn pay_debt(&self, value: &mut T) {
        while let owed @ 1.. = self.owed.load(Ordering::Relaxed)
            && self.spill(value, owed, None) > 0
        {}
    }
}

/// The owner's handle of a registered [`MemoryConsumer`]. Dropping it drops the value.
pub struct Consumer<T: MemoryConsumer> {
    cell: Shared<Cell<T>>,
}

impl Pool {
    /// Makes a consumer with `make`, and lets the pool ask it to spill.
    ///
    /// `make` gets the consumer's own handle of the pool, as [`Consumer::pool`] does. The pool
    /// sizes a consumer by the pages, reservations and maps made from that handle.
    ///
    /// # Errors
    ///
    /// That of `make`, or of allocating the cell that holds the value.
    pub fn register<T: MemoryConsumer>(
        &self,
        name: &'static str,
        make: impl FnOnce(&Pool) -> Result<T>,
    ) -> Result<Consumer<T>> {
        self.register_as(Kind::Consumer, name, make)
    }

    #[inline(always)]
    pub(super) fn register_as<T: MemoryConsumer>(
        &self,
        kind: Kind,
        name: &'static str,
        make: impl FnOnce(&Pool) -> Result<T>,
    ) -> Result<Consumer<T>> {
        let own = self.open_account(name, kind)?;
        let cell = Uninit::new(self.clone())?;
        Ok(own.install(cell, make(&own)?))
    }

    /// Registers a consumer whose first `reserve_bytes` are [prepaid](Self::prepaid). What `make`
    /// takes is never counted as spillable.
    #[inline(always)]
    pub(crate) fn register_with_reserve<T: MemoryConsumer>(
        &self,
        name: &'static str,
        reserve_bytes: usize,
        mut make: impl FnMut(&Pool) -> Result<T>,
    ) -> Result<Consumer<T>> {
        let own = self.open_account(name, Kind::Operator)?;
        own.prepaid(reserve_bytes, || Ok(own.install(Uninit::new(own.clone())?, make(&own)?)))
    }

    /// Moves `value` into its cell, and adds that to the pool's consumers. Not inlined: the move
    /// copies the value on the stack, and those copies must not lie under a reclaim.
    #[inline(never)]
    fn install<T: MemoryConsumer>(&self, memory: Uninit<Cell<T>>, value: T) -> Consumer<T> {
        self.uncharge(self.draw_prepaid(usize::MAX));
        if self.account.kind == Kind::Operator {
            self.account.reserve.store(self.held(), Ordering::Relaxed);
        }
        let (entry, owed) = (Mutex::new(Entry::default()), AtomicUsize::new(0));
        let cell = Cell { value: TryLock::new(value), pool: self.clone(), entry, owed };
        let consumer = Consumer { cell: memory.share(cell) };
        let link = consumer.link();
        self.ledger(|ledger| ledger.link(link));
        consumer
    }
}

impl<T: MemoryConsumer> Consumer<T> {
    /// The bytes of the cell that holds a `T`.
    pub(crate) const BYTES: usize = Shared::<Cell<T>>::bytes_in::<Pool>();

    /// The handle of the pool whose charges count as this consumer's.
    pub fn pool(&self) -> &Pool {
        &self.cell.pool
    }

    /// This consumer's figures. It does not wait for the value's lock.
    pub fn usage(&self) -> Usage {
        self.pool().own_usage()
    }

    /// Gives the value, and keeps the pool from asking it to spill until the guard is dropped.
    ///
    /// It waits while another thread holds or spills the value, so a second call on the same
    /// thread never returns. If the pool wanted memory while it was locked, it spills first.
    /// A request that it makes while locked asks only the others: on a refusal, spill and retry.
    #[inline]
    pub fn lock(&self) -> ConsumerGuard<'_, T> {
        let mut value = self.pool().wait_for(|| self.cell.value.try_write());
        if self.cell.owed.load(Ordering::Relaxed) > 0 {
            self.cell.pay_debt(&mut value);
        }
        ConsumerGuard(value)
    }

    /// Gives the value if nobody else has it. It neither waits nor spills.
    pub(crate) fn try_lock(&self) -> Option<ConsumerGuard<'_, T>> {
        self.cell.value.try_write().map(ConsumerGuard)
    }

    /// Runs `read` beside other readers.
    pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R
    where
        T: Sync,
    {
        if self.cell.owed.load(Ordering::Relaxed) > 0 {
            drop(self.lock());
        }
        read(&self.pool().wait_for(|| self.cell.value.try_read()))
    }

    fn link(&self) -> Link {
        self.cell.clone().project(|cell| cell as &Cell<dyn MemoryConsumer>)
    }
}

impl<T: MemoryConsumer> Drop for Consumer<T> {
    fn drop(&mut self) {
        let link = self.link();
        self.pool().ledger(|ledger| ledger.unlink(&link));
        drop(link);
        // A reclaim may still be spilling this cell. Wait for it, so that the memory is back on return.
        self.pool().wait_for(|| self.cell.is_unique().then_some(()));
    }
}

impl<T: MemoryConsumer> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, used) = (self.pool().account.name, self.pool().held());
        f.debug_struct("Consumer").field("name", &name).field("used", &used).finish_non_exhaustive()
    }
}

/// A locked consumer, from [`Consumer::lock`].
pub struct ConsumerGuard<'a, T>(WriteGuard<'a, T>);

impl<T> Deref for ConsumerGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for ConsumerGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for ConsumerGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
