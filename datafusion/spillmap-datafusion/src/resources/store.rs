//! A spill store in a temporary file of DataFusion's disk manager.
//!
//! The manager counts towards its quota only what is appended through its writer, but spillmap
//! writes anywhere and leaves gaps. So the store is cut into chunks. The first write to a chunk
//! appends zeros through the writer, and that part of the file is then read and written in place.
//!
//! The offset of each chunk is kept in the file too, so that the store's memory does not grow with
//! its size. It could not ask the pool for more, since it is written while the pool is full. Table
//! `n` has the offsets of 2ⁿ chunks, and is appended when the first of them is written.
//!
//! ```text
//!  file  | table 0 | chunk 0 | table 2 | chunk 5 | table 1 | chunk 1 | chunk 3 | …
//! ```

use std::{
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, OnceLock, PoisonError, RwLock},
};

use datafusion::{
    common::{not_impl_datafusion_err, resources_datafusion_err},
    error::{DataFusionError, Result},
    execution::{DiskManager, SpillFile, SpillWriter},
    physical_plan::metrics::Count,
};
use spillmap::{SpillStore, StoreError};

const CHUNK_BYTES: usize = 256 << 10;
/// Tables are padded to a multiple of this, so that chunks start where pages do.
const PAGE_BYTES: u64 = 4 << 10;
/// An entry of a table is a chunk's offset in the file, or 0 if the chunk has not been written.
const ENTRY_BYTES: usize = size_of::<u64>();
/// Enough tables for the chunk of any 64-bit offset.
const TABLES: usize = table_of(u64::MAX / CHUNK_BYTES as u64).0 + 1;

static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

/// A node's metrics of spilling.
#[derive(Clone)]
pub(super) struct SpillCounts {
    pub(super) files: Count,
    /// DataFusion's `spilled_bytes`, and the same figure under a name that stock nodes do not use.
    pub(super) bytes: [Count; 2],
}

pub(super) struct TempStore {
    name: &'static str,
    manager: Arc<DiskManager>,
    counts: SpillCounts,
    /// `None` until the first write.
    file: RwLock<Option<ChunkedFile>>,
    /// Why the first failed call failed. A [`StoreError`] holds only a number.
    failure: OnceLock<Arc<DataFusionError>>,
}

struct ChunkedFile {
    file: File,
    /// In a mutex only because it is not `Sync`.
    appender: Mutex<Box<dyn SpillWriter>>,
    /// The bytes that have been appended.
    len: u64,
    /// The offset of each table. The file starts with a table, so no chunk has offset 0.
    tables: [Option<u64>; TABLES],
    /// Dropping it deletes the file, and gives back the quota.
    _handle: Arc<dyn SpillFile>,
}

impl ChunkedFile {
    /// The offset of `chunk` in the file, if it has been appended.
    fn offset_of(&self, chunk: u64) -> io::Result<Option<u64>> {
        let (table, entry_offset) = table_of(chunk);
        let Some(table_offset) = self.tables[table] else { return Ok(None) };
        let mut entry = [0; ENTRY_BYTES];
        self.file.read_exact_at(&mut entry, table_offset + entry_offset)?;
        Ok(Some(u64::from_ne_bytes(entry)).filter(|&offset| offset != 0))
    }
}

/// The table that has the entry of `chunk`, and the entry's offset in that table.
const fn table_of(chunk: u64) -> (usize, u64) {
    let table = (chunk + 1).ilog2();
    (table as usize, (chunk + 1 - (1 << table)) * ENTRY_BYTES as u64)
}

/// Cuts `len` bytes at `offset` at the ends of chunks. Gives each piece's chunk, its offset in that
/// chunk, and its range among the bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let (chunk, within) = (position / CHUNK_BYTES as u64, position % CHUNK_BYTES as u64);
        let range = done..len.min(done + CHUNK_BYTES - within as usize);
        done = range.end;
        (!range.is_empty()).then_some((chunk, within, range))
    })
}

impl TempStore {
    pub(super) fn new(name: &'static str, manager: Arc<DiskManager>, counts: SpillCounts) -> Self {
        Self { name, manager, counts, file: RwLock::new(None), failure: OnceLock::new() }
    }

    /// Why the store failed, if it has.
    pub(super) fn failure(&self) -> Option<DataFusionError> {
        self.failure.get().map(|cause| match &**cause {
            DataFusionError::ResourcesExhausted(why) => resources_datafusion_err!("{why}"),
            DataFusionError::IoError(cause) => {
                let message = format!("{} cannot spill: {cause}", self.name);
                io::Error::new(cause.kind(), message).into()
            }
            _ => DataFusionError::Shared(Arc::clone(cause)),
        })
    }

    fn fail(&self, cause: impl Into<DataFusionError>) -> StoreError {
        self.failure.get_or_init(|| Arc::new(cause.into()));
        StoreError::new(0)
    }

    fn create_file(&self) -> Result<ChunkedFile> {
        let handle = self.manager.create_tmp_file(self.name)?;
        let path = handle.path().ok_or_else(|| {
            not_impl_datafusion_err!("{} can spill only to files that have a path", self.name)
        })?;
        let file = File::options().read(true).write(true).open(path)?;
        let appender = Mutex::new(handle.open_writer()?);
        self.counts.files.add(1);
        Ok(ChunkedFile { file, appender, len: 0, tables: [None; TABLES], _handle: handle })
    }

    /// Appends `chunk` to the file, unless another thread just has.
    fn add_chunk(&self, chunk: u64) -> Result<()> {
        let mut file = self.file.write().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(self.create_file()?),
        };
        if file.offset_of(chunk)?.is_some() {
            return Ok(());
        }
        let (table, entry_offset) = table_of(chunk);
        let table_offset = match file.tables[table] {
            Some(offset) => offset,
            None => self.append_zeros(file, PAGE_BYTES.max((ENTRY_BYTES as u64) << table))?,
        };
        file.tables[table] = Some(table_offset);
        let offset = self.append_zeros(file, CHUNK_BYTES as u64)?;
        Ok(file.file.write_all_at(&offset.to_ne_bytes(), table_offset + entry_offset)?)
    }

    /// Appends `bytes` zeros, which count towards the quota, and returns their offset.
    fn append_zeros(&self, file: &mut ChunkedFile, bytes: u64) -> Result<u64> {
        // The writer checks the quota too, but its error is not `ResourcesExhausted`.
        let quota = self.manager.max_temp_directory_size();
        if self.manager.used_disk_space() + bytes > quota {
            return Err(resources_datafusion_err!(
                "{} cannot spill: temporary files are at their limit of {quota} bytes. Raise \
                 `datafusion.runtime.max_temp_directory_size`",
                self.name
            ));
        }
        let appender = file.appender.get_mut().unwrap_or_else(PoisonError::into_inner);
        for start in (0..bytes).step_by(ZEROS.len()) {
            appender.write_all(&ZEROS[..(bytes - start).min(ZEROS.len() as u64) as usize])?;
        }
        appender.flush()?;
        file.len += bytes;
        Ok(file.len - bytes)
    }

    /// Calls `access` with the file and the offset of `chunk` in it. Returns `false`, with no call,
    /// if the chunk has not been appended.
    fn with_chunk(
        &self,
        chunk: u64,
        access: impl FnOnce(&File, u64) -> io::Result<()>,
    ) -> Result<bool, StoreError> {
        let file = self.file.read().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = &*file else { return Ok(false) };
        let fail = |cause| self.fail(cause);
        let Some(offset) = file.offset_of(chunk).map_err(fail)? else { return Ok(false) };
        access(&file.file, offset).map_err(fail)?;
        Ok(true)
    }
}

impl SpillStore for TempStore {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        for (chunk, within, range) in pieces(offset, buffer.len()) {
            let piece = &mut buffer[range];
            if !self.with_chunk(chunk, |file, start| file.read_exact_at(piece, start + within))? {
                piece.fill(0);
            }
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        for (chunk, within, range) in pieces(offset, bytes.len()) {
            let piece = &bytes[range];
            while !self.with_chunk(chunk, |file, start| file.write_all_at(piece, start + within))? {
                self.add_chunk(chunk).map_err(|cause| self.fail(cause))?;
            }
        }
        self.counts.bytes.iter().for_each(|count| count.add(bytes.len()));
        Ok(())
    }
}
