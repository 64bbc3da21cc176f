//! Siblings, and operators that take memory from each other, on one thread and on many.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use spillmap::{
    Aggregator, Error, Groups, Sorter,
    combine::{Combiner, merge_with},
};
use spillmap_test_support::{Pair, Rig, Rival, Rivals};

use crate::common::*;

/// SPARK-18208.
#[test]
fn an_aggregator_that_has_the_whole_pool_makes_room_for_seven_more() {
    const KEYS: u32 = 30_000;
    let rig = Rig::new(2 * MIB);
    let mut first = counter(&rig);
    count(&mut first, 0..KEYS);
    assert!(rig.pool.used() > 3 * MIB / 2 - 200 * KIB && rig.spill.bytes_written() == 0);

    let mut others = [(); 7].map(|()| counter(&rig));
    for start in (0..KEYS).step_by(1000) {
        others.iter_mut().for_each(|counts| count(counts, start..start + 1000));
    }
    assert!(first.usage().used <= 2 * MIB / 6, "the index was kept");
    others.into_iter().chain([first]).for_each(|counts| assert_counted(counts, KEYS, 1));
}

/// datafusion#21422.
#[test]
fn an_idle_operator_that_holds_nearly_all_spills_for_another() {
    let rig = Rig::new(MIB);
    let fill = |push: &mut dyn FnMut(u32)| {
        let mut keys = 0;
        while rig.pool.used() < MIB * 95 / 100 {
            push(keys);
            keys += 1;
        }
        let before = rig.spill.bytes_written();
        drop(rig.pool.page(MIB / 5).unwrap());
        assert!(rig.spill.bytes_written() > before);
        keys
    };

    let mut counts = counter(&rig);
    let long_key = |key: u32| key.to_be_bytes().repeat(50);
    let keys = fill(&mut |key| counts.push(&long_key(key), b"").unwrap());
    let expected = (0..keys).map(|key| (long_key(key), 1u64.to_le_bytes().to_vec()));
    assert!(collect(&mut counts.finish().unwrap()).into_iter().eq(expected));

    let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    let keys = fill(&mut |key| sorter.push(&long_key(key), b"").unwrap());
    let mut sorted = sorter.finish().unwrap();
    for key in 0..keys {
        assert_eq!(sorted.next_record(), Ok(Some((&long_key(key)[..], &[][..]))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
}

#[test]
fn an_aggregator_of_any_size_makes_room_for_its_sibling() {
    // Some of these leave room for the sibling's reserve, but not for the shared partitions.
    for free in (0..64 * KIB).step_by(256) {
        let rig = Rig::new(256 * KIB);
        let mut counts = counter(&rig);
        count(&mut counts, 0..2000);
        let _rival = rig.pool.reserve(rig.pool.limit() - rig.pool.used() - free).unwrap();
        let sibling = counts.sibling().unwrap_or_else(|error| panic!("{free} free: {error}"));
        let cursors = [counts, sibling].map(|counts| counts.finish().unwrap());
        assert_each_once(cursors.map(|groups| keys_counted(groups, 1)).concat(), 2000);
    }
}

#[test]
fn siblings_whose_groups_fit_stay_off_the_store() {
    let rig = Rig::new(4 * MIB);
    let mut first = counter(&rig);
    let cursors = [first.sibling().unwrap(), first].map(|mut counts| {
        count(&mut counts, 0..10_000);
        counts.finish().unwrap()
    });
    assert_each_once(cursors.map(|groups| keys_counted(groups, 2)).concat(), 10_000);
    assert_eq!(rig.spill.bytes_written(), 0);
}

#[test]
fn a_sibling_that_is_dropped_unfinished_fails_the_rest_for_good() {
    for keys in [0, 20_000] {
        let rig = Rig::new(512 * KIB);
        let mut early = counter(&rig);
        let [mut dropped, mut late] = [(); 2].map(|()| early.sibling().unwrap());
        [&mut early, &mut dropped, &mut late].into_iter().for_each(|own| count(own, 0..keys));
        let mut early = early.finish().unwrap();
        assert_eq!(early.next_record(), Err(Error::WouldBlock));
        drop(dropped);
        assert_eq!(early.next_record(), Err(Error::Abandoned));
        let mut late = late.finish_sorted().unwrap();
        for groups in [&mut late, &mut early] {
            assert_eq!(groups.next_record(), Err(Error::Abandoned));
            assert_eq!(groups.next_record(), Err(Error::Abandoned));
        }
    }
}

#[test]
fn a_siblings_rows_outlive_its_cursor() {
    let rig = Rig::new(512 * KIB);
    let mut first = counter(&rig);
    let [dropped, kept] = [first.sibling().unwrap(), first].map(|mut counts| {
        count(&mut counts, 0..20_000);
        counts.finish().unwrap()
    });
    drop(dropped);
    assert_each_once(keys_counted(kept, 2), 20_000);
}

#[test]
fn a_cursor_that_is_dropped_part_way_fails_its_siblings() {
    for (keys, is_sorted) in [(1000, false), (1000, true), (20_000, false), (20_000, true)] {
        let rig = Rig::new(512 * KIB);
        let mut first = counter(&rig);
        let [mut dropped, mut kept] = [first.sibling().unwrap(), first].map(|mut counts| {
            count(&mut counts, 0..keys);
            if is_sorted { counts.finish_sorted() } else { counts.finish() }.unwrap()
        });
        assert!(dropped.next_record().unwrap().is_some());
        kept.next_record().unwrap();
        drop(dropped);
        let mut results =
            std::iter::repeat_with(|| kept.next_record().map(|group| group.is_some()));
        let end = results.find(|result| *result != Ok(true));
        assert_eq!(end, Some(Err(Error::Abandoned)));
    }
}

/// Runs `work` while another thread keeps taking and returning memory.
fn beside_a_rival<R>(rig: &Rig, seed: u64, work: impl FnOnce() -> R) -> R {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut rivals, mut random) = (Rivals::new(&rig.pool), fastrand::Rng::with_seed(seed));
            while !is_done.load(Ordering::Relaxed) {
                rivals.act(Rival::random(&mut random));
                thread::sleep(std::time::Duration::from_micros(100));
            }
        });
        let _done = SetOnDrop(&is_done);
        work()
    })
}

fn collect_when_ready<C: Combiner>(mut groups: Groups<C>) -> Vec<Pair> {
    let mut all = Vec::new();
    loop {
        match groups.next_record() {
            Ok(Some((key, state))) => all.push((key.to_vec(), state.to_vec())),
            Ok(None) => return all,
            Err(Error::WouldBlock) => thread::yield_now(),
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn siblings_on_threads_merge_states_in_the_order_in_which_they_were_made() {
    const KEYS: u32 = 5000;
    for (seed, limit) in (0..).zip([256 * KIB, 512 * KIB, MIB, 4 * MIB].repeat(2)) {
        let rig = Rig::new(limit);
        let concatenate = merge_with(|state, later| state.extend(later));
        let builder = Aggregator::builder(&rig.pool, &rig.spill, concatenate);
        let mut siblings = vec![builder.max_record_bytes(64).build().unwrap()];
        for _ in 1..4 {
            let sibling = siblings[0].sibling().unwrap();
            siblings.push(sibling);
        }
        let work = |(number, mut texts): (u8, Aggregator<_>)| {
            for piece in [2 * number, 2 * number + 1] {
                (0..KEYS).for_each(|key| texts.push(&key.to_be_bytes(), &[piece]).unwrap());
            }
            let groups = if number == 1 { texts.finish_sorted() } else { texts.finish() };
            collect_when_ready(groups.unwrap())
        };
        let mut all: Vec<_> = beside_a_rival(&rig, seed, || {
            thread::scope(|scope| {
                let spawn = |sibling| scope.spawn(move || work(sibling));
                let threads: Vec<_> = (0..).zip(siblings).map(spawn).collect();
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            })
        });
        all.sort_unstable();
        let expected = (0..KEYS).map(|key| (key.to_be_bytes().to_vec(), (0..8).collect()));
        assert!(all.into_iter().eq(expected), "seed {seed}");
        assert!(rig.pool.peak() <= limit);
    }
}

#[test]
fn aggregators_and_sorters_on_threads_take_memory_from_each_other() {
    const KEYS: u32 = 30_000;
    for (seed, limit) in (0..).zip([256 * KIB, 512 * KIB, 2 * MIB]) {
        let rig = Rig::new(limit);
        let pairs = [(); 2].map(|()| (counter(&rig), Sorter::new(&rig.pool, &rig.spill).unwrap()));
        let batches = || (0..KEYS).step_by(100).map(|start| start..start + 100);
        beside_a_rival(&rig, seed, || {
            thread::scope(|scope| {
                for (mut counts, mut sorter) in pairs {
                    scope.spawn(move || {
                        batches().chain(batches()).for_each(|keys| count(&mut counts, keys));
                        assert_counted(counts, KEYS, 2);
                    });
                    scope.spawn(move || {
                        batches().for_each(|keys| push_descending(&mut sorter, keys));
                        assert_sorted(sorter, KEYS);
                    });
                }
            });
        });
        assert!(rig.pool.peak() <= limit && rig.spill.bytes_written() > 0);
    }
}
