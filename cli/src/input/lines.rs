//! Splits a chunk into lines.

use wide::u8x16;

const BLOCK_BYTES: usize = 64;

/// The lines of a chunk that ends in LF, without their endings.
///
/// It finds all the LFs of a block at once: lines are often shorter than a call to `memchr`.
#[derive(Clone)]
pub struct Lines<'a> {
    chunk: &'a [u8],
    strips_cr: bool,
    line_start: usize,
    block_start: usize,
    /// A bit for each LF of the block that is still ahead.
    newlines: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(chunk: &'a [u8], strips_cr: bool) -> Self {
        Self { chunk, strips_cr, line_start: 0, block_start: 0, newlines: newlines_in(chunk) }
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.newlines == 0 {
            (self.block_start, self.newlines) = next_block(self.chunk, self.block_start);
            if self.newlines == 0 {
                return None;
            }
        }
        let end = self.block_start + self.newlines.trailing_zeros() as usize;
        self.newlines &= self.newlines - 1;
        let line = &self.chunk[self.line_start..end];
        self.line_start = end + 1;
        Some(if self.strips_cr { line.strip_suffix(b"\r").unwrap_or(line) } else { line })
    }
}

/// The start and the LFs of the first block after the one at `start` that has any, or of the last.
#[inline(never)] // So that `next` is small enough to be inlined.
fn next_block(chunk: &[u8], mut start: usize) -> (usize, u64) {
    while let Some(rest) = chunk.get(start + BLOCK_BYTES..) {
        start += BLOCK_BYTES;
        if let newlines @ 1.. = newlines_in(rest) {
            return (start, newlines);
        }
    }
    (start, 0)
}

/// A bit for each LF in the first block of `bytes`.
#[inline(always)]
fn newlines_in(bytes: &[u8]) -> u64 {
    let Some(block) = bytes.first_chunk::<BLOCK_BYTES>() else { return newlines_in_tail(bytes) };
    block.as_chunks().0.iter().rev().fold(0, |bits, &lanes| {
        bits << 16 | u64::from(u8x16::from_array(lanes).simd_eq(u8x16::splat(b'\n')).to_bitmask())
    })
}

#[cold]
fn newlines_in_tail(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte == b'\n'))
}
