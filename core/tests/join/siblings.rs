//! Joins that build on several threads and finish together.

use std::{
    task::{Poll, Waker},
    thread,
    time::Duration,
};

use spillmap::{Error, Join, JoinKind, Probe, Remaining, Step};
use spillmap_test_support::{
    Pair, Plan, Rig, STORE_ERROR_CODE, Wakes,
    join_model::{KINDS, Options, check_on_threads},
};

use crate::{KIB, MIB, numbers, options};

fn siblings(rig: &Rig, kind: JoinKind, count: usize) -> Vec<Join> {
    let builder = Join::builder(&rig.pool, &rig.spill, kind).max_record_bytes(8);
    let mut joins = vec![builder.build().unwrap()];
    for _ in 1..count {
        let sibling = joins[0].sibling().unwrap();
        joins.push(sibling);
    }
    joins
}

/// Siblings' probes of a build side of `keys`.
fn probes<const N: usize>(rig: &Rig, kind: JoinKind, keys: u32) -> [Probe; N] {
    let mut joins = siblings(rig, kind, N);
    joins[0].push_batch(numbers(0..keys)).unwrap();
    joins.into_iter().map(|join| join.finish().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

fn count(mut remaining: Remaining) -> usize {
    (0..).find(|_| remaining.next_row().unwrap().is_none()).unwrap()
}

#[test]
fn every_kind_matches_the_model_on_one_and_four_threads_wherever_its_rows_are() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut side = |heavy_odds| -> Vec<Pair> {
        let key = |_| if random.u32(..heavy_odds) == 0 { 0 } else { random.u32(..6000) };
        (0..6000)
            .map(key)
            .zip(0u32..)
            .map(|(key, row)| (key.to_string().into(), row.to_le_bytes().repeat(3)))
            .collect()
    };
    let (build, probe) = (side(10), side(500));
    for (kind, filter) in KINDS.into_iter().flat_map(|kind| [(kind, None), (kind, Some(2))]) {
        // In memory, spilled, and with a rival that takes all it can.
        for (limit, has_rival) in [(16 * MIB, false), (256 * KIB, false), (MIB, true)] {
            for threads in [1, 4] {
                println!("{kind:?}, {filter:?}, {limit}, {threads}");
                let rig = Rig::new(limit);
                let options = Options { filter, ..options(kind, 16) };
                let outcome = thread::scope(|scope| {
                    let join = scope.spawn(|| {
                        check_on_threads(&rig.pool, &rig.spill, options, [&build, &probe], threads)
                    });
                    while has_rival && !join.is_finished() {
                        rig.pool.reclaim(32 * KIB);
                        thread::sleep(Duration::from_micros(300));
                    }
                    join.join().unwrap()
                });
                outcome.unwrap();
                assert!(has_rival || (rig.spill.bytes_written() > 0) == (limit < MIB));
            }
        }
    }
}

#[test]
fn a_cursor_waits_for_its_siblings_without_blocking_and_is_woken() {
    let (rig, wakes) = (Rig::new(4 * MIB), Wakes::default());
    let [mut first, mut second] = siblings(&rig, JoinKind::FullOuter, 2).try_into().unwrap();
    first.push_batch(numbers([1])).unwrap();
    let mut joined = first.probe(numbers([2])).unwrap();
    let mut step = || wakes.poll(|context| Poll::Ready(joined.step(MIB, context.waker())));
    assert_eq!(step(), Poll::Ready(Ok(Step::Waiting)));

    second.push_batch(numbers([2])).unwrap();
    let second = second.finish().unwrap();
    assert_eq!((wakes.count(), second.keys_unique()), (1, Some(true)));
    assert!(joined.next_row().unwrap().unwrap().is_matched());
    assert_eq!(joined.next_row().err(), Some(Error::WouldBlock));

    let step = wakes.poll(|context| Poll::Ready(joined.step(MIB, context.waker())));
    assert_eq!(step, Poll::Ready(Ok(Step::Waiting)));
    let _second = second.finish().unwrap();
    assert_eq!(wakes.count(), 2);
    let unmatched = joined.next_row().unwrap().unwrap();
    assert_eq!((unmatched.key(), unmatched.probe()), (&1u32.to_le_bytes()[..], None));
    assert!(joined.next_row().unwrap().is_none());
}

#[test]
fn a_sibling_that_is_dropped_with_rows_fails_the_others() {
    let rig = Rig::new(MIB);
    let [first, second] = siblings(&rig, JoinKind::Inner, 2).try_into().unwrap();
    let mut joined = first.probe(numbers([1])).unwrap();
    drop(second);
    assert_eq!(joined.next_row().err(), Some(Error::Abandoned));

    let [first, second] = probes(&rig, JoinKind::BuildAnti, 10);
    let mut remaining = first.finish().unwrap();
    drop(second);
    assert_eq!(remaining.next_row().err(), Some(Error::Abandoned));

    for keys in [1000, 100_000] {
        let [mut first, mut second] =
            probes(&rig, JoinKind::BuildAnti, keys).map(|probe| probe.finish().unwrap());
        assert!(first.next_row().unwrap().is_some());
        drop(first);
        assert_eq!(second.next_row().err(), Some(Error::Abandoned));
    }
}

#[test]
fn a_cursor_that_is_dropped_while_it_waits_leaves_its_rows_to_the_others() {
    let rig = Rig::new(MIB);
    let [first, second] = probes(&rig, JoinKind::Inner, 100_000);
    let (mut joined, mut answered) = (first.finish_with(numbers(0..100_000)), 0);
    while joined.next_row().is_ok() {
        answered += 1;
    }
    assert_eq!(joined.step(1, Waker::noop()), Ok(Step::Waiting));
    drop(joined);
    assert!(answered < 50_000);
    assert_eq!(answered + count(second.finish().unwrap()), 100_000);
}

#[test]
fn a_failure_of_the_store_reaches_every_sibling() {
    let rig = Rig::new(MIB);
    let [mut first, mut second] = siblings(&rig, JoinKind::Inner, 2).try_into().unwrap();
    first.push_batch(numbers(0..100_000)).unwrap();
    rig.store.writes().set(Plan::From(0));
    let error = first.push_batch(numbers(0..100_000)).unwrap_err().error;
    assert!(matches!(error, Error::StoreFailed { code: STORE_ERROR_CODE, .. }));
    assert_eq!(second.push(b"key", b""), Err(error));
    assert_eq!(second.finish().err(), Some(error));
}

#[test]
fn a_failed_push_wakes_a_sibling_that_waits() {
    let (rig, wakes) = (Rig::new(MIB), Wakes::default());
    let [mut first, second] = siblings(&rig, JoinKind::Inner, 2).try_into().unwrap();
    let mut waiting = second.probe(numbers(0..1)).unwrap();
    let mut step = || wakes.poll(|context| Poll::Ready(waiting.step(KIB, context.waker())));
    assert_eq!(step(), Poll::Ready(Ok(Step::Waiting)));
    rig.store.writes().set(Plan::From(0));
    let error = (0u32..).find_map(|key| first.push(&key.to_le_bytes(), b"").err()).unwrap();
    assert!(matches!(error, Error::StoreFailed { .. }) && wakes.count() == 1);
    assert_eq!(step(), Poll::Ready(Err(error)));
}

#[test]
fn eight_probes_that_finish_together_read_the_build_side_once() {
    fn bytes_read<const N: usize>() -> u64 {
        let (rig, keys) = (Rig::new(4 * MIB), 400_000);
        let parts = probes::<N>(&rig, JoinKind::Inner, keys).into_iter().zip(0..);
        let mut cursors: Vec<_> = parts
            .map(|(probe, part)| probe.finish_with(numbers((part..keys).step_by(N))))
            .collect();
        let mut pairs = 0;
        while !cursors.is_empty() {
            cursors.retain_mut(|cursor| match cursor.next_row() {
                Ok(row) => row.inspect(|_| pairs += 1).is_some(),
                Err(error) => error == Error::WouldBlock,
            });
        }
        assert_eq!(pairs, keys);
        rig.spill.bytes_read()
    }
    let (one, eight) = (bytes_read::<1>(), bytes_read::<8>());
    assert!(eight < one * 3 / 2, "{eight} against {one}");
}

#[test]
fn probes_that_must_finish_together_have_no_independent_sibling() {
    let rig = Rig::new(MIB);
    let ([alone], [together, _]) =
        (probes(&rig, JoinKind::BuildSemi, 1), probes(&rig, JoinKind::Inner, 1));
    for probe in [alone, together] {
        let error = probe.sibling().unwrap_err();
        assert_eq!(error.to_string(), "a sibling of this join must be made with Join::sibling");
    }
}
