//! The header of a block, as `docs/format.md` gives it.

use crate::{
    bytes::array_at,
    error::{Error, Result, verify},
};

pub(crate) const HEADER_BYTES: usize = 40;
pub(super) const NONCE_BYTES: usize = 24;
pub(super) const TAG_BYTES: usize = 16;
pub(super) const CHECKSUM_BYTES: usize = 8;

const MAGIC: [u8; 4] = *b"SPMB";
const VERSION: u8 = 1;
const LAST: u8 = 1;
/// The codec byte has the compression in its low half, and the cipher in its high half.
const LZ4: u8 = 0x01;
const XCHACHA20_POLY1305: u8 = 0x10;

/// The serializer number of blocks that hold operators' records.
pub(crate) const RECORDS: u8 = 0;

/// Which block of which stream this is.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) serializer: u8,
    pub(crate) stream: u64,
    pub(crate) sequence: u64,
    /// Where the next block is or, where blocks lie end to end, how the previous one ended.
    pub(crate) next: u64,
    pub(crate) is_last: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) label: Label,
    pub(crate) is_compressed: bool,
    pub(crate) is_encrypted: bool,
    pub(crate) stored_len: u32,
    pub(crate) plain_len: u32,
}

impl Header {
    pub(crate) fn write(&self, block: &mut [u8]) {
        let Label { serializer, stream, sequence, next, is_last } = self.label;
        let codec =
            u8::from(self.is_compressed) * LZ4 + u8::from(self.is_encrypted) * XCHACHA20_POLY1305;
        block[..4].copy_from_slice(&MAGIC);
        block[4..8].copy_from_slice(&[VERSION, serializer, codec, u8::from(is_last) * LAST]);
        block[8..12].copy_from_slice(&self.stored_len.to_le_bytes());
        block[12..16].copy_from_slice(&self.plain_len.to_le_bytes());
        block[16..24].copy_from_slice(&stream.to_le_bytes());
        block[24..32].copy_from_slice(&sequence.to_le_bytes());
        block[32..40].copy_from_slice(&next.to_le_bytes());
    }

    /// The fields are unchecked until the block's trailer has been.
    pub(crate) fn read(block: &[u8]) -> Result<Self> {
        verify(block.len() >= HEADER_BYTES, "truncated")?;
        verify(block[..4] == MAGIC, "not a block")?;
        let [version, serializer, codec, flags] = array_at(block, 4);
        if version != VERSION {
            return Err(Error::UnsupportedVersion { version });
        }
        verify(codec & !(LZ4 | XCHACHA20_POLY1305) == 0, "unknown codec")?;
        verify(flags & !LAST == 0, "unknown flags")?;
        let word = |offset| u64::from_le_bytes(array_at(block, offset));
        let (stream, sequence, next) = (word(16), word(24), word(32));
        Ok(Self {
            label: Label { serializer, stream, sequence, next, is_last: flags == LAST },
            is_compressed: codec & LZ4 != 0,
            is_encrypted: codec & XCHACHA20_POLY1305 != 0,
            stored_len: u32::from_le_bytes(array_at(block, 8)),
            plain_len: u32::from_le_bytes(array_at(block, 12)),
        })
    }
}
