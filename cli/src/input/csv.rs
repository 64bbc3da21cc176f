//! Rewrites CSV in the [dialect](crate::dialect) of the output, where a cell has only one spelling.
//!
//! Line breaks are kept, so that a row's line can be told from its place in a chunk. A CR that no LF
//! follows is data, as it is elsewhere.

use std::{io, ops::Range};

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use memchr::{memchr, memchr_iter, memchr2_iter, memchr3};
use spillmap::Page;

use super::{
    chunker::{Chunker, too_long},
    decode::refusal,
    lines::Chunk,
};
use crate::{
    arena::Arena,
    budget::Budget,
    dialect::{Dialect, EMPTY_CSV_ROW, Quoting},
    failure::Result,
    size::Size,
};

/// Stands for the separator of a file whose header has one column. In the file's text this byte is
/// data: it is a letter in some older encodings.
pub const NO_SEPARATOR: u8 = 0xff;

/// Puts a file's next chunk of lines in the buffer.
pub trait NextChunk: FnMut(&mut [u8]) -> io::Result<Option<Chunk>> {}
impl<F: FnMut(&mut [u8]) -> io::Result<Option<Chunk>>> NextChunk for F {}

pub struct Csv {
    parser: csv_core::Reader,
    /// The separator of the file being read.
    separator: u8,
    output: Dialect,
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

    pub fn new(budget: &Budget) -> Result<Self> {
        Ok(Self {
            parser: csv_core::Reader::new(),
            separator: b',',
            output: Dialect::detected(b','),
            max_line: budget.max_line,
            chunk_bytes: budget.chunk_bytes,
            text: budget.pool().page(Chunker::buffer_bytes(budget))?,
            unread: 0..0,
            strips_cr: false,
            line: 1,
            cell: budget.pool().page(Self::cell_bytes(budget))?,
        })
    }

    /// Gets ready for a file with this separator.
    pub fn start(&mut self, separator: u8, output: &Dialect) {
        let lf = Terminator::Any(b'\n');
        self.parser = ReaderBuilder::new().delimiter(separator).terminator(lf).build();
        (self.separator, self.output) = (separator, output.clone());
    }

    /// Puts a chunk of rows at the start of `buffer`.
    pub fn next(
        &mut self,
        buffer: &mut [u8],
        lines: &mut impl NextChunk,
    ) -> io::Result<Option<Chunk>> {
        if self.unread.is_empty() {
            let chunk = lines(buffer)?;
            match chunk.filter(|&chunk| !self.is_plain(buffer, chunk)) {
                Some(chunk) => {
                    self.text[..chunk.len].copy_from_slice(&buffer[..chunk.len]);
                    self.start_on(chunk);
                }
                None => return Ok(chunk),
            }
        }
        let first_line = self.line;
        let mut chunk = Chunk { len: 0, rows: 0, first_line, strips_cr: false, has_quotes: true };
        while chunk.len < self.chunk_bytes && !self.unread.is_empty() {
            let space = &mut buffer[chunk.len..][..=self.max_line];
            chunk.len += match self.copy_plain_row(space) {
                Some(len) => len,
                None if chunk.len == 0 => self.rewrite_row(space, lines)?,
                None => match self.rewrite_row_at_hand(space) {
                    Some(len) => len,
                    None => break,
                },
            };
            chunk.rows += 1;
        }
        Ok(Some(chunk))
    }

    /// Whether rewriting would change nothing but the endings.
    fn is_plain(&self, buffer: &[u8], chunk: Chunk) -> bool {
        let text = &buffer[..chunk.len];
        let is_ending = |at: usize| chunk.strips_cr && text[at..].starts_with(b"\r\n");
        *self.output.separator == [self.separator] && memchr2_iter(b'"', b'\r', text).all(is_ending)
    }

    fn start_on(&mut self, chunk: Chunk) {
        (self.unread, self.strips_cr, self.line) =
            (0..chunk.len, chunk.strips_cr, chunk.first_line);
    }

    /// Fetches more lines for a quoted cell that goes on. `false` at the end of the file.
    fn has_text(&mut self, lines: &mut impl NextChunk) -> io::Result<bool> {
        if self.unread.is_empty()
            && let Some(chunk) = lines(&mut self.text)?
        {
            self.start_on(chunk);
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
        let (row, from, to) = (&mut space[..len], self.separator, self.output.separator[0]);
        row.copy_from_slice(&text[..len]);
        if from != to {
            if memchr(to, row).is_some() {
                return None;
            }
            if from != NO_SEPARATOR {
                row.iter_mut().for_each(|byte| *byte = if *byte == from { to } else { *byte });
            }
        }
        space[len] = b'\n';
        self.unread.start += len + ending;
        self.line += 1;
        Some(len + 1)
    }

    /// As [`rewrite_row`](Self::rewrite_row), but leaves a row that is faulty or needs more text to
    /// start the next chunk. So the rows before it are not held back while the input pauses.
    fn rewrite_row_at_hand(&mut self, space: &mut [u8]) -> Option<usize> {
        let (unread, line) = (self.unread.clone(), self.line);
        let len = self.rewrite_row(space, &mut |_: &mut [u8]| Ok(None)).ok();
        if len.is_none() {
            (self.unread, self.line) = (unread, line);
            self.parser.reset();
        }
        len
    }

    /// Parses the next row and writes it again. Returns its length with its LF.
    fn rewrite_row(&mut self, space: &mut [u8], lines: &mut impl NextChunk) -> io::Result<usize> {
        let (first_line, mut row) = (self.line, Arena::new(space));
        for index in 0.. {
            let (len, ends_row) = self.read_cell(lines)?;
            match (index, len, ends_row) {
                (0, 0, true) => row.push(EMPTY_CSV_ROW),
                _ => self.output.spell(&self.cell[..len], &mut row),
            }
            row.push(&[if ends_row { b'\n' } else { self.output.separator[0] }]);
            if ends_row || row.is_overfull() {
                break;
            }
        }
        row.take().map(|row| row.len()).map_err(|_| too_long(first_line, self.max_line))
    }

    /// Parses one cell into `self.cell`. Returns its length, and whether it ends its row.
    fn read_cell(&mut self, lines: &mut impl NextChunk) -> io::Result<(usize, bool)> {
        let first_line = self.line;
        let advice = match self.output.quoting {
            Quoting::Sparing => "correct the file, or give --separator if its quotes are data",
            _ => "correct the CSV",
        };
        let bad_quote = |fault: &str| {
            refusal(format!("the quote that opens on line {first_line} {fault}: {advice}"))
        };
        let is_quoted = self.text[self.unread.start] == b'"';
        if !is_quoted && self.has_one_column() {
            return Ok((self.read_line(), true));
        }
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
        let is_closed = || parsed.ends_with(b"\"") && spelled_len == len + quotes();
        if is_quoted && !is_closed() || !ends_row && self.has_one_column() {
            return Err(bad_quote("does not close at the end of a cell"));
        }
        Ok((len, ends_row))
    }

    /// With `--separator`, the output has the file's separator, and any byte can be that.
    fn has_one_column(&self) -> bool {
        self.separator == NO_SEPARATOR && self.output.separator[0] != NO_SEPARATOR
    }

    /// Takes the next line as one unquoted cell, into `self.cell`. Returns its length.
    fn read_line(&mut self) -> usize {
        let text = &self.text[self.unread.clone()];
        let line = &text[..memchr(b'\n', text).expect("a chunk ends in LF")];
        let cell = line.strip_suffix(b"\r").filter(|_| self.strips_cr).unwrap_or(line);
        self.cell[..cell.len()].copy_from_slice(cell);
        self.unread.start += line.len() + 1;
        self.line += 1;
        cell.len()
    }
}
