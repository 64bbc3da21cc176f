//! Prints the map's speed beside hashbrown's, as Markdown tables. Build it with `--profile bench`,
//! which is Cargo's stock release profile.
//!
//! Each argument is a number of 24-byte keys, a file of lines, or `backends:` and a number of keys.
//! The contenders take turns for several rounds. A time is the median of its rounds, and a ratio
//! is the median of each round's, against that round's better peer.

use std::{array, env, error::Error, fs, io, time::Instant};

use spillmap::{Allocator, Pool};
use spillmap_benches::{
    map_race::{Contender, Workload},
    median, verdict,
};
use spillmap_hugepage::HugePages;
use spillmap_mmap::MappedFile;

const DEFAULT_ARGUMENTS: [&str; 4] = ["10000", "2000000", "10000000", "backends:10000000"];
const PASSES: [&str; 3] = ["count", "hits", "misses"];
const LIMIT_BYTES: usize = 1 << 31;
const MIN_ROUNDS: usize = 3;
/// Small workloads get more rounds, until each contender has counted this many rows.
const ROWS_TO_COUNT: usize = 20_000_000;

/// Nanoseconds a key, in each of the [`PASSES`].
type Times = [f64; 3];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments: Vec<_> = env::args().skip(1).collect();
    if arguments.is_empty() {
        arguments.extend(DEFAULT_ARGUMENTS.map(String::from));
    }
    for argument in arguments {
        if let Some(keys) = argument.strip_prefix("backends:") {
            backends(&Workload::uniform(keys.parse()?))?;
        } else if let Ok(keys) = argument.parse() {
            race("24-byte keys", &Workload::uniform(keys), |pass| targets(keys, pass))?;
        } else {
            let text = fs::read(&argument).map_err(|error| format!("{argument}: {error}"))?;
            let name = argument.rsplit('/').next().unwrap_or_default();
            race(name, &Workload::lines(&text), |_| [None; 2])?;
        }
    }
    Ok(())
}

/// The least ratios that the project aims for: a key at a time, and in batches.
fn targets(keys: u64, pass: &str) -> [Option<f64>; 2] {
    match (keys, pass) {
        (10_000, "count" | "hits") => [Some(1.0); 2],
        (2_000_000.., "count") => [Some(1.5), Some(3.5)],
        (2_000_000.., "hits") => [None, Some(3.5)],
        (2_000_000.., "misses") => [None, Some(1.0)],
        _ => [None; 2],
    }
}

fn race(
    name: &str,
    workload: &Workload,
    targets: impl Fn(&str) -> [Option<f64>; 2],
) -> io::Result<()> {
    let pool = spillmap_std::pool(LIMIT_BYTES)?;
    let rounds = rounds(Contender::ALL, workload, &pool);
    let counted = Contender::MapBatches.count(workload, &pool);
    let (keys, rows) = (workload.distinct(), workload.rows());
    let bytes = pool.used() as f64 / keys as f64;
    drop(counted);

    println!("### The map on {name}: {keys} keys in {rows} rows, {bytes:.1} bytes an entry\n");
    println!("| Pass | Boxed ns | Arena ns | Map ns | Batches ns | Map ratio | Batches ratio |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for (at, pass) in PASSES.into_iter().enumerate() {
        let rounds = || rounds.iter().map(|round| round.map(|times| times[at]));
        let [boxed, arena, map, batches] =
            array::from_fn(|who| median(rounds().map(|round| round[who])));
        let ratio = |who: usize| median(rounds().map(|round| round[0].min(round[1]) / round[who]));
        let [map_target, batches_target] = targets(pass);
        let ratios = [verdict(ratio(2), map_target), verdict(ratio(3), batches_target)];
        let ratios = ratios.join(" | ");
        println!("| {pass} | {boxed:.1} | {arena:.1} | {map:.1} | {batches:.1} | {ratios} |");
    }
    println!();
    Ok(())
}

fn backends(workload: &Workload) -> io::Result<()> {
    println!("### The map on each backend: {} keys, in batches\n", workload.distinct());
    println!("| Backend | Count ns | Hits ns | Misses ns |\n| --- | --- | --- | --- |");
    backend("`Heap`", Ok(spillmap_std::Heap), workload)?;
    backend("`System`", Ok(std::alloc::System), workload)?;
    backend("`MappedFile`", MappedFile::new(spillmap_std::spill_folder()), workload)?;
    backend("`HugePages::transparent`", HugePages::transparent(), workload)?;
    backend("`HugePages::explicit`", HugePages::explicit(), workload)?;
    println!();
    Ok(())
}

fn backend(
    name: &str,
    allocator: io::Result<impl Allocator + Send + Sync + 'static>,
    workload: &Workload,
) -> io::Result<()> {
    let builder = spillmap_std::pool_builder(LIMIT_BYTES)?;
    let pool = allocator.and_then(|allocator| {
        let pool = builder.build(allocator).map_err(io::Error::other)?;
        // Explicit huge pages may be too few, which is no reason to stop the run.
        pool.page(workload.distinct() * 100).map_err(io::Error::other)?;
        Ok(pool)
    });
    match pool {
        Ok(pool) => {
            let rounds = rounds([Contender::MapBatches], workload, &pool);
            let [count, hits, misses] =
                array::from_fn(|at| median(rounds.iter().map(|[times]| times[at])));
            println!("| {name} | {count:.1} | {hits:.1} | {misses:.1} |");
        }
        Err(error) => println!("| {name} | not available: {error} | | |"),
    }
    Ok(())
}

fn rounds<const N: usize>(
    contenders: [Contender; N],
    workload: &Workload,
    pool: &Pool,
) -> Vec<[Times; N]> {
    let turn = |contender: Contender| {
        let (counted, count) = time(workload.rows(), || contender.count(workload, pool));
        let ((), hits) = time(workload.lookups(), || workload.hits(&counted));
        let ((), misses) = time(workload.lookups(), || workload.misses(&counted));
        [count, hits, misses]
    };
    let rounds = (ROWS_TO_COUNT / workload.rows()).clamp(MIN_ROUNDS, 100) | 1;
    (0..rounds).map(|_| contenders.map(turn)).collect()
}

fn time<T>(keys: usize, pass: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    let result = pass();
    (result, start.elapsed().as_nanos() as f64 / keys as f64)
}
