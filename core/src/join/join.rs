//! The two phases of a join, as its users see them.

use core::fmt;

use super::{
    Joined, Matches, Remaining,
    build::{Common, JoinHasher},
    cursor::Input,
    window::Window,
    worker::Worker,
};
use crate::{
    error::{BatchError, Error, Result},
    map::DefaultHasher,
    memory::{Boxed, Shared, sync::Ordering},
    operator::{Operator, Sizing},
};

/// A long batch unlocks the build side this often, so that it can give way to other consumers.
const ROWS_PER_LOCK: usize = 4096;

/// A hash join of two inputs of any size. It takes the build side, and then [probes](Self::probe).
///
/// While the build side fits, probe rows are answered at once and in order. If it does not fit, or
/// another consumer needs its memory at any time, it moves to the store. Probe rows are then
/// *deferred*: they follow it there, and are answered at the end, in no particular order. Either
/// way a probe row meets its key's build values in the order in which they were pushed, and one key
/// may have more values than memory holds. Make the smaller input the build side.
///
/// ```
/// use spillmap::{Join, JoinKind};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let spill = spillmap_std::spill(&pool, spillmap_std::spill_folder())?;
/// let mut join = Join::new(&pool, &spill, JoinKind::Outer)?;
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
pub struct Join<H: JoinHasher = DefaultHasher> {
    /// Made at the start, so that no rival can keep the join from finishing.
    pub(super) probe: Probe<H>,
}

impl<H: JoinHasher> Join<H> {
    /// Adds a row to the build side. Semi and anti joins keep only its key.
    ///
    /// # Errors
    ///
    /// [`Error::RecordTooLarge`], which refuses only this row, or a failure of the store, which
    /// every later call returns too.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.probe.common.build.feed(|build| build.push(key, value))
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
        let mut rows = rows.into_iter();
        let mut applied = 0;
        loop {
            let before = applied;
            let some = rows.by_ref().take(ROWS_PER_LOCK);
            let pushed = self.probe.common.build.feed(|build| build.push_batch(some, &mut applied));
            if pushed.is_err() || applied - before < ROWS_PER_LOCK {
                return pushed.map_err(|error| BatchError { applied, error });
            }
        }
    }

    /// Ends the build side, and joins it with `rows`, the keys and values of the whole probe side.
    ///
    /// # Errors
    ///
    /// A failure of the store.
    pub fn probe<I, K, V>(self, rows: I) -> Result<Joined<I::IntoIter, H>>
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
    pub fn finish(mut self) -> Result<Probe<H>> {
        self.probe.keys_unique = self.probe.common.build.call(|build| build.seal())?;
        Ok(self.probe)
    }
}

/// Joins batches of rows with the build side of a [`Join`], from [`Join::finish`].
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
    pub(super) common: Shared<Common<H>>,
    pub(super) worker: Operator<Worker>,
    pub(super) window: Boxed<Window>,
    /// Whether the last `Matches` has yet to reach its end.
    pub(super) is_in_batch: bool,
    keys_unique: Option<bool>,
}

impl<H: JoinHasher> Probe<H> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        Operator::<Worker>::BYTES + Worker::reserve(sizing) + Window::reserve(sizing)
    }

    #[inline(never)]
    pub(super) fn new(common: Shared<Common<H>>, keys_unique: Option<bool>) -> Result<Self> {
        let Common { pool, spill, name, sizing, kind, .. } = &*common;
        // The window is part of the reserve, but lives outside the cell.
        let mut window = Err(Error::Poisoned);
        let worker = Operator::new(pool, name, Self::reserve(sizing), |own| {
            let worker = Worker::new(own, spill, sizing)?;
            window = Ok(Window::new(own, sizing, *kind)?);
            Ok(worker)
        })?;
        let window = window?;
        common.probes.fetch_add(1, Ordering::Relaxed);
        Ok(Self { common, worker, window, is_in_batch: false, keys_unique })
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
        Self::new(self.common.clone(), self.keys_unique)
    }

    /// Joins `rows` of keys and values, and gives the results that need not wait for
    /// [`finish`](Self::finish). Batches of a few hundred rows or more are fastest.
    ///
    /// Read the cursor to its end, since it takes rows only as it is read. If it is dropped sooner
    /// the answer can no longer be whole, so every later cursor of this probe fails with
    /// [`Error::Abandoned`]. Siblings are not affected.
    pub fn matches<I, K, V>(&mut self, rows: I) -> Matches<'_, I::IntoIter, H>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        Matches { input: self.start_batch(rows.into_iter()), probe: self }
    }

    /// Joins `rows`, which are this probe's last or only ones, and gives every result that is left.
    pub fn finish_with<I, K, V>(mut self, rows: I) -> Joined<I::IntoIter, H>
    where
        I: IntoIterator<Item = (K, V)>,
        K: AsRef<[u8]>,
        V: AsRef<[u8]>,
    {
        let input = Some(self.start_batch(rows.into_iter()));
        Joined { input, remaining: Remaining { probe: Some(self) } }
    }

    fn start_batch<I: Iterator>(&mut self, rows: I) -> Input<I> {
        self.fail_if_in_batch();
        self.is_in_batch = true;
        Input::new(rows)
    }

    /// Ends this probe's input, and gives the results that have had to wait.
    ///
    /// # Errors
    ///
    /// A failure of the store, or [`Error::Abandoned`] as in [`matches`](Self::matches).
    pub fn finish(mut self) -> Result<Remaining<H>> {
        self.fail_if_in_batch();
        self.worker.call(|worker| worker.end_input(&self.common))?;
        Ok(Remaining { probe: Some(self) })
    }

    fn fail_if_in_batch(&mut self) {
        if self.is_in_batch {
            self.window.abandon();
            let _latched = self.worker.call(|_| Err::<(), _>(Error::Abandoned));
        }
    }
}

impl<H: JoinHasher> Drop for Probe<H> {
    fn drop(&mut self) {
        self.common.probes.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<H: JoinHasher> fmt::Debug for Join<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Join").field(&self.probe.common.build).finish()
    }
}

impl<H: JoinHasher> fmt::Debug for Probe<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Probe").field(&self.worker).finish()
    }
}
