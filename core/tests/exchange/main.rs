//! The exchange, through its public API.

#![cfg(not(loom))]

mod faults;
mod model;
mod options;
mod sharing;
mod space;
mod threads;

use std::{ops::Range, task::Poll};

use spillmap::{BufferGuard, Error, Exchange, ExchangeReader, ExchangeStrategy, ExchangeWriter};
use spillmap_test_support::{Rig, Wakes};

const BUFFER_BYTES: usize = 512;
const STRATEGIES: [ExchangeStrategy; 2] = [ExchangeStrategy::Full, ExchangeStrategy::Selective];

fn exchange(
    rig: &Rig,
    strategy: ExchangeStrategy,
    subpartitions: usize,
    buffers: usize,
) -> (ExchangeWriter, Exchange) {
    let builder = Exchange::builder(&rig.pool, &rig.spill, subpartitions);
    builder.strategy(strategy).buffers(buffers).buffer_bytes(BUFFER_BYTES).build().unwrap()
}

/// A full buffer that no other is equal to.
fn content(subpartition: usize, index: u64) -> Vec<u8> {
    (index << 16 | subpartition as u64).to_le_bytes().repeat(BUFFER_BYTES / 8)
}

fn write(writer: &mut ExchangeWriter, subpartition: usize, indexes: Range<u64>) {
    indexes.for_each(|index| writer.write(subpartition, &content(subpartition, index)).unwrap());
}

fn poll(reader: &mut ExchangeReader) -> Poll<Result<Option<BufferGuard>, Error>> {
    Wakes::default().poll(|context| reader.poll_next(context))
}

/// The next result, which must be ready.
fn next(reader: &mut ExchangeReader) -> Result<Option<BufferGuard>, Error> {
    let Poll::Ready(result) = poll(reader) else { panic!("nothing is ready") };
    result
}

fn expect(reader: &mut ExchangeReader, subpartition: usize, indexes: Range<u64>) {
    for index in indexes {
        assert_eq!(*next(reader).unwrap().unwrap(), content(subpartition, index));
    }
}
