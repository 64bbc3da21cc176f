//! Tells a forked child from its parent.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// The id of this process. Every read and write of a spill asks, so it costs no system call.
pub fn process_id() -> u32 {
    static ID: AtomicU32 = AtomicU32::new(0);
    extern "C" fn refresh() {
        ID.store(std::process::id(), Ordering::Relaxed);
    }
    static IS_REFRESHED: LazyLock<bool> = LazyLock::new(|| {
        refresh();
        // SAFETY: the handler makes only a call that is safe in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(refresh)) == 0 }
    });
    if *IS_REFRESHED { ID.load(Ordering::Relaxed) } else { std::process::id() }
}
