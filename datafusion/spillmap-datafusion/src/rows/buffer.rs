//! Batches of encoded rows, and of the keys and values that spillmap's operators take.

use std::ops::Range;

/// The bytes of a key and of a value in a fixed layout, or `None` for the variable one.
pub(crate) type Widths = Option<(usize, usize)>;

/// Keys, and a value for each.
pub(crate) struct Records {
    pub(crate) keys: Rows,
    pub(crate) values: Rows,
}

impl Records {
    pub(crate) fn new(widths: Widths) -> Self {
        let (key, value) = widths.unzip();
        Self { keys: Rows::new(key), values: Rows::new(value) }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Send {
        self.keys.iter().zip(self.values.iter())
    }

    #[inline]
    pub(crate) fn push(&mut self, (key, value): (&[u8], &[u8])) {
        self.keys.push(key);
        self.values.push(value);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.keys.bytes().len() + self.values.bytes().len()
    }

    pub(crate) fn clear(&mut self) {
        self.keys.clear();
        self.values.clear();
    }
}

/// Rows of bytes, one after another.
pub(crate) struct Rows {
    bytes: Vec<u8>,
    len: usize,
    width: Option<usize>,
    /// Where each row starts, and the last ends. It is only `[0]` if rows have a fixed width.
    offsets: Vec<usize>,
}

impl Rows {
    /// No rows yet. If there is a `width`, every row will have it.
    pub(crate) fn new(width: Option<usize>) -> Self {
        Self { bytes: Vec::new(), len: 0, width, offsets: vec![0] }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(crate) fn row(&self, number: usize) -> &[u8] {
        &self.bytes[self.range(number)]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Send {
        (0..self.len).map(|number| self.row(number))
    }

    /// The rows as a column of spillmap's fixed-width layout.
    pub(crate) fn as_column<const WIDTH: usize>(&self) -> &[[u8; WIDTH]] {
        debug_assert_eq!(self.width, Some(WIDTH));
        // `as_chunks` panics for a width of 0. A vector of empty arrays allocates nothing, so
        // nothing is leaked.
        if WIDTH == 0 { Vec::leak(vec![[0; WIDTH]; self.len]) } else { self.bytes.as_chunks().0 }
    }

    #[inline]
    pub(crate) fn push(&mut self, row: &[u8]) {
        debug_assert!(self.width.is_none_or(|width| width == row.len()));
        self.bytes.extend_from_slice(row);
        self.len += 1;
        if self.width.is_none() {
            self.offsets.push(self.bytes.len());
        }
    }

    /// Adds a column of spillmap's fixed-width layout.
    pub(crate) fn push_column<const WIDTH: usize>(&mut self, rows: &[[u8; WIDTH]]) {
        debug_assert_eq!(self.width, Some(WIDTH));
        self.bytes.extend_from_slice(rows.as_flattened());
        self.len += rows.len();
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(1);
        self.len = 0;
    }

    pub(super) fn width(&self) -> Option<usize> {
        self.width
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub(super) fn row_mut(&mut self, number: usize) -> &mut [u8] {
        let range = self.range(number);
        &mut self.bytes[range]
    }

    /// Makes `len` rows of zeros, of the fixed width.
    pub(super) fn reset_to_zeros(&mut self, len: usize) {
        self.clear();
        self.bytes.resize(len * self.width.unwrap_or(0), 0);
        self.len = len;
    }

    /// Makes a row of zeros for each of `lengths`.
    pub(super) fn reset_to_lengths(&mut self, lengths: &[usize]) {
        self.clear();
        let mut end = 0;
        self.offsets.extend(lengths.iter().map(|length| {
            end += length;
            end
        }));
        self.bytes.resize(end, 0);
        self.len = lengths.len();
    }

    /// Where the byte at `offset` of each row lies among all the bytes.
    pub(super) fn positions(&self, offset: usize) -> Vec<usize> {
        (0..self.len).map(|number| self.range(number).start + offset).collect()
    }

    /// Calls `visit` with each row and the item at the same index. In the variable layout the slice
    /// runs on past the row's end. A fixed width must not be 0.
    #[inline]
    pub(super) fn zip<T>(&self, items: &mut [T], visit: impl Fn(&[u8], &mut T)) {
        if let Some(width) = self.width {
            self.bytes.chunks_exact(width).zip(items).for_each(|(row, item)| visit(row, item));
        } else {
            let starts = self.offsets.iter();
            starts.zip(items).for_each(|(&start, item)| visit(&self.bytes[start..], item));
        }
    }

    /// As [`zip`](Self::zip), to change the rows.
    #[inline]
    pub(super) fn zip_mut<T>(&mut self, items: &[T], visit: impl Fn(&mut [u8], &T)) {
        if let Some(width) = self.width {
            self.bytes.chunks_exact_mut(width).zip(items).for_each(|(row, item)| visit(row, item));
        } else {
            let starts = self.offsets.iter();
            starts.zip(items).for_each(|(&start, item)| visit(&mut self.bytes[start..], item));
        }
    }

    #[inline]
    fn range(&self, number: usize) -> Range<usize> {
        match self.width {
            Some(width) => number * width..(number + 1) * width,
            None => self.offsets[number]..self.offsets[number + 1],
        }
    }
}
