//! One interface to spillmap's join in its variable layout and in a few fixed ones.

use std::task::Waker;

use spillmap::{
    Answer, ColumnAnswer, DefaultHasher, Error, Fixed, Join, JoinBuilder, Matches, Probe,
    Remaining, Row, Step, Usage,
};

use super::results::Results;
use crate::rows::{Records, Widths};

/// The work between two chances to yield.
const STEP_BYTES: usize = 64 << 10;

type NewJoin = fn(JoinBuilder<'_>) -> Result<Box<dyn AnyJoin>, Error>;

/// The fixed layouts, narrowest first. Each compiles another copy of the join, so there are few.
const FIXED: [((usize, usize), NewJoin); 5] =
    [fixed::<8, 0>(), fixed::<8, 8>(), fixed::<16, 8>(), fixed::<8, 32>(), fixed::<16, 32>()];

const fn fixed<const KEY: usize, const VALUE: usize>() -> ((usize, usize), NewJoin) {
    ((KEY, VALUE), |options| Ok(Box::new(options.fixed_width::<KEY, VALUE>().build()?)))
}

/// The narrowest layout that holds rows of these widths, and how to make a join in it.
pub(super) fn choose(needed: Widths) -> (Widths, NewJoin) {
    let holds = |(key, value)| needed.is_some_and(|needed| needed.0 <= key && needed.1 <= value);
    match FIXED.into_iter().find(|&(widths, _)| holds(widths)) {
        Some((widths, new)) => (Some(widths), new),
        None => (None, |options| Ok(Box::new(options.build()?))),
    }
}

/// A [`Join`].
pub(super) trait AnyJoin: Send {
    fn push(&mut self, records: &Records) -> Result<(), Error>;

    fn evict(&mut self) -> Result<(), Error>;

    fn finish(self: Box<Self>) -> Result<Box<dyn AnyProbe>, Error>;
}

/// A [`Probe`].
pub(super) trait AnyProbe: Send {
    fn sibling(&self) -> Result<Box<dyn AnyProbe>, Error>;

    fn matches<'a>(&'a mut self, records: &'a Records) -> Box<dyn Cursor + 'a>;

    fn finish(self: Box<Self>) -> Result<Box<dyn Cursor>, Error>;
}

/// A [`Matches`] or a [`Remaining`].
pub(super) trait Cursor: Send {
    fn step(&mut self) -> Result<Step, Error>;

    /// Moves what is ready to `results`. Returns `false` at the end.
    fn next(&mut self, results: &mut Results) -> Result<bool, Error>;

    fn usage(&self) -> Usage;

    /// Adds results until they are full, or a step has found none. Returns `false` at the end.
    fn fill(&mut self, results: &mut Results) -> Result<bool, Error> {
        while !results.is_full() && self.step()? == Step::Ready {
            if !self.next(results)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The methods that are the same in all layouts. This is a macro because spillmap does not export
/// the trait that generic code would need as a bound.
macro_rules! common_methods {
    (AnyJoin) => {
        fn evict(&mut self) -> Result<(), Error> {
            Self::evict(self)
        }

        fn finish(self: Box<Self>) -> Result<Box<dyn AnyProbe>, Error> {
            Ok(Box::new(Self::finish(*self)?))
        }
    };
    (AnyProbe) => {
        fn sibling(&self) -> Result<Box<dyn AnyProbe>, Error> {
            Ok(Box::new(Self::sibling(self)?))
        }

        fn finish(self: Box<Self>) -> Result<Box<dyn Cursor>, Error> {
            Ok(Box::new(Self::finish(*self)?))
        }
    };
    (Cursor) => {
        fn step(&mut self) -> Result<Step, Error> {
            // The waker is never needed. Only the cursors of `Join::sibling` wait for each other,
            // and this crate uses `Probe::sibling`.
            Self::step(self, STEP_BYTES, Waker::noop())
        }

        fn usage(&self) -> Usage {
            Self::usage(self)
        }
    };
}

#[inline]
fn push_row(results: &mut Results, row: Row<'_>) {
    results.push(row.key(), [row.build(), row.probe()], row.is_matched());
}

impl AnyJoin for Join {
    common_methods!(AnyJoin);

    fn push(&mut self, records: &Records) -> Result<(), Error> {
        Ok(self.push_batch(records.iter())?)
    }
}

impl AnyProbe for Probe {
    common_methods!(AnyProbe);

    fn matches<'a>(&'a mut self, records: &'a Records) -> Box<dyn Cursor + 'a> {
        Box::new(Self::matches(self, records.iter()))
    }
}

impl<'a, I: Iterator<Item = (&'a [u8], &'a [u8])> + Send> Cursor for Matches<'_, I> {
    common_methods!(Cursor);

    #[inline]
    fn next(&mut self, results: &mut Results) -> Result<bool, Error> {
        match self.next_answer()? {
            Some(Answer::Row(row)) => push_row(results, row),
            Some(Answer::Deferred(_)) => {}
            None => return Ok(false),
        }
        Ok(true)
    }
}

impl Cursor for Remaining {
    common_methods!(Cursor);

    #[inline]
    fn next(&mut self, results: &mut Results) -> Result<bool, Error> {
        Ok(self.next_row()?.map(|row| push_row(results, row)).is_some())
    }
}

impl<const KEY: usize, const VALUE: usize> AnyJoin for Join<DefaultHasher, Fixed<KEY, VALUE>> {
    common_methods!(AnyJoin);

    fn push(&mut self, records: &Records) -> Result<(), Error> {
        Ok(self.push_columns(records.keys.as_column(), records.values.as_column())?)
    }
}

impl<const KEY: usize, const VALUE: usize> AnyProbe for Probe<DefaultHasher, Fixed<KEY, VALUE>> {
    common_methods!(AnyProbe);

    fn matches<'a>(&'a mut self, records: &'a Records) -> Box<dyn Cursor + 'a> {
        let rows = records.keys.as_column::<KEY>().iter().zip(records.values.as_column::<VALUE>());
        Box::new(Self::matches(self, rows))
    }
}

impl<'a, I, const KEY: usize, const VALUE: usize> Cursor
    for Matches<'_, I, DefaultHasher, Fixed<KEY, VALUE>>
where
    I: Iterator<Item = (&'a [u8; KEY], &'a [u8; VALUE])> + Send,
{
    common_methods!(Cursor);

    fn next(&mut self, results: &mut Results) -> Result<bool, Error> {
        match self.next_columns()? {
            Some(ColumnAnswer::Rows(columns)) => results.push_columns(columns),
            Some(ColumnAnswer::Deferred(_)) => {}
            None => return Ok(false),
        }
        Ok(true)
    }
}

impl<const KEY: usize, const VALUE: usize> Cursor for Remaining<DefaultHasher, Fixed<KEY, VALUE>> {
    common_methods!(Cursor);

    fn next(&mut self, results: &mut Results) -> Result<bool, Error> {
        Ok(self.next_columns()?.map(|columns| results.push_columns(columns)).is_some())
    }
}
