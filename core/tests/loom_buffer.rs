//! The interleavings of a few threads on a buffer and on an exchange.
//!
//! `RUSTFLAGS="--cfg loom" cargo test --release -p spillmap --test loom_buffer`

#![cfg(loom)]

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use loom::{sync::Notify, thread};
use spillmap::{
    BufferContext, Error, Exchange, ExchangeReader, ExchangeStrategy, ExchangeWriter, Pool, Spill,
    SpillStatus,
};
use spillmap_test_support::{FailingAllocator, FailingStore};

const PAGE_BYTES: usize = 1024;

struct Sleeper(Notify);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// A lost wake-up leaves this asleep, which loom reports as a deadlock.
fn block_on<F: Future>(future: F) -> F::Output {
    let sleeper = Arc::new(Sleeper(Notify::new()));
    let (waker, mut future) = (Waker::from(sleeper.clone()), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        sleeper.0.wait();
    }
}

/// Runs `test` in every order that has at most so many preemptions. The allocator panics on a
/// second free, and must be empty at the end.
fn model(preemptions: usize, test: impl Fn(&Pool, &FailingAllocator) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    let test = Arc::new(test);
    builder.check(move || {
        let test = test.clone();
        spawn(move || {
            let allocator = FailingAllocator::default();
            test(&Pool::builder(1 << 20, 1).build(allocator.clone()).unwrap(), &allocator);
            assert_eq!(allocator.live_bytes(), 0);
        })
        .join()
        .unwrap();
    });
}

/// A thread with a larger stack than loom's default.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 15).spawn(run).unwrap()
}

fn buffer(pool: &Pool) -> BufferContext {
    let mut page = pool.page(PAGE_BYTES).unwrap();
    page.fill(9);
    BufferContext::new(pool, page, PAGE_BYTES, 0, 0).unwrap()
}

#[test]
fn release_spill_and_consume_free_the_page_once_and_after_the_last_read() {
    model(3, |pool, allocator| {
        let buffer = buffer(pool);
        let with_page = allocator.live_bytes();
        let check = {
            let allocator = allocator.clone();
            move |bytes: &[u8]| assert!(allocator.live_bytes() == with_page && bytes[0] == 9)
        };
        let (spilled, consumed, also_check) = (buffer.clone(), buffer.clone(), check.clone());
        let spiller = spawn(move || {
            if let Some((guard, _)) = spilled.start_spilling() {
                check(&guard);
                guard.stored();
            }
            spilled
        });
        let consumer = spawn(move || {
            consumed.consume(0).iter().for_each(|guard| also_check(guard));
            consumed
        });
        buffer.release();
        drop((spiller.join().unwrap(), consumer.join().unwrap()));
        assert_eq!((buffer.references(), allocator.live_bytes()), (0, with_page - PAGE_BYTES));
    });
}

#[test]
fn of_two_equal_calls_one_takes_effect() {
    model(3, |pool, _| {
        let buffer = buffer(pool);
        let calls = |buffer: &BufferContext| {
            let guards = (buffer.consume(3).ok(), buffer.start_spilling());
            buffer.release();
            guards
        };
        let other = buffer.clone();
        let other = spawn(move || (calls(&other), other));
        let (ours, (theirs, _)) = (calls(&buffer), other.join().unwrap());
        assert_ne!(ours.0.is_some(), theirs.0.is_some());
        assert_ne!(ours.1.is_some(), theirs.1.is_some());
        assert_eq!(buffer.references(), 2);
    });
}

#[test]
fn the_end_of_a_spill_always_wakes_its_waiter() {
    for status in [SpillStatus::Stored, SpillStatus::Failed] {
        model(3, move |pool, _| {
            let buffer = buffer(pool);
            let (guard, end) = buffer.start_spilling().unwrap();
            let spiller = spawn(move || (status == SpillStatus::Stored).then(|| guard.stored()));
            buffer.release();
            assert_eq!((block_on(end), buffer.references()), (status, 0));
            spiller.join().unwrap();
        });
    }
}

/// Three buffers of one byte, so that the second write spills and the fourth reuses one.
fn exchange(pool: &Pool, strategy: ExchangeStrategy) -> (ExchangeWriter, Exchange) {
    let spill = Spill::new(pool, FailingStore::default()).unwrap();
    let builder = Exchange::builder(pool, &spill, 1).strategy(strategy);
    builder.buffers(3).buffer_bytes(1).in_use_percent(60).build().unwrap()
}

fn read_all(mut reader: ExchangeReader) -> (Vec<u8>, Result<(), Error>) {
    let mut bytes = Vec::new();
    loop {
        match block_on(reader.next_buffer()) {
            Ok(Some(buffer)) => bytes.extend(&*buffer),
            end => return (bytes, end.map(drop)),
        }
    }
}

#[test]
fn a_reader_is_woken_for_every_buffer_and_for_the_end() {
    for strategy in [ExchangeStrategy::Full, ExchangeStrategy::Selective] {
        for end in [Ok(()), Err(Error::Abandoned)] {
            model(2, move |pool, _| {
                let (mut writer, exchange) = exchange(pool, strategy);
                let reader = exchange.reader(0).unwrap();
                let reader = spawn(move || read_all(reader));
                (0..4).for_each(|byte| writer.write(0, &[byte]).unwrap());
                end.is_ok().then(move || writer.finish().unwrap());
                assert_eq!(reader.join().unwrap(), (vec![0, 1, 2, 3], end));
            });
        }
    }
}

#[test]
fn a_reader_gets_everything_while_the_job_spills() {
    for strategy in [ExchangeStrategy::Full, ExchangeStrategy::Selective] {
        model(2, move |pool, _| {
            let (mut writer, exchange) = exchange(pool, strategy);
            let (reader, job) = (exchange.reader(0).unwrap(), exchange.spill_job().unwrap());
            let (reader, job) = (spawn(move || read_all(reader)), spawn(move || block_on(job)));
            (0..3).for_each(|byte| writer.write(0, &[byte]).unwrap());
            writer.finish().unwrap();
            assert_eq!(reader.join().unwrap(), (vec![0, 1, 2], Ok(())));
            assert_eq!(job.join().unwrap(), Ok(()));
        });
    }
}
