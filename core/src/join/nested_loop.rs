//! Answering a batch's rows with no table, by comparing each with every row of a run.
//!
//! A nested loop sets no mark, since a run cannot be changed. Where build rows are given alone, it
//! therefore runs a second time with the sides *swapped*: batches of build rows against the run of
//! probe rows.

use core::mem;

use super::{
    batch::Batch,
    candidates::{Candidate, Form},
    filter::Filter,
    layout::JoinLayout,
};
use crate::{bytes::equal, error::Result, operator::Budget, partition::Rows};

/// The place of a nested loop. Positions count among the router's resident rows.
#[derive(Clone, Copy)]
pub(super) struct Scan {
    /// The offset of the scanned row in its buffer, and the next position to compare it with.
    offset: usize,
    next: usize,
    end: usize,
    /// How many of the paused row's matches to skip, since a table gave them before it was evicted.
    skip: usize,
    is_for_paused_row: bool,
}

impl<L: JoinLayout> Batch<L> {
    /// Starts to scan `rows` for the rest of the paused row, or else for all resident rows.
    pub(super) fn start_scan(&mut self, rows: Rows) {
        let pause = self.pause.take();
        let (end, skip) = match pause {
            Some(pause) => (1, pause.visited),
            None => (self.router.resident.left().len(), 0),
        };
        self.build.open(rows);
        self.scan =
            Some(Scan { offset: 0, next: 0, end, skip, is_for_paused_row: pause.is_some() });
    }

    /// Drops the scanned rows that are done with, and says whether the scan needs more.
    pub(super) fn scan_goes_on(&mut self) -> bool {
        let rules = self.current_rules();
        self.scan.as_mut().is_some_and(|scan| {
            self.build.frames_mut().skip(mem::take(&mut scan.offset));
            self.router.resident.left()[..scan.end].iter().any(|entry| entry.wants_pairs(rules))
        })
    }

    /// Compares the rows that have been read, until they or the room for candidates are used up.
    #[inline(never)]
    pub(super) fn continue_scan(
        &mut self,
        filter: Option<&Filter>,
        budget: &mut Budget,
    ) -> Result<()> {
        self.start_candidates(Form::Pair);
        let (rules, Some(scan)) = (self.current_rules(), &mut self.scan) else { return Ok(()) };
        let entries = &self.router.resident.left()[..scan.end];
        'rows: while let Some((other, after)) = self.build.frames().at(scan.offset) {
            while let Some(entry) = entries.get(scan.next) {
                if entry.wants_pairs(rules) && equal(entry.row(self.probe.frames()).key, other.key)
                {
                    let (row, offset) = (scan.next as u16, scan.offset as u32);
                    if scan.skip > 0 {
                        scan.skip -= 1;
                    } else if !self.candidates.push(Candidate { row, offset, ..Default::default() })
                    {
                        break 'rows;
                    }
                }
                scan.next += 1;
            }
            (scan.offset, scan.next) = (after, 0);
        }
        budget.spend(self.candidates.len() * size_of::<Candidate>());
        self.filter_candidates(filter)?;
        let entries = self.router.resident.left_mut();
        self.candidates.retain_matches(|candidate| {
            entries[usize::from(candidate.row)].is_matched = true;
            rules.gives_pairs
        });
        Ok(())
    }

    /// Ends the scan, which completes its rows.
    pub(super) fn end_scan(&mut self) {
        let Some(scan) = self.scan.take() else { return };
        self.start_candidates(Form::Pair);
        self.candidates.complete(scan.end);
        self.owes_marks = scan.is_for_paused_row && self.rules.has_marks();
    }
}
