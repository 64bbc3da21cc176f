//! An aggregator's cursor works in steps of bounded size, and waits for siblings through a waker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, Waker},
};

use spillmap::{Aggregator, Error, Step, combine::Count};
use spillmap_test_support::{Rig, Wakes};

use crate::common::*;

/// Reads 24-byte keys back by steps of 64 KiB. Each step's I/O, and the rows that it hashes, must
/// stay within that and two blocks and a record.
fn steps_are_bounded(limit: usize, keys: u64, is_sorted: bool) {
    let rig = Rig::new(limit);
    let spill = spillmap_std::spill(&rig.pool, spillmap_std::spill_folder()).unwrap();
    let hashed = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&hashed);
    let hasher = move |key: &[u8]| {
        counted.store(counted.load(Relaxed) + key.len(), Relaxed);
        u64::from_le_bytes(key[..8].try_into().unwrap())
    };
    let mut counts = Aggregator::builder(&rig.pool, &spill, Count).hasher(hasher).build().unwrap();
    let key = |row: u64| [row.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes(); 3].concat();
    counts.push_batch((0..keys).map(|row| (key(row), b""))).unwrap();
    let mut groups = if is_sorted { counts.finish_sorted() } else { counts.finish() }.unwrap();

    let most = 64 * KIB + 2 * (limit / 256).min(64 * KIB) + 100;
    let work = || [(spill.bytes_read() + spill.bytes_written()) as usize, hashed.load(Relaxed)];
    let mut seen = 0;
    loop {
        let before = work();
        let step = groups.step(64 * KIB, Waker::noop()).unwrap();
        let after = work();
        assert!(
            after[0] - before[0] <= most && after[1] - before[1] <= most,
            "{before:?} to {after:?}"
        );
        if step == Step::Ready {
            let has_ended = groups.next_record().unwrap().is_none();
            assert_eq!(work(), after, "a ready result took more work");
            if has_ended {
                break;
            }
            seen += 1;
        }
    }
    assert_eq!(seen, keys);
}

#[test]
fn no_step_passes_its_budget_with_a_hundred_times_the_limit() {
    for is_sorted in [false, true] {
        steps_are_bounded(256 * KIB, 1_100_000, is_sorted);
    }
}

#[test]
#[ignore = "full size"]
fn no_step_passes_its_budget_in_16_mib_or_in_a_gibibyte() {
    for is_sorted in [false, true] {
        steps_are_bounded(16 * MIB, 70_000_000, is_sorted);
        steps_are_bounded(1 << 30, 8_000_000, is_sorted);
    }
}

#[test]
fn a_cursor_is_woken_when_its_last_sibling_finishes_or_is_dropped() {
    for is_dropped in [false, true] {
        let (rig, wakes) = (Rig::new(MIB), Wakes::default());
        let mut early = counter(&rig);
        let late = early.sibling().unwrap();
        count(&mut early, 0..100);
        let mut groups = early.finish().unwrap();
        let mut step = || {
            let Poll::Ready(step) =
                wakes.poll(|context| Poll::Ready(groups.step(MIB, context.waker())))
            else {
                unreachable!()
            };
            step
        };
        assert_eq!((step(), wakes.count()), (Ok(Step::Waiting), 0));
        let _late = (!is_dropped).then(move || late.finish().unwrap());
        assert_eq!(wakes.count(), 1);
        assert_eq!(step(), if is_dropped { Err(Error::Abandoned) } else { Ok(Step::Ready) });
    }
}
