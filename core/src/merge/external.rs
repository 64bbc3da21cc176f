//! The external sort's state, its reserve, and how it gives memory back.

use core::marker::PhantomData;

use super::{
    merger::Merge,
    order::Order,
    piece::{OpenPiece, SCRATCH_PER_BYTE},
    plan::{MIN_FAN_IN, Plan, Planner},
    runs::Runs,
    sources::Sources,
};
use crate::{
    block::{Coder, Frame, Layout, RunStack, Spill, Tape, Top},
    error::Result,
    memory::{Boxed, Page, Pool, Request},
    operator::{Budget, Sizing},
};

/// A stable sort of any number of rows. Its calls take a coder, so that an operator needs only one.
pub(crate) struct ExternalSort<L> {
    pub(super) runs: Boxed<Runs>,
    /// The readers of `merge`, the sorted pieces from oldest to newest, a place for the open piece,
    /// and then empty pages that are kept for later pieces.
    pub(super) sources: Boxed<Sources>,
    /// How many of the sources are sorted pieces.
    pub(super) pieces: usize,
    pub(super) open: OpenPiece,
    /// The bytes of all the pieces that have been sorted so far.
    pub(super) load: usize,
    /// For sorting a piece. While it is empty, a buffer of the reserve serves.
    pub(super) scratch: Page,
    /// The length of a new piece, which the scratch space is enough for.
    pub(super) piece_bytes: usize,
    /// What `piece_bytes` is with the reserve alone.
    first_piece_bytes: usize,
    pub(super) merge: Option<Merge>,
    pub(super) planner: Planner,
    pub(crate) order: Order,
    /// What a block takes beside its payload.
    block_overhead: usize,
    pub(super) pool: Pool,
    layout: PhantomData<L>,
}

/// The bytes of a buffer for reading blocks of up to `block` bytes, with keys of up to `key`.
pub(super) fn reader_bytes(block: usize, key: usize) -> usize {
    block + RunStack::LINK_BYTES.max(Frame::MAX_HEADER + key)
}

impl<L: Layout> ExternalSort<L> {
    pub(crate) fn reserve(sizing: &Sizing) -> usize {
        let boxes = size_of::<Self>() + size_of::<Runs>() + size_of::<Sources>();
        let readers = MIN_FAN_IN * (Sources::BYTES_EACH + buffer_bytes(sizing));
        [boxes, 2 * Tape::BYTES, sizing.block, readers].iter().sum()
    }

    #[inline(always)]
    pub(crate) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        order: Order,
    ) -> Result<Boxed<Self>> {
        let block_overhead = spill.codec().overhead();
        let runs = Runs::new(pool, spill, sizing.block - block_overhead)?;
        let sources = Sources::new(pool, buffer_bytes(sizing))?;
        let first_piece_bytes = first_piece_bytes(sizing, block_overhead);
        Boxed::make(pool, || {
            Ok(Self {
                runs,
                sources,
                pieces: 0,
                open: OpenPiece::default(),
                load: 0,
                scratch: Page::default(),
                piece_bytes: first_piece_bytes,
                first_piece_bytes,
                merge: None,
                planner: Planner::NEW,
                order,
                block_overhead,
                pool: pool.clone(),
                layout: PhantomData,
            })
        })
    }

    /// Makes the reserve as large as `sizing` says. It may be called between any two calls.
    pub(crate) fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        let (pool, bytes) = (&self.pool, buffer_bytes(sizing));
        let mut buffers = self.sources.reserve_pages().chain(self.open.reserve_page());
        buffers.try_for_each(|page| page.grow(pool, bytes, request))?;
        // The write buffer grows last, or a refusal could leave it making blocks too long for the
        // readers.
        self.runs.buffer.grow(pool, sizing.block - self.block_overhead, request)?;
        self.first_piece_bytes = first_piece_bytes(sizing, self.block_overhead);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        let has_pieces = self.pieces > 0 || self.open.is_open();
        !has_pieces && self.merge.is_none() && self.runs.counts() == [0; 2]
    }

    /// The bytes of the pieces that have been sorted so far.
    pub(crate) fn load(&self) -> usize {
        self.load
    }

    /// Frees about `bytes`, or all but the reserve. It asks for no memory.
    #[inline(never)]
    pub(crate) fn give_up(&mut self, bytes: usize, coder: &mut Coder) -> Result<()> {
        let goal = self.pool.held().saturating_sub(bytes);
        loop {
            // A spill that a step has left unfinished, and then the one that is started below.
            if self.merge.as_ref().is_some_and(|merge| merge.plan == Plan::SPILL) {
                self.advance(None, coder, &mut { Budget::UNLIMITED })?;
            }
            if !self.free_or_start_spill(goal, coder)? {
                return Ok(());
            }
        }
    }

    /// Frees empty pages and then, if more than `goal` is still held, the readers of a merge.
    /// Returns `true` if that is not enough, and it has started a spill.
    #[inline(always)]
    fn free_or_start_spill(&mut self, goal: usize, coder: &mut Coder) -> Result<bool> {
        self.free_kept_pages();
        let is_in_reserve = self.sources.are_in_reserve() && !self.open.is_beyond_reserve();
        if self.pool.held() <= goal || (is_in_reserve && self.scratch.is_empty()) {
            return Ok(false);
        }
        self.stop_merge(coder)?;
        self.close_piece(&mut { Budget::UNLIMITED });
        let excess = self.pool.held().saturating_sub(goal);
        if self.pieces == 0 {
            self.free_for_input();
        } else if excess > 0 {
            self.start_spill(excess);
        }
        Ok(self.merge.is_some())
    }

    /// Drops the rows that have not been read.
    #[inline(never)]
    pub(crate) fn clear(&mut self) {
        (self.merge, self.pieces) = (None, 0);
        self.runs.stacks.iter_mut().for_each(|stack| stack.top = Top::default());
        self.runs.free_popped();
        self.free_for_input();
    }

    pub(super) fn free_kept_pages(&mut self) {
        let readers = self.merge.as_ref().map_or(0, |merge| merge.plan.readers());
        let in_use = readers + self.pieces + usize::from(self.open.is_open());
        self.sources.remove_from(in_use);
    }

    /// Frees what only more input would need.
    pub(super) fn free_for_input(&mut self) {
        debug_assert!(self.merge.is_none() && !self.open.is_open());
        self.free_kept_pages();
        (self.scratch, self.piece_bytes) = (Page::default(), self.first_piece_bytes);
        self.sources.shrink();
    }
}

/// A buffer of the reserve reads any run, and is scratch space for a piece of at least a sector.
fn buffer_bytes(sizing: &Sizing) -> usize {
    reader_bytes(sizing.block, sizing.record).max(SCRATCH_PER_BYTE * sizing.min_block)
}

/// A piece that the reserve can sort. Its run is one block of whole sectors, with no padding.
fn first_piece_bytes(sizing: &Sizing, block_overhead: usize) -> usize {
    let bytes = (buffer_bytes(sizing) / SCRATCH_PER_BYTE).min(sizing.block);
    bytes - bytes % sizing.min_block - block_overhead - RunStack::LINK_BYTES
}
