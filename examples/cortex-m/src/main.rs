//! Embassy firmware that gives spillmap a 32 KiB region and a memory card. One task counts, sorts
//! and joins by steps, while another keeps running.

#![no_std]
#![no_main]

mod card;
mod monitor;

use core::mem::MaybeUninit;

use cortex_m::singleton;
use embassy_executor::Spawner;
use semihosting::{println, process};
use spillmap::{Error, Exclusive, HostLock, Pool, Region, Spill};
use spillmap_example_jobs::{Boot, Job, check_boot};

use card::Card;

const REGION_BYTES: usize = 32 << 10;
const KEYS: u64 = 8192;
const KEY_BYTES: usize = 16;

/// With one core, masking interrupts shuts out everyone else.
struct MaskInterrupts;

impl HostLock for MaskInterrupts {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        cortex_m::interrupt::free(|_| section());
    }
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    spawner.must_spawn(monitor::heartbeat());
    if let Err(error) = run().await {
        panic!("{error}");
    }
    process::exit(0);
}

async fn run() -> Result<(), Error> {
    // The board has no entropy. A count of boots is enough to tell old blocks from new ones, but
    // not to hash keys that an adversary chooses.
    let mut card = Card::open()?;
    let seed = card.count_boot()?;

    let memory = singleton!(: [MaybeUninit<u8>; REGION_BYTES] = [MaybeUninit::uninit(); _]);
    let region = Region::with_lock(memory.expect("this runs once"), MaskInterrupts);
    let pool = Pool::builder(region.pool_limit(), seed).lock(MaskInterrupts).build(region)?;
    let card = &*singleton!(: Exclusive<Card> = Exclusive::new(&pool, card)).expect("as above");

    let boot = check_boot(&pool, card)?;
    println!("{boot}");
    if boot == Boot::First {
        return Ok(());
    }

    let spill = Spill::new(&pool, card)?;
    for job in Job::ALL {
        let (used, written) = (pool.used(), spill.bytes_written());
        let (result, load) = monitor::watch(job.run::<KEY_BYTES>(&pool, &spill, KEYS)).await;
        result?;
        let spilled = spill.bytes_written() - written;
        println!("{job:?}: {spilled} bytes spilled, {load}");
        assert!(spilled > REGION_BYTES as u64 && pool.used() == used);
        assert!(load.heartbeats >= 128, "the other task was starved");
    }
    println!(
        "ok: peak {} bytes, deepest stack {} bytes",
        pool.peak(),
        monitor::deepest_stack_bytes()
    );
    Ok(())
}
