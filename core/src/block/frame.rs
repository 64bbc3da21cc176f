//! One row on its way to or from the store.

#[derive(Clone, Copy, Default)]
pub(crate) struct Frame<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// One bit that is stored with the row, and means what the operator likes: that the value is a
    /// combined state, that the row has matched, or that the key is removed. Only a
    /// [`FlagLayout`](super::FlagLayout) stores it.
    pub(crate) is_flagged: bool,
}

impl<'a> Frame<'a> {
    /// The most bytes that any layout puts before a key.
    pub(crate) const MAX_HEADER: usize = 10;

    #[inline]
    pub(crate) fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { key, value, is_flagged: false }
    }

    /// A row whose value stands for several rows that have been combined. It is flagged.
    #[inline]
    pub(crate) fn state(key: &'a [u8], state: &'a [u8]) -> Self {
        Self { key, value: state, is_flagged: true }
    }

    /// The bytes of the key and the value.
    #[inline]
    pub(crate) fn record_bytes(&self) -> usize {
        self.key.len() + self.value.len()
    }

    /// The bytes of a buffer that holds a `block` of frames, and then one of `record` bytes.
    pub(crate) fn buffer_bytes(block: usize, record: usize) -> usize {
        // A run's link to the run below it is a record too, of 80 bytes.
        block + Self::MAX_HEADER + record.max(80)
    }
}
