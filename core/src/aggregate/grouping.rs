//! An aggregator's state, and its reserve.

use super::{
    mode::Intake,
    state::Scratch,
    table::{GroupTable, Position},
};
use crate::{
    block::{Layout, Spill},
    error::Result,
    memory::{Boxed, Pool, Request, Vacant},
    merge::{ExternalSort, Order},
    operator::{Results, Sizing},
    partition::{Partition, PartitionReader, Partitioner, Rows, Sibling},
};

/// A row layout that can be aggregated, and the table that holds its groups.
pub(super) trait Grouped: Layout + Sized {
    type Table: GroupTable<Layout = Self>;
}

/// What the next piece of work is. The folder's `mod.rs` has the transitions.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Input,
    NextPartition,
    /// The partition's rows are folded into the table.
    Loading,
    /// The partition's rows did not fit, and are read again to be split.
    Splitting,
    /// The reader's rows go to the sort.
    Sorting,
    /// The table's groups are given out, from this position.
    Table(Position),
    /// The reader's rows are finished groups, which were evicted from the table.
    Copying,
    /// Sorted states are merged and given out. `held` has the lengths of the key and the state
    /// in the scratch space, which later states may still join.
    Merging {
        held: Option<(usize, usize)>,
    },
    Done,
}

/// The part of the state that needs memory, and is the same for every combiner.
pub(super) struct Storage<L: Grouped> {
    pub(super) table: L::Table,
    /// The bytes of the table that are reserve.
    pub(super) table_reserve: usize,
    pub(super) partitions: Boxed<Partitioner<L, 1>>,
    /// Reads a partition. Its buffer also carries rows to and from the sort.
    pub(super) reader: Boxed<PartitionReader<L>>,
    pub(super) sort: Boxed<ExternalSort<L>>,
    pub(super) scratch: Scratch,
    pub(super) results: Boxed<Results<L>>,
    pub(super) sibling: Option<Sibling>,
    /// The partition that is being grouped. At level 0 it stands for the caller's rows.
    pub(super) source: Partition<1>,
    pub(super) sizing: Sizing,
    pub(super) pool: Pool,
}

pub(super) struct Grouping<C, H, L: Grouped> {
    pub(super) combiner: C,
    pub(super) hasher: H,
    pub(super) storage: Boxed<Storage<L>>,
    pub(super) intake: Intake,
    pub(super) stage: Stage,
    /// Whether groups must still be sorted before they are given out.
    pub(super) must_sort: bool,
}

/// Room for the first split, and for smaller ones of one partition at a time.
fn partition_slots(sizing: &Sizing) -> usize {
    sizing.fan_out + (sizing.fan_out / 2).max(24)
}

type Boxes<L> = (
    Boxed<ExternalSort<L>>,
    Boxed<Partitioner<L, 1>>,
    Boxed<PartitionReader<L>>,
    Boxed<Results<L>>,
);

impl<L: Grouped> Storage<L> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let parts = [
            size_of::<Self>() + size_of::<PartitionReader<L>>() + size_of::<Results<L>>(),
            L::Table::reserve(sizing),
            Partitioner::<L, 1>::reserve(sizing, partition_slots(sizing)),
            sizing.buffer_bytes,
            ExternalSort::<L>::reserve(sizing),
            sizing.record,
            Results::<L>::reserve(sizing.buffer_bytes),
        ];
        parts.iter().sum()
    }

    /// It is built in three functions that are not inlined, so that their large frames are not all
    /// on the stack together.
    #[inline(always)]
    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        Self::with_boxes(Self::boxes(pool, spill, sizing)?, pool, sizing)
    }

    #[inline(never)]
    fn boxes(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxes<L>> {
        Ok((
            ExternalSort::new(pool, spill, sizing, Order::default())?,
            Partitioner::new(pool, spill, sizing, partition_slots(sizing))?,
            Boxed::make(pool, || sizing.buffer(pool).map(PartitionReader::new))?,
            Boxed::make(pool, || Results::new(pool, sizing.buffer_bytes))?,
        ))
    }

    #[inline(never)]
    fn with_boxes(boxes: Boxes<L>, pool: &Pool, sizing: &Sizing) -> Result<Boxed<Self>> {
        let (memory, scratch) = (Vacant::new(pool)?, Scratch::new(pool, sizing)?);
        Ok(Self::assemble(memory, boxes, scratch, L::Table::new(pool, sizing)?, pool, sizing))
    }

    #[inline(never)]
    fn assemble(
        memory: Vacant<Self>,
        (sort, partitions, reader, results): Boxes<L>,
        scratch: Scratch,
        table: L::Table,
        pool: &Pool,
        sizing: &Sizing,
    ) -> Boxed<Self> {
        memory.fill(Self {
            table_reserve: table.bytes(),
            table,
            partitions,
            reader,
            sort,
            scratch,
            results,
            sibling: None,
            source: Partition::new([Rows::default()], 0),
            sizing: *sizing,
            pool: pool.clone(),
        })
    }

    /// As [`Enlarge::grow`](crate::operator::Enlarge::grow).
    pub(super) fn grow(&mut self, sizing: &Sizing, request: Request) -> Result<()> {
        let pool = &self.pool;
        self.scratch.page.grow(pool, sizing.record, request)?;
        self.reader.frames_mut().grow(pool, sizing.buffer_bytes, request)?;
        self.results.frames.grow(pool, sizing.buffer_bytes, request)?;
        self.sort.grow(sizing, request)?;
        self.partitions.grow(pool, sizing, partition_slots(sizing), request)
    }
}
