//! The allocator suite over the system heap, directly and as a host's pair of functions.

spillmap_test_support::allocator_suite!(with spillmap_std::Heap);

#[expect(unsafe_code, reason = "a host vouches for its functions")]
mod host_allocator {
    use std::alloc::{Layout, alloc, dealloc};

    use spillmap::HostAllocator;

    fn allocate(layout: Layout) -> *mut u8 {
        assert_ne!(layout.size(), 0);
        // SAFETY: the size is not 0.
        unsafe { alloc(layout) }
    }

    // SAFETY: these are the global allocator's functions.
    const HEAP: HostAllocator = unsafe { HostAllocator::new(allocate, dealloc) };

    spillmap_test_support::allocator_suite!(with HEAP);
}
