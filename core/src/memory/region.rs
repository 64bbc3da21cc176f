//! An allocator over memory that the caller supplies, for hosts that have no heap.

#![allow(unsafe_code)]

use core::{alloc::Layout, fmt, mem::MaybeUninit, ptr::NonNull};

use super::{
    gaps::{Gaps, Side},
    lock::{Guarded, HostLock, SpinLock},
};
use crate::{AllocError, Allocator};

/// Blocks below this size are taken from the region's high end, and the others from its low end.
/// Handles and lists outlive the pages around them, and among those they would keep gaps apart.
const SMALL_BYTES: usize = 1 << 10;

/// An allocator over one fixed range of memory. It frees and coalesces.
///
/// A block has no header, and is rounded up to 16 bytes, or more in a region of 64 GiB or more. Each
/// call takes the lock once, and its time is bounded by the logarithm of the region's size, however
/// many blocks are live. Gaps can make it refuse a large block though as many bytes are free; an
/// operator then spills, as it does at its pool's limit.
///
/// Give a pool the region itself, or a `&'static Region` to go on using it elsewhere.
///
/// ```
/// use core::mem::MaybeUninit;
/// use spillmap::{Pool, Region};
///
/// // A kernel would pass a static, or a range from its memory map.
/// let memory = vec![MaybeUninit::uninit(); 1 << 20].leak();
/// let region = Region::new(memory);
/// let pool = Pool::builder(region.pool_limit(), 0x5eed).build(region)?;
/// assert!((900_000..1_000_000).contains(&pool.limit()));
/// # Ok::<(), spillmap::Error>(())
/// ```
pub struct Region<L: HostLock = SpinLock> {
    heap: Guarded<Heap, L>,
}

/// # Invariants
///
/// Each unit from `base` on is in one live block or in one of `gaps`, of which no two touch.
struct Heap {
    base: NonNull<u8>,
    unit_bytes: usize,
    gaps: Gaps,
    free_units: u32,
}

// SAFETY: it owns plain memory.
unsafe impl Send for Heap {}

impl Heap {
    fn new(memory: &'static mut [MaybeUninit<u8>]) -> Self {
        // Units are numbered in 32 bits.
        let least_bytes = (memory.len() as u64 >> 32) as usize + 1;
        let unit_bytes = least_bytes.next_power_of_two().max(Gaps::MIN_UNIT_BYTES);
        let skipped = (memory.as_ptr().addr().wrapping_neg() % unit_bytes).min(memory.len());
        let memory = &mut memory[skipped..];
        let units = (memory.len() / unit_bytes) as u32;
        let base = NonNull::from(memory).cast();
        // SAFETY: the memory is ours for ever, and each unit is aligned to its size.
        let gaps = unsafe { Gaps::new(base, unit_bytes, units) };
        Self { base, unit_bytes, gaps, free_units: units }
    }

    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let len = u32::try_from(layout.size().div_ceil(self.unit_bytes)).ok()?;
        let align = u32::try_from(layout.align().div_ceil(self.unit_bytes)).ok()?;
        let side = if layout.size() < SMALL_BYTES { Side::High } else { Side::Low };
        let base_unit = (self.base.addr().get() / self.unit_bytes) as u32;
        // The nearest gap that is long enough may be too short once the block is aligned.
        let (gap, start) = [len, len.saturating_add(align - 1)].into_iter().find_map(|least| {
            let gap = self.gaps.nearest(side, least)?;
            let past_boundary = |unit: u32| base_unit.wrapping_add(unit) % align;
            let last = gap.end - len;
            let start = match side {
                Side::Low => gap.start.checked_add((align - past_boundary(gap.start)) % align)?,
                Side::High => last.checked_sub(past_boundary(last))?,
            };
            (gap.start..=last).contains(&start).then_some((gap, start))
        })?;
        self.gaps.remove(gap.start);
        self.free_units -= len;
        // SAFETY: the three parts were one gap, which has just been removed.
        unsafe {
            self.gaps.insert(gap.start..start);
            self.gaps.insert(start + len..gap.end);
            Some(self.base.add(start as usize * self.unit_bytes))
        }
    }

    /// # Safety
    ///
    /// `block` and `bytes` are those of a live block, which is not used again.
    unsafe fn deallocate(&mut self, block: NonNull<u8>, bytes: usize) {
        let start = ((block.addr().get() - self.base.addr().get()) / self.unit_bytes) as u32;
        let len = bytes.div_ceil(self.unit_bytes) as u32;
        self.free_units += len;
        let end = self.gaps.remove(start + len).unwrap_or(start + len);
        let start = self.gaps.ending_at(start).unwrap_or(start);
        self.gaps.remove(start);
        // SAFETY: this is the block, and the gaps beside it that have just been removed.
        unsafe { self.gaps.insert(start..end) };
    }
}

impl Region {
    /// Takes over `memory`, under a plain spin lock.
    pub fn new(memory: &'static mut [MaybeUninit<u8>]) -> Self {
        Self::with_lock(memory, SpinLock)
    }
}

impl<L: HostLock> Region<L> {
    /// Takes over `memory`, under the host's lock. Any length and alignment will do.
    pub fn with_lock(memory: &'static mut [MaybeUninit<u8>], lock: L) -> Self {
        Self { heap: Guarded::new(Heap::new(memory), lock) }
    }

    /// The bytes that are in no block. They need not be contiguous.
    pub fn free_bytes(&self) -> usize {
        self.heap.with(|heap| heap.free_units as usize * heap.unit_bytes)
    }

    /// A limit for a pool that is to have all of the free bytes. It leaves an eighth of them for the
    /// gaps between blocks.
    pub fn pool_limit(&self) -> usize {
        self.free_bytes() / 8 * 7
    }
}

// SAFETY: the heap hands out disjoint parts of memory that is ours for ever, and does not move when
// the region does.
unsafe impl<L: HostLock> Allocator for Region<L> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0));
        }
        let start = self.heap.with(|heap| heap.allocate(layout));
        Ok(NonNull::slice_from_raw_parts(start.ok_or(AllocError)?, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() != 0 {
            // SAFETY: the caller is done with a block that the heap gave for this size.
            self.heap.with(|heap| unsafe { heap.deallocate(start, layout.size()) });
        }
    }
}

impl<L: HostLock> fmt::Debug for Region<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("free_bytes", &self.free_bytes()).finish()
    }
}
