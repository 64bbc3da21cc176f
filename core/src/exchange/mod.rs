//! One producer's output, which consumers read while it is being written.
//!
//! The writer fills one buffer for each *subpartition*. When that is full or flushed the writer
//! *publishes* it, which gives it the subpartition's next number. A reader is only a position: the
//! number of the next buffer that it wants.
//!
//! # The life of a buffer
//!
//! ```text
//!   ┌─► spare ──► open ──publish──► unspilled ──spill──► spilled
//!   │     │    (the writer's)           │                   │
//!   │     │                             │ read (Selective)  │ release
//!   │     │                             ▼                   │
//!   │     └──load from the store──►  retired ◄──────────────┘
//!   │                                   │
//!   └────── its last guard is dropped ──┘
//! ```
//!
//! To *spill* a buffer is to copy it to the store, and to *release* it is to take it out of the
//! index, so that its memory can be used again. [`strategy`] decides when, and a [`ranking`] from
//! which subpartition. Unspilled and spilled buffers are in the [`index`], and spare and retired
//! ones in the [`free`] lists.
//!
//! # How a buffer reaches a late reader
//!
//! Each subpartition has a list of buffers in memory, and a queue of blocks in the store. Here
//! buffers 0 to 7 have been published:
//!
//! ```text
//!   Full        store   0 1 2 3 4 5        Selective   store       3 4 5
//!               memory        3 4 5 6 7                memory  1 2       6 7    (0 has been read)
//! ```
//!
//! A reader asks the index for its next number, and gets one of three answers.
//!
//! 1. *In memory.* The reader gets a guard, which pins the bytes where they lie.
//! 2. *In the store.* The reader takes a spare buffer, emptying one if it must, reads the block into
//!    it, and gets a guard of that. The first stored block is the head of the queue, and each block
//!    links to the next, so the reader carries the next block's position with it. If the buffer
//!    that a reader is about to read from memory is released, the index gives it that position.
//! 3. *Not yet published.* The index keeps the reader's waker, for the writer to wake.
//!
//! So a reader that starts late under `Full` follows the links from block 0, until it reaches a
//! number that is still in memory.
//!
//! # The small start
//!
//! With the default sizes an exchange starts with three small buffers for each subpartition, at most.
//! Once the writer opens more buffers than there are subpartitions, or has a longer write, it asks
//! for the reserve at full size. That replaces the free lists at one stroke. Small buffers that are
//! still in use stay readable, and are freed as they retire.
//!
//! # Invariants
//!
//! - A published buffer that a reader may still want is in memory, in the store, or in both.
//! - A subpartition's stored buffers have consecutive numbers. Under `Full` they start at 0, and
//!   memory has the newest. Under `Selective`, memory has those on either side of them.
//! - The *reserve* is two buffers for each subpartition and one for each reader, and is never given
//!   up. So a buffer can always be emptied, unless readers hold more than one guard each.
//! - The first failure of the store is the answer to every later call. It wakes every reader, and
//!   frees the index with its buffers.
//!
//! # Locking
//!
//! | Lock | Guards | Held |
//! | --- | --- | --- |
//! | The host's, through [`shared_index`] | The index and the free lists | For a bounded time: no I/O, allocation or waking |
//! | The operator's, around the [`spiller`] | The queues in the store | For one block's I/O, or one reclaim |
//!
//! Whoever holds the spiller may lock the index, and never the reverse. Open buffers belong to the
//! writer, so a write that fits one takes no lock.

mod builder;
mod free;
mod handle;
mod index;
mod job;
mod list;
mod ranking;
mod reader;
mod shared_index;
mod sizes;
mod spiller;
mod state;
mod strategy;
#[cfg(all(test, not(loom)))]
mod tests;
mod writer;

pub use builder::ExchangeBuilder;
pub use handle::Exchange;
pub use job::SpillJob;
pub use reader::ExchangeReader;
pub use strategy::ExchangeStrategy;
pub use writer::ExchangeWriter;
