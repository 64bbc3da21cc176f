//! A stream of blocks on a tape. Each block links to the next, so hundreds of streams can grow on
//! one tape at once, and finding one again takes three numbers however long it is.
//!
//! A stream sets aside a *stretch* of the tape at a time, so that its blocks lie together. The
//! stretches grow with it, and its reader tells the store of each before it reads there.

use core::mem;

use super::{
    Coder, Tape,
    format::{Label, RECORDS},
};
use crate::error::{Result, verify};

/// The most that a reader asks the store to fetch ahead.
const MAX_PREFETCH_BYTES: u64 = 2 << 20;

/// The length of the next stretch of a stream that has stored `stored_bytes`, in blocks of about
/// `block_bytes`. The end of the last stretch goes unused. That is only a hole in a store with no
/// end, but counts against a capacity, so there it is at most a sixteenth and a block.
fn stretch_bytes(tape: &Tape, stored_bytes: u64, block_bytes: u64) -> u64 {
    let least = if block_bytes >= 16 << 10 { 4 * block_bytes } else { 1 };
    let bytes = if tape.is_bounded() { stored_bytes / 16 } else { (stored_bytes / 4).max(least) };
    bytes.max(1).next_multiple_of(block_bytes)
}

/// A finished stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
    pub(super) first: u64,
    pub(super) stream: u64,
    /// The length of its payloads together. An empty run has no blocks.
    pub(crate) bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ChainWriter {
    run: Run,
    sequence: u64,
    /// Where the next block goes. The previous block's link already points there.
    position: u64,
    /// The end of the stretch that is set aside there.
    stretch_end: u64,
    /// The length of a whole block of the last write.
    last_typical: u64,
    /// The stored length of all blocks of the run so far.
    stored_bytes: u64,
}

impl ChainWriter {
    pub(crate) fn is_empty(&self) -> bool {
        self.sequence == 0
    }

    /// Appends `payload`, in as many blocks as it needs.
    pub(crate) fn write(
        &mut self,
        coder: &mut Coder,
        tape: &mut Tape,
        payload: &[u8],
    ) -> Result<()> {
        self.write_blocks(coder, tape, payload, false)
    }

    /// Appends `payload`, marks the end, and starts afresh.
    pub(crate) fn finish(
        &mut self,
        coder: &mut Coder,
        tape: &mut Tape,
        payload: &[u8],
    ) -> Result<Run> {
        if !(self.is_empty() && payload.is_empty()) {
            self.write_blocks(coder, tape, payload, true)?;
            if self.stretch_end == tape.end() {
                tape.truncate(self.position);
            }
        }
        Ok(mem::take(self).run)
    }

    fn write_blocks(
        &mut self,
        coder: &mut Coder,
        tape: &mut Tape,
        mut payload: &[u8],
        ends: bool,
    ) -> Result<()> {
        let typical = coder.padded_len(payload.len().clamp(1, coder.max_payload())) as u64;
        let is_steady = mem::replace(&mut self.last_typical, typical) == typical;
        let shape = Shape { typical, is_steady, ends };
        loop {
            let (position, block) = self.next_block(coder, tape, &mut payload, shape)?;
            tape.write(position, block)?;
            if payload.is_empty() {
                return Ok(());
            }
        }
    }

    /// Takes the start of `payload` as a block, and gives its place. Not inlined, so that its frame
    /// is off the stack during the write.
    #[inline(never)]
    fn next_block<'a>(
        &mut self,
        coder: &'a mut Coder,
        tape: &mut Tape,
        payload: &mut &[u8],
        Shape { typical, is_steady, ends }: Shape,
    ) -> Result<(u64, &'a [u8])> {
        if self.is_empty() {
            self.take_stretch(tape, typical, 1);
            self.run = Run { first: self.position, stream: tape.new_stream(), bytes: 0 };
        }
        let room = (self.stretch_end - self.position).min(typical) as usize - coder.overhead();
        let piece;
        (piece, *payload) = payload.split_at(payload.len().min(room));
        let is_last = ends && payload.is_empty();
        let packed = coder.pack(piece);
        let position = self.position;
        self.position += packed.padded_len as u64;
        self.stored_bytes += packed.padded_len as u64;
        self.run.bytes += piece.len() as u64;
        if is_last {
            // No block follows.
        } else if is_steady && typical.is_power_of_two() && !packed.is_compressed() {
            // A kernel caches an aligned block in one piece, which takes a third less time.
            self.position = self.position.next_multiple_of(typical);
            if self.position + typical > self.stretch_end {
                self.take_stretch(tape, typical, typical);
            }
        } else if self.stretch_end - self.position < (typical / 16).max(coder.padded_len(1) as u64)
        {
            self.take_stretch(tape, typical, 1);
        }
        let (stream, sequence) = (self.run.stream, self.sequence);
        let next = if is_last { 0 } else { self.position };
        let label = Label { serializer: RECORDS, stream, sequence, next, is_last };
        self.sequence += 1;
        coder.count_traffic(packed.padded_len);
        Ok((position, coder.seal(packed, label)?))
    }

    fn take_stretch(&mut self, tape: &mut Tape, block_bytes: u64, align: u64) {
        let len = stretch_bytes(tape, self.stored_bytes, block_bytes);
        let start = tape.extend(len, align);
        if self.is_empty() && self.run.bytes == 0 || start != self.stretch_end {
            self.position = start;
        }
        self.stretch_end = start + len;
    }
}

/// How the blocks of one write are laid out.
#[derive(Clone, Copy)]
struct Shape {
    /// The bytes of a whole block.
    typical: u64,
    /// Whether the write before had blocks of that size too.
    is_steady: bool,
    /// Whether the run ends with them.
    ends: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ChainReader {
    /// What is left of the run: `first` is its next block.
    rest: Run,
    sequence: u64,
    /// How many bytes to read of the next block, whose length is known only from its header.
    guess: usize,
    has_more: bool,
    /// The length of the blocks that have been read, and where the store was last asked to fetch.
    stored_bytes: u64,
    prefetched: (u64, u64),
}

impl ChainReader {
    pub(crate) fn new(run: Run) -> Self {
        Self::at(run, 0)
    }

    /// Goes on from a [`position`](Self::position).
    pub(super) fn at(rest: Run, sequence: u64) -> Self {
        Self {
            rest,
            sequence,
            guess: 0,
            has_more: rest.bytes > 0,
            stored_bytes: 0,
            prefetched: (0, 0),
        }
    }

    pub(super) fn position(&self) -> (Run, u64) {
        (self.rest, self.sequence)
    }

    pub(crate) fn bytes_left(&self) -> u64 {
        self.rest.bytes
    }

    pub(crate) fn has_more(&self) -> bool {
        self.has_more
    }

    /// Reads the next block's payload to the start of `payload`, and returns its length.
    pub(crate) fn read(
        &mut self,
        coder: &mut Coder,
        tape: &Tape,
        payload: &mut [u8],
    ) -> Result<usize> {
        let position = self.rest.first;
        let most = coder.padded_len(self.rest.bytes.min(coder.max_payload() as u64) as usize);
        let guess = if self.guess == 0 { most } else { self.guess.min(most) };
        self.prefetch(tape, guess as u64);
        let len = fetch(coder, tape, position, guess)?;
        self.stored_bytes += len as u64;
        self.guess = if len < self.guess / 2 { len } else { self.guess.max(len) };

        let (label, plain_len) = coder.open(payload)?;
        verify(label.serializer == RECORDS && label.stream == self.rest.stream, "wrong stream")?;
        verify(label.sequence == self.sequence, "out of order")?;
        let plain_len_fits = match label.is_last {
            true => plain_len as u64 == self.rest.bytes,
            false => (1..=self.rest.bytes).contains(&(plain_len as u64)),
        };
        verify(plain_len_fits, "wrong length")?;
        self.rest.bytes -= plain_len as u64;
        self.rest.first = label.next;
        self.sequence += 1;
        self.has_more = !label.is_last;
        if self.has_more {
            // The store can fetch the next stretch while this block's rows are worked on.
            self.prefetch(tape, self.guess as u64);
        }
        Ok(plain_len)
    }

    /// Tells the store of the stretch that starts with the next block, unless it has been told.
    fn prefetch(&mut self, tape: &Tape, block_bytes: u64) {
        let start = self.rest.first;
        if !(self.prefetched.0..self.prefetched.1).contains(&start) {
            let len =
                stretch_bytes(tape, self.stored_bytes.min(4 * MAX_PREFETCH_BYTES), block_bytes);
            let len =
                len.min(self.rest.bytes.saturating_add(block_bytes).next_multiple_of(block_bytes));
            self.prefetched = (start, start.saturating_add(len));
            tape.prefetch(start, len);
        }
    }
}

/// Reads the block at `position` to the coder's inbox, and returns its padded length. It reads
/// `guess` bytes first, which must be a valid padded length, and the rest only if the block is longer.
pub(super) fn fetch(coder: &mut Coder, tape: &Tape, position: u64, guess: usize) -> Result<usize> {
    let read = tape.read(position, &mut coder.inbox()[..guess])?;
    let len = coder.claimed_len()?;
    coder.count_traffic(read.max(len));
    if len > read {
        let more = tape.read(position + read as u64, &mut coder.inbox()[read..len])?;
        verify(read + more == len, "truncated")?;
    }
    Ok(len)
}
