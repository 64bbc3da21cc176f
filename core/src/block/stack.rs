//! A stack of runs on one tape. Each run starts with a link to the one below it, so any number of
//! runs takes the same memory.
//!
//! ```text
//! | link, rows | link, rows | link, rows |
//!   ^------------'  ^---------'  ^-------- top
//! ```

use super::{Coder, Frame, Output, Run, RunReader, RunWriter, Spill, Tape, Variable};
use crate::{
    bytes::array_at,
    error::{Error, Result},
    memory::Pool,
};

const LINK_BYTES: usize = 24;

pub(crate) struct RunStack {
    tape: Tape,
    top: Run,
    len: u64,
    /// The end of the runs that have not been popped.
    live_end: u64,
}

/// The run that is being written on top of a [`RunStack`].
pub(crate) struct NewRun<'a> {
    writer: RunWriter,
    buffer: &'a mut [u8],
    output: Output<'a>,
}

impl NewRun<'_> {
    #[inline(always)]
    pub(crate) fn push(&mut self, frame: Frame<'_>) -> Result<()> {
        self.writer.push::<Variable>(self.buffer, frame, &mut self.output)
    }

    /// The coder is idle between pushes, so a merge reads its inputs with it.
    pub(crate) fn coder(&mut self) -> &mut Coder {
        self.output.coder
    }
}

impl RunStack {
    pub(crate) fn new(pool: &Pool, spill: &Spill) -> Result<Self> {
        Ok(Self { tape: Tape::new(pool, spill)?, top: Run::default(), len: 0, live_end: 0 })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The tape that popped runs are read from.
    pub(crate) fn tape(&self) -> &Tape {
        &self.tape
    }

    /// Pushes the run that `write` makes, through `buffer`.
    pub(crate) fn push(
        &mut self,
        coder: &mut Coder,
        buffer: &mut [u8],
        write: impl FnOnce(&mut NewRun<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut link = [0; LINK_BYTES];
        let words = [self.top.first, self.top.stream, self.top.bytes];
        link.as_chunks_mut().0.copy_from_slice(&words.map(u64::to_le_bytes));

        let output = Output { coder, tape: &mut self.tape };
        let mut run = NewRun { writer: RunWriter::default(), buffer, output };
        run.push(Frame::new(&link, &[]))?;
        write(&mut run)?;
        self.top = run.writer.finish(run.buffer, &mut run.output)?;
        self.len += 1;
        self.live_end = self.tape.end();
        Ok(())
    }

    /// Opens the top run in `reader`. Its space stays until `free_popped`.
    pub(crate) fn pop(
        &mut self,
        coder: &mut Coder,
        reader: &mut RunReader<Variable>,
    ) -> Result<()> {
        reader.open(self.top);
        reader.fill(coder, &self.tape)?;
        let link = reader.frames.pop().map(|frame| frame.key).filter(|key| key.len() == LINK_BYTES);
        let link = link.ok_or(Error::BlockCorrupt { reason: "bad link" })?;
        let word = |offset| u64::from_le_bytes(array_at(link, offset));
        self.live_end = self.top.first;
        self.top = Run { first: word(0), stream: word(8), bytes: word(16) };
        self.len -= 1;
        Ok(())
    }

    /// Gives the store back the space of the runs that have been popped.
    pub(crate) fn free_popped(&mut self) {
        self.tape.truncate(self.live_end);
    }
}
