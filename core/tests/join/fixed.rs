//! The fixed-width layout gives the same answers as the general one.

use spillmap::{ColumnAnswer, Error, Join, JoinKind};
use spillmap_test_support::{
    Rig,
    join_model::{KINDS, Op, Options, Rival, WIDTHS, check_fixed, fit_row, random_ops},
};

use crate::{KIB, MIB, options, options_of_seed, rows, sides};

pub fn fitted(ops: Vec<Op>, widths: (usize, usize)) -> Vec<Op> {
    let fit = |op| match op {
        Op::Row(key, value) => {
            let (key, value) = fit_row((key, value), widths, 100);
            Op::Row(key, value)
        }
        other => other,
    };
    ops.into_iter().map(fit).collect()
}

#[test]
fn every_width_and_kind_matches_the_model_at_every_budget() {
    for seed in 0..160 {
        let widths = WIDTHS[seed / 20 % 4];
        let rig = Rig::new([40 * KIB, 128 * KIB, MIB][seed / 7 % 3]);
        let hashes = (seed >= 80).then_some([1, 2, 40][seed % 3]);
        println!("seed {seed}");
        let count = if hashes.is_some() || widths.0 == 1 { 1000 } else { 4000 };
        let ops = fitted(random_ops(seed as u64, count, 100), widths);
        let options = Options { hashes, ..options_of_seed(seed, 0) };
        check_fixed(&rig.pool, &rig.spill, options, widths, &ops).unwrap();
    }
}

#[test]
fn unique_keys_and_those_of_all_zeros_or_all_ones_are_joined_wherever_they_are() {
    let extremes = |keys: &[&[u8]]| keys.iter().map(|key| Op::Row(key.to_vec(), vec![7])).collect();
    let builds: [&[&[u8]]; 4] = [&[], &[b""], &[&[0]], &[b"", &[0], b""]];
    for (case, (kind, extreme_keys)) in
        KINDS.iter().flat_map(|k| builds.map(|b| (k, b))).enumerate()
    {
        for widths in WIDTHS {
            let count = if widths.0 == 1 { 20 } else { 3000 };
            let rig = Rig::new([MIB, 64 * KIB][case / 3 % 2]);
            let build = [extremes(extreme_keys), rows(0..count, 8)].concat();
            let probe = [rows(count / 2..2 * count, 8), extremes(&[b"", &[0]])].concat();
            let rival = Op::Later(case % 16 * 40, Rival::Reclaim(1 << (case % 16 + 4)));
            let ops = fitted(sides(build, &[rival], probe), widths);
            check_fixed(&rig.pool, &rig.spill, options(*kind, 0), widths, &ops).unwrap();
        }
    }
}

#[test]
fn large_tables_give_the_same_answers_as_small_ones() {
    for (limit, count) in [(64 * MIB, 2000), (64 * MIB, 4000), (64 * MIB, 30_000), (MIB, 30_000)] {
        let rig = Rig::new(limit);
        let ops = fitted(sides(rows(0..count, 8), &[], rows(count / 2..count * 3 / 2, 8)), (8, 8));
        check_fixed(&rig.pool, &rig.spill, options(JoinKind::ProbeOuter, 0), (8, 8), &ops).unwrap();
    }
}

#[test]
fn a_wrong_width_is_an_error_that_refuses_only_its_row() {
    let rig = Rig::new(MIB);
    let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner);
    let mut join = builder.fixed_width::<8, 8>().build().unwrap();
    let is_wrong =
        |error, width| matches!(error, Error::WrongWidth { found, .. } if found == width);
    assert!(is_wrong(join.push(&[1; 7], &[1; 8]).unwrap_err(), 7));
    assert!(is_wrong(join.push(&[1; 8], &[1; 9]).unwrap_err(), 9));
    assert!(is_wrong(join.push_columns(&[[1; 8]], &[]).unwrap_err().error, 0));
    join.push_columns(&[[1; 8]], &[[2; 8]]).unwrap();

    let mut probe = join.finish().unwrap();
    assert!(is_wrong(probe.matches_columns(&[[1; 8]], &[[3; 8]; 2]).unwrap_err(), 2));
    let mut matches = probe.matches_columns(&[[1; 8]], &[[3; 8]]).unwrap();
    let Ok(Some(ColumnAnswer::Rows(rows))) = matches.next_columns() else { panic!("no rows") };
    assert_eq!((rows.probe(), rows.build()), (&[[3; 8]][..], &[[2; 8]][..]));
    assert!(matches.next_columns().unwrap().is_none());
    assert!(probe.finish().unwrap().next_columns().unwrap().is_none());
}
