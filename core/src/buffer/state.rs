//! A buffer's count and marks, in one word, and the transitions between such words.

const RELEASED: usize = 1;
const SPILL_STARTED: usize = 2;
const STORED: usize = 4;
const FAILED: usize = 8;
const REFERENCE: usize = 16;

/// How far a buffer's spill has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpillStatus {
    /// It has started and not ended.
    Pending,
    /// The bytes are in the store.
    Stored,
    /// It failed or was abandoned. The bytes stay in memory until they are released.
    Failed,
}

/// A transition gives `None` if it is refused. None leads away from a count of 0.
#[derive(Clone, Copy)]
pub(super) struct State(pub(super) usize);

impl State {
    /// Unmarked, with the one reference that releasing gives back.
    pub(super) const FRESH: Self = Self(REFERENCE);

    pub(super) fn references(self) -> usize {
        self.0 / REFERENCE
    }

    pub(super) fn is_released(self) -> bool {
        self.0 & RELEASED != 0
    }

    pub(super) fn spill_status(self) -> Option<SpillStatus> {
        match self.0 & (SPILL_STARTED | STORED | FAILED) {
            0 => None,
            SPILL_STARTED => Some(SpillStatus::Pending),
            marks if marks & STORED != 0 => Some(SpillStatus::Stored),
            _ => Some(SpillStatus::Failed),
        }
    }

    pub(super) fn release(self) -> Option<Self> {
        (!self.is_released()).then(|| Self(self.0 - REFERENCE + RELEASED))
    }

    pub(super) fn acquire(self) -> Option<Self> {
        self.0.checked_add(REFERENCE).filter(|_| !self.is_released()).map(Self)
    }

    pub(super) fn start_spill(self) -> Option<Self> {
        let unstarted = self.acquire().filter(|_| self.0 & SPILL_STARTED == 0)?;
        Some(Self(unstarted.0 | SPILL_STARTED))
    }

    /// Undoes `acquire`, or ends a spill with `outcome`.
    pub(super) fn give_back(self, outcome: Option<SpillStatus>) -> Self {
        debug_assert!(self.references() > usize::from(!self.is_released()));
        let mark =
            outcome.map_or(0, |end| if end == SpillStatus::Stored { STORED } else { FAILED });
        Self((self.0 - REFERENCE) | mark)
    }
}
