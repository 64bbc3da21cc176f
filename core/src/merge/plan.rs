//! Which runs to merge next, and how many at once. The choice is made here, and `output.rs` acts on
//! it.

use super::runs::{NEWER, OLDER};

/// The readers that the reserve has buffers for.
pub(super) const MIN_FAN_IN: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// How many runs to take from each stack.
    pub(super) runs: [usize; 2],
    /// The stack that gets the merged run. `None` if all runs are merged, for the caller.
    pub(super) output: Option<usize>,
}

impl Plan {
    /// Pieces alone become the newest run.
    pub(super) const SPILL: Self = Self { runs: [0; 2], output: Some(OLDER) };

    pub(super) fn readers(&self) -> usize {
        self.runs[OLDER] + self.runs[NEWER]
    }
}

/// Chooses each merge from how the earlier ones went.
#[derive(Clone, Copy)]
pub(super) struct Planner {
    /// The stack that the last pass read.
    from: usize,
    /// The most runs of one merge. It falls when the readers' memory is refused or reclaimed, so
    /// that a merge completes however often others ask for memory. It rises again with each merge
    /// that makes progress.
    max_fan_in: usize,
    /// Whether the last merge was stopped before it had repaid the reading of its first blocks.
    was_stopped_early: bool,
}

impl Planner {
    pub(super) const NEW: Self =
        Self { from: OLDER, max_fan_in: usize::MAX, was_stopped_early: false };

    /// The most runs of one merge, if there is memory for `spare_readers` beyond the reserve's.
    pub(super) fn fan_in(&self, spare_readers: usize) -> usize {
        (MIN_FAN_IN + spare_readers).min(self.max_fan_in)
    }

    /// The next merge, when the stacks have so many `runs`.
    pub(super) fn plan(&mut self, mut runs: [u64; 2], fan_in: usize) -> Plan {
        let (total, fan_in, mut output) = (runs[OLDER] + runs[NEWER], fan_in as u64, None);
        if total > fan_in {
            // Passes go on in one direction, so that all rows are rewritten about equally often.
            self.from ^= usize::from(runs[self.from] < 2);
            // A pass rewrites no more than it must for the last merge to take all that are left.
            runs[self.from] = runs[self.from].min(fan_in).min(total - fan_in + 1);
            runs[self.from ^ 1] = 0;
            output = Some(self.from ^ 1);
        }
        Plan { runs: runs.map(|count| count as usize), output }
    }

    pub(super) fn narrow_to(&mut self, readers: usize) {
        self.max_fan_in = readers.max(MIN_FAN_IN);
    }

    /// Notes a merge that has done more work than it took to start.
    pub(super) fn note_progress(&mut self) {
        (self.max_fan_in, self.was_stopped_early) = (self.max_fan_in.saturating_mul(2), false);
    }

    /// Notes a merge that was stopped with little or nothing to show. The last merge loses only
    /// its first blocks, which is less than a pass would cost, so it gets a second chance.
    pub(super) fn note_waste(&mut self, plan: Plan) {
        if core::mem::replace(&mut self.was_stopped_early, true) || plan.output.is_some() {
            self.narrow_to(plan.readers() / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_merges_no_more_than_the_last_merge_needs() {
        for (runs, fan_in, expected) in [
            ([7, 3], 10, Plan { runs: [7, 3], output: None }),
            ([12, 0], 10, Plan { runs: [3, 0], output: Some(NEWER) }),
            ([99, 5], 10, Plan { runs: [10, 0], output: Some(NEWER) }),
            ([1, 50], 10, Plan { runs: [0, 10], output: Some(OLDER) }),
        ] {
            assert_eq!({ Planner::NEW }.plan(runs, fan_in), expected);
        }
    }
}
