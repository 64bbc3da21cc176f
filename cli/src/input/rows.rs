//! Splits a chunk into rows, and each row into as many cells as the job needs.

use memchr::memchr;

use super::{
    chunker::count_lines,
    layout::Layout,
    lines::{BLOCK_BYTES, Chunk, Lines, positions_in_block},
};
use crate::{
    arena::{Arena, TooLong},
    failure::Failure,
    number::{self, BadNumber, Decimal},
    report::quoted,
    size::Size,
};

/// What is wrong with a row.
#[derive(Clone, Copy)]
pub enum Fault {
    TooFewCells,
    TooManyCells,
    /// The record made of it is too long.
    TooLong,
    Number {
        column: usize,
        cause: BadNumber,
    },
}

impl From<TooLong> for Fault {
    fn from(_: TooLong) -> Self {
        Self::TooLong
    }
}

/// A row of text that lives for `'a`.
pub struct Row<'a, 'r> {
    pub layout: &'r Layout,
    pub text: &'a [u8],
    /// The row's number, counted through all files of a job.
    pub position: u64,
    /// Where its cells end: those up to the last that the job needs, and all under a header.
    ends: &'r [u32],
}

impl<'a> Row<'a, '_> {
    /// The cell as it is spelled. The row has every column of the layout's key and numbers.
    #[inline(always)]
    pub fn cell(&self, column: usize) -> &'a [u8] {
        let start = column.checked_sub(1).map_or(0, |previous| {
            self.ends[previous] as usize + self.layout.dialect.separator.len()
        });
        &self.text[start..self.ends[column] as usize]
    }

    /// How many cells have been found.
    #[inline]
    pub fn cells(&self) -> usize {
        self.ends.len()
    }

    /// What follows the first `cells` cells. It is empty, or starts with a separator.
    #[inline]
    pub fn after(&self, cells: usize) -> &'a [u8] {
        &self.text[self.ends[cells - 1] as usize..]
    }

    /// The layout's number at `index`, or `None` if its cell is empty.
    #[inline(always)]
    pub fn number(&self, index: usize) -> Result<Option<Decimal>, Fault> {
        let cell = self.cell(self.layout.numbers[index].0);
        self.number_in(index, self.layout.dialect.inside(cell))
    }

    /// As [`number`](Self::number), from `text` in its cell.
    #[inline(always)]
    pub fn number_in(&self, index: usize, text: &[u8]) -> Result<Option<Decimal>, Fault> {
        let (column, marks) = self.layout.numbers[index];
        number::parse(text, marks).map_err(|cause| Fault::Number { column, cause })
    }

    /// The whole row, with its columns in the order of the first file.
    #[inline(always)]
    pub fn whole(&self, arena: &mut Arena<'a>) -> Result<&'a [u8], TooLong> {
        if self.layout.order.is_empty() {
            return Ok(self.text);
        }
        self.push_whole(arena);
        Ok(arena.take()?)
    }

    /// Pushes what [`whole`](Self::whole) gives.
    #[inline]
    pub fn push_whole(&self, arena: &mut Arena) {
        if self.layout.order.is_empty() {
            return arena.push(self.text);
        }
        for (index, column) in self.layout.order.iter().enumerate() {
            arena.push(if index > 0 { &self.layout.dialect.separator } else { b"" });
            if let Some(column) = column.filter(|&column| column < self.cells()) {
                arena.push(self.cell(column));
            }
        }
        arena.push(self.after(self.cells()));
    }
}

/// The rows of a chunk.
pub struct Rows<'a> {
    pub(super) layout: &'a Layout,
    chunk: Chunk,
    text: &'a [u8],
    lines: Lines<'a>,
    /// How many cells of each row are looked for.
    cells: usize,
    /// The last row: where it starts, its text, and where its cells end.
    start: usize,
    row: &'a [u8],
    ends: Vec<u32>,
    next_position: u64,
    /// How many rows were blank, or repeated the header.
    pub(super) skipped: u64,
}

impl<'a> Rows<'a> {
    pub(super) fn new(buffer: &'a [u8], chunk: Chunk, layout: &'a Layout, position: u64) -> Self {
        Self {
            layout,
            chunk,
            text: &buffer[..chunk.len],
            lines: Lines::new(buffer, chunk),
            cells: layout.least_cells.max(layout.names.len()),
            start: 0,
            row: b"",
            ends: Vec::new(),
            next_position: position,
            skipped: 0,
        }
    }

    pub(super) fn lines(&self) -> Lines<'a> {
        self.lines.clone()
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.lines.position() == self.text.len()
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<Row<'a, '_>>, Fault> {
        let layout = self.layout;
        let is_quoted = loop {
            self.start = self.lines.position();
            let Some(line) = self.lines.next() else { return Ok(None) };
            let is_quoted = self.chunk.has_quotes && memchr(b'"', line).is_some();
            self.row = if is_quoted { self.rest_of_row() } else { line };
            self.next_position += 1;
            // A file that was made by `cat` repeats its header. In one column, it could be a value.
            let is_header = layout.names.len() > 1 && self.row == layout.header;
            if !(is_header || layout.skips_blank_rows && layout.dialect.is_blank(self.row)) {
                break is_quoted;
            }
            self.skipped += 1;
        };
        self.ends.clear();
        if self.cells > 0 {
            self.find_cells(is_quoted);
            self.check_cells()?;
        }
        Ok(Some(Row { layout, text: self.row, position: self.next_position, ends: &self.ends }))
    }

    /// The row that the last line starts, which goes on while a quote is open.
    fn rest_of_row(&mut self) -> &'a [u8] {
        let end = self.start + self.layout.dialect.row_len(&self.text[self.start..]);
        while self.lines.position() <= end {
            self.lines.next();
        }
        &self.text[self.start..end]
    }

    #[inline(always)]
    fn find_cells(&mut self, is_quoted: bool) {
        let (row, dialect) = (self.row, &self.layout.dialect);
        let (&[separator], false) = (&*dialect.separator, is_quoted) else {
            return self.ends.extend(dialect.cell_ends(row).take(self.cells).map(|end| end as u32));
        };
        // Cells are mostly shorter than a call to `memchr`, so a block's are found at once.
        for block in (0..row.len()).step_by(BLOCK_BYTES) {
            let mut found = positions_in_block(&self.text[self.start + block..], separator);
            found &= u64::MAX >> BLOCK_BYTES.saturating_sub(row.len() - block);
            while found != 0 {
                self.ends.push(block as u32 + found.trailing_zeros());
                if self.ends.len() == self.cells {
                    return;
                }
                found &= found - 1;
            }
        }
        self.ends.push(row.len() as u32);
    }

    /// In CSV, a cell beyond the header shows a separator that should have been quoted, and so has
    /// moved later cells into the wrong columns. Empty ones are only dropped.
    #[inline(always)]
    fn check_cells(&mut self) -> Result<(), Fault> {
        let Layout { least_cells, names, dialect, .. } = self.layout;
        if self.ends.len() < *least_cells {
            return Err(Fault::TooFewCells);
        }
        let (cells, rest) = self.row.split_at(self.ends[self.ends.len() - 1] as usize);
        if !rest.is_empty() && names.len() > 0 && dialect.has_quoting() {
            if !dialect.is_blank(rest) {
                return Err(Fault::TooManyCells);
            }
            self.row = cells;
        }
        Ok(())
    }

    /// The failure for a fault of the last row.
    #[cold]
    pub(super) fn explain(&self, fault: Fault, max_line: usize) -> Failure {
        let Self { layout, row, next_position: position, .. } = *self;
        let line = self.chunk.first_line + count_lines(&self.text[..self.start]);
        let cells = layout.dialect.cell_ends(row).count();
        let fault = match fault {
            Fault::TooFewCells => {
                let (column, separator) = (layout.least_cells - 1, quoted(&layout.file_separator));
                let advice = match cells {
                    1 => format!("it has no separator {separator}"),
                    _ => format!("it has {cells} fields"),
                };
                format!(" is too short for {}: {advice}", layout.describe(column))
            }
            Fault::TooManyCells => format!(
                " has {cells} fields and the header {}: quote any cell that has the separator {}",
                layout.names.len(),
                quoted(&layout.file_separator)
            ),
            Fault::TooLong => {
                format!(" with its key is longer than {}: raise --max-line", Size::from(max_line))
            }
            Fault::Number { column, cause } => {
                let cell = Row { layout, text: row, position, ends: &self.ends }.cell(column);
                let value = quoted(layout.dialect.inside(cell));
                format!(", {}: {value} {cause}", layout.describe(column))
            }
        };
        Failure::BadRow { position, message: format!("{}: line {line}{fault}", layout.file) }
    }
}
