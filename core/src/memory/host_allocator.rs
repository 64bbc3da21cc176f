//! An allocator over a host's own pair of functions.

#![allow(unsafe_code)]

use core::{alloc::Layout, ptr::NonNull};

use crate::{AllocError, Allocator};

/// An allocator over a host's two functions, such as those of a global allocator, or wrappers of
/// `kvmalloc` and `kvfree`.
///
/// ```
/// use spillmap::{HostAllocator, Pool};
///
/// // SAFETY: these are the global allocator's functions, which any thread may call.
/// let heap = unsafe { HostAllocator::new(std::alloc::alloc, std::alloc::dealloc) };
/// let pool = Pool::builder(1 << 20, 0x5eed).build(heap)?;
/// assert_eq!(pool.page(1000)?.len(), 1000);
/// # Ok::<(), spillmap::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct HostAllocator {
    allocate: unsafe fn(Layout) -> *mut u8,
    free: unsafe fn(*mut u8, Layout),
}

impl HostAllocator {
    /// `allocate` refuses a block by returning null, and is never asked for an empty one. `free` gets
    /// the block's own layout. A pool calls neither under its [lock](crate::HostLock), so they may
    /// sleep.
    ///
    /// # Safety
    ///
    /// Both can be called from any thread. A block from `allocate` has the layout's size and
    /// alignment, and nothing else uses it until it is given to `free`.
    pub const unsafe fn new(
        allocate: unsafe fn(Layout) -> *mut u8,
        free: unsafe fn(*mut u8, Layout),
    ) -> Self {
        Self { allocate, free }
    }
}

// SAFETY: the caller of `new` has promised that blocks are valid until they are freed, and every
// copy calls the same functions.
unsafe impl Allocator for HostAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = match layout.size() {
            0 => Some(layout.dangling_ptr()),
            // SAFETY: the size is not 0.
            _ => NonNull::new(unsafe { (self.allocate)(layout) }),
        };
        Ok(NonNull::slice_from_raw_parts(start.ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() != 0 {
            // SAFETY: no block is longer than was asked, so this is the layout that it was made with.
            unsafe { (self.free)(start.as_ptr(), layout) }
        }
    }
}
