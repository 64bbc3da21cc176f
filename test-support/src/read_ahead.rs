//! Runs a merged cursor's `read_ahead` between the cursor's calls, so that a seed replays it.

use std::pin::Pin;

use crate::Wakes;

pub(crate) type Job = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Default)]
pub(crate) struct ReadAhead {
    /// `None` once it has ended.
    job: Option<Job>,
    /// It runs before one in this many of the cursor's calls.
    period: usize,
    calls: usize,
    wakes: Wakes,
    /// The number of wake-ups before its last poll.
    polled_at: Option<usize>,
}

impl ReadAhead {
    pub(crate) fn new(job: Job, period: usize) -> Self {
        Self { job: Some(job), period, ..Self::default() }
    }

    pub(crate) fn before_call(&mut self) {
        if self.calls.is_multiple_of(self.period.max(1)) {
            (0..5).for_each(|_| self.poll());
        }
        self.calls += 1;
    }

    /// Asserts that it ends, now that its cursor has ended or failed.
    pub(crate) fn assert_ends(&mut self) {
        self.poll();
        assert!(self.job.is_none(), "reading ahead outlasts the cursor");
    }

    /// Like an executor, it polls only a future that has been woken.
    fn poll(&mut self) {
        let wakes = self.wakes.count();
        if self.polled_at.replace(wakes) != Some(wakes) {
            self.job.take_if(|job| self.wakes.poll(|cx| job.as_mut().poll(cx)).is_ready());
        }
    }
}
