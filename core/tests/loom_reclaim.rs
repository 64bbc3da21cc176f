//! Every interleaving of a reclaim with a consumer's use and drop. Run by `.ci/loom`.

#![cfg(loom)]

use loom::{cell::UnsafeCell, sync::Arc, thread};
use spillmap::{Consumer, MemoryConsumer, Page, Pool, Trigger};
use spillmap_test_support::FailingAllocator;

const PAGE_BYTES: usize = 4096;

/// Its pages are in loom's cell, which reports any two accesses that nothing orders.
struct Holder(UnsafeCell<Vec<Page>>);

impl Holder {
    fn pages<R>(&mut self, access: impl FnOnce(&mut Vec<Page>) -> R) -> R {
        #[allow(unsafe_code)]
        // SAFETY: `&mut self` is exclusive, if the lock under test works.
        self.0.with_mut(|pages| access(unsafe { &mut *pages }))
    }
}

impl MemoryConsumer for Holder {
    fn spill(&mut self, _bytes: usize, _trigger: Trigger) -> usize {
        self.pages(Vec::pop).map_or(0, |page| page.len())
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.pages(Vec::clear);
    }
}

fn holder(pool: &Pool) -> Consumer<Holder> {
    let make = |pool: &Pool| Ok(Holder(UnsafeCell::new(vec![pool.page(PAGE_BYTES)?])));
    pool.register("holder", make).unwrap()
}

fn task_id() -> usize {
    loom::thread_local!(static PLACE: u8 = 0);
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}

/// Explores `test`, which must leave the pool as it found it.
fn explore(preemptions: usize, test: impl Fn(&Pool) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    model.check(move || {
        let allocator = FailingAllocator::default();
        let pool = Pool::builder(1 << 20, 1).task_id(task_id).build(allocator.clone()).unwrap();
        let baseline = pool.used();
        test(&pool);
        assert_eq!((pool.used(), pool.usage().count()), (baseline, 1));
        drop(pool);
        assert_eq!(allocator.live_bytes(), 0);
    });
}

fn reclaimer(pool: &Pool) -> thread::JoinHandle<usize> {
    let pool = pool.clone();
    thread::spawn(move || pool.reclaim(1))
}

#[test]
fn a_reclaim_spills_a_consumer_in_use_now_or_at_its_next_call() {
    explore(3, |pool| {
        let holder = holder(pool);
        let reclaimer = reclaimer(pool);
        holder.lock().pages(|pages| pages.iter_mut().for_each(|page| page[0] = 1));
        assert!([0, PAGE_BYTES].contains(&reclaimer.join().unwrap()));
        assert_eq!(holder.lock().pages(|pages| pages.len()), 0);
    });
}

#[test]
fn a_consumers_memory_is_back_when_its_drop_returns_even_during_a_reclaim() {
    explore(3, |pool| {
        let baseline = pool.used();
        let holder = holder(pool);
        let reclaimer = reclaimer(pool);
        drop(holder);
        assert_eq!(pool.used(), baseline);
        reclaimer.join().unwrap();
    });
}

#[test]
fn two_consumers_that_ask_for_each_others_memory_both_finish() {
    explore(2, |pool| {
        let holders = Arc::new([holder(pool), holder(pool)]);
        pool.set_limit(pool.used());
        let grow = |holder: &Consumer<Holder>| {
            let mut guard = holder.lock();
            let page = holder.pool().page(PAGE_BYTES);
            guard.pages(|pages| pages.extend(page));
        };
        let other = holders.clone();
        let other = thread::spawn(move || grow(&other[1]));
        grow(&holders[0]);
        other.join().unwrap();

        assert_eq!(pool.peak(), pool.limit());
        // Nothing is left claimed or marked, so both pages can still be had.
        pool.page(2 * PAGE_BYTES).unwrap();
    });
}

#[test]
fn two_reclaims_at_once_take_different_victims() {
    explore(2, |pool| {
        let _holders = [holder(pool), holder(pool)];
        let other = reclaimer(pool);
        assert_eq!((pool.reclaim(1), other.join().unwrap()), (PAGE_BYTES, PAGE_BYTES));
    });
}

#[test]
fn a_request_is_granted_beside_another_tasks_reclaim() {
    explore(2, |pool| {
        let _holders = [holder(pool), holder(pool)];
        pool.set_limit(pool.used());
        let other = reclaimer(pool);
        let _page = pool.page(PAGE_BYTES).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn what_a_request_has_freed_goes_to_no_later_one() {
    explore(2, |pool| {
        let holder = holder(pool);
        pool.set_limit(pool.used());
        let rival = pool.clone();
        let rival = thread::spawn(move || rival.optional_page(PAGE_BYTES));
        let page = pool.page(PAGE_BYTES);
        assert!(rival.join().unwrap().is_err() && page.is_ok());
        drop(holder);
    });
}
