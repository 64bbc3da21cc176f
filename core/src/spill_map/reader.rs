//! Reading a run: searching it for a key, or going through it from a position.

use super::run::{LEAD_BYTES, Run};
use crate::{
    block::{Frame, FrameBuffer, Layout, Spill, Variable, Window},
    bytes::equal,
    error::{Error, Result, verify},
    memory::{Pool, Request},
    operator::Budget,
};

/// Where a frame starts: `bytes_left` before the end of the frames of the slot before `next_slot`.
/// The default is the start of a run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    next_slot: u64,
    bytes_left: usize,
}

pub(super) struct Reader {
    pub(super) window: Window,
    /// What is left of the slots that have been loaded. It holds a slot and the longest frame.
    pub(super) frames: FrameBuffer<Variable>,
    stream: u64,
    next_slot: u64,
    /// The bound of the last slot that was loaded, and the bytes of its frames.
    bound: u64,
    loaded_bytes: usize,
    /// Where the first frame starts, if that is before the last slot.
    earlier_start: Position,
}

impl Reader {
    pub(super) fn new(pool: &Pool, spill: &Spill, window: usize, buffer: usize) -> Result<Self> {
        Ok(Self {
            window: Window::new(pool, spill, window)?,
            frames: FrameBuffer::new(pool.page(buffer)?),
            stream: 0,
            next_slot: 0,
            bound: 0,
            loaded_bytes: 0,
            earlier_start: Position::default(),
        })
    }

    pub(super) fn grow(
        &mut self,
        pool: &Pool,
        window: usize,
        buffer: usize,
        request: Request,
    ) -> Result<()> {
        self.window.grow(pool, window, request)?;
        self.frames.grow(pool, buffer, request)
    }

    /// Where the first of `frames` starts.
    pub(super) fn position(&self) -> Position {
        match self.frames.len() {
            bytes_left if bytes_left > self.loaded_bytes => self.earlier_start,
            bytes_left => Position { next_slot: self.next_slot, bytes_left },
        }
    }

    /// Goes to `position`, which costs nothing if it is there already.
    pub(super) fn seek(&mut self, run: &Run, position: Position) -> Result<()> {
        if self.stream == run.slots.stream() && self.position() == position {
            return Ok(());
        }
        let Position { next_slot, bytes_left } = position;
        self.jump(run, next_slot - u64::from(bytes_left > 0));
        if bytes_left > 0 {
            self.load(run, || u64::MAX)?;
            verify(bytes_left <= self.frames.len(), "wrong length")?;
            self.frames.skip(self.frames.len() - bytes_left);
        }
        Ok(())
    }

    fn jump(&mut self, run: &Run, slot: u64) {
        self.frames.clear();
        (self.stream, self.next_slot) = (run.slots.stream(), slot);
    }

    /// Adds the next slot's frames. `wanted` is as in [`Window::read`].
    #[inline]
    fn load(&mut self, run: &Run, wanted: impl FnOnce() -> u64) -> Result<()> {
        self.earlier_start = self.position();
        let (continues_frame, mut lead) = (!self.frames.is_empty(), 0);
        self.frames.extend(|room| {
            let len;
            (len, self.bound) = self.window.read(&run.slots, self.next_slot, wanted, room)?;
            let (frames, trailer) = (room[..len].split_last_chunk::<LEAD_BYTES>())
                .ok_or(Error::BlockCorrupt { reason: "wrong length" })?;
            (self.loaded_bytes, lead) = (frames.len(), u16::from_le_bytes(*trailer).into());
            verify(lead <= frames.len(), "wrong length").map(|()| frames.len())
        })?;
        if !continues_frame {
            self.frames.skip(lead);
        }
        self.next_slot += 1;
        Ok(())
    }

    /// Whether every frame of `run` has been taken.
    pub(super) fn has_ended(&self, run: &Run) -> bool {
        self.frames.is_empty() && self.next_slot >= run.slots.len()
    }

    /// Unless it has a whole frame, loads the next slot, and the rest of a frame that starts there.
    /// It may still have none, since a slot can be empty.
    pub(super) fn refill(&mut self, run: &Run, budget: &mut Budget) -> Result<()> {
        while self.frames.peek().is_none() && !self.has_ended(run) {
            self.load(run, || u64::MAX)?;
            budget.spend(run.slots.slot_bytes());
            if self.frames.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Searches `run` for `key`. If it is there, its frame is then the [`found`](Self::found) one.
    /// `wanted` says how many slots to fetch from the key's home on, if that must be fetched.
    #[inline]
    pub(super) fn find(
        &mut self,
        run: &Run,
        rank: u64,
        key: &[u8],
        wanted: impl FnOnce() -> u64,
    ) -> Result<bool> {
        let home = run.home(rank);
        if home >= run.slots.len() {
            return Ok(false);
        }
        self.jump(run, home);
        self.load(run, wanted)?;
        if self.bound < rank && !self.search_onwards(run, rank)? {
            return Ok(false);
        }
        self.scan(run, rank, key)
    }

    /// Loads the first later slot whose bound reaches `rank`, if there is one. That is nearly always
    /// the next. But long records can push entries far, so the strides double, and then halve.
    #[inline(never)]
    fn search_onwards(&mut self, run: &Run, rank: u64) -> Result<bool> {
        let (first, end) = (self.next_slot, run.slots.len());
        let (mut low, mut high) = (first, end);
        while low < end {
            let slot = low + (low - first).min(high.saturating_sub(low) / 2);
            self.jump(run, slot);
            self.load(run, || 1)?;
            match self.bound >= rank {
                true if slot == low => return Ok(true),
                true => high = slot,
                false => low = slot + 1,
            }
        }
        Ok(false)
    }

    /// Passes over frames until one has `key`, or none that is left can have `rank`.
    #[inline(never)]
    fn scan(&mut self, run: &Run, rank: u64, key: &[u8]) -> Result<bool> {
        loop {
            let mut rest =
                skip_usual_frames(self.frames.bytes(), run.totals.mean_frame_bytes(), key);
            let is_found = loop {
                match Variable::read(rest) {
                    Some((frame, _)) if equal(frame.key, key) => break true,
                    Some((_, after)) => rest = after,
                    None => break false,
                }
            };
            self.frames.skip(self.frames.len() - rest.len());
            if is_found || self.bound != rank || self.has_ended(run) {
                return Ok(is_found);
            }
            // The reads of a long frame double in size.
            let wanted = (self.frames.len() / run.slots.slot_bytes()) as u64;
            self.load(run, || wanted)?;
        }
    }

    /// The frame that `find` has found.
    #[inline]
    pub(super) fn found(&self) -> Frame<'_> {
        self.frames.peek().unwrap_or_default()
    }
}

/// Passes over the first frames, for as long as they have `frame_bytes` each and lack `key`. Most maps'
/// frames have one length, and the processor then need not wait for one frame to find the next.
#[inline(always)]
fn skip_usual_frames<'a>(mut frames: &'a [u8], frame_bytes: usize, key: &[u8]) -> &'a [u8] {
    while let Some((first, rest)) = frames.split_at_checked(frame_bytes)
        && let Some((frame, [])) = Variable::read(first)
        && !equal(frame.key, key)
    {
        frames = rest;
    }
    frames
}
