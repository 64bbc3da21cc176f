//! Packs small blocks of one size into slabs. A freed one then costs a bit and not a range, so the
//! bookkeeping stays small however they are scattered.

use std::alloc::Layout;
use std::collections::BTreeMap;

/// A slab's size and alignment.
pub(crate) const SLAB_BYTES: usize = 4 << 10;
/// So that one word has a bit for each slot.
const MIN_SLOT_BYTES: usize = SLAB_BYTES / u64::BITS as usize;
const MAX_SLOT_BYTES: usize = 512;

/// The size of the slots that serve `layout`, if it is small.
pub(crate) fn slot_bytes(layout: Layout) -> Option<usize> {
    let bytes = layout.size().max(MIN_SLOT_BYTES).next_multiple_of(layout.align().max(16));
    (bytes <= MAX_SLOT_BYTES).then_some(bytes)
}

fn all_slots(slot_bytes: usize) -> u64 {
    u64::MAX >> (u64::BITS as usize - SLAB_BYTES / slot_bytes)
}

/// A bit for each free slot, by slot size and slab address. A full slab has no entry.
#[derive(Default)]
pub(crate) struct Slabs(BTreeMap<(usize, usize), u64>);

impl Slabs {
    /// Takes the lowest free slot of this size, so that higher slabs get the chance to empty.
    pub(crate) fn take(&mut self, slot_bytes: usize) -> Option<usize> {
        let (&(_, slab), free) = self.0.range_mut((slot_bytes, 0)..(slot_bytes + 1, 0)).next()?;
        let slot = free.trailing_zeros() as usize;
        *free &= *free - 1;
        if *free == 0 {
            self.0.remove(&(slot_bytes, slab));
        }
        Some(slab + slot * slot_bytes)
    }

    /// Adds a new slab, whose first slot the caller takes.
    pub(crate) fn add(&mut self, slot_bytes: usize, slab: usize) {
        self.0.insert((slot_bytes, slab), all_slots(slot_bytes) - 1);
    }

    /// Frees a slot. If that empties its slab, the slab is the caller's to free.
    pub(crate) fn free(&mut self, slot_bytes: usize, address: usize) -> Option<usize> {
        let slab = address - address % SLAB_BYTES;
        let free = self.0.entry((slot_bytes, slab)).or_default();
        *free |= 1 << ((address - slab) / slot_bytes);
        (*free == all_slots(slot_bytes)).then(|| {
            self.0.remove(&(slot_bytes, slab));
            slab
        })
    }
}
