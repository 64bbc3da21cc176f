//! The options of a pool, and how one is made from them.

use super::{
    Guarded, HostLock, Pool, Shared, SpinLock,
    account::{Account, Kind},
    backend::{self, Backend, IntoAllocator},
    ledger::Ledger,
    pool::Root,
    shared::AnyAllocator,
    sync::{AtomicIsize, AtomicUsize, spin_loop},
};
use crate::{
    Allocator,
    error::{Error, Result, require},
};

/// The options that never change once the pool is made.
pub(super) struct Options {
    pub(super) hash_seed: u64,
    pub(super) page_size: usize,
    pub(super) max_record: Option<usize>,
    pub(super) task_id: Option<fn() -> usize>,
    pub(super) process_id: fn() -> u32,
    pub(super) reclaim_on_request: bool,
}

impl Pool {
    /// Starts the options of a pool of `limit` bytes.
    ///
    /// `hash_seed` keys the default hash function. Make it random if an adversary may choose keys.
    pub fn builder(limit: usize, hash_seed: u64) -> PoolBuilder {
        let page_size = 1 << (limit / 128).clamp(1 << 10, 2 << 20).ilog2();
        let options = Options {
            hash_seed,
            page_size,
            max_record: None,
            task_id: None,
            process_id: || 0,
            reclaim_on_request: true,
        };
        PoolBuilder { limit, options, lock: SpinLock, wait: spin }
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
pub struct PoolBuilder<L = SpinLock, W = fn(u32)> {
    limit: usize,
    options: Options,
    lock: L,
    wait: W,
}

impl<L: HostLock, W: Fn(u32) + Send + Sync + 'static> PoolBuilder<L, W> {
    /// The size that a map's pages grow to: a power of two from 64 bytes to 1 GiB. The default is
    /// about 1/128 of the limit, from 1 KiB to 2 MiB.
    pub fn page_size(self, bytes: usize) -> Self {
        Self { options: Options { page_size: bytes, ..self.options }, ..self }
    }

    /// The longest record of an operator that names no `max_record_bytes` of its own, if that is to
    /// be over the default: 1/64 of the limit, and at most 1 MiB. No record can have 1 GiB.
    ///
    /// Nothing is reserved for it until long records come, so the pool may then refuse one. Only
    /// siblings that pool their rows reserve for the longest at once: name a length for those.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { options: Options { max_record: Some(bytes), ..self.options }, ..self }
    }

    /// The lock around the pool's counters. The default is [`SpinLock`].
    pub fn lock<M: HostLock>(self, lock: M) -> PoolBuilder<M, W> {
        PoolBuilder { limit: self.limit, options: self.options, lock, wait: self.wait }
    }

    /// How to pause while another thread uses a consumer or a store, which may take as long as
    /// I/O. The argument counts the earlier pauses of the same wait. The default spins.
    pub fn wait(self, pause: fn(u32)) -> PoolBuilder<L> {
        self.wait_with(pause)
    }

    /// As [`wait`](Self::wait), for a closure that captures state, such as a scheduler's handle.
    pub fn wait_with<F: Fn(u32) + Send + Sync + 'static>(self, pause: F) -> PoolBuilder<L, F> {
        PoolBuilder { limit: self.limit, options: self.options, lock: self.lock, wait: pause }
    }

    /// Tells one thread or kernel task from another. `spillmap_std::pool_builder` sets this.
    ///
    /// A task that is inside a spill or the store must not start a reclaim, so its requests get only
    /// free memory. Without ids, that holds for all tasks while any one of them is inside.
    pub fn task_id(self, current: fn() -> usize) -> Self {
        Self { options: Options { task_id: Some(current), ..self.options }, ..self }
    }

    /// Tells one process from another, on a host that can `fork`. A [`Spill`](crate::Spill) of this
    /// pool then serves only the process that made it. `spillmap_std::pool_builder` sets this.
    pub fn process_id(self, current: fn() -> u32) -> Self {
        Self { options: Options { process_id: current, ..self.options }, ..self }
    }

    /// Whether a request that does not fit asks consumers to spill. On by default. Turn it off
    /// where an allocation must not do I/O: operators then spill only in their own calls, and in
    /// [`Pool::reclaim`] and [`Pool::set_limit`].
    pub fn reclaim_on_request(self, on: bool) -> Self {
        Self { options: Options { reclaim_on_request: on, ..self.options }, ..self }
    }

    /// Makes the pool on an [`Allocator`], or on a `Box` or `Arc` of one.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`] for a bad page size, [`Error::PoolTooSmall`] if the limit cannot hold
    /// the pool itself, or [`Error::AllocatorRefused`].
    pub fn build<K, A: IntoAllocator<K> + 'static>(self, allocator: A) -> Result<Pool> {
        self.assemble(allocator.into_allocator(), 0, |allocator| {
            Ok(allocator.clone().project(|allocator| backend::find::<A>(allocator)))
        })
    }

    /// As [`build`](Self::build), for an allocator of your own, which `backend` speaks for.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_with<K, B: Backend>(
        self,
        allocator: impl IntoAllocator<K>,
        backend: B,
    ) -> Result<Pool> {
        let bytes = Shared::<B>::bytes_in::<AnyAllocator>();
        self.assemble(allocator.into_allocator(), bytes, |allocator| {
            Ok(Shared::new(backend, allocator)?.project(|backend| backend as &dyn Backend))
        })
    }

    /// Makes the pool. `backend` takes `backend_bytes` from the allocator.
    fn assemble(
        self,
        allocator: impl Allocator + Send + Sync + 'static,
        backend_bytes: usize,
        backend: impl FnOnce(&AnyAllocator) -> Result<Shared<dyn Backend>>,
    ) -> Result<Pool> {
        let Self { limit, options, lock, wait } = self;
        check_page_size(options.page_size)?;

        let (allocator, allocator_bytes) = AnyAllocator::of(allocator)?;
        let own_bytes = allocator_bytes
            + backend_bytes
            + Shared::<(L, W)>::bytes_in::<AnyAllocator>()
            + Shared::<Root>::bytes_in::<AnyAllocator>()
            + Shared::<Account>::bytes_in::<AnyAllocator>();
        if own_bytes > limit {
            return Err(Error::PoolTooSmall { limit, minimum: own_bytes });
        }
        let hooks = Shared::new((lock, wait), &allocator)?;
        let lock = hooks.clone().project(|(lock, _)| lock as &dyn HostLock);
        let root = Root {
            ledger: Guarded::new(Ledger::new(limit, own_bytes), lock),
            options,
            allocator: allocator.clone(),
            backend: backend(&allocator)?,
            secrecy: AtomicIsize::new(0),
            wait: hooks.project(|(_, wait)| wait as &(dyn Fn(u32) + Send + Sync)),
            peak: AtomicUsize::new(own_bytes),
            own_bytes,
        };
        root.backend.limit_changed(0, limit);
        let account = Account::new(Shared::new(root, &allocator)?, "", Kind::Plain);
        Ok(Pool { account: Shared::new(account, &allocator)? })
    }
}

opaque_debug!(PoolBuilder<L, W>);
