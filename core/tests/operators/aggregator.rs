//! The aggregator's promises, one at a time.

use std::collections::BTreeMap;

use spillmap::{
    Aggregator, Error, Pool,
    combine::{Count, OVERFLOW, SumI64, SumU64, merge_with},
};
use spillmap_test_support::{
    Rig, Rival,
    aggregator_model::{self, Fold, Op, Options},
    awkward_key,
};

use crate::common::*;

/// SPARK-9611.
#[test]
fn spilling_nothing_makes_no_group_and_the_empty_key_is_one() {
    for (rows, is_sorted) in [(0, false), (0, true), (2, false), (2, true)] {
        let rig = Rig::new(256 * KIB);
        let spill_twice = || (0..2).for_each(|_| _ = rig.pool.reclaim(usize::MAX));
        let mut counts = counter(&rig);
        spill_twice();
        assert_eq!(rig.spill.bytes_written(), 0);
        for round in 0..rows {
            counts.push(b"", b"").unwrap();
            // A table within the reserve is not asked to spill.
            count(&mut counts, round * 500..round * 500 + 500);
            spill_twice();
        }
        let mut groups = if is_sorted { counts.finish_sorted() } else { counts.finish() }.unwrap();
        spill_twice();
        let all = collect(&mut groups);
        if rows == 0 {
            assert_eq!(all, []);
        } else {
            assert_eq!((all.len(), &all[0]), (1001, &(vec![], 2u64.to_le_bytes().to_vec())));
            assert!(rig.spill.bytes_written() > 0);
        }
        spill_twice();
        assert_eq!(groups.next_record(), Ok(None));
    }
}

fn stays_within_the_limit(keys: u32, limit: usize) {
    let rig = Rig::new(limit);
    let mut counts = counter(&rig);
    count(&mut counts, 0..keys);
    assert_counted(counts, keys, 1);
    assert!((limit / 2..=limit).contains(&rig.allocator.peak_bytes()));
}

/// datafusion#12937.
#[test]
fn the_allocators_peak_is_within_the_limit_through_to_the_output() {
    stays_within_the_limit(320_000, 512 * KIB);
}

#[test]
#[ignore = "full size"]
fn ten_million_groups_stay_within_16_mib() {
    stays_within_the_limit(10_000_000, 16 * MIB);
}

/// datafusion#24889.
#[test]
fn a_constant_hasher_gives_the_right_groups_at_every_budget() {
    for (seed, limit) in (0..).zip([26, 32, 48, 64, 128, 256, 1024]) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut ops = Vec::new();
        for row in 0..4000u32 {
            ops.push(Op::Row(awkward_key(random.usize(..1500), 100), row.to_le_bytes().into()));
            if random.usize(..400) == 0 {
                ops.extend([Op::PushBatch(0), Op::Now(Rival::Reclaim(usize::MAX))]);
            }
        }
        for sorted in [0, 1] {
            let rig = Rig::new(limit * KIB);
            let options =
                Options { fold: Fold::Journal, max_record_bytes: 200, hashes: Some(1), sorted };
            assert_eq!(aggregator_model::check(&rig.pool, &rig.spill, options, &ops), Ok(()));
            assert!(rig.spill.bytes_written() > 0);
        }
    }
}

fn states_keep_growing(keys: u32, piece_bytes: usize, limit: usize) {
    const PIECES: u8 = 10;
    let rig = Rig::new(limit);
    let spill = spillmap_std::spill(&rig.pool, spillmap_std::spill_folder()).unwrap();
    let concatenate = merge_with(|state, later| state.extend(later));
    let mut texts = Aggregator::new(&rig.pool, &spill, concatenate).unwrap();
    let piece = |key: u32, round: u8| vec![(key as u8).wrapping_add(round); piece_bytes];
    for round in 0..PIECES {
        texts.push_batch((0..keys).map(|key| (key.to_be_bytes(), piece(key, round)))).unwrap();
    }
    let refusal = texts.push(b"", &vec![0; limit + 1]);
    assert!(matches!(refusal, Err(Error::RecordTooLarge { bytes, .. }) if bytes == limit + 1));

    let (mut groups, mut found) = (texts.finish().unwrap(), Vec::new());
    while let Some((key, state)) = groups.next_record().unwrap() {
        let pieces: Vec<_> = (0..PIECES).map(|round| piece(number(key), round)).collect();
        assert_eq!(state, pieces.concat());
        found.push(number(key));
    }
    assert_each_once(found, keys);
    let input_bytes = u64::from(keys) * u64::from(PIECES) * piece_bytes as u64;
    assert!(spill.bytes_written() < 4 * input_bytes, "{} bytes", spill.bytes_written());
}

/// duckdb#14132.
#[test]
fn states_that_keep_growing_finish_and_a_record_over_the_budget_is_refused() {
    states_keep_growing(8000, 200, 256 * KIB);
}

#[test]
#[ignore = "full size"]
fn fifty_thousand_states_of_10_kb_finish_in_8_mib() {
    states_keep_growing(50_000, 1000, 8 * MIB);
}

fn repeats_cost_nothing(keys: u32, limit: usize) {
    let peaks = [1, 10, 100].map(|times| {
        let rig = Rig::new(limit);
        let mut counts = counter(&rig);
        (0..times).for_each(|_| count(&mut counts, 0..keys));
        assert_counted(counts, keys, times);
        assert_eq!(rig.spill.bytes_written(), 0);
        rig.pool.peak()
    });
    assert_eq!(peaks, [peaks[0]; 3]);
}

/// polars#23341.
#[test]
fn groups_that_fit_never_spill_however_often_they_repeat() {
    repeats_cost_nothing(12_500, MIB);
}

#[test]
#[ignore = "full size"]
fn two_hundred_thousand_groups_never_spill_in_16_mib() {
    repeats_cost_nothing(200_000, 16 * MIB);
}

#[test]
fn partial_states_from_other_pools_merge_into_the_final_sums() {
    let last = Rig::new(64 * KIB);
    let mut totals = Aggregator::new(&last.pool, &last.spill, SumI64).unwrap();
    let mut model = BTreeMap::<_, i128>::new();
    for (seed, limit) in [(2, 48 * KIB), (3, 128 * KIB), (4, 4 * MIB)] {
        let random = &mut fastrand::Rng::with_seed(seed);
        let rig = Rig::with(Pool::builder(limit, seed), crate::subject::codec(0), <_>::default());
        let mut sums = Aggregator::new(&rig.pool, &rig.spill, SumI64).unwrap();
        for _ in 0..15_000 {
            let (key, value) = (awkward_key(random.usize(..6000), 100), random.i64(..));
            sums.push(&key, &value.to_le_bytes()).unwrap();
            *model.entry(key).or_default() += i128::from(value);
        }
        let mut partial = sums.finish().unwrap();
        while let Some((key, state)) = partial.next_record().unwrap() {
            totals.push_state(key, state).unwrap();
        }
    }
    let expected = model.into_iter().map(|(key, sum)| (key, sum.to_le_bytes().to_vec()));
    assert!(collect(&mut totals.finish().unwrap()).into_iter().eq(expected));
    assert!(last.spill.bytes_written() > 0);
}

#[test]
fn a_result_that_is_refused_in_memory_leaves_the_state_as_it_was() {
    let rig = Rig::new(256 * KIB);
    let mut sums = Aggregator::new(&rig.pool, &rig.spill, SumU64).unwrap();
    let rows = [u64::MAX - 1, 2, 1].map(|value| (b"key", value.to_le_bytes()));
    let stop = sums.push_batch(rows).unwrap_err();
    assert_eq!(stop.applied, 1);
    assert!(matches!(stop.error, Error::CombinerFailed { code: OVERFLOW, .. }));
    sums.push(b"key", &1u64.to_le_bytes()).unwrap();
    assert_eq!(collect(&mut sums.finish().unwrap()), [(b"key".to_vec(), vec![0xff; 8])]);

    let concatenate = merge_with(|state, later| state.extend(later));
    let builder = Aggregator::builder(&rig.pool, &rig.spill, concatenate);
    let mut texts = builder.max_record_bytes(8).build().unwrap();
    texts.push(b"key", b"abc").unwrap();
    let refusal = texts.push(b"key", b"def");
    assert!(matches!(refusal, Err(Error::RecordTooLarge { bytes: 9, max_bytes: 8, .. })));
    texts.push(b"key", b"gh").unwrap();
    assert_eq!(collect(&mut texts.finish().unwrap()), [(b"key".to_vec(), b"abcgh".to_vec())]);
}

#[test]
fn an_overflow_across_a_spill_ends_the_cursor_for_good() {
    for is_sorted in [false, true] {
        let rig = Rig::new(256 * KIB);
        let mut sums = Aggregator::new(&rig.pool, &rig.spill, SumU64).unwrap();
        sums.push(b"key", &u64::MAX.to_le_bytes()).unwrap();
        sums.push_batch((0..1000u32).map(|key| (key.to_be_bytes(), [0; 8]))).unwrap();
        assert!(rig.pool.reclaim(usize::MAX) > 0);
        sums.push(b"key", &1u64.to_le_bytes()).unwrap();

        let mut groups = if is_sorted { sums.finish_sorted() } else { sums.finish() }.unwrap();
        let error = loop {
            match groups.next_record() {
                Ok(group) => assert_ne!(group.expect("the answer is short").0, b"key"),
                Err(error) => break error,
            }
        };
        assert!(matches!(error, Error::CombinerFailed { code: OVERFLOW, .. }));
        assert_eq!(groups.next_record(), Err(error));
    }
}

#[test]
fn the_named_minimum_suffices_with_the_default_record_size() {
    let refusal = |rig: Rig| Aggregator::new(&rig.pool, &rig.spill, Count).unwrap_err();
    let Error::PoolTooSmall { minimum, .. } = refusal(Rig::new(2 * KIB)) else { panic!() };
    assert!(matches!(refusal(Rig::new(minimum - 1)), Error::PoolTooSmall { .. }));
    let rig = Rig::new(minimum);
    let mut counts = counter(&rig);
    (0..2).for_each(|_| count(&mut counts, 0..30_000));
    assert_counted(counts, 30_000, 2);
}

#[test]
fn dropping_a_cursor_at_any_point_frees_everything() {
    for (read, is_sorted) in [0, 1, 5000].into_iter().flat_map(|n| [(n, false), (n, true)]) {
        let rig = Rig::new(32 * KIB);
        let mut counts = counter(&rig);
        count(&mut counts, 0..10_000);
        let mut groups = if is_sorted { counts.finish_sorted() } else { counts.finish() }.unwrap();
        (0..read).for_each(|_| assert!(groups.next_record().unwrap().is_some()));
        assert!(rig.store.held_bytes() > 0);
        drop(groups);
        assert_eq!((rig.store.held_bytes(), rig.pool.used()), (0, rig.baseline));
    }
}
