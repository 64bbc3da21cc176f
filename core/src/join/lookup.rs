//! Answering a batch's rows from tables.

use super::{
    batch::{Batch, Pause, State},
    candidates::Form,
    filter::Filter,
    layout::{Answers, JoinLayout},
    router::prefetch,
    table::{BuildTable, RowTable, outgrow_cache},
};
use crate::{
    block::Frame,
    error::{Result, verify},
    memory::Address,
    operator::Budget,
};

/// Build rows that are passed over cost time too. A lookup ends after visiting this many for each
/// candidate that its list can hold.
const VISITS_PER_CANDIDATE: usize = 8;
/// The bytes that a step's budget is charged for visiting a build row.
const VISIT_BYTES: usize = 16;

impl<L: JoinLayout> Batch<L> {
    /// Answers as many resident rows as there is room for. A paused row goes on in its table.
    pub(super) fn look_up(
        &mut self,
        tables: &[L::Table],
        filter: Option<&Filter>,
        budget: &mut Budget,
    ) -> Result<()> {
        match filter.is_some() || self.rules.has_marks() {
            true => self.look_up_candidates(tables, filter, budget),
            false => self.look_up_answers(tables),
        }
    }

    /// Where equal keys are a match and no mark is set, results go straight to the queue.
    #[inline(never)]
    fn look_up_answers(&mut self, tables: &[L::Table]) -> Result<()> {
        let (rules, rows, entries) = (self.rules, self.probe.frames(), self.router.resident.left());
        let (answers, lent) = (&mut self.answers, self.build.frames_mut());
        answers.clear(lent);
        let (prefetches, mut pause) = (outgrow_cache(tables), self.pause.take());
        let mut done = match pause {
            None => L::look_up_quickly(answers, tables, entries, rows, rules),
            Some(_) => 0,
        };
        'rows: while let Some(&entry) = entries.get(done) {
            if prefetches {
                prefetch(tables, entries, done);
            }
            let (table, row) = (&tables[usize::from(entry.shard)], entry.row(rows));
            let mut place = match pause.take() {
                Some(place) => place,
                None => match table.find(entry.hash, row.key) {
                    Some((first, in_table)) if rules.gives_pairs => {
                        if !answers.push(lent, entry, row, Some(first), true) {
                            break;
                        }
                        Pause { in_table, visited: 1 }
                    }
                    found => {
                        if rules.probe.gives(found.is_some())
                            && !answers.push(lent, entry, row, None, found.is_some())
                        {
                            break;
                        }
                        done += 1;
                        continue;
                    }
                },
            };
            let mut rest = place.in_table;
            while let Some(value) = table.rows().next_value(&mut rest) {
                if !answers.push(lent, entry, row, Some(value), true) {
                    self.pause = Some(place);
                    break 'rows;
                }
                place = Pause { in_table: rest, visited: place.visited + 1 };
            }
            done += 1;
        }
        // Only a forged run has a value that the empty queue cannot hold.
        verify(done == entries.len() || !answers.is_empty(lent), "a record is too long")?;
        self.router.resident.skip(done);
        if self.pause.is_some() {
            self.router.resident.left_mut()[0].is_matched = true;
        }
        self.state = State::Answers;
        Ok(())
    }

    /// Lists candidates, filters them and sets the marks in one call, so that an eviction never
    /// finds a row whose match is known and not yet marked.
    #[inline(never)]
    fn look_up_candidates(
        &mut self,
        tables: &[L::Table],
        filter: Option<&Filter>,
        budget: &mut Budget,
    ) -> Result<()> {
        let rules = self.rules;
        let form = if rules.gives_pairs { Form::Pair } else { Form::BuildRow { is_matched: true } };
        self.start_candidates(form);
        self.build.frames_mut().clear();
        self.list_candidates(tables, filter.is_some(), budget)?;
        self.filter_candidates(filter)?;
        let entries = self.router.resident.left_mut();
        self.candidates.retain_matches(|candidate| {
            let entry = &mut entries[usize::from(candidate.row)];
            entry.is_matched = true;
            let table = tables[usize::from(entry.shard)].rows();
            let is_first = rules.has_marks() && table.mark(candidate.address);
            if rules.gives_pairs { !entry.is_settled } else { is_first && rules.build.gives(true) }
        });
        Ok(())
    }

    fn list_candidates(
        &mut self,
        tables: &[L::Table],
        has_filter: bool,
        budget: &mut Budget,
    ) -> Result<()> {
        let (rules, rows, entries) = (self.rules, self.probe.frames(), self.router.resident.left());
        let (list, copies) = (&mut self.candidates, self.build.frames_mut());
        let (prefetches, mut pause) = (outgrow_cache(tables), self.pause.take());
        let (most_visits, mut visits, mut done) = (VISITS_PER_CANDIDATE * list.capacity(), 0, 0);
        'rows: while let Some(&entry) = entries.get(done) {
            if prefetches {
                prefetch(tables, entries, done);
            }
            let (table, key) = (&tables[usize::from(entry.shard)], entry.row(rows).key);
            let wants_all = entry.wants_pairs(rules);
            let mut place = match pause.take() {
                Some(place) => place,
                None if rules.has_marks() => {
                    // Without a filter a key's values are marked in order, so the last stands for all.
                    let skips = |last| !wants_all && !has_filter && table.rows().is_marked(last);
                    let last = table.rows().last(entry.hash, key).filter(|&last| !skips(last));
                    Pause { in_table: table.rows().values(last), visited: 0 }
                }
                None => match table.find(entry.hash, key) {
                    Some((first, in_table)) => {
                        if !list.push_copy(done, Address::default(), Frame::new(key, first), copies)
                        {
                            break;
                        }
                        visits += 1;
                        Pause { in_table, visited: 1 }
                    }
                    None => Pause::default(),
                },
            };
            let mut rest = place.in_table;
            while (wants_all || rules.has_marks())
                && let Some(address) = rest.address()
                && let Some(value) = table.rows().next_value(&mut rest)
            {
                let is_listed = wants_all || !table.rows().is_marked(address);
                if visits >= most_visits
                    || is_listed && !list.push_copy(done, address, Frame::new(key, value), copies)
                {
                    self.pause = Some(place).filter(|place| place.visited > 0);
                    break 'rows;
                }
                (place, visits) =
                    (Pause { in_table: rest, visited: place.visited + 1 }, visits + 1);
            }
            done += 1;
        }
        list.complete(done);
        budget.spend(copies.len() + visits * VISIT_BYTES);
        // Only a forged run has a value that the empty buffer cannot hold.
        verify(done == entries.len() || done + visits > 0, "a record is too long")
    }

    /// Lists some of `table`'s unmarked rows from `position` on as results, and marks them. Returns
    /// `false` if it has no more.
    #[inline(never)]
    pub(super) fn list_unmatched(
        &mut self,
        table: &RowTable,
        position: &mut Address,
        budget: &mut Budget,
    ) -> Result<bool> {
        self.start_candidates(Form::BuildRow { is_matched: false });
        let (list, copies) = (&mut self.candidates, self.build.frames_mut());
        copies.clear();
        for _ in 0..VISITS_PER_CANDIDATE * list.capacity() {
            let mut next = *position;
            let Some((address, row)) = table.scan(&mut next) else { return Ok(false) };
            if !table.is_marked(address) {
                if !list.push_copy(0, address, row, copies) {
                    verify(list.len() > 0, "a record is too long")?;
                    break;
                }
                table.mark(address);
            }
            budget.spend(row.record_bytes() + VISIT_BYTES);
            *position = next;
        }
        Ok(true)
    }
}
