//! Raw memory that is charged to a pool, and [`Page`], its safe form.

#![allow(unsafe_code)]

use core::{
    alloc::Layout,
    fmt,
    num::NonZero,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

use super::{
    Pool, Request,
    shared::{MemorySource, take_from},
};
use crate::error::{Error, Result};

// SAFETY: the memory comes from the pool's allocator, which every handle keeps alive.
unsafe impl MemorySource for Pool {
    fn take(&self, layout: Layout) -> Result<NonNull<u8>> {
        take(self, layout, Request::Required)
    }

    #[inline(never)]
    unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: by the caller's promise it came from `take`, and so from this allocator.
        unsafe { self.account.root.allocator.give_back(memory, layout) };
        // Only now, so that the allocator never holds more than is charged.
        self.uncharge(layout.size());
    }
}

fn take(pool: &Pool, layout: Layout, request: Request) -> Result<NonNull<u8>> {
    pool.charge_for(layout.size(), request, || take_from(&*pool.account.root.allocator, layout))
}

/// Memory that starts zeroed, and returns to its pool on drop.
///
/// # Invariants
///
/// `start` is aligned for `layout`. With a pool, it owns `layout.size()` bytes from that pool's
/// allocator, which are charged to it. Without one the size is 0.
pub(super) struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
    pool: Option<Pool>,
}

// SAFETY: it owns plain memory, and `Pool` is `Send + Sync`.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub(super) fn empty<T>() -> Self {
        Self { start: NonNull::<T>::dangling().cast(), layout: Layout::new::<[T; 0]>(), pool: None }
    }

    pub(super) fn new(pool: &Pool, bytes: usize, align: usize, request: Request) -> Result<Self> {
        let layout = Layout::from_size_align(bytes, align)
            .or(Err(Error::AllocatorRefused { requested: bytes }))?;
        if bytes == 0 {
            let start =
                NonNull::without_provenance(NonZero::new(align).unwrap_or(NonZero::<usize>::MIN));
            return Ok(Self { start, layout, pool: None });
        }
        Ok(Self { start: take(pool, layout, request)?, layout, pool: Some(pool.clone()) })
    }

    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.layout.size()
    }

    /// Moves the charge to `heir`, if that is a handle of the same pool.
    pub(super) fn transfer(&mut self, heir: &Pool) {
        if let Some(pool) = &mut self.pool
            && pool.move_charge(heir, self.layout.size())
        {
            *pool = heir.clone();
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            // SAFETY: we own the memory, and `transfer` never leaves its allocator.
            unsafe { pool.give_back(self.start, self.layout) }
        }
    }
}

/// A type that a page can be viewed as an array of.
///
/// # Safety
///
/// It has no padding, every bit pattern is a value, and its size is not 0.
pub(crate) unsafe trait Plain: Copy {}

// SAFETY: it is an integer.
unsafe impl Plain for u64 {}

// SAFETY: it is an integer.
unsafe impl Plain for u16 {}

/// The part of a page that `bytes` is, as an array. It must start at a multiple of `T`'s size.
#[inline]
pub(crate) fn cast_mut<T: Plain>(bytes: &mut [u8]) -> &mut [T] {
    // SAFETY: any bytes are a `T`, and a `T` has no padding to leave bytes uninitialized.
    let (before, items, _) = unsafe { bytes.align_to_mut() };
    debug_assert!(before.is_empty());
    items
}

#[repr(align(64))]
struct CacheLine;

/// Bytes from a [`Pool`], charged to it until they are dropped.
///
/// A page starts zeroed, and aligned to 64 bytes. The default page is empty.
// Invariants: every byte is initialized, and the alignment is at least a cache line's.
pub struct Page(Allocation);

impl Page {
    pub(crate) fn new(pool: &Pool, bytes: usize, request: Request) -> Result<Self> {
        Self::aligned(pool, bytes, 1, request)
    }

    pub(crate) fn aligned(
        pool: &Pool,
        bytes: usize,
        align: usize,
        request: Request,
    ) -> Result<Self> {
        Allocation::new(pool, bytes, align.max(align_of::<CacheLine>()), request).map(Self)
    }

    /// Makes the page at least `bytes` long, and keeps its contents. A refusal changes nothing.
    pub(crate) fn grow(&mut self, pool: &Pool, bytes: usize, request: Request) -> Result<()> {
        if bytes > self.len() {
            let mut larger = Self::aligned(pool, bytes, self.0.layout.align(), request)?;
            larger[..self.len()].copy_from_slice(self);
            *self = larger;
        }
        Ok(())
    }

    pub(crate) fn transfer(&mut self, heir: &Pool) {
        self.0.transfer(heir);
    }

    #[inline]
    pub(crate) fn view<T: Plain>(&self) -> &[T] {
        const { assert!(align_of::<T>() <= align_of::<CacheLine>()) };
        // SAFETY: the bytes are ours, initialized and aligned, and any bytes are a `T`.
        unsafe { slice::from_raw_parts(self.0.start.cast().as_ptr(), self.len() / size_of::<T>()) }
    }

    #[inline]
    pub(crate) fn view_mut<T: Plain>(&mut self) -> &mut [T] {
        let len = self.view::<T>().len();
        // SAFETY: as in `view`, and a `T` has no padding to leave bytes uninitialized.
        unsafe { slice::from_raw_parts_mut(self.0.start.cast().as_ptr(), len) }
    }
}

impl Default for Page {
    fn default() -> Self {
        Self(Allocation::empty::<CacheLine>())
    }
}

impl Deref for Page {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are ours and initialized.
        unsafe { slice::from_raw_parts(self.0.start.as_ptr(), self.0.len()) }
    }
}

impl DerefMut for Page {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are ours and initialized.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len()) }
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page").field("len", &self.len()).finish_non_exhaustive()
    }
}
