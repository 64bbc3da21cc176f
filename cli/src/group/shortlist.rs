//! Keeps the `top` smallest keys of a stream, and some others, without sorting.
//!
//! Keys are appended to a page of the pool. When that is full, the `top` smallest are selected into
//! a new page of twice their size. The largest of those is the cutoff: later keys above it cannot
//! be among the smallest, and are dropped.

use std::iter;

use spillmap::{Page, Pool};

const LENGTH_BYTES: usize = size_of::<u32>();
/// Free space beyond the doubling, so that a short list is not pruned at every other key.
const SPARE_BYTES: usize = 4 << 10;

pub struct Shortlist {
    pool: Pool,
    top: usize,
    /// The longest that the page may be. 0 once it has been refused a new one.
    pub max_bytes: usize,
    /// Keys, each after its length.
    page: Page,
    len: usize,
    /// Where the cutoff key starts in the page, once there is one.
    cutoff: Option<usize>,
}

impl Shortlist {
    pub fn new(pool: &Pool, top: usize) -> Self {
        let max_bytes = pool.limit() / 4;
        Self { pool: pool.clone(), top, max_bytes, page: Page::default(), len: 0, cutoff: None }
    }

    /// Keeps `key`, or drops it if `top` others are smaller. Returns `false` if it should be kept
    /// and there is no room, so that the caller must keep it.
    #[inline]
    pub fn offer(&mut self, key: &[u8]) -> bool {
        if self.top == 0 || self.cutoff.is_some_and(|start| key > self.key_at(start)) {
            return true;
        }
        let bytes = LENGTH_BYTES + key.len();
        if bytes > self.page.len() - self.len
            && (self.max_bytes == 0 || self.prune(bytes).is_none())
        {
            self.max_bytes = 0;
            return false;
        }
        self.len = append(&mut self.page, self.len, key);
        true
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.starts().map(|start| self.key_at(start))
    }

    fn starts(&self) -> impl Iterator<Item = usize> {
        let within = |start| (start < self.len).then_some(start);
        let next = move |&start: &usize| within(start + LENGTH_BYTES + self.key_at(start).len());
        iter::successors(within(0), next)
    }

    #[inline]
    fn key_at(&self, start: usize) -> &[u8] {
        let (length, rest) = self.page[start..].split_first_chunk().expect("a key starts here");
        &rest[..u32::from_ne_bytes(*length) as usize]
    }

    /// Moves the least keys to a page with `room` to spare. If there is none, nothing changes.
    #[cold]
    fn prune(&mut self, room: usize) -> Option<()> {
        let mut index = self.pool.page(self.starts().count() * size_of::<usize>()).ok()?;
        let mut starts = index.as_chunks_mut().0;
        starts.iter_mut().zip(self.starts()).for_each(|(slot, start)| *slot = start.to_ne_bytes());
        let key = |start: &[u8; size_of::<usize>()]| self.key_at(usize::from_ne_bytes(*start));
        let is_complete = starts.len() >= self.top;
        if is_complete {
            starts.select_nth_unstable_by_key(self.top - 1, key);
            starts = &mut starts[..self.top];
        }

        let kept: usize = starts.iter().map(|start| LENGTH_BYTES + key(start).len()).sum();
        let bytes = Some(2 * kept + room + SPARE_BYTES).filter(|&bytes| bytes <= self.max_bytes)?;
        let mut page = self.pool.page(bytes).ok()?;
        let (mut last, mut len) = (0, 0);
        for start in starts {
            (last, len) = (len, append(&mut page, len, key(start)));
        }
        (self.page, self.len, self.cutoff) = (page, len, is_complete.then_some(last));
        Some(())
    }
}

/// Puts `key` at `start`, and returns where it ends.
fn append(page: &mut [u8], start: usize, key: &[u8]) -> usize {
    let (length, rest) = page[start..].split_at_mut(LENGTH_BYTES);
    length.copy_from_slice(&(key.len() as u32).to_ne_bytes());
    rest[..key.len()].copy_from_slice(key);
    start + LENGTH_BYTES + key.len()
}
