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
        let mut vec = PoolVec::with_capacity(pool, 1, Request::Required)?;
        let _fits = vec.push(make()?);
        Ok(Self(vec))
    }

    #[inline]
    pub(crate) fn new(pool: &Pool, value: T) -> Result<Self> {
        let mut vec = PoolVec::with_capacity(pool, 1, Request::Required)?;
        let _fits = vec.push(value);
        Ok(Self(vec))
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
