//! Collects a join's results, and decodes them to columns.

use std::{mem, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, BooleanArray, UInt32Array, new_null_array},
        compute::{not, nullif, take},
    },
    error::Result,
};
use spillmap::RowColumns;

use super::encoding::{BUILD, Encoding, PROBE, Source};
use crate::rows::{Rows, Widths};

pub(super) struct Results {
    encoding: Arc<Encoding>,
    sources: Vec<Source>,
    /// The key of each result, or `None` if no source reads keys.
    keys: Option<Rows>,
    /// For each side that a source reads, the values of the results that have a row of that side.
    values: [Option<Rows>; 2],
    /// Whether each result has a row of the side.
    is_present: [Vec<bool>; 2],
    marks: Vec<bool>,
    bytes: usize,
    max_rows: usize,
    max_bytes: usize,
}

impl Results {
    /// Results that decode to `sources`, and are full at `max_rows` or at `max_bytes`.
    pub(super) fn new(
        encoding: &Arc<Encoding>,
        sources: Vec<Source>,
        widths: Widths,
        max_rows: usize,
        max_bytes: usize,
    ) -> Self {
        let (key_width, value_width) = widths.unzip();
        let needs_keys = sources.iter().any(|source| matches!(source, Source::Key { .. }));
        let needs_values = |needed| {
            let is_it =
                |source: &Source| matches!(*source, Source::Value { side, .. } if side == needed);
            sources.iter().any(is_it)
        };
        Self {
            keys: needs_keys.then(|| Rows::new(key_width)),
            values: [BUILD, PROBE].map(|side| needs_values(side).then(|| Rows::new(value_width))),
            is_present: Default::default(),
            marks: Vec::new(),
            bytes: 0,
            max_rows: max_rows.min(encoding.max_rows()).max(1),
            max_bytes,
            encoding: Arc::clone(encoding),
            sources,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.marks.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.max_rows || self.bytes >= self.max_bytes
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], values: [Option<&[u8]>; 2], is_matched: bool) {
        if let Some(keys) = &mut self.keys {
            keys.push(key);
            self.bytes += key.len();
        }
        for side in [BUILD, PROBE] {
            self.is_present[side].push(values[side].is_some());
            if let (Some(rows), Some(value)) = (&mut self.values[side], values[side]) {
                rows.push(value);
                self.bytes += value.len();
            }
        }
        self.marks.push(is_matched);
    }

    pub(super) fn push_columns<const KEY: usize, const VALUE: usize>(
        &mut self,
        columns: RowColumns<'_, KEY, VALUE>,
    ) {
        if let Some(keys) = &mut self.keys {
            keys.push_column(columns.keys());
            self.bytes += size_of_val(columns.keys());
        }
        let sides =
            [(columns.build(), columns.has_build()), (columns.probe(), columns.has_probe())];
        for (side, (values, is_present)) in sides.into_iter().enumerate() {
            self.is_present[side].extend_from_slice(is_present);
            let Some(rows) = &mut self.values[side] else { continue };
            if all(is_present) {
                rows.push_column(values);
            } else {
                let present = values.iter().zip(is_present).filter(|(_, is_present)| **is_present);
                present.for_each(|(value, _)| rows.push(value));
            }
            self.bytes += size_of_val(values);
        }
        self.marks.extend_from_slice(columns.is_matched());
    }

    /// Empties the results, and gives a column for each source.
    pub(super) fn take(&mut self) -> Result<Vec<ArrayRef>> {
        // A side's keys and values are decoded when a source first needs them.
        let (mut keys, mut values): ([Option<Vec<_>>; 2], [Option<Vec<_>>; 2]) = Default::default();
        let mut columns = Vec::with_capacity(self.sources.len());
        for &source in &self.sources {
            columns.push(match source {
                Source::Key { side, column } => {
                    let keys = get_or_try_insert(&mut keys[side], || self.decode_keys(side))?;
                    self.hide_absent(side, &keys[column])?
                }
                Source::Value { side, column } => {
                    let values = get_or_try_insert(&mut values[side], || self.decode_values(side))?;
                    Arc::clone(&values[column])
                }
                Source::Mark => Arc::new(BooleanArray::from(self.marks.clone())),
            });
        }
        self.values.iter_mut().chain([&mut self.keys]).flatten().for_each(Rows::clear);
        self.is_present.iter_mut().chain([&mut self.marks]).for_each(Vec::clear);
        self.bytes = 0;
        Ok(columns)
    }

    fn decode_keys(&self, side: usize) -> Result<Vec<ArrayRef>> {
        let codec = &self.encoding.sides[side].key_codec;
        self.keys.as_ref().map_or(Ok(Vec::new()), |keys| codec.decode(keys))
    }

    /// A key column, with nulls where a result has no row of the side.
    fn hide_absent(&self, side: usize, keys: &ArrayRef) -> Result<ArrayRef> {
        if all(&self.is_present[side]) {
            return Ok(Arc::clone(keys));
        }
        Ok(nullif(keys, &not(&BooleanArray::from(self.is_present[side].clone()))?)?)
    }

    /// The value columns, with nulls where a result has no row of the side.
    fn decode_values(&self, side: usize) -> Result<Vec<ArrayRef>> {
        let Some(rows) = &self.values[side] else { return Ok(Vec::new()) };
        let columns = self.encoding.sides[side].value_codec.decode(rows)?;
        if rows.len() == self.len() {
            return Ok(columns);
        }
        if rows.len() == 0 {
            let nulls = |column: &ArrayRef| new_null_array(column.data_type(), self.len());
            return Ok(columns.iter().map(nulls).collect());
        }
        let mut numbers = 0..;
        let number = |&is_present: &bool| if is_present { numbers.next() } else { None };
        let numbers: UInt32Array = self.is_present[side].iter().map(number).collect();
        columns.iter().map(|column| Ok(take(column, &numbers, None)?)).collect()
    }
}

/// Whether all `flags` are set. Unlike `Iterator::all` it has no early exit, so it compiles to
/// vector instructions.
fn all(flags: &[bool]) -> bool {
    flags.iter().fold(true, |all, &flag| all & flag)
}

fn get_or_try_insert<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    let value = mem::take(slot).map_or_else(make, Ok)?;
    Ok(slot.insert(value))
}
