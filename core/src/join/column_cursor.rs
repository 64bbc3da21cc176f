//! The calls of a fixed-width join that take probe rows as columns, and give results as columns.

use core::{iter::Zip, slice::Iter};

use super::{
    batch::Batch,
    build::JoinHasher,
    columns::RowColumns,
    cursor::{Joined, Matches, Remaining},
    probe::Probe,
};
use crate::{
    block::Fixed,
    error::{Result, check_width},
};

/// An [`Answer`](crate::Answer) for many results at once, from probe rows that were given as
/// columns.
///
/// It is exhaustive, so that a `match` must say what it does about deferred rows.
#[derive(Clone, Copy, Debug)]
pub enum ColumnAnswer<'a, const KEY: usize, const VALUE: usize> {
    /// Some results.
    Rows(RowColumns<'a, KEY, VALUE>),
    /// This many of the rows went to the store, and only [`Probe::finish`] gives their results. It
    /// comes last, and only if there are any.
    Deferred(u64),
}

/// The rows of two columns.
type Rows<'a, const KEY: usize, const VALUE: usize> =
    Zip<Iter<'a, [u8; KEY]>, Iter<'a, [u8; VALUE]>>;

impl<H: JoinHasher, const KEY: usize, const VALUE: usize> Probe<H, Fixed<KEY, VALUE>> {
    /// As [`matches`](Self::matches), for each of `keys` with the value at the same position.
    ///
    /// ```
    /// use spillmap::{ColumnAnswer, Join, JoinKind};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
    /// let column: Vec<_> = (0..100_000).map(u64::to_le_bytes).collect();
    /// let mut join = Join::builder(&pool, &spill, JoinKind::Inner).fixed_width::<8, 8>().build()?;
    /// join.push_columns(&column, &column)?;
    ///
    /// let (mut probe, mut pairs) = (join.finish()?, 0);
    /// for keys in column.chunks(8192) {
    ///     let mut matches = probe.matches_columns(keys, keys)?;
    ///     while let Some(answer) = matches.next_columns()? {
    ///         match answer {
    ///             ColumnAnswer::Rows(rows) => pairs += rows.keys().len(),
    ///             ColumnAnswer::Deferred(_) => {} // `finish` answers these.
    ///         }
    ///     }
    /// }
    /// let mut remaining = probe.finish()?;
    /// while let Some(rows) = remaining.next_columns()? {
    ///     pairs += rows.keys().len();
    /// }
    /// assert_eq!(pairs, 100_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`WrongWidth`](crate::Error::WrongWidth) if the columns differ in length. No row is taken.
    pub fn matches_columns<'a>(
        &mut self,
        keys: &'a [[u8; KEY]],
        values: &'a [[u8; VALUE]],
    ) -> Result<Matches<'_, Rows<'a, KEY, VALUE>, H, Fixed<KEY, VALUE>>> {
        check_width(values.len(), keys.len())?;
        Ok(self.matches(keys.iter().zip(values)))
    }
}

impl<I, K, V, H, const KEY: usize, const VALUE: usize> Matches<'_, I, H, Fixed<KEY, VALUE>>
where
    I: Iterator<Item = (K, V)>,
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    H: JoinHasher,
{
    /// As [`next_answer`](Self::next_answer), for as many results as are at hand.
    ///
    /// # Errors
    ///
    /// As [`Joined::next_row`].
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<ColumnAnswer<'_, KEY, VALUE>>> {
        Ok(match self.seek()? {
            Ok(batch) => batch.take_columns().map(ColumnAnswer::Rows),
            Err(deferred) => (deferred > 0).then_some(ColumnAnswer::Deferred(deferred)),
        })
    }
}

impl<I, K, V, H, const KEY: usize, const VALUE: usize> Joined<I, H, Fixed<KEY, VALUE>>
where
    I: Iterator<Item = (K, V)>,
    K: AsRef<[u8]>,
    V: AsRef<[u8]>,
    H: JoinHasher,
{
    /// As many results as are at hand, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As [`next_row`](Self::next_row).
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<RowColumns<'_, KEY, VALUE>>> {
        Ok(self.seek()?.and_then(Batch::take_columns))
    }
}

impl<H: JoinHasher, const KEY: usize, const VALUE: usize> Remaining<H, Fixed<KEY, VALUE>> {
    /// As many results as are at hand, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As [`next_row`](Self::next_row).
    #[inline]
    pub fn next_columns(&mut self) -> Result<Option<RowColumns<'_, KEY, VALUE>>> {
        Ok(self.seek()?.and_then(Batch::take_columns))
    }
}
