//! Joins on several threads that build one build side, and whose probes finish together.
//!
//! Siblings meet at two [barriers](crate::operator::Barrier): when their build rows have ended, and
//! when their probe rows have. They read each other's runs, so they all have one fixed sizing.

use super::{
    batch::Batch,
    build::{BuildSide, JoinHasher, SharedJoin, Tally},
    join::Join,
    layout::JoinLayout,
    probe::Probe,
    router::{Entry, ShardRanges},
    table::BuildTable,
};
use crate::{
    block::FrameBuffer,
    error::{Failure, Result},
    map::Prefetch,
    memory::{Request, Shared},
    operator::{Barrier, Spillable},
    partition::{SharedPartitions, Sibling},
};

impl<H: JoinHasher, L: JoinLayout> Join<H, L> {
    /// Makes another handle of this join, for another thread.
    ///
    /// Each sibling takes any build rows, or none, and then any probe rows. Their cursors give each
    /// result once between them. No call waits for a sibling's input: a cursor that must is
    /// [`Waiting`](crate::Step::Waiting), gives [`WouldBlock`](crate::Error::WouldBlock), and has
    /// `ready` to await. That happens twice:
    ///
    /// - Probe rows are answered once every sibling has ended its build rows.
    /// - Deferred rows and unmatched build rows are given once every sibling has ended its probe rows.
    ///   Each cursor then takes whole partitions as it is read, so the build side is read once. The
    ///   last to end never waits, and a cursor that is dropped while it waits leaves its part to the
    ///   others.
    ///
    /// If a sibling is dropped at any other time, the others that have not ended fail with
    /// [`Abandoned`](crate::Error::Abandoned). A key's build values keep the order of each
    /// sibling's pushes, but the order between siblings is unspecified.
    ///
    /// ```
    /// use std::thread;
    /// use spillmap::{Error, Join, JoinKind};
    ///
    /// let (pool, spill) = spillmap_std::pool_and_spill(4 << 20)?;
    /// let mut first = Join::new(&pool, &spill, JoinKind::FullOuter)?;
    /// let siblings = [(first.sibling()?, 1), (first, 0)];
    ///
    /// let count_results = |mut join: Join, half: u32| {
    ///     let rows = |start: u32| (start..start + 100_000).map(|key| (key.to_le_bytes(), b""));
    ///     join.push_batch(rows(half * 100_000))?;
    ///     let (mut joined, mut count) = (join.probe(rows(half * 100_000 + 50_000))?, 0);
    ///     loop {
    ///         match joined.next_row() {
    ///             Ok(Some(_)) => count += 1,
    ///             Ok(None) => return Ok(count),
    ///             Err(Error::WouldBlock) => spillmap_std::block_on(joined.ready())?,
    ///             Err(error) => return Err(error),
    ///         }
    ///     }
    /// };
    /// let [a, b] = thread::scope(|scope| {
    ///     let threads = siblings.map(|(join, half)| scope.spawn(move || count_results(join, half)));
    ///     threads.map(|thread| thread.join().unwrap())
    /// });
    /// assert_eq!(a? + b?, 250_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The pool's refusal of another reserve, after which this join still works, but counts as one
    /// that has siblings: [`Probe::sibling`] is refused. Siblings read each other's rows, so each
    /// reserves for the [longest](crate::JoinBuilder::max_record_bytes) at once.
    pub fn sibling(&mut self) -> Result<Self> {
        let shared = self.probe.call(|own, _| {
            let both = own.sibling.as_ref().zip(own.builder.as_ref());
            Ok(both.map(|(sibling, builder)| (sibling.shared.clone(), builder.barrier.clone())))
        })?;
        let (partitions, builders) = match shared {
            Some(shared) => shared,
            None => self.start_sharing()?,
        };
        let mut probe = Probe::new(self.probe.join.clone(), &self.probe.batch.sizing)?;
        probe.enlist(&partitions, &builders)?;
        Ok(Self { probe, tally: Tally::default() })
    }

    #[inline(never)]
    fn start_sharing(&mut self) -> Result<(Shared<SharedPartitions>, Barrier)> {
        self.fix_sizing()?;
        let (pool, fan_out) = (&self.probe.join.pool, self.probe.batch.sizing.fan_out);
        let partitions = SharedPartitions::new(pool, "joins' partitions", fan_out)?;
        let builders = Barrier::new(pool)?;
        self.probe.enlist(&partitions, &builders)?;
        self.probe.join.build.call(|build| {
            build.enlarge(&self.probe.batch.sizing);
            Ok((partitions, builders))
        })
    }

    #[inline(never)]
    fn fix_sizing(&mut self) -> Result<()> {
        let Probe { join, deferred, batch, .. } = &mut self.probe;
        let sizing = batch.sizing.for_siblings(join.pool.limit() / 2);
        deferred
            .feed(|own| own.enlarge(batch, &sizing, Request::Required).map_err(Failure::Refusal))
    }
}

impl<H: JoinHasher, L: JoinLayout> Probe<H, L> {
    /// Makes this probe one of the siblings. No cell is locked while memory is requested, so that
    /// any can be asked to spill for it.
    #[inline(never)]
    fn enlist(&mut self, partitions: &Shared<SharedPartitions>, builders: &Barrier) -> Result<()> {
        let SharedJoin { pool, spill, .. } = &*self.join;
        self.enlist_as(Sibling::new(partitions, pool, spill)?, builders)
    }

    #[inline(never)] // Its frame must not lie under the requests that make `sibling`.
    fn enlist_as(&mut self, mut sibling: Sibling, builders: &Barrier) -> Result<()> {
        let mut builder = builders.add_party(&self.join.pool)?;
        self.join.build.feed(BuildSide::add_locks)?;
        self.has_siblings = true;
        self.call(|own, _| {
            sibling.party.enlist();
            builder.enlist();
            (own.sibling, own.builder) = (Some(sibling), Some(builder));
            Ok(())
        })
    }
}

impl<H: JoinHasher, L: JoinLayout> SharedJoin<H, L> {
    /// Moves the rows of `batch` to their shards, while siblings do the same.
    #[inline(never)]
    pub(super) fn push_beside_siblings(
        &self,
        batch: &mut Batch<L>,
        tally: &mut Tally,
    ) -> Result<()> {
        let (frames, router) = (batch.probe.frames_mut(), &mut batch.router);
        while router.route(frames, &self.hasher, self.shards) {
            let (entries, mut ranges) = router.group_by_shard();
            let pushed =
                self.build.read(|build| build.push_shared(frames, entries, &mut ranges, tally));
            if pushed != Ok(true) {
                // An eviction needs the whole cell, and so does making a failure final for all.
                self.build.call(|build| {
                    pushed?;
                    ranges.into_iter().flatten().try_for_each(|position| {
                        let entry = entries[usize::from(position)];
                        build.push(entry.hash, entry.shard.into(), entry.row(frames), tally)
                    })
                })?;
            }
        }
        Ok(())
    }
}

impl<H: JoinHasher, L: JoinLayout> BuildSide<H, L> {
    /// The locks are part of the reserve. A cell cannot be asked for memory while it is locked, so
    /// it gives up its own if the pool refuses them.
    fn add_locks(&mut self) -> Result<(), Failure> {
        let add = |build: &mut Self| build.pool.as_reserve(|| build.shards.add_locks(&build.pool));
        if add(self).is_err() {
            self.give_up(size_of::<L::Table>() * 2 * self.shards.len())?;
            add(self).map_err(Failure::Refusal)?;
        }
        Ok(())
    }

    /// Pushes each shard's range of `entries`, whichever shard is free first, and shortens the
    /// ranges. Returns `false` if a table has no room.
    fn push_shared(
        &self,
        frames: &FrameBuffer<L::Rows>,
        entries: &[Entry],
        ranges: &mut ShardRanges,
        tally: &mut Tally,
    ) -> Result<bool> {
        let mut attempt = || {
            let mut is_done = true;
            for (shard, range) in ranges.iter_mut().enumerate() {
                let some = &entries[usize::from(range.start)..usize::from(range.end)];
                if some.is_empty() {
                    continue;
                }
                if shard < self.placement.spilled
                    && let Some(mut partitions) = self.partitions.try_write()
                {
                    some.iter()
                        .try_for_each(|entry| partitions.push(entry.hash, entry.row(frames)))?;
                    (range.start, tally.has_uncompared) = (range.end, true);
                } else if shard >= self.placement.spilled
                    && let Some(mut table) = self.shards.locked[shard].try_write()
                {
                    some.iter().for_each(|entry| table.prefetch_bucket(entry.hash));
                    for entry in some {
                        match table.insert(entry.hash, entry.row(frames), self.keeps, &self.hasher)
                        {
                            Ok(is_new) => tally.has_duplicate |= !is_new,
                            Err(error) if error.is_out_of_room() => return Ok(Some(false)),
                            Err(error) => return Err(error),
                        }
                        range.start += 1;
                    }
                } else {
                    is_done = false;
                }
            }
            Ok(is_done.then_some(true))
        };
        self.pool.wait_for(|| attempt().transpose())
    }
}
