//! An external sort: a buffer that is spilled as sorted runs, and read back in order.

use core::mem;

use super::{Order, SortBuffer, merger::Merger, words::SortedWords};
use crate::{
    block::{Coder, Frame, Spill},
    error::Result,
    memory::{Boxed, Page, Pool, Request},
    operator::Sizing,
};

enum Stage {
    /// The buffer is not sorted, and no merge has begun.
    Filling,
    /// Nothing was spilled, so the buffer itself is read.
    ReadingBuffer(SortedWords),
    Merging,
}

/// Its calls take a coder, so that an operator needs only one.
pub(crate) struct ExternalSort {
    pub(crate) buffer: SortBuffer,
    /// Collects a block of the run that is being written.
    block: Page,
    merger: Boxed<Merger>,
    order: Order,
    stage: Stage,
    pool: Pool,
}

impl ExternalSort {
    pub(crate) fn reserve(sizing: &Sizing) -> usize {
        [size_of::<Self>(), sizing.table_bytes, sizing.block, Merger::reserve(sizing)].iter().sum()
    }

    #[inline(never)]
    pub(crate) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        order: Order,
    ) -> Result<Boxed<Self>> {
        let sort = Self {
            merger: Merger::new(pool, spill, sizing)?,
            buffer: SortBuffer::new(sizing.table(pool)?, pool),
            block: pool.page(sizing.block - spill.codec().overhead())?,
            order,
            stage: Stage::Filling,
            pool: pool.clone(),
        };
        Boxed::new(pool, sort)
    }

    pub(crate) fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        self.merger.grow(sizing, request)
    }

    /// Adds a record. If the buffer cannot grow by `request`, it is spilled first.
    #[inline]
    pub(crate) fn push(
        &mut self,
        frame: Frame<'_>,
        request: Request,
        coder: &mut Coder,
    ) -> Result<()> {
        debug_assert!(matches!(self.stage, Stage::Filling), "input has ended");
        self.buffer.push(frame.key, frame.value, request).or_else(|_| self.overflow(frame, coder))
    }

    #[cold]
    fn overflow(&mut self, frame: Frame<'_>, coder: &mut Coder) -> Result<()> {
        self.spill_buffer(coder)?;
        // Other consumers have just been asked, so these requests take only what is free.
        let pushed = self.buffer.push(frame.key, frame.value, Request::IfFree).or_else(|_| {
            // The pages that were kept for reuse may all be too small for this record.
            self.buffer.shrink();
            self.buffer.push(frame.key, frame.value, Request::IfFree)
        });
        // A record that not even an empty buffer can hold becomes a run of its own.
        let bytes = frame.record_bytes();
        pushed.or_else(|_| self.merger.add_run(coder, &mut self.block, bytes, |r| r.push(frame)))
    }

    /// Writes what the buffer has not given out yet as a run, and empties it for reuse.
    #[inline(always)] // So that sorting and writing are side by side on the stack.
    fn spill_buffer(&mut self, coder: &mut Coder) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let sorted = match mem::replace(&mut self.stage, Stage::Filling) {
            Stage::ReadingBuffer(rest) => rest,
            _ => SortedWords::sort(&mut self.buffer, &self.order),
        };
        self.write_run(sorted, coder)
    }

    #[inline(never)]
    fn write_run(&mut self, mut sorted: SortedWords, coder: &mut Coder) -> Result<()> {
        self.merger.add_run(coder, &mut self.block, self.buffer.records.largest(), |run| {
            while let Some(frame) = sorted.next(&self.buffer) {
                run.push(frame)?;
            }
            Ok(())
        })?;
        self.buffer.clear();
        Ok(())
    }

    /// Frees `bytes` from the pages that were kept for reuse, or else frees the whole buffer.
    #[inline(always)]
    pub(crate) fn give_up(&mut self, bytes: usize, coder: &mut Coder) -> Result<()> {
        let before = self.pool.held();
        self.buffer.records.trim();
        if before.saturating_sub(self.pool.held()) < bytes {
            self.spill_buffer(coder)?;
            self.buffer.shrink();
        }
        Ok(())
    }

    /// The next record in order. The first call ends the filling.
    #[inline]
    pub(crate) fn next(&mut self, coder: &mut Coder) -> Result<Option<Frame<'_>>> {
        if matches!(self.stage, Stage::Filling) {
            self.start_reading(coder)?;
        }
        match &mut self.stage {
            Stage::ReadingBuffer(sorted) => Ok(sorted.next(&self.buffer)),
            _ => self.merger.next(coder, &self.order),
        }
    }

    #[cold]
    fn start_reading(&mut self, coder: &mut Coder) -> Result<()> {
        if self.merger.run_count() == 0 {
            self.stage = Stage::ReadingBuffer(SortedWords::sort(&mut self.buffer, &self.order));
            return Ok(());
        }
        self.spill_buffer(coder)?;
        self.buffer.shrink();
        self.stage = Stage::Merging;
        self.merger.start(coder, &mut self.block, &self.order)
    }

    /// Frees what reading used, once it has ended, and lets the buffer be filled again.
    pub(crate) fn reset(&mut self) {
        self.buffer.shrink();
        self.merger.end();
        self.stage = Stage::Filling;
    }
}
