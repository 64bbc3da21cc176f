//! How merges are started, ended and stopped: spills of pieces, passes, and the last merge.

use super::{
    external::{ExternalSort, reader_bytes},
    merger::{Context, Merge},
    plan::{Plan, Planner},
    runs::{NEWER, OLDER},
    sources::Sources,
};
use crate::{
    block::{Coder, FrameBuffer, Layout},
    error::Result,
    memory::{Page, Request},
    operator::Budget,
};

/// A spill takes at least the pieces' bytes divided by this, so that small requests do not make
/// short runs.
const MIN_SPILLED_PART: usize = 4;

impl<L: Layout> ExternalSort<L> {
    /// Appends the next rows in order to `results`, until that is full or the budget is spent. The
    /// first call ends the input. Returns `true` once no row is left, and the sort can then be
    /// filled again.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        results: &mut FrameBuffer<L>,
        coder: &mut Coder,
        budget: &mut Budget,
    ) -> Result<bool> {
        while self.close_piece(budget) && self.advance(Some(results), coder, budget)? {
            self.free_for_input();
            if self.is_empty() {
                self.planner = Planner::NEW;
                return Ok(true);
            }
            self.start_merge();
        }
        Ok(false)
    }

    /// Starts to merge the oldest pieces into a run: enough to free `bytes`, or else all of them.
    #[inline(never)]
    pub(super) fn start_spill(&mut self, bytes: usize) {
        debug_assert!(self.merge.is_none() && self.pieces > 0);
        debug_assert_eq!(self.runs.counts()[NEWER], 0, "no pass runs while there are pieces");
        let mut sizes = self.sources[..self.pieces].iter().map(|piece| piece.page.len());
        let mut missing = bytes.max(sizes.clone().sum::<usize>() / MIN_SPILLED_PART);
        let last = sizes.position(|size| {
            missing = missing.saturating_sub(size);
            missing == 0
        });
        let pieces = last.map_or(self.pieces, |last| last + 1);
        self.merge = Some(Merge::new(Plan::SPILL, pieces, &self.runs));
        self.runs.start(OLDER, None);
        self.pool.count_spill();
    }

    /// Starts the last merge, or one that brings it closer.
    #[inline(never)]
    fn start_merge(&mut self) {
        // Each reader counts for two places in the list of sources, whose capacity is a power of
        // two.
        let each = reader_bytes(self.runs.buffer.len(), 0) + 2 * Sources::BYTES_EACH;
        let spare_readers = self.pool.obtainable() / each;
        let (runs, fan_in) = (self.runs.counts(), self.planner.fan_in(spare_readers));
        // Pieces can stay in memory only if one merge can read all the runs as well. A piece may be
        // in one of the reserve's buffers, so those do not count as readers.
        let too_many = runs[OLDER].saturating_sub(spare_readers.min(fan_in) as u64);
        if self.pieces > 0 && too_many > 0 {
            return self.start_spill((too_many as usize).saturating_mul(each));
        }
        let plan = self.planner.plan(runs, fan_in);
        if self.sources.make_room(&self.pool, plan.readers() + self.pieces).is_err() {
            return self.narrow_to(plan.readers() / 2);
        }
        self.sources.insert_empty(plan.readers());
        self.merge = Some(Merge::new(plan, self.pieces, &self.runs));
        plan.output.into_iter().for_each(|stack| self.runs.start(stack, None));
    }

    /// Called when the pool has refused a merge its memory. Spills some pieces if there are any,
    /// and otherwise limits later merges to `readers` runs.
    fn narrow_to(&mut self, readers: usize) {
        match self.pieces {
            0 => self.planner.narrow_to(readers),
            _ => self.start_spill(0),
        }
    }

    /// Works on the merge in progress, of which only the last gives `results`. Returns `true` once
    /// there is none.
    #[inline(never)]
    pub(super) fn advance(
        &mut self,
        results: Option<&mut FrameBuffer<L>>,
        coder: &mut Coder,
        budget: &mut Budget,
    ) -> Result<bool> {
        while self.merge.as_ref().is_some_and(|merge| merge.next_to_pop().is_some()) {
            if budget.is_spent() {
                return Ok(false);
            }
            self.pop_run(coder, budget)?;
        }
        let Some(merge) = &mut self.merge else { return Ok(true) };
        let results = results.filter(|_| merge.plan.output.is_none());
        let context = &mut Context { runs: &mut self.runs, results, coder, budget };
        if !merge.advance(&mut self.sources, &self.order, context)? {
            return Ok(false);
        }
        self.end_merge(coder).map(|()| true)
    }

    /// Opens the merge's next run, or drops the merge if there is no memory for that.
    #[inline(never)]
    fn pop_run(&mut self, coder: &mut Coder, budget: &mut Budget) -> Result<()> {
        let Some(merge) = &mut self.merge else { return Ok(()) };
        let Some((stack, position)) = merge.next_to_pop() else { return Ok(()) };
        // A reader is sized for the longest key of its own run, so one long key enlarges only one.
        let bytes = reader_bytes(self.runs.buffer.len(), self.runs.stacks[stack].top.longest_key);
        let (page, is_reserve) = match self.sources.take_reserve() {
            Some(page) => (page, true),
            None if let Ok(page) = Page::new(&self.pool, bytes, Request::Optional) => (page, false),
            None => {
                let popped = merge.popped;
                self.undo_merge();
                self.narrow_to(popped);
                return Ok(());
            }
        };
        merge.popped += 1;
        let source = &mut self.sources[position];
        (source.page, source.is_reserve, source.stack) = (page, is_reserve, stack);
        source.pop(&mut self.runs.stacks[stack], coder, budget)
    }

    #[inline(never)]
    fn end_merge(&mut self, coder: &mut Coder) -> Result<()> {
        let Some(merge) = &self.merge else { return Ok(()) };
        let (plan, count) = (merge.plan, merge.source_count());
        self.pieces -= merge.pieces;
        self.merge = None;
        if plan.output.is_some() {
            let longest_key = self.sources[..count].iter().map(|source| source.longest_key).max();
            self.runs.finish(coder, longest_key.unwrap_or(0))?;
        }
        self.runs.free_popped();
        if plan.readers() > 0 {
            self.planner.note_progress();
        }
        match self.pieces {
            0 => self.sources.keep_only_pages_of(self.piece_bytes),
            _ => self.sources.remove_first(count),
        }
        Ok(())
    }

    /// Frees the readers of the merge in progress, for another consumer. The last merge puts the
    /// rest of each run back. A pass is undone, since its inputs are still whole.
    #[inline(never)]
    pub(super) fn stop_merge(&mut self, coder: &mut Coder) -> Result<()> {
        let Some(&Merge { plan, moved, .. }) = self.merge.as_ref() else { return Ok(()) };
        let (older, readers) = (plan.runs[OLDER], plan.readers());
        let is_kept = plan.output.is_none() && moved > 0;
        if is_kept && moved >= (readers * self.runs.buffer.len()) as u64 {
            self.planner.note_progress();
        } else if readers > 0 {
            self.planner.note_waste(plan);
        }
        if !is_kept {
            self.undo_merge();
            return Ok(());
        }
        for position in (0..older).chain((older..readers).rev()) {
            let source = &self.sources[position];
            if let Some(resume) = source.resume() {
                self.runs.start(source.stack, Some(resume));
                self.runs.finish(coder, source.longest_key)?;
            }
        }
        self.merge = None;
        self.sources.remove_first(readers);
        Ok(())
    }

    /// Drops a merge that has given the caller nothing, and has taken no row from a piece.
    #[inline(never)]
    fn undo_merge(&mut self) {
        let Some(Merge { plan, tops, .. }) = self.merge.take() else { return };
        self.runs.stacks.iter_mut().zip(tops).for_each(|(stack, top)| stack.top = top);
        self.runs.free_popped();
        self.sources.remove_first(plan.readers());
    }
}
