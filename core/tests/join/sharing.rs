//! The join beside other users of its pool. The tests count bytes, and time nothing.

use std::{ops::Range, task::Waker};

use spillmap::{Answer, Error, Join, JoinKind, Pool, Probe, Spill, Step};
use spillmap_test_support::{FailingStore, Rig, Rival, Rivals, join_model::KINDS};

use crate::{KIB, MIB, numbers, probe_of};

/// The bytes of one of `numbers` in a run.
const ROW_BYTES: u64 = 10;

/// How many of `keys`, which all match once, are deferred.
fn deferred(probe: &mut Probe, keys: Range<u32>) -> u64 {
    let (mut matches, mut answered, mut deferred) = (probe.matches(numbers(keys.clone())), 0, 0);
    while let Some(answer) = matches.next_answer().unwrap() {
        match answer {
            Answer::Row(_) => answered += 1,
            Answer::Deferred(rows) => deferred += rows,
        }
    }
    assert_eq!(answered + deferred, keys.len() as u64);
    deferred
}

fn count_remaining(probe: Probe) -> u64 {
    let mut remaining = probe.finish().unwrap();
    (0..).find(|_| remaining.next_row().unwrap().is_none()).unwrap()
}

#[test]
fn the_part_of_a_build_side_that_fits_is_answered_at_once() {
    let rig = Rig::new(4 * MIB);
    let mut probe = probe_of(&rig, JoinKind::Inner, 0..150_000);
    let deferred = deferred(&mut probe, 0..150_000);
    assert!((1..110_000).contains(&deferred), "{deferred}");
    assert_eq!(count_remaining(probe), deferred);
}

#[test]
fn a_small_reclaim_takes_a_small_part() {
    let rig = Rig::new(16 * MIB);
    let mut probe = probe_of(&rig, JoinKind::Inner, 0..100_000);
    let (used, freed) = (rig.pool.used(), rig.pool.reclaim(1));
    assert!(freed > 0 && freed < used / 8, "{freed} of {used}");
    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::TakeFree);
    let deferred = deferred(&mut probe, 0..100_000);
    assert!((1..12_500).contains(&deferred), "{deferred}");
    assert!(rig.spill.bytes_written() < 200_000 * ROW_BYTES / 8);
    assert_eq!(count_remaining(probe), deferred);
}

#[test]
fn probe_rows_that_cannot_match_are_answered_at_once_and_not_spilled() {
    for (kind, results) in KINDS.into_iter().zip([3000, 300_000, 3000, 297_000]) {
        let rig = Rig::new(2 * MIB);
        let probe = probe_of(&rig, kind, 0..300_000);
        let written = rig.spill.bytes_written();
        let keys = (0..300_000).map(|key| if key % 100 == 0 { key } else { !key });
        let (mut joined, mut count) = (probe.finish_with(numbers(keys)), 0);
        while let Some(row) = joined.next_row().unwrap() {
            let is_match = u32::from_le_bytes(row.key().try_into().unwrap()) < 300_000;
            assert_eq!(row.build().is_some() || kind == JoinKind::ProbeSemi, is_match);
            count += 1;
        }
        assert_eq!(count, results);
        let probe_bytes = rig.spill.bytes_written() - written;
        assert!(probe_bytes < 300_000 * ROW_BYTES / 5, "{kind:?}: {probe_bytes}");
    }
}

#[test]
fn a_reclaim_only_frees() {
    for is_built in [false, true] {
        let rig = Rig::new(16 * MIB);
        let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
        join.push_batch(numbers(0..100_000)).unwrap();
        let _either = if is_built { Ok(join.finish().unwrap()) } else { Err(join) };
        let allocations = rig.allocator.faults().calls();
        assert!(rig.pool.reclaim(usize::MAX) > 2 * MIB);
        assert_eq!(rig.allocator.faults().calls(), allocations);
        assert!(rig.spill.bytes_written() / rig.store.writes().calls() as u64 > 1000);
    }
}

#[test]
fn an_evicted_build_side_comes_back_when_memory_does() {
    for (evicted_at, keys) in [(2000, 2000), (1000, 50_000), (50_000, 50_000)] {
        let rig = Rig::new(16 * MIB);
        let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
        join.push_batch(numbers(0..evicted_at)).unwrap();
        assert!(rig.pool.reclaim(usize::MAX) > 0);
        join.push_batch(numbers(evicted_at..keys)).unwrap();
        let mut probe = join.finish().unwrap();
        let first: u64 = (0..10).map(|_| deferred(&mut probe, 0..keys)).sum();
        assert!(first > 0 && first < 2 * u64::from(keys), "{first}");

        // Its runs are still good, so a second eviction writes only the probe's buffers.
        let written = rig.spill.bytes_written();
        rig.pool.reclaim(usize::MAX);
        assert!(rig.spill.bytes_written() - written < first * ROW_BYTES * 5 / 4);
        let second = deferred(&mut probe, 0..keys);
        assert!(second > 0);
        assert_eq!(count_remaining(probe), first + second);
    }
}

#[test]
fn a_heavy_key_goes_on_after_its_table_has_been_evicted_and_reloaded() {
    let rig = Rig::new(4 * MIB);
    let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
    let heavy = (0..10_000u32).map(|row| (u32::MAX.to_le_bytes(), row.to_le_bytes()));
    join.push_batch(numbers(0..10_000).zip(heavy).flat_map(<[_; 2]>::from)).unwrap();
    let mut probe = join.finish().unwrap();
    let mut sibling = probe.sibling().unwrap();
    let mut matches = probe.matches(numbers([u32::MAX]));
    for expected in 0..10_000u32 {
        let Ok(Some(Answer::Row(row))) = matches.next_answer() else { panic!("no {expected}") };
        assert_eq!(row.build().unwrap(), expected.to_le_bytes());
        if expected == 0 {
            rig.pool.reclaim(usize::MAX);
            assert!((0..5).any(|_| deferred(&mut sibling, 0..10_000) == 0));
        }
    }
    assert!(matches.next_answer().unwrap().is_none());
}

#[test]
fn tables_are_freed_and_not_spilled_once_no_probe_can_use_them() {
    let rig = Rig::new(16 * MIB);
    let probe = probe_of(&rig, JoinKind::Inner, 0..100_000);
    let (mut sibling, dropped) = (probe.sibling().unwrap(), probe.sibling().unwrap());
    let first = probe.finish().unwrap();
    drop(dropped);
    assert_eq!(deferred(&mut sibling, 0..100_000), 0);
    let used = rig.pool.used();
    let _second = sibling.finish().unwrap();
    assert!(rig.pool.used() < used - 2 * MIB);
    assert_eq!((rig.pool.reclaim(usize::MAX), rig.spill.bytes_written()), (0, 0));
    assert!(first.usage().used < MIB);
}

#[test]
fn writes_stay_large_beside_a_neighbour_that_takes_all_it_can() {
    let store = FailingStore::device(4096, 1 << 30);
    let rig = Rig::with(Pool::builder(4 * MIB, 1), Spill::builder(), store);
    let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
    let mut rivals = Rivals::new(&rig.pool);
    for batch in 0..100 {
        join.push_batch(numbers(batch * 3000..(batch + 1) * 3000)).unwrap();
        rivals.act(Rival::TakeAll);
    }
    let mut probe = join.finish().unwrap();
    for batch in 0..100 {
        deferred(&mut probe, batch * 3000..(batch + 1) * 3000);
        rivals.act(Rival::TakeAll);
    }
    let _remaining = probe.finish().unwrap();
    assert!(rig.spill.bytes_written() < 600_000 * ROW_BYTES * 3 / 2);
}

#[test]
fn a_join_starts_small_and_makes_room_for_a_long_row_when_it_comes() {
    let rig = Rig::new(1 << 30);
    let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
    join.push_batch(numbers(0..10)).unwrap();
    assert!(join.usage().used <= 128 * KIB, "{:?}", join.usage());

    let (long, longer) = (vec![1; 100 * KIB], vec![2; 900 * KIB]);
    let mut rivals = Rivals::new(&rig.pool);
    rivals.act(Rival::TakeFree);
    assert!(matches!(join.push(b"key", &long), Err(Error::OverBudget { .. })));
    rivals.act(Rival::Release);
    join.push(b"key", &long).unwrap();

    rivals.act(Rival::TakeAll);
    let mut joined = join.probe([(b"key", &longer)]).unwrap();
    assert!(matches!(joined.next_row(), Err(Error::OverBudget { .. })));
    rivals.act(Rival::Release);
    let row = joined.next_row().unwrap().unwrap();
    assert!(row.probe() == Some(&longer) && row.build() == Some(&long));
    assert!(joined.next_row().unwrap().is_none());
}

#[test]
fn no_step_processes_much_more_than_it_is_allowed() {
    const STEP: usize = 64 * KIB;
    // The limit, the longest block in it, the rows a side, and whether a rival comes and goes.
    let cases = [(128 * KIB, 512, 700_000, false), (8 * MIB, 32 * KIB, 300_000, true)];
    for (limit, block, count, has_rival) in cases.into_iter().chain([(1 << 30, 0, 300_000, false)])
    {
        let rig = Rig::new(limit);
        let taken = std::cell::Cell::new(0);
        // A tenth of the build side is one key, and few probe rows have a result.
        let build = (0..count).map(|key| if key % 10 == 0 { 0 } else { key });
        let probe = numbers([0].into_iter().chain(count - 100..2 * count));
        let probe = probe.inspect(|_| taken.set(taken.get() + ROW_BYTES));
        let mut joined = probe_of(&rig, JoinKind::Inner, build).finish_with(probe);
        let traffic = || rig.spill.bytes_written() + rig.spill.bytes_read();
        let (mut results, mut steps) = (0, 0);
        loop {
            steps += 1;
            if has_rival && steps % 20 == 0 {
                rig.pool.reclaim((200 * KIB) << (steps / 20 % 6));
            }
            let (before, taken_before) = (traffic(), taken.get());
            let reclaims = rig.pool.reclaim_count();
            let step = joined.step(STEP, Waker::noop()).unwrap();
            // A request that makes another consumer spill is a reclaim, which may flush once.
            if rig.pool.reclaim_count() == reclaims {
                let bytes = traffic() - before;
                assert!(bytes <= (STEP + 2 * block) as u64 + ROW_BYTES, "{bytes} in {limit}");
            }
            assert!(taken.get() - taken_before <= (STEP + 17 * KIB) as u64);
            if step == Step::Ready {
                let before = traffic();
                let Some(_) = joined.next_row().unwrap() else { break };
                assert_eq!(traffic(), before);
                results += 1;
            }
        }
        assert_eq!(results, count / 10 + 90);
        let usage = joined.usage();
        assert_eq!((usage.used, usage.bytes_spilled), (0, rig.spill.bytes_written()));
        assert_eq!((usage.bytes_read, usage.spill_count > 0), (rig.spill.bytes_read(), block > 0));
        assert!(usage.peak > 64 * KIB && usage.peak <= limit);
    }
}
