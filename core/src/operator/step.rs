//! Work in pieces of bounded size.

use core::{
    future,
    task::{Poll, Waker},
};

use crate::error::Result;

/// The outcome of a cursor's `step`.
///
/// A step processes about as many bytes as its caller allows, in memory or on the store. Between two
/// steps the operator can be asked for memory, and an async task can yield or be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The cursor's next call gives a result, or the end, without further work.
    Ready,
    /// More work remains. Call `step` again.
    Working,
    /// A sibling has not finished its input. The waker is woken when it has.
    Waiting,
}

/// The bytes of a step when the caller does not choose them.
pub(crate) const STEP_BYTES: usize = 64 << 10;

/// The bytes that a step may still process. Work is done in pieces of at most a block and a record,
/// and a piece is begun while any of the budget is left. So a step always makes progress.
pub(crate) struct Budget {
    allowed: usize,
    left: usize,
}

impl Budget {
    /// For a push, a `finish` or a reclaim, which may flush what is in memory once.
    pub(crate) const UNLIMITED: Self = Self { allowed: usize::MAX, left: usize::MAX };

    pub(crate) fn new(bytes: usize) -> Self {
        Self { allowed: bytes.max(1), left: bytes.max(1) }
    }

    /// The bytes of the whole step.
    pub(crate) fn allowed(&self) -> usize {
        self.allowed
    }

    #[inline(always)]
    pub(crate) fn left(&self) -> usize {
        self.left
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, bytes: usize) {
        if self.left != usize::MAX {
            self.left = self.left.saturating_sub(bytes);
        }
    }

    #[inline(always)]
    pub(crate) fn is_spent(&self) -> bool {
        self.left == 0
    }
}

/// Takes one step at each poll, until a result is ready.
pub(crate) async fn ready(mut step: impl FnMut(usize, &Waker) -> Result<Step>) -> Result<()> {
    future::poll_fn(|context| match step(STEP_BYTES, context.waker())? {
        Step::Ready => Poll::Ready(Ok(())),
        Step::Waiting => Poll::Pending,
        Step::Working => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}
