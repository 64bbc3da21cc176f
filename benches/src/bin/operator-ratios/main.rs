//! Prints Markdown tables for the sorter's `limit`, for siblings on two threads, and for what a join
//! writes and reads. Build it with `--profile bench`, which is Cargo's stock release profile.
//!
//! Arguments choose tables by name. Contenders take turns for several rounds, and every answer is
//! checked. A time is the median of its rounds, and a ratio is the median of each round's.

mod join;
mod sorter;

use std::{env, error::Error, time::Instant};

use spillmap::{Pool, Spill};
use spillmap_benches::{median, verdict};

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;
type Word = [u8; 8];

const LIMIT_BYTES: usize = 64 << 20;
const BATCH_ROWS: usize = 8192;

fn main() -> Result<()> {
    let names = ["top", "sort-threads", "join-threads", "join-traffic"];
    let tables = [sorter::top, sorter::threads, join::threads, join::traffic];
    for (name, table) in names.into_iter().zip(tables) {
        if env::args().len() == 1 || env::args().any(|word| word == name) {
            table()?;
            println!();
        }
    }
    Ok(())
}

fn resources(limit_bytes: usize) -> Result<(Pool, Spill)> {
    let pool = spillmap_std::pool(limit_bytes)?;
    let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
    Ok((pool, spill))
}

/// Prints the milliseconds of two jobs, and how many times as fast the second is.
fn race(name: &str, rounds: usize, target: f64, jobs: [&dyn Fn() -> Result<()>; 2]) -> Result<()> {
    let time = |job: &dyn Fn() -> Result<()>| {
        let start = Instant::now();
        job().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let round = |_| Ok([time(jobs[0])?, time(jobs[1])?]);
    let times = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    let [first, second] = [0, 1].map(|job| median(times.iter().map(|round| round[job])));
    let ratio = verdict(median(times.iter().map(|[first, second]| first / second)), Some(target));
    println!("| {name} | {first:.1} | {second:.1} | {ratio} |");
    Ok(())
}
