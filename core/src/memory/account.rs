//! Accounts, which say who holds the pool's bytes. Every handle of a pool charges one.

use super::{
    Pool, Shared,
    pool::Root,
    sync::{AtomicBool, AtomicUsize, Mutex, Ordering},
    usage::Traffic,
};
use crate::error::Result;

pub(super) const NOT_PREPAID: usize = usize::MAX;

/// What one holder is charged.
pub(super) struct Account {
    pub(super) root: Shared<Root>,
    pub(super) name: &'static str,
    /// Its place in the order of registration, from 1. It is 0 for one that has not registered.
    pub(super) id: AtomicUsize,
    /// The bytes charged. It changes only under the pool's lock, so that it agrees with the ledger.
    pub(super) used: AtomicUsize,
    pub(super) peak: AtomicUsize,
    /// The part of `used` that cannot be spilled.
    pub(super) reserve: AtomicUsize,
    /// What is left of a [prepayment](Pool::prepaid), or [`NOT_PREPAID`].
    pub(super) prepaid: AtomicUsize,
    /// Whether its consumer is inside `spill`.
    pub(super) is_spilling: AtomicBool,
    pub(super) kind: Kind,
    /// Taken only under the pool's lock.
    pub(super) traffic: Mutex<Traffic>,
}

/// The kind of holder that an account belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A holder that never spills, such as a plain map or a stream.
    Plain,
    /// A user's consumer.
    Consumer,
    /// An operator. It has a reserve, and spills for its own requests in its own calls.
    Operator,
}

impl Account {
    pub(super) fn new(root: Shared<Root>, name: &'static str, kind: Kind) -> Self {
        let zero = || AtomicUsize::new(0);
        Self {
            root,
            name,
            id: zero(),
            used: zero(),
            peak: zero(),
            reserve: zero(),
            prepaid: AtomicUsize::new(NOT_PREPAID),
            is_spilling: AtomicBool::new(false),
            kind,
            traffic: Mutex::new(Traffic::default()),
        }
    }
}

impl Pool {
    /// The bytes charged through this handle and its clones.
    pub(crate) fn held(&self) -> usize {
        self.account.used.load(Ordering::Relaxed)
    }

    /// The bytes that this handle's consumer could be asked for.
    pub(super) fn spillable(&self) -> usize {
        let reserve = self.account.reserve.load(Ordering::Relaxed);
        if self.is_consumer() { self.held().saturating_sub(reserve) } else { 0 }
    }

    /// Whether this handle belongs to a registered consumer, and so has a share.
    pub(super) fn is_consumer(&self) -> bool {
        self.account.kind != Kind::Plain && self.id() != 0
    }

    pub(super) fn id(&self) -> usize {
        self.account.id.load(Ordering::Relaxed)
    }

    /// Runs `grow`, and counts what it takes as part of this operator's reserve. Nothing else may
    /// use the account meanwhile.
    #[inline(always)]
    pub(crate) fn as_reserve<R>(&self, grow: impl FnOnce() -> R) -> R {
        let before = self.held();
        let result = grow();
        self.add_reserve(self.held().saturating_sub(before));
        result
    }

    /// Counts `bytes` of what this operator holds as part of its reserve from now on.
    pub(crate) fn add_reserve(&self, bytes: usize) {
        self.account.reserve.fetch_add(bytes, Ordering::Relaxed);
    }

    /// A handle of the same pool, whose charges are counted apart.
    pub(super) fn open_account(&self, name: &'static str, kind: Kind) -> Result<Self> {
        let account = Account::new(self.account.root.clone(), name, kind);
        Ok(Self { account: Shared::new(account, self)? })
    }

    pub(super) fn uncharge(&self, bytes: usize) {
        self.ledger(|ledger| {
            self.account.used.fetch_sub(bytes, Ordering::Relaxed);
            ledger.used -= bytes;
        });
    }

    /// Raises the peaks once a request has been granted. `used` is the pool's total after its charge.
    pub(super) fn record_peaks(&self, used: usize) {
        let Account { root, peak, prepaid, .. } = &*self.account;
        let unspent = Some(prepaid.load(Ordering::Relaxed)).filter(|&left| left != NOT_PREPAID);
        root.peak.fetch_max(used, Ordering::Relaxed);
        peak.fetch_max(self.held().saturating_sub(unspent.unwrap_or(0)), Ordering::Relaxed);
    }

    /// Moves a charge between two accounts. Returns `false` if they are of different pools.
    pub(super) fn move_charge(&self, heir: &Self, bytes: usize) -> bool {
        let same_pool = self.account.root.same_block(&heir.account.root);
        if same_pool {
            self.ledger(|_| {
                self.account.used.fetch_sub(bytes, Ordering::Relaxed);
                heir.account.used.fetch_add(bytes, Ordering::Relaxed);
            });
            heir.record_peaks(0);
        }
        same_pool
    }
}
