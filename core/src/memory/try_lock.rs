//! The lock of a consumer's cell. It can only be tried: how to wait is the host's choice.

#![allow(unsafe_code)]

use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use super::sync::{AtomicUsize, Ordering};

const WRITER: usize = usize::MAX;

/// # Invariants
///
/// `holders` is [`WRITER`] while a [`WriteGuard`] exists, and otherwise the number of reads that
/// are under way.
pub(crate) struct TryLock<T: ?Sized> {
    holders: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: a writer is alone, so the value only moves between threads. Reads ask for `T: Sync`.
unsafe impl<T: ?Sized + Send> Sync for TryLock<T> {}

impl<T> TryLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { holders: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    pub(crate) fn into_inner(self) -> T {
        self.value.into_inner()
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: ?Sized> TryLock<T> {
    #[inline]
    pub(crate) fn try_write(&self) -> Option<WriteGuard<'_, T>> {
        self.holders.compare_exchange(0, WRITER, Ordering::Acquire, Ordering::Relaxed).ok()?;
        Some(WriteGuard { lock: self, borrow: PhantomData })
    }

    /// Whether a write would fail, which may have changed by the time that the caller acts.
    pub(super) fn is_locked(&self) -> bool {
        self.holders.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn try_read(&self) -> Option<ReadGuard<'_, T>>
    where
        T: Sync,
    {
        let one_more = |holders: usize| (holders < WRITER - 1).then(|| holders + 1);
        self.holders.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more).ok()?;
        Some(ReadGuard { lock: self })
    }
}

pub(crate) struct WriteGuard<'a, T: ?Sized> {
    lock: &'a TryLock<T>,
    /// Makes the guard `Sync` only if `T` is.
    borrow: PhantomData<&'a mut T>,
}

impl<T: ?Sized> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard is the only holder.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only holder.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        self.lock.holders.store(0, Ordering::Release);
    }
}

pub(crate) struct ReadGuard<'a, T: ?Sized> {
    lock: &'a TryLock<T>,
}

impl<T: ?Sized> Deref for ReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no writer exists while this guard is counted, and `try_read` saw `T: Sync`.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for ReadGuard<'_, T> {
    fn drop(&mut self) {
        self.lock.holders.fetch_sub(1, Ordering::Release);
    }
}
