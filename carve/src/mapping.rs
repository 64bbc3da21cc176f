//! One owned `mmap` call.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

#[cfg(not(target_os = "linux"))]
use libc::mmap;
#[cfg(target_os = "linux")]
use libc::mmap64 as mmap;

use crate::process_id;

const ACCESS: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// The size of the system's ordinary page.
pub fn system_page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions, and this name cannot fail.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Faults in the pages of a block with one call, which is cheaper than a fault for each.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn prefault(start: NonNull<u8>, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let block = start.addr().get()..start.addr().get() + bytes;
        hint(
            start,
            crate::ranges::round_out(&block, system_page_bytes()),
            libc::MADV_POPULATE_WRITE,
        );
    }
}

/// Gives advice that changes no contents, and whose failure only costs time.
#[cfg(target_os = "linux")]
fn hint(base: NonNull<u8>, addresses: Range<usize>, advice: c_int) {
    if !addresses.is_empty() {
        // SAFETY: no advice that is given here changes or unmaps memory.
        unsafe {
            libc::madvise(base.as_ptr().with_addr(addresses.start).cast(), addresses.len(), advice)
        };
    }
}

/// Readable and writable address space, unmapped on drop.
///
/// # Invariants
///
/// `start..start + bytes` came from one `mmap` call, and only `drop` unmaps it.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
    file_offset: usize,
    /// The only process that has the mapping, if a fork does not inherit it.
    only_process: Option<u32>,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps private memory, with further `MAP_*` flags.
    ///
    /// # Errors
    ///
    /// That of `mmap`.
    ///
    /// # Safety
    ///
    /// `flags` leave the address to the kernel, and `bytes` is a whole number of their pages.
    pub unsafe fn anonymous(bytes: usize, flags: c_int) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(bytes, flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) }
    }

    /// Maps part of a file, which may lie past its end.
    ///
    /// # Errors
    ///
    /// That of `mmap`.
    pub fn shared(file: &File, offset: usize, bytes: usize) -> io::Result<Self> {
        // SAFETY: the flag leaves the address to the kernel.
        unsafe { Self::new(bytes, libc::MAP_SHARED, file.as_raw_fd(), offset) }
    }

    /// # Safety
    ///
    /// `flags` leave the address to the kernel.
    unsafe fn new(bytes: usize, flags: c_int, fd: c_int, file_offset: usize) -> io::Result<Self> {
        let offset = file_offset.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), bytes, ACCESS, flags, fd, offset) };
        match NonNull::new(start.cast()) {
            Some(first) if start != libc::MAP_FAILED => {
                Ok(Self { start: first, bytes, file_offset, only_process: None })
            }
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Where the first byte lies in its file; 0 without one.
    pub fn file_offset(&self) -> usize {
        self.file_offset
    }

    /// The addresses of a range of offsets.
    pub(crate) fn addresses(&self, range: Range<usize>) -> Range<usize> {
        self.start.addr().get() + range.start..self.start.addr().get() + range.end
    }

    /// The offsets of a range of addresses.
    pub(crate) fn offsets(&self, range: &Range<usize>) -> Range<usize> {
        range.start - self.start.addr().get()..range.end - self.start.addr().get()
    }

    /// Asks for transparent huge pages at some of the mapping's addresses, or for none. A kernel
    /// that has none rejects either.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(crate) fn mark_huge(&self, addresses: Range<usize>, is_huge: bool) {
        #[cfg(target_os = "linux")]
        hint(
            self.start,
            addresses,
            if is_huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE },
        );
    }

    pub(crate) fn only_process(&self) -> Option<u32> {
        self.only_process
    }

    /// Gives back the private memory in a range of offsets, which then reads as zeroes.
    ///
    /// # Errors
    ///
    /// The system's.
    ///
    /// # Safety
    ///
    /// The range is whole pages of the mapping, and none of it is in use.
    pub unsafe fn discard(&self, range: Range<usize>) -> io::Result<()> {
        if cfg!(target_os = "linux") {
            // SAFETY: the caller's promise.
            return unsafe { self.advise(range, libc::MADV_DONTNEED) };
        }
        // Elsewhere that advice need not zero the pages, or free them.
        let start = self.start.as_ptr().wrapping_add(range.start).cast();
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this replaces only pages of ours that are not in use.
        match unsafe { mmap(start, range.len(), ACCESS, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Leaves the mapping out of a forked child.
    ///
    /// # Errors
    ///
    /// That of `madvise`.
    #[cfg(target_os = "linux")]
    pub fn keep_from_children(&mut self) -> io::Result<()> {
        // SAFETY: this is the whole mapping, and the advice discards nothing.
        unsafe { self.advise(0..self.bytes, libc::MADV_DONTFORK)? };
        self.only_process = Some(process_id());
        Ok(())
    }

    /// Whether this is a forked child's record of a mapping that it does not have. The addresses
    /// may since have been given to something else.
    pub(crate) fn is_lost(&self) -> bool {
        self.only_process.is_some_and(|id| id != process_id())
    }

    /// Calls `madvise` on a range of offsets.
    ///
    /// # Errors
    ///
    /// That of `madvise`.
    ///
    /// # Safety
    ///
    /// The range lies in the mapping. If the advice discards contents, none of them is in use.
    pub unsafe fn advise(&self, range: Range<usize>, advice: c_int) -> io::Result<()> {
        let start = self.start.as_ptr().wrapping_add(range.start);
        // SAFETY: the caller's promise.
        match unsafe { libc::madvise(start.cast(), range.len(), advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.is_lost() {
            return;
        }
        // SAFETY: by the invariant, the range is ours and still mapped.
        let status = unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
        debug_assert_eq!(status, 0, "munmap: {}", io::Error::last_os_error());
    }
}
