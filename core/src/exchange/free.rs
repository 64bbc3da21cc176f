//! The buffers of an exchange that hold nothing to be read. Reusing them spares the allocator.

use super::{
    list::{List, Nodes},
    sizes::{Sizes, reserved_buffers},
};
use crate::{
    buffer::BufferContext,
    error::Result,
    memory::{Page, Pool},
};

/// Filling a buffer that is still in the cache of its reader's core is several times slower than
/// filling one that has left it. So buffers are used in rotation, and up to this many bytes of them.
const ROTATION_BYTES: usize = 2 << 20;

/// Every subpartition's reader may pin a buffer, so one sweep must not check them all.
const CHECKS_PER_SWEEP: usize = 4;

/// Three lists of buffers. There is a node for every buffer, so no call allocates or frees.
pub(super) struct FreeBuffers {
    nodes: Nodes<Option<BufferContext>>,
    /// Ready to be filled, the longest unused first.
    spare: List,
    /// Released, but perhaps still pinned by guards.
    retired: List,
    /// Without a page: the exchange has not grown so far, or has given the page up.
    vacant: List,
    max_buffers: usize,
    buffer_bytes: usize,
    /// A buffer from before the exchange grew to its full sizes, just retired. Whoever ends the
    /// section takes it, and frees it outside the lock.
    pub(super) outgrown: Option<BufferContext>,
    /// Until it has this many pages, the exchange prefers a new page to a spare one.
    rotation: usize,
    /// How many retired buffers have become spare so far.
    pub(super) recovered: usize,
}

impl FreeBuffers {
    pub(super) const BYTES_EACH: usize =
        Nodes::<Option<BufferContext>>::BYTES_EACH + BufferContext::BYTES;

    /// Makes every buffer's context, and the pages of the reserve.
    pub(super) fn new(pool: &Pool, sizes: &Sizes) -> Result<Self> {
        let Sizes { subpartitions, max_buffers, buffer_bytes, .. } = *sizes;
        let mut nodes = Nodes::new(pool, max_buffers)?;
        let [mut spare, retired, mut vacant] = [List::default(); 3];
        for number in 0..max_buffers {
            let mut buffer = BufferContext::recycled(pool)?;
            let is_reserved = number < reserved_buffers(subpartitions, 0);
            buffer.swap_page(&mut pool.page(if is_reserved { buffer_bytes } else { 0 })?);
            nodes.push(if is_reserved { &mut spare } else { &mut vacant }, Some(buffer));
        }
        let rotation = (ROTATION_BYTES / buffer_bytes).min(max_buffers / 2);
        Ok(Self {
            nodes,
            spare,
            retired,
            vacant,
            max_buffers,
            buffer_bytes,
            outgrown: None,
            rotation,
            recovered: 0,
        })
    }

    /// The buffers that have a page, wherever they are.
    pub(super) fn allocated(&self) -> usize {
        self.max_buffers - self.vacant.len
    }

    /// The buffers that have a page and are not spare.
    pub(super) fn in_use(&mut self) -> usize {
        self.sweep();
        self.allocated() - self.spare.len
    }

    pub(super) fn has_spare(&mut self) -> bool {
        self.in_use() < self.allocated()
    }

    /// The size of one more page, if that is allowed and is better than reusing a spare one.
    pub(super) fn wanted_page(&mut self) -> Option<usize> {
        let is_better = self.allocated() < self.rotation || !self.has_spare();
        (self.vacant.len > 0 && is_better).then_some(self.buffer_bytes)
    }

    /// Moves `page` into a vacant buffer, which is then spare. It leaves the page if none is
    /// vacant, or if the exchange has outgrown its size meanwhile.
    pub(super) fn add_page(&mut self, page: &mut Page) {
        if page.len() == self.buffer_bytes
            && let Some(mut buffer) = self.nodes.pop(&mut self.vacant).flatten()
        {
            buffer.swap_page(page);
            self.nodes.push(&mut self.spare, Some(buffer));
        }
    }

    /// Takes the page of a spare buffer, for the caller to free.
    pub(super) fn remove_page(&mut self) -> Option<Page> {
        let (mut buffer, mut page) = (self.take_spare()?, Page::default());
        buffer.swap_page(&mut page);
        self.nodes.push(&mut self.vacant, Some(buffer));
        Some(page)
    }

    pub(super) fn take_spare(&mut self) -> Option<BufferContext> {
        self.sweep();
        self.nodes.pop(&mut self.spare)?
    }

    /// Releases `buffer`. It is spare once its guards are gone, and a sweep has seen that.
    pub(super) fn retire(&mut self, buffer: BufferContext) {
        self.sweep();
        buffer.release();
        if buffer.capacity() == self.buffer_bytes {
            self.nodes.push(&mut self.retired, Some(buffer));
        } else {
            debug_assert!(self.outgrown.is_none(), "a section retires one buffer at most");
            self.outgrown = Some(buffer);
        }
    }

    /// How many sweeps it takes to check every retired buffer.
    pub(super) fn sweeps_needed(&self) -> usize {
        self.retired.len.div_ceil(CHECKS_PER_SWEEP)
    }

    /// Checks the next few retired buffers, in turn, and makes spare those that no guard pins.
    pub(super) fn sweep(&mut self) {
        for _ in 0..self.retired.len.min(CHECKS_PER_SWEEP) {
            let mut buffer = self.nodes.pop(&mut self.retired).flatten();
            let is_spare = buffer.as_mut().is_some_and(BufferContext::renew);
            self.recovered = self.recovered.wrapping_add(is_spare.into());
            self.nodes.push(if is_spare { &mut self.spare } else { &mut self.retired }, buffer);
        }
    }
}
