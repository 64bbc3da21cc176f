//! The handle that operators spill through. It hands out the store's space in extents.

use core::{fmt, iter, ptr};

use rapidhash::v3::rapidhash_v3;

use super::{Codec, CodecOptions, Compression, Secrecy, SpillStore, lease::Lease, space::Space};
use crate::{
    error::{Error, Result},
    memory::{
        Guarded, Pool, PoolLock, PoolVec, Request, Shared,
        sync::{Ordering, StaticCounter},
    },
};

/// What the host's lock guards.
struct SpillState {
    space: Space,
    next_stream: u64,
    bytes_written: u64,
    bytes_read: u64,
}

/// Where a new spill starts to number its streams. Blocks that an earlier spill left in the store
/// must not pass for its own, so this differs by spill, by process and, through the seed, by boot.
fn first_stream(pool: &Pool) -> u64 {
    static SPILLS: StaticCounter = StaticCounter::new(0);
    let (number, address) = (SPILLS.fetch_add(1, Ordering::Relaxed), ptr::from_ref(&SPILLS).addr());
    let words = [pool.hash_seed(), pool.process_id().into(), number as u64, address as u64];
    rapidhash_v3(words.map(u64::to_le_bytes).as_flattened())
}

struct Inner<S: ?Sized> {
    state: Guarded<SpillState, PoolLock>,
    pool: Pool,
    capacity: u64,
    unit: usize,
    codec: Codec,
    shuffle_codec: Codec,
    process_id: u32,
    /// Held if the spill has no key, and did not ask to be plain.
    secrecy: Option<Secrecy>,
    _lease: Option<Lease>,
    store: S,
}

/// Where operators put what does not fit: a store, and how blocks in it are encoded.
///
/// Clones share the store, and operators of any pools may use them at once. Space that one frees
/// is reused by the next. `spillmap_std::spill` makes one over a temporary file.
///
/// After a `fork` it serves the parent. The child gets [`Error::WrongProcess`] where it would make
/// an operator or touch the store, and may drop what it inherited.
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
        SpillBuilder { codec: CodecOptions::default(), is_plain: false }
    }

    pub(crate) fn with_codecs(
        pool: &Pool,
        store: impl SpillStore,
        codec: Codec,
        shuffle_codec: Codec,
        is_plain: bool,
    ) -> Result<Self> {
        codec.admit(pool)?;
        let could_leak = cfg!(feature = "encrypt") && !codec.encrypts() && !is_plain;
        let (layout, id) = (store.layout(), store.store_id());
        let (unit, next_stream) = (layout.unit()?, first_stream(pool));
        let space = Space::new(layout.capacity, unit as u64);
        let inner = Inner {
            state: pool.guard(SpillState { space, next_stream, bytes_written: 0, bytes_read: 0 }),
            pool: pool.clone(),
            capacity: layout.capacity,
            unit,
            codec,
            shuffle_codec,
            process_id: pool.process_id(),
            secrecy: could_leak.then(|| Secrecy::unkeyed(pool)).transpose()?,
            _lease: id.map(|id| Lease::take(pool, id)).transpose()?,
            store,
        };
        Ok(Self {
            inner: Shared::new(inner, pool)?.project(|inner| inner as &Inner<dyn SpillStore>),
        })
    }

    /// The bytes written to the store so far.
    pub fn bytes_written(&self) -> u64 {
        self.inner.state.with(|state| state.bytes_written)
    }

    /// The bytes read from the store so far.
    pub fn bytes_read(&self) -> u64 {
        self.inner.state.with(|state| state.bytes_read)
    }

    /// The bytes of the store that operators occupy now, with the gaps that they leave between
    /// their blocks.
    pub fn bytes_in_use(&self) -> u64 {
        self.inner.state.with(|state| state.space.bytes_in_use())
    }

    pub(crate) fn codec(&self) -> &Codec {
        &self.inner.codec
    }

    /// The codec of an exchange's blocks.
    pub(crate) fn shuffle_codec(&self) -> &Codec {
        &self.inner.shuffle_codec
    }

    /// What offsets, lengths and buffer addresses must be multiples of.
    pub(crate) fn unit(&self) -> usize {
        self.inner.unit
    }

    pub(super) fn capacity(&self) -> u64 {
        self.inner.capacity
    }

    pub(super) fn new_stream(&self) -> u64 {
        self.inner.state.with(|state| {
            state.next_stream = state.next_stream.wrapping_add(1);
            state.next_stream
        })
    }

    /// Checks that an operator of `pool` may spill here. The operator keeps the result.
    pub(crate) fn admit(&self, pool: &Pool) -> Result<Option<Secrecy>> {
        self.store()?;
        self.inner.codec.admit(pool)?;
        self.inner.secrecy.as_ref().map(|_| Secrecy::unkeyed(pool)).transpose()
    }

    /// The store, unless this is a forked copy, whose calls would destroy the parent's blocks.
    fn store(&self) -> Result<&dyn SpillStore> {
        let Inner { pool, process_id, store, .. } = &*self.inner;
        if pool.process_id() == *process_id { Ok(store) } else { Err(Error::WrongProcess) }
    }

    /// Numbers a new tape of an operator of `pool`, and sets aside the entries for its extents.
    pub(super) fn add_tape(&self, pool: &Pool) -> Result<u64> {
        let mut larger = PoolVec::default();
        loop {
            let entries = match self.inner.state.with(|state| state.space.add_tape(&mut larger)) {
                Ok(tape) => return Ok(tape),
                Err(entries) => entries,
            };
            // The table serves all tapes, so it is the spill's own cost. But the spill's pool may
            // be another one, and full, which must not keep this operator from starting.
            larger = PoolVec::with_capacity(&self.inner.pool, entries, Request::IfFree)
                .or_else(|_| PoolVec::with_capacity(pool, entries, Request::Required))?;
            larger.transfer(&self.inner.pool);
        }
    }

    pub(super) fn remove_tape(&self) {
        drop(self.inner.state.with(|state| state.space.remove_tape()));
    }

    /// Frees the space of a tape from `end` on.
    pub(super) fn truncate(&self, tape: u64, end: u64) {
        while let Some(last) = self.inner.state.with(|state| state.space.last_beyond(tape, end)) {
            if let Ok(store) = self.store() {
                store.discard(last.offset, last.len);
            }
            self.inner.state.with(|state| state.space.free(last));
        }
    }

    /// Writes at a position of a tape, and takes the space for that.
    pub(super) fn write(&self, tape: u64, mut position: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let len = bytes.len() as u64;
            let place =
                self.inner.state.with(|state| state.space.locate_for_write(tape, position, len));
            let (offset, room) = place.ok_or(Error::StoreFull { capacity: self.inner.capacity })?;
            let (piece, rest) = bytes.split_at(len.min(room) as usize);
            self.store()?.write_at(offset, piece)?;
            self.inner.state.with(|state| state.bytes_written += piece.len() as u64);
            (position, bytes) = (position + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// Reads as much of `buffer` as the tape's writes reach, and says how much that is.
    pub(super) fn read(&self, tape: u64, position: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut read = 0;
        for (offset, len) in self.pieces(tape, position, buffer.len() as u64) {
            self.store()?.read_at(offset, &mut buffer[read..][..len as usize])?;
            self.inner.state.with(|state| state.bytes_read += len);
            read += len as usize;
        }
        Ok(read)
    }

    pub(super) fn prefetch(&self, tape: u64, position: u64, len: u64) {
        if let Ok(store) = self.store() {
            self.pieces(tape, position, len).for_each(|(offset, len)| store.prefetch(offset, len));
        }
    }

    /// The offsets and lengths in the store of a range of a tape, as far as its writes reach.
    fn pieces(&self, tape: u64, mut position: u64, len: u64) -> impl Iterator<Item = (u64, u64)> {
        let end = position.saturating_add(len);
        iter::from_fn(move || {
            let left = Some(end - position).filter(|&left| left > 0)?;
            let (offset, room) =
                self.inner.state.with(|state| state.space.locate(tape, position))?;
            position += left.min(room);
            Some((offset, left.min(room)))
        })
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
    is_plain: bool,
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

    /// Allows the spill to have no key, though a [`SerializerManager`](crate::SerializerManager) of
    /// its pool, or of an operator's, has one. Without this, whichever comes second is refused.
    pub fn plain(self) -> Self {
        Self { is_plain: true, ..self }
    }

    /// Makes the handle, whose own bytes are charged to `pool`.
    ///
    /// # Errors
    ///
    /// - [`Error::StoreInUse`] if another spill has the store.
    /// - [`Error::BadOption`] for a layout that is not valid, a key in a pool whose memory is a
    ///   mapped file, or no key where one is [needed](Self::plain).
    /// - The pool's refusal.
    pub fn build(self, pool: &Pool, store: impl SpillStore) -> Result<Spill> {
        let codec = self.codec.build(pool)?;
        Spill::with_codecs(pool, store, codec.clone(), codec, self.is_plain)
    }
}

opaque_debug!(SpillBuilder);
