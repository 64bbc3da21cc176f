//! What the aggregator needs of a layout's table, apart from folding rows into it.

use crate::{
    block::{Fixed, Frame, FrameBuffer, Layout, Variable},
    error::{Error, Result},
    map::{FixedTable, KeyHasher, Prefetch, Table},
    memory::{Address, Pool},
    operator::{Budget, Sizing},
    partition::Partitioner,
};

/// A place among a table's groups. The default is the first.
#[derive(Clone, Copy, Default)]
pub(super) struct Position(u64);

pub(super) trait GroupTable: Prefetch + Send + Sized + 'static {
    type Layout: Layout;

    fn reserve(sizing: &Sizing) -> usize;

    fn new(pool: &Pool, sizing: &Sizing) -> Result<Self>;

    fn bytes(&self) -> usize;

    /// Whether a table in front of the partitions should stop growing, to stay in cache.
    fn is_large(&self) -> bool;

    /// Frees memory that holds no group.
    fn trim(&mut self);

    /// Forgets the groups, and frees all but the reserve.
    fn shrink(&mut self);

    /// Moves about a `block` of groups to the empty `rows`, and says where to go on. At `None` the
    /// table is empty. With `frees` it gives its memory back on the way, and else keeps it for reuse.
    fn move_out(
        &mut self,
        position: Position,
        rows: &mut FrameBuffer<Self::Layout>,
        block: usize,
        frees: bool,
        budget: &mut Budget,
    ) -> Result<Option<Position>>;

    /// Writes the groups from `position` on to their partitions, and ends as `shrink` does. It asks
    /// for no memory.
    fn flush(
        &mut self,
        position: Position,
        partitions: &mut Partitioner<Self::Layout, 1>,
        hasher: &impl KeyHasher,
    ) -> Result<()>;

    /// As `flush`, for a table that is about to be filled again. It may keep its memory.
    #[inline(always)]
    fn recycle(
        &mut self,
        partitions: &mut Partitioner<Self::Layout, 1>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        self.flush(Position::default(), partitions, hasher)
    }
}

impl GroupTable for Table {
    type Layout = Variable;

    fn reserve(sizing: &Sizing) -> usize {
        sizing.table_bytes
    }

    #[inline(never)]
    fn new(pool: &Pool, sizing: &Sizing) -> Result<Self> {
        sizing.table(pool)
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    /// A table whose index is overdue to grow counts as large too: with more keys, every miss would
    /// be a long search.
    fn is_large(&self) -> bool {
        self.bytes() >= 4 << 20 || self.is_overdue()
    }

    #[inline(never)]
    fn trim(&mut self) {
        if self.records.iter().next().is_some() { self.trim() } else { self.shrink() }
    }

    #[inline(never)]
    fn shrink(&mut self) {
        self.shrink();
    }

    #[inline(never)]
    fn move_out(
        &mut self,
        Position(start): Position,
        rows: &mut FrameBuffer<Variable>,
        block: usize,
        frees: bool,
        budget: &mut Budget,
    ) -> Result<Option<Position>> {
        let (mut position, mut has_more) = (Address(start), true);
        while rows.len() < block && has_more {
            match self.records.scan(&mut position) {
                Some((_, group)) => {
                    rows.push_within_capacity(Frame::state(group.key(), group.value()))?
                }
                None => has_more = false,
            }
        }
        budget.spend(rows.len());
        match (frees, has_more) {
            (true, true) => self.free_before(Address(start), position),
            (true, false) => self.shrink(),
            (false, true) => {}
            (false, false) => self.clear(),
        }
        Ok(has_more.then_some(Position(position.0)))
    }

    #[inline(never)]
    fn flush(
        &mut self,
        Position(start): Position,
        partitions: &mut Partitioner<Variable, 1>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        let mut index = self.take_index();
        let mut writer = partitions.write_through(&mut index)?;
        self.drain_from(Address(start), |_, key, state| {
            writer.push(hasher.hash(key), Frame::state(key, state))
        })?;
        writer.finish()
    }
}

impl<const KEY: usize, const STATE: usize> GroupTable for FixedTable<KEY, STATE> {
    type Layout = Fixed<KEY, STATE>;

    fn reserve(sizing: &Sizing) -> usize {
        Self::first_bytes(sizing.block)
    }

    fn new(pool: &Pool, sizing: &Sizing) -> Result<Self> {
        Self::new(pool, sizing.block)
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    /// It is kept at this size from one flush to the next, so it counts as large only once it is full.
    fn is_large(&self) -> bool {
        self.is_full() && self.bytes() >= 1 << 20
    }

    #[inline(never)]
    fn trim(&mut self) {
        if self.is_empty() {
            self.shrink();
        }
    }

    #[inline(never)]
    fn shrink(&mut self) {
        self.shrink();
    }

    #[inline(never)]
    fn move_out(
        &mut self,
        Position(start): Position,
        rows: &mut FrameBuffer<Self::Layout>,
        block: usize,
        frees: bool,
        budget: &mut Budget,
    ) -> Result<Option<Position>> {
        let (scanned, mut next) = (block.max(KEY + STATE), None);
        rows.extend(|room| {
            let len;
            (len, next) = self.move_out(start as usize, &mut room[..scanned]);
            Ok::<_, Error>(len)
        })?;
        budget.spend(scanned);
        if frees && next.is_none() {
            self.shrink();
        }
        Ok(next.map(|slot| Position(slot as u64)))
    }

    /// The position is not needed, since `move_out` has emptied the slots before it.
    #[inline(never)]
    fn flush(
        &mut self,
        _: Position,
        partitions: &mut Partitioner<Self::Layout, 1>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        self.drain(|spare, rows| {
            let mut groups = rows.chunks_exact(KEY + STATE).map(|row| row.split_at(KEY));
            let mut writer = partitions.write_through(spare)?;
            groups.try_for_each(|(key, state)| {
                writer.push(hasher.hash(key), Frame::state(key, state))
            })?;
            writer.finish()
        })
    }

    #[inline(never)]
    fn recycle(
        &mut self,
        partitions: &mut Partitioner<Self::Layout, 1>,
        hasher: &impl KeyHasher,
    ) -> Result<()> {
        self.empty_into(|key, state| partitions.push(hasher.hash(key), Frame::state(key, state)))
    }
}
