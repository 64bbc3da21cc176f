//! Writes rows to partitions on a tape, through buffers as wide as the pool can spare.

use crate::{
    Pool, Spill,
    block::{Coder, Frame, Output, Partitioner, Run, RunReader, Sizing, Tape},
    error::Result,
    memory::Boxed,
};

pub(super) struct Scatter {
    pub(super) partitioner: Partitioner,
    pub(super) coder: Coder,
    pub(super) tape: Tape,
}

impl Scatter {
    /// The bytes that `new` takes.
    pub(super) fn bytes(sizing: &Sizing) -> usize {
        size_of::<Self>() + Partitioner::bytes(sizing) + sizing.coder_bytes + Tape::BYTES
    }

    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        let empty = || Self {
            partitioner: Partitioner::empty(pool, sizing),
            coder: sizing.empty_coder(spill),
            tape: Tape::empty(spill),
        };
        Boxed::new(pool, empty, |this| {
            this.partitioner.allocate()?;
            this.coder.allocate(pool)?;
            this.tape.allocate(pool)
        })
    }

    /// The partition that `push` gives to `hash`.
    #[inline(always)]
    pub(super) fn partition_of(&self, hash: u64) -> usize {
        self.partitioner.pick(hash, self.partitioner.fan_out())
    }

    #[inline(always)]
    pub(super) fn push(&mut self, hash: u64, row: Frame<'_>) -> Result<()> {
        self.push_to(self.partition_of(hash), row)
    }

    #[inline(always)]
    pub(super) fn push_to(&mut self, partition: usize, row: Frame<'_>) -> Result<()> {
        let output = &mut Output { coder: &mut self.coder, tape: &mut self.tape };
        self.partitioner.push_to(partition, row, output)
    }

    /// As [`RunReader::fill`], for a run on this tape.
    pub(super) fn fill(&mut self, reader: &mut RunReader) -> Result<bool> {
        reader.fill(&mut self.coder, &self.tape)
    }

    /// As [`RunReader::top_up`], for a run on this tape.
    pub(super) fn top_up(&mut self, reader: &mut RunReader) -> Result<()> {
        reader.top_up(&mut self.coder, &self.tape)
    }

    /// Frees the wide buffers.
    pub(super) fn narrow(&mut self) -> Result<()> {
        self.partitioner.narrow(&mut Output { coder: &mut self.coder, tape: &mut self.tape })
    }

    /// Ends the split, and gives `each` every partition's number and run.
    pub(super) fn finish(&mut self, mut each: impl FnMut(usize, Run)) -> Result<()> {
        let mut partition = 0;
        let output = &mut Output { coder: &mut self.coder, tape: &mut self.tape };
        self.partitioner.finish(output, |run| {
            each(partition, run);
            partition += 1;
        })
    }
}
