//! A kernel with no global allocator, which gives spillmap a static region, a lock and a disk.
//! A failed check panics, and `run` then exits with an error.

#![no_std]
#![no_main]
#![feature(abi_x86_interrupt)]

mod jobs;
mod machine;
mod store;
mod survey;

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};

use spillmap::{Compression, Error, Exclusive, Pool, Region, Spill};
use spin::{Once, mutex::SpinMutex};

use machine::disk::Disk;
use machine::interrupts::MaskInterrupts;
use machine::print_line;
use store::DiskStore;

static REGION: Once<Region<MaskInterrupts>> = Once::new();
/// The pool, while the timer's interrupt uses it too.
static POOL: SpinMutex<Option<Pool>> = SpinMutex::new(None);
static TICKS: AtomicUsize = AtomicUsize::new(0);

fn main(memory: &'static mut [MaybeUninit<u8>], disk: Disk) -> Result<(), Error> {
    let region = REGION.call_once(|| Region::with_lock(memory, MaskInterrupts));
    let free_bytes = region.free_bytes();
    share_with_interrupts(region);

    let limit = region.pool_limit();
    let pool = Pool::builder(limit, machine::seed()).lock(MaskInterrupts).build(region)?;
    let store = Exclusive::new(&pool, DiskStore(disk));
    let spill = Spill::builder().compression(Compression::Lz4).build(&pool, store)?;

    *POOL.lock() = Some(pool.clone());

    let mut all_rows = 0;
    for (name, job) in jobs::JOBS {
        let (used, written) = (pool.used(), spill.bytes_written());
        let rows = job(&pool, &spill)?;
        let spilled = spill.bytes_written() - written;
        print_line(format_args!("{name}: {rows} rows, {spilled} bytes spilled"));
        assert!(spilled > 0 && pool.used() == used);
        all_rows += rows;
    }
    let (spilled, peak) = (spill.bytes_written(), pool.peak());
    let interrupts_handle = POOL.lock().take();
    drop((spill, pool, interrupts_handle));
    assert!(peak <= limit);
    let stack_bytes = survey::run(region)?;
    assert_eq!(region.free_bytes(), free_bytes, "memory leaked");
    print_line(format_args!(
        "ok: {all_rows} rows, {spilled} bytes spilled, peak {peak} bytes, deepest stack {stack_bytes} bytes"
    ));
    Ok(())
}

/// Runs in the timer's interrupt, and takes the locks of the region and the pool. A lock that did
/// not mask interrupts would hang here.
fn on_tick() {
    if let Some(region) = REGION.get() {
        assert!(region.free_bytes() <= machine::MEMORY_BYTES);
        TICKS.fetch_add(1, Ordering::Relaxed);
    }
    if let Some(Some(pool)) = POOL.try_lock().as_deref() {
        assert!(pool.reclaimable() <= pool.used());
        // It takes only free memory, so it never does I/O.
        drop(pool.optional_page(64));
    }
}

/// Keeps taking the region's lock while the timer does too.
fn share_with_interrupts(region: &Region<MaskInterrupts>) {
    let free_bytes = region.free_bytes();
    while TICKS.load(Ordering::Relaxed) < 100 {
        assert_eq!(region.free_bytes(), free_bytes);
    }
}
