//! Locking and waiting under a preemptive scheduler, where spinning wastes the holder's time.

use std::{
    ptr,
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use spillmap::HostLock;

/// A [`HostLock`] whose waiters sleep.
#[derive(Debug, Default)]
pub struct SleepingLock(Mutex<()>);

impl HostLock for SleepingLock {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        let _held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        section();
    }
}

/// Yields at first, since most waits end with the holder's call, and then sleeps ever longer.
pub(crate) fn pause(attempts: u32) {
    match attempts.checked_sub(16) {
        None => thread::yield_now(),
        Some(sleeps) => thread::sleep(Duration::from_micros(20) * sleeps.clamp(1, 250)),
    }
}

/// A number that no other running thread has.
pub(crate) fn thread_id() -> usize {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| ptr::from_ref(place).addr())
}
