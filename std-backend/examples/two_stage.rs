//! A query engine's two-stage aggregation: `SELECT shop, count(*), sum(price) GROUP BY shop`.
//!
//! Each scan task aggregates its own rows, and sends each group's state to the final task that
//! owns the key. The final tasks merge the states. Tasks share only bytes, so they could run on
//! different machines.

use std::{error::Error, ops::Range};

use spillmap::{
    Aggregator, Pool,
    combine::{CombineError, Combiner, OVERFLOW, State, WRONG_LENGTH},
    serializer::{BlockId, Compact, SerializerManager},
};
use spillmap_std::Io;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const SHOPS: u64 = 60_000;
const ROWS_PER_SCAN: u64 = 150_000;
const SCANS: u64 = 2;
const FINALS: usize = 2;
const TASK_LIMIT_BYTES: usize = 1 << 20;

/// A value is a price. A state is a count and a sum. All are little-endian `u64`.
struct CountAndSum;

impl Combiner for CountAndSum {
    fn init(&self, state: &mut State<'_>, price: &[u8]) -> Result<(), CombineError> {
        state.resize(16)?;
        self.update(state, price)
    }

    fn update(&self, state: &mut State<'_>, price: &[u8]) -> Result<(), CombineError> {
        let price = price.try_into().or(Err(CombineError::new(WRONG_LENGTH)))?;
        self.merge(state, [1u64.to_le_bytes(), price].as_flattened())
    }

    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        let ([count, sum], [more_count, more_sum]) = (totals(state)?, totals(later)?);
        let add = |a: u64, b| a.checked_add(b).ok_or(CombineError::new(OVERFLOW));
        let merged = [add(count, more_count)?, add(sum, more_sum)?];
        state.set(merged.map(u64::to_le_bytes).as_flattened())
    }

    // The first state of a key is stored without a merge, so only this can refuse it.
    fn check_state(&self, state: &[u8]) -> Result<(), CombineError> {
        totals(state).map(drop)
    }
}

fn totals(state: &[u8]) -> Result<[u64; 2], CombineError> {
    match state.as_chunks() {
        (&[count, sum], []) => Ok([count, sum].map(u64::from_le_bytes)),
        _ => Err(CombineError::new(WRONG_LENGTH)),
    }
}

/// The shop and the price in each of `rows`.
fn table(rows: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    rows.map(|row| (row * 7_919 % SHOPS, row % 1_000))
}

/// Every task must agree on this, so it cannot be a pool's seeded hash.
fn owner(shop: &[u8]) -> usize {
    shop.iter().map(|&byte| usize::from(byte)).sum::<usize>() % FINALS
}

fn stream_id(scan: u64, owner: usize) -> BlockId {
    BlockId::shuffle(scan << 32 | owner as u64)
}

fn start_task() -> Result<(Pool, SerializerManager<Compact>, Aggregator<CountAndSum>)> {
    let pool = spillmap_std::pool(TASK_LIMIT_BYTES)?;
    let manager = SerializerManager::builder(Compact).block_bytes(16 << 10).build(&pool)?;
    let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    let aggregator = Aggregator::new(&pool, &spill, CountAndSum)?;
    Ok((pool, manager, aggregator))
}

/// Aggregates one part of the table, and returns a stream of states for each final task.
fn scan_task(scan: u64) -> Result<Vec<Vec<u8>>> {
    let (pool, manager, mut aggregator) = start_task()?;
    let mut writers = (0..FINALS)
        .map(|owner| {
            manager.writer::<(&[u8], &[u8]), _>(&pool, stream_id(scan, owner), Io(Vec::new()))
        })
        .collect::<Result<Vec<_>, _>>()?;

    let rows = table(scan * ROWS_PER_SCAN..(scan + 1) * ROWS_PER_SCAN);
    aggregator.push_batch(rows.map(|(shop, price)| (shop.to_le_bytes(), price.to_le_bytes())))?;

    let mut groups = aggregator.finish()?;
    while let Some((shop, state)) = groups.next_record()? {
        writers[owner(shop)].write(&(shop, state))?;
    }
    writers.into_iter().map(|writer| Ok(writer.finish()?.0)).collect()
}

/// Merges what the scans sent to `owner`, and gives `emit` each shop and its totals.
fn final_task(
    owner: usize,
    scans: &[Vec<Vec<u8>>],
    mut emit: impl FnMut(u64, [u64; 2]),
) -> Result<()> {
    let (pool, manager, mut aggregator) = start_task()?;
    for (scan, streams) in (0..).zip(scans) {
        let id = stream_id(scan, owner);
        let mut states = manager.reader::<(&[u8], &[u8]), _>(&pool, id, &streams[owner][..])?;
        while let Some((shop, state)) = states.next_value()? {
            aggregator.push_state(shop, state)?;
        }
    }

    let mut groups = aggregator.finish()?;
    while let Some((shop, state)) = groups.next_record()? {
        emit(u64::from_le_bytes(shop.try_into()?), totals(state)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    let scans = (0..SCANS).map(scan_task).collect::<Result<Vec<_>>>()?;
    let mut answer = Vec::new();
    for owner in 0..FINALS {
        final_task(owner, &scans, |shop, totals| answer.push((shop, totals)))?;
    }
    answer.sort_unstable();

    let mut expected: Vec<_> = (0..SHOPS).map(|shop| (shop, [0, 0])).collect();
    for (shop, price) in table(0..SCANS * ROWS_PER_SCAN) {
        let (_, [count, sum]) = &mut expected[shop as usize];
        *count += 1;
        *sum += price;
    }
    assert!(answer == expected, "the totals are wrong");
    println!("{} shops, in tasks of {TASK_LIMIT_BYTES} bytes each", answer.len());
    Ok(())
}
