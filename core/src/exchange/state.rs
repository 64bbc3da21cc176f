//! What the handles of an exchange share, and the work that takes the index and the spiller in turn.

use super::{
    index::{BufferIndex, ReaderId},
    shared_index::SharedIndex,
    sizes::Sizes,
    spiller::Spiller,
    strategy::Policy,
};
use crate::{
    block::{Queues, Spill},
    buffer::{BufferContext, BufferGuard},
    error::Result,
    memory::{Page, Pool, Request, Shared},
    operator::Operator,
};

pub(super) struct ExchangeState {
    pub(super) index: Shared<SharedIndex>,
    spiller: Operator<Spiller>,
    pub(super) sizes: Sizes,
    /// The handle that the exchange was made with. Unlike a consumer's, it waits for busy rivals.
    host_pool: Pool,
}

impl ExchangeState {
    /// The bytes of the reserve, and of the cells that hold it.
    pub(super) fn bytes(spill: &Spill, sizes: &Sizes) -> usize {
        let cells = Shared::<Self>::bytes_in::<Pool>() + Shared::<SharedIndex>::bytes_in::<Pool>();
        let spiller = Operator::<Spiller>::BYTES
            + size_of::<Queues>()
            + Queues::bytes(spill, sizes.subpartitions, sizes.buffer_bytes);
        BufferIndex::bytes(sizes).saturating_add(cells + spiller)
    }

    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        name: &'static str,
        sizes: Sizes,
        policy: Policy,
    ) -> Result<Shared<Self>> {
        let spiller = Operator::new(pool, name, Self::bytes(spill, &sizes), |pool| {
            let index = BufferIndex::new(pool, &sizes, policy)?;
            let index = Shared::new(SharedIndex::new(pool, index, sizes.subpartitions), pool)?;
            let queues = Queues::new(pool, spill, sizes.subpartitions, sizes.buffer_bytes)?;
            Ok(Spiller { queues, index })
        })?;
        let index = spiller.call(|spiller| Ok(spiller.index.clone()))?;
        Shared::new(Self { index, spiller, sizes, host_pool: pool.clone() }, pool)
    }

    /// A buffer to fill: a spare one, a new one, or else one that is emptied for it.
    pub(super) fn take_buffer(&self) -> Result<BufferContext> {
        if self.index.with(|index| index.check().map(|()| index.free.wants_page()))?
            && let Ok(mut page) =
                Page::new(self.spiller.pool(), self.sizes.buffer_bytes, Request::IfFree)
        {
            self.index.with(|index| index.free.add_page(&mut page));
        }
        loop {
            if let Some(spare) = self.index.with(|index| index.free.take_spare()) {
                return Ok(spare);
            }
            if !self.index.with(BufferIndex::release_spilled) {
                self.with_spiller(Spiller::make_room)?;
            }
        }
    }

    /// Allocates pages until the reserve is whole, which a new reader has enlarged.
    pub(super) fn fill_reserve(&self) -> Result<()> {
        while self.index.with(|index| index.free.allocated() < index.reserved_buffers()) {
            let mut page = self.host_pool.page(self.sizes.buffer_bytes)?;
            page.transfer(self.spiller.pool());
            self.index.with(|index| index.free.add_page(&mut page));
        }
        Ok(())
    }

    /// Does the spills that the strategy has asked for, and then the releases.
    pub(super) fn run_spills(&self) -> Result<()> {
        while self.index.with(|index| index.spills_due > 0) {
            self.with_spiller(Spiller::spill_one)?;
        }
        self.run_releases(self.index.with(BufferIndex::releases_due));
        Ok(())
    }

    pub(super) fn run_releases(&self, count: usize) {
        for _ in 0..count {
            self.index.with(BufferIndex::release_spilled);
        }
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
        self.index.with(|index| index.free.retire(buffer));
        guard
    }

    fn with_spiller<R>(&self, call: impl FnOnce(&mut Spiller) -> Result<R>) -> Result<R> {
        self.index.latch(|| self.spiller.call(call))
    }
}
