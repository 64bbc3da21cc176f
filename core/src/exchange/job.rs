//! The job that runs an exchange's spills on a thread of the host's choice.

use core::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use super::state::ExchangeState;
use crate::{
    error::Result,
    memory::{Shared, sync::Ordering},
};

/// An exchange's spills, from [`Exchange::spill_job`](crate::Exchange::spill_job), as a future for a
/// thread that may do I/O.
///
/// It ends when the writer has, or with a failure of the store. A writer that runs out of buffers
/// still spills for itself, and does all of it again once the job is dropped.
#[must_use = "it spills only while it is polled"]
pub struct SpillJob {
    state: Shared<ExchangeState>,
}

impl SpillJob {
    /// `None` if the exchange has a job already.
    pub(super) fn new(state: &Shared<ExchangeState>) -> Option<Self> {
        let had_job = state.has_job.swap(true, Ordering::AcqRel);
        (!had_job).then(|| Self { state: state.clone() })
    }
}

impl Future for SpillJob {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            self.state.run_spills()?;
            // Swapped, so that the old waker is dropped outside the lock.
            let mut waker = Some(context.waker().clone());
            let (is_idle, has_ended) = self.state.index.with(|index| {
                mem::swap(&mut index.job_waker, &mut waker);
                (index.spills_due == 0, index.end.is_some())
            })?;
            if is_idle {
                return if has_ended { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
        }
    }
}

impl Drop for SpillJob {
    fn drop(&mut self) {
        drop(self.state.index.with(|index| index.job_waker.take()));
        self.state.has_job.store(false, Ordering::Release);
    }
}

opaque_debug!(SpillJob);
