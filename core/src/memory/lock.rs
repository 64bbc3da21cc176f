//! The host's lock, and the data that it guards.

use super::sync::Mutex;

/// The host's way to run a short critical section, such as with interrupts masked.
///
/// Sections do no I/O, allocate nothing, call no callback and never nest. The data has a spin lock
/// of its own inside this one, so a lock that fails to exclude is slow but not unsound, and on a
/// kernel it is enough to mask interrupts or preemption.
pub trait HostLock: Send + Sync + 'static {
    /// Runs `section` once, with the lock held.
    fn with_lock(&self, section: &mut dyn FnMut());
}

/// The default [`HostLock`]: waiters spin, and interrupts stay as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpinLock;

impl HostLock for SpinLock {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        section();
    }
}

/// A value that is reached only under a host's lock.
pub(crate) struct Guarded<T, L> {
    value: Mutex<T>,
    lock: L,
}

impl<T, L: HostLock> Guarded<T, L> {
    pub(crate) fn new(value: T, lock: L) -> Self {
        Self { value: Mutex::new(value), lock }
    }

    /// Runs `section`, which must not allocate, free, do I/O, wake a task or take another such
    /// lock. Whatever must be dropped is returned from it.
    #[inline(never)] // Its locals would stay in every caller's frame.
    pub(crate) fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        let mut call = Call { section: Some(section), result: None };
        loop {
            self.run(&mut call);
            if let Some(result) = call.result {
                return result;
            }
        }
    }

    /// Runs `section` once. All sections share this code, which saves flash.
    #[inline(never)]
    fn run(&self, section: &mut dyn Section<T>) {
        let mut section = Some(section);
        let mut run_once = || {
            if let Some(section) = section.take() {
                self.value.with(|value| section.run(value));
            }
        };
        self.lock.with_lock(&mut run_once);
        // The host may have broken its contract and skipped the section. The spin lock is enough.
        run_once();
    }

    /// Runs `section` under the spin lock alone, for when the host's lock has panicked.
    pub(super) fn without_host_lock(&self, section: impl FnOnce(&mut T)) {
        self.value.with(section);
    }

    pub(crate) fn lock(&self) -> &L {
        &self.lock
    }
}

/// A section of any type. A `dyn FnMut` would do, but its vtable links a second copy of the closure.
trait Section<T> {
    fn run(&mut self, value: &mut T);
}

struct Call<F, R> {
    section: Option<F>,
    result: Option<R>,
}

impl<T, F: FnOnce(&mut T) -> R, R> Section<T> for Call<F, R> {
    fn run(&mut self, value: &mut T) {
        self.result = self.section.take().map(|section| section(value));
    }
}

/// Runs a closure when it is dropped, so also when a callback panics.
pub(super) struct Finally<F: FnMut()>(pub(super) F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
