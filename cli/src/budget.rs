//! What `--memory` buys: a pool, a spill file, the sizes of buffers, and a number of threads.

use std::io;

use spillmap::{Compression, Error, Pool, Reservation, Spill};
use spillmap_std::FileStore;

use crate::{
    args::{BackendKind, Compress, Options},
    backend::Backend,
    failure::{Context, Failure, Result},
    report::{Stats, Work, name_of},
    size::Size,
};

const MIN_LIMIT_BYTES: usize = 1 << 20;
/// What must be free beside one thread's reserves. They would do alone, but in very many passes.
const MIN_ROOM_BYTES: usize = 384 << 10;
/// What must be free for each of several threads, or fewer would be faster.
const ROOM_PER_THREAD_BYTES: usize = 2 << 20;
/// The input that repays starting a thread.
const INPUT_PER_THREAD_BYTES: u64 = 1 << 20;
/// What a thread keeps resident outside the pool: the top of its stack, and `malloc`'s arena.
const THREAD_BYTES: usize = 96 << 10;
/// Built without LTO, as a package is, the program and libc pass the 4 MiB allowed beyond the limit.
const MARGIN_BYTES: usize = 768 << 10;

pub struct Budget<'a> {
    pub options: &'a Options,
    pub spill: Spill,
    pub max_line: usize,
    /// The size of one read or write: small enough to stay in the cache while it is worked on.
    pub chunk_bytes: usize,
    backend: Backend,
    _margin: Reservation,
}

impl<'a> Budget<'a> {
    /// Makes the budget, and has `equip` take from it all that one thread needs to finish.
    ///
    /// If that does not fit, larger limits are tried in earnest, so the one named is known to work.
    pub fn admit<T>(options: &'a Options, equip: impl Fn(&Self) -> Result<T>) -> Result<(Self, T)> {
        let attempt = |limit, kind| {
            if limit < MIN_LIMIT_BYTES {
                return Ok(None);
            }
            let budget = Self::new(options, limit, kind)?;
            match equip(&budget) {
                Ok(kit) => Ok((budget.free() >= MIN_ROOM_BYTES).then_some((budget, kit))),
                Err(Failure::Library(Error::PoolTooSmall { .. } | Error::OverBudget { .. })) => {
                    Ok(None)
                }
                Err(failure) => Err(budget.explain(failure)),
            }
        };
        let limit = options.memory.in_memory();
        if let Some(admitted) = attempt(limit, options.backend)? {
            return Ok(admitted);
        }
        let mut minimum = next_round_size(limit).max(MIN_LIMIT_BYTES);
        while attempt(minimum, BackendKind::Heap)?.is_none() {
            minimum = next_round_size(minimum);
        }
        Err(Failure::Usage(format!(
            "--memory {} is too small: the minimum for this command line is {}",
            options.memory,
            Size::from(minimum)
        )))
    }

    fn new(options: &'a Options, limit: usize, kind: BackendKind) -> Result<Self> {
        let folder = options.spill_dir();
        let store = FileStore::new(&folder)
            .context(format_args!(
                "cannot make a spill file in {} (--spill-dir)",
                name_of(&folder)
            ))?
            .quota(options.max_spill.map_or(u64::MAX, |size| size.0));
        let mut spill = Spill::builder();
        if let Compress::Lz4 = options.compress {
            spill = spill.compression(Compression::Lz4);
        }
        if options.encrypt {
            spill = spill.key(spillmap_std::random_key().context("cannot get a random key")?);
        }
        let backend = Backend::new(kind, limit, limit - MARGIN_BYTES, &folder)?;
        Ok(Self {
            options,
            spill: spill.build(&backend.pool, store)?,
            max_line: options.max_line_under(limit),
            chunk_bytes: 1 << (limit / 128).clamp(16 << 10, 128 << 10).ilog2(),
            _margin: backend.pool.reserve(MARGIN_BYTES)?,
            backend,
        })
    }

    pub fn pool(&self) -> &Pool {
        &self.backend.pool
    }

    fn free(&self) -> usize {
        self.pool().limit().saturating_sub(self.pool().used())
    }

    /// How many threads to run, if each takes as much as the first, which is all that is in use.
    pub fn threads(&self, input_bytes: Option<u64>) -> usize {
        let each = self.pool().used() - MARGIN_BYTES + THREAD_BYTES + ROOM_PER_THREAD_BYTES;
        let worthwhile = input_bytes.map_or(u64::MAX, |bytes| bytes / INPUT_PER_THREAD_BYTES);
        let usable = self.pool().limit() - MARGIN_BYTES;
        let affordable = (usable / each).min(self.options.max_threads());
        worthwhile.min(affordable as u64).max(1) as usize
    }

    /// Charges what `threads` take outside the pool. The first is part of the process itself.
    pub fn charge_threads(&self, threads: usize) -> Result<Reservation> {
        let charge = self.pool().reserve((threads - 1) * THREAD_BYTES)?;
        (self.backend.cap)(self.pool().limit() - MARGIN_BYTES - charge.bytes());
        Ok(charge)
    }

    /// Completes the outcome of a job with what the budget knows.
    pub fn conclude(&self, outcome: Result<Work>) -> Result<Stats> {
        Ok(Stats {
            work: outcome.map_err(|failure| self.explain(failure))?,
            pages: self.backend.pages.clone(),
            peak_bytes: (self.pool().peak() - MARGIN_BYTES) as u64,
            spilled_bytes: self.spill.bytes_written(),
        })
    }

    fn explain(&self, failure: Failure) -> Failure {
        let Failure::Library(error) = failure else { return failure };
        let folder = name_of(&self.options.spill_dir());
        Failure::Fatal(match error {
            Error::StoreFull { capacity, .. } => {
                format!("the spill file would be over {}: raise --max-spill", Size(capacity))
            }
            Error::StoreFailed { code, .. } => {
                let cause = io::Error::from_raw_os_error(code);
                format!("cannot spill to {folder} (--spill-dir): {cause}")
            }
            Error::BlockCorrupt { reason, .. } => {
                format!("the spill file in {folder} is damaged: {reason}")
            }
            Error::AllocatorRefused { .. } => {
                let cause = (self.backend.refusal)().unwrap_or(io::ErrorKind::OutOfMemory.into());
                format!("cannot get memory ({}): {cause}", self.backend.pages)
            }
            other => other.to_string(),
        })
    }
}

/// The next size that is short to type: there are 16 to each doubling.
fn next_round_size(bytes: usize) -> usize {
    (bytes + 1).next_multiple_of(1 << (bytes / 16).max(1).ilog2())
}
