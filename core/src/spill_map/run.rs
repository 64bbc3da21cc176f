//! A run: entries in the order of their hashes, in slots that can be found without an index.
//!
//! A key's *rank* is its mixed hash. The range of ranks is cut evenly into as many parts as the run
//! has *homes*, and each part's entries start in the slot of that number. Homes are planned to be
//! four fifths full. Entries that do not fit run on into the next slot, and push its own along.
//!
//! ```text
//!  home        0              1                      2         3
//!          | a b c   ····| d e f g h i j k|k l   m n ··| o p  ·····|
//!  bound               d                k             o          p
//! ```
//!
//! A slot's *bound* is a rank that no entry which starts in it or before it exceeds, and that no
//! later one is below. So a search reads a key's home, and goes further only if the bound says so.
//!
//! A slot's payload is frames of the [`Variable`] layout, whose `is_flagged` flag stands for a
//! removal, and then its *lead*: how many of its first bytes belong to a frame that started in an
//! earlier slot.

use super::{filter::Filter, reader::Position};
use crate::{
    block::{Frame, Layout, Slots, Spill, Variable},
    error::Result,
    memory::Pool,
};

pub(super) const LEAD_BYTES: usize = size_of::<u16>();

/// The rank of a hash. Its high bits choose a home, and its low bits serve filters.
#[inline(always)]
pub(super) fn rank_of(hash: u64) -> u64 {
    // Not the tables' multiplier: entries in this order would pile up in a table that is fed them.
    let product = hash.wrapping_mul(0xbf58_476d_1ce4_e5b9);
    product ^ product >> 32
}

/// Which of `parts` even parts of all ranks `rank` is in.
#[inline(always)]
pub(super) fn part_of(rank: u64, parts: u64) -> u64 {
    ((u128::from(rank) * u128::from(parts)) >> u64::BITS) as u64
}

/// The frame that says that `key` has been removed.
#[inline(always)]
pub(super) fn removal(key: &[u8]) -> Frame<'_> {
    Frame { key, value: &[], is_flagged: true }
}

/// The value of a frame, or `None` if it is a removal.
#[inline(always)]
pub(super) fn value_of(frame: Frame<'_>) -> Option<&[u8]> {
    (!frame.is_flagged).then_some(frame.value)
}

/// The sizes of some frames.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) frames: u64,
    pub(super) frame_bytes: u64,
    /// The bytes of the keys and values, without removals.
    pub(super) record_bytes: u64,
    pub(super) longest_record: u64,
}

impl Totals {
    pub(super) fn of(runs: &[Run]) -> Self {
        runs.iter().fold(Self::default(), |sum, run| sum.and(run.totals))
    }

    #[inline]
    pub(super) fn mean_frame_bytes(&self) -> usize {
        (self.frame_bytes / self.frames.max(1)) as usize
    }

    #[inline(always)]
    pub(super) fn and_frame(self, frame: Frame<'_>) -> Self {
        let bytes = frame.record_bytes() as u64;
        let record_bytes = value_of(frame).map_or(0, |_| bytes);
        let frame_bytes = bytes + Variable::header(frame).1 as u64;
        self.and(Self { frames: 1, frame_bytes, record_bytes, longest_record: record_bytes })
    }

    #[inline(always)]
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            frames: self.frames + other.frames,
            frame_bytes: self.frame_bytes + other.frame_bytes,
            record_bytes: self.record_bytes + other.record_bytes,
            longest_record: self.longest_record.max(other.longest_record),
        }
    }
}

pub(super) struct Run {
    pub(super) slots: Slots,
    /// The number of homes. There are more slots than this if the last homes overflow, and fewer if
    /// they are empty.
    pub(super) homes: u64,
    pub(super) totals: Totals,
    /// The greatest rank so far, while it is written.
    pub(super) bound: u64,
    /// At most this many of its frames replace or remove an entry of an older run.
    pub(super) overwrites: u64,
    /// Whether it is to be merged down to the bottom of the stack, whatever the sizes.
    pub(super) sinks: bool,
    /// While it is the output of a merge: how far the two runs below it have been read.
    pub(super) merging: Option<[Position; 2]>,
    pub(super) filter: Filter,
}

impl Run {
    pub(super) fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Ok(Self {
            slots: Slots::new(pool, spill)?,
            homes: 0,
            totals: Totals::default(),
            bound: 0,
            overwrites: 0,
            sinks: false,
            merging: None,
            filter: Filter::default(),
        })
    }

    /// Frees its space and its filter.
    pub(super) fn clear(&mut self) {
        self.slots.clear();
        (self.totals, self.bound, self.filter) = Default::default();
        (self.homes, self.overwrites, self.sinks, self.merging) = Default::default();
    }

    /// The first slot in which an entry of `rank` can start.
    #[inline(always)]
    pub(super) fn home(&self, rank: u64) -> u64 {
        part_of(rank, self.homes)
    }

    /// The bytes of its homes. Unless hashes collide, that is what it takes in the store.
    pub(super) fn planned_bytes(&self) -> u64 {
        self.homes * self.slots.slot_bytes() as u64
    }
}
