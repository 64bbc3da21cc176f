//! Runs one step of a job on every thread, or on one while the others help it.
//!
//! The code that starts threads is large, so it is not generic, and is in the program only once.

use std::{panic::resume_unwind, pin::Pin, sync::Mutex, thread};

use spillmap::Error;
use spillmap_std::block_on;

use crate::failure::{Context, Failure, Result};

/// A merged cursor's `read_ahead`.
pub type Helper = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs `step` on each of `workers` at once, and waits for them all. The results have no order.
pub fn in_parallel<W: Send, R: Send>(
    workers: Vec<W>,
    step: impl Fn(W) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    const NO_PANIC: &str = "no step runs under the lock";
    let (threads, workers, results) = (workers.len(), Mutex::new(workers), Mutex::new(Vec::new()));
    on_threads(threads, &|| {
        let worker = workers.lock().expect(NO_PANIC).pop();
        let result = step(worker.expect("there is a worker for each thread"))?;
        results.lock().expect(NO_PANIC).push(result);
        Ok(())
    })?;
    Ok(results.into_inner().expect(NO_PANIC))
}

/// Runs `step` on this thread and on `threads - 1` new ones.
fn on_threads(threads: usize, step: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, step);
        let others: Vec<_> = (1..threads).map(spawn).collect();
        let others = others.into_iter().map(|thread| {
            let thread = thread.context("cannot start a thread (--threads)")?;
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        });
        let failures = [step()].into_iter().chain(others).filter_map(Result::err);
        // When a worker fails, its siblings get `Abandoned`. Report the first error, not theirs.
        // Every row before a bad one has been given to some thread, so the bad row with the least
        // position is the first of the input.
        let first = failures.min_by_key(|failure| match failure {
            Failure::BadRow { position, .. } => (0, *position),
            Failure::Library(Error::Abandoned) => (2, 0),
            _ => (1, 0),
        });
        first.map_or(Ok(()), Err)
    })
}

/// Runs `print` on this thread, while each of the `helpers` of its merged cursor runs on another.
/// `print` must own the cursor, since the helpers end only when that does.
pub fn with_helpers(
    helpers: Vec<Helper>,
    print: Box<dyn FnOnce() -> Result<u64> + '_>,
) -> Result<u64> {
    thread::scope(|scope| {
        for helper in helpers {
            // Without a helper the cursor is only slower.
            let _unstarted = thread::Builder::new().spawn_scoped(scope, || block_on(helper));
        }
        print()
    })
}
