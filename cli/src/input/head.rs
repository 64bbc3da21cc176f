//! Parses the first rows of a file before the file is read, under any separator.
//!
//! This only looks: it finds headers, separators and decimal marks, and reports no faults.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use memchr::{memchr, memmem};

use super::decode::UTF8_MARK;

/// The contents of one row's cells.
#[derive(Clone, Default, PartialEq)]
pub struct Cells {
    text: Vec<u8>,
    ends: Vec<u32>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        Some(&self.text[start as usize..end as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    fn end_cell(&mut self) {
        self.ends.push(self.text.len() as u32);
    }
}

/// The start of a file's text.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub text: &'a [u8],
    /// Whether the file ends here.
    pub is_whole: bool,
}

impl Head<'_> {
    /// What follows the first `len` bytes.
    pub fn after(self, len: usize) -> Self {
        Self { text: &self.text[len..], ..self }
    }

    /// The length of the first line with its ending, if all of it is here.
    pub fn line_len(self) -> Option<usize> {
        let whole = (self.is_whole && !self.text.is_empty()).then_some(self.text.len());
        memchr(b'\n', self.text).map(|newline| newline + 1).or(whole)
    }
}

pub struct HeadParser {
    separator: Box<[u8]>,
    /// `None` if quotes are data.
    csv: Option<csv_core::Reader>,
    raw: bool,
}

impl HeadParser {
    pub fn new(separator: &[u8], is_csv: bool, raw: bool) -> Self {
        let csv = is_csv.then(|| {
            ReaderBuilder::new().delimiter(separator[0]).terminator(Terminator::Any(b'\n')).build()
        });
        Self { separator: separator.into(), csv, raw }
    }

    pub fn separator(&self) -> &[u8] {
        &self.separator
    }

    /// The first row and its length with its ending, if all of it is here.
    pub fn row(&mut self, head: Head) -> Option<(Cells, usize)> {
        let mut start = 0;
        while !self.raw && head.text[start..].starts_with(UTF8_MARK) {
            start += UTF8_MARK.len();
        }
        let head = head.after(start);
        let line = &head.text[..head.line_len()?];
        let Some(parser) = self.csv.as_mut().filter(|_| line.contains(&b'"')) else {
            let without_crlf = line.strip_suffix(b"\r\n").filter(|_| !self.raw);
            let row = without_crlf.or(line.strip_suffix(b"\n")).unwrap_or(line);
            return Some((split(row, &self.separator), start + line.len()));
        };
        let (mut cells, len) = parse_csv(parser, head)?;
        // The parser ends a row at LF, and so has left the CR in the last cell.
        if head.text[..len].ends_with(b"\r\n") {
            cells.text.pop();
            *cells.ends.last_mut()? -= 1;
        }
        Some((cells, start + len))
    }

    /// The rows that are not blank.
    pub fn rows(&mut self, mut head: Head) -> impl Iterator<Item = Cells> {
        let rows = std::iter::from_fn(move || {
            let (cells, len) = self.row(head)?;
            head = head.after(len);
            Some(cells)
        });
        rows.filter(|cells| !cells.is_blank())
    }
}

fn split(line: &[u8], separator: &[u8]) -> Cells {
    let (mut cells, mut start) = (Cells::default(), 0);
    for end in memmem::find_iter(line, separator).chain([line.len()]) {
        cells.text.extend(&line[start..end]);
        cells.end_cell();
        start = end + separator.len();
    }
    cells
}

fn parse_csv(parser: &mut csv_core::Reader, head: Head) -> Option<(Cells, usize)> {
    parser.reset();
    let (mut cells, mut len, mut part) = (Cells::default(), 0, [0; 256]);
    loop {
        // The file's end ends a row as an LF does, and so leaves an open quote open.
        let is_past_end = len == head.text.len();
        let text =
            if is_past_end { head.is_whole.then_some(&b"\n"[..])? } else { &head.text[len..] };
        let (result, read, written) = parser.read_field(text, &mut part);
        cells.text.extend(&part[..written]);
        len = head.text.len().min(len + read);
        match result {
            ReadFieldResult::Field { record_end } => {
                cells.end_cell();
                if record_end {
                    return Some((cells, len));
                }
            }
            _ if is_past_end => return None,
            _ => {}
        }
    }
}
