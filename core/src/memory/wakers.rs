//! The wakers of any number of tasks that wait for one event.

use core::{mem, task::Waker};

use super::{Guarded, Pool, PoolLock, PoolVec, Request};
use crate::error::Result;

/// A task takes a place, and sets its waker before it checks for the event. Whoever causes the event
/// wakes them all afterwards, so none is missed.
pub(crate) struct Wakers(Guarded<PoolVec<Place>, PoolLock>);

#[derive(Default)]
struct Place {
    is_taken: bool,
    waker: Option<Waker>,
}

impl Wakers {
    pub(crate) fn new(pool: &Pool) -> Self {
        Self(pool.guard(PoolVec::default()))
    }

    /// Takes a free place, or adds one, and returns its number.
    pub(crate) fn take_place(&self, pool: &Pool) -> Result<usize> {
        let mut longer = PoolVec::default();
        loop {
            let taken = self.0.with(|places| {
                if longer.capacity() > places.capacity() {
                    // The shorter list is freed outside the lock.
                    longer = places.move_into(mem::take(&mut longer));
                }
                let free =
                    places.iter_mut().position(|place| !mem::replace(&mut place.is_taken, true));
                let last = places.len();
                let added =
                    || places.push(Place { is_taken: true, waker: None }).ok().map(|()| last);
                free.or_else(added).ok_or(last)
            });
            match taken {
                Ok(number) => return Ok(number),
                Err(len) => longer = PoolVec::with_capacity(pool, 2 * len + 1, Request::Required)?,
            }
        }
    }

    pub(crate) fn leave(&self, place: usize) {
        drop(self.0.with(|places| mem::take(&mut places[place])));
    }

    pub(crate) fn set(&self, place: usize, waker: &Waker) {
        let waker = waker.clone();
        drop(self.0.with(|places| places[place].waker.replace(waker)));
    }

    pub(crate) fn wake_all(&self) {
        for number in 0..self.0.with(|places| places.len()) {
            self.0.with(|places| places[number].waker.take()).into_iter().for_each(Waker::wake);
        }
    }
}
