//! The one way that rows are split by hash, spilled, read back, and split again.
//!
//! When an operator's rows do not fit in memory, it *splits* them: each row goes to one of several
//! *partitions* by the hash of its key, so all rows of a key are in one partition. Each partition
//! has a buffer in memory and a *run* on the store, to which a full buffer is appended. The operator
//! later takes the partitions one at a time. One that still does not fit is split again, at the
//! next *level*, with the hash mixed differently.
//!
//! A partition has one run for each *side*. An aggregator has one side. A join has two, build and
//! probe, and splits both in the same way, so that rows which can match stay together.
//!
//! ```text
//!            begin_split          push …  end_side       end_split
//!   idle ───────────────► splitting ◄──────┘ (each side) ─────────► idle
//!
//!   the stack of pending partitions            the tape
//!   ┌────────────────────┐
//!   │ level 1: 2a 2b 2c  │ ◄ pop               ┌───────────────────┬─────────────┐
//!   │ level 0: 0 1       │                     │ runs of level 0   │ of level 1  │
//!   └────────────────────┘                     └───────────────────┴─────────────┘
//! ```
//!
//! Above, partition 2 was popped and split into three. Partitions are taken last first, so the tape
//! is a stack too: popping a partition frees whatever was written after its own split.
//!
//! | File | Job |
//! | --- | --- |
//! | `partitioner.rs` | The stack of pending partitions, and the reader of one |
//! | `splitter.rs` | The buffers and run writers of the split that is under way |
//! | `shared.rs` | First-level partitions that several threads write and read |
//!
//! All progress is stored in the [`Partitioner`] and the [`PartitionReader`], so an operator can
//! stop after any block, be asked for memory, and go on.
//!
//! # Invariants
//!
//! - At most one split is under way, and its partitions are the top of the stack.
//! - A run has its rows in the order in which they were pushed.
//! - The stack's size is fixed, so a split may be no wider than [`Partitioner::free_slots`].
//!
//! # Locking
//!
//! A partitioner is part of one operator's state, and has no lock of its own. [Shared runs](SharedRuns)
//! are in another cell, which is read-locked for one block at a time. Whoever holds that cell takes
//! no other, so the order of locks is always the operator's own, then the shared one.

mod partitioner;
mod shared;
mod splitter;

pub(crate) use partitioner::{Partition, PartitionReader, Partitioner, Rows, SharedRuns};
pub(crate) use shared::{SharedPartitions, Sibling};
pub(crate) use splitter::{SpareWriter, Splitter, first_level_partition};
