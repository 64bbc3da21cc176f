//! Who is asked to spill, and when.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
};

use spillmap::{Aggregator, Error, Pool, Sorter, combine::Count};
use spillmap_test_support::{Plan, Rig};

use crate::{KIB, Log, free_one, holder, leave_free, rig};

#[test]
fn the_hosts_victim_is_the_smallest_that_covers_the_shortfall_else_the_largest_as_in_spark() {
    for (request, victims) in
        [(80, &["80"][..]), (10, &["20"]), (20, &["20"]), (21, &["80"]), (90, &["80", "20"])]
    {
        let (rig, log) = (Rig::new(1 << 20), Log::default());
        let _holders = [log.holder(&rig.pool, "20", &[20]), log.holder(&rig.pool, "80", &[80])];
        rig.pool.reclaim(request * KIB);
        assert_eq!(log.names(), victims);
    }
}

#[test]
fn those_above_their_share_give_way_then_the_requester_then_the_rest_and_all_learn_who_asks() {
    for (request, victims) in [(10, &["60"][..]), (70, &["60", "30"]), (95, &["60", "30", "10"])] {
        let (rig, log) = (Rig::new(1 << 20), Log::default());
        let holders = [("30", 30), ("60", 60), ("10", 10)]
            .map(|(name, kib)| log.holder(&rig.pool, name, &[kib]));
        leave_free(&rig.pool, 0);
        holders[0].pool().page(request * KIB).unwrap();
        assert_eq!(log.names(), victims);
        for (name, trigger) in &*log.0.lock().unwrap() {
            assert_eq!((trigger.name(), trigger.is_self()), (Some("30"), *name == "30"));
        }
    }
}

#[test]
fn among_those_above_their_share_the_smallest_that_covers_the_shortfall_gives_way() {
    for (request, victims) in [(10, &["90"][..]), (50, &["60"]), (70, &["90"]), (95, &["90", "60"])]
    {
        let (rig, log) = (Rig::new(1 << 20), Log::default());
        let _holders = [("20", 20), ("60", 60), ("90", 90)]
            .map(|(name, kib)| log.holder(&rig.pool, name, &[kib]));
        leave_free(&rig.pool, 0);
        rig.pool.page(request * KIB).unwrap();
        assert_eq!(log.names(), victims);
    }
}

#[test]
fn a_request_that_cannot_succeed_evicts_nobody() {
    let (rig, log) = (rig(Pool::builder(1 << 20, 1)), Log::default());
    let [idle, locked] = ["idle", "locked"].map(|name| log.holder(&rig.pool, name, &[10; 3]));
    let _plain = rig.pool.page(100 * KIB).unwrap();
    leave_free(&rig.pool, 5);
    assert!(rig.pool.page(66 * KIB).is_err());
    // The requester's own memory is out of reach while it is locked.
    let guard = locked.lock();
    assert!(locked.pool().page(36 * KIB).is_err());
    drop(guard);
    assert_eq!((idle.lock().pages.len(), locked.lock().pages.len()), (3, 3));
    assert_eq!(log.names(), [""; 0]);
    rig.pool.page(65 * KIB).unwrap();
}

#[test]
fn an_idle_consumer_is_kept_while_a_request_waits_in_vain_for_a_locked_one() {
    let rig = Rig::new(1 << 20);
    let [idle, locked] = ["idle", "locked"].map(|name| holder(&rig.pool, name, &[10; 3], free_one));
    leave_free(&rig.pool, 0);
    let guard = locked.lock();
    assert!(rig.pool.page(50 * KIB).is_err());
    drop(guard);
    assert_eq!((idle.lock().pages.len(), locked.lock().pages.len()), (3, 1));
    rig.pool.page(50 * KIB).unwrap();
}

#[test]
fn an_operator_that_fails_gives_its_memory_back_at_once() {
    for is_victim in [true, false] {
        let rig = Rig::new(1 << 20);
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        rig.store.writes().set(Plan::Once(0));
        while sorter.push(b"key", &[0; 100]).is_ok() {
            if is_victim && sorter_bytes(&rig) > 500 * KIB {
                assert!(rig.pool.reclaim(usize::MAX) > 500 * KIB);
            }
        }
        assert!(sorter_bytes(&rig) < 4 * KIB, "{} bytes", sorter_bytes(&rig));
        assert!(matches!(sorter.push(b"", b""), Err(Error::StoreFailed { .. })));
    }
}

fn sorter_bytes(rig: &Rig) -> usize {
    rig.pool.usage().next().unwrap().used
}

#[test]
fn use_never_rises_while_an_operator_gives_up_memory() {
    let rig = Rig::new(64 << 20);
    let mut counts = Aggregator::new(&rig.pool, &rig.spill, Count).unwrap();
    counts.push_batch((0..100_000u32).map(|key| (key.to_le_bytes(), b""))).unwrap();
    let peak = rig.pool.peak();
    let _up_to_the_peak = rig.pool.reserve(peak - rig.pool.used()).unwrap();
    assert!(rig.pool.reclaim(4 * KIB) >= 4 * KIB);
    assert_eq!(rig.pool.peak(), peak);
}

#[test]
fn reclaim_asks_until_it_has_enough_and_says_how_much_that_was() {
    let (rig, log) = (Rig::new(1 << 20), Log::default());
    let _holder = log.holder(&rig.pool, "holder", &[10; 5]);
    for (asked, freed) in [(0, 0), (1, 10), (15 * KIB, 20), (usize::MAX, 20), (1, 0)] {
        let before = rig.allocator.live_bytes();
        assert_eq!(rig.pool.reclaim(asked), freed * KIB);
        assert_eq!(before - rig.allocator.live_bytes(), freed * KIB);
    }
    assert!(log.0.lock().unwrap().iter().all(|(_, by)| by.name().is_none() && !by.is_self()));
}

#[test]
fn one_that_frees_nothing_is_asked_once_for_a_request() {
    let (rig, calls) = (Rig::new(1 << 20), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let _stubborn = holder(&rig.pool, "stubborn", &[90], move |_, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        0
    });
    let _willing = holder(&rig.pool, "willing", &[5; 8], free_one);
    leave_free(&rig.pool, 0);
    let _granted = rig.pool.page(30 * KIB).unwrap();
    assert!(calls.swap(0, Ordering::Relaxed) <= 1);
    assert!(rig.pool.page(30 * KIB).is_err());
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_locked_consumer_spills_at_its_next_call() {
    let rig = Rig::new(1 << 20);
    let holder = holder(&rig.pool, "holder", &[10; 5], free_one);
    let guard = holder.lock();
    assert_eq!(rig.pool.reclaim(15 * KIB), 0);
    drop(guard);
    assert_eq!(holder.lock().pages.len(), 3);
    assert_eq!(holder.lock().pages.len(), 3);
}

#[test]
fn a_request_on_the_thread_that_holds_the_lock_is_refused_and_does_not_hang() {
    let rig = Rig::new(1 << 20);
    let holder = holder(&rig.pool, "holder", &[10; 5], free_one);
    leave_free(&rig.pool, 0);
    let _guard = holder.lock();
    for pool in [holder.pool(), &rig.pool] {
        assert!(matches!(pool.page(KIB), Err(Error::OverBudget { .. })));
    }
}

#[test]
fn without_reclaim_on_request_only_the_host_makes_consumers_spill() {
    let (rig, log) = (rig(Pool::builder(1 << 20, 1).reclaim_on_request(false)), Log::default());
    let holder = log.holder(&rig.pool, "holder", &[10; 5]);
    rig.allocator.set_budget(Some(rig.pool.used()));
    assert!(matches!(rig.pool.page(KIB), Err(Error::AllocatorRefused { .. })));
    leave_free(&rig.pool, 0);
    assert!(matches!(rig.pool.page(KIB), Err(Error::OverBudget { .. })));
    assert!(rig.pool.reserve(KIB).is_err());
    assert_eq!(holder.lock().pages.len(), 5);

    rig.pool.set_limit(rig.pool.used() - 1);
    rig.pool.reclaim(1);
    assert_eq!(log.names(), ["holder"; 2]);
}

/// SPARK-57242: an allocator that gave out below the limit was retried without end.
#[test]
fn an_allocator_that_refuses_below_the_limit_makes_consumers_spill_a_few_times() {
    let rig = Rig::new(1 << 30);
    let holder = holder(&rig.pool, "holder", &[10; 50], free_one);
    rig.allocator.set_budget(Some(rig.pool.used()));
    let _granted = rig.pool.page(15 * KIB).unwrap();
    assert_eq!(holder.lock().pages.len(), 48);

    rig.allocator.set_budget(Some(0));
    assert!(matches!(rig.pool.page(KIB), Err(Error::AllocatorRefused { requested: KIB, .. })));
    assert!(holder.lock().pages.len() > 40);
}

#[test]
fn threads_that_register_grow_and_drop_never_pass_the_limit() {
    let (rig, done) = (Rig::new(64 * KIB), AtomicBool::new(false));
    let churn = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut granted = 0;
        for _ in 0..300 {
            let make =
                |_: &Pool| Ok(crate::Holder { pages: Vec::new(), spill: Box::new(free_one) });
            let Ok(holder) = rig.pool.register("holder", make) else { continue };
            for _ in 0..random.u8(..20) {
                let page = holder.pool().page(random.usize(..20 * KIB));
                granted += usize::from(page.is_ok());
                holder.lock().pages.extend(page);
            }
        }
        granted
    };
    let granted = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                rig.pool.reclaim(rig.pool.reclaimable() / 4);
                thread::yield_now();
            }
        });
        let granted =
            [1, 2, 3].map(|seed| scope.spawn(move || churn(seed))).map(|thread| thread.join());
        done.store(true, Ordering::Relaxed);
        granted
    });
    assert!(granted.into_iter().map(Result::unwrap).sum::<usize>() > 300);
    assert!(rig.allocator.peak_bytes() <= 64 * KIB);
}
