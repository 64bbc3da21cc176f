//! What the handles of an exchange share, and the work that takes the index and the spiller in turn.

use super::{
    index::{BufferIndex, ReaderId},
    shared_index::SharedIndex,
    sizes::{Sizes, TOO_FEW_BUFFERS},
    spiller::Spiller,
    strategy::{ExchangeStrategy, Policy},
};
use crate::{
    block::{Queues, Spill},
    buffer::{BufferContext, BufferGuard},
    error::{Error, Result},
    memory::{Page, Pool, Request, Shared, sync::AtomicBool},
    operator::Operator,
};

pub(super) struct ExchangeState {
    pub(super) index: Shared<SharedIndex>,
    pub(super) spiller: Operator<Spiller>,
    /// The full sizes. The index has those in use.
    pub(super) sizes: Sizes,
    pub(super) has_job: AtomicBool,
    /// The handle that the exchange was made with. The exchange's own is refused everything while
    /// another thread reclaims from it, which must not keep a reader from being made.
    host_pool: Pool,
}

impl ExchangeState {
    /// The bytes of the first reserve, and of the cells that hold it.
    pub(super) fn bytes(spill: &Spill, first: &Sizes, full: &Sizes) -> usize {
        let cells = Shared::<Self>::bytes_in::<Pool>() + Shared::<SharedIndex>::bytes_in::<Pool>();
        let spiller = Operator::<Spiller>::BYTES
            + size_of::<Queues>()
            + Queues::bytes(spill, full.subpartitions, full.buffer_bytes);
        BufferIndex::bytes(first).saturating_add(cells + spiller)
    }

    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        first: Sizes,
        full: Sizes,
        policy: Policy,
    ) -> Result<Shared<Self>> {
        let spiller = Operator::new(pool, name, Self::bytes(spill, &first, &full), |pool| {
            let index = BufferIndex::new(pool, &first, policy)?;
            let index = Shared::new(SharedIndex::new(pool, index, full.subpartitions), pool)?;
            let queues = Queues::new(pool, spill, full.subpartitions, full.buffer_bytes)?;
            Ok(Spiller { queues, index, pool: pool.clone(), has_spilled: false })
        })?;
        let index = spiller.call(|spiller| Ok(spiller.index.clone()))?;
        let (has_job, host_pool) = (AtomicBool::new(false), pool.clone());
        Shared::new(Self { index, spiller, sizes: full, has_job, host_pool }, pool)
    }

    /// The handle whose charges count as the exchange's.
    pub(super) fn pool(&self) -> &Pool {
        self.spiller.pool()
    }

    /// Ends the small start, unless it has ended. The pool's refusal changes nothing.
    pub(super) fn enlarge(&self) -> Result<()> {
        self.with_spiller(|spiller| Ok(spiller.enlarge(&self.sizes)))?
    }

    /// A buffer to fill: a new one, a spare one, or else one that is emptied for it.
    pub(super) fn take_buffer(&self) -> Result<BufferContext> {
        if let Some(bytes) = self.index.with(|index| index.free.wanted_page())?
            && let Ok(mut page) = Page::new(self.pool(), bytes, Request::Optional)
        {
            self.index.with(|index| index.free.add_page(&mut page))?;
        }
        loop {
            if let Some(spare) = self.index.with(|index| index.free.take_spare())? {
                return Ok(spare);
            }
            // A release needs no I/O, and so need not wait for the spiller.
            if !self.index.with(BufferIndex::release_spilled)?
                && !self.with_spiller(Spiller::make_room)?
            {
                return Err(Error::WouldBlock);
            }
        }
    }

    /// Adds a reader, and its buffer to the reserve.
    pub(super) fn add_reader(&self, subpartition: usize) -> Result<ReaderId> {
        let add = || self.index.with(|index| index.add_reader(subpartition))?;
        let reader = match add() {
            Err(error) if error == TOO_FEW_BUFFERS => self.enlarge().and_then(|()| add()),
            added => added,
        }?;
        if let Err(error) = self.fill_reserve() {
            self.index.with(|index| index.cancel_reader(reader))?;
            return Err(error);
        }
        Ok(reader)
    }

    fn fill_reserve(&self) -> Result<()> {
        while let Some(bytes) = self.index.with(|index| {
            (index.free.allocated() < index.reserved_buffers()).then_some(index.sizes.buffer_bytes)
        })? {
            let mut page = self.host_pool.page(bytes)?;
            page.transfer(self.pool());
            self.index.with(|index| index.free.add_page(&mut page))?;
        }
        Ok(())
    }

    /// Removes a reader, and frees the buffers and the blocks that only it could have read.
    pub(super) fn remove_reader(&self, reader: ReaderId) -> Result<()> {
        let (_waker, strategy) =
            self.index.with(|index| (index.remove_reader(reader), index.policy.strategy))?;
        if strategy == ExchangeStrategy::Selective {
            while self.index.with(|index| index.release_unread(reader.subpartition))? {}
            // A drop must not wait for I/O. If the spiller is busy, it settles when its call ends.
            self.index.latch(|| self.spiller.try_call(Spiller::settle).unwrap_or(Ok(())))?;
        }
        Ok(())
    }

    /// Does the spills that the strategy has asked for, and then the releases.
    pub(super) fn run_spills(&self) -> Result<()> {
        while self.index.with(|index| index.spills_due > 0)? {
            self.with_spiller(Spiller::spill_one)?;
        }
        self.run_releases(self.index.with(BufferIndex::releases_due)?)
    }

    pub(super) fn run_releases(&self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.index.with(BufferIndex::release_spilled).map(drop))
    }

    /// Reads a reader's next buffer from the store.
    pub(super) fn load(
        &self,
        reader: ReaderId,
        number: u64,
        position: Option<u64>,
    ) -> Result<BufferGuard> {
        let mut buffer = self.take_buffer()?;
        let loaded =
            self.with_spiller(|spiller| spiller.load(reader, number, position, &mut buffer));
        let guard = loaded.and_then(|()| buffer.lend());
        self.index.with(|index| index.free.retire(buffer))?;
        guard
    }

    fn with_spiller<R>(&self, call: impl FnOnce(&mut Spiller) -> Result<R>) -> Result<R> {
        self.index.latch(|| {
            self.spiller.call(|spiller| {
                let result = call(spiller)?;
                spiller.settle().map(|()| result)
            })
        })
    }
}
