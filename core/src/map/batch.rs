//! The pipeline behind every batch: while one item is applied, the cache misses of the next
//! ones are already under way.
//!
//! So items are taken from the caller's iterator before their turn, and cannot be put back. A
//! refusal would lose them. The pipeline therefore takes nothing past an item that may be refused,
//! until that item has been applied.

use crate::error::Failure;

/// Each of the two prefetches gets half of this many items' time to arrive.
/// The items wait on the stack, of which a kernel has little.
const DEPTH: usize = if cfg!(target_os = "none") { 4 } else { 32 };

/// A table whose cache misses can be started early.
pub(crate) trait Prefetch {
    /// Whether it is so small that prefetching gains nothing.
    fn fits_in_cache(&self) -> bool;

    fn prefetch_bucket(&self, hash: u64);

    /// Prefetches what the bucket points at, if anything, once that has arrived.
    #[inline(always)]
    fn prefetch_record(&self, _hash: u64) {}
}

/// Where a pipeline stopped before the end of its items.
pub(crate) struct Stopped<B> {
    /// How many items were applied.
    pub(crate) applied: usize,
    /// Whether later items had been taken, and are now lost.
    pub(crate) lost_items: bool,
    /// Why the next item was not applied.
    pub(crate) reason: B,
}

/// Adds the items that a pipeline has applied to `applied`, and says why it stopped. A refusal that
/// has lost later items is final.
#[inline]
pub(crate) fn settle(
    outcome: Result<usize, Stopped<Failure>>,
    applied: &mut usize,
) -> Result<(), Failure> {
    let (Ok(count) | Err(Stopped { applied: count, .. })) = outcome;
    *applied += count;
    outcome.map(drop).map_err(
        |Stopped { lost_items, reason, .. }| {
            if lost_items { Failure::Final(reason.error()) } else { reason }
        },
    )
}

/// Applies `items` in order to a `subject` that has a table, and returns how many there were.
///
/// `may_be_refused` gets each item as it is taken, and how many wait with it. `apply` gets each
/// position and hash.
#[inline(always)]
pub(crate) fn pipeline<S, P: Prefetch, T, B>(
    subject: &mut S,
    table: impl Fn(&S) -> &P,
    items: impl Iterator<Item = T>,
    hash: impl Fn(&S, &T) -> u64,
    mut may_be_refused: impl FnMut(&mut S, &T, usize) -> bool,
    mut apply: impl FnMut(&mut S, usize, u64, T) -> Result<(), B>,
) -> Result<usize, Stopped<B>> {
    let mut items = items.fuse();
    let mut hashes = [0; DEPTH];
    let mut ring: [Option<T>; DEPTH] = [const { None }; DEPTH];
    // No item is taken until `resume_at` have been applied.
    let (mut taken, mut applied, mut resume_at) = (0, 0, 0);
    // Each closure is called in one place, so the compiler inlines it however large it is.
    loop {
        if applied >= resume_at
            && let Some(item) = items.next()
        {
            let slot = taken % DEPTH;
            taken += 1;
            hashes[slot] = hash(subject, &item);
            table(subject).prefetch_bucket(hashes[slot]);
            if may_be_refused(subject, &item, taken - applied) {
                resume_at = taken;
            }
            ring[slot] = Some(item);
            if taken - applied < DEPTH && applied >= resume_at {
                continue;
            }
        }
        if !table(subject).fits_in_cache() {
            table(subject).prefetch_record(hashes[(applied + DEPTH / 2) % DEPTH]);
        }
        let Some(item) = ring[applied % DEPTH].take() else { return Ok(applied) };
        if let Err(reason) = apply(subject, applied, hashes[applied % DEPTH], item) {
            return Err(Stopped { applied, lost_items: taken > applied + 1, reason });
        }
        applied += 1;
    }
}
