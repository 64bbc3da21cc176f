//! Combiners, hashers and comparators that panic or lie. The rig checks that nothing leaks.

use std::{
    cmp::Ordering,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use spillmap::{
    Aggregator, Answer, Error, Join, JoinKind, Row, Sorter,
    combine::{CombineError, Count, merge_with},
};
use spillmap_test_support::Rig;

use crate::common::*;

const KEYS: u32 = 1500;

/// Counts a callback's calls, and unwinds from one of them.
#[derive(Clone)]
struct Fuse {
    calls: Arc<AtomicUsize>,
    blows_at: usize,
}

struct Blown;

impl Fuse {
    fn at(call: usize) -> Self {
        Self { calls: Arc::default(), blows_at: call }
    }

    fn never() -> Self {
        Self::at(usize::MAX)
    }

    /// Returns a number that is as good as random.
    fn burn(&self) -> u64 {
        let call = self.calls.fetch_add(1, Relaxed);
        if call == self.blows_at {
            resume_unwind(Box::new(Blown));
        }
        fastrand::Rng::with_seed(call as u64).u64(..)
    }
}

/// The result of `call`, or `None` if a fuse blew in it. Any other panic goes on.
fn unless_blown<R>(call: impl FnOnce() -> R) -> Option<R> {
    let is_expected = |panic: Box<dyn std::any::Any + Send>| assert!(panic.is::<Blown>());
    catch_unwind(AssertUnwindSafe(call)).map_err(is_expected).ok()
}

/// Runs `scenario` to count its callback's calls, and then with each of 60 of them panicking.
fn panic_throughout(scenario: impl Fn(&Rig, Fuse) -> bool) {
    let counting = Fuse::never();
    assert!(scenario(&Rig::new(32 * KIB), counting.clone()), "it did not finish");
    let calls = counting.calls.load(Relaxed);
    for call in (0..calls).step_by(calls / 60) {
        assert!(!scenario(&Rig::new(32 * KIB), Fuse::at(call)), "it finished after call {call}");
    }
}

/// Drives an aggregator or a sorter, and says whether it finished. After a panic, in its own call
/// or in a rival's, it must be poisoned.
macro_rules! finishes {
    ($rig:expr, $operator:ident, $finish:ident) => {
        'run: {
            let pushed = unless_blown(|| {
                for key in (0..KEYS).chain(0..KEYS) {
                    $operator.push(&key.to_be_bytes(), b"value").unwrap();
                    if key % 500 == 200 {
                        $rig.pool.reclaim(usize::MAX);
                    }
                }
            });
            if pushed.is_none() {
                $rig.pool.reclaim(usize::MAX);
                assert_eq!($operator.push(b"", b""), Err(Error::Poisoned));
                assert_eq!($operator.$finish().unwrap_err(), Error::Poisoned);
                break 'run false;
            }
            let Some(cursor) = unless_blown(|| $operator.$finish()) else { break 'run false };
            let mut cursor = cursor.unwrap();
            let read = unless_blown(|| while cursor.next_record().unwrap().is_some() {});
            $rig.pool.reclaim(usize::MAX);
            assert_eq!(cursor.next_record(), read.map_or(Err(Error::Poisoned), |()| Ok(None)));
            read.is_some()
        }
    };
}

#[test]
fn a_panicking_combiner_poisons_the_aggregator() {
    let aggregator = |rig: &Rig, fuse: Fuse| {
        let combiner = merge_with(move |state, later| {
            state.extend(later)?;
            fuse.burn();
            Ok(())
        });
        Aggregator::new(&rig.pool, &rig.spill, combiner).unwrap()
    };
    panic_throughout(|rig, fuse| {
        let mut texts = aggregator(rig, fuse);
        finishes!(rig, texts, finish)
    });
    panic_throughout(|rig, fuse| {
        let mut texts = aggregator(rig, fuse);
        finishes!(rig, texts, finish_sorted)
    });
}

#[test]
fn a_panicking_hasher_poisons_the_aggregator() {
    panic_throughout(|rig, fuse| {
        let hasher = move |key: &[u8]| {
            fuse.burn();
            key.iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
        };
        let builder = Aggregator::builder(&rig.pool, &rig.spill, Count);
        let mut counts = builder.hasher(hasher).build().unwrap();
        finishes!(rig, counts, finish)
    });
}

#[test]
fn a_panicking_comparator_poisons_the_sorter() {
    panic_throughout(|rig, fuse| {
        let order = move |a: &[u8], b: &[u8]| {
            fuse.burn();
            b.cmp(a)
        };
        let mut sorter = Sorter::builder(&rig.pool, &rig.spill).order(order).build().unwrap();
        finishes!(rig, sorter, finish)
    });
}

/// Rows whose values start with their keys, so that a wrong pair shows.
fn rows_of(keys: impl Iterator<Item = u32>) -> impl Iterator<Item = ([u8; 4], Vec<u8>)> {
    keys.map(|key| (key.to_be_bytes(), key.to_be_bytes().repeat(8)))
}

fn assert_of_one_key(row: Row<'_>) {
    assert!([row.probe(), row.build()].iter().flatten().all(|value| value.starts_with(row.key())));
}

/// Reads a join's cursor, and gives the number of rows. After a panic it must give no more.
macro_rules! joined {
    (at_once $cursor:expr) => {
        joined!($cursor, next_answer, Answer::Row(row) => row)
    };
    ($cursor:expr) => {
        joined!($cursor, next_row, row => row)
    };
    ($cursor:expr, $next:ident, $pattern:pat => $row:ident) => {{
        let (mut cursor, mut rows) = ($cursor, 0);
        let read = unless_blown(|| {
            while let Some($pattern) = cursor.$next().unwrap() {
                assert_of_one_key($row);
                rows += 1;
            }
        });
        for _ in 0..2 {
            assert_eq!(cursor.$next().err(), read.is_none().then_some(Error::Poisoned));
        }
        read.map(|()| rows)
    }};
}

#[test]
fn a_panicking_hasher_poisons_the_joins_cursors() {
    // The first build side stays in memory, and the second is spilled and split.
    for keys in [10, KEYS] {
        let rows_joined = |rig: &Rig, fuse: Fuse| {
            let hasher = move |key: &[u8]| {
                fuse.burn();
                u64::from(number(key))
            };
            let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::ProbeOuter);
            let mut join = builder.hasher(hasher).build().unwrap();
            unless_blown(|| join.push_batch(rows_of((0..keys).chain(0..keys))).unwrap())?;
            let mut probe = join.finish().unwrap();
            let at_once = joined!(at_once probe.matches(rows_of(0..KEYS)))?;
            Some(at_once + joined!(probe.finish().unwrap())?)
        };
        panic_throughout(|rig, fuse| {
            rows_joined(rig, fuse).inspect(|&rows| assert_eq!(rows, KEYS + keys)).is_some()
        });
    }
}

#[test]
fn probe_rows_that_panic_poison_the_probe() {
    panic_throughout(|rig, fuse| {
        let join = Join::new(&rig.pool, &rig.spill, JoinKind::ProbeAnti).unwrap();
        let mut probe = join.finish().unwrap();
        let rows = joined!(at_once probe.matches(rows_of(0..KEYS).inspect(|_| _ = fuse.burn())));
        assert_eq!(probe.finish().err(), rows.is_none().then_some(Error::Poisoned));
        rows.is_some()
    });
}

#[test]
fn a_hasher_that_lies_never_joins_rows_of_different_keys() {
    for is_spilled in [false, true] {
        let (rig, fuse) = (Rig::new(MIB), Fuse::never());
        let hasher = move |key: &[u8]| {
            // It is wrong now and then, so a lookup that has paused may miss when it resumes.
            if fuse.burn() % 8 == 0 { fuse.burn() } else { number(key).into() }
        };
        let builder = Join::builder(&rig.pool, &rig.spill, JoinKind::Inner).max_record_bytes(100);
        let mut join = builder.hasher(hasher).build().unwrap();
        // Each key has more values than one lookup has room for.
        join.push_batch(rows_of((0..6000).map(|row| row % 4))).unwrap();
        let mut probe = join.finish().unwrap();
        if is_spilled {
            rig.pool.reclaim(usize::MAX);
        }
        let at_once = joined!(at_once probe.matches(rows_of((0..100).map(|row| row % 4)))).unwrap();
        assert!(at_once + joined!(probe.finish().unwrap()).unwrap() > 0);
    }
}

#[test]
fn a_hasher_that_lies_splits_groups_but_loses_no_row() {
    for (limit, hashes) in [(32 * KIB, 2), (32 * KIB, u64::MAX), (MIB, 64), (MIB, u64::MAX)] {
        let (rig, fuse) = (Rig::new(limit), Fuse::never());
        let builder = Aggregator::builder(&rig.pool, &rig.spill, Count);
        let mut counts = builder.hasher(move |_: &[u8]| fuse.burn() % hashes).build().unwrap();
        counts.push_batch((0..KEYS * 20).map(|row| ((row % KEYS).to_be_bytes(), b""))).unwrap();
        let mut totals = vec![0; KEYS as usize];
        for (key, state) in collect(&mut counts.finish().unwrap()) {
            totals[number(&key) as usize] += u64::from_le_bytes(state.try_into().unwrap());
        }
        assert_eq!(totals, [20; KEYS as usize]);
    }
}

#[test]
fn a_combiner_that_lies_still_gives_each_key_once() {
    for (limit, is_sorted) in [(32 * KIB, false), (32 * KIB, true), (4 * MIB, false)] {
        let (rig, fuse) = (Rig::new(limit), Fuse::never());
        let is_reading = Arc::new(AtomicUsize::new(0));
        let may_not_fail = Arc::clone(&is_reading);
        // It fails and resizes at random, and ignores refusals.
        let combiner = merge_with(move |state, _| {
            if may_not_fail.load(Relaxed) == 0 && fuse.burn() % 4 == 0 {
                return Err(CombineError::new(7));
            }
            for _ in 0..2 {
                let len = [0, 1, 70, 296, 297, usize::MAX][fuse.burn() as usize % 6];
                let _refused = state.resize(len);
                state.fill(0xff);
            }
            Ok(())
        });
        let builder = Aggregator::builder(&rig.pool, &rig.spill, combiner);
        let mut states = builder.max_record_bytes(300).build().unwrap();
        for row in 0..KEYS * 8 {
            let pushed = states.push(&(row / 2 % KEYS).to_be_bytes(), b"value");
            assert!(matches!(pushed, Ok(()) | Err(Error::CombinerFailed { code: 7, .. })));
        }
        is_reading.store(1, Relaxed);
        let mut groups = if is_sorted { states.finish_sorted() } else { states.finish() }.unwrap();
        assert_each_once(collect(&mut groups).iter().map(|(key, _)| number(key)).collect(), KEYS);
    }
}

#[test]
fn a_comparator_that_lies_still_gives_each_record_once() {
    use Ordering::{Equal, Greater, Less};
    for answers in [&[Less][..], &[Greater], &[Less, Equal, Greater], &[Less, Less, Less, Greater]]
    {
        for limit in [32 * KIB, MIB] {
            let (rig, fuse) = (Rig::new(limit), Fuse::never());
            let order = move |_: &[u8], _: &[u8]| answers[fuse.burn() as usize % answers.len()];
            let mut sorter = Sorter::builder(&rig.pool, &rig.spill).order(order).build().unwrap();
            push_descending(&mut sorter, 0..10_000);
            let (mut sorted, mut keys) = (sorter.finish().unwrap(), Vec::new());
            while let Some((key, _)) = sorted.next_record().unwrap() {
                keys.push(number(key));
            }
            assert_each_once(keys, 10_000);
        }
    }
}
