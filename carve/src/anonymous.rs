//! Ordinary private memory, with transparent huge pages where Linux has them.
//!
//! A stride that is committed whole is marked `MADV_HUGEPAGE`. One that is committed in part is
//! marked `MADV_NOHUGEPAGE`, or the kernel would make the rest of it resident too. One with nothing
//! committed keeps its mark, since each change of mark costs the process a mapping.

use std::io;
use std::ops::Range;

use crate::ranges::{round_in, round_out};
use crate::{Backing, HUGE_PAGE_BYTES, Mapping, system_page_bytes};

/// The memory of `spillmap_std::Heap`, and of `spillmap_hugepage::HugePages` unless it is explicit.
#[derive(Debug)]
pub struct Anonymous {
    page_bytes: usize,
    huge_from_bytes: Option<usize>,
}

impl Anonymous {
    /// Gives small blocks huge pages once `huge_from_bytes` are in use. `None` takes none at all.
    pub fn new(huge_from_bytes: Option<usize>) -> Self {
        let huge_from_bytes = huge_from_bytes.filter(|_| cfg!(target_os = "linux"));
        Self { page_bytes: system_page_bytes(), huge_from_bytes }
    }

    /// Marks the strides that `addresses` covers only in part.
    fn keep_ends_small(&self, mapping: &Mapping, addresses: &Range<usize>) {
        let stride = self.stride_bytes();
        for end in [addresses.start, addresses.end] {
            mapping.mark_huge(round_out(&(end..end), stride), false);
        }
    }
}

// SAFETY: private anonymous memory starts as zeroes, and `discard` returns it to them.
unsafe impl Backing for Anonymous {
    const PREFAULTS: bool = true;

    fn page_bytes(&self) -> usize {
        self.page_bytes
    }

    fn stride_bytes(&self) -> usize {
        self.huge_from_bytes.map_or(self.page_bytes, |_| HUGE_PAGE_BYTES)
    }

    fn whole_strides_from_bytes(&self) -> usize {
        self.huge_from_bytes.unwrap_or(0)
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        // SAFETY: there are no flags, and the carver asks for whole pages.
        let mapping = unsafe { Mapping::anonymous(bytes, 0)? };
        mapping.mark_huge(mapping.addresses(0..bytes), self.huge_from_bytes.is_some());
        Ok(mapping)
    }

    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        if self.huge_from_bytes.is_some() {
            let addresses = mapping.addresses(range);
            self.keep_ends_small(mapping, &addresses);
            let whole = round_in(&addresses, HUGE_PAGE_BYTES);
            if !whole.is_empty() {
                mapping.mark_huge(whole.clone(), true);
                // A page table that small pages left behind would keep a huge one from being used.
                // SAFETY: the range is whole pages of the mapping, and has no memory yet.
                let _ = unsafe { mapping.discard(mapping.offsets(&whole)) };
            }
        }
        Ok(())
    }

    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        self.keep_ends_small(mapping, &mapping.addresses(range.clone()));
        // SAFETY: the caller promises that the range is not in use.
        unsafe { mapping.discard(range) }
    }
}
