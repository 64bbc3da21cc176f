//! The sorter's promises, one at a time.

use std::sync::{Arc, Mutex};

use spillmap::{Error, Map, Pool, Sorter, Spill};
use spillmap_test_support::{FailingStore, Rig, Rival, Rivals};

use crate::common::*;

/// SPARK-23376.
#[test]
fn a_map_with_one_heavy_key_is_sorted_with_no_free_memory() {
    for is_spilled in [false, true] {
        let rig = Rig::new(8 * MIB);
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        let mut map = Map::builder(&rig.pool).initial_capacity(1).build().unwrap();
        (0..100_000u32).for_each(|value| map.append(b"key", &value.to_le_bytes()).unwrap());

        let mut rivals = Rivals::new(&rig.pool);
        rivals.act(Rival::TakeFree);
        sorter.push_map(map).unwrap();
        if is_spilled {
            rivals.act(Rival::TakeAll);
        }
        let mut sorted = sorter.finish().unwrap();
        for value in 0..100_000u32 {
            assert_eq!(sorted.next_record(), Ok(Some((&b"key"[..], &value.to_le_bytes()[..]))));
        }
        assert_eq!(sorted.next_record(), Ok(None));
        assert_eq!(rig.spill.bytes_written() > 0, is_spilled);
    }
}

/// SPARK-21971.
#[test]
fn two_thousand_runs_merge_in_passes_that_free_their_inputs() {
    const RUNS: u32 = 2000;
    const RUN_RECORDS: u32 = 25;
    const VALUE: [u8; 200] = [1; 200];
    let input_bytes = u64::from(RUNS * RUN_RECORDS) * VALUE.len() as u64;
    // Without spare memory two runs are merged at a time, and the last pass copies half.
    for (has_spare, store_percent, passes) in [(true, 130, 2), (false, 190, 12)] {
        let store = FailingStore::device(1, input_bytes * store_percent / 100);
        let rig = Rig::with(Pool::builder(MIB, 1), Spill::builder(), store);
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        for run in 0..RUNS {
            let keys = (0..RUN_RECORDS).map(|record| record * RUNS + run);
            sorter.push_batch(keys.map(|key| (key.to_be_bytes(), VALUE))).unwrap();
            assert!(rig.pool.reclaim(usize::MAX) > 0);
        }
        let written_once = rig.spill.bytes_written();

        let mut rivals = Rivals::new(&rig.pool);
        rivals.act(if has_spare { Rival::Release } else { Rival::TakeAll });
        let mut sorted = sorter.finish().unwrap();
        for key in 0..RUNS * RUN_RECORDS {
            assert_eq!(sorted.next_record(), Ok(Some((&key.to_be_bytes()[..], &VALUE[..]))));
        }
        assert_eq!(sorted.next_record(), Ok(None));
        assert!((written_once + 1..=written_once * passes).contains(&rig.spill.bytes_written()));
        assert_eq!(rig.store.held_bytes(), 0);
    }
}

/// SPARK-9611.
#[test]
fn spilling_nothing_makes_no_record_and_the_empty_record_is_one() {
    for records in [0, 1000] {
        let rig = Rig::new(256 * KIB);
        let spill_twice = || (0..2).for_each(|_| _ = rig.pool.reclaim(usize::MAX));
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        spill_twice();
        sorter.push_map(Map::new(&rig.pool).unwrap()).unwrap();
        spill_twice();
        (0..records).for_each(|_| sorter.push(b"", b"").unwrap());
        spill_twice();
        assert_eq!(rig.spill.bytes_written() > 0, records > 0);

        let mut sorted = sorter.finish().unwrap();
        for expected in (0..records).map(|_| Some((&[][..], &[][..]))).chain([None, None]) {
            spill_twice();
            assert_eq!(sorted.next_record(), Ok(expected));
        }
    }
}

#[test]
fn a_cursor_over_a_table_spills_only_what_is_unread() {
    let written = [1, 5000, 9999].map(|read| {
        let rig = Rig::new(MIB);
        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        push_descending(&mut sorter, 0..10_000);
        let mut sorted = sorter.finish().unwrap();
        assert_ascending(&mut sorted, 0..read);
        rig.pool.reclaim(usize::MAX);
        assert!(rig.pool.used() < MIB / 8);
        assert_ascending(&mut sorted, read..10_000);
        assert_eq!(sorted.next_record(), Ok(None));
        rig.spill.bytes_written()
    });
    assert!(written[0] > written[1] && written[1] > written[2], "{written:?}");
}

#[test]
fn a_map_is_judged_by_the_records_that_it_has_now() {
    let rig = Rig::new(MIB);
    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).max_record_bytes(8).build().unwrap();
    let mut map = Map::new(&rig.pool).unwrap();
    map.append(b"too", b"long for it").unwrap();
    let refused = sorter.push_map(map).unwrap_err();
    assert!(matches!(refused.error, Error::RecordTooLarge { bytes: 14, max_bytes: 8, .. }));

    let mut map = refused.value;
    map.reset();
    map.append(&[0; 4], &[0; 4]).unwrap();
    sorter.push_map(map).unwrap();
    assert_sorted(sorter, 1);
}

#[test]
fn a_map_of_another_pool_is_sorted_and_freed_there() {
    let (rig, other) = (Rig::new(64 * KIB), Rig::new(MIB));
    let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    let mut map = Map::new(&other.pool).unwrap();
    (0..9000u32).for_each(|key| map.append(&key.to_be_bytes(), &key.to_le_bytes()).unwrap());
    sorter.push_map(map).unwrap();
    push_descending(&mut sorter, 9000..10_000);
    assert_eq!(other.pool.used(), other.baseline);
    assert_sorted(sorter, 10_000);
}

/// Sorts `keys`, each with its position, in both layouts, and compares with a stable sort.
fn assert_integers_sorted(keys: &[u64], limit: usize) {
    let keys: Vec<_> = keys.iter().map(|key| key.to_be_bytes()).collect();
    let positions: Vec<_> = (0..keys.len() as u32).map(u32::to_le_bytes).collect();
    let mut expected: Vec<_> = keys.iter().zip(&positions).collect();
    expected.sort_by_key(|&(key, _)| key);

    let rig = Rig::new(limit);
    let mut fixed = Sorter::builder(&rig.pool, &rig.spill).fixed_width::<8, 4>().build().unwrap();
    fixed.push_columns(&keys, &positions).unwrap();
    let (mut fixed, mut rest) = (fixed.finish().unwrap(), &expected[..]);
    while let Some((keys, positions)) = fixed.next_columns().unwrap() {
        assert!(keys.iter().zip(positions).eq(rest.split_off(..keys.len()).unwrap().to_vec()));
    }
    assert!(rest.is_empty());

    let mut variable = Sorter::new(&rig.pool, &rig.spill).unwrap();
    variable.push_batch(keys.iter().zip(&positions)).unwrap();
    let mut variable = variable.finish().unwrap();
    for (key, position) in expected {
        assert_eq!(variable.next_record(), Ok(Some((&key[..], &position[..]))));
    }
    assert_eq!(variable.next_record(), Ok(None));
}

#[test]
fn integer_keys_of_every_shape_are_sorted_stably() {
    let shapes: [fn(u64, u64) -> u64; 9] = [
        |_, random| random,
        |row, _| row,
        |row, _| !row,
        |row, random| if random % 100 == 0 { random } else { 50 * row + random % 200 },
        |_, random| random >> (random % 64),
        |_, random| (random % 20) << 58 | random >> 54,
        |_, random| random << 44,
        |_, random| [0, 1, u64::MAX - 1, u64::MAX][random as usize % 4],
        |row, _| u64::MAX - row / 5000 % 3,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for shape in shapes {
        let keys: Vec<_> = (0..120_000).map(|row| shape(row, random.u64(..))).collect();
        [256 * KIB, 64 * MIB].into_iter().for_each(|limit| assert_integers_sorted(&keys, limit));
    }
}

#[test]
fn keys_that_share_any_length_of_prefix_are_told_apart() {
    let rig = Rig::new(2 * MIB);
    let builder = Sorter::builder(&rig.pool, &rig.spill).max_record_bytes(64 * KIB);
    let (mut sorter, mut random) = (builder.build().unwrap(), fastrand::Rng::with_seed(2));
    let row = |position: u8| {
        let mut key = vec![0; [0, 5, 40, 49_140, 60_000][random.usize(..5)] + random.usize(..9)];
        key.extend((0..random.usize(..3)).map(|_| random.u8(..2)));
        (key, [position])
    };
    let mut rows: Vec<_> = (0..=u8::MAX).map(row).collect();
    sorter.push_batch(rows.clone()).unwrap();
    rows.sort();
    let mut sorted = sorter.finish().unwrap();
    for (key, value) in &rows {
        assert!(sorted.next_record() == Ok(Some((key, value))), "row {value:?}");
    }
}

#[test]
fn a_record_of_the_wrong_width_is_refused_alone() {
    let rig = Rig::new(MIB);
    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).fixed_width::<2, 1>().build().unwrap();
    let is_wrong = |error, lengths| match error {
        Error::WrongWidth { found, expected, .. } => (found, expected) == lengths,
        _ => false,
    };
    assert!(is_wrong(sorter.push(b"abc", b"").unwrap_err(), (3, 2)));
    assert!(is_wrong(sorter.push(b"ab", b"").unwrap_err(), (0, 1)));
    assert!(is_wrong(sorter.push_columns(&[*b"ab"], &[*b"1", *b"2"]).unwrap_err().error, (2, 1)));
    assert_eq!(sorter.push_batch([("cd", "1"), ("e", "2")]).unwrap_err().applied, 1);
    let mut sorted = sorter.finish().unwrap();
    assert_eq!(sorted.next_columns(), Ok(Some((&[*b"cd"][..], &[*b"1"][..]))));
    assert_eq!(sorted.next_columns(), Ok(None));
}

#[test]
fn the_first_records_are_kept_without_a_spill_if_they_fit() {
    const RECORDS: u32 = 400_000;
    let orders: [fn(u32) -> u32; 3] =
        [|row| row.wrapping_mul(0x9e37_79b9), |row| !row, |row| row % 9];
    // The largest is two thirds of the pool.
    for (limit, key_of) in [0, 10, 5000, 70_000].into_iter().flat_map(|n| orders.map(|f| (n, f))) {
        let rig = Rig::new(MIB);
        let mut sorter = Sorter::builder(&rig.pool, &rig.spill).limit(limit).build().unwrap();
        let rows = (0..RECORDS).map(|row| (key_of(row).to_be_bytes(), row.to_be_bytes()));
        sorter.push_batch(rows.clone()).unwrap();
        let mut expected: Vec<_> = rows.collect();
        expected.sort_unstable();

        let mut sorted = sorter.finish().unwrap();
        for (key, value) in &expected[..limit as usize] {
            assert_eq!(sorted.next_record(), Ok(Some((&key[..], &value[..]))));
        }
        assert_eq!(sorted.next_record(), Ok(None));
        assert_eq!((rig.spill.bytes_written(), rig.pool.reclaim(usize::MAX)), (0, 0), "{limit}");
    }
}

#[test]
fn a_key_comes_once_with_more_values_than_memory_holds() {
    const ROWS: u32 = 200_000;
    let rig = Rig::new(256 * KIB);
    let by_first_byte = |a: &[u8], b: &[u8]| a.first().cmp(&b.first());
    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).order(by_first_byte).build().unwrap();
    let keys = ["c1", "", "b", "c2", "a"];
    sorter.push_batch((0..ROWS).map(|row| (keys[row as usize % 5], row.to_be_bytes()))).unwrap();

    let mut by_key = sorter.finish().unwrap().by_key().unwrap();
    // Each key, its rows' places among five, and how many of its values are read.
    let all = usize::MAX;
    for (expected, places, read) in
        [("", &[1][..], 9), ("a", &[4], 0), ("b", &[2], all), ("c1", &[0, 3], all)]
    {
        let (key, mut values) = by_key.next_key().unwrap().unwrap();
        rig.pool.reclaim(usize::MAX);
        let rows = (0..ROWS).filter(|row| places.contains(&(row % 5))).map(Some);
        for row in rows.chain([None, None]).take(read) {
            assert_eq!(values.next_value().unwrap().map(number), row);
        }
        assert_eq!(key, expected.as_bytes());
    }
    assert!(by_key.next_key().unwrap().is_none() && by_key.next_key().unwrap().is_none());
}

/// Decides the order while it is asked, so that every pivot is among the least, as in McIlroy's
/// "A Killer Adversary for Quicksort". Its answers are consistent.
struct Adversary {
    /// `usize::MAX` until it is decided.
    ranks: Vec<usize>,
    decided: usize,
    likely_pivot: usize,
    comparisons: usize,
}

impl Adversary {
    fn compare(&mut self, a: usize, b: usize) -> std::cmp::Ordering {
        self.comparisons += 1;
        if self.ranks[a] == usize::MAX && self.ranks[b] == usize::MAX {
            self.ranks[if a == self.likely_pivot { a } else { b }] = self.decided;
            self.decided += 1;
        }
        let undecided = [a, b].into_iter().find(|&item| self.ranks[item] == usize::MAX);
        self.likely_pivot = undecided.unwrap_or(self.likely_pivot);
        self.ranks[a].cmp(&self.ranks[b])
    }
}

#[test]
fn an_input_made_to_defeat_quicksort_takes_n_log_n_comparisons() {
    const RECORDS: usize = 1 << 13;
    let ranks = vec![usize::MAX; RECORDS];
    let adversary =
        Arc::new(Mutex::new(Adversary { ranks, decided: 0, likely_pivot: 0, comparisons: 0 }));
    let judge = Arc::clone(&adversary);
    let order = move |a: &[u8], b: &[u8]| {
        judge.lock().unwrap().compare(number(a) as usize, number(b) as usize)
    };
    let rig = Rig::new(4 * MIB);
    let mut sorter = Sorter::builder(&rig.pool, &rig.spill).order(order).build().unwrap();
    // A map is sorted whole, where pushed records would be sorted in pieces.
    let mut map = Map::new(&rig.pool).unwrap();
    map.append_batch((0..RECORDS as u32).map(|key| (key.to_be_bytes(), b""))).unwrap();
    sorter.push_map(map).unwrap();
    let (mut sorted, mut keys) = (sorter.finish().unwrap(), Vec::new());
    while let Some((key, _)) = sorted.next_record().unwrap() {
        keys.push(number(key));
    }

    let Adversary { ranks, comparisons, .. } = &*adversary.lock().unwrap();
    assert!(keys.is_sorted_by(|&a, &b| ranks[a as usize] < ranks[b as usize]));
    assert_each_once(keys, RECORDS as u32);
    // Partitioning gives up after 2 n log n, so more than that was spent in the fallback.
    let n_log_n = RECORDS * RECORDS.ilog2() as usize;
    assert!((3 * n_log_n..5 * n_log_n).contains(comparisons), "{comparisons} comparisons");
}
