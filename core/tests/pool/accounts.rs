//! The limit, and what is charged against it.

use spillmap::{Error, Map, Pool};
use spillmap_test_support::{FailingAllocator, Plan, Rig};

use crate::{KIB, free_one, holder, leave_free};

#[test]
fn the_limit_holds_to_the_byte_and_a_refusal_says_who_holds_the_most() {
    let rig = Rig::new(1 << 20);
    let _small = holder(&rig.pool, "small", &[10], |_, _| 0);
    let _large = holder(&rig.pool, "large", &[20], |_, _| 0);
    leave_free(&rig.pool, 10);
    let error = rig.pool.page(10 * KIB + 1).unwrap_err();
    let Error::OverBudget { requested, available, largest_consumer, .. } = error else {
        panic!("{error}")
    };
    assert_eq!((requested, available, largest_consumer), (10 * KIB + 1, 10 * KIB, Some("large")));

    let _all = rig.pool.page(10 * KIB).unwrap();
    assert_eq!((rig.pool.used(), rig.pool.peak()), (rig.pool.limit(), rig.pool.limit()));
    assert_eq!(rig.allocator.live_bytes(), rig.pool.used());
    assert!(rig.pool.page(0).unwrap().is_empty());
}

#[test]
fn pages_start_zeroed_and_aligned() {
    let rig = Rig::new(1 << 20);
    for bytes in [0, 1, 63, 5000, 5000] {
        let mut page = rig.pool.page(bytes).unwrap();
        assert_eq!((&page[..], page.as_ptr().addr() % 64), (&vec![0; bytes][..], 0));
        page.fill(0xff);
    }
}

#[test]
fn absurd_requests_are_refused_under_any_limit() {
    for limit in [1 << 20, usize::MAX] {
        let rig = Rig::new(limit);
        rig.allocator.set_budget(Some(1 << 20));
        let _holder = holder(&rig.pool, "holder", &[1], free_one);
        for bytes in [usize::MAX, usize::MAX / 2 + 1, usize::MAX / 4] {
            assert!(rig.pool.page(bytes).is_err());
        }
        assert!(rig.pool.reserve(usize::MAX).is_err());
    }
}

#[test]
fn a_request_larger_than_the_limit_spills_no_one() {
    let rig = Rig::new(64 * KIB);
    let holder = holder(&rig.pool, "holder", &[10], free_one);
    assert!(rig.pool.page(65 * KIB).is_err());
    assert_eq!(holder.lock().pages.len(), 1);
}

#[test]
fn a_reservation_is_charged_but_not_allocated_and_survives_a_refusal() {
    let rig = Rig::new(64 * KIB);
    let mut reservation = rig.pool.reserve(10 * KIB).unwrap();
    for (asked, held) in [(50, 50), (64, 50), (0, 0), (5, 5)] {
        assert_eq!(reservation.resize(asked * KIB).is_ok(), asked == held);
        assert_eq!((reservation.bytes(), rig.pool.used() - rig.baseline), (held * KIB, held * KIB));
    }
    assert_eq!(rig.allocator.peak_bytes(), rig.baseline);
}

#[test]
fn lowering_the_limit_reclaims_what_it_can_and_grants_nothing_until_there_is_room() {
    let rig = Rig::new(1 << 20);
    let holder = holder(&rig.pool, "holder", &[10; 8], free_one);
    let fixed = rig.pool.page(100 * KIB).unwrap();
    rig.pool.set_limit(rig.pool.used() - 25 * KIB);
    assert_eq!(holder.lock().pages.len(), 5);

    rig.pool.set_limit(50 * KIB);
    assert_eq!((holder.lock().pages.len(), rig.pool.limit()), (0, 50 * KIB));
    assert!(matches!(rig.pool.page(1), Err(Error::OverBudget { available: 0, .. })));
    drop(fixed);
    assert!(rig.pool.page(40 * KIB).is_ok());
    rig.pool.set_limit(1 << 20);
    assert!(rig.pool.page(900 * KIB).is_ok());
}

#[test]
fn usage_follows_each_consumers_pages_reservations_and_maps() {
    let rig = Rig::new(1 << 20);
    let consumers = || rig.pool.usage().filter(|usage| usage.id != 0);
    let usage = || Vec::from_iter(consumers().map(|usage| (usage.name, usage.used, usage.peak)));
    let [first, second, third] =
        ["first", "second", "third"].map(|name| holder(&rig.pool, name, &[1, 2], free_one));
    first.lock().pages.pop();
    let _reservation = second.pool().reserve(KIB).unwrap();
    let map = Map::new(third.pool()).unwrap();
    let most = 3 * KIB + map.metrics().used_bytes;
    assert_eq!(
        usage(),
        [("third", most, most), ("second", 4 * KIB, 4 * KIB), ("first", KIB, 3 * KIB)]
    );

    drop((second, map));
    assert_eq!(usage(), [("third", 3 * KIB, most), ("first", KIB, 3 * KIB)]);
}

#[test]
fn memory_outlives_its_consumer_and_every_handle_of_its_pool() {
    let allocator = FailingAllocator::default();
    let pool = Pool::builder(1 << 20, 1).build(allocator.clone()).unwrap();
    let mut page = holder(&pool, "holder", &[1], free_one).lock().pages.pop().unwrap();
    drop(pool);
    page.fill(1);
    drop(page);
    assert_eq!(allocator.live_bytes(), 0);
}

#[test]
fn a_pool_that_cannot_be_made_says_why_and_leaks_nothing() {
    let allocator = FailingAllocator::default();
    let build = |limit| Pool::builder(limit, 1).build(allocator.clone());
    let Err(Error::PoolTooSmall { minimum, .. }) = build(0) else { panic!() };
    assert!(build(minimum - 1).is_err());
    assert_eq!(
        build(minimum).map(|pool| (pool.used(), allocator.live_bytes())),
        Ok((minimum, minimum))
    );

    let bad_page = Pool::builder(1 << 20, 1).page_size(100).build(allocator.clone());
    assert!(matches!(bad_page, Err(Error::BadOption { option: "page_size", .. })));
    for call in 0.. {
        allocator.faults().set(Plan::Once(call));
        let Err(error) = build(1 << 20) else { break };
        assert!(matches!(error, Error::AllocatorRefused { .. }));
    }
    assert_eq!(allocator.live_bytes(), 0);
}
