//! How cells are spelled in a row: the separator between them, and when they are quoted.
//!
//! The reader gives every row in the dialect of the output, with a cell quoted only if it must be.
//! So equal cells are equal bytes, a row can be printed as it is, and a cell is quoted exactly if it
//! starts with a quote. This file reads and writes only that form.

use std::iter;

use memchr::{memchr, memchr_iter, memchr2, memmem};

use crate::arena::Arena;

/// How CSV spells a row of one empty cell, which would otherwise be a blank line.
pub const EMPTY_CSV_ROW: &[u8] = b"\"\"";

#[derive(Clone)]
pub struct Dialect {
    /// One byte, or without quoting one character.
    pub separator: Box<[u8]>,
    pub quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    /// Quotes are data.
    None,
    /// As `Csv`, but a quote after a cell's first byte does not get the cell quoted. A file with
    /// tabs or bars may or may not be CSV, and this prints both kinds as they came.
    Sparing,
    /// A cell is quoted if it has a separator, a quote or a line break.
    Csv,
}

impl Dialect {
    /// The dialect of a file whose separator was found from its header.
    pub fn detected(separator: u8) -> Self {
        let quoting = if means_csv(&[separator]) { Quoting::Csv } else { Quoting::Sparing };
        Self { separator: [separator].into(), quoting }
    }

    #[inline]
    pub fn has_quoting(&self) -> bool {
        self.quoting != Quoting::None
    }

    /// Where each cell of `row` ends.
    pub fn cell_ends<'a>(&'a self, row: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        let end_of = move |start: usize| {
            let rest = start + self.quoted_len(&row[start..]);
            let distance = match *self.separator {
                [byte] => memchr(byte, &row[rest..]),
                _ => memmem::find(&row[rest..], &self.separator),
            };
            distance.map_or(row.len(), |distance| rest + distance)
        };
        let mut start = 0;
        iter::from_fn(move || {
            let end = (start <= row.len()).then(|| end_of(start))?;
            start = end + self.separator.len();
            Some(end)
        })
    }

    /// Where the first row of `text` ends, which is at its first LF outside a quoted cell.
    pub fn row_len(&self, text: &[u8]) -> usize {
        let mut at = 0;
        loop {
            at += self.quoted_len(&text[at..]);
            at += memchr2(self.separator[0], b'\n', &text[at..]).expect("a chunk ends in LF");
            if text[at] == b'\n' {
                return at;
            }
            at += 1;
        }
    }

    /// The length of the cell that starts `text` if it is quoted, and otherwise 0.
    fn quoted_len(&self, text: &[u8]) -> usize {
        if !self.is_quoted(text) {
            return 0;
        }
        let mut closing_quotes = memchr_iter(b'"', text).skip(1).step_by(2);
        closing_quotes.find(|&at| text.get(at + 1) != Some(&b'"')).map_or(text.len(), |at| at + 1)
    }

    #[inline(always)]
    pub fn is_quoted(&self, cell: &[u8]) -> bool {
        self.has_quoting() && cell.first() == Some(&b'"')
    }

    /// The cell without the quotes around it. A quote inside it is still doubled.
    #[inline(always)]
    pub fn inside<'c>(&self, cell: &'c [u8]) -> &'c [u8] {
        if self.is_quoted(cell) { &cell[1..cell.len() - 1] } else { cell }
    }

    /// The bytes that `cell` stands for.
    pub fn content(&self, cell: &[u8]) -> impl Iterator<Item = u8> {
        let is_quoted = self.is_quoted(cell);
        let mut bytes = self.inside(cell).iter().copied();
        iter::from_fn(move || match bytes.next()? {
            b'"' if is_quoted => bytes.next(),
            byte => Some(byte),
        })
    }

    /// Writes `content` as a cell.
    #[inline]
    pub fn spell(&self, content: &[u8], out: &mut Arena) {
        match self.needs_quotes(content.iter().copied()) {
            true => self.spell_bytes(content.iter().copied(), out),
            false => out.push(content),
        }
    }

    /// As [`spell`](Self::spell), for content that is not in one piece.
    pub fn spell_bytes(&self, content: impl Iterator<Item = u8> + Clone, out: &mut Arena) {
        let quote: &[u8] = if self.needs_quotes(content.clone()) { b"\"" } else { b"" };
        out.push(quote);
        for byte in content {
            out.push(&[byte]);
            if byte == b'"' {
                out.push(quote);
            }
        }
        out.push(quote);
    }

    /// A header with these names.
    pub fn spell_row(&self, cells: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
        let mut row = Vec::new();
        for (index, cell) in cells.enumerate() {
            let mut buffer = vec![0; self.separator.len() + 2 * cell.as_ref().len() + 2];
            let mut spelled = Arena::new(&mut buffer);
            spelled.push(if index > 0 { &self.separator } else { b"" });
            self.spell(cell.as_ref(), &mut spelled);
            row.extend(&*spelled.take().expect("the buffer holds a cell that is all quotes"));
        }
        row
    }

    #[inline]
    fn needs_quotes(&self, content: impl Iterator<Item = u8> + Clone) -> bool {
        let separator = self.separator[0];
        let quote = match self.quoting {
            Quoting::None => return false,
            Quoting::Sparing if content.clone().next() != Some(b'"') => separator,
            Quoting::Sparing | Quoting::Csv => b'"',
        };
        // There is no early exit, so that the compiler can compare many bytes at once.
        content.fold(false, |found, byte| {
            found | (byte == separator) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
        })
    }

    /// Whether `row` has nothing but separators and spaces.
    #[inline]
    pub fn is_blank(&self, row: &[u8]) -> bool {
        let mut rest = row;
        while let [first, others @ ..] = rest {
            rest = match first {
                _ if *first == self.separator[0] && rest.starts_with(&self.separator) => {
                    &rest[self.separator.len()..]
                }
                b' ' | b'\t' => others,
                _ => return false,
            };
        }
        true
    }
}

/// Whether this separator means CSV without `--csv`.
pub fn means_csv(separator: &[u8]) -> bool {
    matches!(separator, b"," | b";")
}
