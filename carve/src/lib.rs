//! The allocator behind `spillmap-std`, `spillmap-mmap` and `spillmap-hugepage`. Depend on those:
//! nothing here is a stable API.
//!
//! Each backend supplies a [`Backing`], which says how address space gets memory and loses it, and
//! wraps a [`Carver`], which decides when.
//!
//! ```text
//! extent   |<------------------------ one mapping, 32 MiB ------------------------->|
//!          | block |slab| block |    free and warm    | block |    free and cold    |
//! pages    |<------------------- committed ------------------>|                     |
//! ```
//!
//! A block goes to the shortest warm gap that holds it, so freed memory is reused with no fault.
//! Otherwise cold pages are committed, after idle ones have been released to keep within the
//! limits. Blocks of up to 512 bytes share slabs.
//!
//! Free space is tracked on the global heap, so that a free page is never touched, and a carver
//! cannot be the global allocator. One mutex guards it all; blocks are faulted in and zeroed
//! outside that.

#![cfg(unix)]
#![doc(hidden)]
#![allow(unsafe_code)]
#![warn(missing_debug_implementations, unreachable_pub)]

mod anonymous;
mod arena;
mod backing;
mod file;
mod limits;
mod mapping;
mod process;
mod ranges;
mod registry;
mod slabs;

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, io};

use spillmap::{AllocError, Allocator, Backend, Refusal};

pub use anonymous::Anonymous;
use arena::{Arena, EXTENT_BYTES};
pub use backing::Backing;
pub use file::unnamed_file;
pub use mapping::{Mapping, system_page_bytes};
pub use process::process_id;

/// The size of the huge pages that are used.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A block with at least this many untouched bytes is faulted in with one call. A block of a huge
/// page or more is not, since it may never be used whole.
const PREFAULT_BYTES: usize = 16 << 10;

/// An allocator over a [`Backing`]. Clones are the same allocator.
pub struct Carver<B: Backing>(Arc<Shared<B>>);

/// What the clones of a carver share, and what a pool on it sees as its backend.
struct Shared<B> {
    name: String,
    arena: Mutex<Arena<B>>,
    last_error: Mutex<Option<io::Error>>,
}

impl<B: Backing> Shared<B> {
    /// The arena, unless a panic left it half changed or a fork left its mappings behind. Such an
    /// arena could hand out or release a live block, so it allocates and frees nothing more.
    fn intact_arena(&self) -> Option<MutexGuard<'_, Arena<B>>> {
        self.arena.lock().ok().filter(|arena| !arena.is_lost())
    }

    fn with_arena(&self, change: impl FnOnce(&mut Arena<B>)) {
        if let Some(mut arena) = self.intact_arena() {
            change(&mut arena);
        }
    }

    fn last_error(&self) -> MutexGuard<'_, Option<io::Error>> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B: Backing> Backend for Shared<B> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_file(&self) -> bool {
        B::IS_FILE
    }

    fn resident_bytes(&self) -> Option<usize> {
        Some(self.arena.lock().unwrap_or_else(PoisonError::into_inner).committed_bytes())
    }

    fn last_refusal(&self) -> Option<Refusal> {
        self.last_error().as_ref().map(|error| Refusal::new(error, error.raw_os_error()))
    }

    fn trim(&self) {
        self.with_arena(Arena::trim);
    }

    fn limit_changed(&self, old: usize, new: usize) {
        self.with_arena(|arena| {
            arena.limits.pool_limits += new as i128 - old as i128;
            arena.shed_excess();
        });
    }

    fn reservation_changed(&self, old: usize, new: usize) {
        self.with_arena(|arena| {
            arena.limits.pool_reservations += new as i128 - old as i128;
            arena.shed_excess();
        });
    }
}

impl<B: Backing> Carver<B> {
    /// Makes an allocator that holds nothing yet. A pool on it gives `name` as its backend's.
    pub fn new(name: impl Into<String>, backing: B) -> Self {
        Self(Arc::new_cyclic(|owner: &Weak<Shared<B>>| Shared {
            name: name.into(),
            arena: Mutex::new(Arena::new(backing, owner.clone())),
            last_error: Mutex::new(None),
        }))
    }

    /// Starts with no more address space than a pool of `limit` bytes needs.
    #[must_use]
    pub fn sized_for(self, limit: usize) -> Self {
        self.0.with_arena(|arena| arena.extent_bytes = 2 * limit.clamp(1, EXTENT_BYTES / 2));
        self
    }

    /// Refuses any later request that would take the committed total over `bytes`, and trims if it
    /// is over already.
    pub fn set_max_committed_bytes(&self, bytes: usize) {
        self.0.with_arena(|arena| {
            arena.limits.max_committed_bytes = bytes;
            if arena.committed_bytes() > bytes {
                arena.trim();
            }
        });
    }

    /// The bytes that have memory behind them, in use or free.
    pub fn committed_bytes(&self) -> usize {
        self.0.resident_bytes().unwrap_or_default()
    }

    /// Gives back every free page, and forgets the peak.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// Takes the reason for the latest refusal, which [`AllocError`] cannot carry.
    pub fn take_error(&self) -> Option<io::Error> {
        self.0.last_error().take()
    }

    /// Returns a block, and the offsets in it that may not be zero.
    fn carve(&self, layout: Layout) -> Result<(NonNull<[u8]>, Range<usize>), AllocError> {
        if layout.size() == 0 {
            return Ok((NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0), 0..0));
        }
        let placed = match self.0.intact_arena() {
            Some(mut arena) => arena.allocate(layout),
            None => Err(io::Error::other("the allocator did not survive a panic or a fork")),
        };
        let (start, dirty) = placed.map_err(|error| {
            *self.0.last_error() = Some(error);
            AllocError
        })?;
        let offset = |address: usize| address.saturating_sub(start.addr().get()).min(layout.size());
        let dirty = offset(dirty.start)..offset(dirty.end);
        if B::PREFAULTS && (dirty.len() + PREFAULT_BYTES..HUGE_PAGE_BYTES).contains(&layout.size())
        {
            mapping::prefault(start, layout.size());
        }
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
        if layout.size() != 0 {
            // SAFETY: the caller is done with a block of ours, which had exactly this layout.
            self.0.with_arena(|arena| unsafe { arena.deallocate(start.addr().get(), layout) });
        }
    }
}
