//! A vector whose memory is charged to a pool, and which grows only when told to.

#![allow(unsafe_code)]

use core::{
    marker::PhantomData,
    mem,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

use super::{Pool, Request, allocation::Allocation};
use crate::error::Result;

/// # Invariants
///
/// `memory` is aligned for `T`, and its first `len` elements are initialized.
pub(crate) struct PoolVec<T> {
    memory: Allocation,
    len: usize,
    elements: PhantomData<T>,
}

impl<T> PoolVec<T> {
    pub(crate) fn with_capacity(pool: &Pool, capacity: usize, request: Request) -> Result<Self> {
        let bytes = capacity.saturating_mul(size_of::<T>());
        let memory = Allocation::new(pool, bytes, align_of::<T>(), request)?;
        Ok(Self { memory, len: 0, elements: PhantomData })
    }

    /// A full vector of `len` default elements.
    pub(crate) fn filled(pool: &Pool, len: usize) -> Result<Self>
    where
        T: Default,
    {
        let mut vec = Self::with_capacity(pool, len, Request::Required)?;
        while vec.push(T::default()).is_ok() {}
        Ok(vec)
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        const { assert!(size_of::<T>() > 0) };
        self.memory.len() / size_of::<T>()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// Appends within the capacity, or gives the element back.
    #[inline(always)]
    pub(crate) fn push(&mut self, element: T) -> Result<(), T> {
        if self.len == self.capacity() {
            return Err(element);
        }
        // SAFETY: `len` is within the capacity.
        unsafe { self.start().add(self.len).write(element) };
        self.len += 1;
        Ok(())
    }

    /// As `push`, where there is known to be room. It has no code to drop the element, for which
    /// the compiler would keep another copy on the stack.
    #[inline(always)]
    pub(crate) fn push_within_capacity(&mut self, element: T) {
        let pushed = mem::ManuallyDrop::new(self.push(element));
        debug_assert!(pushed.is_ok());
    }

    /// Appends, and first doubles the capacity if it is used up.
    pub(crate) fn push_growing(&mut self, element: T, pool: &Pool, request: Request) -> Result<()> {
        if self.len == self.capacity() {
            self.move_into(Self::with_capacity(pool, (self.len * 2).max(4), request)?);
        }
        self.push_within_capacity(element);
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the element is initialized, and no longer counted.
        Some(unsafe { self.start().add(self.len).read() })
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        while self.len > len {
            self.len -= 1;
            // SAFETY: the element is initialized, and no longer counted.
            unsafe { self.start().add(self.len).drop_in_place() };
        }
    }

    /// Moves the elements to the memory of `other`, if that is empty and has room for them.
    /// Returns the vector that is left over, so that the caller chooses where it is freed.
    pub(crate) fn move_into(&mut self, mut other: Self) -> Self {
        if other.len == 0 && other.capacity() >= self.len {
            // SAFETY: the allocations are distinct, and both have room for `len` elements. After
            // the swap the copies are counted and the originals are not.
            unsafe { self.start().copy_to_nonoverlapping(other.start(), self.len) };
            mem::swap(&mut self.memory, &mut other.memory);
        }
        other
    }

    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.memory.transfer(heir);
    }

    #[inline]
    fn start(&self) -> NonNull<T> {
        self.memory.start().cast()
    }
}

impl<T> Default for PoolVec<T> {
    fn default() -> Self {
        Self { memory: Allocation::empty::<T>(), len: 0, elements: PhantomData }
    }
}

impl<T> Deref for PoolVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialized.
        unsafe { slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }
}

impl<T> DerefMut for PoolVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` elements are initialized.
        unsafe { slice::from_raw_parts_mut(self.start().as_ptr(), self.len) }
    }
}

impl<T> Drop for PoolVec<T> {
    fn drop(&mut self) {
        self.truncate(0);
    }
}
