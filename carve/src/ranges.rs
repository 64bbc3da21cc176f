//! A set of addresses, kept as ranges and searchable by length.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The smallest range of whole units that covers `range`.
pub(crate) fn round_out(range: &Range<usize>, unit: usize) -> Range<usize> {
    range.start / unit * unit..range.end.next_multiple_of(unit)
}

/// The whole units inside `range`, which may be none.
pub(crate) fn round_in(range: &Range<usize>, unit: usize) -> Range<usize> {
    range.start.next_multiple_of(unit)..range.end / unit * unit
}

/// # Invariants
///
/// Both fields hold the same ranges. None is empty, and no two touch.
#[derive(Default)]
pub(crate) struct Ranges {
    end_by_start: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Ranges {
    /// Adds addresses of which none is in the set. Returns the range that they have become part of.
    pub(crate) fn insert(&mut self, mut range: Range<usize>) -> Range<usize> {
        if range.is_empty() {
            return range;
        }
        debug_assert!(self.within(&range).next().is_none(), "{range:x?} is inserted twice");
        if let Some((&start, &end)) = self.end_by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.unlink(start..end);
            range.start = start;
        }
        if let Some(&end) = self.end_by_start.get(&range.end) {
            self.unlink(range.end..end);
            range.end = end;
        }
        self.link(range.clone());
        range
    }

    /// Removes whichever of these addresses are in the set.
    pub(crate) fn remove(&mut self, range: &Range<usize>) {
        while let Some((&start, &end)) = self.end_by_start.range(..range.end).next_back()
            && end > range.start
        {
            self.unlink(start..end);
            self.link(start..range.start);
            self.link(range.end..end);
        }
    }

    /// The parts of `range` that are in the set, from the highest down.
    pub(crate) fn within(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        (self.end_by_start.range(..range.end).rev())
            .take_while(|&(_, &end)| end > range.start)
            .map(|(&start, &end)| start.max(range.start)..end.min(range.end))
    }

    /// The parts of `range` that are not in the set, from the highest down.
    pub(crate) fn gaps(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let mut end = range.end;
        (self.within(range).chain(std::iter::once(range.start..range.start)))
            .map(|part| part.end..std::mem::replace(&mut end, part.start))
            .filter(|gap| !gap.is_empty())
            .collect()
    }

    pub(crate) fn covers(&self, range: &Range<usize>) -> bool {
        self.within(range).next().as_ref() == Some(range)
    }

    /// Ranges of at least `bytes`, from the shortest up, and the lowest first among equals.
    pub(crate) fn at_least(&self, bytes: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.by_length.range((bytes, 0)..).map(|&(length, start)| start..start + length)
    }

    /// A place for an aligned block: in the shortest range that is long enough, or else in the
    /// shortest that is long enough wherever it starts.
    pub(crate) fn best_fit(&self, bytes: usize, align: usize) -> Option<Range<usize>> {
        [bytes, bytes.saturating_add(align - 1)].into_iter().find_map(|length| {
            let range = self.at_least(length).next()?;
            let start = range.start.checked_next_multiple_of(align)?;
            (range.end.checked_sub(start)? >= bytes).then(|| start..start + bytes)
        })
    }

    fn link(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn unlink(&mut self, range: Range<usize>) {
        self.end_by_start.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_one_flag_for_each_address() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (Ranges::default(), [false; 128]);
        for _ in 0..20_000 {
            let start = random.usize(..127);
            let range = start..random.usize(start + 1..=(start + 20).min(128));
            let gaps = set.gaps(&range);
            let absent: Vec<_> = gaps.iter().rev().cloned().flatten().collect();
            assert_eq!(absent, range.clone().filter(|&at| !model[at]).collect::<Vec<_>>());
            assert_eq!(set.covers(&range), absent.is_empty());

            let fits = |bytes| model.windows(bytes).any(|run| !run.contains(&false));
            match set.best_fit(range.len(), 4) {
                Some(fit) => assert!(fit.start % 4 == 0 && !model[fit].contains(&false)),
                None => assert!(!fits(range.len() + 3)),
            }

            let present = random.bool();
            if present {
                for gap in gaps {
                    set.insert(gap);
                }
            } else {
                set.remove(&range);
            }
            model[range].fill(present);
        }
    }
}
