//! A join's siblings beside one join: their time, and their traffic with the store.

use std::thread;

use spillmap::{Error, Join, JoinKind};
use spillmap_benches::{mix, race};
use spillmap_std::pool_and_spill;

use crate::{BATCH_ROWS, LIMIT_BYTES, Result, Word};

/// Rows whose key is made from their value, so that a result can be checked by itself.
fn side(values: impl Iterator<Item = u64>) -> Vec<(Word, Word)> {
    values.map(|value| (mix(value).to_le_bytes(), value.to_le_bytes())).collect()
}

/// The rows of one of `threads`.
fn part(
    rows: &[(Word, Word)],
    number: usize,
    threads: usize,
) -> impl Iterator<Item = (Word, Word)> {
    rows.chunks(BATCH_ROWS).skip(number).step_by(threads).flatten().copied()
}

/// Joins two sides with `$first` and its siblings, and gives the number of results. It is a macro,
/// since a program cannot be generic over the layouts.
macro_rules! join {
    ($first:expr, $threads:expr, $build:expr, $probe:expr) => {{
        let (mut joins, threads, build, probe) = (vec![$first], $threads, &$build, &$probe);
        for _ in 1..threads {
            let sibling = joins[0].sibling()?;
            joins.push(sibling);
        }
        thread::scope(|scope| {
            let spawn = |(number, mut join)| {
                scope.spawn(move || -> Result<usize> {
                    Join::push_batch(&mut join, part(build, number, threads))?;
                    let (mut joined, mut pairs) = (join.probe(part(probe, number, threads))?, 0);
                    loop {
                        match joined.next_row() {
                            Ok(Some(row)) => {
                                let word =
                                    |value: Option<&[u8]>| value?.first_chunk::<8>().copied();
                                assert!(word(row.probe()) == word(row.build()));
                                pairs += 1;
                            }
                            Ok(None) => return Ok(pairs),
                            Err(Error::WouldBlock) => spillmap_std::block_on(joined.ready())?,
                            Err(error) => return Err(error.into()),
                        }
                    }
                })
            };
            let threads = Vec::from_iter(joins.into_iter().enumerate().map(spawn));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()
        })?
    }};
}

pub fn threads() -> Result<()> {
    const PROBE_ROWS: u64 = 20_000_000;
    println!("### Joining {PROBE_ROWS} probe rows in {} MiB\n", LIMIT_BYTES >> 20);
    println!("| Layout and build rows | One thread ms | Two ms | Times as fast |");
    println!("| --- | --- | --- | --- |");
    for build_rows in [500_000, 5_000_000] {
        let build = side(0..build_rows);
        let probe = side((0..PROBE_ROWS).map(|row| mix(!row) % build_rows));
        let run = |is_fixed, threads| -> Result<()> {
            let (pool, spill) = pool_and_spill(LIMIT_BYTES)?;
            let builder = Join::builder(&pool, &spill, JoinKind::Inner);
            let pairs = match is_fixed {
                true => join!(builder.fixed_width::<8, 8>().build()?, threads, build, probe),
                false => join!(builder.build()?, threads, build, probe),
            };
            assert_eq!(pairs, probe.len());
            Ok(())
        };
        for (layout, is_fixed) in [("Variable", false), ("Fixed<8, 8>", true)] {
            let name = format!("`{layout}`, {build_rows}");
            race(&name, 5, 1.6, [&|| run(is_fixed, 1), &|| run(is_fixed, 2)])?;
        }
    }
    Ok(())
}

pub fn traffic() -> Result<()> {
    const ROWS: u64 = 3_000_000;
    let build = side(0..ROWS);
    // The MiB that are written and read.
    let run = |probe: &[(Word, Word)], threads, expected| -> Result<[f64; 2]> {
        let (pool, spill) = pool_and_spill(32 << 20)?;
        let pairs = join!(Join::new(&pool, &spill, JoinKind::Inner)?, threads, build, probe);
        assert_eq!(pairs as u64, expected);
        Ok([spill.bytes_written(), spill.bytes_read()].map(|bytes| bytes as f64 / 1_048_576.0))
    };
    let rare = side((0..ROWS).map(|row| if row % 100 == 0 { row } else { ROWS + row }));
    let runs = [
        ("One probe, with no rows", run(&[], 1, 0)?),
        ("One probe", run(&build, 1, ROWS)?),
        ("Eight siblings", run(&build, 8, ROWS)?),
        ("One probe, and 1 row in 100 matches", run(&rare, 1, ROWS / 100)?),
    ];
    println!("### Joining {ROWS} rows a side in 32 MiB\n");
    println!("| Run | MiB written | MiB read |\n| --- | --- | --- |");
    for (name, [written, read]) in runs {
        println!("| {name} | {written:.1} | {read:.1} |");
    }
    let [[build_side, _], [_, one], [_, eight], [both_sides, _]] = runs.map(|(_, figures)| figures);
    println!("\nEight siblings read {:.2} times the bytes of one (at most 1.3).", eight / one);
    let probe_side = size_of_val(&rare[..]) as f64 / 1_048_576.0;
    let spilled = (both_sides - build_side) / probe_side;
    println!("With rare matches, {spilled:.3} of the probe side is spilled (at most 0.1).");
    Ok(())
}
