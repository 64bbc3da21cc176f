//! An allocator or a store that fails. The drivers check each record, and that errors latch.

use std::task::Poll;

use spillmap::{Aggregator, Error, Join, JoinKind, Pool, Sorter, Spill, Step, combine::Count};
use spillmap_test_support::{
    FailingStore, Faults, Plan, Rig, Rival, STORE_ERROR_CODE, Wakes,
    aggregator_model::{self, Fold},
    awkward_rows,
    sorter_model::{self, Order, Widths},
};

use crate::{
    common::*,
    subject::{Subject, codec},
};

const MAX_RECORD_BYTES: usize = 600;

fn rows() -> impl Iterator<Item = (usize, (Vec<u8>, Vec<u8>))> {
    awkward_rows(&mut fastrand::Rng::with_seed(5), 600, MAX_RECORD_BYTES).into_iter().enumerate()
}

/// Partitions, splits again with no memory, and sets a table aside.
fn aggregator(siblings: usize, hashes: Option<u8>, sorted: u8) -> Subject {
    use aggregator_model::{Op, Options};
    let mut ops = vec![Op::Sibling(0); siblings];
    for (number, (key, value)) in rows() {
        // Every other value is a number, which a sum of a fixed width takes too.
        let value = if number % 2 == 0 { value } else { (number as u64).to_le_bytes().into() };
        ops.push(Op::Row(key, value));
        match number {
            100 | 500 => ops.push(Op::PushBatch(1)),
            200 => ops.extend([Op::PushStates(0), Op::Now(Rival::Reclaim(usize::MAX))]),
            _ => {}
        }
    }
    ops.extend([Op::Push(0), Op::Finish(1), Op::Now(Rival::Reclaim(usize::MAX))]);
    ops.push(Op::Later(10, Rival::TakeAll));
    let max_record_bytes = MAX_RECORD_BYTES;
    Subject::Aggregator(Options { fold: Fold::Journal, max_record_bytes, hashes, sorted }, ops)
}

/// Makes runs of records and of maps, and merges them in passes or all at once. The last merge
/// is stopped once, and starts again.
fn sorter(order: Order, widths: Widths, before_merging: Rival) -> Subject {
    use sorter_model::{Op, Options};
    let mut ops = Vec::new();
    // Narrow rows need to be more, in order to fill as many blocks.
    let times = if widths == Widths::Key8Value8 { 3 } else { 1 };
    for (number, (key, value)) in (0..times).flat_map(|_| rows()) {
        ops.push(Op::Row(key, value));
        match number % 200 {
            50 => ops.push(Op::PushMap),
            150 => ops.push(Op::PushBatch),
            _ => {}
        }
    }
    ops.extend([Op::Push, Op::Now(before_merging), Op::Later(50, Rival::Reclaim(usize::MAX))]);
    Subject::Sorter(Options { order, max_record_bytes: MAX_RECORD_BYTES, widths }, ops)
}

/// Makes the subject's siblings merge their cursors, which are then read ahead. A sorter gets two.
fn merged(mut subject: Subject) -> Subject {
    use sorter_model::Op;
    match &mut subject {
        Subject::Aggregator(_, ops) | Subject::FixedAggregator(_, _, ops) => {
            ops.push(aggregator_model::Op::Merge(20));
        }
        Subject::Sorter(_, ops) => {
            (1..5).for_each(|turn| ops.insert(ops.len() * turn / 5, Op::Switch(turn)));
            ops.splice(..0, [Op::Sibling, Op::Sibling, Op::ReadAhead(20)]);
        }
    }
    subject
}

/// Runs each subject once for each call that `faults` counts, with that call failing.
fn fail_every_call(
    faults: fn(&Rig) -> &Faults,
    plan: fn(usize) -> Plan,
    judge: fn(Result<(), Error>) -> bool,
) {
    let subjects = [
        (aggregator(0, None, 0), 0),
        (aggregator(0, Some(1), 0), 0),
        (aggregator(1, None, 0b10), 0),
        (aggregator(0, None, 1), 3),
        (sorter(Order::Bytes, Widths::Variable, Rival::TakeAll), 0),
        (sorter(Order::Length, Widths::Variable, Rival::Release), 1),
        (sorter(Order::Bytes, Widths::Key8Value8, Rival::TakeAll), 0),
        (sorter(Order::Bytes, Widths::Key32Value41, Rival::TakeAll), 2),
        (aggregator(1, None, 0b01).at_fixed_width(0), 0),
        (aggregator(1, Some(1), 0).at_fixed_width(1), 0),
        (merged(aggregator(1, None, 0)), 0),
        (merged(aggregator(2, None, 0).at_fixed_width(0)), 0),
        (merged(sorter(Order::Length, Widths::Variable, Rival::Reclaim(usize::MAX))), 0),
        (merged(sorter(Order::Bytes, Widths::Key8Value8, Rival::TakeAll)), 0),
    ];
    for (number, (subject, codec_bits)) in subjects.iter().enumerate() {
        for call in 0.. {
            let store = FailingStore::default();
            let rig = Rig::with(Pool::builder(128 * KIB, 1), codec(*codec_bits), store);
            faults(&rig).set(plan(call));
            let result = subject.check(&rig);
            if faults(&rig).failed() == 0 {
                assert_eq!(result, Ok(()));
                assert!(call > 5, "subject {number} makes only {call} calls");
                break;
            }
            assert!(judge(result), "subject {number}, call {call}: {result:?}");
        }
    }
}

/// The drivers allow a refusal only from the constructor.
fn is_right_or_never_started(result: Result<(), Error>) -> bool {
    matches!(result, Ok(()) | Err(Error::AllocatorRefused { .. }))
}

fn is_the_stores_error(result: Result<(), Error>) -> bool {
    matches!(result, Err(Error::StoreFailed { code: STORE_ERROR_CODE, .. }))
}

/// A flipped bit may lie past the block that was wanted.
fn is_right_or_corrupt(result: Result<(), Error>) -> bool {
    matches!(result, Ok(()) | Err(Error::BlockCorrupt { .. } | Error::UnsupportedVersion { .. }))
}

#[test]
fn one_refused_allocation_never_stops_an_operator_that_has_started() {
    fail_every_call(|rig| rig.allocator.faults(), Plan::Once, is_right_or_never_started);
}

#[test]
fn an_operator_that_has_started_finishes_with_no_more_allocations() {
    fail_every_call(|rig| rig.allocator.faults(), Plan::From, is_right_or_never_started);
}

#[test]
fn any_failed_write_is_reported_for_good() {
    fail_every_call(|rig| rig.store.writes(), Plan::Once, is_the_stores_error);
    fail_every_call(|rig| rig.store.writes(), Plan::From, is_the_stores_error);
}

#[test]
fn any_failed_read_is_reported_for_good() {
    fail_every_call(|rig| rig.store.reads(), Plan::Once, is_the_stores_error);
    fail_every_call(|rig| rig.store.reads(), Plan::From, is_the_stores_error);
}

#[test]
fn altered_bytes_never_reach_the_answer() {
    fail_every_call(|rig| rig.store.lies(), Plan::Once, is_right_or_corrupt);
    fail_every_call(|rig| rig.store.lies(), Plan::From, is_right_or_corrupt);
}

/// SPARK-57242.
#[test]
fn an_allocator_that_gives_out_far_below_the_limit_causes_spills() {
    const KEYS: u32 = 300_000;
    let rig = Rig::new(1 << 30);
    rig.allocator.set_budget(Some(16 * KIB));
    let refusal = Aggregator::new(&rig.pool, &rig.spill, Count);
    assert!(matches!(refusal, Err(Error::AllocatorRefused { .. })));

    rig.allocator.set_budget(Some(2 * MIB));
    let mut counts = counter(&rig);
    count(&mut counts, 0..KEYS);
    assert_counted(counts, KEYS, 1);
    let by_aggregator = rig.spill.bytes_written();

    let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
    push_descending(&mut sorter, 0..KEYS);
    assert_sorted(sorter, KEYS);
    assert!(0 < by_aggregator && by_aggregator < rig.spill.bytes_written());
    let refusals = rig.allocator.refusals();
    assert!((1..300).contains(&refusals), "{refusals} refusals");
}

#[test]
fn a_full_store_is_an_error_and_its_space_is_reused() {
    const CAPACITY: u64 = 256 << 10;
    for sector_size in [1, 512] {
        let store = FailingStore::device(sector_size, CAPACITY);
        let rig = Rig::with(Pool::builder(128 * KIB, 1), Spill::builder(), store);
        let rows = || (0..200_000u32).map(|key| (key.to_be_bytes(), b""));

        let mut counts = counter(&rig);
        let error = counts.push_batch(rows()).unwrap_err().error;
        assert!(matches!(error, Error::StoreFull { capacity: CAPACITY, .. }));
        assert_eq!(counts.push(b"", b""), Err(error));
        assert_eq!(counts.finish().unwrap_err(), error);

        let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
        assert_eq!(sorter.push_batch(rows()).unwrap_err().error, error);
        assert_eq!(sorter.push(b"", b""), Err(error));
        assert_eq!(sorter.finish().unwrap_err(), error);

        let before = rig.spill.bytes_written();
        for _ in 0..5 {
            let mut counts = counter(&rig);
            count(&mut counts, 0..10_000);
            assert_counted(counts, 10_000, 1);
            let mut sorter = Sorter::new(&rig.pool, &rig.spill).unwrap();
            push_descending(&mut sorter, 0..10_000);
            assert_sorted(sorter, 10_000);
        }
        assert!(rig.spill.bytes_written() - before > 3 * CAPACITY);
    }
}

#[test]
fn a_store_that_fills_at_any_point_never_shortens_the_answer() {
    for subject in [aggregator(1, None, 1), sorter(Order::Bytes, Widths::Variable, Rival::TakeAll)]
    {
        let is_enough = |kib: &u64| {
            let store = FailingStore::device(1, kib << 10);
            let rig = Rig::with(Pool::builder(128 * KIB, 1), Spill::builder(), store);
            let result = subject.check(&rig);
            assert!(matches!(result, Ok(()) | Err(Error::StoreFull { .. })), "{result:?}");
            result.is_ok()
        };
        // The seeded rows differ with the width of `usize`, and so does the room that they need.
        let input_kib =
            rows().map(|(_, (key, value))| key.len() + value.len()).sum::<usize>() / KIB;
        let enough = (0..5 * input_kib as u64).find(is_enough);
        assert!(enough.is_some_and(|kib| kib > input_kib as u64 / 2), "{enough:?} for {input_kib}");
    }
}

#[test]
fn a_failed_evict_wakes_a_join_sibling_that_waits() {
    let (rig, wakes) = (Rig::new(1 << 20), Wakes::default());
    let mut first = Join::new(&rig.pool, &rig.spill, JoinKind::Inner).unwrap();
    let mut waiting = first.sibling().unwrap().probe([("key", "")]).unwrap();
    let mut step = || wakes.poll(|context| Poll::Ready(waiting.step(1, context.waker())));
    assert_eq!(step(), Poll::Ready(Ok(Step::Waiting)));

    first.push_batch((0..20_000u32).map(|key| (key.to_le_bytes(), b""))).unwrap();
    rig.store.writes().set(Plan::From(0));
    let error = first.evict().unwrap_err();
    assert!(matches!(error, Error::StoreFailed { .. }) && wakes.count() == 1);
    assert_eq!(step(), Poll::Ready(Err(error)));
}
