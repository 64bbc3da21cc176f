//! The shape of what an aggregator writes, on which its time in the kernel depends.

use std::sync::{Arc, Mutex};

use spillmap::{Aggregator, Pool, Spill, SpillStore, StoreError, combine::Count};
use spillmap_test_support::FailingStore;

use crate::common::*;

#[derive(Clone, Default)]
struct Recorder {
    store: FailingStore,
    writes: Arc<Mutex<Vec<(u64, u64)>>>,
}

impl SpillStore for Recorder {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.store.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.writes.lock().unwrap().push((offset, bytes.len() as u64));
        self.store.write_at(offset, bytes)
    }
}

/// The offsets and lengths of the writes, for 12 MiB of distinct keys under a limit of 1 MiB.
fn writes_for(key_len: impl Fn(usize) -> usize) -> Vec<(u64, u64)> {
    let recorder = Recorder::default();
    let pool = Pool::builder(MIB, 1).build(spillmap_std::Heap).unwrap();
    let spill = Spill::new(&pool, recorder.clone()).unwrap();
    let mut counts = Aggregator::new(&pool, &spill, Count).unwrap();
    let (mut keys, mut bytes) = (0, 0);
    while bytes < 12 * MIB {
        let mut key = keys.to_string().into_bytes();
        key.resize(key_len(keys), b' ');
        counts.push(&key, b"").unwrap();
        (keys, bytes) = (keys + 1, bytes + key.len());
    }
    drop(counts.finish().unwrap());
    recorder.writes.lock().unwrap().clone()
}

fn total<'a>(writes: impl IntoIterator<Item = &'a (u64, u64)>) -> u64 {
    writes.into_iter().map(|(_, len)| len).sum()
}

#[test]
fn most_bytes_go_in_whole_aligned_blocks() {
    for key_len in [60, 1000] {
        let writes = writes_for(|_| key_len);
        let aligned = total(writes.iter().filter(|&&(at, len)| len == 4096 && at % len == 0));
        assert!(aligned > total(&writes) / 4 * 3, "{aligned} of {} bytes", total(&writes));
    }
}

#[test]
fn aligning_leaves_few_gaps_whatever_the_length_of_keys() {
    for longest in [100, 3000, 6000, 16_000] {
        let writes = writes_for(|number| 10 + number * 7919 % (longest - 10));
        let end = writes.iter().map(|(offset, len)| offset + len).max().unwrap();
        assert!(end < total(&writes) / 4 * 5, "{} bytes reach {end}", total(&writes));
    }
}
