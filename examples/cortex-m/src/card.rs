//! The store. It stands for an SD card, and is a file that QEMU serves through semihosting.

use semihosting::fs::{File, OpenOptions};
use semihosting::io::{self, Read, Seek, SeekFrom, Write};
use spillmap::{ExclusiveStore, StoreError, StoreLayout};

const SECTOR_BYTES: usize = 512;

/// The last sector holds the count of boots, and the others are for spills.
pub struct Card {
    file: File,
    spill_bytes: u64,
}

impl Card {
    pub fn open() -> Result<Self, StoreError> {
        let file = OpenOptions::new().read(true).write(true).open(c"disk").map_err(failure)?;
        let spill_bytes = file.metadata().map_err(failure)?.len() - SECTOR_BYTES as u64;
        Ok(Self { file, spill_bytes })
    }

    /// Returns this boot's number. It is saved before any block is written with it, so a loss of
    /// power cannot make it repeat.
    pub fn count_boot(&mut self) -> Result<u64, StoreError> {
        let mut sector = [[0; 8]; SECTOR_BYTES / 8];
        self.read_at(self.spill_bytes, sector.as_flattened_mut())?;
        let number = u64::from_le_bytes(sector[0]).wrapping_add(1);
        sector[0] = number.to_le_bytes();
        self.write_at(self.spill_bytes, sector.as_flattened())?;
        Ok(number)
    }
}

impl ExclusiveStore for Card {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.file.seek(SeekFrom::Start(offset)).map_err(failure)?;
        self.file.read_exact(buffer).map_err(failure)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.file.seek(SeekFrom::Start(offset)).map_err(failure)?;
        self.file.write_all(bytes).map_err(failure)
    }

    fn layout(&self) -> StoreLayout {
        StoreLayout::new().sector_size(SECTOR_BYTES).capacity(self.spill_bytes)
    }
}

fn failure(error: io::Error) -> StoreError {
    StoreError::new(error.raw_os_error().unwrap_or(0))
}
