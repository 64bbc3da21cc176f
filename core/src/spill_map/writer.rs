//! Writing a run: putting each entry in its home, or as soon after that as there is room.

use core::mem;

use super::{
    policy,
    run::{LEAD_BYTES, Run, Totals},
};
use crate::{
    block::{Frame, Layout, Spill, Variable, Window},
    error::Result,
    memory::{Page, Pool, Request},
    operator::Budget,
};

/// Writes slots. It holds no data after a [`pause`](Self::pause), so one writer serves all runs in
/// turn.
pub(super) struct Writer {
    window: Window,
    /// The payload of the open slot. Its length is that of the largest slot.
    payload: Page,
    filled: usize,
    lead: usize,
    /// The store's unit.
    unit: usize,
}

impl Writer {
    pub(super) fn new(pool: &Pool, spill: &Spill, window: usize, slot: usize) -> Result<Self> {
        let (window, payload) = (Window::new(pool, spill, window)?, pool.page(slot)?);
        Ok(Self { window, payload, filled: 0, lead: 0, unit: spill.unit() })
    }

    /// The payload grows last, since it decides the size of the slots that all others must hold.
    pub(super) fn grow(
        &mut self,
        pool: &Pool,
        window: usize,
        slot: usize,
        request: Request,
    ) -> Result<()> {
        self.window.grow(pool, window, request)?;
        self.payload.grow(pool, slot, request)
    }

    /// The bytes of frames that a slot of `run` holds.
    #[inline(always)]
    fn capacity(&self, run: &Run) -> usize {
        self.window.max_payload(run.slots.slot_bytes()) - LEAD_BYTES
    }

    /// Lays out an empty run for frames of at most `totals`.
    pub(super) fn start(&self, run: &mut Run, totals: &Totals) {
        run.slots.start(policy::slot_bytes(totals).min(self.payload.len()).max(self.unit));
        run.homes = policy::homes(totals, self.capacity(run));
    }

    /// Appends a frame, whose rank is no less than the last one's. Returns `false`, and does not
    /// take the frame, if the budget is spent on the slots before it.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        run: &mut Run,
        rank: u64,
        frame: Frame<'_>,
        budget: &mut Budget,
    ) -> Result<bool> {
        run.bound = run.bound.max(rank);
        let (home, capacity) = (run.home(rank), self.capacity(run));
        while run.slots.len() < home || self.filled == capacity {
            self.close_slot(run, budget)?;
            if budget.is_spent() {
                return Ok(false);
            }
        }
        match Variable::write(frame, &mut self.payload[self.filled..capacity]) {
            Some(len) => self.filled += len,
            None => self.push_across_slots(run, frame, budget)?,
        }
        run.totals = run.totals.and_frame(frame);
        run.filter.add(rank);
        Ok(true)
    }

    #[inline(never)]
    fn push_across_slots(
        &mut self,
        run: &mut Run,
        frame: Frame<'_>,
        budget: &mut Budget,
    ) -> Result<()> {
        let ((header, header_len), capacity) = (Variable::header(frame), self.capacity(run));
        let mut left = header_len + frame.record_bytes();
        for mut part in [&header[..header_len], frame.key, frame.value] {
            while !part.is_empty() {
                if self.filled == capacity {
                    self.close_slot(run, budget)?;
                    self.lead = left.min(capacity);
                }
                let piece;
                (piece, part) = part.split_at(part.len().min(capacity - self.filled));
                self.payload[self.filled..][..piece.len()].copy_from_slice(piece);
                self.filled += piece.len();
                left -= piece.len();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn close_slot(&mut self, run: &mut Run, budget: &mut Budget) -> Result<()> {
        let (filled, lead) = (mem::take(&mut self.filled), mem::take(&mut self.lead) as u16);
        let payload = &mut self.payload[..filled + LEAD_BYTES];
        payload[filled..].copy_from_slice(&lead.to_le_bytes());
        budget.spend(run.slots.slot_bytes());
        self.window.append(&mut run.slots, payload, run.bound)
    }

    /// Writes all that has been pushed. Later frames start in a new slot.
    pub(super) fn pause(&mut self, run: &mut Run, budget: &mut Budget) -> Result<()> {
        if self.filled > 0 {
            self.close_slot(run, budget)?;
        }
        self.window.flush(&mut run.slots)
    }
}
