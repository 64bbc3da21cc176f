//! An aggregator's state, and its reserve.

use super::mode::Intake;
use crate::{
    block::{FrameBuffer, Spill, Variable},
    error::Result,
    map::Table,
    memory::{Address, Boxed, Page, Pool},
    merge::{ExternalSort, Order},
    operator::Sizing,
    partition::{Partition, PartitionReader, Partitioner, Rows, Sibling},
};

/// What the cursor's next piece of work is. The folder's `mod.rs` has the transitions.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Input,
    NextPartition,
    /// The reader's rows are folded into the table.
    Loading,
    /// The table's groups are given out, from this position.
    Table(Address),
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
pub(super) struct Storage {
    pub(super) table: Table,
    pub(super) partitions: Boxed<Partitioner<Variable, 1>>,
    pub(super) reader: PartitionReader<Variable>,
    pub(super) sort: Boxed<ExternalSort>,
    /// Holds a state on its way into the table, or a key and its state while runs are merged.
    pub(super) scratch: Page,
    /// The cursor's buffer, until there is a cursor.
    pub(super) output: FrameBuffer<Variable>,
    pub(super) sibling: Option<Sibling>,
    /// The partition that is being grouped. At first it stands for the caller's rows.
    pub(super) source: Partition<1>,
    pub(super) sizing: Sizing,
    pub(super) pool: Pool,
}

pub(super) struct Grouping<C, H> {
    pub(super) combiner: C,
    pub(super) hasher: H,
    pub(super) storage: Boxed<Storage>,
    pub(super) intake: Intake,
    pub(super) stage: Stage,
    /// Whether groups must still be sorted before they are given out.
    pub(super) must_sort: bool,
}

/// Room for the first split, and for smaller ones of one partition at a time.
fn partition_slots(sizing: &Sizing) -> usize {
    sizing.fan_out + (sizing.fan_out / 2).max(24)
}

/// Most aggregators never sort, so the sort starts with room for only a few records.
fn sort_sizing(sizing: &Sizing) -> Sizing {
    *sizing
}

impl Storage {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let partitions = Partitioner::<Variable, 1>::reserve(sizing, partition_slots(sizing));
        let (sort, buffers) = (ExternalSort::reserve(&sort_sizing(sizing)), sizing.buffer_bytes);
        [size_of::<Self>(), sizing.table_bytes, partitions, sort, buffers, sizing.max_record]
            .iter()
            .sum()
    }

    #[inline(never)]
    pub(super) fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        let storage = Self {
            sort: ExternalSort::new(pool, spill, &sort_sizing(sizing), Order::default())?,
            partitions: Partitioner::new(pool, spill, sizing, partition_slots(sizing))?,
            table: sizing.table(pool)?,
            reader: PartitionReader::new(FrameBuffer::default()),
            scratch: pool.page(sizing.max_record)?,
            output: sizing.buffer(pool)?,
            sibling: None,
            source: Partition::new([Rows::default()], 0),
            sizing: *sizing,
            pool: pool.clone(),
        };
        Boxed::new(pool, storage)
    }

    /// Passes the one buffer between the reader and the merge, which never run at once.
    pub(super) fn swap_reader_with_merge(&mut self) {
        core::mem::swap(self.reader.frames_mut(), self.sort.idle_buffer());
    }

    /// The most that the partitions' buffers may take: half of this sibling's part of the limit.
    pub(super) fn buffer_budget(&self) -> usize {
        self.pool.limit() / 2 / self.sibling.as_ref().map_or(1, Sibling::count)
    }
}
