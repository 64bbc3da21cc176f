//! The siblings' queues, which the cursor empties and any thread can fill.

use core::{mem, task::Waker};

use super::queue::{Producer, Queue};
use crate::{
    error::{Error, Result},
    memory::{Guarded, Page, Pool, PoolLock, PoolVec, Request, Usage},
    merge::source::Source,
    operator::{Produce, Refill, Results, STEP_BYTES, Step},
};

/// The queues share the limit divided by this, and one that has its share takes no more blocks. Its
/// last block, and the one that is being merged, can each be as large as that share, so all
/// together take at most 3/16 of the limit.
const QUEUES_IN_LIMIT: usize = 16;

pub(super) struct Queues<T: Produce> {
    state: Guarded<State<T>, PoolLock>,
    pool: Pool,
}

struct State<T: Produce> {
    queues: PoolVec<Queue<T>>,
    withdrawn: usize,
    /// The first error of a sibling, and its results, which may have the key that it failed at.
    failure: Option<(Error, Results<T::Layout>)>,
    /// Whether the merge is over.
    is_closed: bool,
}

/// The right to take one step of a sibling.
struct Turn<T: Produce> {
    number: usize,
    producer: Producer<T>,
    /// The longest results that may be copied to the queue. `None` if nobody reads ahead.
    max_copy_bytes: Option<usize>,
}

/// What the cursor finds when it needs a sibling's next rows.
enum Next<T: Produce> {
    /// Its source has them, or has ended.
    Ready,
    Step(Turn<T>),
    Failed(Error),
}

/// What a `ReadAhead` should do next.
pub(super) enum Help {
    Again,
    Sleep,
    End,
}

impl<T: Produce> State<T> {
    fn max_queue_bytes(&self, limit: usize) -> usize {
        limit / QUEUES_IN_LIMIT / self.queues.len()
    }

    /// The emptiest queue that can be filled. Of equals it is the first from `preferred` on, so
    /// that a sibling tends to stay in one thread's cache.
    fn emptiest(&self, preferred: usize, limit: usize) -> Option<usize> {
        let (count, max_bytes) = (self.queues.len(), self.max_queue_bytes(limit));
        (preferred..count)
            .chain(0..preferred)
            .filter(|&number| self.failure.is_none() && self.queues[number].can_fill(max_bytes))
            .min_by_key(|&number| self.queues[number].bytes())
    }

    fn take_turn(&mut self, preferred: usize, limit: usize) -> Option<Turn<T>> {
        let number = self.emptiest(preferred, limit)?;
        let has_helpers = self.queues.iter().any(|queue| queue.has_helper);
        let max_copy_bytes = has_helpers.then(|| self.max_queue_bytes(limit));
        Some(Turn { number, producer: self.queues[number].producer.take()?, max_copy_bytes })
    }

    /// The waker of one sleeping helper, if there is enough for it to do.
    fn helper_to_wake(&mut self, limit: usize) -> Option<Waker> {
        let max_bytes = self.max_queue_bytes(limit);
        self.queues.iter().find(|queue| queue.is_low(max_bytes))?;
        self.queues.iter_mut().rev().find_map(|queue| queue.helper_waker.take())
    }
}

impl<T: Produce> Queues<T> {
    pub(super) fn new(pool: &Pool) -> Self {
        let state =
            State { queues: PoolVec::default(), withdrawn: 0, failure: None, is_closed: false };
        Self { state: pool.guard(state), pool: pool.clone() }
    }

    /// Adds one queue, so that there are `count`. Calls must not overlap.
    pub(super) fn grow_to(&self, pool: &Pool, count: usize) -> Result<()> {
        let queues = PoolVec::with_capacity(pool, count, Request::Required)?;
        // The shorter list is freed outside the lock.
        let _shorter = self.state.with(|state| {
            let shorter = state.queues.move_into(queues);
            state.queues.push_within_capacity(Queue::new());
            shorter
        });
        Ok(())
    }

    pub(super) fn withdraw(&self, number: usize) {
        self.state.with(|state| {
            state.queues[number].has_ended = true;
            state.withdrawn += 1;
        });
    }

    pub(super) fn sibling_count(&self) -> usize {
        self.state.with(|state| state.queues.len() - state.withdrawn)
    }

    pub(super) fn place(&self, number: usize, producer: Producer<T>) {
        let account = producer.operator.pool().clone();
        self.state.with(|state| {
            let queue = &mut state.queues[number];
            (queue.producer, queue.account) = (Some(producer), Some(account));
        });
    }

    /// Gives the next rows of sibling `number` to its empty `source`, which stays empty at their
    /// end. Returns `false` if it has taken a step of `bytes` instead. If a sibling has failed,
    /// `results` are exchanged for that one's.
    pub(super) fn next_block(
        &self,
        number: usize,
        source: &mut Source,
        bytes: usize,
        results: &mut Results<T::Layout>,
    ) -> Result<bool> {
        if !source.page.is_empty() {
            self.state.with(|state| state.queues[number].take_back(&mut source.page));
            *source = Source::default();
        }
        match self.wait_for_next(number, source, results) {
            Next::Ready => Ok(true),
            Next::Step(turn) => {
                self.step(turn, bytes);
                Ok(false)
            }
            Next::Failed(error) => Err(error),
        }
    }

    /// Not inlined, so that its frame is not on the stack during the step.
    #[inline(never)]
    fn wait_for_next(
        &self,
        number: usize,
        source: &mut Source,
        results: &mut Results<T::Layout>,
    ) -> Next<T> {
        let limit = self.pool.limit();
        let mut look = |state: &mut State<T>| {
            if let Some((error, theirs)) = &mut state.failure {
                mem::swap(results, theirs);
                return Some(Next::Failed(*error));
            }
            let queue = &mut state.queues[number];
            if queue.give(source) || queue.has_ended {
                return Some(Next::Ready);
            }
            state.take_turn(number, limit).map(Next::Step)
        };
        // This waits only while another thread is stepping this sibling, and no other can be
        // stepped.
        let next = self.pool.wait_for(|| self.state.with(&mut look));
        self.state.with(|state| state.helper_to_wake(limit)).into_iter().for_each(Waker::wake);
        next
    }

    /// Steps a sibling for about `bytes`, and puts it back with what it has given.
    #[inline(never)]
    fn step(&self, Turn { number, producer, max_copy_bytes }: Turn<T>, bytes: usize) {
        let away = &mut Away { queues: self, number, producer: Some(producer), copy: None };
        let Some(Producer { results, operator }) = &mut away.producer else { return };
        let bytes = max_copy_bytes.map_or(bytes, |most| bytes.min(most / 2).min(STEP_BYTES));
        match operator.refill(results, bytes, None) {
            Ok(Step::Ready) if results.frames.is_empty() => {
                self.state.with(|state| state.queues[number].has_ended = true);
            }
            Ok(Step::Ready) => {
                let rows = results.frames.bytes();
                if max_copy_bytes.is_some_and(|most| rows.len() <= most)
                    && let Ok(page) = Page::new(&self.pool, rows.len(), Request::IfFree)
                {
                    away.copy.insert(page).copy_from_slice(rows);
                    results.frames.clear();
                }
            }
            // No sibling waits for another, since all have finished their input.
            Ok(Step::Working | Step::Waiting) => {}
            Err(error) => self.state.with(|state| {
                state.failure.get_or_insert_with(|| (error, mem::take(results)));
            }),
        }
    }

    /// Makes a `ReadAhead` the helper of a queue that has none, and returns that queue's number. The
    /// cursor starts with the first sibling, so helpers start with the last. More helpers than
    /// siblings would find nothing to do.
    pub(super) fn add_helper(&self) -> Option<usize> {
        self.state.with(|state| {
            state.queues.iter_mut().rposition(|queue| !mem::replace(&mut queue.has_helper, true))
        })
    }

    pub(super) fn remove_helper(&self, number: usize) {
        // The waker is the host's code, so it is dropped outside the lock.
        let _waker = self.state.with(|state| {
            let queue = &mut state.queues[number];
            queue.has_helper = false;
            queue.helper_waker.take()
        });
    }

    /// Takes one step for the helper of queue `number`, or arranges for `waker` to be woken when
    /// there is one to take.
    pub(super) fn help(&self, number: usize, waker: &Waker) -> Help {
        let limit = self.pool.limit();
        let turn = self.state.with(|state| state.take_turn(number, limit));
        if let Some(turn) = turn {
            self.step(turn, STEP_BYTES);
            return Help::Again;
        }
        let mut waker = Some(waker.clone());
        self.state.with(|state| match state.emptiest(0, limit) {
            _ if state.is_closed => Help::End,
            Some(_) => Help::Again,
            None => {
                mem::swap(&mut state.queues[number].helper_waker, &mut waker);
                Help::Sleep
            }
        })
    }

    /// Drops the siblings and their rows, and ends every `ReadAhead`. A sibling that is in a step is
    /// dropped after it.
    pub(super) fn close(&self) {
        let count = self.state.with(|state| {
            state.is_closed = true;
            state.queues.len()
        });
        for number in 0..count {
            drop(self.state.with(|state| state.queues[number].producer.take()));
            while self.state.with(|state| state.queues[number].pop()).is_some() {}
            let waker = self.state.with(|state| state.queues[number].helper_waker.take());
            waker.into_iter().for_each(Waker::wake);
        }
    }

    pub(super) fn add_usage_to(&self, usage: Usage) -> Usage {
        (0..self.state.with(|state| state.queues.len()))
            .filter_map(|number| self.state.with(|state| state.queues[number].account.clone()))
            .fold(usage, |sum, account| sum.plus(account.own_usage()))
    }
}

/// A producer that is out of its queue. Dropping this puts it back, also when a callback panics:
/// the cursor would otherwise wait for it for ever, and never find that it is poisoned.
struct Away<'a, T: Produce> {
    queues: &'a Queues<T>,
    number: usize,
    producer: Option<Producer<T>>,
    copy: Option<Page>,
}

impl<T: Produce> Drop for Away<'_, T> {
    fn drop(&mut self) {
        self.queues.state.with(|state| {
            if !state.is_closed {
                let queue = &mut state.queues[self.number];
                queue.producer = self.producer.take();
                self.copy.take().into_iter().for_each(|block| queue.push(block));
            }
        });
    }
}
