//! A probe: one thread's handle of the finished build side.

use core::fmt;

use super::{
    batch::Batch,
    build::{JoinHasher, SharedJoin},
    deferred::DeferredRows,
};
use crate::{
    error::{Error, Result},
    map::DefaultHasher,
    memory::{Boxed, Shared, sync::Ordering},
    operator::{Operator, Sizing},
};

/// Joins batches of rows with the build side of a [`Join`](crate::Join), from [`finish`](crate::Join::finish).
///
/// The whole answer is what its [`matches`](Self::matches) cursors give, and then what
/// [`finish`](Self::finish) gives for the rows that they deferred.
///
/// ```
/// use spillmap::{Answer, Join, JoinKind};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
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
pub struct Probe<H: JoinHasher = DefaultHasher> {
    pub(super) join: Shared<SharedJoin<H>>,
    pub(super) deferred: Operator<DeferredRows<H>>,
    pub(super) batch: Boxed<Batch>,
    /// Whether the last `Matches` has yet to reach its end.
    pub(super) is_in_batch: bool,
    pub(super) keys_unique: Option<bool>,
}

impl<H: JoinHasher> Probe<H> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        Operator::<DeferredRows<H>>::BYTES
            + DeferredRows::<H>::reserve(sizing)
            + Batch::reserve(sizing)
    }

    #[inline(never)]
    pub(super) fn new(join: Shared<SharedJoin<H>>, keys_unique: Option<bool>) -> Result<Self> {
        let SharedJoin { pool, name, sizing, kind, .. } = &*join;
        // The batch is part of the reserve, but lives outside the cell.
        let mut batch = Err(Error::Poisoned);
        let deferred = Operator::new(pool, name, Self::reserve(sizing), |own| {
            let deferred = DeferredRows::new(own, &join)?;
            batch = Ok(Batch::new(own, sizing, *kind)?);
            Ok(deferred)
        })?;
        let batch = batch?;
        join.probes.fetch_add(1, Ordering::Relaxed);
        Ok(Self { join, deferred, batch, is_in_batch: false, keys_unique })
    }

    /// Whether no key was pushed twice. `None` if the build side was spilled before that was known.
    pub fn keys_unique(&self) -> Option<bool> {
        self.keys_unique
    }

    /// Another probe of the same build side, for another thread.
    ///
    /// Siblings never wait for each other to finish, and each answers only its own rows. The build
    /// side is freed with the last of them.
    ///
    /// # Errors
    ///
    /// The pool's refusal of the sibling's reserve.
    pub fn sibling(&self) -> Result<Self> {
        Self::new(self.join.clone(), self.keys_unique)
    }
}

impl<H: JoinHasher> Drop for Probe<H> {
    fn drop(&mut self) {
        self.join.probes.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<H: JoinHasher> fmt::Debug for Probe<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Probe").field(&self.deferred).finish()
    }
}
