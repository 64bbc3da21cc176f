//! How rows come in: to the open piece, which is sorted when it is full.

use core::mem;

use super::{
    external::ExternalSort,
    piece::{MAX_PIECE_BYTES, scratch_bytes},
    runs::OLDER,
};
use crate::{
    block::{Coder, Columns, Fixed, Frame, Layout},
    error::Result,
    memory::{Page, Request},
    operator::Budget,
};

/// Pieces stop growing at the consumer's share divided by this, since their scratch space holds no
/// rows.
const PIECES_IN_SHARE: usize = 24;
/// The unit in which backends usually place large blocks.
const SYSTEM_PAGE_BYTES: usize = 4 << 10;

impl<L: Layout> ExternalSort<L> {
    /// Adds a row to the open piece, if that has room.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, row: Frame<'_>) -> bool {
        self.open.push::<L>(row)
    }

    /// Adds a row, which the reserve must be large enough for. Returns `false`, and has not added
    /// it, if making room has taken the rest of the budget.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        row: Frame<'_>,
        coder: &mut Coder,
        budget: &mut Budget,
    ) -> Result<bool> {
        if self.try_push(row) { Ok(true) } else { self.push_to_new_piece(row, coder, budget) }
    }

    #[cold]
    fn push_to_new_piece(
        &mut self,
        row: Frame<'_>,
        coder: &mut Coder,
        budget: &mut Budget,
    ) -> Result<bool> {
        let row_bytes = L::header(row).1 + row.record_bytes();
        // After a spill the reserve's buffer is free, so the second round always opens a piece.
        while self.close_piece(budget) && self.advance(None, coder, budget)? {
            if let Some((page, is_reserve)) = self.page_for_piece(row_bytes, budget) {
                self.open.start::<L>(page, is_reserve, self.piece_bytes, row_bytes);
                let fits = self.try_push(row);
                debug_assert!(fits, "a new piece holds its first row");
                return Ok(true);
            }
            self.start_spill(usize::MAX);
        }
        Ok(false)
    }

    /// Sorts the open piece, unless that must wait for the next step's budget.
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn close_piece(&mut self, budget: &mut Budget) -> bool {
        if self.open.is_open() {
            if !self.open.charge(budget) {
                return false;
            }
            let scratch = match self.scratch.is_empty() {
                true => self.sources.idle_buffer(),
                false => &mut self.scratch,
            };
            self.open.sort::<L>(scratch, &self.order);
            self.open.close(&mut self.sources[self.pieces]);
            self.load = self.load.saturating_add(self.sources[self.pieces].end);
            self.pieces += 1;
        }
        true
    }

    /// Takes a page, which may be the reserve's, and a place among the sources. Without them the
    /// pieces must be spilled first.
    #[inline(always)]
    fn page_for_piece(&mut self, row_bytes: usize, budget: &Budget) -> Option<(Page, bool)> {
        let kept = self.sources.get_mut(self.pieces).map(|kept| &mut kept.page);
        if let Some(page) = kept.filter(|page| page.len() >= row_bytes) {
            return Some((mem::take(page), false));
        }
        self.free_kept_pages();
        let page = match self.pieces {
            0 => (self.sources.take_reserve()?, true),
            _ => (self.new_page(row_bytes, budget.allowed())?, false),
        };
        self.sources.push_empty();
        Some(page)
    }

    /// Pieces double, and their scratch space with them, so that a small sort takes little. They
    /// stay within `step_bytes`, since one is sorted at once.
    #[inline(always)]
    fn new_page(&mut self, row_bytes: usize, step_bytes: usize) -> Option<Page> {
        let page = |bytes: usize| Page::new(&self.pool, bytes, Request::Optional).ok();
        self.sources.make_room(&self.pool, self.pieces + 1).ok()?;
        let most = (self.pool.share() / PIECES_IN_SHARE).min(step_bytes).min(MAX_PIECE_BYTES);
        let doubled = (2 * self.piece_bytes).next_power_of_two();
        // A merge reads all pieces at about the same offset. If they lay a power of two apart,
        // those rows would compete for a few sets of the cache.
        let doubled =
            doubled - if doubled >= 32 * SYSTEM_PAGE_BYTES { SYSTEM_PAGE_BYTES } else { 0 };
        if doubled <= most
            && let Some(larger) = page(doubled.max(row_bytes))
            && let Some(scratch) = page(scratch_bytes::<L>(doubled))
        {
            (self.scratch, self.piece_bytes) = (scratch, doubled);
            return Some(larger);
        }
        page(self.piece_bytes.max(row_bytes))
    }

    /// Writes all pieces as a run, and frees their memory.
    pub(crate) fn spill_all(&mut self, coder: &mut Coder) -> Result<()> {
        self.close_piece(&mut { Budget::UNLIMITED });
        if self.pieces > 0 {
            self.start_spill(usize::MAX);
            self.advance(None, coder, &mut { Budget::UNLIMITED })?;
        }
        self.free_for_input();
        Ok(())
    }

    /// Adds `rows`, which are in order, as the newest run. All pieces must have been spilled.
    #[inline(always)]
    pub(crate) fn push_run<'a>(
        &mut self,
        rows: impl Iterator<Item = Frame<'a>>,
        coder: &mut Coder,
    ) -> Result<()> {
        debug_assert!(self.pieces == 0 && !self.open.is_open() && self.merge.is_none());
        self.pool.count_spill();
        self.runs.start(OLDER, None);
        let mut longest_key = 0;
        for row in rows {
            longest_key = longest_key.max(row.key.len());
            self.runs.push::<L>(coder, row)?;
        }
        self.runs.finish(coder, longest_key)
    }
}

impl<const KEY: usize, const VALUE: usize> ExternalSort<Fixed<KEY, VALUE>> {
    /// Adds as many rows as the open piece has room for, and returns their number.
    #[inline]
    pub(crate) fn try_push_columns(&mut self, columns: Columns<'_, KEY, VALUE>) -> usize {
        self.open.push_columns(columns)
    }
}
