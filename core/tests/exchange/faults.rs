//! Faults that Flink's hybrid shuffle has had.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Barrier, Mutex},
    thread,
};

use spillmap::{Error, Exchange, ExchangeStrategy, Spill, SpillStore, StoreError};
use spillmap_std::block_on;
use spillmap_test_support::{FailingStore, Plan, Rig};

use crate::*;

/// A store whose first write stops halfway, between two meetings at the barrier.
struct Pausing(FailingStore, Mutex<Option<Arc<Barrier>>>);

impl SpillStore for Pausing {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.0.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        self.0.write_at(offset, first)?;
        if let Some(barrier) = self.1.lock().unwrap().take() {
            barrier.wait();
            barrier.wait();
        }
        self.0.write_at(offset + first.len() as u64, second)
    }

    fn discard(&self, offset: u64, len: u64) {
        self.0.discard(offset, len);
    }
}

/// An exchange of ten buffers, seven of them full, whose job is halfway through a write.
fn in_mid_spill(
    rig: &Rig,
    strategy: ExchangeStrategy,
) -> (ExchangeWriter, Exchange, impl FnOnce() -> thread::JoinHandle<Result<(), Error>> + use<>) {
    let barrier = Arc::new(Barrier::new(2));
    let store = Pausing(rig.store.clone(), Mutex::new(Some(barrier.clone())));
    let builder = Exchange::builder(&rig.pool, &Spill::new(&rig.pool, store).unwrap(), 1);
    let (mut writer, exchange) =
        builder.strategy(strategy).buffers(10).buffer_bytes(BUFFER_BYTES).build().unwrap();
    let job = exchange.spill_job().unwrap();
    write(&mut writer, 0, 0..7);
    let job = thread::spawn(|| block_on(job));
    barrier.wait();
    (writer, exchange, move || (barrier.wait(), job).1)
}

/// FLINK-28925.
#[test]
fn a_buffer_that_is_read_halfway_through_its_spill_reaches_reader_and_store_whole() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange, resume) = in_mid_spill(&rig, strategy);
        let mut reader = exchange.reader(0).unwrap();
        // Under Selective this releases them too. The writer would overwrite one that it got back.
        expect(&mut reader, 0, 0..7);
        write(&mut writer, 0, 7..9);
        let job = resume();
        write(&mut writer, 0, 9..100);
        writer.finish().unwrap();
        assert_eq!(job.join().unwrap(), Ok(()));
        expect(&mut reader, 0, 7..100);
        if strategy == ExchangeStrategy::Full {
            expect(&mut exchange.reader(0).unwrap(), 0, 0..100);
        }
    }
}

/// FLINK-29238.
#[test]
fn after_a_dropped_reader_full_replays_and_selective_refuses() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 30);
        write(&mut writer, 0, 0..100);
        writer.finish().unwrap();
        expect(&mut exchange.reader(0).unwrap(), 0, 0..40);
        if strategy == ExchangeStrategy::Selective {
            assert_eq!(exchange.reader(0).unwrap_err(), Error::AlreadyConsumed);
        } else {
            let mut second = exchange.reader(0).unwrap();
            expect(&mut second, 0, 0..100);
            assert!(next(&mut second).unwrap().is_none());
        }
    }
}

/// FLINK-29425.
#[test]
fn the_writer_goes_on_when_the_pool_shrinks_and_nobody_reads() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 100);
        let without_buffers = rig.pool.used() - 3 * BUFFER_BYTES;
        write(&mut writer, 0, 0..60);
        assert_eq!(rig.pool.used(), without_buffers + 60 * BUFFER_BYTES);
        rig.pool.set_limit(without_buffers + 10 * BUFFER_BYTES);
        for index in 60..300 {
            assert!(rig.pool.used() <= rig.pool.limit());
            write(&mut writer, 0, index..index + 1);
        }
        expect(&mut exchange.reader(0).unwrap(), 0, 0..300);
    }
}

/// FLINK-32541.
#[test]
fn dropping_with_a_half_written_a_spilling_and_a_lent_buffer_frees_all_after_the_last_guard() {
    for (strategy, fails) in STRATEGIES.into_iter().flat_map(|s| [(s, false), (s, true)]) {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange, resume) = in_mid_spill(&rig, strategy);
        writer.write(0, b"half").unwrap();
        let lent = next(&mut exchange.reader(0).unwrap()).unwrap().unwrap();
        drop((writer, exchange));
        rig.store.writes().set(if fails { Plan::From(0) } else { Plan::Never });
        assert_eq!(resume().join().unwrap().is_err(), fails);

        assert!((BUFFER_BYTES..2 * BUFFER_BYTES).contains(&(rig.pool.used() - rig.baseline)));
        assert_eq!(*lent, content(0, 0));
        drop(lent);
        assert_eq!(rig.pool.used(), rig.baseline);
    }
}

/// Flink 1.18.1 divides 0.4 P among the subpartitions, and rounds down.
#[test]
fn full_releases_its_quota_with_more_subpartitions_than_that() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Full, 49, 100);
    (0..70).for_each(|n| write(&mut writer, n % 49, n as u64 / 49..n as u64 / 49 + 1));
    let from_store = (0..49).map(|subpartition| {
        let before = exchange.bytes_from_store();
        let count = if subpartition < 21 { 2 } else { 1 };
        expect(&mut exchange.reader(subpartition).unwrap(), subpartition, 0..count);
        (exchange.bytes_from_store() - before) / BUFFER_BYTES as u64
    });
    let from_store: Vec<_> = from_store.collect();
    assert_eq!((from_store.iter().sum(), from_store.iter().max()), (40, Some(&1)));
}

#[test]
fn a_spill_that_fails_for_a_rival_latches_and_wakes_the_readers() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 2, 100);
        write(&mut writer, 0, 0..20);
        writer.write(0, b"open").unwrap();
        let (mut waiting, wakes) = (exchange.reader(1).unwrap(), Wakes::default());
        assert!(wakes.poll(|context| waiting.poll_next(context)).is_pending());
        rig.store.writes().set(Plan::Once(3));
        rig.pool.reclaim(usize::MAX);

        assert_eq!(wakes.count(), 1);
        let error = next(&mut waiting).unwrap_err();
        assert!(matches!(error, Error::StoreFailed { .. }));
        assert_eq!((writer.write(0, b"more"), writer.finish()), (Err(error), Err(error)));
    }
}

/// A store that panics in every read, and in every write if its field says so.
struct Panicking(bool);

impl SpillStore for Panicking {
    fn read_at(&self, _: u64, _: &mut [u8]) -> Result<(), StoreError> {
        panic!("in a read")
    }

    fn write_at(&self, _: u64, _: &[u8]) -> Result<(), StoreError> {
        if self.0 { panic!("in a write") } else { Ok(()) }
    }
}

#[test]
fn a_store_that_panics_wakes_the_readers_whoever_called_it() {
    for caller in ["writer", "job", "reclaim", "reader"] {
        let rig = Rig::new(1 << 20);
        let spill = Spill::new(&rig.pool, Panicking(caller != "reader")).unwrap();
        let builder = Exchange::builder(&rig.pool, &spill, 2).buffer_bytes(BUFFER_BYTES);
        let (mut writer, exchange) = builder.buffers(100).build().unwrap();
        let (mut parked, wakes) = (exchange.reader(1).unwrap(), Wakes::default());
        assert!(wakes.poll(|context| parked.poll_next(context)).is_pending());

        let job = exchange.spill_job().filter(|_| caller != "writer");
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            write(&mut writer, 0, 0..60);
            if caller == "job" {
                block_on(job.unwrap()).unwrap();
            }
            rig.pool.reclaim(usize::MAX);
            next(&mut exchange.reader(0).unwrap()).unwrap();
        }));
        assert!(unwound.is_err());
        assert_eq!(wakes.count(), 1, "{caller}");
        assert_eq!(next(&mut parked).unwrap_err(), Error::Poisoned);
        assert_eq!(writer.write(0, b"more"), Err(Error::Poisoned));
    }
}
