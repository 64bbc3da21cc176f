//! The split that is under way: it picks each row's partition, and appends the row to its run.
//!
//! Each partition has a buffer. The reserve holds narrow ones, which are enough to finish and fill
//! whole sectors. Wide ones make large writes, and are taken within the operator's share.

use core::{marker::PhantomData, mem, ops::Range};

use crate::{
    block::{Coder, Frame, Layout, Output, Run, RunWriter, Tape},
    cpu::prefetch,
    error::Result,
    memory::{Page, Pool, PoolVec, Request},
    operator::{Budget, Sizing},
};

/// Wider buffers are tried once in this many writes of each partition.
const WIDEN_PAUSE: usize = 4;

pub(crate) struct Splitter<L> {
    writers: PoolVec<RunWriter>,
    fan_out: usize,
    /// Only the partitions below this number take rows, so only they need wide buffers.
    pub(super) open: usize,
    /// Mixed into each hash. It differs by level, so that a partition's rows are divided when it is
    /// split again.
    seed: u64,
    buffers: Page,
    width: usize,
    /// The narrow buffers, while the wide ones are in use.
    narrow: Page,
    /// The most that wide buffers may take, since zeroing them must not cost more than the writes.
    expected_bytes: usize,
    /// How many more buffers fill before wider ones are tried.
    pause: usize,
    /// How many runs of this side have been ended.
    ended: usize,
    pool: Pool,
    layout: PhantomData<L>,
}

/// Which of `partitions` a split of level 0 gives to `hash`. With `n * m` partitions, the hashes
/// that one of `n` would get fall in `m` adjacent ones. A join's shards rely on that.
#[inline(always)]
pub(crate) fn first_level_partition(hash: u64, partitions: usize) -> usize {
    // Mixed again, so that a partition's keys still spread over a table's index.
    let product = u128::from(hash) * 0xa076_1d64_78bd_642f;
    let mixed = (product as u64 ^ (product >> 64) as u64) >> 32;
    ((mixed * partitions as u64) >> 32) as usize
}

/// The widest buffer within `bytes` that makes a block whose length is a power of two. Such blocks
/// fill whole sectors, and get aligned on the tape.
fn width_within(bytes: usize, coder: &Coder) -> usize {
    let block = 1usize << bytes.clamp(1, coder.max_payload() + coder.overhead()).ilog2();
    block.saturating_sub(coder.overhead())
}

impl<L: Layout> Splitter<L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        sizing.fan_out * (size_of::<RunWriter>() + sizing.min_block)
    }

    pub(super) fn new(pool: &Pool, sizing: &Sizing, request: Request) -> Result<Self> {
        let mut writers = PoolVec::with_capacity(pool, sizing.fan_out, request)?;
        while writers.push(RunWriter::default()).is_ok() {}
        Ok(Self {
            writers,
            fan_out: sizing.fan_out,
            open: 0,
            seed: 0,
            buffers: Page::new(pool, sizing.fan_out * sizing.min_block, request)?,
            width: 0,
            narrow: Page::default(),
            expected_bytes: 0,
            pause: 0,
            ended: 0,
            pool: pool.clone(),
            layout: PhantomData,
        })
    }

    pub(crate) fn fan_out(&self) -> usize {
        self.fan_out
    }

    pub(crate) fn max_fan_out(&self) -> usize {
        self.writers.len()
    }

    pub(super) fn start(&mut self, level: u32, fan_out: usize, expected_bytes: u64, coder: &Coder) {
        debug_assert!(self.narrow.is_empty(), "the last split has freed its wide buffers");
        self.fan_out = fan_out.min(self.max_fan_out());
        self.open = self.fan_out;
        self.seed = u64::from(level).wrapping_mul(0xd1b5_4a32_d192_ed03);
        self.width = width_within(self.buffers.len() / self.fan_out, coder);
        (self.expected_bytes, self.pause) = (expected_bytes.try_into().unwrap_or(usize::MAX), 0);
    }

    #[inline(always)]
    pub(crate) fn partition_of(&self, hash: u64) -> usize {
        self.pick(hash, self.fan_out)
    }

    /// Which of `partitions` the current split gives to `hash`.
    #[inline(always)]
    pub(crate) fn pick(&self, hash: u64, partitions: usize) -> usize {
        first_level_partition(hash ^ self.seed, partitions)
    }

    /// Lets the first `count` partitions take rows. Returns `false` if `budget` ran out first.
    pub(super) fn open_first(
        &mut self,
        count: usize,
        output: &mut Output<'_>,
        budget: &mut Budget,
    ) -> Result<bool> {
        if count * self.width > self.buffers.len() {
            let buffers = self.buffers.chunks_exact(self.width);
            for (writer, buffer) in self.writers.iter_mut().zip(buffers) {
                if budget.is_spent() {
                    return Ok(false);
                }
                budget.spend(writer.filled());
                writer.flush(buffer, output)?;
            }
            self.narrow(output)?;
        }
        self.open = self.open.max(count);
        Ok(true)
    }

    /// Appends a row, and returns about how many bytes that has written to the store.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        partition: usize,
        frame: Frame<'_>,
        output: &mut Output<'_>,
    ) -> Result<usize> {
        let buffer = &mut self.buffers[partition * self.width..][..self.width];
        let writer = &mut self.writers[partition];
        prefetch(buffer.as_ptr().wrapping_add(writer.filled() + 128));
        if writer.try_push::<L>(buffer, frame) {
            return Ok(0);
        }
        // As separate arguments, so that the frame is not put on the stack for every row.
        self.push_to_full(
            partition,
            frame.key,
            frame.value,
            frame.is_flagged,
            output.coder,
            output.tape,
        )
    }

    #[cold]
    #[inline(never)]
    fn push_to_full(
        &mut self,
        partition: usize,
        key: &[u8],
        value: &[u8],
        is_flagged: bool,
        coder: &mut Coder,
        tape: &mut Tape,
    ) -> Result<usize> {
        let (frame, output) = (Frame { key, value, is_flagged }, &mut Output { coder, tape });
        match self.pause.checked_sub(1) {
            Some(left) => self.pause = left,
            None => self.widen(output.coder),
        }
        let buffer = &mut self.buffers[partition * self.width..][..self.width];
        self.writers[partition].push::<L>(buffer, frame, output)?;
        Ok(output.coder.take_traffic())
    }

    pub(super) fn write_through<'a>(
        &'a mut self,
        spare: &'a mut [u8],
        partitions: Range<usize>,
        mut output: Output<'a>,
    ) -> Result<SpareWriter<'a, L>> {
        let width = width_within(spare.len() / partitions.len(), output.coder);
        let spare = (width > self.width).then_some((spare, width));
        if spare.is_some() {
            let buffers = &self.buffers[partitions.start * self.width..];
            flush(&mut self.writers[partitions.clone()], buffers, self.width, &mut output)?;
        }
        Ok(SpareWriter { splitter: self, spare, partitions, output })
    }

    /// Moves to the widest buffers that the operator's share allows.
    #[inline(never)]
    pub(super) fn widen(&mut self, coder: &Coder) {
        self.pause = WIDEN_PAUSE * self.open;
        // The rest of the share is for the table in front of the partitions.
        let each = (self.pool.share() / 8 * 5).min(self.expected_bytes) / self.fan_out;
        // Rounded up, so that opening more partitions seldom needs new buffers.
        let count = self.open.next_power_of_two().min(self.fan_out);
        let mut width = width_within(each.min(self.pool.obtainable() / count), coder);
        // An allocator may refuse what the limit allows.
        while width > self.width {
            if let Ok(mut wide) = Page::new(&self.pool, count * width, Request::Optional) {
                let buffers =
                    wide.chunks_exact_mut(width).zip(self.buffers.chunks_exact(self.width));
                for ((to, from), writer) in buffers.zip(self.writers.iter()) {
                    to[..writer.filled()].copy_from_slice(&from[..writer.filled()]);
                }
                let old = mem::replace(&mut self.buffers, wide);
                if self.narrow.is_empty() {
                    self.narrow = old;
                }
                self.width = width;
                return;
            }
            (width, self.pause) = (width_within(width, coder), 4 * WIDEN_PAUSE * self.open);
        }
    }

    /// Frees the wide buffers.
    pub(super) fn narrow(&mut self, output: &mut Output<'_>) -> Result<()> {
        if !self.narrow.is_empty() {
            flush(&mut self.writers, &self.buffers, self.width, output)?;
            self.buffers = mem::take(&mut self.narrow);
            self.width = width_within(self.buffers.len() / self.fan_out, output.coder);
            self.pause = 0;
        }
        Ok(())
    }

    /// Ends runs while `budget` lasts, and gives `each` their numbers and the runs. Once all have
    /// ended, it frees the wide buffers and returns `true`.
    pub(super) fn end_runs(
        &mut self,
        output: &mut Output<'_>,
        budget: &mut Budget,
        mut each: impl FnMut(usize, Run),
    ) -> Result<bool> {
        while self.ended < self.open {
            if budget.is_spent() {
                return Ok(false);
            }
            let writer = &mut self.writers[self.ended];
            each(self.ended, writer.finish(&self.buffers[self.ended * self.width..], output)?);
            budget.spend(output.coder.take_traffic());
            self.ended += 1;
        }
        self.ended = 0;
        self.narrow(output).map(|()| true)
    }
}

/// Appends rows through memory that the caller lends, if that makes larger writes than the buffers
/// do. It asks for none, so a table can be evicted through its own index.
#[must_use = "rows stay in the spare memory until `finish`"]
pub(crate) struct SpareWriter<'a, L> {
    splitter: &'a mut Splitter<L>,
    /// The memory, and each partition's width in it.
    spare: Option<(&'a mut [u8], usize)>,
    /// The partitions that the rows belong to.
    partitions: Range<usize>,
    output: Output<'a>,
}

impl<L: Layout> SpareWriter<'_, L> {
    #[inline(always)]
    pub(crate) fn push(&mut self, hash: u64, frame: Frame<'_>) -> Result<()> {
        // An inconsistent hasher may pick a partition that has no buffer.
        let Range { start, end } = self.partitions;
        let partition = self.splitter.partition_of(hash).max(start).min(end - 1);
        let (buffers, number, width) = match &mut self.spare {
            Some((spare, width)) => (&mut **spare, partition - start, *width),
            None => (&mut *self.splitter.buffers, partition, self.splitter.width),
        };
        let buffer = &mut buffers[number * width..][..width];
        self.splitter.writers[partition].push::<L>(buffer, frame, &mut self.output)
    }

    #[inline(never)]
    pub(crate) fn finish(mut self) -> Result<()> {
        let Some((spare, width)) = self.spare else { return Ok(()) };
        flush(&mut self.splitter.writers[self.partitions], spare, width, &mut self.output)
    }
}

fn flush(
    writers: &mut [RunWriter],
    buffers: &[u8],
    width: usize,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut partitions = writers.iter_mut().zip(buffers.chunks_exact(width));
    partitions.try_for_each(|(writer, buffer)| writer.flush(buffer, output))
}
