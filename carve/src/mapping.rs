//! One owned `mmap` call.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process;
use std::ptr::{self, NonNull};

#[cfg(not(target_os = "linux"))]
use libc::mmap;
#[cfg(target_os = "linux")]
use libc::mmap64 as mmap;

/// The size of the system's ordinary page.
pub fn system_page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions, and this name cannot fail.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, flags, fd, offset) };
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

    /// Leaves the mapping out of a forked child.
    ///
    /// # Errors
    ///
    /// That of `madvise`.
    #[cfg(target_os = "linux")]
    pub fn keep_from_children(&mut self) -> io::Result<()> {
        // SAFETY: this is the whole mapping, and the advice discards nothing.
        unsafe { self.advise(0..self.bytes, libc::MADV_DONTFORK)? };
        self.only_process = Some(process::id());
        Ok(())
    }

    /// Whether this is a forked child's record of a mapping that it does not have. The addresses
    /// may since have been given to something else.
    pub(crate) fn is_lost(&self) -> bool {
        self.only_process.is_some_and(|id| id != process::id())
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
