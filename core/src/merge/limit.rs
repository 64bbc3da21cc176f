//! Keeping only the first rows of the order.
//!
//! When the pieces hold well more rows than are wanted, the rest are dropped in place. The key of
//! the last row that is kept then turns later rows away before they are copied.

use super::{
    external::ExternalSort,
    order::{Order, word_at},
};
use crate::{
    block::{FrameBuffer, Layout},
    bytes::put,
    error::Result,
    memory::{Page, Pool},
    operator::Budget,
};

pub(crate) struct Limit {
    /// How many rows are wanted, and have not been given yet.
    pub(crate) rows: u64,
    /// Holds the cutoff: the key of the last wanted row at the last pruning. A new row whose key is
    /// not before it cannot be wanted.
    pub(crate) key: Page,
    key_len: Option<usize>,
    /// In byte order, the start of the cutoff. A key with a greater start needs no comparison.
    first_word: u64,
}

impl Limit {
    pub(crate) fn new(pool: &Pool, rows: u64, longest_key: usize) -> Result<Self> {
        Ok(Self { rows, key: pool.page(longest_key)?, key_len: None, first_word: u64::MAX })
    }

    /// Whether a new row with `key` cannot be among the wanted ones. It loses a tie, being newer.
    #[inline(always)]
    pub(crate) fn excludes(&self, key: &[u8], order: &Order) -> bool {
        word_at(key, 0) > self.first_word || self.excludes_by_comparison(key, order)
    }

    fn excludes_by_comparison(&self, key: &[u8], order: &Order) -> bool {
        let Some(cutoff) = self.key_len.map(|len| &self.key[..len]) else { return self.rows == 0 };
        order.custom().map_or_else(|| key.cmp(cutoff), |compare| compare(key, cutoff)).is_ge()
    }

    /// Drops unwanted rows from a sort that is taking input, if there are enough to pay for the
    /// work. Fewer are enough if the alternative is a spill, as it is when memory `is_wanted`.
    #[inline(never)]
    pub(crate) fn prune<L: Layout>(&mut self, sort: &mut ExternalSort<L>, is_wanted: bool) {
        sort.close_piece(&mut { Budget::UNLIMITED });
        let held: u64 = sort.sources[..sort.pieces].iter().map(|piece| piece.rows as u64).sum();
        let is_short = is_wanted || sort.pool.obtainable() < 2 * sort.piece_bytes;
        if held.saturating_sub(self.rows) > if is_short { self.rows / 8 } else { self.rows } {
            self.pass_over_wanted(sort);
            sort.keep_passed_rows();
        }
    }

    /// Merges the wanted rows without moving them, and takes the last one's key as the cutoff.
    #[inline(never)]
    fn pass_over_wanted<L: Layout>(&mut self, sort: &mut ExternalSort<L>) {
        let mut tournament = sort.sources.tournament(sort.pieces, &sort.order);
        (0..tournament.nodes.len()).for_each(|leaf| tournament.play::<L>(leaf, true));
        for left in (0..self.rows).rev() {
            let Some(winner) = tournament.winner() else { break };
            let source = &mut tournament.sources[winner];
            let (key, len) = source.head::<L>().unwrap_or_default();
            if left == 0 {
                put(&mut self.key, key);
                self.key_len = Some(key.len());
                self.first_word = sort.order.custom().map_or(word_at(key, 0), |_| u64::MAX);
            }
            source.start += len;
            tournament.play::<L>(winner, false);
        }
    }
}

/// Cuts `results` to at most `rows`, and takes their number off that. Returns `true` if no more are
/// wanted.
pub(crate) fn cut<L: Layout>(rows: &mut u64, results: &mut FrameBuffer<L>) -> bool {
    let mut len = 0;
    while *rows > 0
        && let Some((_, end)) = results.at(len)
    {
        (*rows, len) = (*rows - 1, end);
    }
    results.truncate(len);
    *rows == 0
}

impl<L: Layout> ExternalSort<L> {
    /// Keeps of each piece the rows before its `start`, and packs them into the first pages. They
    /// stay in the order of their pieces, so the sort stays stable. The last page is left open.
    #[inline(never)]
    fn keep_passed_rows(&mut self) {
        for position in 0..core::mem::take(&mut self.pieces) {
            let piece = &mut self.sources[position];
            (piece.start, piece.end) = (0, piece.start);
            while let Some((row, rest)) = L::read(piece.bytes())
                && self.open.push::<L>(row)
            {
                piece.start = piece.end - rest.len();
            }
            if piece.bytes().is_empty() {
                self.sources.free(position);
            } else {
                self.close_piece(&mut { Budget::UNLIMITED });
                self.open.reopen::<L>(&mut self.sources[position], self.piece_bytes);
            }
        }
        self.free_kept_pages();
    }
}
