//! ArceOS's block driver as a place to spill.

use axdriver::prelude::{AxBlockDevice, BlockDriverOps, DevError};
use spillmap::{ExclusiveStore, StoreError, StoreLayout};

/// The heap is physically contiguous, so the pool's buffers go to the device as they are.
pub struct Disk(AxBlockDevice);

impl Disk {
    pub fn open() -> Self {
        Self(axdriver::init_drivers().block.take_one().expect("QEMU provides a virtio disk"))
    }

    fn sector_at(&self, offset: u64) -> u64 {
        offset / self.0.block_size() as u64
    }
}

impl ExclusiveStore for Disk {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.0.read_block(self.sector_at(offset), buffer).map_err(failure)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.0.write_block(self.sector_at(offset), bytes).map_err(failure)
    }

    fn layout(&self) -> StoreLayout {
        let sector_bytes = self.0.block_size();
        let capacity = self.0.num_blocks() * sector_bytes as u64;
        StoreLayout::new().sector_size(sector_bytes).capacity(capacity)
    }
}

fn failure(error: DevError) -> StoreError {
    StoreError::new(error as i32)
}
