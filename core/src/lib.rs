// The examples need `spillmap-std`, which a package of this crate cannot depend on.
#![cfg(not(all(doctest, packaged)))]

//! Group, deduplicate, sort and join byte keys inside a hard memory limit, and spill what does not
//! fit.
//!
//! The crate needs neither `std` nor `alloc`. The host supplies an allocator and somewhere to
//! spill; on Unix, `spillmap-std` has both.
//!
//! ```
//! use spillmap::{combine::Count, typed::Aggregator};
//!
//! let (pool, spill) = spillmap_std::pool_and_spill(1 << 20)?;
//!
//! // These groups need several times the limit.
//! let mut counts = Aggregator::<&str, (), _>::new(&pool, &spill, Count)?;
//! for row in 0..400_000 {
//!     counts.push(&format!("user {}", row % 200_000), ())?;
//! }
//!
//! let (mut groups, mut users) = (counts.finish()?, 0);
//! while let Some((_user, count)) = groups.next_record()? {
//!     assert_eq!(count, 2);
//!     users += 1;
//! }
//! assert_eq!(users, 200_000);
//! assert!(pool.peak() <= pool.limit() && spill.bytes_written() > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # A tour
//!
//! A [`Pool`] is the limit: every byte is charged to one. A [`Spill`] is where the rest goes. Both
//! are cheap to clone, and any number of operators on any threads can share them.
//!
//! Most programs need only [`typed`], whose operators take Rust types. The others here take bytes:
//!
//! | To | Use | And read |
//! | --- | --- | --- |
//! | Group or deduplicate | [`Aggregator`], with a combiner from [`combine`] | [`Groups`] |
//! | Sort | [`Sorter`] | [`Sorted`] |
//! | Join | [`Join`] | [`Joined`] |
//! | Look keys up, in memory only | [`Map`] | in place, or through a [`Drain`] |
//! | Look keys up, at any size | [`SpillMap`] | in place, or through [`Entries`] |
//! | Pass bytes between threads | [`Exchange`] | [`ExchangeReader`] |
//! | Pass typed values from many threads to many | [`Shuffle`] | [`ShuffleReader`] |
//! | Send or cache typed values | [`SerializerManager`] | [`serializer::Reader`] |
//!
//! The aggregator, the sorter and the join have one shape. `new` takes the defaults and `builder`
//! the options; `push` or the faster `push_batch` adds input; `finish` leads to a cursor, which
//! lends each result until its next call. Dropping any of them cancels its work. Each keeps a
//! *reserve*: all the memory that it needs in order to finish the rows that it has accepted.
//!
//! Where keys and values have a [`Fixed`] width, a builder's `fixed_width` is several times faster,
//! and takes and gives columns. A cursor's `step` does a bounded [`Step`] of its work, and its `ready`
//! is a future of the next result.
//!
//! An engine that makes its own exchange can build on [`BufferContext`], a counted buffer that can be
//! spilled while it is read.
//!
//! A host fits the crate to itself through these:
//!
//! | To supply | Implement | Provided |
//! | --- | --- | --- |
//! | Memory | [`Allocator`], from `allocator-api2` 0.2 | [`Region`], [`HostAllocator`], `spillmap_std::Heap`, `spillmap-mmap`, `spillmap-hugepage` |
//! | Figures and trimming for that memory | [`Backend`] | with each hosted allocator |
//! | Storage | [`SpillStore`] or [`ExclusiveStore`] | `spillmap_std::FileStore` |
//! | A lock | [`HostLock`] | [`SpinLock`], `spillmap_std::SleepingLock` |
//! | A hash function | [`KeyHasher`] | [`DefaultHasher`] |
//! | Its own users of the pool | [`MemoryConsumer`] | |
//!
//! # Errors
//!
//! Exhaustion, failed I/O and corrupt blocks are each an [`Error`], never a panic. Two groups of
//! errors have a name in these pages:
//!
//! - *The pool's refusal* is [`Error::OverBudget`] or [`Error::AllocatorRefused`]. The call may
//!   succeed once memory has been freed.
//! - *A failure of the store* is [`Error::StoreFull`], [`Error::StoreFailed`] or
//!   [`Error::BlockCorrupt`]. The operator returns it from every later call, so a short answer
//!   never passes for a whole one.
//!
//! An operator whose combiner, hasher, order or store has panicked returns [`Error::Poisoned`].
//!
//! # Features
//!
//! All are off by default. None needs `std`, and only `alloc` needs a global allocator.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `alloc` | `String` and `Vec` as keys and values. `spillmap-std` turns it on. |
//! | `lz4` | `Compression::Lz4` |
//! | `encrypt` | `EncryptionKey`, with which blocks are encrypted by XChaCha20-Poly1305 |
//! | `portable-atomic` | Processors with no compare-and-swap, through the crate of that name |
//! | `serde` | `serializer::Postcard` and `serializer::Serde` |

#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations, unreachable_pub)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[macro_use]
mod debug;

mod aggregate;
mod block;
mod buffer;
mod bytes;
pub mod combine;
mod cpu;
mod drain;
mod error;
mod exchange;
mod join;
mod map;
mod memory;
mod merge;
mod operator;
mod partition;
pub mod serializer;
mod shuffle;
mod sort;
mod spill_map;
pub mod typed;

pub use aggregate::{Aggregator, AggregatorBuilder, Groups};
pub use allocator_api2::alloc::{AllocError, Allocator};
#[cfg(feature = "encrypt")]
pub use block::EncryptionKey;
pub use block::{
    Columns, Compression, Exclusive, ExclusiveStore, Fixed, Spill, SpillBuilder, SpillStore,
    StoreError, StoreId, StoreLayout, Variable,
};
pub use buffer::{BufferContext, BufferGuard, SpillEnd, SpillGuard, SpillStatus};
pub use drain::Drain;
pub use error::{BatchError, Error, Refused};
pub use exchange::{
    Exchange, ExchangeBuilder, ExchangeReader, ExchangeStrategy, ExchangeWriter, SpillJob,
};
pub use join::{
    Answer, ColumnAnswer, Join, JoinBuilder, JoinHasher, JoinKind, Joined, Matches, Pair, Pairs,
    Probe, Remaining, Row, RowColumns,
};
pub use map::{DefaultHasher, Entry, HashedKey, KeyHasher, Map, MapBuilder, Metrics, Values};
pub use memory::{
    Backend, Consumer, ConsumerGuard, HostAllocator, HostLock, MemoryConsumer, Page, Pool,
    PoolBuilder, Reclaimed, Refusal, Region, Reservation, SpinLock, Trigger, Usage,
};
#[doc(hidden)]
pub use memory::{IntoAllocator, set_backend_finder};
pub use operator::Step;
pub use serializer::SerializerManager;
pub use shuffle::{Shuffle, ShuffleReader, ShuffleWriter};
pub use sort::{ByKey, KeyValues, Sorted, Sorter, SorterBuilder};
pub use spill_map::{Entries, SpillMap, SpillMapBuilder};
