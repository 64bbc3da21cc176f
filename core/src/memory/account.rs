//! Accounts, which say who holds the pool's bytes. Every handle of a pool charges one.

use core::iter;

use super::{
    Pool, Shared,
    pool::Root,
    sync::{AtomicBool, AtomicUsize, Ordering},
};
use crate::error::Result;

pub(super) const NOT_PREPAID: usize = usize::MAX;

/// What one holder is charged.
pub(super) struct Account {
    pub(super) root: Shared<Root>,
    pub(super) name: &'static str,
    /// Whether it belongs to a registered consumer, which can spill instead of waiting.
    pub(super) is_consumer: AtomicBool,
    /// What is left of a [prepayment](Pool::prepaid), or [`NOT_PREPAID`].
    pub(super) prepaid: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
}

impl Account {
    pub(super) fn new(root: Shared<Root>, name: &'static str) -> Self {
        let [used, peak, prepaid] = [0, 0, NOT_PREPAID].map(AtomicUsize::new);
        Self { root, name, is_consumer: AtomicBool::new(false), prepaid, used, peak }
    }

    pub(super) fn add(&self, bytes: usize) {
        let before = self.used.fetch_add(bytes, Ordering::Relaxed);
        self.peak.fetch_max(before + bytes, Ordering::Relaxed);
    }
}

/// What one consumer holds, from [`Pool::usage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The name that it registered with.
    pub name: &'static str,
    /// The bytes that it holds.
    pub used: usize,
    /// The most bytes that it has held at once.
    pub peak: usize,
}

impl Pool {
    /// What each consumer holds, newest first. Consumers may come and go meanwhile.
    pub fn usage(&self) -> impl Iterator<Item = Usage> {
        let mut below = usize::MAX;
        iter::from_fn(move || {
            self.ledger(|ledger| {
                let cell =
                    ledger.consumers().find(|cell| cell.number.load(Ordering::Relaxed) < below)?;
                below = cell.number.load(Ordering::Relaxed);
                let Account { name, used, peak, .. } = &*cell.pool.account;
                let (used, peak) = (used.load(Ordering::Relaxed), peak.load(Ordering::Relaxed));
                Some(Usage { name, used, peak })
            })
        })
    }

    /// The bytes charged through this handle and its clones.
    pub(crate) fn held(&self) -> usize {
        self.account.used.load(Ordering::Relaxed)
    }

    /// A handle of the same pool, whose charges are counted apart.
    pub(super) fn open_account(&self, name: &'static str) -> Result<Self> {
        Ok(Self { account: Shared::new(Account::new(self.account.root.clone(), name), self)? })
    }

    pub(super) fn uncharge(&self, bytes: usize) {
        self.account.used.fetch_sub(bytes, Ordering::Relaxed);
        self.ledger(|ledger| ledger.used -= bytes);
    }

    /// Moves a charge between two accounts. Returns `false` if they are of different pools.
    pub(super) fn move_charge(&self, heir: &Self, bytes: usize) -> bool {
        let same_pool = self.account.root.same_block(&heir.account.root);
        if same_pool {
            self.account.used.fetch_sub(bytes, Ordering::Relaxed);
            heir.account.add(bytes);
        }
        same_pool
    }
}
