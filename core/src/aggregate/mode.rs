//! Where new rows go, and how that is chosen from the duplicates found lately. Decisions only.

/// The mode is reviewed after this many rows for each partition.
const REVIEW_ROWS: usize = 64;
/// A lookup costs about this part of what a hit saves.
const USEFUL_HIT_SHARE: usize = 4;
/// The shortest and the longest that a useless table is bypassed, in reviews.
const MIN_BYPASS: usize = 16;
const MAX_BYPASS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    /// Everything is in the table.
    #[default]
    Whole,
    /// No split divides these rows, so they go to the sort, and the table is empty.
    Sorting,
    /// There are partitions, and new keys enter a small table in front of them.
    Filling,
    /// That table is full. It keeps its keys, which tend to be the hot ones, and others pass by.
    Frozen,
    /// The table found too few duplicates, so it is empty and not asked.
    Bypass,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    pub(super) mode: Mode,
    /// How much of the partition that is being grouped has been read.
    pub(super) bytes_read: u64,
    /// The rows since the last review, and how many of them the table did not have.
    pub(super) rows: usize,
    pub(super) misses: usize,
    /// The number of rows at which the next review is due.
    pub(super) next_review: usize,
    /// Whether the table has been emptied since then.
    pub(super) is_fresh: bool,
    /// How many reviews the next bypass lasts.
    bypass: usize,
}

impl Intake {
    pub(super) fn is_partitioned(&self) -> bool {
        !matches!(self.mode, Mode::Whole | Mode::Sorting)
    }

    /// What holds until the next review, and whether the table must be flushed first.
    pub(super) fn reviewed(mut self, table_is_large: bool, fan_out: usize) -> (Self, bool) {
        let is_useful = self.rows.saturating_sub(self.misses) >= self.rows / USEFUL_HIT_SHARE;
        let is_full = self.mode == Mode::Frozen || table_is_large;
        let (mut periods, mut must_flush) = (1, false);
        if !self.is_partitioned() || self.is_fresh {
            // There is nothing to judge.
        } else if self.mode == Mode::Bypass {
            self.mode = Mode::Filling;
        } else if is_useful {
            (self.mode, self.bypass) = (if is_full { Mode::Frozen } else { Mode::Filling }, 0);
        } else if is_full {
            (self.mode, periods) = match self.bypass {
                // The hot keys may only have changed.
                0 => (Mode::Filling, 1),
                bypass => (Mode::Bypass, bypass),
            };
            self.bypass = (self.bypass * 4).clamp(MIN_BYPASS, MAX_BYPASS);
            must_flush = true;
        }
        let next_review = periods * REVIEW_ROWS * fan_out;
        (Self { rows: 0, misses: 0, next_review, is_fresh: false, ..self }, must_flush)
    }
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, *};

    #[test]
    fn a_useless_table_is_flushed_and_then_bypassed_ever_longer() {
        let mut intake = Intake { mode: Filling, ..Intake::default() };
        // Misses in 100 rows, whether the table is large; the mode, its reviews, and the flush.
        for (step, (misses, is_large, expected)) in [
            (100, false, (Filling, 1, false)),
            (75, true, (Frozen, 1, false)),
            (76, false, (Filling, 1, true)),
            (100, true, (Bypass, 16, true)),
            (0, false, (Filling, 1, false)),
            (100, true, (Bypass, 64, true)),
            (0, false, (Filling, 1, false)),
            (10, false, (Filling, 1, false)),
            (100, true, (Filling, 1, true)),
        ]
        .into_iter()
        .enumerate()
        {
            let must_flush;
            (intake, must_flush) = Intake { rows: 100, misses, ..intake }.reviewed(is_large, 1);
            let periods = intake.next_review / REVIEW_ROWS;
            assert_eq!((intake.mode, periods, must_flush), expected, "step {step}");
        }
    }
}
