//! Max-min fair shares of the memory that can be spilled.
//!
//! Each consumer has a *demand*: what it holds beyond its reserve, plus what it is asking for. If
//! the demands do not all fit, there is one *level* at which they do once each is cut to it.
//!
//! ```text
//!            ┌───┐
//!  level ─ ─ ┼ ─ ┼ ─ ┬───┬ ─ ─ ─ ─      A is above its share.
//!            │ A │   │ B │   ┌───┐      B may grow to the level, at A's cost.
//!            │   │   │   │   │ C │      C keeps all that it has.
//! ```
//!
//! The level is worked out when a request does not fit, and is never stored.

use super::{Pool, Request, consumer::Link, ledger::Ledger};

/// The highest level at which `demands`, each cut to it, fit in `bytes`. `usize::MAX` if all fit.
fn fair_level<D: Iterator<Item = usize>>(bytes: usize, demands: impl Fn() -> D) -> usize {
    let mut level = 0;
    // Each pass shares out what the demands under the level leave. The level only rises.
    loop {
        let (mut left, mut unmet) = (bytes, 0);
        for demand in demands() {
            if demand <= level { left = left.saturating_sub(demand) } else { unmet += 1 }
        }
        match left.checked_div(unmet) {
            None => return usize::MAX,
            Some(higher) if higher > level => level = higher,
            Some(_) => return level,
        }
    }
}

impl Ledger {
    /// The level if `requester` demands `more`, and `set_aside` bytes go to what cannot be spilled.
    /// The memory of a consumer that has freed nothing since `search` began counts as such.
    #[inline(never)]
    pub(super) fn level(
        &self,
        requester: &Pool,
        more: usize,
        set_aside: usize,
        search: u64,
    ) -> usize {
        let is_rival = |cell: &Link| !cell.belongs_to(requester) && cell.may_be_asked(search);
        let rivals = || self.consumers().filter(is_rival).map(|cell| cell.pool.spillable());
        let own = requester.spillable();
        let fixed = self.used - own - rivals().sum::<usize>();
        let divisible = self.limit.saturating_sub(fixed).saturating_sub(set_aside);
        fair_level(divisible, || rivals().chain([own.saturating_add(more)]))
    }
}

impl Pool {
    /// The bytes that this handle's consumer could hold, with its reserve, before it is above its
    /// share. It walks the consumers, so it is not for every row.
    pub(crate) fn share(&self) -> usize {
        self.ledger(|ledger| {
            let level = ledger.level(self, usize::MAX, 0, u64::MAX);
            level.saturating_add(self.held() - self.spillable())
        })
    }

    /// The most that an optional request through this handle could get now.
    pub(crate) fn obtainable(&self) -> usize {
        let share = if self.may_reclaim(Request::Optional) { self.share() } else { 0 };
        share.saturating_sub(self.held()).max(self.available())
    }
}

#[cfg(test)]
mod tests {
    use super::fair_level;

    #[test]
    fn the_level_shares_out_what_small_demands_leave() {
        for (bytes, demands, level) in [
            (100, &[][..], usize::MAX),
            (100, &[60, 40], usize::MAX),
            (100, &[60, 41], 59),
            (100, &[usize::MAX], 100),
            (100, &[90, 10, 0, usize::MAX], 45),
            (100, &[5, 24, 30, 80, 80], 23),
            (2, &[9, 9, 9], 0),
        ] {
            assert_eq!(fair_level(bytes, || demands.iter().copied()), level, "{demands:?}");
        }
    }
}
