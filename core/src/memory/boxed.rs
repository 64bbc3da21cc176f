//! One value in a pool's memory, as `Box` is one on the heap. Operators box their large parts, so
//! that no constructor has them all on a kernel's small stack at once.

use core::ops::{Deref, DerefMut};

use super::{Pool, PoolVec, Request};
use crate::error::Result;

pub(crate) struct Boxed<T>(PoolVec<T>);

impl<T> Boxed<T> {
    /// Boxes what `make` gives. Its frame has several copies of the value, and is not inlined so that
    /// they leave the stack again. So make other boxes before this call, not inside `make`.
    #[inline(never)]
    pub(crate) fn make(pool: &Pool, make: impl FnOnce() -> Result<T>) -> Result<Self> {
        Ok(Vacant::new(pool)?.fill(make()?))
    }

    #[inline]
    pub(crate) fn new(pool: &Pool, value: T) -> Result<Self> {
        Ok(Vacant::new(pool)?.fill(value))
    }

    /// Moves the charge for the box itself to `heir`.
    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.0.transfer(heir);
    }
}

/// The memory of a box. A large value can then be put together in a function that calls no other,
/// so that its copies on the stack never lie under a request for memory.
pub(crate) struct Vacant<T>(PoolVec<T>);

impl<T> Vacant<T> {
    #[inline]
    pub(crate) fn new(pool: &Pool) -> Result<Self> {
        PoolVec::with_capacity(pool, 1, Request::Required).map(Self)
    }

    #[inline(always)]
    pub(crate) fn fill(mut self, value: T) -> Boxed<T> {
        self.0.push_within_capacity(value);
        Boxed(self.0)
    }
}

impl<T> Deref for Boxed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T> DerefMut for Boxed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0[0]
    }
}
