//! What a pool knows about the memory behind its allocator.
//!
//! A pool takes any [`Allocator`], and that trait says nothing about the memory. So the hosted
//! backends install a finder, and a new pool asks it who owns the pool's first block. Going by the
//! address finds a backend behind any reference, box or wrapper.

use spin::mutex::SpinMutex;

use super::Shared;
use crate::Allocator;

/// The source of an allocator's memory.
pub trait Backend: Send + Sync + 'static {
    /// Whether the memory is a mapped file, which the system may write to disk. Such a pool refuses
    /// to hold a key, or rows that are to be encrypted.
    fn is_file(&self) -> bool {
        false
    }
}

/// The backend of an allocator that no finder knows.
struct Unknown;

impl Backend for Unknown {}

/// Gives the backend that owns the memory in which its argument lies.
type Finder = for<'a> fn(&'a dyn Allocator) -> Option<&'a dyn Backend>;

static FINDER: SpinMutex<Finder> = SpinMutex::new(|_| None);

/// For `spillmap-carve`, which the hosted backends are built on.
#[doc(hidden)]
pub fn set_backend_finder(finder: Finder) {
    *FINDER.lock() = finder;
}

/// The backend of `allocator`, which lies in a block of its own memory.
pub(super) fn find(allocator: Shared<dyn Allocator + Send + Sync>) -> Shared<dyn Backend> {
    let finder = *FINDER.lock();
    allocator.project(|allocator| finder(allocator).unwrap_or(&Unknown))
}
