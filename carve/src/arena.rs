//! Decides where each block goes, and which pages have memory behind them.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use crate::ranges::{Ranges, round_in, round_out};
use crate::{Backing, Mapping};

/// Blocks start and end on cache lines, so the usual alignments need no padding.
const QUANTUM_BYTES: usize = 64;
/// The address space mapped at a time, unless one block needs more.
const EXTENT_BYTES: usize = 32 << 20;
/// Free memory that may stay beyond the peak, so that small gaps cost no system calls.
const SLACK_BYTES: usize = 512 << 10;
/// What stays committed of the one empty extent that is kept. Without it, a block that comes and
/// goes at the edge of an extent would cost a mapping each time.
const SPARE_BYTES: usize = 2 << 20;

struct Extent {
    mapping: Mapping,
    /// The addresses carved from: whole strides, which stop short of the mapping's end so that
    /// the ranges of two extents never merge.
    span: Range<usize>,
    committed_bytes: usize,
}

impl Extent {
    fn offsets(&self, range: &Range<usize>) -> Range<usize> {
        let base = self.mapping.start().addr().get();
        range.start - base..range.end - base
    }
}

/// # Invariants
///
/// - Every address in an extent's span is either in one live block or in `free`.
/// - A page is committed whole or not at all, and every page of a live block is committed.
/// - `warm` is the committed part of `free`. The rest of `free` is called cold.
/// - `dirty` is the part of `warm` that may not be zero.
pub(crate) struct Arena<B> {
    backing: B,
    extents: BTreeMap<usize, Extent>,
    /// The start of the extent that was last kept though empty.
    spare: Option<usize>,
    free: Ranges,
    warm: Ranges,
    dirty: Ranges,
    used_bytes: usize,
    peak_bytes: usize,
    committed_bytes: usize,
    pub(crate) max_committed_bytes: usize,
    pub(crate) last_error: Option<io::Error>,
}

/// The extent of an address that lies in one.
fn extent_at(extents: &mut BTreeMap<usize, Extent>, address: usize) -> &mut Extent {
    extents.range_mut(..=address).next_back().expect("every range lies in an extent").1
}

impl<B: Backing> Arena<B> {
    pub(crate) fn new(backing: B) -> Self {
        Self {
            backing,
            extents: BTreeMap::new(),
            spare: None,
            free: Ranges::default(),
            warm: Ranges::default(),
            dirty: Ranges::default(),
            used_bytes: 0,
            peak_bytes: 0,
            committed_bytes: 0,
            max_committed_bytes: usize::MAX,
            last_error: None,
        }
    }

    pub(crate) fn committed_bytes(&self) -> usize {
        self.committed_bytes
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.extents.values().next().is_some_and(|extent| extent.mapping.is_lost())
    }

    pub(crate) fn owns(&self, address: usize) -> bool {
        (self.extents.range(..=address).next_back()).is_some_and(|(_, e)| address < e.span.end)
    }

    /// Returns a block of non-zero size, and the offsets outside which it is zero.
    pub(crate) fn allocate(&mut self, layout: Layout) -> io::Result<(NonNull<u8>, Range<usize>)> {
        let bytes = layout.size().next_multiple_of(QUANTUM_BYTES);
        let block = match self.warm.best_fit(bytes, layout.align()) {
            Some(block) => block,
            None => {
                let block = self.find_or_map(bytes, layout.align())?;
                self.warm_up(&block).inspect_err(|_| self.retire_if_empty(block.start))?;
                block
            }
        };
        let dirty = (self.dirty.within(&block))
            .reduce(|high, low| low.start..high.end)
            .map_or(0..0, |dirty| dirty.start - block.start..dirty.end - block.start);
        self.forget(&block);
        self.used_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);

        let extent = extent_at(&mut self.extents, block.start);
        // SAFETY: the block lies in the extent's mapping.
        Ok((unsafe { extent.mapping.start().add(extent.offsets(&block).start) }, dirty))
    }

    /// # Safety
    ///
    /// `start` and `size` are those of a live block, which is not used again.
    pub(crate) unsafe fn deallocate(&mut self, start: NonNull<u8>, size: usize) {
        let start = start.addr().get();
        let block = start..start + size.next_multiple_of(QUANTUM_BYTES);
        self.used_bytes -= block.len();
        for set in [&mut self.free, &mut self.warm, &mut self.dirty] {
            set.insert(block.clone());
        }
        self.retire_if_empty(start);
    }

    pub(crate) fn trim(&mut self) {
        self.shed_to(0);
        self.peak_bytes = self.used_bytes;
    }

    fn find_or_map(&mut self, bytes: usize, align: usize) -> io::Result<Range<usize>> {
        if let Some(block) = self.free.best_fit(bytes, align) {
            return Ok(block);
        }
        let stride = self.backing.stride_bytes();
        let padding = align.saturating_sub(stride);
        let span_bytes = (bytes.checked_add(padding))
            .filter(|&bytes| bytes <= isize::MAX as usize - 2 * stride)
            .ok_or(io::ErrorKind::OutOfMemory)?
            .max(EXTENT_BYTES)
            .next_multiple_of(stride);
        let mapping = self.backing.map(span_bytes + stride)?;
        let start = mapping.start().addr().get().next_multiple_of(stride);
        let span = start..start + span_bytes;
        self.free.insert(span.clone());
        self.extents.insert(start, Extent { mapping, span, committed_bytes: 0 });
        let start = start.next_multiple_of(align);
        Ok(start..start + bytes)
    }

    /// Commits the cold pages of a free block, after giving back others to make room.
    fn warm_up(&mut self, block: &Range<usize>) -> io::Result<()> {
        let (page, stride) = (self.backing.page_bytes(), self.backing.stride_bytes());
        let mut cold: Vec<_> = self.warm.gaps(block).iter().map(|g| round_out(g, page)).collect();
        let needed: usize = cold.iter().map(Range::len).sum();
        let Some(highest) = cold.first_mut() else { return Ok(()) };

        // A stride that is wholly cold is best committed whole, even for a small block.
        let last_stride = round_out(&(highest.end - 1..highest.end), stride);
        let is_cold =
            self.free.covers(&last_stride) && self.warm.within(&last_stride).next().is_none();
        let used = self.used_bytes + block.len();
        let affordable = used.saturating_add(stride) <= self.max_committed_bytes;
        let extra = if is_cold && affordable { last_stride.end - highest.end } else { 0 };

        let allowance = self.peak_bytes.max(used).saturating_add(stride + SLACK_BYTES);
        let allowance = allowance.min(self.max_committed_bytes);
        self.shed_around(block, allowance.saturating_sub(needed + extra));
        let room = self.max_committed_bytes.saturating_sub(self.committed_bytes);
        if needed > room {
            return Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                format!("the allocator may hold at most {} bytes", self.max_committed_bytes),
            ));
        }
        if needed + extra <= room {
            highest.end += extra;
        }

        cold.iter().try_for_each(|range| {
            self.commit(range).or_else(|_| {
                // What the system lacks may be lying free here.
                self.shed_around(block, 0);
                self.commit(range)
            })
        })
    }

    fn commit(&mut self, cold: &Range<usize>) -> io::Result<()> {
        let extent = extent_at(&mut self.extents, cold.start);
        if let Err(error) = self.backing.commit(&extent.mapping, extent.offsets(cold)) {
            // SAFETY: cold pages are free. Should this fail too, they are still zero.
            let _ = unsafe { self.backing.release(&extent.mapping, extent.offsets(cold)) };
            return Err(error);
        }
        extent.committed_bytes += cold.len();
        self.committed_bytes += cold.len();
        self.warm.insert(cold.clone());
        Ok(())
    }

    /// Like `shed_to`, but keeps the warm parts of a block that is about to be handed out.
    fn shed_around(&mut self, block: &Range<usize>, target_bytes: usize) {
        let kept: Vec<_> = self.warm.within(block).collect();
        self.warm.remove(block);
        self.shed_to(target_bytes);
        kept.into_iter().for_each(|range| self.warm.insert(range));
    }

    /// Releases warm pages until at most `target_bytes` are committed, or no more can go. Whole
    /// strides go first, from the longest ranges.
    fn shed_to(&mut self, target_bytes: usize) {
        for unit in [self.backing.stride_bytes(), self.backing.page_bytes()] {
            let mut excess = self.committed_bytes.saturating_sub(target_bytes);
            let victims: Vec<_> = (self.warm.at_least(unit).rev())
                .map(|range| round_in(&range, unit))
                .filter(|range| !range.is_empty())
                .map_while(|range| {
                    let bytes = range.len().min(excess.next_multiple_of(unit));
                    excess = excess.saturating_sub(bytes);
                    (bytes > 0).then(|| range.end - bytes..range.end)
                })
                .collect();
            victims.iter().for_each(|range| self.release(range));
        }
    }

    /// Releases whole warm pages. If the system declines, they stay warm.
    fn release(&mut self, warm: &Range<usize>) {
        let extent = extent_at(&mut self.extents, warm.start);
        // SAFETY: warm pages are free.
        if unsafe { self.backing.release(&extent.mapping, extent.offsets(warm)) }.is_ok() {
            extent.committed_bytes -= warm.len();
            self.committed_bytes -= warm.len();
            self.warm.remove(warm);
            self.dirty.remove(warm);
        }
    }

    /// Unmaps the extent at `address` if it holds no block, unless it can be the spare.
    fn retire_if_empty(&mut self, address: usize) {
        let span = extent_at(&mut self.extents, address).span.clone();
        if !self.free.covers(&span) {
            return;
        }
        let has_spare = self.spare.is_some_and(|start| {
            start != span.start && self.free.covers(&(start..start + EXTENT_BYTES))
        });
        if span.len() == EXTENT_BYTES && !has_spare {
            self.spare = Some(span.start);
            let kept = SPARE_BYTES.next_multiple_of(self.backing.stride_bytes());
            let rest: Vec<_> = self.warm.within(&(span.start + kept..span.end)).collect();
            rest.iter().for_each(|range| self.release(range));
        } else if let Some(extent) = self.extents.remove(&span.start) {
            self.forget(&span);
            self.committed_bytes -= extent.committed_bytes;
            self.backing.unmap(extent.mapping);
        }
    }

    fn forget(&mut self, range: &Range<usize>) {
        for set in [&mut self.free, &mut self.warm, &mut self.dirty] {
            set.remove(range);
        }
    }
}
