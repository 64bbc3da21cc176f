//! Rewrites CSV so that a cell has only one spelling, and is quoted only where it must be.
//!
//! After this, equal cells are equal bytes, and a row can be printed as it is. Quotes come only in
//! pairs, so a separator or an LF is inside a cell exactly if an odd number of them precedes it.
//!
//! Blank lines are not rows. A CR that no LF follows is data, as it is elsewhere.

use std::{io, ops::Range};

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator, WriteResult, WriterBuilder};
use memchr::{memchr_iter, memchr2_iter, memchr3};
use spillmap::Page;

use super::{
    chunker::{Chunker, too_long},
    decode::refusal,
    lines::Chunk,
};
use crate::{budget::Budget, failure::Result, size::Size};

/// Puts a file's next chunk of lines in the buffer.
pub trait NextChunk: FnMut(&mut [u8]) -> io::Result<Option<Chunk>> {}
impl<F: FnMut(&mut [u8]) -> io::Result<Option<Chunk>>> NextChunk for F {}

pub struct Csv {
    parser: csv_core::Reader,
    writer: csv_core::Writer,
    max_line: usize,
    chunk_bytes: usize,
    /// A chunk of the file's lines, and the part of it that is yet to be parsed.
    text: Page,
    unread: Range<usize>,
    strips_cr: bool,
    /// The number of the line that `unread` starts in.
    line: u64,
    /// One cell, without its quotes.
    cell: Page,
}

impl Csv {
    /// A cell is parsed with the CR of its row's ending, and the parser needs a byte to spare.
    fn cell_bytes(budget: &Budget) -> usize {
        budget.max_line + 2
    }

    /// What [`new`](Self::new) takes from the pool.
    pub fn bytes(budget: &Budget) -> usize {
        Chunker::buffer_bytes(budget) + Self::cell_bytes(budget)
    }

    pub fn new(budget: &Budget, separator: u8) -> Result<Self> {
        let lf = Terminator::Any(b'\n');
        Ok(Self {
            parser: ReaderBuilder::new().delimiter(separator).terminator(lf).build(),
            writer: WriterBuilder::new().delimiter(separator).terminator(lf).build(),
            max_line: budget.max_line,
            chunk_bytes: budget.chunk_bytes,
            text: budget.pool().page(Chunker::buffer_bytes(budget))?,
            unread: 0..0,
            strips_cr: false,
            line: 1,
            cell: budget.pool().page(Self::cell_bytes(budget))?,
        })
    }

    /// Puts a chunk of rows at the start of `buffer`. After `None`, it is ready for another file.
    pub fn next(
        &mut self,
        buffer: &mut [u8],
        lines: &mut impl NextChunk,
    ) -> io::Result<Option<Chunk>> {
        if !self.has_text(lines)? {
            self.line = 1;
            return Ok(None);
        }
        let mut chunk = Chunk { len: 0, rows: 0, strips_cr: false, has_quoted_lf: false };
        while chunk.len < self.chunk_bytes && !self.unread.is_empty() {
            let space = &mut buffer[chunk.len..][..=self.max_line];
            let first_line = self.line;
            let len = match self.copy_plain_row(space) {
                Some(len) => len,
                None => self.rewrite_row(space, lines)?,
            };
            chunk.has_quoted_lf |= self.line > first_line + 1;
            let is_blank = len == 1;
            if !is_blank {
                chunk.len += len;
                chunk.rows += 1;
            }
        }
        Ok(Some(chunk))
    }

    /// Fetches more lines if all are parsed. `false` at the end of the file.
    fn has_text(&mut self, lines: &mut impl NextChunk) -> io::Result<bool> {
        if self.unread.is_empty()
            && let Some(chunk) = lines(&mut self.text)?
        {
            (self.unread, self.strips_cr) = (0..chunk.len, chunk.strips_cr);
        }
        Ok(!self.unread.is_empty())
    }

    /// Copies the next row if it needs no parsing, and returns its length with its LF.
    fn copy_plain_row(&mut self, space: &mut [u8]) -> Option<usize> {
        let text = &self.text[self.unread.clone()];
        let len = memchr3(b'\n', b'\r', b'"', text)?;
        let ending = match text[len..] {
            [b'\n', ..] => 1,
            [b'\r', b'\n', ..] if self.strips_cr => 2,
            _ => return None,
        };
        space[..len].copy_from_slice(&text[..len]);
        space[len] = b'\n';
        self.unread.start += len + ending;
        self.line += 1;
        Some(len + 1)
    }

    /// Parses the next row and writes it again. Returns its length with its LF.
    fn rewrite_row(&mut self, space: &mut [u8], lines: &mut impl NextChunk) -> io::Result<usize> {
        let (first_line, mut len) = (self.line, 0);
        loop {
            let (cell_len, ends_row) = self.read_cell(lines)?;
            let (cell, _, written) = self.writer.field(&self.cell[..cell_len], &mut space[len..]);
            len += written;
            let rest = &mut space[len..];
            let (end, written) =
                if ends_row { self.writer.terminator(rest) } else { self.writer.delimiter(rest) };
            len += written;
            if cell == WriteResult::OutputFull || end == WriteResult::OutputFull {
                return Err(too_long(first_line, self.max_line));
            }
            if ends_row {
                return Ok(len);
            }
        }
    }

    /// Parses one cell into `self.cell`. Returns its length, and whether it ends its row.
    fn read_cell(&mut self, lines: &mut impl NextChunk) -> io::Result<(usize, bool)> {
        let first_line = self.line;
        let bad_quote = |fault: &str| {
            refusal(format!("the quote that opens on line {first_line} {fault}: correct the CSV"))
        };
        let is_quoted = self.text[self.unread.start] == b'"';
        let (mut spelled_len, mut len) = (0, 0);
        let ends_row = loop {
            let text = &self.text[self.unread.clone()];
            let lines_before = self.parser.line();
            let (result, read, written) = self.parser.read_field(text, &mut self.cell[len..]);
            self.line += self.parser.line() - lines_before;
            self.unread.start += read;
            (spelled_len, len) = (spelled_len + read, len + written);
            match result {
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::InputEmpty if self.has_text(lines)? => {}
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {
                    return Err(bad_quote("never closes"));
                }
                ReadFieldResult::OutputFull => {
                    let max_line = Size::from(self.max_line);
                    return Err(bad_quote(&format!(
                        "does not close within {max_line} (--max-line)"
                    )));
                }
            }
        };

        let mut parsed = &self.text[..self.unread.start - 1];
        spelled_len -= 1;
        if ends_row
            && self.strips_cr
            && let Some(without_cr) = parsed.strip_suffix(b"\r")
        {
            (parsed, spelled_len, len) = (without_cr, spelled_len - 1, len - 1);
        }
        // The parser lets text follow a closing quote. So where one is missing, the next opening
        // quote would close the cell, and the rows between would vanish into it.
        let quotes = || 2 + memchr_iter(b'"', &self.cell[..len]).count();
        if is_quoted && !(parsed.ends_with(b"\"") && spelled_len == len + quotes()) {
            return Err(bad_quote("does not close at the end of a cell"));
        }
        Ok((len, ends_row))
    }
}

/// Where `separator` is in `row`, outside quotes.
pub fn separators_in(row: &[u8], separator: u8) -> impl Iterator<Item = usize> {
    let mut is_quoted = false;
    memchr2_iter(separator, b'"', row).filter(move |&at| {
        is_quoted ^= row[at] == b'"';
        row[at] == separator && !is_quoted
    })
}
