//! The spill store, at offsets that a query would take minutes to reach.

#![allow(unsafe_code)]

// The store is private, and a unit test would link all of DataFusion once more.
#[path = "../../src/resources/store.rs"]
mod source;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::Arc,
};

use datafusion::{execution::DiskManager, physical_plan::metrics::Count};
use source::{SpillCounts, TempStore};
use spillmap::SpillStore;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts each thread's allocations.
struct CountingHeap;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller meets the same requirements.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` took the block from the system, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn the_store_grows_without_allocating() {
    let manager = Arc::new(DiskManager::builder().build().unwrap());
    let counts = SpillCounts { files: Count::new(), bytes: Default::default() };
    let store = TempStore::new("test", Arc::clone(&manager), counts);
    // Making the file allocates.
    store.write_at(0, b"first").unwrap();
    let allocations = ALLOCATIONS.get();

    // Each write spans two chunks, which for a power of two are also the first two of a table.
    let ends: [u64; 7] = [64 << 30, 256 << 10, 1 << 30, 3 << 20, 512 << 10, 100 << 30, 1 << 20];
    for end in ends {
        store.write_at(end - 4, &end.to_be_bytes()).unwrap();
    }
    let read = |offset| {
        let mut bytes = [0xff; 8];
        store.read_at(offset, &mut bytes).unwrap();
        bytes
    };
    assert_eq!(ends.map(|end| read(end - 4)), ends.map(u64::to_be_bytes));
    assert_eq!(&read(0), b"first\0\0\0");
    assert_eq!([2 << 20, 65 << 30, u64::MAX - 8].map(read), [[0; 8]; 3]);

    assert_eq!(ALLOCATIONS.get(), allocations);
    assert!(store.failure().is_none());
    assert!(manager.used_disk_space() < 8 << 20, "gaps count towards the quota");
}
