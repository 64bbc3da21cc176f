//! The sizes of slots and buffers, when runs are merged, and which get a filter. The choices are
//! made here, and other files act on them.

use super::run::{Run, Totals};
use crate::{block::Frame, operator::Sizing};

/// A run is merged with the next older one unless that is more than this many times as large.
const SIZE_RATIO: u64 = 4;
/// The store holds at most this many times the bytes of the live entries.
const MAX_SPACE_RATIO: u64 = 3;

/// In a smaller slot, the block's header would take too much of the space.
const MIN_SLOT_BYTES: usize = 512;
const MAX_SLOT_BYTES: usize = 16 << 10;
/// With this many frames to a slot, few homes overflow.
const FRAMES_PER_SLOT: u64 = 16;
const MIN_WINDOW_BYTES: usize = 2 << 10;
const MAX_WINDOW_BYTES: usize = 64 << 10;

/// With this many bits a key, about one absent key in fifty passes a filter.
const FILTER_BITS: u64 = 10;
/// A filter with fewer bits a key rules out too little.
const MIN_FILTER_BITS: u64 = 2;

/// The bytes of a reader's and the writer's buffers. They only grow with the sizing.
pub(super) struct Buffers {
    pub(super) window: usize,
    /// The largest slot.
    pub(super) slot: usize,
    /// A reader's frames.
    pub(super) frames: usize,
}

impl Buffers {
    pub(super) fn of(sizing: &Sizing) -> Self {
        // Blocks that are large only because sectors are must not make the first reserve large.
        let blocks = if sizing.block == sizing.min_block { 1 } else { 4 };
        let window = (blocks * sizing.block).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
        let slot = window.min(MAX_SLOT_BYTES).max(sizing.min_block);
        Self { window, slot, frames: Frame::buffer_bytes(slot, sizing.record) }
    }

    /// The bytes of two readers and the writer.
    pub(super) fn bytes(&self) -> usize {
        2 * (self.window + self.frames) + self.window + self.slot
    }
}

/// The size of slot that suits frames of these totals.
pub(super) fn slot_bytes(totals: &Totals) -> usize {
    let bytes = totals.frame_bytes / totals.frames.max(1) * FRAMES_PER_SLOT;
    (bytes.clamp(MIN_SLOT_BYTES as u64, MAX_SLOT_BYTES as u64) as usize).next_power_of_two()
}

/// The homes of `capacity` bytes that frames of these totals fill to four fifths.
pub(super) fn homes(totals: &Totals, capacity: usize) -> u64 {
    (totals.frame_bytes + totals.frame_bytes / 4).div_ceil(capacity as u64).max(1)
}

/// Whether two neighbours are to be merged. Frames count too, since a removal is short.
pub(super) fn should_merge(older: &Run, newer: &Run) -> bool {
    newer.sinks
        || older.planned_bytes() <= SIZE_RATIO * newer.planned_bytes()
        || older.totals.frames <= SIZE_RATIO * newer.totals.frames
}

/// The bytes of `runs`, if more of them may be dead than is allowed. It assumes the worst: that each
/// overwrite, in the runs and in the tables, has killed a record as long as the longest.
pub(super) fn wasteful_bytes(runs: &[Run], recent_overwrites: u64, limit: usize) -> Option<u64> {
    let totals = Totals::of(runs);
    let overwrites = runs.iter().skip(1).map(|run| run.overwrites).sum::<u64>() + recent_overwrites;
    let live = totals.record_bytes.saturating_sub(overwrites.saturating_mul(totals.longest_record));
    let stored = runs.iter().map(Run::planned_bytes).sum();
    (stored > MAX_SPACE_RATIO * live + limit as u64 / 2).then_some(stored)
}

/// The I/O of a step of upkeep, in a call that has flushed `flushed_bytes`. It is enough to keep up
/// with the longest records, and leaves the call within twice the limit.
pub(super) fn step_bytes(sizing: &Sizing, limit: usize, flushed_bytes: u64) -> usize {
    let left = (limit as u64).saturating_add(limit as u64 / 2).saturating_sub(flushed_bytes);
    left.min(96 * sizing.record.max(4 << 10) as u64).try_into().unwrap_or(usize::MAX)
}

/// Whether lookups have lost enough on a run to pay for reading all of it into a filter.
pub(super) fn wants_filter(run: &Run) -> bool {
    run.filter.bytes() == 0 && run.filter.misses > run.slots.len() / 8
}

/// The bytes of a filter for `keys`, beside other filters of `taken` bytes. `None` if it is not worth
/// having. Filters get up to 5/8 of the share, and each leaves some of that for newer runs.
pub(super) fn filter_bytes(keys: u64, taken: usize, share: usize) -> Option<usize> {
    let most = (share / 8 * 5).saturating_sub(taken) / 4 * 3;
    let words = (keys * FILTER_BITS).div_ceil(64).min(most as u64 / 8);
    (words > 0 && words * 64 >= keys * MIN_FILTER_BITS).then_some(words as usize * 8)
}

/// The bytes that a batch may use for itself.
pub(super) fn batch_bytes(share: usize) -> usize {
    (share / 8).min(1 << 30)
}

/// Whether tables of `bytes` are to be flushed for a filter, a batch or a cache that the pool has
/// refused. Filters may have 5/8 of the share and a batch 1/8, which leaves the tables a quarter.
pub(super) fn should_make_way(bytes: usize, share: usize) -> bool {
    bytes > share / 4
}
