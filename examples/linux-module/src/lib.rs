//! The Rust half of a Linux module: one pool in kernel memory, which spills to a block device and
//! gives way to a shrinker. `module.c` calls the functions here.

#![no_std]

mod kernel;

use core::cell::UnsafeCell;

use spillmap::{Error, Pool, Spill};
use spillmap_example_jobs::{Job, block_on, check_boot};

use kernel::{Disk, KERNEL_MEMORY, KernelLock, host_pause, host_sleep, host_task, host_yield, log};

const EIO: i32 = 5;
const EINVAL: i32 = 22;
/// Each job has about 6 MiB of rows. Long keys get there with little work for an emulator.
const KEYS: u64 = 24_000;
const KEY_BYTES: usize = 240;
/// A scan sleeps this often for busy operators, which is a second at most.
const SCAN_SLEEPS: usize = 1000;

/// # Invariants
///
/// Only [`spillmap_start`] and [`spillmap_stop`] write to it, and no other call runs beside those.
struct Handles(UnsafeCell<Option<(Pool, Spill)>>);

// SAFETY: all other calls only read, and both handles are `Send + Sync`.
unsafe impl Sync for Handles {}

static HANDLES: Handles = Handles(UnsafeCell::new(None));

fn with_handles<R>(call: impl FnOnce(&Pool, &Spill) -> R) -> R {
    // SAFETY: by the invariant, nobody writes during this call.
    let (pool, spill) = unsafe { &*HANDLES.0.get() }.as_ref().expect("the module has started");
    call(pool, spill)
}

/// Returns 0 or an error's number.
///
/// # Safety
///
/// No other function of this crate runs meanwhile.
#[unsafe(no_mangle)]
unsafe extern "C" fn spillmap_start(
    limit: usize,
    seed: u64,
    bytes: u64,
    sector_bytes: usize,
) -> i32 {
    let handles = start(limit, seed, Disk { bytes, sector_bytes });
    // SAFETY: the caller's promise.
    error_number(handles.map(|handles| unsafe { *HANDLES.0.get() = Some(handles) }))
}

fn start(limit: usize, seed: u64, disk: Disk) -> Result<(Pool, Spill), Error> {
    let pool = Pool::builder(limit, seed)
        .lock(KernelLock)
        .task_id(|| host_task())
        .wait(|_| host_sleep())
        .build(KERNEL_MEMORY)?;
    log(format_args!("{}", check_boot(&pool, disk)?));
    let spill = Spill::new(&pool, disk)?;
    Ok((pool, spill))
}

/// # Safety
///
/// As [`spillmap_start`].
#[unsafe(no_mangle)]
unsafe extern "C" fn spillmap_stop() {
    // SAFETY: the caller's promise.
    unsafe { *HANDLES.0.get() = None };
}

/// Runs a job on the calling task. Returns 0 or an error's number.
#[unsafe(no_mangle)]
extern "C" fn spillmap_run(job: u32, turns_before_pause: u32) -> i32 {
    let Some(job) = Job::ALL.get(job as usize) else { return EINVAL };
    let mut turns = 0;
    let between_turns = || {
        turns += 1;
        if turns == turns_before_pause { host_pause() } else { host_yield() }
    };
    with_handles(|pool, spill| {
        error_number(block_on(job.run::<KEY_BYTES>(pool, spill, KEYS), between_turns))
    })
}

/// The shrinker's count.
#[unsafe(no_mangle)]
extern "C" fn spillmap_reclaimable() -> usize {
    with_handles(|pool, _| pool.reclaimable())
}

/// The shrinker's scan. Returns the bytes that have gone back to the kernel.
///
/// If the memory is with operators that are in use, it waits: the kernel takes a scan that frees
/// nothing to mean that there is nothing to free, and may call the OOM killer. The wait is bounded,
/// since an operator may in turn be waiting for this task.
#[unsafe(no_mangle)]
extern "C" fn spillmap_reclaim(bytes: usize) -> usize {
    with_handles(|pool, _| {
        let before = pool.used();
        for _ in 0..SCAN_SLEEPS {
            let reclaimed = pool.try_reclaim(bytes);
            // A busy operator spills at its own next call, which only the total shows.
            let freed = reclaimed.freed.max(before.saturating_sub(pool.used()));
            if freed >= bytes || !reclaimed.is_busy {
                return freed;
            }
            host_sleep();
        }
        before.saturating_sub(pool.used())
    })
}

fn error_number(result: Result<(), Error>) -> i32 {
    result.inspect_err(|error| log(format_args!("{error}"))).map_or(EIO, |()| 0)
}
