//! The future that fills the siblings' queues on another thread.

use core::{
    pin::Pin,
    task::{Context, Poll},
};

use super::queues::{Help, Queues};
use crate::{memory::Shared, operator::Produce};

/// The queues and the number of the one that it prefers, or `None` if it has nothing to do.
pub(super) struct ReadAhead<T: Produce>(Option<(Shared<Queues<T>>, usize)>);

impl<T: Produce> ReadAhead<T> {
    pub(super) fn new(queues: Option<&Shared<Queues<T>>>) -> Self {
        Self(queues.and_then(|queues| Some((queues.clone(), queues.add_helper()?))))
    }
}

impl<T: Produce> Future for ReadAhead<T> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some((queues, number)) = &self.0 else { return Poll::Ready(()) };
        match queues.help(*number, context.waker()) {
            Help::Again => context.waker().wake_by_ref(),
            Help::Sleep => {}
            Help::End => return Poll::Ready(()),
        }
        Poll::Pending
    }
}

impl<T: Produce> Drop for ReadAhead<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(|(queues, number)| queues.remove_helper(*number));
    }
}
