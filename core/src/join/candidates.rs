//! Candidate pairs: the general way to answer probe rows.
//!
//! A lookup or a nested loop lists pairs whose keys are equal. The filter then says which of them
//! match, and a cursor walks the list. A probe row is *complete* once all its candidates have been
//! listed. It may then be a result by itself, which comes right after its pairs.

use core::ops::Range;

use super::{
    filter::{Filter, Pair},
    kind::{Alone, Row},
    router::{Entry, Router},
};
use crate::{
    block::{Frame, FrameBuffer, Layout},
    error::Result,
    memory::{Address, Pool, PoolVec, Request},
    operator::Sizing,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Candidate {
    /// The probe row's position among the router's resident rows.
    pub(super) row: u16,
    /// The build row's offset in the batch's buffer of build rows.
    pub(super) offset: u32,
    /// The build row's place in its table, if it has a mark there.
    pub(super) address: Address,
}

/// The rows that candidates refer to.
pub(super) struct Sides<'a, L> {
    pub(super) entries: &'a [Entry],
    pub(super) probe: &'a FrameBuffer<L>,
    pub(super) build: &'a FrameBuffer<L>,
    /// Whether `probe` has build rows, and `build` has probe rows.
    pub(super) is_swapped: bool,
}

impl<'a, L: Layout> Sides<'a, L> {
    #[inline]
    fn build_row(&self, candidate: Candidate) -> Frame<'a> {
        Entry { offset: candidate.offset, ..Entry::default() }.row(self.build)
    }

    #[inline]
    fn pair(&self, candidate: Candidate) -> Pair<'a> {
        let Frame { key, value, .. } = self.entries[usize::from(candidate.row)].row(self.probe);
        let other = self.build_row(candidate).value;
        let (probe, build) = if self.is_swapped { (other, value) } else { (value, other) };
        Pair { key, probe, build }
    }
}

/// Whether a candidate that is a result is given as a pair, or as its build row alone.
#[derive(Clone, Copy, Default)]
pub(super) enum Form {
    #[default]
    Pair,
    BuildRow {
        is_matched: bool,
    },
}

#[derive(Default)]
pub(super) struct Candidates {
    list: PoolVec<Candidate>,
    /// For each candidate, first whether it matches, and then whether it is a result.
    verdicts: PoolVec<bool>,
    form: Form,
    /// The next candidate to give.
    next: usize,
    /// The positions of the complete probe rows that the cursor has not passed.
    complete: Range<usize>,
}

impl Candidates {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        Router::rows(sizing) * (size_of::<Candidate>() + size_of::<bool>())
    }

    /// Makes a list that has been walked as large as `sizing` says.
    pub(super) fn grow(&mut self, pool: &Pool, sizing: &Sizing, request: Request) -> Result<()> {
        let capacity = Router::rows(sizing);
        if capacity > self.list.capacity() {
            self.verdicts.move_into(PoolVec::with_capacity(pool, capacity, request)?);
            self.list.move_into(PoolVec::with_capacity(pool, capacity, request)?);
        }
        Ok(())
    }

    pub(super) fn start(&mut self, form: Form) {
        self.list.truncate(0);
        self.verdicts.truncate(0);
        (self.form, self.next, self.complete) = (form, 0, 0..0);
    }

    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    pub(super) fn capacity(&self) -> usize {
        self.list.capacity()
    }

    /// Adds a candidate, if there is room. It counts as a result until it is judged.
    #[inline]
    #[must_use]
    pub(super) fn push(&mut self, candidate: Candidate) -> bool {
        self.list.push(candidate).is_ok() && self.verdicts.push(true).is_ok()
    }

    /// As `push`, for a build row that must first be copied to `copies`.
    #[inline]
    #[must_use]
    pub(super) fn push_copy<L: Layout>(
        &mut self,
        position: usize,
        address: Address,
        row: Frame<'_>,
        copies: &mut FrameBuffer<L>,
    ) -> bool {
        let candidate = Candidate { row: position as u16, offset: copies.len() as u32, address };
        self.len() < self.capacity() && copies.push(row) && self.push(candidate)
    }

    /// Asks the filter which candidates match.
    pub(super) fn filter<L: Layout>(&mut self, filter: &Filter, sides: Sides<'_, L>) -> Result<()> {
        if self.list.is_empty() {
            return Ok(());
        }
        filter.apply(&|number| sides.pair(self.list[number]), &mut self.verdicts)
    }

    /// Gives `is_result` each candidate that matches, and keeps those for which it holds.
    #[inline]
    pub(super) fn retain_matches(&mut self, mut is_result: impl FnMut(Candidate) -> bool) {
        for (&candidate, verdict) in self.list.iter().zip(self.verdicts.iter_mut()) {
            *verdict = *verdict && is_result(candidate);
        }
    }

    /// Says that the first `count` probe rows are complete.
    pub(super) fn complete(&mut self, count: usize) {
        self.complete = 0..count;
    }

    pub(super) fn complete_rows(&self) -> usize {
        self.complete.end
    }

    /// The next candidate, unless a complete row's own result comes before it.
    #[inline]
    fn next_candidate(&self) -> Option<Candidate> {
        let is_due = |row| self.complete.is_empty() || usize::from(row) <= self.complete.start;
        self.list.get(self.next).copied().filter(|candidate| is_due(candidate.row))
    }

    /// Moves to the next result, if there is one. `alone` says which of `entries` are results.
    #[inline]
    pub(super) fn seek(&mut self, entries: &[Entry], alone: Alone) -> bool {
        loop {
            if self.next_candidate().is_some() {
                if self.verdicts[self.next] {
                    return true;
                }
                self.next += 1;
            } else if self.complete.is_empty() {
                return false;
            } else {
                let entry = entries[self.complete.start];
                if !entry.is_settled && alone.gives(entry.is_matched) {
                    return true;
                }
                self.complete.start += 1;
            }
        }
    }

    /// Takes the result that `seek` has found.
    #[inline]
    pub(super) fn take<'a, L: Layout>(&mut self, sides: Sides<'a, L>) -> Option<Row<'a>> {
        let Some(candidate) = self.next_candidate() else {
            let entry = sides.entries[self.complete.next()?];
            return Some(match sides.is_swapped {
                true => Row::of_build(entry.row(sides.probe), entry.is_matched),
                false => Row::of_probe(entry.row(sides.probe), None, entry.is_matched),
            });
        };
        self.next += 1;
        Some(match self.form {
            Form::Pair => {
                let Pair { key, probe, build } = sides.pair(candidate);
                Row::of_probe(Frame::new(key, probe), Some(build), true)
            }
            Form::BuildRow { is_matched } => Row::of_build(sides.build_row(candidate), is_matched),
        })
    }
}
