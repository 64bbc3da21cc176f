//! The manager: its options, and the streams and spills that it makes by them.

use core::marker::PhantomData;

use super::{
    buffer::ChunkedBuffer,
    group::{Contents, GroupReader, GroupWriter},
    policy::{BlockId, BlockKind, DEFAULT_SWITCHES, Settings, Switches},
    typed::{Reader, Writer},
    value::{Encode, Picked, Serializer, SerializerId, TypeTag, Value},
};
use crate::{
    block::{Codec, CodecOptions, Compression, Secrecy, Sink, Source, Spill, SpillStore},
    error::{Result, require},
    memory::Pool,
};

const MAX_BLOCK_BYTES: usize = 64 << 10;

/// One policy for everything that leaves memory: which serializer a type gets, which kinds of block
/// are compressed, and the key.
///
/// `D` is the default serializer. Clones share the key, and serve any pools at once. The
/// [module](super) has an example.
#[derive(Clone)]
pub struct SerializerManager<D> {
    default: D,
    pub(super) settings: Settings,
    _secrecy: Option<Secrecy>,
}

impl<D: Serializer> SerializerManager<D> {
    /// Starts the options of a manager whose default serializer is `default`.
    pub fn builder(default: D) -> SerializerManagerBuilder<D> {
        SerializerManagerBuilder {
            default,
            codec: CodecOptions::default(),
            switches: DEFAULT_SWITCHES,
            block_bytes: MAX_BLOCK_BYTES,
            max_value_bytes: 1 << 20,
        }
    }

    /// The serializer that values of type `tag` get in blocks of `kind`: the compact one for a
    /// compact type, except in stream blocks, and otherwise the default.
    #[doc(alias = "getSerializer")]
    pub fn serializer_for(&self, kind: BlockKind, tag: TypeTag) -> SerializerId {
        if kind.picks_compact(tag) { SerializerId::COMPACT } else { D::ID }
    }

    /// Whether blocks of `kind` are compressed.
    #[doc(alias = "shouldCompress")]
    pub fn compresses(&self, kind: BlockKind) -> bool {
        self.settings.compresses(kind)
    }

    /// Whether there is a key, with which every kind is encrypted.
    #[doc(alias = "encryptionEnabled")]
    pub fn encrypts(&self) -> bool {
        self.settings.codec.encrypts()
    }

    /// Spills to `store` with this manager's key and compression. Operators follow the switch of
    /// spill blocks, and exchanges that of shuffle blocks.
    ///
    /// ```
    /// use spillmap::serializer::{Compact, SerializerManager};
    /// use spillmap::{Drain, Map};
    /// use spillmap_std::FileStore;
    ///
    /// let pool = spillmap_std::pool(1 << 20)?;
    /// let manager = SerializerManager::builder(Compact).build(&pool)?;
    /// let spill = manager.spill(&pool, FileStore::new(spillmap_std::spill_folder())?)?;
    /// let drain = Drain::new(Map::new(&pool)?, &spill)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`SpillBuilder::build`](crate::SpillBuilder::build).
    pub fn spill(&self, pool: &Pool, store: impl SpillStore) -> Result<Spill> {
        let codec = |kind| self.codec_for(kind);
        Spill::with_codecs(pool, store, codec(BlockKind::Spill), codec(BlockKind::Shuffle), false)
    }

    /// Writes `values` to `sink` as the stream `id`, and returns the sink.
    ///
    /// # Errors
    ///
    /// As [`writer`](Self::writer) and [`Writer::write`]. The stream is then left without its end.
    #[doc(alias = "dataSerializeStream")]
    pub fn serialize<'a, T: Value<Borrowed<'a> = T>, S: Sink>(
        &self,
        pool: &Pool,
        id: BlockId,
        values: impl IntoIterator<Item = T>,
        sink: S,
    ) -> Result<S>
    where
        D: Encode<T>,
    {
        write_all(self.writer(pool, id, sink), values)
    }

    /// Writes `values` to pages of `pool` as the stream `id`.
    ///
    /// # Errors
    ///
    /// As [`serialize`](Self::serialize).
    #[doc(alias = "dataSerialize")]
    pub fn serialize_to_buffer<'a, T: Value<Borrowed<'a> = T>>(
        &self,
        pool: &Pool,
        id: BlockId,
        values: impl IntoIterator<Item = T>,
    ) -> Result<ChunkedBuffer>
    where
        D: Encode<T>,
    {
        self.serialize_to_buffer_as(pool, id, T::tag(), values)
    }

    /// As [`serialize_to_buffer`](Self::serialize_to_buffer), under an explicit `tag`.
    ///
    /// # Errors
    ///
    /// As [`writer_as`](Self::writer_as) and [`Writer::write`].
    #[doc(alias = "dataSerializeWithExplicitClassTag")]
    pub fn serialize_to_buffer_as<'a, T: Value<Borrowed<'a> = T>>(
        &self,
        pool: &Pool,
        id: BlockId,
        tag: TypeTag,
        values: impl IntoIterator<Item = T>,
    ) -> Result<ChunkedBuffer>
    where
        D: Encode<T>,
    {
        let mut buffer =
            write_all(self.writer_as(pool, id, tag, ChunkedBuffer::new(pool)), values)?;
        buffer.shrink_to_fit();
        Ok(buffer)
    }

    /// Starts to write the stream `id` to `sink`. [`Pool::usage`] lists it as a "stream writer".
    ///
    /// # Errors
    ///
    /// The pool's refusal of two blocks and the compression's scratch, or the sink's to reserve.
    pub fn writer<T: Value, S: Sink>(
        &self,
        pool: &Pool,
        id: BlockId,
        sink: S,
    ) -> Result<Writer<T, D, S>> {
        self.writer_as(pool, id, T::tag(), sink)
    }

    /// As [`writer`](Self::writer), with `tag` in place of the type's own. It picks the serializer,
    /// and the reader must give it too.
    ///
    /// # Errors
    ///
    /// Also [`Error::BadOption`](crate::Error::BadOption) for the tag of another compact type.
    pub fn writer_as<T: Value, S: Sink>(
        &self,
        pool: &Pool,
        id: BlockId,
        tag: TypeTag,
        sink: S,
    ) -> Result<Writer<T, D, S>> {
        let (contents, serializer) = self.pick::<T>(id, tag)?;
        let groups = GroupWriter::new(pool, &self.settings, contents, sink)?;
        Ok(Writer { groups, serializer, values: PhantomData })
    }

    /// Starts to read the stream `id` from `source`. The writer's key must be this manager's, but
    /// its compression need not be. [`Pool::usage`] lists it as a "stream reader".
    ///
    /// # Errors
    ///
    /// The pool's refusal of two blocks.
    #[doc(alias = "dataDeserializeStream", alias = "deserialize")]
    pub fn reader<T: Value, S: Source>(
        &self,
        pool: &Pool,
        id: BlockId,
        source: S,
    ) -> Result<Reader<T, D, S>> {
        self.reader_as(pool, id, T::tag(), source)
    }

    /// As [`reader`](Self::reader), for a stream that was written under an explicit `tag`.
    ///
    /// # Errors
    ///
    /// Also [`Error::BadOption`](crate::Error::BadOption) for the tag of another compact type.
    pub fn reader_as<T: Value, S: Source>(
        &self,
        pool: &Pool,
        id: BlockId,
        tag: TypeTag,
        source: S,
    ) -> Result<Reader<T, D, S>> {
        let (contents, serializer) = self.pick::<T>(id, tag)?;
        let groups = GroupReader::new(pool, &self.settings, contents, source)?;
        Ok(Reader { groups, serializer, values: PhantomData })
    }

    /// Describes a stream, and gives its serializer.
    fn pick<T: Value>(&self, id: BlockId, tag: TypeTag) -> Result<(Contents, Picked<D>)> {
        let is_honest = !tag.is_compact() || T::IS_COMPACT && tag == T::tag();
        require(is_honest, "tag", "a named tag, or that of the compact type itself")?;
        let older_tag = (tag == T::tag()).then(T::older_tag);
        let serializer = self.serializer_for(id.kind, tag);
        let contents = Contents { id, serializer, tag, older_tag };
        Ok((contents, self.pick_for(id.kind, tag)))
    }

    pub(crate) fn pick_for(&self, kind: BlockKind, tag: TypeTag) -> Picked<D> {
        Picked((!kind.picks_compact(tag)).then(|| self.default.clone()))
    }

    pub(crate) fn codec_for(&self, kind: BlockKind) -> Codec {
        self.settings.codec(self.compresses(kind))
    }

    pub(crate) fn max_value_bytes(&self) -> usize {
        self.settings.max_value_bytes
    }
}

/// Uses the writer inside its result, so that the stack has one copy of it during requests.
#[inline(always)]
pub(super) fn write_all<'a, T: Value<Borrowed<'a> = T>, D: Encode<T>, S: Sink>(
    mut made: Result<Writer<T, D, S>>,
    values: impl IntoIterator<Item = T>,
) -> Result<S> {
    if let Ok(writer) = &mut made {
        for value in values {
            writer.write(&value)?;
        }
    }
    finish(made)
}

#[inline(never)]
fn finish<T, D, S: Sink>(made: Result<Writer<T, D, S>>) -> Result<S> {
    made?.groups.finish()
}

opaque_debug!(SerializerManager<D>);

/// The options of a [`SerializerManager`].
#[derive(Debug)]
#[must_use]
pub struct SerializerManagerBuilder<D> {
    default: D,
    codec: CodecOptions,
    switches: Switches,
    block_bytes: usize,
    max_value_bytes: usize,
}

impl<D> SerializerManagerBuilder<D> {
    /// How the kinds of block whose switch is on are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.codec.compression = compression;
        self
    }

    /// The switch of one kind. By default it is on for shuffle, broadcast and spill blocks, and off
    /// for cached and stream blocks.
    pub fn compress(mut self, kind: BlockKind, on: bool) -> Self {
        self.switches[kind as usize] = on;
        self
    }

    /// Encrypts and authenticates every block with `key`, and refuses to read any that is not.
    ///
    /// So that no row gets past the key, the manager and a [`Spill`] without one refuse to share a
    /// pool, unless that asked to be [plain](crate::SpillBuilder::plain). A pool whose memory is a
    /// mapped file is refused too.
    #[cfg(feature = "encrypt")]
    pub fn key(mut self, key: crate::block::EncryptionKey) -> Self {
        self.codec.key = Some(key);
        self
    }

    /// The longest block of a stream that is written or read: from 128 bytes to the default of
    /// 64 KiB. Spills size their blocks by the pool.
    pub fn block_bytes(self, bytes: usize) -> Self {
        Self { block_bytes: bytes, ..self }
    }

    /// The longest serialized value that is written or read: from the block size to 1 GiB. The
    /// default is 1 MiB. Memory for a value longer than a block is taken only when one comes.
    pub fn max_value_bytes(self, bytes: usize) -> Self {
        Self { max_value_bytes: bytes, ..self }
    }

    /// Makes the manager. Its key is kept in `pool`.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`](crate::Error::BadOption), or the pool's refusal.
    pub fn build(self, pool: &Pool) -> Result<SerializerManager<D>> {
        let Self { default, codec, switches, block_bytes, max_value_bytes } = self;
        let valid = (128..=MAX_BLOCK_BYTES).contains(&block_bytes);
        require(valid, "block_bytes", "from 128 bytes to 64 KiB")?;
        let valid = (block_bytes..=1 << 30).contains(&max_value_bytes);
        require(valid, "max_value_bytes", "from block_bytes to 1 GiB")?;
        let settings =
            Settings { codec: codec.build(pool)?, switches, block_bytes, max_value_bytes };
        let _secrecy = settings.codec.encrypts().then(|| Secrecy::keyed(pool)).transpose()?;
        Ok(SerializerManager { default, settings, _secrecy })
    }
}
