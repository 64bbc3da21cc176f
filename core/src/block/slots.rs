//! A stream of blocks that can be read at any place: each lies at the start of a *slot*, and all
//! slots have one size.
//!
//! ```text
//!  tape   | block 0   : zeros | block 1 :  zeros  | block 2           |
//!         0                   slot_bytes          2 × slot_bytes
//! ```
//!
//! A stream has a tape to itself, so streams can be freed in any order. Its blocks are not
//! compressed, since a shorter block would take the same slot. They need no link to each other, so
//! the link carries a number of the caller's.
//!
//! Slots are small, so that reading one is cheap. Readers and writers move many at a time through a
//! *window*, which holds them as the store does and so never holds what a key protects.

use super::{
    Codec, Spill, Tape,
    format::{Header, Label, RECORDS},
};
use crate::{
    error::{Result, verify},
    memory::{Page, Pool, Request},
};

pub(crate) struct Slots {
    tape: Tape,
    stream: u64,
    slot_bytes: usize,
    len: u64,
}

impl Slots {
    pub(crate) fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Ok(Self { tape: Tape::new(pool, spill)?, stream: 0, slot_bytes: 0, len: 0 })
    }

    /// Starts a new stream in empty slots. `slot_bytes` is a power of two, at least the store's
    /// unit, and at most any window.
    pub(crate) fn start(&mut self, slot_bytes: usize) {
        debug_assert!(self.len == 0 && slot_bytes.is_power_of_two());
        (self.stream, self.slot_bytes) = (self.tape.new_stream(), slot_bytes);
    }

    /// Gives the store its space back.
    pub(crate) fn clear(&mut self) {
        self.tape.truncate(0);
        self.len = 0;
    }

    /// The number that tells this stream from all others of its spill.
    pub(crate) fn stream(&self) -> u64 {
        self.stream
    }

    pub(crate) fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    /// The number of slots.
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }
}

/// Consecutive slots on their way to or from the store. A window serves for reading or for writing,
/// but not for both.
pub(crate) struct Window {
    /// Its length is a power of two.
    page: Page,
    codec: Codec,
    /// The stream and the number of the first slot that has been read.
    stream: u64,
    first: u64,
    /// The bytes that have been read, or that wait to be written.
    filled: usize,
}

impl Window {
    pub(crate) fn new(pool: &Pool, spill: &Spill, bytes: usize) -> Result<Self> {
        let page = Page::aligned(pool, bytes, spill.unit(), Request::Required)?;
        Ok(Self { page, codec: spill.codec().clone(), stream: 0, first: 0, filled: 0 })
    }

    pub(crate) fn grow(&mut self, pool: &Pool, bytes: usize, request: Request) -> Result<()> {
        self.page.grow(pool, bytes, request)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.page.len()
    }

    /// The longest payload of a slot.
    #[inline]
    pub(crate) fn max_payload(&self, slot_bytes: usize) -> usize {
        slot_bytes - self.codec.overhead()
    }

    /// Adds a slot. Call `flush` before reading it, and before using this window for another stream.
    #[inline(never)]
    pub(crate) fn append(&mut self, slots: &mut Slots, payload: &[u8], link: u64) -> Result<()> {
        let slot = &mut self.page[self.filled..][..slots.slot_bytes];
        let (block, padding) = slot.split_at_mut(payload.len() + self.codec.overhead());
        let (stream, sequence, len) = (slots.stream, slots.len, payload.len() as u32);
        let label = Label { serializer: RECORDS, stream, sequence, next: link, is_last: false };
        let is_encrypted = self.codec.encrypts();
        Header { label, is_compressed: false, is_encrypted, stored_len: len, plain_len: len }
            .write(block);
        self.codec.seal(block, Some(payload))?;
        padding.fill(0);
        slots.len += 1;
        self.filled += slots.slot_bytes;
        // Writes end at multiples of the window, which a kernel then caches in one piece each.
        let is_due = (slots.len * slots.slot_bytes as u64).is_multiple_of(self.page.len() as u64);
        if is_due { self.flush(slots) } else { Ok(()) }
    }

    /// Writes the slots that wait.
    pub(crate) fn flush(&mut self, slots: &mut Slots) -> Result<()> {
        let bytes = &self.page[..core::mem::take(&mut self.filled)];
        let position = slots.tape.extend(bytes.len() as u64, 1);
        slots.tape.write(position, bytes)
    }

    /// Where slot `number` starts in the window, if it is there.
    #[inline]
    fn offset_of(&self, slots: &Slots, number: u64) -> Option<usize> {
        let offset = number.checked_sub(self.first)? * slots.slot_bytes as u64;
        (self.stream == slots.stream && offset < self.filled as u64).then_some(offset as usize)
    }

    /// Checks slot `number`, puts its payload at the start of `payload`, and returns its length and
    /// its link. If the slot must be fetched, `wanted` says how many to fetch from there on.
    #[inline]
    pub(crate) fn read(
        &mut self,
        slots: &Slots,
        number: u64,
        wanted: impl FnOnce() -> u64,
        payload: &mut [u8],
    ) -> Result<(usize, u64)> {
        verify(number < slots.len, "truncated")?;
        if self.offset_of(slots, number).is_none() {
            self.fetch(slots, number, wanted())?;
        }
        self.open(slots, number, payload)
    }

    fn fetch(&mut self, slots: &Slots, first: u64, wanted: u64) -> Result<()> {
        let most = (slots.len - first).min((self.page.len() / slots.slot_bytes) as u64);
        let buffer = &mut self.page[..wanted.clamp(1, most) as usize * slots.slot_bytes];
        self.filled = 0;
        let read = slots.tape.read(first * slots.slot_bytes as u64, buffer)?;
        verify(read == buffer.len(), "truncated")?;
        (self.stream, self.first, self.filled) = (slots.stream, first, read);
        Ok(())
    }

    #[inline(never)]
    fn open(&mut self, slots: &Slots, number: u64, payload: &mut [u8]) -> Result<(usize, u64)> {
        let most = payload.len().min(self.max_payload(slots.slot_bytes));
        let slot = &mut self.page[(number - self.first) as usize * slots.slot_bytes..];
        let Header { label, stored_len, .. } = Header::read(slot)?;
        let len = stored_len as usize;
        verify(len <= most, "longer than the block size")?;
        self.codec.open(&mut slot[..len + self.codec.overhead()], Some(&mut payload[..len]))?;
        verify(label.serializer == RECORDS && label.stream == slots.stream, "wrong stream")?;
        verify(label.sequence == number, "out of order")?;
        Ok((len, label.next))
    }
}
