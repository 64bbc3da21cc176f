//! Sorted runs, and their one k-way merge. The sorter is built on this, and the aggregator uses it
//! for sorted output and for a partition that no hash divides.
//!
//! Rows are appended to a *piece*: a page that fits a processor's cache, and is sorted as soon as
//! it is full. Everything after that is one kind of merge, of pieces and of runs on the store.
//!
//! ```text
//!  push ─► open piece ─ full: sort ─► pieces ───────────────┐
//!                                       │ no memory for     │
//!                                       ▼ another: a spill  ├─ the last merge ─► read
//!                                      runs ────────────────┘
//!                                      ▲  │ more runs than
//!                                      └──┘ readers: a pass
//! ```
//!
//! [`ExternalSort`] is the interface: `push` rows, `read` them, and `give_up` memory in between.
//! Each works within a budget, and leaves its progress in the state.
//!
//! | Files | Job |
//! | --- | --- |
//! | `external`, `input`, `output` | The state, how rows come in, and how merges start and stop |
//! | `piece`, `words`, `radix`, `quicksort` | Sorting a piece |
//! | `plan`, `merger`, `tournament` | Choosing a merge, moving its rows, and finding the least |
//! | `source`, `sources`, `runs` | A merge's inputs, and the runs on the store |
//! | `limit` | Keeping only the first rows |
//! | `siblings` | Merging the results of several operators, with other threads' help |
//! | `table` | Sorting a map in place, for a sorter that takes one over |
//!
//! # Giving memory back
//!
//! Empty pages go first, then the readers of a merge, and then the oldest pieces are spilled. A
//! merge that has lost its readers starts again with as many as it can get. If it is stopped again
//! and again it takes fewer, down to the two of the reserve, which nobody can take.
//!
//! # Invariants
//!
//! - The sort is stable. Runs are older than pieces, both are kept in the order of their age, only
//!   neighbours are merged, and the older wins a tie.
//! - The reserve has a buffer for writing a run, and two more. While rows come in, those are a piece
//!   and its scratch space; afterwards they are two readers. More memory only saves passes.
//! - Any number of runs takes the same memory, since each names the one before it.
//! - A reader holds a block and the longest key of its own run. So a long row costs only itself.
//! - Whatever a user's order answers, every row comes out once.
//!
//! # Locking
//!
//! A sort is part of an operator's state, and is used under that cell's lock. Only `siblings` has
//! locks of its own.

mod external;
mod input;
mod limit;
mod merger;
mod order;
mod output;
mod piece;
mod plan;
pub(crate) mod quicksort;
mod radix;
mod runs;
mod siblings;
mod source;
mod sources;
mod table;
mod tournament;
mod words;

pub(crate) use external::ExternalSort;
pub(crate) use limit::{Limit, cut};
pub(crate) use order::Order;
pub(crate) use siblings::{Member, Origin};
pub(crate) use table::SortedTable;
