//! The `spillmap` command: counts, deduplicates and joins lines inside a hard memory limit.

mod args;
mod budget;
mod failure;
mod group;
mod input;
mod job;
mod join;
mod output;
mod progress;
mod report;
mod size;
mod system;
mod threads;

use std::{process::ExitCode, sync::Arc, time::Instant};

use clap::Parser;
use signal_hook::consts::SIGXFSZ;
use spillmap::combine::{Count, Distinct};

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
        Command::Count(args) => group::run(options, &args.files, Count, args.order()?),
        Command::Distinct(args) => group::run(options, &args.files, Distinct, args.order()),
        Command::Join(args) => join::run(options, args),
    }?;
    if options.stats {
        stats.print(start.elapsed());
    }
    Ok(())
}
