//! The system's memory, as an allocator that keeps to its pools' limits.

#![allow(unsafe_code)]

use std::{alloc::Layout, ptr::NonNull, sync::LazyLock};

use spillmap::{AllocError, Allocator};
use spillmap_carve::{Anonymous, Carver, HUGE_PAGE_BYTES};

/// The system's ordinary memory, in large mappings that blocks are carved from.
///
/// Freed memory is reused with no page fault. It goes back to the system when a pool's limit is
/// lowered or it reclaims, and wherever keeping it would pass the limit. Once 2 MiB are in use, it
/// asks Linux for transparent huge pages.
///
/// Every `Heap` is the same allocator, so pools that are built on it report their resident memory
/// together. [`pool`](crate::pool) gives each pool a heap of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heap;

static SHARED: LazyLock<Carver<Anonymous>> = LazyLock::new(new_heap);

/// A heap that holds nothing yet. A small job is spared the zeroing of a whole huge page.
pub(crate) fn new_heap() -> Carver<Anonymous> {
    Carver::new("heap", Anonymous::new(Some(HUGE_PAGE_BYTES)))
}

// SAFETY: every call goes to the one carver, which is never dropped.
unsafe impl Allocator for Heap {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        SHARED.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        SHARED.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { SHARED.deallocate(start, layout) }
    }
}
