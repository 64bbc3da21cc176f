//! A spill store in a temporary file.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::Path,
    sync::{PoisonError, RwLock},
};

use spillmap::{SpillStore, StoreError, StoreLayout};
use spillmap_carve::{process_id, unnamed_file};

/// A [`SpillStore`] in a file that has no name, so nothing is left however the process ends.
///
/// Its errors carry the operating system's code: see [`io::Error::from_raw_os_error`]. A folder on
/// tmpfs is memory, and spilling there frees none.
///
/// It serves only the process that made it. In a forked child, calls fail with `EPERM`.
#[derive(Debug)]
pub struct FileStore {
    /// Reads and writes share it. Cutting off its end must not race with a write beyond that.
    file: RwLock<File>,
    quota: u64,
    process_id: u32,
}

impl FileStore {
    /// Makes the file in `folder`.
    ///
    /// # Errors
    ///
    /// If the path is empty, or no file can be made there. The message names the folder.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref();
        let file = unnamed_file(folder).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot make a spill file in {folder:?}: {cause}"))
        })?;
        Ok(Self { file: RwLock::new(file), quota: u64::MAX, process_id: process_id() })
    }

    /// Keeps the file within `bytes`. Beyond that, operators return
    /// [`StoreFull`](spillmap::Error::StoreFull).
    #[must_use]
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota: bytes, ..self }
    }

    /// The file, unless this is a forked copy, whose calls would destroy the parent's blocks.
    fn file(&self) -> Result<&RwLock<File>, StoreError> {
        let is_owner = process_id() == self.process_id;
        if is_owner { Ok(&self.file) } else { Err(StoreError::new(libc::EPERM)) }
    }
}

pub(crate) fn store_error(error: io::Error) -> StoreError {
    StoreError::new(error.raw_os_error().unwrap_or(libc::EIO))
}

impl SpillStore for FileStore {
    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), StoreError> {
        let file = self.file()?.read().unwrap_or_else(PoisonError::into_inner);
        while !buffer.is_empty() {
            match file.read_at(buffer, offset) {
                Ok(0) => break,
                Ok(len) => (offset, buffer) = (offset + len as u64, &mut buffer[len..]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(store_error(error)),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let file = self.file()?.read().unwrap_or_else(PoisonError::into_inner);
        file.write_all_at(bytes, offset).map_err(store_error)
    }

    fn discard(&self, offset: u64, len: u64) {
        let Ok(file) = self.file() else { return };
        let file = file.write().unwrap_or_else(PoisonError::into_inner);
        // A failure only leaves space in use, which later spills overwrite.
        match file.metadata().map(|metadata| metadata.len()) {
            // Truncate if possible: some filesystems write dirty pages out before they punch a hole.
            Ok(end) if offset < end && end - offset <= len => drop(file.set_len(offset)),
            Ok(end) if offset < end => punch_hole(&file, offset, len),
            _ => {}
        }
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, len: u64) {
        use rustix::fs::{Advice, fadvise};
        // To the system, a length of 0 means all the rest.
        if let (Ok(file), len @ Some(_)) = (self.file(), std::num::NonZero::new(len)) {
            let file = file.read().unwrap_or_else(PoisonError::into_inner);
            let _ = fadvise(&*file, offset, len, Advice::WillNeed);
        }
    }

    fn layout(&self) -> StoreLayout {
        StoreLayout::new().capacity(self.quota)
    }
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, offset: u64, len: u64) {
    use rustix::fs::{FallocateFlags, fallocate};
    let _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len);
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_file: &File, _offset: u64, _len: u64) {}
