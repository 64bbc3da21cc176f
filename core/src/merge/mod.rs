//! Sorted runs, and their one k-way merge. The sorter is built on this, and the aggregator uses it
//! for sorted output and for a partition that no hash divides.
//!
//! ```text
//!  push ──► buffer ── nothing was spilled: sort it, and read it in place ──► next
//!             │                                                               ▲
//!             │ full, or asked for memory: sort it                            │
//!             ▼                                                               │
//!            runs ──────────── each has a reader: the last merge ─────────────┘
//!            ▲  │
//!            └──┘ more runs than readers: a pass merges some into one
//! ```
//!
//! [`ExternalSort`] is the whole interface. `words` sorts its buffer, and `merger` its runs.
//!
//! # Invariants
//!
//! - The sort is stable. Runs are kept in the order of their age, only neighbours are merged, and
//!   the older wins a tie.
//! - The reserve has a buffer for writing one run and readers for two, which is enough to finish.
//!   More memory only makes runs longer and passes fewer.
//! - Any number of runs takes the same memory, since each names the one before it.
//! - Whatever a user's order answers, every record comes out once.
//!
//! # Locking
//!
//! There is none here. A sort is part of an operator's state, and is used under that cell's lock.

mod buffer;
mod external;
mod merger;
mod order;
mod quicksort;
mod words;

pub(crate) use buffer::SortBuffer;
pub(crate) use external::ExternalSort;
pub(crate) use order::Order;
