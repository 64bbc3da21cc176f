//! An ArceOS unikernel. Three preemptive threads count, sort and join in one pool, and spill to a
//! virtio disk with LZ4 and encryption.

#![no_std]
#![no_main]

extern crate alloc;

mod disk;
mod entropy;

use alloc::alloc::{alloc, dealloc};
use alloc::boxed::Box;

use axstd::{println, thread};
use kernel_guard::NoPreemptIrqSave;
use spillmap::{
    Compression, EncryptionKey, Error, Exclusive, HostAllocator, HostLock, Pool, Spill,
};
use spillmap_example_jobs::{Boot, Job, block_on, check_boot};

use disk::Disk;

const LIMIT: usize = 1 << 20;
const KEYS: u64 = 50_000;
const KEY_BYTES: usize = 32;

/// spillmap has a spin lock inside this one, so it is enough that the holder is not preempted.
struct NoPreemption;

impl HostLock for NoPreemption {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        let _guard = NoPreemptIrqSave::new();
        section();
    }
}

#[unsafe(no_mangle)]
extern "C" fn main() {
    entropy::init();
    if let Err(error) = run() {
        panic!("{error}");
    }
}

fn run() -> Result<(), Error> {
    // SAFETY: these are the global allocator's functions, which any thread may call.
    let heap = unsafe { HostAllocator::new(alloc, dealloc) };
    let pool = Pool::builder(LIMIT, u64::from_le_bytes(entropy::bytes()))
        .lock(NoPreemption)
        .task_id(|| thread::current().id().as_u64().get() as usize)
        .wait(|_| thread::yield_now())
        .build(heap)?;
    let disk = &*Box::leak(Box::new(Exclusive::new(&pool, Disk::open())));

    let boot = check_boot(&pool, disk)?;
    println!("{boot}");
    if boot == Boot::First {
        return Ok(());
    }

    let key = EncryptionKey::new(entropy::bytes(), entropy::fill);
    let spill = Spill::builder().compression(Compression::Lz4).key(key).build(&pool, disk)?;
    let used = pool.used();
    let threads = Job::ALL.map(|job| {
        let (pool, spill) = (pool.clone(), spill.clone());
        // The timer preempts these threads, so they need not yield between their turns.
        thread::spawn(move || block_on(job.run::<KEY_BYTES>(&pool, &spill, KEYS), || {}))
    });
    for thread in threads {
        thread.join().expect("a thread gives its result")?;
    }

    let (spilled, peak, reclaims) = (spill.bytes_written(), pool.peak(), pool.reclaim_count());
    assert!(spilled > LIMIT as u64 && peak <= LIMIT && pool.used() == used);
    println!("ok: {spilled} bytes spilled, peak {peak} bytes, {reclaims} reclaims");
    Ok(())
}
