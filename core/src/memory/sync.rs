//! The only import of atomics, so that loom or a port can replace them here. None is 64 bits wide.

#[cfg(not(any(loom, feature = "portable-atomic")))]
use core::sync::atomic;
#[cfg(loom)]
use loom::sync::atomic;
#[cfg(all(not(loom), feature = "portable-atomic"))]
use portable_atomic as atomic;

pub(crate) use atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering};
#[cfg(not(loom))]
pub(crate) use core::hint::spin_loop;
#[cfg(loom)]
pub(crate) use loom::hint::spin_loop;

/// A counter for a `static`, where loom's atomics cannot be.
#[cfg(loom)]
pub(crate) type StaticCounter = core::sync::atomic::AtomicUsize;
#[cfg(not(loom))]
pub(crate) type StaticCounter = AtomicUsize;

/// A spin lock for sections of a few instructions.
pub(crate) struct Mutex<T>(
    #[cfg(not(loom))] spin::mutex::SpinMutex<T>,
    #[cfg(loom)] loom::sync::Mutex<T>,
);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    pub(crate) fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        #[cfg(not(loom))]
        let mut guard = self.0.lock();
        #[cfg(loom)]
        let mut guard = self.0.lock().unwrap();
        section(&mut guard)
    }
}
