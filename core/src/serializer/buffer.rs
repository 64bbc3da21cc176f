//! A sink in memory, made of pool pages.

use crate::{
    block::{Sink, Source},
    error::Result,
    memory::{Page, Pool, PoolVec, Request},
};

const FIRST_PAGE_BYTES: usize = 256;

/// Bytes in pages of a [`Pool`], which double up to its page size. Nothing is moved as it grows.
#[doc(alias = "ChunkedByteBuffer")]
pub struct ChunkedBuffer {
    pages: PoolVec<Page>,
    /// The pages before this one are full, and it has `offset` bytes.
    current: usize,
    offset: usize,
    len: usize,
    capacity: usize,
    pool: Pool,
}

impl ChunkedBuffer {
    /// An empty buffer, which takes nothing from `pool` yet.
    pub fn new(pool: &Pool) -> Self {
        let pages = PoolVec::default();
        Self { pages, current: 0, offset: 0, len: 0, capacity: 0, pool: pool.clone() }
    }

    /// The bytes written.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none has been.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes in order, a page at a time. No chunk is empty.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let last = self.pages.get(self.current).filter(|_| self.offset > 0);
        let full = self.pages[..self.current].iter().map(|page| &page[..]);
        full.chain(last.map(|page| &page[..self.offset]))
    }

    /// Reads the bytes from the start.
    pub fn source(&self) -> impl Source {
        Cursor { chunk: &[], rest: self.chunks() }
    }

    /// Frees the pages that were reserved and never written.
    pub fn shrink_to_fit(&mut self) {
        self.pages.truncate(self.current + usize::from(self.offset > 0));
        self.capacity = self.pages.iter().map(|page| page.len()).sum();
    }
}

impl Sink for ChunkedBuffer {
    /// A refused write leaves the bytes as they were.
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        self.len += bytes.len();
        while !bytes.is_empty() {
            let page = &mut self.pages[self.current];
            self.offset += bytes.read(&mut page[self.offset..])?;
            if self.offset == page.len() {
                (self.current, self.offset) = (self.current + 1, 0);
            }
        }
        Ok(())
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let (pages, capacity) = (self.pages.len(), self.capacity);
        while self.capacity - self.len < bytes {
            let len = self.capacity.max(FIRST_PAGE_BYTES).min(self.pool.page_size());
            let page = self.pool.page(len);
            let pushed =
                page.and_then(|page| self.pages.push_growing(page, &self.pool, Request::Required));
            // A request that cannot be met must not keep what the pool had left.
            pushed.inspect_err(|_| {
                self.pages.truncate(pages);
                self.capacity = capacity;
            })?;
            self.capacity += len;
        }
        Ok(())
    }
}

opaque_debug!(ChunkedBuffer);

struct Cursor<'a, I> {
    chunk: &'a [u8],
    rest: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Source for Cursor<'a, I> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = self.rest.next().unwrap_or_default();
        }
        self.chunk.read(buffer)
    }
}
