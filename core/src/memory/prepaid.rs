//! Paying for many allocations with one request.
//!
//! A request may make another consumer spill, on the requester's stack. A constructor's frames are
//! large, so it must not make such requests. Instead its bytes are charged beforehand, from a small
//! frame, and its allocations draw on that.

use super::{Pool, Request, account::NOT_PREPAID, lock::Finally, sync::Ordering};
use crate::error::{Error, Result};

/// How often a constructor runs again after it has been refused.
const RETRIES: u32 = 8;

impl Pool {
    /// Charges `bytes`, runs `construct`, and gives back what that has not used. This handle's
    /// account must be the caller's own.
    ///
    /// Beyond `bytes`, `construct` gets only free memory. If that or the allocator fails it,
    /// consumers make room and it runs again.
    #[inline(always)]
    pub(crate) fn prepaid<T>(
        &self,
        mut bytes: usize,
        mut construct: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut retries = 0..RETRIES;
        loop {
            self.charge(bytes, Request::Required)?;
            match self.spend(bytes, &mut construct) {
                Err(Error::OverBudget { requested, .. }) if retries.next().is_some() => {
                    bytes = bytes.saturating_add(requested);
                }
                Err(Error::AllocatorRefused { .. })
                    if retries.next().is_some()
                        && self.may_reclaim(Request::Required)
                        && self.free(bytes).freed > 0 => {}
                result => return result,
            }
        }
    }

    /// Not inlined, so that the frame of `construct` is gone from the stack during a request.
    #[inline(never)]
    fn spend<T>(&self, bytes: usize, construct: impl FnOnce() -> Result<T>) -> Result<T> {
        self.account.prepaid.store(bytes, Ordering::Relaxed);
        self.ledger(|ledger| ledger.prepaid += bytes);
        let _refund = Finally(|| {
            self.uncharge(self.draw_prepaid(usize::MAX));
            self.account.prepaid.store(NOT_PREPAID, Ordering::Relaxed);
        });
        construct()
    }

    /// Takes up to `bytes` from the prepayment, and returns how many it took.
    #[inline(never)]
    pub(super) fn draw_prepaid(&self, bytes: usize) -> usize {
        let draw = |left| (left != NOT_PREPAID).then(|| left - bytes.min(left));
        let before = self.account.prepaid.fetch_update(Ordering::Relaxed, Ordering::Relaxed, draw);
        let drawn = before.map_or(0, |left| bytes.min(left));
        if drawn > 0 {
            self.ledger(|ledger| ledger.prepaid -= drawn);
        }
        drawn
    }
}
