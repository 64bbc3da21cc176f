//! The hybrid hash join.
//!
//! A join first takes its *build side*. The hash of a row's key picks one of up to 16 *shards*, each
//! with a hash table. Each *probe*, one for a thread, then copies a *batch* of the other side's rows,
//! looks them up, and gives the results.
//!
//! With no filter and no build rows to give alone, a lookup writes its results directly. Otherwise it
//! lists *candidates*, the pairs whose keys are equal. The filter judges those, and each build row
//! that matches gets a *mark*. When every probe has ended, the rows with no mark are the unmatched ones.
//!
//! # When memory is short
//!
//! If a table cannot grow, or the pool asks for memory, shards are *evicted* from the first on, until
//! that is enough. Each has its own range of [partitions](crate::partition) on the store.
//!
//! ```text
//!   shard         0          1          2          3     …    15
//!   in memory                        [table]    [table]     [table]
//!   on the store  [runs]     [runs]  [runs]
//!                 └──── spilled ───┘ reloaded
//! ```
//!
//! A probe cannot answer a row of a spilled shard, so it *defers* it: it writes the row to the same
//! partition, on a tape of its own. Now and then it asks the build side to *reload*. If the pool has
//! room again, the last spilled shards are read back into their tables. If not, their keys are read
//! into a Bloom filter, so that rows which cannot match are no longer deferred.
//!
//! # How a spilled join finishes
//!
//! When a probe's input ends, it pairs each of its runs with the build side's run of the same
//! partition, and takes the pairs one at a time. Siblings first pool their runs, and each then takes
//! whole partitions. The last probe to end frees the shards' tables, once their unmatched rows are out.
//!
//! ```text
//!   ┌─► pop a partition ─► load its build rows ── fit ──► look up its probe rows ─────────┐
//!   │                              │ do not fit                 │ the table is reclaimed  │
//!   │                              ▼                            │                         │
//!   │                  can a split divide them? ◄───────────────┘                         │
//!   │                     │ yes            │ no                                           │
//!   │                     ▼                ▼                                              │
//!   ├──── split both sides again      nested loop: scan the build run once for each batch │
//!   └──────────────────────────────────────┴──────────────────────────────────────────────┘
//! ```
//!
//! Each later split puts the rows of one hash, the one at which loading stopped, in a partition of
//! their own. So every split makes progress, and a key that is larger than memory is soon alone.
//! No split can divide its rows, so they take the nested loop, which needs only the reserve.
//!
//! A table also refuses a key whose search has grown too long, and later splits mix our own hash into
//! the user's. So even a constant hash is divided, and the time is not quadratic.
//!
//! A lookup stops when the batch has no room for another result, which may be among the values of
//! one key. If the table has been evicted when it resumes, a nested loop finishes that row, and skips
//! the values that have been given.
//!
//! | File | Job |
//! | --- | --- |
//! | `kind`, `filter` | Which rows each kind of join gives, and the user's filter on pairs |
//! | `table`, `marks`, `layout`, `columns` | A table of build rows, and what differs between row layouts |
//! | `build`, `shards`, `reload`, `bloom` | The build side: eviction, reloading and the Bloom filter |
//! | `batch`, `router` | The probe rows that are being answered, divided by where their shards are |
//! | `lookup`, `nested_loop`, `candidates` | Answering a batch from tables, or from a run |
//! | `deferred`, `finish` | A probe's deferred rows, and the loop above |
//! | `siblings` | Building and finishing on several threads |
//! | `builder`, `join`, `probe`, `input`, `cursor`, `column_cursor` | The public types |
//!
//! # Invariants
//!
//! - A probe row gives its results once. One that a nested loop has answered may still be deferred,
//!   with its flag set, only to mark its matches.
//! - A key's build values are in the order of their pushes, in a table and in a run alike.
//! - Once the build side has ended, a shard's runs are whole. So the Bloom filter, and a table that
//!   was read from runs, are copies and can be dropped at any moment, unless the table has new marks.
//!   That one is written again, with each mark as its row's flag.
//! - Every probe's reserve holds the build side's longest row and block, and splits as widely.
//!
//! # Locking
//!
//! The build side is one [cell](crate::operator), and each probe's deferred rows are another. A
//! probe locks its own cell, and then the build side for one batch or one block: to read, or to
//! write for a reload. The filter runs under that read lock. Siblings build under it too, with a
//! lock for each shard. A table that is refused memory there is evicted under the write lock. The
//! build side never takes a probe's lock. The batch is in no cell, so no lock is held while the
//! caller has a result.

#![expect(private_bounds, reason = "the layouts are `Variable` and `Fixed`")]

mod batch;
mod bloom;
mod build;
mod builder;
mod candidates;
mod column_cursor;
mod columns;
mod cursor;
mod deferred;
mod filter;
mod finish;
mod input;
#[allow(clippy::module_inception)]
mod join;
mod kind;
mod layout;
mod lookup;
mod marks;
mod nested_loop;
mod probe;
mod reload;
mod router;
mod shards;
mod siblings;
mod table;

pub use build::JoinHasher;
pub use builder::JoinBuilder;
pub use column_cursor::ColumnAnswer;
pub use columns::RowColumns;
pub use cursor::{Answer, Joined, Matches, Remaining};
pub use filter::{Pair, Pairs};
pub use join::Join;
pub use kind::{JoinKind, Row};
pub use probe::Probe;

/// A row layout that a join takes, for the layers that are generic over it.
pub(crate) trait JoinableLayout: layout::JoinLayout {}

impl<L: layout::JoinLayout> JoinableLayout for L {}
