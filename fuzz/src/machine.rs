//! The pool, the store and the codec that a case runs on, and how they fail.

use arbitrary::Arbitrary;
use spillmap::{Compression, EncryptionKey, Error, Pool, Spill, SpillBuilder};
use spillmap_test_support::{FailingStore, Rig};

use crate::input::Fault;

/// Compression and encryption. Most values ask for neither, since both are slow under a sanitizer.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Codec(u8);

impl Codec {
    pub fn compression(self) -> Compression {
        if self.0 % 4 == 3 { Compression::Lz4 } else { Compression::None }
    }

    pub fn key(self) -> Option<EncryptionKey> {
        let entropy = |bytes: &mut [u8]| {
            fastrand::fill(bytes);
            Ok(())
        };
        (self.0 >= 224).then(|| EncryptionKey::new([1; 32], entropy))
    }

    pub fn spill(self) -> SpillBuilder {
        let builder = Spill::builder().compression(self.compression());
        self.key().into_iter().fold(builder, SpillBuilder::key)
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Machine {
    pub codec: Codec,
    hash_seed: u8,
    page_shift: u8,
    sector_shift: u8,
    capacity: u8,
    reclaim: u8,
}

impl Machine {
    pub fn rig(self, limit: usize) -> Rig {
        let pool = Pool::builder(limit, self.hash_seed.into())
            .page_size(64 << (self.page_shift % 8))
            .reclaim_on_request(self.reclaim < 224);
        let sector_size = [1, 1, 1, 8, 64, 512, 512, 2048][usize::from(self.sector_shift % 8)];
        Rig::without_waits(
            pool,
            self.codec.spill(),
            FailingStore::device(sector_size, self.capacity()),
        )
    }

    fn capacity(self) -> u64 {
        match self.capacity {
            0..192 => u64::MAX,
            192..224 => 1 << 30,
            small => u64::from(small - 224).pow(2) * 500,
        }
    }

    /// Panics unless something that was done to `rig` is a cause for `error`.
    pub fn assert_explains(self, rig: &Rig, error: Error) {
        let Rig { store, allocator, .. } = rig;
        let has_cause = match error {
            Error::PoolTooSmall { .. } | Error::OverBudget { .. } => true,
            Error::AllocatorRefused { .. } => allocator.faults().failed() > 0,
            Error::StoreFailed { .. } => store.reads().failed() + store.writes().failed() > 0,
            Error::StoreFull { .. } => self.capacity() < 1 << 30,
            Error::BlockCorrupt { .. } | Error::UnsupportedVersion { .. } => {
                store.lies().failed() > 0
            }
            _ => false,
        };
        let message = error.to_string();
        assert!(has_cause, "nothing explains: {message}");
    }
}

/// The calls that fail, counted from when this is set.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Faults {
    allocations: Fault,
    reads: Fault,
    writes: Fault,
    lies: Fault,
}

impl Faults {
    pub fn set(self, Rig { allocator, store, .. }: &Rig) {
        allocator.faults().set(self.allocations.plan());
        store.reads().set(self.reads.plan());
        store.writes().set(self.writes.plan());
        store.lies().set(self.lies.plan());
    }
}
