//! Chooses the aggregator's row layout.

use std::task::Waker;

use spillmap::{Aggregator, DefaultHasher, Error, Fixed, Groups, Step};

use super::{Aggregate, states::MergeStates};
use crate::{
    blocking::{Sink, Source},
    node::Operator,
    resources::Workspace,
    rows::{Records, Widths},
};

/// Makes an aggregator for keys and states of these `widths`, if both are fixed.
///
/// They are padded to the first layout that holds them. Each layout is a copy of the aggregator's
/// code, so there are few: one or two 64-bit keys, with a count, a sum or an average.
pub(super) fn open(
    workspace: &Workspace,
    combiner: MergeStates,
    widths: Widths,
) -> Result<(Box<dyn Sink>, Records), Error> {
    let builder = Aggregator::builder(workspace.pool(), workspace.spill(), combiner);
    let builder = builder.name(Aggregate::NAME);
    Ok(match widths {
        Some((1..=8, ..=8)) => fixed(builder.fixed_width::<8, 8>().build()?),
        Some((1..=8, ..=24)) => fixed(builder.fixed_width::<8, 24>().build()?),
        Some((1..=16, ..=16)) => fixed(builder.fixed_width::<16, 16>().build()?),
        Some((1..=20, ..=28)) => fixed(builder.fixed_width::<20, 28>().build()?),
        _ => (Box::new(builder.build()?), Records::new(None)),
    })
}

fn fixed<const KEY: usize, const STATE: usize>(
    aggregator: Aggregator<MergeStates, DefaultHasher, Fixed<KEY, STATE>>,
) -> (Box<dyn Sink>, Records) {
    (Box::new(aggregator), Records::new(Some((KEY, STATE))))
}

impl Sink for Aggregator<MergeStates> {
    fn push(&mut self, records: &Records) -> Result<(), Error> {
        Ok(self.push_state_batch(records.iter())?)
    }

    fn evict(&mut self) -> Result<(), Error> {
        Aggregator::evict(self)
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(Aggregator::finish(*self)?))
    }
}

impl Source for Groups<MergeStates> {
    fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step, Error> {
        Groups::step(self, bytes, waker)
    }

    fn take(&mut self, records: &mut Records) -> Result<bool, Error> {
        Ok(self.next_record()?.map(|group| records.push(group)).is_some())
    }
}

impl<const KEY: usize, const STATE: usize> Sink
    for Aggregator<MergeStates, DefaultHasher, Fixed<KEY, STATE>>
{
    fn push(&mut self, records: &Records) -> Result<(), Error> {
        Ok(self.push_state_columns(records.keys.as_column(), records.values.as_column())?)
    }

    fn evict(&mut self) -> Result<(), Error> {
        Aggregator::evict(self)
    }

    fn finish(self: Box<Self>) -> Result<Box<dyn Source>, Error> {
        Ok(Box::new(Aggregator::finish(*self)?))
    }
}

impl<const KEY: usize, const STATE: usize> Source
    for Groups<MergeStates, DefaultHasher, Fixed<KEY, STATE>>
{
    fn step(&mut self, bytes: usize, waker: &Waker) -> Result<Step, Error> {
        Groups::step(self, bytes, waker)
    }

    fn take(&mut self, records: &mut Records) -> Result<bool, Error> {
        let Some((keys, states)) = self.next_columns()? else { return Ok(false) };
        records.keys.push_column(keys);
        records.values.push_column(states);
        Ok(true)
    }
}
