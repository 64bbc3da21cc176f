//! The typed operators on the comparison's integer columns. The byte calls are those of the `columns`
//! example, which that comparison times.

use spillmap::{
    JoinKind,
    combine::Sum,
    typed::{Aggregator, Join, Sorter},
};
use spillmap_benches::{build_column, key_column, race};

use crate::{LIMIT_BYTES, ROUNDS, Result};

#[expect(dead_code, reason = "the example's `main` is not called")]
#[path = "../../../std-backend/examples/columns.rs"]
mod bytes;

const ROWS: u64 = 20_000_000;

pub fn compare(shape: &str) -> Result<()> {
    let keys = Vec::from_iter(key_column(shape, ROWS).ok_or("no such shape")?);
    let build = Vec::from_iter(build_column(shape, ROWS).ok_or("no such shape")?);
    for job in ["group", "join", "sort"] {
        let bytes = || bytes::work(job, LIMIT_BYTES, &keys, &build);
        race(&format!("{job}, `{shape}`"), ROUNDS, 0.9, [&bytes, &|| typed(job, &keys, &build)])?;
    }
    Ok(())
}

/// The number of results, and the sum of their values.
fn typed(job: &str, keys: &[u64], build: &[u64]) -> Result<(u64, u64)> {
    let (pool, spill) = spillmap_std::pool_and_spill(LIMIT_BYTES)?;
    let (rows, mut count, mut sum) = (keys.iter().copied().zip(0..), 0, 0);
    let mut take = |value: u64| (count, sum) = (count + 1, sum + value);
    match job {
        "group" => {
            let mut sums = Aggregator::<u64, u64, _>::new(&pool, &spill, Sum)?;
            sums.push_batch(rows)?;
            for group in sums.finish()? {
                take(group?.1);
            }
        }
        "sort" => {
            let (mut sorter, mut last) = (Sorter::<u64, u64>::new(&pool, &spill)?, 0);
            sorter.push_batch(rows)?;
            for record in sorter.finish()? {
                let (key, row) = record?;
                assert!(std::mem::replace(&mut last, key) <= key);
                take(row);
            }
        }
        _ => {
            let mut join = Join::<u64, u64, u64>::new(&pool, &spill, JoinKind::Inner)?;
            join.push_batch(build.iter().copied().zip(0..))?;
            for row in join.probe(rows)? {
                let row = row?;
                take(row.build.unwrap_or(0) + row.probe.unwrap_or(0));
            }
        }
    }
    Ok((count, sum))
}
