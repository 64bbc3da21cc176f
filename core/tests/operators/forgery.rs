//! A store that forges blocks with valid checksums can cause an error, and never a panic.

use spillmap::{Error, Sorter, Spill, SpillStore, StoreError};
use spillmap_test_support::{FailingStore, Rig};
use xxhash_rust::xxh3::xxh3_64;

const HEADER_BYTES: usize = 40;
/// The frame header before the words of a run's link.
const LINK_START: usize = HEADER_BYTES + 2;

/// Overwrites one word of the link that starts each run.
struct Forger {
    store: FailingStore,
    word: usize,
}

/// Where the checksum starts, if `bytes` are a run's whole first block. One that spans two extents
/// comes in two writes.
fn end_of_first_block(bytes: &[u8]) -> Option<usize> {
    let header = bytes.get(..HEADER_BYTES).filter(|header| header.starts_with(b"SPMB"))?;
    let end = HEADER_BYTES + u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize;
    (header[24..32] == [0; 8] && end + 8 <= bytes.len()).then_some(end)
}

impl SpillStore for Forger {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.store.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let mut block = bytes.to_vec();
        if let Some(end) = end_of_first_block(bytes) {
            block[LINK_START + 8 * self.word..][..8].fill(0xff);
            let checksum = xxh3_64(&block[..end]);
            block[end..end + 8].copy_from_slice(&checksum.to_le_bytes());
        }
        self.store.write_at(offset, &block)
    }

    fn discard(&self, offset: u64, len: u64) {
        self.store.discard(offset, len);
    }
}

#[test]
fn the_largest_number_in_a_link_between_runs_is_a_corrupt_block() {
    // Word 6 names the stream to resume, and is unused where there is none.
    for word in (0..10).filter(|&word| word != 6) {
        let rig = Rig::new(64 << 10);
        let store = Forger { store: rig.store.clone(), word };
        let spill = Spill::new(&rig.pool, store).unwrap();
        let sort = || {
            let mut sorter = Sorter::new(&rig.pool, &spill)?;
            (0..20_000u32).try_for_each(|key| sorter.push(&key.to_le_bytes(), &[0; 8]))?;
            let mut sorted = sorter.finish()?;
            while sorted.next_record()?.is_some() {}
            Ok(())
        };
        let outcome = sort();
        assert!(matches!(outcome, Err(Error::BlockCorrupt { .. })), "word {word}: {outcome:?}");
    }
}
