//! A join's siblings beside one join: their time, and their traffic with the store.

use std::thread;

use spillmap::{Answer, Error, Join, JoinKind};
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
    let run = |threads| -> Result<[f64; 2]> {
        let (pool, spill) = pool_and_spill(32 << 20)?;
        let pairs = join!(Join::new(&pool, &spill, JoinKind::Inner)?, threads, build, build);
        assert_eq!(pairs as u64, ROWS);
        Ok([spill.bytes_written(), spill.bytes_read()].map(|bytes| bytes as f64 / 1_048_576.0))
    };
    let runs = [("One probe", run(1)?), ("Eight siblings", run(8)?)];
    println!("### Joining {ROWS} rows a side in 32 MiB\n");
    println!("| Run | MiB written | MiB read |\n| --- | --- | --- |");
    for (name, [written, read]) in runs {
        println!("| {name} | {written:.1} | {read:.1} |");
    }
    let [[_, one], [_, eight]] = runs.map(|(_, figures)| figures);
    println!("\nEight siblings read {:.2} times the bytes of one (at most 1.3).", eight / one);

    let (pool, spill) = pool_and_spill(32 << 20)?;
    let mut join = Join::new(&pool, &spill, JoinKind::Inner)?;
    join.push_batch(build.iter().copied())?;
    let (mut probe, mut pairs, mut deferred) = (join.finish()?, 0, 0);
    let mut matches = probe.matches(side((0..ROWS).map(|row| row + ROWS * (row % 100))));
    while let Some(answer) = matches.next_answer()? {
        match answer {
            Answer::Row(_) => pairs += 1,
            Answer::Deferred(rows) => deferred += rows,
        }
    }
    let mut remaining = probe.finish()?;
    while remaining.next_row()?.is_some() {
        pairs += 1;
    }
    assert_eq!(pairs, ROWS / 100);
    let spilled = deferred as f64 / ROWS as f64;
    println!(
        "With 1 row in 100 matching, {spilled:.3} of the probe side is spilled (at most 0.1)."
    );
    Ok(())
}
