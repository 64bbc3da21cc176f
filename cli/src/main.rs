//! The `spillmap` command: counts, deduplicates, sorts and joins rows inside a hard memory limit.

mod arena;
mod args;
mod budget;
mod dialect;
mod failure;
mod fields;
mod group;
mod input;
mod job;
mod join;
mod key;
mod number;
mod output;
mod progress;
mod report;
mod size;
mod sort;
mod system;
mod threads;

use std::{process::ExitCode, sync::Arc, time::Instant};

use clap::Parser;
use signal_hook::consts::SIGXFSZ;

use args::{Args, Command};
use failure::{Context, Failure, Result};

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(failure) => {
            report::say(&failure);
            ExitCode::from(if let Failure::Usage(_) = failure { 2 } else { 1 })
        }
    }
}

fn run(Args { command, options }: &Args) -> Result<()> {
    let start = Instant::now();
    // With a handler, a write beyond `ulimit -f` fails like any other, and does not kill.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).context("cannot handle SIGXFSZ")?;
    options.check()?;
    let stats = match command {
        Command::Count(args) => group::count(options, args),
        Command::Distinct(args) => group::distinct(options, args),
        Command::Sort(args) => sort::run(options, args),
        Command::Join(args) => join::run(options, args),
    }?;
    if options.stats {
        stats.print(start.elapsed());
    }
    Ok(())
}
