//! An aggregator of any layout and hasher behind one type, so that its driver is compiled once.

use std::{any::Any, task::Waker};

use spillmap::{Aggregator, BatchError, Error, Fixed, Groups, KeyHasher, Step, Variable};

use crate::{Pair, folds::AnyCombiner, read_ahead::Job};

pub(crate) trait AnyAggregator {
    fn push(&mut self, key: &[u8], value: &[u8], is_state: bool) -> Result<(), Error>;
    /// Pushes at least the first of `rows` in one call, and says how many.
    fn push_some(&mut self, rows: &[Pair]) -> Result<usize, BatchError>;
    fn sibling(&mut self) -> Result<Box<dyn AnyAggregator>, Error>;
    fn finish(self: Box<Self>, is_sorted: bool) -> Result<Box<dyn AnyGroups>, Error>;
}

type Group<'a> = (&'a [u8], &'a [u8]);

pub(crate) trait AnyGroups: Any {
    fn next_record(&mut self) -> Result<Option<Group<'_>>, Error>;
    fn step(&mut self, bytes: usize) -> Result<Step, Error>;
    fn merge(self: Box<Self>, others: Vec<Box<dyn AnyGroups>>)
    -> Result<Box<dyn AnyGroups>, Error>;
    fn read_ahead(&self) -> Job;
}

macro_rules! implement {
    ($layout:ty, [$($generics:tt)*], $push_some:ident) => {
        impl<H: KeyHasher + Clone + Send + 'static, $($generics)*> AnyAggregator for Aggregator<AnyCombiner, H, $layout> {
            fn push(&mut self, key: &[u8], value: &[u8], is_state: bool) -> Result<(), Error> {
                if is_state { self.push_state(key, value) } else { self.push(key, value) }
            }

            fn push_some(&mut self, rows: &[Pair]) -> Result<usize, BatchError> {
                $push_some(self, rows).unwrap_or_else(|| {
                    self.push_batch(rows.iter().map(|(key, value)| (key, value))).map(|()| rows.len())
                })
            }

            fn sibling(&mut self) -> Result<Box<dyn AnyAggregator>, Error> {
                Ok(Box::new(self.sibling()?))
            }

            fn finish(self: Box<Self>, is_sorted: bool) -> Result<Box<dyn AnyGroups>, Error> {
                Ok(Box::new(if is_sorted { self.finish_sorted() } else { (*self).finish() }?))
            }
        }

        impl<H: KeyHasher + Send + 'static, $($generics)*> AnyGroups for Groups<AnyCombiner, H, $layout> {
            fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>, Error> {
                self.next_record()
            }

            fn step(&mut self, bytes: usize) -> Result<Step, Error> {
                self.step(bytes, Waker::noop())
            }

            fn merge(self: Box<Self>, others: Vec<Box<dyn AnyGroups>>) -> Result<Box<dyn AnyGroups>, Error> {
                let others = others.into_iter().map(|other| *(other as Box<dyn Any>).downcast().unwrap());
                Ok(Box::new(Groups::merge(others.chain([*self]))?))
            }

            fn read_ahead(&self) -> Job {
                Box::pin(self.read_ahead())
            }
        }
    };
}

implement!(Variable, [], no_columns);
implement!(Fixed<KEY, STATE>, [const KEY: usize, const STATE: usize], as_columns);

fn no_columns<A>(_: &mut A, _: &[Pair]) -> Option<Result<usize, BatchError>> {
    None
}

/// Pushes the first rows as columns, as far as their values have 8 bytes. A quarter of all batches
/// are left to `push_batch`.
fn as_columns<H: KeyHasher + Send + 'static, const KEY: usize, const STATE: usize>(
    aggregator: &mut Aggregator<AnyCombiner, H, Fixed<KEY, STATE>>,
    rows: &[Pair],
) -> Option<Result<usize, BatchError>> {
    let arrays = |(key, value): &Pair| Some((*key.as_array()?, *value.as_array()?));
    let (keys, values): (Vec<[u8; KEY]>, Vec<[u8; 8]>) = rows.iter().map_while(arrays).unzip();
    let has_columns = !keys.is_empty() && !rows.len().is_multiple_of(4);
    has_columns.then(|| aggregator.push_columns(&keys, &values).map(|()| keys.len()))
}
