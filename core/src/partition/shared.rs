//! First-level partitions that sibling operators, on several threads, write and then read together.
//!
//! Each sibling splits its own input in the same way, and *publishes* its tape and runs. Once all
//! have, each *claims* one partition after another, and reads every sibling's run of it. So each
//! partition is read once, by whichever sibling is free.
//!
//! A sibling that is dropped before it has published, or before it has given out what it claimed,
//! takes rows with it. The others then fail with [`Error::Abandoned`], or with the store's error if
//! that is why it was dropped.

use core::{mem, task::Waker};

use super::{Partitioner, Rows, SharedRuns};
use crate::{
    block::{Layout, Run, Spill, Tape},
    error::{Error, Result},
    memory::{Boxed, Guarded, Pool, PoolLock, PoolVec, Request, Shared},
    operator::{Operator, Spillable},
};

/// One sibling's tape, and its run of each partition.
struct Written {
    tape: Tape,
    runs: PoolVec<Run>,
}

impl Written {
    /// It is asked for through `pool`, and then charged to `shared`.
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
    /// A place for each sibling, which is `None` until it has published.
    siblings: PoolVec<Option<Boxed<Written>>>,
    /// How many partitions have been claimed, and how many of those have been read.
    claimed: usize,
    read: usize,
}

/// Tapes whose rows fit are held in memory, so what is published is a consumer of its own.
impl Spillable for Published {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        self.siblings.iter_mut().flatten().try_for_each(|written| written.tape.evict())
    }
}

pub(crate) struct SharedPartitions {
    published: Operator<Published>,
    pub(crate) fan_out: usize,
    /// What the others fail with, once a sibling has taken rows with it.
    failure: Guarded<Option<Error>, PoolLock>,
    /// A place for each sibling that waits for the others. It is not in the cell, since a sibling
    /// can be dropped inside a reclaim, where no cell may be waited for.
    wakers: Guarded<PoolVec<Option<Waker>>, PoolLock>,
}

impl SharedPartitions {
    pub(crate) fn new(pool: &Pool, name: &'static str, fan_out: usize) -> Result<Shared<Self>> {
        let reserve = Operator::<Published>::BYTES;
        let published = Operator::new(pool, name, reserve, |_| Ok(Published::default()))?;
        let (failure, wakers) = (pool.guard(None), pool.guard(PoolVec::default()));
        Shared::new(Self { published, fan_out, failure, wakers }, pool)
    }

    /// Adds a place for one more sibling, and returns its number.
    fn add_sibling(&self, siblings: &mut PoolVec<Option<Boxed<Written>>>) -> Result<usize> {
        let (owner, number) = (self.published.pool(), siblings.len());
        let longer = PoolVec::with_capacity(owner, number + 1, Request::Required)?;
        siblings.push_growing(None, owner, Request::Required)?;
        let _shorter = self.wakers.with(|wakers| (wakers.move_into(longer), wakers.push(None)));
        Ok(number)
    }

    fn wake_all(&self) {
        for number in 0..self.wakers.with(|wakers| wakers.len()) {
            self.wakers.with(|wakers| wakers[number].take()).into_iter().for_each(Waker::wake);
        }
    }

    fn check(&self) -> Result<()> {
        self.failure.with(|failure| *failure).map_or(Ok(()), Err)
    }
}

/// One operator's handle of [`SharedPartitions`].
pub(crate) struct Sibling {
    pub(crate) shared: Shared<SharedPartitions>,
    number: usize,
    /// Allocated in advance, so that publishing cannot be refused. `None` afterwards.
    unpublished: Option<Boxed<Written>>,
    /// Whether it is reading a partition.
    is_reading: bool,
    /// Whether it has claimed any partition, and not yet reached the end of its results.
    has_claims: bool,
}

impl Sibling {
    /// Its memory is asked for through `pool`, so that any sibling may spill for it.
    pub(crate) fn new(
        shared: &Shared<SharedPartitions>,
        pool: &Pool,
        spill: &Spill,
    ) -> Result<Self> {
        let written = Written::boxed(shared, pool, spill)?;
        // The inner error is a refusal of this call alone, and must not fail the other siblings.
        let number = shared
            .published
            .call(|published| Ok(shared.add_sibling(&mut published.siblings)))??;
        let (shared, unpublished) = (shared.clone(), Some(written));
        Ok(Self { shared, number, unpublished, is_reading: false, has_claims: false })
    }

    /// Publishes the partitions of a first split that has ended, and leaves `own` an empty tape.
    pub(crate) fn publish<L: Layout>(&mut self, own: &mut Partitioner<L, 1>) -> Result<()> {
        self.shared.published.call(|published| {
            published.siblings[self.number] = self.unpublished.take().map(|mut written| {
                (0..).zip(written.runs.iter_mut()).for_each(|(number, run)| *run = own.run(number));
                own.pending.truncate(0);
                mem::swap(&mut own.tape, &mut written.tape);
                written.tape.transfer(self.shared.published.pool());
                written
            });
            Ok(())
        })?;
        self.shared.wake_all();
        Ok(())
    }

    /// Claims the next partition, once the last one has been read. It is [`Error::WouldBlock`] until
    /// every sibling has published, and `waker` is woken when that may have changed.
    #[inline(never)]
    pub(crate) fn claim(&mut self, waker: Option<&Waker>) -> Result<Option<Rows>> {
        // The waker is in place before the look, so a sibling that publishes in between finds it.
        if let Some(waker) = waker.filter(|_| !self.has_claims).cloned() {
            let _earlier = self.shared.wakers.with(|wakers| wakers[self.number].replace(waker));
        }
        self.shared.check()?;
        self.shared.published.call(|Published { siblings, claimed, read }| {
            *read += usize::from(mem::take(&mut self.is_reading));
            if *read == self.shared.fan_out {
                siblings.truncate(0);
            }
            let (partition, mut bytes) = (*claimed, 0);
            if partition == self.shared.fan_out {
                return Ok(None);
            }
            for written in siblings.iter() {
                bytes += written.as_ref().ok_or(Error::WouldBlock)?.runs[partition].bytes;
            }
            (*claimed, self.is_reading, self.has_claims) = (partition + 1, true, true);
            Ok(Some(Rows::Shared { partition, bytes }))
        })
    }

    /// Passes on a failure of the store, which is as much the others' as this sibling's.
    pub(crate) fn note_failure(&self, error: Error) {
        use Error::{BlockCorrupt, StoreFailed, StoreFull, UnsupportedVersion};
        if let StoreFailed { .. }
        | StoreFull { .. }
        | BlockCorrupt { .. }
        | UnsupportedVersion { .. } = error
        {
            self.abandon(error);
        }
    }

    /// Fails the others with `error`, if this sibling has rows that they need.
    fn abandon(&self, error: Error) {
        if self.unpublished.is_some() || self.has_claims {
            self.shared.failure.with(|failure| *failure = failure.or(Some(error)));
            self.shared.wake_all();
        }
    }

    /// Says that all of this sibling's results have been given out.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.has_claims = false;
        self.shared.check()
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
            let written = published.siblings.get(writer).and_then(Option::as_ref);
            written.map(|written| read(written.runs[partition], &written.tape)).transpose()
        })
    }
}

impl Drop for Sibling {
    fn drop(&mut self) {
        self.abandon(Error::Abandoned);
    }
}
