//! What to spill and what to release: pure functions of counts.

/// When an [`Exchange`](crate::Exchange) spills, and how long it keeps data. P is its share of the
/// pool, in buffers; the percentages are [options](crate::ExchangeBuilder).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeStrategy {
    /// Keeps everything, so a subpartition can have many readers, and each starts at the start.
    ///
    /// Once 50% of P is unspilled, all of that is spilled. Once 70% is in use, 40% is released: the
    /// oldest spilled buffers, from the subpartitions that have the most, within a factor of two.
    #[default]
    Full,
    /// Keeps data until it is read, so a subpartition has one reader, once.
    ///
    /// Once 70% of P is in use, 40% is spilled and released, from the subpartitions that are
    /// furthest ahead of their readers, within a factor of two. Readers that keep up cause no I/O.
    Selective,
}

/// A strategy and its percentages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) strategy: ExchangeStrategy,
    pub(super) unspilled: u8,
    pub(super) in_use: u8,
    pub(super) evicted: u8,
}

/// Rounded up, so that no quota is ever 0.
fn part(percent: u8, max_buffers: usize) -> usize {
    (max_buffers * usize::from(percent)).div_ceil(100)
}

impl Policy {
    pub(super) const DEFAULT: Self =
        Self { strategy: ExchangeStrategy::Full, unspilled: 50, in_use: 70, evicted: 40 };

    /// How many buffers to spill.
    pub(super) fn spills(&self, max_buffers: usize, in_use: usize, unspilled: usize) -> usize {
        match self.strategy {
            ExchangeStrategy::Full if unspilled >= part(self.unspilled, max_buffers) => unspilled,
            ExchangeStrategy::Full => 0,
            ExchangeStrategy::Selective => self.evictions(max_buffers, in_use, unspilled),
        }
    }

    /// How many of `candidates` to evict: spilled ones to release, or unread ones to spill.
    pub(super) fn evictions(&self, max_buffers: usize, in_use: usize, candidates: usize) -> usize {
        let is_due = in_use >= part(self.in_use, max_buffers);
        if is_due { part(self.evicted, max_buffers).min(candidates) } else { 0 }
    }

    /// How soon to spill from a subpartition whose newest unspilled buffer is `lead` buffers ahead
    /// of its reader. It is at least 1.
    pub(super) fn spill_priority(&self, lead: u64) -> u64 {
        match self.strategy {
            // Everything goes, and one subpartition at a time makes the writes sequential.
            ExchangeStrategy::Full => 1,
            ExchangeStrategy::Selective => lead + 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ExchangeStrategy::*, *};

    #[test]
    fn quotas_follow_the_marks() {
        // The share, then the buffers in use, unspilled and spilled, then the spills and releases.
        for (strategy, share, [in_use, unspilled, spilled], expected) in [
            (Full, 100, [69, 49, 20], (0, 0)),
            (Full, 100, [69, 50, 19], (50, 0)),
            (Full, 100, [70, 20, 50], (0, 40)),
            (Full, 100, [90, 60, 30], (60, 30)),
            (Full, 3, [3, 1, 2], (0, 2)),
            (Selective, 100, [69, 69, 0], (0, 0)),
            (Selective, 100, [70, 70, 0], (40, 0)),
            (Selective, 100, [70, 9, 0], (9, 0)),
        ] {
            let policy = Policy { strategy, ..Policy::DEFAULT };
            let decided =
                (policy.spills(share, in_use, unspilled), policy.evictions(share, in_use, spilled));
            assert_eq!(decided, expected, "{strategy:?}, {in_use} of {share} in use");
        }
    }
}
