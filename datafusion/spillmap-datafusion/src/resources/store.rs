//! A spill store in a temporary file of DataFusion's disk manager.
//!
//! The manager counts towards its quota only what is appended through its writer, but spillmap
//! writes anywhere and leaves gaps. So the store is cut into chunks. The first write to a chunk
//! appends zeros through the writer, and that part of the file is then read and written in place.

use std::{
    fs::File,
    io::Write,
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
static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

/// A node's metrics of spilling.
#[derive(Clone)]
pub(super) struct SpillCounts {
    pub(super) files: Count,
    pub(super) bytes: [Count; 2],
}

pub(super) struct TempStore {
    name: &'static str,
    manager: Arc<DiskManager>,
    counts: SpillCounts,
    /// `None` until the first write.
    file: RwLock<Option<ChunkedFile>>,
    /// The first cause, since a [`StoreError`] holds only a number.
    failure: OnceLock<Arc<DataFusionError>>,
}

struct ChunkedFile {
    file: File,
    /// In a mutex only because it is not `Sync`.
    appender: Mutex<Box<dyn SpillWriter>>,
    /// For each chunk of the store, its number in the file.
    places: Vec<Option<u32>>,
    chunks: u32,
    /// Dropping it deletes the file, and gives back the quota.
    _handle: Arc<dyn SpillFile>,
}

impl ChunkedFile {
    fn offset_of(&self, chunk: usize) -> Option<u64> {
        self.places.get(chunk)?.map(|place| u64::from(place) * CHUNK_BYTES as u64)
    }
}

/// Cuts `len` bytes at `offset` at the ends of chunks. Gives each piece's chunk, its offset in that
/// chunk, and its range among the bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (usize, u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let position = offset + done as u64;
        let (chunk, within) = (position / CHUNK_BYTES as u64, position % CHUNK_BYTES as u64);
        let range = done..len.min(done + CHUNK_BYTES - within as usize);
        done = range.end;
        (!range.is_empty()).then_some((chunk as usize, within, range))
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
                std::io::Error::new(cause.kind(), message).into()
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
        Ok(ChunkedFile { file, appender, places: Vec::new(), chunks: 0, _handle: handle })
    }

    /// Gives `chunk` a place in the file, unless another thread just has.
    fn add_chunk(&self, chunk: usize) -> Result<()> {
        let mut file = self.file.write().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(self.create_file()?),
        };
        if file.offset_of(chunk).is_some() {
            return Ok(());
        }
        let appender = file.appender.get_mut().unwrap_or_else(PoisonError::into_inner);
        // The writer refuses this too, but with an error of no particular kind.
        let quota = self.manager.max_temp_directory_size();
        if self.manager.used_disk_space() + CHUNK_BYTES as u64 > quota {
            return Err(resources_datafusion_err!(
                "{} cannot spill: temporary files are at their limit of {quota} bytes. Raise \
                 `datafusion.runtime.max_temp_directory_size`",
                self.name
            ));
        }
        appender.write_all(&ZEROS).and_then(|()| appender.flush())?;
        file.places.resize(file.places.len().max(chunk + 1), None);
        file.places[chunk] = Some(file.chunks);
        file.chunks += 1;
        Ok(())
    }

    /// Calls `access` with the file and the offset of `chunk` in it, if it has a place.
    fn with_chunk<T>(&self, chunk: usize, access: impl FnOnce(&File, u64) -> T) -> Option<T> {
        let file = self.file.read().unwrap_or_else(PoisonError::into_inner);
        let file = file.as_ref()?;
        Some(access(&file.file, file.offset_of(chunk)?))
    }
}

impl SpillStore for TempStore {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        for (chunk, within, range) in pieces(offset, buffer.len()) {
            let piece = &mut buffer[range];
            match self.with_chunk(chunk, |file, start| file.read_exact_at(piece, start + within)) {
                Some(read) => read.map_err(|cause| self.fail(cause))?,
                None => piece.fill(0),
            }
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        for (chunk, within, range) in pieces(offset, bytes.len()) {
            let piece = &bytes[range];
            loop {
                match self.with_chunk(chunk, |file, start| file.write_all_at(piece, start + within))
                {
                    Some(written) => break written.map_err(|cause| self.fail(cause))?,
                    None => self.add_chunk(chunk).map_err(|cause| self.fail(cause))?,
                }
            }
        }
        self.counts.bytes.iter().for_each(|count| count.add(bytes.len()));
        Ok(())
    }
}
