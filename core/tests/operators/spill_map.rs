//! The map that spills: its answers against a model, its failures, and its bounds.

use std::ops::Range;

use spillmap::{Aggregator, Error, Fixed, Pool, Spill, SpillMap, Step, combine::Count};
use spillmap_test_support::{
    FailingStore, Faults, Plan, Rig, Rival, STORE_ERROR_CODE, awkward_rows,
    spill_map_model::{CALLS, Call, Op, Options, Widths, check, random_ops},
};

use crate::{
    common::*,
    subject::{codec, random_rig},
};

const WIDTHS: [Widths; 4] = [Widths::Variable, Widths::Key8, Widths::Variable, Widths::Key5Value41];

type Set = SpillMap<spillmap::DefaultHasher, Fixed<8, 0>>;

fn set(rig: &Rig) -> Set {
    SpillMap::builder(&rig.pool, &rig.spill).fixed_width().build().unwrap()
}

fn add(set: &mut Set, keys: Range<u64>) {
    keys.for_each(|key| assert_eq!(set.insert_if_absent(&key.to_le_bytes(), b""), Ok(true)));
}

/// The reads of the store that looking up `keys` takes. They must all be there, or none.
fn reads_for(rig: &Rig, set: &mut Set, keys: Range<u64>, are_there: bool) -> usize {
    let before = rig.store.reads().calls();
    keys.for_each(|key| assert_eq!(set.contains_key(&key.to_le_bytes()), Ok(are_there)));
    rig.store.reads().calls() - before
}

/// The limit that a map names when it is refused on the rig of this seed.
fn minimum(options: Options, seed: u64) -> usize {
    match check(&random_rig(seed, 2048), options, &[]) {
        Err(Error::PoolTooSmall { minimum, .. }) => minimum,
        other => panic!("2 KiB gave {other:?}"),
    }
}

#[test]
fn every_call_agrees_with_a_btree_map() {
    let seeds = std::env::var("SEEDS").map_or(44, |s| s.parse().unwrap());
    for seed in 0..seeds {
        let options = Options {
            max_record_bytes: [None, Some(300), Some(5000)][seed as usize % 3],
            hashes: (seed % 11 == 10).then_some(1 << (seed % 7)),
            widths: WIDTHS[seed as usize % 4],
        };
        let limit = minimum(options, seed) + [0, 20 * KIB, 100 * KIB, 0, MIB][seed as usize % 5];
        let rows = if options.hashes.is_some() { 1000 } else { 8000 };
        let ops = random_ops(seed, rows, options.max_record_bytes.unwrap_or(limit / 64));
        let rig = random_rig(seed, limit);
        println!("seed {seed}");
        assert_eq!(check(&rig, options, &ops), Ok(()));
        assert!(rig.pool.peak() <= limit);
    }
}

/// Runs a script once for each call that `faults` counts, with that call failing. It has flushes,
/// merges, filters, batches and a compaction.
fn fail_every_call(
    faults: fn(&Rig) -> &Faults,
    plan: fn(usize) -> Plan,
    is_expected: fn(Result<(), Error>) -> bool,
) {
    let rows = awkward_rows(&mut fastrand::Rng::with_seed(3), 490, 600);
    let mut ops = Vec::new();
    for (number, (call, part)) in CALLS.into_iter().zip(rows.chunks(70)).enumerate() {
        ops.extend([Op::Calls(Call::Insert, part.into()), Op::Now(Rival::Reclaim(usize::MAX))]);
        ops.push(Op::Calls(call, rows[number * 30..][..70].into()));
    }
    ops.extend([Op::CatchUp(1), Op::Calls(Call::Insert, rows[..50].into())]);
    for (widths, codec_bits) in [(Widths::Variable, 0), (Widths::Key5Value41, 3)] {
        let options = Options { max_record_bytes: Some(600), hashes: None, widths };
        for call in 0.. {
            let store = FailingStore::default();
            let rig = Rig::with(Pool::builder(160 * KIB, 1), codec(codec_bits), store);
            faults(&rig).set(plan(call));
            let result = check(&rig, options, &ops);
            if faults(&rig).failed() == 0 {
                assert!(result.is_ok() && call > 20, "{result:?} after {call} calls");
                break;
            }
            assert!(is_expected(result), "{widths:?}, call {call}: {result:?}");
        }
    }
}

#[test]
fn a_refused_allocation_stops_only_the_constructor() {
    for plan in [Plan::Once, Plan::From] {
        let is_expected = |result| matches!(result, Ok(()) | Err(Error::AllocatorRefused { .. }));
        fail_every_call(|rig| rig.allocator.faults(), plan, is_expected);
    }
}

#[test]
fn a_failed_read_or_write_is_final() {
    let is_expected =
        |result| matches!(result, Err(Error::StoreFailed { code: STORE_ERROR_CODE, .. }));
    fail_every_call(|rig| rig.store.reads(), Plan::Once, is_expected);
    fail_every_call(|rig| rig.store.writes(), Plan::Once, is_expected);
}

#[test]
fn a_damaged_block_is_an_error_and_never_an_absent_key() {
    // A flipped bit may lie in padding, or in a slot that was fetched and not needed.
    fail_every_call(
        |rig| rig.store.lies(),
        Plan::Once,
        |result| {
            use Error::{BlockCorrupt, UnsupportedVersion};
            matches!(result, Ok(()) | Err(BlockCorrupt { .. } | UnsupportedVersion { .. }))
        },
    );
}

#[test]
fn a_slot_in_another_place_is_an_error() {
    use spillmap::SpillStore;
    let rig = Rig::new(MIB);
    let mut set = set(&rig);
    add(&mut set, 0..1000);
    rig.pool.reclaim(usize::MAX);
    let mut first = [0; 512];
    rig.store.read_at(0, &mut first).unwrap();
    rig.store.write_at(512, &first).unwrap();
    let mut answers = (0..1000u64).map(|key| set.contains_key(&key.to_le_bytes()));
    let wrong = answers.find(|answer| *answer != Ok(true));
    assert!(matches!(wrong, Some(Err(Error::BlockCorrupt { .. }))), "{wrong:?}");
}

#[test]
fn a_full_store_is_an_error() {
    let store = FailingStore::device(512, 200 * KIB as u64);
    let rig = Rig::with(Pool::builder(128 * KIB, 1), Spill::builder(), store);
    let options = Options { max_record_bytes: Some(600), hashes: None, widths: Widths::Variable };
    let result = check(&rig, options, &random_ops(1, 50_000, 600));
    assert!(matches!(result, Err(Error::StoreFull { .. })), "{result:?}");
}

#[test]
fn no_call_does_much_io_even_with_the_longest_rows_and_a_reclaim_after_each() {
    for (reclaims, value_bytes, rows) in [(false, 2040, 4000), (true, 2040, 1500), (true, 0, 4000)]
    {
        let row = |key: u32| vec![(key.to_le_bytes().into(), vec![7; value_bytes])];
        let rival = if reclaims { Rival::TakeAll } else { Rival::Release };
        let ops = (0..rows).flat_map(|key| [Op::Calls(Call::Insert, row(key)), Op::Now(rival)]);
        let ops: Vec<_> = ops.chain([Op::Steps(usize::MAX >> 8)]).collect();
        let options = Options { max_record_bytes: None, hashes: None, widths: Widths::Variable };
        assert_eq!(check(&Rig::new(128 * KIB), options, &ops), Ok(()));
    }
}

#[test]
fn merging_that_cannot_keep_up_is_finished_when_the_runs_are_too_many() {
    // At a limit of nothing a step moves only a few slots, and each row is longer than that.
    let rows = (0..300u32).map(|key| (key.to_le_bytes().into(), vec![key as u8; 20_000]));
    let rows: Vec<_> = rows.collect();
    let calls = [Call::Insert, Call::Get].map(|call| Op::Calls(call, rows.clone()));
    let ops = [&[Op::Now(Rival::Limit(0))], &calls[..]].concat();
    let options =
        Options { max_record_bytes: Some(20_004), hashes: None, widths: Widths::Variable };
    assert_eq!(check(&Rig::new(256 * KIB), options, &ops), Ok(()));
}

#[test]
fn removing_a_few_long_entries_among_many_short_ones_frees_their_space_unasked() {
    let rig = Rig::new(256 * KIB);
    let mut map = SpillMap::new(&rig.pool, &rig.spill).unwrap();
    let is_long = |key: &u32| key.is_multiple_of(20);
    for key in 0..20_000u32 {
        map.insert(&key.to_le_bytes(), &[1; 4000][..if is_long(&key) { 4000 } else { 4 }]).unwrap();
    }
    (0..20_000).filter(is_long).for_each(|key| map.remove(&key.to_le_bytes()).unwrap());
    // Calls pay for a compaction, so it takes a few for each KiB of the store.
    for key in (0..20_000u32).cycle().take(100_000) {
        assert_eq!(map.contains_key(&key.to_le_bytes()), Ok(!is_long(&key)));
    }
    assert!(rig.spill.bytes_in_use() as usize <= 3 * 19_000 * 8 + 256 * KIB);
}

#[test]
fn changing_a_few_keys_again_and_again_writes_nothing() {
    let rig = Rig::new(256 * KIB);
    let mut map = SpillMap::new(&rig.pool, &rig.spill).unwrap();
    (0..20_000u32).for_each(|key| map.insert(&key.to_le_bytes(), &[1; 20]).unwrap());
    rig.pool.reclaim(usize::MAX);
    while map.step(usize::MAX) == Ok(Step::Working) {}
    let written = rig.spill.bytes_written();
    for round in 0..100_000 {
        map.insert(&(round as u32 % 100).to_le_bytes(), &[2; 30][..round % 31]).unwrap();
        map.remove(&(round as u32 % 7).to_le_bytes()).unwrap();
    }
    assert_eq!(rig.spill.bytes_written(), written);
}

#[test]
fn a_hit_takes_few_reads_when_the_keys_are_fifty_times_the_limit() {
    let rig = Rig::new(160 * KIB);
    let mut set = set(&rig);
    (0..1_000_000u64).for_each(|key| set.insert(&key.to_le_bytes(), b"").unwrap());
    assert!(reads_for(&rig, &mut set, 0..5000, true) <= 3 * 5000);
}

#[test]
fn filters_keep_misses_off_the_store_and_come_back_after_an_eviction() {
    let rig = Rig::new(MIB);
    let mut set = set(&rig);
    add(&mut set, 0..200_000);
    for _ in 0..2 {
        reads_for(&rig, &mut set, 1 << 40..(1 << 40) + 2000, false);
        assert!(reads_for(&rig, &mut set, 1 << 50..(1 << 50) + 10_000, false) < 1000);
        rig.pool.reclaim(usize::MAX);
        assert_eq!(set.usage().spillable, 0);
    }
}

#[test]
fn frequent_keys_stay_off_the_store_and_their_changes_are_seen() {
    // The table of recent changes has nearly all of the memory when the lookups start.
    let rig = Rig::new(MIB);
    let mut map = SpillMap::new(&rig.pool, &rig.spill).unwrap();
    let mut keys = 0u32;
    while rig.spill.bytes_written() == 0 || rig.pool.used() < 850 * KIB {
        map.insert(&keys.to_le_bytes(), &[0; 100]).unwrap();
        keys += 1;
    }
    let frequent: Vec<_> = (0..2000u32).map(u32::to_le_bytes).collect();
    for version in 0..3 {
        let mut reads_of_a_round = || {
            let before = rig.store.reads().calls();
            let check = |value: Option<&[u8]>| assert_eq!(value, Some(&[version; 100][..]));
            match version {
                1 => map.get_batch(&frequent, |_, value| check(value)).unwrap(),
                _ => frequent.iter().for_each(|key| check(map.get(key).unwrap())),
            }
            rig.store.reads().calls() - before
        };
        assert!(reads_of_a_round() > 0 && (0..30).any(|_| reads_of_a_round() == 0));
        frequent.iter().for_each(|key| map.insert(key, &[version + 1; 100]).unwrap());
        assert_eq!(map.get(&frequent[0]), Ok(Some(&[version + 1; 100][..])));
        rig.pool.reclaim(usize::MAX);
        assert_eq!(map.usage().spillable, 0);
    }
}

#[test]
fn a_batch_shares_its_reads() {
    let rig = Rig::new(4 * MIB);
    let mut set = set(&rig);
    add(&mut set, 0..100_000);
    rig.pool.reclaim(usize::MAX);
    let keys: Vec<_> = (90_000..110_000u64).map(u64::to_le_bytes).collect();
    let before = rig.store.reads().calls();
    set.get_batch(&keys, |position, value| assert_eq!(value.is_some(), position < 10_000)).unwrap();
    assert!(rig.store.reads().calls() - before < 200);
}

#[test]
fn it_starts_small_and_shares_a_pool_with_an_aggregator() {
    for sector in [1, 4096] {
        let store = FailingStore::device(sector, 1 << 40);
        let rig = Rig::with(Pool::builder(1 << 30, 1), codec(3), store);
        let _map = SpillMap::new(&rig.pool, &rig.spill).unwrap();
        assert!(rig.pool.used() - rig.baseline <= 128 * KIB);
    }
    let rig = Rig::new(1700 * KIB);
    let mut set = set(&rig);
    add(&mut set, 0..100_000);
    let mut counts = Aggregator::new(&rig.pool, &rig.spill, Count).unwrap();
    count(&mut counts, 0..12_000);
    let usage = [set.usage(), counts.usage()];
    assert!(usage[0].bytes_spilled > 0 && usage[1].bytes_spilled == 0, "{usage:?}");
    add(&mut set, 100_000..300_000);
    assert_counted(counts, 12_000, 1);

    let (mut entries, mut keys) = (set.finish().unwrap(), Vec::new());
    while let Some((column, _)) = entries.next_columns().unwrap() {
        keys.extend(column.iter().map(|&key| u64::from_le_bytes(key) as u32));
    }
    assert_each_once(keys, 300_000);
}

#[test]
fn a_hasher_that_lies_gives_wrong_answers_but_every_call_ends() {
    let rig = Rig::new(128 * KIB);
    let random = std::sync::Mutex::new(fastrand::Rng::with_seed(1));
    let hasher = move |_: &[u8]| random.lock().unwrap().u64(..3) << 62;
    let mut map = SpillMap::builder(&rig.pool, &rig.spill).hasher(hasher).build().unwrap();
    let rows = awkward_rows(&mut fastrand::Rng::with_seed(1), 3000, 600);
    for part in rows.chunks(100) {
        map.insert_if_absent_batch(part, |_, _| {}).unwrap();
        part[..50].iter().for_each(|(key, value)| map.insert(key, value).unwrap());
        part[..20].iter().for_each(|(key, _)| map.remove(key).unwrap());
        map.insert(&part[0].0, b"again").unwrap();
    }
    let mut entries = map.finish().unwrap();
    while let Some((key, _)) = entries.next_record().unwrap() {
        assert!(rows.iter().any(|row| row.0 == key));
    }
}
