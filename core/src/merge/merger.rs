//! Merges any number of sorted runs, stably, in fixed memory.
//!
//! The runs are on two stacks that face each other. A pass merges neighbours from the top of one
//! onto the top of the other, which keeps them in the order of their age. Passes stop as soon as
//! one last merge can take all that are left.
//!
//! ```text
//!   oldest                                   newest
//!   | run | run | run | ->         <- | run | run |
//!   OLDER                                     NEWER
//! ```

use core::mem;

use super::order::{Order, prefix};
use crate::{
    block::{Coder, Frame, FrameBuffer, NewRun, RunReader, RunStack, Spill, Tape, Variable},
    error::Result,
    memory::{Boxed, Page, Pool, PoolVec, Request},
    operator::Sizing,
};

/// The readers in the reserve.
const MIN_FAN_IN: usize = 2;
/// More readers take up to this part of the limit. They cannot be spilled.
const LIMIT_SHARE: usize = 3;
const NOBODY: usize = usize::MAX;

const OLDER: usize = 0;
const NEWER: usize = 1;

struct Source {
    reader: RunReader<Variable>,
    stack: usize,
    /// The first bytes of the next key, which settle most comparisons. All ones at the run's end.
    prefix: u64,
    /// The tree's node of this source's number: the source that lost there.
    loser: usize,
}

impl Source {
    fn new(buffer: FrameBuffer<Variable>) -> Self {
        Self { reader: RunReader::new(buffer), stack: OLDER, prefix: 0, loser: NOBODY }
    }
}

/// A tree of losers over the next records of several runs, oldest first. Each node keeps the loser
/// of its match, so a source with a new record is compared only with the nodes above it.
#[derive(Default)]
struct Tournament {
    sources: PoolVec<Source>,
    /// The reserve's list, set aside while `sources` is a longer one.
    first_sources: PoolVec<Source>,
    players: usize,
    winner: usize,
    /// Whether the winner's record has been given out, so that it needs to play again.
    is_stale: bool,
}

pub(super) struct Merger {
    stacks: Boxed<[RunStack; 2]>,
    tournament: Tournament,
    /// The longest record in any run.
    largest: usize,
    block: usize,
    pool: Pool,
}

impl Merger {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let stacks = 2 * (size_of::<RunStack>() + Tape::BYTES);
        size_of::<Self>() + stacks + MIN_FAN_IN * (size_of::<Source>() + sizing.buffer_bytes)
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        let stacks = Boxed::new(pool, [RunStack::new(pool, spill)?, RunStack::new(pool, spill)?])?;
        let mut sources = PoolVec::with_capacity(pool, MIN_FAN_IN, Request::Required)?;
        for _ in 0..MIN_FAN_IN {
            let _fits = sources.push(Source::new(sizing.buffer(pool)?));
        }
        let tournament = Tournament { sources, ..Tournament::default() };
        let block = sizing.block;
        Boxed::new(pool, Self { stacks, tournament, largest: 0, block, pool: pool.clone() })
    }

    pub(super) fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        for source in self.tournament.sources.iter_mut().take(MIN_FAN_IN) {
            source.reader.frames.grow(&self.pool, sizing.buffer_bytes, request)?;
        }
        Ok(())
    }

    pub(super) fn run_count(&self) -> u64 {
        self.stacks[OLDER].len() + self.stacks[NEWER].len()
    }

    /// Adds the newest run, whose records are at most `largest` bytes.
    pub(super) fn add_run(
        &mut self,
        coder: &mut Coder,
        buffer: &mut [u8],
        largest: usize,
        write: impl FnOnce(&mut NewRun<'_>) -> Result<()>,
    ) -> Result<()> {
        debug_assert_eq!(self.stacks[NEWER].len(), 0, "no pass has run, so this one is the newest");
        self.largest = self.largest.max(largest);
        self.stacks[OLDER].push(coder, buffer, write)
    }

    /// Merges until one more merge is enough, and starts that one.
    pub(super) fn start(
        &mut self,
        coder: &mut Coder,
        buffer: &mut [u8],
        order: &Order,
    ) -> Result<()> {
        let mut from = OLDER;
        while self.run_count() > self.widen() {
            if self.stacks[from].len() < 2 {
                from ^= 1;
            }
            let fan_in = self.tournament.sources.len() as u64;
            let mut counts = [0; 2];
            counts[from] = fan_in.min(self.stacks[from].len()).min(self.run_count() - fan_in + 1);
            self.open(counts, coder, order)?;

            let [older, newer] = &mut *self.stacks;
            let (input, output) = if from == OLDER { (older, newer) } else { (newer, older) };
            output.push(coder, buffer, |run| {
                while let Some(frame) =
                    self.tournament.next(run.coder(), [input.tape(); 2], order)?
                {
                    run.push(frame)?;
                }
                Ok(())
            })?;
            input.free_popped();
        }
        self.open(self.stacks.each_ref().map(RunStack::len), coder, order)
    }

    /// The next record of the last merge.
    #[inline]
    pub(super) fn next(&mut self, coder: &mut Coder, order: &Order) -> Result<Option<Frame<'_>>> {
        self.tournament.next(coder, self.stacks.each_ref().map(RunStack::tape), order)
    }

    /// Frees what the last merge used.
    pub(super) fn end(&mut self) {
        self.stacks.iter_mut().for_each(RunStack::free_popped);
        let Tournament { sources, first_sources, players, .. } = &mut self.tournament;
        sources.truncate(MIN_FAN_IN);
        sources.move_into(mem::take(first_sources));
        (*players, self.largest) = (0, 0);
    }

    /// Adds readers while they are needed and the pool can spare them. Returns how many there are.
    fn widen(&mut self) -> u64 {
        let bytes = Frame::buffer_bytes(self.block, self.largest);
        let affordable = self.pool.limit() / LIMIT_SHARE / (bytes + size_of::<Source>());
        let wanted = self.run_count().min(affordable as u64) as usize;
        let Tournament { sources, first_sources, .. } = &mut self.tournament;
        if sources.capacity() == MIN_FAN_IN
            && wanted > MIN_FAN_IN
            && let Ok(longer) = PoolVec::with_capacity(&self.pool, wanted, Request::Required)
        {
            *first_sources = sources.move_into(longer);
        }
        while sources.len() < wanted.min(sources.capacity())
            && let Ok(page) = Page::new(&self.pool, bytes, Request::Required)
        {
            let _fits = sources.push(Source::new(FrameBuffer::new(page)));
        }
        sources.len() as u64
    }

    /// Pops `counts` runs from the two stacks, and plays the first round between them.
    fn open(&mut self, counts: [u64; 2], coder: &mut Coder, order: &Order) -> Result<()> {
        let [older, newer] = counts.map(|count| count as usize);
        let tournament = &mut self.tournament;
        (tournament.players, tournament.is_stale) = (older + newer, false);
        for player in (0..older).rev().chain(older..older + newer) {
            let source = &mut tournament.sources[player];
            (source.stack, source.loser) = (if player < older { OLDER } else { NEWER }, NOBODY);
            self.stacks[source.stack].pop(coder, &mut source.reader)?;
        }
        let tapes = self.stacks.each_ref().map(RunStack::tape);
        (0..older + newer).try_for_each(|player| tournament.play(player, coder, tapes, order))
    }
}

impl Tournament {
    #[inline]
    fn next(
        &mut self,
        coder: &mut Coder,
        tapes: [&Tape; 2],
        order: &Order,
    ) -> Result<Option<Frame<'_>>> {
        if self.players == 0 {
            return Ok(None);
        }
        if mem::replace(&mut self.is_stale, true) {
            self.play(self.winner, coder, tapes, order)?;
        }
        Ok(self.sources[self.winner].reader.frames.pop())
    }

    /// Reads `player`'s next record, and plays it up the tree.
    #[inline]
    fn play(
        &mut self,
        mut player: usize,
        coder: &mut Coder,
        tapes: [&Tape; 2],
        order: &Order,
    ) -> Result<()> {
        let source = &mut self.sources[player];
        source.reader.fill(coder, tapes[source.stack])?;
        source.prefix = match source.reader.frames.peek() {
            Some(frame) if order.is_by_bytes() => prefix(frame.key),
            Some(_) => 0,
            None => u64::MAX,
        };

        let mut node = (player + self.players) / 2;
        while node > 0 {
            let rival = self.sources[node].loser;
            if rival == NOBODY {
                self.sources[node].loser = player;
                return Ok(());
            }
            let rival_wins = self.beats(rival, player, order);
            self.sources[node].loser = core::hint::select_unpredictable(rival_wins, player, rival);
            player = core::hint::select_unpredictable(rival_wins, rival, player);
            node /= 2;
        }
        self.winner = player;
        Ok(())
    }

    #[inline]
    fn beats(&self, a: usize, b: usize, order: &Order) -> bool {
        let (first, second) = (&self.sources[a], &self.sources[b]);
        if first.prefix != second.prefix {
            return first.prefix < second.prefix;
        }
        match (first.reader.frames.peek(), second.reader.frames.peek()) {
            (Some(first), Some(second)) => {
                order.compare(first.key, second.key).then(a.cmp(&b)).is_lt()
            }
            (first, _) => first.is_some(),
        }
    }
}
