//! The figures that a pool and its consumers report.

use spillmap::{Error, Map, Pool, Sorter};
use spillmap_test_support::Rig;

use crate::{KIB, free_one, holder, leave_free};

fn blamed(pool: &Pool) -> Option<&'static str> {
    match pool.reserve(pool.limit()) {
        Err(Error::OverBudget { largest_consumer, .. }) => largest_consumer,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_charged_byte_is_listed_and_consumers_of_one_name_have_their_own_numbers() {
    let rig = Rig::new(1 << 20);
    let [first, second, third] = [1, 2, 3].map(|kib| holder(&rig.pool, "cache", &[kib], free_one));
    let _sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    let _plain = (Map::new(&rig.pool).unwrap(), rig.pool.reserve(100).unwrap());
    let _outlives_its_consumer = second.lock().pages.pop();
    drop(second);
    let all = Vec::from_iter(rig.pool.usage());
    assert_eq!(Vec::from_iter(all.iter().map(|usage| usage.id)), [4, 3, 1, 0]);
    assert_eq!(all[1..3], [third.usage(), first.usage()]);
    assert_eq!(all.iter().map(|usage| usage.used).sum::<usize>(), rig.pool.used());
    assert_eq!(all.iter().map(|usage| usage.spillable).sum::<usize>(), 4 * KIB);
    assert_eq!(rig.pool.reclaimable(), 4 * KIB);
}

#[test]
fn a_refusal_names_who_really_holds_the_memory() {
    let rig = Rig::new(1 << 20);
    assert_eq!(blamed(&rig.pool), None);
    let _large = holder(&rig.pool, "large", &[50], free_one);
    assert_eq!(blamed(&rig.pool), Some("large"));
    let _many = [(); 20].map(|()| holder(&rig.pool, "many", &[5], free_one));
    assert_eq!(blamed(&rig.pool), Some("many"));
    let _plain = rig.pool.page(200 * KIB).unwrap();
    assert_eq!(blamed(&rig.pool), Some("plain maps, pages and reservations"));
}

#[test]
fn a_peak_counts_only_what_was_granted() {
    let rig = Rig::new(16 << 20);
    let holder = holder(&rig.pool, "holder", &[], free_one);
    rig.allocator.set_budget(Some(rig.pool.used() + 2 * KIB));
    assert!(holder.pool().page(12 << 20).is_err());
    assert!(Sorter::builder(&rig.pool, &rig.spill).max_record_bytes(1 << 20).build().is_err());
    assert_eq!((rig.pool.peak(), holder.usage().peak), (rig.allocator.peak_bytes(), 0));
}

#[test]
fn reclaims_refusals_and_spills_are_counted() {
    let rig = Rig::new(1 << 20);
    let holder = holder(&rig.pool, "holder", &[10; 5], free_one);
    leave_free(&rig.pool, 0);
    let _page = rig.pool.page(20 * KIB).unwrap();
    rig.pool.reclaim(1);
    assert!(rig.pool.page(40 * KIB).is_err() && holder.pool().optional_page(11 * KIB).is_err());
    assert_eq!((rig.pool.reclaim_count(), rig.pool.refusal_count()), (3, 2));
    assert_eq!(holder.usage().spill_count, 3);
}

#[test]
fn the_operators_bytes_add_up_to_those_of_their_spill() {
    let rig = Rig::new(512 * KIB);
    let _cursors = [10_000u32, 30_000].map(|keys| {
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        sorter.push_batch((0..keys).rev().map(|key| (key.to_be_bytes(), [0; 60]))).unwrap();
        let mut sorted = sorter.finish().unwrap();
        while sorted.next_record().unwrap().is_some() {}
        sorted
    });
    let [large, small, _] = Vec::from_iter(rig.pool.usage())[..] else { panic!() };
    assert!(large.bytes_spilled > 2 * small.bytes_spilled && small.bytes_read > 0);
    assert_eq!(large.bytes_spilled + small.bytes_spilled, rig.spill.bytes_written());
    assert_eq!(large.bytes_read + small.bytes_read, rig.spill.bytes_read());
}
