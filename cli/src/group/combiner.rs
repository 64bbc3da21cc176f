//! The one combiner of all jobs but those that only count.
//!
//! The aggregator is compiled once for each type of combiner, and all of the program's code counts
//! against its resident bound. So the choice is a branch, which is the same for every row.

use spillmap::combine::{CombineError, Combiner, State};

use super::statistics::Statistics;

/// What a group's state holds.
#[derive(Clone)]
pub enum Keeps {
    Nothing,
    /// The count of rows, and the statistics of their numbers.
    Statistics(Statistics),
    /// The value that starts with the least big-endian `u64`, which is its row's position.
    Earliest,
}

impl Combiner for Keeps {
    #[inline(always)]
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        match self {
            Self::Nothing => Ok(()),
            Self::Statistics(statistics) => statistics.init(state, value),
            Self::Earliest => state.set(value),
        }
    }

    #[inline(always)]
    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        match self {
            Self::Nothing => Ok(()),
            Self::Statistics(statistics) => statistics.update(state, value),
            Self::Earliest => keep_earlier(state, value),
        }
    }

    #[inline(always)]
    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        match self {
            Self::Nothing => Ok(()),
            Self::Statistics(statistics) => statistics.merge(state, later),
            Self::Earliest => keep_earlier(state, later),
        }
    }
}

#[inline]
fn keep_earlier(state: &mut State<'_>, other: &[u8]) -> Result<(), CombineError> {
    let position = |state: &[u8]| state.first_chunk().copied().map(u64::from_be_bytes);
    if position(other) < position(state) { state.set(other) } else { Ok(()) }
}
