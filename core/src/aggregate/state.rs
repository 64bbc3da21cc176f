//! What a combiner works on, and how it fails.

use core::{
    fmt,
    ops::{Deref, DerefMut},
};

use crate::{
    block::Frame,
    bytes::put,
    error::{Error, Result},
    memory::{Page, Pool, Request},
    operator::Sizing,
};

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

/// Room for one record outside the table: its key, and then its state.
pub(super) struct Scratch {
    /// At least as long as the records that the reserve holds.
    pub(super) page: Page,
    max_record: usize,
    pool: Pool,
}

impl Scratch {
    pub(super) fn new(pool: &Pool, sizing: &Sizing) -> Result<Self> {
        Ok(Self {
            page: pool.page(sizing.record)?,
            max_record: sizing.max_record,
            pool: pool.clone(),
        })
    }

    #[inline(always)]
    pub(super) fn state(&self, key_len: usize, len: usize) -> &[u8] {
        &self.page[key_len..key_len + len]
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, record: Frame<'_>) {
        put(put(&mut self.page, record.key), record.value);
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, bytes: usize) -> Result<()> {
        let Self { page, max_record, pool } = self;
        if bytes > *max_record {
            return Err(Error::RecordTooLarge { bytes, max_bytes: *max_record });
        }
        pool.as_reserve(|| {
            page.grow(pool, bytes.saturating_mul(3).min(*max_record), Request::Required)
        })
    }
}

/// The bytes of one group's state, which have no alignment.
///
/// It dereferences to `[u8]`, to be read or changed in place.
///
/// A state may change its length. Growing it step by step takes amortized constant time a byte.
pub struct State<'a> {
    /// Where the state is, unless it is in the scratch space.
    room: &'a mut [u8],
    len: usize,
    /// Where the state moves if it outgrows its room. A state of a fixed width has none.
    scratch: Option<&'a mut Scratch>,
    key_len: usize,
    place: Place,
    /// Whether the combiner may have changed the bytes where the state started.
    is_touched: bool,
    /// Whether the combiner asked for more than `room` when there was no scratch space.
    was_cramped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Room,
    Scratch,
    /// In the scratch space, as a copy of what the room still has.
    Moved,
}

impl<'a> State<'a> {
    /// An empty state that can grow to the length of `buffer`, for a unit test of a combiner.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self::fixed(buffer, 0)
    }

    /// A state of `len` bytes at the start of `room`.
    #[inline(always)]
    pub(super) fn in_place(
        len: usize,
        room: &'a mut [u8],
        scratch: &'a mut Scratch,
        key_len: usize,
    ) -> Self {
        Self { scratch: Some(scratch), key_len, ..Self::fixed(room, len) }
    }

    /// A state of `len` bytes in `scratch`, after a key of `key_len`.
    #[inline(always)]
    pub(super) fn in_scratch(scratch: &'a mut Scratch, key_len: usize, len: usize) -> Self {
        Self { place: Place::Scratch, ..Self::in_place(len, &mut [], scratch, key_len) }
    }

    /// A state of `len` bytes that cannot outgrow `room`.
    #[inline(always)]
    pub(super) fn fixed(room: &'a mut [u8], len: usize) -> Self {
        let (place, is_touched, was_cramped) = (Place::Room, false, false);
        Self { room, len, scratch: None, key_len: 0, place, is_touched, was_cramped }
    }

    #[inline(always)]
    pub(super) fn was_cramped(&self) -> bool {
        self.was_cramped
    }

    #[inline(always)]
    pub(super) fn is_in_scratch(&self) -> bool {
        self.place != Place::Room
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
    /// was, and the error becomes [`Error::RecordTooLarge`]. Likewise if it would pass a
    /// [fixed width](crate::Fixed), or if the pool has no room for a state that is much longer than
    /// any record so far.
    #[inline]
    pub fn resize(&mut self, len: usize) -> Result<(), CombineError> {
        self.make_room(len)?;
        let before = self.len.min(len);
        self.len = len;
        self[before..].fill(0);
        Ok(())
    }

    /// Replaces the state with `bytes`.
    ///
    /// # Errors
    ///
    /// As [`resize`](Self::resize).
    #[cfg_attr(not(small_code), inline(always))]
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
        self.len = start + bytes.len();
        put(&mut self[start..], bytes);
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self, len: usize) -> Result<(), CombineError> {
        if self.place == Place::Room && len <= self.room.len() {
            return Ok(());
        }
        let Some(scratch) = &mut self.scratch else {
            self.was_cramped = true;
            return Err(CombineError(Error::WrongWidth { found: len, expected: self.room.len() }));
        };
        let bytes = self.key_len.saturating_add(len);
        if bytes > scratch.page.len() {
            scratch.grow(bytes).map_err(CombineError)?;
        }
        if self.place == Place::Room {
            scratch.page[self.key_len..][..self.len].copy_from_slice(&self.room[..self.len]);
            self.place = Place::Moved;
        }
        Ok(())
    }
}

impl Deref for State<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.scratch {
            Some(scratch) if self.place != Place::Room => scratch.state(self.key_len, self.len),
            _ => &self.room[..self.len],
        }
    }
}

impl DerefMut for State<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.is_touched |= self.place != Place::Moved;
        match &mut self.scratch {
            Some(scratch) if self.place != Place::Room => {
                &mut scratch.page[self.key_len..][..self.len]
            }
            _ => &mut self.room[..self.len],
        }
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&&**self).finish()
    }
}
