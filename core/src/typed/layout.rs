//! The row layouts, and the fastest way into an operator of each.

use super::encoding::Width;
use crate::{
    aggregate::{Aggregator, AggregatorLayout, Combiner},
    block::{Fixed, Frame, Variable},
    bytes::column,
    error::BatchError,
    join::JoinableLayout,
    map::DefaultHasher,
    sort::Sorter,
    spill_map::SpillMapLayout,
};

/// Some encoded rows.
pub trait Rows<'a>: Iterator<Item = (&'a [u8], &'a [u8])> {
    /// Whether the rows lie in columns.
    const ARE_COLUMNS: bool;
    /// The width of their values.
    type ValueWidth: Width;

    /// The number of rows that lie in columns, and the bytes of the two columns.
    fn columns(&self) -> (usize, &'a [u8], &'a [u8]);
}

/// [`Variable`] or [`Fixed`].
#[expect(private_bounds, reason = "it sums up those traits")]
pub trait RowLayout: AggregatorLayout + JoinableLayout + SpillMapLayout {
    /// Pushes `rows` to an aggregator.
    #[inline(always)]
    fn aggregate<'a, C: Combiner>(
        aggregator: &mut Aggregator<C, DefaultHasher, Self>,
        rows: impl Rows<'a>,
    ) -> Result<(), BatchError> {
        aggregator.push_batch(rows)
    }

    /// Pushes `rows` to a sorter.
    #[inline(always)]
    fn sort<'a>(sorter: &mut Sorter<Self>, rows: impl Rows<'a>) -> Result<(), BatchError> {
        sorter.push_batch(rows)
    }
}

impl RowLayout for Variable {}

impl<const KEY: usize, const VALUE: usize> RowLayout for Fixed<KEY, VALUE> {
    #[inline(always)]
    fn aggregate<'a, C: Combiner>(
        aggregator: &mut Aggregator<C, DefaultHasher, Self>,
        rows: impl Rows<'a>,
    ) -> Result<(), BatchError> {
        push_to_fixed(aggregator, rows)
    }

    #[inline(always)]
    fn sort<'a>(sorter: &mut Sorter<Self>, rows: impl Rows<'a>) -> Result<(), BatchError> {
        let (count, keys, values) = rows.columns();
        sorter.push_columns(column(keys, count), column(values, count))
    }
}

/// Values need not have the width of the states, nor any fixed one.
#[inline(always)]
fn push_to_fixed<'a, C: Combiner, R: Rows<'a>, const KEY: usize, const STATE: usize>(
    aggregator: &mut Aggregator<C, DefaultHasher, Fixed<KEY, STATE>>,
    rows: R,
) -> Result<(), BatchError> {
    if const { !R::ARE_COLUMNS } {
        return aggregator.push_batch(rows);
    }
    let (count, keys, values) = rows.columns();
    let (keys, values) = (column::<KEY>(keys, count), R::ValueWidth::column(values, count));
    aggregator.push_rows(count, count, |row| Frame::new(&keys[row], values[row].as_ref()))
}
