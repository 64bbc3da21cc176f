//! The join against its model: under rivals, collisions, heavy keys, threads and failures.

mod fixed;
mod kinds;
mod sharing;
mod siblings;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use spillmap::{Answer, Error, Join, JoinKind, Pool, Probe, Spill};
use spillmap_test_support::{
    FailingStore, Faults, Plan, Rig, STORE_ERROR_CODE,
    join_model::{KINDS, Op, Options, Rival, check, check_fixed, random_ops},
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn options(kind: JoinKind, max_record_bytes: usize) -> Options {
    Options { kind, max_record_bytes, hashes: None, filter: None }
}

/// Each twenty seeds have every kind, without a filter and with one.
fn options_of_seed(seed: usize, max_record_bytes: usize) -> Options {
    let filter = (seed % 20 >= 10).then_some([1, 9, 0][seed / 20 % 3]);
    Options { filter, ..options(KINDS[seed % 10], max_record_bytes) }
}

/// Rows with the given keys, whose values are their positions, padded to `value_bytes`.
fn rows(keys: impl IntoIterator<Item = usize>, value_bytes: usize) -> Vec<Op> {
    let row = |(position, key): (usize, usize)| {
        Op::Row(format!("{key:08}").into(), format!("{position:value_bytes$}").into())
    };
    keys.into_iter().enumerate().map(row).collect()
}

fn sides(build: Vec<Op>, between: &[Op], probe: Vec<Op>) -> Vec<Op> {
    [&build[..], &[Op::Send(0), Op::EndBuild], between, &probe[..]].concat()
}

fn numbers(keys: impl IntoIterator<Item = u32>) -> impl Iterator<Item = ([u8; 4], [u8; 4])> {
    keys.into_iter().map(|key| (key.to_le_bytes(), (!key).to_le_bytes()))
}

fn probe_of(rig: &Rig, kind: JoinKind, keys: impl IntoIterator<Item = u32>) -> Probe {
    let mut join = Join::new(&rig.pool, &rig.spill, kind).unwrap();
    join.push_batch(numbers(keys)).unwrap();
    join.finish().unwrap()
}

/// The keys of the whole answer for `keys`, in the order given.
fn joined_keys(mut probe: Probe, keys: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut found = Vec::new();
    let mut note = |row: spillmap::Row<'_>| {
        assert_eq!(row.build(), row.probe());
        found.push(u32::from_le_bytes(row.key().try_into().unwrap()));
    };
    let mut matches = probe.matches(numbers(keys));
    while let Some(answer) = matches.next_answer().unwrap() {
        match answer {
            Answer::Row(row) => note(row),
            Answer::Deferred(_) => {} // `finish` answers these.
        }
    }
    let mut remaining = probe.finish().unwrap();
    while let Some(row) = remaining.next_row().unwrap() {
        note(row);
    }
    found
}

#[test]
fn every_kind_matches_the_model_at_every_budget() {
    let budgets = [(32 * KIB, 200), (64 * KIB, 3000), (256 * KIB, 4 * KIB), (4 * MIB, 20 * KIB)];
    for seed in 0..160 {
        let (limit, max_record) = budgets[seed / 20 % 4];
        let rig = Rig::new(limit);
        println!("seed {seed}");
        let ops = random_ops(seed as u64, 3000, max_record);
        check(&rig.pool, &rig.spill, options_of_seed(seed, max_record), &ops).unwrap();
        assert!(rig.pool.peak() <= limit);
    }
}

/// datafusion#24889
#[test]
fn colliding_hashes_change_no_answer() {
    for seed in 0..120 {
        let rig = Rig::new([32 * KIB, 128 * KIB][seed / 20 % 2]);
        let hashes = Some([1, 2, 40][seed / 40]);
        let options = Options { hashes, ..options_of_seed(seed, 700) };
        println!("seed {seed}");
        check(&rig.pool, &rig.spill, options, &random_ops(seed as u64, 1200, 700)).unwrap();
    }
}

#[test]
fn a_block_device_serves_as_the_store() {
    for seed in 0..20 {
        let store = FailingStore::device([512, 4096][seed / 3 % 2], 1 << 30);
        let rig = Rig::with(Pool::builder(128 * KIB, 1), Spill::builder(), store);
        println!("seed {seed}");
        let ops = random_ops(seed as u64, 4000, KIB);
        check(&rig.pool, &rig.spill, options_of_seed(seed, KIB), &ops).unwrap();
    }
}

/// SPARK-32901
#[test]
#[cfg(all(feature = "lz4", feature = "encrypt"))]
fn compressed_and_encrypted_partitions_change_no_answer() {
    use spillmap::{Compression, EncryptionKey};
    for seed in 0..20 {
        let spill = Spill::builder()
            .compression(Compression::Lz4)
            .key(EncryptionKey::new([7; 32], spillmap_std::entropy));
        let rig = Rig::with(Pool::builder(128 * KIB, 1), spill, FailingStore::default());
        println!("seed {seed}");
        let ops = random_ops(seed as u64, 4000, KIB);
        check(&rig.pool, &rig.spill, options_of_seed(seed, KIB), &ops).unwrap();
    }
}

#[test]
fn a_build_side_that_fits_answers_at_once_and_in_order() {
    let rig = Rig::new(4 * MIB);
    let found = joined_keys(probe_of(&rig, JoinKind::Inner, 0..30_000), (0..60_000).rev());
    assert!(found.into_iter().eq((0..30_000).rev()));
    assert_eq!(rig.spill.bytes_written(), 0);
}

/// SPARK-9611
#[test]
fn empty_sides_keys_and_values_are_ordinary() {
    let empty = || vec![Op::Row(vec![], vec![])];
    let spill_twice = [Op::Now(Rival::TakeAll), Op::Now(Rival::TakeAll)];
    for kind in KINDS {
        for build in [vec![], empty(), [empty(), rows(0..500, 8)].concat()] {
            for probe in [vec![], empty()] {
                let rig = Rig::new(64 * KIB);
                let ops = sides(build.clone(), &spill_twice, probe);
                check(&rig.pool, &rig.spill, options(kind, 16), &ops).unwrap();
            }
        }
    }
}

/// datafusion#21422
#[test]
fn paused_cursors_give_their_tables_to_a_rival() {
    let rig = Rig::new(MIB);
    let mut probe = probe_of(&rig, JoinKind::Inner, [7; 20_000]);
    assert!(rig.pool.used() > MIB / 2);
    let mut matches = probe.matches(numbers([7]));
    assert!(matches.next_answer().unwrap().is_some());
    drop(rig.pool.page(MIB * 3 / 4).unwrap());
    assert_eq!((1..).find(|_| matches.next_answer().unwrap().is_none()), Some(20_000));

    assert!(matches!(probe.matches(numbers([7])).next_answer(), Ok(Some(Answer::Deferred(1)))));
    let mut remaining = probe.finish().unwrap();
    assert!(remaining.next_row().unwrap().is_some());
    assert!(rig.pool.used() > MIB / 2);
    drop(rig.pool.page(MIB * 3 / 4).unwrap());
    assert_eq!((1..).find(|_| remaining.next_row().unwrap().is_none()), Some(20_000));
    assert_eq!((rig.pool.used(), rig.store.held_bytes()), (rig.baseline, 0));
}

/// duckdb#25702
#[test]
fn heavy_keys_are_joined_in_a_few_passes() {
    const LIMIT: usize = 128 * KIB;
    const ROW_BYTES: usize = 64;
    let heavy_rows = 10 * LIMIT / ROW_BYTES;
    for (kind, heavy_keys) in KINDS.into_iter().flat_map(|kind| [(kind, 25), (kind, 1)]) {
        let rig = Rig::new(LIMIT);
        // Every fifth row has a key of its own.
        let keys = (0..heavy_rows * 5 / 4).map(|n| if n % 5 == 4 { n } else { n / 5 % heavy_keys });
        let probe_keys = (0..5000).chain((0..heavy_keys).cycle().take(4 * heavy_keys));
        let (build, probe) = (rows(keys, ROW_BYTES - 8), rows(probe_keys, ROW_BYTES - 8));
        let input_bytes = ((build.len() + probe.len()) * ROW_BYTES) as u64;
        check(&rig.pool, &rig.spill, options(kind, 2 * KIB), &sides(build, &[], probe)).unwrap();
        let (written, read) = (rig.spill.bytes_written(), rig.spill.bytes_read());
        assert!(written < 4 * input_bytes && read < 5 * input_bytes, "{written}, {read}");
    }
}

#[test]
fn semi_and_anti_joins_keep_each_key_once_and_no_value() {
    for kind in [JoinKind::ProbeSemi, JoinKind::ProbeAnti] {
        let rig = Rig::new(64 * KIB);
        let ops = sides(rows((0..20_000).map(|n| n % 100), 500), &[], rows(50..150, 8));
        check(&rig.pool, &rig.spill, options(kind, KIB), &ops).unwrap();
        assert_eq!(rig.spill.bytes_written(), 0);
    }
}

#[test]
fn keys_are_called_unique_only_when_that_is_known() {
    for kind in KINDS {
        let rig = Rig::new(64 * KIB);
        let unique = |keys: &[u32], more| {
            probe_of(&rig, kind, keys.iter().copied().chain(10..more)).keys_unique()
        };
        assert_eq!(unique(&[], 0), Some(true));
        assert_eq!(unique(&[1, 2], 100), Some(true));
        assert_eq!(unique(&[1, 1], 100), Some(false));
        assert_eq!(unique(&[1, 2], 20_000), None);
        assert_eq!(unique(&[1, 1], 20_000), Some(false));
    }
}

#[test]
fn a_cursor_that_is_dropped_early_fails_its_probe_and_no_other() {
    let rig = Rig::new(MIB);
    let mut probe = probe_of(&rig, JoinKind::Inner, 0..100);
    let sibling = probe.sibling().unwrap();
    assert!(probe.matches(numbers(0..100)).next_answer().unwrap().is_some());
    assert_eq!(probe.matches(numbers(0..100)).next_answer().err(), Some(Error::Abandoned));
    assert_eq!(probe.matches(numbers([])).next_answer().err(), Some(Error::Abandoned));
    assert_eq!(probe.finish().err(), Some(Error::Abandoned));

    let mut unread = sibling.sibling().unwrap();
    let _ = unread.matches(numbers(0..100));
    assert_eq!(unread.finish().err(), Some(Error::Abandoned));
    assert_eq!(joined_keys(sibling, 98..102), [98, 99]);
}

#[test]
fn a_long_batch_says_how_many_rows_it_applied() {
    let rig = Rig::new(MIB);
    let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner);
    let mut join = builder.max_record_bytes(8).build().unwrap();
    let rows = numbers(0..20_000).enumerate().map(|(position, (key, value))| {
        (key, value.repeat(if position == 10_000 { 2 } else { 1 }))
    });
    let stop = join.push_batch(rows).unwrap_err();
    assert!(matches!(stop.error, Error::RecordTooLarge { bytes: 12, max_bytes: 8, .. }));
    assert_eq!(stop.applied, 10_000);
    assert!(joined_keys(join.finish().unwrap(), 0..20_000).into_iter().eq(0..10_000));
}

#[test]
fn a_panicking_hasher_poisons_the_probe() {
    let rig = Rig::new(MIB);
    let hasher = |key: &[u8]| u64::from(key[0]);
    let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::ProbeAnti).hasher(hasher);
    let mut probe = builder.build().unwrap().finish().unwrap();
    let mut matches = probe.matches([("a", ""), ("", "")]);
    assert!(catch_unwind(AssertUnwindSafe(|| matches.next_answer().is_ok())).is_err());
    assert_eq!(matches.next_answer().err(), Some(Error::Poisoned));
    assert_eq!(probe.finish().err(), Some(Error::Poisoned));
}

#[test]
fn siblings_on_threads_share_a_build_side_that_a_rival_takes() {
    for (limit, keys) in [(4 * MIB, 40_000), (512 * KIB, 100_000)].repeat(3) {
        let rig = Rig::new(limit);
        let probe = probe_of(&rig, JoinKind::Inner, 0..keys);
        let probes = [probe.sibling().unwrap(), probe.sibling().unwrap(), probe];
        let (is_half_way, is_done) = (&AtomicBool::new(false), &AtomicBool::new(false));
        let answers = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    if is_half_way.load(Ordering::Relaxed) {
                        rig.pool.reclaim(usize::MAX);
                    }
                    thread::yield_now();
                }
            });
            let rows = (0..2 * keys).inspect(|&key| {
                if key == 20_000 {
                    is_half_way.store(true, Ordering::Relaxed);
                }
            });
            let threads = probes.map(|probe| {
                let rows = rows.clone();
                scope.spawn(move || joined_keys(probe, rows))
            });
            let answers = threads.map(|thread| thread.join());
            is_done.store(true, Ordering::Relaxed);
            answers
        });
        for mut found in answers.map(Result::unwrap) {
            found.sort_unstable();
            assert!(found.into_iter().eq(0..keys));
        }
    }
}

/// SPARK-32901
#[test]
fn the_named_minimum_is_enough_for_the_longest_rows_whatever_a_rival_takes() {
    for (kind, max_record) in
        KINDS.into_iter().zip([20 * KIB, 16, 600, 70 * KIB].into_iter().cycle())
    {
        let tiny = Rig::new(4 * KIB);
        let refusal = check(&tiny.pool, &tiny.spill, options(kind, max_record), &[]);
        let Err(Error::PoolTooSmall { minimum, .. }) = refusal else { panic!("{refusal:?}") };
        assert!(minimum < 32 * KIB + 3 * max_record, "{minimum}");

        let rig = Rig::new(minimum);
        let longest = |keys: std::ops::Range<usize>| {
            let keys = keys.map(|key| format!("{:08}", key / 2).into_bytes());
            keys.map(|key| Op::Row(key, vec![1; max_record - 8])).collect()
        };
        let build = [vec![Op::Now(Rival::TakeAll)], longest(0..40), rows(9..3000, 8)].concat();
        let probe = [longest(20..60), rows(2000..4000, 8)].concat();
        check(&rig.pool, &rig.spill, options(kind, max_record), &sides(build, &[], probe)).unwrap();
    }
}

#[test]
fn a_probe_reserves_little_more_than_two_rows() {
    let rig = Rig::new(16 * MIB);
    let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner).name("orders");
    let probe = builder.max_record_bytes(512 * KIB).build().unwrap().finish().unwrap();
    let _sibling = probe.sibling().unwrap();
    assert!(rig.pool.used() < 3 * MIB + 256 * KIB, "{}", rig.pool.used());
    assert_eq!(rig.pool.usage().filter(|usage| usage.name == "orders").count(), 3);
}

/// Fails each call that `faults` counts, once and from then on, in joins that take every path: of
/// each kind, with and without a filter, and in turn of each layout and with siblings. `judge` gets
/// each outcome.
fn fail_each_call(faults: fn(&Rig) -> &Faults, judge: fn(Result<(), Error>, &Rig)) {
    for seed in 0..20 {
        let (options, is_fixed) = (options_of_seed(seed, 64), seed % 3 == 0);
        let siblings = vec![Op::Sibling; if (seed + seed / 10) % 2 == 0 { 0 } else { 3 }];
        let build = [siblings, rows((0..500).map(|row| row % 2 * row), 40)].concat();
        let rivals =
            [Op::Later(3, Rival::Reclaim(usize::MAX)), Op::Later(60, Rival::TakeAll), Op::Sibling];
        let probe = [rows([0], 8), vec![Op::Send(1)], rows((0..240).step_by(3), 8)].concat();
        let ops = sides(build, &rivals, probe);
        let fixed_ops = fixed::fitted(ops.clone(), (32, 40));
        let run = |plan| {
            let rig = Rig::new(160 * KIB);
            faults(&rig).set(plan);
            let outcome = match is_fixed {
                true => check_fixed(&rig.pool, &rig.spill, options, (32, 40), &fixed_ops),
                false => check(&rig.pool, &rig.spill, options, &ops),
            };
            judge(outcome, &rig);
            faults(&rig).calls()
        };
        let calls = run(Plan::Never);
        println!("seed {seed}: {calls} calls");
        assert!(calls > 3);
        for call in 0..calls {
            run(Plan::Once(call));
            run(Plan::From(call));
        }
    }
}

fn reports_the_store_failure(outcome: Result<(), Error>, rig: &Rig) {
    match rig.store.reads().failed() + rig.store.writes().failed() {
        0 => outcome.unwrap(),
        _ => assert!(matches!(outcome, Err(Error::StoreFailed { code: STORE_ERROR_CODE, .. }))),
    }
}

#[test]
fn a_refused_allocation_stops_only_a_join_that_has_not_started() {
    fail_each_call(
        |rig| rig.allocator.faults(),
        |outcome, rig| {
            if let Err(error) = outcome {
                assert!(matches!(error, Error::AllocatorRefused { .. }), "{error}");
                assert_eq!(rig.spill.bytes_written(), 0);
            }
        },
    );
}

#[test]
fn a_failed_write_is_an_error_and_never_a_short_answer() {
    fail_each_call(|rig| rig.store.writes(), reports_the_store_failure);
}

#[test]
fn a_failed_read_is_an_error_and_never_a_short_answer() {
    fail_each_call(|rig| rig.store.reads(), reports_the_store_failure);
}

#[test]
fn a_corrupt_read_is_an_error_or_changes_nothing() {
    fail_each_call(
        |rig| rig.store.lies(),
        |outcome, _| {
            use Error::{BlockCorrupt, UnsupportedVersion};
            assert!(matches!(
                outcome,
                Ok(()) | Err(BlockCorrupt { .. } | UnsupportedVersion { .. })
            ));
        },
    );
}

#[test]
fn a_full_store_is_an_error() {
    let store = FailingStore::device(512, 256 << 10);
    let rig = Rig::with(Pool::builder(64 * KIB, 1), Spill::builder(), store);
    let ops = sides(rows(0..3000, 30), &[], rows(0..9000, 30));
    let outcome = check(&rig.pool, &rig.spill, options(JoinKind::Inner, 64), &ops);
    assert!(matches!(outcome, Err(Error::StoreFull { .. })));
}

#[test]
fn the_plain_way_gives_every_result_wherever_the_build_side_is() {
    for keys in [100, 100_000] {
        let rig = Rig::new(MIB);
        let mut join = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
        join.push_batch(numbers(0..keys)).unwrap();
        let (mut joined, mut found) = (join.probe(numbers(50..keys + 50)).unwrap(), Vec::new());
        while let Some(row) = joined.next_row().unwrap() {
            found.push(u32::from_le_bytes(row.key().try_into().unwrap()));
        }
        found.sort_unstable();
        assert!(found.into_iter().eq(50..keys));
        assert_eq!(rig.spill.bytes_written() > 0, keys > 100);
    }
}

#[test]
fn every_row_of_a_batch_is_answered_or_counted_as_deferred() {
    let rig = Rig::new(MIB);
    let mut probe = probe_of(&rig, JoinKind::Inner, 0..100_000);
    let (mut matches, mut answered, mut deferred) = (probe.matches(numbers(0..5000)), 0, 0);
    while let Some(answer) = matches.next_answer().unwrap() {
        match answer {
            Answer::Row(_) => answered += 1,
            Answer::Deferred(rows) => deferred += rows,
        }
    }
    assert!(deferred > 0 && answered + deferred == 5000, "{answered} and {deferred}");
    assert_eq!(joined_keys(probe, []).len() as u64, deferred);
}
