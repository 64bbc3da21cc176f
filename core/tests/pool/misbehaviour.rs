//! Consumers and host locks that lie, panic, call back into the pool or are forgotten.

use std::{
    alloc::Layout,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::NonNull,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use fastrand::Rng;
use spillmap::{
    AllocError, Allocator, Error, Exchange, ExchangeStrategy, HostLock, Pool, Spill, SpillStore,
    StoreError,
};
use spillmap_test_support::{
    FailingAllocator, FailingStore, Rig,
    map_model::{self, Op, Options},
};

use crate::{KIB, Log, free_one, holder, leave_free};

#[test]
fn what_a_consumer_claims_to_have_freed_is_not_believed() {
    let rig = Rig::new(1 << 20);
    let _boaster = holder(&rig.pool, "boaster", &[50], |_, _| usize::MAX);
    let _exaggerator =
        holder(&rig.pool, "exaggerator", &[10; 3], |pages, by| free_one(pages, by) * 99);
    leave_free(&rig.pool, 0);
    assert_eq!(rig.pool.reclaim(15 * KIB), 20 * KIB);
    assert!(matches!(rig.pool.page(40 * KIB), Err(Error::OverBudget { .. })));
}

#[test]
fn a_consumer_that_takes_back_what_it_frees_cannot_keep_a_request_going() {
    let rig = Rig::new(1 << 20);
    let handle = Arc::new(Mutex::new(None::<Pool>));
    let own = handle.clone();
    let greedy = holder(&rig.pool, "greedy", &[10; 3], move |pages, by| {
        let freed = free_one(pages, by);
        pages.extend(own.lock().unwrap().as_ref().unwrap().page(freed));
        freed
    });
    *handle.lock().unwrap() = Some(greedy.pool().clone());
    assert_eq!(rig.pool.reclaim(usize::MAX), 0);
}

#[test]
fn a_spill_that_calls_the_pool_asks_no_one_else() {
    let (rig, log) = (Rig::new(1 << 20), Log::default());
    let _bystander = log.holder(&rig.pool, "bystander", &[30]);
    let pool = rig.pool.clone();
    let _caller = holder(&rig.pool, "caller", &[50], move |pages, by| {
        assert!(pool.page(20 * KIB).is_err());
        assert_eq!((pool.reclaim(usize::MAX), pool.usage().count()), (0, 3));
        free_one(pages, by)
    });
    leave_free(&rig.pool, 0);
    rig.pool.page(10 * KIB).unwrap();
    assert_eq!(log.names(), [""; 0]);
}

#[test]
fn a_spill_may_drop_another_consumer() {
    let rig = Rig::new(1 << 20);
    let mut child = Some(holder(&rig.pool, "child", &[50], free_one));
    let _parent =
        holder(&rig.pool, "parent", &[70], move |_, _| child.take().map_or(0, |_| 50 * KIB));
    leave_free(&rig.pool, 0);
    rig.pool.page(10 * KIB).unwrap();
    assert_eq!(rig.pool.usage().count(), 2);
}

#[test]
fn a_panic_in_a_spill_leaves_the_pool_whole() {
    let rig = Rig::new(1 << 20);
    let mut panics = true;
    let holder = holder(&rig.pool, "holder", &[10; 3], move |pages, by| {
        assert!(!mem::take(&mut panics), "in a spill");
        free_one(pages, by)
    });
    leave_free(&rig.pool, 0);
    assert!(catch_unwind(AssertUnwindSafe(|| rig.pool.page(20 * KIB))).is_err());
    assert_eq!(holder.lock().pages.len(), 3);
    // The request that unwound claims nothing any more, even from a consumer.
    holder.pool().page(30 * KIB).unwrap();
}

#[test]
fn a_registration_that_fails_or_panics_leaves_nothing() {
    let rig = Rig::new(64 * KIB);
    let refused = rig.pool.register::<crate::Holder>("refused", |pool| {
        let _first = pool.page(40 * KIB)?;
        Err(pool.page(40 * KIB).unwrap_err())
    });
    assert!(matches!(refused, Err(Error::OverBudget { .. })));
    let panicking =
        || rig.pool.register::<crate::Holder>("panicking", |pool| panic!("{:?}", pool.page(KIB)));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!(rig.pool.used(), rig.baseline);
}

#[test]
fn forgotten_guards_and_consumers_hang_nothing() {
    // Leaked on purpose, and kept reachable for leak checkers.
    static POOL: OnceLock<Pool> = OnceLock::new();
    let pool = POOL
        .get_or_init(|| Pool::builder(64 * KIB, 1).wait(|_| {}).build(spillmap_std::Heap).unwrap());
    mem::forget(holder(pool, "forgotten", &[20], free_one));
    let locked = holder(pool, "locked for good", &[30], free_one);
    mem::forget(locked.lock());

    assert!(pool.page(25 * KIB).is_ok());
    assert!(pool.page(60 * KIB).is_err());
    drop(locked);
    assert!(pool.page(60 * KIB).is_ok());
}

/// A host lock that is a closure.
struct Lock<F>(F);

impl<F: Fn(&mut dyn FnMut()) + Send + Sync + 'static> HostLock for Lock<F> {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        self.0(section);
    }
}

fn run_the_model(pool: &Pool, spill: &Spill) {
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let options = Options::random(&mut random);
        map_model::run(pool, spill, options, (0..300).map(|_| Op::random(&mut random)));
    }
    assert!(spill.bytes_read() > 0);
}

#[test]
fn a_host_lock_that_skips_repeats_or_fails_to_exclude_keeps_the_books_right() {
    for runs in 0..3 {
        let lock = Lock(move |section: &mut dyn FnMut()| (0..runs).for_each(|_| section()));
        let pool = Pool::builder(1 << 20, 1).lock(lock).build(spillmap_std::Heap).unwrap();
        let baseline = pool.used();
        run_the_model(&pool, &Spill::new(&pool, FailingStore::default()).unwrap());
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..20_000).for_each(|_| drop(pool.reserve(10).unwrap())));
            }
        });
        assert_eq!(pool.used(), baseline);
    }
}

#[test]
fn a_host_lock_that_panics_at_any_call_causes_no_bad_free() {
    // A panic may leak, so the pools are kept reachable for leak checkers.
    static POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());
    for (call, runs_section) in (0..).flat_map(|call| [(call, false), (call, true)]) {
        let calls = AtomicUsize::new(0);
        let lock = Lock(move |section: &mut dyn FnMut()| {
            let panics = calls.fetch_add(1, Relaxed) == call;
            if runs_section || !panics {
                section();
            }
            assert!(!panics, "in the lock");
        });
        let allocator = FailingAllocator::default();
        let pool = Pool::builder(32 * KIB, 1).lock(lock).build(allocator.clone()).unwrap();
        POOLS.lock().unwrap().push(pool.clone());
        let work = || {
            let _holder = holder(&pool, "holder", &[10; 2], free_one);
            pool.page(20 * KIB).unwrap();
        };
        if catch_unwind(AssertUnwindSafe(work)).is_ok() {
            assert!(call > 10);
            break;
        }
        pool.reclaim(usize::MAX);
        assert!(allocator.live_bytes() <= pool.used());
    }
}

static LOCKED: AtomicBool = AtomicBool::new(false);

fn assert_unlocked() {
    assert!(!LOCKED.load(Relaxed), "foreign code runs under the pool's lock");
}

/// An allocator or a store that checks the lock at each call, and at its drop.
struct Watched<T>(T);

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        assert_unlocked();
    }
}

#[allow(unsafe_code)]
// SAFETY: every block is the inner allocator's.
unsafe impl Allocator for Watched<FailingAllocator> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        assert_unlocked();
        self.0.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        assert_unlocked();
        // SAFETY: as the caller promises.
        unsafe { self.0.deallocate(start, layout) }
    }
}

impl SpillStore for Watched<FailingStore> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        assert_unlocked();
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        assert_unlocked();
        self.0.write_at(offset, bytes)
    }

    fn discard(&self, _offset: u64, _len: u64) {
        assert_unlocked();
    }
}

#[test]
fn no_allocation_io_callback_or_second_section_runs_under_the_hosts_lock() {
    let lock = Lock(|section: &mut dyn FnMut()| {
        assert!(!LOCKED.swap(true, Relaxed), "sections nest");
        section();
        LOCKED.store(false, Relaxed);
    });
    let builder = Pool::builder(1 << 20, 1).lock(lock).wait(|_| assert_unlocked());
    let pool = builder.build(Watched(FailingAllocator::default())).unwrap();
    let spill = Spill::new(&pool, Watched(FailingStore::default())).unwrap();
    let watched = Watched(());
    let holder = holder(&pool, "holder", &[1; 100], move |pages, by| {
        let _dropped_with_the_consumer = &watched;
        assert_unlocked();
        free_one(pages, by)
    });
    run_the_model(&pool, &spill);
    assert!(holder.lock().pages.len() < 100);

    // An exchange starts its spills under the lock, and ends them outside it.
    for strategy in [ExchangeStrategy::Full, ExchangeStrategy::Selective] {
        let builder = Exchange::builder(&pool, &spill, 1).strategy(strategy);
        let (mut writer, exchange) = builder.buffers(4).buffer_bytes(64).build().unwrap();
        (0..20).for_each(|number| writer.write(0, &[number; 64]).unwrap());
        writer.finish().unwrap();
        let mut reader = exchange.reader(0).unwrap();
        for number in 0..20 {
            assert_eq!(*spillmap_std::read(&mut reader).unwrap().unwrap(), [number; 64]);
        }
        assert!(exchange.bytes_from_store() > 0);
    }
}
