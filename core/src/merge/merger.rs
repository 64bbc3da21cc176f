//! One merge in progress: it builds its tree, and moves rows to its output.

use super::{
    order::Order,
    plan::Plan,
    runs::{NEWER, OLDER, Runs},
    source::Source,
    sources::Sources,
    tournament::Tournament,
};
use crate::{
    block::{Coder, FrameBuffer, Layout, Top},
    bytes::put,
    error::{Result, verify},
    operator::Budget,
};

/// A merge of the first sources: some runs, and then some pieces. All its progress is here, in the
/// sources and in the tree, and it stops only between two rows.
pub(super) struct Merge {
    pub(super) plan: Plan,
    pub(super) pieces: usize,
    /// The stacks as they were before any run was popped.
    pub(super) tops: [Top; 2],
    /// How many of the runs have been popped.
    pub(super) popped: usize,
    /// How many leaves of the tree have played.
    entered: usize,
    /// The bytes of the rows that it has moved.
    pub(super) moved: u64,
}

/// What a merge works with during one step.
pub(super) struct Context<'a, L> {
    pub(super) runs: &'a mut Runs,
    /// Where rows go, unless they go to the new run.
    pub(super) results: Option<&'a mut FrameBuffer<L>>,
    pub(super) coder: &'a mut Coder,
    pub(super) budget: &'a mut Budget,
}

impl Merge {
    pub(super) fn new(plan: Plan, pieces: usize, runs: &Runs) -> Self {
        let tops = runs.stacks.each_ref().map(|stack| stack.top);
        Self { plan, pieces, tops, popped: 0, entered: 0, moved: 0 }
    }

    pub(super) fn source_count(&self) -> usize {
        self.plan.readers() + self.pieces
    }

    /// The stack of the next run that needs a source, and that source's position. The top of the
    /// older stack is its newest run, so its sources are filled backwards.
    pub(super) fn next_to_pop(&self) -> Option<(usize, usize)> {
        match self.plan.runs[OLDER].checked_sub(self.popped + 1) {
            Some(position) => Some((OLDER, position)),
            None => (self.popped < self.plan.readers()).then_some((NEWER, self.popped)),
        }
    }

    /// Moves rows until the results are full or the budget is spent. Returns `true` once all have
    /// been moved.
    #[inline(always)]
    pub(super) fn advance<L: Layout>(
        &mut self,
        sources: &mut Sources,
        order: &Order,
        context: &mut Context<'_, L>,
    ) -> Result<bool> {
        while !context.budget.is_spent() {
            let mut tournament = sources.tournament(self.source_count(), order);
            if self.entered < tournament.nodes.len() {
                self.enter_next(&mut tournament, context)?;
                continue;
            }
            self.moved += context.copy_rows(&mut tournament) as u64;

            let Some(winner) = tournament.winner() else { return Ok(true) };
            let source = &mut tournament.sources[winner];
            let len = source.head::<L>().map_or(0, |(_, len)| len);
            if let Some(results) = context.results.as_ref().filter(|results| len > results.room()) {
                return verify(!results.is_empty(), "a record is too long").map(|()| false);
            }
            context.move_row(source, len)?;
            self.moved += len as u64;
            let has_ended = source.bytes().is_empty();
            tournament.play::<L>(winner, false);
            if has_ended && context.results.is_some() {
                sources.free(winner);
            }
        }
        Ok(false)
    }

    /// Lets the next leaf play, or reads a block towards its first key.
    #[inline(always)]
    fn enter_next<L: Layout>(
        &mut self,
        tournament: &mut Tournament<'_>,
        context: &mut Context<'_, L>,
    ) -> Result<()> {
        let source = tournament.sources.get_mut(self.entered);
        let key_len = match source {
            Some(source) if source.needs_reading::<L>() => return context.read(source),
            _ => source.and_then(|source| source.head::<L>()).map_or(0, |(key, _)| key.len()),
        };
        context.budget.spend(size_of::<Source>() + key_len);
        tournament.play::<L>(self.entered, true);
        self.entered += 1;
        Ok(())
    }
}

impl<L: Layout> Context<'_, L> {
    /// Moves the rows that need no reading and no writing, and returns their length.
    #[inline(always)]
    fn copy_rows(&mut self, tournament: &mut Tournament<'_>) -> usize {
        let left = self.budget.left();
        let copy = |room: &mut [u8]| {
            let most = room.len().min(left);
            tournament.copy_rows::<L>(&mut room[..most])
        };
        let len = match &mut self.results {
            Some(results) => results.append(copy),
            None => self.runs.extend(copy),
        };
        self.budget.spend(len);
        len
    }

    /// Moves the next row of `source`, of `len` bytes, and reads up to the key of the one after it.
    /// A long value passes through the source's buffer in parts, so that need not be any larger.
    #[inline(always)]
    fn move_row(&mut self, source: &mut Source, mut len: usize) -> Result<()> {
        self.budget.spend(len);
        loop {
            let part = &source.bytes()[..len.min(source.end - source.start)];
            if let Some(results) = &mut self.results {
                results.append(|room| room.len() - put(room, part).len());
            } else {
                // Rows come this way once a block, so this accounts for the blocks' own bytes.
                self.budget.spend(self.coder.overhead());
                self.runs.write(self.coder, part)?;
            }
            len -= part.len();
            source.start += part.len();
            if len == 0 && !source.needs_reading::<L>() {
                return Ok(());
            }
            self.read(source)?;
        }
    }

    #[inline(always)]
    fn read(&mut self, source: &mut Source) -> Result<()> {
        source.read(self.coder, &self.runs.stacks[source.stack].tape, self.budget)
    }
}
