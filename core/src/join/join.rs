//! The join while it takes its build side.

use core::fmt;

use super::{
    batch::{Batch, is_usual, stored},
    build::{BuildSide, JoinHasher, SharedJoin, Tally},
    cursor::Joined,
    layout::JoinLayout,
    probe::Probe,
};
use crate::{
    block::{Fixed, Frame, Variable},
    error::{BatchError, Error, Failure, Result, check_width},
    map::DefaultHasher,
    memory::Usage,
    partition::first_level_partition,
};

/// About what a table takes for a row, beyond its key and its value.
const ROW_OVERHEAD: usize = 16;

/// A hash join of two inputs of any size. It takes the build side, and then [probes](Self::probe).
///
/// While the build side fits, probe rows are answered at once and in order. If it does not fit, or
/// another consumer needs its memory at any time, as much of it as is needed moves to the store.
/// The probe rows of that part are *deferred*: they follow it there, and are answered at the end, in
/// no particular order. Either way a probe row meets its key's build values in the order in which
/// they were pushed, and one key may have more values than memory holds. Make the smaller input the
/// build side: every [kind](crate::JoinKind) of join exists for either side.
///
/// ```
/// use spillmap::{Join, JoinKind};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let mut join = Join::new(&pool, &spill, JoinKind::ProbeOuter)?;
/// join.push_batch([("pear", "green"), ("pear", "ripe"), ("plum", "blue")])?;
///
/// let mut joined = join.probe([("pear", "3"), ("fig", "8")])?;
/// let mut lines = Vec::new();
/// while let Some(row) = joined.next_row()? {
///     let fields = [row.key(), row.probe().unwrap_or(b"-"), row.build().unwrap_or(b"-")];
///     lines.push(fields.join(&b' '));
/// }
/// assert_eq!(lines, [&b"pear 3 green"[..], b"pear 3 ripe", b"fig 8 -"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "HashedRelation")]
pub struct Join<H: JoinHasher = DefaultHasher, L: JoinLayout = Variable> {
    /// The first probe. Its reserve is taken at the start, and grows ahead of the build side's rows
    /// and blocks, so that the join can always finish.
    pub(super) probe: Probe<H, L>,
    pub(super) tally: Tally,
}

impl<H: JoinHasher, L: JoinLayout> Join<H, L> {
    /// Adds a row to the build side. If no result and no filter can have its value, only its key is kept.
    ///
    /// # Errors
    ///
    /// These refuse only this row: [`RecordTooLarge`](crate::Error::RecordTooLarge),
    /// [`WrongWidth`](crate::Error::WrongWidth), and the pool's refusal of room for a row that is far
    /// longer than any before it. A failure of the store is returned by every later call too.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let row = Frame::new(key, value);
        if !is_usual::<L>(row, self.probe.batch.sizing.usual_record) {
            // A refusal goes through the build side's cell, so that an earlier failure is reported
            // instead.
            let admitted = self.probe.admit(row);
            self.probe.join.build.feed(|_| admitted.map_err(Failure::Refusal))?;
        }
        let SharedJoin { build, hasher, shards, rules, .. } = &*self.probe.join;
        let row = stored::<L>(row, rules.keeps);
        let pushed = build.call(|build| {
            let hash = hasher.hash(key);
            self.tally.rows += 1;
            build.push(hash, first_level_partition(hash, *shards), row, &mut self.tally)
        });
        pushed.map_err(|error| self.probe.fail(error))?;
        self.add_load(row.record_bytes() + ROW_OVERHEAD);
        Ok(())
    }

    /// [Pushes](Self::push) each key and value in turn, and is faster.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push), with the number of rows that were added.
    pub fn push_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), BatchError> {
        let (mut rows, mut applied) = (rows.into_iter().fuse(), 0);
        loop {
            let Probe { join, deferred, batch, has_siblings, .. } = &mut self.probe;
            // Rows are taken inside a cell, so that a panic, which loses some, poisons it.
            let mut take_rows = |batch: &mut Batch<L>| {
                let (count, unusual) = batch.take_rows(&mut rows, join.rules.keeps);
                (count, count * ROW_OVERHEAD + batch.probe.frames().len(), unusual)
            };
            let (batch, tally) = (&mut **batch, &mut self.tally);
            let pushed = match has_siblings {
                true => deferred.call(|_| {
                    let taken = take_rows(batch);
                    join.push_beside_siblings(batch, tally).map(|()| taken)
                }),
                false => join.build.call(|build| {
                    let taken = take_rows(batch);
                    build.push_all(batch.probe.frames_mut(), &mut batch.router, tally)?;
                    Ok(taken)
                }),
            };
            let (count, bytes, unusual) = pushed.map_err(|error| BatchError { applied, error })?;
            applied += count;
            self.tally.rows += count as u64;
            self.add_load(bytes);
            match unusual {
                Some((key, value)) => {
                    let pushed = self.push(key.as_ref(), value.as_ref());
                    pushed.map_err(|error| BatchError { applied, error })?;
                    applied += 1;
                }
                None if count == 0 => return Ok(()),
                None => {}
            }
        }
    }

    #[inline(always)]
    fn add_load(&mut self, bytes: usize) {
        if self.probe.add_load(bytes) {
            // The next call reports a failure.
            let _failed = self.probe.join.build.call(|build| {
                build.enlarge(&self.probe.batch.sizing);
                Ok(())
            });
        }
    }

    /// Moves all its build rows to the store. The answer stays the same.
    ///
    /// This lets an engine run its own test queries through the spilled path, however small their
    /// input. [`Pool::reclaim`](crate::Pool::reclaim) cannot do that, since it leaves the build
    /// rows that fit in the join's reserve. To get memory back, call `reclaim` instead.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn evict(&mut self) -> Result<()> {
        self.probe.join.build.call(BuildSide::evict_all).map_err(|error| self.probe.fail(error))
    }

    /// What the join holds, and what it has spilled, as in [`Probe::usage`].
    pub fn usage(&self) -> Usage {
        self.probe.usage()
    }

    /// Ends the build side, and joins it with `rows`, the keys and values of the whole probe side.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn probe<I, K, V>(self, rows: I) -> Result<Joined<I::IntoIter, H, L>>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        Ok(self.finish()?.finish_with(rows))
    }

    /// Ends the build side, for a probe side that comes in batches or on several threads.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn finish(mut self) -> Result<Probe<H, L>> {
        let Self { probe, tally } = &mut self;
        let ended = probe.join.build.call(|build| {
            build.add(*tally);
            if probe.has_siblings { Ok(()) } else { build.end() }
        });
        ended.map_err(|error| probe.fail(error))?;
        probe.call(|own, _| {
            own.builder.iter_mut().for_each(|builder| builder.arrive());
            // The last sibling to arrive ends the build side, and the others wait when they probe.
            own.wait_for_builders(None).or_else(|error| match error {
                Error::WouldBlock => Ok(()),
                _ => Err(error),
            })
        })?;
        Ok(self.probe)
    }
}

impl<H: JoinHasher, const KEY: usize, const VALUE: usize> Join<H, Fixed<KEY, VALUE>> {
    /// [Pushes](Self::push) each of `keys` with the value at the same position.
    ///
    /// # Errors
    ///
    /// As [`push_batch`](Self::push_batch). Columns of different lengths are
    /// [`WrongWidth`](crate::Error::WrongWidth), and add no row.
    pub fn push_columns(
        &mut self,
        keys: &[[u8; KEY]],
        values: &[[u8; VALUE]],
    ) -> Result<(), BatchError> {
        let checked = check_width(values.len(), keys.len()).map_err(Failure::Refusal);
        self.probe.join.build.feed_batch(|_, _| checked)?;
        self.push_batch(keys.iter().zip(values))
    }
}

impl<H: JoinHasher, L: JoinLayout> fmt::Debug for Join<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Join").field(&self.probe.join.build).finish()
    }
}
