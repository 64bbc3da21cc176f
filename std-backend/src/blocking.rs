//! Waiting for the core's futures on a plain thread.

use std::{
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

use spillmap::{BufferGuard, Error, ExchangeReader};

/// A busy writer has its next buffer ready sooner than a thread can sleep and be woken.
const YIELDS_BEFORE_SLEEP: u32 = 32;

/// Waits for a reader's next buffer. `None` once the writer has finished and all is read.
///
/// # Errors
///
/// As [`ExchangeReader::poll_next`].
pub fn read(reader: &mut ExchangeReader) -> Result<Option<BufferGuard>, Error> {
    block_on(reader.next_buffer())
}

/// Runs a future, such as a [`SpillJob`](spillmap::SpillJob), to its end on this thread.
#[inline]
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    // Most futures of a cursor are ready at once, and those need no waker to be made.
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => sleep_until_ready(future),
    }
}

#[inline(never)]
fn sleep_until_ready<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let signal = Arc::new(Signal { is_raised: AtomicBool::new(false), thread: thread::current() });
    let waker = Waker::from(signal.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut yields = 0..YIELDS_BEFORE_SLEEP;
        while !signal.is_raised.swap(false, Ordering::Acquire) {
            if yields.next().is_some() { thread::yield_now() } else { thread::park() }
        }
    }
}

struct Signal {
    is_raised: AtomicBool,
    thread: Thread,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
