//! What the pool's lock guards: the totals, and the list of consumers.

use core::iter;

use super::{consumer::Link, sync::Ordering};

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) limit: usize,
    pub(super) used: usize,
    pub(super) peak: usize,
    /// Bytes that are set aside for waiting requests. Without this, a busy consumer could take
    /// back the memory that it has just freed before the requester gets it.
    pub(super) claimed: usize,
    /// Set while someone asks consumers to spill, so that reclaim never nests.
    pub(super) reclaiming: bool,
    /// The latest round of asking consumers to spill. Rounds have even numbers and requests odd
    /// ones, so that one field of a consumer can say which of either is to skip it.
    pub(super) round: usize,
    /// The newest consumer. Each links to the next older one.
    newest: Option<Link>,
    /// How many consumers have ever registered.
    registered: usize,
}

impl Ledger {
    pub(super) fn new(limit: usize, used: usize) -> Self {
        Self { limit, used, peak: used, ..Self::default() }
    }

    pub(super) fn available(&self, has_claim: bool) -> usize {
        let claimed = if has_claim { 0 } else { self.claimed };
        self.limit.saturating_sub(self.used).saturating_sub(claimed)
    }

    /// Charges `bytes`, or says how many must be freed first.
    pub(super) fn charge(&mut self, bytes: usize, has_claim: bool) -> Result<(), usize> {
        let available = self.available(has_claim);
        if bytes > available {
            return Err((bytes - available).saturating_add(self.used.saturating_sub(self.limit)));
        }
        self.used += bytes;
        self.peak = self.peak.max(self.used);
        Ok(())
    }

    /// The consumers, newest first. A consumer's owner keeps a reference until it is unlinked, so
    /// dropping one of these pointers under the lock never frees memory.
    pub(super) fn consumers(&self) -> impl Iterator<Item = Link> {
        iter::successors(self.newest.clone(), |cell| cell.older.with(|older| older.clone()))
    }

    pub(super) fn link(&mut self, cell: Link) {
        self.registered = self.registered.wrapping_add(1);
        cell.number.store(self.registered, Ordering::Relaxed);
        cell.older.with(|older| *older = self.newest.take());
        self.newest = Some(cell);
    }

    pub(super) fn unlink(&mut self, cell: &Link) {
        let is_cell = |link: &mut Option<Link>| link.as_ref().is_some_and(|l| l.same_block(cell));
        let newer = self.consumers().find(|newer| newer.older.with(is_cell));
        let rest = cell.older.with(Option::take);
        match newer {
            Some(newer) => newer.older.with(|older| *older = rest),
            None => self.newest = rest,
        }
    }
}
