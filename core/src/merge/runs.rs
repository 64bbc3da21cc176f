//! The sorted runs on the store, and the one that is being written.
//!
//! The runs are on two stacks that face each other. A pass merges neighbours from the top of one
//! stack onto the top of the other, which keeps them in the order of their age.
//!
//! ```text
//!   oldest                                   newest
//!   | run | run | run | ->         <- | run | run |
//!   OLDER                                     NEWER
//! ```

use crate::{
    block::{Coder, Frame, Layout, Output, Resume, RunStack, RunWriter, Spill, Tape},
    error::Result,
    memory::{Boxed, Page, Pool, Vacant},
};

pub(super) const OLDER: usize = 0;
pub(super) const NEWER: usize = 1;

pub(super) struct Runs {
    pub(super) stacks: [RunStack; 2],
    /// Collects a block of the new run. No block of any run has a longer payload.
    pub(super) buffer: Page,
    writer: RunWriter,
    /// The stack that the new run goes on.
    output: usize,
}

impl Runs {
    #[inline(never)]
    pub(super) fn new(pool: &Pool, spill: &Spill, payload_bytes: usize) -> Result<Boxed<Self>> {
        let (memory, buffer) = (Vacant::new(pool)?, pool.page(payload_bytes)?);
        Ok(Self::assemble(memory, buffer, Tape::new(pool, spill)?, Tape::new(pool, spill)?))
    }

    #[inline(never)]
    fn assemble(memory: Vacant<Self>, buffer: Page, older: Tape, newer: Tape) -> Boxed<Self> {
        let stacks = [RunStack::on(older), RunStack::on(newer)];
        memory.fill(Self { stacks, buffer, writer: RunWriter::default(), output: OLDER })
    }

    /// How many runs each stack has.
    pub(super) fn counts(&self) -> [u64; 2] {
        self.stacks.each_ref().map(|stack| stack.top.len)
    }

    /// Starts a new run for the top of `stack`.
    pub(super) fn start(&mut self, stack: usize, resume: Option<Resume>) {
        (self.output, self.writer) = (stack, self.stacks[stack].start(&mut self.buffer, resume));
    }

    /// Gives `fill` the free part of the block, and appends as many bytes as it says it has
    /// written.
    #[inline(always)]
    pub(super) fn extend(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) -> usize {
        self.writer.extend(&mut self.buffer, fill)
    }

    /// Appends any number of bytes to the new run.
    #[inline(always)]
    pub(super) fn write(&mut self, coder: &mut Coder, bytes: &[u8]) -> Result<()> {
        let output = &mut Output { coder, tape: &mut self.stacks[self.output].tape };
        self.writer.write(&mut self.buffer, bytes, output)
    }

    /// Appends a row to the new run.
    #[inline(always)]
    pub(super) fn push<L: Layout>(&mut self, coder: &mut Coder, row: Frame<'_>) -> Result<()> {
        let output = &mut Output { coder, tape: &mut self.stacks[self.output].tape };
        self.writer.push::<L>(&mut self.buffer, row, output)
    }

    /// Ends the new run, and puts it on its stack.
    pub(super) fn finish(&mut self, coder: &mut Coder, longest_key: usize) -> Result<()> {
        self.stacks[self.output].push(coder, &mut self.writer, &self.buffer, longest_key)
    }

    pub(super) fn free_popped(&mut self) {
        self.stacks.iter_mut().for_each(RunStack::free_popped);
    }
}
