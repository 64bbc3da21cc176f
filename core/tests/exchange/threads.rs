//! The writer, readers, the spill job and a reclaimer, each on a thread of its own.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use spillmap::ExchangeStrategy;
use spillmap_std::{block_on, read};
use spillmap_test_support::Rig;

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
