//! Where new rows go, and how that is chosen from the duplicates found lately. The choice is made
//! here, and `intake.rs` acts on it.

/// The mode is reviewed after this many rows for each partition.
const REVIEW_ROWS: usize = 64;
/// The table is worth asking if at least one row in this many finds its key there, since a hit
/// saves about this many times the cost of a lookup.
const USEFUL_HIT_SHARE: usize = 4;
/// The shortest and the longest that a useless table is bypassed, in reviews.
const MIN_BYPASS: usize = 16;
const MAX_BYPASS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    /// The groups may fit, so the table takes every key and grows as far as it is allowed.
    #[default]
    Growing,
    /// They do not fit. New keys enter a small table in front of the partitions.
    Filling,
    /// That table is full. It keeps its keys, which tend to be the hot ones, and others pass by.
    Frozen,
    /// The table found too few duplicates, so it is empty and not asked.
    Bypass,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Intake {
    pub(super) mode: Mode,
    /// The rows since the last review, and how many of them the table did not have.
    pub(super) rows: usize,
    pub(super) misses: usize,
    /// The number of rows at which the next review is due.
    pub(super) next_review: usize,
    /// Whether the table has been emptied since the last review.
    is_fresh: bool,
    /// How many reviews the next bypass lasts, and how many are left of this one.
    bypass: usize,
    bypass_left: usize,
    /// The most memory that the groups are known not to fit in.
    outgrown_bytes: usize,
}

impl Intake {
    /// Whether a key that the table lacks goes straight to its partition.
    #[inline(always)]
    pub(super) fn passes_by(&self) -> bool {
        matches!(self.mode, Mode::Frozen | Mode::Bypass)
    }

    /// Notes that the groups do not fit in `room_bytes`. The bound rises at every failure, so there
    /// are few attempts however the pool's other users come and go.
    pub(super) fn outgrow(&mut self, room_bytes: usize) {
        self.outgrown_bytes =
            room_bytes.max(self.outgrown_bytes.saturating_add(self.outgrown_bytes / 8));
        self.mode = Mode::Filling;
    }

    /// Notes that the table has been emptied. The hits that were counted say nothing about it now.
    pub(super) fn flushed(&mut self) {
        self.is_fresh = true;
        if self.mode == Mode::Frozen {
            self.mode = Mode::Filling;
        }
    }

    /// Returns the mode and the counters for the rows up to the next review, and whether the table
    /// must be flushed first. `room_bytes` is all the memory that the aggregator could now have.
    pub(super) fn reviewed(
        mut self,
        table_is_large: bool,
        room_bytes: usize,
        fan_out: usize,
    ) -> (Self, bool) {
        let is_useful = self.rows.saturating_sub(self.misses) >= self.rows / USEFUL_HIT_SHARE;
        let is_full = self.mode == Mode::Frozen || table_is_large;
        let (mut next_review, mut must_flush) = (REVIEW_ROWS * fan_out, false);
        if self.mode == Mode::Growing {
            // The first reviews come soon, so that the reserve keeps up with long rows.
            next_review = next_review.min(2 * self.next_review + 16);
        } else if room_bytes / 5 * 4 > self.outgrown_bytes {
            self.mode = Mode::Growing;
        } else if self.mode == Mode::Bypass {
            self.bypass_left = self.bypass_left.saturating_sub(1);
            self.mode = if self.bypass_left == 0 { Mode::Filling } else { Mode::Bypass };
        } else if self.is_fresh {
            // The hits were counted before a flush, so the mode stays as it is.
        } else if is_useful {
            (self.mode, self.bypass) = (if is_full { Mode::Frozen } else { Mode::Filling }, 0);
        } else if is_full {
            // At first the hot keys may only have changed, so the table gets another try.
            self.mode = if self.bypass == 0 { Mode::Filling } else { Mode::Bypass };
            self.bypass_left = self.bypass;
            self.bypass = (self.bypass * 4).clamp(MIN_BYPASS, MAX_BYPASS);
            must_flush = true;
        }
        (Self { rows: 0, misses: 0, next_review, is_fresh: false, ..self }, must_flush)
    }
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, *};

    #[test]
    fn a_useless_table_is_flushed_and_then_bypassed_ever_longer() {
        let mut intake = Intake::default();
        intake.outgrow(1000);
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
            (intake, must_flush) =
                Intake { rows: 100, misses, ..intake }.reviewed(is_large, 1000, 1);
            let (mode, mut reviews) = (intake.mode, 1);
            while intake.reviewed(false, 1000, 1).0.mode == Bypass {
                (intake, reviews) = (intake.reviewed(false, 1000, 1).0, reviews + 1);
            }
            assert_eq!((mode, reviews, must_flush), expected, "step {step}");
        }
    }

    #[test]
    fn the_table_grows_again_once_there_is_a_quarter_more_room_than_it_outgrew() {
        let mut intake = Intake::default();
        intake.outgrow(1000);
        let mode = |intake: Intake, room_bytes| intake.reviewed(false, room_bytes, 1).0.mode;
        assert_eq!([1000, 1250, 1260].map(|room| mode(intake, room)), [Filling, Filling, Growing]);
        intake.outgrow(500);
        assert_eq!([1260, 1410].map(|room| mode(intake, room)), [Filling, Growing]);
    }
}
