//! A stream whose blocks lie end to end, in a sink or a source.
//!
//! Each block repeats the end of the one before it, so blocks of two streams cannot be mixed even
//! if the streams have the same number.

use super::{
    codec::Codec,
    coder::Coder,
    format::{HEADER_BYTES, Label},
};
use crate::{
    bytes::array_at,
    error::{Error, Result, verify},
    memory::Pool,
};

/// Where a stream is written. `spillmap_std::Io` makes one of any `std::io::Write`.
pub trait Sink {
    /// Appends all of `bytes`.
    ///
    /// # Errors
    ///
    /// Any, such as a [`StoreError`](crate::StoreError). It ends the stream, so a sink that is not
    /// ready says [`Error::WouldBlock`] from [`reserve`](Self::reserve), never from here.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes sure of room for `bytes` more than have been written. A writer asks before it accepts
    /// values, up to two blocks ahead, so that it can always finish the stream.
    ///
    /// # Errors
    ///
    /// Any. Only the value at hand is refused.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let _ = bytes;
        Ok(())
    }

    /// Passes on whatever the sink has buffered.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write), but after [`Error::WouldBlock`] the writer can flush again.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<S: Sink + ?Sized> Sink for &mut S {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        (**self).write(bytes)
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        (**self).reserve(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        (**self).flush()
    }
}

/// Where a stream is read from. A byte slice is one, and `spillmap_std::Io` makes one of any
/// `std::io::Read`.
///
/// A reader takes nothing past its stream's last block. So lend it the source, read until `None`,
/// and the source is at the start of whatever follows.
pub trait Source {
    /// Fills some of `buffer` and says how much, which is 0 only at the end.
    ///
    /// # Errors
    ///
    /// After [`Error::WouldBlock`] or the pool's refusal, the reader's next call asks again. Any
    /// other, such as a [`StoreError`](crate::StoreError), ends the stream.
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize>;
}

impl<S: Source + ?Sized> Source for &mut S {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        (**self).read(buffer)
    }
}

impl Source for &[u8] {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let piece;
        (piece, *self) = self.split_at(buffer.len().min(self.len()));
        buffer[..piece.len()].copy_from_slice(piece);
        Ok(piece.len())
    }
}

/// A place in a stream, for writing or for reading.
pub(crate) struct Stream {
    coder: Coder,
    /// The label of the next block. Only `is_last` is that of the previous one.
    label: Label,
    /// How much of the next block is in the coder's inbox, so that a read can be resumed.
    received: usize,
}

impl Stream {
    pub(crate) fn new(
        pool: &Pool,
        codec: &Codec,
        block_bytes: usize,
        serializer: u8,
        stream: u64,
    ) -> Result<Self> {
        let label = Label { serializer, stream, sequence: 0, next: 0, is_last: false };
        Ok(Self { coder: Coder::new(pool, codec, block_bytes, 1)?, label, received: 0 })
    }

    pub(crate) fn max_payload(&self) -> usize {
        self.coder.max_payload()
    }

    /// The most that `write` gives the sink for a payload of `len` bytes.
    pub(crate) fn encoded_len(&self, len: usize) -> usize {
        len.saturating_add(len.div_ceil(self.max_payload()) * self.coder.overhead())
    }

    /// Writes `payload`, which is not empty, in as many blocks as it needs.
    pub(crate) fn write(&mut self, sink: &mut dyn Sink, payload: &[u8], ends: bool) -> Result<()> {
        let mut pieces = payload.chunks(self.max_payload());
        while let Some(piece) = pieces.next() {
            self.label.is_last = ends && pieces.len() == 0;
            let packed = self.coder.pack(piece);
            let block = self.coder.seal(packed, self.label)?;
            self.label.sequence += 1;
            self.label.next = link_to(block);
            sink.write(block)?;
        }
        Ok(())
    }

    /// Whether the last block has passed.
    pub(crate) fn has_ended(&self) -> bool {
        self.label.is_last
    }

    /// Reads the next block's payload to the start of `payload`, and returns its length. The stream
    /// must not have ended. After an error of the source, the next call goes on where this stopped.
    pub(crate) fn read(&mut self, source: &mut dyn Source, payload: &mut [u8]) -> Result<usize> {
        self.receive(source, HEADER_BYTES)?;
        let block_len = self.coder.claimed_len()?;
        self.receive(source, block_len)?;
        self.received = 0;
        let link = link_to(&self.coder.inbox()[..block_len]);

        let (label, len) = self.coder.open(payload)?;
        verify(label.stream == self.label.stream, "wrong stream")?;
        verify(label.sequence == self.label.sequence, "out of order")?;
        verify(label.next == self.label.next, "wrong stream")?;
        if label.serializer != self.label.serializer {
            return Err(Error::WrongSerializer { found: label.serializer });
        }
        verify(len > 0, "empty")?;
        self.label = Label { sequence: label.sequence + 1, next: link, ..label };
        Ok(len)
    }

    /// Reads until the inbox has the first `len` bytes of the block.
    fn receive(&mut self, source: &mut dyn Source, len: usize) -> Result<()> {
        while self.received < len {
            let read = source.read(&mut self.coder.inbox()[self.received..len])?;
            verify((1..=len - self.received).contains(&read), "truncated")?;
            self.received += read;
        }
        Ok(())
    }
}

/// The end of a block's checksum or tag.
fn link_to(block: &[u8]) -> u64 {
    u64::from_le_bytes(array_at(block, block.len() - size_of::<u64>()))
}
