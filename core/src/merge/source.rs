//! One input of a merge: a sorted piece, or a run with a buffer of its next bytes.

use crate::{
    block::{ChainReader, Coder, Layout, Resume, RunStack, Tape, Variable},
    error::{Result, verify},
    memory::Page,
    operator::Budget,
};

/// Sorted rows, of which `page[start..end]` are the next bytes. In a run the last row there may be
/// cut short: a row can take part in a merge as soon as its key is there.
#[derive(Default)]
#[repr(C)] // So that the fields which every row needs share a cache line.
pub(super) struct Source {
    pub(super) page: Page,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) longest_key: usize,
    /// How many rows a piece had when it was sorted.
    pub(super) rows: usize,
    /// Whether `page` is one of the reserve's, and goes back there.
    pub(super) is_reserve: bool,
    /// The stack that the run is from.
    pub(super) stack: usize,
    /// The blocks that have not been read. A piece has none.
    chain: ChainReader,
    /// Two earlier values of `chain`, from which [`resume`](Self::resume) can read the next row
    /// again. The second is from just before the last block was read. The first is from before the
    /// block in which the row that was then next starts.
    checkpoints: [ChainReader; 2],
    /// How many of the bytes to come were merged before the run was put back on its stack.
    skip: usize,
}

impl Source {
    pub(super) fn new(page: Page, is_reserve: bool) -> Self {
        Self { page, is_reserve, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.page[self.start..self.end]
    }

    /// The key and the length of the next row, if the key has been read.
    #[inline(always)]
    pub(super) fn head<L: Layout>(&self) -> Option<(&[u8], usize)> {
        L::head(self.bytes())
    }

    /// Whether there is another row, but its key has not been read.
    pub(super) fn needs_reading<L: Layout>(&self) -> bool {
        self.head::<L>().is_none() && (self.chain.has_more() || self.start < self.end)
    }

    /// Takes the top run of `stack`.
    pub(super) fn pop(
        &mut self,
        stack: &mut RunStack,
        coder: &mut Coder,
        budget: &mut Budget,
    ) -> Result<()> {
        (self.chain, self.longest_key) = (ChainReader::new(stack.top.run), stack.top.longest_key);
        while Variable::read(self.bytes()).is_none() {
            self.read(coder, &stack.tape, budget)?;
        }
        let (link_len, resume) = stack.pop(self.bytes())?;
        self.start += link_len;
        if let Some(Resume { chain, skip }) = resume {
            (self.chain, self.skip, self.start) = (chain, skip, self.end);
        }
        Ok(())
    }

    /// Reads the next block.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        coder: &mut Coder,
        tape: &Tape,
        budget: &mut Budget,
    ) -> Result<()> {
        verify(self.chain.has_more(), "a record is cut short")?;
        self.checkpoints = [self.resume().map_or(self.chain, |resume| resume.chain), self.chain];
        self.page.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let len = self.chain.read(coder, tape, &mut self.page[self.end..])?;
        budget.spend(coder.padded_len(len));
        self.end += len;
        self.start = self.skip.min(self.end);
        self.skip -= self.start;
        Ok(())
    }

    /// Where reading could go on without the buffer, if anything is left.
    #[inline(never)]
    pub(super) fn resume(&self) -> Option<Resume> {
        let buffered = (self.end - self.start) as u64;
        let left =
            self.chain.bytes_left().saturating_add(buffered).saturating_sub(self.skip as u64);
        let mut latest_first =
            [&self.chain, &self.checkpoints[1], &self.checkpoints[0]].into_iter();
        let &chain = latest_first.find(|chain| left > 0 && chain.bytes_left() >= left)?;
        Some(Resume { chain, skip: (chain.bytes_left() - left) as usize })
    }
}
