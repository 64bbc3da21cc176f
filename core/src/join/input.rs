//! The caller's probe rows, on their way into the batch.

use core::{iter::Fuse, task::Waker};

use super::{build::JoinHasher, kind::Keeps, layout::JoinLayout, probe::Probe};
use crate::{
    block::Frame,
    error::{Error, Result},
    operator::{Budget, Step},
};

/// Rows that are only looked up gain less from a larger reserve than deferred ones. They count as
/// load by their bytes divided by this.
const TAKEN_BYTES_PER_LOAD: usize = 16;

pub(super) struct Input<I: Iterator> {
    rows: Fuse<I>,
    /// A row that was taken, and has to be checked or given room before it joins a batch.
    pub(super) unusual: Option<I::Item>,
    /// Set while `rows` runs. If it panics a row may be lost, so the flag then poisons the probe.
    is_taking_rows: bool,
}

impl<I: Iterator<Item = (K, V)>, K: AsRef<[u8]>, V: AsRef<[u8]>> Input<I> {
    pub(super) fn new(rows: I) -> Self {
        Self { rows: rows.fuse(), unusual: None, is_taking_rows: false }
    }

    /// Works until the batch has a result, or no row is left, or `budget` is spent.
    pub(super) fn advance<H: JoinHasher, L: JoinLayout>(
        &mut self,
        probe: &mut Probe<H, L>,
        budget: &mut Budget,
        waker: Option<&Waker>,
    ) -> Result<Step> {
        if self.is_taking_rows {
            return probe.call(|_, _| Err(Error::Poisoned));
        }
        while !probe.batch.seek() {
            if budget.is_spent() {
                return Ok(Step::Working);
            }
            if probe.batch.is_done() {
                self.is_taking_rows = true;
                let taken = self.take_rows(probe);
                self.is_taking_rows = false;
                taken?;
            }
            probe.is_in_batch =
                probe.call(|rows, batch| rows.answer_or_defer(batch, budget, waker))?;
            if !probe.is_in_batch {
                break;
            }
        }
        Ok(Step::Ready)
    }

    /// Gives the batch at least one row, unless none is left.
    #[inline(never)]
    fn take_rows<H: JoinHasher, L: JoinLayout>(&mut self, probe: &mut Probe<H, L>) -> Result<()> {
        let bytes = probe.batch.probe.frames().len();
        probe.batch.clear();
        probe.add_load(if probe.batch.deferred > 0 { bytes } else { bytes / TAKEN_BYTES_PER_LOAD });
        if self.unusual.is_none() {
            let count;
            (count, self.unusual) = probe.batch.take_rows(&mut self.rows, Keeps::Values);
            if count > 0 {
                return Ok(());
            }
        }
        let Some((key, value)) = self.unusual.take() else { return Ok(()) };
        let row = Frame::new(key.as_ref(), value.as_ref());
        let admitted = probe.admit(row);
        match admitted {
            Ok(()) => probe.batch.probe.frames_mut().push_within_capacity(row)?,
            // Nothing is wrong with the row, so it waits for the next call.
            Err(error) if error.is_out_of_room() => self.unusual = Some((key, value)),
            Err(_) => {}
        }
        admitted
    }
}
