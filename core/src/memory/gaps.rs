//! The free ranges of a [`Region`](super::Region), in a tree whose nodes lie in the ranges.
//!
//! It is a priority search tree. A gap's start chooses its path, one bit for each level, and no
//! gap is longer than its parent. So one descent finds a gap by address, or the first or last that
//! is long enough. The depth is at most the bits of a start, and nothing is ever rebalanced.
//!
//! ```text
//!                 start 0b101, len 9
//!               /0                  \1
//!     start 0b010, len 2      start 0b100, len 1
//!     /0
//! start 0b000, len 1
//! ```
//!
//! Starts and lengths are counted in the region's units.
//!
//! TLSF, the usual choice, rounds a request up to the next size class. It would not reuse a lone
//! freed page for another of the same size, which is what a pool mostly asks for.

#![allow(unsafe_code)]

use core::{cell::Cell, iter, ops::Range, ptr::NonNull};

/// The start of a gap, or [`NONE`].
type Link = Cell<u32>;
const NONE: u32 = u32::MAX;

struct Node {
    len: u32,
    children: [Link; 2],
}

/// Which end of the region a search prefers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Low,
    High,
}

/// # Invariants
///
/// - `base` starts memory that is ours for ever. A unit of it is aligned for a `Node` and holds one.
/// - Each link that is not `NONE` is the start of a gap, whose first unit is an initialized `Node`.
/// - Nobody else touches a gap.
pub(super) struct Gaps {
    base: NonNull<u8>,
    unit_bytes: usize,
    root: Link,
    /// The bit of a start that chooses between the root's children.
    top_bit: u32,
}

// SAFETY: it owns plain memory.
unsafe impl Send for Gaps {}

impl Gaps {
    pub(super) const MIN_UNIT_BYTES: usize = size_of::<Node>().next_power_of_two();

    /// # Safety
    ///
    /// `base` starts `units` units as the invariants describe them.
    pub(super) unsafe fn new(base: NonNull<u8>, unit_bytes: usize, units: u32) -> Self {
        let top_bit = 1 << units.max(1).ilog2();
        let mut gaps = Self { base, unit_bytes, root: Cell::new(NONE), top_bit };
        // SAFETY: the caller's promise.
        unsafe { gaps.insert(0..units) };
        gaps
    }

    /// Adds a gap, unless `range` is empty. It is not joined to its neighbours.
    ///
    /// # Safety
    ///
    /// `range` is in the region and in no gap, and nobody else uses it.
    pub(super) unsafe fn insert(&mut self, range: Range<u32>) {
        if range.is_empty() {
            return;
        }
        let node = Node { len: range.end - range.start, children: [NONE; 2].map(Cell::new) };
        // SAFETY: the unit is ours, and fits a node.
        unsafe { self.base.add(range.start as usize * self.unit_bytes).cast().write(node) };

        // `carried` has no children. It takes the place of the first shorter gap, which moves on.
        let (mut carried, mut link, mut bit) = (range.start, &self.root, self.top_bit);
        while let Some(mut parent) = self.node(link.get()) {
            if let Some(longer) = self.node(carried).filter(|node| node.len > parent.len) {
                iter::zip(&longer.children, &parent.children).for_each(|(a, b)| a.swap(b));
                (carried, parent) = (link.replace(carried), longer);
            }
            (link, bit) = (&parent.children[usize::from(carried & bit != 0)], bit >> 1);
        }
        link.set(carried);
    }

    /// Removes the gap that starts at `start`, if there is one, and returns its end.
    pub(super) fn remove(&mut self, start: u32) -> Option<u32> {
        let mut link = self.path(start).find(|link| link.get() == start)?;
        let removed = self.node(start)?;
        // The longer child moves up into the vacant place, and leaves its own vacant.
        let mut orphans = removed.children.each_ref().map(Cell::get);
        loop {
            let side = usize::from(self.len(orphans[1]) > self.len(orphans[0]));
            link.set(orphans[side]);
            let Some(heir) = self.node(orphans[side]) else { return Some(start + removed.len) };
            orphans = [0, 1].map(|child| heir.children[child].replace(orphans[child]));
            link = &heir.children[side];
        }
    }

    /// The gap nearest to `side` that has at least `len` units, which is not 0.
    pub(super) fn nearest(&self, side: Side, len: u32) -> Option<Range<u32>> {
        let starts = self.descend(self.root.get(), side, len);
        let start = if side == Side::Low { starts.min() } else { starts.max() }?;
        Some(start..start + self.len(start))
    }

    /// The start of the gap that ends at `end`, if there is one.
    pub(super) fn ending_at(&self, end: u32) -> Option<u32> {
        // The gap before `end` is on its path, or else the highest in the last subtree that the
        // path leaves on its low side.
        let mut passed = NONE;
        let mut parent: Option<&Node> = None;
        for link in self.path(end) {
            if let Some([low, high]) = parent.map(|parent| &parent.children)
                && core::ptr::eq(link, high)
                && low.get() != NONE
            {
                passed = low.get();
            }
            parent = self.node(link.get());
        }
        let on_path = self.path(end).map(Cell::get).filter(|&start| start != NONE);
        let mut starts = on_path.chain(self.descend(passed, Side::High, 1));
        starts.find(|&start| start + self.len(start) == end)
    }

    /// The links that lead to where `start` is or would be. The last is `NONE`.
    fn path(&self, start: u32) -> impl Iterator<Item = &Link> {
        let step = move |&(link, bit): &(&Link, u32)| {
            Some((&self.node(link.get())?.children[usize::from(start & bit != 0)], bit >> 1))
        };
        iter::successors(Some((&self.root, self.top_bit)), step).map(|(link, _)| link)
    }

    /// The gaps of at least `len` units from `top` down, keeping to `side` where possible.
    fn descend(&self, top: u32, side: Side, len: u32) -> impl Iterator<Item = u32> {
        let fits = move |start: &u32| self.len(*start) >= len;
        iter::successors(Some(top).filter(fits), move |&start| {
            let [low, high] = self.node(start)?.children.each_ref().map(Cell::get);
            (if side == Side::Low { [low, high] } else { [high, low] }).into_iter().find(fits)
        })
    }

    fn len(&self, link: u32) -> u32 {
        self.node(link).map_or(0, |node| node.len)
    }

    /// `link` is `NONE`, or the start of a gap.
    fn node(&self, link: u32) -> Option<&Node> {
        // SAFETY: a gap starts with a node, which is overwritten only after `&mut self`.
        (link != NONE)
            .then(|| unsafe { self.base.add(link as usize * self.unit_bytes).cast().as_ref() })
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    /// Every operation is one or two descents, so this bounds the time under the host's lock.
    #[test]
    fn the_depth_does_not_grow_with_the_number_of_gaps() {
        const UNITS: u32 = 1 << 16;
        let mut memory = std::vec![[0_u32; 4]; UNITS as usize];
        // SAFETY: the memory outlives the gaps, and nothing else uses it.
        let mut gaps = unsafe { Gaps::new(NonNull::from(&mut memory[..]).cast(), 16, UNITS) };
        assert_eq!(gaps.remove(0), Some(UNITS));
        // SAFETY: the ranges are apart, and the only gap has been removed.
        (0..UNITS)
            .step_by(4)
            .for_each(|start| unsafe { gaps.insert(start..start + 1 + start % 3) });
        assert!((0..UNITS).all(|start| gaps.path(start).count() <= 18));
    }
}
