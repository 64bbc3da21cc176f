//! What to spill and what to release: pure functions of counts.

/// When an [`Exchange`](crate::Exchange) spills, and how long it keeps data. P is its share of the
/// pool, in buffers; the percentages are [options](crate::ExchangeBuilder).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeStrategy {
    /// Keeps everything, so a subpartition can have many readers, and each starts at the start.
    ///
    /// Once 50% of P is unspilled, all of that is spilled. Once 70% is in use, 40% is released: the
    /// oldest spilled buffers, from the subpartitions that have the most.
    #[default]
    Full,
    /// Keeps data until it is read, so a subpartition has one reader, once.
    ///
    /// Once 70% of P is in use, 40% is spilled and released, from the subpartitions that are
    /// furthest ahead of their readers. Readers that keep up cause no I/O.
    Selective,
}

/// A strategy, with its ratios as numbers of buffers.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) strategy: ExchangeStrategy,
    unspilled_mark: usize,
    in_use_mark: usize,
    evicted: usize,
}

/// What one subpartition has in memory.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    pub(super) spilled: usize,
    /// How far its newest buffer is ahead of its reader, if any is unspilled.
    pub(super) lead: Option<u64>,
}

impl Policy {
    /// `percent` has the two marks and then the quota, as percentages of `max_buffers`.
    pub(super) fn new(strategy: ExchangeStrategy, percent: [u8; 3], max_buffers: usize) -> Self {
        // Rounded up, so that no quota is ever 0.
        let [unspilled_mark, in_use_mark, evicted] =
            percent.map(|percent| (max_buffers * usize::from(percent)).div_ceil(100));
        Self { strategy, unspilled_mark, in_use_mark, evicted }
    }

    /// How many buffers to spill.
    pub(super) fn spills(&self, in_use: usize, unspilled: usize) -> usize {
        match self.strategy {
            ExchangeStrategy::Full if unspilled >= self.unspilled_mark => unspilled,
            ExchangeStrategy::Selective if in_use >= self.in_use_mark => {
                self.evicted.min(unspilled)
            }
            _ => 0,
        }
    }

    /// How many spilled buffers to release.
    pub(super) fn releases(&self, in_use: usize, spilled: usize) -> usize {
        if in_use >= self.in_use_mark { self.evicted.min(spilled) } else { 0 }
    }

    /// The subpartition to spill the next buffer of.
    pub(super) fn spill_from(&self, holdings: impl Iterator<Item = Holding>) -> Option<usize> {
        let mut leads =
            holdings.enumerate().filter_map(|(number, held)| Some((number, held.lead?)));
        let chosen = match self.strategy {
            // Everything goes, and one subpartition at a time makes the writes sequential.
            ExchangeStrategy::Full => leads.next(),
            ExchangeStrategy::Selective => leads.max_by_key(|&(_, lead)| lead),
        };
        chosen.map(|(number, _)| number)
    }
}

/// The subpartition to release the next buffer of.
pub(super) fn release_from(holdings: impl Iterator<Item = Holding>) -> Option<usize> {
    let (number, most) = holdings.enumerate().max_by_key(|(_, held)| held.spilled)?;
    (most.spilled > 0).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::{ExchangeStrategy::*, *};

    fn policy(strategy: ExchangeStrategy, max_buffers: usize) -> Policy {
        Policy::new(strategy, [50, 70, 40], max_buffers)
    }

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
            let policy = policy(strategy, share);
            let decided = (policy.spills(in_use, unspilled), policy.releases(in_use, spilled));
            assert_eq!(decided, expected, "{strategy:?}, {in_use} of {share} in use");
        }
    }

    #[test]
    fn victims_are_the_furthest_ahead_and_the_fullest() {
        let holdings = [(0, None), (1, Some(2)), (5, Some(3)), (2, Some(9)), (0, Some(0))]
            .map(|(spilled, lead)| Holding { spilled, lead });
        let first = |count| holdings.into_iter().take(count);
        assert_eq!(policy(Selective, 10).spill_from(first(5)), Some(3));
        assert_eq!(policy(Full, 10).spill_from(first(5)), Some(1));
        assert_eq!(release_from(first(5)), Some(2));
        assert_eq!((policy(Full, 10).spill_from(first(1)), release_from(first(1))), (None, None));
    }
}
