//! The typed aggregator and its combiners.

use std::collections::BTreeMap;

use fastrand::Rng;
use spillmap::{
    Error,
    combine::{Count, First, Max, Mean, Min, OVERFLOW, Sum, reduce},
    typed::{Aggregator, Groups},
};
use spillmap_test_support::Rig;

use crate::{KIB, awkward_text};

#[test]
fn a_tuple_of_combiners_agrees_with_a_model_on_siblings() {
    type Values = ((), i32, f32, &'static str, u64, i64, u8);
    for limit in [256 * KIB, 32_768 * KIB] {
        let (rig, mut random) = (Rig::new(limit), Rng::with_seed(2));
        let combiners = (Count, Sum, Min, First, Mean, Max, reduce(|_: u8, later| later));
        let mut first =
            Aggregator::<(u16, &str), Values, _>::new(&rig.pool, &rig.spill, combiners).unwrap();
        let second = first.sibling().unwrap();
        let (mut model, mut cursors) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for mut sibling in [first, second] {
            for _ in 0..10_000 {
                let (key, text) =
                    ((random.u16(..20), awkward_text(&mut random)), awkward_text(&mut random));
                let (number, large) = (random.i32(..), random.u64(..));
                let values =
                    ((), number, number as f32, &*text, large, number.into(), number as u8);
                sibling.push((key.0, &key.1), values).unwrap();
                model.entry(key).or_default().push((number, large, text));
            }
            cursors.push(sibling.finish_sorted().unwrap());
        }
        let mut groups = Groups::merge(cursors).unwrap();
        for ((number, text), rows) in &model {
            let numbers = || rows.iter().map(|row| row.0);
            let mean =
                rows.iter().map(|row| u128::from(row.1)).sum::<u128>() as f64 / rows.len() as f64;
            let expected = (
                rows.len() as u64,
                numbers().map(i128::from).sum(),
                numbers().min().unwrap() as f32,
                &*rows[0].2,
                mean,
                numbers().max().unwrap().into(),
                numbers().next_back().unwrap() as u8,
            );
            assert_eq!(groups.next_record(), Ok(Some(((*number, &**text), expected))));
        }
        assert_eq!(groups.next_record(), Ok(None));
        assert_eq!(rig.spill.bytes_written() > 0, limit < 1024 * KIB);
    }
}

#[test]
fn combiners_skip_empty_cells() {
    type Cells = (Option<&'static str>, Option<i32>, Option<u8>, Option<f32>, Option<i32>);
    let (rig, mut random) = (Rig::new(128 * KIB), Rng::with_seed(3));
    let combiners = (Count, Sum, Min, Max, Mean);
    let mut report = Aggregator::<u16, Cells, _>::new(&rig.pool, &rig.spill, combiners).unwrap();
    let mut model = BTreeMap::<_, Vec<i32>>::new();
    for _ in 0..20_000 {
        let (key, cell) = (random.u16(..5000), random.bool().then(|| random.i32(..)));
        let (small, float) = (cell.map(|cell| cell as u8), cell.map(|cell| cell as f32));
        report.push(key, (cell.and(Some("fig")), cell, small, float, cell)).unwrap();
        model.entry(key).or_default().extend(cell);
    }
    let expected = model.iter().map(|(&key, cells)| {
        let sum = cells.iter().map(|&cell| i128::from(cell)).reduce(|a, b| a + b);
        let least = cells.iter().map(|&cell| cell as u8).min();
        let greatest = cells.iter().max().map(|&cell| cell as f32);
        let mean = sum.map(|sum| sum as f64 / cells.len() as f64);
        Ok((key, (cells.len() as u64, sum, least, greatest, mean)))
    });
    assert!(report.finish_sorted().unwrap().eq(expected));
    assert!(rig.spill.bytes_written() > 0 && model.values().any(Vec::is_empty));
}

#[test]
fn a_float_sum_does_not_depend_on_the_spills() {
    for period in [usize::MAX, 700, 10_001] {
        let rig = Rig::new(128 * KIB);
        let mut sums = Aggregator::<f64, f64, _>::new(&rig.pool, &rig.spill, Sum).unwrap();
        // A plain sum would lose every 1.
        let values = [1e17, 1.0, -1e17].into_iter().cycle().take(30_000);
        for (row, value) in (1..).zip(values) {
            sums.push([0.0, -0.0][row % 2], value).unwrap();
            sums.push([f64::NAN, -f64::NAN][row % 2], f64::INFINITY).unwrap();
            sums.push(-1.0 - (row % 500) as f64, 0.0).unwrap();
            if row % period == 0 {
                rig.pool.reclaim(usize::MAX);
            }
        }
        let sums = Vec::from_iter(sums.finish_sorted().unwrap().map(Result::unwrap));
        assert!(
            matches!(sums[500..], [(0.0, 10_000.0), (nan, f64::INFINITY)] if nan.is_nan()),
            "{sums:?}"
        );
        assert_eq!(rig.spill.bytes_written() > 0, period < usize::MAX);
    }
}

#[test]
fn an_overflow_is_never_lost() {
    for later_rows in [0, 1, 5000] {
        let rig = Rig::new(128 * KIB);
        let mut sums = Aggregator::<u64, u64, _>::new(&rig.pool, &rig.spill, Sum).unwrap();
        let rows = [(0, u64::MAX), (0, 1)].into_iter().chain((0..later_rows).map(|_| (1, 1)));
        rows.for_each(|(key, value)| _ = sums.push(key, value));
        let error = sums.finish().unwrap_err();
        assert!(matches!(error, Error::CombinerFailed { code: OVERFLOW, .. }));
        assert!(error.to_string().contains("overflow"));
    }
}
