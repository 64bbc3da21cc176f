//! Runs: records in a stream of blocks. A record may span blocks, so every block can be full.

use core::mem;

use super::{
    Coder, Frame, FrameBuffer, Layout, Run, Tape,
    chain::{ChainReader, ChainWriter},
};
use crate::error::{Result, verify};

/// Where blocks are written.
pub(crate) struct Output<'a> {
    pub(crate) coder: &'a mut Coder,
    pub(crate) tape: &'a mut Tape,
}

/// Writes one run. The caller keeps the buffer, and passes the same one until it is flushed.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunWriter {
    filled: usize,
    chain: ChainWriter,
}

impl RunWriter {
    #[inline(always)]
    pub(crate) fn push<L: Layout>(
        &mut self,
        buffer: &mut [u8],
        frame: Frame<'_>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        if self.try_push::<L>(buffer, frame) {
            return Ok(());
        }
        self.push_across_blocks::<L>(buffer, frame, output)
    }

    /// Appends `frame` if the buffer has room for all of it.
    #[inline(always)]
    pub(crate) fn try_push<L: Layout>(&mut self, buffer: &mut [u8], frame: Frame<'_>) -> bool {
        L::write(frame, &mut buffer[self.filled..]).map(|len| self.filled += len).is_some()
    }

    /// How much of the buffer is in use.
    #[inline]
    pub(crate) fn filled(&self) -> usize {
        self.filled
    }

    #[cold]
    fn push_across_blocks<L: Layout>(
        &mut self,
        buffer: &mut [u8],
        frame: Frame<'_>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let (header, header_len) = L::header(frame);
        for part in [&header[..header_len], frame.key, frame.value] {
            self.write(buffer, part, output)?;
        }
        Ok(())
    }

    /// Appends the bytes that `fill` puts at the start of the buffer's free space.
    #[inline(always)]
    pub(crate) fn extend(
        &mut self,
        buffer: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let len = fill(&mut buffer[self.filled..]);
        self.filled += len;
        len
    }

    /// Appends any number of bytes.
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn write(
        &mut self,
        buffer: &mut [u8],
        mut part: &[u8],
        output: &mut Output<'_>,
    ) -> Result<()> {
        while let Some((piece, rest)) = part.split_at_checked(buffer.len() - self.filled) {
            buffer[self.filled..].copy_from_slice(piece);
            self.filled = buffer.len();
            self.flush(buffer, output)?;
            // Whole blocks of a long record skip the buffer, which may be a small one.
            let direct;
            (direct, part) = rest.split_at(rest.len() - rest.len() % output.coder.max_payload());
            if !direct.is_empty() {
                self.chain.write(output.coder, output.tape, direct)?;
            }
        }
        buffer[self.filled..][..part.len()].copy_from_slice(part);
        self.filled += part.len();
        Ok(())
    }

    pub(crate) fn flush(&mut self, buffer: &[u8], output: &mut Output<'_>) -> Result<()> {
        match mem::take(&mut self.filled) {
            0 => Ok(()),
            filled => self.chain.write(output.coder, output.tape, &buffer[..filled]),
        }
    }

    /// Ends the run, and starts afresh.
    pub(crate) fn finish(&mut self, buffer: &[u8], output: &mut Output<'_>) -> Result<Run> {
        self.chain.finish(output.coder, output.tape, &buffer[..mem::take(&mut self.filled)])
    }
}

/// Reads runs, one after another.
pub(crate) struct RunReader<L> {
    chain: ChainReader,
    pub(crate) frames: FrameBuffer<L>,
}

impl<L: Layout> RunReader<L> {
    /// `frames` must hold the longest frame and a block beside it.
    pub(crate) fn new(frames: FrameBuffer<L>) -> Self {
        Self { chain: ChainReader::default(), frames }
    }

    pub(crate) fn open(&mut self, run: Run) {
        self.frames.clear();
        self.continue_with(run);
    }

    /// Opens `run`, whose frames follow the whole ones that `frames` still has.
    pub(crate) fn continue_with(&mut self, run: Run) {
        self.chain = ChainReader::new(run);
    }

    /// Reads until `frames` has a whole frame. Returns `false` at the end of the run.
    #[inline]
    pub(crate) fn fill(&mut self, coder: &mut Coder, tape: &Tape) -> Result<bool> {
        if self.frames.peek().is_some() { Ok(true) } else { self.read_blocks(coder, tape) }
    }

    /// Reads on while `frames` has room for a block.
    pub(crate) fn top_up(&mut self, coder: &mut Coder, tape: &Tape) -> Result<()> {
        while self.chain.has_more()
            && self.frames.capacity() - self.frames.len() >= coder.max_payload()
        {
            self.frames.extend(|room| self.chain.read(coder, tape, room))?;
        }
        Ok(())
    }

    fn read_blocks(&mut self, coder: &mut Coder, tape: &Tape) -> Result<bool> {
        while self.chain.has_more() {
            self.frames.extend(|room| self.chain.read(coder, tape, room))?;
            if self.frames.peek().is_some() {
                return Ok(true);
            }
        }
        verify(self.frames.is_empty(), "a record is cut short")?;
        Ok(false)
    }
}
