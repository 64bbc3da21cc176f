//! The typed sorter and join.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use fastrand::Rng;
use spillmap::{
    Error, JoinKind,
    typed::{Join, Key, Sorted, Sorter, Value},
};
use spillmap_std::block_on;
use spillmap_test_support::Rig;

use crate::{KIB, awkward_text};

#[test]
fn types_of_a_fixed_size_are_packed_and_siblings_merge() {
    const ROWS: usize = 100_000;
    for limit in [10, u64::MAX] {
        let (rig, mut random) = (Rig::new(512 * KIB), Rng::with_seed(3));
        let mut model = Vec::from_iter(
            (0..ROWS as u32).map(|row| ((Reverse(random.i16(..)), random.bool()), row)),
        );
        let builder = Sorter::<(Reverse<i16>, bool), u32>::builder(&rig.pool, &rig.spill);
        let mut first = builder.limit(limit).build().unwrap();
        let siblings = [first.sibling().unwrap(), first];
        let cursors =
            siblings.into_iter().zip(model.rchunks(ROWS / 2)).map(|(mut sorter, rows)| {
                sorter.push_batch(rows.iter().copied()).unwrap();
                rig.pool.reclaim(usize::MAX);
                sorter.finish().unwrap()
            });
        let sorted = Sorted::merge(cursors).unwrap();
        // With two bytes of lengths, a row would take nine.
        assert!(rig.spill.bytes_written() < 8 * ROWS as u64);
        model.sort();
        assert!(sorted.map(Result::unwrap).eq(model.into_iter().take(limit as usize)));
    }
}

#[test]
fn a_refused_row_is_the_callers_own_and_leaves_no_trace() {
    let rig = Rig::new(1024 * KIB);
    let mut sorter = Sorter::<&str, Vec<u16>>::new(&rig.pool, &rig.spill).unwrap();
    let (mut model, mut refusals) = (Vec::new(), 0);
    for len in (0..20_000).step_by(97) {
        // Every other row meets a pool that has little or nothing to give.
        rig.pool.reclaim(usize::MAX);
        let free = rig.pool.limit() - rig.pool.used();
        let _rival = rig.pool.reserve(len % 2 * free.saturating_sub(2 * len)).unwrap();
        for key in [len.to_string(), "\0".repeat(len / 2), len.to_string()] {
            match sorter.push(&key, vec![7; len % 5]) {
                Ok(()) => model.push((key, vec![7; len % 5])),
                Err(Error::OverBudget { .. }) => refusals += 1,
                Err(error) => {
                    assert!(matches!(error, Error::RecordTooLarge { .. }) && key.len() > 8000)
                }
            }
        }
    }
    assert!(refusals > 0 && model.len() > 500);
    let mut sorted = sorter.finish().unwrap();
    let _rival = rig.pool.reserve(rig.pool.limit() - rig.pool.used()).unwrap();
    model.sort_by(|a, b| a.0.cmp(&b.0));
    for (key, value) in model {
        assert_eq!(sorted.next_record(), Ok(Some((&*key, value))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
}

#[test]
fn a_batch_goes_on_after_the_row_that_it_refused() {
    let rig = Rig::new(256 * KIB);
    let texts =
        Vec::from_iter((1..3000).map(|row| "x".repeat(if row % 1000 == 0 { 9000 } else { 5 })));
    let mut sorter = Sorter::<u32, &str>::new(&rig.pool, &rig.spill).unwrap();
    let mut rows = (1..).zip(texts.iter().map(String::as_str));
    for _ in 0..2 {
        let refusal = sorter.push_batch(&mut rows).unwrap_err();
        assert!(refusal.applied == 999 && matches!(refusal.error, Error::RecordTooLarge { .. }));
    }
    sorter.push_batch(rows).unwrap();
    let mut sorted = sorter.finish().unwrap();
    for row in (1..3000).filter(|row| row % 1000 > 0) {
        assert_eq!(sorted.next_record(), Ok(Some((row, "xxxxx"))));
    }
    assert_eq!(sorted.next_record(), Ok(None));
}

#[cfg(feature = "serde")]
#[test]
fn serde_values_come_back_or_are_refused() {
    use spillmap::serializer::{Postcard, SerdeRef};

    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Visit {
        page: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        user: Option<u32>,
    }
    let rig = Rig::new(64 * KIB);
    let visit = |row: u32| Visit { page: "/".repeat(row as usize % 300), user: row.checked_sub(1) };
    let mut sorter = Sorter::<Reverse<u32>, SerdeRef<Visit>>::new(&rig.pool, &rig.spill).unwrap();
    let refusal = sorter.push(Reverse(0), SerdeRef::new(&visit(0))).unwrap_err();
    assert!(matches!(refusal, Error::SerializerFailed { code: Postcard::UNREADABLE, .. }));
    (1..2000).for_each(|row| sorter.push(Reverse(row), SerdeRef::new(&visit(row))).unwrap());
    let mut sorted = sorter.finish().unwrap();
    for row in (1..2000).rev() {
        assert_eq!(*sorted.next_record().unwrap().unwrap().1, visit(row));
    }
    assert!(sorted.next_record().unwrap().is_none());
}

/// Checks a filtered full join on `threads` against a nested loop over each key's rows.
fn check_join<K, P>(
    threads: usize,
    key: fn(&mut Rng) -> K,
    value: fn(&mut Rng) -> P,
    passes: fn(u32, P) -> bool,
) where
    K: for<'a> Key<Borrowed<'a> = K> + Clone + Debug + Ord + Send + Sync,
    P: for<'a> Value<Borrowed<'a> = P> + Clone + Debug + Ord + Send + Sync + 'static,
{
    let (rig, mut random) = (Rig::new(threads * 256 * KIB), Rng::with_seed(4));
    let build = Vec::from_iter((0..40_000).map(|row| (key(&mut random), row)));
    let probe = Vec::from_iter((0..10_000).map(|_| (key(&mut random), value(&mut random))));
    let (mut table, mut expected) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    build.iter().for_each(|(key, value)| table.entry(key).or_default().push((*value, false)));
    for (key, value) in &probe {
        let (before, rows) = (expected.len(), table.entry(key).or_default());
        for (build, is_matched) in rows.iter_mut().filter(|row| passes(row.0, value.clone())) {
            expected.push((key.clone(), Some(*build), Some(value.clone())));
            *is_matched = true;
        }
        expected
            .extend((expected.len() == before).then(|| (key.clone(), None, Some(value.clone()))));
    }
    for (key, rows) in table {
        expected
            .extend(rows.iter().filter(|row| !row.1).map(|row| (key.clone(), Some(row.0), None)));
    }

    let builder = Join::<K, u32, P>::builder(&rig.pool, &rig.spill, JoinKind::FullOuter);
    let mut joins = vec![builder.filter(passes).build().unwrap()];
    for _ in 1..threads {
        let sibling = joins[0].sibling().unwrap();
        joins.push(sibling);
    }
    let run = |(number, mut join): (usize, Join<K, u32, P>)| {
        join.push_batch(build.iter().skip(number).step_by(threads).cloned()).unwrap();
        let mut joined = join.probe(probe.iter().skip(number).step_by(threads).cloned()).unwrap();
        let rows = std::iter::from_fn(|| block_on(joined.next_row_async()).unwrap());
        Vec::from_iter(rows.map(|row| (row.key, row.build, row.probe)))
    };
    let mut found = thread::scope(|scope| {
        let threads =
            Vec::from_iter(joins.into_iter().enumerate().map(|part| scope.spawn(|| run(part))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    found.sort();
    expected.sort();
    assert!(found == expected && rig.spill.bytes_written() > 0);
}

#[test]
fn joins_agree_with_a_nested_loop() {
    for threads in [1, 4] {
        // The narrower side's values are padded, with and without a fixed layout.
        check_join(
            threads,
            |random| random.u16(..),
            Rng::bool,
            |build, probe| probe || build % 2 == 0,
        );
        let text = |random: &mut Rng| (random.u16(..5000), Reverse(awkward_text(random)));
        check_join(threads, text, Rng::bool, |build, probe| probe || build % 2 == 0);
        // Some probe rows need a larger reserve.
        let long = |random: &mut Rng| {
            "x".repeat(if random.u8(..) == 0 { random.usize(..4000) } else { 1 })
        };
        check_join(threads, text, long, |build, probe| {
            !(build as usize + probe.len()).is_multiple_of(3)
        });
    }
}

#[test]
fn a_source_that_fails_or_panics_ends_the_join() {
    for panics in [false, true] {
        let rig = Rig::new(256 * KIB);
        let join = Join::<&str, (), ()>::new(&rig.pool, &rig.spill, JoinKind::ProbeAnti).unwrap();
        let mut calls = 0;
        let mut joined = join
            .probe_with(|slot| {
                calls += 1;
                assert!(calls != 3 || !panics);
                if calls == 3 { Err(Error::InputFailed) } else { slot.fill(Some(("fig", ()))) }
            })
            .unwrap();
        let _ = catch_unwind(AssertUnwindSafe(|| while let Ok(Some(_)) = joined.next_row() {}));
        assert_eq!(
            joined.next_row(),
            Err(if panics { Error::Poisoned } else { Error::InputFailed })
        );
    }
}
