//! A box in a pool, for a value that is too large to pass over the stack.

#![allow(unsafe_code)]

use core::{marker::PhantomData, mem::ManuallyDrop};

use super::{Pool, Request, allocation::Allocation};
use crate::error::Result;

/// A type that starts as a constant, which can be copied straight from the program's image.
pub(crate) trait Blank {
    const BLANK: Self;
}

/// # Invariants
///
/// `memory` fits a `T`, and holds one.
pub(crate) struct BlankBox<T> {
    memory: Allocation,
    value: PhantomData<T>,
}

impl<T: Blank> BlankBox<T> {
    pub(crate) fn new(pool: &Pool) -> Result<Self> {
        let memory = Allocation::new(pool, size_of::<T>(), align_of::<T>(), Request::Required)?;
        let slot = memory.start().cast::<ManuallyDrop<T>>().as_ptr();
        // SAFETY: the memory is ours and fits a `T`, and assigning a `ManuallyDrop` drops nothing.
        // Unlike `write`, it takes no argument that would be a temporary.
        unsafe { *slot = const { ManuallyDrop::new(T::BLANK) } };
        Ok(Self { memory, value: PhantomData })
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        // SAFETY: the memory holds a `T`, which only we can reach.
        unsafe { self.memory.start().cast().as_mut() }
    }
}

impl<T> Drop for BlankBox<T> {
    fn drop(&mut self) {
        // SAFETY: the memory holds a `T`, which is not used again.
        unsafe { self.memory.start().cast::<T>().drop_in_place() }
    }
}
