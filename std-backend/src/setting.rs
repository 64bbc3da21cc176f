//! A backend as a deployment names it, and the pool that it gives.

use std::{fmt, io, path::PathBuf, str::FromStr};

use spillmap::{Allocator, Pool};
use spillmap_carve::Carver;
#[cfg(target_os = "linux")]
use {spillmap_hugepage::HugePages, spillmap_mmap::MappedFile};

use crate::{heap::new_heap, pool_builder};

/// Where a pool's memory comes from, parsed from a flag, a variable or a configuration file.
///
/// ```
/// use spillmap_std::BackendSetting;
///
/// let pool = "heap".parse::<BackendSetting>()?.pool(64 << 20)?;
/// assert_eq!(pool.backend_name(), "heap");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendSetting {
    /// `heap`: a [`Heap`](crate::Heap) of the pool's own.
    #[default]
    Heap,
    /// `mmap:FOLDER`: an unnamed mapped file there. `mmap` alone has no folder, and uses
    /// [`spill_folder`](crate::spill_folder). Linux only.
    Mmap(Option<PathBuf>),
    /// `hugepage`: explicit huge pages, else transparent ones, else ordinary pages. Linux only.
    HugePage,
}

/// An allocator, and a call that gives the reason for its latest refusal.
type Opened = (Box<dyn Allocator + Send + Sync>, Box<dyn FnOnce() -> Option<io::Error>>);

fn opened<A: Allocator + Clone + Send + Sync + 'static>(
    allocator: A,
    take_error: fn(&A) -> Option<io::Error>,
) -> Opened {
    (Box::new(allocator.clone()), Box::new(move || take_error(&allocator)))
}

impl BackendSetting {
    /// A pool of `limit` bytes on this backend, with the options of [`pool_builder`].
    ///
    /// # Errors
    ///
    /// As [`allocator`](Self::allocator), [`pool_builder`] and
    /// [`PoolBuilder::build`](spillmap::PoolBuilder::build), with the system's reason for a refusal.
    pub fn pool(&self, limit: usize) -> io::Result<Pool> {
        let (allocator, take_error) = self.open(limit)?;
        pool_builder(limit)?.build(allocator).map_err(|error| match take_error() {
            Some(cause) => {
                io::Error::new(cause.kind(), format!("cannot get memory for `{self}`: {cause}"))
            }
            None => io::Error::other(error),
        })
    }

    /// The allocator for a pool of `limit` bytes that is built with other options.
    ///
    /// # Errors
    ///
    /// If the backend is not available. The message says what is missing, and how to mend it.
    pub fn allocator(&self, limit: usize) -> io::Result<Box<dyn Allocator + Send + Sync>> {
        Ok(self.open(limit)?.0)
    }

    fn open(&self, limit: usize) -> io::Result<Opened> {
        Ok(match self {
            Self::Heap => opened(new_heap().sized_for(limit), Carver::take_error),
            #[cfg(target_os = "linux")]
            Self::Mmap(folder) => {
                let folder = folder.clone().unwrap_or_else(crate::spill_folder);
                opened(MappedFile::new(folder)?, MappedFile::take_error)
            }
            #[cfg(target_os = "linux")]
            Self::HugePage => {
                // Only a transparent page can be split, which a limit of under two pages needs.
                let split = (limit < 4 << 20).then(HugePages::transparent).and_then(Result::ok);
                opened(split.unwrap_or_else(HugePages::first_available), HugePages::take_error)
            }
            #[cfg(not(target_os = "linux"))]
            _ => {
                let message = format!("the backend `{self}` needs Linux: choose `heap`");
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
        })
    }
}

impl FromStr for BackendSetting {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text.split_once(':') {
            None if text == "heap" => Ok(Self::Heap),
            None if text == "hugepage" => Ok(Self::HugePage),
            None if text == "mmap" => Ok(Self::Mmap(None)),
            Some(("mmap", folder)) if !folder.is_empty() => Ok(Self::Mmap(Some(folder.into()))),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{text:?} is not a backend: choose heap, mmap, mmap:FOLDER or hugepage"),
            )),
        }
    }
}

/// Writes the text that parses to this setting.
impl fmt::Display for BackendSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heap => f.write_str("heap"),
            Self::Mmap(None) => f.write_str("mmap"),
            Self::Mmap(Some(folder)) => write!(f, "mmap:{}", folder.display()),
            Self::HugePage => f.write_str("hugepage"),
        }
    }
}
