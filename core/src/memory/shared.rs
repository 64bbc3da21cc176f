//! A reference-counted pointer that needs no global allocator.

#![allow(unsafe_code)]

use core::{alloc::Layout, mem::ManuallyDrop, ops::Deref, ptr::NonNull};

use super::{
    Pool,
    sync::{AtomicUsize, Ordering},
};
use crate::{
    Allocator,
    error::{Error, Result},
};

/// Where a [`Shared`] gets its memory.
///
/// # Safety
///
/// `take` returns memory that fits the layout and stays valid, wherever the source is moved, until
/// it is given back.
pub(crate) unsafe trait MemorySource: Send + Sync + 'static {
    fn take(&self, layout: Layout) -> Result<NonNull<u8>>;

    /// # Safety
    ///
    /// `memory` came from this source with `layout`, and is not used again.
    unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout);
}

/// A type-erased allocator that lives in its own memory.
pub(crate) type AnyAllocator = Shared<dyn Allocator + Send + Sync>;

// SAFETY: `Allocator` promises the same.
unsafe impl MemorySource for AnyAllocator {
    fn take(&self, layout: Layout) -> Result<NonNull<u8>> {
        take_from(&**self, layout)
    }

    unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise is the one that `deallocate` asks for.
        unsafe { self.deallocate(memory, layout) }
    }
}

/// The source of the block that holds the allocator itself.
struct OwnSource<A>(A);

// SAFETY: `Allocator` promises the same, moves included.
unsafe impl<A: Allocator + Send + Sync + 'static> MemorySource for OwnSource<A> {
    fn take(&self, layout: Layout) -> Result<NonNull<u8>> {
        take_from(&self.0, layout)
    }

    unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise is the one that `deallocate` asks for.
        unsafe { self.0.deallocate(memory, layout) }
    }
}

pub(super) fn take_from(allocator: &dyn Allocator, layout: Layout) -> Result<NonNull<u8>> {
    let refused = Error::AllocatorRefused { requested: layout.size() };
    allocator.allocate_zeroed(layout).map(NonNull::cast).or(Err(refused))
}

/// A count this high can only come from forgotten clones. It then sticks, and the block leaks.
const SATURATED: usize = usize::MAX / 2;
const STUCK: usize = SATURATED + SATURATED / 2;

struct Header {
    references: AtomicUsize,
    destroy: unsafe fn(NonNull<Header>),
}

// Counting is not generic and not inlined: copies of it at every clone and drop would fill flash.
impl Header {
    #[inline(never)]
    fn retain(&self) {
        if self.references.fetch_add(1, Ordering::Relaxed) >= SATURATED {
            self.references.store(STUCK, Ordering::Relaxed);
        }
    }

    /// # Safety
    ///
    /// The caller gives up one of the block's references, and does not use the block again.
    #[inline(never)]
    unsafe fn release(header: NonNull<Self>) {
        // SAFETY: the caller's reference keeps the block alive.
        let this = unsafe { header.as_ref() };
        let before = this.references.fetch_sub(1, Ordering::Release);
        if before >= SATURATED {
            this.references.store(STUCK, Ordering::Relaxed);
        } else if before == 1 {
            // Orders every other owner's last use before the destruction. A fence would too, but
            // ThreadSanitizer does not see fences, and would report a race.
            this.references.load(Ordering::Acquire);
            // SAFETY: this was the last pointer, and `destroy` belongs to the block's type.
            unsafe { (this.destroy)(header) }
        }
    }
}

#[repr(C)]
struct Block<T, H> {
    header: Header,
    source: H,
    value: T,
}

impl<T: Send + Sync + 'static, H: MemorySource> Block<T, H> {
    /// # Safety
    ///
    /// `header` starts a `Self` made by [`Uninit::fill`], and nothing else refers to it.
    unsafe fn destroy(header: NonNull<Header>) {
        let block = header.cast::<Self>().as_ptr();
        // SAFETY: the block is live and ours alone. The source moves out, so that it outlives the
        // memory that it frees, and the value is dropped once, before that.
        unsafe {
            let source = (&raw const (*block).source).read();
            (&raw mut (*block).value).drop_in_place();
            source.give_back(header.cast(), Layout::new::<Self>());
        }
    }
}

/// The memory of a [`Shared`] that has no value yet. Taking it first keeps a large value off the
/// stack during the request, which may make a consumer spill.
// Invariant: `block` came from `source`, and is not initialized.
pub(crate) struct Uninit<T, H: MemorySource = Pool> {
    block: NonNull<Block<T, H>>,
    source: H,
}

impl<T: Send + Sync + 'static, H: MemorySource> Uninit<T, H> {
    #[inline]
    pub(crate) fn new(source: H) -> Result<Self> {
        Ok(Self { block: source.take(Layout::new::<Block<T, H>>())?.cast(), source })
    }

    #[inline]
    pub(crate) fn share(self, value: T) -> Shared<T> {
        self.fill(value).project(|block| &block.value)
    }

    #[inline]
    fn fill(self, value: T) -> Shared<Block<T, H>> {
        let uninit = ManuallyDrop::new(self);
        let header = Header { references: AtomicUsize::new(1), destroy: Block::<T, H>::destroy };
        // SAFETY: the memory fits a block, and the source moves out of an `Uninit` that is never dropped.
        unsafe {
            uninit.block.write(Block { header, source: (&raw const uninit.source).read(), value })
        };
        Shared { header: uninit.block.cast(), value: uninit.block }
    }
}

impl<T, H: MemorySource> Drop for Uninit<T, H> {
    fn drop(&mut self) {
        // SAFETY: the memory came from this source with this layout, and holds nothing.
        unsafe { self.source.give_back(self.block.cast(), Layout::new::<Block<T, H>>()) }
    }
}

/// Like `Arc<T>`, with fallible allocation.
///
/// # Invariants
///
/// - `header` starts a live [`Block`], whose count includes this pointer.
/// - `value` can be borrowed for as long as that block lives.
/// - The block's contents are `Send + Sync + 'static`, and nobody borrows them mutably.
pub(crate) struct Shared<T: ?Sized> {
    header: NonNull<Header>,
    value: NonNull<T>,
}

// SAFETY: it gives out only `&T`, and any thread may destroy the block, which is `Send`.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

impl AnyAllocator {
    /// Moves `allocator` into its own memory, and says how many bytes that took.
    pub(super) fn of<A: Allocator + Send + Sync + 'static>(allocator: A) -> Result<(Self, usize)> {
        let block = Uninit::new(OwnSource(allocator))?.fill(());
        let allocator = block.project(|block| &block.source.0 as &(dyn Allocator + Send + Sync));
        Ok((allocator, size_of::<Block<(), OwnSource<A>>>()))
    }
}

impl<T: Send + Sync + 'static> Shared<T> {
    #[inline]
    pub(crate) fn new(value: T, source: &(impl MemorySource + Clone)) -> Result<Self> {
        Ok(Uninit::new(source.clone())?.share(value))
    }

    /// The bytes that `new` takes from a source of type `H`.
    pub(crate) const fn bytes_in<H>() -> usize {
        size_of::<Block<T, H>>()
    }
}

impl<T: ?Sized> Shared<T> {
    /// Points at a part of the value, or at the value as a trait object.
    pub(crate) fn project<U: ?Sized>(self, part: impl FnOnce(&T) -> &U) -> Shared<U> {
        let value = NonNull::from(part(&self));
        Shared { header: ManuallyDrop::new(self).header, value }
    }

    pub(crate) fn is_unique(&self) -> bool {
        self.header().references.load(Ordering::Acquire) == 1
    }

    pub(crate) fn same_block<U: ?Sized>(&self, other: &Shared<U>) -> bool {
        self.header == other.header
    }

    fn header(&self) -> &Header {
        // SAFETY: the block is live.
        unsafe { self.header.as_ref() }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `self` keeps the block alive, and with it the value.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.header().retain();
        Self { header: self.header, value: self.value }
    }
}

impl<T: ?Sized> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this pointer has one of the references, and is not used again.
        unsafe { Header::release(self.header) }
    }
}
