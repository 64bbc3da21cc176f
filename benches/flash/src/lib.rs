//! What the programs share: a pool in a static region, a store and a silent panic handler.
//!
//! They are linked to be measured, and never run, so they have no vector table and no driver.
//! Inputs and results pass through `black_box`, or the compiler would drop the code under test.

#![no_std]

use core::{hint::black_box, mem::MaybeUninit, panic::PanicInfo};

use spillmap::{Error, Exclusive, ExclusiveStore, Pool, Region, Spill, StoreError};

const REGION_BYTES: usize = 32 << 10;

/// Runs `job` on a new pool, and never returns.
pub fn run(job: impl FnOnce(&Pool) -> Result<(), Error>) -> ! {
    static mut MEMORY: [MaybeUninit<u8>; REGION_BYTES] = [MaybeUninit::uninit(); REGION_BYTES];
    let memory = &raw mut MEMORY;
    // SAFETY: each program calls this once, so this is the only reference to `MEMORY`.
    let region = Region::new(unsafe { &mut *memory });
    let pool = Pool::builder(black_box(REGION_BYTES / 8 * 7), black_box(0)).build(region);
    black_box(pool.and_then(|pool| job(&pool)).is_ok());
    halt()
}

/// Keys whose number and lengths the compiler cannot know.
pub fn keys() -> impl Iterator<Item = &'static [u8]> {
    core::iter::from_fn(|| black_box(None))
}

/// A spill with no compression.
pub fn spill(pool: &Pool) -> Result<Spill, Error> {
    Spill::new(pool, Exclusive::new(pool, Disk))
}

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

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    halt()
}

fn halt() -> ! {
    loop {
        core::hint::spin_loop();
    }
}
