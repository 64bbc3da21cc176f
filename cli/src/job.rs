//! Fits a subcommand into `--memory` and runs it, or names a limit that it does fit.
//!
//! A limit is named only after the job has been set up in it, so that it is known to work.

use spillmap::Error;
use spillmap_std::BackendSetting;

use crate::{
    args::Options,
    budget::Budget,
    failure::{Failure, Result},
    report::{Stats, Work},
    size::Size,
    system,
};

/// The memory that a subcommand needs and cannot spill, as two functions of the budget.
pub struct Job<S, F> {
    /// The bytes that the running job will take beside its workers, such as the reader's.
    pub shared_bytes: S,
    /// Takes all that one thread needs to finish: its operator and its buffers.
    pub first_worker: F,
}

impl<W, S: Fn(&Budget, &W) -> usize, F: Fn(&Budget) -> Result<W>> Job<S, F> {
    pub fn run(
        &self,
        options: &Options,
        work: impl FnOnce(&Budget, W) -> Result<Work>,
    ) -> Result<Stats> {
        let limit = options.memory.unwrap_or_else(|| system::default_limit().into());
        let Some((budget, worker)) = self.set_up(options, limit, &options.backend())? else {
            return Err(Failure::Usage(format!(
                "--memory {limit} is too small: the minimum for this command line is {}",
                self.least_limit(options, limit, 0)?
            )));
        };
        match work(&budget, worker) {
            Ok(work) => Ok(budget.stats(work)),
            Err(failure @ Failure::WindowTooLarge { bytes, .. }) => {
                drop(budget);
                Err(Failure::Fatal(format!(
                    "{failure} {limit}: raise that to {}",
                    self.least_limit(options, limit, bytes)?
                )))
            }
            Err(failure) => Err(budget.explain(failure)),
        }
    }

    /// The budget and the first worker, unless `limit` is too small for them.
    fn set_up<'a>(
        &self,
        options: &'a Options,
        limit: Size,
        backend: &BackendSetting,
    ) -> Result<Option<(Budget<'a>, W)>> {
        let Some(mut budget) = Budget::new(options, limit.in_memory(), backend)? else {
            return Ok(None);
        };
        let used_before = budget.pool().used();
        match (self.first_worker)(&budget) {
            Ok(worker) => {
                let worker_bytes = budget.pool().used() - used_before;
                let fits = budget.set_aside((self.shared_bytes)(&budget, &worker), worker_bytes);
                Ok(fits.then_some((budget, worker)))
            }
            Err(Failure::Library(Error::PoolTooSmall { .. } | Error::OverBudget { .. })) => {
                Ok(None)
            }
            Err(failure) => Err(budget.explain(failure)),
        }
    }

    /// The first round limit above `limit` that has `spare_bytes` left with all threads running.
    fn least_limit(&self, options: &Options, mut limit: Size, spare_bytes: usize) -> Result<Size> {
        limit.0 = limit.0.max(spare_bytes as u64);
        loop {
            limit = limit.next_round();
            if let Some((budget, _)) = self.set_up(options, limit, &BackendSetting::Heap)? {
                budget.add_threads(None)?;
                if budget.spare_bytes() >= spare_bytes {
                    return Ok(limit);
                }
            }
        }
    }
}
