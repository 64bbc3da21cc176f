//! Makes an allocator of a `Box` or an `Arc` of one, which `allocator-api2` does not.

#![allow(unsafe_code)]

use core::{alloc::Layout, ptr::NonNull};

use stable_deref_trait::StableDeref;

use crate::{AllocError, Allocator};

pub(super) struct Pointer<P>(pub(super) P);

// SAFETY: `StableDeref` promises that every call reaches the same allocator, wherever `P` is moved.
unsafe impl<P: StableDeref<Target: Allocator>> Allocator for Pointer<P> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.0.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.0.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(start, layout) }
    }
}
