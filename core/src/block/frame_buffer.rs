//! A queue of frames in one page.

use core::{marker::PhantomData, mem, ops::Range};

use super::{Columns, Fixed, FlagLayout, Frame, Layout};
use crate::{
    bytes::{array_at, column_mut},
    error::{Result, verify},
    memory::{Page, Pool, Request},
};

/// Frames that are pushed at the end and popped from the front.
///
/// The last frame may be there only in part, while the block with its rest is still to be read.
pub(crate) struct FrameBuffer<L> {
    page: Page,
    start: usize,
    end: usize,
    layout: PhantomData<L>,
}

impl<L> FrameBuffer<L> {
    pub(crate) fn new(page: Page) -> Self {
        Self { page, start: 0, end: 0, layout: PhantomData }
    }
}

impl<L> Default for FrameBuffer<L> {
    fn default() -> Self {
        Self::new(Page::default())
    }
}

impl<L: Layout> FrameBuffer<L> {
    pub(crate) fn capacity(&self) -> usize {
        self.page.len()
    }

    /// Makes the capacity at least `bytes`, and keeps the frames.
    pub(crate) fn grow(&mut self, pool: &Pool, bytes: usize, request: Request) -> Result<()> {
        self.page.grow(pool, bytes, request)
    }

    /// Puts back a queue that was moved out of `self`. If the empty queue that was left in its place
    /// has since been grown larger, the frames are copied into that, so the capacity is kept.
    pub(crate) fn take_back(&mut self, taken: Self) {
        if self.capacity() > taken.capacity() {
            self.page[..taken.len()].copy_from_slice(taken.bytes());
            (self.start, self.end) = (0, taken.len());
        } else {
            *self = taken;
        }
    }

    /// Exchanges its page for `page`, which has frames at `range`. Returns where its own were.
    pub(crate) fn swap_page(&mut self, page: &mut Page, range: Range<usize>) -> Range<usize> {
        mem::swap(&mut self.page, page);
        mem::replace(&mut self.start, range.start)..mem::replace(&mut self.end, range.end)
    }

    /// Empties the queue, and keeps `bytes` for `kept_aside` until the next push, if they fit.
    pub(crate) fn keep_aside(&mut self, bytes: &[u8]) -> bool {
        self.clear();
        self.page.get_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).is_some()
    }

    pub(crate) fn kept_aside(&self, len: usize) -> &[u8] {
        &self.page[..len]
    }

    /// The bytes that wait to be read, as they lie.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.page[self.start..self.end]
    }

    /// The bytes that wait to be read.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub(crate) fn clear(&mut self) {
        (self.start, self.end) = (0, 0);
    }

    /// The frame that starts `offset` bytes into the queue, and the offset of the next.
    #[inline(always)]
    pub(crate) fn at(&self, offset: usize) -> Option<(Frame<'_>, usize)> {
        let (frame, rest) = L::read(&self.page[self.start + offset..self.end])?;
        Some((frame, self.len() - rest.len()))
    }

    /// Drops the frames from `offset` on.
    pub(crate) fn truncate(&mut self, offset: usize) {
        self.end = self.start + offset;
    }

    /// Pops the frames before `offset`.
    pub(crate) fn skip(&mut self, offset: usize) {
        self.start += offset;
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<Frame<'_>> {
        L::read(&self.page[self.start..self.end]).map(|(frame, _)| frame)
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Frame<'_>> {
        let (frame, rest) = L::read(&self.page[self.start..self.end])?;
        self.start = self.end - rest.len();
        Some(frame)
    }

    /// Pops the whole frames one by one. They stay borrowed together, as a batch needs.
    #[inline]
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Frame<'_>> {
        let (start, end) = (&mut self.start, self.end);
        let mut bytes = &self.page[*start..end];
        core::iter::from_fn(move || {
            let frame;
            (frame, bytes) = L::read(bytes)?;
            *start = end - bytes.len();
            Some(frame)
        })
    }

    /// Appends `frame`, if there is room.
    #[inline(always)]
    #[must_use]
    pub(crate) fn push(&mut self, frame: Frame<'_>) -> bool {
        L::write(frame, &mut self.page[self.end..]).map(|len| self.end += len).is_some()
    }

    /// The bytes that can still be appended.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.page.len() - self.end
    }

    /// Appends the bytes that `fill` puts at the start of the room, and returns their number.
    #[inline(always)]
    pub(crate) fn append(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) -> usize {
        let len = fill(&mut self.page[self.end..]);
        self.end += len;
        len
    }

    /// Appends a frame that must fit, unless the store has forged one longer than any record.
    #[inline(always)]
    pub(crate) fn push_within_capacity(&mut self, frame: Frame<'_>) -> Result<()> {
        verify(self.push(frame), "a record is too long")
    }

    /// As `append`, but first moves the frames to the start of the page, and `fill` may fail.
    pub(crate) fn extend<E>(
        &mut self,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        if self.start > 0 {
            self.page.copy_within(self.start..self.end, 0);
        }
        (self.start, self.end) = (0, self.len());
        self.end += fill(&mut self.page[self.end..])?;
        Ok(())
    }
}

impl<L: FlagLayout> FrameBuffer<L> {
    /// Sets the flag of the frame that starts `offset` bytes into the queue.
    pub(crate) fn set_flag(&mut self, offset: usize) {
        L::set_flag(&mut self.page[self.start + offset..self.end]);
    }
}

impl<const KEY: usize, const VALUE: usize> FrameBuffer<Fixed<KEY, VALUE>> {
    /// Pops as many whole rows as `room` holds, and makes two columns of them there.
    #[inline]
    pub(crate) fn pop_columns<'a>(&mut self, room: &'a mut [u8]) -> Columns<'a, KEY, VALUE> {
        let count = self.len().min(room.len()) / (KEY + VALUE);
        let (keys, values) = room.split_at_mut(count * KEY);
        let (keys, values) = (keys.as_chunks_mut().0, column_mut(values, count));
        let rows = self.bytes().chunks_exact(KEY + VALUE);
        for ((key, value), row) in keys.iter_mut().zip(values.iter_mut()).zip(rows) {
            (*key, *value) = (array_at(row, 0), array_at(row, KEY));
        }
        self.skip(count * (KEY + VALUE));
        (keys, values)
    }
}
