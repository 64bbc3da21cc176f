//! Splits a chunk into lines, or into rows of CSV.

use std::iter;

use memchr::memchr_iter;
use wide::u8x16;

const BLOCK_BYTES: usize = 64;

/// Describes the whole rows that lie at the start of a buffer.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub len: usize,
    pub rows: u64,
    /// Whether a CR before an LF is part of the ending.
    pub strips_cr: bool,
    /// Whether some row of CSV has more than one line.
    pub has_quoted_lf: bool,
}

/// The lines of a chunk, without their endings.
///
/// It finds all the LFs of a block at once: lines are often shorter than a call to `memchr`.
#[derive(Clone)]
pub struct Lines<'a> {
    chunk: &'a [u8],
    strips_cr: bool,
    has_quoted_lf: bool,
    line_start: usize,
    block_start: usize,
    /// A bit for each LF of the block that is still ahead.
    newlines: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(buffer: &'a [u8], chunk: Chunk) -> Self {
        let Chunk { len, strips_cr, has_quoted_lf, .. } = chunk;
        let (chunk, newlines) = (&buffer[..len], newlines_in(&buffer[..len]));
        Self { chunk, strips_cr, has_quoted_lf, line_start: 0, block_start: 0, newlines }
    }

    /// The rows of the chunk. Only in CSV can one have several lines.
    pub fn rows(mut self) -> impl Iterator<Item = &'a [u8]> {
        iter::from_fn(move || if self.has_quoted_lf { self.next_csv_row() } else { self.next() })
    }

    /// The rows of a chunk that may be CSV, and has not been parsed.
    pub(super) fn csv_rows(self) -> impl Iterator<Item = &'a [u8]> {
        Self { has_quoted_lf: true, ..self }.rows()
    }

    /// Takes lines until their quotes pair up, or the chunk ends.
    fn next_csv_row(&mut self) -> Option<&'a [u8]> {
        let (start, mut end, mut quotes) = (self.line_start, None, 0);
        while end.is_none() || quotes % 2 == 1 {
            let line_start = self.line_start;
            let Some(line) = self.next() else { break };
            end = Some(line_start + line.len());
            quotes += memchr_iter(b'"', line).count();
        }
        Some(&self.chunk[start..end?])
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
