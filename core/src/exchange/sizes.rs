//! The sizes of an exchange, and the bounds that follow from them.

use crate::error::{Error, Result, require};

pub(super) const TOO_FEW_BUFFERS: Error = Error::BadOption {
    option: "buffers",
    expected: "at least two for each subpartition and one for each reader",
};

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) subpartitions: usize,
    /// The most buffers that the exchange may have: P, in the public docs.
    pub(super) max_buffers: usize,
    pub(super) buffer_bytes: usize,
    /// The most buffers of the small start, if there is one. They can outlive it in the index.
    pub(super) small_buffers: usize,
}

impl Sizes {
    #[inline]
    pub(super) fn check_subpartition(&self, number: usize) -> Result<()> {
        require(number < self.subpartitions, "subpartition", "below the number of subpartitions")
    }
}

/// The buffers in the reserve. The first reader's is there from the start.
pub(super) fn reserved_buffers(subpartitions: usize, readers: usize) -> usize {
    2 * subpartitions + readers.max(1)
}
