//! The trait that a file or a block device implements to take spills.

use core::{any::TypeId, fmt, ptr};

use stable_deref_trait::StableDeref;

use crate::{
    error::{Error, Result, require},
    memory::{Pool, TryLock},
};

/// A failed read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreError {
    code: i32,
}

impl StoreError {
    /// `code` reaches the caller in [`Error::StoreFailed`]. Use the system's, if there is one.
    pub const fn new(code: i32) -> Self {
        Self { code }
    }

    /// The code that it was made with.
    pub const fn code(self) -> i32 {
        self.code
    }
}

impl From<StoreError> for Error {
    fn from(StoreError { code }: StoreError) -> Self {
        Self::StoreFailed { code }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(*self).fmt(f)
    }
}

impl core::error::Error for StoreError {}

/// What a store asks of every call. The default has no rules and no end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct StoreLayout {
    pub(super) capacity: u64,
    sector_size: usize,
    buffer_alignment: usize,
}

impl StoreLayout {
    /// A store with no rules and no end.
    pub const fn new() -> Self {
        Self { capacity: u64::MAX, sector_size: 1, buffer_alignment: 1 }
    }

    /// No call reaches past this many bytes.
    pub const fn capacity(self, bytes: u64) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// Offsets and lengths are multiples of this: a power of two up to 64 KiB.
    pub const fn sector_size(self, bytes: usize) -> Self {
        Self { sector_size: bytes, ..self }
    }

    /// Buffers' addresses are multiples of this: a power of two up to 64 KiB.
    pub const fn buffer_alignment(self, bytes: usize) -> Self {
        Self { buffer_alignment: bytes, ..self }
    }

    /// The capacity, the sector size and the buffer alignment.
    pub const fn parts(self) -> (u64, usize, usize) {
        (self.capacity, self.sector_size, self.buffer_alignment)
    }

    /// What offsets, lengths and addresses are all rounded to, so that a buffer can be split.
    pub(super) fn unit(&self) -> Result<usize> {
        const EXPECTED: &str = "a power of two up to 64 KiB";
        let valid = |bytes: usize| bytes.is_power_of_two() && bytes <= 64 << 10;
        require(valid(self.sector_size), "sector_size", EXPECTED)?;
        require(valid(self.buffer_alignment), "buffer_alignment", EXPECTED)?;
        Ok(self.sector_size.max(self.buffer_alignment))
    }
}

impl Default for StoreLayout {
    fn default() -> Self {
        Self::new()
    }
}

/// Tells whether two handles lead to the same store. See [`SpillStore::store_id`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId {
    address: usize,
    /// Values of different types can have one address.
    kind: TypeId,
}

impl StoreId {
    /// The id of the store whose handles all share `state`.
    pub fn of<T: ?Sized + 'static>(state: &T) -> Self {
        Self { address: ptr::from_ref(state).addr(), kind: TypeId::of::<T>() }
    }
}

/// Positional storage for spilled blocks: a file, a block device or remote memory.
///
/// Calls may come from several threads at once, but never for a range that is being written.
/// Nothing has to survive a restart, and blocks carry checksums, so a store need not sync or
/// verify. For a driver that needs `&mut self`, see [`ExclusiveStore`].
///
/// Give a [`Spill`](crate::Spill) the store itself, a `Box` or `Arc` of it, or a `&'static`. The
/// spill uses it from offset 0, so a second one is refused while the first lives.
pub trait SpillStore: Send + Sync + 'static {
    /// Fills `buffer` from `offset`. Reads run ahead, so bytes that were never written must read
    /// as something, not fail.
    ///
    /// # Errors
    ///
    /// If the device fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError>;

    /// Writes all of `bytes` at `offset`. Writes come in any order, and leave gaps.
    ///
    /// # Errors
    ///
    /// If the device fails or is full.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError>;

    /// Says that a range holds nothing that is needed. Parts of it may never have been written.
    fn discard(&self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// Says that a range will be read soon, so that the store can start to fetch it. It should not
    /// wait for the device.
    fn prefetch(&self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// The store's capacity and rules. It is asked once.
    fn layout(&self) -> StoreLayout {
        StoreLayout::new()
    }

    /// What this handle has in common with other handles of its store, so that a second spill can
    /// be refused. The default, `None`, is for a value that is the store itself, and also serves
    /// behind a reference, `Box` or `Arc`. A wrapper forwards this.
    fn store_id(&self) -> Option<StoreId> {
        None
    }

    /// The id of this very value. It is a method so that a trait object gives its concrete type.
    #[doc(hidden)]
    fn own_id(&self) -> StoreId {
        StoreId::of(self)
    }
}

/// References, boxes and `Arc`s.
impl<S: SpillStore + ?Sized, P: StableDeref<Target = S> + Send + Sync + 'static> SpillStore for P {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        S::read_at(self, offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        S::write_at(self, offset, bytes)
    }

    fn discard(&self, offset: u64, len: u64) {
        S::discard(self, offset, len);
    }

    fn prefetch(&self, offset: u64, len: u64) {
        S::prefetch(self, offset, len);
    }

    fn layout(&self) -> StoreLayout {
        S::layout(self)
    }

    fn store_id(&self) -> Option<StoreId> {
        S::store_id(self).or(Some(S::own_id(self)))
    }
}

/// A [`SpillStore`] whose driver needs `&mut self`. Wrap it in [`Exclusive`].
pub trait ExclusiveStore: Send + 'static {
    /// As [`SpillStore::read_at`].
    ///
    /// # Errors
    ///
    /// If the device fails.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError>;

    /// As [`SpillStore::write_at`].
    ///
    /// # Errors
    ///
    /// If the device fails or is full.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), StoreError>;

    /// As [`SpillStore::discard`].
    fn discard(&mut self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// As [`SpillStore::prefetch`].
    fn prefetch(&mut self, offset: u64, len: u64) {
        let _ = (offset, len);
    }

    /// As [`SpillStore::layout`].
    fn layout(&self) -> StoreLayout {
        StoreLayout::new()
    }
}

/// Makes a [`SpillStore`] of an [`ExclusiveStore`], by letting one call in at a time.
pub struct Exclusive<D> {
    driver: TryLock<D>,
    pool: Pool,
}

impl<D: ExclusiveStore> Exclusive<D> {
    /// Others wait their turn through `pool`'s [wait hook](crate::PoolBuilder::wait). The host's
    /// lock is not held during I/O.
    pub fn new(pool: &Pool, driver: D) -> Self {
        Self { driver: TryLock::new(driver), pool: pool.clone() }
    }

    fn with_driver<R>(&self, call: impl FnOnce(&mut D) -> R) -> R {
        call(&mut self.pool.wait_for(|| self.driver.try_write()))
    }
}

impl<D: ExclusiveStore> SpillStore for Exclusive<D> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        self.with_driver(|driver| driver.read_at(offset, buffer))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.with_driver(|driver| driver.write_at(offset, bytes))
    }

    fn discard(&self, offset: u64, len: u64) {
        self.with_driver(|driver| driver.discard(offset, len));
    }

    fn prefetch(&self, offset: u64, len: u64) {
        self.with_driver(|driver| driver.prefetch(offset, len));
    }

    fn layout(&self) -> StoreLayout {
        self.with_driver(|driver| driver.layout())
    }
}

opaque_debug!(Exclusive<D>);
