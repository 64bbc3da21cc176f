//! The figures that a pool keeps about itself and its holders.

use core::iter;

use super::{
    Consumer, MemoryConsumer, Pool, Trigger, account::Kind, consumer::Link, ledger::Ledger,
    sync::Ordering,
};
use crate::error::Result;

/// The name of all memory that no listed holder has.
const UNLISTED: &str = "plain maps, pages and reservations";

/// The figures of one holder, from [`Pool::usage`] or from an operator's own `usage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The name that it registered with.
    pub name: &'static str,
    /// Tells holders of one name apart. They are numbered from 1, in the order of registration.
    pub id: usize,
    /// The bytes that it holds.
    pub used: usize,
    /// The part of `used` that it can be asked to give up. The rest is its reserve.
    pub spillable: usize,
    /// The most bytes that it has held at once.
    pub peak: usize,
    /// The bytes that an operator has written to the store.
    pub bytes_spilled: u64,
    /// The bytes of those that have been read back, by the operator or its siblings.
    pub bytes_read: u64,
    /// How often it has spilled, for itself or for others.
    pub spill_count: u64,
}

impl Usage {
    /// The figures of two holders together, under this one's name.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            used: self.used + other.used,
            spillable: self.spillable + other.spillable,
            peak: self.peak.saturating_add(other.peak),
            bytes_spilled: self.bytes_spilled + other.bytes_spilled,
            bytes_read: self.bytes_read + other.bytes_read,
            spill_count: self.spill_count + other.spill_count,
            ..self
        }
    }
}

/// What one account has moved to and from the store.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) bytes_spilled: u64,
    pub(crate) bytes_read: u64,
    spill_count: u64,
}

impl Pool {
    /// The figures of the holder whose handle this is.
    pub(crate) fn own_usage(&self) -> Usage {
        self.ledger(|_| self.figures())
    }

    /// What each holder has, newest first. Holders may come and go meanwhile.
    ///
    /// The last item, with the id 0, has all other bytes: the pool's own, and the plain maps, pages
    /// and reservations that are no consumer's. So the items add up to [`used`](Self::used).
    /// No peak is kept for it: it gives the bytes that it has now.
    pub fn usage(&self) -> impl Iterator<Item = Usage> {
        let next = |below: usize| {
            self.ledger(|ledger| match ledger.consumers().find(|cell| cell.pool.id() < below) {
                Some(cell) => cell.pool.figures(),
                None => {
                    let used = ledger.unlisted();
                    Usage { used, peak: used, ..Usage::EMPTY }
                }
            })
        };
        let first = Usage { id: usize::MAX, ..Usage::EMPTY };
        iter::successors(Some(first), move |last| (last.id != 0).then(|| next(last.id))).skip(1)
    }

    /// How often a consumer has been asked to spill, for a request or for the host.
    pub fn reclaim_count(&self) -> u64 {
        self.ledger(|ledger| ledger.reclaims)
    }

    /// How many requests have been refused. That includes those of operators, which then spill.
    pub fn refusal_count(&self) -> u64 {
        self.ledger(|ledger| ledger.refusals)
    }

    /// Counts one flush of this operator's memory to the store.
    pub(crate) fn count_spill(&self) {
        self.count(|traffic| traffic.spill_count += 1);
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Traffic)) {
        self.ledger(|_| self.account.traffic.with(add));
    }

    /// A handle for a holder that never spills, which [`usage`](Self::usage) lists under `name`.
    /// What is made from a consumer's handle stays that consumer's.
    pub(crate) fn named_account(&self, name: &'static str) -> Result<NamedAccount> {
        let is_unnamed = self.account.name.is_empty();
        let listed = is_unnamed.then(|| self.register_as(Kind::Plain, name, |_| Ok(NeverSpills)));
        let listed = listed.transpose()?;
        Ok(NamedAccount { pool: listed.as_ref().map_or(self, Consumer::pool).clone(), listed })
    }

    /// The figures of this handle's account. The pool's lock must be held.
    pub(super) fn figures(&self) -> Usage {
        let Traffic { bytes_spilled, bytes_read, spill_count } = self.account.traffic.with(|t| *t);
        Usage {
            name: self.account.name,
            id: self.id(),
            used: self.held(),
            spillable: self.spillable(),
            peak: self.account.peak.load(Ordering::Relaxed),
            bytes_spilled,
            bytes_read,
            spill_count,
        }
    }
}

impl Usage {
    const EMPTY: Self = Self {
        name: UNLISTED,
        id: 0,
        used: 0,
        spillable: 0,
        peak: 0,
        bytes_spilled: 0,
        bytes_read: 0,
        spill_count: 0,
    };
}

impl Ledger {
    fn unlisted(&self) -> usize {
        self.used - self.consumers().map(|cell| cell.pool.held()).sum::<usize>()
    }

    /// The name that holds the most, or `None` if no holder is listed. Holders of one name count
    /// together if they have more than half, so that many small ones are not missed.
    #[inline(never)]
    pub(super) fn largest_holder(&self) -> Option<&'static str> {
        let name = |cell: &Link| cell.pool.account.name;
        // Boyer and Moore's majority vote, with bytes as votes.
        let (mut leader, mut lead, mut largest) = ("", 0, None);
        for cell in self.consumers() {
            let bytes = cell.pool.held();
            largest = largest.filter(|&(_, most)| most >= bytes).or(Some((name(&cell), bytes)));
            if name(&cell) == leader {
                lead += bytes;
            } else {
                leader = if bytes > lead { name(&cell) } else { leader };
                lead = lead.abs_diff(bytes);
            }
        }
        let together = self.consumers().filter(|cell| name(cell) == leader);
        let together = (leader, together.map(|cell| cell.pool.held()).sum());
        let holders = [(UNLISTED, self.unlisted()), together, largest?];
        holders.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(name, _)| name)
    }
}

/// An account that is listed until it is dropped, from [`Pool::named_account`].
pub(crate) struct NamedAccount {
    pool: Pool,
    listed: Option<Consumer<NeverSpills>>,
}

impl NamedAccount {
    /// The handle whose charges count as this holder's.
    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Runs a constructor that takes `bytes`. They are [prepaid](Pool::prepaid), unless the account
    /// is a consumer's, which other threads may be using.
    #[inline(always)]
    pub(crate) fn prepaid<T>(
        &self,
        bytes: usize,
        construct: impl Fn(&Pool) -> Result<T>,
    ) -> Result<T> {
        match self.listed {
            Some(_) => self.pool.prepaid(bytes, || construct(&self.pool)),
            None => construct(&self.pool),
        }
    }
}

struct NeverSpills;

impl MemoryConsumer for NeverSpills {
    fn spill(&mut self, _: usize, _: Trigger) -> usize {
        0
    }
}
