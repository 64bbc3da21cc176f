//! Reclaims that overlap with other tasks' calls, and ones that would nest.

use std::{
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use spillmap::{Consumer, Pool, Sorter, Spill, SpillStore, StoreError};
use spillmap_std::Heap;
use spillmap_test_support::{FailingStore, Rig};

use crate::{Holder, KIB, free_one, holder, leave_free};

/// A consumer that meets the test at `gate` when its first spill begins, and again before it ends.
fn slow_holder(pool: &Pool, kib: &[usize], gate: &Arc<Barrier>) -> Consumer<Holder> {
    let mut gate = Some(gate.clone());
    holder(pool, "slow", kib, move |pages, by| {
        gate.take().map(|gate| (gate.wait(), gate.wait()));
        free_one(pages, by)
    })
}

/// Runs `meanwhile` while another thread's reclaim is inside a slow holder.
fn during_a_reclaim<R>(pool: &Pool, gate: &Barrier, meanwhile: impl FnOnce() -> R) -> R {
    thread::scope(|scope| {
        scope.spawn(|| pool.reclaim(1));
        gate.wait();
        meanwhile()
    })
}

#[test]
fn other_tasks_take_other_victims_and_learn_that_the_last_is_busy() {
    let (rig, gate) = (Rig::new(1 << 20), Arc::new(Barrier::new(2)));
    let _slow = slow_holder(&rig.pool, &[10], &gate);
    let [_large, small] = [&[10; 8][..], &[]].map(|kib| holder(&rig.pool, "", kib, free_one));
    leave_free(&rig.pool, 0);
    let (pages, reclaims, reclaimable) = during_a_reclaim(&rig.pool, &gate, || {
        let pages = [rig.pool.page(10 * KIB), small.pool().optional_page(10 * KIB)];
        let are_granted = pages.map(|page| page.is_ok());
        let reclaims = [1, usize::MAX, 1].map(|bytes| rig.pool.try_reclaim(bytes));
        let reclaimable = rig.pool.reclaimable();
        gate.wait();
        (are_granted, reclaims.map(|done| (done.freed / KIB, done.is_busy)), reclaimable)
    });
    assert_eq!((pages, reclaimable), ([true; 2], 10 * KIB));
    assert_eq!(reclaims, [(10, false), (50, true), (0, true)]);
    let last = rig.pool.try_reclaim(1);
    assert_eq!((last.freed, last.is_busy), (0, false));
}

#[test]
fn a_request_waits_for_the_only_victim_to_end_its_spill_for_another_task() {
    let gate = Arc::new(Barrier::new(2));
    let opener = gate.clone();
    // The spill outlasts the patience that a request has with a consumer that is merely locked.
    let pause = move |pauses| match pauses {
        ..500 => {}
        500 => drop(opener.wait()),
        _ => thread::sleep(std::time::Duration::from_millis(1)),
    };
    let pool = spillmap_std::pool_builder(1 << 20).unwrap().wait_with(pause).build(Heap).unwrap();
    let _slow = slow_holder(&pool, &[10; 8], &gate);
    let asker = holder(&pool, "asker", &[], free_one);
    leave_free(&pool, 0);
    during_a_reclaim(&pool, &gate, || asker.pool().optional_page(30 * KIB)).unwrap();
}

#[test]
fn without_task_ids_a_request_during_any_reclaim_is_refused_at_once() {
    let pool = Pool::builder(1 << 20, 1).wait(|_| panic!("it waits")).build(Heap).unwrap();
    let gate = Arc::new(Barrier::new(2));
    let _holders = [slow_holder(&pool, &[10], &gate), holder(&pool, "idle", &[50], free_one)];
    leave_free(&pool, 0);
    let outcome = during_a_reclaim(&pool, &gate, || {
        (pool.page(KIB).is_ok(), pool.try_reclaim(1).is_busy, gate.wait())
    });
    assert_eq!((outcome.0, outcome.1), (false, true));
}

#[test]
fn a_request_from_inside_a_spill_is_refused_at_once() {
    for has_ids in [false, true] {
        let options = Pool::builder(1 << 20, 1).wait(|_| panic!("it waits for itself"));
        let pool = if has_ids { options.task_id(|| 7) } else { options }.build(Heap).unwrap();
        let handle = pool.clone();
        let _holder = holder(&pool, "holder", &[10; 5], move |pages, by| {
            assert!(handle.page(40 * KIB).is_err());
            free_one(pages, by)
        });
        leave_free(&pool, 0);
        pool.page(30 * KIB).unwrap();
    }
}

/// A store whose driver has a lock, and allocates under it on a host that is short of memory.
struct Allocating {
    store: Mutex<FailingStore>,
    pool: Pool,
    busy_reclaims: Arc<AtomicUsize>,
}

impl Allocating {
    fn enter<R>(&self, call: impl FnOnce(&FailingStore) -> R) -> R {
        let store = self.store.try_lock().expect("the store is entered twice");
        assert!(self.pool.page(self.pool.limit() - self.pool.used() + 1).is_err());
        self.busy_reclaims.fetch_add(self.pool.try_reclaim(usize::MAX).is_busy.into(), Relaxed);
        call(&store)
    }
}

impl SpillStore for Allocating {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.enter(|store| store.read_at(offset, buffer))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.enter(|store| store.write_at(offset, bytes))
    }

    fn prefetch(&self, _offset: u64, _len: u64) {
        self.enter(|_| {});
    }

    fn discard(&self, _offset: u64, _len: u64) {
        self.enter(|_| {});
    }
}

#[test]
fn a_store_that_allocates_starts_no_spill_into_itself() {
    const KEYS: u32 = 20_000;
    for options in [Pool::builder(512 * KIB, 1), Pool::builder(512 * KIB, 1).task_id(|| 7)] {
        let pool = options.wait(|_| panic!("it waits for itself")).build(Heap).unwrap();
        let busy = Arc::new(AtomicUsize::new(0));
        let store =
            Allocating { store: Mutex::default(), pool: pool.clone(), busy_reclaims: busy.clone() };
        let spill = Spill::new(&pool, store).unwrap();
        let mut sorters = [(); 2].map(|()| Sorter::new(&pool, &spill).unwrap());
        for key in (0..KEYS).rev() {
            sorters
                .iter_mut()
                .for_each(|sorter| sorter.push(&key.to_be_bytes(), &[0; 40]).unwrap());
        }
        for sorter in sorters {
            let mut sorted = sorter.finish().unwrap();
            for key in 0..KEYS {
                assert_eq!(sorted.next_record().unwrap().unwrap().0, key.to_be_bytes());
            }
        }
        assert!(busy.load(Relaxed) > 0);
    }
}
