//! The buffers of an exchange that hold nothing to be read. Reusing them spares the allocator.

use super::list::{List, Nodes};
use crate::{buffer::BufferContext, error::Result, memory::Pool};

/// Filling a buffer that is still in the cache of its reader's core is several times slower than
/// filling one that has left it. So buffers are used in rotation, and up to this many bytes of them.
const ROTATION_BYTES: usize = 2 << 20;

/// There is a node for each buffer of the share, so no call allocates or frees.
pub(super) struct Stock {
    nodes: Nodes<Option<BufferContext>>,
    /// Ready to be filled, the longest unused first.
    spare: List,
    /// Released, but perhaps still pinned by guards.
    retired: List,
    /// Contexts without a page.
    vacant: List,
    share: usize,
    rotation: usize,
}

impl Stock {
    pub(super) const BYTES_EACH: usize =
        Nodes::<Option<BufferContext>>::BYTES_EACH + BufferContext::BYTES;

    pub(super) fn new(pool: &Pool, share: usize, filled: usize, bytes: usize) -> Result<Self> {
        let (nodes, rotation) = (Nodes::new(pool, share)?, (ROTATION_BYTES / bytes).min(share / 2));
        let [spare, retired, vacant] = [List::default(); 3];
        let mut stock = Self { nodes, spare, retired, vacant, share, rotation };
        for number in 0..share {
            let mut buffer = BufferContext::recycled(pool)?;
            if number < filled {
                buffer.replace_page(pool.page(bytes)?);
                put(&mut stock.nodes, &mut stock.spare, buffer);
            } else {
                stock.put_vacant(buffer);
            }
        }
        Ok(stock)
    }

    /// The buffers that have a page, wherever they are.
    pub(super) fn allocated(&self) -> usize {
        self.share - self.vacant.len
    }

    pub(super) fn in_use(&mut self) -> usize {
        self.sweep();
        self.allocated() - self.spare.len
    }

    pub(super) fn has_spare(&mut self) -> bool {
        self.in_use() < self.allocated()
    }

    /// A vacant context if one more page is worth having, and otherwise a spare buffer.
    pub(super) fn take(&mut self) -> Option<BufferContext> {
        let spare = if self.allocated() < self.rotation { None } else { self.take_spare() };
        spare.or_else(|| self.take_vacant())
    }

    pub(super) fn take_spare(&mut self) -> Option<BufferContext> {
        self.sweep();
        self.spare.first.and_then(|id| self.nodes.remove(&mut self.spare, id))
    }

    pub(super) fn take_vacant(&mut self) -> Option<BufferContext> {
        self.vacant.first.and_then(|id| self.nodes.remove(&mut self.vacant, id))
    }

    pub(super) fn put_vacant(&mut self, buffer: BufferContext) {
        put(&mut self.nodes, &mut self.vacant, buffer);
    }

    /// Releases `buffer`. It is spare once its guards are gone.
    pub(super) fn retire(&mut self, buffer: BufferContext) {
        buffer.release();
        put(&mut self.nodes, &mut self.retired, buffer);
    }

    fn sweep(&mut self) {
        let mut next = self.retired.first;
        while let Some(id) = next {
            next = self.nodes.next(id);
            if self.nodes[id].as_mut().is_some_and(BufferContext::renew)
                && let Some(buffer) = self.nodes.remove(&mut self.retired, id)
            {
                put(&mut self.nodes, &mut self.spare, buffer);
            }
        }
    }
}

fn put(nodes: &mut Nodes<Option<BufferContext>>, list: &mut List, buffer: BufferContext) {
    if let Some(id) = nodes.push(list) {
        nodes[id] = Some(buffer);
    }
}
