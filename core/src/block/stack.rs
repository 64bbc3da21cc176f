//! A stack of runs on one tape. Each run starts with a link to the one below it, so any number of
//! runs takes the same memory.
//!
//! ```text
//! | link, rows | link, rows | link, rows |
//!   ^------------'  ^---------'  ^-------- top
//! ```
//!
//! A popped run stays on the tape until `free_popped`, so popping can be undone. A run that has
//! been read in part is put back as a link alone, which also says where to resume.

use super::{ChainReader, Coder, Frame, Layout, Output, Run, RunWriter, Tape, Variable};
use crate::{
    bytes::array_at,
    error::{Error, Result, verify},
    map::MAX_RECORD_BYTES,
};

/// A link has five words of a [`Top`], and five of a [`Resume`].
const LINK_WORDS: usize = 10;
/// No real position, length or sequence is larger, and sums of these cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

/// All that a stack keeps in memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Top {
    pub(crate) run: Run,
    /// The longest key in the run, which a reader's buffer must hold.
    pub(crate) longest_key: usize,
    /// The end of the part of the tape that this run and those below it need.
    live_end: u64,
    /// The number of runs.
    pub(crate) len: u64,
}

/// The rest of a run: what `chain` gives after `skip` bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Resume {
    pub(crate) chain: ChainReader,
    pub(crate) skip: usize,
}

pub(crate) struct RunStack {
    pub(crate) tape: Tape,
    /// Putting back an earlier value undoes the pops since then, if they have not been freed.
    pub(crate) top: Top,
}

impl RunStack {
    /// The most bytes of a link. It is a frame of the [`Variable`] layout, whatever the rows are.
    pub(crate) const LINK_BYTES: usize = Frame::MAX_HEADER + LINK_WORDS * size_of::<u64>();

    pub(crate) fn on(tape: Tape) -> Self {
        Self { tape, top: Top::default() }
    }

    /// Starts the next run in `buffer`. With `resume` it stands for the rest of a popped run.
    #[inline(never)]
    pub(crate) fn start(&self, buffer: &mut [u8], resume: Option<Resume>) -> RunWriter {
        let Top { run, longest_key, live_end, .. } = self.top;
        let Resume { chain, skip } = resume.unwrap_or_default();
        let (rest, sequence) = chain.position();
        let link = [
            [run.first, run.stream, run.bytes, longest_key as u64, live_end],
            [rest.first, rest.stream, rest.bytes, sequence, skip as u64],
        ]
        .map(|words| words.map(u64::to_le_bytes));
        let (mut writer, link) = (RunWriter::default(), link.as_flattened().as_flattened());
        let fits = writer.try_push::<Variable>(buffer, Frame::new(link, &[]));
        debug_assert!(fits, "the shortest block holds a link");
        writer
    }

    /// Ends the run that `start` has begun, and makes it the top.
    pub(crate) fn push(
        &mut self,
        coder: &mut Coder,
        writer: &mut RunWriter,
        buffer: &[u8],
        longest_key: usize,
    ) -> Result<()> {
        let run = writer.finish(buffer, &mut Output { coder, tape: &mut self.tape })?;
        self.top = Top { run, longest_key, live_end: self.tape.end(), len: self.top.len + 1 };
        Ok(())
    }

    /// Pops the top run, whose first `bytes` have been read. Returns the length of its link, and
    /// where its rows are if they do not follow that.
    #[inline(never)]
    pub(crate) fn pop(&mut self, bytes: &[u8]) -> Result<(usize, Option<Resume>)> {
        let (Frame { key: link, .. }, rows) = Variable::read(bytes)
            .filter(|(link, _)| link.key.len() == LINK_WORDS * size_of::<u64>())
            .ok_or(Error::BlockCorrupt { reason: "bad link" })?;
        let word = |number: usize| u64::from_le_bytes(array_at(link, number * size_of::<u64>()));
        let run = |at| Run { first: word(at), stream: word(at + 1), bytes: word(at + 2) };
        let (longest_key, live_end, skip) = (word(3), word(4), word(9));
        let is_sound = longest_key <= MAX_RECORD_BYTES as u64 && live_end <= self.top.live_end;
        let are_counts_sound = [0, 2, 5, 7, 8].into_iter().all(|number| word(number) <= MAX_COUNT);
        verify(is_sound && are_counts_sound && skip <= word(7), "bad link")?;

        let (longest_key, len) = (longest_key as usize, self.top.len - 1);
        self.top = Top { run: run(0), longest_key, live_end, len };
        let resume = Resume { chain: ChainReader::at(run(5), word(8)), skip: skip as usize };
        Ok((bytes.len() - rows.len(), resume.chain.has_more().then_some(resume)))
    }

    /// Gives the store back the space of popped runs, and of a run that was begun and not pushed.
    pub(crate) fn free_popped(&mut self) {
        self.tape.truncate(self.top.live_end);
    }
}
