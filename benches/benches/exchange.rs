//! The exchange beside a bounded channel, and with no reader beside a plain file. Every byte is
//! filled, and every byte that is read is summed and checked. The last lines give the ratios.
//!
//! `cargo bench -p spillmap-benches --bench exchange`

use std::{
    io::Write,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use criterion::{Criterion, SamplingMode, Throughput};
use spillmap::{Exchange, ExchangeStrategy, ExchangeWriter};
use spillmap_benches::quartiles;

const LIMIT_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 32 << 10;
const WORDS: u64 = BUFFER_BYTES as u64 / 8;
const BUFFERS: u64 = 8192;
const CAPACITIES: [usize; 3] = [16, 64, 128];
/// How far a paced writer may be ahead of its reader.
const WINDOW: u64 = 64;

#[inline(never)]
fn fill(buffer: &mut [u8], index: u64) {
    for (word, value) in buffer.as_chunks_mut().0.iter_mut().zip(index * WORDS..) {
        *word = value.to_le_bytes();
    }
}

#[inline(never)]
fn check(buffer: &[u8], index: u64) {
    let sum: u64 = buffer.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).sum();
    assert_eq!(sum, index * WORDS * WORDS + WORDS * (WORDS - 1) / 2);
}

fn exchange(strategy: ExchangeStrategy) -> (ExchangeWriter, Exchange) {
    let pool = spillmap_std::pool(LIMIT_BYTES).unwrap();
    let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder()).unwrap();
    let builder = Exchange::builder(&pool, &spill, 1);
    builder.strategy(strategy).buffer_bytes(BUFFER_BYTES).build().unwrap()
}

fn through_channel(capacity: usize) -> Duration {
    let start = Instant::now();
    let (send_full, full) = crossbeam_channel::bounded::<Vec<u8>>(capacity);
    let (send_empty, empty) = crossbeam_channel::bounded(capacity);
    (0..capacity).for_each(|_| send_empty.send(vec![0; BUFFER_BYTES]).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            for index in 0..BUFFERS {
                let buffer = full.recv().unwrap();
                check(&buffer, index);
                send_empty.send(buffer).unwrap();
            }
        });
        for index in 0..BUFFERS {
            let mut buffer = empty.recv().unwrap();
            fill(&mut buffer, index);
            send_full.send(buffer).unwrap();
        }
    });
    start.elapsed()
}

/// The exchange never holds its writer back, so pacing is what makes sure that the reader keeps up.
fn through_exchange(is_paced: bool) -> Duration {
    let start = Instant::now();
    let (mut writer, exchange) = exchange(ExchangeStrategy::Selective);
    let mut reader = exchange.reader(0).unwrap();
    let read = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for index in 0..BUFFERS {
                check(&spillmap_std::read(&mut reader).unwrap().unwrap(), index);
                read.store(index + 1, Ordering::Relaxed);
            }
        });
        for index in 0..BUFFERS {
            while is_paced && index - read.load(Ordering::Relaxed) >= WINDOW {
                thread::yield_now();
            }
            writer.write_with(0, BUFFER_BYTES, |buffer| fill(buffer, index)).unwrap();
        }
    });
    assert!(!is_paced || exchange.bytes_from_store() == 0);
    start.elapsed()
}

fn to_file() -> Duration {
    let start = Instant::now();
    let mut file = tempfile::tempfile_in(spillmap_std::spill_folder()).unwrap();
    let mut buffer = vec![0; BUFFER_BYTES];
    for index in 0..BUFFERS {
        fill(&mut buffer, index);
        file.write_all(&buffer).unwrap();
    }
    start.elapsed()
}

/// The data is read back and checked after the clock has stopped.
fn to_store(strategy: ExchangeStrategy) -> Duration {
    let start = Instant::now();
    let (mut writer, exchange) = exchange(strategy);
    for index in 0..BUFFERS {
        writer.write_with(0, BUFFER_BYTES, |buffer| fill(buffer, index)).unwrap();
    }
    writer.finish().unwrap();
    let elapsed = start.elapsed();
    let mut reader = exchange.reader(0).unwrap();
    (0..BUFFERS).for_each(|index| check(&spillmap_std::read(&mut reader).unwrap().unwrap(), index));
    elapsed
}

/// Prints our speed as a multiple of the peer's. They run by turns, because the cost of moving a
/// cache line between two virtual CPUs can change tenfold from one second to the next.
fn compare(name: &str, ours: impl Fn() -> Duration, peer: impl Fn() -> Duration, rounds: usize) {
    let [low, median, high] = quartiles((0..rounds).map(|_| peer().div_duration_f64(ours())));
    println!("{name}: {median:.2} (quartiles {low:.2} and {high:.2})");
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let mut group = criterion.benchmark_group("exchange");
    group.throughput(Throughput::Bytes(BUFFERS * BUFFER_BYTES as u64));
    group.sampling_mode(SamplingMode::Flat);
    let mut measure = |name: &str, run: &dyn Fn() -> Duration| {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| run()).sum());
        });
    };
    for capacity in CAPACITIES {
        measure(&format!("channel/{capacity}"), &|| through_channel(capacity));
    }
    measure("paced", &|| through_exchange(true));
    measure("unpaced", &|| through_exchange(false));
    measure("file", &to_file);
    measure("unread/selective", &|| to_store(ExchangeStrategy::Selective));
    measure("unread/full", &|| to_store(ExchangeStrategy::Full));
    group.finish();

    if std::env::args().any(|argument| argument == "--bench") {
        for capacity in CAPACITIES {
            let name = format!("paced / channel of {capacity}");
            compare(&name, || through_exchange(true), || through_channel(capacity), 31);
        }
        compare("unpaced / channel of 64", || through_exchange(false), || through_channel(64), 15);
        compare("unread selective / file", || to_store(ExchangeStrategy::Selective), to_file, 7);
        compare("unread full / file", || to_store(ExchangeStrategy::Full), to_file, 7);
    }
}
