//! What a reclaim costs an aggregator, then and afterwards.

use spillmap::{Aggregator, Pool, Spill, combine::Count};
use spillmap_test_support::{FailingStore, Rig, Rival, Rivals};

use crate::common::*;

#[test]
fn what_is_written_after_a_reclaim_does_not_grow_with_the_rows() {
    const KEYS: u32 = 40_000;
    let written = [2, 20].map(|times| {
        let rig = Rig::new(8 * MIB);
        let mut counts = counter(&rig);
        count(&mut counts, 0..KEYS);
        assert!(rig.pool.reclaim(MIB) >= MIB);
        (1..times).for_each(|_| count(&mut counts, 0..KEYS));
        assert_counted(counts, KEYS, times);
        rig.spill.bytes_written()
    });
    assert_eq!(written[0], written[1]);
}

#[test]
fn an_aggregator_takes_its_memory_back_when_a_rival_leaves() {
    const KEYS: u32 = 200_000;
    let rig = Rig::new(32 * MIB);
    let (mut counts, mut rivals) = (counter(&rig), Rivals::new(&rig.pool));
    rivals.act(Rival::TakeAll);
    count(&mut counts, 0..KEYS);
    rivals.act(Rival::Release);
    (0..2).for_each(|_| count(&mut counts, 0..KEYS));
    let written = rig.spill.bytes_written();
    (0..3).for_each(|_| count(&mut counts, 0..KEYS));
    assert_eq!(rig.spill.bytes_written(), written);
    assert_counted(counts, KEYS, 6);
}

#[test]
fn a_reclaim_allocates_nothing_and_writes_large_blocks() {
    for is_finished in [false, true] {
        let rig = Rig::new(16 * MIB);
        let mut counts = counter(&rig);
        count(&mut counts, 0..300_000);
        let (_counts, _groups) =
            if is_finished { (None, Some(counts.finish().unwrap())) } else { (Some(counts), None) };
        let allocations = rig.allocator.faults().calls();
        assert!(rig.pool.reclaim(8 * MIB) >= 8 * MIB);
        assert_eq!(rig.allocator.faults().calls(), allocations);
        let mean_write = rig.spill.bytes_written() / rig.store.writes().calls() as u64;
        assert!(mean_write > 4096, "{mean_write} bytes");
    }
}

#[test]
fn a_pass_on_sectors_writes_little_padding_beside_a_neighbour_that_takes_all() {
    const ROWS: u64 = 400_000;
    for rows_before in [0, 100_000] {
        let store = FailingStore::device(4096, 1 << 30);
        let rig = Rig::with(Pool::builder(16 * MIB, 1), Spill::builder(), store);
        let mut counts = Aggregator::new(&rig.pool, &rig.spill, Count).unwrap();
        let mut rivals = Rivals::new(&rig.pool);
        for start in (0..ROWS).step_by(1000) {
            if start >= rows_before {
                rivals.act(Rival::TakeAll);
            }
            let keys = (start..start + 1000).map(|row| [row.to_le_bytes(); 3].concat());
            counts.push_batch(keys.map(|key| (key, b""))).unwrap();
        }
        let _groups = counts.finish().unwrap();
        assert!(rig.spill.bytes_written() <= ROWS * 24 * 3 / 2, "{:?}", rig.spill);
    }
}
