//! Writing and reading a stream, a value at a time.

use core::marker::PhantomData;

use super::{
    group::{GroupReader, GroupWriter},
    value::{Decode, Encode, Picked, Value},
};
use crate::{
    block::{Sink, Source},
    error::Result,
};

/// Writes values of type `T` to a sink, from [`SerializerManager::writer`](super::SerializerManager::writer).
///
/// Call [`finish`](Self::finish): a stream without its end reads as truncated.
///
/// ```
/// use spillmap::serializer::{BlockId, ChunkedBuffer, Compact, SerializerManager};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let manager = SerializerManager::builder(Compact).build(&pool)?;
/// let buffer = ChunkedBuffer::new(&pool);
/// let mut writer = manager.writer::<&str, _>(&pool, BlockId::cached(1), buffer)?;
///
/// // Cache as many rows as the pool has room for.
/// let mut rows = 0;
/// while writer.write(&format!("row {rows}").as_str()).is_ok() {
///     rows += 1;
/// }
/// let buffer = writer.finish()?;
///
/// let mut reader = manager.reader::<&str, _>(&pool, BlockId::cached(1), buffer.source())?;
/// while reader.next_value()?.is_some() {
///     rows -= 1;
/// }
/// assert_eq!(rows, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "SerializationStream")]
pub struct Writer<T, D, S> {
    pub(super) groups: GroupWriter<S>,
    pub(super) serializer: Picked<D>,
    pub(super) values: PhantomData<fn(T)>,
}

impl<T: Value, D: Encode<T>, S: Sink> Writer<T, D, S> {
    /// Appends `value`.
    ///
    /// # Errors
    ///
    /// [`RecordTooLarge`](crate::Error::RecordTooLarge),
    /// [`SerializerFailed`](crate::Error::SerializerFailed), the pool's refusal and the sink's
    /// refusal to reserve all leave the stream as it was, to go on with or to finish. After a failed
    /// write to the sink, no call succeeds.
    #[inline(always)]
    pub fn write(&mut self, value: &T::Borrowed<'_>) -> Result<()> {
        self.groups.push(
            #[inline(always)]
            |output| self.serializer.encode::<T>(value, output),
        )
    }

    /// Ends the block at hand and flushes the sink, so that a reader gets the values so far.
    ///
    /// # Errors
    ///
    /// The sink's.
    pub fn flush(&mut self) -> Result<()> {
        self.groups.flush()
    }

    /// Marks the end of the stream, flushes the sink, and returns it.
    ///
    /// # Errors
    ///
    /// The sink's, now or from an earlier call.
    pub fn finish(self) -> Result<S> {
        self.groups.finish()
    }
}

opaque_debug!(Writer<T, D, S>);

/// Reads values of type `T` from a source, from [`SerializerManager::reader`](super::SerializerManager::reader).
#[doc(alias = "DeserializationStream")]
pub struct Reader<T, D, S> {
    pub(super) groups: GroupReader<S>,
    pub(super) serializer: Picked<D>,
    pub(super) values: PhantomData<fn() -> T>,
}

impl<T: Value, D: Decode<T>, S: Source> Reader<T, D, S> {
    /// The next value, or `None` once the stream is known to be whole. Strings and slices are lent
    /// until the next call.
    ///
    /// # Errors
    ///
    /// [`BlockCorrupt`](crate::Error::BlockCorrupt),
    /// [`UnsupportedVersion`](crate::Error::UnsupportedVersion),
    /// [`WrongSerializer`](crate::Error::WrongSerializer), [`WrongType`](crate::Error::WrongType),
    /// [`RecordTooLarge`](crate::Error::RecordTooLarge) or the source's, which every later call
    /// returns too. The exceptions are [`WouldBlock`](crate::Error::WouldBlock) from the source and
    /// the pool's refusal of room for a long value: the next call goes on where this one stopped.
    #[inline(always)]
    pub fn next_value(&mut self) -> Result<Option<T::Borrowed<'_>>> {
        self.groups.pop(
            #[inline(always)]
            |bytes| self.serializer.decode::<T>(bytes),
        )
    }
}

opaque_debug!(Reader<T, D, S>);
