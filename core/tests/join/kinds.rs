//! Build rows that are given alone, filters on pairs, and keys that no split divides.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Waker,
};

use spillmap::{
    Error, Join,
    JoinKind::{self, BuildAnti, BuildMark, BuildSemi, ProbeAnti, ProbeMark, ProbeSemi},
    Step,
};
use spillmap_test_support::{
    Rig,
    join_model::{KINDS, Op, Options, Rival, check, check_fixed},
};

use crate::{KIB, MIB, fixed::fitted, numbers, options, rows, sides};

/// Each kind, without a filter and with one that passes one pair in `odds + 1`.
fn kinds_and_filters(odds: u8, max_record_bytes: usize) -> impl Iterator<Item = Options> {
    let both = move |kind| {
        [None, Some(odds)].map(|filter| Options { filter, ..options(kind, max_record_bytes) })
    };
    KINDS.into_iter().flat_map(both)
}

fn check_both_layouts(limit: usize, options: Options, ops: &[Op]) {
    println!("{options:?}");
    let rig = Rig::new(limit);
    check(&rig.pool, &rig.spill, options, ops).unwrap();
    check_fixed(&rig.pool, &rig.spill, options, (8, 8), &fitted(ops.to_vec(), (8, 8))).unwrap();
}

#[test]
fn a_table_can_be_taken_after_any_result_or_step_of_a_heavy_key() {
    for options in kinds_and_filters(3, 16) {
        // First the shared table is taken, and then that of a partition.
        for start in [Rival::Release, Rival::Reclaim(usize::MAX)] {
            for results in (0..12).chain((12..1300).step_by(163)) {
                let rivals = [Op::Now(start), Op::Later(results, Rival::TakeAll)];
                let build = rows((0..800).map(|row| row % 2 * row), 8);
                let probe = rows([1, 0, 2, 0, 3, 0].into_iter().chain(4..200), 8);
                check_both_layouts(128 * KIB, options, &sides(build, &rivals, probe));
            }
        }
    }
}

#[test]
fn marks_last_through_evictions_and_reloads() {
    for options in kinds_and_filters(1, 16) {
        let mut probe = Vec::new();
        // Each round defers enough for a reload, and then matches rows that no other round has.
        for round in 0..4 {
            probe.extend(rows((0..8000).map(|row| row % 200 * 5 + round), 8));
            probe.extend(rows(1000 + 200 * round..1200 + 200 * round, 8));
            probe.extend([Op::Send(0), Op::Now(Rival::Reclaim((16 * KIB) << round))]);
        }
        check_both_layouts(MIB, options, &sides(rows(0..2000, 8), &[], probe));
    }
}

/// duckdb#25702
#[test]
fn one_key_can_be_larger_than_the_limit_on_both_sides() {
    const LIMIT: usize = 48 * KIB;
    for options in kinds_and_filters(200, 500) {
        println!("{options:?}");
        let side = |others| rows([0; 110].into_iter().chain(others), 480);
        let rig = Rig::new(LIMIT);
        check(&rig.pool, &rig.spill, options, &sides(side(1..40), &[], side(20..60))).unwrap();
        // With no filter these kinds keep each key once, and no value.
        let keeps_keys =
            matches!(options.kind, ProbeSemi | ProbeAnti | ProbeMark) && options.filter.is_none();
        assert_eq!(rig.spill.bytes_written() > 2 * LIMIT as u64, !keeps_keys);
    }
}

#[test]
fn a_heavy_key_costs_its_rows_and_not_its_pairs_where_no_pair_is_given() {
    const ROWS: usize = 100_000;
    let kinds = [BuildSemi, BuildMark, ProbeSemi, ProbeMark, BuildAnti, ProbeAnti];
    for (kind, limit) in kinds.into_iter().flat_map(|kind| [(kind, 16 * MIB), (kind, 64 * KIB)]) {
        let rig = Rig::new(limit);
        let mut join = Join::new(&rig.pool, &rig.spill, kind).unwrap();
        join.push_batch(numbers(vec![7; ROWS])).unwrap();
        let (mut joined, mut results) = (join.probe(numbers(vec![7; ROWS])).unwrap(), 0);
        // Ten thousand million pairs would take a million steps.
        for _step in 0..10_000 {
            while joined.step(64 * KIB, Waker::noop()) == Ok(Step::Ready)
                && joined.next_row().unwrap().is_some()
            {
                results += 1;
            }
        }
        assert_eq!(joined.usage().used, 0, "{kind:?} has not ended in {limit}");
        assert_eq!(results, if matches!(kind, BuildAnti | ProbeAnti) { 0 } else { ROWS });
        assert!(rig.spill.bytes_read() < 100 * ROWS as u64, "{kind:?}");
    }
}

#[test]
fn a_constant_hash_does_not_make_the_work_quadratic() {
    // The keys that each insert and lookup compares are bounded, so the hashes and the reads tell.
    for limit in [64 * KIB, 16 * MIB] {
        let work = |keys: u32| {
            let (rig, hashes) = (Rig::new(limit), Arc::new(AtomicUsize::new(0)));
            let counter = hashes.clone();
            let constant = move |_: &[u8]| {
                counter.fetch_add(1, Ordering::Relaxed);
                0
            };
            let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::FullOuter);
            let mut join = builder.hasher(constant).build().unwrap();
            join.push_batch(numbers(0..keys)).unwrap();
            let mut joined = join.probe(numbers(keys / 2..keys / 2 * 3)).unwrap();
            let results = (0..).find(|_| joined.next_row().unwrap().is_none());
            assert_eq!(results, Some(keys / 2 * 3));
            assert!(rig.spill.bytes_written() > 0, "one table had all the colliding keys");
            hashes.load(Ordering::Relaxed) as u64 + rig.spill.bytes_read()
        };
        let (small, large) = (work(20_000), work(160_000));
        assert!(large < 16 * small, "{small} and {large} in {limit}");
    }
}

#[test]
fn a_batch_filter_sees_many_pairs_at_once() {
    let (rig, calls) = (Rig::new(16 * MIB), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::ProbeMark);
    let builder = builder.batch_filter(move |pairs, matches| {
        counter.fetch_add(1, Ordering::Relaxed);
        assert!(pairs.len() == matches.len() && (1..=512).contains(&pairs.len()));
        pairs.zip(matches).for_each(|(pair, is_match)| *is_match &= pair.key[0] % 2 == 0);
        Ok(())
    });
    let mut join = builder.build().unwrap();
    join.push_batch(numbers(0..50_000)).unwrap();
    let mut joined = join.probe(numbers(0..50_000)).unwrap();
    for key in 0..50_000u32 {
        let row = joined.next_row().unwrap().unwrap();
        assert_eq!((row.key(), row.is_matched()), (&key.to_le_bytes()[..], key % 2 == 0));
    }
    assert!(calls.load(Ordering::Relaxed) < 500);
}

#[test]
fn a_filter_that_fails_or_panics_ends_the_join() {
    for (keys, panics) in [(10, false), (10, true), (100_000, false), (100_000, true)] {
        let rig = Rig::new(256 * KIB);
        let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner);
        let builder =
            builder.batch_filter(move |_, _| if panics { panic!("a filter") } else { Err(7) });
        let mut join = builder.build().unwrap();
        join.push_batch(numbers(0..keys)).unwrap();
        let mut joined = join.probe(numbers(0..keys)).unwrap();
        let first = catch_unwind(AssertUnwindSafe(|| joined.next_row().err()));
        match joined.next_row().unwrap_err() {
            Error::Poisoned => assert!(first.is_err()),
            error => {
                assert!(matches!(error, Error::FilterFailed { code: 7, .. }));
                assert_eq!(first.unwrap(), Some(error));
            }
        }
        assert_eq!((joined.usage().spillable, rig.spill.bytes_in_use()), (0, 0));
    }
}
