//! A refused row leaves no trace and takes no other row with it, or else the error is final.

use spillmap::{
    Aggregator, BatchError, Error, Join, JoinKind, Map, Sorter,
    combine::{CombineError, Combiner, Count, OVERFLOW, State, SumU64},
};
use spillmap_test_support::{Pair, Rig};

use crate::common::*;

const ROWS: u32 = 60_000;

fn is_bad(row: u32) -> bool {
    row % 1009 < 2
}

/// Pushes rows from one iterator until it ends, and skips each refused one. A good row's value is
/// a `u64` 1, and a bad one has `bad_len` bytes.
fn push_skipping(
    bad_len: usize,
    mut push: impl FnMut(&mut dyn Iterator<Item = Pair>) -> Result<(), BatchError>,
) {
    let value = |row| if is_bad(row) { vec![0; bad_len] } else { 1u64.to_le_bytes().to_vec() };
    let mut rows = (0..ROWS).map(|row| (row.to_be_bytes().to_vec(), value(row)));
    let (mut position, mut refused) = (0, Vec::new());
    while let Err(stop) = push(&mut rows) {
        refused.push(position + stop.applied as u32);
        position += stop.applied as u32 + 1;
        assert!(position <= ROWS, "{stop} is final");
    }
    assert!(refused.into_iter().eq((0..ROWS).filter(|&row| is_bad(row))));
}

#[track_caller]
fn assert_all_good_rows(mut keys: Vec<u32>) {
    keys.sort_unstable();
    assert!(keys.into_iter().eq((0..ROWS).filter(|&row| !is_bad(row))));
}

#[test]
fn an_aggregator_loses_no_row_behind_one_that_it_refuses() {
    for limit in [256 * KIB, 16 * MIB] {
        for (bad_len, as_states) in [(3, false), (3, true), (200, false), (200, true)] {
            let rig = Rig::new(limit);
            let builder = Aggregator::builder(&rig.pool, &rig.spill, SumU64);
            let mut sums = builder.max_record_bytes(100).build().unwrap();
            push_skipping(bad_len, |rows| match as_states {
                true => sums.push_state_batch(rows),
                false => sums.push_batch(rows),
            });
            let groups = collect(&mut sums.finish().unwrap());
            assert!(groups.iter().all(|(_, sum)| *sum == 1u64.to_le_bytes()));
            assert_all_good_rows(groups.iter().map(|(key, _)| number(key)).collect());
        }
    }
}

#[test]
fn a_sorter_and_a_join_lose_no_row_behind_one_that_they_refuse() {
    for limit in [256 * KIB, 16 * MIB] {
        let rig = Rig::new(limit);
        let builder = Sorter::builder(&rig.pool, &rig.spill);
        let mut sorter = builder.max_record_bytes(100).build().unwrap();
        push_skipping(200, |rows| sorter.push_batch(rows));
        let mut sorted = sorter.finish().unwrap();
        let next = || sorted.next_record().unwrap().map(|(key, _)| number(key));
        assert_all_good_rows(std::iter::from_fn(next).collect());

        let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner);
        let mut join = builder.max_record_bytes(100).build().unwrap();
        push_skipping(200, |rows| join.push_batch(rows));
        let mut joined = join.probe((0..ROWS).map(|row| (row.to_be_bytes(), b""))).unwrap();
        let next = || joined.next_row().unwrap().map(|row| number(row.key()));
        assert_all_good_rows(std::iter::from_fn(next).collect());
    }
}

#[test]
fn a_map_loses_no_row_behind_one_that_it_has_no_memory_for() {
    let rig = Rig::new(8 * MIB);
    let mut map = Map::new(&rig.pool).unwrap();
    push_skipping(8 * MIB, |rows| map.append_batch(rows));
    assert_all_good_rows(map.keys().map(number).collect());

    for limit in (20..600).step_by(37) {
        let rig = Rig::new(limit * KIB);
        let mut map = Map::new(&rig.pool).unwrap();
        let mut keys = (0..).map(u32::to_be_bytes);
        let stop = map.update_batch(&mut keys, b"value", |_, _| {}).unwrap_err();
        assert_eq!(map.key_count(), stop.applied);
        assert_eq!(keys.next(), Some((stop.applied as u32 + 1).to_be_bytes()));
    }
}

#[test]
fn an_overflow_in_a_batch_is_refused_alone_or_is_final() {
    for (groups, is_final) in [(1000, false), (200_000, true)] {
        let rig = Rig::new(64 * MIB);
        let mut sums = Aggregator::new(&rig.pool, &rig.spill, SumU64).unwrap();
        let row = |key: u32, value: u64| (key.to_be_bytes(), value.to_le_bytes());
        sums.push_batch((0..groups).map(|key| row(key, 1))).unwrap();

        let mut rows = (0..100).map(|key| row(key, if key == 10 { u64::MAX } else { 1 }));
        let BatchError { applied, error, .. } = sums.push_batch(&mut rows).unwrap_err();
        assert!(matches!((applied, error), (10, Error::CombinerFailed { code: OVERFLOW, .. })));
        assert_eq!(sums.push_batch(rows).is_err(), is_final);
        let total = sums.finish().map(|mut groups| {
            let sums = collect(&mut groups).into_iter().map(|(_, sum)| sum.try_into().unwrap());
            sums.map(u64::from_le_bytes).sum::<u64>()
        });
        assert_eq!(total, if is_final { Err(error) } else { Ok(u64::from(groups) + 99) });
    }
}

#[test]
fn a_refusal_after_the_state_has_changed_is_final() {
    /// Counts a value in its first byte, and only then appends it.
    struct CountedList;

    impl Combiner for CountedList {
        fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
            state.set(&[&[1], value].concat())
        }

        fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
            self.merge(state, &[&[1], value].concat())
        }

        fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
            state[0] += later[0];
            state.extend(&later[1..])
        }
    }

    let rig = Rig::new(MIB);
    let builder = Aggregator::builder(&rig.pool, &rig.spill, CountedList);
    let mut lists = builder.max_record_bytes(100).build().unwrap();
    let error = (0..20).find_map(|_| lists.push(b"key", &[7; 10]).err()).unwrap();
    assert!(matches!(error, Error::RecordTooLarge { .. }));
    assert_eq!(lists.push(b"other", b""), Err(error));
    assert_eq!(lists.finish().unwrap_err(), error);
}

#[test]
fn a_batch_of_states_is_merged_and_not_counted() {
    for limit in [64 * KIB, 16 * MIB] {
        let rig = Rig::new(limit);
        let mut counts = Aggregator::new(&rig.pool, &rig.spill, Count).unwrap();
        for partial in [3u64, 4] {
            let states = (0..30_000u32).map(|key| (key.to_be_bytes(), partial.to_le_bytes()));
            counts.push_state_batch(states).unwrap();
        }
        assert_counted(counts, 30_000, 7);
    }
}
