//! Compression and encryption around plain bytes. The stream is one of compact `u8` values.

use super::{
    group::{Contents, GroupReader, GroupWriter},
    manager::SerializerManager,
    policy::BlockId,
};
use crate::{
    block::{Sink, Source},
    error::Result,
    memory::Pool,
};

impl<D> SerializerManager<D> {
    /// A sink that compresses and encrypts any bytes on their way to `sink`, as the kind of `id`
    /// asks.
    ///
    /// # Errors
    ///
    /// As [`writer`](Self::writer).
    #[doc(alias = "wrapStream", alias = "wrapForCompression", alias = "wrapForEncryption")]
    pub fn wrap_sink<S: Sink>(&self, pool: &Pool, id: BlockId, sink: S) -> Result<ByteWriter<S>> {
        GroupWriter::new(pool, &self.settings, Contents::compact::<u8>(id), sink).map(ByteWriter)
    }

    /// A source of the bytes that [`wrap_sink`](Self::wrap_sink) was given.
    ///
    /// # Errors
    ///
    /// As [`reader`](Self::reader).
    pub fn wrap_source<S: Source>(
        &self,
        pool: &Pool,
        id: BlockId,
        source: S,
    ) -> Result<ByteReader<S>> {
        GroupReader::new(pool, &self.settings, Contents::compact::<u8>(id), source).map(ByteReader)
    }
}

/// A [`Sink`] that writes blocks to another, from [`SerializerManager::wrap_sink`].
///
/// Call [`finish`](Self::finish): a stream without its end reads as truncated.
pub struct ByteWriter<S>(GroupWriter<S>);

impl<S: Sink> ByteWriter<S> {
    /// Marks the end of the stream, flushes the sink, and returns it.
    ///
    /// # Errors
    ///
    /// The sink's, now or from an earlier call.
    pub fn finish(self) -> Result<S> {
        self.0.finish()
    }
}

impl<S: Sink> Sink for ByteWriter<S> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.push_bytes(bytes)
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.0.reserve_bytes(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()
    }
}

opaque_debug!(ByteWriter<S>);

/// A [`Source`] that reads blocks from another, from [`SerializerManager::wrap_source`]. It fails as
/// a [`Reader`](super::Reader) does.
pub struct ByteReader<S>(GroupReader<S>);

impl<S: Source> Source for ByteReader<S> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0.pop_bytes(buffer)
    }
}

opaque_debug!(ByteReader<S>);
