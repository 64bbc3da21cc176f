//! An aggregator's state, its reserve, and how it gives memory back.

use super::{
    combine::Combiner,
    family::Member,
    mode::Intake,
    output::{Pending, Stage},
};
use crate::{
    KeyHasher, Page, Pool, Spill,
    block::{FrameBuffer, Partitioner, Sizing, Tape},
    error::Result,
    memory::{Boxed, Demand, Operator, PoolVec, Spillable},
    sort::Workspace,
};

pub(super) struct Grouping<C, H> {
    pub(super) combiner: C,
    pub(super) hasher: H,
    pub(super) work: Boxed<Workspace>,
    pub(super) split: Boxed<Split>,
    /// Holds a state on its way into the table, or a key and its state while runs are merged.
    pub(super) scratch: Page,
    pub(super) intake: Intake,
    pub(super) stage: Stage,
    pub(super) sizing: Sizing,
}

/// What it takes to partition, and to come back to the partitions.
pub(super) struct Split {
    pub(super) partitioner: Partitioner,
    pub(super) tape: Tape,
    /// The runs that are still to be grouped. The last is taken first, so the tape is a stack.
    pub(super) pending: PoolVec<Pending>,
    pub(super) member: Option<Member>,
    /// The cursor's buffer, until there is a cursor.
    pub(super) output: FrameBuffer,
}

impl Split {
    /// Room for the first split, and for smaller ones of one partition at a time.
    fn max_pending(sizing: &Sizing) -> usize {
        sizing.fan_out + (sizing.fan_out / 2).max(24)
    }

    fn new(pool: &Pool, spill: &Spill, sizing: &Sizing) -> Result<Boxed<Self>> {
        let empty = || Self {
            partitioner: Partitioner::empty(pool, sizing),
            tape: Tape::empty(spill),
            pending: PoolVec::default(),
            member: None,
            output: FrameBuffer::default(),
        };
        Boxed::new(pool, empty, |this| {
            this.partitioner.allocate()?;
            this.tape.allocate(pool)?;
            this.pending = PoolVec::with_capacity(pool, Self::max_pending(sizing), Demand::Firm)?;
            this.output = sizing.frame_buffer(pool)?;
            Ok(())
        })
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Grouping<C, H> {
    pub(super) fn reserve(sizing: &Sizing) -> usize {
        let split = Partitioner::bytes(sizing)
            + Tape::BYTES
            + Split::max_pending(sizing) * size_of::<Pending>()
            + sizing.max_buffer_bytes();
        let boxes = size_of::<Workspace>() + size_of::<Split>();
        Operator::<Self>::BYTES + boxes + Workspace::bytes(sizing) + split + sizing.max_record
    }

    #[inline]
    pub(super) fn new(
        pool: &Pool,
        spill: &Spill,
        sizing: &Sizing,
        combiner: C,
        hasher: H,
    ) -> Result<Self> {
        Ok(Self {
            work: Workspace::new(pool, spill, sizing)?,
            split: Split::new(pool, spill, sizing)?,
            scratch: pool.page(sizing.max_record)?,
            intake: Intake::default(),
            stage: Stage::Input,
            sizing: *sizing,
            combiner,
            hasher,
        })
    }

    pub(super) fn pool(&self) -> &Pool {
        self.work.table.pool()
    }

    /// This aggregator's part of the limit, beside its siblings.
    pub(super) fn share(&self) -> usize {
        self.pool().limit() / self.split.member.as_ref().map_or(1, Member::family_size)
    }
}

impl<C: Combiner, H: KeyHasher + Send + 'static> Spillable for Grouping<C, H> {
    fn give_up(&mut self, bytes: usize) -> Result<()> {
        if matches!(self.stage, Stage::Sorted { .. }) {
            return self.work.give_up(bytes);
        }
        let goal = self.pool().held().saturating_sub(bytes);
        self.work.table.trim();
        if self.pool().held() > goal {
            match self.stage {
                Stage::Table(position) => self.set_aside_table(position)?,
                _ => self.flush_table()?,
            }
            self.work.table.shrink();
        }
        if self.pool().held() > goal {
            self.narrow()?;
        }
        Ok(())
    }
}
