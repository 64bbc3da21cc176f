//! How a request for memory is granted, waits or is refused.

use super::{
    Pool,
    account::{Kind, NOT_PREPAID},
    sync::Ordering,
    victim::{Busy, Choice, Search},
};
use crate::error::{Error, Result};

/// How often a request runs the allocator again, after it has refused and consumers have spilled.
const RETRIES: u32 = 3;
/// How often a consumer's request pauses for a victim to end its current call.
const BRIEF_PAUSES: u16 = if cfg!(loom) { 1 } else { 32 };
/// The same for a requester that cannot spill in place of waiting.
const PATIENT_PAUSES: u16 = if cfg!(loom) { 2 } else { 256 };
/// How often any request pauses for a victim to end its spill for another task.
const SPILL_PAUSES: u16 = if cfg!(loom) { 3 } else { 2048 };

/// How hard a request for memory tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    /// The caller cannot do without it, so any consumer may be asked to make room.
    Required,
    /// The caller can do without it. It takes what is free and, up to the caller's share, what
    /// others hold above theirs.
    Optional,
    /// It takes only what is free. For memory that makes work faster but is not needed.
    IfFree,
}

impl Pool {
    /// Charges `bytes` and runs `allocate`. If the allocator refuses a required request, consumers
    /// make room for it.
    pub(super) fn charge_for<T>(
        &self,
        bytes: usize,
        request: Request,
        allocate: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let mut retries = 0..RETRIES;
        loop {
            let used = self.charge(bytes, request)?;
            let result = allocate();
            if result.is_ok() {
                self.record_peaks(used);
                return result;
            }
            self.uncharge(bytes);
            let may_retry = request == Request::Required && self.may_reclaim(request);
            if !may_retry || retries.next().is_none() || self.free(bytes).freed == 0 {
                self.ledger(|ledger| ledger.refusals += 1);
                return result;
            }
        }
    }

    /// Charges `bytes`, and returns the pool's new total for [`record_peaks`](Self::record_peaks).
    #[inline(always)]
    pub(super) fn charge(&self, bytes: usize, request: Request) -> Result<usize> {
        let prepaid = self.draw_prepaid(bytes);
        let bytes = bytes - prepaid;
        match self.charge_if_free(bytes) {
            Some(used) => Ok(used),
            None => self.charge_by_reclaim(bytes, prepaid, request),
        }
    }

    #[inline(never)]
    fn charge_by_reclaim(&self, bytes: usize, prepaid: usize, request: Request) -> Result<usize> {
        self.uncharge(prepaid);
        let used = self.may_reclaim(request).then(|| Claim::new(self, bytes, request).make_room());
        used.flatten().ok_or_else(|| self.refuse(bytes, request))
    }

    /// Charges `bytes` if they are free. It takes the lock once, and does not walk the consumers.
    #[inline(never)]
    fn charge_if_free(&self, bytes: usize) -> Option<usize> {
        // An operator that is giving up memory gets none, so that a reclaim only frees.
        let is_giving_up = self.account.kind == Kind::Operator
            && self.account.is_spilling.load(Ordering::Relaxed)
            && bytes > 0;
        let task = is_giving_up.then(|| self.task());
        self.ledger(|ledger| match task {
            Some(task) if ledger.tasks.contains(task) => None,
            _ => ledger.charge(self, bytes, ledger.claimed).ok(),
        })
    }

    pub(super) fn may_reclaim(&self, request: Request) -> bool {
        let is_entitled = match request {
            Request::Required => true,
            Request::Optional => self.is_consumer(),
            Request::IfFree => false,
        };
        let is_prepaid = self.account.prepaid.load(Ordering::Relaxed) != NOT_PREPAID;
        is_entitled && !is_prepaid && self.account.root.options.reclaim_on_request
    }

    #[inline(never)]
    fn refuse(&self, requested: usize, request: Request) -> Error {
        self.ledger(|ledger| {
            ledger.refusals += 1;
            // Finding the name walks the consumers, and no user sees the refusal of `IfFree`.
            let largest_consumer =
                if request == Request::IfFree { None } else { ledger.largest_holder() };
            Error::OverBudget { requested, available: ledger.available(), largest_consumer }
        })
    }
}

/// A request that does not fit. While it makes room, later requests must leave its bytes free.
struct Claim<'a> {
    search: Search<'a>,
    bytes: usize,
    request: Request,
    /// The bytes that earlier requests had claimed, or `None` until this one has made its claim.
    earlier: Option<usize>,
    pauses: u16,
    most_pauses: u16,
}

impl<'a> Claim<'a> {
    #[inline(always)]
    fn new(requester: &'a Pool, bytes: usize, request: Request) -> Self {
        let most_pauses = if requester.is_consumer() { 0 } else { PATIENT_PAUSES };
        let search = Search::new(requester);
        Self { search, bytes, request, earlier: None, pauses: 0, most_pauses }
    }

    /// Has consumers spill until the request is charged, or cannot be. The loop ends, since each turn
    /// frees memory, rules a consumer out, or uses up one of a bounded number of pauses or misses.
    #[inline(always)] // One frame fewer between a request and a spill.
    fn make_room(&mut self) -> Option<usize> {
        loop {
            match self.charge_or_choose() {
                Ok(used) => return Some(used),
                Err(Choice::Victim(victim, bytes)) => {
                    let freed = victim.try_spill(bytes, self.search.requester);
                    self.search.record(&victim, freed);
                }
                Err(Choice::Busy(busy)) if self.pause(busy) => {}
                Err(_) => return None,
            }
        }
    }

    #[inline(never)]
    fn charge_or_choose(&mut self) -> Result<usize, Choice> {
        let Self { search, bytes, request, earlier, .. } = self;
        let (requester, bytes) = (search.requester, *bytes);
        let task = requester.task();
        requester.ledger(|ledger| {
            if !search.begin(ledger, task) {
                return Err(Choice::Nobody);
            }
            let claimed = earlier.map_or(ledger.claimed, |sum| sum.min(ledger.claimed - bytes));
            let shortfall = match ledger.charge(requester, bytes, claimed) {
                Ok(used) => {
                    ledger.claimed -= earlier.take().map_or(0, |_| bytes);
                    return Ok(used);
                }
                Err(shortfall) => shortfall,
            };
            let choice = search.for_request(ledger, *request, bytes, claimed, shortfall);
            if earlier.is_none() && !matches!(choice, Choice::Nobody) {
                // The request can fit beside the other claims, so their sum is within the limit.
                *earlier = Some(claimed);
                ledger.claimed += bytes;
            }
            Err(choice)
        })
    }

    /// Waits for busy consumers. Returns `false` if the request has waited long enough.
    #[inline(never)]
    fn pause(&mut self, busy: Busy) -> bool {
        let requester = self.search.requester;
        // Without task ids the host may have only one task, which would wait for itself.
        let has_tasks = requester.account.root.options.task_id.is_some();
        let most = match busy {
            Busy::Spilling if has_tasks => SPILL_PAUSES,
            Busy::Told if has_tasks => {
                self.most_pauses = self.most_pauses.max(self.pauses + BRIEF_PAUSES);
                self.most_pauses.min(SPILL_PAUSES)
            }
            _ => self.most_pauses,
        };
        let may_pause = self.pauses < most;
        if may_pause {
            requester.pause(self.pauses.into());
            self.pauses += 1;
        }
        may_pause
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.earlier.is_some() {
            self.search.requester.ledger(|ledger| ledger.claimed -= self.bytes);
        }
    }
}
