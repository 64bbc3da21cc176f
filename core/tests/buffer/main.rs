//! `BufferContext` against Flink's own class, and against plain marks.

#![cfg(not(loom))]

use std::{
    mem::{self, MaybeUninit},
    pin::Pin,
    sync::{Barrier, OnceLock},
    task::Poll,
    thread,
};

use spillmap::{BufferContext, Error, Pool, Region, SpillStatus};
use spillmap_test_support::{
    Plan, Rig, Wakes,
    buffer_model::{Step, check},
};

const PAGE_BYTES: usize = 4096;

fn buffer(rig: &Rig) -> BufferContext {
    let mut page = rig.pool.page(PAGE_BYTES).unwrap();
    page.fill(9);
    BufferContext::new(&rig.pool, page, PAGE_BYTES, 0, 0).unwrap()
}

fn holds_page(rig: &Rig) -> bool {
    rig.pool.used() - rig.baseline >= PAGE_BYTES
}

/// Flink 1.18.1's `HsBufferContext` printed the table, for every sequence of up to four calls.
#[test]
fn every_short_sequence_of_calls_ends_as_in_flink() {
    let rows: Vec<_> = include_str!("transitions.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 781);
    for row in rows {
        let rig = Rig::new(1 << 16);
        let buffer = buffer(&rig);
        let (sequence, _) = row.split_once('\t').unwrap();
        let (mut spills, mut guards, mut result) = (Vec::new(), Vec::new(), "ok");
        for call in sequence.split(',') {
            result = "ok";
            match call {
                "-" => {}
                "release" => buffer.release(),
                "startSpilling" => {
                    let started = buffer.start_spilling();
                    result = if started.is_some() { "true" } else { "false" };
                    spills.extend(started);
                }
                "complete" => spills.drain(..).for_each(|(guard, _)| guard.stored()),
                "consumed(c0)" | "consumed(c1)" => {
                    match buffer.consume(call.contains('1').into()) {
                        Ok(guard) => guards.push(guard),
                        Err(_) => result = "error",
                    }
                }
                other => panic!("unknown call {other}"),
            }
        }
        let (released, started) = (buffer.is_released(), buffer.spill_status().is_some());
        let (c0, c1, count) = (buffer.is_consumed(0), buffer.is_consumed(1), buffer.references());
        assert_eq!(
            format!("{sequence}\t{result}\t{released}\t{started}\t{c0}\t{c1}\t{count}"),
            row
        );
        assert_eq!(holds_page(&rig), count > 0, "{row}");
    }
}

#[test]
fn guards_that_are_held_dropped_and_forgotten_follow_the_model() {
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps: Vec<_> = (0..random.usize(..30)).map(|_| Step::random(&mut random)).collect();
        println!("seed {seed}");
        check(&steps);
    }
}

#[test]
fn a_forgotten_guard_leaks_its_page_and_nothing_else_changes() {
    // Leaked on purpose, inside a block that is kept reachable for leak checkers.
    static REGION: OnceLock<Region> = OnceLock::new();
    let region = REGION.get_or_init(|| Region::new(vec![MaybeUninit::uninit(); 1 << 16].leak()));
    let pool = Pool::builder(1 << 15, 1).build(region).unwrap();
    let before = pool.used();
    let buffer = BufferContext::new(&pool, pool.page(PAGE_BYTES).unwrap(), 10, 0, 0).unwrap();
    mem::forget((buffer.consume(0).unwrap(), buffer.start_spilling().unwrap()));
    let reader = buffer.consume(1).unwrap();
    buffer.release();
    assert_eq!((buffer.references(), &*reader), (3, &[0; 10][..]));
    drop((buffer, reader));
    assert!(pool.used() > before + PAGE_BYTES);
}

/// FLINK-28925.
#[test]
fn a_buffer_consumed_and_released_during_its_spill_is_whole_and_freed_once() {
    for _ in 0..200 {
        let rig = Rig::new(1 << 16);
        let buffer = buffer(&rig);
        let (spill, end) = buffer.start_spilling().unwrap();
        let mut stored = spill[..PAGE_BYTES / 2].to_vec();
        let start = Barrier::new(2);
        let consumed = thread::scope(|scope| {
            scope.spawn(|| (start.wait(), buffer.release()));
            start.wait();
            buffer.consume(0).map(|guard| guard.to_vec())
        });
        assert!(consumed == Ok(vec![9; PAGE_BYTES]) || consumed == Err(Error::Released));
        stored.extend(&spill[PAGE_BYTES / 2..]);
        assert!(stored == [9; PAGE_BYTES] && holds_page(&rig));
        spill.stored();
        assert_eq!((spillmap_std::block_on(end), holds_page(&rig)), (SpillStatus::Stored, false));
    }
}

/// Flink 1.18.1 keeps that reference for ever.
#[test]
fn a_failed_spill_gives_its_reference_back_and_leaves_the_data() {
    let rig = Rig::new(1 << 16);
    let buffer = buffer(&rig);
    let (spill, end) = buffer.start_spilling().unwrap();
    let spiller = thread::spawn(move || panic!("cannot write {} bytes", spill.len()));
    assert_eq!(spillmap_std::block_on(end), SpillStatus::Failed);
    assert!(spiller.join().is_err());
    assert_eq!(buffer.references(), 1);
    assert_eq!(*buffer.consume(0).unwrap(), [9; PAGE_BYTES]);
    buffer.release();
    assert!(!holds_page(&rig));
}

#[test]
fn a_refused_context_gives_the_page_back() {
    let rig = Rig::new(1 << 16);
    let refused = BufferContext::new(&rig.pool, rig.pool.page(10).unwrap(), 11, 0, 0).unwrap_err();
    assert!(matches!(refused.error, Error::BadOption { option: "len", .. }));
    rig.allocator.faults().set(Plan::From(0));
    let refused = BufferContext::new(&rig.pool, refused.value, 10, 0, 0).unwrap_err();
    assert!(matches!(refused.error, Error::AllocatorRefused { .. }));
    assert_eq!(refused.value.len(), 10);
}

#[test]
fn any_number_of_tasks_await_a_spill() {
    let (rig, wakes) = (Rig::new(1 << 20), Wakes::default());
    let buffer = buffer(&rig);
    assert!(buffer.spill_end(&rig.pool).unwrap().is_none());
    let (spill, first) = buffer.start_spilling().unwrap();
    let another = || buffer.spill_end(&rig.pool).unwrap().unwrap();
    let mut ends = Vec::from_iter((0..20).map(|_| another()).chain([first]));
    let poll = |end: &mut _| wakes.poll(|context| Future::poll(Pin::new(end), context));
    assert!(ends.iter_mut().all(|end| poll(end).is_pending()));

    // A task that has left is not woken, and its place is used again.
    let used = rig.pool.used();
    (0..1000).for_each(|_| assert!(poll(&mut another()).is_pending()));
    assert_eq!(rig.pool.used(), used);

    spill.stored();
    assert_eq!(wakes.count(), ends.len());
    ends.push(another());
    assert!(ends.iter_mut().all(|end| poll(end) == Poll::Ready(SpillStatus::Stored)));
}
