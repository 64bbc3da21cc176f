//! What a combiner works on, and how it fails.

use core::{
    fmt,
    ops::{Deref, DerefMut},
};

use crate::{bytes::put, error::Error};

/// A combiner's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CombineError(Error);

impl CombineError {
    /// `code` reaches the caller in [`Error::CombinerFailed`]. Codes below 100 are kept for this
    /// module's constants, such as [`OVERFLOW`](crate::combine::OVERFLOW), which any combiner may use.
    pub const fn new(code: u32) -> Self {
        Self(Error::CombinerFailed { code })
    }
}

impl From<CombineError> for Error {
    #[inline]
    fn from(error: CombineError) -> Self {
        error.0
    }
}

impl fmt::Display for CombineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl core::error::Error for CombineError {}

/// The bytes of one group's state, which have no alignment.
///
/// It dereferences to `[u8]`, to be read or changed in place.
///
/// A state may change its length. Growing it step by step takes amortized constant time a byte.
pub struct State<'a> {
    room: &'a mut [u8],
    len: usize,
    /// Where the state moves if it outgrows its room, so that growing never waits for the pool.
    /// It is as long as a record may be. `None` once the state is there.
    scratch: Option<&'a mut [u8]>,
    key_len: usize,
    /// Whether the combiner may have changed it.
    is_touched: bool,
}

impl<'a> State<'a> {
    /// A state of `len` bytes at the start of `room`.
    #[inline(always)]
    pub(super) fn in_place(
        len: usize,
        room: &'a mut [u8],
        scratch: &'a mut [u8],
        key_len: usize,
    ) -> Self {
        Self { room, len, scratch: Some(scratch), key_len, is_touched: false }
    }

    /// A state of `len` bytes at the start of `scratch`, which has all the room that it may have.
    #[inline(always)]
    pub(super) fn in_scratch(scratch: &'a mut [u8], len: usize, key_len: usize) -> Self {
        Self { room: scratch, len, scratch: None, key_len, is_touched: false }
    }

    #[inline(always)]
    pub(super) fn is_in_scratch(&self) -> bool {
        self.scratch.is_none()
    }

    #[inline(always)]
    pub(super) fn is_touched(&self) -> bool {
        self.is_touched
    }

    /// Changes the length. New bytes are zeros.
    ///
    /// # Errors
    ///
    /// If the key and the state would together pass `max_record_bytes`. The state is then as it
    /// was, and the error becomes [`Error::RecordTooLarge`].
    #[inline]
    pub fn resize(&mut self, len: usize) -> Result<(), CombineError> {
        self.make_room(len)?;
        if len > self.len {
            self.room[self.len..len].fill(0);
        }
        (self.len, self.is_touched) = (len, true);
        Ok(())
    }

    /// Replaces the state with `bytes`.
    ///
    /// # Errors
    ///
    /// As [`resize`](Self::resize).
    #[inline(always)]
    pub fn set(&mut self, bytes: &[u8]) -> Result<(), CombineError> {
        self.write_from(0, bytes)
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    ///
    /// As [`resize`](Self::resize).
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), CombineError> {
        self.write_from(self.len, bytes)
    }

    #[inline(always)]
    fn write_from(&mut self, start: usize, bytes: &[u8]) -> Result<(), CombineError> {
        self.make_room(start + bytes.len())?;
        put(&mut self.room[start..], bytes);
        (self.len, self.is_touched) = (start + bytes.len(), true);
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize) -> Result<(), CombineError> {
        if len <= self.room.len() {
            return Ok(());
        }
        let max_bytes =
            self.scratch.as_ref().map_or(self.key_len + self.room.len(), |scratch| scratch.len());
        let bytes = self.key_len.saturating_add(len);
        let Some(scratch) = self.scratch.take_if(|_| bytes <= max_bytes) else {
            return Err(CombineError(Error::RecordTooLarge { bytes, max_bytes }));
        };
        scratch[..self.len].copy_from_slice(&self.room[..self.len]);
        self.room = &mut scratch[..max_bytes - self.key_len];
        Ok(())
    }
}

impl Deref for State<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

impl DerefMut for State<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.is_touched = true;
        &mut self.room[..self.len]
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&&**self).finish()
    }
}
