//! Two operators take turns on one tokio thread, in one pool, and one of them is cancelled.
//!
//! Each task yields after a batch of input, and `ready` yields after each step of its cursor. So
//! neither holds the thread for long, and either can be asked for memory or dropped in between.

use std::error::Error;

use spillmap::{Aggregator, Pool, Sorter, Spill, combine::Count};
use tokio::{runtime, task};

const LIMIT_BYTES: usize = 2 << 20;
const BATCH: u64 = 4096;
const KEYS: u64 = 50 * BATCH;

fn batch(number: u64) -> impl Iterator<Item = ([u8; 8], [u8; 0])> {
    let key = |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    (number * BATCH..(number + 1) * BATCH).map(move |row| (key(row), []))
}

async fn count_groups(pool: Pool, spill: Spill) -> Result<u64, spillmap::Error> {
    let mut counts = Aggregator::new(&pool, &spill, Count)?;
    for number in 0..KEYS / BATCH {
        counts.push_batch(batch(number))?;
        task::yield_now().await;
    }
    let (mut groups, mut count) = (counts.finish()?, 0);
    loop {
        groups.ready().await?;
        if groups.next_record()?.is_none() {
            return Ok(count);
        }
        count += 1;
    }
}

/// Sorts far more than the other task counts, so it is still at work when that ends.
async fn least_key(pool: Pool, spill: Spill) -> Result<Option<Vec<u8>>, spillmap::Error> {
    let mut sorter = Sorter::new(&pool, &spill)?;
    for number in 0..1000 * KEYS / BATCH {
        sorter.push_batch(batch(number))?;
        task::yield_now().await;
    }
    let mut sorted = sorter.finish()?;
    sorted.ready().await?;
    Ok(sorted.next_record()?.map(|(key, _)| key.to_vec()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (pool, spill) = spillmap_std::pool_and_spill(LIMIT_BYTES)?;
    let idle_bytes = pool.used();

    runtime::Builder::new_current_thread().build()?.block_on(async {
        let sort = task::spawn(least_key(pool.clone(), spill.clone()));
        let groups = task::spawn(count_groups(pool.clone(), spill.clone())).await??;
        assert_eq!(groups, KEYS);

        let held_bytes = pool.used() - idle_bytes;
        sort.abort();
        assert!(sort.await.is_err_and(|error| error.is_cancelled()));
        println!("counted {groups} groups; cancelling the sort freed {held_bytes} bytes");
        Ok::<_, Box<dyn Error>>(())
    })?;
    assert_eq!(pool.used(), idle_bytes);
    assert!(pool.peak() <= LIMIT_BYTES && spill.bytes_written() > 0);
    Ok(())
}
