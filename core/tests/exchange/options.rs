//! Options, refusals, and what each strategy does when.

use spillmap::{Error, Exchange, ExchangeBuilder, ExchangeStrategy};
use spillmap_test_support::{Plan, Rig};

use crate::*;

#[test]
fn bad_options_are_named() {
    let rig = Rig::new(1 << 20);
    let builder = |subpartitions| Exchange::builder(&rig.pool, &rig.spill, subpartitions);
    let cases: [(ExchangeBuilder, _); 9] = [
        (builder(0), "subpartitions"),
        (builder(usize::MAX), "subpartitions"),
        (builder(4).buffers(8), "buffers"),
        (builder(4).buffers(usize::MAX), "buffers"),
        (builder(1).buffer_bytes(0), "buffer_bytes"),
        (builder(1).buffer_bytes(usize::MAX), "buffer_bytes"),
        (builder(1).unspilled_percent(0), "unspilled_percent"),
        (builder(1).in_use_percent(101), "in_use_percent"),
        (builder(1).evicted_percent(0), "evicted_percent"),
    ];
    for (builder, name) in cases {
        assert!(matches!(builder.build(), Err(Error::BadOption { option, .. }) if option == name));
    }
    let largest = builder(1 << 20).buffer_bytes(16 << 20).build();
    assert!(matches!(largest, Err(Error::PoolTooSmall { .. })));

    let (mut writer, exchange) = builder(4).buffers(10).build().unwrap();
    assert!(matches!(writer.write(4, b"x"), Err(Error::BadOption { .. })));
    assert!(matches!(writer.flush(4), Err(Error::BadOption { .. })));
    assert!(matches!(exchange.reader(4), Err(Error::BadOption { option: "subpartition", .. })));
    let _two = [exchange.reader(0).unwrap(), exchange.reader(0).unwrap()];
    assert!(matches!(exchange.reader(1), Err(Error::BadOption { option: "buffers", .. })));
}

#[test]
fn it_finishes_in_the_minimum_that_it_names_though_a_rival_takes_the_rest() {
    for (strategy, subpartitions) in STRATEGIES.into_iter().zip([1, 50]) {
        let rig = Rig::new(4096);
        let builder = || Exchange::builder(&rig.pool, &rig.spill, subpartitions).strategy(strategy);
        let Err(Error::PoolTooSmall { minimum, .. }) = builder().build() else { panic!() };
        rig.pool.set_limit(minimum);
        let (mut writer, exchange) = builder().build().unwrap();
        let _rival = rig.pool.reserve(minimum - rig.pool.used()).unwrap();
        for number in 0..100_000u32 {
            writer.write(number as usize % subpartitions, &number.to_le_bytes()).unwrap();
        }
        writer.finish().unwrap();
        for subpartition in 0..subpartitions {
            let mut reader = exchange.reader(subpartition).unwrap();
            let read = std::iter::from_fn(|| next(&mut reader).unwrap()).flat_map(|b| b.to_vec());
            let written = (subpartition as u32..100_000).step_by(subpartitions);
            assert!(read.eq(written.flat_map(u32::to_le_bytes)));
        }
    }
}

#[test]
fn a_refused_allocation_while_it_is_made_leaks_nothing() {
    for call in 0.. {
        let rig = Rig::new(1 << 20);
        rig.allocator.faults().set(Plan::From(call));
        match Exchange::builder(&rig.pool, &rig.spill, 2).buffers(8).build() {
            Ok(_) => return assert!(call > 8),
            Err(error) => assert!(matches!(error, Error::AllocatorRefused { .. })),
        }
    }
}

#[test]
fn full_spills_all_at_half_and_releases_the_oldest_at_seven_tenths() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Full, 1, 100);
    write(&mut writer, 0, 0..49);
    assert_eq!(rig.store.writes().calls(), 0);
    write(&mut writer, 0, 49..69);
    assert_eq!(rig.store.writes().calls(), 50);
    expect(&mut exchange.reader(0).unwrap(), 0, 0..69);
    assert_eq!(exchange.bytes_from_store(), 0);

    write(&mut writer, 0, 69..70);
    let mut reader = exchange.reader(0).unwrap();
    expect(&mut reader, 0, 0..40);
    assert_eq!(exchange.bytes_from_store(), 40 * BUFFER_BYTES as u64);
    expect(&mut reader, 0, 40..70);
    assert_eq!(exchange.bytes_from_store(), 40 * BUFFER_BYTES as u64);
}

#[test]
fn selective_spills_what_is_furthest_ahead_of_its_reader_at_seven_tenths() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Selective, 2, 100);
    let [mut near, mut far] = [0, 1].map(|subpartition| exchange.reader(subpartition).unwrap());
    for index in 0..500 {
        write(&mut writer, 0, index..index + 1);
        expect(&mut near, 0, index..index + 1);
    }
    write(&mut writer, 0, 500..510);
    write(&mut writer, 1, 0..59);
    assert_eq!(rig.store.writes().calls(), 0);
    write(&mut writer, 1, 59..60);
    assert_eq!(rig.store.writes().calls(), 40);

    expect(&mut near, 0, 500..510);
    expect(&mut far, 1, 0..20);
    assert_eq!(exchange.bytes_from_store(), 0);
    expect(&mut far, 1, 20..60);
    assert_eq!(exchange.bytes_from_store(), 40 * BUFFER_BYTES as u64);
    assert_eq!(rig.store.held_bytes(), 0);
}

#[test]
fn the_writer_would_block_only_while_guards_pin_every_buffer() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 10);
        let mut reader = exchange.reader(0).unwrap();
        let mut guards = Vec::new();
        for index in 0..10 {
            write(&mut writer, 0, index..index + 1);
            guards.push(next(&mut reader).unwrap().unwrap());
        }
        assert_eq!(writer.write(0, b"x"), Err(Error::WouldBlock));
        guards.pop();
        write(&mut writer, 0, 10..50);
        expect(&mut reader, 0, 10..50);
        assert!((0..).zip(guards).all(|(index, guard)| *guard == content(0, index)));
    }
}

#[test]
fn a_slot_starts_as_zeros_in_a_buffer_that_held_other_rows() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Full, 2, 5);
    (0..20).for_each(|_| writer.write(0, &[0xff; BUFFER_BYTES]).unwrap());
    writer.write_with(1, 64, |slot| slot[0] = 1).unwrap();
    writer.finish().unwrap();
    let buffer = next(&mut exchange.reader(1).unwrap()).unwrap().unwrap();
    assert_eq!(*buffer, [&[1][..], &[0; 63]].concat());
}

#[test]
fn the_one_unpinned_buffer_is_found_among_many_that_are_pinned() {
    for strategy in STRATEGIES {
        let rig = Rig::new(1 << 20);
        let (mut writer, exchange) = exchange(&rig, strategy, 1, 100);
        let mut reader = exchange.reader(0).unwrap();
        let mut guards = Vec::new();
        for index in 0..300 {
            if index >= 100 {
                assert_eq!(writer.write(0, b"x"), Err(Error::WouldBlock));
                guards.swap_remove(index as usize * 37 % 100);
            }
            write(&mut writer, 0, index..index + 1);
            guards.push(next(&mut reader).unwrap().unwrap());
        }
    }
}
