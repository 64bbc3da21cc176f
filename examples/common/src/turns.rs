//! Taking turns with other tasks, under an executor or without one.

use core::future::poll_fn;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

/// Ends this task's turn, and asks for another.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs a job on a host that has no executor, and calls `between` after each of its turns.
pub fn block_on<T>(job: impl Future<Output = T>, mut between: impl FnMut()) -> T {
    let mut job = pin!(job);
    loop {
        match job.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => return result,
            Poll::Pending => between(),
        }
    }
}
