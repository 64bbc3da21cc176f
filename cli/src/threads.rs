//! Runs one step of a job on every thread.

use std::{panic::resume_unwind, thread};

use spillmap::Error;

use crate::failure::{Context, Failure, Result};

/// Runs `step` on each of `workers` at once, the first on this thread, and waits for them all.
pub fn in_parallel<W: Send, R: Send>(
    workers: Vec<W>,
    step: impl Fn(W) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut outcomes: Vec<Result<R>> = thread::scope(|scope| {
        let step = &step;
        let mut workers = workers.into_iter();
        let first = workers.next();
        let spawn = |worker| thread::Builder::new().spawn_scoped(scope, move || step(worker));
        let threads: Vec<_> = workers.map(spawn).collect();
        let others = threads.into_iter().map(|thread| {
            let thread = thread.context("cannot start a thread (--threads)")?;
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        });
        first.map(step).into_iter().chain(others).collect()
    });
    // When a worker fails, its siblings get `Abandoned`. Report the first error, not theirs.
    outcomes.sort_by_key(|outcome| matches!(outcome, Err(Failure::Library(Error::Abandoned))));
    outcomes.into_iter().collect()
}
