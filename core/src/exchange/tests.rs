//! The work under the host's lock, counted as visits to the nodes of lists.

extern crate std;

use core::task::{Context, Poll, Waker};
use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    vec::Vec,
};

use allocator_api2::alloc::Global;

use super::{Exchange, ExchangeStrategy, list::VISITS};
use crate::{
    block::{Spill, SpillStore, StoreError},
    memory::{HostLock, Pool},
};

/// Keeps the most visits that one section has made.
struct Metered(Arc<AtomicU32>);

impl HostLock for Metered {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        let before = VISITS.get();
        section();
        self.0.fetch_max(VISITS.get() - before, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Bytes(Mutex<BTreeMap<u64, u8>>);

impl SpillStore for Bytes {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        let bytes = self.0.lock().unwrap();
        (offset..).zip(buffer).for_each(|(at, byte)| *byte = *bytes.get(&at).unwrap_or(&0));
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.0.lock().unwrap().extend((offset..).zip(bytes.iter().copied()));
        Ok(())
    }
}

/// Spills, has every reader pin a buffer, reads half, and drops the readers. Returns the visits of
/// the longest section, and the visits for each buffer.
fn visits(strategy: ExchangeStrategy, subpartitions: usize) -> (u32, u32) {
    const BUFFERS: usize = 8000;
    let (longest, before) = (Arc::new(AtomicU32::new(0)), VISITS.get());
    let pool = Pool::builder(16 << 20, 1).lock(Metered(longest.clone())).build(Global).unwrap();
    let spill = Spill::new(&pool, Bytes::default()).unwrap();
    let builder = Exchange::builder(&pool, &spill, subpartitions).strategy(strategy);
    let (mut writer, exchange) = builder.buffer_bytes(1).build().unwrap();
    let mut readers: Vec<_> =
        (0..subpartitions).map(|of| (exchange.reader(of).unwrap(), None)).collect();
    for number in 0..BUFFERS {
        writer.write(number % subpartitions, &[7]).unwrap();
        if number >= BUFFERS / 2 {
            let (reader, pinned) = &mut readers[number % subpartitions];
            *pinned = None;
            let Poll::Ready(Ok(buffer)) = reader.poll_next(&mut Context::from_waker(Waker::noop()))
            else {
                panic!("buffer {number} is missing");
            };
            *pinned = buffer;
        }
    }
    drop(readers);
    assert!(spill.bytes_written() > 0);
    (longest.load(Ordering::Relaxed), (VISITS.get() - before) / BUFFERS as u32)
}

#[test]
fn neither_a_section_nor_a_buffer_costs_more_with_more_subpartitions() {
    for strategy in [ExchangeStrategy::Full, ExchangeStrategy::Selective] {
        let [few, many] = [10, 1000].map(|subpartitions| visits(strategy, subpartitions));
        assert!(many.0 <= few.0 + 8 && many.1 <= 2 * few.1, "{strategy:?}: {few:?}, then {many:?}");
    }
}
