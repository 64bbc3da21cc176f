//! An aggregator's reserve starts small, and grows before it accepts a longer record.

use spillmap::{
    Aggregator, Error, Pool,
    combine::{CombineError, Combiner, Count, State, merge_with},
};
use spillmap_test_support::{FailingStore, Rig, Rival, Rivals};

use crate::{common::*, subject::codec};

#[test]
fn a_reserve_starts_under_128_kib_whatever_the_limit_the_codec_and_the_sectors() {
    for (limit, sector) in [(MIB, 1), (64 * MIB, 4096), (1 << 30, 1)] {
        let rig =
            Rig::with(Pool::builder(limit, 1), codec(3), FailingStore::device(sector, 1 << 30));
        let mut counts = counter(&rig);
        count(&mut counts, 0..10);
        assert_counted(counts, 10, 1);
        assert!(rig.pool.peak() - rig.baseline <= 128 * KIB, "{:?}", rig.pool.peak());
    }
}

#[test]
fn two_hundred_and_fifty_six_idle_aggregators_fit_in_64_mib() {
    let rig = Rig::new(64 * MIB);
    let mut all: Vec<_> = (0..256).map(|_| counter(&rig)).collect();
    assert!(rig.pool.used() < 32 * MIB);
    all.iter_mut().for_each(|counts| count(counts, 0..100));
    all.into_iter().for_each(|counts| assert_counted(counts, 100, 1));
}

#[test]
fn a_long_record_that_the_pool_has_no_room_for_is_refused_until_it_has() {
    let rig = Rig::new(16 * MIB);
    let (mut counts, mut rivals) = (counter(&rig), Rivals::new(&rig.pool));
    let builder = Aggregator::builder(&rig.pool, &rig.spill, Count);
    let mut prepared = builder.max_record_bytes(200 * KIB).build().unwrap();
    let long = vec![7; 100 * KIB];
    rivals.act(Rival::TakeAll);
    prepared.push(&long, b"").unwrap();

    let mut rows = [&b"before"[..], &long, b"after"].map(|key| (key, b"")).into_iter();
    let stop = counts.push_batch(&mut rows).unwrap_err();
    assert!(matches!((stop.applied, stop.error), (1, Error::OverBudget { .. })));
    counts.push_batch(rows).unwrap();
    rivals.act(Rival::Release);
    counts.push(&long, b"").unwrap();

    rivals.act(Rival::TakeAll);
    let keys = collect(&mut counts.finish().unwrap()).into_iter().map(|(key, _)| key);
    assert!(keys.eq([long, b"after".to_vec(), b"before".to_vec()]));
}

#[test]
fn a_pool_can_allow_any_record_that_it_has_room_for() {
    let options = Pool::builder(16 * MIB, 1).max_record_bytes(usize::MAX);
    let rig = Rig::with(options, codec(0), FailingStore::device(1, 1 << 30));
    let mut counts = counter(&rig);
    assert!(rig.pool.peak() - rig.baseline <= 128 * KIB);

    let keys: Vec<_> = (0..12).map(|byte| vec![byte; 700 * KIB]).collect();
    counts.push_batch(keys.iter().map(|key| (key, b""))).unwrap();
    assert!(matches!(counts.push(&vec![0; 16 * MIB], b""), Err(Error::OverBudget { .. })));
    assert!(collect(&mut counts.finish().unwrap()).into_iter().map(|(key, _)| key).eq(keys));
}

#[test]
fn evict_spills_rows_that_fit_in_the_reserve() {
    let rig = Rig::new(MIB);
    let mut counts = counter(&rig);
    let mut sorter = spillmap::Sorter::new(&rig.pool, &rig.spill).unwrap();
    let mut join = spillmap::Join::new(&rig.pool, &rig.spill, spillmap::JoinKind::Inner).unwrap();
    for key in ["b", "a"] {
        count(&mut counts, 0..3);
        sorter.push(key.as_bytes(), b"").unwrap();
        join.push(key.as_bytes(), b"").unwrap();
        counts.evict().and(sorter.evict()).and(join.evict()).unwrap();
    }
    assert!([counts.usage(), sorter.usage(), join.usage()].iter().all(|it| it.spill_count > 0));

    assert_counted(counts, 3, 2);
    let mut sorted = sorter.finish().unwrap();
    for key in [Some(&b"a"[..]), Some(b"b"), None] {
        assert_eq!(sorted.next_record().unwrap().map(|(key, _)| key), key);
    }
    let mut joined = join.probe([("a", ""), ("c", "")]).unwrap();
    for key in [Some(&b"a"[..]), None] {
        assert_eq!(joined.next_row().unwrap().map(|row| row.key()), key);
    }
}

#[test]
fn states_outgrow_the_first_reserve_in_memory_and_across_spills() {
    for (reclaims, is_sorted) in [(false, false), (true, false), (true, true)] {
        let rig = Rig::new(8 * MIB);
        let concatenate = merge_with(|state, later| state.extend(later));
        let mut texts = Aggregator::new(&rig.pool, &rig.spill, concatenate).unwrap();
        for round in 0..100 {
            texts.push_batch((0..20u8).map(|key| ([key], [round; 1000]))).unwrap();
            if reclaims {
                rig.pool.reclaim(usize::MAX);
            }
        }
        let text: Vec<_> = (0..100).flat_map(|round| [round; 1000]).collect();
        let mut groups = if is_sorted { texts.finish_sorted() } else { texts.finish() }.unwrap();
        assert!(collect(&mut groups).into_iter().eq((0..20).map(|key| (vec![key], text.clone()))));
    }
}

#[test]
fn a_state_may_leap_past_the_reserve_after_it_has_been_changed() {
    /// Counts in its first byte, and becomes long at the second value.
    struct Leaping;

    impl Combiner for Leaping {
        fn init(&self, state: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
            state.set(&[1])
        }

        fn update(&self, state: &mut State<'_>, _: &[u8]) -> Result<(), CombineError> {
            self.merge(state, &[1])
        }

        fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
            state[0] += later[0];
            state.resize(50_000)
        }
    }

    let rig = Rig::new(8 * MIB);
    let mut states = Aggregator::new(&rig.pool, &rig.spill, Leaping).unwrap();
    states.push_batch((0..600u32).map(|row| ((row % 200).to_be_bytes(), b""))).unwrap();
    let groups = collect(&mut states.finish().unwrap());
    assert!(
        groups.len() == 200
            && groups.iter().all(|(_, state)| (state[0], state.len()) == (3, 50_000))
    );
}

#[test]
fn a_cursor_names_the_key_that_grew_too_large() {
    for hashes_collide in [false, true] {
        let rig = Rig::new(256 * KIB);
        let concatenate = merge_with(|state, later| state.extend(later));
        let hasher = move |key: &[u8]| if hashes_collide { 0 } else { number(key).into() };
        let builder = Aggregator::builder(&rig.pool, &rig.spill, concatenate).hasher(hasher);
        let mut texts = builder.max_record_bytes(100).build().unwrap();
        for _ in 0..2 {
            let row = |key: u32| (key.to_be_bytes(), vec![0; if key == 77 { 60 } else { 40 }]);
            texts.push_batch((0..5000).map(row)).unwrap();
            rig.pool.reclaim(usize::MAX);
        }
        let mut groups = texts.finish().unwrap();
        assert_eq!(groups.failed_key(), None);
        let error = (0..5000).find_map(|_| groups.next_record().err());
        assert!(matches!(error, Some(Error::RecordTooLarge { bytes: 124, .. })));
        assert_eq!(groups.next_record().err(), error);
        assert_eq!(groups.failed_key().map(number), Some(77));
    }
}
