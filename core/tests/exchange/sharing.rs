//! An exchange beside others in one pool.

use spillmap::{Error, Exchange, ExchangeReader, ExchangeStrategy};
use spillmap_test_support::{Plan, Rig};

use crate::*;

fn read_all(reader: &mut ExchangeReader) -> Vec<u8> {
    std::iter::from_fn(|| next(reader).unwrap()).flat_map(|buffer| buffer.to_vec()).collect()
}

#[test]
fn a_ten_row_job_stays_small_under_any_limit() {
    for (limit, subpartitions) in [(1 << 20, 1), (1 << 30, 1), (1 << 30, 10), (1 << 30, 40)] {
        let rig = Rig::new(limit);
        let (mut writer, exchange) = Exchange::new(&rig.pool, &rig.spill, subpartitions).unwrap();
        assert!(rig.pool.used() - rig.baseline <= 128 << 10, "{}", rig.pool.used());
        (0..10).for_each(|row| writer.write(row % subpartitions, b"a row").unwrap());
        writer.finish().unwrap();
        let read = (0..subpartitions).flat_map(|of| read_all(&mut exchange.reader(of).unwrap()));
        assert_eq!(read.count(), 50);
        assert!(rig.pool.peak() <= 132 << 10 && rig.spill.bytes_written() == 0);
    }
}

#[test]
fn a_long_write_or_many_readers_wait_for_the_full_reserve_and_short_writes_go_on() {
    let rig = Rig::new(16 << 20);
    let (mut writer, exchange) = Exchange::new(&rig.pool, &rig.spill, 2).unwrap();
    let long = vec![9; exchange.buffer_bytes()];
    let mut early: Vec<_> = (0..3).map(|_| exchange.reader(0).unwrap()).collect();
    let rival = rig.pool.reserve(rig.pool.limit() - rig.pool.used()).unwrap();
    (0..100_000).for_each(|_| writer.write(0, b"short").unwrap());
    assert!(matches!(writer.write(0, &long), Err(Error::OverBudget { .. })));
    assert!(matches!(exchange.reader(0), Err(Error::OverBudget { .. })));

    drop(rival);
    early.push(exchange.reader(0).unwrap());
    let _rival = rig.pool.reserve(rig.pool.limit() - rig.pool.used()).unwrap();
    writer.write(0, &long).and(writer.finish()).unwrap();
    for reader in &mut early {
        assert_eq!(read_all(reader), [b"short".repeat(100_000), long.clone()].concat());
    }
}

/// The allocator refuses until a random moment, so small buffers are then in every state.
#[test]
fn rows_survive_the_move_to_full_sizes_whenever_it_comes() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rig, subpartitions) = (Rig::new(8 << 20), random.usize(1..30));
        let builder = Exchange::builder(&rig.pool, &rig.spill, subpartitions);
        let (mut writer, exchange) =
            builder.strategy(STRATEGIES[seed as usize % 2]).build().unwrap();
        let mut readers: Vec<_> =
            (0..subpartitions).map(|of| (exchange.reader(of).unwrap(), None)).collect();
        let mut written = vec![Vec::new(); subpartitions];
        let mut read = written.clone();
        rig.allocator.faults().set(Plan::From(0));
        let recovery = random.usize(..600);
        for step in 0..1500 {
            if step == recovery {
                rig.allocator.faults().set(Plan::Once(random.usize(..300)));
            }
            let (of, is_long) = (random.usize(..subpartitions), random.u8(..50) == 0);
            let row = vec![
                step as u8;
                if is_long { exchange.buffer_bytes() } else { random.usize(..256) }
            ];
            match writer.write(of, &row) {
                Ok(()) => written[of].extend(row),
                Err(error) => assert!(is_long && matches!(error, Error::AllocatorRefused { .. })),
            }
            if random.u8(..4) == 0 {
                writer.flush(of).unwrap();
            }
            let (reader, pinned) = &mut readers[of];
            if random.u8(..6) == 0 {
                *pinned = None;
                if let Poll::Ready(buffer) = poll(reader) {
                    read[of].extend(&**pinned.insert(buffer.unwrap().unwrap()));
                }
            }
        }
        writer.finish().unwrap();
        for (of, (reader, _)) in readers.iter_mut().enumerate() {
            read[of].extend(read_all(reader));
        }
        assert!(read == written, "seed {seed}");
        assert!(rig.pool.peak() > 300 << 10, "seed {seed}");
    }
}

#[test]
fn it_reports_what_it_spilled_and_read() {
    let rig = Rig::new(1 << 20);
    let (mut writer, exchange) = exchange(&rig, ExchangeStrategy::Full, 1, 100);
    write(&mut writer, 0, 0..149);
    expect(&mut exchange.reader(0).unwrap(), 0, 0..149);
    let usage = exchange.usage();
    assert_eq!((usage.name, usage.spill_count), ("exchange", 2));
    assert_eq!(usage.bytes_spilled, rig.spill.bytes_written());
    assert_eq!(usage.bytes_read, rig.spill.bytes_read());
    assert!(usage.bytes_read > 0 && usage.peak >= 70 * BUFFER_BYTES);
}

#[test]
fn it_takes_its_share_from_a_neighbour_that_has_everything_and_no_more() {
    let rig = Rig::new(1 << 20);
    let [mut first, mut second] = [(); 2].map(|()| {
        let builder = Exchange::builder(&rig.pool, &rig.spill, 1).buffer_bytes(4096).buffers(300);
        builder.unspilled_percent(100).in_use_percent(100).build().unwrap()
    });
    for (writer, _) in [&mut first, &mut second] {
        (0..1000).for_each(|_| writer.write(0, &[7; 4096]).unwrap());
    }
    for (_, exchange) in [first, second] {
        assert!((400 << 10..600 << 10).contains(&exchange.usage().used), "{:?}", exchange.usage());
    }
}
