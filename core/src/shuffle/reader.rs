//! A consumer's side of a shuffle.

use core::{
    future,
    marker::PhantomData,
    task::{Context, Poll, ready},
};

use super::{LENGTH_BYTES, LONG};
use crate::{
    buffer::BufferGuard,
    error::{Error, Result, verify},
    exchange::ExchangeReader,
    memory::{Page, Pool, PoolVec, Request},
    serializer::{Decode, Picked, Value},
};

const MALFORMED: Error = Error::BlockCorrupt { reason: "a value is malformed" };

/// Reads one consumer's values of a [`Shuffle`](super::Shuffle), from all producers.
///
/// Each producer's values come in their order. Producers take turns by the buffer, and one that has
/// nothing ready holds up no other.
pub struct ShuffleReader<T, D> {
    /// The producers that have not ended, and the one that was read last.
    pub(super) producers: PoolVec<ExchangeReader>,
    current: usize,
    /// The buffer that is being read, and where its next value starts.
    buffer: Option<BufferGuard>,
    position: usize,
    /// A value that has buffers of its own, and how much of it has come, until it is given.
    long_value: Page,
    gathered: Option<usize>,
    serializer: Picked<D>,
    max_value_bytes: usize,
    failure: Result<()>,
    pool: Pool,
    values: PhantomData<fn() -> T>,
}

impl<T, D> ShuffleReader<T, D> {
    /// A reader with room for `producers`, which are still to be added.
    pub(super) fn new(
        pool: &Pool,
        producers: usize,
        serializer: Picked<D>,
        max_value_bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            producers: PoolVec::with_capacity(pool, producers, Request::Required)?,
            current: 0,
            buffer: None,
            position: 0,
            long_value: Page::default(),
            gathered: None,
            serializer,
            max_value_bytes,
            failure: Ok(()),
            pool: pool.clone(),
            values: PhantomData,
        })
    }

    /// What is left of the buffer.
    #[inline(always)]
    fn rest(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer[self.position..])
    }

    /// Waits for a whole value, and gives `false` if there is none left.
    #[inline(always)]
    fn poll_value(&mut self, context: &mut Context<'_>) -> Poll<Result<bool>> {
        if self.rest().first_chunk().is_some_and(|length| u16::from_le_bytes(*length) != LONG) {
            return Poll::Ready(Ok(true));
        }
        self.failure?;
        let outcome = ready!(self.poll_buffers(context));
        self.failure = outcome
            .map(drop)
            .or_else(|error| if error.is_out_of_room() { Ok(()) } else { Err(error) });
        Poll::Ready(outcome)
    }

    #[inline(never)]
    fn poll_buffers(&mut self, context: &mut Context<'_>) -> Poll<Result<bool>> {
        loop {
            if let Some(gathered) = self.gathered {
                if gathered == self.long_value.len() {
                    return Poll::Ready(Ok(true));
                }
                let piece =
                    ready!(self.producers[self.current].poll_next(context))?.ok_or(MALFORMED)?;
                let room = self.long_value[gathered..].get_mut(..piece.len()).ok_or(MALFORMED)?;
                room.copy_from_slice(&piece);
                self.gathered = Some(gathered + piece.len());
                continue;
            }
            self.long_value = Page::default();
            match self.rest().split_first_chunk() {
                Some((length, _)) if u16::from_le_bytes(*length) != LONG => {
                    return Poll::Ready(Ok(true));
                }
                Some((_, length)) => {
                    let len = u32::from_le_bytes(length.try_into().or(Err(MALFORMED))?) as usize;
                    verify(len <= self.max_value_bytes, "a value is too long")?;
                    (self.long_value, self.gathered, self.buffer) =
                        (self.pool.page(len)?, Some(0), None);
                }
                None => {
                    verify(self.rest().is_empty(), "a value is cut short")?;
                    // The exchange reserves one buffer for a reader, so the old one goes first.
                    self.buffer = None;
                    (self.buffer, self.position) = (ready!(self.poll_next_buffer(context))?, 0);
                    if self.buffer.is_none() {
                        return Poll::Ready(Ok(false));
                    }
                }
            }
        }
    }

    /// A buffer of the next producer that has one, or `None` once all have ended.
    fn poll_next_buffer(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<BufferGuard>>> {
        let mut waiting = 0;
        while waiting < self.producers.len() {
            self.current = (self.current + 1) % self.producers.len();
            match self.producers[self.current].poll_next(context)? {
                Poll::Ready(Some(buffer)) => return Poll::Ready(Ok(Some(buffer))),
                Poll::Ready(None) => {
                    self.producers[self.current..].rotate_left(1);
                    self.producers.pop();
                    // The next producer has moved into its place.
                    self.current += self.producers.len().saturating_sub(1);
                }
                Poll::Pending => waiting += 1,
            }
        }
        if waiting > 0 { Poll::Pending } else { Poll::Ready(Ok(None)) }
    }
}

impl<T: Value, D: Decode<T>> ShuffleReader<T, D> {
    /// The next value, or `None` once every producer has finished and all is read. Strings and
    /// slices are lent until the next call. On a plain thread, `spillmap_std::block_on` waits for it.
    ///
    /// Dropping the future loses nothing.
    ///
    /// # Errors
    ///
    /// After the pool's refusal of room for a value that is longer than a buffer, the next call tries
    /// again. [`Abandoned`](Error::Abandoned), for a writer that was dropped, and a failure of the
    /// store are returned by every later call too.
    #[inline]
    pub async fn next_value(&mut self) -> Result<Option<T::Borrowed<'_>>> {
        if !future::poll_fn(|context| self.poll_value(context)).await? {
            return Ok(None);
        }
        let (mut bytes, len) = match (self.gathered.take(), &self.buffer) {
            (None, Some(buffer)) => {
                let (length, rest) =
                    buffer[self.position..].split_first_chunk().ok_or(MALFORMED)?;
                let len = usize::from(u16::from_le_bytes(*length));
                (rest.get(..len).ok_or(MALFORMED)?, LENGTH_BYTES + len)
            }
            _ => (&self.long_value[..], 0),
        };
        let value = self.serializer.decode::<T>(&mut bytes).filter(|_| bytes.is_empty());
        if value.is_some() {
            self.position += len;
        } else {
            self.failure = Err(MALFORMED);
        }
        value.ok_or(MALFORMED).map(Some)
    }
}

opaque_debug!(ShuffleReader<T, D>);
