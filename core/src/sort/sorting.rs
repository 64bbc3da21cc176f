//! A sorter's state, and its reserve.

use core::task::Waker;

use crate::{
    block::{Coder, Frame, Layout, Spill},
    error::{Failure, Result},
    memory::{Boxed, Page, Pool, Request},
    merge::{ExternalSort, Limit, Order, SortedTable, cut},
    operator::{Budget, Enlarge, Operator, Produce, Results, Sizing, Spillable, Step},
};

pub(super) struct Sorting<L> {
    pub(super) sort: Boxed<ExternalSort<L>>,
    coder: Boxed<Coder>,
    /// The records of the last map that was pushed, until they have been spilled or read.
    pub(super) map: Boxed<Option<SortedTable>>,
    pub(super) limit: Option<Limit>,
    is_finished: bool,
    results: Results<L>,
    sizing: Boxed<Sizing>,
    pool: Pool,
}

impl<L: Layout> Sorting<L> {
    pub(super) fn reserve(sizing: &Sizing, limit: Option<u64>) -> usize {
        let boxes = size_of::<Coder>() + size_of::<Option<SortedTable>>() + size_of::<Sizing>();
        let sort = ExternalSort::<L>::reserve(sizing);
        let results = Results::<L>::reserve(sizing.buffer_bytes);
        let cutoff = limit.map_or(0, |_| sizing.record);
        [Operator::<Self>::BYTES, boxes, sort, sizing.coder_bytes, results, cutoff].iter().sum()
    }

    #[inline]
    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        order: Order,
        limit: Option<u64>,
    ) -> Result<Self> {
        Ok(Self {
            sort: ExternalSort::new(pool, spill, sizing, order)?,
            coder: Boxed::make(pool, || sizing.coder(pool, spill))?,
            map: Boxed::make(pool, || Ok(None))?,
            limit: limit.map(|rows| Limit::new(pool, rows, sizing.record)).transpose()?,
            is_finished: false,
            results: Results::new(pool, sizing.buffer_bytes)?,
            sizing: Boxed::make(pool, || Ok(*sizing))?,
            pool: pool.clone(),
        })
    }

    #[inline(always)]
    pub(super) fn push(&mut self, row: Frame<'_>) -> Result<(), Failure> {
        L::check_widths(row.key, row.value).map_err(Failure::Refusal)?;
        self.admit_record(row.record_bytes())?;
        if !self.excludes(row.key) && !self.sort.try_push(row) {
            self.push_to_new_piece(row)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn excludes(&self, key: &[u8]) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.excludes(key, &self.sort.order))
    }

    #[cold]
    fn push_to_new_piece(&mut self, row: Frame<'_>) -> Result<()> {
        self.spill_map()?;
        self.prune(false);
        self.adapt_to_load(self.sort.load());
        self.sort.push(row, &mut self.coder, &mut { Budget::UNLIMITED }).map(drop)
    }

    #[inline(never)]
    fn prune(&mut self, is_memory_wanted: bool) {
        if let Some(limit) = self.limit.as_mut().filter(|_| !self.is_finished) {
            limit.prune(&mut self.sort, is_memory_wanted);
        }
    }

    /// Makes ready for a map of `bytes`, whose longest record has `record_bytes`.
    pub(super) fn admit_map(&mut self, bytes: usize, record_bytes: usize) -> Result<(), Failure> {
        self.admit_record(record_bytes)?;
        self.spill_map()?;
        self.sort.spill_all(&mut self.coder)?;
        // A reclaim may have to write the map, and cannot enlarge the blocks then, so do it now.
        self.adapt_to_load(bytes);
        Ok(())
    }

    #[inline(never)]
    fn spill_map(&mut self) -> Result<()> {
        if let Some(map) = &mut *self.map {
            self.sort.push_run(map.rows(), &mut self.coder)?;
            *self.map = None;
        }
        Ok(())
    }

    /// Spills every row, also those in the reserve, which `give_up` leaves.
    pub(super) fn evict(&mut self) -> Result<()> {
        self.give_up(usize::MAX)?;
        self.sort.spill_all(&mut self.coder)
    }

    /// Ends the input.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.is_finished = true;
        self.sort.close_piece(&mut { Budget::UNLIMITED });
        if self.sort.is_empty() { Ok(()) } else { self.spill_map() }
    }

    /// Adds a page for any of its keys to the reserve. If the pool is short, it makes room itself.
    pub(super) fn page_for_key(&mut self) -> Result<Page, Failure> {
        let (pool, bytes) = (self.pool.clone(), self.sizing.record);
        let take = |request| pool.as_reserve(|| Page::new(&pool, bytes, request));
        take(Request::Optional).or_else(|_| {
            self.give_up(bytes)?;
            take(Request::Required).map_err(Failure::Refusal)
        })
    }

    /// Returns `true` once the map's last record is in the results.
    #[inline(never)]
    fn read_map(&mut self, budget: &mut Budget) -> Result<bool> {
        let (results, most) = (&mut self.results.frames, self.sizing.block.min(budget.left()));
        for row in self.map.iter_mut().flat_map(SortedTable::rows) {
            results.push_within_capacity(row)?;
            if results.len() >= most {
                return Ok(false);
            }
        }
        *self.map = None;
        Ok(true)
    }
}

impl<L: Layout> Produce for Sorting<L> {
    type Layout = L;

    fn results(&mut self) -> &mut Results<L> {
        &mut self.results
    }

    fn produce(&mut self, budget: &mut Budget, _: Option<&Waker>) -> Result<Step, Failure> {
        let has_ended = match self.map.is_some() {
            true => self.read_map(budget)?,
            false => self.sort.read(&mut self.results.frames, &mut self.coder, budget)?,
        };
        if self.limit.as_mut().is_some_and(|limit| cut(&mut limit.rows, &mut self.results.frames)) {
            *self.map = None;
            self.sort.clear();
            return Ok(Step::Ready);
        }
        Ok(if has_ended { Step::Ready } else { Step::Working })
    }
}

impl<L: Layout> Spillable for Sorting<L> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        let goal = self.pool.held().saturating_sub(bytes);
        self.spill_map()?;
        self.prune(true);
        self.sort.give_up(self.pool.held().saturating_sub(goal), &mut self.coder)
    }
}

impl<L: Layout> Enlarge for Sorting<L> {
    #[inline(always)]
    fn sizing(&mut self) -> &mut Sizing {
        &mut self.sizing
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        self.results.frames.grow(&self.pool, sizing.buffer_bytes, request)?;
        if let Some(limit) = &mut self.limit {
            limit.key.grow(&self.pool, sizing.record, request)?;
        }
        self.sort.grow(sizing, request)?;
        self.coder.grow(&self.pool, sizing.block, request)
    }
}
