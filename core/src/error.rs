//! The errors that calls return.

use core::fmt;

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

/// The code with which a combiner refuses a result that its state cannot hold.
pub const OVERFLOW: u32 = 1;
/// The code with which a combiner refuses a value or a state of the wrong length.
pub const WRONG_LENGTH: u32 = 2;

/// Why a call failed. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An option or argument is outside its range.
    #[non_exhaustive]
    BadOption {
        /// Its name.
        option: &'static str,
        /// What it must be.
        expected: &'static str,
    },
    /// The pool's limit cannot hold the reserve that an operator needs in order to finish.
    #[non_exhaustive]
    PoolTooSmall {
        /// The limit.
        limit: usize,
        /// A limit under which the operator starts, if it is alone in the pool.
        minimum: usize,
    },
    /// A request does not fit under the pool's limit, and no consumer made room for it.
    #[non_exhaustive]
    OverBudget {
        /// What was asked for.
        requested: usize,
        /// What was free.
        available: usize,
        /// The name that held the most, as in [`Pool::usage`](crate::Pool::usage). `None` if the pool
        /// had no consumer.
        largest_consumer: Option<&'static str>,
    },
    /// A request fits under the limit, but the allocator refused it.
    #[non_exhaustive]
    AllocatorRefused {
        /// What was asked for.
        requested: usize,
    },
    /// A map is at its ceiling. More memory would not help.
    MapFull,
    /// A key and its value or state are together longer than allowed.
    #[non_exhaustive]
    RecordTooLarge {
        /// Their length.
        bytes: usize,
        /// The most allowed.
        max_bytes: usize,
    },
    /// A key, a value or a state does not have the width of an operator's [`Fixed`](crate::Fixed)
    /// layout, or two columns differ in length.
    #[non_exhaustive]
    WrongWidth {
        /// Its length.
        found: usize,
        /// What it must be.
        expected: usize,
    },
    /// A combiner refused a value or a state.
    #[non_exhaustive]
    CombinerFailed {
        /// The code that the combiner gave.
        code: u32,
    },
    /// A join's [filter](crate::JoinBuilder::batch_filter) failed.
    #[non_exhaustive]
    FilterFailed {
        /// The code that the filter gave.
        code: u32,
    },
    /// The source of a join's probe rows failed. Only [the caller's closure](crate::typed::Join::probe_with)
    /// makes this error.
    InputFailed,
    /// The call cannot go on until another party does something. Try it again later.
    WouldBlock,
    /// The spill store's capacity is used up.
    #[non_exhaustive]
    StoreFull {
        /// The capacity that the store states.
        capacity: u64,
    },
    /// A read or a write failed.
    #[non_exhaustive]
    StoreFailed {
        /// The code that the store gave: for files, the operating system's.
        code: i32,
    },
    /// The source of entropy of an `EncryptionKey` failed, so a block could not be encrypted.
    #[non_exhaustive]
    EntropyFailed {
        /// The code that the source gave.
        code: i32,
    },
    /// Another [`Spill`](crate::Spill) has the store. Clone that one, or drop it first.
    StoreInUse,
    /// The [`Spill`](crate::Spill) was made before a `fork`, and serves only the parent.
    WrongProcess,
    /// A block is not what was written, or not where it was written.
    #[non_exhaustive]
    BlockCorrupt {
        /// The check that it failed.
        reason: &'static str,
    },
    /// A block is in a format version that this release does not know.
    #[non_exhaustive]
    UnsupportedVersion {
        /// The block's version.
        version: u8,
    },
    /// A stream was written by another serializer than the one that reads it.
    #[non_exhaustive]
    WrongSerializer {
        /// The number of the one that wrote it.
        found: u8,
    },
    /// A stream holds another type than the one that it is read as.
    WrongType,
    /// A serializer refused a value.
    #[non_exhaustive]
    SerializerFailed {
        /// The code that it gave, or `u32::MAX` if it wrote the same value at two lengths.
        code: u32,
    },
    /// A buffer has been released.
    Released,
    /// A buffer, or a subpartition that can be read only once, has been consumed before.
    AlreadyConsumed,
    /// A sibling, writer or cursor that the answer depends on was dropped before it finished.
    Abandoned,
    /// A callback panicked in an earlier call, so the operator's contents cannot be trusted.
    Poisoned,
}

impl Error {
    /// Whether freeing memory could cure this error.
    pub(crate) fn is_out_of_room(&self) -> bool {
        matches!(self, Self::OverBudget { .. } | Self::AllocatorRefused { .. } | Self::MapFull)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BadOption { option, expected } => write!(f, "{option} must be {expected}"),
            Self::PoolTooSmall { limit, minimum } => {
                write!(f, "a memory limit of {limit} bytes is too small: the minimum is {minimum}")
            }
            Self::OverBudget { requested, available, largest_consumer } => {
                write!(f, "over the memory limit: {requested} bytes asked for, {available} free")?;
                largest_consumer.map_or(Ok(()), |name| write!(f, "; largest consumer: {name}"))
            }
            Self::AllocatorRefused { requested } => {
                write!(f, "the allocator refused {requested} bytes")
            }
            Self::MapFull => f.write_str("the map is full"),
            Self::RecordTooLarge { bytes, max_bytes } => {
                write!(f, "a record of {bytes} bytes is over the maximum of {max_bytes}")
            }
            Self::WrongWidth { found, expected } => {
                write!(
                    f,
                    "a key, value or column has a length of {found}, but must have {expected}"
                )
            }
            Self::CombinerFailed { code: OVERFLOW } => {
                f.write_str("the combiner failed with code 1, which means overflow")
            }
            Self::CombinerFailed { code: WRONG_LENGTH } => {
                f.write_str("the combiner failed with code 2, which means a wrong length")
            }
            Self::CombinerFailed { code } => write!(f, "the combiner failed with code {code}"),
            Self::FilterFailed { code } => write!(f, "the join's filter failed with code {code}"),
            Self::InputFailed => f.write_str("the source of the probe rows failed"),
            Self::WouldBlock => f.write_str("the call would block"),
            Self::StoreFull { capacity } => {
                write!(f, "the spill store is full at {capacity} bytes")
            }
            Self::StoreFailed { code } => write!(f, "the store failed with error code {code}"),
            Self::EntropyFailed { code } => {
                write!(f, "the source of entropy failed with error code {code}")
            }
            Self::StoreInUse => f.write_str("another Spill has the store: clone that one"),
            Self::WrongProcess => f.write_str("the Spill serves only the process that made it"),
            Self::BlockCorrupt { reason } => write!(f, "a block is corrupt: {reason}"),
            Self::UnsupportedVersion { version } => {
                write!(f, "block format version {version} is not supported")
            }
            Self::WrongSerializer { found } => {
                write!(f, "the stream was written by another serializer, number {found}")
            }
            Self::WrongType => f.write_str("the stream holds another type"),
            Self::SerializerFailed { code } => write!(f, "the serializer failed with code {code}"),
            Self::Released => f.write_str("the buffer has been released"),
            Self::AlreadyConsumed => f.write_str("the data has been consumed before"),
            Self::Abandoned => f.write_str("a producer was dropped before it finished"),
            Self::Poisoned => f.write_str("a callback panicked in an earlier call"),
        }
    }
}

impl core::error::Error for Error {}

/// An error of an operator's call, and whether the operator can go on after it.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    /// Nothing has changed or been lost.
    Refusal(Error),
    /// The answer can no longer be whole, so every later call returns this error.
    Final(Error),
}

impl Failure {
    pub(crate) fn error(self) -> Error {
        let (Self::Refusal(error) | Self::Final(error)) = self;
        error
    }
}

/// An error is final unless its call says otherwise.
impl From<Error> for Failure {
    #[inline]
    fn from(error: Error) -> Self {
        if matches!(error, Error::WouldBlock) { Self::Refusal(error) } else { Self::Final(error) }
    }
}

/// Checks an option.
pub(crate) fn require(holds: bool, option: &'static str, expected: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::BadOption { option, expected }) }
}

/// Checks something read from a block.
pub(crate) fn verify(holds: bool, reason: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::BlockCorrupt { reason }) }
}

/// Checks the length of a record.
#[inline]
pub(crate) fn check_record(key: &[u8], value: &[u8], max_bytes: usize) -> Result<()> {
    let bytes = key.len() + value.len();
    if bytes <= max_bytes { Ok(()) } else { Err(Error::RecordTooLarge { bytes, max_bytes }) }
}

/// Checks the width of a key or a value, or the length of a column.
#[inline(always)]
pub(crate) fn check_width(found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::WrongWidth { found, expected }) }
}

/// A batch that stopped part-way.
///
/// Unless the error is final, the refused item is the last that the batch took from its iterator.
/// To skip it, pass the same iterator again, or the items after the first `applied + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchError {
    /// How many items took effect. They are the first ones.
    pub applied: usize,
    /// Why the next item was refused.
    pub error: Error,
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, after {} items of a batch", self.error, self.applied)
    }
}

impl core::error::Error for BatchError {}

impl From<BatchError> for Error {
    fn from(batch: BatchError) -> Self {
        batch.error
    }
}

/// An error that gives back the value that the failed call took.
#[non_exhaustive]
pub struct Refused<T> {
    /// The value, as it was.
    pub value: T,
    /// Why the call failed.
    pub error: Error,
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> core::error::Error for Refused<T> {}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}
