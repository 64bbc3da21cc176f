//! How much memory an arena may keep committed. These are decisions only.

use crate::Backing;

/// Free memory that may stay beyond the peak, so that small gaps cost no system calls.
const PEAK_SLACK_BYTES: usize = 512 << 10;
/// The same beyond the pools' budget.
const BUDGET_SLACK_BYTES: usize = 128 << 10;
/// What partly used pages may add to the pools' budget, beside an eighth of it.
const FRAGMENT_BYTES: usize = 1 << 20;
/// Free pages that stay however little is in use, so that the next job finds them resident.
const IDLE_BYTES: usize = 32 << 20;

pub(crate) struct Limits {
    /// The sum of the limits of the pools that use the arena. Changes from two threads may arrive
    /// in either order, so it is signed.
    pub(crate) pool_limits: i128,
    /// The part of that which stands for memory elsewhere.
    pub(crate) pool_reservations: i128,
    /// The user's own ceiling.
    pub(crate) max_committed_bytes: usize,
    /// The most that has been in blocks at once since the last trim.
    pub(crate) peak_bytes: usize,
}

impl Limits {
    pub(crate) const NONE: Self = Self {
        pool_limits: 0,
        pool_reservations: 0,
        max_committed_bytes: usize::MAX,
        peak_bytes: 0,
    };

    /// The most that the pools can ask for together, if there are any.
    fn budget(&self) -> Option<usize> {
        let budget = (self.pool_limits - self.pool_reservations).max(0);
        (self.pool_limits > 0).then(|| budget.try_into().unwrap_or(usize::MAX))
    }

    /// The committed bytes above which a request is refused, while callers have asked for
    /// `requested` in all. More than the budget means that not only pools use the arena, and their
    /// limits do not bind the others.
    pub(crate) fn ceiling(&self, requested: usize, page_bytes: usize) -> usize {
        let pools = match self.budget().filter(|&budget| requested <= budget) {
            None => usize::MAX,
            // Explicit huge pages were reserved for a stated limit, so none is taken beyond it.
            Some(budget) if page_bytes > FRAGMENT_BYTES => {
                (budget - budget % page_bytes).max(page_bytes)
            }
            Some(budget) => budget.saturating_add(budget / 8 + FRAGMENT_BYTES),
        };
        pools.min(self.max_committed_bytes)
    }

    /// The committed bytes above which free pages go back, while `used` are in blocks.
    pub(crate) fn allowance(&self, used: usize, backing: &impl Backing) -> usize {
        // Committing whole strides can pass the peak by one stride. That is allowed only under a
        // pool's limit, or on a backing that always asks for huge pages.
        let runs_ahead = self.budget().is_some() || backing.whole_strides_from_bytes() == 0;
        let stride_bytes = if runs_ahead { backing.stride_bytes() } else { 0 };
        let near_peak = self.peak_bytes.max(used).saturating_add(stride_bytes + PEAK_SLACK_BYTES);
        let near_used = used.saturating_add(used.max(IDLE_BYTES));
        let near_budget =
            self.budget().unwrap_or(usize::MAX).max(used).saturating_add(BUDGET_SLACK_BYTES);
        near_peak.min(near_used).min(near_budget).min(self.max_committed_bytes)
    }
}
