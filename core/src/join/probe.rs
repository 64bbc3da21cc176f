//! A probe: one thread's handle of the finished build side.

use core::{fmt, mem};

use super::{
    batch::Batch,
    build::{JoinHasher, SharedJoin},
    deferred::DeferredRows,
    layout::JoinLayout,
};
use crate::{
    block::{Frame, Variable},
    error::{Error, Failure, Result, check_record, require},
    map::DefaultHasher,
    memory::{Boxed, Request, Shared, Usage, sync::Ordering},
    operator::{Operator, Sizing, Spillable},
};

/// Joins batches of rows with the build side of a [`Join`](crate::Join), from [`finish`](crate::Join::finish).
///
/// The whole answer is what its [`matches`](Self::matches) cursors give, and then what
/// [`finish`](Self::finish) gives for the rows that they deferred.
///
/// ```
/// use spillmap::{Answer, Join, JoinKind};
///
/// let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
/// let rows = |start: u32| (start..start + 1000).map(|key| (key.to_le_bytes(), b""));
/// let mut join = Join::new(&pool, &spill, JoinKind::Inner)?;
/// (0..100).try_for_each(|batch| join.push_batch(rows(batch * 1000)))?;
///
/// let (mut probe, mut pairs) = (join.finish()?, 0);
/// for batch in 0..100 {
///     let mut matches = probe.matches(rows(batch * 1000));
///     while let Some(answer) = matches.next_answer()? {
///         match answer {
///             Answer::Row(_) => pairs += 1,
///             Answer::Deferred(_) => {} // `finish` answers these.
///         }
///     }
/// }
/// let mut remaining = probe.finish()?;
/// while remaining.next_row()?.is_some() {
///     pairs += 1;
/// }
/// assert_eq!(pairs, 100_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A program that does not expect deferred rows does not compile:
///
/// ```compile_fail,E0004
/// fn count(probe: &mut spillmap::Probe) -> Result<u32, spillmap::Error> {
///     let (mut matches, mut pairs) = (probe.matches([("pear", "3")]), 0);
///     while let Some(answer) = matches.next_answer()? {
///         match answer {
///             spillmap::Answer::Row(_) => pairs += 1,
///         }
///     }
///     Ok(pairs)
/// }
/// ```
#[must_use = "deferred rows are answered only by `finish`"]
pub struct Probe<H: JoinHasher = DefaultHasher, L: JoinLayout = Variable> {
    pub(super) join: Shared<SharedJoin<H, L>>,
    pub(super) deferred: Operator<DeferredRows<H, L>>,
    pub(super) batch: Boxed<Batch<L>>,
    /// The bytes of rows that the reserve is sized for.
    load: usize,
    /// Whether it counts among the join's open probes.
    is_open: bool,
    /// Whether the last `Matches` has yet to reach its end.
    pub(super) is_in_batch: bool,
    /// Whether it finishes together with others.
    pub(super) has_siblings: bool,
}

impl<H: JoinHasher, L: JoinLayout> Probe<H, L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let cell = Operator::<DeferredRows<H, L>>::BYTES;
        cell + DeferredRows::<H, L>::reserve(sizing) + Batch::<L>::reserve(sizing)
    }

    #[inline(never)]
    pub(super) fn new(join: Shared<SharedJoin<H, L>>, sizing: &Sizing) -> Result<Self> {
        // The batch is part of the reserve, but lives outside the cell.
        let mut batch = None;
        let deferred = Operator::new(&join.pool, join.name, Self::reserve(sizing), |own| {
            batch = None;
            let new_batch = Batch::new(own, sizing, join.rules)?;
            DeferredRows::new(own, &join, sizing).inspect(|_| batch = Some(new_batch))
        })?;
        let batch = batch.ok_or(Error::Poisoned)?;
        join.open_probes.fetch_add(1, Ordering::Relaxed);
        let (is_open, is_in_batch, has_siblings) = (true, false, false);
        Ok(Self { join, deferred, batch, load: 0, is_open, is_in_batch, has_siblings })
    }

    /// Whether no key was pushed twice. `None` if the build side was spilled before that was known,
    /// or if a sibling still builds.
    pub fn keys_unique(&self) -> Option<bool> {
        self.join.build.read(|build| Ok(build.keys_unique())).ok()?
    }

    /// Another probe of the same build side, which never waits for this one.
    ///
    /// Each answers only its own rows, and reads the spilled part of the build side for itself. The
    /// build side is freed with the last of them. For probes that finish together, and read it once,
    /// use [`Join::sibling`](crate::Join::sibling).
    ///
    /// # Errors
    ///
    /// The pool's refusal of the sibling's reserve. [`Error::BadOption`] where probes must finish
    /// together: if the join gives build rows alone, or has siblings of its own.
    pub fn sibling(&self) -> Result<Self> {
        let is_independent = !self.has_siblings && !self.join.rules.has_marks();
        require(is_independent, "a sibling of this join", "made with Join::sibling")?;
        Self::new(self.join.clone(), &self.batch.sizing)
    }

    /// What this probe and the build side hold together, and what they have spilled and read.
    ///
    /// [`Pool::usage`](crate::Pool::usage) lists them apart, so that siblings count the build side
    /// once. The peak is the larger of theirs, and the id is the probe's.
    pub fn usage(&self) -> Usage {
        let (own, build) = (self.deferred.usage(), self.join.build.usage());
        Usage { peak: own.peak.max(build.peak).max(own.used + build.used), ..own.plus(build) }
    }

    /// Runs a call in the probe's cell. After a failure the batch gives no more results.
    #[inline]
    pub(super) fn call<R>(
        &mut self,
        call: impl FnOnce(&mut DeferredRows<H, L>, &mut Batch<L>) -> Result<R>,
    ) -> Result<R> {
        let result = self.deferred.call(|deferred| call(deferred, &mut self.batch));
        result.inspect_err(|&error| self.stop(error))
    }

    /// A failed probe needs the build side no more, so that is freed unless another probe has it.
    #[cold]
    #[inline(never)]
    fn stop(&mut self, error: Error) {
        self.batch.abandon();
        if error != Error::WouldBlock {
            self.close();
            if self.join.is_unique() {
                let _latched = self.join.build.call(|_| Err::<(), _>(error));
            }
        }
    }

    /// Fails this probe with an error of the build side, which also wakes the siblings that wait.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.call(|_, _| Err::<(), _>(error)).err().unwrap_or(error)
    }

    /// Checks a row of either side that is not usual, and enlarges the reserve for it. A refusal
    /// goes through the cell, so that an earlier failure is reported instead.
    #[cold]
    #[inline(never)]
    pub(super) fn admit(&mut self, row: Frame<'_>) -> Result<()> {
        self.deferred.feed(|deferred| {
            let (batch, bytes) = (&mut *self.batch, row.record_bytes());
            L::check_widths(row.key, row.value)
                .and(check_record(row.key, row.value, batch.sizing.max_record))
                .map_err(Failure::Refusal)?;
            let larger = batch.sizing.for_record(bytes);
            // A row that fits as it is does not justify taking memory from anyone.
            if deferred.enlarge(batch, &larger, Request::Optional).is_err()
                && bytes > batch.sizing.record
            {
                deferred.give_up(usize::MAX)?;
                deferred.enlarge(batch, &larger, Request::Required).map_err(Failure::Refusal)?;
            }
            Ok(())
        })
    }

    /// Moves to larger blocks and more partitions as the load grows by `bytes`. Returns whether it
    /// has. The batch must be done.
    #[inline(always)]
    pub(super) fn add_load(&mut self, bytes: usize) -> bool {
        self.load = self.load.saturating_add(bytes);
        self.load > self.batch.sizing.next_load && self.enlarge_for_load()
    }

    #[cold]
    #[inline(never)]
    fn enlarge_for_load(&mut self) -> bool {
        // Capped, so that doubling it cannot overflow.
        self.load = self.load.min(usize::MAX / 4);
        self.batch.sizing.next_load = 2 * self.load;
        let larger = self.batch.sizing.for_load(self.load, self.deferred.pool().share());
        let Some(larger) = larger else { return false };
        let enlarge = |deferred: &mut DeferredRows<H, L>, batch: &mut Batch<L>| {
            Ok(deferred.enlarge(batch, &larger, Request::Optional).is_ok())
        };
        self.call(enlarge) == Ok(true)
    }

    /// Says that this probe takes no more rows. The last one to do so frees what only lookups need.
    pub(super) fn close(&mut self) {
        if mem::take(&mut self.is_open) && self.join.open_probes.fetch_sub(1, Ordering::AcqRel) == 1
        {
            // A failed build side has freed them already, and whoever reads it next is told.
            let _failed = self.join.build.call(|build| {
                build.end_lookups();
                Ok(())
            });
        }
    }
}

impl<H: JoinHasher, L: JoinLayout> Drop for Probe<H, L> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<H: JoinHasher, L: JoinLayout> fmt::Debug for Probe<H, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Probe").field(&self.deferred).finish()
    }
}
