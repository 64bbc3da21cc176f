//! The writer, readers, the spill job and a reclaimer, each on a thread of its own.

use std::{
    alloc::Layout,
    ptr::NonNull,
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use spillmap::{AllocError, Allocator, ExchangeStrategy, Pool, Spill};
use spillmap_std::{Heap, block_on, read};
use spillmap_test_support::{FailingStore, Rig};

use crate::*;

const BUFFERS_EACH: u64 = 1500;

#[test]
fn readers_get_everything_while_the_job_spills_and_the_pool_reclaims() {
    for seed in 0..24 {
        let strategy = STRATEGIES[seed % 2];
        let (subpartitions, has_job) = (1 + seed / 2 % 3, seed / 6 % 2 == 0);
        let readers = subpartitions * if strategy == ExchangeStrategy::Full { 2 } else { 1 };
        let rig = Rig::new(1 << 20);
        let buffers = 2 * subpartitions + readers + seed / 12 * 20;
        let (mut writer, exchange) = exchange(&rig, strategy, subpartitions, buffers);
        let is_written = AtomicBool::new(false);
        println!("seed {seed}");
        thread::scope(|scope| {
            for number in 0..readers {
                let (subpartition, exchange) = (number % subpartitions, &exchange);
                scope.spawn(move || {
                    let mut reader = exchange.reader(subpartition).unwrap();
                    for index in 0..BUFFERS_EACH {
                        let buffer = read(&mut reader).unwrap().unwrap();
                        assert_eq!(*buffer, content(subpartition, index));
                    }
                    assert!(read(&mut reader).unwrap().is_none());
                });
            }
            if let Some(job) = exchange.spill_job().filter(|_| has_job) {
                scope.spawn(|| block_on(job).unwrap());
            }
            scope.spawn(|| {
                while !is_written.load(Ordering::Relaxed) {
                    rig.pool.reclaim(4 * BUFFER_BYTES);
                    thread::yield_now();
                }
            });
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let written = (0..BUFFERS_EACH).try_for_each(|index| {
                if random.u8(..8) == 0 {
                    thread::yield_now();
                }
                (0..subpartitions).try_for_each(|to| writer.write(to, &content(to, index)))
            });
            is_written.store(true, Ordering::Relaxed);
            written.and(writer.finish()).unwrap();
        });
    }
}

#[test]
fn the_job_takes_the_spills_out_of_the_writers_calls() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 100);
        let (mut job, wakes) = (Box::pin(exchange.spill_job().unwrap()), Wakes::default());
        assert!(wakes.poll(|context| job.as_mut().poll(context)).is_pending());
        write(&mut writer, 0, 0..90);
        assert_eq!((rig.spill.bytes_written(), wakes.count()), (0, 1));
        assert!(wakes.poll(|context| job.as_mut().poll(context)).is_pending());
        assert!(rig.store.writes().calls() >= 40);
        writer.finish().unwrap();
        assert_eq!((wakes.count(), block_on(job)), (2, Ok(())));
    }
}

/// While it is shut, an allocation waits between two meetings at the barrier, and is then refused.
#[derive(Clone)]
struct Gate(Arc<(AtomicBool, Barrier)>);

#[expect(unsafe_code)]
// SAFETY: every block is the heap's.
unsafe impl Allocator for Gate {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (is_shut, barrier) = &*self.0;
        if is_shut.load(Ordering::SeqCst) {
            barrier.wait();
            barrier.wait();
            return Err(AllocError);
        }
        Heap.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from the heap.
        unsafe { Heap.deallocate(block, layout) }
    }
}

#[test]
fn a_reclaim_does_not_count_pages_that_are_still_being_asked_for() {
    let gate = Gate(Arc::new((AtomicBool::new(false), Barrier::new(3))));
    let pool = Pool::builder(1 << 20, 1).build(gate.clone()).unwrap();
    let spill = Spill::new(&pool, FailingStore::default()).unwrap();
    let builder = Exchange::builder(&pool, &spill, 1).buffer_bytes(BUFFER_BYTES);
    let (mut writer, exchange) = builder.buffers(100).build().unwrap();
    let (mut reader, with_reserve) = (exchange.reader(0).unwrap(), pool.used());
    write(&mut writer, 0, 0..20);
    pool.reclaim(usize::MAX);
    write(&mut writer, 0, 20..23);

    let (is_shut, barrier) = &*gate.0;
    is_shut.store(true, Ordering::SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| write(&mut writer, 0, 23..24));
        scope.spawn(|| expect(&mut reader, 0, 0..1));
        barrier.wait();
        pool.reclaim(usize::MAX);
        is_shut.store(false, Ordering::SeqCst);
        barrier.wait();
    });
    assert!(pool.used() >= with_reserve);
    let _rival = pool.reserve(pool.limit() - pool.used()).unwrap();
    write(&mut writer, 0, 24..30);
    expect(&mut reader, 0, 1..30);
}

#[test]
fn readers_come_and_read_while_the_small_start_ends() {
    for seed in 0..20 {
        let (rig, strategy) = (Rig::new(4 << 20), STRATEGIES[seed % 2]);
        let builder = Exchange::builder(&rig.pool, &rig.spill, 2).strategy(strategy);
        let (mut writer, exchange) = builder.build().unwrap();
        let expected = |of| (0..100).flat_map(move |index| content(of, index));
        thread::scope(|scope| {
            for number in 0..if strategy == ExchangeStrategy::Full { 6 } else { 2 } {
                let exchange = &exchange;
                scope.spawn(move || {
                    let mut reader = exchange.reader(number % 2).unwrap();
                    let buffers = std::iter::from_fn(|| read(&mut reader).unwrap());
                    assert!(buffers.flat_map(|buffer| buffer.to_vec()).eq(expected(number % 2)));
                });
            }
            scope.spawn(|| (0..20).map(|_| rig.pool.reclaim(usize::MAX)).for_each(drop));
            (0..100)
                .for_each(|index| (0..2).for_each(|of| write(&mut writer, of, index..index + 1)));
            writer.finish().unwrap();
        });
    }
}
