//! A store in memory that checks every call against its layout, and fails or lies when told to.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
};

use spillmap::{Error, SpillStore, StoreError, StoreLayout};

use crate::Faults;

/// The code of every failure of a [`FailingStore`].
pub const STORE_ERROR_CODE: i32 = 5;

/// Panics unless the store caused `error`: nothing else may stop an operator that has started.
pub(crate) fn assert_is_from_store(error: &Error) {
    use Error::{BlockCorrupt, StoreFailed, StoreFull, UnsupportedVersion};
    let is_from_store = matches!(
        error,
        StoreFailed { .. } | StoreFull { .. } | BlockCorrupt { .. } | UnsupportedVersion { .. }
    );
    assert!(is_from_store, "an operator that had started failed: {error}");
}

const CHUNK_BYTES: usize = 256;
/// What unwritten and discarded bytes read as.
const JUNK: u8 = 0xdb;

/// A sparse store in memory. Clones share it.
#[derive(Clone, Debug)]
pub struct FailingStore(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    sector_size: usize,
    capacity: u64,
    reads: Faults,
    writes: Faults,
    lies: Faults,
    chunks: Mutex<BTreeMap<u64, Box<[u8; CHUNK_BYTES]>>>,
}

impl Default for FailingStore {
    fn default() -> Self {
        Self::device(1, u64::MAX)
    }
}

impl FailingStore {
    /// A block device, which also wants buffers aligned to its sectors.
    pub fn device(sector_size: usize, capacity: u64) -> Self {
        Self(Arc::new(Inner { sector_size, capacity, ..Inner::default() }))
    }

    /// Which reads fail.
    pub fn reads(&self) -> &Faults {
        &self.0.reads
    }

    /// Which writes fail.
    pub fn writes(&self) -> &Faults {
        &self.0.writes
    }

    /// Which reads succeed with a bit flipped.
    pub fn lies(&self) -> &Faults {
        &self.0.lies
    }

    /// About how many bytes are written and not discarded. Exactly 0 if none is.
    pub fn held_bytes(&self) -> usize {
        self.0.chunks.lock().unwrap().len() * CHUNK_BYTES
    }

    /// What is held, in order, without the gaps.
    pub fn contents(&self) -> Vec<u8> {
        self.0.chunks.lock().unwrap().values().flat_map(|chunk| **chunk).collect()
    }

    fn check(&self, offset: u64, len: u64, buffer: usize) {
        let sector = self.0.sector_size as u64;
        assert_eq!([offset % sector, len % sector, buffer as u64 % sector], [0; 3], "misaligned");
        assert!(offset + len <= self.0.capacity, "past the end of the store");
    }
}

/// Splits a range by chunk: its number, the part of it, and the part of the buffer.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let start = (position % CHUNK_BYTES as u64) as usize;
        let piece = (len - done).min(CHUNK_BYTES - start);
        done += piece;
        (piece > 0)
            .then(|| (position / CHUNK_BYTES as u64, start..start + piece, done - piece..done))
    })
}

impl SpillStore for FailingStore {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.check(offset, buffer.len() as u64, buffer.as_ptr().addr());
        buffer.fill(JUNK);
        if self.0.reads.next_fails() {
            return Err(StoreError::new(STORE_ERROR_CODE));
        }
        let chunks = self.0.chunks.lock().unwrap();
        for (number, part, to) in pieces(offset, buffer.len()) {
            if let Some(chunk) = chunks.get(&number) {
                buffer[to].copy_from_slice(&chunk[part]);
            }
        }
        if self.0.lies.next_fails() && !buffer.is_empty() {
            let mut random = fastrand::Rng::with_seed(offset ^ self.0.lies.calls() as u64);
            buffer[random.usize(..buffer.len())] ^= 1 << random.u8(..8);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.check(offset, bytes.len() as u64, bytes.as_ptr().addr());
        if self.0.writes.next_fails() {
            return Err(StoreError::new(STORE_ERROR_CODE));
        }
        let mut chunks = self.0.chunks.lock().unwrap();
        for (number, part, from) in pieces(offset, bytes.len()) {
            let chunk = chunks.entry(number).or_insert_with(|| Box::new([JUNK; CHUNK_BYTES]));
            chunk[part].copy_from_slice(&bytes[from]);
        }
        Ok(())
    }

    fn discard(&self, offset: u64, len: u64) {
        self.check(offset, len, 0);
        let (size, end) = (CHUNK_BYTES as u64, offset + len);
        let mut chunks = self.0.chunks.lock().unwrap();
        let touched = chunks.extract_if(offset / size..end.div_ceil(size), |number, chunk| {
            let start = number * size;
            chunk[offset.saturating_sub(start) as usize..(end - start).min(size) as usize]
                .fill(JUNK);
            chunk.iter().all(|&byte| byte == JUNK)
        });
        touched.for_each(drop);
    }

    fn prefetch(&self, offset: u64, len: u64) {
        self.check(offset, len, 0);
    }

    fn layout(&self) -> StoreLayout {
        let Inner { sector_size, capacity, .. } = *self.0;
        StoreLayout::new().capacity(capacity).sector_size(sector_size).buffer_alignment(sector_size)
    }
}
