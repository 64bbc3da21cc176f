//! How each kind of page is mapped, committed and released.

use std::io;
use std::ops::Range;

use spillmap_carve::{Backing, Mapping, system_page_bytes};

use crate::PageKind;

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(crate) struct PageBacking(pub(crate) PageKind);

/// How far an offset into `mapping` lies past the start of a huge page.
fn past_boundary(mapping: &Mapping, offset: usize) -> usize {
    (mapping.start().addr().get() + offset) % HUGE_PAGE_BYTES
}

/// How far an offset into `mapping` lies before the start of a huge page.
fn before_boundary(mapping: &Mapping, offset: usize) -> usize {
    (HUGE_PAGE_BYTES - past_boundary(mapping, offset)) % HUGE_PAGE_BYTES
}

// SAFETY: private anonymous memory starts as zeroes, and returns to them on `MADV_DONTNEED`. An
// explicit page is faulted in by `commit`, where a shortage is an error and not a signal, and no
// fork can make it need a copy.
unsafe impl Backing for PageBacking {
    fn page_bytes(&self) -> usize {
        if self.0 == PageKind::Explicit { HUGE_PAGE_BYTES } else { system_page_bytes() }
    }

    fn stride_bytes(&self) -> usize {
        if self.0 == PageKind::Ordinary { system_page_bytes() } else { HUGE_PAGE_BYTES }
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        // Reserving a whole extent would take pages from the system's pool that may never be used.
        const EXPLICIT: i32 = libc::MAP_HUGETLB | libc::MAP_HUGE_2MB | libc::MAP_NORESERVE;
        let is_explicit = self.0 == PageKind::Explicit;
        // SAFETY: no flag fixes the address, and the carver asks for whole strides.
        let mut mapping =
            unsafe { Mapping::anonymous(bytes, if is_explicit { EXPLICIT } else { 0 })? };
        if is_explicit {
            mapping.keep_from_children()?;
        } else {
            // Only what is committed whole may be huge. A kernel with no huge pages rejects this.
            // SAFETY: this is the whole mapping, and the advice discards nothing.
            let _ = unsafe { mapping.advise(0..bytes, libc::MADV_NOHUGEPAGE) };
        }
        Ok(mapping)
    }

    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        match self.0 {
            PageKind::Explicit => {
                // SAFETY: the range is in the mapping, and the advice discards nothing.
                unsafe { mapping.advise(range, libc::MADV_POPULATE_WRITE) }.map_err(|error| {
                    // EFAULT stands for the SIGBUS that a store would have met.
                    if error.raw_os_error() != Some(libc::EFAULT) {
                        return error;
                    }
                    io::Error::new(io::ErrorKind::OutOfMemory, "too few huge pages are free")
                })
            }
            PageKind::Transparent => {
                let start = range.start + before_boundary(mapping, range.start);
                let end = range.end.saturating_sub(past_boundary(mapping, range.end));
                if start >= end {
                    return Ok(());
                }
                // SAFETY: this lies inside `range`, and the advice discards nothing.
                unsafe { mapping.advise(start..end, libc::MADV_HUGEPAGE) }
            }
            PageKind::Ordinary => Ok(()),
        }
    }

    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        if self.0 == PageKind::Transparent {
            // Or khugepaged would fill the hole again.
            let start = range.start - past_boundary(mapping, range.start);
            let end = range.end + before_boundary(mapping, range.end);
            // SAFETY: an extent is made of whole huge pages, and the advice discards nothing.
            unsafe { mapping.advise(start..end, libc::MADV_NOHUGEPAGE)? };
        }
        // SAFETY: the caller promises that the range is not in use.
        unsafe { mapping.advise(range, libc::MADV_DONTNEED) }
    }
}
