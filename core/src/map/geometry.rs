//! The sizes of an index, as pure functions.

use crate::error::{Result, require};

pub(super) const MIN_CAPACITY: usize = 64;
/// The most slots: growth has 30 bits of each hash to work with.
pub(super) const MAX_CAPACITY: usize = 1 << 30;
pub(super) const MAX_KEYS: usize = 1 << 29;

/// The slots of an index that is asked for `request`.
pub(super) fn capacity_for(request: usize, option: &'static str) -> Result<usize> {
    require((1..=MAX_KEYS).contains(&request), option, "from 1 to 2^29")?;
    Ok(request.next_power_of_two().max(MIN_CAPACITY))
}

/// When an index grows, and how far.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    load: (u32, u32),
    /// Whether an index that cannot double goes on to a load of 7/8.
    may_crowd: bool,
    pub(super) max_capacity: usize,
}

impl Growth {
    /// Trades a few longer probes for an index that stays in cache.
    pub(super) const DENSE: Self =
        Self { load: (5, 8), may_crowd: true, max_capacity: MAX_CAPACITY };

    pub(super) fn new(load: (u32, u32), max_capacity: usize) -> Result<Self> {
        let (numerator, denominator) = (u64::from(load.0), u64::from(load.1));
        let valid = numerator < denominator && numerator * MIN_CAPACITY as u64 >= denominator;
        require(valid, "load_factor", "at least 1/64 and less than 1")?;
        Ok(Self { load, may_crowd: false, max_capacity })
    }

    /// The number of keys at which an index doubles. It is below the capacity, so a probe ends.
    pub(super) fn threshold(&self, capacity: usize) -> usize {
        let keys = capacity as u64 * u64::from(self.load.0) / u64::from(self.load.1);
        (keys as usize).min(MAX_KEYS)
    }

    /// The most keys that an index takes when its doubling is refused.
    pub(super) fn last_threshold(&self, capacity: usize) -> usize {
        if self.may_crowd { (capacity / 8 * 7).min(MAX_KEYS) } else { self.threshold(capacity) }
    }
}
