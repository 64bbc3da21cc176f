//! Siblings' cursors merged into one order. The models check the records on one thread.

use std::{
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Waker,
    thread,
};

use spillmap::{
    Aggregator, Error, Groups, Sorted, Sorter, Step,
    combine::{Count, SumU64},
};
use spillmap_std::block_on;
use spillmap_test_support::{Rig, Rival, Rivals, Wakes};

use crate::common::*;

/// `N` siblings, among which the keys below `keys` are dealt in turn.
fn dealt<const N: usize>(mut first: Sorter, keys: u32) -> [Sorted; N] {
    let mut siblings = Vec::from_iter((1..N).map(|_| first.sibling().unwrap()));
    siblings.push(first);
    for key in (0..keys).rev() {
        push_descending(&mut siblings[key as usize % N], key..key + 1);
    }
    std::array::from_fn(|_| siblings.pop().unwrap().finish().unwrap())
}

fn sorter(rig: &Rig) -> Sorter {
    Sorter::new(&rig.pool, &rig.spill).unwrap()
}

fn is_bad_option<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::BadOption { option: "cursors", .. }))
}

#[test]
fn four_threads_sort_stably_while_memory_is_reclaimed() {
    const ROWS: u32 = 100_000;
    const KEYS: u32 = 1000;
    let rig = Rig::new(MIB);
    let mut siblings = vec![sorter(&rig)];
    for _ in 1..4 {
        let sibling = siblings[0].sibling().unwrap();
        siblings.push(sibling);
    }
    let fill = |number: u32, mut sorter: Sorter| {
        for row in number * ROWS..(number + 1) * ROWS {
            sorter.push(&(row % KEYS).to_be_bytes(), &row.to_be_bytes()).unwrap();
        }
        sorter.finish().unwrap()
    };
    thread::scope(|scope| {
        let spawn = |(number, sorter)| scope.spawn(move || fill(number, sorter));
        let threads = Vec::from_iter((0..).zip(siblings).map(spawn));
        let cursors = threads.into_iter().rev().map(|thread| thread.join().unwrap());
        let mut sorted = Sorted::merge(cursors).unwrap();
        for job in [(); 3].map(|()| sorted.read_ahead()) {
            scope.spawn(|| block_on(job));
        }
        for key in 0..KEYS {
            for row in (key..4 * ROWS).step_by(KEYS as usize) {
                let expected = (&key.to_be_bytes()[..], &row.to_be_bytes()[..]);
                assert_eq!(sorted.next_record(), Ok(Some(expected)));
            }
            if key % 100 == 0 {
                rig.pool.reclaim(usize::MAX);
            }
        }
        assert_eq!(sorted.next_record(), Ok(None));
        assert_eq!(sorted.usage().bytes_spilled, rig.spill.bytes_written());
    });
    assert!(rig.spill.bytes_written() > 0);
}

#[test]
fn several_threads_give_the_groups_in_one_order() {
    const KEYS: u32 = 100_000;
    for (limit, spills) in [(MIB, true), (64 * MIB, false)] {
        let rig = Rig::new(limit);
        let mut first = counter(&rig);
        let mut siblings = [first.sibling().unwrap(), first.sibling().unwrap(), first];
        siblings.iter_mut().for_each(|counts| count(counts, 0..KEYS));
        let groups = Groups::merge(siblings.map(|counts| counts.finish_sorted().unwrap())).unwrap();
        let keys = thread::scope(|scope| {
            for job in [(); 2].map(|()| groups.read_ahead()) {
                scope.spawn(|| block_on(job));
            }
            keys_counted(groups, 3)
        });
        assert!(keys.into_iter().eq(0..KEYS));
        assert_eq!(rig.spill.bytes_written() > 0, spills);
    }
}

#[test]
fn sorted_siblings_that_fit_stay_off_the_store() {
    let rig = Rig::new(4 * MIB);
    let mut sorted = Sorted::merge(dealt::<3>(sorter(&rig), 100_000)).unwrap();
    assert_ascending(&mut sorted, 0..100_000);
    assert_eq!((sorted.next_record(), rig.spill.bytes_written()), (Ok(None), 0));
}

#[test]
fn a_limit_holds_for_all_siblings_together_and_its_end_frees_them() {
    let rig = Rig::new(256 * KIB);
    let first = Sorter::builder(&rig.pool, &rig.spill).limit(10).build().unwrap();
    let mut sorted = Sorted::merge(dealt::<3>(first, 100_000)).unwrap();
    assert_ascending(&mut sorted, 0..10);
    assert!(rig.pool.usage().all(|holder| holder.name != "sorter"));
    assert_eq!((sorted.next_record(), rig.spill.bytes_written()), (Ok(None), 0));
}

#[test]
fn siblings_of_different_reserves_merge_with_no_free_memory() {
    let rig = Rig::new(4 * MIB);
    let mut short = sorter(&rig);
    let mut long = short.sibling().unwrap();
    push_descending(&mut short, 0..1000);
    let long_key = [&499u32.to_be_bytes()[..], &[7; 50_000]].concat();
    long.push(&long_key, b"long").unwrap();

    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::TakeAll);
    let mut sorted = Sorted::merge([short, long].map(|sorter| sorter.finish().unwrap())).unwrap();
    assert_ascending(&mut sorted, 0..500);
    // A key of the merged cursor may be as long as any sibling's.
    let refused = sorted.by_key().unwrap_err();
    rivals.act(Rival::Release);
    let mut keys = refused.value.by_key().unwrap();
    assert_eq!(keys.next_key().unwrap().unwrap().0, long_key);
    assert_eq!(keys.next_key().unwrap().unwrap().0, 500u32.to_be_bytes());
}

#[test]
fn a_missing_sibling_is_an_error() {
    let rig = Rig::new(MIB);
    let [a, b, left_out] = dealt(sorter(&rig), 100);
    assert_eq!(Sorted::merge([a, b]).unwrap_err(), Error::Abandoned);
    assert_eq!(rig.pool.usage().filter(|holder| holder.name == "sorter").count(), 1);
    assert_eq!(Sorted::merge([left_out]).unwrap_err(), Error::Abandoned);

    let mut first = counter(&rig);
    let _unfinished = first.sibling().unwrap();
    assert_eq!(Groups::merge([first.finish_sorted().unwrap()]).unwrap_err(), Error::Abandoned);
}

#[test]
fn only_the_sorted_cursors_of_one_family_merge() {
    let rig = Rig::new(MIB);
    let (alone, pair) = (|| sorter(&rig).finish().unwrap(), || dealt::<2>(sorter(&rig), 10));
    assert!(is_bad_option(<Sorted>::merge([])));
    assert!(is_bad_option(Sorted::merge([alone(), alone()])));
    assert!(is_bad_option(Sorted::merge(pair().into_iter().chain([alone()]))));
    assert!(is_bad_option(Sorted::merge(pair().into_iter().chain(pair()))));

    assert!(is_bad_option(Groups::merge([counter(&rig).finish().unwrap()])));
    let mut first = counter(&rig);
    let unsorted = first.sibling().unwrap().finish().unwrap();
    assert!(is_bad_option(Groups::<Count>::merge([first.finish_sorted().unwrap(), unsorted])));
}

#[test]
fn a_merged_cursor_names_the_key_that_a_sibling_failed_at() {
    let rig = Rig::new(MIB);
    let mut first = Aggregator::new(&rig.pool, &rig.spill, SumU64).unwrap();
    let mut siblings = [first.sibling().unwrap(), first];
    siblings.iter_mut().for_each(|sums| sums.push(b"huge", &u64::MAX.to_le_bytes()).unwrap());
    let mut groups = Groups::merge(siblings.map(|sums| sums.finish_sorted().unwrap())).unwrap();
    assert!(matches!(groups.next_record(), Err(Error::CombinerFailed { .. })));
    assert_eq!(groups.failed_key(), Some(&b"huge"[..]));
}

#[test]
fn a_step_of_a_merged_cursor_stays_within_its_budget() {
    let rig = Rig::new(128 * KIB);
    let mut sorted = Sorted::merge(dealt::<3>(sorter(&rig), 50_000)).unwrap();
    // With nothing left to spill, no step causes a reclaim, which would come on top of its budget.
    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::TakeAll);
    let traffic = || rig.spill.bytes_written() + rig.spill.bytes_read();
    for key in 0..50_000 {
        let mut step = Step::Working;
        while step == Step::Working {
            let before = traffic();
            step = sorted.step(KIB, Waker::noop()).unwrap();
            assert!(traffic() - before <= 3 * KIB as u64);
        }
        assert_ascending(&mut sorted, key..key + 1);
    }
}

#[test]
fn reading_ahead_is_bounded_and_ends_when_the_cursor_is_dropped() {
    let rig = Rig::new(8 * MIB);
    let sorted = Sorted::merge(dealt::<2>(sorter(&rig), 300_000)).unwrap();
    let plain_bytes = || rig.pool.usage().last().unwrap().used;
    let (before, wakes, mut job) = (plain_bytes(), Wakes::default(), pin!(sorted.read_ahead()));
    // It wakes itself after each step, until the queues are full.
    let mut polls = 0;
    while wakes.count() == polls {
        assert!(wakes.poll(|context| job.as_mut().poll(context)).is_pending());
        polls += 1;
    }
    assert!((MIB / 4..MIB).contains(&(plain_bytes() - before)));

    drop(sorted);
    assert_eq!(wakes.count(), polls);
    assert!(rig.pool.used() < rig.baseline + 4 * KIB);
    assert!(wakes.poll(|context| job.as_mut().poll(context)).is_ready());
}

#[test]
fn an_order_that_panics_while_reading_ahead_poisons_the_cursor() {
    let rig = Rig::new(MIB);
    let panics = Arc::new(AtomicBool::new(false));
    let flag = panics.clone();
    let first = Sorter::builder(&rig.pool, &rig.spill).order(move |a, b| {
        assert!(!flag.load(Ordering::Relaxed), "the order panics");
        a.cmp(b)
    });
    let mut sorted = Sorted::merge(dealt::<2>(first.build().unwrap(), 10_000)).unwrap();
    panics.store(true, Ordering::Relaxed);
    panic::catch_unwind(AssertUnwindSafe(|| block_on(sorted.read_ahead()))).unwrap_err();
    panics.store(false, Ordering::Relaxed);
    assert_eq!(sorted.next_record(), Err(Error::Poisoned));
}
