//! Decides where each block goes, and which pages have memory behind them.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Weak;

use spillmap::Backend;

use crate::limits::Limits;
use crate::ranges::{Ranges, round_in, round_out};
use crate::registry::Registration;
use crate::slabs::{SLAB_BYTES, Slabs, slot_bytes};
use crate::{Backing, Mapping};

/// Blocks start and end on cache lines, so the usual alignments need no padding.
const QUANTUM_BYTES: usize = 64;
/// The address space mapped at a time, unless one block needs more or the arena is small.
pub(crate) const EXTENT_BYTES: usize = 32 << 20;
/// What stays committed of the one empty extent that is kept. Without it, a block that comes and
/// goes at the edge of an extent would cost a mapping each time.
const SPARE_BYTES: usize = 2 << 20;

struct Extent {
    /// It is first, so that it is dropped before the mapping.
    registration: Registration,
    mapping: Mapping,
    /// The addresses carved from: whole strides, which stop short of the mapping's end so that
    /// the ranges of two extents never merge.
    span: Range<usize>,
    committed_bytes: usize,
}

/// The address of a new block, and the addresses in it that may not be zero.
struct Placement {
    start: usize,
    dirty: Range<usize>,
}

/// # Invariants
///
/// - Every address in an extent's span is in one live block, in one slab, or in `free`.
/// - A page is committed whole or not at all, and every page of a block or a slab is committed.
/// - `warm` is the committed part of `free`. The rest of `free` is called cold.
/// - `idle` is the whole pages of `warm`, which are all that can be released.
/// - `clean` is a part of `warm` that is zero.
/// - `whole` is the strides that were committed in one piece and have lost no page since.
pub(crate) struct Arena<B> {
    pub(crate) backing: B,
    pub(crate) limits: Limits,
    /// The size of the next extent. It doubles up to [`EXTENT_BYTES`].
    pub(crate) extent_bytes: usize,
    owner: Weak<dyn Backend>,
    extents: BTreeMap<usize, Extent>,
    /// The span of the extent that was last kept though empty.
    spare: Option<Range<usize>>,
    slabs: Slabs,
    free: Ranges,
    warm: Ranges,
    idle: Ranges,
    clean: Ranges,
    whole: Ranges,
    /// The sizes of the live blocks, as callers gave them.
    requested_bytes: usize,
    /// The bytes that are not free.
    used_bytes: usize,
    committed_bytes: usize,
}

/// The extent of an address that lies in one.
fn extent_at(extents: &mut BTreeMap<usize, Extent>, address: usize) -> &mut Extent {
    extents.range_mut(..=address).next_back().expect("every range lies in an extent").1
}

impl<B: Backing> Arena<B> {
    pub(crate) fn new(backing: B, owner: Weak<dyn Backend>) -> Self {
        Self {
            backing,
            limits: Limits::NONE,
            extent_bytes: EXTENT_BYTES,
            owner,
            extents: BTreeMap::new(),
            spare: None,
            slabs: Slabs::default(),
            free: Ranges::default(),
            warm: Ranges::default(),
            idle: Ranges::default(),
            clean: Ranges::default(),
            whole: Ranges::default(),
            requested_bytes: 0,
            used_bytes: 0,
            committed_bytes: 0,
        }
    }

    pub(crate) fn committed_bytes(&self) -> usize {
        self.committed_bytes
    }

    /// Whether this is a forked child's copy, without the mappings.
    pub(crate) fn is_lost(&self) -> bool {
        self.extents.values().next().is_some_and(|extent| extent.mapping.is_lost())
    }

    /// Returns a block of non-zero size, and the addresses in it that may not be zero.
    pub(crate) fn allocate(&mut self, layout: Layout) -> io::Result<(NonNull<u8>, Range<usize>)> {
        let requested = self.requested_bytes.saturating_add(layout.size());
        let ceiling = self.limits.ceiling(requested, self.backing.page_bytes());
        let placement = match slot_bytes(layout) {
            Some(bytes) => self.take_slot(bytes, ceiling)?,
            None => self.take(layout.size(), layout.align(), ceiling)?,
        };
        self.requested_bytes = requested;
        let base = extent_at(&mut self.extents, placement.start).mapping.start();
        // SAFETY: the block lies in the extent's mapping.
        Ok((unsafe { base.add(placement.start - base.addr().get()) }, placement.dirty))
    }

    /// # Safety
    ///
    /// `start` and `layout` are those of a live block, which is not used again.
    pub(crate) unsafe fn deallocate(&mut self, start: usize, layout: Layout) {
        self.requested_bytes -= layout.size();
        let block = match slot_bytes(layout).map(|bytes| self.slabs.free(bytes, start)) {
            None => start..start + layout.size().next_multiple_of(QUANTUM_BYTES),
            Some(Some(slab)) => slab..slab + SLAB_BYTES,
            Some(None) => return,
        };
        self.used_bytes -= block.len();
        self.free.insert(block.clone());
        self.add_warm(&block);
        self.retire_if_empty(start);
        self.shed_excess();
    }

    /// Gives back every idle page, and forgets the peak.
    pub(crate) fn trim(&mut self) {
        self.shed_to(0);
        self.limits.peak_bytes = self.used_bytes;
    }

    /// Gives back the idle pages that the limits do not allow.
    pub(crate) fn shed_excess(&mut self) {
        self.shed_to(self.limits.allowance(self.used_bytes, &self.backing));
    }

    fn take_slot(&mut self, bytes: usize, ceiling: usize) -> io::Result<Placement> {
        if let Some(start) = self.slabs.take(bytes) {
            return Ok(Placement { start, dirty: start..start + bytes });
        }
        let slab = self.take(SLAB_BYTES, SLAB_BYTES, ceiling)?;
        self.slabs.add(bytes, slab.start);
        Ok(slab)
    }

    fn take(&mut self, bytes: usize, align: usize, ceiling: usize) -> io::Result<Placement> {
        let (page, stride) = (self.backing.page_bytes(), self.backing.stride_bytes());
        let bytes = bytes.next_multiple_of(QUANTUM_BYTES);
        // An index or a large page can then lie in huge pages from end to end.
        let fills_strides = stride > page && bytes.is_multiple_of(stride);
        let align = if fills_strides { align.max(stride) } else { align };
        let block = match self.warm.best_fit(bytes, align) {
            Some(block) => block,
            None => self.find_or_map(bytes, align)?,
        };
        if stride > page {
            self.release_broken_strides(&block);
        }
        self.warm_up(&block, ceiling).inspect_err(|_| self.retire_if_empty(block.start))?;
        let dirty = self.clean.gaps(&block).into_iter().reduce(|high, low| low.start..high.end);
        self.forget(&block);
        self.used_bytes += bytes;
        self.limits.peak_bytes = self.limits.peak_bytes.max(self.used_bytes);
        Ok(Placement { start: block.start, dirty: dirty.unwrap_or_default() })
    }

    fn find_or_map(&mut self, bytes: usize, align: usize) -> io::Result<Range<usize>> {
        if let Some(block) = self.free.best_fit(bytes, align) {
            return Ok(block);
        }
        let stride = self.backing.stride_bytes();
        let least_bytes = (bytes.checked_add(align.saturating_sub(stride)))
            .filter(|&bytes| bytes <= isize::MAX as usize - 2 * stride)
            .ok_or(io::ErrorKind::OutOfMemory)?
            .next_multiple_of(stride);
        let usual_bytes = least_bytes.max(self.extent_bytes.next_multiple_of(stride));
        // Under a limit on address space, less than a usual extent may be left.
        let mapping = (self.backing.map(usual_bytes + stride))
            .or_else(|_| self.backing.map(least_bytes + stride))?;
        self.extent_bytes = (2 * self.extent_bytes).min(EXTENT_BYTES);

        let start = mapping.start().addr().get().next_multiple_of(stride);
        let span = start..start + mapping.bytes() - stride;
        let registration = Registration::new(&span, self.owner.clone(), mapping.only_process());
        self.free.insert(span.clone());
        self.extents.insert(start, Extent { registration, mapping, span, committed_bytes: 0 });
        let start = start.next_multiple_of(align);
        Ok(start..start + bytes)
    }

    /// Makes cold those strides inside a free block that hold ordinary pages, so that they come
    /// back as huge ones. A large table gains more from that than the faults cost.
    fn release_broken_strides(&mut self, block: &Range<usize>) {
        let strides = round_in(block, self.backing.stride_bytes());
        if !strides.is_empty() {
            let broken = self.whole.gaps(&strides);
            let idle: Vec<_> = broken.iter().flat_map(|range| self.idle.within(range)).collect();
            idle.iter().for_each(|range| self.release(range));
        }
    }

    /// Commits the cold pages of a free block, after giving back others to make room.
    fn warm_up(&mut self, block: &Range<usize>, ceiling: usize) -> io::Result<()> {
        let (page, stride) = (self.backing.page_bytes(), self.backing.stride_bytes());
        let mut cold: Vec<_> = self.warm.gaps(block).iter().map(|g| round_out(g, page)).collect();
        let needed: usize = cold.iter().map(Range::len).sum();
        let Some(highest) = cold.first_mut() else { return Ok(()) };

        // A stride that is wholly cold is best committed whole, even for a small block.
        let used = self.used_bytes + block.len();
        let allowance = self.limits.allowance(used, &self.backing).min(ceiling);
        let last_stride = round_out(&(highest.end - 1..highest.end), stride);
        let takes_stride = used >= self.backing.whole_strides_from_bytes()
            && highest.start <= last_stride.start
            && used.saturating_add(last_stride.end - highest.end) <= allowance
            && self.free.covers(&last_stride)
            && self.warm.within(&last_stride).next().is_none();
        let extra = if takes_stride { last_stride.end - highest.end } else { 0 };

        self.shed_around(block, allowance.saturating_sub(needed + extra));
        if needed > ceiling.saturating_sub(self.committed_bytes) {
            let reason = format!("the allocator may keep at most {ceiling} bytes resident");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, reason));
        }
        if needed + extra <= allowance.saturating_sub(self.committed_bytes) {
            highest.end += extra;
        }

        for range in &cold {
            self.commit(range).or_else(|_| {
                // The system may have room once this arena's idle pages are given back.
                self.shed_around(block, 0);
                self.commit(range)
            })?;
        }
        Ok(())
    }

    fn commit(&mut self, cold: &Range<usize>) -> io::Result<()> {
        let extent = extent_at(&mut self.extents, cold.start);
        if let Err(error) = self.backing.commit(&extent.mapping, extent.mapping.offsets(cold)) {
            // SAFETY: cold pages are free. Should this fail too, they are still zero.
            let _ = unsafe { self.backing.release(&extent.mapping, extent.mapping.offsets(cold)) };
            return Err(error);
        }
        extent.committed_bytes += cold.len();
        self.committed_bytes += cold.len();
        self.add_warm(cold);
        self.clean.insert(cold.clone());
        self.whole.insert(round_in(cold, self.backing.stride_bytes()));
        Ok(())
    }

    fn add_warm(&mut self, range: &Range<usize>) {
        let page = self.backing.page_bytes();
        let pages = round_in(&self.warm.insert(range.clone()), page);
        let touched = round_out(range, page);
        self.idle.insert(pages.start.max(touched.start)..pages.end.min(touched.end));
    }

    /// Like `shed_to`, but keeps the pages of a block that is about to be handed out.
    fn shed_around(&mut self, block: &Range<usize>, target_bytes: usize) {
        if self.committed_bytes > target_bytes {
            let pages = round_out(block, self.backing.page_bytes());
            let kept: Vec<_> = self.idle.within(&pages).collect();
            self.idle.remove(&pages);
            self.shed_to(target_bytes);
            for range in kept {
                self.idle.insert(range);
            }
        }
    }

    /// Releases idle pages until at most `target_bytes` are committed, or none is left. Whole
    /// strides go first, from the longest ranges.
    fn shed_to(&mut self, target_bytes: usize) {
        for unit in [self.backing.stride_bytes(), self.backing.page_bytes()] {
            let mut excess = self.committed_bytes.saturating_sub(target_bytes);
            if excess == 0 {
                return;
            }
            let victims: Vec<_> = (self.idle.at_least(unit).rev())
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

    /// Releases idle pages. If the system declines, they stay idle.
    fn release(&mut self, idle: &Range<usize>) {
        let extent = extent_at(&mut self.extents, idle.start);
        // SAFETY: idle pages are free.
        if unsafe { self.backing.release(&extent.mapping, extent.mapping.offsets(idle)) }.is_ok() {
            extent.committed_bytes -= idle.len();
            self.committed_bytes -= idle.len();
            for set in [&mut self.warm, &mut self.idle, &mut self.clean] {
                set.remove(idle);
            }
            self.whole.remove(&round_out(idle, self.backing.stride_bytes()));
        }
    }

    /// Unmaps the extent at `address` if it holds no block, unless it can be the spare.
    fn retire_if_empty(&mut self, address: usize) {
        let span = extent_at(&mut self.extents, address).span.clone();
        if !self.free.covers(&span) {
            return;
        }
        let has_spare =
            self.spare.as_ref().is_some_and(|spare| *spare != span && self.free.covers(spare));
        if span.len() <= EXTENT_BYTES && !has_spare {
            let kept = SPARE_BYTES.next_multiple_of(self.backing.stride_bytes()).min(span.len());
            let rest: Vec<_> = self.idle.within(&(span.start + kept..span.end)).collect();
            rest.iter().for_each(|range| self.release(range));
            self.spare = Some(span);
        } else if let Some(extent) = self.extents.remove(&span.start) {
            self.forget(&span);
            self.whole.remove(&span);
            self.committed_bytes -= extent.committed_bytes;
            drop(extent.registration);
            self.backing.unmap(extent.mapping);
        }
    }

    /// Takes a range out of the free space.
    fn forget(&mut self, range: &Range<usize>) {
        for set in [&mut self.free, &mut self.warm, &mut self.clean] {
            set.remove(range);
        }
        self.idle.remove(&round_out(range, self.backing.page_bytes()));
    }
}
