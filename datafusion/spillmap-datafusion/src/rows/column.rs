//! Reduces a column of any type to fixed-width values or to binaries, and restores it.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{
            Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, UInt64Array, make_array,
            new_null_array,
        },
        buffer::{Buffer, NullBuffer},
        compute::cast,
        datatypes::DataType,
        row::{RowConverter, SortField},
    },
    error::Result,
};

/// A column's values in one of the two forms that a row holds.
pub(super) enum Plain {
    Fixed { values: Buffer, width: usize },
    Variable(BinaryViewArray),
}

impl Plain {
    pub(super) fn as_variable(&self) -> Option<&BinaryViewArray> {
        if let Self::Variable(values) = self { Some(values) } else { None }
    }
}

pub(super) struct Column {
    data_type: DataType,
    /// The type of a dictionary's values, or else the column's own.
    value_type: DataType,
    form: Form,
}

enum Form {
    /// Values of this primitive type.
    Primitive(DataType),
    /// Strings or binaries.
    Bytes,
    /// Arrow's row format, which also holds the nulls.
    Nested(RowConverter),
}

impl Column {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let value_type = match data_type {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let form = match value_type {
            DataType::Boolean => Form::Primitive(DataType::UInt8),
            primitive if primitive.is_primitive() => Form::Primitive(primitive.clone()),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Form::Bytes,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Form::Bytes,
            other => Form::Nested(RowConverter::new(vec![SortField::new(other.clone())])?),
        };
        Ok(Self { data_type: data_type.clone(), value_type: value_type.clone(), form })
    }

    pub(super) fn width(&self) -> Option<usize> {
        if let Form::Primitive(stored) = &self.form { stored.primitive_width() } else { None }
    }

    pub(super) fn needs_null_bit(&self, is_nullable: bool) -> bool {
        // A field's nullability says nothing about the values of its dictionary.
        !matches!(self.form, Form::Nested(_)) && (is_nullable || self.data_type != self.value_type)
    }

    /// The most rows that can be decoded at once without overflowing the key type of a dictionary
    /// in the column.
    pub(super) fn max_rows(&self) -> usize {
        max_rows(&self.data_type)
    }

    /// The values of `array`, and its nulls unless the values encode them.
    pub(super) fn flatten(&self, array: &ArrayRef) -> Result<(Plain, Option<NullBuffer>)> {
        let array = match array.as_any_dictionary_opt() {
            Some(_) => cast(array, &self.value_type)?,
            None => Arc::clone(array),
        };
        let variable = |array: &dyn Array| -> Result<_> {
            Ok(Plain::Variable(cast(array, &DataType::BinaryView)?.as_binary_view().clone()))
        };
        Ok(match &self.form {
            Form::Primitive(stored) => {
                let (data, width) = (cast(&array, stored)?.to_data(), self.width().unwrap_or(0));
                let values =
                    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
                (Plain::Fixed { values, width }, array.logical_nulls())
            }
            Form::Bytes => (variable(&array)?, array.logical_nulls()),
            Form::Nested(converter) => {
                (variable(&converter.convert_columns(&[array])?.try_into_binary()?)?, None)
            }
        })
    }

    /// The reverse of [`flatten`](Self::flatten).
    pub(super) fn restore(
        &self,
        plain: Plain,
        nulls: Option<NullBuffer>,
        len: usize,
    ) -> Result<ArrayRef> {
        if len == 0 {
            return Ok(new_null_array(&self.data_type, 0));
        }
        let values = match (&self.form, plain) {
            (Form::Primitive(stored), Plain::Fixed { values, .. }) => {
                let data = ArrayData::builder(stored.clone()).len(len).add_buffer(values);
                make_array(data.nulls(nulls).build()?)
            }
            (Form::Nested(converter), Plain::Variable(rows)) => {
                let parser = converter.parser();
                let rows = rows.bytes_iter().map(|row| parser.parse(row));
                converter.convert_rows(rows)?.swap_remove(0)
            }
            (_, Plain::Variable(values)) if nulls.is_none() => Arc::new(values),
            (_, Plain::Variable(values)) => {
                let (views, buffers, _) = values.into_parts();
                Arc::new(BinaryViewArray::try_new(views, buffers, nulls)?)
            }
            (_, Plain::Fixed { .. }) => unreachable!("only primitives have a fixed width"),
        };
        let values = cast(&values, &self.value_type)?;
        match &self.data_type {
            // Arrow can cast only some value types to a dictionary.
            DataType::Dictionary(key_type, _) => {
                cast(&values, &self.data_type).or_else(|_| self.one_key_each(key_type, &values))
            }
            _ => Ok(values),
        }
    }

    /// A dictionary in which each of `values` has a key of its own.
    fn one_key_each(&self, key_type: &DataType, values: &ArrayRef) -> Result<ArrayRef> {
        let keys = UInt64Array::new((0..values.len() as u64).collect(), values.logical_nulls());
        let keys = cast(&keys, key_type)?.to_data().into_builder();
        let data = keys.data_type(self.data_type.clone()).child_data(vec![values.to_data()]);
        Ok(make_array(data.build()?))
    }
}

fn max_rows(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(keys, _) => match **keys {
            DataType::Int8 | DataType::UInt8 => i8::MAX as usize,
            DataType::Int16 | DataType::UInt16 => i16::MAX as usize,
            _ => usize::MAX,
        },
        DataType::RunEndEncoded(ends, _) if *ends.data_type() == DataType::Int16 => {
            i16::MAX as usize
        }
        DataType::Struct(fields) => {
            fields.iter().map(|field| max_rows(field.data_type())).min().unwrap_or(usize::MAX)
        }
        // A single list can use up all the keys of its items' dictionary, so decode one row at a
        // time.
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _)
            if max_rows(item.data_type()) < usize::MAX =>
        {
            1
        }
        _ => usize::MAX,
    }
}
