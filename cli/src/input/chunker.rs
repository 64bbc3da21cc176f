//! Cuts one file's text into chunks of whole lines, and checks the length of each line.

use std::{
    io::{self, Read},
    mem,
};

use memchr::{memchr, memchr_iter, memchr2, memmem, memrchr};

use super::{
    decode::{Text, UTF8_MARK, refusal},
    lines::Chunk,
};
use crate::{budget::Budget, size::Size};

/// What may surround a line without counting towards its length: a byte order mark and a CR.
const SLACK_BYTES: usize = UTF8_MARK.len() + 1;

pub struct Chunker<'a> {
    text: Text<'a>,
    max_line: usize,
    raw: bool,
    /// How much of the carry is in use.
    carry_len: usize,
    has_ended: bool,
    /// How many lines have been given out.
    lines: u64,
}

impl<'a> Chunker<'a> {
    /// `text` is what follows the file's first `lines` lines.
    pub fn new(text: Text<'a>, lines: u64, budget: &Budget) -> Self {
        let (max_line, raw) = (budget.max_line, budget.options.raw);
        Self { text, max_line, raw, carry_len: 0, has_ended: false, lines }
    }

    /// The size of a buffer for chunks: the longest line, its ending and one more read.
    pub fn buffer_bytes(budget: &Budget) -> usize {
        budget.max_line + SLACK_BYTES + 1 + budget.chunk_bytes
    }

    /// Puts the next chunk at the start of `buffer`.
    ///
    /// `carry` is as long as a read. Between calls it holds what followed the last LF.
    pub fn next(&mut self, buffer: &mut [u8], carry: &mut [u8]) -> io::Result<Option<Chunk>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut len = self.fill(buffer, carry)?;
        // Most chunks have neither a CR nor a byte order mark, and one search shows that.
        let is_plain = self.raw || memchr2(b'\r', UTF8_MARK[0], &buffer[..len]).is_none();
        if !is_plain {
            len = remove_marks(&mut buffer[..len]);
        }
        let text = &buffer[..len];
        // A CR that no LF follows is data.
        let strips_cr = !is_plain && !self.has_ended && memchr(b'\r', text).is_some();
        if let Some(start) = first_foreign_mark(text, self.text.foreign_marks) {
            return Err(refusal(format!(
                "line {} starts a file in another encoding: name the files one by one",
                self.number_of_line_after(&text[..start])
            )));
        }
        if let Some(start) = first_long_line(text, self.max_line, strips_cr) {
            return Err(too_long(self.number_of_line_after(&text[..start]), self.max_line));
        }
        if len == 0 {
            return Ok(None);
        }
        if self.has_ended {
            buffer[len] = b'\n';
            len += 1;
        }
        let (first_line, rows) = (self.lines + 1, count_lines(&buffer[..len]));
        self.lines += rows;
        Ok(Some(Chunk { len, rows, first_line, strips_cr, has_quotes: false }))
    }

    /// Reads until `buffer` holds whole lines, or else all that follows the file's last LF.
    fn fill(&mut self, buffer: &mut [u8], carry: &mut [u8]) -> io::Result<usize> {
        let mut len = mem::take(&mut self.carry_len);
        buffer[..len].copy_from_slice(&carry[..len]);
        loop {
            if len > self.max_line + SLACK_BYTES && !self.raw {
                // Files that hold only a mark leave several at the start of one line.
                len = remove_marks(&mut buffer[..len]);
            }
            if len > self.max_line + SLACK_BYTES {
                return Err(too_long(self.lines + 1, self.max_line));
            }
            let space = &mut buffer[len..][..carry.len()];
            let read = self.text.stream.read(space).map(|read| &space[..read])?;
            if let Some(newline) = memrchr(b'\n', read) {
                let rest = &read[newline + 1..];
                carry[..rest.len()].copy_from_slice(rest);
                self.carry_len = rest.len();
                return Ok(len + newline + 1);
            }
            if read.is_empty() {
                self.has_ended = true;
                return Ok(len);
            }
            len += read.len();
        }
    }

    fn number_of_line_after(&self, start_of_chunk: &[u8]) -> u64 {
        self.lines + count_lines(start_of_chunk) + 1
    }
}

pub fn too_long(line: u64, max_line: usize) -> io::Error {
    let max_line = Size::from(max_line);
    io::Error::other(format!("line {line} is longer than {max_line}: raise --max-line"))
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

fn starts_line(text: &[u8], at: usize) -> bool {
    at == 0 || text[at - 1] == b'\n'
}

/// Removes the byte order marks that `cat` leaves at the starts of lines. Returns the new length.
fn remove_marks(text: &mut [u8]) -> usize {
    let finder = memmem::Finder::new(UTF8_MARK);
    // `text[..len]` is done, and `text[from..]` is yet to be moved there.
    let (mut len, mut from) = (0, 0);
    loop {
        let mark = finder.find(&text[from..]).map(|distance| from + distance);
        let end = mark.map_or(text.len(), |at| at + UTF8_MARK.len());
        if from > len {
            text.copy_within(from..end, len);
        }
        (len, from) = (len + end - from, end);
        if mark.is_none() {
            return len;
        }
        if starts_line(text, len - UTF8_MARK.len()) {
            len -= UTF8_MARK.len();
        }
    }
}

fn first_foreign_mark(text: &[u8], marks: &[&[u8]]) -> Option<usize> {
    let first = |mark| memmem::find_iter(text, mark).find(|&at| starts_line(text, at));
    marks.iter().filter_map(first).min()
}

/// Where the first line of more than `max_line` bytes starts.
///
/// It jumps to the last LF within `max_line` bytes, so most lines are never looked at.
fn first_long_line(chunk: &[u8], max_line: usize, crlf: bool) -> Option<usize> {
    let mut start = 0;
    while let Some(reach) = chunk[start..].get(..=max_line) {
        start += match memrchr(b'\n', reach) {
            Some(newline) => newline + 1,
            None if crlf && chunk[start + max_line..].starts_with(b"\r\n") => max_line + 2,
            None => return Some(start),
        };
    }
    None
}
