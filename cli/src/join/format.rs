//! How a join's rows become keys and values, and its results become rows.
//!
//! A key is its cells as they are printed. The *rest* of a row is each of its other cells after a
//! separator. So a result is the key, the left rest and the right rest, with nothing between them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spillmap::{Page, Pool};

use crate::{
    arena::Arena,
    dialect::{Dialect, EMPTY_CSV_ROW},
    failure::Result,
    input::{Encoder, Fault, Layout, Record, Row},
    output::Printer,
};

/// What a side's records have for their values.
#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Rest,
    /// The row, or its rest if the key is its first cell.
    Row,
    Nothing,
}

impl Encoder for Value {
    #[inline(always)]
    fn encode<'a>(&self, row: &Row<'a, '_>, arena: &mut Arena<'a>) -> Result<Record<'a>, Fault> {
        let Layout { dialect, key: columns, names, .. } = row.layout;
        let key = match **columns {
            [_] if dialect.has_quoting() && row.text == EMPTY_CSV_ROW => b"",
            [column] => row.cell(column),
            _ => {
                for (index, &column) in columns.iter().enumerate() {
                    arena.push(if index > 0 { &dialect.separator } else { b"" });
                    arena.push(row.cell(column));
                }
                &*arena.take()?
            }
        };
        let value = match self {
            Self::Nothing => b"",
            Self::Row if !starts_with_key(row.layout) => row.text,
            Self::Row => row.after(1),
            Self::Rest if starts_with_key(row.layout) && row.cells() >= names.len() => row.after(1),
            Self::Rest => {
                // A short row is filled up to its header, or later columns would be out of place.
                for column in (0..names.len().max(row.cells())).filter(|at| !columns.contains(at)) {
                    arena.push(&dialect.separator);
                    arena.push(if column < row.cells() { row.cell(column) } else { b"" });
                }
                arena.push(row.after(row.cells()));
                &*arena.take()?
            }
        };
        Ok((key, value))
    }
}

#[inline(always)]
fn starts_with_key(layout: &Layout) -> bool {
    matches!(*layout.key, [0])
}

/// The names of a side's rest.
fn other_names(layout: &Layout) -> impl Iterator<Item = &[u8]> {
    let names = layout.names.iter().enumerate();
    names.filter(|(column, _)| !layout.key.contains(column)).map(|(_, name)| name)
}

/// How many empty fields stand for an absent side: as many as the rest of its header has, or with
/// no header as many as the widest rest of its rows.
pub struct Width<'a> {
    fields: AtomicUsize,
    /// The dialect of the rests, if they are to be measured.
    dialect: Option<&'a Dialect>,
}

impl<'a> Width<'a> {
    /// An empty file has no layout.
    pub fn new(is_padded: bool, layout: Option<&'a Layout>) -> Self {
        let layout = layout.filter(|_| is_padded);
        Self {
            fields: layout.map_or(0, |layout| other_names(layout).count()).into(),
            dialect: layout.filter(|layout| layout.names.len() == 0).map(|layout| &layout.dialect),
        }
    }

    #[inline]
    pub fn note(&self, (_, rest): &Record) {
        let Some(dialect) = self.dialect else { return };
        let fields = dialect.cell_ends(rest).count() - 1;
        // A write for every row would pass the cache line from thread to thread.
        if fields > self.get() {
            self.fields.fetch_max(fields, Relaxed);
        }
    }

    fn get(&self) -> usize {
        self.fields.load(Relaxed)
    }
}

pub struct Results {
    dialect: Dialect,
    /// What the left side's values are.
    left: Value,
    left_starts_with_key: bool,
    /// With no header, a row that is all key prints one empty field.
    least_rest: Box<[u8]>,
    /// A run of separators. Its first `left_padding` or `right_padding` bytes are printed in place
    /// of the rest of an absent side.
    padding: Page,
    left_padding: usize,
    right_padding: usize,
}

impl Results {
    pub fn new(dialect: Dialect, has_header: bool, left: Value, layout: Option<&Layout>) -> Self {
        Self {
            least_rest: if has_header { [].into() } else { dialect.separator.clone() },
            dialect,
            left,
            left_starts_with_key: layout.is_none_or(starts_with_key),
            padding: Page::default(),
            left_padding: 0,
            right_padding: 0,
        }
    }

    /// The header of the output. An empty file has no layout.
    pub fn header(&self, left: Option<&Layout>, right: Option<&Layout>) -> Vec<u8> {
        if self.left == Value::Row {
            return left.map(|left| left.header.clone()).unwrap_or_default();
        }
        let Some(first) = left.or(right) else { return Vec::new() };
        let key = first.key.iter().filter_map(|&column| first.names.get(column));
        self.dialect.spell_row(key.chain([left, right].into_iter().flatten().flat_map(other_names)))
    }

    /// Sets how many empty fields stand for an absent left side and an absent right side.
    pub fn pad(&mut self, pool: &Pool, left: &Width, right: &Width) -> Result<()> {
        let separator = &self.dialect.separator;
        (self.left_padding, self.right_padding) =
            (left.get() * separator.len(), right.get() * separator.len());
        self.padding = Page::default();
        self.padding = pool.page(self.left_padding.max(self.right_padding))?;
        self.padding.chunks_mut(separator.len()).for_each(|field| field.copy_from_slice(separator));
        Ok(())
    }

    #[inline]
    pub fn print(&self, printer: &mut Printer, row: &spillmap::Row) -> Result<()> {
        let rest = |rest: Option<_>, padding: usize| match rest.unwrap_or(&self.padding[..padding])
        {
            [] => &self.least_rest,
            rest => rest,
        };
        let parts = match (self.left, row.probe().unwrap_or_default()) {
            (Value::Row, rest) if self.left_starts_with_key => [row.key(), rest, b""],
            (Value::Row, whole) => [whole, b"", b""],
            _ => [
                row.key(),
                rest(row.probe(), self.left_padding),
                rest(row.build(), self.right_padding),
            ],
        };
        if parts.iter().all(|part| part.is_empty()) && self.dialect.has_quoting() {
            return printer.line([EMPTY_CSV_ROW]);
        }
        printer.line(parts)
    }
}
