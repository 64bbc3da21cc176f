//! Checks that a host's seed tells this boot's blocks from those that an earlier boot has left.
//!
//! Each boot starts with the same small sort, so its blocks go to the same places. On a blank disk
//! it leaves them there. On any other its writes are lost, so that it reads the earlier boot's
//! blocks. Those are intact and in the right place, and only the seed can give them away.

use core::fmt;

use spillmap::{Error, Pool, Sorter, Spill, SpillStore, StoreError, StoreId, StoreLayout};

use crate::rows::{key, shuffled};

const ROWS: u64 = 300;

/// What [`check_boot`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    /// The disk was blank. It now has blocks for the next boot, which any job would overwrite.
    First,
    /// The disk had an earlier boot's blocks, and they were refused.
    Later,
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::First => "first boot: left blocks on the disk",
            Self::Later => "later boot: refused the earlier boot's blocks",
        })
    }
}

/// Runs the check. Call it before making any other spill: spills are also told apart by their
/// number, which would hide a seed that repeats.
///
/// # Errors
///
/// The pool's refusal, or a failure of the disk.
pub fn check_boot(pool: &Pool, disk: impl SpillStore) -> Result<Boot, Error> {
    let (_, sector_bytes, _) = disk.layout().parts();
    let mut first_sector = pool.page(2 * sector_bytes)?;
    let aligned = first_sector.as_ptr().align_offset(sector_bytes);
    disk.read_at(0, &mut first_sector[aligned..][..sector_bytes])?;
    let is_blank = first_sector.iter().all(|&byte| byte == 0);
    drop(first_sector);

    let spill = Spill::new(pool, Lossy { disk, keeps_writes: is_blank })?;
    let mut sorter = Sorter::new(pool, &spill)?;
    sorter.push_batch(shuffled(0..ROWS, ROWS).map(|number| (key::<24>(number), [])))?;
    pool.reclaim(usize::MAX);
    assert!(spill.bytes_written() > 0);
    let first_row = sorter.finish().and_then(|mut sorted| sorted.next_record().map(drop));
    match first_row {
        Ok(()) if is_blank => Ok(Boot::First),
        Ok(()) => panic!("an earlier boot's block was accepted"),
        Err(Error::BlockCorrupt { reason: "wrong stream", .. }) if !is_blank => Ok(Boot::Later),
        Err(error) => Err(error),
    }
}

struct Lossy<S> {
    disk: S,
    keeps_writes: bool,
}

impl<S: SpillStore> SpillStore for Lossy<S> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.disk.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        if self.keeps_writes { self.disk.write_at(offset, bytes) } else { Ok(()) }
    }

    fn layout(&self) -> StoreLayout {
        self.disk.layout()
    }

    fn store_id(&self) -> Option<StoreId> {
        self.disk.store_id()
    }
}
