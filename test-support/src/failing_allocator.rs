//! An allocator that counts, checks every free, and refuses when told to.

#![allow(unsafe_code)]

use std::{
    alloc::Layout,
    collections::HashMap,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use allocator_api2::alloc::Global;
use spillmap::{AllocError, Allocator};

use crate::Faults;

/// The global allocator, with counts of its bytes and refusals on demand. Clones share both.
#[derive(Clone, Debug, Default)]
pub struct FailingAllocator(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    faults: Faults,
    counts: Mutex<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    live: HashMap<usize, Layout>,
    bytes: usize,
    peak: usize,
    budget: Option<usize>,
    refusals: usize,
}

impl FailingAllocator {
    /// Which allocations are refused.
    pub fn faults(&self) -> &Faults {
        &self.0.faults
    }

    /// Refuses whatever would take the live bytes past `bytes`.
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.0.counts.lock().unwrap().budget = bytes;
    }

    /// How many allocations have been refused, by the plan or by the budget.
    pub fn refusals(&self) -> usize {
        self.0.counts.lock().unwrap().refusals
    }

    /// The bytes that have not been freed.
    pub fn live_bytes(&self) -> usize {
        self.0.counts.lock().unwrap().bytes
    }

    /// The most bytes that were live at once.
    pub fn peak_bytes(&self) -> usize {
        self.0.counts.lock().unwrap().peak
    }
}

// SAFETY: every block is one of `Global`'s.
unsafe impl Allocator for FailingAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let mut counts = self.0.counts.lock().unwrap();
        let bytes = counts.bytes + layout.size();
        if self.0.faults.next_fails() || counts.budget.is_some_and(|budget| bytes > budget) {
            counts.refusals += 1;
            return Err(AllocError);
        }
        let block = Global.allocate(layout)?;
        if layout.size() > 0 {
            counts.live.insert(block.addr().get(), layout);
        }
        (counts.bytes, counts.peak) = (bytes, counts.peak.max(bytes));
        Ok(block)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        let mut counts = self.0.counts.lock().unwrap();
        if layout.size() > 0 {
            assert_eq!(counts.live.remove(&start.addr().get()), Some(layout), "a bad free");
        }
        counts.bytes -= layout.size();
        // SAFETY: it is live, and came from `Global` with this layout.
        unsafe { Global.deallocate(start, layout) }
    }
}
