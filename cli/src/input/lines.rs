//! Splits a chunk into lines.

use wide::u8x16;

pub const BLOCK_BYTES: usize = 64;

/// Describes the whole rows that lie at the start of a buffer.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub len: usize,
    /// Blank rows too.
    pub rows: u64,
    /// The number of its first line in its file.
    pub first_line: u64,
    /// Whether a CR before an LF is part of the ending.
    pub strips_cr: bool,
    /// Whether it may have quoted cells, and so rows of several lines.
    pub has_quotes: bool,
}

/// The lines of a chunk, without their endings.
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
    pub(super) fn new(buffer: &'a [u8], chunk: Chunk) -> Self {
        let (chunk, strips_cr) = (&buffer[..chunk.len], chunk.strips_cr);
        let newlines = positions_in_block(chunk, b'\n');
        Self { chunk, strips_cr, line_start: 0, block_start: 0, newlines }
    }

    /// Where the next line starts.
    #[inline]
    pub(super) fn position(&self) -> usize {
        self.line_start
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
        if let newlines @ 1.. = positions_in_block(rest, b'\n') {
            return (start, newlines);
        }
    }
    (start, 0)
}

/// A bit for each `byte` in the first block of `text`.
#[inline(always)]
pub fn positions_in_block(text: &[u8], byte: u8) -> u64 {
    let Some(block) = text.first_chunk::<BLOCK_BYTES>() else {
        return positions_in_tail(text, byte);
    };
    block.as_chunks().0.iter().rev().fold(0, |bits, &lanes| {
        bits << 16 | u64::from(u8x16::from_array(lanes).simd_eq(u8x16::splat(byte)).to_bitmask())
    })
}

#[cold]
fn positions_in_tail(text: &[u8], byte: u8) -> u64 {
    text.iter().rev().fold(0, |bits, &other| bits << 1 | u64::from(other == byte))
}
