//! A page that can be read while its count is above 0, and is freed by whoever brings it to 0.

#![allow(unsafe_code)]

use core::{cell::UnsafeCell, mem, task::Waker};

use super::state::{SpillStatus, State};
use crate::{
    error::Result,
    memory::{
        Guarded, Page, Pool, PoolLock, Shared, Wakers,
        sync::{AtomicUsize, Ordering},
    },
};

const WORD_BITS: usize = usize::BITS as usize;

/// # Invariants
///
/// - The count in `state` is the number of [`Reference`]s, plus 1 until the release.
/// - `page` is changed only by the thread that brings the count to 0, or through the only handle.
/// - The count leaves 0 only through the only handle.
struct Cell {
    state: AtomicUsize,
    page: UnsafeCell<Page>,
    /// Whether the page stays at a count of 0, for its owner to use again.
    is_recycled: bool,
    /// A bit for each consumer's id.
    consumed: [AtomicUsize; 256 / WORD_BITS],
    /// The waker of the task that started the spill. It is inline, so starting one allocates nothing.
    waker: Guarded<Option<Waker>, PoolLock>,
    /// The wakers of other tasks that await the end of the spill.
    other_wakers: Wakers,
}

// SAFETY: by the invariants, the page is never changed while anyone else can reach it.
unsafe impl Sync for Cell {}

/// A handle. It keeps the marks alive, but not the page.
#[derive(Clone)]
pub(super) struct Counted(Shared<Cell>);

impl Counted {
    pub(super) const BYTES: usize = Shared::<Cell>::bytes_in::<Pool>();

    /// Starts with an empty page.
    pub(super) fn new(pool: &Pool, is_recycled: bool) -> Result<Self> {
        let cell = Cell {
            state: AtomicUsize::new(State::FRESH.0),
            page: UnsafeCell::default(),
            is_recycled,
            consumed: Default::default(),
            waker: pool.guard(None),
            other_wakers: Wakers::new(pool),
        };
        Shared::new(cell, pool).map(Self)
    }

    pub(super) fn state(&self) -> State {
        State(self.0.state.load(Ordering::Acquire))
    }

    /// The page, if there is no other handle.
    #[inline]
    pub(super) fn page_mut(&mut self) -> Option<&mut Page> {
        // SAFETY: this is the only handle, and it stays borrowed, so no other can be made.
        self.0.is_unique().then(|| unsafe { &mut *self.0.page.get() })
    }

    /// Clears the marks, if there is no other handle. Says whether it did.
    pub(super) fn renew(&mut self) -> bool {
        let is_unique = self.0.is_unique();
        if is_unique {
            self.0.state.store(State::FRESH.0, Ordering::Relaxed);
            self.0.consumed.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        }
        is_unique
    }

    pub(super) fn release(&self) {
        self.step(State::release);
    }

    pub(super) fn acquire(&self) -> Option<Reference> {
        self.step(State::acquire).then(|| Reference { counted: self.clone(), outcome: None })
    }

    pub(super) fn start_spill(&self) -> Option<Reference> {
        let outcome = Some(SpillStatus::Failed);
        self.step(State::start_spill).then(|| Reference { counted: self.clone(), outcome })
    }

    pub(super) fn is_consumed(&self, id: u8) -> bool {
        let (word, bit) = self.consumed_bit(id);
        word.load(Ordering::Acquire) & bit != 0
    }

    /// Marks the buffer as consumed by `id`, and says whether it was not before.
    pub(super) fn mark_consumed(&self, id: u8) -> bool {
        let (word, bit) = self.consumed_bit(id);
        word.fetch_or(bit, Ordering::AcqRel) & bit == 0
    }

    pub(super) fn replace_waker(&self, waker: Option<Waker>) -> Option<Waker> {
        self.0.waker.with(|slot| mem::replace(slot, waker))
    }

    pub(super) fn other_wakers(&self) -> &Wakers {
        &self.0.other_wakers
    }

    fn consumed_bit(&self, id: u8) -> (&AtomicUsize, usize) {
        (&self.0.consumed[usize::from(id) / WORD_BITS], 1 << (usize::from(id) % WORD_BITS))
    }

    /// Makes a transition, and says whether it was allowed.
    fn step(&self, transition: impl Fn(State) -> Option<State>) -> bool {
        let mut after = State::FRESH;
        let stepped = self.0.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, |word| {
            after = transition(State(word))?;
            Some(after.0)
        });
        if stepped.is_ok() && after.references() == 0 && !self.0.is_recycled {
            // SAFETY: this thread brought the count to 0, so every read is over and none can start.
            drop(mem::take(unsafe { &mut *self.0.page.get() }));
        }
        stepped.is_ok()
    }
}

/// One reference to a buffer. Dropping it lowers the count, and frees the page at zero.
pub(super) struct Reference {
    counted: Counted,
    /// For a spill's reference, how the spill ends when this is dropped.
    pub(super) outcome: Option<SpillStatus>,
}

impl Reference {
    pub(super) fn state(&self) -> State {
        self.counted.state()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: `self` keeps the count above 0, and never lends its handle mutably.
        unsafe { &*self.counted.0.page.get() }
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        self.counted.step(|state| Some(state.give_back(self.outcome)));
        if self.outcome.is_some() {
            self.counted.replace_waker(None).into_iter().for_each(Waker::wake);
            self.counted.other_wakers().wake_all();
        }
    }
}
