//! The combiner, which merges two states of a group in their [encoded form](crate::rows).
//!
//! Every state column of a covered function is one number. It is merged by adding, or by keeping the
//! least or the greatest. A null stands for no rows.

use datafusion::arrow::{
    array::ArrowNativeTypeOp,
    datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float16Type, i256},
};
use spillmap::combine::{CombineError, Combiner, State};

use crate::rows::RowCodec;

/// How two numbers of a state column are merged.
#[derive(Clone, Copy)]
pub(super) enum Merge {
    Add,
    Least,
    Greatest,
}

/// Merges the number at the start of the second slice into that at the start of the first.
type Fold = fn(&mut [u8], &[u8]);

/// One state column.
#[derive(Clone)]
struct Slot {
    offset: usize,
    width: usize,
    /// The byte that has the column's null bit, and that bit's mask. The mask is 0 if the column is
    /// not nullable.
    null_byte: usize,
    null_mask: u8,
    fold: Fold,
}

#[derive(Clone)]
pub(super) struct MergeStates(Box<[Slot]>);

impl MergeStates {
    /// The combiner of the `columns` that `codec` encodes, if they are all numbers.
    pub(super) fn new<'a>(
        codec: &RowCodec,
        columns: impl Iterator<Item = (&'a FieldRef, Merge)>,
    ) -> Option<Self> {
        let slots = columns.zip(codec.places()).map(|((field, merge), (offset, null_bit))| {
            let (null_byte, null_mask) = null_bit.map_or((0, 0), |bit| (bit / 8, 1 << (bit % 8)));
            let width = field.data_type().primitive_width()?;
            Some(Slot {
                offset,
                width,
                null_byte,
                null_mask,
                fold: fold(field.data_type(), merge)?,
            })
        });
        slots.collect::<Option<_>>().map(Self)
    }
}

/// Rows come in as states already, so a value is treated as one.
impl Combiner for MergeStates {
    #[inline]
    fn init(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        state.set(value)
    }

    #[inline]
    fn update(&self, state: &mut State<'_>, value: &[u8]) -> Result<(), CombineError> {
        self.merge(state, value)
    }

    #[inline]
    fn merge(&self, state: &mut State<'_>, later: &[u8]) -> Result<(), CombineError> {
        let state = &mut **state;
        for &Slot { offset, width, null_byte, null_mask, fold } in &self.0 {
            if later[null_byte] & null_mask != 0 {
                continue;
            }
            if state[null_byte] & null_mask == 0 {
                fold(&mut state[offset..], &later[offset..]);
            } else {
                state[null_byte] &= !null_mask;
                state[offset..][..width].copy_from_slice(&later[offset..][..width]);
            }
        }
        Ok(())
    }
}

fn fold(data_type: &DataType, merge: Merge) -> Option<Fold> {
    use DataType::*;

    // As in DataFusion, sums wrap, and a comparison with NaN keeps the later number.
    macro_rules! of {
        ($number:ty) => {
            match merge {
                Merge::Add => of!($number, |a, b| ArrowNativeTypeOp::add_wrapping(a, b)),
                Merge::Least => of!($number, |a, b| if a <= b { a } else { b }),
                Merge::Greatest => of!($number, |a, b| if a >= b { a } else { b }),
            }
        };
        ($number:ty, |$a:ident, $b:ident| $merged:expr) => {
            |state: &mut [u8], later: &[u8]| {
                let read = |bytes: &[u8]| <$number>::from_le_bytes(bytes.as_chunks().0[0]);
                let ($a, $b) = (read(state), read(later));
                state[..size_of::<$number>()].copy_from_slice(&$merged.to_le_bytes());
            }
        };
    }

    Some(match data_type {
        // Encoded numbers have the machine's byte order, and `i256` can be read only as little-endian.
        _ if cfg!(target_endian = "big") => return None,
        Int8 => of!(i8),
        Int16 => of!(i16),
        Int32 | Decimal32(..) | Date32 | Time32(_) => of!(i32),
        Int64 | Decimal64(..) | Date64 | Time64(_) | Timestamp(..) | Duration(_) => of!(i64),
        Decimal128(..) => of!(i128),
        Decimal256(..) => of!(i256),
        UInt8 => of!(u8),
        UInt16 => of!(u16),
        UInt32 => of!(u32),
        UInt64 => of!(u64),
        Float16 => of!(<Float16Type as ArrowPrimitiveType>::Native),
        Float32 => of!(f32),
        Float64 => of!(f64),
        _ => return None,
    })
}
