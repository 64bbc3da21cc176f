//! Counts keys with an aggregator that spills, and reads the groups.

#![no_std]
#![no_main]

use core::hint::black_box;

use spillmap::{Aggregator, Exclusive, ExclusiveStore, Spill, StoreError, combine::Count};
use spillmap_flash::{keys, run};

/// Stands for a driver, whose code is not the library's.
struct Disk;

impl ExclusiveStore for Disk {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        black_box((offset, buffer));
        black_box(Ok(()))
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        black_box((offset, bytes));
        black_box(Ok(()))
    }
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    run(|pool| {
        let spill = Spill::new(pool, Exclusive::new(pool, Disk))?;
        let mut counts = Aggregator::new(pool, &spill, Count)?;
        for key in keys() {
            counts.push(key, b"")?;
        }
        let mut groups = counts.finish()?;
        while let Some(group) = groups.next_record()? {
            black_box(group);
        }
        Ok(())
    })
}
