//! One value in a pool's memory, as `Box` is one on the heap. Operators box their large parts, so
//! that no constructor has them all on a kernel's small stack at once.

use core::ops::{Deref, DerefMut};

use super::{Pool, PoolVec, Request};
use crate::error::Result;

pub(crate) struct Boxed<T>(PoolVec<T>);

impl<T> Boxed<T> {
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
