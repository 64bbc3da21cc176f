//! The append-only hash map, and the table under it that the operators share.
//!
//! A [`Table`] is an index over records. The records lie in pages, in the order in which they came,
//! and never move. The index has a slot for each key, with part of its hash and the address of its
//! last record.
//!
//! ```text
//!  index: buckets of 8 slots              records: pages
//!  ┌───────────────┬─────────────────┐    ┌─────────┬─────┬───────┬─────────┬──
//!  │ 8 tags of hash│ 8 addresses ────┼──► │ lengths │ key │ value │ lengths │ …
//!  └───────────────┴─────────────────┘    └─────────┴─────┴───────┴─────────┴──
//! ```
//!
//! A lookup misses the cache twice, in the bucket and in the record. Batches prefetch both
//! (`batch.rs`). [`Map`] is a table with a hasher.
//!
//! # Invariants
//!
//! - The index always has a free slot, so every search ends.
//! - A refused append leaves the table as it was.
//! - The first index and the first page are kept, so emptying a table needs no memory.
//!
//! Nothing here is locked: a table has one owner, and lookups through `&` write nothing.

mod batch;
mod builder;
mod entry;
mod fixed;
mod geometry;
mod hasher;
mod index;
#[allow(clippy::module_inception)]
mod map;
mod records;
mod table;

pub(crate) use batch::{Prefetch, pipeline, settle};
pub use builder::MapBuilder;
pub use entry::{Entry, Values};
pub(crate) use fixed::{FixedTable, Probe};
pub use hasher::{DefaultHasher, HashedKey, KeyHasher};
pub(crate) use map::HANDOVER_BYTES;
pub use map::{Map, Metrics};
pub(crate) use records::{MAX_RECORD_BYTES, Record, Records, ValueCursor};
pub(crate) use table::{Lookup, Place, Table};
