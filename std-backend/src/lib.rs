//! [spillmap] on a Unix host: the system heap, temporary files, random seeds and sleeping locks.
//!
//! ```
//! let (pool, spill) = spillmap_std::pool_and_spill(16 << 20)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Where one of these functions fails with a [`spillmap::Error`], that is inside the
//! [`io::Error`], and [`io::Error::downcast`] gives it back. The `encrypt` feature adds
//! `random_key`.
//!
//! The package's `examples` folder has whole programs. Start with `first_program` or `typed_query`.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations, unreachable_pub)]

mod blocking;
mod file_store;
mod heap;
mod lock;
mod setting;
mod stream;

use std::{
    env, io,
    path::{Path, PathBuf},
};

pub use blocking::{block_on, read};
pub use file_store::FileStore;
pub use heap::Heap;
pub use lock::SleepingLock;
pub use setting::BackendSetting;
use spillmap::{Pool, PoolBuilder, Spill};
pub use stream::Io;

/// All that an operator needs: a [`pool`] of `limit` bytes, and a [`spill`] to the [`spill_folder`].
///
/// # Errors
///
/// As those functions.
pub fn pool_and_spill(limit: usize) -> io::Result<(Pool, Spill)> {
    let pool = pool(limit)?;
    let spill = spill(&pool, spill_folder())?;
    Ok((pool, spill))
}

/// A pool of `limit` bytes on a [`Heap`] of its own, with the options of [`pool_builder`]. To choose
/// the backend at run time, see [`BackendSetting`].
///
/// # Errors
///
/// If the system has no random numbers, or as [`PoolBuilder::build`].
pub fn pool(limit: usize) -> io::Result<Pool> {
    BackendSetting::Heap.pool(limit)
}

/// The options of a pool with a random hash seed, whose waiters sleep. Build it on any allocator.
///
/// # Errors
///
/// If the system has no random numbers.
pub fn pool_builder(limit: usize) -> io::Result<PoolBuilder<SleepingLock>> {
    let options = Pool::builder(limit, getrandom::u64()?).process_id(spillmap_carve::process_id);
    Ok(options.lock(SleepingLock::default()).wait(lock::pause).task_id(lock::thread_id))
}

/// The default folder for spills: `$TMPDIR`, else `/var/tmp`.
///
/// [`env::temp_dir`] falls back to `/tmp`, which is often memory. Spilling there frees none.
pub fn spill_folder() -> PathBuf {
    env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or("/var/tmp".into()).into()
}

/// Spills to a [`FileStore`] in `folder`, with no quota and no codec.
///
/// # Errors
///
/// If the file cannot be made, or as [`Spill::new`].
pub fn spill(pool: &Pool, folder: impl AsRef<Path>) -> io::Result<Spill> {
    Spill::new(pool, FileStore::new(folder)?).map_err(io::Error::other)
}

/// A random key, which lives only in this process. For blocks that another process must read, give
/// [`EncryptionKey::new`](spillmap::EncryptionKey::new) a shared secret and [`entropy`].
///
/// # Errors
///
/// If the system has no random numbers.
#[cfg(feature = "encrypt")]
pub fn random_key() -> io::Result<spillmap::EncryptionKey> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    Ok(spillmap::EncryptionKey::new(secret, entropy))
}

/// Fills `bytes` from the system's random generator: the source of entropy for an `EncryptionKey`.
///
/// # Errors
///
/// The system's error code, or `EIO` if it gives none.
pub fn entropy(bytes: &mut [u8]) -> Result<(), i32> {
    getrandom::fill(bytes).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
}
