//! Turns a payload into a block and back, in scratch space that is charged to a pool.

use super::{
    Codec,
    compression::{Compressor, decompress},
    format::{Header, Label},
};
use crate::{
    error::{Result, verify},
    memory::{Page, Pool, Request},
};

/// A payload whose block lacks only its label.
pub(crate) struct Packed<'a> {
    payload: &'a [u8],
    /// The length of its compressed form, which is in the scratch space, if that is to be stored.
    compressed_len: Option<usize>,
    /// The length of the block, with padding.
    pub(crate) padded_len: usize,
}

impl Packed<'_> {
    pub(super) fn is_compressed(&self) -> bool {
        self.compressed_len.is_some()
    }
}

pub(crate) struct Coder {
    codec: Codec,
    compressor: Option<Compressor>,
    block: Page,
    block_bytes: usize,
    unit: usize,
    /// The bytes of blocks that have been written or read since `take_traffic`.
    traffic: usize,
}

impl Coder {
    /// Blocks are at most `block_bytes` long. They are aligned and padded to `unit`, a power of
    /// two that divides it.
    pub(crate) fn new(pool: &Pool, codec: &Codec, block_bytes: usize, unit: usize) -> Result<Self> {
        codec.admit(pool)?;
        let block = Page::aligned(pool, codec.page_bytes(block_bytes), unit, Request::Required)?;
        let compressor = codec.compresses.then(|| Compressor::new(pool)).transpose()?;
        Ok(Self { codec: codec.clone(), compressor, block, block_bytes, unit, traffic: 0 })
    }

    /// Allows blocks of up to `block_bytes`.
    pub(crate) fn grow(&mut self, pool: &Pool, block_bytes: usize, request: Request) -> Result<()> {
        self.block.grow(pool, self.codec.page_bytes(block_bytes), request)?;
        self.block_bytes = self.block_bytes.max(block_bytes);
        Ok(())
    }

    pub(super) fn count_traffic(&mut self, bytes: usize) {
        self.traffic = self.traffic.saturating_add(bytes);
    }

    /// The bytes that have gone to or come from the store since the last call, for a step's budget.
    pub(crate) fn take_traffic(&mut self) -> usize {
        core::mem::take(&mut self.traffic)
    }

    pub(crate) fn overhead(&self) -> usize {
        self.codec.overhead()
    }

    /// The longest payload.
    pub(crate) fn max_payload(&self) -> usize {
        self.block_bytes - self.overhead()
    }

    /// The most that a payload of `len` bytes takes in a store.
    pub(crate) fn padded_len(&self, len: usize) -> usize {
        (len + self.overhead()).next_multiple_of(self.unit)
    }

    /// The first half of writing. It tells the length, on which a label's link depends.
    pub(crate) fn pack<'a>(&mut self, payload: &'a [u8]) -> Packed<'a> {
        let start = self.codec.head_bytes();
        let compressed_len = (self.compressor.as_mut())
            .and_then(|compressor| compressor.compress(payload, &mut self.block[start..]))
            .filter(|&len| self.padded_len(len) < self.padded_len(payload.len()));
        let padded_len = self.padded_len(compressed_len.unwrap_or(payload.len()));
        Packed { payload, compressed_len, padded_len }
    }

    /// The second half of writing. Returns the block, padded with zeros.
    pub(crate) fn seal(&mut self, packed: Packed<'_>, label: Label) -> Result<&[u8]> {
        let Packed { payload, compressed_len, padded_len } = packed;
        let stored_len = compressed_len.unwrap_or(payload.len());
        // Compression can leave plain text past the block, where the next read would lend it out.
        let used_len = self.codec.page_bytes(self.padded_len(payload.len()));
        let wiped_len = if self.codec.encrypts() { used_len } else { padded_len };
        let (block, padding) =
            self.block[..wiped_len].split_at_mut(stored_len + self.codec.overhead());
        let (stored_len, plain_len) = (stored_len as u32, payload.len() as u32);
        let (is_compressed, is_encrypted) = (compressed_len.is_some(), self.codec.encrypts());
        Header { label, is_compressed, is_encrypted, stored_len, plain_len }.write(block);
        self.codec.seal(block, (!is_compressed).then_some(payload))?;
        padding.fill(0);
        Ok(&self.block[..padded_len])
    }

    /// Where to read a block to.
    pub(crate) fn inbox(&mut self) -> &mut [u8] {
        &mut self.block[..self.block_bytes]
    }

    /// The padded length that the header in the inbox claims, if that is possible.
    pub(crate) fn claimed_len(&self) -> Result<usize> {
        Ok(self.padded_len(self.header()?.stored_len as usize))
    }

    fn header(&self) -> Result<Header> {
        let header = Header::read(&self.block)?;
        verify(header.is_encrypted || !self.codec.encrypts(), "not encrypted")?;
        verify(!header.is_encrypted || self.codec.encrypts(), "encrypted, and there is no key")?;
        verify(header.stored_len as usize <= self.max_payload(), "longer than the block size")?;
        Ok(header)
    }

    /// Checks the block in the inbox, and puts its payload at the start of `payload`. It can be
    /// opened only once.
    pub(crate) fn open(&mut self, payload: &mut [u8]) -> Result<(Label, usize)> {
        let Header { label, is_compressed, stored_len, plain_len, .. } = self.header()?;
        let (len, most) = (plain_len as usize, payload.len().min(self.max_payload()));
        let block = &mut self.block[..stored_len as usize + self.codec.overhead()];
        verify(len <= most, "longer than the block size")?;
        if is_compressed {
            self.codec.open(block, None)?;
            let body = &mut block[self.codec.head_bytes()..][..stored_len as usize];
            decompress(body, &mut payload[..len])?;
            if self.codec.encrypts() {
                // The body was decrypted in the inbox, which the next read lends out.
                body.fill(0);
            }
        } else {
            verify(stored_len == plain_len, "wrong length")?;
            self.codec.open(block, Some(&mut payload[..len]))?;
        }
        Ok((label, len))
    }
}
