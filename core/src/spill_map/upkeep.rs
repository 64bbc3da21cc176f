//! The work between calls: merges, compactions and filters, a bounded step at a time.
//!
//! Merges by size drop most dead entries. But a removal is short and may kill a long entry, so when
//! the store may hold too much that is dead, a *compaction* merges all runs. Nothing is read to find
//! out what a write has killed, so that can be a false alarm. Calls therefore earn *credit*, and a
//! compaction that they set off waits until they have paid for it.

use core::mem;

use super::{policy, state::State, tables::MapLayout};
use crate::{error::Result, map::KeyHasher, operator::Budget};

/// While nothing is due, one call in this many looks whether something has become so.
const CALLS_PER_CHECK: u32 = 32;
/// The bytes of compaction that a call earns, and that a flushed byte does.
const CREDIT_PER_CALL: u64 = 64;
const CREDIT_PER_BYTE: u64 = 4;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The calls since the last flush that may have replaced or removed an entry of a run.
    pub(super) overwrites: u64,
    /// How often the tables have gone to the store.
    pub(super) flushes: u64,
    /// The bytes that have been flushed since the last step.
    flushed_bytes: u64,
    credit: u64,
    /// The calls that may pass before the next step.
    calls_left: u32,
}

impl Upkeep {
    pub(super) fn count_flush(&mut self, bytes: u64) {
        self.flushes += 1;
        self.flushed_bytes += bytes;
        self.credit = self.credit.saturating_add(CREDIT_PER_BYTE * bytes);
        self.calls_left = 0;
    }
}

impl<H: KeyHasher + Send + 'static, L: MapLayout> State<H, L> {
    /// Ends a call on one key, with a step of upkeep if any is due.
    #[inline(always)]
    pub(super) fn end_call(&mut self) -> Result<()> {
        match self.upkeep.calls_left.checked_sub(1) {
            Some(calls_left) => self.upkeep.calls_left = calls_left,
            None => drop(self.step_for_call()?),
        }
        Ok(())
    }

    /// Takes a call's step. Returns `false` if nothing was due.
    #[inline(never)]
    pub(super) fn step_for_call(&mut self) -> Result<bool> {
        if self.runs.is_empty() {
            self.upkeep.calls_left = u32::MAX;
            return Ok(false);
        }
        let has_worked = self.step(usize::MAX, false)?;
        let calls = if has_worked { 0 } else { CALLS_PER_CHECK };
        let earned = CREDIT_PER_CALL * u64::from(calls);
        self.upkeep.credit = self.upkeep.credit.saturating_add(earned);
        self.upkeep.calls_left = calls;
        Ok(has_worked)
    }

    /// Does up to about `bytes` of what is due, or one flush. Returns `false` if nothing was due.
    /// A compaction needs no credit if the caller `has_asked` for upkeep.
    pub(super) fn step(&mut self, bytes: usize, has_asked: bool) -> Result<bool> {
        let flushed_bytes = mem::take(&mut self.upkeep.flushed_bytes);
        let allowed = policy::step_bytes(&self.sizing, self.pool.limit(), flushed_bytes);
        let budget = &mut Budget::new(bytes.min(allowed));
        Ok(self.runs.merge_step(&self.hasher, budget)?
            || self.runs.filter_step(&self.hasher, budget)?
            || self.start_compaction(has_asked)?
            || self.start_filter()?
            || self.cache.take_refusal() && self.make_way()?)
    }

    fn start_compaction(&mut self, has_asked: bool) -> Result<bool> {
        let Upkeep { overwrites, credit, .. } = self.upkeep;
        let overwrites = overwrites.min(self.table_keys() as u64);
        let bytes = policy::wasteful_bytes(self.runs.stack(), overwrites, self.sizing.limit);
        let Some(bytes) = bytes.filter(|&bytes| has_asked || bytes <= credit) else {
            return Ok(false);
        };
        self.upkeep.credit = credit.saturating_sub(bytes);
        self.flush()?;
        self.runs.start_compaction();
        Ok(true)
    }

    fn start_filter(&mut self) -> Result<bool> {
        let Some(number) = self.runs.stack().iter().rposition(policy::wants_filter) else {
            return Ok(false);
        };
        match self.runs.new_filter(self.runs.stack()[number].totals.frames) {
            Ok(Some(filter)) => *self.runs.filter_mut(number) = filter.unbuilt(),
            Err(_) if self.make_way()? => {}
            _ => self.runs.filter_mut(number).misses = 0,
        }
        Ok(true)
    }

    /// Empties the cache or else flushes the tables, if they hold memory that a filter, a batch or the
    /// cache is entitled to. Returns whether that has freed any.
    pub(super) fn make_way(&mut self) -> Result<bool> {
        if self.cache.clear() > 0 {
            return Ok(true);
        }
        let bytes = self.table_bytes();
        if policy::should_make_way(bytes, self.pool.share()) {
            self.flush()?;
        }
        Ok(self.table_bytes() < bytes)
    }
}
