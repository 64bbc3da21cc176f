//! What sorting costs, and how it shares its pool, in the sorter and in sorted aggregation.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Waker,
};

use spillmap::{Aggregator, Error, Pool, Sorter, Spill, Step, combine::merge_with};
use spillmap_test_support::{FailingStore, Plan, Rig, Rival, Rivals};

use crate::common::*;

const VALUE: [u8; 56] = [7; 56];
/// A key, [`VALUE`] and their lengths.
const ROW_BYTES: u64 = 66;

/// Rows with distinct keys, in no order.
fn rows(numbers: Range<u64>) -> impl Iterator<Item = ([u8; 8], [u8; 56])> {
    numbers.map(|number| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes(), VALUE))
}

fn sorter_of(rig: &Rig, count: u64) -> Sorter {
    let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    sorter.push_batch(rows(0..count)).unwrap();
    sorter
}

/// Reads a cursor in steps of `$bytes`, and checks that it gives `$count` ascending keys. It calls
/// `$between` after each step and after each record.
macro_rules! read {
    ($cursor:expr, $count:expr, $bytes:expr, $between:expr) => {{
        let (mut cursor, mut last, mut count) = ($cursor, None, 0);
        let between: &mut dyn FnMut() = &mut $between;
        loop {
            let step = cursor.step($bytes, Waker::noop()).unwrap();
            between();
            if step == Step::Ready {
                let Some((key, _)) = cursor.next_record().unwrap() else { break };
                let start = <[u8; 8]>::try_from(&key[..8]).ok();
                assert!(std::mem::replace(&mut last, start) < start);
                count += 1;
            }
        }
        assert_eq!(count, $count);
    }};
}

#[test]
fn a_long_record_costs_only_itself() {
    const LONG: usize = 100 * KIB;
    const STRETCHES: u64 = 20;
    const STRETCH: u64 = 10_000;
    // The lengths of a key and a value, and in how many stretches of the input there is one.
    for is_aggregated in [false, true] {
        let written = [(8, 0, 0), (8, LONG - 8, 1), (LONG, 0, 1), (8, LONG - 8, STRETCHES)].map(
            |(key_len, value_len, long_rows)| {
                let rig = Rig::new(2 * MIB);
                let all = (0..STRETCHES).flat_map(|stretch| {
                    let long = (vec![stretch as u8 + 1; key_len], vec![0; value_len]);
                    let short = rows(stretch * STRETCH..(stretch + 1) * STRETCH);
                    let short = short.map(|(key, value)| (key.to_vec(), value.to_vec()));
                    (stretch < long_rows).then_some(long).into_iter().chain(short)
                });
                let count = STRETCHES * STRETCH + long_rows;
                if is_aggregated {
                    let builder =
                        Aggregator::builder(&rig.pool, &rig.spill, merge_with(|_, _| Ok(())));
                    let mut firsts = builder.max_record_bytes(LONG).build().unwrap();
                    firsts.push_batch(all).unwrap();
                    read!(firsts.finish_sorted().unwrap(), count, MIB, || {});
                } else {
                    let builder = Sorter::builder(&rig.pool, &rig.spill).max_record_bytes(LONG);
                    let mut sorter = builder.build().unwrap();
                    sorter.push_batch(all).unwrap();
                    read!(sorter.finish().unwrap(), count, MIB, || {});
                }
                rig.spill.bytes_written() * 100 / (count * ROW_BYTES + long_rows * LONG as u64)
            },
        );
        // As a percentage of the input. An aggregator writes partitions, and then runs.
        let most = if is_aggregated { 225 } else { 105 };
        assert!(written.iter().all(|&percent| percent <= most), "{written:?}");
    }
}

#[test]
fn no_step_moves_much_more_than_it_is_allowed() {
    const LIMIT: usize = 256 * KIB;
    const COUNT: u64 = 100 * LIMIT as u64 / ROW_BYTES;
    let rig = Rig::new(LIMIT);
    // The blocks are of 1 KiB under this limit.
    let within_budget = || {
        let traffic = || rig.spill.bytes_read() + rig.spill.bytes_written();
        let mut before = traffic();
        move || {
            let moved = traffic() - std::mem::replace(&mut before, traffic());
            assert!(moved <= 18 * KIB as u64 + ROW_BYTES, "a step moved {moved} bytes");
        }
    };

    let sorted = sorter_of(&rig, COUNT).finish().unwrap();
    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::Limit(40));
    let written = rig.spill.bytes_written();
    let mut check = within_budget();
    read!(sorted, COUNT, 16 * KIB, check);
    assert!(rig.spill.bytes_written() > written, "there was no pass");
    rivals.act(Rival::Release);

    let mut firsts = Aggregator::new(&rig.pool, &rig.spill, merge_with(|_, _| Ok(()))).unwrap();
    firsts.push_batch(rows(0..COUNT)).unwrap();
    let groups = firsts.finish_sorted().unwrap();
    let mut check = within_budget();
    read!(groups, COUNT, 16 * KIB, check);
}

#[test]
fn no_call_sorts_all_of_an_input_that_fits() {
    const COUNT: u64 = 200_000;
    let rig = Rig::new(1 << 30);
    let comparisons = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&comparisons);
    let order = move |a: &[u8], b: &[u8]| {
        counter.fetch_add(1, Ordering::Relaxed);
        a.cmp(b)
    };
    let at_most = |most| assert!(comparisons.swap(0, Ordering::Relaxed) <= most);

    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).order(order).build().unwrap();
    for (key, value) in rows(0..COUNT) {
        sorter.push(&key, &value).unwrap();
        at_most(COUNT as usize);
    }
    let sorted = sorter.finish().unwrap();
    at_most(COUNT as usize);
    // A step takes each of its rows up a tree of 64 leaves.
    read!(sorted, COUNT, 16 * KIB, || at_most(6 * (16 * KIB / ROW_BYTES as usize + 64)));
    assert_eq!(rig.spill.bytes_written(), 0);
}

#[test]
fn a_reclaim_only_frees_and_spills_a_part() {
    const COUNT: u64 = 100_000;
    for is_reading in [false, true] {
        let rig = Rig::new(16 * MIB);
        let reclaim = || {
            let (peak, used) = (rig.pool.peak(), rig.pool.used());
            assert!((100 * KIB..used / 3).contains(&rig.pool.reclaim(100 * KIB)));
            assert_eq!(rig.pool.peak(), peak);
        };
        let sorter = sorter_of(&rig, COUNT);
        (!is_reading).then(reclaim);
        let mut sorted = sorter.finish().unwrap();
        sorted.next_record().unwrap();
        is_reading.then(reclaim);
        read!(sorted, COUNT - 1, MIB, || {});
        assert!(rig.spill.bytes_written() < COUNT * ROW_BYTES / 3);
    }
}

#[test]
fn a_merge_gives_up_its_readers_and_takes_them_back() {
    const COUNT: u64 = 400_000;
    let rig = Rig::new(MIB);
    let mut sorted = sorter_of(&rig, COUNT).finish().unwrap();
    sorted.next_record().unwrap();
    assert!(rig.pool.reclaim(usize::MAX) > 100 * KIB);
    assert!(rig.pool.used() < MIB / 16);
    read!(sorted, COUNT - 1, MIB, || {});
    assert!(rig.spill.bytes_written() < COUNT * ROW_BYTES * 105 / 100);
}

#[test]
fn a_merge_that_is_reclaimed_after_every_step_narrows_and_ends() {
    const COUNT: u64 = 60_000;
    let rig = Rig::new(256 * KIB);
    let sorted = sorter_of(&rig, COUNT).finish().unwrap();
    read!(sorted, COUNT, 4 * KIB, || _ = rig.pool.reclaim(1));
    // Two at a time, its runs take four passes.
    assert!(rig.spill.bytes_written() < 6 * COUNT * ROW_BYTES);
    assert!(rig.spill.bytes_read() < 7 * COUNT * ROW_BYTES);
}

#[test]
fn a_sorter_starts_small_and_enlarges_its_reserve_for_a_long_record() {
    let rig = Rig::new(1 << 30);
    let mut sorter = sorter_of(&rig, 10);
    assert!(rig.pool.peak() < 32 * KIB, "{}", rig.pool.peak());

    let (mut rivals, long) = (Rivals::new(&rig.pool), vec![1; MIB - 8]);
    rivals.act(Rival::TakeFree);
    assert!(matches!(sorter.push(b"the long", &long), Err(Error::OverBudget { .. })));
    rivals.act(Rival::Release);
    sorter.push(b"the long", &long).unwrap();
    rivals.act(Rival::TakeAll);
    sorter.push_batch(rows(10..1000)).unwrap();
    read!(sorter.finish().unwrap(), 1001, MIB, || {});
}

#[test]
fn runs_fill_their_sectors_with_no_memory_to_spare() {
    const COUNT: u64 = 20_000;
    let store = FailingStore::device(4096, 1 << 30);
    let rig = Rig::with(Pool::builder(MIB, 1), Spill::builder(), store);
    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).fixed_width::<8, 56>().build().unwrap();
    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::TakeFree);
    sorter.push_batch(rows(0..COUNT)).unwrap();
    assert!(rig.spill.bytes_written() < COUNT * 64 * 11 / 10);
    read!(sorter.finish().unwrap(), COUNT, MIB, || {});
}

#[test]
fn others_can_start_while_an_aggregator_sorts() {
    const COUNT: u64 = 100_000;
    let rig = Rig::new(MIB);
    let mut firsts = Aggregator::new(&rig.pool, &rig.spill, merge_with(|_, _| Ok(()))).unwrap();
    firsts.push_batch(rows(0..COUNT)).unwrap();
    let mut groups = firsts.finish_sorted().unwrap();
    while groups.step(64 * KIB, Waker::noop()).unwrap() == Step::Working {
        drop([(); 4].map(|()| counter(&rig)));
    }
    read!(groups, COUNT, MIB, || {});
}

#[test]
fn a_sorter_whose_spill_fails_gives_back_its_memory() {
    let rig = Rig::new(4 * MIB);
    let mut sorter = sorter_of(&rig, 40_000);
    rig.store.writes().set(Plan::Once(0));
    rig.pool.reclaim(MIB);
    assert!(rig.pool.used() < 64 * KIB);
    assert!(matches!(sorter.push(b"", b""), Err(Error::StoreFailed { .. })));
}

#[test]
fn a_sorter_reports_what_it_has_spilled_and_read() {
    let rig = Rig::new(MIB);
    let sorter = sorter_of(&rig, 50_000);
    let usage = sorter.usage();
    assert_eq!((usage.bytes_spilled, usage.bytes_read), (rig.spill.bytes_written(), 0));
    assert!((3..=5).contains(&usage.spill_count), "{usage:?}");
    assert!((MIB * 9 / 10..=MIB).contains(&usage.peak), "{usage:?}");

    let mut sorted = sorter.finish().unwrap();
    while sorted.next_record().unwrap().is_some() {}
    assert_eq!(sorted.usage().bytes_read, rig.spill.bytes_read());
    assert!(sorted.usage().bytes_read >= usage.bytes_spilled);
}
