//! A producer's side of a shuffle.

use core::{
    hash::{Hash, Hasher},
    marker::PhantomData,
};

use rapidhash::quality::RapidHasher;

use super::{LENGTH_BYTES, LONG};
use crate::{
    error::{Error, Result},
    exchange::ExchangeWriter,
    memory::Pool,
    serializer::{Encode, Output, Picked, Value},
};

/// The error for a serializer that writes more when it is called again.
const INCONSISTENT: Error = Error::SerializerFailed { code: u32::MAX };

/// Writes one producer's values to a [`Shuffle`](super::Shuffle). It never waits for readers.
///
/// If it is dropped before [`finish`](Self::finish), its readers fail with [`Error::Abandoned`].
pub struct ShuffleWriter<T, D> {
    pub(super) exchange: ExchangeWriter,
    pub(super) consumers: usize,
    pub(super) buffer_bytes: usize,
    pub(super) max_value_bytes: usize,
    pub(super) serializer: Picked<D>,
    /// A failure that has left a part of a long value behind.
    pub(super) failure: Result<()>,
    pub(super) pool: Pool,
    pub(super) values: PhantomData<fn(T)>,
}

impl<T: Value, D: Encode<T>> ShuffleWriter<T, D> {
    /// Sends `value` to a consumer, which gets it once a buffer is full or flushed.
    ///
    /// # Errors
    ///
    /// These refuse only this value: [`BadOption`](Error::BadOption) if there is no such consumer,
    /// [`RecordTooLarge`](Error::RecordTooLarge), [`SerializerFailed`](Error::SerializerFailed), and
    /// the pool's refusal of room for a value that is longer than a buffer. A failure of the store is
    /// returned by every later call too.
    #[inline]
    pub fn write(&mut self, consumer: usize, value: &T::Borrowed<'_>) -> Result<()> {
        self.failure?;
        let Err(len) = self.write_within(consumer, value, 0)? else { return Ok(()) };
        if LENGTH_BYTES.saturating_add(len) > self.buffer_bytes.min(self.max_value_bytes) {
            return self.write_long(consumer, value, len);
        }
        self.write_within(consumer, value, len)?.or(Err(INCONSISTENT))
    }

    /// Sends `value` to the consumer that the hash of `key` picks. Equal keys go to the same one, in
    /// every shuffle of this program that has as many consumers.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write).
    #[inline]
    pub fn write_by_key(&mut self, key: impl Hash, value: &T::Borrowed<'_>) -> Result<()> {
        let mut hasher = RapidHasher::default_const();
        key.hash(&mut hasher);
        self.write((((hasher.finish() >> 32) * self.consumers as u64) >> 32) as usize, value)
    }

    /// Writes `value` to a buffer with room for at least `len` bytes, or else gives its length.
    #[inline(always)]
    fn write_within(
        &mut self,
        consumer: usize,
        value: &T::Borrowed<'_>,
        len: usize,
    ) -> Result<Result<(), usize>> {
        let room = self.exchange.room(consumer, LENGTH_BYTES + len)?;
        let (length, room) = room.split_at_mut(LENGTH_BYTES);
        let (most, mut output) = (room.len().min(self.max_value_bytes), Output::new(room));
        self.serializer
            .encode::<T>(value, &mut output)
            .map_err(|code| Error::SerializerFailed { code })?;
        let len = output.len();
        if len > most {
            return Ok(Err(len));
        }
        length.copy_from_slice(&(len as u16).to_le_bytes());
        self.exchange.commit(consumer, LENGTH_BYTES + len).map(Ok)
    }

    #[cold]
    fn write_long(&mut self, consumer: usize, value: &T::Borrowed<'_>, len: usize) -> Result<()> {
        if len > self.max_value_bytes {
            return Err(Error::RecordTooLarge { bytes: len, max_bytes: self.max_value_bytes });
        }
        let mut page = self.pool.page(len)?;
        let mut output = Output::new(&mut page);
        self.serializer
            .encode::<T>(value, &mut output)
            .map_err(|code| Error::SerializerFailed { code })?;
        if output.len() != len {
            return Err(INCONSISTENT);
        }
        let header = (u64::from(LONG) | (len as u64) << u16::BITS).to_le_bytes();
        let mut pieces = [&header[..LENGTH_BYTES + size_of::<u32>()]]
            .into_iter()
            .chain(page.chunks(self.buffer_bytes));
        self.failure = pieces.try_for_each(|piece| {
            self.exchange.write(consumer, piece).and_then(|()| self.exchange.flush(consumer))
        });
        self.failure
    }

    /// Lets every consumer have what has been written so far.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn flush(&mut self) -> Result<()> {
        self.failure.and_then(|()| {
            (0..self.consumers).try_for_each(|consumer| self.exchange.flush(consumer))
        })
    }

    /// Flushes, and marks the end of this producer's values.
    ///
    /// # Errors
    ///
    /// A failure of the store, which the readers get too.
    pub fn finish(self) -> Result<()> {
        self.failure.and_then(|()| self.exchange.finish())
    }
}

opaque_debug!(ShuffleWriter<T, D>);
