//! The choice of a victim. A search reads the ledger and says what to do next, and spills nothing.

use super::{Pool, Request, account::Kind, consumer::Link, ledger::Ledger, sync::Ordering};

/// How often a search may find its victim locked just after choosing it, before it takes all
/// consumers for locked.
const MISSES: u8 = 8;

/// The order in which consumers give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    AboveShare,
    Requester,
    WithinShare,
}

/// What a search has found.
pub(super) enum Choice {
    /// This consumer is to be asked for this many bytes.
    Victim(Link, usize),
    /// The memory is with consumers that are locked.
    Busy(Busy),
    /// Nobody can make room.
    Nobody,
}

/// Why the consumers that hold the memory cannot be asked now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Busy {
    /// One of them is spilling for another task.
    Spilling,
    /// One has been told to spill when it is next locked.
    Told,
    /// It had been told before, and has not been locked anew since.
    ToldBefore,
}

/// The search for victims of one request, or of one call of [`Pool::reclaim`].
pub(super) struct Search<'a> {
    pub(super) requester: &'a Pool,
    /// Its number among the pool's searches, or 0 before it has begun.
    number: u64,
    may_ask_requester: bool,
    misses: u8,
}

impl<'a> Search<'a> {
    pub(super) fn new(requester: &'a Pool) -> Self {
        let may_ask_requester = requester.account.kind == Kind::Consumer;
        Self { requester, number: 0, may_ask_requester, misses: 0 }
    }

    /// Begins the search if it has not begun. Returns `false` if `task` must not reclaim.
    pub(super) fn begin(&mut self, ledger: &mut Ledger, task: usize) -> bool {
        if self.number == 0 && !ledger.tasks.contains(task) {
            ledger.searches += 1;
            self.number = ledger.searches;
        }
        self.number != 0
    }

    /// Chooses who frees the `shortfall` of a request for `bytes`, which must leave `claimed` free.
    pub(super) fn for_request(
        &self,
        ledger: &Ledger,
        request: Request,
        bytes: usize,
        claimed: usize,
        shortfall: usize,
    ) -> Choice {
        let requester = self.requester;
        let more = if requester.is_consumer() { bytes } else { 0 };
        let set_aside = claimed.saturating_add(bytes - more);
        let level = ledger.level(requester, more, set_aside, self.number);
        if request == Request::Optional {
            // Within its share, what others hold above theirs is always enough.
            let is_within_share = requester.spillable().saturating_add(bytes) <= level;
            return match is_within_share {
                true => self.choose(ledger, shortfall, level, Standing::AboveShare, false),
                false => Choice::Nobody,
            };
        }
        let (mut idle, mut locked) = (0, 0);
        for cell in self.candidates(ledger) {
            *if self.is_locked(&cell) { &mut locked } else { &mut idle } += cell.pool.spillable();
        }
        // Nobody is evicted until the request is sure to fit.
        match shortfall.saturating_sub(idle) {
            0 => self.choose(ledger, shortfall, level, Standing::WithinShare, false),
            rest if rest <= locked => self.choose(ledger, rest, 0, Standing::WithinShare, true),
            _ => Choice::Nobody,
        }
    }

    /// Chooses who frees `bytes` for the host, which takes what it can get.
    pub(super) fn for_host(&self, ledger: &Ledger, bytes: usize) -> Choice {
        let level = ledger.level(self.requester, 0, 0, self.number);
        self.choose(ledger, bytes, level, Standing::WithinShare, false)
    }

    /// Takes the first by standing, up to `last`. Among equals that is the smallest that covers the
    /// shortfall, else the largest. Locked consumers come last, or first with `locked_first`.
    #[inline(never)]
    fn choose(
        &self,
        ledger: &Ledger,
        shortfall: usize,
        level: usize,
        last: Standing,
        locked_first: bool,
    ) -> Choice {
        let mut best: Option<(_, Link, bool, usize)> = None;
        let mut is_any_spilling = false;
        for cell in self.candidates(ledger) {
            let bytes = cell.pool.spillable();
            let (standing, offer) = match bytes.saturating_sub(level) {
                _ if cell.belongs_to(self.requester) => (Standing::Requester, bytes),
                0 => (Standing::WithinShare, bytes),
                excess => (Standing::AboveShare, excess),
            };
            if standing > last {
                continue;
            }
            let is_locked = self.is_locked(&cell);
            is_any_spilling |= cell.pool.account.is_spilling.load(Ordering::Relaxed);
            let class = (is_locked != locked_first, standing, bytes < shortfall);
            let rank = (class, bytes.abs_diff(shortfall));
            if best.as_ref().is_none_or(|(best, ..)| rank.lt(best)) {
                best = Some((rank, cell, is_locked, offer.min(shortfall)));
            }
        }
        match best {
            None => Choice::Nobody,
            Some((_, cell, false, bytes)) => Choice::Victim(cell, bytes),
            Some(_) if is_any_spilling => Choice::Busy(Busy::Spilling),
            Some((_, cell, true, bytes)) => match cell.owed.fetch_max(bytes, Ordering::Relaxed) {
                0 => Choice::Busy(Busy::Told),
                _ => Choice::Busy(Busy::ToldBefore),
            },
        }
    }

    /// The consumers that have memory to give. A requester that is locked is not one of them: its
    /// request is refused, and its owner then spills.
    fn candidates(&self, ledger: &Ledger) -> impl Iterator<Item = Link> {
        ledger.consumers().filter(|cell| match cell.belongs_to(self.requester) {
            _ if cell.pool.spillable() == 0 => false,
            true => self.may_ask_requester && !self.is_locked(cell),
            false => cell.may_be_asked(self.number),
        })
    }

    fn is_locked(&self, cell: &Link) -> bool {
        self.misses >= MISSES || cell.is_locked()
    }

    /// Notes what `victim` has freed, which is `None` if it was locked.
    #[inline(never)]
    pub(super) fn record(&mut self, victim: &Link, freed: Option<usize>) {
        match freed {
            None => self.misses = self.misses.saturating_add(1),
            // A consumer may refuse its own request and still give way to others.
            Some(0) if victim.belongs_to(self.requester) => self.may_ask_requester = false,
            Some(0) => self.requester.ledger(|ledger| {
                victim.entry.with(|entry| entry.found_empty_at = ledger.searches);
            }),
            Some(_) => {}
        }
    }
}
