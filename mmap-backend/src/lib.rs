//! An allocator whose pages live in an unnamed mapped file, so that under pressure the kernel can
//! write them out with no swap. Linux only.
//!
//! ```
//! use spillmap_mmap::MappedFile;
//!
//! // Hand a clone to `spillmap::Pool`, or to any container that takes an allocator.
//! let allocator = MappedFile::new("/var/tmp")?;
//! assert!(allocator.take_error().is_none());
//! # Ok::<(), std::io::Error>(())
//! ```

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]
#![warn(missing_debug_implementations, unreachable_pub)]

mod backing;

use std::alloc::Layout;
use std::path::Path;
use std::ptr::NonNull;
use std::{fmt, io};

use spillmap::{AllocError, Allocator};
use spillmap_carve::Carver;

use backing::FileBacking;

/// An allocator over one unnamed file. Clones are the same allocator.
///
/// Disk space is reserved before a block is handed out, so a full disk is a refusal and not
/// `SIGBUS`. A copy-on-write filesystem, such as btrfs or ZFS, may not honour a reservation.
/// Nothing is left when the last clone is dropped, or the process is killed.
///
/// The file is not encrypted, so a pool on it refuses a key. A forked child does not inherit the
/// blocks, and its requests are refused. Growing past `RLIMIT_FSIZE` raises `SIGXFSZ`, as any write
/// would, and is a refusal where that is ignored.
///
/// # Resident memory
///
/// Freed blocks are reused first. Resident memory and disk space each stay within **512 KiB and a
/// system page of the most that was ever in use at once**, unless the pages that hold a live byte
/// come to more. Under a pool they never pass its limit by more than an eighth and 1 MiB, and free
/// pages go back when it reclaims or its limit is lowered.
#[derive(Clone)]
pub struct MappedFile {
    carver: Carver<FileBacking>,
}

impl MappedFile {
    /// Makes the file in `folder`.
    ///
    /// # Errors
    ///
    /// If no file can be made there, the disk is full, or the filesystem cannot reserve space or
    /// punch holes.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref();
        let backing = FileBacking::new(folder).map_err(|cause| {
            let message = format!(
                "cannot make a mapped file in {folder:?}: {cause}; choose a writable folder with \
                 free space, on a filesystem that can punch holes, such as ext4 or XFS"
            );
            io::Error::new(cause.kind(), message)
        })?;
        Ok(Self { carver: Carver::new(format!("mapped file in {}", folder.display()), backing) })
    }

    /// Refuses any request that would take [`resident_bytes`](Self::resident_bytes) over `bytes`.
    /// It holds for every clone.
    #[must_use]
    pub fn max_resident_bytes(self, bytes: usize) -> Self {
        self.carver.set_max_committed_bytes(bytes);
        self
    }

    /// The disk space reserved now, which is the most that can be resident.
    pub fn resident_bytes(&self) -> usize {
        self.carver.committed_bytes()
    }

    /// Gives every free page back to the system.
    pub fn trim(&self) {
        self.carver.trim();
    }

    /// Takes the reason for the latest refusal, such as a full disk.
    pub fn take_error(&self) -> Option<io::Error> {
        self.carver.take_error()
    }
}

impl fmt::Debug for MappedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MappedFile").field("resident_bytes", &self.resident_bytes()).finish()
    }
}

// SAFETY: every call goes to the one carver, which clones share.
unsafe impl Allocator for MappedFile {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.carver.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.carver.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.carver.deallocate(start, layout) }
    }
}
