//! The set of an operator's siblings, and how their cursors are merged into one.

use core::{fmt, iter, task::Waker};

use super::{merger::Merger, queue::Producer, queues::Queues, read_ahead::ReadAhead};
use crate::{
    error::{Error, Failure, Result, require},
    memory::{Page, Pool, Shared, Usage},
    merge::order::Order,
    operator::{Cursor, Operator, Produce, Refill, Results, Step},
};

pub(crate) struct Family<T: Produce> {
    merger: Operator<Merger<T>>,
    queues: Shared<Queues<T>>,
    /// The merger's step. As a pointer it is linked only into programs that make siblings, and its
    /// frame does not lie under the steps of every other cursor.
    refill: fn(&Self, &mut Results<T::Layout>, usize) -> Result<Step>,
}

/// One operator's place among its siblings.
pub(crate) struct Member<T: Produce> {
    family: Shared<Family<T>>,
    number: usize,
}

impl<T: Produce> Member<T> {
    /// Makes a place for a new sibling. `own` is the existing operator's place, which is made first
    /// if this is its first sibling. The merge will be in `order`, and give at most `limit` rows.
    #[inline(always)]
    pub(crate) fn beside(
        own: &mut Option<Self>,
        pool: &Pool,
        order: &Order,
        limit: Option<u64>,
    ) -> Result<Self> {
        let own = match own {
            Some(own) => own,
            None => own.insert(Self::join(Self::new_family(pool, order, limit)?)?),
        };
        Self::join(own.family.clone())
    }

    #[inline(never)]
    fn new_family(pool: &Pool, order: &Order, limit: Option<u64>) -> Result<Shared<Family<T>>> {
        let queues = Shared::new(Queues::new(pool), pool)?;
        let make = |own: &Pool| Merger::new(own, queues.clone(), order.clone(), limit);
        let merger = Operator::new(pool, "siblings' merge", Merger::<T>::reserve(), make)?;
        Shared::new(Family { merger, queues, refill: Family::refill }, pool)
    }

    #[inline(never)]
    fn join(family: Shared<Family<T>>) -> Result<Self> {
        let pool = family.merger.pool();
        let number = family.merger.feed(|merger| {
            pool.as_reserve(|| merger.add_sibling(pool)).map_err(Failure::Refusal)
        })?;
        Ok(Self { family, number })
    }

    /// Gives up the place of a sibling that could not be made, so that the merge does not fail for
    /// lack of its cursor.
    pub(crate) fn withdraw(self) {
        self.family.queues.withdraw(self.number);
    }
}

/// Where a cursor's rows come from.
pub(crate) enum Origin<T: Produce> {
    Own { operator: Operator<T>, member: Option<Member<T>>, is_sorted: bool },
    Merged(Shared<Family<T>>),
}

impl<T: Produce> Origin<T> {
    /// Ends the input of `operator` with `finish`.
    #[inline(always)]
    pub(crate) fn cursor(
        operator: Operator<T>,
        member: Option<Member<T>>,
        is_sorted: bool,
        finish: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<Cursor<Self>> {
        let results = operator.take_results(finish)?;
        Ok(Cursor { results, origin: Self::Own { operator, member, is_sorted } })
    }

    /// Makes one cursor of those of all siblings.
    pub(crate) fn merge(mut cursors: impl Iterator<Item = Cursor<Self>>) -> Result<Cursor<Self>> {
        let first = cursors.next().ok_or(NOT_SIBLINGS)?;
        let Self::Own { member: Some(Member { family, .. }), .. } = &first.origin else {
            first.origin.check_sorted()?;
            return cursors.next().map_or(Ok(first), |_| Err(NOT_SIBLINGS));
        };
        let family = family.clone();
        // On an error the queues are closed. Otherwise a sibling that was left out, which keeps the
        // family alive, would keep these cursors' memory too.
        let results = family
            .gather(iter::once(first).chain(cursors))
            .inspect_err(|_| family.queues.close())?;
        Ok(Cursor { results, origin: Self::Merged(family) })
    }

    fn check_sorted(&self) -> Result<()> {
        let is_sorted = !matches!(self, Self::Own { is_sorted: false, .. });
        require(is_sorted, "cursors", "from `finish_sorted`")
    }

    pub(crate) fn read_ahead(&self) -> impl Future<Output = ()> + Send + use<T> {
        ReadAhead::new(match self {
            Self::Own { .. } => None,
            Self::Merged(family) => Some(&family.queues),
        })
    }

    pub(crate) fn usage(&self) -> Usage {
        match self {
            Self::Own { operator, .. } => operator.usage(),
            Self::Merged(family) => family.queues.add_usage_to(family.merger.usage()),
        }
    }
}

const NOT_SIBLINGS: Error =
    Error::BadOption { option: "cursors", expected: "those of one operator and its siblings" };

impl<T: Produce> Family<T> {
    /// The order of the merge, and a page for any of its keys, which is added to its reserve.
    pub(crate) fn order_and_page_for_key(&self) -> Result<(Order, Page)> {
        let pool = self.merger.pool();
        self.merger.feed(|merger| {
            let page = pool.as_reserve(|| pool.page(merger.longest_row));
            Ok((merger.order.clone(), page.map_err(Failure::Refusal)?))
        })
    }

    fn refill(&self, results: &mut Results<T::Layout>, bytes: usize) -> Result<Step> {
        self.merger.refill(results, bytes, None)
    }

    /// Puts each cursor in its sibling's queue, and returns the buffers of the merged one.
    fn gather(
        &self,
        cursors: impl Iterator<Item = Cursor<Origin<T>>>,
    ) -> Result<Results<T::Layout>> {
        let (mut count, mut longest_row) = (0, 0);
        for Cursor { results, origin } in cursors {
            origin.check_sorted()?;
            let Origin::Own { operator, member: Some(member), .. } = origin else {
                return Err(NOT_SIBLINGS);
            };
            if !member.family.queues.same_block(&self.queues) {
                return Err(NOT_SIBLINGS);
            }
            (count, longest_row) = (count + 1, results.frames.capacity().max(longest_row));
            self.queues.place(member.number, Producer { results, operator });
        }
        if count < self.queues.sibling_count() {
            return Err(Error::Abandoned);
        }
        self.merger.take_results(|merger| {
            merger.start(self.merger.pool(), longest_row);
            Ok(())
        })
    }
}

impl<T: Produce> Refill for Origin<T> {
    type Layout = T::Layout;

    #[inline(always)]
    fn refill(
        &self,
        results: &mut Results<T::Layout>,
        bytes: usize,
        waker: Option<&Waker>,
    ) -> Result<Step> {
        match self {
            Self::Own { operator, .. } => operator.refill(results, bytes, waker),
            Self::Merged(family) => (family.refill)(family, results, bytes),
        }
    }
}

impl<T: Produce> fmt::Debug for Origin<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own { operator, .. } => operator.fmt(f),
            Self::Merged(family) => family.merger.fmt(f),
        }
    }
}
