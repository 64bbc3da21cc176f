//! How each kind of page is mapped, committed and released.

use std::io;
use std::ops::Range;

use spillmap_carve::{Anonymous, Backing, HUGE_PAGE_BYTES, Mapping};

pub(crate) enum PageBacking {
    Explicit,
    /// Transparent huge pages, or ordinary ones.
    Anonymous(Anonymous),
}

// SAFETY: an explicit page starts as zeroes, and returns to them when it is discarded. It is faulted
// in by `commit`, where a shortage is an error and not a signal, and no fork can make it need a
// copy. The other kinds are `Anonymous`'s.
unsafe impl Backing for PageBacking {
    fn page_bytes(&self) -> usize {
        if let Self::Anonymous(pages) = self { pages.page_bytes() } else { HUGE_PAGE_BYTES }
    }

    fn stride_bytes(&self) -> usize {
        if let Self::Anonymous(pages) = self { pages.stride_bytes() } else { HUGE_PAGE_BYTES }
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        // Reserving a whole extent would take pages from the system's pool that may never be used.
        const EXPLICIT: i32 = libc::MAP_HUGETLB | libc::MAP_HUGE_2MB | libc::MAP_NORESERVE;
        if let Self::Anonymous(pages) = self {
            return pages.map(bytes);
        }
        // SAFETY: no flag fixes the address, and the carver asks for whole strides.
        let mut mapping = unsafe { Mapping::anonymous(bytes, EXPLICIT)? };
        mapping.keep_from_children()?;
        Ok(mapping)
    }

    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        if let Self::Anonymous(pages) = self {
            return pages.commit(mapping, range);
        }
        // SAFETY: the range is in the mapping, and the advice discards nothing.
        unsafe { mapping.advise(range, libc::MADV_POPULATE_WRITE) }.map_err(|error| {
            // EFAULT stands for the SIGBUS that a store would have met.
            if error.raw_os_error() != Some(libc::EFAULT) {
                return error;
            }
            io::Error::new(io::ErrorKind::OutOfMemory, "too few huge pages are free")
        })
    }

    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        // SAFETY: the caller promises that the range is not in use.
        unsafe {
            match self {
                Self::Explicit => mapping.discard(range),
                Self::Anonymous(pages) => pages.release(mapping, range),
            }
        }
    }
}
