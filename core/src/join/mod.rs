//! The hash join.
//!
//! A join first takes its *build side* into a hash table. Each *probe*, one for a thread, then
//! copies a *batch* of the other side's rows, looks them up, and gives the results.
//!
//! # How a spilled join finishes
//!
//! If the table cannot grow, or the pool asks for its memory, the build side is split by hash into
//! [partitions](crate::partition) on the store. A probe can then no longer answer a row, so it
//! *defers* it: it splits its rows in the same way, onto a tape of its own. When its input ends, it
//! pairs each of its runs with the build side's run of the same partition, and takes the pairs one
//! at a time.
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
//! A lookup stops when the batch has no room for another result, which may be among the values of
//! one key. If the table is gone when it resumes, a nested loop finishes that row, and skips the
//! values that have been given.
//!
//! | File | Job |
//! | --- | --- |
//! | `kind.rs` | Which rows each kind of join gives |
//! | `build.rs` | The build side, in a table or in partitions |
//! | `batch.rs` | The probe rows that are being answered: the lookup and the nested loop |
//! | `deferred.rs` | A probe's deferred rows, and the loop above |
//! | `probe.rs`, `cursor.rs`, `join.rs` | The public types |
//!
//! # Invariants
//!
//! - A probe row is either answered or deferred, never both.
//! - A key's build values are in the order of their pushes, in a table and in a run alike.
//! - The build side's runs do not change once it has both ended and spilled.
//! - A partition's table is a copy of a run, so it can be dropped at any moment.
//!
//! # Locking
//!
//! The build side is one [cell](crate::operator), and each probe's deferred rows are another. A
//! probe locks its own cell, and then read-locks the build side for one batch or one block. The
//! build side never takes a probe's lock. The batch is in no cell, so no lock is held while the
//! caller has a result.

mod batch;
mod build;
mod cursor;
mod deferred;
#[allow(clippy::module_inception)]
mod join;
mod kind;
mod probe;

pub use build::JoinHasher;
pub use cursor::{Answer, Joined, Matches, Remaining};
pub use join::{Join, JoinBuilder};
pub use kind::{JoinKind, Row};
pub use probe::Probe;
