//! The handle that operators spill through. It hands out the store's space in extents.

use core::{
    fmt, mem, ptr,
    sync::atomic::{AtomicUsize, Ordering},
};

use rapidhash::v3::rapidhash_v3;

use super::{Codec, CodecOptions, Compression, Secrecy, SpillStore, lease::Lease};
use crate::{
    error::{Error, Result},
    memory::{Guarded, Pool, PoolLock, PoolVec, Request, Shared},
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
struct SpillState {
    /// The extents in use, in order. Room is set aside as each tape is made, so that spilling
    /// never allocates.
    claimed: PoolVec<Extent>,
    tapes: usize,
    next_stream: u64,
    bytes_written: u64,
    bytes_read: u64,
}

impl SpillState {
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

/// Where a new spill starts to number its streams. Blocks that an earlier spill left in the store
/// must not pass for its own, so this differs by spill, by process and, through the seed, by boot.
fn first_stream(pool: &Pool) -> u64 {
    static SPILLS: AtomicUsize = AtomicUsize::new(0);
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
        let next_stream = first_stream(pool);
        let inner = Inner {
            state: pool.guard(SpillState { next_stream, ..SpillState::default() }),
            pool: pool.clone(),
            capacity: layout.capacity,
            unit: layout.unit()?,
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

    pub(crate) fn codec(&self) -> &Codec {
        &self.inner.codec
    }

    /// The codec of an exchange's blocks.
    pub(super) fn shuffle_codec(&self) -> &Codec {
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

    /// Makes room in the list for the extents of one more tape.
    pub(super) fn add_tape(&self, pool: &Pool) -> Result<()> {
        let mut larger = PoolVec::default();
        loop {
            let (missing, _unused) = self.inner.state.with(|state| {
                let needed = (state.tapes + 1) * EXTENTS_PER_TAPE;
                if state.claimed.capacity() < needed {
                    if larger.capacity() < needed {
                        return (Some(needed), larger);
                    }
                    larger = state.claimed.move_into(larger);
                }
                state.tapes += 1;
                (None, larger)
            });
            let Some(needed) = missing else { return Ok(()) };
            larger = PoolVec::with_capacity(&self.inner.pool, needed, Request::IfFree)
                .or_else(|_| PoolVec::with_capacity(pool, needed, Request::Required))?;
            larger.transfer(&self.inner.pool);
        }
    }

    pub(super) fn remove_tape(&self) {
        let _unused = self.inner.state.with(|state| {
            state.tapes -= 1;
            (state.tapes == 0).then(|| mem::take(&mut state.claimed))
        });
    }

    /// Claims up to `len` bytes, a multiple of the unit.
    pub(super) fn claim(&self, len: u64) -> Result<Extent> {
        let usable = self.capacity() - self.capacity() % self.unit() as u64;
        self.inner.state.with(|state| state.claim(len, usable)).ok_or(self.full())
    }

    pub(super) fn full(&self) -> Error {
        Error::StoreFull { capacity: self.capacity() }
    }

    pub(super) fn release(&self, extent: Extent) {
        if let Ok(store) = self.store() {
            store.discard(extent.offset, extent.len);
        }
        self.inner.state.with(|state| state.release(extent));
    }

    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.store()?.write_at(offset, bytes)?;
        self.inner.state.with(|state| state.bytes_written += bytes.len() as u64);
        Ok(())
    }

    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.store()?.read_at(offset, buffer)?;
        self.inner.state.with(|state| state.bytes_read += buffer.len() as u64);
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
