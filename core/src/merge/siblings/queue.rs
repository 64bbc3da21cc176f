//! One sibling's rows on their way to the merge. Its methods run under the host's lock, so they
//! only move memory, and never allocate or free it.

use core::{mem, task::Waker};

use crate::{
    memory::{Page, Pool},
    merge::source::Source,
    operator::{Operator, Produce, Results},
};

/// The most blocks that are copied ahead for one sibling.
const MAX_BLOCKS: usize = 8;

/// The parts of a sibling's cursor. Rows in its results come after all of its queue's blocks.
pub(super) struct Producer<T: Produce> {
    pub(super) results: Results<T::Layout>,
    pub(super) operator: Operator<T>,
}

pub(super) struct Queue<T: Produce> {
    /// `None` before the merge and after it, and while a thread steps it.
    pub(super) producer: Option<Producer<T>>,
    /// The producer's handle of the pool. It gives the sibling's usage even while `producer` is
    /// `None`.
    pub(super) account: Option<Pool>,
    /// Whether the producer will give no more rows.
    pub(super) has_ended: bool,
    /// Whether a `ReadAhead` prefers this queue. It fills the others too, when they are emptier.
    pub(super) has_helper: bool,
    /// That `ReadAhead`'s waker, while it sleeps.
    pub(super) helper_waker: Option<Waker>,
    /// Whether the merge has the page of the producer's results.
    is_lent: bool,
    /// A ring of copied results, of which `len` from `first` on are in use.
    blocks: [Page; MAX_BLOCKS],
    first: usize,
    len: usize,
}

impl<T: Produce> Queue<T> {
    pub(super) fn new() -> Self {
        Self {
            producer: None,
            account: None,
            has_ended: false,
            has_helper: false,
            helper_waker: None,
            is_lent: false,
            blocks: Default::default(),
            first: 0,
            len: 0,
        }
    }

    /// The bytes of its blocks.
    pub(super) fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.len()).sum()
    }

    /// Whether the producer can take a step, if a queue may have about `max_bytes`.
    pub(super) fn can_fill(&self, max_bytes: usize) -> bool {
        let is_idle = self.producer.as_ref().is_some_and(|own| own.results.frames.is_empty());
        let has_room = self.len < MAX_BLOCKS && self.bytes() <= max_bytes;
        is_idle && has_room && !self.is_lent && !self.has_ended
    }

    /// Whether it has room for enough steps to repay the waking of a thread.
    pub(super) fn is_low(&self, max_bytes: usize) -> bool {
        self.len <= MAX_BLOCKS / 2 && self.can_fill(max_bytes)
    }

    pub(super) fn push(&mut self, block: Page) {
        debug_assert!(self.len < MAX_BLOCKS, "a full queue's producer is not stepped");
        self.blocks[(self.first + self.len) % MAX_BLOCKS] = block;
        self.len += 1;
    }

    pub(super) fn pop(&mut self) -> Option<Page> {
        self.len = self.len.checked_sub(1)?;
        let block = mem::take(&mut self.blocks[self.first]);
        self.first = (self.first + 1) % MAX_BLOCKS;
        Some(block)
    }

    /// Gives the next rows to `source`, which has no page. Returns `false` if there are none now.
    pub(super) fn give(&mut self, source: &mut Source) -> bool {
        let rows = if let Some(block) = self.pop() {
            source.page = block;
            0..source.page.len()
        } else if let Some(own) =
            self.producer.as_mut().filter(|own| !own.results.frames.is_empty())
        {
            self.is_lent = true;
            own.results.frames.swap_page(&mut source.page, 0..0)
        } else {
            return false;
        };
        (source.start, source.end) = (rows.start, rows.end);
        true
    }

    /// Takes back the page of a source that has been read, if that is the producer's.
    pub(super) fn take_back(&mut self, page: &mut Page) {
        if mem::take(&mut self.is_lent)
            && let Some(own) = &mut self.producer
        {
            own.results.frames.swap_page(page, 0..0);
        }
    }
}
