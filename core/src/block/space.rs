//! Which tape has which part of a store.
//!
//! The store is cut into extents. Each is free, or holds a range of one tape. A tape's extents
//! double in size, so their number grows only with the logarithm of its length.
//!
//! ```text
//! store    | A 0..64K | B 0..64K |   free   |  A 64K..128K   :  unused  |   free ...
//! ```
//!
//! A tape that needs more takes the first free extent that is large enough, else the largest, else
//! half of the longest unused end of another tape's. So a store is full only when it is all in use.
//!
//! Tapes grow inside a reclaim, where nothing may be allocated. Only cutting an extent in two needs
//! a new entry, and each tape sets some aside when it is made.
//!
//! # Invariants
//!
//! - While there is a tape, the extents cover the store once, and no two free ones touch.
//! - They are sorted by owner and position. A tape's follow each other from position 0.
//! - Only a tape's last extent has an unused end.
//! - Offsets, positions and lengths are multiples of the store's unit.

use core::mem;

use crate::memory::PoolVec;

/// The entries that are set aside for each tape. A tape of 1 TiB has 25 extents.
const ENTRIES_PER_TAPE: usize = 32;
const FIRST_EXTENT_BYTES: u64 = 64 << 10;
/// The owner of free extents.
const FREE: u64 = 0;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    owner: u64,
    /// Where it starts in its tape or, if it is free, in the store.
    position: u64,
    pub(super) offset: u64,
    pub(super) len: u64,
    /// The length up to the end of the furthest write. Other tapes may take the rest.
    used: u64,
}

pub(super) struct Space {
    extents: PoolVec<Extent>,
    tapes: usize,
    last_owner: u64,
    capacity: u64,
    unit: u64,
}

impl Space {
    /// A tape's entries, twice over since the table is copied when it grows.
    pub(super) const BYTES_PER_TAPE: usize = 2 * ENTRIES_PER_TAPE * size_of::<Extent>();

    pub(super) fn new(capacity: u64, unit: u64) -> Self {
        let capacity = capacity - capacity % unit;
        Self { extents: PoolVec::default(), tapes: 0, last_owner: FREE, capacity, unit }
    }

    pub(super) fn bytes_in_use(&self) -> u64 {
        self.extents.iter().map(|extent| extent.used).sum()
    }

    /// Gives a new tape its number, or says how many entries `larger` must have room for. If the
    /// table moves into `larger`, its old memory is left there for the caller to free.
    pub(super) fn add_tape(&mut self, larger: &mut PoolVec<Extent>) -> Result<u64, usize> {
        let needed = self.extents.len().max(self.tapes * ENTRIES_PER_TAPE) + ENTRIES_PER_TAPE;
        if self.extents.capacity() < needed {
            if larger.capacity() < needed {
                return Err(needed);
            }
            *larger = self.extents.move_into(mem::take(larger));
        }
        if self.tapes == 0 && self.capacity > 0 {
            self.insert(Extent {
                owner: FREE,
                position: 0,
                offset: 0,
                len: self.capacity,
                used: 0,
            });
        }
        self.tapes += 1;
        self.last_owner += 1;
        Ok(self.last_owner)
    }

    /// Forgets a tape that has no extents. After the last, the table is the caller's to free.
    pub(super) fn remove_tape(&mut self) -> Option<PoolVec<Extent>> {
        self.tapes -= 1;
        (self.tapes == 0).then(|| mem::take(&mut self.extents))
    }

    /// The store's offset for a tape's `position`, and how many bytes from there are in use.
    pub(super) fn locate(&self, owner: u64, position: u64) -> Option<(u64, u64)> {
        let extent = self.extents[self.index_at(owner, position)?];
        let skipped = position - extent.position;
        (skipped < extent.used).then(|| (extent.offset + skipped, extent.used - skipped))
    }

    /// As `locate`, after taking space for as much of `len` bytes as lies in one extent. `None`
    /// means that the store is full.
    pub(super) fn locate_for_write(
        &mut self,
        owner: u64,
        position: u64,
        len: u64,
    ) -> Option<(u64, u64)> {
        loop {
            let mut end = 0;
            if let Some(index) = self.index_at(owner, position) {
                let extent = &mut self.extents[index];
                extent.used = (position + len - extent.position).clamp(extent.used, extent.len);
                end = extent.position + extent.len;
            }
            if position < end {
                return self.locate(owner, position);
            }
            let (offset, len) = self.take(end.max(FIRST_EXTENT_BYTES))?;
            self.insert(Extent { owner, position: end, offset, len, used: 0 });
        }
    }

    /// One step of cutting a tape off at `end`. Returns its last extent if that lies wholly beyond;
    /// the caller discards it and calls [`free`](Self::free).
    pub(super) fn last_beyond(&mut self, owner: u64, end: u64) -> Option<Extent> {
        let index = self.index_at(owner, u64::MAX)?;
        let last = &mut self.extents[index];
        if last.position < end {
            last.used = last.used.min(end - last.position);
            return None;
        }
        // No other tape may take its end now, or the discard would destroy that tape's blocks.
        last.used = last.len;
        Some(*last)
    }

    pub(super) fn free(&mut self, Extent { owner, position, mut offset, mut len, .. }: Extent) {
        let Some(index) = self.index_at(owner, position) else { return };
        self.remove(index);
        for neighbour in [offset + len, offset] {
            if let Some(index) = self.index_at(FREE, neighbour)
                && let other = self.extents[index]
                && other.offset + other.len >= offset
            {
                self.remove(index);
                (offset, len) = (offset.min(other.offset), len + other.len);
            }
        }
        self.insert(Extent { owner: FREE, position: offset, offset, len, used: 0 });
    }

    /// Takes up to `wanted` bytes out of the table, and leaves room for their entry.
    fn take(&mut self, wanted: u64) -> Option<(u64, u64)> {
        let can_cut = self.extents.len() < self.extents.capacity();
        let free = self.extents.iter().take_while(|extent| extent.owner == FREE).enumerate();
        // An extent that cannot be cut is taken whole, so the smallest wastes least.
        let chosen =
            free.min_by_key(|(_, e)| if can_cut { wanted - e.len.min(wanted) } else { e.len });
        if let Some((index, &Extent { offset, len, .. })) = chosen {
            if !can_cut || len <= wanted {
                self.remove(index);
                return Some((offset, len));
            }
            let rest = &mut self.extents[index];
            (rest.position, rest.offset, rest.len) =
                (offset + wanted, offset + wanted, len - wanted);
            return Some((offset, wanted));
        }
        let donor = self.extents.iter_mut().max_by_key(|extent| extent.len - extent.used)?;
        let len = (donor.len - donor.used).div_ceil(2).next_multiple_of(self.unit).min(wanted);
        (can_cut && len > 0).then(|| {
            donor.len -= len;
            (donor.offset + donor.len, len)
        })
    }

    /// The last of `owner`'s extents that starts at or before `position`.
    fn index_at(&self, owner: u64, position: u64) -> Option<usize> {
        self.count_up_to(owner, position).checked_sub(1).filter(|&i| self.extents[i].owner == owner)
    }

    fn count_up_to(&self, owner: u64, position: u64) -> usize {
        self.extents.partition_point(|e| (e.owner, e.position) <= (owner, position))
    }

    fn insert(&mut self, extent: Extent) {
        let (index, len) = (self.count_up_to(extent.owner, extent.position), self.extents.len());
        let pushed = self.extents.push(extent);
        debug_assert!(pushed.is_ok() && extent.len > 0 && extent.len.is_multiple_of(self.unit));
        self.extents.copy_within(index..len, index + 1);
        self.extents[index] = extent;
    }

    fn remove(&mut self, index: usize) {
        self.extents.copy_within(index + 1.., index);
        self.extents.pop();
    }
}
