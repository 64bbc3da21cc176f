//! Carves blocks from large mappings, and keeps little more resident than is in use.
//!
//! This is what `spillmap-mmap` and `spillmap-hugepage` share; depend on those instead. Each
//! supplies a [`Backing`], which says how address space gets memory and loses it, and wraps a
//! [`Carver`], which decides when.
//!
//! Free space is tracked on the global heap, at about 200 bytes for each gap between live blocks,
//! so that a free page is never touched. A carver cannot be the global allocator.

#![cfg(unix)]
#![doc(hidden)]
#![allow(unsafe_code)]
#![warn(missing_debug_implementations, unreachable_pub)]

mod arena;
mod file;
mod mapping;
mod ranges;
mod registry;

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use spillmap::{AllocError, Allocator, Backend};

use arena::Arena;
pub use file::unnamed_file;
pub use mapping::{Mapping, system_page_bytes};
use registry::Registered;

/// Where a [`Carver`] gets its memory. Ranges are offsets into a mapping, at addresses that are
/// multiples of [`page_bytes`](Self::page_bytes).
///
/// # Safety
///
/// A committed range can be read and written without a signal, and nothing else changes it, until
/// it is released. It starts as zeroes. Both sizes are constant powers of two, no less than the
/// system's page, and the stride is no less than the page. A mapping is as long as was asked,
/// starts on a page, and shares no memory with another.
pub unsafe trait Backing: Send + 'static {
    /// Whether the memory is a mapped file.
    const IS_FILE: bool = false;

    /// The least that can be committed or released.
    fn page_bytes(&self) -> usize;

    /// What is best committed and released whole: a multiple of the page.
    fn stride_bytes(&self) -> usize {
        self.page_bytes()
    }

    /// Maps `bytes` of address space, with nothing committed.
    ///
    /// # Errors
    ///
    /// The system's, if it has no room.
    fn map(&mut self, bytes: usize) -> io::Result<Mapping>;

    /// Secures memory for a range that has none.
    ///
    /// # Errors
    ///
    /// The system's, if it has too little. The carver then releases the range.
    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()>;

    /// Gives a range's memory back to the system.
    ///
    /// # Errors
    ///
    /// The system's. The range must then still be committed.
    ///
    /// # Safety
    ///
    /// Nothing in the range is in use.
    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()>;

    /// Gives back a mapping that holds no block.
    fn unmap(&mut self, mapping: Mapping) {
        drop(mapping);
    }
}

/// An allocator over a [`Backing`]. Clones are the same allocator.
///
/// Blocks are rounded up to 64 bytes. Freed memory is reused first. Before more is committed, free
/// pages go back until the total is within one stride and 512 KiB of the most that was ever in use
/// at once. Only a page that holds a live byte cannot go back.
pub struct Carver<B: Backing>(Arc<Locked<B>>);

struct Locked<B>(Mutex<Arena<B>>);

impl<B: Backing> Locked<B> {
    fn arena(&self) -> MutexGuard<'_, Arena<B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The arena, unless a panic left it half changed or a fork left its mappings behind. It could
    /// then hand out or release a live block, so it allocates and frees nothing more.
    fn intact_arena(&self) -> Option<MutexGuard<'_, Arena<B>>> {
        self.0.lock().ok().filter(|arena| !arena.is_lost())
    }
}

impl<B: Backing> Backend for Locked<B> {
    fn is_file(&self) -> bool {
        B::IS_FILE
    }
}

impl<B: Backing> Registered for Locked<B> {
    fn owns(&self, address: usize) -> bool {
        self.arena().owns(address)
    }
}

impl<B: Backing> Carver<B> {
    /// Makes an allocator that holds nothing yet.
    pub fn new(backing: B) -> Self {
        let locked = Arc::new(Locked(Mutex::new(Arena::new(backing))));
        registry::register(Arc::<Locked<B>>::downgrade(&locked));
        Self(locked)
    }

    /// Refuses any later request that would take the committed total over `bytes`, and trims if it
    /// is over already.
    pub fn set_max_committed_bytes(&self, bytes: usize) {
        let Some(mut arena) = self.0.intact_arena() else { return };
        arena.max_committed_bytes = bytes;
        if arena.committed_bytes() > bytes {
            arena.trim();
        }
    }

    /// The bytes that have memory behind them, in use or free.
    pub fn committed_bytes(&self) -> usize {
        self.0.arena().committed_bytes()
    }

    /// Gives back every free page, and forgets the peak.
    pub fn trim(&self) {
        if let Some(mut arena) = self.0.intact_arena() {
            arena.trim();
        }
    }

    /// Takes the reason for the latest refusal, which [`AllocError`] cannot carry.
    pub fn take_error(&self) -> Option<io::Error> {
        self.0.arena().last_error.take()
    }

    /// Returns a block, and the offsets outside which it is known to be zero.
    fn carve(&self, layout: Layout) -> Result<(NonNull<[u8]>, Range<usize>), AllocError> {
        let (start, dirty) = if layout.size() == 0 {
            (layout.dangling_ptr(), 0..0)
        } else {
            let mut arena = self.0.intact_arena().ok_or(AllocError)?;
            arena.allocate(layout).map_err(|error| {
                arena.last_error = Some(error);
                AllocError
            })?
        };
        let dirty = dirty.start.min(layout.size())..dirty.end.min(layout.size());
        Ok((NonNull::slice_from_raw_parts(start, layout.size()), dirty))
    }
}

impl<B: Backing> fmt::Debug for Carver<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Carver").field("committed_bytes", &self.committed_bytes()).finish()
    }
}

impl<B: Backing> Clone for Carver<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

// SAFETY: the arena hands out disjoint committed ranges, and neither releases nor unmaps one before
// it is freed. Clones share the arena, which lives until the last is dropped.
unsafe impl<B: Backing> Allocator for Carver<B> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Ok(self.carve(layout)?.0)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (block, dirty) = self.carve(layout)?;
        // SAFETY: `dirty` lies inside the block, which nobody else has yet.
        unsafe { block.cast::<u8>().add(dirty.start).write_bytes(0, dirty.len()) };
        Ok(block)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() != 0
            && let Some(mut arena) = self.0.intact_arena()
        {
            // SAFETY: the caller is done with a block of ours, which was exactly this long.
            unsafe { arena.deallocate(start, layout.size()) };
        }
    }
}
