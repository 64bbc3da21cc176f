//! How a request is granted, and who is asked to spill when it does not fit.

use super::{
    Pool, Request,
    account::NOT_PREPAID,
    consumer::{Link, Trigger},
    sync::Ordering,
};
use crate::error::{Error, Result};

/// How often a request that cannot spill for itself looks again while consumers are busy.
const PATIENT_ATTEMPTS: u32 = if cfg!(loom) { 2 } else { 256 };
/// How often a request tries again after others have freed memory and it is still refused.
const RETRIES: u32 = 3;

#[derive(Default)]
struct Outcome {
    freed: usize,
    /// Whether waiting might free more.
    busy: bool,
}

/// Runs a closure when it is dropped, so also when a consumer panics.
pub(super) struct Finally<F: FnMut()>(pub(super) F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Pool {
    /// Asks consumers to spill until `bytes` have gone back to the allocator, as a kernel's
    /// shrinker would. Returns the bytes freed, which may be fewer or more.
    ///
    /// It does I/O but never waits. A consumer that is in use is asked to spill at its next call,
    /// and while another reclaim is under way this one frees nothing.
    pub fn reclaim(&self, bytes: usize) -> usize {
        let freed = self.ask_once(bytes, &mut None);
        if bytes > 0 {
            self.backend().trim();
        }
        freed
    }

    /// Charges `bytes` and runs `allocate`. If the allocator refuses, consumers make room for it.
    pub(super) fn charge_for<T>(
        &self,
        bytes: usize,
        request: Request,
        allocate: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let (mut retries, mut number) = (0..RETRIES, None);
        loop {
            self.charge(bytes, request)?;
            let result = allocate();
            if result.is_ok() {
                return result;
            }
            self.uncharge(bytes);
            if !self.may_reclaim(request)
                || retries.next().is_none()
                || self.ask_once(bytes, &mut number) == 0
            {
                return result;
            }
        }
    }

    #[inline(never)]
    pub(super) fn charge(&self, bytes: usize, request: Request) -> Result<()> {
        let prepaid = self.draw_prepaid(bytes);
        let bytes = bytes - prepaid;
        if let Err(shortfall) = self.ledger(|ledger| ledger.charge(bytes, false)) {
            self.uncharge(prepaid);
            let worth_trying = self.may_reclaim(request) && bytes <= self.limit();
            if !(worth_trying && self.make_room_and_charge(bytes, shortfall)) {
                return Err(self.over_budget(bytes));
            }
        }
        self.account.add(bytes);
        Ok(())
    }

    pub(super) fn may_reclaim(&self, request: Request) -> bool {
        let is_prepaid = self.account.prepaid.load(Ordering::Relaxed) != NOT_PREPAID;
        request != Request::IfFree && !is_prepaid && self.account.root.options.reclaim_on_request
    }

    fn make_room_and_charge(&self, bytes: usize, mut shortfall: usize) -> bool {
        // A consumer never waits: it can spill instead, and two that waited could deadlock.
        let patient = !self.account.is_consumer.load(Ordering::Relaxed);
        let claim = self.ledger(|ledger| {
            let claim = if patient { bytes.min(usize::MAX - ledger.claimed) } else { 0 };
            ledger.claimed += claim;
            claim
        });
        let _withdraw = Finally(|| self.ledger(|ledger| ledger.claimed -= claim));

        let mut request = None;
        for attempt in 0..if patient { PATIENT_ATTEMPTS } else { RETRIES } {
            let outcome = self.ask_consumers(shortfall, &mut request);
            match self.ledger(|ledger| ledger.charge(bytes, patient)) {
                Ok(()) => return true,
                Err(missing) => shortfall = missing,
            }
            if outcome.busy && patient {
                self.pause(attempt);
            } else if outcome.freed == 0 {
                break;
            }
        }
        false
    }

    /// The bytes that one round frees.
    #[inline(never)]
    fn ask_once(&self, bytes: usize, request: &mut Option<usize>) -> usize {
        self.ask_consumers(bytes, request).freed
    }

    /// One round of asking. A consumer that frees nothing is passed over for the whole `request`,
    /// which gets its number in its first round, and a busy one for this round only.
    #[inline(always)] // One frame fewer between a request and a spill.
    fn ask_consumers(&self, bytes: usize, request: &mut Option<usize>) -> Outcome {
        let round = self.ledger(|ledger| {
            (!ledger.reclaiming).then(|| {
                ledger.reclaiming = true;
                ledger.round = ledger.round.wrapping_add(2);
                ledger.round
            })
        });
        let Some(round) = round else { return Outcome { freed: 0, busy: true } };
        let _end = Finally(|| self.ledger(|ledger| ledger.reclaiming = false));

        let request = *request.get_or_insert(round + 1);
        let mut outcome = Outcome::default();
        // Each turn frees a byte or passes over a consumer for good.
        while outcome.freed < bytes {
            let shortfall = bytes - outcome.freed;
            let Some(victim) = self.next_victim(shortfall, [round, request]) else { break };
            let is_self = self.is_account_of(&victim);
            match victim.try_spill(shortfall, Trigger::new(self, is_self)) {
                Some(0) => victim.passed_over_in.store(request, Ordering::Relaxed),
                Some(freed) => outcome.freed = outcome.freed.saturating_add(freed),
                None => {
                    victim.passed_over_in.store(round, Ordering::Relaxed);
                    // Only the first busy consumer is told to spill later, or the shortfall would
                    // be freed several times over. A busy requester learns from the refusal.
                    if !is_self && !outcome.busy {
                        victim.owed.fetch_max(shortfall, Ordering::Relaxed);
                        outcome.busy = true;
                    }
                }
            }
        }
        outcome
    }

    /// The smallest consumer that covers the shortfall, else the largest, and the requester last.
    #[inline(never)]
    fn next_victim(&self, shortfall: usize, marks: [usize; 2]) -> Option<Link> {
        let may_ask = |cell: &Link| {
            cell.spillable() > 0 && !marks.contains(&cell.passed_over_in.load(Ordering::Relaxed))
        };
        let rank = |cell: &Link| {
            let bytes = cell.spillable();
            (self.is_account_of(cell), bytes < shortfall, bytes.abs_diff(shortfall))
        };
        self.ledger(|ledger| ledger.consumers().filter(may_ask).min_by_key(rank))
    }

    fn is_account_of(&self, cell: &Link) -> bool {
        cell.pool.account.same_block(&self.account)
    }

    #[inline(never)]
    fn over_budget(&self, requested: usize) -> Error {
        self.ledger(|ledger| {
            let largest = ledger.consumers().max_by_key(|cell| cell.pool.held());
            let largest_consumer = largest.map(|cell| cell.pool.account.name);
            Error::OverBudget { requested, available: ledger.available(false), largest_consumer }
        })
    }
}
