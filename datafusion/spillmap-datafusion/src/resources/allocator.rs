//! An allocator that asks DataFusion's pool before it allocates.

#![allow(unsafe_code)]

use std::{alloc::Layout, ptr::NonNull, sync::Arc};

use spillmap::{AllocError, Allocator};

use super::account::Account;

type Block = Result<NonNull<[u8]>, AllocError>;

pub(super) struct ChargedHeap {
    pub(super) heap: Box<dyn Allocator + Send + Sync>,
    pub(super) account: Arc<Account>,
}

impl ChargedHeap {
    fn charge(&self, layout: Layout, allocate: impl FnOnce() -> Block) -> Block {
        if !self.account.try_charge(layout.size()) {
            return Err(AllocError);
        }
        let block = allocate().inspect_err(|_| self.account.uncharge(layout.size()))?;
        // The heap may give more than was asked. The caller could then free the block with that
        // larger size, and uncharge more than was charged.
        Ok(NonNull::slice_from_raw_parts(block.cast(), layout.size()))
    }
}

// SAFETY: every block is the start of one of the heap's, and has the size that was asked of it. The
// heap is boxed, so it does not move.
unsafe impl Allocator for ChargedHeap {
    fn allocate(&self, layout: Layout) -> Block {
        self.charge(layout, || self.heap.allocate(layout))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Block {
        self.charge(layout, || self.heap.allocate_zeroed(layout))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from `heap`, and the caller promises that `layout` fits it.
        unsafe { self.heap.deallocate(start, layout) };
        self.account.uncharge(layout.size());
    }
}
