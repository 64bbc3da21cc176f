//! What differs between backends: how address space gets memory, and loses it.

use std::io;
use std::ops::Range;

use crate::Mapping;

/// Where a [`Carver`](crate::Carver) gets its memory. Ranges are offsets into a mapping, at
/// addresses that are multiples of [`page_bytes`](Self::page_bytes).
///
/// # Safety
///
/// A committed range can be read and written without a signal, and nothing else changes it, until
/// it is released. It starts as zeroes. Both sizes are constant powers of two, no less than the
/// system's page, and the stride is no less than the page. A mapping is as long as was asked,
/// starts on a page, and shares no memory with another.
pub unsafe trait Backing: Send + 'static {
    /// Whether the memory is a mapped file.
    const IS_FILE: bool = false;

    /// Whether a new block of middling size is faulted in with one call.
    const PREFAULTS: bool = false;

    /// The least that can be committed or released.
    fn page_bytes(&self) -> usize;

    /// What is best committed and released whole, such as a transparent huge page.
    fn stride_bytes(&self) -> usize {
        self.page_bytes()
    }

    /// How much must be in use before a small block is given a whole stride.
    fn whole_strides_from_bytes(&self) -> usize {
        0
    }

    /// Maps `bytes` of address space, with nothing committed.
    ///
    /// # Errors
    ///
    /// The system's, if it has no room.
    fn map(&mut self, bytes: usize) -> io::Result<Mapping>;

    /// Secures memory for a range that has none.
    ///
    /// # Errors
    ///
    /// The system's, if it has too little. The carver then releases the range.
    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()>;

    /// Gives a range's memory back to the system.
    ///
    /// # Errors
    ///
    /// The system's. The range must then still be committed.
    ///
    /// # Safety
    ///
    /// Nothing in the range is in use.
    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()>;

    /// Gives back a mapping that holds no block.
    fn unmap(&mut self, mapping: Mapping) {
        drop(mapping);
    }
}
