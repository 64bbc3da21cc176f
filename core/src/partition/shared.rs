//! First-level partitions that sibling operators, on several threads, write and then read together.
//!
//! Each sibling splits its own input in the same way, *publishes* its tape and runs, and arrives at
//! a [barrier](crate::operator::Barrier). Once all have, each *claims* one partition after another,
//! and reads every sibling's run of it. So each partition is read once, by whichever sibling is free.

use core::{mem, task::Waker};

use super::{Partitioner, Rows, SharedRuns};
use crate::{
    block::{Layout, Run, Spill, Tape},
    error::Result,
    memory::{Boxed, Pool, PoolVec, Request, Shared},
    operator::{Barrier, Operator, Party, Spillable},
};

/// One sibling's tape, and its run of each partition. They are empty until it publishes.
struct Written {
    tape: Tape,
    runs: PoolVec<Run>,
}

impl Written {
    /// Its memory is requested through `pool`, so that any sibling may spill for it, and then
    /// charged to `shared`.
    fn boxed(shared: &SharedPartitions, pool: &Pool, spill: &Spill) -> Result<Boxed<Self>> {
        let mut written = Boxed::make(pool, || {
            Ok(Self { runs: PoolVec::filled(pool, shared.fan_out)?, tape: Tape::new(pool, spill)? })
        })?;
        let owner = shared.published.pool();
        written.tape.transfer(owner);
        written.runs.transfer(owner);
        written.transfer(owner);
        Ok(written)
    }
}

#[derive(Default)]
struct Published {
    /// A place for each sibling, so that publishing needs no memory.
    siblings: PoolVec<Boxed<Written>>,
    /// How many partitions have been claimed, and how many of those have been read.
    claimed: usize,
    read: usize,
}

/// A published tape may still be in memory, so the pool must be able to ask for it.
impl Spillable for Published {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        self.siblings.iter_mut().try_for_each(|written| written.tape.evict())
    }
}

pub(crate) struct SharedPartitions {
    published: Operator<Published>,
    pub(crate) fan_out: usize,
    barrier: Barrier,
}

impl SharedPartitions {
    pub(crate) fn new(pool: &Pool, name: &'static str, fan_out: usize) -> Result<Shared<Self>> {
        let reserve = Operator::<Published>::BYTES;
        let published = Operator::new(pool, name, reserve, |_| Ok(Published::default()))?;
        let barrier = Barrier::new(published.pool())?;
        Shared::new(Self { published, fan_out, barrier }, pool)
    }
}

/// One operator's handle of [`SharedPartitions`].
pub(crate) struct Sibling {
    pub(crate) shared: Shared<SharedPartitions>,
    /// Its `holds_rows` is set from this sibling's first claim to the end of its results.
    pub(crate) party: Party,
    number: usize,
    /// Whether it is reading a partition.
    is_reading: bool,
}

impl Sibling {
    /// Its memory is asked for through `pool`, so that any sibling may spill for it. Its party has
    /// yet to be enlisted.
    pub(crate) fn new(
        shared: &Shared<SharedPartitions>,
        pool: &Pool,
        spill: &Spill,
    ) -> Result<Self> {
        let (written, owner) = (Written::boxed(shared, pool, spill)?, shared.published.pool());
        let party = shared.barrier.add_party(owner)?;
        // The inner error is a refusal of this call alone, and must not fail the other siblings.
        let number = shared.published.call(|Published { siblings, .. }| {
            let added = siblings.push_growing(written, owner, Request::Required);
            Ok(added.map(|()| siblings.len() - 1))
        })??;
        Ok(Self { shared: shared.clone(), party, number, is_reading: false })
    }

    /// Publishes the last side of a first split that has ended, and leaves `own` an empty tape.
    pub(crate) fn publish<L: Layout, const SIDES: usize>(
        &mut self,
        own: &mut Partitioner<L, SIDES>,
    ) -> Result<()> {
        self.shared.published.call(|published| {
            let written = &mut *published.siblings[self.number];
            for (run, partition) in written.runs.iter_mut().zip(own.pending.iter()) {
                *run = partition.sides[SIDES - 1].own_run();
            }
            own.pending.truncate(0);
            written.tape.swap_contents(&mut own.tape);
            written.tape.transfer(self.shared.published.pool());
            Ok(())
        })?;
        self.party.arrive();
        Ok(())
    }

    /// Claims the next partition, once the last one has been read, and gives its number and its
    /// bytes. It [waits](Party::wait) until every sibling has published.
    #[inline(never)]
    pub(crate) fn claim(&mut self, waker: Option<&Waker>) -> Result<Option<(usize, Rows)>> {
        self.party.wait(waker)?;
        self.shared.published.call(|Published { siblings, claimed, read }| {
            *read += usize::from(mem::take(&mut self.is_reading));
            if *read == self.shared.fan_out {
                siblings.truncate(0);
            }
            let partition = *claimed;
            if partition == self.shared.fan_out {
                return Ok(None);
            }
            let bytes = siblings.iter().map(|written| written.runs[partition].bytes).sum();
            (*claimed, self.is_reading, self.party.holds_rows) = (partition + 1, true, true);
            Ok(Some((partition, Rows::Shared { partition, bytes })))
        })
    }

    /// Says that all of this sibling's results have been given out.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.party.holds_rows = false;
        self.party.wait(None)
    }
}

impl SharedRuns for Option<Sibling> {
    #[inline(never)]
    fn with_run<R>(
        &self,
        writer: usize,
        partition: usize,
        read: impl FnOnce(Run, &Tape) -> Result<R>,
    ) -> Result<Option<R>> {
        let Some(sibling) = self else { return Ok(None) };
        sibling.shared.published.read(|published| {
            let written = published.siblings.get(writer);
            written.map(|written| read(written.runs[partition], &written.tape)).transpose()
        })
    }
}
