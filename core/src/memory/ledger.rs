//! What the pool's lock guards: the totals, and the list of consumers.

use core::{iter, mem};

use super::{Pool, consumer::Link, sync::Ordering, tasks::Tasks};

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) limit: usize,
    pub(super) used: usize,
    /// The part of `used` that is prepaid and not yet spent. It counts towards no peak.
    pub(super) prepaid: usize,
    /// Bytes that are set aside for requests that are making room. Without this, a victim could
    /// take back the memory that it has just freed before the requester gets it.
    pub(super) claimed: usize,
    /// How many searches for victims have begun. It orders them against [`Entry::found_empty_at`].
    pub(super) searches: u64,
    pub(super) reclaims: u64,
    pub(super) refusals: u64,
    /// The tasks that must not start a reclaim.
    pub(super) tasks: Tasks,
    newest: Option<Link>,
    /// How many consumers have ever registered.
    registered: usize,
}

/// A consumer's place in the list.
#[derive(Default)]
pub(super) struct Entry {
    older: Option<Link>,
    newer: Option<Link>,
    /// The value of [`Ledger::searches`] when this consumer last freed nothing. Searches that had
    /// begun by then do not ask it again.
    pub(super) found_empty_at: u64,
}

impl Ledger {
    pub(super) fn new(limit: usize, used: usize) -> Self {
        Self { limit, used, ..Self::default() }
    }

    /// The bytes that are free and unclaimed.
    pub(super) fn available(&self) -> usize {
        self.limit.saturating_sub(self.used).saturating_sub(self.claimed)
    }

    /// Charges `bytes` to `holder` if that leaves `claimed` free. Returns the bytes now in use, or else how
    /// many bytes must be freed first.
    pub(super) fn charge(
        &mut self,
        holder: &Pool,
        bytes: usize,
        claimed: usize,
    ) -> Result<usize, usize> {
        let taken = self.used.saturating_add(claimed);
        if bytes > self.limit.saturating_sub(taken) {
            return Err(taken.checked_add(bytes).map_or(usize::MAX, |total| total - self.limit));
        }
        holder.account.used.fetch_add(bytes, Ordering::Relaxed);
        self.used += bytes;
        Ok(self.used.saturating_sub(self.prepaid))
    }

    /// The consumers, newest first. A consumer's owner keeps a reference until it is unlinked, so
    /// dropping one of these pointers under the lock never frees memory.
    pub(super) fn consumers(&self) -> impl Iterator<Item = Link> {
        iter::successors(self.newest.clone(), |cell| cell.entry.with(|entry| entry.older.clone()))
    }

    pub(super) fn link(&mut self, cell: Link) {
        self.registered = self.registered.wrapping_add(1).max(1);
        cell.pool.account.id.store(self.registered, Ordering::Relaxed);
        if let Some(older) = &self.newest {
            older.entry.with(|entry| entry.newer = Some(cell.clone()));
        }
        cell.entry.with(|entry| entry.older = self.newest.take());
        self.newest = Some(cell);
    }

    pub(super) fn unlink(&mut self, cell: &Link) {
        let Entry { older, newer, .. } = cell.entry.with(mem::take);
        if let Some(older) = &older {
            older.entry.with(|entry| entry.newer.clone_from(&newer));
        }
        match newer {
            Some(newer) => newer.entry.with(|entry| entry.older = older),
            None => self.newest = older,
        }
        // A handle that outlives its consumer has no share.
        cell.pool.account.id.store(0, Ordering::Relaxed);
    }
}
