//! The split that is under way: it picks each row's partition, and appends the row to its run.
//!
//! Each partition has a buffer. The reserve holds narrow ones, which are enough to finish; wide
//! ones, which make large writes, are taken when a buffer fills and the pool has memory to spare.

use core::{marker::PhantomData, mem};

use crate::{
    block::{Frame, Layout, Output, Run, RunWriter},
    bytes::put,
    cpu::prefetch,
    error::Result,
    memory::{Page, Pool, PoolVec, Request},
    operator::Sizing,
};

const NARROW_BYTES: usize = 128;
/// After a refusal, this many buffers fill for each partition before wider ones are tried again.
const REFUSAL_PAUSE: usize = 16;

pub(crate) struct Splitter<L> {
    /// The most bytes that wide buffers may take.
    pub(crate) budget: usize,
    /// How many more buffers fill before wider ones are tried.
    pause: usize,
    writers: PoolVec<RunWriter>,
    fan_out: usize,
    /// Picks the split, so that each level of splitting is independent of the one before.
    seed: u64,
    buffers: Page,
    width: usize,
    /// The narrow buffers, while the wide ones are in use.
    narrow: Page,
    pool: Pool,
    layout: PhantomData<L>,
}

impl<L: Layout> Splitter<L> {
    /// The reserve for each partition.
    pub(super) const BYTES_EACH: usize = size_of::<RunWriter>() + NARROW_BYTES;

    pub(super) fn new(pool: &Pool, sizing: &Sizing) -> Result<Self> {
        Ok(Self {
            budget: sizing.limit / 2,
            pause: 0,
            writers: PoolVec::filled(pool, sizing.fan_out)?,
            fan_out: sizing.fan_out,
            seed: 0,
            buffers: pool.page(sizing.fan_out * NARROW_BYTES)?,
            width: NARROW_BYTES,
            narrow: Page::default(),
            pool: pool.clone(),
            layout: PhantomData,
        })
    }

    pub(crate) fn fan_out(&self) -> usize {
        self.fan_out
    }

    /// Starts a split into at most the sizing's fan-out. The last split must have been finished.
    pub(super) fn start(&mut self, level: u32, fan_out: usize) {
        self.fan_out = fan_out.min(self.writers.len());
        self.seed = u64::from(level).wrapping_mul(0xd1b5_4a32_d192_ed03);
    }

    #[inline(always)]
    pub(crate) fn partition_of(&self, hash: u64) -> usize {
        self.pick(hash, self.fan_out)
    }

    /// Which of `partitions` the current split gives to `hash`.
    #[inline(always)]
    pub(crate) fn pick(&self, hash: u64, partitions: usize) -> usize {
        // Mixed again, so that a partition's keys still spread over a table's index.
        let product = u128::from(hash ^ self.seed) * 0xa076_1d64_78bd_642f;
        let mixed = (product as u64 ^ (product >> 64) as u64) >> 32;
        ((mixed * partitions as u64) >> 32) as usize
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        partition: usize,
        frame: Frame<'_>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let buffer = &mut self.buffers[partition * self.width..][..self.width];
        let writer = &mut self.writers[partition];
        prefetch(buffer.as_ptr().wrapping_add(writer.filled() + 128));
        if writer.try_push::<L>(buffer, frame) {
            return Ok(());
        }
        self.widen(output)?;
        let buffer = &mut self.buffers[partition * self.width..][..self.width];
        self.writers[partition].push_across_blocks::<L>(buffer, frame, output)
    }

    /// Moves to the widest buffers that fit in the budget and that the pool can spare.
    #[cold]
    #[inline(never)]
    fn widen(&mut self, output: &mut Output<'_>) -> Result<()> {
        if let Some(left) = self.pause.checked_sub(1) {
            self.pause = left;
            return Ok(());
        }
        let budget = self.budget.min(self.pool.available().saturating_add(self.wide_bytes()));
        let overhead = output.coder.overhead();
        let most = (budget / self.fan_out).min(output.coder.max_payload());
        // Blocks whose length is a power of two get aligned on the tape.
        let mut width = (1usize << (most + overhead).ilog2()).saturating_sub(overhead);
        if width >= self.width + self.width / 2 {
            self.narrow(output)?;
            // An allocator may refuse what the limit allows.
            while width > NARROW_BYTES {
                if let Ok(mut wide) = Page::new(&self.pool, self.fan_out * width, Request::IfFree) {
                    let narrow = self.buffers.chunks_exact(NARROW_BYTES);
                    for (to, from) in wide.chunks_exact_mut(width).zip(narrow) {
                        put(to, from);
                    }
                    self.narrow = mem::replace(&mut self.buffers, wide);
                    self.width = width;
                    break;
                }
                (width, self.pause) = (width / 2, REFUSAL_PAUSE * self.fan_out);
            }
        }
        Ok(())
    }

    /// The bytes that `narrow` would free.
    fn wide_bytes(&self) -> usize {
        if self.narrow.is_empty() { 0 } else { self.buffers.len() }
    }

    /// Frees the wide buffers.
    pub(super) fn narrow(&mut self, output: &mut Output<'_>) -> Result<()> {
        if self.wide_bytes() > 0 {
            self.flush(output)?;
            self.buffers = mem::take(&mut self.narrow);
            self.width = NARROW_BYTES;
        }
        Ok(())
    }

    fn flush(&mut self, output: &mut Output<'_>) -> Result<()> {
        let mut partitions = self.writers.iter_mut().zip(self.buffers.chunks_exact(self.width));
        partitions.try_for_each(|(writer, buffer)| writer.flush(buffer, output))
    }

    /// Ends the runs, gives `each` every partition's number and run, and frees the wide buffers.
    pub(super) fn finish(
        &mut self,
        output: &mut Output<'_>,
        mut each: impl FnMut(usize, Run),
    ) -> Result<()> {
        let partitions = self.writers.iter_mut().zip(self.buffers.chunks_exact(self.width));
        for (number, (writer, buffer)) in partitions.take(self.fan_out).enumerate() {
            each(number, writer.finish(buffer, output)?);
        }
        self.narrow(output)
    }
}
