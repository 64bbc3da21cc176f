//! [`SpillMap`]: a map of any size that answers each lookup at once.
//!
//! It is a log-structured merge tree in the order of the keys' hashes, with no log. Recent changes
//! lie in two tables: one of entries, and one of removed keys. When the pool refuses them more
//! memory, or asks for it, they are *flushed*: each is sorted and becomes a run on top of a stack.
//!
//! ```text
//!  insert, remove ─► tables ─── flush ────► │ run ▒          │ newest     ▒ a filter, if there
//!                      │                    │ run ──── ▒▒    │              is memory for one
//!  get ────────────────┴─► cache ─► down ─► │ run ─────────  │ oldest
//! ```
//!
//! A lookup takes the first entry or removal that it meets. A run's entries are spread over slots so
//! that a key's slot follows from its hash. So there is no index, and a lookup reads one slot of
//! each run that its filter does not rule out. What it finds there may go to the cache.
//!
//! Two neighbouring runs are merged once the newer has a quarter of the older's size. That drops
//! replaced entries and, at the bottom of the stack, removals. Merging and building filters are the
//! *upkeep*. While any is due, each call ends with one bounded step of it.
//!
//! | Files | Job |
//! | --- | --- |
//! | `builder`, `map`, `entries` | The public types |
//! | `state`, `batch`, `upkeep` | Single calls, batches, and the work between calls |
//! | `tables`, `cache` | Recent changes and frequent entries, in the table of either row layout |
//! | `run`, `reader`, `writer`, `filter` | One run: its layout, and how it is searched and written |
//! | `runs`, `merge` | The stack, and its merges |
//! | `policy` | When to merge, and what gets memory |
//!
//! # Giving memory back
//!
//! The cache goes first. Filters are next, and are built again once lookups have missed them. Last the
//! tables are flushed, which sorts them where they are.
//!
//! # Invariants
//!
//! - A run holds a key once. Runs are kept in the order of their age, and only neighbours are merged.
//! - The reserve has the tapes of all runs, two readers and a writer. Between two steps a merge is
//!   only two positions, so lookups, flushes and other merges use the same buffers.
//! - A merge's inputs answer lookups until its output is complete.
//!
//! # Locking
//!
//! All state is in the operator's cell. `get` copies a value out, so the caller holds no borrow of
//! the cell between calls.

mod batch;
mod builder;
mod cache;
mod entries;
mod filter;
mod map;
mod merge;
mod policy;
mod reader;
mod run;
mod runs;
mod state;
mod tables;
mod upkeep;
mod writer;

pub use builder::SpillMapBuilder;
pub use entries::Entries;
pub use map::SpillMap;

/// A row layout that a map takes, for the layers that are generic over it.
#[expect(private_bounds, reason = "the layout's methods stay in this module")]
pub(crate) trait SpillMapLayout: tables::MapLayout {}

impl<L: tables::MapLayout> SpillMapLayout for L {}
