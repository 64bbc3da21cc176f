//! What the handles of an exchange share, and the work that needs both the book and the store.
//!
//! The book is under the host's lock, for a moment at a time. The store is the operator's cell,
//! which is held for one block's I/O at a time. Whoever holds the store may take the book.

use core::task::Waker;

use super::{
    ExchangeStrategy,
    book::{Book, Ticket},
    builder::Shape,
    strategy::Policy,
};
use crate::{
    block::{Queues, Spill},
    buffer::{BufferContext, BufferGuard},
    error::{Error, Result},
    memory::{
        Boxed, Guarded, Page, Pool, PoolLock, Request, Shared, Uninit,
        sync::{AtomicBool, Ordering},
    },
    operator::{Operator, Spillable},
};

/// The part that both the handles and the pool's reclaim reach.
pub(super) struct Desk {
    book: Guarded<Book, PoolLock>,
    /// Lets a write that needs no lock see that the book has a failure.
    has_failed: AtomicBool,
    subpartitions: usize,
}

struct Store {
    queues: Boxed<Queues>,
    desk: Shared<Desk>,
}

pub(super) struct Hub {
    pub(super) desk: Shared<Desk>,
    store: Operator<Store>,
    pub(super) shape: Shape,
    /// The handle that the exchange was made with. Unlike a consumer's, it waits for busy rivals.
    host_pool: Pool,
}

impl Desk {
    #[inline]
    pub(super) fn book<R>(&self, section: impl FnOnce(&mut Book) -> R) -> R {
        self.book.with(section)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if self.has_failed.load(Ordering::Relaxed) {
            self.book(|book| book.check())
        } else {
            Ok(())
        }
    }

    /// Wakes `first`, and the other readers of its subpartition that have something to find.
    pub(super) fn wake_readers(&self, subpartition: usize, first: Option<(Waker, bool)>) {
        let mut next = first;
        while let Some((waker, has_more)) = next {
            waker.wake();
            next = has_more.then(|| self.book(|book| book.take_waker(subpartition))).flatten();
        }
    }

    pub(super) fn wake_all(&self) {
        for number in 0..self.subpartitions {
            self.wake_readers(number, self.book(|book| book.take_waker(number)));
        }
        self.book(|book| book.job.as_mut()?.take()).into_iter().for_each(Waker::wake);
    }

    /// Runs a call that uses the store. Any error but [`Error::WouldBlock`] becomes the answer to
    /// every later call, and so does a panic, as [`Error::Poisoned`].
    fn latch<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut guard = FailOnDrop { desk: self, error: Some(Error::Poisoned) };
        let result = call();
        guard.error = result.as_ref().err().copied().filter(|&error| error != Error::WouldBlock);
        result
    }
}

/// Fails the exchange and wakes its readers, also during an unwind.
struct FailOnDrop<'a> {
    desk: &'a Desk,
    error: Option<Error>,
}

impl Drop for FailOnDrop<'_> {
    fn drop(&mut self) {
        if self.error.is_some() {
            self.desk.book(|book| book.failure = book.failure.or(self.error));
            self.desk.has_failed.store(true, Ordering::Relaxed);
            self.desk.wake_all();
        }
    }
}

impl Store {
    /// Spills the buffer that the strategy picks, and says whether there was one.
    fn spill_one(&mut self) -> Result<bool> {
        let Some((id, guard)) = self.desk.book(|book| book.start_spill(&self.queues)) else {
            return Ok(false);
        };
        let (number, index) = (guard.buffer().subpartition(), guard.buffer().index());
        let link = self.queues.push(number, index, &guard)?;
        let is_wanted =
            self.desk.book(|book| book.end_spill(id, &guard, link.position, &self.queues));
        guard.stored();
        // It was read from memory while it was being written.
        if !is_wanted && self.queues.numbers(number).start == index {
            self.queues.pop(number, link)?;
        }
        Ok(true)
    }

    /// Takes one step towards a spare buffer, and says whether there was one to take.
    fn evict_one(&mut self) -> Result<bool> {
        Ok(self.desk.book(Book::release_spilled) || self.spill_one()?)
    }

    /// While the store is held no spill is under way, so only guards can pin a buffer.
    fn make_room(&mut self) -> Result<()> {
        match self.desk.book(|book| (book.stock.has_spare(), book.has_evictable())) {
            (true, _) => Ok(()),
            (false, true) => self.evict_one().map(drop),
            (false, false) => Err(Error::WouldBlock),
        }
    }

    fn shrink(&mut self, bytes: usize) -> Result<()> {
        let mut freed = 0;
        while freed < bytes {
            let above_floor = self.desk.book(|book| {
                (book.stock.allocated() > book.floor()).then(|| book.stock.take_spare())
            });
            match above_floor {
                Some(Some(mut spare)) => {
                    freed += spare.page_mut().len();
                    spare.replace_page(Page::default());
                    self.desk.book(|book| book.stock.put_vacant(spare));
                }
                Some(None) if self.evict_one()? => {}
                _ => break,
            }
        }
        Ok(())
    }
}

impl Spillable for Store {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        self.desk.clone().latch(|| self.shrink(bytes))
    }
}

impl Hub {
    /// The bytes that `new` takes.
    pub(super) fn bytes(spill: &Spill, shape: &Shape) -> usize {
        let cells = Shared::<Self>::bytes_in::<Pool>() + Shared::<Desk>::bytes_in::<Pool>();
        let store = Operator::<Store>::BYTES
            + size_of::<Queues>()
            + Queues::bytes(spill, shape.subpartitions, shape.buffer_bytes);
        Book::bytes(shape).saturating_add(cells + store)
    }

    #[inline(never)]
    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        shape: Shape,
        policy: Policy,
    ) -> Result<Shared<Self>> {
        let store = Operator::new(pool, name, Self::bytes(spill, &shape), |pool| {
            let desk = Self::desk(pool, &shape, policy)?;
            Ok(Store {
                queues: Queues::new(pool, spill, shape.subpartitions, shape.buffer_bytes)?,
                desk,
            })
        })?;
        let desk = store.call(|store| Ok(store.desk.clone()))?;
        Shared::new(Self { desk, store, shape, host_pool: pool.clone() }, pool)
    }

    #[inline(never)] // Keeps the book out of the caller's frame.
    fn desk(pool: &Pool, shape: &Shape, policy: Policy) -> Result<Shared<Desk>> {
        let room = Uninit::new(pool.clone())?;
        Self::install(room, pool, shape, Book::new(pool, shape, policy))
    }

    /// Each step into the desk copies the book, so they are in a frame that makes no request.
    #[inline(never)]
    fn install(
        room: Uninit<Desk>,
        pool: &Pool,
        shape: &Shape,
        book: Result<Book>,
    ) -> Result<Shared<Desk>> {
        let (book, has_failed) = (pool.guard(book?), AtomicBool::new(false));
        Ok(room.share(Desk { book, has_failed, subpartitions: shape.subpartitions }))
    }

    pub(super) fn pool(&self) -> &Pool {
        self.store.pool()
    }

    /// A buffer to fill: a spare one, a new one, or else one that is emptied for it.
    pub(super) fn take_buffer(&self) -> Result<BufferContext> {
        if let Some(mut buffer) = self.desk.book(|book| book.check().map(|()| book.stock.take()))? {
            if !buffer.page_mut().is_empty() {
                return Ok(buffer);
            }
            let page = Page::new(self.pool(), self.shape.buffer_bytes, Request::IfFree);
            if let Ok(buffer) = self.fill_vacant(buffer, page) {
                return Ok(buffer);
            }
        }
        loop {
            if let Some(spare) = self.desk.book(|book| book.stock.take_spare()) {
                return Ok(spare);
            }
            if !self.desk.book(Book::release_spilled) {
                self.with_store(Store::make_room)?;
            }
        }
    }

    /// Allocates buffers up to the floor, which a new reader has raised.
    pub(super) fn reach_floor(&self) -> Result<()> {
        while let Some(vacant) = self.desk.book(|book| {
            (book.stock.allocated() < book.floor()).then(|| book.stock.take_vacant())?
        }) {
            let mut page = self.host_pool.page(self.shape.buffer_bytes);
            page.iter_mut().for_each(|page| page.transfer(self.pool()));
            let buffer = self.fill_vacant(vacant, page)?;
            self.desk.book(|book| book.stock.retire(buffer));
        }
        Ok(())
    }

    /// Does the spills that the strategy has asked for, and then the releases.
    pub(super) fn run_spills(&self) -> Result<()> {
        while self.desk.book(|book| book.spills_due > 0) {
            self.with_store(Store::spill_one)?;
        }
        self.run_releases(self.desk.book(Book::releases_due));
        Ok(())
    }

    pub(super) fn run_releases(&self, count: usize) {
        for _ in 0..count {
            self.desk.book(Book::release_spilled);
        }
    }

    /// Reads a reader's next buffer from the store.
    pub(super) fn load(
        &self,
        ticket: Ticket,
        index: u64,
        position: Option<u64>,
    ) -> Result<BufferGuard> {
        let mut buffer = self.take_buffer()?;
        let number = ticket.subpartition;
        let loaded = self.with_store(|store| {
            let (len, link) = store.queues.read(number, index, position, buffer.page_mut())?;
            buffer.relabel(len, index, number);
            let is_kept = store.desk.book(|book| {
                let is_kept = book.policy.strategy == ExchangeStrategy::Full;
                book.advance(ticket, len, is_kept.then_some(link.next));
                is_kept
            });
            if !is_kept {
                store.queues.pop(number, link)?;
            }
            buffer.lend()
        });
        self.desk.book(|book| book.stock.retire(buffer));
        loaded
    }

    fn fill_vacant(&self, mut vacant: BufferContext, page: Result<Page>) -> Result<BufferContext> {
        match page {
            Ok(page) => {
                vacant.replace_page(page);
                Ok(vacant)
            }
            Err(error) => {
                self.desk.book(|book| book.stock.put_vacant(vacant));
                Err(error)
            }
        }
    }

    fn with_store<R>(&self, call: impl FnOnce(&mut Store) -> Result<R>) -> Result<R> {
        self.desk.latch(|| self.store.call(call))
    }
}
