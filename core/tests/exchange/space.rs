//! Memory and store space do not grow with the data.

use spillmap::{Error, ExchangeStrategy, Pool, Spill};
use spillmap_test_support::{FailingStore, Plan, Rig};

use crate::*;

#[test]
fn bookkeeping_is_the_same_for_a_hundred_times_the_data() {
    const LIMIT_BYTES: usize = 32 << 10;
    for strategy in STRATEGIES {
        let [small, large] = [10, 1000].map(|times| {
            let rig = Rig::new(LIMIT_BYTES);
            let (mut writer, exchange) = exchange(&rig, strategy, 2, 16);
            let count = (times * LIMIT_BYTES / BUFFER_BYTES / 2) as u64;
            for index in 0..count {
                (0..2).for_each(|subpartition| write(&mut writer, subpartition, index..index + 1));
            }
            writer.finish().unwrap();
            // What is left once every buffer but the reserve's five is given up.
            rig.pool.reclaim(usize::MAX);
            let bookkeeping = rig.pool.used() - rig.baseline - 5 * BUFFER_BYTES;
            for subpartition in 0..2 {
                expect(&mut exchange.reader(subpartition).unwrap(), subpartition, 0..count);
            }
            (bookkeeping, rig.pool.peak())
        });
        println!("{strategy:?}: bookkeeping and peak are {small:?}, then {large:?}");
        assert_eq!(large, small);
    }
}

#[test]
fn selective_reuses_store_space_behind_a_slow_reader_while_another_stalls() {
    let store = FailingStore::device(1, 256 << 10);
    let rig = Rig::with(Pool::builder(1 << 20, 1), Spill::builder(), store);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Selective, 2, 10);
    let mut slow = exchange.reader(0).unwrap();
    write(&mut writer, 1, 0..100);
    write(&mut writer, 0, 0..200);
    for index in 0..20_000 {
        write(&mut writer, 0, index + 200..index + 201);
        expect(&mut slow, 0, index..index + 1);
    }
    assert!(exchange.bytes_from_store() > 30 * (256 << 10));
    expect(&mut exchange.reader(1).unwrap(), 1, 0..100);
}

#[test]
fn selective_keeps_nothing_for_a_reader_that_was_dropped() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Selective, 1, 10);
    write(&mut writer, 0, 0..5);
    drop(exchange.reader(0));
    write(&mut writer, 0, 5..1000);
    assert_eq!(rig.spill.bytes_written(), 0);
}

#[test]
fn a_full_store_is_an_error_for_the_writer_and_the_readers() {
    for strategy in STRATEGIES {
        let store = FailingStore::device(512, 64 << 10);
        let rig = Rig::with(Pool::builder(1 << 20, 1), Spill::builder(), store);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 10);
        let mut reader = exchange.reader(0).unwrap();
        let error = (0..200).find_map(|index| writer.write(0, &content(0, index)).err());
        assert!(matches!(error, Some(Error::StoreFull { .. })));
        assert_eq!((writer.finish().err(), next(&mut reader).err()), (error, error));
    }
}

#[test]
fn the_store_space_of_a_dropped_reader_is_used_again() {
    // With a stalled subpartition, the store is never empty.
    for (sector_size, stalled) in [(1, 0), (1, 50), (512, 50)] {
        let store = FailingStore::device(sector_size, 1 << 20);
        let rig = Rig::with(Pool::builder(1 << 20, 1), Spill::builder(), store);
        let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Selective, 21, 50);
        write(&mut writer, 20, 0..stalled);
        for subpartition in 0..20 {
            write(&mut writer, subpartition, 0..500);
            let read = 0..subpartition as u64 * 26;
            expect(&mut exchange.reader(subpartition).unwrap(), subpartition, read);
            assert_eq!(rig.store.held_bytes() > 0, stalled > 0);
        }
        assert!(rig.spill.bytes_written() > 4 << 20);
        expect(&mut exchange.reader(20).unwrap(), 20, 0..stalled);
    }
}

#[test]
fn a_failed_exchange_gives_its_buffers_back_at_once() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 50, 1000);
        (0..50).for_each(|subpartition| writer.write(subpartition, b"open").unwrap());
        writer.flush(1).unwrap();
        let lent = next(&mut exchange.reader(1).unwrap()).unwrap().unwrap();
        rig.store.writes().set(Plan::From(0));
        assert!((0..1000).any(|index| writer.write(0, &content(0, index)).is_err()));

        assert!(rig.pool.peak() > 500 << 10);
        assert!(rig.pool.used() - rig.baseline < 16 << 10, "{}", rig.pool.used());
        assert_eq!((&*lent, exchange.bytes_from_memory()), (&b"open"[..], 4));
    }
}
