//! The stack of runs: lookups in it, and the merges that keep it low.
//!
//! A merge's output lies right above its two inputs until it is complete, and then replaces them.
//! The newest merge goes first, so small ones keep up while a large one waits.
//!
//! ```text
//!  oldest │ A │ B │ A+B, in part │ C │ D │ C+D, in part │ E │ spare │ spare │
//! ```

use core::slice;

use super::{
    filter::Filter,
    merge::merge,
    policy::{self, Buffers},
    reader::{Position, Reader},
    run::{Run, Totals, rank_of, value_of},
    writer::Writer,
};
use crate::{
    block::{Frame, Spill, Tape},
    cpu::prefetch,
    error::Result,
    map::KeyHasher,
    memory::{Boxed, Page, Pool, PoolVec, Request},
    operator::Budget,
};

/// Each run is over four times the size of the next, so this many hold millions of times the limit.
const MAX_RUNS: usize = 16;
/// A pause leaves the rest of a slot empty, so a step of a merge moves at least this many slots.
const MIN_STEP_SLOTS: usize = 8;
/// A batch reads over a gap of this many bytes rather than make another read.
const MAX_GAP_BYTES: u64 = 4 << 10;
/// How far ahead of its search a batch prefetches its keys, which it takes out of their order.
const LOOKAHEAD: usize = 8;

/// A key of a batch that is looked for in the runs.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) rank: u64,
    /// Its position in the batch.
    pub(super) number: usize,
}

pub(super) struct Runs {
    /// The first `len` are the stack, from the oldest on. The rest are empty.
    all: PoolVec<Run>,
    len: usize,
    readers: Boxed<[Reader; 2]>,
    writer: Boxed<Writer>,
    pool: Pool,
}

impl Runs {
    pub(super) fn reserve(buffers: &Buffers) -> usize {
        let boxes = size_of::<[Reader; 2]>() + size_of::<Writer>();
        MAX_RUNS * (size_of::<Run>() + Tape::BYTES) + boxes + buffers.bytes()
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, spill: &Spill, buffers: &Buffers) -> Result<Self> {
        let mut all = PoolVec::with_capacity(pool, MAX_RUNS, Request::Required)?;
        for _ in 0..MAX_RUNS {
            all.push_within_capacity(Run::new(pool, spill)?);
        }
        let reader = || Reader::new(pool, spill, buffers.window, buffers.frames);
        let readers = Boxed::make(pool, || Ok([reader()?, reader()?]))?;
        let writer = Boxed::make(pool, || Writer::new(pool, spill, buffers.window, buffers.slot))?;
        Ok(Self { all, len: 0, readers, writer, pool: pool.clone() })
    }

    pub(super) fn grow(&mut self, pool: &Pool, buffers: &Buffers, request: Request) -> Result<()> {
        for reader in self.readers.iter_mut() {
            reader.grow(pool, buffers.window, buffers.frames, request)?;
        }
        self.writer.grow(pool, buffers.window, buffers.slot, request)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn stack(&self) -> &[Run] {
        &self.all[..self.len]
    }

    /// The runs that answer lookups, the newest first.
    fn complete(stack: &mut [Run]) -> impl Iterator<Item = &mut Run> {
        stack.iter_mut().rev().filter(|run| run.merging.is_none())
    }

    #[inline(always)]
    pub(super) fn prefetch_filters(&self, hash: u64) {
        if !self.is_empty() {
            self.stack().iter().for_each(|run| run.filter.prefetch(rank_of(hash)));
        }
    }

    /// The value of `key`.
    #[inline(never)]
    pub(super) fn get(&mut self, hash: u64, key: &[u8]) -> Result<Option<&[u8]>> {
        let (reader, rank) = (&mut self.readers[0], rank_of(hash));
        for run in Self::complete(&mut self.all[..self.len]) {
            if !run.filter.rules_out(rank) {
                if reader.find(run, rank, key, || 1)? {
                    return Ok(value_of(reader.found()));
                }
                run.filter.misses += 1;
            }
        }
        Ok(None)
    }

    /// Looks up keys that are in the order of their ranks, so that neighbours share a read. `found`
    /// gets the number and the value of each that is there, in any order.
    #[inline]
    pub(super) fn get_sorted<'k>(
        &mut self,
        mut wanted: &mut [Wanted],
        key: impl Fn(usize) -> &'k [u8],
        mut found: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let reader = &mut self.readers[0];
        let window_bytes = reader.window.bytes();
        for run in Self::complete(&mut self.all[..self.len]) {
            let mut missing = 0;
            for next in 0..wanted.len() {
                let Wanted { rank, number } = wanted[next];
                if let Some(ahead) = wanted.get(next + LOOKAHEAD) {
                    prefetch(key(ahead.number).as_ptr());
                }
                let slots = || slots_to_fetch(run, &wanted[next..], window_bytes);
                if !run.filter.rules_out(rank) && reader.find(run, rank, key(number), slots)? {
                    value_of(reader.found()).inspect(|value| found(number, value));
                } else {
                    wanted[missing] = wanted[next];
                    missing += 1;
                }
            }
            wanted = &mut wanted[..missing];
        }
        Ok(())
    }

    /// Counts `lookups` that are about to be made as misses, so that filters are built first.
    pub(super) fn expect_lookups(&mut self, lookups: usize) {
        Self::complete(&mut self.all[..self.len])
            .for_each(|run| run.filter.misses += lookups as u64);
    }

    /// Makes sure that a run can be pushed, and that there is then room for a merge. If merging has
    /// fallen so far behind that there is not, it finishes merges now.
    #[inline(never)]
    pub(super) fn make_room(&mut self, hasher: &impl KeyHasher) -> Result<()> {
        while self.len + 2 > MAX_RUNS {
            let output = self.newest_merge(|_, _| true).unwrap_or_default();
            self.advance_merge(output, hasher, &mut { Budget::UNLIMITED })?;
        }
        Ok(())
    }

    /// Puts a run of `frames` on top, for which room has been made. They are in order, and `totals`
    /// are theirs. Returns its bytes.
    #[inline]
    pub(super) fn push<'a>(
        &mut self,
        frames: impl Iterator<Item = Frame<'a>>,
        totals: &Totals,
        overwrites: u64,
        hasher: &impl KeyHasher,
    ) -> Result<u64> {
        let (run, writer) = (&mut self.all[self.len], &mut *self.writer);
        let mut budget = Budget::UNLIMITED;
        self.len += 1;
        writer.start(run, totals);
        run.overwrites = overwrites.min(totals.frames);
        for frame in frames {
            writer.push(run, rank_of(hasher.hash(frame.key)), frame, &mut budget)?;
        }
        writer.pause(run, &mut budget)?;
        Ok(run.planned_bytes())
    }

    /// Arranges for the present runs to be merged into one, which holds only live entries.
    pub(super) fn start_compaction(&mut self) {
        if self.len == 1 {
            // A lone run is rewritten by a merge with an empty one.
            self.writer.start(&mut self.all[1], &Totals::default());
            self.len = 2;
        }
        self.all[..self.len].last_mut().into_iter().for_each(|top| top.sinks = true);
    }

    /// Merges until the budget is spent or nothing is due. Returns `false` if nothing was.
    pub(super) fn merge_step(
        &mut self,
        hasher: &impl KeyHasher,
        budget: &mut Budget,
    ) -> Result<bool> {
        let mut has_merged = false;
        while !budget.is_spent()
            && let Some(output) = self.newest_merge(policy::should_merge)
        {
            self.advance_merge(output, hasher, budget)?;
            has_merged = true;
        }
        Ok(has_merged)
    }

    /// Finds the newest merge that is under way or `is_due`, starts it if need be, and returns the
    /// position of its output.
    fn newest_merge(&mut self, is_due: fn(&Run, &Run) -> bool) -> Option<usize> {
        for newer in (1..self.len).rev() {
            let [old, new] = [&self.all[newer - 1], &self.all[newer]];
            if new.merging.is_some() {
                return Some(newer);
            } else if old.merging.is_none() && self.len < MAX_RUNS && is_due(old, new) {
                self.start_merge(newer + 1);
                return Some(newer + 1);
            }
        }
        None
    }

    #[inline(never)]
    fn start_merge(&mut self, output: usize) {
        (output..self.len).rev().for_each(|number| self.all.swap(number, number + 1));
        self.len += 1;
        let [older, newer, run] = &mut self.all[output - 2..=output] else { return };
        let totals = older.totals.and(newer.totals);
        self.writer.start(run, &totals);
        run.merging = Some(Default::default());
        run.overwrites = older.overwrites + newer.overwrites;
        run.sinks = older.sinks || newer.sinks;
        // Merges end soon, so the inputs' filters make way for the output's.
        if older.filter.bytes() + newer.filter.bytes() > 0 {
            (older.filter, newer.filter) = Default::default();
            self.all[output].filter =
                self.new_filter(totals.frames).ok().flatten().unwrap_or_default();
        }
    }

    #[inline(never)]
    fn advance_merge(
        &mut self,
        output: usize,
        hasher: &impl KeyHasher,
        budget: &mut Budget,
    ) -> Result<()> {
        let (inputs, rest) = self.all[output - 2..].split_at_mut(2);
        let (run, writer) = (&mut rest[0], &mut *self.writer);
        // At the bottom there is nothing left for a removal to hide.
        let keeps_removals = output > 2;
        let allowed = budget.left().max(MIN_STEP_SLOTS * run.slots.slot_bytes());
        let (mut step, mut positions) = (Budget::new(allowed), run.merging.unwrap_or_default());
        let has_ended = merge(
            inputs,
            &mut positions,
            &mut self.readers,
            hasher,
            &mut step,
            #[inline(always)]
            |rank, frame, step| match keeps_removals || value_of(frame).is_some() {
                true => writer.push(run, rank, frame, step),
                false => Ok(true),
            },
        )?;
        writer.pause(run, &mut step)?;
        budget.spend(allowed - step.left());
        run.merging = (!has_ended).then_some(positions);
        if has_ended {
            run.overwrites = run.overwrites.min(run.totals.frames);
            let replaced = if run.totals.frames == 0 { output } else { output - 1 };
            (output - 2..=replaced).rev().for_each(|number| self.remove(number));
        }
        Ok(())
    }

    #[inline(never)]
    fn remove(&mut self, number: usize) {
        self.all[number].clear();
        self.len -= 1;
        (number..self.len).for_each(|number| self.all.swap(number, number + 1));
    }

    /// Goes on building a filter. Returns `false` if none is being built.
    #[inline(never)]
    pub(super) fn filter_step(
        &mut self,
        hasher: &impl KeyHasher,
        budget: &mut Budget,
    ) -> Result<bool> {
        let building = |run: &&mut Run| run.filter.building.is_some();
        let Some(run) = self.all[..self.len].iter_mut().find(building) else { return Ok(false) };
        let mut filter = core::mem::take(&mut run.filter);
        let mut positions = [filter.building.unwrap_or_default(); 2];
        let add = |rank, _: Frame<'_>, _: &mut Budget| {
            filter.add(rank);
            Ok(true)
        };
        let has_ended =
            merge(slice::from_ref(run), &mut positions, &mut self.readers, hasher, budget, add)?;
        filter.building = (!has_ended).then_some(positions[0]);
        run.filter = filter;
        Ok(true)
    }

    /// An empty filter for `keys`, or `None` if they are too many for a useful one.
    pub(super) fn new_filter(&self, keys: u64) -> Result<Option<Filter>> {
        let taken = self.stack().iter().map(|run| run.filter.bytes()).sum();
        let Some(bytes) = policy::filter_bytes(keys, taken, self.pool.share()) else {
            return Ok(None);
        };
        Ok(Some(Filter::new(Page::new(&self.pool, bytes, Request::Optional)?, keys)))
    }

    pub(super) fn filter_mut(&mut self, number: usize) -> &mut Filter {
        &mut self.all[number].filter
    }

    /// Frees filters, the oldest run's first, until `bytes` are free. Returns how many it has freed.
    pub(super) fn drop_filters(&mut self, bytes: usize) -> usize {
        let mut freed = 0;
        for run in &mut self.all[..self.len] {
            if freed < bytes {
                freed += core::mem::take(&mut run.filter).bytes();
            }
        }
        freed
    }

    /// Makes ready for [`read_step`](Self::read_step), which needs no filter and no large merge.
    pub(super) fn finish(&mut self) {
        self.drop_filters(usize::MAX);
        if self.stack().get(2).is_some_and(|run| run.merging.is_some()) {
            self.remove(2);
        }
    }

    /// Merges the newer runs until two are left, and then gives `take` their live entries from
    /// `positions` on, as [`merge`] does. At the end it frees them, and returns `true`.
    #[inline]
    pub(super) fn read_step(
        &mut self,
        positions: &mut [Position; 2],
        hasher: &impl KeyHasher,
        budget: &mut Budget,
        mut take: impl FnMut(Frame<'_>) -> Result<bool>,
    ) -> Result<bool> {
        if self.len > 2 {
            let output = self.newest_merge(|_, _| true).unwrap_or_default();
            return self.advance_merge(output, hasher, budget).map(|()| false);
        }
        let take_live = |_, frame: Frame<'_>, _: &mut Budget| match value_of(frame) {
            Some(_) => take(frame),
            None => Ok(true),
        };
        let runs = &self.all[..self.len];
        let has_ended = merge(runs, positions, &mut self.readers, hasher, budget, take_live)?;
        while has_ended && self.len > 0 {
            self.remove(self.len - 1);
        }
        Ok(has_ended)
    }
}

/// How many slots from the home of the first of `wanted` on are worth fetching with one read.
fn slots_to_fetch(run: &Run, wanted: &[Wanted], window_bytes: usize) -> u64 {
    let slot_bytes = run.slots.slot_bytes() as u64;
    let first = wanted.first().map_or(0, |key| run.home(key.rank));
    let mut end = first + 1;
    for key in wanted {
        let home = run.home(key.rank);
        let is_near = home.saturating_sub(end) * slot_bytes <= MAX_GAP_BYTES;
        if !is_near || (home - first) * slot_bytes >= window_bytes as u64 {
            break;
        } else if !run.filter.rules_out(key.rank) {
            end = home + 1;
        }
    }
    end - first
}
