//! Prints Markdown tables for the sorter's `limit`, for siblings on two threads, and for what a join
//! writes and reads. Build it with `--profile bench`, which is Cargo's stock release profile.
//!
//! Arguments choose tables by name. Contenders take turns for several rounds, and every answer is
//! checked. A time is the median of its rounds, and a ratio is the median of each round's.

mod join;
mod sorter;

use std::{env, error::Error};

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
