//! The sparse file behind the mappings: to commit is to reserve, to release is to punch a hole.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use spillmap_carve::{Backing, Mapping, process_id, system_page_bytes, unnamed_file};

const RESERVE: c_int = 0;
const PUNCH: c_int = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;

/// # Invariants
///
/// The file has no name, and is zero outside the ranges in `taken`, which do not overlap.
pub(crate) struct FileBacking {
    file: File,
    /// The length of each range of the file that is given to a mapping, by its offset.
    taken: BTreeMap<usize, usize>,
    process_id: u32,
}

impl FileBacking {
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        let file = unnamed_file(folder)?;
        let backing = Self { file, taken: BTreeMap::new(), process_id: process_id() };
        // A filesystem that lacks either call is better refused now than at some later request.
        backing.fallocate(RESERVE, 0, system_page_bytes())?;
        backing.fallocate(PUNCH, 0, system_page_bytes())?;
        Ok(backing)
    }

    fn fallocate(&self, mode: c_int, offset: usize, bytes: usize) -> io::Result<()> {
        if process_id() != self.process_id {
            return Err(io::Error::other("a mapped file serves only the process that made it"));
        }
        let signed = |n: usize| i64::try_from(n).map_err(|_| io::ErrorKind::FileTooLarge);
        let (offset, bytes) = (signed(offset)?, signed(bytes)?);
        // SAFETY: the call takes no pointer, and callers punch only what is not in use.
        while unsafe { libc::fallocate64(self.file.as_raw_fd(), mode, offset, bytes) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(())
    }

    /// The lowest offset at which `bytes` are not taken.
    fn first_gap(&self, bytes: usize) -> Option<usize> {
        let mut offset = 0;
        for (&start, &length) in &self.taken {
            if start - offset >= bytes {
                break;
            }
            offset = start + length;
        }
        offset.checked_add(bytes).map(|_| offset)
    }
}

// SAFETY: by the invariant, each mapping has its own zeroed range of a file that nobody else can
// name. Committed pages lie inside the file and have disk space, so touching them cannot fault.
unsafe impl Backing for FileBacking {
    const IS_FILE: bool = true;

    fn page_bytes(&self) -> usize {
        system_page_bytes()
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        let offset = self.first_gap(bytes).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut mapping = Mapping::shared(&self.file, offset, bytes)?;
        // A child would share our blocks.
        mapping.keep_from_children()?;
        // Read-ahead would bring in pages with no reservation.
        // SAFETY: this is the whole mapping, and the advice discards nothing.
        unsafe { mapping.advise(0..bytes, libc::MADV_RANDOM)? };
        // So would a huge page on tmpfs. A kernel that has none rejects this advice.
        // SAFETY: as above.
        let _ = unsafe { mapping.advise(0..bytes, libc::MADV_NOHUGEPAGE) };
        self.taken.insert(offset, bytes);
        Ok(mapping)
    }

    fn commit(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        self.fallocate(RESERVE, mapping.file_offset() + range.start, range.len())
    }

    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        self.fallocate(PUNCH, mapping.file_offset() + range.start, range.len())
    }

    fn unmap(&mut self, mapping: Mapping) {
        let offset = mapping.file_offset();
        // A mapping that was refused may reach past the largest file, where punching fails.
        let zeroed = self.file.metadata().and_then(|metadata| {
            match metadata.len().saturating_sub(offset as u64).min(mapping.bytes() as u64) {
                0 => Ok(()),
                bytes => self.fallocate(PUNCH, offset, bytes as usize),
            }
        });
        // A range that could not be zeroed stays taken.
        if zeroed.is_ok() {
            self.taken.remove(&offset);
        }
    }
}
