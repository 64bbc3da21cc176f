//! The merge of the siblings' queues. It is an operator of its own, with nothing to spill.

use core::task::Waker;

use super::queues::Queues;
use crate::{
    error::{Failure, Result},
    memory::{Pool, PoolVec, Request, Shared},
    merge::{
        limit::cut,
        order::Order,
        source::Source,
        tournament::{Player, Tournament},
    },
    operator::{Budget, Operator, Produce, Results, Spillable, Step},
};

/// Any buffer will do for the results, since a row that does not fit is lent where it lies.
const FIRST_BUFFER_BYTES: usize = 512;
/// If memory is free the buffer grows to this, but to no more than the limit divided by
/// `BUFFERS_IN_LIMIT`.
const FULL_BUFFER_BYTES: usize = 32 << 10;
const BUFFERS_IN_LIMIT: usize = 256;

#[derive(Clone, Copy)]
enum Stage {
    /// This leaf is the next to enter the tree.
    Building(usize),
    Copying,
    /// This source and the results have swapped pages, so that the caller reads one row in place.
    Lending(usize),
    /// The row after the one that this source lent has yet to play.
    Replaying(usize),
    Ended,
}

pub(super) struct Merger<T: Produce> {
    queues: Shared<Queues<T>>,
    /// For each sibling, the block that is being merged. It holds whole rows.
    sources: PoolVec<Source>,
    nodes: PoolVec<Player>,
    stage: Stage,
    /// How many more rows may be given.
    limit: Option<u64>,
    results: Results<T::Layout>,
    pub(super) order: Order,
    /// No sibling has a longer row.
    pub(super) longest_row: usize,
}

impl<T: Produce> Merger<T> {
    pub(super) fn reserve() -> usize {
        Operator::<Self>::BYTES + Results::<T::Layout>::reserve(FIRST_BUFFER_BYTES)
    }

    pub(super) fn new(
        pool: &Pool,
        queues: Shared<Queues<T>>,
        order: Order,
        limit: Option<u64>,
    ) -> Result<Self> {
        Ok(Self {
            queues,
            sources: PoolVec::default(),
            nodes: PoolVec::default(),
            stage: Stage::Building(0),
            limit,
            results: Results::new(pool, FIRST_BUFFER_BYTES)?,
            order,
            longest_row: 0,
        })
    }

    /// Adds a leaf and a queue, and returns their number. A refusal changes nothing.
    pub(super) fn add_sibling(&mut self, pool: &Pool) -> Result<usize> {
        let count = self.sources.len() + 1;
        let sources = PoolVec::with_capacity(pool, count, Request::Required)?;
        let nodes = PoolVec::filled(pool, count.next_power_of_two())?;
        self.queues.grow_to(pool, count)?;
        self.sources.move_into(sources);
        self.sources.push_within_capacity(Source::default());
        self.nodes = nodes;
        Ok(count - 1)
    }

    pub(super) fn start(&mut self, pool: &Pool, longest_row: usize) {
        self.longest_row = longest_row;
        let bytes = FULL_BUFFER_BYTES.min(pool.limit() / BUFFERS_IN_LIMIT);
        let _refused = pool.as_reserve(|| self.results.frames.grow(pool, bytes, Request::IfFree));
    }

    fn tournament(&mut self) -> Tournament<'_> {
        Tournament { nodes: &mut self.nodes, sources: &mut self.sources, order: &self.order }
    }

    /// Plays the next row of `leaf`. Returns `false` if the step was spent on fetching that row
    /// instead.
    fn play(&mut self, leaf: usize, is_building: bool, budget: &Budget) -> Result<bool> {
        if let Some(source) = self.sources.get_mut(leaf).filter(|source| source.bytes().is_empty())
            && !self.queues.next_block(leaf, source, budget.left(), &mut self.results)?
        {
            return Ok(false);
        }
        self.tournament().play::<T::Layout>(leaf, is_building);
        Ok(true)
    }

    /// Puts at least one row in the results, unless none is left.
    fn give_rows(&mut self, budget: &Budget) {
        let Self { nodes, sources, order, results: Results { frames, .. }, .. } = self;
        let mut tournament = Tournament { nodes, sources, order };
        let Some(winner) = tournament.winner() else { return self.end() };
        let copied = frames.append(|room| {
            let most = room.len().min(budget.left());
            tournament.copy_rows::<T::Layout>(&mut room[..most])
        });
        if copied == 0 {
            // The row is the last of its block, or longer than the room.
            let source = &mut sources[winner];
            let end = source.start + source.head::<T::Layout>().map_or(0, |(_, len)| len);
            frames.swap_page(&mut source.page, source.start..end);
            (source.start, self.stage) = (end, Stage::Lending(winner));
        }
        if self.limit.as_mut().is_some_and(|rows| cut(rows, frames)) {
            self.end();
        }
    }

    /// Frees the siblings at once, though the cursor may live on.
    fn end(&mut self) {
        self.stage = Stage::Ended;
        self.sources.truncate(0);
        self.queues.close();
    }
}

impl<T: Produce> Produce for Merger<T> {
    type Layout = T::Layout;

    fn results(&mut self) -> &mut Results<T::Layout> {
        &mut self.results
    }

    fn produce(&mut self, budget: &mut Budget, _: Option<&Waker>) -> Result<Step, Failure> {
        loop {
            let stage = self.stage;
            self.stage = match stage {
                Stage::Building(leaf) if leaf == self.nodes.len() => Stage::Copying,
                Stage::Building(leaf) if self.play(leaf, true, budget)? => {
                    Stage::Building(leaf + 1)
                }
                Stage::Replaying(leaf) if self.play(leaf, false, budget)? => Stage::Copying,
                Stage::Building(_) | Stage::Replaying(_) => return Ok(Step::Working),
                Stage::Lending(leaf) => {
                    self.results.frames.swap_page(&mut self.sources[leaf].page, 0..0);
                    Stage::Replaying(leaf)
                }
                Stage::Copying => {
                    self.give_rows(budget);
                    return Ok(Step::Ready);
                }
                Stage::Ended => return Ok(Step::Ready),
            };
        }
    }
}

impl<T: Produce> Spillable for Merger<T> {
    fn give_up(&mut self, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

/// It is dropped with the cursor, or when the merge fails. A `ReadAhead` may keep the queues longer.
impl<T: Produce> Drop for Merger<T> {
    fn drop(&mut self) {
        self.queues.close();
    }
}
