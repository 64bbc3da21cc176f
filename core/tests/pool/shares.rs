//! How optional requests divide the pool.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use fastrand::Rng;
use spillmap::{Consumer, MemoryConsumer, Pool, Reservation, Trigger};
use spillmap_test_support::Rig;

use crate::{KIB, Log, leave_free};

/// A consumer that gives exactly what it is asked for.
struct Elastic(Reservation);

impl MemoryConsumer for Elastic {
    fn spill(&mut self, bytes: usize, _: Trigger) -> usize {
        let freed = bytes.min(self.0.bytes());
        self.0.resize(self.0.bytes() - freed).map_or(0, |()| freed)
    }
}

fn elastic(pool: &Pool) -> Consumer<Elastic> {
    pool.register("elastic", |own| own.reserve(0).map(Elastic)).unwrap()
}

fn grow(consumer: &Consumer<Elastic>, bytes: usize) -> bool {
    let Elastic(held) = &mut *consumer.lock();
    held.resize_optional(held.bytes() + bytes).is_ok()
}

/// Deals out `bytes` one at a time, in turn, to all whose demand is not yet met.
fn deal(mut bytes: usize, demands: &[usize]) -> Vec<usize> {
    let mut shares = vec![0; demands.len()];
    let rounds = bytes;
    for round in 0..rounds {
        for (share, _) in shares.iter_mut().zip(demands).filter(|(_, demand)| **demand > round) {
            *share += bytes.min(1);
            bytes = bytes.saturating_sub(1);
        }
    }
    shares
}

#[test]
fn consumers_end_with_their_max_min_shares_in_whatever_order_they_grow() {
    for seed in 0..200 {
        let (rig, mut random) = (Rig::new(1 << 20), Rng::with_seed(seed));
        let demands = Vec::from_iter((0..random.usize(1..9)).map(|_| random.usize(..600)));
        let consumers = Vec::from_iter(demands.iter().map(|_| elastic(&rig.pool)));
        leave_free(&rig.pool, 1);
        for (consumer, &demand) in consumers.iter().zip(&demands).cycle().take(3 * demands.len()) {
            while consumer.usage().used < demand && grow(consumer, 1) {}
        }
        for (consumer, share) in consumers.iter().zip(deal(KIB, &demands)) {
            assert!(consumer.usage().used.abs_diff(share) <= 1, "seed {seed}: {demands:?}");
        }
    }
}

#[test]
fn an_optional_request_takes_only_the_excess_of_others_and_only_up_to_its_own_share() {
    let rig = Rig::new(1 << 20);
    let consumers = [(); 3].map(|()| elastic(&rig.pool));
    let [large, small, late] = &consumers;
    let held = || consumers.each_ref().map(|consumer| consumer.usage().used / KIB);
    leave_free(&rig.pool, 100);
    assert!(grow(large, 90 * KIB) && grow(small, 10 * KIB));

    assert!(!grow(late, 46 * KIB) && !grow(large, 1));
    assert_eq!((held(), rig.pool.reclaim_count()), ([90, 10, 0], 0));
    assert!(grow(late, 45 * KIB));
    assert_eq!(held(), [45, 10, 45]);
    assert!(grow(small, 20 * KIB));
    assert_eq!(held(), [35, 30, 35]);
}

#[test]
fn a_handle_with_no_consumer_has_no_share() {
    let (rig, log) = (Rig::new(1 << 20), Log::default());
    let _holder = log.holder(&rig.pool, "holder", &[10; 5]);
    let orphan = elastic(&rig.pool).pool().clone();
    leave_free(&rig.pool, 5);
    for pool in [&rig.pool, &orphan] {
        assert!(pool.optional_page(5 * KIB).is_ok() && pool.optional_page(6 * KIB).is_err());
    }
    assert_eq!(log.names(), [""; 0]);
}

#[test]
fn a_lowered_limit_cuts_the_largest_first() {
    let rig = Rig::new(1 << 20);
    let consumers = [10, 50, 90].map(|kib| (elastic(&rig.pool), kib));
    consumers.iter().for_each(|(consumer, kib)| assert!(grow(consumer, kib * KIB)));
    rig.pool.set_limit(rig.pool.used() - 60 * KIB);
    assert_eq!(consumers.each_ref().map(|(consumer, _)| consumer.usage().used / KIB), [10, 40, 40]);
}

#[test]
fn a_consumer_gets_its_share_from_one_that_is_nearly_always_locked_and_growing() {
    let (rig, is_done) = (Rig::new(1 << 20), AtomicBool::new(false));
    let [greedy, late] = [(); 2].map(|()| elastic(&rig.pool));
    leave_free(&rig.pool, 100);
    assert!(grow(&greedy, 100 * KIB));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let Elastic(held) = &mut *greedy.lock();
                let _refused = held.resize_optional(held.bytes() + KIB);
                thread::yield_now();
            }
        });
        for _ in 0..10_000 {
            if late.usage().used < 50 * KIB && !grow(&late, 5 * KIB) {
                thread::yield_now();
            }
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(late.usage().used, 50 * KIB);
}
