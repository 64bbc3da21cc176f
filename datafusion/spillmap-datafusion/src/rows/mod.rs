//! Arrow columns as rows of bytes, and back.
//!
//! ```text
//!  | a null bit for each nullable column | fixed-width columns | length, bytes | length, bytes | …
//! ```
//!
//! Numbers, dates and booleans have a fixed width, and keep their native bytes. Strings and binaries
//! follow them. Any other type is a binary in Arrow's row format, and a dictionary is its values.
//! A null is zeros, or empty. So equal values give equal bytes, and a row can be a hash key. It
//! cannot be a sort key, since the bytes are not in the values' order.

mod buffer;
mod column;

use std::sync::Arc;

pub(crate) use buffer::{Records, Rows, Widths};
use column::{Column, Plain};
use datafusion::{
    arrow::{
        array::{
            Array, ArrayRef, BinaryViewArray, BinaryViewBuilder, RecordBatch, RecordBatchOptions,
        },
        buffer::{BooleanBuffer, MutableBuffer, NullBuffer},
        datatypes::{DataType, FieldRef, SchemaRef},
    },
    common::internal_err,
    error::Result,
};

/// A length below this is one byte. Any other is this byte, and then 32 bits.
const LONG: u8 = u8::MAX;

/// Calls `function::<WIDTH>`, so that each copy is of a constant size.
macro_rules! with_width {
    ($width:expr, $function:ident $arguments:tt) => {
        match $width {
            1 => $function::<1> $arguments,
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            8 => $function::<8> $arguments,
            16 => $function::<16> $arguments,
            32 => $function::<32> $arguments,
            width => unreachable!("no primitive type has {width} bytes"),
        }
    };
}

/// The encoding of some columns.
pub(crate) struct RowCodec {
    slots: Vec<Slot>,
    /// The bytes of the null bits and the fixed-width columns.
    fixed_bytes: usize,
}

/// Where a column lies in a row.
struct Slot {
    column: Column,
    null_bit: Option<usize>,
    /// Its offset, if it has a fixed width.
    offset: usize,
}

impl RowCodec {
    /// The encoding of columns with these types, and whether each is nullable.
    pub(crate) fn new<'a>(columns: impl IntoIterator<Item = (&'a DataType, bool)>) -> Result<Self> {
        let (mut slots, mut null_bits) = (Vec::new(), 0usize);
        for (data_type, is_nullable) in columns {
            let column = Column::new(data_type)?;
            let null_bit = column.needs_null_bit(is_nullable).then_some(null_bits);
            null_bits += usize::from(null_bit.is_some());
            slots.push(Slot { column, null_bit, offset: 0 });
        }
        let mut fixed_bytes = null_bits.div_ceil(8);
        for slot in &mut slots {
            slot.offset = fixed_bytes;
            fixed_bytes += slot.column.width().unwrap_or(0);
        }
        Ok(Self { slots, fixed_bytes })
    }

    /// The encoding of columns with the types and nullability of `fields`.
    pub(crate) fn of_fields<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> Result<Self> {
        Self::new(fields.into_iter().map(|field| (field.data_type(), field.is_nullable())))
    }

    /// The bytes of every row, if they are all the same.
    pub(crate) fn width(&self) -> Option<usize> {
        self.slots.iter().all(|slot| slot.column.width().is_some()).then_some(self.fixed_bytes)
    }

    /// For each column, its offset if it has a fixed width, and its null bit if it has one.
    pub(crate) fn places(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.slots.iter().map(|slot| (slot.offset, slot.null_bit))
    }

    /// The most rows that can be decoded at once. Only a dictionary with narrow keys limits it.
    pub(crate) fn max_rows(&self) -> usize {
        self.slots.iter().map(|slot| slot.column.max_rows()).min().unwrap_or(usize::MAX)
    }

    /// Replaces the contents of `rows` with the `len` rows of `arrays`. Rows of a fixed width are
    /// padded with zeros to that of `rows`.
    pub(crate) fn encode(&self, arrays: &[ArrayRef], len: usize, rows: &mut Rows) -> Result<()> {
        debug_assert_eq!(arrays.len(), self.slots.len());
        let plain = self.slots.iter().zip(arrays).map(|(slot, array)| slot.column.flatten(array));
        let plain = plain.collect::<Result<Vec<_>>>()?;
        let variable = || plain.iter().filter_map(|(plain, _)| plain.as_variable());
        if let Some(width) = rows.width() {
            debug_assert!(self.width().is_some_and(|needed| needed <= width));
            rows.reset_to_zeros(len);
        } else {
            let mut lengths = vec![self.fixed_bytes; len];
            variable().for_each(|values| add_lengths(values, &mut lengths));
            rows.reset_to_lengths(&lengths);
            let mut positions = rows.positions(self.fixed_bytes);
            variable().for_each(|values| write_variable(values, &mut positions, rows.bytes_mut()));
        }
        for (slot, (plain, nulls)) in self.slots.iter().zip(&plain) {
            if let Plain::Fixed { values, width } = plain {
                with_width!(*width, write_fixed(values, slot.offset, rows));
            }
            if let Some(nulls) = nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
                slot.write_nulls(nulls, rows)?;
            }
        }
        Ok(())
    }

    /// The columns of `rows`, of which there are at most [`max_rows`](Self::max_rows).
    pub(crate) fn decode(&self, rows: &Rows) -> Result<Vec<ArrayRef>> {
        let mut positions =
            self.width().map_or_else(|| rows.positions(self.fixed_bytes), |_| vec![]);
        let decode = |slot: &Slot| {
            let plain = match slot.column.width() {
                Some(width) => {
                    let values = with_width!(width, read_fixed(rows, slot.offset));
                    Plain::Fixed { values: values.into(), width }
                }
                None => Plain::Variable(read_variable(rows.bytes(), &mut positions)?),
            };
            slot.column.restore(plain, slot.read_nulls(rows), rows.len())
        };
        self.slots.iter().map(decode).collect()
    }
}

impl Slot {
    fn write_nulls(&self, nulls: &NullBuffer, rows: &mut Rows) -> Result<()> {
        let Some(bit) = self.null_bit else {
            return internal_err!("a column that is declared non-nullable has nulls");
        };
        let value = self.offset..self.offset + self.column.width().unwrap_or(0);
        for number in (!nulls.inner()).set_indices() {
            let row = rows.row_mut(number);
            row[bit / 8] |= 1 << (bit % 8);
            row[value.clone()].fill(0);
        }
        Ok(())
    }

    fn read_nulls(&self, rows: &Rows) -> Option<NullBuffer> {
        let bit = self.null_bit?;
        let is_valid = |number| rows.row(number)[bit / 8] & 1 << (bit % 8) == 0;
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), is_valid));
        Some(nulls).filter(|nulls| nulls.null_count() > 0)
    }
}

/// A batch of `len` rows. The length is given because a batch may have rows but no columns.
pub(crate) fn new_batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    len: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

fn write_fixed<const WIDTH: usize>(values: &[u8], offset: usize, rows: &mut Rows) {
    rows.zip_mut(values.as_chunks::<WIDTH>().0, |row, value| {
        row[offset..offset + WIDTH].copy_from_slice(value);
    });
}

fn read_fixed<const WIDTH: usize>(rows: &Rows, offset: usize) -> MutableBuffer {
    let mut values = MutableBuffer::from_len_zeroed(rows.len() * WIDTH);
    rows.zip(values.as_chunks_mut::<WIDTH>().0, |row, value| {
        value.copy_from_slice(&row[offset..offset + WIDTH]);
    });
    values
}

fn add_lengths(values: &BinaryViewArray, lengths: &mut [usize]) {
    for (number, (total, len)) in lengths.iter_mut().zip(values.lengths()).enumerate() {
        let len = if values.is_null(number) { 0 } else { len as usize };
        *total += len + if len < LONG.into() { 1 } else { 1 + size_of::<u32>() };
    }
}

/// Writes each value at its position, and moves that past it.
fn write_variable(values: &BinaryViewArray, positions: &mut [usize], bytes: &mut [u8]) {
    for (position, value) in positions.iter_mut().zip(values) {
        let value = value.unwrap_or_default();
        let mut put = |part: &[u8]| {
            bytes[*position..][..part.len()].copy_from_slice(part);
            *position += part.len();
        };
        if value.len() < LONG.into() {
            put(&[value.len() as u8]);
        } else {
            put(&[LONG]);
            put(&(value.len() as u32).to_le_bytes());
        }
        put(value);
    }
}

/// Reads a value at each position, and moves that past it.
fn read_variable(bytes: &[u8], positions: &mut [usize]) -> Result<BinaryViewArray> {
    let mut values = BinaryViewBuilder::with_capacity(positions.len());
    for position in positions {
        let mut take = |len: usize| {
            *position += len;
            &bytes[*position - len..*position]
        };
        let len = match take(1)[0] {
            LONG => u32::from_le_bytes(take(4).as_chunks().0[0]) as usize,
            short => short.into(),
        };
        values.try_append_value(take(len))?;
    }
    Ok(values.finish())
}
