//! The handle that operators spill through. It hands out the store's space in extents.

use core::{fmt, mem};

use rapidhash::v3::rapidhash_v3;

use super::{Codec, CodecOptions, Compression, SpillStore};
use crate::{
    Pool,
    error::{Error, Result},
    memory::{Demand, Guarded, PoolLock, PoolVec, Shared},
};

/// The most extents that one tape holds.
pub(super) const EXTENTS_PER_TAPE: usize = 48;

/// A range of the store.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) offset: u64,
    pub(super) len: u64,
}

#[derive(Default)]
struct Books {
    /// The extents in use, in order. Room is set aside as each tape is made, so that spilling
    /// never allocates.
    claimed: PoolVec<Extent>,
    tapes: usize,
    next_stream: u64,
    bytes_written: u64,
    bytes_read: u64,
}

impl Books {
    /// Takes the first gap that holds `len`, or else all of the largest.
    fn claim(&mut self, len: u64, capacity: u64) -> Option<Extent> {
        let (mut best, mut position) = (Extent::default(), 0);
        let mut offset = 0;
        let end = Extent { offset: capacity, len: 0 };
        for (index, next) in self.claimed.iter().chain([&end]).enumerate() {
            let gap = (next.offset - offset).min(len);
            if gap > best.len {
                (best, position) = (Extent { offset, len: gap }, index);
            }
            offset = next.offset + next.len;
        }
        if best.len == 0 {
            return None;
        }
        self.claimed.push(best).ok()?;
        let last = self.claimed.len() - 1;
        self.claimed.copy_within(position..last, position + 1);
        self.claimed[position] = best;
        Some(best)
    }

    fn release(&mut self, extent: Extent) {
        if let Ok(position) = self.claimed.binary_search_by_key(&extent.offset, |e| e.offset) {
            self.claimed.copy_within(position + 1.., position);
            self.claimed.pop();
        }
    }
}

struct Inner<S: ?Sized> {
    books: Guarded<Books, PoolLock>,
    pool: Pool,
    capacity: u64,
    unit: usize,
    codec: Codec,
    shuffle_codec: Codec,
    store: S,
}

/// Where operators put what does not fit: a store, and how blocks in it are encoded.
///
/// Clones share the store, and operators of any pools may use them at once. Space that one frees
/// is reused by the next. `spillmap_std::spill` makes one over a temporary file.
#[derive(Clone)]
pub struct Spill {
    inner: Shared<Inner<dyn SpillStore>>,
}

impl Spill {
    /// Spills to `store`, with checksums and no codec. The handle's own bytes are charged to `pool`.
    ///
    /// # Errors
    ///
    /// As [`SpillBuilder::build`].
    pub fn new(pool: &Pool, store: impl SpillStore) -> Result<Self> {
        Self::builder().build(pool, store)
    }

    /// Starts the options.
    pub fn builder() -> SpillBuilder {
        SpillBuilder { codec: CodecOptions::default() }
    }

    pub(crate) fn with_codecs(
        pool: &Pool,
        store: impl SpillStore,
        codec: Codec,
        shuffle_codec: Codec,
    ) -> Result<Self> {
        let layout = store.layout();
        // Under another seed, blocks left on a device by an earlier boot are of other streams.
        let next_stream = rapidhash_v3(&pool.hash_seed().to_le_bytes());
        let inner = Inner {
            books: pool.guard(Books { next_stream, ..Books::default() }),
            pool: pool.clone(),
            capacity: layout.capacity,
            unit: layout.unit()?,
            codec,
            shuffle_codec,
            store,
        };
        Ok(Self {
            inner: Shared::new(inner, pool)?.project(|inner| inner as &Inner<dyn SpillStore>),
        })
    }

    /// The bytes written to the store so far.
    pub fn bytes_written(&self) -> u64 {
        self.inner.books.with(|books| books.bytes_written)
    }

    /// The bytes read from the store so far.
    pub fn bytes_read(&self) -> u64 {
        self.inner.books.with(|books| books.bytes_read)
    }

    pub(super) fn codec(&self) -> &Codec {
        &self.inner.codec
    }

    /// The codec of an exchange's blocks.
    pub(super) fn shuffle_codec(&self) -> &Codec {
        &self.inner.shuffle_codec
    }

    /// What offsets, lengths and buffer addresses must be multiples of.
    pub(super) fn unit(&self) -> usize {
        self.inner.unit
    }

    pub(super) fn capacity(&self) -> u64 {
        self.inner.capacity
    }

    pub(super) fn new_stream(&self) -> u64 {
        self.inner.books.with(|books| {
            books.next_stream = books.next_stream.wrapping_add(1);
            books.next_stream
        })
    }

    /// Makes room in the books for the extents of one more tape.
    pub(super) fn add_tape(&self, demand: Demand) -> Result<()> {
        let mut larger = PoolVec::default();
        loop {
            let (missing, _unused) = self.inner.books.with(|books| {
                let needed = (books.tapes + 1) * EXTENTS_PER_TAPE;
                if books.claimed.capacity() < needed {
                    if larger.capacity() < needed {
                        return (Some(needed), larger);
                    }
                    larger = books.claimed.move_into(larger);
                }
                books.tapes += 1;
                (None, larger)
            });
            let Some(needed) = missing else { return Ok(()) };
            larger = PoolVec::with_capacity(&self.inner.pool, needed, demand)?;
        }
    }

    pub(super) fn remove_tape(&self) {
        let _unused = self.inner.books.with(|books| {
            books.tapes -= 1;
            (books.tapes == 0).then(|| mem::take(&mut books.claimed))
        });
    }

    /// Claims up to `len` bytes, a multiple of the unit.
    pub(super) fn claim(&self, len: u64) -> Result<Extent> {
        let usable = self.capacity() - self.capacity() % self.unit() as u64;
        self.inner.books.with(|books| books.claim(len, usable)).ok_or(self.full())
    }

    pub(super) fn full(&self) -> Error {
        Error::StoreFull { capacity: self.capacity() }
    }

    pub(super) fn release(&self, extent: Extent) {
        self.inner.store.discard(extent.offset, extent.len);
        self.inner.books.with(|books| books.release(extent));
    }

    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.inner.store.write_at(offset, bytes)?;
        self.inner.books.with(|books| books.bytes_written += bytes.len() as u64);
        Ok(())
    }

    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.inner.store.read_at(offset, buffer)?;
        self.inner.books.with(|books| books.bytes_read += buffer.len() as u64);
        Ok(())
    }
}

impl fmt::Debug for Spill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spill")
            .field("bytes_written", &self.bytes_written())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Spill`].
#[must_use]
pub struct SpillBuilder {
    codec: CodecOptions,
}

impl SpillBuilder {
    /// How blocks are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.codec.compression = compression;
        self
    }

    /// Encrypts and authenticates every block with `key`.
    #[cfg(feature = "encrypt")]
    pub fn key(mut self, key: crate::EncryptionKey) -> Self {
        self.codec.key = Some(key);
        self
    }

    /// Makes the handle, whose own bytes are charged to `pool`.
    ///
    /// # Errors
    ///
    /// [`Error::BadOption`] if the store's layout is not valid, or the pool's refusal.
    pub fn build(self, pool: &Pool, store: impl SpillStore) -> Result<Spill> {
        let codec = self.codec.build(pool)?;
        Spill::with_codecs(pool, store, codec.clone(), codec)
    }
}

impl fmt::Debug for SpillBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillBuilder").finish_non_exhaustive()
    }
}
