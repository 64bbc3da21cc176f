//! How `--memory` is divided, and the pool and spill file that go with it.
//!
//! ```text
//! │ outside the pool         │ shared     │ each thread            │ spare                │
//! │ program, arguments,      │ the        │ an operator's reserve, │ rows, which spill    │
//! │ stacks, a zstd window    │ reader     │ buffers, minimum room  │ when it is needed    │
//! ```
//!
//! Memory outside the pool is charged to it as one reservation, so that rows cannot take its place.

use std::{
    env, io,
    sync::{Mutex, MutexGuard, PoisonError},
};

use spillmap::{
    Compression, Error, Pool, Reservation, Spill, SpillStore, StoreError, combine::OVERFLOW,
};
use spillmap_std::{BackendSetting, FileStore};

use crate::{
    args::{Compress, Options},
    failure::{Context, Failure, Result},
    number::MAX_DIGITS,
    report::{Stats, Work, name_of},
    size::Size,
    system,
};

/// Memory that must be free beside a thread's reserves. With only its reserves a job would finish,
/// but in very many passes.
const MIN_ROOM_BYTES: usize = 96 << 10;
/// Memory that must be free for each of several threads. With less, fewer threads are faster.
const ROOM_PER_THREAD_BYTES: usize = 2 << 20;
/// The least input that is worth starting a thread for.
const INPUT_PER_THREAD_BYTES: u64 = 1 << 20;
/// What a thread keeps resident outside the pool: the top of its stack, and `malloc`'s arena.
const STACK_BYTES: usize = 96 << 10;
/// The part of the program and libc that exceeds the 4 MiB allowed beyond the limit, when it is
/// built without LTO, as a package is.
const PROGRAM_BYTES: usize = 1088 << 10;
/// What the parser of the command line keeps for each argument, beside copies of its text.
const ARGUMENT_BYTES: usize = 320;
const ARGUMENT_COPIES: usize = 5;
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct Budget<'a> {
    pub options: &'a Options,
    pub spill: Spill,
    pub max_line: usize,
    /// The size of one read or write: small enough to stay in the cache while it is worked on.
    pub chunk_bytes: usize,
    pool: Pool,
    /// Why there is no spill file, which matters only if the job spills.
    folder_error: Option<io::Error>,
    /// What the threads share in the pool, and cannot spill.
    shared_bytes: usize,
    /// What each thread holds in the pool, and cannot spill.
    worker_bytes: usize,
    usage: Mutex<Usage>,
}

/// The parts of the budget that change while a job runs.
struct Usage {
    outside: Reservation,
    /// The part of `outside` that is held by a [`Charge`].
    charged_bytes: usize,
    threads: usize,
}

impl<'a> Budget<'a> {
    /// `None` if `limit` is too small for any job.
    pub fn new(
        options: &'a Options,
        limit: usize,
        backend: &BackendSetting,
    ) -> Result<Option<Self>> {
        let arguments = env::args_os().map(|text| ARGUMENT_BYTES + ARGUMENT_COPIES * text.len());
        let outside = PROGRAM_BYTES + arguments.sum::<usize>();
        if limit < outside + MIN_ROOM_BYTES {
            return Ok(None);
        }
        let backend = match backend {
            // The pool's first byte would bring in a whole huge page, and pass the resident bound.
            BackendSetting::HugePage if limit - outside < HUGE_PAGE_BYTES => &BackendSetting::Heap,
            other => other,
        };
        let pool = backend.pool(limit).context("--backend")?;
        let (spill, folder_error) = new_spill(options, &pool)?;
        Ok(Some(Self {
            options,
            spill,
            folder_error,
            max_line: options.max_line_under(limit),
            chunk_bytes: 1 << (limit / 128).clamp(16 << 10, 128 << 10).ilog2(),
            shared_bytes: 0,
            worker_bytes: 0,
            usage: Mutex::new(Usage {
                outside: pool.reserve(outside)?,
                charged_bytes: 0,
                threads: 1,
            }),
            pool,
        }))
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Records what a job needs, once its first worker is made. Returns whether that fits.
    pub fn set_aside(&mut self, shared_bytes: usize, worker_bytes: usize) -> bool {
        let spill_bytes = self.pool().used() - self.usage().outside.bytes() - worker_bytes;
        (self.shared_bytes, self.worker_bytes) = (spill_bytes + shared_bytes, worker_bytes);
        self.spare_bytes() > 0
    }

    /// The part of the limit that the threads do not need in order to finish.
    pub fn spare_bytes(&self) -> usize {
        let threads = self.usage().threads;
        self.bytes_for_threads().saturating_sub(threads * (self.worker_bytes + MIN_ROOM_BYTES))
    }

    fn bytes_for_threads(&self) -> usize {
        self.pool().limit().saturating_sub(self.usage().outside.bytes() + self.shared_bytes)
    }

    /// Decides how many threads to run on `input_bytes`, and charges the stacks of the new ones.
    pub fn add_threads(&self, input_bytes: Option<u64>) -> Result<usize> {
        let each = self.worker_bytes + STACK_BYTES + ROOM_PER_THREAD_BYTES;
        let allowed = self.options.max_threads().min(system::max_threads(self.pool().limit()));
        let affordable = (self.bytes_for_threads() / each).min(allowed);
        let worthwhile = input_bytes.map_or(u64::MAX, |bytes| bytes / INPUT_PER_THREAD_BYTES);
        let threads = worthwhile.min(affordable as u64).max(1) as usize;
        self.usage().threads = threads;
        self.grow_outside((threads - 1) * STACK_BYTES)?;
        Ok(threads)
    }

    /// An empty charge for memory that a decoder or a header takes outside the pool.
    pub fn charge(&self) -> Charge<'_> {
        Charge { budget: self, bytes: 0 }
    }

    fn grow_outside(&self, bytes: usize) -> Result<()> {
        let outside = &mut self.usage().outside;
        Ok(outside.resize(outside.bytes() + bytes)?)
    }

    fn shrink_outside(&self, bytes: usize) {
        let outside = &mut self.usage().outside;
        outside.resize(outside.bytes() - bytes).expect("a reservation can always shrink");
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The figures of a job that has done `work`.
    pub fn stats(&self, work: Work) -> Stats {
        Stats {
            work,
            pages: self.pool.backend_name().into(),
            peak_bytes: (self.pool().peak() - PROGRAM_BYTES) as u64,
            spilled_bytes: self.spill.bytes_written(),
        }
    }

    /// Restates an error of the library in terms of the flags.
    pub fn explain(&self, failure: Failure) -> Failure {
        let Failure::Library(error) = failure else { return failure };
        let folder = name_of(&self.options.spill_folder());
        Failure::Fatal(match error {
            Error::StoreFull { capacity, .. } => {
                format!("the spill file would be over {}: raise --max-spill", Size(capacity))
            }
            Error::StoreFailed { .. } if let Some(cause) = &self.folder_error => {
                format!("{cause}: choose another folder with --spill-dir")
            }
            Error::StoreFailed { code, .. } => {
                let cause = io::Error::from_raw_os_error(code);
                format!("cannot spill to {folder} (--spill-dir): {cause}")
            }
            Error::BlockCorrupt { reason, .. } => {
                format!("the spill file in {folder} is damaged: {reason}")
            }
            Error::CombinerFailed { code: OVERFLOW, .. } => {
                format!("a sum has over {MAX_DIGITS} digits, so it cannot be exact")
            }
            Error::AllocatorRefused { .. } => {
                let cause =
                    self.pool.last_refusal().map_or("out of memory".into(), |r| r.to_string());
                format!("cannot get memory ({}): {cause}", self.pool.backend_name())
            }
            other => other.to_string(),
        })
    }
}

/// Memory outside the pool, which counts against the limit until this is dropped.
pub struct Charge<'a> {
    budget: &'a Budget<'a>,
    bytes: usize,
}

impl Charge<'_> {
    /// Grows to at least `bytes`, for which rows may be spilled. Returns whether it could.
    pub fn grow_to(&mut self, bytes: usize) -> Result<bool> {
        let more = bytes.saturating_sub(self.bytes);
        if more > self.budget.spare_bytes() {
            return Ok(false);
        }
        if more > 0 {
            self.budget.grow_outside(more)?;
            self.budget.usage().charged_bytes += more;
            self.bytes = bytes;
        }
        Ok(true)
    }

    /// What the job's other charges hold.
    pub fn others_bytes(&self) -> usize {
        self.budget.usage().charged_bytes - self.bytes
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.budget.shrink_outside(self.bytes);
        self.budget.usage().charged_bytes -= self.bytes;
    }
}

/// Makes the spill. If the default folder cannot be used, its store is [`NoStore`], and the folder's
/// error is returned with it.
fn new_spill(options: &Options, pool: &Pool) -> Result<(Spill, Option<io::Error>)> {
    let mut spill = Spill::builder();
    if let Compress::Lz4 = options.compress {
        spill = spill.compression(Compression::Lz4);
    }
    if options.encrypt {
        spill = spill.key(spillmap_std::random_key().context("cannot get a random key")?);
    }
    let quota = options.max_spill.map_or(u64::MAX, |size| size.0);
    match FileStore::new(options.spill_folder()) {
        Ok(store) => Ok((spill.build(pool, store.quota(quota))?, None)),
        Err(error) if options.spill_dir.is_none() => Ok((spill.build(pool, NoStore)?, Some(error))),
        Err(error) => Err(error).context("--spill-dir"),
    }
}

/// Stands for a default folder that cannot be used, so that only a job that spills fails.
struct NoStore;

impl SpillStore for NoStore {
    fn read_at(&self, _: u64, _: &mut [u8]) -> Result<(), StoreError> {
        Err(StoreError::new(0))
    }

    fn write_at(&self, _: u64, _: &[u8]) -> Result<(), StoreError> {
        Err(StoreError::new(0))
    }
}
