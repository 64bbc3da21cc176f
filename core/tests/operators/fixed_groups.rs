//! What is particular to an aggregator of a fixed width. The models cover its answers.

use spillmap::{
    Aggregator, DefaultHasher, Error, Fixed,
    combine::{First, OVERFLOW, SumU64},
};
use spillmap_test_support::Rig;

use crate::common::*;

type Sums = Aggregator<SumU64, DefaultHasher, Fixed<8, 8>>;

fn sums(rig: &Rig) -> Sums {
    Aggregator::builder(&rig.pool, &rig.spill, SumU64).fixed_width().build().unwrap()
}

fn column(numbers: impl IntoIterator<Item = u64>) -> Vec<[u8; 8]> {
    numbers.into_iter().map(u64::to_le_bytes).collect()
}

/// The keys and sums, by key.
fn totals(sums: Sums) -> Vec<[u64; 2]> {
    let (mut groups, mut all) = (sums.finish().unwrap(), Vec::new());
    while let Some((keys, sums)) = groups.next_columns().unwrap() {
        assert!(!keys.is_empty() && keys.len() == sums.len());
        all.extend(keys.iter().zip(sums).map(|(key, sum)| [*key, *sum].map(u64::from_le_bytes)));
    }
    all.sort_unstable();
    all
}

#[test]
fn a_row_of_the_wrong_width_is_refused_alone() {
    let rig = Rig::new(MIB);
    let wrong = |result: Result<(), Error>| match result {
        Err(Error::WrongWidth { found, expected, .. }) => (found, expected),
        other => panic!("{other:?}"),
    };
    let mut sums = sums(&rig);
    assert_eq!(wrong(sums.push(b"short", &[0; 8])), (5, 8));
    let stop = sums.push_batch([(&[1; 8][..], [0; 8]), (&[1; 9], [0; 8])]).unwrap_err();
    assert_eq!((stop.applied, wrong(Err(stop.error))), (1, (9, 8)));
    assert_eq!(wrong(sums.push_columns(&column(0..3), &column(0..2)).map_err(Error::from)), (2, 3));
    assert_eq!(totals(sums), [[u64::from_le_bytes([1; 8]), 0]]);

    let builder = Aggregator::builder(&rig.pool, &rig.spill, First);
    let mut firsts = builder.fixed_width::<8, 8>().build().unwrap();
    assert_eq!(wrong(firsts.push(&[1; 8], b"short")), (5, 8));
    assert_eq!(wrong(firsts.push_state(&[1; 8], b"far too long")), (12, 8));
    assert_eq!(firsts.finish().unwrap().next_record(), Ok(None));
}

#[test]
fn an_overflow_in_a_column_is_refused_alone_however_large_the_table_is() {
    const KEYS: u64 = 100_000;
    let rig = Rig::new(16 * MIB);
    let (mut sums, keys) = (sums(&rig), column(0..KEYS));
    sums.push_state_columns(&keys, &column((0..KEYS).map(|_| 1))).unwrap();
    let values = column((0..KEYS).map(|key| if key == 500 { u64::MAX } else { 1 }));
    let stop = sums.push_columns(&keys, &values).unwrap_err();
    assert!(matches!(
        (stop.applied, stop.error),
        (500, Error::CombinerFailed { code: OVERFLOW, .. })
    ));
    sums.push_columns(&keys[501..], &values[501..]).unwrap();
    assert!(totals(sums).into_iter().eq((0..KEYS).map(|key| [key, 2 - u64::from(key == 500)])));
}

#[test]
fn keys_of_every_shape_are_summed_in_memory_and_spilled() {
    const ROWS: u64 = 300_000;
    let shapes: [fn(u64) -> u64; _] = [
        |row| row,
        |row| u64::MAX - row / 8,
        |row| (row % 100_000) << 40,
        |row| if row % 2 == 0 { 0 } else { row.wrapping_mul(0x9e37_79b9_7f4a_7c15) },
    ];
    for (shape, limit) in shapes.into_iter().flat_map(|shape| [(shape, MIB), (shape, 64 * MIB)]) {
        let rig = Rig::new(limit);
        let (mut sums, mut model) = (sums(&rig), std::collections::BTreeMap::new());
        (0..ROWS).for_each(|row| *model.entry(shape(row)).or_default() += row);
        sums.push_columns(&column((0..ROWS).map(shape)), &column(0..ROWS)).unwrap();
        assert!(totals(sums).into_iter().eq(model.into_iter().map(<[u64; 2]>::from)));
        assert_eq!(rig.spill.bytes_written() > 0, limit == MIB);
    }
}

/// In the smaller pool the table is frozen, so the new keys pass it by.
#[test]
fn no_new_key_after_a_refused_row_is_kept() {
    const HOT: u64 = 1;
    for limit in [8 * MIB, 64 * MIB] {
        let rig = Rig::new(limit);
        let mut sums = sums(&rig);
        let keys = column((2..400_000).flat_map(|key| [key, HOT]));
        sums.push_columns(&keys, &column(keys.iter().map(|_| 1))).unwrap();

        let keys = column([1 << 40, HOT, 0, 2 << 40, 2 << 40, HOT]);
        let stop = sums.push_columns(&keys, &column([1, u64::MAX, 1, 1, 1, 1])).unwrap_err();
        assert_eq!(stop.applied, 1);
        let others = (2..400_000).chain([1 << 40]).map(|key| [key, 1]);
        assert!(totals(sums).into_iter().eq([[HOT, 399_998]].into_iter().chain(others)));
        assert_eq!(rig.spill.bytes_written() > 0, limit == 8 * MIB);
    }
}
