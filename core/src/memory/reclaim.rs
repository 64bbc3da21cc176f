//! Taking memory back for the host, as a kernel's shrinker does.

use super::{
    Pool,
    victim::{Busy, Choice, Search},
};

/// What a call of [`Pool::try_reclaim`] has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reclaimed {
    /// The bytes that have gone back to the allocator, which may be fewer or more than were asked.
    pub freed: usize,
    /// Whether it stopped short though memory is left to free, so that a later call may get more.
    /// The consumers that hold it were in use, or the caller was itself inside a spill or the store.
    pub is_busy: bool,
}

impl Pool {
    /// Asks consumers to spill until `bytes` have gone back to the allocator. Returns the bytes
    /// freed, which may be fewer or more.
    ///
    /// It does I/O but never waits for a consumer. One that is in use is asked to spill at its next
    /// call. Calls from different [tasks](crate::PoolBuilder::task_id) take different victims.
    pub fn reclaim(&self, bytes: usize) -> usize {
        self.try_reclaim(bytes).freed
    }

    /// As [`reclaim`](Self::reclaim), and also tells "busy" from "nothing left".
    pub fn try_reclaim(&self, bytes: usize) -> Reclaimed {
        let reclaimed = self.free(bytes);
        if bytes > 0 {
            self.backend().trim();
        }
        reclaimed
    }

    /// About what a reclaim could free now: what consumers hold beyond their reserves.
    ///
    /// It neither calls nor waits for any of them, so it suits a shrinker's count.
    pub fn reclaimable(&self) -> usize {
        self.ledger(|ledger| ledger.consumers().map(|cell| cell.pool.spillable()).sum())
    }

    #[inline(never)]
    pub(super) fn free(&self, bytes: usize) -> Reclaimed {
        // Without the cap, consumers that grow back on other threads could keep the call going.
        let goal = bytes.min(self.reclaimable());
        let (mut search, mut freed) = (Search::new(self), 0);
        while freed < goal {
            match next_for_host(&mut search, goal - freed) {
                Choice::Victim(victim, bytes) => {
                    let gain = victim.try_spill(bytes, self);
                    search.record(&victim, gain);
                    freed += gain.unwrap_or(0);
                }
                Choice::Busy(_) => return Reclaimed { freed, is_busy: true },
                Choice::Nobody => break,
            }
        }
        Reclaimed { freed, is_busy: false }
    }
}

#[inline(never)]
fn next_for_host(search: &mut Search<'_>, bytes: usize) -> Choice {
    let (pool, task) = (search.requester, search.requester.task());
    pool.ledger(|ledger| match search.begin(ledger, task) {
        true => search.for_host(ledger, bytes),
        false => Choice::Busy(Busy::Spilling),
    })
}
