//! Picks a backend and a limit from the environment, runs a job, and prints the pool's figures.
//!
//! ```sh
//! BACKEND=mmap:/var/tmp LIMIT_MIB=8 cargo run --release --example backend
//! ```

use std::{env, error::Error};

use spillmap::{Aggregator, combine::Count};
use spillmap_std::BackendSetting;

fn main() -> Result<(), Box<dyn Error>> {
    let backend: BackendSetting = env::var("BACKEND").unwrap_or("heap".into()).parse()?;
    let limit_mib: usize = env::var("LIMIT_MIB").unwrap_or("4".into()).parse()?;
    let pool = backend.pool(limit_mib.saturating_mul(1 << 20))?;

    let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    let mut counts = Aggregator::new(&pool, &spill, Count)?;
    counts.push_batch((0..600_000_u32).map(|row| ((row % 300_000).to_le_bytes(), [])))?;
    let (resident, spilled) = (pool.resident_bytes(), spill.bytes_in_use());
    let (mut groups, mut count) = (counts.finish()?, 0);
    while groups.next_record()?.is_some() {
        count += 1;
    }
    assert_eq!(count, 300_000);

    println!("backend: {}", pool.backend_name());
    println!("limit: {} bytes, peak: {}", pool.limit(), pool.peak());
    println!("after the input: {resident} bytes resident, {spilled} in the spill file");
    pool.reclaim(usize::MAX);
    println!("after a reclaim: {} bytes resident", pool.resident_bytes());
    Ok(())
}
